"""Compares configs/classify.py with a linear SVM and fastText, in accuracy and CPU time."""

import json
import os
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from environments import python_of
from workloads import HERE

SIDES = {
    "linear SVM": ("svm", {}),
    "fastText": ("fasttext", {}),
    "classify.py, fast": ("classify", {"fast": True}),
    "classify.py": ("classify", {}),
}


def generated(folder: Path) -> list[str]:
    """Writes texts of which about one word in four comes from the words of their class."""
    rng = np.random.default_rng(0)
    for name, count in (("train", 5000), ("test", 1000)):
        with open(folder / f"{name}.jsonl", "w") as file:
            for label in rng.integers(20, size=count).tolist():
                words = (rng.zipf(1.3, 12) + 997 * (label + 1) * (rng.random(12) < 0.25)) % 30_000
                text = " ".join(np.base_repr(n * 7919, 36).lower() for n in words)
                print(json.dumps({"text": text, "label": f"c{label}"}), file=file)
    return [str(folder / f"{name}.jsonl") for name in ("train", "test")]


def compare(train: str, test: str, seeds: int, only: list[str] | None) -> None:
    print(f"\n{train}: one thread, means of {seeds} runs", flush=True)
    env = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS"), "1")
    for label, (side, settings) in SIDES.items():
        if only and label not in only:
            continue
        python = python_of(side) if side == "fasttext" else sys.executable
        work = json.dumps([side, settings, train, test, seeds])
        lines = subprocess.check_output([python, HERE / "with_classifiers.py", work], env=env)
        runs = list(map(json.loads, lines.splitlines()))
        means = (f"{k} {statistics.mean(run[k] for run in runs):<7.4g}" for k in runs[0])
        print(f"{label:20}", *means, *(f"{run['accuracy']:.1f}" for run in runs), flush=True)
