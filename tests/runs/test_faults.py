"""Full disks, divergence, hostile files, and other processes at work in the same folder."""

import contextlib
import errno
import io
import json
import pickle
import resource
import zipfile
from unittest import mock

import numpy as np
import pytest
from lab import TEXT, assert_same, board

from tfseq.runs import checkpoint
from tfseq.runs.directory import RunDirectory
from tfseq.runs.migrate import supply_event_positions
from tfseq.runs.summaries import Summaries


@contextlib.contextmanager
def file_size_limit(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.slow
def test_a_full_disk_costs_nothing_that_was_saved(lab, shared):
    shared.train_bytes()
    (lab.folder / "run").rename("whole")
    lab.train_until(3)
    small = (lab.folder / "run/config.json").stat().st_size + 9
    for limit, place in ((small, "run/tensorboard/train"), (30_000, "step-00000006.npz")):
        with file_size_limit(limit):
            log = lab.train(status=1, log_steps=1).log
        assert f"{place}: File too large; what was saved before is whole" in log
        assert lab.steps() == [3] and not list(lab.folder.rglob("*partial"))
    with file_size_limit(30_000):
        assert "served: File too large" in lab.run("export", "--output=served", status=1).log
    assert not list((lab.folder / "served").iterdir())
    lab.train()
    assert_same(lab.weights(), lab.weights("whole"))


@pytest.mark.slow
def test_divergence_names_its_layer_and_keeps_the_last_good_checkpoint(lab):
    lab.extend_config('network["blown"] = {"class": "activation", "activation": "exp"}')
    settings = dict(network__blown__from="embed", network__hidden__from="blown", save_steps=1)
    settings.update(learning_rate_schedule=[1, 1, 1e6, 1, 1, 1], max_nonfinite_steps=3, replicas=2)
    log = lab.train(status=1, cleanup_old_models={"keep_last_n": 1}, **settings).log
    assert "step 4: the output of blown is not finite" in log
    assert log.endswith("run/checkpoints/step-00000002.npz\n") and lab.steps() == [2, 3, 4, 5]
    assert np.isfinite(lab.checkpoint()["state"]["hidden"]).all()


def test_a_gradient_that_is_not_finite_is_named(lab):
    lab.extend_config('network["root"] = {"class": "activation", "activation": "sqrt"}')
    settings = dict(network__root__from="embed", network__hidden__from="root", dev=None)
    log = lab.train(num_steps=1, network__embed__forward_weights_init=0, **settings).log
    assert "step 1: the gradient of embed/b is not finite" in log


def test_files_that_tfseq_did_not_write_stay(lab):
    names = ["notes", ".lock", "checkpoints/step-1.npz", "checkpoints/step-00000001.npz.bak"]
    names += ["tensorboard/train/events.out.tfevents.1.other"]
    lab.write("run/metrics.jsonl", "mine")
    assert "that tfseq did not write" in lab.refusal("train")
    (lab.folder / "run/metrics.jsonl").unlink()
    lab.train_until(1, dev=None)
    for name in names:
        lab.write(f"run/{name}", "mine")
    lab.train(cleanup_old_models={"keep_last_n": 1}, dev=None)
    assert lab.steps() == [6]
    assert {(lab.folder / "run" / name).read_text() for name in names} == {"mine"}


def test_a_read_error_is_not_taken_for_damage(tmp_path):
    failing = mock.patch(
        "tfseq.runs.checkpoint.ZipFile", side_effect=OSError(errno.EIO, "I/O error")
    )
    with failing, pytest.raises(OSError, match="I/O error"):
        checkpoint.read_checkpoint(tmp_path)


def test_a_flipped_bit_anywhere_is_damage_or_harmless(tmp_path):
    path, weights = tmp_path / "step.npz", np.arange(3000.0)
    checkpoint.write_checkpoint(path, {}, {"weights": {"w": weights}})
    whole, outcomes = path.read_bytes(), set()
    for place in (*range(350), *range(len(whole) - 200, len(whole))):
        data = bytearray(whole)
        data[place] ^= 1 << place % 8
        path.write_bytes(data)
        try:
            found = checkpoint.read_checkpoint(path).groups["weights"]["w"]
            outcomes.add(np.array_equal(found, weights))
        except checkpoint.DamagedCheckpoint:
            outcomes.add("damaged")
    assert outcomes == {True, "damaged"}


def test_a_reader_follows_a_trainer_that_prunes_under_it(lab):
    run, read = RunDirectory(lab.folder), checkpoint.read_checkpoint
    run.checkpoint(1).parent.mkdir()
    checkpoint.write_checkpoint(run.checkpoint(1), {"step": 1}, {})

    def overtaken(path, groups):
        if path == run.checkpoint(1):
            checkpoint.write_checkpoint(run.checkpoint(2), {}, {"weights": {"w": np.arange(3)}})
            path.unlink()
        return read(path, groups)

    with mock.patch.object(checkpoint, "read_checkpoint", overtaken):
        found = checkpoint.read_latest(run)
    run.checkpoint(2).unlink()
    assert np.asarray(found.groups["weights"]["w"]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("recorded", [True, False])
def test_later_events_are_cut_off_with_and_without_their_positions(lab, recorded):
    (lab.folder / "run").mkdir()
    run = RunDirectory(lab.folder / "run")
    with contextlib.closing(Summaries(run, 0, None)) as summaries:
        summaries.scalars("train", 1, {"score": 1.0})
        log, events = summaries.positions()
        for split in ("train", "dev"):
            summaries.scalars(split, 2, {"score": 2.0})
    record = {"progress": {"step": 1, "event_positions": events if recorded else None}}
    supply_event_positions(record, run.event_files())
    Summaries(run, log, record["progress"]["event_positions"]).close()
    assert board(lab, "train", "score") == [(1, 1.0)] and not lab.metrics("dev")
    assert not any(b"score" in path.read_bytes() for path in run.tensorboard.glob("dev/*"))


class Payload:
    def __reduce__(self):
        return open, ("ran", "w")


def test_nothing_but_a_config_file_runs_code(lab, shared):
    code = "__import__('pathlib').Path('ran').touch()"
    shared.train_bytes()
    stored = json.loads((lab.folder / "run/config.json").read_text())
    stored["network"]["embed"]["forward_weights_init"] = f"constant({code})"
    lab.copy("run", "hostile")
    lab.write("hostile/config.json", json.dumps(stored))
    assert "forward_weights_init" in lab.refusal("predict", "--model=hostile")

    pickled = io.BytesIO()
    np.save(pickled, np.array([Payload()]), allow_pickle=True)
    with (
        zipfile.ZipFile(RunDirectory(lab.folder / "run").checkpoint(6)) as good,
        zipfile.ZipFile("bad.npz", "w") as bad,
    ):
        for name in good.namelist():
            bad.writestr(name, pickled.getvalue() if "output/b" in name else good.read(name))
    assert "not plain numbers" in lab.refusal("predict", "--checkpoint=bad.npz")
    lab.write("run/vocabularies.json", pickle.dumps(Payload()))
    assert "cannot be read" in lab.refusal("predict", "--model=run")

    with zipfile.ZipFile("slip.zip", "w") as archive:
        archive.writestr("../ran", TEXT[:3000])
    assert "2,699 targets" in lab.train("--dry_run", train__path="slip.zip").log
    assert not (lab.folder / "ran").exists() and not (lab.folder.parent / "ran").exists()


@pytest.mark.parametrize("name", ["vocabularies.json", "preprocessor.json"])
def test_the_training_command_restores_a_damaged_preprocessor(lab, shared, name):
    shared.train_bytes()
    path = lab.folder / "run" / name
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    assert f"{name}: cannot be read" in lab.refusal("predict")
    lab.train()
    assert path.read_bytes() == whole
