"""A network's losses, each with the weight that training gives it in their sum."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfseq.core.structs import NO_TARGET, Batch, Metrics, Sums
from tfseq.losses.base import Head, Loss


class Term(NamedTuple):
    """One layer's loss, on the data key `target`, with the weight `scale`.

    With `per_token`, it is a mean over the tokens, whatever the setting `loss_reduction` says.
    """

    loss: Loss
    target: str
    scale: float
    per_token: bool


@dataclasses.dataclass(frozen=True)
class Objective:
    """All losses of a network.

    Attributes:
        terms: The loss of each layer that has one, by that layer's name.
        main: The layer that the task predicts with. The names of all other layers' sums and
            metrics end in "_LAYER".
    """

    terms: dict[str, Term]
    main: str

    @property
    def loss(self) -> Loss:
        """The loss of the main layer."""
        return self.terms[self.main].loss

    def __call__(self, heads: dict[str, Head], batch: Batch, training: bool) -> tuple[Sums, Sums]:
        """Returns each layer's summed loss, and the sums from which `summarize` forms metrics."""
        losses = {}
        sums = {}
        for name, term in self.terms.items():
            target = batch.values[term.target]
            lengths = batch.lengths[term.target]
            losses[name], layer_sums = term.loss(heads[name], target, lengths, training)
            for key, total in layer_sums.items():
                sums[key + self.suffix(name)] = total
        return losses, sums

    def scales(self, batches: Sequence[Batch], reduction: str) -> dict[str, np.float32]:
        """Returns the factor on each summed loss, for an update made of `batches`.

        `reduction` is the setting `loss_reduction`. The factors apply before the backward pass, so
        that error clipping within it sees the gradients of the mean, and not of the sum.
        """
        scales = {}
        for name, term in self.terms.items():
            lengths = np.concatenate([batch.lengths[term.target] for batch in batches])
            if term.per_token or reduction == "token":
                targets = [np.asarray(batch.values[term.target]) for batch in batches]
                count = lengths.sum() - sum(np.count_nonzero(x == NO_TARGET) for x in targets)
            elif reduction == "sequence":
                count = np.count_nonzero(lengths)
            else:
                count = 1
            scales[name] = np.float32(term.scale / max(1, count))
        return scales

    def summarize(self, sums: Sums) -> Metrics:
        """Forms the metrics from the sums of any number of batches."""
        metrics: Metrics = {}
        other_layers = [name for name in self.terms if name != self.main]
        for name in (self.main, *other_layers):
            suffix = self.suffix(name)
            layer_sums = {
                key.removesuffix(suffix): total
                for key, total in sums.items()
                if key.endswith(suffix)
            }
            for key, value in self.terms[name].loss.summarize(layer_sums).items():
                metrics[key + suffix] = value
        metrics["count"] = int(sums["count"])
        return metrics

    def suffix(self, layer: str) -> str:
        """Returns the ending of this layer's sums and metrics."""
        return "" if layer == self.main else f"_{layer}"
