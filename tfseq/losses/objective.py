"""The weighted sum of a network's losses."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfseq.core.structs import Batch, Metrics, Sums
from tfseq.losses.base import Head, Loss


class Term(NamedTuple):
    """One layer's loss, on the data key `target`. `per_token` overrides `loss_reduction`."""

    loss: Loss
    target: str
    scale: float
    per_token: bool


@dataclasses.dataclass(frozen=True)
class Objective:
    """The terms by layer. Sums and metrics end in "_LAYER", except those of the `main` one."""

    terms: dict[str, Term]
    main: str

    @property
    def loss(self) -> Loss:
        return self.terms[self.main].loss

    def __call__(self, heads: dict[str, Head], batch: Batch, training: bool) -> tuple[Sums, Sums]:
        """Returns each layer's summed loss, and the sums of all."""
        losses, sums = {}, {}
        for name, term in self.terms.items():
            target, lengths = batch.values[term.target], batch.lengths[term.target]
            losses[name], own = term.loss(heads[name], target, lengths, training)
            sums.update({part + self.suffix(name): total for part, total in own.items()})
        return losses, sums

    def scales(self, batches: Sequence[Batch], reduction: str) -> dict[str, np.float32]:
        """Returns the factor on each summed loss, for an update made of `batches`.

        A mean is taken before the backward pass, so that clamps in it see the true errors.
        """
        scales = {}
        for name, term in self.terms.items():
            lengths = np.concatenate([batch.lengths[term.target] for batch in batches])
            counts = {"sum": 1, "token": lengths.sum(), "sequence": np.count_nonzero(lengths)}
            count = counts["token" if term.per_token else reduction]
            scales[name] = np.float32(term.scale / max(1, count))
        return scales

    def summarize(self, sums: Sums) -> Metrics:
        """Forms the metrics from the sums of any number of batches."""
        metrics: Metrics = {}
        for name in sorted(self.terms, key=lambda name: name != self.main):
            end = self.suffix(name)
            own = {part.removesuffix(end): x for part, x in sums.items() if part.endswith(end)}
            metrics.update({k + end: x for k, x in self.terms[name].loss.summarize(own).items()})
        return {**metrics, "count": int(sums["count"])}

    def suffix(self, layer: str) -> str:
        return "" if layer == self.main else f"_{layer}"
