"""What the tasks share that give one answer per text, or per pair of texts."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from tfseq.core.structs import Batch, Tensor
from tfseq.data.dataset import Dataset
from tfseq.network.calls import Pass
from tfseq.tasks.base import Details, Task

_FITTED_CELLS = 1 << 22  # Of a larger dev set, every n-th text is taken.
_MISTAKES = 20


class WholeText(Task):
    """Its details are the logits [B, C] of each layer that takes part in the answer."""

    reports = True
    decides: ClassVar[tuple[str, ...]] = ("calibration",)

    def details(self, batch: Batch, done: Pass) -> dict[str, Tensor]:
        width = len(self.vocabularies["classes"]) or 1
        layers = self.decisions.starting_weights(self.network.objective.main)
        return {name: done.whole.logits[name][:, :width] for name in layers}

    def blended(self, details: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.decisions.blended(details, self.network.objective.main).astype(np.float64)

    def collected(
        self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]
    ) -> tuple[np.ndarray, Details]:
        """Returns the targets and the logits to fit on. Rows that are not finite are left out."""
        cells = (dev.examples or 1) * (len(self.vocabularies["classes"]) or 1)
        step, seen, targets, parts = math.ceil(cells / _FITTED_CELLS), 0, [], []
        for batch, details in batches:
            finite = np.all([np.isfinite(x).all(1) for x in details.values()], 0)
            rows = finite & ((seen + np.arange(len(finite))) % step == 0)
            seen += len(finite)
            targets.append(np.asarray(batch.values["classes"])[rows])
            parts.append({name: x[rows] for name, x in details.items()})
        return np.concatenate(targets), {k: np.concatenate([x[k] for x in parts]) for k in parts[0]}


class Mistakes:
    """Keeps the worst errors of one evaluation, which gives it every batch in turn."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._worst, self._index = dataset, list[Any](), 0

    def add(self, sizes: np.ndarray, describe: Callable[[int], str]) -> None:
        """Takes how bad each row is, where 0 is no error, and a function that words a row."""
        rows = [row for row in np.argsort(-sizes)[:_MISTAKES].tolist() if sizes[row] > 0]
        found = [(-float(sizes[row]), self._index, row, describe(row)) for row in rows]
        self._worst = heapq.nsmallest(_MISTAKES, self._worst + found)
        self._index += 1

    def report(self, title: str) -> str:
        lines = (f"{about}  {self._dataset.quote(*place)}" for _, *place, about in self._worst)
        return "\n".join([title, *lines]) if self._worst else ""
