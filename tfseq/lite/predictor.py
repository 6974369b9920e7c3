"""A task's signatures on LiteRT: plain preprocessing, a graph of numbers, and plain decoding."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from tfseq.core.registry import Registry
from tfseq.core.structs import Field
from tfseq.lite.decoding import decode_heads
from tfseq.lite.graphs import LiteGraph
from tfseq.lite.groups import in_groups
from tfseq.lite.windows import WindowedGraph
from tfseq.preprocess.plain.base import PlainEncoded, row_lengths
from tfseq.serving.answerer import Answerer
from tfseq.serving.batches import RowTooLong, StepLimit, text_too_long
from tfseq.serving.padding import ENCODER, NETWORK, ONE_ROW, Arrays, length_name

LITE_PREDICTORS: Registry["LitePredictor"] = Registry("task", "tfseq.lite.tasks")

Faults = dict[str, np.ndarray]  # The words for a problem, and the rows that have it, as bool [B].

# The rows times steps that run together. So few keep their values within the CPU's cache. Only a
# loop over time gains from more.
_GROUP_STEPS = 256
_LOOPED_GROUP_STEPS = 4096


class LitePredictor(Answerer):
    """Each task has a subclass, whose first base is the task's Answerer.

    Its `make_signatures` gives functions from arrays, by keyword, to the outputs of the SavedModel.

    Attributes:
        manifest: The export's model.json, which jobs/lite_export.py writes.
        graphs: Those of the task's `Predictor.lite_graphs`.
        settings: Its `Predictor.lite_settings`.
        fields: Describes each data key.
        step_limits: Its `Predictor.step_limits`.
        parts: Its `Predictor.parts`, each from the subfolder of that name.
        requirements: What pip must install for this task, beside the runtime's own needs.
    """

    requirements: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, manifest: dict[str, Any], graphs: Mapping[str, LiteGraph], preprocessor: Any
    ) -> None:
        super().__init__(preprocessor, list(manifest["heads"]))
        self.manifest = manifest
        self.graphs = dict(graphs)
        self.settings = manifest["settings"]
        self.parts: dict[str, LitePredictor] = {}
        self.fields = {key: Field(**field) for key, field in manifest["fields"].items()}
        self.step_limits = {key: StepLimit(*x) for key, x in manifest["step_limits"].items()}
        if ENCODER in graphs:
            pieces = length_name(self.fields["data"])
            self.graphs[NETWORK] = WindowedGraph(graphs[ENCODER], graphs[NETWORK], pieces)

    def ask(self, signature: str, request: Arrays) -> Arrays:
        return self.signatures[signature](**request)

    def faults(self, signature: str, request: Arrays) -> Faults:
        """Finds the rows that are past a stated limit, before a client's request is answered."""
        if "text" not in request:
            return {}
        return self.too_many_bytes(row_lengths(request["text"]))

    def too_many_bytes(self, sizes: np.ndarray) -> Faults:
        return {text_too_long(self.max_bytes): sizes > self.max_bytes}

    def check_steps(self, key: str, lengths: np.ndarray) -> None:
        """Raises RowTooLong if the layers do not take these steps [B] of a data key."""
        limit = self.step_limits.get(key)
        if limit and np.any(lengths > limit.steps):
            raise RowTooLong(int(np.argmax(lengths > limit.steps)), limit.problem)

    def run_encoded(self, graph: str, encoded: PlainEncoded) -> Arrays:
        """Runs a graph of data keys on what the preprocessor has encoded. See `run_rows`."""
        return self.run_rows(graph, encoded.sequences, self.preprocessor.costs(encoded))

    def run_padded(self, graph: str, values: Arrays, lengths: Arrays) -> Arrays:
        """Is `run_rows` for values [B, T, ...] and their lengths [B], by data key."""
        rows: dict[str, Any] = {}
        costs = np.zeros(len(next(iter(values.values()))), int)
        for key, x in values.items():
            if key not in self.graphs[graph].inputs:
                continue
            rows[key] = x
            if self.fields[key].time:
                rows[key] = [row[:length] for row, length in zip(x, lengths[key], strict=True)]
                costs = np.maximum(costs, row_lengths(rows[key]))
        return self.run_rows(graph, rows, costs)

    def run_rows(
        self, graph: str, rows: Mapping[str, Sequence[np.ndarray]], costs: np.ndarray
    ) -> Arrays:
        """Runs a graph on B rows of each data key, in groups of similar `costs` [B].

        An output with a time axis has the steps of the longest row, and at least one. It holds
        anything at padding, unless the graph has put zeros there.
        """
        for key in self.step_limits.keys() & rows.keys():
            self.check_steps(key, row_lengths(rows[key]))
        budget = _LOOPED_GROUP_STEPS if self.graphs[graph].has_time_loop else _GROUP_STEPS
        # In int8, which graph a row takes must not depend on the other rows.
        may_run_alone = graph == NETWORK and (len(costs) == 1 or self.manifest["int8"])
        one_row = self.graphs.get(ONE_ROW) if may_run_alone else None
        return in_groups(self.graphs[graph], rows, self.fields, costs, budget, one_row)

    def sequence_outputs(self) -> list[str]:
        """Names the outputs of NETWORK that reach the answers, and have a time axis."""
        specs = self.graphs[NETWORK].outputs
        answered = [name for name in specs if not name.startswith(":")]
        return [name for name in answered if specs[name].shape[1:2] == (None,)]

    def decoded(self, outputs: Arrays) -> Arrays:
        """Returns what `Predictor.decoded` gives, from a graph's outputs that come from it."""
        return decode_heads(outputs, self.manifest["heads"], self.vocabularies)
