"""What a release wrote still gives the same results.

Never regenerate a folder here. Add a new one, with tools/pin-runs.
"""

import json
import re
import shutil
import zipfile
from decimal import Decimal
from pathlib import Path
from pydoc_data import topics

import keras
import numpy as np
import pytest
import tensorflow as tf
from packaging.version import Version

from tfseq import LazyAdam, layers
from tfseq.jobs import trained_task
from tfseq.runs.directory import FORMAT_VERSION
from tfseq.sources.base import SOURCES
from tfseq.tasks.base import TASKS
from tfseq.training.trainer import Trainer

HERE = Path(__file__).resolve().parent
RUNS = sorted(path.parent for path in HERE.glob("*/*/config.py"))
KERAS_FILES = sorted(path.parent for path in HERE.glob("*/*/model.keras"))
TOLERANCE = 1e-5
FOLDER = "<folder>"  # In a stored run's paths, the folder that it was trained in.
NUMBER = r"(-?\d+\.\d+(?:e[-+]\d+)?)"
# These are evaluated and predicted in the quick suite. All else is slow.
QUICK = {
    "1-classifier",
    "0.3.0-arrays_float_targets",
    "0.3.0-pretrained_classifier",
    "0.3.0-several_labels_in_refit",
    "0.3.0-subwords_own_cell",
    "0.3.0-tagger_spans",
}


def read_json(path):
    return json.loads(path.read_text())


def runs_with(part):
    return [folder for folder in RUNS if part in read_json(folder / "expected.json")]


def each(folders, quick=()):
    cases = []
    for folder in folders:
        name = "-".join(folder.parts[-2:])
        marks = [] if name in quick else [pytest.mark.slow]
        cases.append(pytest.param(folder, id=name, marks=marks))
    return pytest.mark.parametrize("folder", cases)


@pytest.fixture
def expected(lab, folder, monkeypatch):
    """Copies a stored run into the lab, and returns its expectations."""
    shutil.copytree(folder, lab.folder, dirs_exist_ok=True)
    for path in (lab.folder / "run").glob("*.json"):
        path.write_text(path.read_text().replace(FOLDER, str(lab.folder)))
    if (folder / "help_topics.json").exists():
        monkeypatch.setattr(topics, "topics", read_json(folder / "help_topics.json"))
        # The cache would take this text for the real one, which other tests read.
        monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder / "cache"))
    return read_json(folder / "expected.json")


@pytest.fixture
def opened_once(monkeypatch):
    """Lets a test's later commands use the network that its first one built and traced."""
    build = trained_task.open_task
    built = []

    def open_task(*arguments, **options):
        if not built:
            built.append(build(*arguments, **options))
        return built[0]

    monkeypatch.setattr(trained_task, "open_task", open_task)


def assert_close(found, expected, name=""):
    assert np.shape(found) == np.shape(expected), name
    np.testing.assert_allclose(found, expected, TOLERANCE, TOLERANCE, err_msg=name)


def assert_metrics(found, expected):
    """Later releases may report more."""
    for name, value in expected.items():
        close = pytest.approx(value, TOLERANCE, TOLERANCE) if isinstance(value, float) else value
        assert found[name] == close, name


def assert_printed(lines, recorded_lines):
    """The last printed digit of a number may round the other way."""
    parts = re.split(NUMBER, "\n".join(lines))
    recorded_parts = re.split(NUMBER, "\n".join(recorded_lines))
    assert parts[::2] == recorded_parts[::2]
    for number, recorded in zip(parts[1::2], recorded_parts[1::2], strict=True):
        last_digit = 10.0 ** Decimal(recorded).as_tuple().exponent
        margin = max(TOLERANCE, 1.5 * last_digit)
        assert float(number) == pytest.approx(float(recorded), rel=TOLERANCE, abs=margin)


def without_new_fields(line, recorded_line):
    """Later releases may add fields to a JSON object, at any depth."""

    def kept(value, recorded):
        if isinstance(value, dict):
            return {name: kept(value[name], recorded[name]) for name in recorded}
        if isinstance(value, list):
            return [kept(*pair) for pair in zip(value, recorded, strict=True)]
        return value

    return json.dumps(kept(json.loads(line), json.loads(recorded_line)), ensure_ascii=False)


