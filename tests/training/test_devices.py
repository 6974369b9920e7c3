"""What can be shown on a CPU of GPUs, clusters and other systems."""

import errno
import os
import re
import subprocess
import sys
from unittest import mock

import keras
import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT, assert_same, board
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams import metadata
from tiny import SHIPPED, write_case

from tfseq.layers import Linear, Rec, WordEncoder
from tfseq.training import distribute
from tfseq.training.cluster import Workers


def test_a_gpu_that_tensorflow_cannot_use_is_named(lab, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(distribute, "_has_nvidia_gpu", lambda: True)
    monkeypatch.setattr(tf.config, "list_physical_devices", {"GPU": [], "CPU": [mock.Mock()]}.get)
    monkeypatch.setattr(distribute, "_configure_cpus", lambda count: None)
    assert "pip install '.[gpu]'" in lab.train("--dry_run").log
    assert "NVIDIA" not in lab.train("--dry_run", device="cpu").log


@pytest.mark.parametrize("own, calls", [({}, 2), ({"TF_FORCE_GPU_ALLOW_GROWTH": "false"}, 0)])
def test_memory_grows_unless_the_user_has_chosen(own, calls):
    with (
        mock.patch.dict(os.environ, own),
        mock.patch.object(tf.config.experimental, "set_memory_growth") as grow,
    ):
        distribute._let_memory_grow(["first", "second"])
    assert grow.call_count == calls


@pytest.mark.slow
def test_workers_that_differ_go_on_from_the_chiefs_weights(lab):
    lab.train(model="calm", save_steps=2)

    def drifted(workers, checksum):
        before = checksum()
        weight = checksum.__self__.task.network.parameters()["output/b"]
        weight.assign(weight + 1)
        return checksum() != before

    with mock.patch.object(Workers, "differ", drifted):
        assert lab.train(save_steps=2).log.count("drifted apart") == 3
    assert_same(lab.weights(), lab.weights("calm"))


@pytest.mark.slow
def test_a_file_system_without_locks(lab):
    with mock.patch("fcntl.flock", side_effect=OSError(errno.ENOSYS, "Function not implemented")):
        log = lab.train(cache_dir="cache").log
        assert lab.export().exists()
    assert "run is on a file system without locks" in log and "cache is on a" in log


def test_windows_is_pointed_to_wsl():
    code = "import sys; sys.modules.update(fcntl=None, pwd=None, resource=None)\n"
    code += "from tfseq.cli.train import main; sys.platform = 'win32'\n"
    code += f"sys.exit(main(['--config', {str(ROOT / 'configs/rhn_small.py')!r}]))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1 and "WSL" in done.stderr and done.stderr.count("\n") == 1


@pytest.mark.parametrize("status, requeued", [(0, False), (1, False), (143, True)])
def test_the_slurm_script_requeues_only_at_the_time_limit(lab, status, requeued):
    [script] = re.findall(r"```bash\n(.*?)```", (ROOT / "docs/devices.md").read_text(), re.S)
    stand_ins = {
        "scontrol": '[ "$1" = show ] && printf "a\\nb\\n" || echo "$@"',
        "srun": 'while [ "${1:0:1}" = - ]; do shift; done; SLURM_PROCID=1 "$@"',
        "tfseq-train": f'echo "$TF_CONFIG" > cluster; exit {status}',
    }
    for name, code in stand_ins.items():
        lab.write(f"bin/{name}", f"#!/bin/bash\n{code}\n").chmod(0o755)
    env = {"PATH": f"{lab.folder}/bin:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    done = subprocess.run(["bash", "-c", script], env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, "requeue 7\n" * requeued)
    assert '["a:23456","b:23456"]' in (lab.folder / "cluster").read_text()


@pytest.mark.parametrize("kernel", ["auto", "portable"])
def test_keras_can_compile_a_rec_with_any_kernel(kernel):
    model = keras.Sequential([keras.Input((None, 2)), Rec(32, kernel=kernel)])
    model.compile("sgd", "mse", jit_compile=True)
    assert model.train_on_batch(np.ones((2, 3, 2)), np.ones((2, 3, 32))) > 0
    assert not WordEncoder(4).supports_jit


def test_a_frozen_linear_stays_frozen(tmp_path):
    keras.Sequential([keras.Input((2,)), Linear(3, trainable=False)]).save(tmp_path / "a.keras")
    assert not keras.saving.load_model(tmp_path / "a.keras").trainable_weights


@pytest.mark.slow
@pytest.mark.parametrize("case", SHIPPED)
@pytest.mark.grappler
def test_transformers_in_bfloat16_follow_float32(lab, case):
    write_case(lab.folder, case)
    lab.train(model="full")  # Without dev, it would hold out some of the training data.
    lab.train(mixed_precision=True)
    found, full = ([x["score"] for x in lab.metrics("train", m)] for m in ("run", "full"))
    assert found != full and found == pytest.approx(full, rel=0.02)
    assert {weight.dtype for weight in lab.weights().values()} == {np.dtype("float32")}


def test_the_hparams_page_gets_the_settings_and_the_best_metrics(lab):
    lab.train(eval_steps=2, learning_rate_schedule=[1, 1, 500])
    events = EventAccumulator(str(lab.folder / "run/tensorboard/best")).Reload()
    content = events.PluginTagToContent("hparams")[metadata.SESSION_START_INFO_TAG]
    values = metadata.parse_session_start_info_plugin_data(content).hparams
    assert values["network"].string_value.startswith("#")
    assert "adam" in values["optimizer"].string_value
    assert not any("." in key for key in values)
    assert {"eval_steps", "random_seed"} <= set(values)
    assert not {"model", "kernel", "gradient_noise", "log_verbosity"} & set(values)
    assert "best/dev/count" not in events.Tags()["tensors"]
    scores = [line["score"] for line in lab.metrics("dev")]
    assert board(lab, "best", "best/dev/score")[-1][1] == pytest.approx(min(scores))
    assert scores[-1] > 2 * min(scores)
