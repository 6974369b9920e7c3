"""What the train loop asks of a data set."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch

MAX_BATCH_STEPS = 1 << 26


@dataclasses.dataclass(frozen=True)
class Batching:
    """The top-level settings that shape a data set's batches."""

    key: str  # The data key, for messages.
    training: bool = False  # Whether this is the training set; only that is ever shuffled.
    max_seqs: int | None = None  # The most rows in a batch, if limited.
    max_steps: int | None = None  # The most rows times longest length in a batch, if limited.
    max_length: int | None = None  # Longer sequences are left out, if set.
    order: str = "default"  # The `batching` setting.
    seed: int = 0  # Fixes the order.
    one_row: bool = False  # Whatever the other settings say.
    # The sorted fingerprints of what loaded weights were trained on. A held-out share omits those.
    trained_on: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)

    def rows(self, length: int, wanted: int | None = None) -> int:
        """Returns the rows of a batch that is `length` long; a source may fix them as `wanted`."""
        if self.one_row:
            return 1
        fitting = self.max_steps and max(1, self.max_steps // length)
        limit = min(filter(None, (self.max_seqs, fitting)), default=None)
        if wanted and limit and wanted > limit:
            name = "max_seqs" if limit == self.max_seqs else "batch_size"
            problem = f"{wanted} rows of {length} steps are more than `{name}` allows"
            raise ConfigError(f"{self.key}.batch_num_seqs", f"{problem}; raise that")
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
    """Batches, each a pure function of its place."""

    num_batches: int  # Of the first epoch.
    rows: int | None  # Of every batch, if state can pass from one batch to the next.
    digest: str  # A hash of the content.
    description: str  # Its size and layout in words, for the log.
    examples: int | None = None  # How many it has, if rows are whole examples.
    formats: Sequence[str] = ()  # How each file was read, in words.
    label_counts: Mapping[str, int] = {}
    unseen_labels: Sequence[str] = ()  # Labels that the vocabulary lacks. Their ids are -1, -2, ...
    read_fingerprints: Callable[[], np.ndarray] | None = None  # For a source to set.

    def batch(self, epoch: int, index: int) -> Batch:
        raise NotImplementedError

    def batches_in(self, epoch: int) -> int:
        return self.num_batches

    def fingerprints(self) -> np.ndarray:
        """Returns a uint64 hash of each example's input, which its copies share.

        Running text has one for each line of a telling length. See `tfseq.data.fingerprints`.
        """
        if self.read_fingerprints is None:
            return np.zeros(0, np.uint64)
        return self.read_fingerprints()

    def survey(self, keys: Collection[str]) -> Iterator[tuple[Batch, Callable[[int], str]]]:
        """Yields all rows, with all lengths and at least the values of `keys`, and `quote`."""
        return ((batch, functools.partial(self.quote, n)) for n, batch in enumerate(self))

    def quote(self, index: int, row: int) -> str:
        """Returns the place and the text of a row of `batch(0, index)`, if it knows them."""
        return ""

    def __iter__(self) -> Iterator[Batch]:
        return (self.batch(0, index) for index in range(self.num_batches))


class NoData(Dataset):
    """Stands for the training data of a run that takes its weights as they are."""

    num_batches, rows, digest, examples = 1, None, "no data", 1

    def __iter__(self) -> Iterator[Batch]:
        return iter(())
