"""Continues many texts together, symbol by symbol, until each has ended.

It needs no TensorFlow: the network comes as `Steps`, whose arrays anything may compute.
"""

import codecs
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from tfseq.preprocess.context import Context

# What the layers remember, by name, with the batch axis first. `np.asarray` reads each part. The
# second axis of a cache grows, and has zeros in front in the rows that have fewer entries.
State = dict[str, Any]
FinishReason = Literal["end", "stop", "length"]

CHUNK = 128  # Long texts go through the network in pieces of so many steps, which bounds memory.
_CHUNK_STEPS = 1024  # The most rows times steps that are read together.
_STATE_BYTES = 1 << 28  # The most that the states of a batch may take, unless one row needs more.


class Steps(Protocol):
    """A language model as functions of ids. Rows never affect each other.

    Attributes:
        may_pad: False if padding would change more than a row's last bits. Rows then run alone.
    """

    may_pad: bool

    def start(self, rows: int) -> State:
        """Returns the state before any symbol."""

    def read(self, ids: np.ndarray, lengths: np.ndarray, state: State) -> State:
        """Takes in int32 ids [B, T], of which the first `lengths` [B] are real."""

    def step(self, ids: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        """Takes in int32 ids [B]. Returns the next log-probabilities [B, V], and the state."""

    def state_bytes(self, steps: int) -> int:
        """Returns the size of one row's state after so many steps."""


class Spelling(NamedTuple):
    """How ids become text.

    Attributes:
        separator: What stands between the symbols of a line, such as a space between words.
        line_end: The symbol that is written as a line feed, if there is one.
    """

    symbols: Sequence[bytes]
    separator: bytes = b""
    line_end: int | None = None

    def after(self, text: bytes | bytearray, symbol: int) -> bytes:
        """Returns what a symbol adds to a text."""
        if symbol == self.line_end:
            return b"\n"
        if not text or text.endswith(b"\n"):
            return self.symbols[symbol]
        return self.separator + self.symbols[symbol]


class Ending(NamedTuple):
    """A text ends after `length` symbols, or before one of `end_ids` or of `stop_strings`."""

    length: int
    end_ids: Collection[int] = ()
    stop_strings: Sequence[bytes] = ()


class Continuation:
    """One text that is being continued.

    Args:
        prompt: Its ids, without a start symbol.
        draw: Chooses the next symbol, given its logits [V].
        head: What `text` begins with. No stop string is looked for in it.

    Attributes:
        ids: The prompt, and the symbols that have been added.
        text: What those symbols spell.
        finish_reason: It is None until the text has ended.
    """

    def __init__(
        self,
        prompt: np.ndarray,
        draw: Callable[[np.ndarray], int],
        spelling: Spelling,
        ending: Ending,
        head: bytes = b"",
    ) -> None:
        self.ids: list[int] = prompt.tolist()
        self.text = bytearray(head)
        self.finish_reason: FinishReason | None = None if ending.length else "length"
        self.most_ids = len(prompt) + ending.length
        self._draw = draw
        self._spelling = spelling
        self._ending = ending
        self._head_size = len(head)

    def extend(self, logits: np.ndarray) -> None:
        symbol = self._draw(logits)
        if symbol in self._ending.end_ids:
            self.finish_reason = "end"
            return
        unsettled = self.settled_size()
        self.ids.append(symbol)
        self.text += self._spelling.after(self.text, symbol)
        places = [self.text.find(stop, unsettled) for stop in self._ending.stop_strings]
        found = [place for place in places if place >= 0]
        if found:
            del self.text[min(found) :]
            self.finish_reason = "stop"
        elif len(self.ids) == self.most_ids:
            self.finish_reason = "length"

    def settled_size(self) -> int:
        """Returns how much of `text` is sure to stay. The rest may yet become a stop string."""
        size = len(self.text)
        if self.finish_reason:
            return size
        stops = self._ending.stop_strings
        earliest = max(self._head_size, size - max(map(len, stops), default=0))
        for start in range(earliest, size):
            if any(stop.startswith(self.text[start:]) for stop in stops):
                return start
        return size


class Generator:
    """Runs the network for continuations."""

    def __init__(self, steps: Steps, context: Context) -> None:
        self._steps = steps
        self._context = context

    def finish(self, rows: Sequence[Continuation]) -> None:
        """Continues all rows to their ends."""
        for _ in self._run(rows):
            pass

    def stream(self, row: Continuation) -> Iterator[str]:
        """Yields the text of one row in parts, each as soon as it is settled and whole UTF-8."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        done = 0
        for _ in self._run([row]):
            settled = row.settled_size()
            part = decoder.decode(bytes(row.text[done:settled]))
            if part:
                yield part
            done = settled
        part = decoder.decode(bytes(row.text[done:]), final=True)
        if part:
            yield part

    def _run(self, rows: Sequence[Continuation]) -> Iterator[None]:
        """Yields after each step. A row whose window slides waits for the next round."""
        while waiting := [row for row in rows if not row.finish_reason]:
            most_steps = max(row.most_ids for row in waiting) + 1
            size = rows_per_batch(self._steps, min(most_steps, self._context.window or most_steps))
            yield from self._fill_windows(waiting[:size])

    def _fill_windows(self, rows: list[Continuation]) -> Iterator[None]:
        contexts = [self._context.before_next(row.ids) for row in rows]
        state = read_rows(self._steps, [ids[:-1] for ids in contexts], self._steps.start(len(rows)))
        last_ids = [ids[-1] for ids in contexts]
        while True:
            logits, state = self._steps.step(np.array(last_ids, np.int32), state)
            kept = []
            for number, row in enumerate(rows):
                row.extend(logits[number])
                if not row.finish_reason and len(row.ids) < self._context.window_end(
                    len(row.ids) - 1
                ):
                    kept.append(number)
            yield
            if not kept:
                return
            if len(kept) < len(rows):
                state = take_rows(state, kept)
                rows = [rows[number] for number in kept]
            last_ids = [row.ids[-1] for row in rows]


def rows_per_batch(steps: Steps, length: int) -> int:
    """Returns how many rows have room for their states after `length` steps."""
    if not steps.may_pad:
        return 1
    return max(1, _STATE_BYTES // max(1, steps.state_bytes(length)))


def read_rows(steps: Steps, rows: Sequence[np.ndarray], state: State) -> State:
    """Returns the state after rows of ids, which may have any lengths."""

    def read(numbers: list[int], offset: int, state: State) -> State:
        return steps.read(*padded([rows[n][offset : offset + CHUNK] for n in numbers]), state)

    return in_chunks(read, list(map(len, rows)), state)


def in_chunks(
    read: Callable[[list[int], int, State], State], lengths: Sequence[int], state: State
) -> State:
    """Calls read(rows, offset, their state) for each CHUNK of the rows that reach so far."""
    if not any(lengths):
        return state
    waiting = sorted(range(len(lengths)), key=lambda number: -lengths[number])
    order: list[int] = []
    finished = []
    while waiting:
        size = _CHUNK_STEPS // min(max(1, lengths[waiting[0]]), CHUNK)
        group = waiting[:size]
        del waiting[:size]
        group_state = take_rows(state, group)
        offset = 0
        while count := sum(lengths[number] > offset for number in group):
            if count < len(group):  # Finished rows drop out, so that they do not pay for long ones.
                order += group[count:]
                finished.append(take_rows(group_state, range(count, len(group))))
                group_state = take_rows(group_state, range(count))
                del group[count:]
            group_state = read(group, offset, group_state)
            offset += CHUNK
        order += group
        finished.append(group_state)
    return take_rows(joined(finished), np.argsort(order))


def padded(rows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Returns int32 ids [B, T] with zeros as padding, and the lengths [B]."""
    lengths = np.array([len(row) for row in rows], np.int32)
    ids = np.zeros((len(rows), lengths.max()), np.int32)
    ids[np.arange(ids.shape[1]) < lengths[:, None]] = np.concatenate(rows)
    return ids, lengths


def take_rows(state: State, rows: Sequence[int] | np.ndarray) -> State:
    return {name: np.asarray(part)[np.asarray(rows)] for name, part in state.items()}


def joined(states: list[State]) -> State:
    """Stacks the rows of several states. Shorter caches get zeros in front."""
    if len(states) == 1:
        return states[0]
    joined = {}
    for name in states[0]:
        parts = [np.asarray(state[name]) for state in states]
        if parts[0].ndim > 1:
            size = max(part.shape[1] for part in parts)
            parts = [with_entries(part, size) for part in parts]
        joined[name] = np.concatenate(parts)
    return joined


def with_entries(cache: np.ndarray, size: int) -> np.ndarray:
    """Returns [B, size, ...]: the latest entries of a cache [B, S, ...], after any zeros."""
    missing = size - cache.shape[1]
    if missing <= 0:
        return cache[:, -missing:]
    zeros = np.zeros((len(cache), missing, *cache.shape[2:]), cache.dtype)
    return np.concatenate([zeros, cache], axis=1)
