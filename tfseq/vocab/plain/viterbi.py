"""Finds the split of one word whose pieces' scores sum highest (Viterbi)."""

import array
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple


class UnigramModel(NamedTuple):
    """Pieces with their scores. A unit is a byte or a character.

    Attributes:
        ids: The id of each piece.
        scores: By id, as float32 or float64. The sums are rounded to this type too.
        longest_piece: In units.
        unknown: The id of a single unit that is no piece.
        restarts: Whether the sum begins anew at each place that no piece reaches across. That
            changes how it is rounded, and so may decide between splits that nearly tie.
    """

    ids: Mapping[bytes, int]
    scores: array.array
    longest_piece: int
    unknown: int | None = None
    restarts: bool = False


def best_split(word: bytes, bounds: Sequence[int], model: UnigramModel) -> list[int]:
    """Returns the ids of the pieces. Of last pieces that tie, the longest wins.

    `bounds` has the offset at which each unit of the word begins, and then the word's length.
    """
    ids, scores, longest_piece, unknown, restarts = model
    size = len(bounds) - 1
    totals = [-math.inf] * (size + 1)  # Of the best split of so many units.
    last_pieces = [(0, 0)] * (size + 1)  # The start and the id of its last piece.
    rounded = array.array(scores.typecode, [0])
    reach = 0  # The furthest end of any piece so far.
    for start in range(size):
        if start == 0 or (restarts and start == reach):
            totals[start] = 0
        offset = bounds[start]
        for end in range(start + 1, min(start + longest_piece, size) + 1):
            piece_id = ids.get(word[offset : bounds[end]])
            if piece_id is None:
                if end > start + 1 or unknown is None:
                    continue
                piece_id = unknown
            reach = max(reach, end)
            rounded[0] = totals[start] + scores[piece_id]
            if rounded[0] > totals[end]:
                totals[end] = rounded[0]
                last_pieces[end] = (start, piece_id)

    backwards = []
    end = size
    while end:
        end, piece_id = last_pieces[end]
        backwards.append(piece_id)
    return backwards[::-1]
