"""The options that RETURNN's data sets of whole sequences share."""

import dataclasses
import re
from collections.abc import Callable
from typing import Annotated

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Positive, Range, check_value
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.ordered import Corpus, Ordered, Plan, check_order
from tfseq.sources.base import DataDict, Source

Order = Annotated[str, check_order]


@dataclasses.dataclass(eq=False, kw_only=True)
class OrderedSource(Source):
    """A source that is batched as in RETURNN. Its `open` passes the sequences to `laid_out`."""

    limits_dev = True  # As in RETURNN, `max_seq_length` applies to dev too.

    seq_ordering: Order | None = None  # By default `batching` for train, and else "sorted".
    partition_epoch: Positive = 1  # So many epochs make one pass over the data.
    fixed_random_seed: Annotated[int, Range(0, 1 << 32)] | None = None  # Of every pass's order.
    chunking: str | int | None = None  # Cuts the sequences into chunks: "size:step", or a size.

    def check(self, batching: Batching, carries_state: bool) -> None:
        batching.rows(1)  # This refuses a batch without a limit.
        key = batching.key
        plan = self._plan(batching)
        rows_are_whole_examples = not self.cuts()
        if carries_state and rows_are_whole_examples:  # The base class refuses that.
            super().check(batching, carries_state)
        if carries_state and not plan.streams(batching):
            problem = "must be 'default_every_n:N', with N = max_seqs and without chunking"
            raise ConfigError(f"{key}.seq_ordering", f"{problem}, since a layer carries its state")
        if self.partition_epoch > 1 and not batching.training:
            raise ConfigError(f"{key}.partition_epoch", "would score only a part; remove it")

    def is_order_open(self, batching: Batching) -> bool:
        """Whether this is training data for which the config names no order."""
        return batching.training and not self.seq_ordering and batching.order == "default"

    def laid_out(
        self,
        corpus_of_epoch: Callable[[int], Corpus],
        batching: Batching,
        digest: str,
        shuffle: bool = False,
    ) -> Dataset:
        """Returns the batches.

        Args:
            corpus_of_epoch: Returns the sequences of an epoch, counted from 0.
            batching: The settings of this data set.
            digest: Stands for the content of the sequences.
            shuffle: Makes the order random, following the run's seed.
        """
        plan = self._plan(batching)
        if shuffle:
            plan = dataclasses.replace(plan, order="random", shuffles=True)
        return Ordered(corpus_of_epoch, plan, batching, digest)

    def options_for_file(self, path: str) -> DataDict:
        """Sets the first of `path_options`, which names the data, and turns chunking off."""
        option = self.path_options[0] if self.path_options else "path"
        return {option: path, "chunking": None}

    def _plan(self, batching: Batching) -> Plan:
        order = self._order(batching)
        fields = self.fields()
        place = f"{batching.key}.chunking"
        chunking = self._chunking(place)
        time_axes = {field.time for field in fields.values() if field.time}
        if chunking and len(time_axes) > 1:
            raise ConfigError(place, "needs inputs and targets of equal length; remove it")
        return Plan(
            order="default" if batching.one_row else order,
            parts=self.partition_epoch if batching.training else 1,
            seed=self.fixed_random_seed,
            chunking=chunking,
            single=[key for key, field in fields.items() if not field.time],
            resets=list(self.cuts()),
        )

    def _order(self, batching: Batching) -> str:
        if self.seq_ordering:
            return self.seq_ordering
        if batching.training:
            return check_value(batching.order, Order, "batching")
        return "sorted"

    def _chunking(self, place: str) -> tuple[int, int] | None:
        """Returns the size of a chunk and the step to the next, which is by default that size."""
        match = re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", str(self.chunking or 0))
        if not match:
            raise ConfigError(place, f"expected 'size:step', got {show(self.chunking)}")
        size = int(match[1])
        step = int(match[2] or 0)
        if not size:
            return None
        return size, step or size
