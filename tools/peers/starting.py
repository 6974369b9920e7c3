"""Times how long a command takes to its first update, and to its first answer."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from commands import Commands
from environments import Version
from workloads import BYTES, sentences, shipped, write_bytes, write_pairs, write_sentences

REPEATS = 3
# The commands import it in this way too, which is faster than with the garbage collector on.
IMPORT = "import gc; gc.disable(); import tensorflow, keras; print(flush=True)"
TEXT = ["--input=text"]
# Each config has its settings, and the flags of tfseq-predict.
CASES: dict[str, tuple[dict[str, Any], list[str]]] = {
    "classify": ({"train.path": "texts.tsv"}, TEXT),
    "tagger": ({"train.path": "tagged"}, TEXT),
    "translate": ({"train.path": "pairs.tsv", "train.subwords": None}, TEXT),
    "transformer_lm": (BYTES, ["--prompt=a", "--length=20"]),
}


def start_up(commands: Commands) -> None:
    print("\nSeconds from the command, and beyond importing TensorFlow; the data is cached")
    write_bytes(commands.folder)
    write_pairs(commands.folder)
    write_sentences(commands.folder)
    (commands.folder / "text").write_text(sentences(1)[0] + "\n")
    print(f"{'':24}{'import':>8}{'first update':>16}{'first answer':>16}")
    for name in CASES:
        for version in commands.versions:
            _time_case(commands.folder, version, name)


def _time_case(folder: Path, version: Version, name: str) -> None:
    settings, flags = CASES[name]
    outputs = folder / f"{name} {version.is_release}"
    settings = {**settings, "cache_dir": str(outputs / "cache"), "num_steps": 5, "log_steps": 1}
    programs = Path(sys.executable).parent
    train = [str(programs / "tfseq-train"), f"--config={version.config(shipped(name))}"]
    train += [f"--set={key}={value!r}" for key, value in settings.items()]
    predict = [str(programs / "tfseq-predict"), f"--model={outputs / 'run'}", *flags]
    place: dict[str, Any] = {"cwd": folder, "env": version.environment()}
    first_run = [*train, f"--set=model={outputs / 'run'}"]
    subprocess.run(first_run, capture_output=True, check=True, **place)

    imports = []
    updates = []
    answers = []
    for number in range(REPEATS):
        imports.append(_seconds_to_output([sys.executable, "-c", IMPORT], place))
        updates.append(_seconds_to_update(train, outputs / f"run{number}", place))
        answers.append(_seconds_to_output(predict, place))
    importing = statistics.median(imports)
    line = f"{version.label(name):24}{importing:8.2f}"
    for times in (updates, answers):
        seconds = statistics.median(times)
        line += f"{seconds:10.2f}{seconds - importing:6.2f}"
    print(line, flush=True)


def _seconds_to_output(command: list[str], place: dict[str, Any]) -> float:
    """Returns the time until the command has written its first byte."""
    began = time.perf_counter()
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **streams, **place) as process:
        if not process.stdout.read(1):
            sys.exit(f"{command[0]} printed nothing")
        seconds = time.perf_counter() - began
        process.kill()
    return seconds


def _seconds_to_update(command: list[str], run: Path, place: dict[str, Any]) -> float:
    """Returns the time until the command has logged its first update."""
    metrics = run / "metrics.jsonl"
    began = time.perf_counter()
    command = [*command, f"--set=model={run}"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL, **place) as process:
        while not (metrics.exists() and metrics.stat().st_size):
            if process.poll() is not None:
                sys.exit(f"{command[0]} logged no update")
            time.sleep(0.01)
        seconds = time.perf_counter() - began
        process.kill()
    return seconds
