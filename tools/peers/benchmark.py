"""Runs tfseq and its peers in short turns, each in a process of its own, and prints medians."""

import argparse
import compileall
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import shipping
from classifiers import compare, generated
from commands import COMMANDS, Commands, peak_memory
from environments import RELEASE, ROOT, Version, python_of
from int8_loss import int8_losses
from server_load import server_loads
from starting import start_up
from workloads import WORKLOADS, Workload

ENVIRONMENTS = {
    "fasttext": "fasttext",
    "keras_hub": "keras-hub",
    "onnx": "onnx",
    "returnn": "reference",
    "torch": "torch",
    "torch_linear_rnn": "torch",
    "torch_transformer": "torch",
    "torch_translator": "torch",
    "transformers": "transformers",
    "transformers_t5": "transformers",
}
TFSEQ_SCRIPTS = ("tfseq", "run")


class Side:
    """A warmed-up process that sleeps between its turns."""

    def __init__(self, label: str, script: str, work: dict[str, Any], version: Version) -> None:
        self.label = version.label(label)
        self.script = script
        self.version = version
        self.times: list[float] = []
        self.latest: dict[str, Any] = {}
        self._errors = Path(work["folder"], "errors")

        python = sys.executable
        if script in ENVIRONMENTS:
            python = python_of(ENVIRONMENTS[script])
        name = "matmul_rate.py" if script == "matmul" else f"with_{script}.py"
        if "config" in work:
            work = {**work, "config": version.config(work["config"])}
        with open(self._errors, "a") as errors:
            self._process = subprocess.Popen(
                [python, version.script(name), json.dumps(work)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
                env=version.environment(),
                cwd=work["folder"],
            )

    def wait_until_warm(self) -> None:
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


def start_sides(workload: Workload, folder: str, options: argparse.Namespace) -> list[Side]:
    sides = []
    for label, (script, changes) in workload.sides.items():
        if options.only and label not in options.only:
            continue
        if any(word in label for word in options.skip):
            continue
        if options.release and script not in TFSEQ_SCRIPTS:
            continue
        work = {**workload.work, **changes, "folder": folder, "seconds": options.seconds}
        for version in versions(options):
            sides.append(Side(label, script, work, version))
    return sides


def versions(options: argparse.Namespace) -> list[Version]:
    if options.release:
        return [Version(), Version(is_release=True)]
    return [Version()]


def run(workload: Workload, folder: str, options: argparse.Namespace) -> None:
    workload.write_data(Path(folder))
    matmul = {"folder": folder, "size": 2000, "seconds": options.seconds / 2}
    products = Side("matmul", "matmul", matmul, Version())
    sides = start_sides(workload, folder, options)
    for side in (products, *sides):
        side.wait_until_warm()
    for number in range(options.rounds):
        for side in (products, *sides):
            if side.script != "returnn" or number % 4 == 0:
                side.turn()
    products.finish()
    rate = 2 * 2000**3 / statistics.median(products.times)
    print(f"\n{workload.title}; matrix products run at {rate / 1e9:.0f} GFLOP/s")
    print_table(sides, workload.flop / rate, options.release)
    print_fastest_peer(sides)


def print_table(sides: list[Side], ideal_seconds: float, in_pairs: bool) -> None:
    """A ratio is to the first side, or `in_pairs` to the same side of this checkout."""
    print(f"{'':24}{'seconds':>9}{'ratio':>7}{'of rate':>9}{'peak GB':>9}{'input':>7}")
    base = statistics.median(sides[0].times)
    for side in sides:
        seconds = statistics.median(side.times)
        if in_pairs and not side.version.is_release:
            base = seconds
        of_rate = f"{ideal_seconds / seconds:.0%}" if ideal_seconds else ""
        line = f"{side.label:24}{seconds:9.4f}{seconds / base:7.2f}{of_rate:>9}"
        line += f"{side.finish() / 1e9:9.2f}"
        if "input_share" in side.latest:
            line += f"{side.latest['input_share']:7.1%}"
        if side.latest.get("exchanged"):
            line += f"  {side.latest['exchanged']:,.0f} bytes exchanged per step"
        print(line, flush=True)


def print_fastest_peer(sides: list[Side]) -> None:
    """Prints the ratio that counts: the fastest peer's time over that of the first side."""
    peers = [side for side in sides if side.script not in TFSEQ_SCRIPTS]
    if not peers or sides[0] in peers:
        return
    fastest = min(peers, key=lambda side: statistics.median(side.times))
    ratio = statistics.median(fastest.times) / statistics.median(sides[0].times)
    print(f"ratio to the fastest peer: {ratio:.2f} ({fastest.label})", flush=True)


def main() -> None:
    known = [*WORKLOADS, *COMMANDS, "start", "accuracy", "int8", "shipping", "serve"]
    parser = argparse.ArgumentParser("tools/benchmark", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(known)}; default: all")
    parser.add_argument("--rounds", type=int, default=6, help="turns that each side gets")
    parser.add_argument("--seconds", type=float, default=0.7, help="the least length of a turn")
    parser.add_argument("--only", action="append", help="run just this side; can be repeated")
    about = "leave out each side with this in its label, such as `compiled`; can be repeated"
    parser.add_argument("--skip", action="append", default=[], help=about)
    about = f"compare with tfseq at {RELEASE}, and with no other peer"
    parser.add_argument("--release", action="store_true", help=about)
    about = "for `accuracy`: JSON Lines with `text` and `label`; can be repeated"
    parser.add_argument("--data", nargs=2, action="append", metavar=("TRAIN", "TEST"), help=about)
    parser.add_argument("--runs", type=int, default=3, help="for `accuracy`: runs of each side")
    about = "for `int8`: a trained run, and a data key or a file to score; can be repeated"
    parser.add_argument("--run", nargs=2, action="append", metavar=("RUN", "DATA"), help=about)
    about = "for `serve`: the export of a model that reads one text; can be repeated"
    parser.add_argument("--export", action="append", default=[], help=about)
    options = parser.parse_args()
    for name in set(options.names) - set(known):
        parser.error(f"unknown workload {name!r}; choose from {', '.join(known)}")
    # An installed package has its bytecode. Without it, each start of the checkout would compile.
    compileall.compile_dir(ROOT / "tfseq", quiet=1)
    for name in options.names or known:
        with tempfile.TemporaryDirectory() as folder:
            if name == "accuracy":
                for train, test in options.data or [generated(Path(folder))]:
                    compare(train, test, options.runs, options.only)
            elif name == "int8":
                int8_losses(options.run or [], Path(folder))
            elif name == "shipping":
                if not options.release:  # The release has no light export.
                    for workload in shipping.workloads(Path(folder)):
                        run(workload, folder, options)
                    shipping.cold_starts(Path(folder))
            elif name == "serve":
                server_loads(options.export)
            elif name == "start":
                start_up(Commands(Path(folder), versions(options)))
            elif name in COMMANDS:
                COMMANDS[name](Commands(Path(folder), versions(options)))
            else:
                run(WORKLOADS[name], folder, options)


main()
