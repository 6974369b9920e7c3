"""The classifier and the regressor, with scikit-learn's interface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length
from sklearn.utils.validation import check_is_fitted, column_or_1d
from typing_extensions import Self

from tfseq.answers.model import StrPath
from tfseq.core.errors import ConfigError, DataError, show, unknown
from tfseq.sklearn.fitting import LABEL_KEY, Training
from tfseq.sklearn.labels import Labels, read_labels
from tfseq.sklearn.packed_run import PackedRun
from tfseq.sklearn.texts import Texts, read_texts
from tfseq.tasks.abstention import Abstention

_SETTING_PREFIX = "settings__"
# The `top_k` that lists every class. A run that starts from another one, by the setting `load`, has
# that one's classes too, so `len(classes_)` could be too few.
_ALL_CLASSES = np.iinfo(np.int32).max
_MAX_ROUNDING_ERROR = 1e-5  # In standard deviations of y. No model of texts is this exact.


class TextEstimator(BaseEstimator):
    """What all estimators share: the parameters, and the reading of X."""

    def __init__(
        self, config: StrPath = "classify", settings: Mapping[str, Any] | None = None
    ) -> None:
        self.config = config
        self.settings = settings

    def set_params(self, **params: Any) -> Self:
        """Also takes `settings__KEY`, which sets one key of `settings` and keeps the others."""
        changes = {}
        for name in list(params):
            if name.startswith(_SETTING_PREFIX):
                changes[name.removeprefix(_SETTING_PREFIX)] = params.pop(name)
        super().set_params(**params)
        if changes:
            self.settings = {**(self.settings or {}), **changes}
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = True
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False  # It stands for a matrix of numbers.
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_run")

    def _keep(self, run: PackedRun | None, texts: Texts) -> None:
        """Ends a fit. There is no `run` if y is the same for all texts, and so is the answer."""
        self._run = run
        self._takes_pairs = texts.are_pairs
        self._column_names = texts.column_names

    def _records(self, X: Any) -> list[dict[str, str]]:
        """Reads texts to predict for, which must have the form of those in `fit`."""
        check_is_fitted(self)
        texts = read_texts(X)
        if len(texts) and texts.are_pairs != self._takes_pairs:
            expected = "pairs of texts" if self._takes_pairs else "one text per row"
            raise DataError("X", f"has other columns than in fit; give {expected}")
        names = texts.column_names
        if names and self._column_names and names != self._column_names:
            problem = f"has the columns {show(names)}; give {show(self._column_names)}, as in fit"
            raise DataError("X", problem)
        return texts.records


class TextClassifier(ClassifierMixin, TextEstimator):
    """Gives a text, or a pair of texts, one label or several.

    Args:
        config: The name of a shipped config, or the path of a config file.
        settings: Overrides with the keys of `--set`, such as {"network.pool.n_out": 64}.

    Attributes:
        classes_: The labels [C] of y, sorted. For an indicator matrix, they are its columns.
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Trains a new model. y has a label or a collection of them per text, or is 0/1 [N, C]."""
        texts = read_texts(X)
        labels = read_labels(y)
        check_lengths(texts, len(labels))
        form = labels.form
        training = Training(self.config, self.settings, form.kind, texts.are_pairs)
        class_weights = _weights_by_name(training.config.train.get("class_weights"), labels)

        run = None
        has_one_class = form.kind == "single" and len(form.classes) == 1
        has_any_label = labels.indicator.nnz > 0
        if has_any_label and not has_one_class:
            run = training.run(_labelled_records(texts, labels), class_weights)
        self.classes_ = form.classes
        self._form = form
        self._keep(run, texts)
        return self

    def predict(self, X: Any) -> Any:
        """Returns the labels of each text, in the form and with the type of those in `fit`."""
        indicator = self._predicted_indicator(X)
        return self._form.decode(indicator)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns float32 [N, C], in the order of `classes_`.

        With one label per text each row sums to 1. With several, each column stands by itself.
        """
        records = self._records(X)
        probabilities = np.zeros((len(records), len(self.classes_)), np.float32)
        is_single = self._form.kind == "single"
        if self._run is None:  # In `fit`, all texts had the one class, or none had any label.
            return probabilities + 1 if is_single else probabilities

        columns = self._columns()
        for row, answer in enumerate(self._run.predict(records, top_k=_ALL_CLASSES)):
            for name, probability in zip(answer["labels"], answer["probabilities"], strict=True):
                if name in columns:
                    probabilities[row, columns[name]] = probability
        if is_single:
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities

    def confidence(self, X: Any) -> np.ndarray:
        """Returns float32 [N]: the likeliest label's probability, times the text's familiarity."""
        records = self._records(X)
        self._check_single_labels("confidence")
        if self._run is None:
            return np.ones(len(records), np.float32)
        answers = self._run.predict(records)
        return np.array([x.get("confidence", x["probability"]) for x in answers], np.float32)

    def threshold_for(self, precision: float) -> float:
        """Returns the `confidence` from which labels have this precision. It may be above 1."""
        check_is_fitted(self)
        self._check_single_labels("threshold_for")
        if not 0.5 <= precision < 1:
            raise ConfigError("precision", f"must be at least 0.5 and below 1, got {precision}")
        if self._run is None:
            return 0.0
        abstention = Abstention()
        abstention.set_state(self._run.task_state)
        return abstention.threshold_for(precision)

    def _check_single_labels(self, method: str) -> None:
        if self._form.kind != "single":
            raise ConfigError(method, "is for one label per text; use predict_proba")

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy. A text with several labels is right only if all of them are."""
        predicted = self._predicted_indicator(X)
        labels = read_labels(y)
        check_consistent_length(predicted, labels.indicator, sample_weight)
        true_sets = labels.sets_in_terms_of(self._form)
        is_right = []
        for row, true_set in zip(predicted, true_sets, strict=True):
            is_right.append(set(self.classes_[row]) == true_set)
        return float(np.average(is_right, weights=sample_weight))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _predicted_indicator(self, X: Any) -> np.ndarray:
        """Returns bool [N, C]. Several labels have the thresholds that the run has chosen."""
        check_is_fitted(self)
        if self._form.kind == "single":
            likeliest = self.predict_proba(X).argmax(axis=1)
            return likeliest[:, None] == np.arange(len(self.classes_))

        records = self._records(X)
        indicator = np.zeros((len(records), len(self.classes_)), bool)
        if self._run is None:
            return indicator
        columns = self._columns()
        for row, answer in enumerate(self._run.predict(records)):
            indicator[row, [columns[name] for name in answer["labels"] if name in columns]] = True
        return indicator

    def _columns(self) -> dict[str, int]:
        """Returns the place in `classes_` for each of the run's names."""
        return {_class_name(number): number for number in range(len(self.classes_))}


