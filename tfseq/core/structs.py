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

# How a source cuts sequences that are longer than a batch.
# "chunks": Every row starts afresh.
# "stream": A row continues the one before it, for the layers that carry their state.
# "padded": As a stream, but every layer carries, and new sequences start with a chunk.
# "packed": The same, but a new sequence may start at any step.
# "lines": Rows are whole. One continues the one before, for layers that demand to carry.
Cut = Literal["lines", "chunks", "stream", "padded", "packed"]


class Batch(NamedTuple):
    """B rows. A row whose lengths are all 0 is padding."""

    values: dict[str, Tensor]  # Data key -> [B, T, *shape], or [B, *shape] without a time axis.
    lengths: dict[str, Tensor]  # Data key -> int32 [B], the real steps; 1 without a time axis.
    reset: dict[str, Tensor] = {}  # Time axis that is cut -> bool [B, T]: a sequence starts here.


@dataclasses.dataclass(frozen=True)
class Field:
    """Describes a data key, or a layer's output.

    Attributes:
        dtype: "int32" for ids, or "float32".
        time: The name of its time axis, or None for one value per row.
        shape: Of one step: () is an id or a number, (80,) are features, (None,) is a spelling.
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
        object.__setattr__(
            self, "shape", (self.shape,) if type(self.shape) is int else tuple(self.shape)
        )
        if self.dtype not in ("int32", "float32"):
            raise ConfigError("Field", f"the dtype is {self.dtype!r}; use 'int32' or 'float32'")
        if len(self.shape) > 1 or (not self.is_ids and (None in self.shape or self.classes)):
            problem = "floats have the shape () or (features,), and no classes"
            raise ConfigError("Field", f"got the shape {self.shape}; {problem}")

    def with_symbols(self, count: int, unknown: int | None) -> "Field":
        """Fills in a vocabulary's size, for ids or for floats with the shape (0,)."""
        if self.is_ids:
            return dataclasses.replace(self, classes=count, unknown=unknown)
        return dataclasses.replace(self, shape=(count,)) if self.shape == (0,) else self

    @property
    def is_ids(self) -> bool:
        return self.dtype == "int32"

    @property
    def width(self) -> int:
        """The features that a layer reads of it. Ids count as one-hot vectors."""
        return (self.classes if self.is_ids else (*self.shape, 1)[0]) or 0

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return (None, None, *self.shape) if self.time else (None, *self.shape)

    def __str__(self) -> str:
        axes = ", ".join(["B, T" if self.time else "B", *(str(n or "L") for n in self.shape)])
        return f"[{axes}] of {self.classes}" if self.is_ids else f"[{axes}]"
