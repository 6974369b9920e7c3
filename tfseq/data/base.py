"""What the rest of tfseq asks of a data source."""

import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from tfseq.data.cache import Cache
from tfseq.data.vocab import Vocabulary
from tfseq.errors import ConfigError
from tfseq.options import check_options
from tfseq.registry import Registry
from tfseq.structs import Batch

SOURCES: Registry["Source"] = Registry("data class", "tfseq.data")

MAX_BATCH_STEPS = 1 << 26


@dataclasses.dataclass(frozen=True)
class Batching:
    """The top-level settings that shape a data set's batches.

    Attributes:
        key: The data key, for messages.
        training: Whether this is the training set; only that is ever shuffled.
        max_seqs: The most rows in a batch, if limited.
        max_steps: The most rows times longest length in a batch, if limited.
        max_length: Longer training sequences are left out, if set.
        order: The `batching` setting.
        seed: Fixes the order.
    """

    key: str
    training: bool = False
    max_seqs: int | None = None
    max_steps: int | None = None
    max_length: int | None = None
    order: str = "default"
    seed: int = 0

    def rows(self, length: int, wanted: int | None = None) -> int:
        """Returns the rows of a batch that is `length` long; a source may fix them as `wanted`."""
        fitting = self.max_steps and max(1, self.max_steps // length)
        limit = min(filter(None, (self.max_seqs, fitting)), default=None)
        if wanted and limit and wanted > limit:
            name = "max_seqs" if limit == self.max_seqs else "batch_size"
            raise ConfigError(
                f"{self.key}.batch_num_seqs",
                f"{wanted} rows of {length} steps are more than `{name}` allows; raise that",
            )
        rows = wanted or limit
        if not rows:
            raise ConfigError("max_seqs", "is not set; give the number of rows in a batch")
        if rows * length > MAX_BATCH_STEPS:
            problem = f"{rows:,} rows of {length:,} steps pass the limit of {MAX_BATCH_STEPS:,}"
            raise ConfigError(self.key, f"{problem} in a batch; use fewer or shorter rows")
        return rows

    def check_chunks(self, length: int) -> None:
        """Refuses a length limit that every chunk of a stream would pass."""
        if self.max_length and self.max_length < length:
            problem = f"{self.max_length} is below {self.key}.seq_len, so no chunk would be left"
            raise ConfigError("max_seq_length", f"{problem}; set it to 0")


class Dataset:
    """A fixed number of batches per epoch, each a pure function of its place.

    Attributes:
        num_batches: Batches per epoch.
        rows: The rows in every batch, if state can pass from one batch to the next; else None.
        digest: A hash of the content.
        description: Its size and layout in words, for the log.
        unseen_labels: Labels that the vocabulary lacks. Their ids are -1, -2, ...
    """

    num_batches: int
    rows: int | None
    digest: str
    description: str
    unseen_labels: Sequence[str] = ()

    def batch(self, epoch: int, index: int) -> Batch:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Batch]:
        return (self.batch(0, index) for index in range(self.num_batches))


class Source:
    """A kind of corpus. Subclasses are dataclasses whose fields are the options.

    Attributes:
        task: The name of the task that this data trains.
        time_axes: Data key -> the key whose time axis it shares, or None for one id per row.
        spelled_keys: The data keys that give each step's bytes, not one id.
        path_options: The options that name files; a dot reaches into a dict.
        inherited_options: Those that other data sets take from `train`, unless they set them.
    """

    task: ClassVar[str]
    time_axes: ClassVar[dict[str, str | None]]
    spelled_keys: ClassVar[tuple[str, ...]] = ()
    path_options: ClassVar[tuple[str, ...]] = ("path",)
    inherited_options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def complete(cls, datasets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Returns the options of all data sets, with all that follows from `train` added."""
        given = {k: v for k, v in datasets["train"].items() if k in cls.inherited_options}
        return {key: {**given, **options} for key, options in datasets.items()}

    def splits_sequences(self) -> bool:
        """Whether one sequence can span batches, so that every layer must carry its state."""
        return False

    def check(self, batching: Batching, carries_state: bool) -> None:
        """Raises ConfigError for settings that cannot work, before any data is read."""

    def refuse_outside_training(self, batching: Batching, *options: str) -> None:
        """Raises ConfigError if another data set has options that shape the vocabulary."""
        for name in options:
            if not batching.training and getattr(self, name) is not None:
                problem = "comes from the training data; set it in train"
                raise ConfigError(f"{batching.key}.{name}", problem)

    def vocabularies(self, cache: Cache, given: Mapping[str, Vocabulary]) -> dict[str, Vocabulary]:
        """Returns each data key's vocabulary: that of `given` if it can serve, or a new one."""
        raise NotImplementedError

    def open(
        self, vocabularies: dict[str, Vocabulary], batching: Batching, cache: Cache
    ) -> Dataset:
        """Encodes the corpus, unless it is cached, and lays it out in batches."""
        raise NotImplementedError

    def with_file(self, path: str) -> "Source":
        """Returns a source that reads all of `path` in the way that this one reads its own."""
        return dataclasses.replace(self, path=path)  # type: ignore[type-var]


def resolve_source(options: dict[str, Any], key: str) -> dict[str, Any]:
    """Checks a data dict, and returns it with absolute paths."""
    cls = SOURCES.get(options.get("class"), f"{key}.class")
    checked = check_options(cls, {k: v for k, v in options.items() if k != "class"}, key)
    for option in cls.path_options:
        parent, _, name = option.rpartition(".")
        holder = (checked.get(parent) or {}) if parent else checked
        if holder.get(name) == "":
            raise ConfigError(f"{key}.{option}", "is empty; give a path")
        if isinstance(holder.get(name), str):
            holder[name] = os.path.abspath(os.path.expanduser(holder[name]))
    return {"class": options["class"], **checked}


def make_source(options: dict[str, Any]) -> Source:
    """Makes the source that a result of `resolve_source` describes."""
    arguments = dict(options)
    return SOURCES.get(arguments.pop("class"), "class")(**arguments)
