"""Per-class counts over a data set, in memory that does not grow with it."""

import collections
from collections.abc import Sequence

import numpy as np

from tfseq.tasks.pictures import heat_map, printable

_CELLS = 1 << 22  # Of a histogram, over all classes.
_SHOWN = 20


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
            line += f"{2 * right[c] / (true[c] + predicted[c]):7.3f}{area:7.3f}".replace(
                "nan", "  -"
            )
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
            totals[(0, 1, 2), (true, predicted, true)] += (
                count,
                count,
                count * (true == predicted),
            )
        return totals
