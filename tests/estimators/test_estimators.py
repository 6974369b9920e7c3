"""What the estimators promise beyond scikit-learn's checks: labels, texts, files and pickles."""

import enum
import gc
import logging
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import matplotlib
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy import sparse
from sklearn.base import clone
from sklearn.metrics import accuracy_score
from small_models import write_model

import tfseq
from tfseq.sklearn import TextClassifier, TextRegressor
from tfseq.sklearn.labels import read_labels
from tfseq.sklearn.texts import read_texts

SMALL = str(Path(__file__).with_name("small_config.py"))
FRUITS = ["apple", "lemon", "plum"]
TEXTS = [f"{word} {fruit}" for word in ("a", "one", "my", "this") for fruit in FRUITS]
COLOURS = ["red", "yellow", "blue"] * 4
BASKETS = ["apple", "lemon", "plum", "apple plum", "lemon plum", "nothing"] * 2
BASKET_MATRIX = np.array([[fruit in text for fruit in FRUITS] for text in BASKETS], int)

OWN_LAYER = """
import tfseq

@tfseq.register_layer("cubed")
class Cubed(tfseq.Layer):
    def call(self, inputs):
        return inputs**3

network["cubed"] = {"class": "cubed", "from": "words"}
network["output"]["from"] = "cubed"
"""


class Colour(str, enum.Enum):
    RED = "red"
    BLUE = "blue"


@pytest.fixture(scope="module")
def fitted():
    return TextClassifier(SMALL).fit(TEXTS, COLOURS)


def round_trip(y):
    labels = read_labels(y)
    return labels.form.decode(labels.indicator.toarray())


