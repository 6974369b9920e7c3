"""Compares dev score, dev error and every training score with RETURNN's, on both kernels."""

import contextlib
import io
import json
import subprocess
import sys
from pathlib import Path
from pydoc_data import topics

from environments import python_of

from tfseq.cli import evaluate, train
from tfseq.kernels.library import installed_library

TOLERANCE = 1e-4
CONFIG = """#!returnn/rnn.py
corpus = {{"class": "Enwik8Corpus", "path": {folder!r}, "seq_len": 20, "batch_num_seqs": 5}}
train, dev = {{**corpus, "subset": "training"}}, {{**corpus, "subset": "validation"}}
ids = {{"sparse": True, "dim": {symbols}, "dtype": "uint8"}}
num_outputs = {{"data": ids, "classes": dict(ids)}}
network = {network!r}
batch_size, max_seqs, num_epochs = 10000, 5, 1
optimizer = {{"class": "adam"}}
optimizer_epsilon, learning_rate = 1e-8, 0.005
"""


def layer(kind: str, source: str | list[str], /, **options: object) -> dict[str, object]:
    return {"class": kind, "from": source, **options}


CARRY = {"initial_state": "keep_over_epoch"}
EMBED = layer("linear", "data", n_out=12, activation=None, with_bias=False)
NETWORKS = {
    "rhn": {
        "embed": EMBED,
        "hidden": layer("rec", "embed", unit="rhn", n_out=21, **CARRY),
        "output": layer("softmax", "hidden", loss="ce"),
    },
    "lstm": {
        "embed": EMBED,
        "first": layer("rec", "embed", unit="nativelstm2", n_out=20, **CARRY),
        "second": layer("rec", "first", unit="lstm", n_out=17, **CARRY),
        "output": layer("softmax", "second", loss="ce"),
    },
    "layers": {
        "embed": layer("linear", "data", n_out=16, activation="tanh", L2=0.01),
        "highway": layer(
            "rec", "embed", unit="rhn", n_out=16, unit_opts={"depth": 2, "transform_bias": -1.0}
        ),
        "direct": layer("rec", "data", unit="nativelstm2", n_out=16, L2=0.001),
        "sum": layer("combine", ["embed", "highway", "direct"], kind="average"),
        "norm": layer("layer_norm", "sum"),
        "both": layer("copy", ["norm", "highway"]),
        "frozen": layer("linear", "both", n_out=16, activation="gelu", trainable=False),
        "gate": layer("combine", ["frozen", "norm"], kind="mul", activation="sigmoid"),
        "relu": layer("activation", "frozen", activation="relu"),
        "output": layer("softmax", ["gate", "relu"], loss="ce"),
    },
    "states": {
        "embed": EMBED,
        "rhn": layer("rec", "embed", unit="rhn", n_out=10, initial_state="var"),
        "lstm": layer("rec", "rhn", unit="nativelstm2", n_out=11, initial_state="var"),
        "ones": layer("rec", "embed", unit="nativelstm2", n_out=11, initial_state="ones"),
        "gru": layer("rec", ["lstm", "ones"], unit="gru", n_out=13, **CARRY),
        "output": layer("softmax", "gru", loss="ce", loss_opts={"use_normalized_loss": True}),
    },
}


def with_tfseq(config: Path, kernel: str) -> dict[str, list[float]]:
    run = config.parent / f"run-{kernel}"
    settings = [f"kernel={kernel}", f"model={run}", f"load={config.parent}/model.001"]
    settings += ["log_steps=1", "log_verbosity=0", f"cache_dir={config.parent}/cache"]
    flags = [f"--config={config}", *(f"--set={setting}" for setting in settings)]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        if evaluate.main(flags) or train.main(flags):
            sys.exit("tfseq failed")
    dev = json.loads(printed.getvalue())
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    scores = [line["score"] for line in lines if line["split"] == "train"]
    return {"dev": [dev["score"], dev["error"]], "train": scores}


def compare(name: str, folder: Path) -> bool:
    # At this size the chunks fill the rows evenly, so RETURNN drops none.
    text = topics.topics["types"].encode("ascii", "ignore")[:4000]
    (folder / "enwik8").write_bytes(text)
    config = folder / "net.config"
    config.write_text(
        CONFIG.format(folder=str(folder), network=NETWORKS[name], symbols=len(set(text)))
    )
    script = Path(__file__).with_name("returnn_reference.py")
    expected = json.loads(subprocess.check_output([python_of("reference"), script, config]))
    agreed = True
    for kernel in ("native", "portable") if installed_library() else ("portable",):
        found = with_tfseq(config, kernel)
        gaps = {
            key: max(abs(a - b) for a, b in zip(found[key], expected[key], strict=True))
            for key in expected
        }
        verdict = "ok" if max(gaps.values()) < TOLERANCE else "DIFFERS"
        agreed &= verdict == "ok"
        steps = f"{len(found['train'])} training scores {gaps['train']:.1e}"
        print(f"{name:8}{kernel:10}largest gaps: dev {gaps['dev']:.1e}, {steps}  {verdict}")
    return agreed
