"""Cuts the inputs of `tfseq-predict` and `Run.predict` into batches of similar size."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from tfseq.core.errors import DataError

Input = TypeVar("Input")
Result = TypeVar("Result")

_SORTED_BATCHES = 32  # So many batches are read ahead, and sorted together.
# An input up to this size counts as one row of a batch, and a larger one as several. The unit is
# that of the caller's `size_of`, such as the bytes of a classifier's text.
SIZE_PER_ROW = 2048
_BYTES_PER_ROW = 512  # A longer text takes the place of several in a batch.


class StepLimit(NamedTuple):
    """The most `steps` that the layers take of a data key, and the words for a row with more."""

    steps: int
    problem: str


class RowTooLong(Exception):
    """A row of a request has more steps than a layer takes. The caller knows what to call it."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(row, problem)
        self.row = row
        self.problem = problem


def text_too_long(max_bytes: int) -> str:
    """Words the problem of a row with more bytes, for both runtimes."""
    return f"a text is too long; the limit is {max_bytes:,} bytes"


def in_batches(
    run: Callable[[list[Input]], Iterable[Result]],
    inputs: Iterable[Input],
    batch_size: int,
    size_of: Callable[[Input], int],
) -> Iterator[Result]:
    """Yields `run`'s result for each input, in the inputs' order.

    With a `batch_size` of 1 it reads nothing ahead, so each typed line is answered at once.
    """
    numbered = enumerate(inputs, 1)
    read_ahead = batch_size * _SORTED_BATCHES if batch_size > 1 else 1
    while window := dict(itertools.islice(numbered, read_ahead)):
        sizes = {number: size_of(item) for number, item in window.items()}
        waiting = sorted(window, key=lambda number: -sizes[number])
        results: dict[int, Result] = {}
        while waiting:
            largest_size = sizes[waiting[0]]
            rows = batch_size * SIZE_PER_ROW // max(SIZE_PER_ROW, largest_size)
            chosen = waiting[: max(1, rows)]
            del waiting[: len(chosen)]
            try:
                results.update(zip(chosen, run([window[n] for n in chosen]), strict=True))
            except RowTooLong as error:
                raise DataError(f"input {chosen[error.row]:,}", error.problem) from None
        for number in window:
            yield results[number]


def size_of_text(text: bytes) -> int:
    """Returns a text's size for `in_batches`, which gives a row to each SIZE_PER_ROW of size.

    It is for models that answer at every step, or search, and so need much memory for each byte.
    """
    return len(text) * SIZE_PER_ROW // _BYTES_PER_ROW
