"""Classifiers as light exports, beside their SavedModels, ONNX Runtime and fastText."""

import compileall
import json
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from classifiers import generated
from commands import peak_memory
from environments import Version, python_of
from workloads import COMMON, HERE, Workload, shipped

STARTS = 5
REQUESTS = 64  # The texts of one timed call.
# By the name of its folder, each export's flags.
FORMATS = {
    "SavedModel": [],
    "light": ["--format=litert"],
    "int8": ["--format=litert", "--int8", "--max_loss=inf"],
}


def workloads(folder: Path) -> list[Workload]:
    """Trains and exports the two models. The texts differ in length, as real requests do."""
    rng = random.Random(0)
    texts = [" ".join(rng.sample(COMMON, rng.randint(15, 25))) for _ in range(300)]
    (folder / "texts.tsv").write_text("".join(f"c{n % 5}\t{x}\n" for n, x in enumerate(texts)))
    settings = {"train.path": "texts.tsv", "num_steps": 2, "cross_validation": False}
    _train_and_export(folder, "classify_pretrained", settings, ["SavedModel", "int8"])
    train, test = generated(folder)
    _train_and_export(folder, "classify", {"train.path": train}, list(FORMATS))
    with open(test) as file:
        test_texts = [json.loads(line)["text"] for line in file]

    minilm = {
        "int8": ("export", {"path": "classify_pretrained/int8"}),
        "SavedModel": ("export", {"path": "classify_pretrained/SavedModel"}),
        "ONNX Runtime, int8": ("onnx", {}),
    }
    classify = {name: ("export", {"path": f"classify/{name}"}) for name in ("light", "int8")}
    classify["SavedModel"] = ("export", {"path": "classify/SavedModel"})
    classify["fastText"] = ("fasttext", {"train": train})
    return [
        _workload("MiniLM", minilm, texts, rows=1),
        _workload("MiniLM", minilm, texts, rows=32),
        _workload("classify.py", classify, test_texts, rows=1),
    ]


def _workload(model: str, sides: dict[str, Any], texts: list[str], rows: int) -> Workload:
    title = f"{model} answers {REQUESTS} raw texts, {rows} at a time, on one thread"
    return Workload(title, {"texts": texts[:REQUESTS], "rows": rows}, sides, lambda folder: None)


def _train_and_export(
    folder: Path, config: str, settings: dict[str, Any], formats: list[str]
) -> None:
    run = f"{config}/run"
    settings = {**settings, "model": run, "cache_dir": "cache"}
    overrides = [f"--set={key}={value!r}" for key, value in settings.items()]
    _command(folder, "tfseq-train", f"--config={shipped(config)}", *overrides)
    for name in formats:
        output = f"--output={config}/{name}"
        _command(folder, "tfseq-export", f"--model={run}", output, *FORMATS[name])


def _command(folder: Path, program: str, *flags: str) -> None:
    command = [str(Path(sys.executable).with_name(program)), *flags]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{program} failed:\n{result.stderr[-3000:]}")


def cold_starts(folder: Path) -> None:
    """Prints each export's size, and the time and memory of a new process that answers one text."""
    print(f"\nFrom the start of Python to the first answer; medians of {STARTS}")
    print(f"{'':32}{'seconds':>9}{'peak MB':>9}{'size MB':>9}")
    for export in sorted(folder.glob("classify*/*/1")):
        files = [path for path in export.rglob("*") if path.is_file() and path.suffix != ".pyc"]
        size = sum(path.stat().st_size for path in files)
        compileall.compile_dir(export, quiet=1)  # As pip does.
        name = str(export.parent.relative_to(folder))
        figures = _cold_start(folder, sys.executable, "with_export.py", {"path": name})
        print(f"{name:32}{figures}{size / 1e6:9.1f}", flush=True)
    figures = _cold_start(folder, python_of("onnx"), "with_onnx.py", {})
    print(f"{'MiniLM on ONNX Runtime, int8':32}{figures}", flush=True)


def _cold_start(folder: Path, python: str, script: str, work: dict[str, Any]) -> str:
    command = [python, str(HERE / script), json.dumps({**work, "first": "where is my new card"})]
    streams: dict[str, Any] = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    times = []
    peaks = []
    for _ in range(STARTS):
        began = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, env=Version().environment(), **streams)
        line = process.stdout.readline()
        if not line:
            sys.exit(f"{script} printed nothing")
        times.append(time.perf_counter() - began)
        peaks.append(peak_memory(process))
    return f"{statistics.median(times):9.3f}{statistics.median(peaks) / 1e6:9.0f}"