@pytest.mark.parametrize(
    "y, dtype",
    [
        ([3, -1, 3], np.int64),
        ([True, False, True], bool),
        ([2.0, -1.0, 2.0], np.float64),
        (["1", "01", "1.0"], "U3"),
        (["a", "a\0", "a "], object),
        ([b"x", b"y", b"x"], "S1"),
        ([2**63 + 1, -1, 2**63 + 2], object),
        ([Colour.RED, Colour.BLUE, Colour.RED], object),
        (np.array([7, 200, 7], np.uint8), np.uint8),
        (np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"), "datetime64[D]"),
        (pd.Series(["b", "NA", ""], index=[5, 3, 1]), object),
        (pd.Series([4, 2, 4], dtype="Int64"), np.int64),
        (pd.Series([True, False], dtype="boolean"), bool),
        (pd.Series([4, 2, 4], dtype="category"), np.int64),
        (pd.Categorical(["b", "a"], categories=["unused", "b", "a"]), object),
    ],
)
def test_a_label_comes_back_as_it_was(y, dtype):
    decoded = round_trip(y)
    assert decoded.dtype == dtype
    assert list(decoded) == list(y)


@pytest.mark.parametrize(
    "y",
    [
        [["a,b", "c"], [], ["c"]],
        [{0, 1}, {1}, set()],
        [{0, 1}, {0, 1}],
        [(1, 2), (0, 2)],
        [["a"], ["b"]],
        pd.Series([frozenset({"-1"}), frozenset({"NA", "-1"})]),
    ],
)
def test_collections_of_labels_come_back_as_they_were(y):
    decoded = round_trip(y)
    assert list(decoded) == list(y)
    assert [type(row) for row in decoded] == [type(row) for row in y]


@pytest.mark.parametrize("form", [np.int8, np.bool_, sparse.csc_matrix, sparse.coo_array])
def test_an_indicator_matrix_comes_back_as_it_was(form):
    y = form(BASKET_MATRIX)
    decoded = round_trip(y)
    assert type(decoded) is type(y) and decoded.dtype == y.dtype
    assert (decoded != y).sum() == 0


@pytest.mark.parametrize(
    "X",
    [
        ["né", ""],
        ("né", None),
        np.array(["né", ""]),
        np.array([["né"], [""]]),
        ["né".encode(), b""],
        pd.Series(["né", np.nan], index=[9, 2]),
        pd.Series(["né", pd.NA], dtype="string"),
        pd.Series(["né", ""], dtype="category"),
        pd.DataFrame({"label": ["né", ""]}),
    ],
)
def test_texts_come_in_any_column(X):
    assert read_texts(X).records == [{"text": "né"}, {"text": ""}]


def test_pairs_come_in_two_columns_or_in_one():
    pairs = [("a", "b"), ("c", "")]
    expected = [{"text": "a", "text_pair": "b"}, {"text": "c", "text_pair": ""}]
    for X in (pairs, iter(pairs), np.array(pairs), pd.DataFrame(pairs), pd.Series(pairs)):
        assert read_texts(X).records == expected


@pytest.mark.parametrize(
    "X, y, message",
    [
        ("a text", [1], "X: is a single text"),
        ([], [], "X: is empty"),
        (["a", 3], [0, 1], r"X\[1\]: expected a string, got 3"),
        (["a", b"\xff"], [0, 1], r"X\[1\]: .* is not UTF-8"),
        ([["a", "b", "c"]], [0], r"X: has the shape \(1, 3\)"),
        (np.empty((2, 0)), [0, 1], r"X: has the shape \(2, 0\)"),
        (["a", "b"], [0], "y: has 1 rows, but X has 2"),
        (["a", "b"], ["x", None], r"y\[1\]: is missing"),
        (["a", "b"], ["x", np.nan], r"y\[1\]: is missing"),
        (["a", "b"], pd.Series([1, pd.NA], dtype="Int64"), r"y\[1\]: is missing"),
        (["a", "b"], [["x"], ["x", None]], r"y\[1\]: is missing"),
        (["a", "b"], [1, "1"], "y: has labels of the type int and str"),
        (["a", "b"], [1, 0.5], r"y\[1\]: is 0.5, .* use TextRegressor"),
        (["a", "b"], [["x"], "x"], r"y\[1\]: is 'x', but other rows list labels"),
        (["a", "b"], np.array([[0, 1], [2, 0]]), "y: is a matrix with the value 2"),
    ],
)
def test_bad_data_is_refused(X, y, message):
    with pytest.raises(tfseq.DataError, match=message):
        TextClassifier(SMALL).fit(X, y)


@pytest.mark.parametrize(
    "config, settings, message",
    [
        ("clasify", None, "did you mean 'classify'"),
        ("tagger", None, "config: reads TaggedText, and no labelled texts"),
        (SMALL, ["num_steps=1"], "settings: expected a dict"),
        (SMALL, {"learning_rat": 1}, "did you mean 'learning_rate'"),
        (SMALL, {"model": "run"}, "keeps no run directory"),
        (SMALL, {"dev.path": "dev.csv"}, "dev is held out from X"),
        (SMALL, {"train.labels": "multiple"}, "its y need 'single'"),
        (SMALL, {"train.pair_column": 1}, "X has single texts"),
        (SMALL, {"num_steps": 0}, "would not learn the labels"),
        (SMALL, {"abstain_below": 0.5}, "every text gets a label"),
        (SMALL, {"train.class_weights": {"rde": 2}}, "did you mean 'red'"),
    ],
)
def test_bad_parameters_are_refused(config, settings, message):
    with pytest.raises(tfseq.ConfigError, match=message):
        TextClassifier(config, settings).fit(TEXTS, COLOURS)


def test_one_setting_can_be_changed_alone():
    settings = {"num_steps": 5, "fast": True}
    estimator = TextClassifier(settings=settings)
    estimator.set_params(**{"settings__network.pool.n_out": 8, "settings__fast": False})
    changed = {"num_steps": 5, "fast": False, "network.pool.n_out": 8}
    assert clone(estimator).get_params() == {"config": "classify", "settings": changed}
    assert settings == {"num_steps": 5, "fast": True}


def test_it_predicts_what_a_run_of_the_same_data_predicts(fitted, lab):
    numbers = {"blue": "class0", "red": "class1", "yellow": "class2"}
    table = {"text": TEXTS, "label": [numbers[colour] for colour in COLOURS]}
    run = tfseq.train(tfseq.load_config(SMALL, {"model": "run"}), {"train": table})
    texts = [*TEXTS, "", "unknown words"]
    answers = run.predict(texts)
    assert [numbers[colour] for colour in fitted.predict(texts)] == [x["label"] for x in answers]
    expected = [x["probability"] for x in answers]
    assert fitted.predict_proba(texts).max(axis=1) == pytest.approx(expected, abs=1e-6)

    [ranking] = run.predict(["a plum"], top_k=2)
    assert ranking["labels"][0] == ranking["label"] == "class0"
    assert ranking["probabilities"][0] == ranking["probability"] > ranking["probabilities"][1]
    assert len(ranking["labels"]) == 2


def test_there_is_one_answer_for_each_of_any_number_of_texts(fitted):
    assert fitted.predict([]).shape == (0,)
    assert fitted.predict_proba([]).shape == (0, 3)
    assert fitted.predict(TEXTS * 90).tolist() == COLOURS * 90
    with pytest.raises(tfseq.DataError, match="give one text per row"):
        fitted.predict([("a", "b")])


def test_the_score_is_the_weighted_accuracy(fitted):
    y = ["red", "red", "green"]
    assert fitted.score(FRUITS, y) == pytest.approx(1 / 3)
    assert fitted.score(FRUITS, y, sample_weight=[2, 1, 1]) == 0.5


def test_no_label_is_parsed_and_no_text_is_dropped():
    labels = ["1", "01", "NA", "-1", "a,b", "a", "A", "", " a", "['a']", "-", "x\ty"]
    texts = [f"word{number}" for number in range(len(labels))]
    texts[0] = ""
    texts[1] += "\n\0\ud800"
    estimator = TextClassifier(SMALL, {"num_steps": 50, "eval_steps": 50}).fit(texts, labels)
    assert estimator.classes_.tolist() == sorted(labels)
    assert estimator.predict(texts).tolist() == labels
    assert estimator.classes_[estimator.predict_proba(texts).argmax(axis=1)].tolist() == labels


def test_a_column_without_any_text_keeps_its_place():
    y = pd.DataFrame(BASKET_MATRIX, columns=FRUITS)
    y.insert(1, "kiwi", 0)
    estimator = TextClassifier(SMALL, {"train.class_weights": {"kiwi": 2}}).fit(BASKETS, y)
    assert estimator.classes_.tolist() == ["apple", "kiwi", "lemon", "plum"]
    probabilities = estimator.predict_proba(BASKETS)
    assert not probabilities[:, 1].any()
    np.testing.assert_array_equal(probabilities > 0.5, y)
    np.testing.assert_array_equal(estimator.predict(BASKETS), y)

    assert estimator.score(BASKETS, y[y.columns[::-1]]) == 1
    wrong = y.to_numpy().copy()
    wrong[:3, 1] = 1
    assert estimator.score(BASKETS, wrong) == accuracy_score(wrong, y) == 0.75


def test_sets_of_labels_are_learned():
    y = [set(text.split()) - {"nothing"} for text in BASKETS]
    estimator = TextClassifier(SMALL).fit(BASKETS, y)
    assert estimator.predict(BASKETS).tolist() == y
    assert estimator.score(BASKETS[:2], [["apple"], ["lemon", "kiwi"]]) == 0.5


def test_class_weights_are_keyed_by_the_labels_themselves():
    settings = {"train.class_weights": {10: 3, 7: 1, 99: 5}, "num_steps": 90, "eval_steps": 90}
    estimator = TextClassifier(SMALL, settings).fit(["same"] * 4, [7, 10, 7, 10])
    assert estimator.predict_proba(["same"])[0] == pytest.approx([0.25, 0.75], abs=0.02)


def test_pairs_of_texts_get_numbers_of_any_size():
    X = pd.DataFrame({"first": ["a", "a", "b", "b"], "second": ["c", "d", "c", "d"]})
    y = 1.7e12 + np.array([0, 1, 2, 3])
    estimator = TextRegressor(SMALL, {"num_steps": 80, "eval_steps": 80}).fit(X, y)
    assert estimator.predict(X) - y == pytest.approx(0, abs=0.1)
    with pytest.raises(tfseq.DataError, match="has the columns"):
        estimator.predict(X[["second", "first"]])


def test_a_constant_y_is_the_answer():
    classifier = TextClassifier().fit(["a", "b"], [True, True])
    assert classifier.predict(["c"]).tolist() == [True]
    assert classifier.predict_proba(["c"]).tolist() == [[1]]
    assert TextClassifier().fit(["a"], np.zeros((1, 2))).predict(["c"]).tolist() == [[0, 0]]
    assert TextRegressor().fit(["a"] * 3, [0.1] * 3).predict(["c"]).tolist() == [0.1]


def process_state():
    return (
        dict(os.environ),
        os.getcwd(),
        random.getstate(),
        np.random.get_state()[1].tolist(),
        signal.getsignal(signal.SIGINT),
        logging.getLogger("tfseq").level,
        list(logging.getLogger("tfseq").handlers),
    )


def test_a_fit_repeats_and_leaves_no_trace(fitted, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)  # A terminal would get progress bars.
    before = process_state()
    probabilities = clone(fitted).fit(TEXTS, COLOURS).predict_proba(TEXTS)
    assert process_state() == before
    assert list(tmp_path.iterdir()) == []
    assert capfd.readouterr() == ("", "")
    np.testing.assert_array_equal(probabilities, fitted.predict_proba(TEXTS))


def test_a_pickle_has_words_but_no_texts():
    texts = [f"{text} from the orchard" for text in TEXTS]
    labels = list(COLOURS)
    random.Random(0).shuffle(labels)  # So the report on dev has mistakes to quote.
    estimator = TextClassifier(SMALL, {"train.held_out": 0.4}).fit(texts, labels)
    expected = estimator.predict_proba(texts)
    pickled = pickle.dumps(estimator)
    assert b"orchard" in pickled and b"the orchard" not in pickled
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(texts), expected)


