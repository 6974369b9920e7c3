"""Turns the gradient of the global batch into new weights.

The order is: sum repeated ids, add L2, check finiteness, add noise, clip, apply.
"""

from typing import Any

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.network.model import Network
from tfseq.seeds import derive_seed
from tfseq.structs import Tensor
from tfseq.training.optimizers import optimizer_factory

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
            squares = {name: _square_sum(gradient) for name, gradient in gradients.items()}
            norm = tf.sqrt(sum(squares.values(), tf.zeros([])))
            finite = tf.math.is_finite(norm) & tf.math.is_finite(loss)

            def update() -> None:
                for name, gradient in self._shape(gradients, norm, step).items():
                    self._step(name, gradient, rate)

            tf.cond(finite, update, lambda: None)
        return finite, norm, squares

    def _complete(self, name: str, gradient: Tensor) -> Tensor:
        """Sums repeated ids, and adds the gradient of the L2 penalty."""
        weight = self._copies[name][0]
        if isinstance(gradient, tf.IndexedSlices):
            gradient = tf.math.unsorted_segment_sum(
                gradient.values, gradient.indices, weight.shape[0]
            )
        return gradient + 2 * self._l2[name] * weight if name in self._l2 else gradient

    def _shape(self, gradients: Gradients, norm: Tensor, step: Tensor) -> Gradients:
        """Adds noise, then clips by value, by each tensor's norm and by the global norm."""
        settings, shaped = self._settings, {}
        for name, g in gradients.items():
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

    def _step(self, name: str, gradient: Tensor, rate: Tensor) -> None:
        optimizer, (first, *others) = self._optimizers[name], self._copies[name]
        optimizer.learning_rate.assign(rate)
        optimizer.apply([gradient], [first])
        for copy in others:
            with tf.device(copy.device):
                copy.assign(first.read_value())


def _square_sum(x: Tensor) -> Tensor:
    return 2 * tf.nn.l2_loss(x)
