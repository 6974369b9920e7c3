"""Runs the commands inside the test process, on tiny configs and data."""

import dataclasses
import json
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from pydoc_data import topics
from unittest import mock

import numpy as np
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from tfseq.cli import configs, evaluate, export, predict, serve, train
from tfseq.runs.checkpoint import read_latest
from tfseq.runs.directory import RunDirectory
from tfseq.training.trainer import Trainer

ROOT = Path(__file__).resolve().parents[2]
TEXT = topics.topics["types"].encode("ascii", "ignore")
COMMANDS = {
    "train": train,
    "eval": evaluate,
    "predict": predict,
    "export": export,
    "serve": serve,
    "configs": configs,
}

BYTE_CONFIG = """
model = "run"
dropout = config.float("dropout", 0.0)
corpus = {"class": "ByteCorpus", "path": "text.txt", "seq_len": config.int("seq_len", 11)}
train, dev = {**corpus, "subset": "training"}, {**corpus, "subset": "validation"}
max_seqs = 5
network = {
    "embed": {"class": "linear", "n_out": 6, "embedding_dropout": dropout},
    "hidden": {
        "class": "rec", "from": "embed", "unit": "rhn", "n_out": 9, "dropout": dropout,
        "unit_opts": {"depth": 2, "dropout": dropout}, "initial_state": "keep_over_epoch",
    },
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
optimizer, learning_rate, num_steps = {"class": "adam", "epsilon": 1e-4}, 0.01, 6
"""


@dataclasses.dataclass
class Result:
    status: int
    out: bytes
    screen: str  # Standard error, as the user sees it.

    @property
    def log(self):
        """Has each message on one line, since a scratch folder's path moves the line breaks."""
        return re.sub(r"\n {4}(?=\S)", " ", self.screen)

    def wide_lines(self):
        """Returns the lines of over 100 columns, but for those that hold only a path."""
        lines = (self.screen + self.out.decode(errors="replace")).splitlines()
        return [line for line in lines if len(line) > 100 and len(line.split()) > 1]


class Lab:
    """Keyword arguments are settings, with `__` for a dot."""

    def __init__(self, folder, capture):
        self.folder, self._capture = folder, capture
        self.write("config.py", BYTE_CONFIG)
        self.write("text.txt", TEXT[:3000])

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def extend_config(self, lines):
        self.write("config.py", (self.folder / "config.py").read_text() + lines + "\n")

    def run(self, command, *flags, status=0, **settings):
        flags = [str(flag) for flag in flags]
        if command != "configs" and not any(x.startswith(("--config", "--model")) for x in flags):
            flags.append("--config=config.py")
        flags += [f"--set={key.replace('__', '.')}={value!r}" for key, value in settings.items()]
        self._capture.readouterr()
        found = COMMANDS[command].main(flags)
        out, log = self._capture.readouterr()
        assert found == status, log.decode()
        return Result(found, out, log.decode())

    def train(self, *flags, **settings):
        return self.run("train", *flags, **settings)

    def train_until(self, step, *flags, kill=False, **settings):
        """Sends SIGTERM during update `step`, or with `kill` ends there without saving."""
        update = Trainer.update

        def disturbed(trainer):
            result = update(trainer)
            if trainer.progress.step == step:
                if kill:
                    raise KeyboardInterrupt
                os.kill(os.getpid(), signal.SIGTERM)
            return result

        with mock.patch.object(Trainer, "update", disturbed):
            return self.train(*flags, status=130 if kill else 143, **settings)

    def train_and_copy(self, step, target, **settings):
        """Trains to the end, and copies the run to `target` as a kill after `step` would leave it.

        The settings must make it save at that step.
        """
        update = Trainer.update

        def copying(trainer):
            if trainer.progress.step == step:
                self.copy(settings.get("model", "run"), target)
            return update(trainer)

        with mock.patch.object(Trainer, "update", copying):
            return self.train(**settings)

    def evaluate(self, *flags, **settings):
        return json.loads(self.run("eval", *flags, **settings).out)

    def predict(self, *flags, **settings):
        return self.run("predict", *flags, **settings).out.split(b"\n")[:-1]

    def export(self, *flags, **settings):
        return Path(self.run("export", "--output=served", *flags, **settings).out.decode().strip())

    def serve(self, export, *requests):
        """Answers (signature, inputs) pairs through the C++ loader, in a process of its own."""
        command = [sys.executable, ROOT / "tests/support/serve.py", export]
        return pickle.loads(subprocess.check_output(command, input=pickle.dumps(requests)))

    def copy(self, source, target):
        shutil.copytree(self.folder / source, self.folder / target)

    def refusal(self, command, *flags, **settings):
        """Returns the one line with which a command rejects its input."""
        result = self.run(command, *flags, status=2, **settings)
        assert "Traceback" not in result.log and not result.out
        return result.log.splitlines()[-1]

    def checkpoint(self, model="run"):
        """Returns the last checkpoint's arrays, by group and name."""
        groups = read_latest(RunDirectory(self.folder / model)).groups
        return {group: {k: np.asarray(v) for k, v in groups[group].items()} for group in groups}

    def record(self, model="run"):
        return read_latest(RunDirectory(self.folder / model), ()).record

    def weights(self, model="run"):
        return self.checkpoint(model)["weights"]

    def steps(self, model="run"):
        return RunDirectory(self.folder / model).checkpoint_steps()

    def metrics(self, split, model="run"):
        lines = map(json.loads, (self.folder / model / "metrics.jsonl").read_text().splitlines())
        return [line for line in lines if line["split"] == split]


def board(lab, split, tag, model="run"):
    events = EventAccumulator(str(lab.folder / model / "tensorboard" / split), {"tensors": 0})
    return [(e.step, make_ndarray(e.tensor_proto).item()) for e in events.Reload().Tensors(tag)]


def assert_same(first, second, tolerance=0):
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(first[name], second[name], 0, tolerance, err_msg=name)