@pytest.mark.slow
def test_pickles_need_none_of_the_files_of_their_fit(tmp_path):
    inputs = tmp_path / "inputs"
    write_model(inputs / "bert", "bert")
    (inputs / "own.py").write_text(Path(SMALL).read_text() + OWN_LAYER)
    pretrained = {"pretrained": inputs / "bert", "num_steps": 2}
    estimators = [
        TextClassifier(inputs / "own.py").fit(TEXTS, COLOURS),
        TextRegressor("classify_pretrained", pretrained).fit(TEXTS, range(12)),
    ]
    joblib.dump(estimators, tmp_path / "estimators.joblib")
    probabilities = estimators[0].predict_proba(TEXTS)
    values = estimators[1].predict(TEXTS)
    shutil.rmtree(inputs)

    program = f"""
import joblib
classifier, regressor = joblib.load("estimators.joblib")
joblib.dump([classifier.predict_proba({TEXTS}), regressor.predict({TEXTS})], "answers.joblib")
classifier.set_params(config={SMALL!r}).fit({TEXTS}, {COLOURS})
"""
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    environment = os.environ | dict.fromkeys(["TMPDIR", "XDG_CACHE_HOME"], str(scratch))
    environment["MPLCONFIGDIR"] = matplotlib.get_cachedir()  # Importing Keras fills that cache.
    del environment["TF_CPP_MIN_LOG_LEVEL"]
    command = [sys.executable, "-c", program]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")
    assert list(scratch.iterdir()) == []
    answers = joblib.load(tmp_path / "answers.joblib")
    np.testing.assert_allclose(answers[0], probabilities, atol=1e-5)
    np.testing.assert_allclose(answers[1], values, atol=1e-5)


