"""What the tasks share that give one answer per text, or per pair of texts."""

import functools
import heapq
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, unknown
from tfseq.core.structs import Batch, Tensor
from tfseq.data.dataset import Dataset
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.network.node import DEFAULT_TARGET, Node
from tfseq.preprocess.base import Preprocessor
from tfseq.tasks.base import Details, Task
from tfseq.tasks.decisions import Decisions

_FITTED_CELLS = 1 << 22  # Of a larger dev set, every n-th text is taken.
_MISTAKES = 20


class WholeText(Task):
    """Its details are the logits [B, C] of each layer that takes part in the answer."""

    reports = True
    own_settings: ClassVar[tuple[str, ...]] = ("calibration",)

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        super().__init__(network, preprocessor, settings)
        self.decisions = Decisions(settings.calibration, settings.abstain_below)

    @functools.cached_property
    def predictor(self) -> Any:
        predictor_class: Any = self.predictor_class
        return predictor_class(self.network, self.preprocessor, self.decisions)

    @classmethod
    def check_settings(cls, settings: Settings, nodes: Sequence[Node]) -> None:
        super().check_settings(settings, nodes)
        if isinstance(settings.calibration, bool):
            return
        heads = [node.name for node in nodes if node.term and node.target == DEFAULT_TARGET]
        for layer in settings.calibration:
            if layer not in heads:
                raise ConfigError("calibration", unknown("layer with a loss", layer, heads))

    def get_state(self) -> dict[str, Any]:
        return dict(self.decisions.fitted)

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.decisions.fitted = state

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        width = len(self.vocabularies["classes"]) or 1
        layers = self.decisions.starting_weights(self.network.objective.main)
        return {name: run.whole.logits[name][:, :width] for name in layers}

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


class WorstErrors:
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
