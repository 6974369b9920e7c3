"""Which symbols a language model sees when it predicts the next one."""

import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Context(NamedTuple):
    """A pretrained model sees a window. Once that is full, it slides on by half of its `room`.

    Without `framed`, the start symbol stands in only while there is no text. For a window of 4:

        symbols predicted:    0        1 2 3 4    5 6        7 8
        symbols in window:    start    0 1 2 3    2 3 4 5    4 5 6 7

    Attributes:
        window: The most symbols that the model sees, or None if it carries a state instead.
        framed: Whether the start symbol goes before every text, and before every window of one.
    """

    start_id: int
    window: int | None = None
    framed: bool = True

    @property
    def room(self) -> int:
        """The most symbols of the text in a window."""
        window = self.window or 0
        return window - 1 if self.framed else window

    @property
    def stride(self) -> int:
        return self.room // 2

    def first_seen(self, position: int) -> int:
        """Returns where the window begins from which the symbol at `position` is predicted."""
        if self.window is None or position <= self.room:
            return 0
        return -((self.room - position) // self.stride) * self.stride

    def opening(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns what the model reads for a window with these symbols. It is never empty."""
        if self.framed or not len(ids):
            return np.concatenate([[self.start_id], ids]).astype(np.int32)
        return np.asarray(ids, np.int32)

    def before_next(self, ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Returns what the model reads to predict the symbol after a whole text."""
        return self.opening(ids[self.first_seen(len(ids)) :])

    def window_end(self, position: int) -> int:
        """Returns the first later position whose symbol is predicted from another window."""
        if self.window is None:
            return sys.maxsize
        if position == 0 and not self.framed:
            return 1
        return self.first_seen(position) + self.room + 1

    def without_start(self, ids: np.ndarray) -> np.ndarray:
        """Drops a start symbol that a chat template has spelled, if `opening` adds one anyway."""
        if self.window and self.framed and len(ids) and ids[0] == self.start_id:
            return ids[1:]
        return ids


def context_of(start_id: int, window: int | None, framed: bool) -> Context:
    """A model without a window is not pretrained, and always reads its start symbol first."""
    return Context(start_id, window, framed or window is None)
