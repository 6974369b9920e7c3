"""Measures what int8 costs trained runs, with the check that each such export makes."""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path


def int8_losses(runs: Sequence[Sequence[str]], folder: Path) -> None:
    """Each of `runs` is a run directory, and a data key of it or a file."""
    print("\nThe first metric of a trained run, and the size of its graphs in int8")
    if not runs:
        print("nothing to measure; add --run RUN DATA, such as --run runs/tagger test")
        return
    print(f"{'':32}{'metric':>16}{'float32':>10}{'int8':>10}{'change':>10}{'MB':>8}")
    for run, data in runs:
        command = [str(Path(sys.executable).with_name("tfseq-export")), "--format=litert", "--int8"]
        command += [f"--model={run}", f"--data={data}", f"--output={folder}", "--max_loss=inf"]
        result = subprocess.run(command, capture_output=True, text=True)
        log = " ".join(result.stderr.split())  # It has breaks within long lines.
        figures = re.search(rf"(\w+) on {re.escape(data)} is (\S+) in int8, and (\S+) in", log)
        if result.returncode or not figures:
            sys.exit(f"{run} failed:\n{result.stderr[-3000:]}")

        metric = figures[1]
        rounded = float(figures[2])
        exact = float(figures[3])
        size = Path(result.stdout.strip(), "model.tflite").stat().st_size
        label = f"{Path(run).name}, {Path(data).name}"
        numbers = f"{exact:10.4f}{rounded:10.4f}{rounded - exact:+10.4f}{size / 1e6:8.1f}"
        print(f"{label:32}{metric:>16}{numbers}", flush=True)
