"""Runs tfseq and its peers in short turns, each in a process of its own, and prints medians."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from classifiers import compare, generated
from commands import COMMANDS, peak_memory
from environments import python_of, release
from workloads import HERE, WORKLOADS, Workload

ENVIRONMENTS = dict.fromkeys(["torch", "torch_translator", "torch_transformer"], "torch")
ENVIRONMENTS |= {"returnn": "reference", "transformers": "transformers"}


class Side:
    """A warmed-up process that sleeps between its turns."""

    def __init__(self, script: str, work: dict[str, Any]) -> None:
        python = python_of(ENVIRONMENTS[script]) if script in ENVIRONMENTS else sys.executable
        path = HERE / ("matmul_rate.py" if script == "matmul" else f"with_{script}.py")
        self.script, self._errors = script, Path(work["folder"], "errors")
        # These pin OpenBLAS to an old kernel, which would flatter every share of its rate.
        env = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        if work.get("release"):  # Its internals and its configs differ.
            env["PYTHONPATH"], shipped = str(release()), release() / "tfseq" / "configs"
            path = release() / "tools" / "peers" / path.name if script == "tfseq" else path
            if (own := shipped / Path(work["config"]).name).exists():
                work = {**work, "config": str(own)}
        pipes: dict[str, Any] = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        with open(self._errors, "a") as errors:
            command = [python, str(path), json.dumps(work)]
            self._process = subprocess.Popen(
                command, stderr=errors, env=env, cwd=work["folder"], **pipes
            )
        self.times: list[float] = []
        self.latest = self._read()

    def turn(self) -> None:
        time.sleep(0.25)  # The threads of the side before may still be spinning.
        print(file=self._process.stdin, flush=True)
        self.latest = self._read()
        self.times += self.latest["times"]

    def finish(self) -> int:
        """Ends the process, and returns its peak memory."""
        self._process.stdin.close()
        return peak_memory(self._process)

    def _read(self) -> dict[str, Any]:
        if not (line := self._process.stdout.readline()):
            sys.exit(f"{self.script} failed:\n{self._errors.read_text()[-3000:]}")
        return json.loads(line)


def run(workload: Workload, folder: str, options: argparse.Namespace) -> None:
    workload.write_data(Path(folder))
    common = {"folder": folder, "seconds": options.seconds}
    products = Side("matmul", {**common, "size": 2000, "seconds": options.seconds / 2})
    sides = {
        label: Side(script, {**workload.work, **changes, **common})
        for label, (script, changes) in workload.sides.items()
        if not options.only or label in options.only
    }
    for number in range(options.rounds):
        for side in (products, *sides.values()):
            if side.script != "returnn" or number % 4 == 0:
                side.turn()
    products.finish()
    rate = 2 * 2000**3 / statistics.median(products.times)
    print(f"\n{workload.title}; matrix products run at {rate / 1e9:.0f} GFLOP/s")
    print(f"{'':24}{'seconds':>9}{'ratio':>7}{'of rate':>9}{'peak GB':>9}{'input':>7}")
    base = None
    for label, side in sides.items():
        seconds, waiting = statistics.median(side.times), side.latest.get("input_share")
        base = base or seconds
        share = f"{workload.flop / seconds / rate:.0%}" if workload.flop else ""
        line = f"{label:24}{seconds:9.4f}{seconds / base:7.2f}{share:>9}{side.finish() / 1e9:9.2f}"
        line += "" if waiting is None else f"{waiting:7.1%}"
        if exchanged := side.latest.get("exchanged"):
            line += f"  {exchanged:,.0f} bytes exchanged per step"
        print(line, flush=True)


def main() -> None:
    known = [*WORKLOADS, *COMMANDS, "accuracy"]
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(known)}; default: all")
    parser.add_argument("--rounds", type=int, default=6, help="turns that each side gets")
    parser.add_argument("--seconds", type=float, default=0.7, help="the least length of a turn")
    parser.add_argument("--only", action="append", help="run just this side; can be repeated")
    about = "for `accuracy`: JSON Lines with `text` and `label`; can be repeated"
    parser.add_argument("--data", nargs=2, action="append", metavar=("TRAIN", "TEST"), help=about)
    parser.add_argument("--runs", type=int, default=3, help="for `accuracy`: runs of each side")
    options = parser.parse_args()
    for name in set(options.names) - set(known):
        parser.error(f"unknown workload {name!r}; choose from {', '.join(known)}")
    for name in options.names or known:
        with tempfile.TemporaryDirectory() as folder:
            if name == "accuracy":
                for train, test in options.data or [generated(Path(folder))]:
                    compare(train, test, options.runs, options.only)
            elif name in COMMANDS:
                COMMANDS[name](Path(folder))
            else:
                run(WORKLOADS[name], folder, options)


main()
