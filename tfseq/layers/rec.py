"""The recurrent layer: a cell, run over time."""

from typing import Any, Literal

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import autocast, under_xla
from tfseq.core.options import Size, check_options, check_value
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels import block_lstm
from tfseq.kernels.chain import Step
from tfseq.kernels.fused import choose_backend, run_fused
from tfseq.kernels.recurrence import Chunk
from tfseq.layers.base import Layer, Link, Offered, Shape, check_sequence, register_layer
from tfseq.layers.cell import CELLS, Cell, StepContext
from tfseq.layers.gated import LSTMCell
from tfseq.layers.initializers import Init
from tfseq.layers.noise import Noise

_STOCK = ("plain", "export")
_CARRIED = ("keep_over_epoch", "keep_over_epoch_no_init")
_START_NAMES = ("zeros", "ones", "var", *_CARRIED)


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
        kernel: As the setting, or "plain" for the cell's own step function. "auto" is the
            fastest of them in training, and otherwise plain, which can be exported.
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
        start = {None: "zeros", 0: "zeros", 1: "ones"}.get(initial_state, initial_state)  # type: ignore[arg-type]
        self.initial_state = check_value(start, Literal[_START_NAMES], "initial_state")
        self.n_out, self.kernel, self.carries_state = n_out, kernel, start in _CARRIED
        self.causal = check_value(direction or 1, Literal[1, -1], "direction") == 1
        shared = dict[str, Any](n_out=n_out, forward_weights_init=forward_weights_init)
        shared.update(recurrent_weights_init=recurrent_weights_init, bias_init=bias_init)
        cell_class = self.cell_class(unit, unit_opts or {})
        options = check_options(cell_class, unit_opts or {}, "unit_opts", supplied=shared)
        given = {name: value for name, value in shared.items() if value is not None}
        try:
            self.cell: Any = cell_class(**given, **options, name="cell", dtype=self.dtype_policy)
        except TypeError as error:
            raise ConfigError("unit", f"{error}; pass **kwargs on to Cell") from None
        # A subclass that changes the equations is no longer what the kernels compute.
        known = next(cls for cls in cell_class.__mro__ if {"step", "prepare"} & {*vars(cls)})
        self.backend: Any = None
        self._one_op = kernel == "export" and known is LSTMCell
        if kernel not in _STOCK and "recurrence" in vars(known):
            self.backend = choose_backend(kernel, self.compute_dtype, n_out)

    def cell_class(self, unit: str, options: dict[str, Any]) -> type[Cell]:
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
        fill = self.start if self.initial_state == "var" else float(self.initial_state == "ones")
        fill = tf.cast(fill, self.compute_dtype)
        return tf.zeros([rows, self.state_size], self.compute_dtype) + fill

    def step(
        self,
        x: Tensor,
        state: Tensor,
        t: Tensor,
        real: Tensor | None = None,
        noise: Noise | None = None,
        tally: Tensor | None = None,
    ) -> Pair:
        """Runs step t of someone else's loop: [B, F], [B, S] -> [B, n_out], [B, S]."""
        keep = self._keep(noise, tf.shape(x)[0])
        context = StepContext(
            keep, real, tally, noise and noise.at(t), self.cell.weight_masks(noise)
        )
        state = context.clip_error(tf.cast(state, x.dtype), self.cell.state_clipping_threshold)
        prepared = tf.squeeze(self.cell.prepare(tf.expand_dims(x, 0)), 0)
        return self.cell.step(prepared, state, context)

    def step_in_network(self, x: Tensor, offered: Offered, t: Tensor) -> Any:
        if type(self).call is not Rec.call:  # The subclass computes something else.
            return super().step_in_network(x, offered, t)
        with autocast(self):
            return self.step(x, offered["state"], t, *map(offered.get, ("mask", "noise", "tally")))

    def native_step(self, is_output: bool) -> Step | None:
        if type(self).call is not Rec.call or self.backend is None:
            return None
        return Step(
            self.cell.read(self.cell.W), self.cell.input_bias(), cell=self.cell.recurrence()
        )

    def _keep(self, noise: Noise | None, rows: Tensor) -> Tensor | None:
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
            tally: See `clip_error`.
        """
        rows = tf.shape(inputs)[0]
        start = self.start_state(rows) if start is None else start
        state = start if state is None else state
        state = tf.ensure_shape(state, [inputs.shape[0], self.state_size])
        noise = (noise or Noise.fresh()) if training else None
        keep = self._keep(noise, rows)
        if tally is None and (training or self.kernel not in _STOCK):
            tally = tf.zeros([2])

        x, mask, reset = self._in_step_order(inputs, mask, reset)
        if self._fuses(x, training):
            chunk = Chunk(self.cell.prepare(x, self.backend), state, start, mask, reset, keep)
            cell = self.cell.recurrence()
            if masks := self.cell.weight_masks(noise):
                cell = cell._replace(matrices=list(map(tf.multiply, cell.matrices, masks)))
            y, state = run_fused(self.backend, cell, chunk, tally, training)
        else:
            y, state = self._plain(Chunk(x, state, start, mask, reset, keep), tally, noise)
        y = tf.transpose(y if self.causal else tf.reverse(y, [0]), [1, 0, 2])
        y.set_shape(self.compute_output_shape(tuple(inputs.shape)))
        return (y, state) if return_state else y

    def _plain(self, chunk: Chunk, tally: Tensor | None, noise: Noise | None) -> Pair:
        """`chunk` has the input itself."""
        cell = self.cell

        def looped() -> Pair:
            prepared = chunk._replace(projected=cell.prepare(chunk.projected))
            return unroll(cell, prepared, tally, noise)

        if not self._one_op or cell.count_params() > block_lstm.MAX_WEIGHTS:
            return looped()
        with tf.init_scope():
            both = tf.concat([cell.W, cell.R], 0), cell.input_bias()
            weights = list(map(block_lstm.reordered, both))
        y, state = tf.cond(
            block_lstm.fits(chunk), lambda: block_lstm.block_lstm(chunk, *weights), looped
        )
        return y, tf.ensure_shape(state, chunk.state.shape)

    def _fuses(self, x: Tensor, training: bool) -> bool:
        if self.backend is None or x.shape[0] in (0, 1):  # One step does not repay the set-up.
            return False
        # The caller may be compiling or exporting, and neither can hold a call into Python.
        return not under_xla() and (training or self.kernel != "auto")

    def _in_step_order(self, x: Tensor, mask: Tensor | None, reset: Tensor | None) -> Tensor:
        """Returns the three time-major, with time running in the layer's direction."""
        mask = tf.ones(tf.shape(x)[:2], tf.bool) if mask is None else tf.cast(mask, tf.bool)
        if reset is None or self.initial_state == "keep_over_epoch_no_init":
            reset = tf.zeros_like(mask)
        # Whatever stands in the padding, even NaN, must not reach a gradient.
        x = tf.where(mask[:, :, None], x, tf.zeros([], x.dtype))
        x, mask, reset = tf.transpose(x, [1, 0, 2]), tf.transpose(mask), tf.transpose(reset)
        if not self.causal:
            # Seen from behind, a sequence starts one step before the next one's first.
            reset = tf.concat([reset[1:], tf.zeros_like(reset[:1])], 0)
            x, mask, reset = (tf.reverse(tensor, [0]) for tensor in (x, mask, reset))
        return x, mask, reset & mask


