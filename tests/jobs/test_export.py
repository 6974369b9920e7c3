"""What a server does to an export: it merges requests, writes JSON, and replays warm-ups."""

import json
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import empty_pb2, unknown_fields
from tensorboard.compat.proto.tensor_pb2 import TensorProto
from tensorboard.util.tensor_util import make_ndarray
from tiny import write_case

from tfseq.serving.guarded import FLOOR

DRAW = dict(temperature=[1, 1], top_k=[0, 0], top_p=[1, 1], seed=[0, 0])


def exported(lab):
    lab.train(num_steps=1, dev=None)
    return client(lab.export())


def client(path):
    """Returns a function that sends a request to a signature of the export."""
    model = tf.saved_model.load(path)

    def ask(name, **inputs):
        specs = model.signatures[name].structured_input_signature[1]
        found = model.signatures[name](
            **{k: tf.constant(x, specs[k].dtype) for k, x in inputs.items()}
        )
        return {key: x.numpy() for key, x in found.items()}

    return ask


def assert_spared(ask, name, problem, **inputs):
    """The first row is bad, and the second good."""
    merged, alone = ask(name, **inputs), ask(name, **{k: x[1:] for k, x in inputs.items()})
    for key, rows in merged.items():
        assert rows[1:].ravel().tolist() == pytest.approx(alone[key].ravel().tolist(), abs=1e-5), (
            key
        )
        assert set(np.ravel(rows[0]).tolist()) <= {b"", -1, float(np.float32(FLOOR))}, key
    with pytest.raises(tf.errors.InvalidArgumentError, match=problem):
        ask(name, **{k: x[:1] for k, x in inputs.items()})


def fields(message):
    """Splits any protocol buffer into (field number, content), by protobuf's own parser."""
    found = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [(x.field_number, x.data) for x in found]


@pytest.mark.slow
@pytest.mark.grappler
def test_a_language_model(lab, shared):
    shared.train_bytes()
    path = lab.export()
    ask = client(path)
    assert_spared(ask, "sample", "length must be", text=["a", "b"], length=[-1, 5], **DRAW)
    assert_spared(ask, "symbols", "ids must be", ids=[999, 3])
    json.dumps(ask("serving_default", text=["\x01"])["log_prob"].tolist(), allow_nan=False)

    requests, file = [], path / "assets.extra/tf_serving_warmup_requests"
    for record in tf.data.TFRecordDataset(str(file)).as_numpy_iterator():
        request = dict(fields(dict(fields(record))[6]))[1]
        (_, spec), *entries = fields(request)
        assert [number for number, _ in fields(request)] == [1] + [2] * len(entries)
        pairs = (dict(fields(entry)) for _, entry in entries)
        inputs = {x[1].decode(): make_ndarray(TensorProto.FromString(x[2])) for x in pairs}
        requests.append((dict(fields(spec))[3].decode(), inputs))
    assert len(requests) == 6 and all(lab.serve(path, *requests))


@pytest.mark.slow
def test_a_translator(shared):
    ask = client(shared.export("translator").path)
    assert_spared(ask, "n_best", "too long", text=["a" * 2_000_000, "old cat"])
    scores = ask("n_best", text=[""])["scores"]
    assert scores[0, 0] == 0 and scores[0, 1] == np.float32(FLOOR)


@pytest.mark.slow
def test_a_tagger(lab, shared):
    shared.train("tagger")
    with mock.patch("tfseq.serving.limits.MAX_TOKENS", 20):
        ask = client(lab.export("--model=run"))
    assert_spared(ask, "serving_default", "too long", text=["a " * 21, "old cat"])
    assert_spared(ask, "spans", "too many steps", text=[b"a\xff" * 35, b"old cat"])
    assert_spared(ask, "tokens", "too long", tokens=[["a"] * 21, ["old"] + [""] * 20])
    # TF Serving pads a request with its first element.
    padded = ask("counted_tokens", tokens=[["old", "cat", "old", "old"]], length=[2])
    for key, rows in ask("tokens", tokens=[["old", "cat", "", ""]]).items():
        np.testing.assert_array_equal(padded[key], rows)


@pytest.mark.slow
def test_another_clients_k_adds_only_blanks(shared):
    ask = client(shared.export("classifier").path)
    found = ask("top_k", text=["old cat"] * 2, k=[1, 3])
    assert found["labels"][0].tolist() == [found["labels"][1, 0], b"", b""]
    assert (found["probabilities"] > 0).tolist() == [[True, False, False], [True] * 3]


PLACE = """
for layer in network.values():
    if layer.get("from") == {0!r}:
        layer["from"] = "limited"
network["limited"] = dict(zip(["class", "from", "max_length"], ["learned_positions", {0!r}, 70]))
"""
GENERIC = """
model, max_seqs, train = "run", 2, {"class": "Arrays", "files": "train.npz"}
network = {
    "embed": {"class": "linear", "n_out": 4},
    "output": {"class": "softmax", "from": "embed", "loss": "ce"},
}
"""


@pytest.mark.slow
def test_a_language_model_past_its_positions(lab):
    lab.extend_config(PLACE.format("embed"))
    lab.extend_config("train = {'class': 'WordCorpus', 'path': 'train.txt', 'seq_len': 4}")
    lab.write("train.txt", "a b c\nb c\n" * 30)
    ask = exported(lab)
    assert_spared(ask, "serving_default", "at most 70", text=["a " * 70, "a " * 69])
    assert_spared(ask, "start", "at most 70", text=["a " * 70, "a " * 69])
    state = ask("start", text=["a " * 68] * 2)["state"]
    assert_spared(ask, "step", "at most 70", text=["a a", "a"], state=state)
    assert_spared(ask, "sample", "at most 70", text=["a " * 68] * 2, length=[3, 2], **DRAW)
    long_prompt, _ = ask("sample", text=["a " * 68, "a"], length=[2, 60], **DRAW)["text_bytes"]
    assert long_prompt.split()[:68] == [b"a"] * 68


@pytest.mark.slow
@pytest.mark.parametrize(
    "case, layer, most",
    [("classifier", "embed", 70), ("masked_words", "words", 70), ("tagger", "words", 64)],
)
def test_a_text_past_the_positions(lab, case, layer, most):
    write_case(lab.folder, case)
    lab.extend_config(PLACE.format(layer))
    text = ["old " * (most + 1), "old " * most]
    assert_spared(exported(lab), "serving_default", f"at most {most}", text=text)


@pytest.mark.slow
def test_a_source_past_the_positions(lab):
    write_case(lab.folder, "translator")
    lab.extend_config("""
network["embed"] = network["encoder"]
network["encoder"] = {"class": "learned_positions", "from": "embed", "max_length": 70}""")
    assert_spared(exported(lab), "n_best", "at most 70", text=["a " * 70, "a " * 69])


def test_a_generic_model(lab):
    lab.write("config.py", GENERIC + PLACE.format("embed"))
    rows, ids = np.zeros((2, 71), int), np.arange(10).reshape(2, 5) % 3
    np.savez("train.npz", data=ids, classes=ids)
    ask = exported(lab)
    assert_spared(ask, "serving_default", "at most 70", data=rows, data_length=[71, 70])
    for lengths in [72, 3], [-1, 0]:
        found = ask("serving_default", data=rows[:, :3], data_length=lengths)
        assert all(np.array_equal(*x) for name, x in found.items() if name != "length")
    rows[:, 2] = 99
    assert_spared(ask, "serving_default", "data must", data=rows, data_length=[3, 2])
