"""Draws a matrix as a picture for TensorBoard, such as confusions or attention weights."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfseq.core.errors import printable

_MAX_NAME_LENGTH = 32  # Longer names would leave the cells no room.
_CELL_INCHES = 0.3
_CHARACTER_INCHES = 0.075
_MARGIN_INCHES = 2
_DARK = 0.5  # On a cell above this value, white digits are easier to read.


class Axis(NamedTuple):
    """The title of the columns or of the rows, and the name of each."""

    title: str
    names: Sequence[str]


def heat_map(
    values: np.ndarray, columns: Axis, rows: Axis, title: str = "", counts: np.ndarray | None = None
) -> np.ndarray:
    """Returns uint8 [H, W, 3] for a matrix of numbers from 0 to 1. `counts` go into the cells."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # It takes a second to import.
    from matplotlib.figure import Figure

    column_names = _shortened(columns.names)
    row_names = _shortened(rows.names)
    width = _inches(values.shape[1], row_names)
    height = _inches(values.shape[0], column_names)
    figure = Figure((width, height), dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel=columns.title, ylabel=rows.title, title=title)
    axes.imshow(values, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(
        range(len(column_names)), column_names, rotation=90, fontsize=8, parse_math=False
    )
    axes.set_yticks(range(len(row_names)), row_names, fontsize=8, parse_math=False)
    if counts is not None:
        for row, column in np.argwhere(counts):
            color = "white" if values[row, column] > _DARK else "black"
            text = str(counts[row, column])
            axes.text(column, row, text, ha="center", va="center", color=color, fontsize=7)

    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():  # The font lacks some scripts.
        warnings.simplefilter("ignore")
        canvas.draw()
    return np.array(canvas.buffer_rgba())[:, :, :3]


def _shortened(names: Sequence[str]) -> list[str]:
    return [printable(name)[:_MAX_NAME_LENGTH] for name in names]


def _inches(num_cells: int, names: Sequence[str]) -> float:
    """Returns the size of one side of the picture, along which lie the cells and these names."""
    longest_name = max(map(len, names), default=0)
    return _CELL_INCHES * num_cells + (_CHARACTER_INCHES * longest_name + _MARGIN_INCHES)
