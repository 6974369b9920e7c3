"""MPNet and its layers, against their equations in NumPy."""

import math

import numpy as np
import pytest
from lab import ROOT
from safetensors.numpy import load_file, save_file
from scipy.special import softmax
from small_models import HEADS, WIDTH, Reference, framed, pieces_of, write_model
from tiny import write_case

import tfseq
from tfseq.layers import Transformer
from tfseq.layers.distance_bias import DistanceBias

TABLE = np.random.default_rng(0).normal(size=(32, HEADS)).astype(np.float32)
RENAMED = {
    "roberta.": "mpnet.",
    "self.query": "attn.q",
    "self.key": "attn.k",
    "self.value": "attn.v",
    "attention.output.dense": "attention.attn.o",
    "attention.output.LayerNorm": "attention.LayerNorm",
}


def bucket(offset):
    """Of a key that lies `offset` steps after its query."""
    distance = abs(offset)
    if distance >= 8:
        distance = min(15, 8 + int(math.log(distance / 8) / math.log(16) * 8 + 1e-9))
    return distance + 16 if offset > 0 else distance


class MpNetReference(Reference):
    def attend(self, q, k, v):
        q, k, v = (x.reshape(len(x), HEADS, -1) for x in (q, k, v))
        buckets = [[bucket(s - t) for s in range(len(k))] for t in range(len(q))]
        energies = np.einsum("thf,shf->tsh", q, k) / np.sqrt(WIDTH / HEADS) + TABLE[buckets]
        return np.einsum("tsh,shf->thf", softmax(energies, 1), v).reshape(len(q), WIDTH)


def write_mpnet(folder):
    """Turns a RoBERTa into an MPNet, and returns its reference."""
    write_model(folder, "roberta", model_type="mpnet", tokenizer_class="RobertaTokenizer")
    reference = MpNetReference(folder, "roberta")
    reference.tensors["embeddings.token_type_embeddings.weight"][:] = 0
    tensors = {"mpnet.encoder.relative_attention_bias.weight": TABLE}
    for name, tensor in load_file(folder / "model.safetensors").items():
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        if "token_type" not in name:
            tensors[name] = tensor
    save_file(tensors, folder / "model.safetensors")
    return reference


def test_each_distance_has_the_bias_of_its_bucket():
    layer = DistanceBias(HEADS)
    layer.build((None, None, 1))
    layer.W.assign(TABLE)
    biases = layer(np.zeros((1, 200, 1))).numpy().reshape(HEADS, -1)
    np.testing.assert_array_equal(biases.T, TABLE[[bucket(d) for d in range(-128, 129)]])


def test_each_span_or_window_is_read_on_its_own():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(2, 7, WIDTH)).astype(np.float32)
    bias = rng.normal(size=(2, 5 * HEADS)).astype(np.float32)
    block = Transformer(1, HEADS, ff_dim=4, span=4)
    first = block(inputs[:, :4], bias=bias)
    second = block(inputs[:, 4:], bias=bias)
    np.testing.assert_allclose(block(inputs, bias=bias), np.hstack([first, second]), atol=1e-5)

    offsets = np.int32([[0, 1, 2, 3, 0, 1, 2], [0, 1, 0, 1, 2, 3, 0]])
    windowed = block(inputs, bias=bias, offsets=offsets)
    np.testing.assert_allclose(windowed[0, 4:], second[0], atol=1e-5)
    middle = block(inputs[:, 2:6], bias=bias)
    np.testing.assert_allclose(windowed[1, 2:6], middle[1], atol=1e-5)


@pytest.mark.slow
def test_mpnet_gives_its_vectors_in_the_api_and_the_export(lab):
    reference = write_mpnet(lab.folder / "source")
    config = f"--config={ROOT}/configs/sentence_vectors.py"
    lab.train(config, model="run", pretrained="source", num_steps=0)
    texts = ["the old cat runs", "", "a dog"]
    rows = [framed("roberta", pieces_of("roberta", text))[0] for text in texts]
    expected = [reference.encode(ids).mean(0) for ids in rows]
    np.testing.assert_allclose(tfseq.load_run("run").vectors(texts), expected, atol=1e-5)
    requests = [("serving_default", {"text": np.array(x, object)}) for x in (texts, [])]
    served, empty = lab.serve(lab.export("--model=run"), *requests)
    np.testing.assert_allclose(served["vector"], expected, atol=1e-5)
    assert empty["vector"].shape == (0, WIDTH)


@pytest.mark.slow
@pytest.mark.parametrize("config, suffix", [("classify", "labels"), ("tagger", "tags")])
def test_mpnet_is_fine_tuned_on_texts_past_its_positions(lab, config, suffix):
    write_case(lab.folder, "tagger")
    write_mpnet(lab.folder / "source")
    files = {"train__path": f"train.{suffix}", "dev__path": f"dev.{suffix}"}
    flag = f"--config={ROOT}/configs/{config}_pretrained.py"
    log = lab.train(flag, model="run", pretrained="source", num_steps=2, **files).log
    assert " cut " not in log
    assert np.abs(lab.weights()["distances/W"] - TABLE).max() > 0
