"""What training and evaluation ask of a task.

A task is what a network is for, such as classifying or translating. The source of the training
data names it. Its file has a Task for training, a Scorer for the metrics that are no ratios of
sums, and a Predictor with its signatures.
"""

import functools
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.registry import Registry
from tfseq.core.structs import Batch, Field, Metrics, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.lite.predictor import LitePredictor
from tfseq.network.calls import Pass
from tfseq.network.graph import main_loss
from tfseq.network.model import Network
from tfseq.network.node import DEFAULT_TARGET, WEIGHT_LINKS, Node
from tfseq.network.review import review
from tfseq.preprocess.base import Preprocessor
from tfseq.serving.graphs import pass_of_parts
from tfseq.serving.padding import NETWORK
from tfseq.serving.predictor import Predictor

Details = dict[str, np.ndarray]  # What `Task.details` gives for one batch.
DetailsOf = Callable[[Dataset], Iterator[tuple[Batch, Details]]]  # It runs the network.

TASKS: Registry["Task"] = Registry("task", "tfseq.tasks")

# Only some tasks follow these.
_TASK_SETTINGS = (
    "calibration",
    "cross_validation",
    "head_start",
    "familiarity",
    "abstain_below",
    "abstain_precision",
    "language_model",
    "language_model_opts",
)
_MAX_EXPONENT = 700  # The exponential of a larger score would overflow.


class Scorer:
    """Follows one evaluation row by row, for the results that are not ratios of sums."""

    def add(self, batch: Batch, details: Details) -> None:
        """Takes a global batch, and the `Task.details` of it."""

    def metrics(self) -> Metrics:
        return {}

    def fitting_metric(self) -> str | None:
        """After `metrics`, names one to choose by, if the task's first does not fit this data."""
        return None

    def report(self) -> str:
        """Returns plain text for people, or nothing."""
        return ""

    def pictures(self) -> dict[str, np.ndarray]:
        """Returns uint8 [H, W, 3] by title."""
        return {}