class TextRegressor(RegressorMixin, TextEstimator):
    """Gives a text, or a pair of texts, a number. It has the parameters of `TextClassifier`."""

    def fit(self, X: Any, y: Any) -> Self:
        """Trains a new model. y has a finite number per text."""
        texts = read_texts(X)
        targets = column_or_1d(y, warn=True)
        check_lengths(texts, len(targets))
        targets = check_array(targets, ensure_2d=False, dtype=np.float64, input_name="y")
        training = Training(self.config, self.settings, "number", texts.are_pairs)

        # The run computes in float32, which would lose small differences between large numbers.
        run = None
        mean = targets[0]
        deviation = 0.0
        if np.ptp(targets) > 0:
            mean = targets.mean()
            deviation = targets.std()
            scaled = ((targets - mean) / deviation).tolist()
            pairs = zip(texts.records, scaled, strict=True)
            run = training.run([record | {LABEL_KEY: target} for record, target in pairs])
        self._mean = mean
        self._deviation = deviation
        self._dtype = _prediction_dtype(targets, deviation)
        self._keep(run, texts)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns float32 [N], or float64 if float32 is too coarse for the numbers in y."""
        records = self._records(X)
        if self._run is None:
            return np.full(len(records), self._mean, self._dtype)
        scaled = np.array([answer["value"] for answer in self._run.predict(records)])
        return (self._mean + self._deviation * scaled).astype(self._dtype)


def _prediction_dtype(targets: np.ndarray, deviation: float) -> type:
    """Returns float32, the network's own precision, unless that would round the targets too far."""
    with np.errstate(over="ignore"):
        rounding_error = np.abs(targets.astype(np.float32) - targets).max()
    if rounding_error <= _MAX_ROUNDING_ERROR * deviation:
        return np.float32
    return np.float64


def check_lengths(texts: Texts, num_labels: int) -> None:
    if len(texts) != num_labels:
        problem = f"has {num_labels:,} rows, but X has {len(texts):,}; give one for each text"
        raise DataError("y", problem)
    if not num_labels:
        raise DataError("X", "is empty; give at least one text")


def _class_name(number: int) -> str:
    """Returns what the run calls a class. No reader takes it for a number, a list or a blank."""
    return f"class{number}"


def _labelled_records(texts: Texts, labels: Labels) -> list[dict[str, Any]]:
    """Returns the training records, in which each class has the name that `_class_name` gives."""
    records = []
    for record, class_numbers in zip(texts.records, labels.class_numbers(), strict=True):
        names = [_class_name(number) for number in class_numbers]
        cell = names[0] if labels.form.kind == "single" else names
        records.append({**record, LABEL_KEY: cell})
    return records


def _weights_by_name(class_weights: Any, labels: Labels) -> dict[str, float] | None:
    """Returns `train.class_weights` by the run's names of the classes, or None if it is no dict.

    A config holds the keys as strings, so the classes are compared as strings.
    """
    if not isinstance(class_weights, Mapping):
        return None
    numbers = {str(label): number for number, label in enumerate(labels.form.classes)}
    # A fold may lack a class. So a key is taken as misspelt only if some class has no weight.
    unknown_keys = sorted(class_weights.keys() - numbers.keys())
    if unknown_keys and numbers.keys() - class_weights.keys():
        raise ConfigError("train.class_weights", unknown("label", unknown_keys[0], numbers))

    counts = labels.indicator.sum(axis=0)
    weights = {}
    for label, number in numbers.items():
        if label in class_weights and counts[number]:
            weights[_class_name(number)] = class_weights[label]
    return weights
