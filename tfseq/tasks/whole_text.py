"""The base of the tasks that give one answer per text, or per pair of texts.

Classifiers, multi-label models and regressors build on it. The base of their predictors is in
text_answers.py.
"""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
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

# The texts times labels that a fit holds in memory. Of a larger dev set, it takes every n-th text.
_MAX_FITTED_LOGITS = 1 << 22


class WholeText(Task):
    """A task whose answers may blend several layers, with weights that are fitted on dev.

    Attributes:
        decisions: The calibration. `fit` chooses it, checkpoints keep it as the task's state, and
            both the Scorer and the predictor apply it.
    """

    target_unit = "texts"

    reports = True
    own_settings: ClassVar[tuple[str, ...]] = ("calibration", "cross_validation", "head_start")

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        super().__init__(network, preprocessor, settings)
        self.decisions = Decisions(settings.calibration)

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
        """Returns the logits [B, C] of each layer that takes part in the answer."""
        layers = self.decisions.starting_weights(self.network.objective.main)
        return {name: run.whole.logits[name][:, : self._num_outputs] for name in layers}

    def blended(self, details: Mapping[str, np.ndarray]) -> np.ndarray:
        """Returns the calibrated logits, as float64 [B, C]."""
        return self.decisions.blended(details, self.network.objective.main).astype(np.float64)

    def examples_to_fit(
        self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]
    ) -> tuple[np.ndarray, Details]:
        """Returns dev's targets [N, ...], and its logits [N, C] by layer.

        Rows whose logits are not finite are left out.
        """
        num_logits = (dev.examples or 1) * self._num_outputs
        stride = math.ceil(num_logits / _MAX_FITTED_LOGITS)
        num_seen = 0
        targets = []
        logits: dict[str, list[np.ndarray]] = {}
        for batch, details in batches:
            batch_targets = np.asarray(batch.values["classes"])
            is_taken = (num_seen + np.arange(len(batch_targets))) % stride == 0
            num_seen += len(batch_targets)
            for layer_logits in details.values():
                is_taken &= np.isfinite(layer_logits).all(axis=1)
            targets.append(batch_targets[is_taken])
            for layer, layer_logits in details.items():
                logits.setdefault(layer, []).append(layer_logits[is_taken])
        joined_logits = {layer: np.concatenate(parts) for layer, parts in logits.items()}
        return np.concatenate(targets), joined_logits

    @property
    def _num_outputs(self) -> int:
        """C, the number of labels. A regressor has no labels, and one output."""
        return len(self.vocabularies["classes"]) or 1
