"""What every layer, cell, loss and task must keep to. A new one joins a config in cases/."""

import numpy as np
import pytest
import tensorflow as tf
from lab import assert_same
from shared_runs import CASE_SETTINGS
from suites import slow_except
from tiny import CASES, write_case

from tfseq.config.loader import load_config
from tfseq.config.overrides import Override
from tfseq.core.structs import Batch
from tfseq.jobs.experiment import Experiment
from tfseq.layers.base import LAYERS
from tfseq.layers.cell import CELLS
from tfseq.losses.base import LOSSES
from tfseq.tasks.base import TASKS
from tfseq.training.steps import Steps


def test_no_layer_cell_loss_or_task_is_left_out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    covered = set()
    for case in CASES:
        write_case(tmp_path, case)
        experiment = Experiment(load_config(str(tmp_path / "config.py")))
        covered.add(experiment.task_class)
        for node in experiment.nodes:
            covered |= {node.cls, node.term and type(node.term.loss)}
            if node.kind in ("rec", "rnn_cell"):
                covered.add(CELLS.get(node.options.get("unit", "lstm"), ""))
    known = {r.get(name, "") for r in (LAYERS, CELLS, LOSSES, TASKS) for name in r.names()}
    assert {cls for cls in known - covered if cls.__module__.startswith("tfseq.")} == set()


def reshaped(batch, fields, rows, extra, rng):
    """Takes some rows, and pads them by `extra` steps of arbitrary values."""
    lengths, values = {key: sizes[rows] for key, sizes in batch.lengths.items()}, {}
    for key, field in fields.items():
        values[key] = ids = batch.values[key][rows]
        if field.time:
            steps = np.arange(max(1, lengths[key].max()) + extra)
            ids = ids[:, np.minimum(steps, ids.shape[1] - 1)]
            padding = steps >= lengths[key][:, None]
            ids[padding] = rng.integers(int(batch.values[key].max()) + 1, size=ids[padding].shape)
            values[key] = ids
    steps = np.arange(values["data"].shape[1])
    resets = {k: x[rows][:, np.minimum(steps, x.shape[1] - 1)] for k, x in batch.reset.items()}
    return Batch(values, lengths, resets)


@pytest.mark.parametrize("case", CASES)
def test_padding_and_other_rows_change_nothing(lab, case):
    write_case(lab.folder, case)
    experiment = Experiment(load_config("config.py", [Override("dropout", "0")]))
    task, rng = experiment.build_task(experiment.fit_preprocessor()), np.random.default_rng(0)
    for weight in task.network.parameters().values():  # A bias of zero would hide leaks.
        weight.assign(rng.normal(0, 0.5, weight.shape))
    steps = Steps(task, experiment.strategy, experiment.settings)
    batches = experiment.data.open("dev", task.preprocessor)
    batch = max(batches, key=lambda batch: len(set(batch.lengths["data"])))
    network, rows = task.network, np.arange(len(batch.lengths["data"]))
    scales = dict.fromkeys(network.objective.terms, np.float32(1))
    assert len(set(batch.lengths["data"])) > 1

    def run(rows, extra):
        part = reshaped(batch, network.data, rows, extra, rng)
        found = steps.backward(part, network.zero_state(len(rows)), np.int64(0), scales)
        gradients, _, sums, _ = found[0]
        return {k: tf.convert_to_tensor(x).numpy() for k, x in (gradients | sums).items()}

    if network.objective.loss.compares_rows:  # Its rows are meant to depend on each other.
        assert_same(run(rows, 3), run(rows, 0), 1e-4)
        return
    alone = [run(rows[n : n + 1], 0) for n in rows]
    assert_same(run(rows, 3), {key: sum(part[key] for part in alone) for key in alone[0]}, 1e-4)