@pytest.mark.slow
def test_the_default_config_takes_the_smallest_data_and_keeps_no_graphs():
    def graphs_after_fit(X, y):
        estimator = TextClassifier().fit(X, y)
        assert estimator.predict(X).tolist() == y
        assert estimator.predict_proba([""]).shape == (1, len(estimator.classes_))
        del estimator
        gc.collect()
        return sum(isinstance(x, tf.Graph) for x in gc.get_objects())

    first = graphs_after_fit(["apple", "lemon"], [0, 1])
    assert graphs_after_fit(BASKETS, BASKET_MATRIX.tolist()) <= first


@pytest.mark.slow
def test_a_class_of_one_text_is_learned_whatever_is_held_out():
    settings = {"train.held_out": 0.5, "num_steps": 40, "early_stopping": 9, "refit": 0.5}
    estimator = TextClassifier(SMALL, settings)
    estimator.fit([*TEXTS, "kiwi"], [*COLOURS, "green"])
    assert estimator.predict_proba(["kiwi"]).argmax() == 1  # It follows "blue".
    assert estimator.fit(FRUITS, [2, 0, 1]).predict(FRUITS).tolist() == [2, 0, 1]  # None is spare.


@pytest.mark.slow
def test_texts_without_any_word_give_the_labels_frequencies():
    estimator = TextClassifier(settings={"fast": True}).fit([""] * 3, ["x", "y", "y"])
    assert estimator.predict(["", "new"]).tolist() == ["y", "y"]


def test_scikit_learn_is_imported_only_for_the_estimators():
    program = """
import sys
import tfseq
assert "sklearn" not in sys.modules
sys.modules["sklearn"] = None
import tfseq.sklearn
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    last_line = result.stderr.splitlines()[-1]
    assert last_line.endswith("tfseq.sklearn needs scikit-learn; run `pip install scikit-learn`")