class Task:
    """Adds metrics, reports, samples and a predictor to a network.

    Attributes:
        metrics: For each metric that can select the best checkpoint, whether higher is better.
            The first is the default.
        logged_metrics: The few that the log shows, where a line has them. Those that training has
            come first.
        target_unit: What the log calls the targets, in which it gives the speed of training.
        predictor_class: What predicts and is exported.
        reports: Whether its Scorer writes a report.
        adapts: Whether its input gives its targets, so that it can learn while it is scored.
        supervised: Whether its targets are more than a part of its input.
        id_keys: The data keys that must be ids with a vocabulary.
        own_settings: Those of the settings for some tasks only that this one follows.
    """

    metrics: ClassVar[dict[str, bool]] = {}
    logged_metrics: tuple[str, ...] = ("score", "error")
    target_unit: ClassVar[str] = "tokens"
    predictor_class: ClassVar[type[Predictor]]
    reports: ClassVar[bool] = False
    adapts: ClassVar[bool] = False
    supervised: ClassVar[bool] = True
    id_keys: ClassVar[tuple[str, ...]] = ("data", DEFAULT_TARGET)
    own_settings: ClassVar[tuple[str, ...]] = ()

    def __init__(self, network: Network, preprocessor: Preprocessor, settings: Settings) -> None:
        self.network = network
        self.preprocessor = preprocessor
        self.vocabularies = preprocessor.vocabularies
        self.loss = network.objective.loss
        self._check_shared_tables()

    @functools.cached_property
    def predictor(self) -> Any:
        return self.predictor_class(self.network, self.preprocessor)

    # Checks.

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        """Raises ConfigError if network and data cannot do this task, before any data is read."""
        for key in cls.id_keys:
            if key not in fields or not fields[key].is_ids or fields[key].classes:
                problem = f"its task needs the field {key!r} as ids without `classes`"
                raise ConfigError("train.class", f"{problem}; change it, or use the task 'generic'")
        node = main_loss(nodes)
        if node.target != DEFAULT_TARGET:
            problem = f"is {node.target!r}, but the task predicts {DEFAULT_TARGET!r}"
            raise ConfigError(f"{node.path}.target", f"{problem}; remove it")

    @classmethod
    def check_settings(cls, settings: Settings, nodes: Sequence[Node]) -> None:
        """Raises ConfigError for a setting that this task cannot follow."""
        for name in _TASK_SETTINGS:
            if getattr(settings, name) and name not in cls.own_settings:
                raise ConfigError(name, "does not apply to this kind of model; remove it")

    @classmethod
    def idle_settings(cls) -> dict[str, str]:
        """Returns the settings that a config may have but that do nothing here, with reasons."""
        if cls.adapts:
            return {}
        return {"dynamic_evaluation": "this is no language model"}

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

    # Evaluation.

    def lacking_metrics(self) -> dict[str, str]:
        """Returns those of `metrics` that this model does not give, each with the reason."""
        return {}

    def sums(self, batch: Batch) -> Sums:
        """Returns float64 sums that `summarize` needs beside those of the losses."""
        return {}

    def summarize(self, sums: Sums) -> Metrics:
        """Forms the metrics from the sums of any number of batches."""
        metrics = self.network.objective.summarize(sums)
        if "accuracy" in self.metrics and "error" in metrics:
            metrics["accuracy"] = 1 - metrics["error"]
        if "perplexity" in self.metrics and self.loss.in_nats:
            metrics["perplexity"] = math.exp(min(metrics["score"], _MAX_EXPONENT))
        return metrics

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        """Returns what its Scorer needs: tensors [B, ...] whose sizes follow from the batch's."""
        return {}

    def completed(self, batch: Batch, details: Details) -> Details:
        """Returns the `details` of a global batch, with any that depend on its present state."""
        return details

    def scorer(self, dataset: Dataset) -> Scorer:
        """Starts an evaluation of `dataset`."""
        return Scorer()

    def lite_metrics(self, lite: LitePredictor, dataset: Dataset) -> Metrics:
        """Scores a data set with the layers of a light export, and gives at least the first metric.

        This default needs the graph NETWORK, with all that `details` reads of a pass.
        """
        network = self.network
        scorer = self.scorer(dataset)
        total: Sums = {}
        for arrays in dataset:
            outputs = lite.run_padded(NETWORK, arrays.values, arrays.lengths)
            batch = tf.nest.map_structure(tf.constant, arrays)
            forward = pass_of_parts(network, batch, outputs)
            _, sums = network.objective(network.heads(forward), batch, False)
            for name, x in (sums | self.sums(batch)).items():
                total[name] = total.get(name, 0) + np.asarray(x)
            details = {name: np.asarray(x) for name, x in self.details(batch, forward).items()}
            scorer.add(batch, self.completed(batch, details))
        return self.summarize(total) | scorer.metrics()

    def samples(self) -> dict[str, str]:
        """Returns texts that show how the model is doing, by title."""
        return {}

    def segments(self, dataset: Dataset, size: int) -> Iterator[Batch]:
        """If it `adapts`, yields a data set of one row in batches of at most `size` steps."""
        raise NotImplementedError

    # What a task learns beside the weights.

    def fit(self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]) -> None:
        """Chooses its state on dev, before each evaluation in training."""

    def remember(self, data: Dataset, run: DetailsOf) -> None:
        """May `run` the network on a part of the training `data`, before each `fit`."""

    def refresh(self, data: Dataset, run: DetailsOf) -> None:
        """Renews what it remembers, for last weights that no `fit` follows."""

    def get_state(self) -> dict[str, Any]:
        """Returns what `fit` has chosen, as a JSON nest. Its numbers can be averaged."""
        return {}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Takes a result of `get_state`."""

    # For a task with the setting `language_model`, once it has its trained weights.

    def join_language_model(self, model: Predictor) -> dict[str, Any]:
        """Takes the model, and returns the numbers that weigh it, with None for those to choose."""
        raise NotImplementedError

    def choose_language_weights(self, dev: Dataset) -> dict[str, float]:
        raise NotImplementedError

    def set_language_weights(self, weights: Mapping[str, float]) -> None:
        raise NotImplementedError

    def _check_shared_tables(self) -> None:
        """Two vocabularies of one size would fit one table, but its rows would mean two things."""
        embedded = {node.name: str(node.ids) for node in self.network.nodes if node.is_embedding}
        for node in self.network.nodes:
            key = embedded.get(node.name, node.target if node.term else None)
            for option in node.links.keys() & WEIGHT_LINKS:
                other_key = embedded.get(node.links[option])
                vocabulary = self.vocabularies.get(str(key))
                other = self.vocabularies.get(str(other_key))
                # The "vocabulary" of a float target has no symbols, and is false.
                if vocabulary and other and vocabulary.symbols != other.symbols:
                    problem = f"{key!r} and {other_key!r} have different vocabularies"
                    fix = "remove it, or set train.joint"
                    raise ConfigError(f"{node.path}.{option}", f"{problem}; {fix}")
