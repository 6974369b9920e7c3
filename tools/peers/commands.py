"""Benchmarks of whole commands, from start-up to exit."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from workloads import HERE, TEXT_CNN, write_titles


def peak_memory(process: subprocess.Popen) -> int:
    """Waits for the process, and returns bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def time_training(label: str, folder: Path, config: str, *flags: str) -> None:
    command = [str(Path(sys.executable).with_name("tfseq-train")), f"--config={config}", *flags]
    command += ["--set=cache_dir=cache", "--set=log_verbosity=0"]
    began = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    memory = peak_memory(process)
    if process.returncode:
        sys.exit(f"{label} failed")
    print(f"{label:48}{time.perf_counter() - began:6.1f} s{memory / 1e9:6.2f} GB", flush=True)


def million_titles(folder: Path) -> None:
    print(
        "\nconfigs/text_cnn.py on 1,000,000 titles of 20 words, 640,000 words, 4,225 classes",
        flush=True,
    )
    write_titles(folder / "titles.tsv", 1_000_000, 640_000)
    settings = {"train.path": "titles.tsv", "train.held_out": 0.002}
    work = dict(read="read, count and build the vocabulary", config=TEXT_CNN, set=settings)
    command = [sys.executable, HERE / "with_tfseq.py", json.dumps({**work, "folder": str(folder)})]
    subprocess.run(command, cwd=folder, check=True)
    data = [f"--set={key}={value}" for key, value in settings.items()]
    time_training("20 steps, evaluate, save", folder, TEXT_CNN, *data, "--set=num_steps=20")
    time_training("resume, 20 more, evaluate, save", folder, TEXT_CNN, *data, "--set=num_steps=40")


COMMANDS = {"titles": million_titles}
