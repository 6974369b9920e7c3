"""Benchmarks of whole commands, from start-up to exit."""

import dataclasses
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from environments import ROOT, Version
from workloads import TEXT_CNN, write_titles

CONFIGS = ROOT / "configs"


def peak_memory(process: subprocess.Popen) -> int:
    """Waits for the process, and returns bytes."""
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def heap(process: subprocess.Popen) -> int:
    """Returns the bytes that are not mapped from a file, as Linux counts them."""
    match = re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    return int(match[1]) * 1024 if match else 0


@dataclasses.dataclass(frozen=True)
class Commands:
    """Runs each command once for each version, on the data in `folder`."""

    folder: Path
    versions: list[Version]

    def time_training(self, label: str, config: str, settings: dict[str, Any]) -> list[int]:
        """Prints time and memory, and returns the checkout's heap at every tenth of a second."""
        heaps = [self._train(version, label, config, settings) for version in self.versions]
        return heaps[0]

    def time_reading(self, label: str, config: str, settings: dict[str, Any]) -> None:
        for version in self.versions:
            work = {
                "read": version.label(label),
                "config": version.config(config),
                "set": settings,
                "folder": str(self._outputs(version)),
            }
            command = [sys.executable, version.script("with_tfseq.py"), json.dumps(work)]
            subprocess.run(command, cwd=self.folder, env=version.environment(), check=True)

    def time_prediction(self, label: str, flags: list[str]) -> None:
        """Prints the time and memory of the checkout's tfseq-predict, with the run that it made."""
        version = self.versions[0]
        command = [str(Path(sys.executable).with_name("tfseq-predict")), *flags]
        command.append(f"--model={self._outputs(version) / 'run'}")
        self._measure(version, label, command)

    def _outputs(self, version: Version) -> Path:
        """Returns the folder for a version's cache and runs."""
        return self.folder / ("release" if version.is_release else "checkout")

    def _train(
        self, version: Version, label: str, config: str, settings: dict[str, Any]
    ) -> list[int]:
        outputs = self._outputs(version)
        settings = {"model": "run", **settings, "log_verbosity": 0}
        # The release held a share out only for classifiers, and its other sources lack the option.
        if version.is_release and config != TEXT_CNN:
            settings.pop("train.held_out", None)
        settings["cache_dir"] = str(outputs / "cache")
        if settings["model"]:
            settings["model"] = str(outputs / settings["model"])
        command = [str(Path(sys.executable).with_name("tfseq-train"))]
        command.append(f"--config={version.config(config)}")
        command += [f"--set={key}={value!r}" for key, value in settings.items()]
        return self._measure(version, label, command)

    def _measure(self, version: Version, label: str, command: list[str]) -> list[int]:
        heaps = []
        began = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=self.folder, env=version.environment(), stdout=subprocess.DEVNULL
        )
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            heaps.append(heap(process))
            time.sleep(0.1)
        seconds = time.perf_counter() - began
        memory = peak_memory(process)
        if process.returncode:
            sys.exit(f"{label} failed")
        sizes = f"{memory / 1e9:6.2f} GB, of which heap {max(heaps) / 1e9:.3f}"
        print(f"{version.label(label):48}{seconds:6.1f} s{sizes}", flush=True)
        return heaps


def million_titles(commands: Commands) -> None:
    print(
        "\nconfigs/text_cnn.py on 1,000,000 titles of 20 words, 640,000 words, 4,225 classes",
        flush=True,
    )
    write_titles(commands.folder / "titles.tsv", 1_000_000, 640_000)
    settings = {"train.path": "titles.tsv", "train.held_out": 0.002}
    commands.time_reading("read, count and cache", TEXT_CNN, settings)
    commands.time_training("20 steps, evaluate, save", TEXT_CNN, settings | {"num_steps": 20})
    commands.time_training(
        "resume, 20 more, evaluate, save", TEXT_CNN, settings | {"num_steps": 40}
    )


def write_conllu(path: Path, size: float) -> None:
    """Lines as long as a real treebank's, with a long tail of words."""
    rng, rest = np.random.default_rng(0), "\tNN\tNumber=Sing\t2\tnsubj\t2:nsubj\t_\n"
    with open(path, "w") as file:
        while file.tell() < size:
            words = [f"w{n}" for n in rng.zipf(1.3, rng.integers(2, 32)) % 1_000_000]
            file.write(f"# sent_id = {file.tell()}\n# text = {' '.join(words)}\n")
            rows = (f"{n}\t{w}\t{w}\tTAG{len(w)}{rest}" for n, w in enumerate(words, 1))
            file.write("".join([*rows, "\n"]))


