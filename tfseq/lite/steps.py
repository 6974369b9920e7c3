"""A language model as functions of ids and a state, on LiteRT. tasks/language_steps.py has them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfseq.answers.generation import CHUNK, State, in_chunks, padded, with_entries
from tfseq.lite.graphs import LiteGraph


class Part(NamedTuple):
    """One entry of a state.

    Attributes:
        shape: That of one row, at its full size.
        start: Its values before any symbol, or None for zeros.
        grows: Whether it is a cache, whose first axis grows with the text.
        counter: The entry that counts a cache's real entries, if there is one.
    """

    dtype: str
    shape: list[int]
    start: list[Any] | None
    grows: bool
    counter: str | None


class LiteSteps:
    """Implements `Steps` of answers/generation.py. LiteRT takes no empty cache, so each has zeros.

    Attributes:
        has_cache: Whether any part of the state grows with the text.
        packed_size: The floats that a row takes in `pack`.
    """

    def __init__(self, graphs: Mapping[str, LiteGraph], parts: Mapping[str, Any]) -> None:
        self._graphs = graphs
        self.parts = {name: Part(**part) for name, part in parts.items()}
        self.may_pad = all(graph.may_pad for graph in graphs.values())
        self.has_cache = any(part.grows for part in self.parts.values())
        self._start = {}
        self._columns = {}
        self.packed_size = 0
        for name, part in self.parts.items():
            shape = [1, *part.shape[1:]] if part.grows else part.shape
            self._start[name] = np.zeros([1, *shape], part.dtype)
            if part.start is not None:
                self._start[name] = np.array([part.start], part.dtype)
            size = math.prod(part.shape) * (1 if part.dtype == "float32" else 2)
            self._columns[name] = slice(self.packed_size, self.packed_size + size)
            self.packed_size += size

    def start(self, rows: int) -> State:
        return {name: row.repeat(rows, axis=0) for name, row in self._start.items()}

    def read(self, ids: np.ndarray, lengths: np.ndarray, state: State) -> State:
        return self._read(ids, ids, lengths, state)[1]

    def step(self, ids: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        outputs = self._graphs["step"](**{":ids": ids}, **state)
        return outputs.pop(":log_probs"), outputs

    def state_bytes(self, steps: int) -> int:
        size = 0
        for part in self.parts.values():
            shape = [min(steps, part.shape[0]), *part.shape[1:]] if part.grows else part.shape
            size += math.prod(shape) * np.dtype(part.dtype).itemsize
        return size

    def score(
        self, inputs: Sequence[np.ndarray], targets: Sequence[np.ndarray], state: State
    ) -> tuple[list[np.ndarray], State]:
        """Reads rows of ids [T]. Returns their targets' log-probabilities [T], and the state."""
        log_probs = [np.zeros(len(row), np.float32) for row in inputs]

        def read(rows: list[int], offset: int, state: State) -> State:
            chunk = slice(offset, offset + CHUNK)
            ids, lengths = padded([inputs[row][chunk] for row in rows])
            next_ids, _ = padded([targets[row][chunk] for row in rows])
            found, state = self._read(ids, next_ids, lengths, state)
            for row, values, length in zip(rows, found, lengths, strict=True):
                log_probs[row][chunk] = values[:length]
            return state

        return log_probs, in_chunks(read, list(map(len, inputs)), state)

    def _read(
        self, ids: np.ndarray, targets: np.ndarray, lengths: np.ndarray, state: State
    ) -> tuple[np.ndarray, State]:
        arrays = {":ids": ids, ":targets": targets, ":lengths": lengths}
        outputs = self._graphs["read"](**arrays, **state)
        return outputs.pop(":log_probs"), outputs

    # The layout of network/state.py's `pack`, in which an int32 is its two halves.

    def pack(self, state: State, packed: np.ndarray) -> None:
        """Writes a state into the first columns of float32 [B, S], which hold zeros."""
        for name, columns in self._columns.items():
            values = state[name].reshape(len(packed), -1)
            if values.dtype.kind == "i":
                values = values.astype("<i4").view("<u2")
            packed[:, columns.stop - values.shape[1] : columns.stop] = values

    def unpack(self, packed: np.ndarray) -> State:
        """Is the inverse of `pack`. Each cache keeps only as many entries as any row has."""
        state = {}
        for name, part in self.parts.items():
            values = packed[:, self._columns[name]]
            if part.dtype != "float32":
                values = values.astype("<u2").view("<i4")
            state[name] = values.reshape(len(packed), *part.shape)
        for name, part in self.parts.items():
            if part.counter:
                size = min(max(1, state[part.counter].max()), part.shape[0])
                state[name] = with_entries(state[name], size)
        return state
