"""Runs RETURNN on a config, inside the reference environment."""

import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np


def write_cache(folder: Path) -> None:
    """Splits `folder`/enwik8 90/5/5 into the file that keeps RETURNN from downloading."""
    unique, ids = np.unique(np.fromfile(folder / "enwik8", np.uint8), return_inverse=True)
    parts = np.split(ids.astype(np.uint8), [len(ids) - k * (len(ids) // 20) for k in (2, 1)])
    with h5py.File(folder / "enwik8.hdf5", "w") as file:
        file.attrs["unique"] = unique
        for name, part in zip(("training", "validation", "test"), parts, strict=True):
            file[f"split/{name}/default"] = part


def run(config: Path, **overrides: object) -> str:
    """Returns RETURNN's log, which has a line for every step."""
    overrides = {"use_tensorflow": True, "log_verbosity": 5, **overrides}
    flags = [word for key, value in overrides.items() for word in (f"++{key}", str(value))]
    result = subprocess.run(
        [sys.executable, "-m", "returnn", config, *flags],
        env={**os.environ, "DISABLE_CUDA": "1"},  # Its LSTM does not build where nvcc is present.
        cwd=config.parent,
        capture_output=True,
        text=True,
    )
    if result.returncode:
        sys.exit("RETURNN failed:\n" + "\n".join(result.stdout.splitlines()[-3:])[-1500:])
    return result.stdout
