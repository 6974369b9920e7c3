"""Sentence vectors, as a transformer of scikit-learn."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted, column_or_1d
from typing_extensions import Self

from tfseq.answers.model import StrPath
from tfseq.core.errors import DataError
from tfseq.sklearn.estimators import TextEstimator, check_lengths
from tfseq.sklearn.fitting import LABEL_KEY, VectorTraining
from tfseq.sklearn.packed_run import PackedRun
from tfseq.sklearn.texts import NEGATIVE_KEY, TEXT_KEY, Texts, read_texts


class TextEncoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TextEstimator):
    """Turns each text into its sentence vector. It has the parameters of `TextClassifier`."""

    _run: PackedRun

    def __init__(
        self, config: StrPath = "sentence_vectors", settings: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(config, settings)

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains on pairs, on pairs with their scores y, or on triples that end in a negative.

        With one text per row it takes the pretrained model as it is, and y goes unused.
        """
        texts = read_texts(X, max_columns=3)
        if texts.are_pairs:
            records = _related_records(texts, y)
            self._run = VectorTraining(self.config, self.settings, list(records[0])).run(records)
        else:
            self._run = VectorTraining(self.config, self.settings, []).run([])
        return self

    def transform(self, X: Any, prompt_name: str | None = None) -> np.ndarray:
        """Returns float32 [N, F] for N texts. `prompt_name` is as for `Run.vectors`."""
        check_is_fitted(self)
        texts = read_texts(X, max_columns=3)
        if texts.are_pairs:
            raise DataError("X", "has several texts in a row; transform one column at a time")
        if not len(texts):
            return np.zeros((0, self._n_features_out), np.float32)
        return self._vectors(texts.records, prompt_name)

    def score(self, X: Any, y: Any = None) -> float:
        """Returns Spearman's correlation given scores, or else the mean reciprocal rank."""
        check_is_fitted(self)
        texts = read_texts(X, max_columns=3)
        if not texts.are_pairs:
            raise DataError("X", "has single texts; give pairs or triples")
        records = _related_records(texts, y)
        metrics = self._run.evaluate(records)
        return metrics["mrr" if y is None else "spearman"]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []  # Its input is no numbers.
        return tags

    @property
    def _n_features_out(self) -> int:
        """F, from which scikit-learn makes the names of the output's columns."""
        return self._vectors([{TEXT_KEY: ""}], None).shape[1]

    def _vectors(self, records: list[dict[str, str]], prompt_name: str | None) -> np.ndarray:
        answers = self._run.predict(records, prompt_name=prompt_name)
        return np.stack([np.array(answer["vector"], np.float32) for answer in answers])


def _related_records(texts: Texts, y: Any) -> list[dict[str, Any]]:
    if y is None:
        check_lengths(texts, len(texts))
        return texts.records
    scores = column_or_1d(y, warn=True)
    check_lengths(texts, len(scores))
    if NEGATIVE_KEY in texts.records[0]:
        raise DataError("y", "does not go with triples; leave it out, or give pairs")
    scores = check_array(scores, ensure_2d=False, dtype=np.float64, input_name="y")
    pairs = zip(texts.records, scores.tolist(), strict=True)
    return [{**record, LABEL_KEY: score} for record, score in pairs]