@pytest.mark.parametrize("case", slow_except(CASES, "generic"))
def test_a_stopped_run_resumes_exactly(lab, shared, case):
    shared.train(case)
    assert "resuming from step 2" in lab.train(model="stopped", **CASE_SETTINGS).log
    whole = lab.checkpoint()
    for group, arrays in lab.checkpoint("stopped").items():
        assert_same(arrays, whole[group])
    assert lab.record("stopped")["progress"]["callbacks"] == lab.record()["progress"]["callbacks"]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_a_stopped_run_goes_on_with_three_replicas(lab, shared, case):
    shared.train(case)
    assert "resuming from step 2" in lab.train(model="stopped", replicas=3, **CASE_SETTINGS).log
    whole = lab.checkpoint()
    for group in whole.keys() & {"weights", "averaged", "state"}:
        assert_same(lab.checkpoint("stopped")[group], whole[group], 1e-5)
    three_replicas = lab.metrics("train", "stopped")[-1]
    one_replica = lab.metrics("train")[-1]
    timings = {"tokens_per_second", "input_seconds", "network_seconds"}
    for name in one_replica.keys() - {"split", *timings}:
        assert three_replicas[name] == pytest.approx(one_replica[name], rel=1e-3)


@pytest.mark.parametrize("case", slow_except(CASES, "generic", "masked_words"))
def test_the_export_answers_as_the_model_does(lab, shared, case):
    export = shared.export(case)
    path = export.path
    assert b"CustomGradient" not in (path / "saved_model.pb").read_bytes()  # Loading would warn.
    examples = export.requests
    assert examples.keys() == export.answers.keys()
    several = examples["serving_default"]
    if "text" in several:
        texts = np.array([b"an old <mask> sees Rex far home .", b"", b"a <mask>"], object)
        several = dict.fromkeys(several, texts)
    last = {name: x[2:] for name, x in several.items()}
    *answers, together, alone = lab.serve(
        path, *examples.items(), *(("serving_default", x) for x in (several, last))
    )
    for (signature, inputs), answer in zip(examples.items(), answers, strict=True):
        assert len({len(x) for x in (*inputs.values(), *answer.values())}) == 1  # REST's rows.
        for name, found in answer.items():
            expected = export.answers[signature][name]
            if expected.dtype.kind == "f":
                expected = np.maximum(expected, -1e30)
            assert_close(found, expected)
            if found.dtype == object and not name.endswith("_bytes"):  # It has to fit in JSON.
                assert all(x == x.decode(errors="replace").encode() for x in found.ravel())
    for name, rows in together.items():
        assert_close(rows[2:, : alone[name].shape[1]] if rows.ndim > 1 else rows[2:], alone[name])
    if "step" in examples and not export.vocabulary_is_lossless:
        assert_a_sentence_scores_the_same_in_every_way(lab, tf.saved_model.load(path).signatures)


def assert_a_sentence_scores_the_same_in_every_way(lab, served):
    words = "an old cat sees Rex far home . a dog runs".split()
    lab.write("one.txt", " ".join(words) + "\n")
    symbols = served["symbols"](ids=tf.range(14))["symbol_bytes"].numpy().tolist()
    out, by_steps = served["start"](text=tf.constant([""])), []
    for word in [*words, "<eos>"]:
        by_steps.append(float(out["log_probs"][0, symbols.index(word.encode())]))
        out = served["step"](text=tf.constant([word]), state=out["state"])
    whole = served["serving_default"](text=tf.constant([" ".join(words)]))["log_prob"]
    assert float(whole[0]) == pytest.approx(sum(by_steps), rel=1e-5)

    log_p = np.array(by_steps)
    focal = "focal" in lab.record()["identity"]["network"]["output"].values()
    expected = np.mean(-log_p * (1 - np.exp(log_p) if focal else 1))
    for seq_len in (2, 50):
        found = lab.evaluate("--data=one.txt", dev__seq_len=seq_len)
        assert found["score"] == pytest.approx(expected, rel=1e-5)


def assert_close(found, expected):
    assert found.shape == expected.shape
    assert found.ravel().tolist() == pytest.approx(expected.ravel().tolist(), abs=1e-4)
