"""How a batch says which of its texts belong together, for training sentence vectors.

Each text is a row of its own, so that it is encoded alone. The two or three texts of an example
are consecutive rows, and each row's target is three floats: its role, its text's number, and the
example's score.
"""

from typing import NamedTuple

from tfseq.core.structs import Field, Tensor

# The roles. A row of padding has 0.
QUERY = 1  # The first text of an example without a score. The next row is what it should find.
SCORED = 2  # The first text of a pair with a score. The next row is the second.
OTHER = 3  # A second text, or a negative.

RELATIONS_FIELD = Field("float32", shape=(3,))


class Relations(NamedTuple):
    """The columns [B] of a target.

    Attributes:
        roles: Each row's role.
        texts: A number that the copies of a text share, within one batch.
        scores: The example's score, as the cosine that its texts should have.
    """

    roles: Tensor
    texts: Tensor
    scores: Tensor

    @classmethod
    def of(cls, target: Tensor) -> "Relations":
        return cls(target[:, 0], target[:, 1], target[:, 2])
