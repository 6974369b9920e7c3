"""The records that pass between data, network and training."""

import dataclasses
from typing import Any, NamedTuple

Tensor = Any  # A tf.Tensor or a NumPy array; TensorFlow ships no type information.
State = dict[str, Tensor]  # Recurrent layer name -> float32 [B, state size]


class Batch(NamedTuple):
    """B rows of ids. A row whose lengths are all 0 is padding.

    Attributes:
        values: Data key -> int32 [B, T]; or [B] for a label, or [B, T, L] for spellings.
        lengths: Data key -> int32 [B], the real steps of each row.
        reset: bool [B, T] on the time axis of "data": a new sequence starts at this step.
    """

    values: dict[str, Tensor]
    lengths: dict[str, Tensor]
    reset: Tensor


@dataclasses.dataclass(frozen=True)
class Spec:
    """The shape of a data key or of a layer's output.

    Attributes:
        dim: The number of features, or of distinct ids if `sparse`.
        sparse: Values are ids without a feature axis.
        time: The data key whose time axis this shares, or None for one value per row.
        spelled: Each step has a word's bytes, not one id.
        unknown: The id of the unknown word, if there is one.
    """

    dim: int
    sparse: bool
    time: str | None
    spelled: bool = False
    unknown: int | None = dataclasses.field(default=None, compare=False)

    def __str__(self) -> str:
        axes = "B, T, L" if self.spelled else "B, T" if self.time else "B"
        return f"[{axes}] of {self.dim}" if self.sparse else f"[{axes}, {self.dim}]"
