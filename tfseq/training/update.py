"""Turns the gradient of the global batch into new weights.

The order is: sum repeated ids, add L2, check finiteness, add noise, clip, apply.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.rows import Rows, copies_of, read_rows, write_rows
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Tensor
from tfseq.network.model import Network
from tfseq.training.averaging import Average, averaging_rule
from tfseq.training.distribute import Strategy, byte_size
from tfseq.training.muon import hidden_matrices
from tfseq.training.optimizers import fuses, optimizer_for, sum_repeats, takes_rows

Gradients = dict[str, Tensor]


class Applied(NamedTuple):
    """What an update found."""

    finite: Tensor  # Whether it was applied.
    norm: Tensor  # The global norm before noise and clipping.
    clipped: Tensor  # Whether the gradient, before noise, passes a clipping threshold.
    squares: dict[str, Tensor]  # Each gradient's squared norm.
    size: Tensor  # The bytes of new weights, with their ids, that each other replica receives.


class Updater:
    """Updates the first replica's weights, and copies them to the others.

    The optimizer thus runs once and outside the strategy, where Keras would sum a second time.
    """

    def __init__(self, network: Network, strategy: Strategy, settings: Settings) -> None:
        self._settings, self._backend = settings, network.backend
        self._device = strategy.extended.worker_devices[0]
        self._copies = {
            name: copies_of(w) for name, w in network.parameters().items() if w.trainable
        }
        self._l2, self._owners = network.l2_factors(), network.owners()
        self._hidden = hidden_matrices(network)
        # One optimizer per weight keys its slots by the weight's name.
        self._optimizers: dict[str, Any] = {}
        self.reset()
        with tf.device(self._device):
            rule = averaging_rule(settings.weight_averaging)
            self.average = Average(rule, self._copies) if rule else None

    def reset(self) -> None:
        """Makes the optimizers anew."""
        self._graph: Any = None
        with tf.device(self._device):
            for name, (weight, *_) in self._copies.items():
                optimizer = optimizer_for(
                    self._settings,
                    self._owners[name],
                    vector=weight.shape.rank < 2,
                    hidden=name in self._hidden,
                )
                optimizer.build([weight])
                optimizer.rows_differ = True
                self._optimizers[name] = optimizer

    def apply(self, gradients: Gradients, loss: Tensor, rate: float, step: int) -> Applied:
        """Applies the update, unless it or the loss is not finite."""
        reading = self.average.reading() if self.average else None
        numbers = tf.constant(rate, tf.float32), tf.constant(step, tf.int64)
        if self._graph is None:
            specs = {name: _open_spec(gradient) for name, gradient in gradients.items()}
            function = tf.function(self._apply, autograph=False)
            inputs = specs, tf.TensorSpec([]), *numbers, reading
            self._graph = function.get_concrete_function(*inputs)
        result = self._graph(gradients, loss, *numbers, reading)
        if self.average and result.finite:
            self.average.clock = self.average.rule.tick(self.average.clock)
        return result

    def variables(self) -> dict[str, Any]:
        """Returns the optimizer's state, by "weight/index"."""
        return {
            f"{name}/{index}": variable
            for name, optimizer in self._optimizers.items()
            for index, variable in enumerate(optimizer.variables)
        }

    def _apply(
        self, gradients: Gradients, loss: Tensor, rate: Tensor, step: Tensor, reading: Any
    ) -> Applied:
        with tf.device(self._device):
            gradients = {name: self._complete(name, g) for name, g in gradients.items()}
            values = {name: getattr(g, "values", g) for name, g in gradients.items()}
            squares = {name: _square_sum(g) for name, g in values.items()}
            norm = tf.sqrt(sum(squares.values(), tf.zeros([])))
            finite = tf.math.is_finite(norm) & tf.math.is_finite(loss)

            def update() -> None:
                shaped, factor = self._shape(values, norm, step)
                for name, g in shaped.items():
                    ids = getattr(gradients[name], "indices", None)
                    self._step(name, ids, g, factor, rate, reading)

            tf.cond(finite, update, lambda: None)
            clipped = self._passes_a_threshold(values, squares, norm)
        return Applied(finite, norm, clipped, squares, byte_size(gradients))

    def _complete(self, name: str, gradient: Tensor) -> Tensor:
        """Sums repeated ids, and adds the gradient of the L2 penalty."""
        weight, l2 = self._copies[name][0], self._l2.get(name, 0)
        if isinstance(gradient, tf.IndexedSlices):
            if takes_rows(self._optimizers[name], bool(l2 or self._settings.gradient_noise)):
                rows = sum_repeats(gradient)
                values = rows.values
                values = values + 2 * l2 * weight.sparse_read(rows.indices) if l2 else values
                return tf.IndexedSlices(values, rows.indices)
            values, ids = gradient.values, gradient.indices
            gradient = tf.math.unsorted_segment_sum(values, ids, weight.shape[0])
        return gradient + 2 * l2 * weight if l2 else gradient

    def _passes_a_threshold(self, values: Gradients, squares: Gradients, norm: Tensor) -> Tensor:
        settings, passed = self._settings, [tf.constant(False)]
        if limit := settings.gradient_clip:
            passed += [tf.reduce_max(tf.abs(g)) > limit for g in values.values()]
        if limit := settings.gradient_clip_norm:
            passed += [tf.sqrt(square) > limit for square in squares.values()]
        if limit := settings.gradient_clip_global_norm:
            passed.append(norm > limit)
        return tf.reduce_any(passed)

    def _shape(self, values: Gradients, norm: Tensor, step: Tensor) -> tuple[Gradients, Tensor]:
        """Adds noise, and clips by value and by each norm. Adds the global norm's factor."""
        settings, shaped = self._settings, {}
        for name, g in values.items():
            if settings.gradient_noise:
                seed = tf.constant(derive_seed(settings.random_seed, "noise", name), tf.int64)
                key, spread = tf.stack([seed, step]), settings.gradient_noise
                g += tf.random.stateless_truncated_normal(tf.shape(g), key, stddev=spread)
            if limit := settings.gradient_clip:
                g = tf.clip_by_value(g, -limit, limit)
            if limit := settings.gradient_clip_norm:
                g *= limit / tf.maximum(tf.sqrt(_square_sum(g)), limit)
            shaped[name] = g
        if limit := settings.gradient_clip_global_norm:
            if settings.gradient_noise or settings.gradient_clip or settings.gradient_clip_norm:
                norm = tf.sqrt(sum(map(_square_sum, shaped.values())))
            return shaped, limit / tf.maximum(norm, limit)
        return shaped, None

    def _step(
        self, name: str, ids: Rows, g: Tensor, factor: Tensor, rate: Tensor, reading: Any
    ) -> None:
        """Applies the gradient `factor` times g, of the rows `ids`."""
        optimizer, (first, *others) = self._optimizers[name], self._copies[name]
        rate *= self._owners[name].updater.learning_rate_multiplier
        optimizer.learning_rate.assign(rate)
        if self._backend and fuses(optimizer, g, self.average is not None):
            sums = self.average.sums(name, ids, reading[0]) if self.average else []
            given = g, 1.0 if factor is None else factor, rate, reading[1] if sums else [], sums
            sums = optimizer.fused_step(self._backend, first, ids, *given)
            if self.average:
                self.average.keep(name, ids, sums, reading[0])
        else:
            before = read_rows(first, ids) if self.average else None
            g = g if factor is None else g * factor
            optimizer.apply([g if ids is None else tf.IndexedSlices(g, ids)], [first])
            if self.average:
                self.average.moved(name, ids, read_rows(first, ids) - before, reading)
        after = read_rows(first, ids) if others else None
        for copy in others:
            with tf.device(copy.device):
                write_rows(copy, ids, after)


def _open_spec(gradient: Tensor) -> Any:
    """Leaves the number of a sparse gradient's rows open, so that one trace serves all batches."""
    if not isinstance(gradient, tf.IndexedSlices):
        return tf.TensorSpec.from_tensor(gradient)
    whole = None if gradient.dense_shape is None else gradient.dense_shape.dtype
    shape = [None, *gradient.values.shape[1:]]
    return tf.IndexedSlicesSpec(shape, gradient.dtype, gradient.indices.dtype, whole, [None])


def _square_sum(x: Tensor) -> Tensor:
    return 2 * tf.nn.l2_loss(x)
