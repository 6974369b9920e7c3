"""Defines what the train loop asks of a data set, and the settings that shape its batches."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

import numpy as np

from tfseq.core.errors import BadRow, ConfigError
from tfseq.core.structs import Batch

MAX_BATCH_STEPS = 1 << 26  # Rows times length. A larger batch is a mistake in the settings.


@dataclasses.dataclass(frozen=True)
class Batching:
    """The top-level settings that shape a data set's batches."""

    key: str  # The name of the data set, for messages.
    training: bool = False  # Whether this is the training set; only that is ever shuffled.
    max_seqs: int | None = None  # The most rows in a batch, if limited.
    max_steps: int | None = None  # The most rows times longest length in a batch, if limited.
    max_length: int | None = None  # Longer sequences are left out, if set.
    order: str = "default"  # The `batching` setting.
    seed: int = 0  # Fixes the order.
    one_row: bool = False  # Whether batches have one row, whatever the other settings say.
    # The sorted fingerprints of what loaded weights were trained on. A held-out share omits those.
    trained_on: np.ndarray | None = dataclasses.field(default=None, compare=False, repr=False)

    def rows(self, length: int, wanted: int | None = None) -> int:
        """Returns the number of rows for a batch of `length` steps.

        That is as many as the limits allow, or `wanted` if a source fixes the number.
        """
        if self.one_row:
            return 1
        limit = self._max_rows(length)
        if wanted and limit and wanted > limit:
            name = "max_seqs" if limit == self.max_seqs else "batch_size"
            problem = f"{wanted} rows of {length} steps are more than `{name}` allows"
            raise ConfigError(f"{self.key}.batch_num_seqs", f"{problem}; raise that")
        rows = wanted if wanted else limit
        if not rows:
            raise ConfigError("max_seqs", "is not set; give the number of rows in a batch")
        if rows * length > MAX_BATCH_STEPS:
            problem = f"{rows:,} rows of {length:,} steps pass the limit of {MAX_BATCH_STEPS:,}"
            raise ConfigError(self.key, f"{problem} in a batch; use fewer or shorter rows")
        return rows

    def _max_rows(self, length: int) -> int | None:
        limits = []
        if self.max_seqs:
            limits.append(self.max_seqs)
        if self.max_steps:
            limits.append(max(1, self.max_steps // length))
        return min(limits, default=None)

    def check_chunks(self, length: int) -> None:
        """Refuses a length limit that would leave out every chunk of a stream."""
        if self.max_length and self.max_length < length:
            problem = f"{self.max_length} is below {self.key}.seq_len, so no chunk would be left"
            raise ConfigError("max_seq_length", f"{problem}; set it to 0")


class Dataset:
    """A sequence of batches, each of which depends only on its epoch and its index."""

    num_batches: int  # The number in the first epoch.
    rows: int | None  # The rows of every batch, if state can pass from one batch to the next.
    digest: str  # A hash of the content.
    description: str  # Its size and layout in words, for the log.
    examples: int | None = None  # How many it has, if rows are whole examples.
    text_length: int | None = None  # The bytes or else the words, if it is running text.
    formats: Sequence[str] = ()  # How each file was read, in words.
    label_counts: Mapping[str, int] = {}
    unseen_labels: Sequence[str] = ()  # Labels that the vocabulary lacks. Their ids are -1, -2, ...
    read_fingerprints: Callable[[], np.ndarray] | None = None  # For a source to set.
    # Rows that could not be read. They are refused along with any that do not suit the network.
    bad_rows: Sequence[BadRow] = ()

    @property
    def size(self) -> int | None:
        """The amount of data, whatever its batches: the examples, or the length of running text."""
        if self.examples is not None:
            return self.examples
        return self.text_length

    def batch(self, epoch: int, index: int) -> Batch:
        raise NotImplementedError

    def batches_in(self, epoch: int) -> int:
        return self.num_batches

    def fingerprints(self) -> np.ndarray:
        """Returns a uint64 hash of each example's input, which its copies share.

        Running text has one for each line that is too long to repeat by chance. See
        `tfseq.data.fingerprints`.
        """
        if self.read_fingerprints is None:
            return np.zeros(0, np.uint64)
        return self.read_fingerprints()

    def survey(self, keys: Collection[str]) -> Iterator[tuple[Batch, Callable[[int], str]]]:
        """Yields all rows in batches, for checks before training.

        A batch has all lengths, and at least the values of `keys`. Each comes with a function
        that quotes one of its rows for a message.
        """
        for index, batch in enumerate(self):
            yield batch, functools.partial(self.quote, index)

    def quote(self, index: int, row: int) -> str:
        """Returns the place and the text of a row of `batch(0, index)`, if it knows them."""
        return ""

    def __iter__(self) -> Iterator[Batch]:
        return (self.batch(0, index) for index in range(self.num_batches))


class NoData(Dataset):
    """Stands for the training data of a run that takes its weights as they are.

    It has no batch, and none is asked for. Its sizes are 1 only because the trainer divides by them
    to say how far an epoch has come.
    """

    num_batches = 1
    rows = None
    digest = "no data"
    examples = 1

    def __iter__(self) -> Iterator[Batch]:
        return iter(())
