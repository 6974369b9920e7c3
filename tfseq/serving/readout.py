"""Describes how a task's answer follows from the layers' outputs, as data that can be saved."""

import dataclasses
from typing import Literal

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.serving.heads import without_spare_classes


@dataclasses.dataclass(frozen=True)
class Readout:
    """The output of a Keras model. With z = sum_k weights[k] z_k + bias, over layers k, it is:

        "softmax", "sigmoid":  that function of z, where z_k are logits
        "values":              z * factor + offset, where z_k are outputs
        "loss":                the probabilities that the loss of the one layer gives

    Attributes:
        num_known: The classes that have a symbol. Any further ones get the probability 0.
            None keeps them all.
        factor, offset: One number, or one for each feature.
    """

    kind: Literal["softmax", "sigmoid", "values", "loss"]
    weights: dict[str, float]
    bias: float = 0.0
    num_known: int | None = None
    factor: float | list[float] = 1.0
    offset: float | list[float] = 0.0

    @classmethod
    def of_layer(cls, name: str) -> "Readout":
        """Gives one layer's output as it is."""
        return cls("values", {name: 1.0})

    @classmethod
    def of_main_head(cls, network: Network) -> "Readout":
        """Gives the main layer's probabilities if its target is ids, and otherwise its output."""
        main = network.objective.main
        target = network.data[network.objective.terms[main].target]
        if target.is_ids:
            return cls("loss", {main: 1.0}, num_known=target.width)
        return cls.of_layer(main)

    def __call__(self, network: Network, forward: Pass) -> Tensor:
        """Returns float32 [B, F] or [B, T, F], from a pass that has run the layers of `weights`."""
        if self.kind == "values":
            outputs = forward.whole.values
            values = self._blended({k: tf.cast(outputs[k], tf.float32) for k in self.weights})
            return values * self.factor + self.offset

        terms = network.objective.terms
        heads = network.heads(forward, only=self.weights)
        if self.num_known is not None:
            for name, head in heads.items():
                heads[name] = without_spare_classes(head, terms[name].loss, self.num_known)
        if self.kind == "loss":
            [name] = self.weights
            return terms[name].loss.probabilities(heads[name])
        logits = self._blended({name: head.logits for name, head in heads.items()})
        if self.kind == "sigmoid":
            return tf.sigmoid(logits)
        return tf.nn.softmax(logits)

    def _blended(self, values: dict[str, Tensor]) -> Tensor:
        return sum(weight * values[name] for name, weight in self.weights.items()) + self.bias
