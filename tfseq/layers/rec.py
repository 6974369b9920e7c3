"""The recurrent layer, which runs a cell over time."""

from typing import Any, Literal

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import autocast
from tfseq.core.options import Size, check_options, check_value
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import EXPORTABLE_KERNELS, Chunk, Step, recurrent_ops_for
from tfseq.layers.base import Layer, Link, Offered, Shape, ShowGate, check_sequence, register_layer
from tfseq.layers.cell import CELLS, Cell, StepContext
from tfseq.layers.initializers import Init
from tfseq.layers.noise import Noise
from tfseq.layers.unroll import Unrolling, has_built_in_equations

# With these values of `initial_state`, the state passes from one batch to the next.
_CARRIED = ("keep_over_epoch", "keep_over_epoch_no_init")
_START_NAMES = ("zeros", "ones", "var", *_CARRIED)
_START_ALIASES: dict[Any, str] = {None: "zeros", 0: "zeros", 1: "ones"}


@register_layer("rec")
class Rec(Layer):
    """Runs a cell over [B, T, F] and returns [B, T, n_out], with zeros at padding.

    The layer keeps no state between calls: state is passed in and returned.

    Args:
        n_out: The output width.
        unit: The name of a registered cell.
        unit_opts: The cell's options.
        direction: 1 runs forward in time, -1 backward.
        initial_state: The state at the start of a sequence: "zeros", "ones" or "var" (trained).
            "keep_over_epoch" is zeros, and asks the train loop to carry the state from batch to
            batch; "keep_over_epoch_no_init" also ignores resets.
        forward_weights_init, recurrent_weights_init, bias_init: Initialisers for the cell.
        kernel: What runs the time loop: "native" is the C kernel, "portable" a fused loop of
            TensorFlow ops, "uncompiled" that without XLA, and "plain" the cell's own step function.
            "auto" is the fastest of them in training, and otherwise plain, which can be exported.
            "export" is internal: it is plain, and may fix the weights that it is traced with.
    """

    links = {"initial_state": Link("start", unless=_START_NAMES)}
    stepwise = False

    def __init__(
        self,
        n_out: Size,
        unit: str = "lstm",
        unit_opts: dict[str, Any] | None = None,
        direction: Literal[1, -1] | None = 1,
        initial_state: Literal[0, 1] | str | None = None,
        forward_weights_init: Init | None = None,
        recurrent_weights_init: Init | None = None,
        bias_init: Init | None = None,
        kernel: Literal["auto", "native", "portable", "uncompiled", "plain", "export"] = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        start = _START_ALIASES.get(initial_state, initial_state)
        self.initial_state = check_value(start, Literal[_START_NAMES], "initial_state")
        self.n_out = n_out
        self.kernel = kernel
        self.carries_state = start in _CARRIED
        self.causal = check_value(direction or 1, Literal[1, -1], "direction") == 1
        layer_options = {
            "n_out": n_out,
            "forward_weights_init": forward_weights_init,
            "recurrent_weights_init": recurrent_weights_init,
            "bias_init": bias_init,
        }
        self.cell: Any = self._make_cell(unit, unit_opts or {}, layer_options)
        self.ops = recurrent_ops_for(kernel, self.compute_dtype, n_out)

    def _make_cell(
        self, unit: str, unit_opts: dict[str, Any], layer_options: dict[str, Any]
    ) -> Cell:
        """Makes the cell from its `unit_opts`, and those `layer_options` that are set."""
        cell_class = self.cell_class(unit, unit_opts)
        options = check_options(cell_class, unit_opts, "unit_opts", supplied=layer_options)
        passed_on = {name: value for name, value in layer_options.items() if value is not None}
        try:
            return cell_class(**passed_on, **options, name="cell", dtype=self.dtype_policy)
        except TypeError as error:
            raise ConfigError("unit", f"{error}; pass **kwargs on to Cell") from None

    def cell_class(self, unit: str, options: dict[str, Any]) -> type[Cell]:
        """Returns the class of the cell. A subclass with a fixed cell overrides this."""
        return CELLS.get(unit, "unit")

    @property
    def state_size(self) -> int:
        """The width S of the state."""
        return self.cell.state_size

    def build(self, input_shape: Shape) -> None:
        check_sequence(input_shape)
        self.cell.build(input_shape)
        if self.initial_state == "var":
            self.start = self.add_weight((self.state_size,), "zeros", name="start")

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], self.n_out)

    def compute_output_spec(self, inputs: Tensor, return_state: bool = False, **_: Any) -> Any:
        y = keras.KerasTensor(self.compute_output_shape(inputs.shape), self.compute_dtype)
        state = keras.KerasTensor((inputs.shape[0], self.state_size), self.compute_dtype)
        return (y, state) if return_state else y

    def state_spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, self.state_size])

    def start_state(self, rows: Tensor) -> Tensor:
        """Returns [B, S], the state at the start of a sequence."""
        if self.initial_state == "var":
            fill = tf.cast(self.start, self.compute_dtype)
        elif self.initial_state == "ones":
            fill = tf.cast(1.0, self.compute_dtype)
        else:
            fill = tf.cast(0.0, self.compute_dtype)
        return tf.zeros([rows, self.state_size], self.compute_dtype) + fill

    def step(
        self,
        x: Tensor,
        state: Tensor,
        t: Tensor,
        real: Tensor | None = None,
        noise: Noise | None = None,
        tally: Tensor | None = None,
        show_gate: ShowGate | None = None,
    ) -> Pair:
        """Runs step t of a loop that the caller owns: [B, F], [B, S] -> [B, n_out], [B, S].

        `real` is bool [B, 1], and false at padding. The later arguments are as in `call`.
        """
        context = StepContext(
            keep=self._dropout_mask(noise, tf.shape(x)[0]),
            real=real,
            tally=tally,
            noise=noise.at(t) if noise else None,
            weight_masks=self.cell.weight_masks(noise),
        )
        state = context.clip_error(tf.cast(state, x.dtype), self.cell.state_clipping_threshold)
        prepared = tf.squeeze(self.cell.prepare(tf.expand_dims(x, 0)), 0)
        y, state = self.cell.step(prepared, state, context)
        if show_gate:
            for name, values in context.gates.items():
                show_gate(name, values)
        return y, state

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        if type(self).call is not Rec.call:  # The subclass computes something else.
            return super().step_in_network(x, offered, t)
        with autocast(self):
            return self.step(
                x,
                offered["state"],
                t,
                real=offered.get("mask"),
                noise=offered.get("noise"),
                tally=offered.get("tally"),
                show_gate=offered.get("show_gate"),
            )

    def native_step(self, is_output: bool) -> Step | None:
        if type(self).call is not Rec.call or not has_built_in_equations(self.cell):
            return None
        matrix = self.cell.read(self.cell.W)
        return Step(matrix, self.cell.input_bias(), cell=self.cell.recurrence())

    def _dropout_mask(self, noise: Noise | None, rows: Tensor) -> Tensor | None:
        if noise is None or not self.cell.dropout:
            return None
        return tf.cast(noise.mask(self.cell.dropout, rows, [self.n_out]), self.compute_dtype)

    def call(
        self,
        inputs: Tensor,
        state: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        start: Tensor | None = None,
        return_state: bool = False,
        training: bool = False,
        noise: Noise | None = None,
        tally: Tensor | None = None,
        show_gate: ShowGate | None = None,
    ) -> Tensor:
        """Returns the outputs, and with `return_state` also the last state [B, S].

        Args:
            inputs: [B, T, F].
            state: [B, S], where an earlier chunk left off. The default is `start`.
            mask: bool [B, T], true at real steps.
            reset: bool [B, T], true where a new sequence starts.
            start: [B, S], replaces the `initial_state` option.
            return_state: Whether to return a pair.
            training: Turns dropout on.
            noise: Fixes the dropout mask.
            tally: A dummy input, whose gradient counts clipped errors; see `clip_error` in cell.py.
            show_gate: Gets the name and the values [B, T, N] of each of the cell's gates.
        """
        rows = tf.shape(inputs)[0]
        if start is None:
            start = self.start_state(rows)
        if state is None:
            state = start
        state = tf.ensure_shape(state, [inputs.shape[0], self.state_size])
        noise = Noise.or_fresh(noise) if training else None
        keep = self._dropout_mask(noise, rows)
        # Without a tally the errors are not clamped, which keeps an exported graph plain.
        if tally is None and (training or self.kernel not in EXPORTABLE_KERNELS):
            tally = tf.zeros([2])

        x, mask, reset = self._in_step_order(inputs, mask, reset)
        chunk = Chunk(x, state, start, mask, reset, keep)
        unrolling = Unrolling(self.cell, tally, noise, training, self.ops)
        if show_gate:  # The fused time loops keep their gates to themselves.
            y, state, gates = unrolling.with_gates(chunk)
            for name, values in gates.items():
                show_gate(name, self._in_input_order(values))
        else:
            y, state = self.ops.recurrence(unrolling, chunk)
        y = self._in_input_order(y)
        y.set_shape(self.compute_output_shape(tuple(inputs.shape)))
        return (y, state) if return_state else y

    def _in_input_order(self, y: Tensor) -> Tensor:
        """Turns the steps' results [T, B, N] into [B, T, N], with time running forward."""
        if not self.causal:
            y = tf.reverse(y, [0])
        return tf.transpose(y, [1, 0, 2])

    def _in_step_order(
        self, x: Tensor, mask: Tensor | None, reset: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Returns x, mask and reset time-major, with time running in the layer's direction."""
        if mask is None:
            mask = tf.ones(tf.shape(x)[:2], tf.bool)
        mask = tf.cast(mask, tf.bool)
        if reset is None or self.initial_state == "keep_over_epoch_no_init":
            reset = tf.zeros_like(mask)
        # Whatever stands in the padding, even NaN, must not reach a gradient.
        x = tf.where(mask[:, :, None], x, tf.zeros([], x.dtype))
        x = tf.transpose(x, [1, 0, 2])
        mask = tf.transpose(mask)
        reset = tf.transpose(reset)
        if not self.causal:
            # Seen from behind, a sequence starts one step before the next one's first.
            reset = tf.concat([reset[1:], tf.zeros_like(reset[:1])], 0)
            x = tf.reverse(x, [0])
            mask = tf.reverse(mask, [0])
            reset = tf.reverse(reset, [0])
        return x, mask, reset & mask
