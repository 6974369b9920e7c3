"""Trains and evaluates every kind of model on a GPU and on the CPU, from the same weights.

The gaps are relative: the largest of any step's training score, and that of the dev score.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from shipped import SMALLER, data_settings, write_data

CONFIGS = """rhn_small lstm_sentences lstm_cache transformer_lm linear_rnn_lm gpt2 classify
classify_pretrained tagger masked_words translate transformer_translate ctc""".split()
TOLERANCE = 0.01


def trained(folder, name, side, settings):
    """Returns the training lines, the dev score and the number of XLA programs."""
    tiny = {key: x for key, x in SMALLER.get(name, {}).items() if key == "pretrained"}
    settings = {**data_settings(name), **tiny, **settings, "model": f"{name}-{side}"}
    config = Path(__file__).parents[2] / "configs" / f"{name}.py"
    command = [Path(sys.executable).with_name("tfseq-train"), f"--config={config}"]
    command += [f"--set={key}={value!r}" for key, value in settings.items()]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"on the {side}: {done.stderr.strip().splitlines()[-1]}")
    metrics = (folder / settings["model"] / "metrics.jsonl").read_text()
    lines = [json.loads(line) for line in metrics.splitlines()]
    train, dev = ([x for x in lines if x["split"] == split] for split in ("train", "dev"))
    return train, dev[-1]["score"], int(re.findall(r"(\d+) XLA programs", done.stderr)[-1])


def compare(folder, name, device, steps):
    common = {"num_steps": steps, "log_steps": 1, "eval_steps": steps, "replicas": 1}
    common["cache_dir"] = "cache"
    common["log_verbosity"] = 4  # Then the log counts the XLA programs.
    tried, dev, programs = trained(folder, name, "device", common | device)
    known, known_dev, _ = trained(folder, name, "CPU", common | {"device": "cpu"})
    gap = max(abs(x["score"] / y["score"] - 1) for x, y in zip(tried, known, strict=True))
    dev_gap = abs(dev / known_dev - 1)
    speeds = (statistics.median(x["tokens_per_second"] for x in own) for own in (tried, known))
    passed = gap <= TOLERANCE and dev_gap <= TOLERANCE
    line = f"{name:24}{gap:10.1e}{dev_gap:10.1e}{next(speeds):12,.0f}{next(speeds):12,.0f}"
    print(f"{line}{programs:10}  {'ok' if passed else 'DIFFERS'}", flush=True)
    return passed


def main():
    parser = argparse.ArgumentParser("tools/check-device", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"from {', '.join(CONFIGS)}; default: all")
    about = "cpu runs the GPU's code path on the CPU"
    parser.add_argument("--on", choices=["gpu", "cpu"], default="gpu", help=about)
    parser.add_argument("--steps", type=int, default=12, help="updates on each side")
    parser.add_argument("--bfloat16", action="store_true", help="mixed precision on the device")
    options = parser.parse_args()
    for name in set(options.names) - set(CONFIGS):
        parser.error(f"unknown config {name!r}; choose from {', '.join(CONFIGS)}")
    device = {"device": options.on, "kernel": "portable", "mixed_precision": options.bfloat16}
    print(f"{'':24} train gap   dev gap   targets/s  on the CPU  programs", flush=True)
    passed = True
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder))
        for name in options.names or CONFIGS:
            try:
                passed &= compare(Path(folder), name, device, options.steps)
            except RuntimeError as error:
                if "TensorFlow finds none" in str(error):
                    sys.exit("TensorFlow finds no GPU; run `.venv/bin/pip install -e '.[gpu]'`")
                passed = False
                print(f"{name:24} FAILED {error}", flush=True)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