def unroll(cell: Cell, chunk: Chunk, tally: Tensor | None, noise: Noise | None) -> Pair:
    """Runs `cell.step` over time. At padding the state stands still and the output is zero.

    Returns:
        The outputs [T, B, n_out], and the state after each row's last real step.
    """
    x, state, start, mask, reset, keep = chunk
    steps, rows = tf.shape(x)[0], tf.shape(x)[1]
    if x.shape[0] == 0:
        return tf.zeros([0, rows, cell.n_out], x.dtype), state
    frames = tf.TensorArray(x.dtype, steps, element_shape=x.shape[1:]).unstack(x)
    weight_masks = cell.weight_masks(noise)

    def body(t: Tensor, state: Tensor, outputs: tf.TensorArray) -> Tensor:
        real = mask[t][:, None]
        context = StepContext(keep, real, tally, noise and noise.at(t), weight_masks)
        before = tf.where(reset[t][:, None], start, state)
        clipped = context.clip_error(before, cell.state_clipping_threshold)
        y, after = cell.step(frames.read(t), clipped, context)
        after = tf.ensure_shape(tf.where(real, after, before), state.shape)
        return t + 1, after, outputs.write(t, tf.where(real, y, tf.zeros_like(y)))

    outputs = tf.TensorArray(x.dtype, steps, element_shape=[x.shape[1], cell.n_out])
    loop = (0, state, outputs)
    _, state, outputs = tf.while_loop(lambda t, *_: t < steps, body, loop, maximum_iterations=steps)
    return tf.reshape(outputs.stack(), [steps, rows, cell.n_out]), state
