"""The records that pass between data, network and training."""

import dataclasses
from typing import Any, Literal, NamedTuple

from tfseq.core.errors import ConfigError

Tensor = Any  # A tf.Tensor or a NumPy array; TensorFlow ships no type information.
Pair = tuple[Tensor, Tensor]
Nest = Any  # A tensor, or tuples, lists and dicts of them, each with the batch axis first.
State = dict[str, Tensor]  # What layers remember, by the names of network/state.py.
Sums = dict[str, Any]  # Numbers that add up over batches and replicas.
Metrics = dict[str, float]

# This id marks a step that has no target, such as one within a prompt. It counts as padding does.
NO_TARGET = -(1 << 31)

# How a source cuts long sequences into the rows of batches. That decides which layers carry their
# state from a row to the same row of the next batch:
#   "lines":  Each row is a whole line. Only a layer that demands it carries its state on.
#   "chunks": Each row is a piece of its own, and starts afresh.
#   "stream": Each row continues one long text. A layer carries its state unless it declines.
#   "padded": A sequence may span several batches, so every layer carries its state. A new sequence
#             starts only at the first step of a row.
#   "packed": Like "padded", but a new sequence may start at any step.
Cut = Literal["lines", "chunks", "stream", "padded", "packed"]


class Batch(NamedTuple):
    """B rows of data, by data key. A row whose lengths are all 0 is padding."""

    values: dict[str, Tensor]  # Data key -> [B, T, *shape], or [B, *shape] without a time axis.
    lengths: dict[str, Tensor]  # Data key -> int32 [B], the real steps; 1 without a time axis.
    # For each time axis that has a `Cut`, bool [B, T], which is true where a sequence starts.
    reset: dict[str, Tensor] = {}


@dataclasses.dataclass(frozen=True)
class Field:
    """Describes a data key, or a layer's output.

    Attributes:
        dtype: "int32" for ids, or "float32".
        time: The name of its time axis, or None for one value per row.
        shape: That of one step: () is an id or a number, (80,) are features, and (None,) is the
            spelling of a word, as any number of ids.
        classes: The number of distinct ids. A source leaves it out if a vocabulary gives it.
        unknown: The id of the unknown word, if there is one.
        weights: The data key with a float per step, by which training weighs this one's loss.
    """

    dtype: str
    time: str | None = None
    shape: tuple[int | None, ...] = ()
    classes: int | None = None
    unknown: int | None = dataclasses.field(default=None, compare=False)
    weights: str | None = None

    def __post_init__(self) -> None:
        # Users may also give the shape as a number or a list.
        shape = (self.shape,) if isinstance(self.shape, int) else tuple(self.shape)
        object.__setattr__(self, "shape", shape)  # The class is frozen.
        if self.dtype not in ("int32", "float32"):
            raise ConfigError("Field", f"the dtype is {self.dtype!r}; use 'int32' or 'float32'")
        is_only_for_ids = None in self.shape or self.classes
        if len(self.shape) > 1 or (is_only_for_ids and not self.is_ids):
            problem = "floats have the shape () or (features,), and no classes"
            raise ConfigError("Field", f"got the shape {self.shape}; {problem}")

    def with_symbols(self, count: int, unknown: int | None) -> "Field":
        """Returns a copy with a vocabulary's size, `count`, and the id of its unknown word.

        Floats with the shape (0,) get one feature for each symbol. Other floats stay as they are.
        """
        if self.is_ids:
            return dataclasses.replace(self, classes=count, unknown=unknown)
        if self.shape == (0,):
            return dataclasses.replace(self, shape=(count,))
        return self

    @property
    def is_ids(self) -> bool:
        return self.dtype == "int32"

    @property
    def width(self) -> int:
        """The number of features that a layer reads, or 0 if it is not known yet.

        Ids count as one-hot vectors, and a single number as one feature.
        """
        if self.is_ids:
            return self.classes or 0
        if not self.shape:
            return 1
        return self.shape[0] or 0

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        """The shape of a batch of it, with None for the numbers of rows and steps."""
        if self.time:
            return (None, None, *self.shape)
        return (None, *self.shape)

    def __str__(self) -> str:
        """Returns, for example, "[B, T, 80]" for features, or "[B, T] of 256" for ids."""
        axes = ["B", "T"] if self.time else ["B"]
        axes += [str(size or "L") for size in self.shape]
        text = f"[{', '.join(axes)}]"
        if self.is_ids:
            text += f" of {self.classes}"
        return text
