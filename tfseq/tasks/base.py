"""What training and evaluation ask of a task."""

import functools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfseq.core.errors import ConfigError, unknown
from tfseq.core.registry import Registry
from tfseq.core.structs import Batch, Field, Metrics, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.network.calls import Pass
from tfseq.network.graph import main_loss
from tfseq.network.model import Network
from tfseq.network.node import DEFAULT_TARGET, WEIGHT_LINKS, Node
from tfseq.network.review import review
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.predictor import Predictor, Reading
from tfseq.vocab.base import Vocabularies

Details = dict[str, np.ndarray]

TASKS: Registry["Task"] = Registry("task", "tfseq.tasks")


class Scorer:
    """Follows one evaluation row by row, for the results that are not ratios of sums."""

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        """Takes a global batch, and the `Task.details` of it."""

    def metrics(self) -> Metrics:
        return {}

    def report(self) -> str:
        """Returns plain text for people, or nothing."""
        return ""

    def pictures(self) -> dict[str, np.ndarray]:
        """Returns uint8 [H, W, 3] by title."""
        return {}


class Task:
    """Adds metrics, reports and samples to a network. The arguments are those of Predictor."""

    # What can select the best checkpoint -> whether higher is better. The first is the default.
    metrics: ClassVar[dict[str, bool]] = {}
    predictor_class: ClassVar[type[Predictor]]  # What predicts and is exported.
    reports: ClassVar[bool] = False  # Whether its Scorer writes a report.
    adapts: ClassVar[bool] = False  # Its input gives its targets, so it can learn as it is scored.
    supervised: ClassVar[bool] = True  # Its targets are not made from its input.
    id_keys: ClassVar[tuple[str, ...]] = ("data", DEFAULT_TARGET)  # They need a vocabulary.
    decides: ClassVar[tuple[str, ...]] = ()  # The settings of `Decisions` that it follows.

    def __init__(
        self, network: Network, vocabularies: Vocabularies, reading: Reading, decisions: Decisions
    ) -> None:
        self.network, self.vocabularies, self.reading = network, vocabularies, reading
        self.loss, self.decisions = network.objective.loss, decisions
        self._check_shared_tables()

    @functools.cached_property
    def predictor(self) -> Any:
        return self.predictor_class(self.network, self.vocabularies, self.reading, self.decisions)

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        """Raises ConfigError if network and data cannot do this task, before any data is read."""
        for key in cls.id_keys:
            if key not in fields or not fields[key].is_ids or fields[key].classes:
                problem = f"its task needs the field {key!r} as ids without `classes`"
                raise ConfigError("train.class", f"{problem}; change it, or use the task 'generic'")
        if (node := main_loss(nodes)).target != DEFAULT_TARGET:
            problem = f"is {node.target!r}, but the task predicts {DEFAULT_TARGET!r}"
            raise ConfigError(f"{node.path}.target", f"{problem}; remove it")

    @classmethod
    def check_decisions(cls, decisions: Decisions, nodes: Sequence[Node]) -> None:
        for name in ("calibration", "abstain_below"):
            if getattr(decisions, name) and name not in cls.decides:
                raise ConfigError(name, "does not apply to this kind of model; remove it")
        heads = [x.name for x in nodes if x.term and x.target == DEFAULT_TARGET]
        for layer in decisions.starting_weights(main_loss(nodes).name):
            if decisions.calibration and layer not in heads:
                raise ConfigError("calibration", unknown("layer with a loss", layer, heads))

    def lacking_metrics(self) -> dict[str, str]:
        """Returns those of `metrics` that this model does not give, each with the reason."""
        return {}

    def sums(self, batch: Batch) -> Sums:
        """Returns float64 sums that `summarize` needs beside those of the losses."""
        return {}

    def details(self, batch: Batch, done: Pass) -> dict[str, Tensor]:
        """Returns tensors [B, ...] whose other sizes follow from the batch's shape."""
        return {}

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        """Sets `decisions.fitted`, before each evaluation in training."""

    def scorer(self, dataset: Dataset) -> Scorer:
        """Starts an evaluation of `dataset`."""
        return Scorer()

    def summarize(self, sums: Sums) -> Metrics:
        """Forms the metrics from the sums of any number of batches."""
        metrics = self.network.objective.summarize(sums)
        if "accuracy" in self.metrics and "error" in metrics:
            metrics["accuracy"] = 1 - metrics["error"]
        if "perplexity" in self.metrics and self.loss.in_nats:
            metrics["perplexity"] = math.exp(min(metrics["score"], 700))
        return metrics

    def check_new_run(
        self, entries: Mapping[str, dict[str, Any]], supplied: Collection[str] = ()
    ) -> None:
        """Raises ConfigError for a network that must not be trained. See `review`."""
        self.check_scores()
        review(self.network, entries, supplied)

    def check_scores(self) -> None:
        """Raises ConfigError if the network sees its targets, so that no score means anything."""

    def notes(self) -> Iterator[str]:
        """Yields warnings about a network that runs, but may not be what the user meant."""
        yield from ()

    def samples(self) -> dict[str, str]:
        """Returns texts that show how the model is doing, by title."""
        return {}

    def _check_shared_tables(self) -> None:
        """Two vocabularies of one size would fit one table, but its rows would mean two things."""
        ids = {node.name: str(node.ids) for node in self.network.nodes if node.is_embedding}
        for node in self.network.nodes:
            for option in node.links.keys() & WEIGHT_LINKS:
                keys = ids.get(node.name, node.term and node.target), ids.get(node.links[option])
                own, other = (self.vocabularies.get(str(key)) for key in keys)
                if own and other and own.symbols != other.symbols:
                    problem = "{!r} and {!r} have different vocabularies".format(*keys)
                    fix = "remove it, or set train.joint"
                    raise ConfigError(f"{node.path}.{option}", f"{problem}; {fix}")
