"""Scores of classes in memory that does not grow with the data, and their pictures."""

import collections
import warnings
from collections.abc import Sequence

import numpy as np

from tfseq.core.errors import printable

Axis = tuple[str, Sequence[str]]  # Its title, and a name for each column or row.

_CELLS = 1 << 22  # Of a histogram, over all classes.
_SHOWN = 20


def precision_recall_f1(true: int, predicted: int, right: int) -> tuple[float, float, float]:
    return right / max(1, predicted), right / max(1, true), 2 * right / max(1, true + predicted)


class AreaUnderCurve:
    """One-against-rest ROC AUC, from histograms of each class's log-odds.

    Scores in one bin count as ties. Bins are narrowest near chance, and nothing is cut off.
    """

    def __init__(self, classes: int) -> None:
        self._classes, self._bins = classes, min(1 << 18, max(64, _CELLS // classes))
        self._all, self._positive = np.zeros((2, classes * self._bins), np.int64)

    def add(self, log_odds: np.ndarray, targets: np.ndarray) -> None:
        """Takes [B, C] and [B]; a negative target is none of the classes."""
        z = np.nan_to_num(log_odds.astype(np.float64) + np.log(self._classes - 1))
        bins = np.minimum((z / (np.abs(z) + 4) + 1) / 2 * self._bins, self._bins - 1).astype(int)
        cells, known = bins + np.arange(self._classes) * self._bins, np.flatnonzero(targets >= 0)
        np.add.at(self._all, cells.ravel(), 1)
        np.add.at(self._positive, cells[known, targets[known]], 1)

    def areas(self) -> np.ndarray:
        """Returns [C], with NaN for a class that has no positive or no negative example."""
        found = np.full(self._classes, np.nan)
        rows = (x.reshape(self._classes, -1) for x in (self._all, self._positive))
        for number, (total, positive) in enumerate(zip(*rows, strict=True)):
            negative = total - positive
            if pairs := float(positive.sum()) * float(negative.sum()):
                found[number] = positive @ (np.cumsum(negative) - negative / 2) / pairs
        return found


class Confidences:
    """Counts answers by their probability, to show whether that means what it says."""

    _BINS = 60  # Both the 15 bins of the metric and the steps of the report are made of them.

    def __init__(self) -> None:
        self._sums = np.zeros((3, self._BINS))  # The answers, the right ones, their probabilities.

    def add(self, shares: np.ndarray, right: np.ndarray) -> None:
        bins = np.minimum(shares * self._BINS, self._BINS - 1).astype(int)
        self._sums += [np.bincount(bins, x, self._BINS) for x in (None, right, shares)]

    def calibration_error(self) -> float:
        """Returns the mean gap between accuracy and probability, within 15 bins of equal width."""
        count, right, shares = self._sums.reshape(3, 15, -1).sum(2)
        return float(np.abs(right - shares).sum() / count.sum())

    def report(self) -> str:
        """Returns what each value of `abstain_below` would give."""
        count, right, _ = np.cumsum(self._sums[:, ::-1], 1)[:, ::-1]
        lines = [f"{'abstain_below':>15}{'coverage':>10}{'accuracy':>10}"]
        for least in (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95):
            if count[n := round(least * self._BINS)]:
                lines.append(f"{least:15.2f}{count[n] / count[0]:10.3f}{right[n] / count[n]:10.3f}")
        return "\n".join(lines)


class Confusions:
    """Counts (true, predicted) pairs. Id -k stands for the k-th label that training lacked."""

    def __init__(self, labels: Sequence[str], unseen: Sequence[str]) -> None:
        self._names = [*labels, *(f"{label} (unseen)" for label in reversed(unseen))]
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, targets: np.ndarray, predicted: np.ndarray) -> None:
        true = targets % len(self._names)
        self._pairs.update(zip(true.tolist(), predicted.tolist(), strict=True))

    def macro_f1(self) -> float:
        """Returns the mean F1 of the classes that occur, as truth or as prediction."""
        true, predicted, right = self._totals()
        present = true + predicted > 0
        return float(np.mean(2 * right[present] / (true + predicted)[present]))

    def report(self, areas: np.ndarray | None = None) -> str:
        """Returns a line for each class that occurs, with the most errors first."""
        true, predicted, right = self._totals()
        rivals = {a: (b, n) for (a, b), n in self._pairs.most_common()[::-1] if a != b}
        lines = [f"{'id':>6}{'count':>9}{'precision':>10}{'recall':>8}{'F1':>7}{'AUC':>7}  label"]
        for c in np.argsort(2 * right - true - predicted, kind="stable"):
            if not true[c] + predicted[c]:
                continue
            area = areas[c] if areas is not None and c < len(areas) else np.nan
            shares = [right[c] / max(1, n) for n in (predicted[c], true[c])]
            line = f"{c:6}{true[c]:9}{shares[0]:10.3f}{shares[1]:8.3f}"
            f1 = 2 * right[c] / (true[c] + predicted[c])
            line += f"{f1:7.3f}{area:7.3f}".replace("nan", "  -")
            line += f"  {printable(self._names[c])}"
            if c in rivals:
                line += f"  ({rivals[c][1]} taken for {printable(self._names[rivals[c][0]])})"
            lines.append(line)
        return "\n".join(lines)

    def picture(self) -> np.ndarray:
        """Draws the confusion matrix of all classes, or of those that are confused most."""
        ranked = sorted(self._pairs, key=lambda pair: (pair[0] == pair[1], -self._pairs[pair]))
        occurring = list(dict.fromkeys(c for pair in ranked for c in pair))
        shown = occurring[:_SHOWN] if len(occurring) > _SHOWN else sorted(occurring)
        counts = np.array([[self._pairs[a, b] for b in shown] for a in shown])
        title = f"the {_SHOWN} most confused of {len(occurring):,} classes"
        names = [f"{c}: {self._names[c]}" for c in shown]
        shares = counts / np.maximum(1, self._totals()[0][shown])[:, None]
        axes = ("predicted", names), ("true", names)
        return heat_map(shares, *axes, title if len(occurring) > _SHOWN else "", counts)

    def _totals(self) -> np.ndarray:
        """Returns [3, C]: how often each class is true, is predicted, and is both."""
        totals = np.zeros((3, len(self._names)), np.int64)
        for (true, predicted), count in self._pairs.items():
            totals[(0, 1, 2), (true, predicted, true)] += count, count, count * (true == predicted)
        return totals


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
    with warnings.catch_warnings():  # The font lacks some scripts.
        warnings.simplefilter("ignore")
        canvas.draw()
    return np.array(canvas.buffer_rgba())[:, :, :3]
