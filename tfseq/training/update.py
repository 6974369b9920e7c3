"""Turns the gradient of the global batch into new weights.

The order is: sum repeated ids, add L2, check finiteness, add noise, clip, apply.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.flat_function import FlatFunction
from tfseq.core.rows import copies_of, read_rows, write_rows
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import AdamGradient
from tfseq.network.model import Network
from tfseq.training.adam import has_fused_step, sum_repeats
from tfseq.training.averaging import Average, ClockReading, averaging_rule
from tfseq.training.distribute import Strategy
from tfseq.training.muon import hidden_matrices
from tfseq.training.optimizers import optimizer_for, takes_rows
from tfseq.training.replicas import byte_size

Gradients = dict[str, Tensor]  # By the weights' names.


class Applied(NamedTuple):
    """What `Updater.apply` reports about an update."""

    finite: Tensor  # Whether it was applied.
    norm: Tensor  # The global norm before noise and clipping.
    clipped: Tensor  # Whether the gradient, before noise, exceeds a clipping threshold.
    squares: dict[str, Tensor]  # Each gradient's squared norm.
    size: Tensor  # The bytes of new weights, with their ids, that each other replica receives.


class Updater:
    """Updates the first replica's weights, and copies them to the others.

    The optimizer thus runs once and outside the strategy, where Keras would sum a second time.
    """

    def __init__(self, network: Network, strategy: Strategy, settings: Settings) -> None:
        self._settings = settings
        self._ops = network.ops
        self._device = strategy.extended.worker_devices[0]
        self._copies = {
            name: copies_of(weight)
            for name, weight in network.parameters().items()
            if weight.trainable
        }
        self._l2_factors = network.l2_factors()
        self._owners = network.owners()
        self._hidden_matrices = hidden_matrices(network)
        # Each weight has an optimizer of its own, so that its state is saved under its name.
        self._optimizers: dict[str, Any] = {}
        self.reset()
        with tf.device(self._device):
            rule = averaging_rule(settings.weight_averaging)
            self.average = Average(rule, self._copies) if rule else None

    def reset(self) -> None:
        """Makes the optimizers anew."""
        self._graph: Any = None  # A traced update would go on using the old optimizers.
        with tf.device(self._device):
            for name, copies in self._copies.items():
                weight = copies[0]
                optimizer = optimizer_for(
                    self._settings,
                    self._owners[name],
                    vector=weight.shape.rank < 2,
                    hidden=name in self._hidden_matrices,
                )
                optimizer.build([weight])
                optimizer.rows_differ = True  # This tells LazyAdam that repeated ids are summed.
                optimizer.ops = self._ops
                self._optimizers[name] = optimizer

    def apply(self, gradients: Gradients, loss: Tensor, rate: float, step: int) -> Applied:
        """Applies the update, unless it or the loss is not finite."""
        clock = [self.average.read_clock()] if self.average else []
        if self._graph is None:
            specs = tf.nest.map_structure(_open_spec, [gradients, loss, *clock])
            rate_spec = tf.TensorSpec([])
            step_spec = tf.TensorSpec([], tf.int64)
            self._graph = FlatFunction(self._apply, rate_spec, step_spec, *specs)
        result = self._graph(rate, step, gradients, loss, *clock)
        if self.average and result.finite:
            self.average.tick()
        return result

    def variables(self) -> dict[str, Any]:
        """Returns the optimizer's state, by "weight/index"."""
        return {
            f"{name}/{index}": variable
            for name, optimizer in self._optimizers.items()
            for index, variable in enumerate(optimizer.variables)
        }

    def _apply(
        self,
        rate: Tensor,
        step: Tensor,
        gradients: Gradients,
        loss: Tensor,
        reading: ClockReading | None = None,
    ) -> Applied:
        """Builds the graph of `apply`. `reading` is None if the weights are not averaged."""
        with tf.device(self._device):
            gradients = {name: self._completed(name, g) for name, g in gradients.items()}
            values = {name: _values_of(g) for name, g in gradients.items()}
            squares = {name: _square_sum(g) for name, g in values.items()}
            norm = tf.sqrt(sum(squares.values(), tf.zeros([])))
            finite = tf.math.is_finite(norm) & tf.math.is_finite(loss)

            def update() -> None:
                final = {name: self._noisy_and_clipped(name, g, step) for name, g in values.items()}
                factor = self._global_clip_factor(final, norm)
                for name, gradient in gradients.items():
                    ids = gradient.indices if isinstance(gradient, tf.IndexedSlices) else None
                    self._update(name, AdamGradient(final[name], ids, factor), rate, reading)

            tf.cond(finite, update, lambda: None)
            clipped = self._exceeds_a_clip_limit(values, squares, norm)
        return Applied(finite, norm, clipped, squares, byte_size(gradients))

    def _completed(self, name: str, gradient: Tensor) -> Tensor:
        """Returns the gradient with repeated ids summed, and with that of the L2 penalty added.

        A sparse gradient becomes dense, unless the optimizer can update its rows alone.
        """
        weight = self._copies[name][0]
        l2 = self._l2_factors.get(name, 0)
        if isinstance(gradient, tf.IndexedSlices):
            penalized = bool(l2 or self._settings.gradient_noise)
            if takes_rows(self._optimizers[name], penalized):
                rows = sum_repeats(gradient)
                values = rows.values
                if l2:
                    values += 2 * l2 * weight.sparse_read(rows.indices)
                return tf.IndexedSlices(values, rows.indices)
            num_rows = weight.shape[0]
            gradient = tf.math.unsorted_segment_sum(gradient.values, gradient.indices, num_rows)
        if l2:
            gradient += 2 * l2 * weight
        return gradient

    def _exceeds_a_clip_limit(self, values: Gradients, squares: Gradients, norm: Tensor) -> Tensor:
        settings = self._settings
        exceeded = [tf.constant(False)]
        limit = settings.gradient_clip
        if limit:
            exceeded += [tf.reduce_max(tf.abs(g)) > limit for g in values.values()]
        limit = settings.gradient_clip_norm
        if limit:
            exceeded += [tf.sqrt(square) > limit for square in squares.values()]
        limit = settings.gradient_clip_global_norm
        if limit:
            exceeded.append(norm > limit)
        return tf.reduce_any(exceeded)

    def _noisy_and_clipped(self, name: str, g: Tensor, step: Tensor) -> Tensor:
        """Adds noise to one gradient, and clips it by value and by its own norm."""
        settings = self._settings
        stddev = settings.gradient_noise
        if stddev:
            seed = tf.constant(derive_seed(settings.random_seed, "noise", name), tf.int64)
            key = tf.stack([seed, step])
            g += tf.random.stateless_truncated_normal(tf.shape(g), key, stddev=stddev)
        limit = settings.gradient_clip
        if limit:
            g = tf.clip_by_value(g, -limit, limit)
        limit = settings.gradient_clip_norm
        if limit:
            g *= limit / tf.maximum(tf.sqrt(_square_sum(g)), limit)
        return g

    def _global_clip_factor(self, gradients: Gradients, raw_norm: Tensor) -> Tensor | None:
        """Returns the factor that clips the global norm, or None if that has no limit."""
        settings = self._settings
        limit = settings.gradient_clip_global_norm
        if not limit:
            return None
        norm = raw_norm
        if settings.gradient_noise or settings.gradient_clip or settings.gradient_clip_norm:
            # Noise and the other two kinds of clipping have changed the norm.
            norm = tf.sqrt(sum(_square_sum(g) for g in gradients.values()))
        return limit / tf.maximum(norm, limit)

    def _update(
        self, name: str, gradient: AdamGradient, rate: Tensor, reading: ClockReading | None
    ) -> None:
        """Updates one weight and its average, and copies the changed rows to the other replicas."""
        optimizer = self._optimizers[name]
        rate *= self._owners[name].updater.learning_rate_multiplier
        optimizer.learning_rate.assign(rate)
        if has_fused_step(optimizer) and self._ops.prefers_adam_step:
            self._step_in_one_pass(name, gradient, rate, reading)
        else:
            self._step_with_keras(name, gradient, reading)
        weight, *other_copies = self._copies[name]
        if other_copies:
            new_rows = read_rows(weight, gradient.ids)
            for copy in other_copies:
                with tf.device(copy.device):
                    write_rows(copy, gradient.ids, new_rows)

    def _step_in_one_pass(
        self, name: str, gradient: AdamGradient, rate: Tensor, reading: ClockReading | None
    ) -> None:
        optimizer = self._optimizers[name]
        weight = self._copies[name][0]
        if self.average is None or reading is None:
            optimizer.fused_step(self._ops, weight, gradient, rate, sums=[], totals=[])
            return
        sums = self.average.read_sums(name, gradient.ids, reading.stamp)
        sums = optimizer.fused_step(self._ops, weight, gradient, rate, sums, reading.totals)
        self.average.write_sums(name, gradient.ids, sums, reading.stamp)

    def _step_with_keras(
        self, name: str, gradient: AdamGradient, reading: ClockReading | None
    ) -> None:
        weight = self._copies[name][0]
        old_rows = read_rows(weight, gradient.ids) if self.average else None
        g = gradient.values
        if gradient.factor is not None:
            g *= gradient.factor
        if gradient.ids is not None:
            g = tf.IndexedSlices(g, gradient.ids)
        self._optimizers[name].apply([g], [weight])
        if self.average and reading:
            change = read_rows(weight, gradient.ids) - old_rows
            self.average.record_change(name, gradient.ids, change, reading)


def _open_spec(gradient: Tensor) -> Any:
    """Leaves the number of a sparse gradient's rows open, so that one trace serves all batches."""
    if not isinstance(gradient, tf.IndexedSlices):
        return tf.TensorSpec.from_tensor(gradient)
    dense_shape = gradient.dense_shape
    return tf.IndexedSlicesSpec(
        shape=[None, *gradient.values.shape[1:]],
        dtype=gradient.dtype,
        indices_dtype=gradient.indices.dtype,
        dense_shape_dtype=None if dense_shape is None else dense_shape.dtype,
        indices_shape=[None],
    )


def _values_of(gradient: Tensor) -> Tensor:
    return gradient.values if isinstance(gradient, tf.IndexedSlices) else gradient


def _square_sum(x: Tensor) -> Tensor:
    return 2 * tf.nn.l2_loss(x)  # This is one op, where squaring and summing are two.
