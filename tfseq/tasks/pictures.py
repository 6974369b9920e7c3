"""Draws labelled matrices for TensorBoard."""

import warnings
from collections.abc import Sequence

import numpy as np

Axis = tuple[str, Sequence[str]]  # Its title, and a name for each column or row.


def printable(text: str) -> str:
    """Spells out control characters, so that a user's text cannot steer a terminal or a table."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def heat_map(
    shares: np.ndarray, columns: Axis, rows: Axis, title: str = "", counts: np.ndarray | None = None
) -> np.ndarray:
    """Returns uint8 [H, W, 3] for a matrix of numbers from 0 to 1; `counts` go into the cells."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # It takes a second to import.
    from matplotlib.figure import Figure

    names = [[printable(name)[:32] for name in axis[1]] for axis in (columns, rows)]
    margins = [1 + 0.075 * max(map(len, axis), default=0) for axis in names]
    size = (0.3 * shares.shape[1] + margins[1] + 1, 0.3 * shares.shape[0] + margins[0] + 1)
    figure = Figure(size, dpi=100, layout="constrained")
    axes = figure.add_subplot(xlabel=columns[0], ylabel=rows[0], title=title)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names[0])), names[0], rotation=90, fontsize=8, parse_math=False)
    axes.set_yticks(range(len(names[1])), names[1], fontsize=8, parse_math=False)
    for (row, column), count in np.ndenumerate(counts if counts is not None else []):
        color = "white" if shares[row, column] > 0.5 else "black"
        if count:
            axes.text(column, row, str(count), ha="center", va="center", color=color, fontsize=7)
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings(action="ignore"):  # The font lacks some scripts.
        canvas.draw()
    return np.array(canvas.buffer_rgba())[:, :, :3]
