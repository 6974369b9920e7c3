"""A tiny config for each task and for users' classes, in cases/, and data for all of them."""

import random
import re
from pathlib import Path

import h5py
import numpy as np
from small_models import write_model
from sounds import write_recordings

CASES = {path.stem: path for path in sorted(Path(__file__).with_name("cases").glob("*.py"))}
ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "extending.md").read_text()
EXAMPLES = "".join(re.findall(r"```python\n(.*?)```", PAGE, re.S)).replace("\nmodel, ", "\n#")
COMMON = """
model, max_seqs, num_steps, eval_steps, log_steps = "run", 7, 6, 100, 1
learning_rate, learning_rate_schedule, gradient_clip_global_norm = 0.02, "linear", 3
"""
SHIPPED = ("transformer_lm", "transformer_translate")  # These cases only adjust their configs.
DEV_EXAMPLES = 101  # No number of rows or replicas divides it.


def recordings(count, seed):
    """Returns features [T, 2] and their labels, some of which are empty."""
    rng = np.random.default_rng(seed)
    targets = [rng.integers(3, size=n % 4) for n in range(count)]
    features = [rng.normal(1, 2, (2 * len(x) + rng.integers(1, 9), 2)) for x in targets]
    return [x.astype("f") for x in features], targets


def write_hdf(path, features, targets, labels="abc"):
    with h5py.File(path, "w") as file:
        file["inputs"], file["targets/data/classes"] = map(np.concatenate, (features, targets))
        file["seqLengths"] = [(len(x), len(y)) for x, y in zip(features, targets, strict=True)]
        file["seqTags"] = [b"take %d" % n for n in range(len(features))]
        file["targets/labels/classes"] = np.array(list(labels), "S")
        file.create_group("targets/size").attrs["classes"] = (3, 1)


def write_case(folder, task):
    own = EXAMPLES if task in ("generic", "attention") else ""
    shipped = ROOT / "configs" / f"{task}.py"
    own += re.sub(r'"width", \d+', '"width", 8', shipped.read_text()) if task in SHIPPED else ""
    (folder / "config.py").write_text(own + CASES[task].read_text() + COMMON)
    if task.startswith(("pretrained", "sentence")) and not (folder / "bert").exists():
        write_model(folder / "bert", "bert")
    rng, words = random.Random(0), "a an né old cat dog Rex sees runs home far .".split()
    for key, count in (("train", 30), ("dev", DEV_EXAMPLES)):
        rows = [rng.choices(words, k=rng.randint(1, 6)) for _ in range(count)]
        texts = [" ".join(row) * (n >= 8) for n, row in enumerate(rows)]  # A batch of empty ones.
        forms = {
            "txt": (" ".join(row) for row in rows),
            "labels": (f"__label__{len(text) % 3} {text}" for text in texts),
            "scores": ["text,other,score", *(f"{x} a,{x[3:]} .,{len(x) / 4}" for x in texts)],
            "pairs": (f"{text}\t{' '.join(text.split()[::-1]) or 'a'}" for text in texts),
            "tags": ("".join(f"{w}\t{'B-N' if len(w) == 3 else 'O'}\n" for w in r) for r in rows),
        }
        if task == "ctc":
            write_hdf(folder / f"{key}.hdf", *recordings(count, count))
        if task == "speech":
            write_recordings(folder / f"{key}.tsv", count, seed=count)
        for suffix, lines in forms.items():
            (folder / f"{key}.{suffix}").write_text("".join(f"{x}\n" for x in lines), "utf-8")
