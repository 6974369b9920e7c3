"""The estimators pass scikit-learn's own checks.

Those feed numbers, so each row of numbers is spelled as a text on its way in. All else, such as
y and the parameters, reaches the estimators as the checks give it.
"""

import functools
from pathlib import Path

import numpy as np
import pytest
from scipy import sparse
from sklearn.utils.estimator_checks import estimator_checks_generator

from tfseq.sklearn import TextClassifier, TextRegressor
from tfseq.sklearn.fitting import Training

SMALL = str(Path(__file__).with_name("small_config.py"))

NOT_APPLICABLE = {
    "check_complex_data": "X has no numbers, so it has no complex ones",
    "check_estimators_nan_inf": "a missing text is an empty one, and no text is infinite",
    "check_estimators_dtypes": "the number types of X all become the same texts",
    "check_f_contiguous_array_estimator": "both memory orders of X become the same texts",
    "check_positive_only_tag_during_fit": "a text has no sign",
    "check_array_api_input": "the array API has no strings",
    "check_n_features_in": "texts have no number of features, as for scikit-learn's vectorizers",
    "check_n_features_in_after_fitting": "texts have no number of features",
    "check_estimators_empty_data_messages": "it wants a message about features; see the refusals",
    "check_fit1d": "it wants X with one axis refused, which is the usual form of texts",
    "check_fit2d_predict1d": "it wants X with one axis refused, which is the usual form of texts",
}
# These train nothing.
QUICK = (
    "check_estimator_cloneable",
    "check_estimator_tags_renamed",
    "check_valid_tag_types",
    "check_estimator_repr",
    "check_no_attributes_set_in_init",
    "check_estimators_unfitted",
    "check_do_not_raise_errors_in_init_or_set_params",
    "check_mixin_order",
    "check_estimator_sparse_tag",
    "check_parameters_default_constructible",
    "check_get_params_invariance",
    "check_set_params",
    "check_classifiers_one_label",
    "check_classifiers_regression_target",
    "check_supervised_y_no_nan",
    "check_requires_y_none",
    "check_fit2d_1sample",
)


def spelled(X):
    """Returns a text per row, with a word for each column and the rounded number in it."""
    if sparse.issparse(X):
        return X
    texts = []
    for row in np.asarray(X, float):
        texts.append(" ".join(f"x{column}={round(2 * x)}" for column, x in enumerate(row)))
    return texts


class Spelling:
    """Lets an estimator take a matrix of numbers. Its width is checked here, as texts have none."""

    def fit(self, X, y):
        super().fit(spelled(X), y)
        self._width = np.asarray(X).shape[1]
        return self

    def _records(self, X):
        if hasattr(self, "_width") and np.asarray(X).shape[1] != self._width:
            raise ValueError("X has another number of columns than in fit")
        return super()._records(spelled(X))

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array = True
        tags.input_tags.one_d_array = False
        tags.input_tags.string = False
        return tags


class SpellingClassifier(Spelling, TextClassifier):
    pass


class SpellingRegressor(Spelling, TextRegressor):
    pass


def name_of(check):
    while isinstance(check, functools.partial):
        check = check.func
    return check.__name__


def applicable_checks():
    for estimator in (SpellingClassifier(SMALL), SpellingRegressor(SMALL)):
        for instance, check in estimator_checks_generator(estimator):
            name = name_of(check)
            if name not in NOT_APPLICABLE:
                marks = [] if name in QUICK else [pytest.mark.slow]
                label = f"{type(estimator).__name__}-{name}"
                yield pytest.param(instance, check, marks=marks, id=label)


@pytest.fixture(autouse=True)
def shared_trainings(request, monkeypatch):
    """Many checks give the same data in several forms. What comes to the same trains only once."""
    if "idempotent" in request.node.name:  # It compares two trainings.
        return
    train = Training.run
    runs = {}

    def train_once(training, *arguments):
        key = repr((training.config, arguments))
        if key not in runs:
            runs[key] = train(training, *arguments)
        return runs[key]

    monkeypatch.setattr(Training, "run", train_once)


@pytest.mark.parametrize("estimator, check", list(applicable_checks()))
def test_a_check_of_scikit_learn(estimator, check):
    check(estimator)
