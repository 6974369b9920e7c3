"""Scores of predicted classes, in memory that does not grow with the data."""

import collections
from collections.abc import Sequence

import numpy as np

from tfseq.core.errors import printable
from tfseq.tasks.heat_map import Axis, heat_map

# The histograms of the AUC share a fixed number of bins, within limits for each class.
_AUC_TOTAL_BINS = 1 << 22
_AUC_MIN_BINS = 64
_AUC_MAX_BINS = 1 << 18
_AUC_HALF_RANGE = 4  # Half of the bins are for log-odds within this distance of chance.

_CALIBRATION_BINS = 15  # The usual number for the expected calibration error.
_CONFIDENCE_BINS = 60  # Their edges include those of the 15 bins, and the reported thresholds.
_REPORTED_THRESHOLDS = (0, 0.3, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)

_MAX_DRAWN_CLASSES = 20  # A larger confusion matrix could not be read.


def ratio(total: float, count: int) -> float:
    """Returns total / count, or NaN if nothing was counted."""
    if not count:
        return np.nan
    return float(total / count)


def precision_recall_f1(true: int, predicted: int, right: int) -> tuple[float, float, float]:
    """Takes how often something is true, is predicted, and is both. 0 / 0 counts as 0."""
    precision = right / max(1, predicted)
    recall = right / max(1, true)
    f1 = 2 * right / max(1, true + predicted)
    return precision, recall, f1


class LabelCounts:
    """Counts for each label how often it is `true`, is `predicted`, and is both (`right`)."""

    def __init__(self, num_labels: int) -> None:
        self.true = np.zeros(num_labels, np.int64)
        self.predicted = np.zeros(num_labels, np.int64)
        self.right = np.zeros(num_labels, np.int64)

    def occurs(self) -> np.ndarray:
        """Returns whether each label [C] was ever true or predicted."""
        return self.true + self.predicted > 0

    def scores(self, label: int) -> tuple[float, float, float]:
        """Returns the precision, the recall and the F1 of one label."""
        return precision_recall_f1(self.true[label], self.predicted[label], self.right[label])

    def micro_scores(self) -> tuple[float, float, float]:
        """Returns the precision, the recall and the F1 of all labels' counts together."""
        return precision_recall_f1(
            int(self.true.sum()), int(self.predicted.sum()), int(self.right.sum())
        )

    def macro_f1(self) -> float:
        """Returns the mean F1 of the labels that occur."""
        occurs = self.occurs()
        f1 = 2 * self.right[occurs] / (self.true + self.predicted)[occurs]
        return ratio(f1.sum(), len(f1))

    def most_errors_first(self) -> list[int]:
        """Returns all labels, sorted by how often they were missed or wrongly predicted."""
        errors = self.true + self.predicted - 2 * self.right
        return np.argsort(-errors, kind="stable").tolist()


