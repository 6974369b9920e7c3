"""Runs tfseq and its peers in turn, each in a fresh process, and prints medians and ratios."""

import argparse
import dataclasses
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from environments import ROOT, python_of

HERE = Path(__file__).parent
ENVIRONMENTS = {"torch": "torch", "returnn": "reference"}


@dataclasses.dataclass(frozen=True)
class Workload:
    """A model, and the sides that run it: label -> (script, changes). The first is the base."""

    title: str
    work: dict[str, Any]
    sides: dict[str, tuple[str, dict[str, Any]]]
    flop: float = 0


def language_model(title: str, peers: list[str], **work: Any) -> Workload:
    work = {"depth": 1, "layers": 1, "dropout": 0, "config": str(HERE / "lm_config.py"), **work}
    n, gates = work["units"], {"rhn": 2, "lstm": 4, "gru": 3}[work["unit"]]
    inputs = work["embedding"] + (work["layers"] - 1) * n
    weights = gates * n * (inputs + work["layers"] * work["depth"] * n) + n * 205
    other = 0.3 - work["dropout"]
    sides = {
        "tfseq": ("tfseq", {}),
        f"tfseq, dropout {'on' if other else 'off'}": ("tfseq", {"dropout": other}),
        "tfseq, portable": ("tfseq", {"set": {"kernel": "portable"}}),
        **{peer: (peer.lower().removeprefix("py"), {}) for peer in peers},
    }
    return Workload(title, work, sides, 6 * weights * work["rows"] * work["steps"])


STACK = dict(embedding=650, units=650, layers=2, rows=20, steps=35)
WORKLOADS = {
    "rhn": language_model(
        "configs/rhn.py: RHN 1000 x 5, batch 10 x 200, with dropout",
        ["RETURNN", "PyTorch"],
        **dict(unit="rhn", embedding=128, units=1000, depth=5, rows=10, steps=200, dropout=0.3),
    ),
    "rhn_small": language_model(
        "RHN 256 x 3, batch 32 x 100",
        ["PyTorch"],
        **dict(unit="rhn", embedding=64, units=256, depth=3, rows=32, steps=100),
    ),
    "lstm": language_model(
        "LSTM 2 x 650, batch 20 x 35", ["Keras", "PyTorch"], unit="lstm", **STACK
    ),
    "gru": language_model("GRU 2 x 650, batch 20 x 35", ["Keras", "PyTorch"], unit="gru", **STACK),
}


def measure(script: str, work: dict[str, Any]) -> dict[str, Any]:
    """Runs one side, and returns its report with its peak memory."""
    python = python_of(ENVIRONMENTS[script]) if script in ENVIRONMENTS else sys.executable
    path = HERE / ("matmul_rate.py" if script == "matmul" else f"with_{script}.py")
    # These pin OpenBLAS to an old kernel, which would flatter every share of its rate.
    env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as errors:
        command = [python, str(path), json.dumps(work)]
        process = subprocess.Popen(command, stdout=out, stderr=errors, env=env, cwd=ROOT)
        _, status, usage = os.wait4(process.pid, 0)
        out.seek(0)
        errors.seek(0)
        if status:
            sys.exit(f"{path.name} failed:\n{errors.read()[-3000:]}")
        peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
        return {**json.loads(out.readlines()[-1]), "memory": peak}


def run(workload: Workload, folder: str, options: argparse.Namespace) -> None:
    wanted = [label for label in workload.sides if not options.only or label in options.only]
    reports: dict[str, list[dict[str, Any]]] = {label: [] for label in wanted}
    products = []
    for _ in range(options.rounds):
        products += measure("matmul", {"size": 2000, "seconds": 1.5})["times"]
        for label in wanted:
            script, changes = workload.sides[label]
            work = {**workload.work, **changes, "folder": folder, "seconds": options.seconds}
            reports[label].append(measure(script, work))
    rate = 2 * 2000**3 / statistics.median(products)
    print(f"\n{workload.title}; matrix products run at {rate / 1e9:.0f} GFLOP/s")
    print(f"{'':24}{'s/update':>9}{'ratio':>7}{'of rate':>9}{'peak GB':>9}{'input':>7}")
    base = None
    for label, found in reports.items():
        seconds = statistics.median(time for report in found for time in report["times"])
        base = base or seconds
        share = f"{workload.flop / seconds / rate:.0%}" if workload.flop else ""
        memory = max(report["memory"] for report in found) / 1e9
        waits = [report["input_share"] for report in found if "input_share" in report]
        waiting = f"{statistics.median(waits):.1%}" if waits else ""
        print(f"{label:24}{seconds:9.4f}{seconds / base:7.2f}{share:>9}{memory:9.2f}{waiting:>7}")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(WORKLOADS)}; default: all")
    parser.add_argument("--rounds", type=int, default=3, help="turns that each side gets")
    parser.add_argument("--seconds", type=float, default=4, help="timed seconds per turn")
    parser.add_argument("--only", action="append", help="run just this side; can be repeated")
    options = parser.parse_args()
    for name in set(options.names) - set(WORKLOADS):
        parser.error(f"unknown workload {name!r}; choose from {', '.join(WORKLOADS)}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "enwik8").write_bytes(bytes(random.Random(0).choices(range(205), k=10**6)))
        for name in options.names or WORKLOADS:
            run(WORKLOADS[name], folder, options)


main()
