"""What the train loop, the commands and the export ask of a task."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.data.dataset import Dataset
from tfseq.errors import ConfigError
from tfseq.formats.text import read_lines
from tfseq.layers.crf import CRF
from tfseq.network.calls import Caller, Training
from tfseq.network.graph import main_loss
from tfseq.network.model import Network
from tfseq.network.node import DEFAULT_TARGET, WEIGHT_LINKS, Node
from tfseq.registry import Registry
from tfseq.sources.base import Source
from tfseq.structs import Batch, State, Tensor
from tfseq.tasks.losses import chain_cross_entropy, cross_entropy
from tfseq.vocab.base import Vocabulary

TASKS: Registry["Task"] = Registry("task", "tfseq.tasks")

Metrics = dict[str, float]


@dataclasses.dataclass(frozen=True)
class Pass:
    """The result of one batch on one replica.

    Attributes:
        losses: Layer name -> its loss, summed over real targets.
        sums: float64 numbers that add up over batches and replicas.
        state: The recurrent layers' last states.
        details: Outside training, what the task's Scorer needs of each row.
    """

    losses: dict[str, Tensor]
    sums: dict[str, Tensor]
    state: State
    details: dict[str, Tensor]


class Scorer:
    """Follows one evaluation row by row, for the results that are not ratios of sums."""

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        """Takes a global batch and its `Task.details`."""

    def metrics(self) -> Metrics:
        return {}

    def report(self) -> str:
        """Returns plain text for people, or nothing."""
        return ""

    def pictures(self) -> dict[str, np.ndarray]:
        """Returns uint8 [H, W, 3] by title."""
        return {}


class Task:
    """A network with its vocabularies. Subclasses add metrics, prediction and serving.

    Attributes:
        metrics: Each metric that can select the best checkpoint -> whether higher is better.
            The first that is not lacking is the default.
        predict_options: A dataclass of the `tfseq-predict` flags that apply.
        reports: Whether its Scorer writes a report.
    """

    metrics: ClassVar[dict[str, bool]] = {"score": False, "error": False}
    predict_options: ClassVar[type]
    reports: ClassVar[bool] = False

    def __init__(
        self, network: Network, vocabularies: dict[str, Vocabulary], source: Source
    ) -> None:
        self.network, self.vocabularies, self.source = network, vocabularies, source
        self.targets = {
            node.name: node.common.target or DEFAULT_TARGET
            for node in network.nodes
            if node.common.loss
        }
        self._check_shared_tables()

    @classmethod
    def check(cls, nodes: Sequence[Node]) -> None:
        """Raises ConfigError for a network that cannot do this task, before any data is read."""
        main = main_loss(nodes)
        for node in nodes:
            if node.name == main and node.common.target not in (None, DEFAULT_TARGET):
                problem = f"is {node.common.target!r}, but the task predicts {DEFAULT_TARGET!r}"
                raise ConfigError(f"{node.path}.target", f"{problem}; remove it")

    def lacking_metrics(self) -> dict[str, str]:
        """Returns those of `metrics` that these vocabularies do not give, each with the reason."""
        return {}

    def state_sizes(self) -> dict[str, int]:
        """Returns the width of each state that passes from one batch to the next."""
        carried = {node.name for node in self.network.nodes if node.carries_state}
        return {
            name: layer.state_size
            for name, layer in self.network.recurrent_layers().items()
            if name in carried or self.source.splits_sequences()
        }

    def initial_state(self, rows: int | None) -> State:
        """Returns the state before a data set's first batch, whose resets replace it."""
        sizes = self.state_sizes()
        return {name: np.zeros((rows or 0, size), np.float32) for name, size in sizes.items()}

    def forward(self, batch: Batch, state: State, training: Training | None = None) -> Pass:
        """Runs the network, and scores each layer that has a loss against its target."""
        caller = self.network.caller(batch, state, training)
        out, losses, sums = caller.whole, {}, {}
        for node in self.network.nodes:
            if key := self.targets.get(node.name):
                layer = self.network.by_name[node.name]
                given = out.logits[node.name], batch.values[key], batch.lengths[key]
                if isinstance(layer, CRF):
                    losses[node.name], totals = chain_cross_entropy(layer, *given)
                else:
                    options = node.loss_opts.label_smoothing, getattr(layer, "backend", None)
                    losses[node.name], totals = cross_entropy(*given, *options)
                suffix = "" if node.name == self.network.main_loss else f"_{node.name}"
                sums.update({name + suffix: total for name, total in totals.items()})
        details = {} if training else self.details(batch, caller)
        return Pass(losses, sums, {name: out.state[name] for name in state}, details)

    def details(self, batch: Batch, done: Caller) -> dict[str, Tensor]:
        """Returns tensors [B, ...] whose other sizes follow from the batch's shape."""
        return {}

    def scorer(self, dataset: Dataset) -> Scorer:
        """Starts an evaluation of `dataset`."""
        return Scorer()

    def summarize(self, sums: dict[str, Any]) -> Metrics:
        """Forms the metrics from the `sums` of any number of passes."""
        metrics: Metrics = {}
        for name in sorted(self.targets, key=lambda name: name != self.network.main_loss):
            suffix = "" if name == self.network.main_loss else f"_{name}"
            for metric, total, count in (("score", "loss", "scored"), ("error", "errors", "count")):
                size = float(sums[count + suffix])
                metrics[metric + suffix] = float(sums[total + suffix]) / size if size else math.nan
        return {**metrics, "count": int(sums["count"])}

    def notes(self) -> Iterator[str]:
        """Yields warnings about a network that runs, but may not be what the user meant."""
        yield from ()

    def samples(self) -> dict[str, str]:
        """Returns texts that show how the model is doing, by title."""
        return {}

    def predict(self, options: Any, path: Path, batch_size: int) -> Iterator[bytes]:
        """Yields what `tfseq-predict` prints for each input, without the last line feed."""
        raise NotImplementedError

    def checked_text(self, text: bytes, place: str) -> bytes:
        """Returns a text for `serving_default`, or raises DataError if it is past a limit."""
        return text

    def checked_lines(self, path: Path) -> Iterator[bytes]:
        """Yields a file's lines, each through `checked_text`."""
        lines = read_lines(path, getattr(self.source, "encoding", "utf-8"))
        return (self.checked_text(line, f"{path}:{n}") for n, line in enumerate(lines, 1))

    def unpadded(self, row: dict[str, Any]) -> dict[str, Any]:
        """Returns one row of the outputs of `serving_default`, without what the batch added."""
        return row

    def signatures(self) -> dict[str, tf.types.experimental.PolymorphicFunction]:
        """Returns the functions to export, each with an input signature and a dict as result."""
        raise NotImplementedError

    def example_requests(self) -> dict[str, dict[str, np.ndarray]]:
        """Returns inputs for each signature, on which an export is verified."""
        raise NotImplementedError

    def resources(self) -> list[Any]:
        """Returns the lookup tables that the signatures use."""
        return [table for v in set(self.vocabularies.values()) for table in v.resources()]

    def _check_shared_tables(self) -> None:
        """Two vocabularies of one size would fit one table, but its rows would mean two things."""
        ids = {node.name: node.ids for node in self.network.nodes if node.is_embedding}
        for node in self.network.nodes:
            key = ids.get(node.name) or self.targets.get(node.name)
            for option in node.links.keys() & WEIGHT_LINKS:
                other = ids.get(node.links[option])
                if (
                    key
                    and other
                    and self.vocabularies[key].symbols != self.vocabularies[other].symbols
                ):
                    problem = f"{key!r} and {other!r} have different vocabularies"
                    raise ConfigError(
                        f"{node.path}.{option}", f"{problem}; remove it, or set train.joint"
                    )