def gigabyte_of_conllu(commands: Commands) -> None:
    print("\nconfigs/tagger.py on generated CoNLL-U, with 20,000 words kept", flush=True)
    config = str(CONFIGS / "tagger.py")
    for name, size in (("0.1 GB", 1e8), ("1 GB", 1e9)):
        write_conllu(commands.folder / name, size)
        settings = {"train.path": name, "train.vocabulary.max_size": 20_000}
        for start in ("first", "next"):
            commands.time_reading(f"{name}: read, count and cache, {start} start", config, settings)
        settings |= {"train.held_out": 0, "dev": None, "model": None, "num_steps": 100}
        commands.time_training(f"{name}: 100 steps", config, settings)


def long_run(commands: Commands) -> None:
    print("\nA narrow configs/text_cnn.py that logs every step", flush=True)
    write_titles(commands.folder / "titles.tsv", 5000, 2000, classes=5)
    settings = {f"network.{name}.n_out": 8 for name in ("embed", "conv2", "conv3", "conv4")}
    settings |= {"train.path": "titles.tsv", "max_seqs": 8, "log_steps": 1, "save_steps": 500}
    settings |= {"early_stopping": None, "eval_steps": 2000}
    for steps in (200, 20_000):
        settings |= {"model": f"run{steps}", "num_steps": steps}
        heaps = commands.time_training(f"{steps:,} steps", TEXT_CNN, settings)
        commands.time_training(
            "  restart, one more step", TEXT_CNN, settings | {"num_steps": steps + 1}
        )
    fifths = (max(part) / 1e9 for part in np.array_split(heaps, 5))
    print("peak heap in each fifth of the long run, GB:", *(f"{x:.3f}" for x in fifths))


def larger_corpus(commands: Commands) -> None:
    print(
        "\n20 steps on a corpus, and on ten copies of it, both read for the first time", flush=True
    )
    write_titles(commands.folder / "once", 100_000, 2000, classes=5)
    (commands.folder / "tenfold").write_bytes((commands.folder / "once").read_bytes() * 10)
    paths = {
        "rhn_small": ["data"],
        "lstm_sentences": ["train.path"],
        "text_cnn": ["train.path"],
        "translate_paddle": ["train.source", "train.target"],
        "masked_words": ["train.path"],
    }
    small = {
        "text_cnn": {"early_stopping": None},
        "translate_paddle": {"size": 32},
    }
    for config, keys in paths.items():
        for name in ("once", "tenfold"):
            settings = {**dict.fromkeys(keys, name), "dev": None, "model": None, "num_steps": 20}
            settings |= small.get(config, {})
            if "data" not in keys:
                settings["train.held_out"] = 0
            commands.time_training(f"{config}, {name}", str(CONFIGS / f"{config}.py"), settings)


def larger_hdf(commands: Commands) -> None:
    print("\n20 steps of configs/ctc.py on HDF files of 0.1 GB and 1 GB", flush=True)
    block = np.random.default_rng(0).random((100_000, 25), np.float32)
    for blocks in (10, 100):
        with h5py.File(commands.folder / f"{blocks}.hdf", "w") as file:
            inputs = file.create_dataset("inputs", (blocks * len(block), 25), np.float32)
            for first in range(0, len(inputs), len(block)):
                inputs[first : first + len(block)] = block
            file["seqLengths"] = np.tile([200, 5], (len(inputs) // 200, 1))
            labels = np.random.default_rng(0).integers(10, size=len(inputs) // 40)
            file["targets/data/classes"] = labels
        settings = {"train.files": f"{blocks}.hdf", "dev": None, "model": None, "num_steps": 20}
        settings |= {"train.held_out": 0, "best_metric": None, "cleanup_old_models": False}
        commands.time_training(f"{blocks / 100} GB", str(CONFIGS / "ctc.py"), settings)


def larger_table(commands: Commands) -> None:
    print("\nA tiny classifier answers tables, with --keep and --output", flush=True)
    rows = [f"{word} soup {n},{word}\n" for n in range(50) for word in ("fine", "cold")]
    (commands.folder / "soups.csv").write_text("text,label\n" + "".join(rows))
    settings = {"train.path": "soups.csv", "num_steps": 5, "early_stopping": None}
    settings |= {f"network.{name}.n_out": 4 for name in ("embed", "conv2", "conv3", "conv4")}
    commands = dataclasses.replace(commands, versions=commands.versions[:1])
    commands.time_training("train", TEXT_CNN, settings)
    for num_rows in (200_000, 2_000_000):
        with open(commands.folder / "table.csv", "w") as file:
            file.write("id,text\n")
            file.writelines(f"row{n},fine soup {n % 100}\n" for n in range(num_rows))
        flags = ["--input=table.csv", "--keep=id", "--batch_size=1024", "--output=answers.parquet"]
        commands.time_prediction(f"{num_rows:,} rows", flags)


COMMANDS = {
    "titles": million_titles,
    "conllu": gigabyte_of_conllu,
    "long_run": long_run,
    "larger_corpus": larger_corpus,
    "larger_hdf": larger_hdf,
    "larger_table": larger_table,
}
