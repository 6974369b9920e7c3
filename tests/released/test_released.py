"""What a release wrote still gives the same results.

Never regenerate a folder here. Add a new one, with tools/pin-runs.
"""

import json
import re
import shutil
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from packaging.version import Version

from tfseq import LazyAdam, layers

HERE = Path(__file__).resolve().parent
RUNS = sorted(path.parent for path in HERE.glob("*/*/config.py"))
EXPORTED = [x for x in RUNS if "export" in json.loads((x / "expected.json").read_text())]
KERAS_FILES = sorted(path.parent for path in HERE.glob("*/*/model.keras"))
TOLERANCE = 1e-5


def each(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda x: "-".join(x.parts[-2:]))


def unpack(lab, folder):
    """Copies a stored run into the lab, and returns its expectations."""
    shutil.copytree(folder, lab.folder, dirs_exist_ok=True)
    return json.loads((folder / "expected.json").read_text())


def assert_close(found, expected, name=""):
    assert np.shape(found) == np.shape(expected), name
    np.testing.assert_allclose(found, expected, TOLERANCE, TOLERANCE, err_msg=name)


def assert_metrics(found, expected):
    """Later releases may report more."""
    for name, value in expected.items():
        close = pytest.approx(value, TOLERANCE, TOLERANCE) if isinstance(value, float) else value
        assert found[name] == close, name


def assert_printed(found, expected):
    """The last printed digit of a number may round the other way."""
    found, expected = (re.split(r"(-?\d+\.\d+)", "\n".join(x)) for x in (found, expected))
    assert found[::2] == expected[::2]
    for number, recorded in zip(found[1::2], expected[1::2], strict=True):
        digit = 10.0 ** -len(recorded.partition(".")[2])
        assert float(number) == pytest.approx(float(recorded), rel=TOLERANCE, abs=1.5 * digit)


@each(RUNS)
def test_a_run_evaluates_and_predicts(lab, folder):
    expected = unpack(lab, folder)
    assert_metrics(lab.evaluate(expected["opening"]), expected["evaluation"])
    for case in expected["predictions"]:
        lines = lab.predict(expected["opening"], *case["flags"])
        assert_printed([x.decode(errors="backslashreplace") for x in lines], case["lines"])


@each(RUNS)
def test_a_run_resumes(lab, folder):
    expected, stored_step = unpack(lab, folder)["resume"], lab.steps()[-1]
    log = lab.train(*expected["flags"]).log
    assert f"resuming from step {stored_step}\n" in log
    assert "batch layout" not in log

    with np.load(max(Path("run/checkpoints").glob("*.npz"))) as archive:
        arrays = dict(archive)
    identity = json.loads(arrays.pop("record.json"))["identity"]
    assert {key: identity[key] for key in expected["digests"]} == expected["digests"]
    recorded = np.load("expected.npy")
    assert arrays.keys() == set(recorded.dtype.names)
    for name, array in arrays.items():
        assert array.dtype == recorded[name].dtype, name
        assert_close(array, recorded[name], name)

    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    later = [line for line in lines if line["step"] > stored_step]
    for line, recorded_line in zip(later, expected["metrics"], strict=True):
        assert_metrics(line, recorded_line)


@each(EXPORTED)
def test_an_export_keeps_its_signatures(lab, folder):
    def specs(tensors):
        return {name: f"{x.dtype.name} {x.shape}" for name, x in tensors.items()}

    expected = unpack(lab, folder)
    model = tf.saved_model.load(str(lab.export(expected["opening"])))
    for name, recorded in expected["export"]["signatures"].items():
        function = model.signatures[name]
        assert specs(function.structured_input_signature[1]) == recorded["inputs"], name
        assert specs(function.structured_outputs) == recorded["outputs"], name
    if start := expected["export"].get("start"):
        found = model.signatures["start"](text=tf.constant([start["text"]]))
        for name in ("state", "log_probs"):
            assert_close(found[name][0], start[name], name)


@each(KERAS_FILES)
def test_a_keras_file_loads(folder):
    expected = json.loads((folder / "expected.json").read_text())
    with zipfile.ZipFile(folder / "model.keras") as archive:
        writer = json.loads(archive.read("metadata.json"))["keras_version"]
    if Version(keras.__version__) < Version(writer):
        pytest.skip("Keras cannot read its own layers from a later version's file")
    model = keras.saving.load_model(folder / "model.keras")
    assert {getattr(layers, name) for name in expected["layers"]} <= set(map(type, model.layers))
    outputs = model({name: np.int32(ids) for name, ids in expected["inputs"].items()})
    for name, recorded in expected["outputs"].items():
        assert_close(outputs[name], recorded, name)
    assert isinstance(model.optimizer, LazyAdam)
    assert_close(
        np.concatenate([np.ravel(x) for x in model.optimizer.variables]), expected["slots"]
    )
