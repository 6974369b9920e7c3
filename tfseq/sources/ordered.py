"""The options that RETURNN's data sets of whole sequences share."""

import dataclasses
import re
from collections.abc import Callable
from typing import Annotated

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Positive, Range, check_value
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.ordered import Corpus, Ordered, Plan, check_order
from tfseq.sources.base import Source

Order = Annotated[str, check_order]


@dataclasses.dataclass(eq=False, kw_only=True)
class OrderedSource(Source):
    """Subclasses hand their sequences to `laid_out`."""

    limits_dev = True

    seq_ordering: Order | None = None  # By default `batching` for train, and else "sorted".
    partition_epoch: Positive = 1
    fixed_random_seed: Annotated[int, Range(0, 1 << 32)] | None = None
    chunking: str | int | None = None  # "size:step"

    def check(self, batching: Batching, carries_state: bool) -> None:
        batching.rows(1)
        plan, key = self._plan(batching), batching.key
        if carries_state and not self.cuts():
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
        corpus: Callable[[int], Corpus],
        batching: Batching,
        digest: str,
        shuffle: bool = False,
    ) -> Dataset:
        """With `shuffle`, the order is random, and follows from the run's seed."""
        plan = self._plan(batching)
        if shuffle:
            plan = dataclasses.replace(plan, order="random", shuffles=True)
        return Ordered(corpus, plan, batching, digest)

    def _plan(self, batching: Batching) -> Plan:
        fields, order = self.fields(), self.seq_ordering
        if not order and batching.training:
            order = check_value(batching.order, Order, "batching")
        chunking = self._chunking(f"{batching.key}.chunking")
        if chunking and len({field.time for field in fields.values()} - {None}) > 1:
            problem = "needs inputs and targets of equal length; remove it"
            raise ConfigError(f"{batching.key}.chunking", problem)
        return Plan(
            "default" if batching.one_row else order or "sorted",
            self.partition_epoch if batching.training else 1,
            self.fixed_random_seed,
            chunking,
            [key for key, field in fields.items() if not field.time],
            list(self.cuts()),
        )

    def options_for_file(self, path: str) -> dict[str, object]:
        return {(*self.path_options, "path")[0]: path, "chunking": None}

    def _chunking(self, place: str) -> tuple[int, int] | None:
        if not (match := re.fullmatch(r"(\d{1,9})(?::(\d{1,9}))?", str(self.chunking or 0))):
            raise ConfigError(place, f"expected 'size:step', got {show(self.chunking)}")
        size, step = int(match[1]), int(match[2] or 0)
        return (size, step or size) if size else None
