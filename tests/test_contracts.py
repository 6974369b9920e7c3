"""What every layer, cell and task must keep to. A new one joins a config in cases/."""

import runpy
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same
from tiny import CASES, write_case

from tfseq.config.loader import load_config
from tfseq.config.overrides import Override
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.export import verify
from tfseq.layers.base import LAYERS
from tfseq.layers.cell import CELLS
from tfseq.sources.base import SOURCES
from tfseq.structs import Batch
from tfseq.tasks.base import TASKS
from tfseq.training.steps import Steps


def classes_in(network):
    for entry in network.values():
        yield LAYERS.get(entry["class"], "")
        if isinstance(unit := entry.get("unit", "lstm"), dict):
            yield from classes_in(unit)
        elif entry["class"] in ("rec", "rnn_cell"):
            yield CELLS.get(unit, "")


def test_no_layer_cell_or_task_is_left_out():
    covered = set()
    for task, path in CASES.items():
        config = runpy.run_path(path, {"config": mock.Mock()})
        assert SOURCES.get(config["train"]["class"], "").task == task
        covered |= {TASKS.get(task, ""), *classes_in(config["network"])}
    known = {r.get(name, "") for r in (LAYERS, CELLS, TASKS) for name in r.names()}
    assert {cls for cls in known - covered if cls.__module__.startswith("tfseq.")} == set()


@pytest.fixture(params=CASES)
def lab(lab, request):
    write_case(lab.folder, request.param)
    return lab


def reshaped(batch, source, rows, extra, rng):
    """Takes some rows, and pads them by `extra` steps of arbitrary ids."""
    lengths, values = {key: sizes[rows] for key, sizes in batch.lengths.items()}, {}
    for key, time in source.time_axes.items():
        values[key] = ids = batch.values[key][rows]
        if time:
            steps = np.arange(max(1, lengths[key].max()) + extra)
            ids = ids[:, np.minimum(steps, ids.shape[1] - 1)]
            padding = steps >= lengths[key][:, None]
            ids[padding] = rng.integers(batch.values[key].max() + 1, size=ids[padding].shape)
            values[key] = ids
    steps = np.arange(values["data"].shape[1])
    return Batch(values, lengths, batch.reset[rows][:, np.minimum(steps, batch.reset.shape[1] - 1)])


def test_padding_and_other_rows_change_nothing(lab):
    experiment = Experiment(load_config("config.py", [Override("dropout", "0")]))
    task, rng = experiment.task(experiment.vocabularies()), np.random.default_rng(0)
    for weight in task.network.parameters().values():  # A bias of zero would hide leaks.
        weight.assign(rng.normal(0, 0.5, weight.shape))
    steps = Steps(task, experiment.strategy, experiment.settings)
    batches = experiment.dataset("dev", task.vocabularies)
    batch = max(batches, key=lambda batch: len(set(batch.lengths["data"])))
    rows, scales = np.arange(len(batch.reset)), dict.fromkeys(task.targets, np.float32(1))
    assert len(set(batch.lengths["data"])) > 1

    def run(rows, extra):
        part = reshaped(batch, task.source, rows, extra, rng)
        found = steps.backward(part, task.initial_state(len(rows)), np.int64(0), scales)
        gradients, _, sums, _ = found[0]
        return {k: tf.convert_to_tensor(x).numpy() for k, x in (gradients | sums).items()}

    alone = [run(rows[n : n + 1], 0) for n in rows]
    assert_same(run(rows, 3), {key: sum(part[key] for part in alone) for key in alone[0]}, 1e-4)


def test_replicas_resume_and_export(lab):
    lab.train(model="whole", dev=None)
    whole = lab.checkpoint("whole")

    lab.train_until(2, dev=None)
    lab.copy("run", "three")
    assert "resuming from step 2" in lab.train(dev=None).log
    for group, arrays in lab.checkpoint().items():
        assert_same(arrays, whole[group])

    lab.train(model="three", replicas=3, dev=None)
    for group in whole.keys() & {"weights", "averaged", "state"}:
        assert_same(lab.checkpoint("three")[group], whole[group], 1e-5)
    lines = [lab.metrics("train", model)[-1] for model in ("three", "whole")]
    for name in lines[1].keys() - {"split", "tokens_per_second"}:
        assert lines[0][name] == pytest.approx(lines[1][name], rel=1e-3)

    with mock.patch("tfseq.jobs.export.verify", wraps=verify) as verified:
        export = lab.export()
    task, texts = verified.call_args.args[0], ["an old <mask> sees Rex far home .", "", "né <mask>"]
    examples = task.example_requests()
    assert examples.keys() == task.signatures().keys()
    *answers, together, alone = lab.serve(
        export, *examples.items(), *(("serving_default", {"text": x}) for x in (texts, texts[2:]))
    )
    for (signature, inputs), answer in zip(examples.items(), answers, strict=True):
        expected = task.signatures()[signature](**{k: tf.constant(v) for k, v in inputs.items()})
        assert len({len(x) for x in (*inputs.values(), *answer.values())}) == 1  # REST's rows.
        for name, found in answer.items():
            assert_close(found, expected[name].numpy())
            if found.dtype == object and not name.endswith("_bytes"):  # It has to fit in JSON.
                assert all(x == x.decode(errors="replace").encode() for x in found.ravel())
    for name, rows in together.items():
        assert_close(rows[2:, : alone[name].shape[1]] if rows.ndim > 1 else rows[2:], alone[name])


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert found.ravel().tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-4)
