"""Estimators for scikit-learn, which is an extra. docs/scikit_learn.md shows them in use."""

import importlib.util

from tfseq.core.process import prepare_libraries

if importlib.util.find_spec("sklearn") is None:
    raise ModuleNotFoundError(
        "tfseq.sklearn needs scikit-learn; run `pip install scikit-learn`", name="sklearn"
    )
prepare_libraries()

from tfseq.sklearn.encoder import TextEncoder  # noqa: E402
from tfseq.sklearn.estimators import TextClassifier, TextRegressor  # noqa: E402

__all__ = ["TextClassifier", "TextEncoder", "TextRegressor"]
