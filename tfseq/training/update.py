"""Turns the gradient of the global batch into new weights.

The order is: sum repeated ids, add L2, check finiteness, add noise, clip, apply.
"""

from typing import Any

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.network.model import Network
from tfseq.seeds import derive_seed
from tfseq.structs import Tensor
from tfseq.training.optimizers import optimizer_factory, takes_rows

Gradients = dict[str, Tensor]


class Updater:
    """Updates the first replica's weights, and copies them to the others.

    The optimizer thus runs once and outside the strategy, where Keras would sum over the
    replicas a second time.
    """

    def __init__(
        self, network: Network, strategy: tf.distribute.Strategy, settings: Settings
    ) -> None:
        self._settings = settings
        self._device = strategy.extended.worker_devices[0]
        self._copies = {
            name: strategy.experimental_local_results(weight.value)
            for name, weight in network.parameters().items()
            if weight.trainable
        }
        self._l2 = network.l2_factors()
        make = optimizer_factory(settings)
        # One optimizer per weight keys its slots by the weight's name.
        self._optimizers = {}
        with tf.device(self._device):
            for name, copies in self._copies.items():
                self._optimizers[name] = make()
                self._optimizers[name].build([copies[0]])
        self.apply = tf.function(self._apply, reduce_retracing=True, autograph=False)

    def variables(self) -> dict[str, Any]:
        """Returns the optimizer's state, by "weight/index"."""
        return {
            f"{name}/{index}": variable
            for name, optimizer in self._optimizers.items()
            for index, variable in enumerate(optimizer.variables)
        }

    def _apply(
        self, gradients: Gradients, loss: Tensor, rate: Tensor, step: Tensor
    ) -> tuple[Tensor, Tensor, dict[str, Tensor]]:
        """Applies the update, unless it or the loss is not finite.

        Returns:
            Whether it was applied, the global norm before noise and clipping, and each
            gradient's squared norm.
        """
        with tf.device(self._device):
            gradients = {name: self._complete(name, g) for name, g in gradients.items()}
            values = {name: getattr(g, "values", g) for name, g in gradients.items()}
            squares = {name: _square_sum(g) for name, g in values.items()}
            norm = tf.sqrt(sum(squares.values(), tf.zeros([])))
            finite = tf.math.is_finite(norm) & tf.math.is_finite(loss)

            def update() -> None:
                for name, shaped in self._shape(values, norm, step).items():
                    self._step(name, gradients[name], shaped, rate)

            tf.cond(finite, update, lambda: None)
        return finite, norm, squares

    def _complete(self, name: str, gradient: Tensor) -> Tensor:
        """Sums repeated ids, and adds the gradient of the L2 penalty."""
        weight = self._copies[name][0]
        if isinstance(gradient, tf.IndexedSlices):
            values, ids = gradient.values, gradient.indices
            every_row_moves = name in self._l2 or self._settings.gradient_noise
            if takes_rows(self._optimizers[name]) and not every_row_moves:
                ids, places = tf.unique(ids)
                values = tf.math.unsorted_segment_sum(values, places, tf.size(ids))
                return tf.IndexedSlices(values, ids, gradient.dense_shape)
            gradient = tf.math.unsorted_segment_sum(values, ids, weight.shape[0])
        return gradient + 2 * self._l2[name] * weight if name in self._l2 else gradient

    def _shape(self, values: Gradients, norm: Tensor, step: Tensor) -> Gradients:
        """Adds noise, then clips by value, by each tensor's norm and by the global norm."""
        settings, shaped = self._settings, {}
        for name, g in values.items():
            if settings.gradient_noise:
                seed = tf.constant(derive_seed(settings.random_seed, "noise", name), tf.int64)
                g += tf.random.stateless_truncated_normal(
                    tf.shape(g), tf.stack([seed, step]), stddev=settings.gradient_noise
                )
            if limit := settings.gradient_clip:
                g = tf.clip_by_value(g, -limit, limit)
            if limit := settings.gradient_clip_norm:
                g *= limit / tf.maximum(tf.sqrt(_square_sum(g)), limit)
            shaped[name] = g
        if limit := settings.gradient_clip_global_norm:
            if settings.gradient_noise or settings.gradient_clip or settings.gradient_clip_norm:
                norm = tf.sqrt(sum(map(_square_sum, shaped.values())))
            shaped = {name: g * (limit / tf.maximum(norm, limit)) for name, g in shaped.items()}
        return shaped

    def _step(self, name: str, gradient: Tensor, values: Tensor, rate: Tensor) -> None:
        """Applies `values` in the place of those of `gradient`."""
        optimizer, (first, *others) = self._optimizers[name], self._copies[name]
        ids = gradient.indices if isinstance(gradient, tf.IndexedSlices) else None
        optimizer.learning_rate.assign(rate)
        optimizer.apply([values if ids is None else tf.IndexedSlices(values, ids)], [first])
        if not others:
            return
        changed = first.read_value() if ids is None else first.sparse_read(ids)
        for copy in others:
            with tf.device(copy.device):
                if ids is None:
                    copy.assign(changed)
                else:
                    copy.scatter_update(tf.IndexedSlices(changed, ids))


def _square_sum(x: Tensor) -> Tensor:
    return 2 * tf.nn.l2_loss(x)
