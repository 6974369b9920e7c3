"""Hands a long row to its encoder part by part, so that the encoder's memory stays bounded."""

import itertools
from collections.abc import Iterator

import numpy as np

from tfseq.lite.graphs import LiteGraph
from tfseq.serving.padding import ENCODED, Arrays


class WindowedGraph:
    """The two graphs of serving/window_graphs.py as one LiteGraph.

    Args:
        length_name: The input that has the rows' numbers of pieces.
    """

    def __init__(self, encoder: LiteGraph, head: LiteGraph, length_name: str) -> None:
        self.inputs = {name: spec for name, spec in head.inputs.items() if name != ENCODED}
        self.outputs = head.outputs
        self.has_time_loop = head.has_time_loop
        self.may_pad = encoder.may_pad and head.may_pad
        self.max_steps = head.max_steps
        self._encoder = encoder
        self._head = head
        self._length_name = length_name
        self._part_steps = encoder.max_steps or 0

    def __call__(self, /, **arrays: np.ndarray) -> Arrays:
        if arrays["data"].shape[1] <= self._part_steps:
            return self._head(**arrays, **self._encoder(**arrays))
        return self._head(**arrays, **{ENCODED: self._encoded_in_parts(arrays)})

    def _encoded_in_parts(self, arrays: Arrays) -> np.ndarray:
        """Returns the encoder's output [B, T, F], with zeros at padding."""
        width = self._encoder.outputs[ENCODED].shape[2] or 0
        encoded = np.zeros((*arrays["data"].shape, width), np.float32)
        keys = self._encoder.inputs.keys() - {self._length_name}
        for row, length in enumerate(arrays[self._length_name]):
            offsets = arrays["offsets"][row] if "offsets" in keys else None
            for part in _parts(length, self._part_steps, offsets):
                inputs = {key: arrays[key][row, part][None] for key in keys}
                inputs[self._length_name] = np.array([part.stop - part.start])
                encoded[row, part] = self._encoder(**inputs)[ENCODED][0]
        return encoded


def _parts(length: int, most: int, offsets: np.ndarray | None) -> Iterator[slice]:
    """Cuts a row into runs of whole windows. Each has at most `most` steps, or a single window.

    `offsets` [T] has each step's place in its window. Without them, a window starts every `most`.
    """
    steps = np.arange(length)
    places = steps % most if offsets is None else offsets[:length]
    first = 0
    for start, end in itertools.pairwise([*steps[places == 0], length]):
        if end - first > most and start > first:
            yield slice(first, start)
            first = start
    if first < length:
        yield slice(first, length)