def arrays_and_progress(path):
    """Reads a checkpoint with NumPy alone, together with any file of its frozen weights."""
    with np.load(path) as archive:
        arrays = dict(archive)
    record = json.loads(arrays.pop("record.json"))
    if "frozen" in record:
        with np.load(Path(path).with_name(record["frozen"])) as archive:
            arrays |= {name: archive[name] for name in archive if name != "record.json"}
    return arrays, record["progress"]


def built_in(registry):
    classes = {registry.get(name, "class") for name in registry.names()}
    return {cls for cls in classes if cls.__module__.startswith("tfseq.")}


def test_every_source_and_task_has_a_run():
    sources = set()
    tasks = set()
    for folder in RUNS:
        settings = read_json(folder / "run/config.json")
        sources.add(SOURCES.get(settings["train"]["class"], "train.class"))
        if (folder / "run/task.json").exists():
            tasks.add(TASKS.get(read_json(folder / "run/task.json")["task"], "task"))
    assert not built_in(SOURCES) - sources, "store a run of these with tools/pin-runs"
    assert not built_in(TASKS) - tasks, "store a run of these with tools/pin-runs"


@each(RUNS, QUICK)
def test_a_run_evaluates_and_predicts(lab, expected, opened_once):
    if "evaluation" in expected:
        data = expected["evaluation"]["split"]
        assert_metrics(lab.evaluate(expected["opening"], f"--data={data}"), expected["evaluation"])
    for case in expected["predictions"]:
        lines = lab.predict(expected["opening"], *case["flags"])
        lines = [x.decode(errors="backslashreplace") for x in lines]
        if "--jsonl" in case["flags"]:
            lines = [without_new_fields(*pair) for pair in zip(lines, case["lines"], strict=True)]
        assert_printed(lines, case["lines"])


@each(runs_with("resume"), quick={"1-classifier_held_out"})
def test_a_run_resumes_from_its_weights_optimizer_and_position(lab, expected, monkeypatch):
    stored_step = lab.steps()[-1]
    stored, stored_progress = arrays_and_progress(f"run/checkpoints/step-{stored_step:08d}.npz")
    stored_metrics = Path("run/metrics.jsonl").read_text()
    restore = Trainer.restore

    def restore_and_save(trainer, checkpoint):
        restore(trainer, checkpoint)
        trainer.save(lab.folder / "restored.npz", {})

    monkeypatch.setattr(Trainer, "restore", restore_and_save)
    log = lab.train(*expected["resume"]["flags"]).log
    assert f"resuming from step {stored_step}\n" in log
    assert "batch layout" not in log

    restored, progress = arrays_and_progress("restored.npz")
    np.testing.assert_equal(restored, stored)
    for name in ("step", "epoch", "index", "best_steps"):
        assert progress[name] == stored_progress[name], name

    assert lab.steps()[-1] > stored_step
    assert Path("run/metrics.jsonl").read_text().startswith(stored_metrics)
    assert read_json(Path("run/tfseq.json"))["format_version"] == FORMAT_VERSION


@each(runs_with("export"))
def test_an_export_keeps_its_signatures(lab, expected):
    def specs(tensors):
        return {name: f"{x.dtype.name} {x.shape}" for name, x in tensors.items()}

    model = tf.saved_model.load(str(lab.export(expected["opening"])))
    for name, recorded in expected["export"]["signatures"].items():
        function = model.signatures[name]
        assert specs(function.structured_input_signature[1]) == recorded["inputs"], name
        assert specs(function.structured_outputs).items() >= recorded["outputs"].items(), name
    if start := expected["export"].get("start"):
        found = model.signatures["start"](text=tf.constant([start["text"]]))
        for name in ("state", "log_probs"):
            assert_close(found[name][0], start[name], name)


@each(KERAS_FILES, quick={"1-plain_keras"})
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
