"""Compares lazy Adam, beam search and the CRF with those of tensorflow-addons."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
from environments import python_of

from tfseq.core.structs import Batch, Field
from tfseq.layers import CRF
from tfseq.network.decoder import Decoder
from tfseq.network.graph import check_network
from tfseq.network.model import Network
from tfseq.training.adam import LazyAdam

TOLERANCE = 1e-4


def reference(name: str, folder: Path, **given: object) -> dict[str, np.ndarray]:
    files = [folder / "given.npz", folder / "found.npz"]
    np.savez(files[0], **given)
    script = Path(__file__).with_name("addons_reference.py")
    result = subprocess.run([python_of("reference"), script, name, *files], capture_output=True)
    if result.returncode:
        sys.exit(f"tensorflow-addons failed:\n{result.stderr.decode()[-2000:]}")
    return dict(np.load(files[1]))


def lazy_adam(folder: Path) -> bool:
    rng = np.random.default_rng(0)
    start, rows = (rng.normal(size=size).astype(np.float32) for size in ((200, 8), (100, 30, 8)))
    ids = np.minimum(rng.zipf(1.3, size=(100, 30)), 199)  # Frequent ids repeat within a step.
    expected = reference("lazy_adam", folder, table=start, ids=ids, rows=rows)["table"]
    table, optimizer = tf.Variable(start), LazyAdam(learning_rate=0.01, epsilon=1e-7)
    for step_ids, step_rows in zip(ids, rows, strict=True):
        optimizer.apply([tf.IndexedSlices(tf.constant(step_rows), tf.constant(step_ids))], [table])
    gap = np.abs(table.numpy() - expected).max()
    print(f"lazy_adam         largest gap after {len(ids)} steps {gap:.1e}", end="  ")
    return gap < TOLERANCE


def beam_search(folder: Path) -> bool:
    rows, symbols, units, beam, steps = 50, 12, 16, 5, 15
    unit = {
        "embed": {"class": "linear", "from": "prev:output", "n_out": 8, "with_bias": False},
        "cell": {
            "class": "rnn_cell",
            "from": "embed",
            "n_out": units,
            "initial_state": "base:both",
        },
        "prob": {"class": "softmax", "from": "cell", "loss": "ce", "with_bias": False},
        "output": {"class": "choice", "from": "prob", "length_normalization": False},
        "end": {"class": "compare", "from": "output", "value": 0},
    }
    layers = {
        "source": {"class": "linear", "n_out": units, "with_bias": False},
        "start": {"class": "reduce", "from": "source", "mode": "sum"},
        "both": {"class": "copy", "from": ["start", "start"]},
        "output": {"class": "rec", "from": [], "unit": unit},
    }
    specs = {
        "data": Field("int32", "data", classes=rows),
        "classes": Field("int32", "classes", classes=symbols),
    }
    network, rng = Network(check_network(layers, specs), specs), np.random.default_rng(0)
    for weight in network.parameters().values():
        weight.assign(rng.normal(size=weight.shape))
    w = {name.removeprefix("output/"): x.numpy() for name, x in network.parameters().items()}
    order = np.arange(4 * units).reshape(4, -1)[[1, 2, 0, 3]].ravel()  # Keras' order of gates.
    cell = {name: w[f"cell/cell/{name}"][..., order] for name in ("W", "R", "b")}
    others = {"embedding": w["embed/W"], "output": w["prob/W"], "start": w["source/W"]}
    expected = reference("beam_search", folder, sizes=[beam, steps], **cell, **others)

    ids, decoder = tf.range(rows)[:, None], Decoder(network.nodes)
    batch = Batch({"data": ids}, {"data": tf.ones([rows], tf.int32)})
    caller = network.run(batch, {}, only=decoder.encoder)
    found = decoder.search(caller, tf.fill([rows], steps), beam)
    same = np.all(found.ids.numpy() == expected["ids"], axis=2)
    gap = np.abs(found.log_probs - expected["log_probs"]).max()
    lengths = f"of lengths {np.min(found.lengths)} to {np.max(found.lengths)}"
    print(f"beam_search       {same.sum()} of {same.size} hypotheses equal, {lengths}", end="; ")
    print(f"largest gap {gap:.1e}", end="  ")
    return same.all() and gap < TOLERANCE


def crf(folder: Path) -> bool:
    rows, steps, classes, rng = 100, 30, 17, np.random.default_rng(0)
    logits = rng.normal(size=(rows, steps, classes)).astype(np.float32)
    labels, lengths = rng.integers(classes, size=(rows, steps)), rng.integers(1, steps + 1, rows)
    layer, mask = CRF(classes), np.arange(steps) < lengths[:, None]
    layer.build((None, None, 1))
    for weight in layer.weights:
        weight.assign(rng.normal(size=weight.shape))
    folded = logits.copy()  # tensorflow-addons' functions have no scores for the two ends.
    folded[:, 0] += layer.first.numpy()
    folded[np.arange(rows), lengths - 1] += layer.last.numpy()
    given = dict(labels=labels, lengths=lengths, chain=layer.transitions.numpy())
    expected = reference("crf", folder, logits=folded, **given)
    same = np.all(layer.best_path(logits, mask) == expected["path"] * mask, axis=1)
    gaps = (
        np.abs(layer.log_likelihood(logits, labels, mask) / expected["likelihood"] - 1).max(),
        np.abs(layer.marginals(logits, mask) - expected["marginals"]).max(),
    )
    print(f"crf               {same.sum()} of {rows} best paths equal", end="; ")
    print("largest gaps: likelihood {:.1e} (relative), marginals {:.1e}".format(*gaps), end="  ")
    return same.all() and max(gaps) < TOLERANCE


def compare(name: str, folder: Path) -> bool:
    agreed = CHECKS[name](folder)
    print("ok" if agreed else "DIFFERS")
    return agreed


CHECKS = {"lazy_adam": lazy_adam, "beam_search": beam_search, "crf": crf}
