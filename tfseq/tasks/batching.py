"""Runs a function of raw texts over a stream of them, in batches of similar length."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

_WINDOW = 32  # Batches that are sorted together.
_SIZE_PER_ROW = 2048  # A longer input takes the place of several.


def in_batches(
    run: Callable[[list[T]], Iterable[R]],
    inputs: Iterable[T],
    batch_size: int,
    size: Callable[[T], int],
) -> Iterator[R]:
    """Yields `run`'s result for each input, in the inputs' order. Batches of 1 do not wait."""
    inputs = iter(inputs)
    while window := list(itertools.islice(inputs, batch_size * _WINDOW if batch_size > 1 else 1)):
        order = sorted(range(len(window)), key=lambda n: -size(window[n]))
        results: dict[int, R] = {}
        while (done := len(results)) < len(order):
            rows = batch_size * _SIZE_PER_ROW // max(_SIZE_PER_ROW, size(window[order[done]]))
            chosen = order[done : done + max(1, rows)]
            results.update(zip(chosen, run([window[n] for n in chosen]), strict=True))
        yield from (results[n] for n in range(len(window)))