class AreaUnderCurve:
    """One-against-rest ROC AUC, from histograms of each class's log-odds.

    Scores in one bin count as ties. Bins are narrowest near chance, and nothing is cut off.
    """

    def __init__(self, num_classes: int) -> None:
        self._num_classes = num_classes
        self._num_bins = min(_AUC_MAX_BINS, max(_AUC_MIN_BINS, _AUC_TOTAL_BINS // num_classes))
        # Each holds the histograms [C, bins] as one flat array, which NumPy adds to fastest.
        self._totals = np.zeros(num_classes * self._num_bins, np.int64)
        self._positives = np.zeros(num_classes * self._num_bins, np.int64)

    def add(self, log_odds: np.ndarray, targets: np.ndarray) -> None:
        """Takes [B, C] and [B]. A negative target is none of the classes."""
        above_chance = np.nan_to_num(log_odds.astype(np.float64) + np.log(self._num_classes - 1))
        squashed = above_chance / (np.abs(above_chance) + _AUC_HALF_RANGE)  # From -1 to 1.
        bins = np.minimum((squashed + 1) / 2 * self._num_bins, self._num_bins - 1).astype(int)
        flat_bins = bins + np.arange(self._num_classes) * self._num_bins
        np.add.at(self._totals, flat_bins.ravel(), 1)
        is_known = targets >= 0
        np.add.at(self._positives, flat_bins[is_known, targets[is_known]], 1)

    def areas(self) -> np.ndarray:
        """Returns [C], with NaN for a class that has no positive or no negative example.

        An area is the fraction of all pairs of a positive and a negative example in which the
        positive one scores higher. A tie counts half.
        """
        totals = self._totals.reshape(self._num_classes, -1)
        areas = np.full(self._num_classes, np.nan)
        for label, positives in enumerate(self._positives.reshape(self._num_classes, -1)):
            negatives = totals[label] - positives
            num_pairs = float(positives.sum()) * float(negatives.sum())
            if num_pairs:
                negatives_below = np.cumsum(negatives) - negatives / 2
                areas[label] = positives @ negatives_below / num_pairs
        return areas


class Confidences:
    """Counts answers by their probability, to show whether that means what it says."""

    def __init__(self) -> None:
        self._counts = np.zeros(_CONFIDENCE_BINS)
        self._right = np.zeros(_CONFIDENCE_BINS)
        self._expected_right = np.zeros(_CONFIDENCE_BINS)  # The sum of the probabilities.

    def add(self, probabilities: np.ndarray, is_right: np.ndarray) -> None:
        """Takes the probability [B] of each answer, and whether it is right [B]."""
        bins = np.minimum(probabilities * _CONFIDENCE_BINS, _CONFIDENCE_BINS - 1).astype(int)
        self._counts += np.bincount(bins, minlength=_CONFIDENCE_BINS)
        self._right += np.bincount(bins, weights=is_right, minlength=_CONFIDENCE_BINS)
        self._expected_right += np.bincount(bins, weights=probabilities, minlength=_CONFIDENCE_BINS)

    def calibration_error(self) -> float:
        """Returns the mean gap between accuracy and probability, within 15 bins of equal width."""
        right = self._right.reshape(_CALIBRATION_BINS, -1).sum(axis=1)
        expected_right = self._expected_right.reshape(_CALIBRATION_BINS, -1).sum(axis=1)
        return float(np.abs(right - expected_right).sum() / self._counts.sum())

    def report(self) -> str:
        """Returns a table of what each value of `abstain_below` would give."""
        lines = [f"{'abstain_below':>15}{'coverage':>10}{'accuracy':>10}"]
        for threshold in _REPORTED_THRESHOLDS:
            first_bin = round(threshold * _CONFIDENCE_BINS)
            num_answered = self._counts[first_bin:].sum()
            if num_answered:
                coverage = num_answered / self._counts.sum()
                accuracy = self._right[first_bin:].sum() / num_answered
                lines.append(f"{threshold:15.2f}{coverage:10.3f}{accuracy:10.3f}")
        return "\n".join(lines)


class Confusions:
    """Counts (true, predicted) pairs. Id -k stands for the k-th label that training lacked."""

    def __init__(self, labels: Sequence[str], unseen: Sequence[str]) -> None:
        self._names = [*labels, *(f"{label} (unseen)" for label in reversed(unseen))]
        self._pairs: collections.Counter[tuple[int, int]] = collections.Counter()

    def add(self, targets: np.ndarray, predicted: np.ndarray) -> None:
        """Takes the true and the predicted ids, both [N]."""
        true = targets % len(self._names)
        self._pairs.update(zip(true.tolist(), predicted.tolist(), strict=True))

    def macro_f1(self) -> float:
        """Returns the mean F1 of the classes that occur, as truth or as prediction."""
        return self._label_counts().macro_f1()

    def report(self, areas: np.ndarray | None = None) -> str:
        """Returns a line for each class that occurs, with the most errors first.

        Args:
            areas: The AUC [C] of each class that training had, if there is any.
        """
        counts = self._label_counts()
        occurs = counts.occurs()
        commonest_errors = self._commonest_errors()
        lines = [f"{'id':>6}{'count':>9}{'precision':>10}{'recall':>8}{'F1':>7}{'AUC':>7}  label"]
        for label in counts.most_errors_first():
            if not occurs[label]:
                continue
            precision, recall, f1 = counts.scores(label)
            area = "-"
            if areas is not None and label < len(areas) and not np.isnan(areas[label]):
                area = f"{areas[label]:.3f}"
            line = f"{label:6}{counts.true[label]:9}{precision:10.3f}{recall:8.3f}{f1:7.3f}"
            line += f"{area:>7}  {printable(self._names[label])}"
            if label in commonest_errors:
                predicted, count = commonest_errors[label]
                line += f"  ({count} taken for {printable(self._names[predicted])})"
            lines.append(line)
        return "\n".join(lines)

    def picture(self) -> np.ndarray:
        """Draws the confusion matrix of all classes, or of those that are confused most."""
        ranked = self._most_confused_first()
        if len(ranked) > _MAX_DRAWN_CLASSES:
            drawn = ranked[:_MAX_DRAWN_CLASSES]
            title = f"the {_MAX_DRAWN_CLASSES} most confused of {len(ranked):,} classes"
        else:
            drawn = sorted(ranked)
            title = ""
        counts = np.zeros((len(drawn), len(drawn)), np.int64)
        for row, true in enumerate(drawn):
            counts[row] = [self._pairs[true, predicted] for predicted in drawn]
        row_totals = np.maximum(1, self._label_counts().true[drawn])
        fractions = counts / row_totals[:, None]
        names = [f"{label}: {self._names[label]}" for label in drawn]
        return heat_map(fractions, Axis("predicted", names), Axis("true", names), title, counts)

    def _label_counts(self) -> LabelCounts:
        counts = LabelCounts(len(self._names))
        for (true, predicted), count in self._pairs.items():
            counts.true[true] += count
            counts.predicted[predicted] += count
            if true == predicted:
                counts.right[true] += count
        return counts

    def _commonest_errors(self) -> dict[int, tuple[int, int]]:
        """Returns for each true class the other one that it is taken for most, and how often."""
        errors: dict[int, tuple[int, int]] = {}
        for (true, predicted), count in self._pairs.most_common():
            if true != predicted:
                errors.setdefault(true, (predicted, count))
        return errors

    def _most_confused_first(self) -> list[int]:
        """Returns the classes that occur, beginning with the two of the commonest error."""
        in_errors = []
        in_right_answers = []
        for (true, predicted), _ in self._pairs.most_common():
            if true == predicted:
                in_right_answers.append(true)
            else:
                in_errors += [true, predicted]
        return list(dict.fromkeys(in_errors + in_right_answers))
