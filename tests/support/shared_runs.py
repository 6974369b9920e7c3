"""Trains and exports each tiny model once for all tests, since tracing is most of their cost."""

import dataclasses
import fcntl
import pickle
import shutil
from pathlib import Path
from unittest import mock

import pytest
import tensorflow as tf
from lab import Lab
from tiny import write_case

from tfseq.serving.export import export

CASE_SETTINGS = {"dev": None, "save_steps": 2}
_RUN_FLAGS = ("--model=run", "--config=config.py")  # A case may define classes of its own.


@dataclasses.dataclass
class Export:
    """A SavedModel, and what the model that it was made from answers."""

    path: Path  # Relative to the lab.
    requests: dict  # The model's example inputs, by signature.
    answers: dict  # Its outputs for those, by signature.
    vocabulary_is_lossless: bool


class SharedRuns:
    """Fills a test's lab with its own copy of a run. The first test that asks for one makes it.

    Args:
        store: A folder that all workers of the test session share.
        lab: Receives the config, the data and the run.
        capture: The fixture through which a `Lab` reads the commands' output.
    """

    def __init__(self, store, lab, capture):
        self._store = store
        self._lab = lab
        self._capture = capture

    def train_bytes(self):
        """Leaves what a plain `lab.train()` leaves."""
        self.copy("bytes", Lab.train)

    def train(self, case):
        """Leaves a case, its `run` under CASE_SETTINGS, and `stopped`, that run after 2 steps."""

        def make(lab):
            write_case(lab.folder, case)
            lab.train_and_copy(2, "stopped", **CASE_SETTINGS)

        self.copy(f"run-{case}", make)

    def export(self, case):
        """Leaves what `train` does and an export of the run, which it returns."""

        def make(lab):
            SharedRuns(self._store, lab, self._capture).train(case)
            lab.write("export.pickle", pickle.dumps(_export(lab)))

        self.copy(f"export-{case}", make)
        return pickle.loads((self._lab.folder / "export.pickle").read_bytes())

    def lite_export(self, case):
        """Leaves what `train` does and a light export of the run, whose path it returns."""

        def make(lab):
            SharedRuns(self._store, lab, self._capture).train(case)
            lab.export(*_RUN_FLAGS, "--format=litert")

        self.copy(f"lite-{case}", make)
        return Path("served/1")

    def copy(self, name, make):
        """Leaves what `make` does in a lab. It is called only once for each `name`."""
        folder = self._store / name
        finished = self._store / f"{name}.finished"
        with open(self._store / f"{name}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not finished.exists():
                shutil.rmtree(folder, ignore_errors=True)  # An earlier attempt has failed.
                lab = Lab(folder, self._capture)
                with pytest.MonkeyPatch.context() as patch:
                    patch.chdir(folder)
                    make(lab)
                finished.touch()
        shutil.copytree(folder, self._lab.folder, dirs_exist_ok=True)


def _export(lab):
    with mock.patch("tfseq.serving.export.export", wraps=export) as spy:
        path = lab.export(*_RUN_FLAGS)
    model = spy.call_args.args[0]
    requests = model.example_requests()
    answers = {}
    for name, signature in model.signatures.items():
        outputs = signature(**{key: tf.constant(x) for key, x in requests[name].items()})
        answers[name] = {key: x.numpy() for key, x in outputs.items()}
    lossless = "data" in model.vocabularies and model.vocabularies["data"].lossless
    return Export(path, requests, answers, lossless)
