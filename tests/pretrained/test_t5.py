"""T5 and Flan-T5 as translators, against their equations in NumPy."""

import json
import string

import numpy as np
import pytest
from lab import ROOT
from safetensors.numpy import save_file
from scipy.special import log_softmax, softmax
from suites import slow_except

import tfseq

CONFIG = f"--config={ROOT}/configs/translate_pretrained.py"
WIDTH, INNER, HEADS, HEAD_DIM, BUCKETS, MAX_DISTANCE = 8, 12, 2, 3, 8, 6
LAYERS = {"encoder": 2, "decoder": 1}
PIECES = ["<pad>", "</s>", "<unk>", "▁", "▁go", "▁cat", "▁dog", *string.ascii_lowercase]
END = 1


def write_t5(folder, is_flan):
    folder.mkdir()
    shapes = {"shared": (len(PIECES), WIDTH)}
    if is_flan:
        shapes["lm_head"] = (len(PIECES), WIDTH)
    for stack, count in LAYERS.items():
        shapes[f"{stack}.final_layer_norm"] = (WIDTH,)
        shapes[f"{stack}.block.0.layer.0.SelfAttention.relative_attention_bias"] = (BUCKETS, HEADS)
        kinds = ["SelfAttention", "EncDecAttention"][: 1 + (stack == "decoder")]
        for block in (f"{stack}.block.{number}.layer" for number in range(count)):
            for place, kind in enumerate(kinds):
                shapes[f"{block}.{place}.layer_norm"] = (WIDTH,)
                shapes[f"{block}.{place}.{kind}.o"] = (WIDTH, HEADS * HEAD_DIM)
                for role in "qkv":
                    shapes[f"{block}.{place}.{kind}.{role}"] = (HEADS * HEAD_DIM, WIDTH)
            feed = f"{block}.{len(kinds)}"
            shapes[f"{feed}.layer_norm"] = (WIDTH,)
            shapes[f"{feed}.DenseReluDense.wo"] = (WIDTH, INNER)
            for name in ["wi_0", "wi_1"] if is_flan else ["wi"]:
                shapes[f"{feed}.DenseReluDense.{name}"] = (INNER, WIDTH)
    rng = np.random.default_rng(0)
    weights = {name: rng.normal("norm" in name, 0.5, shape) for name, shape in shapes.items()}
    stored = {f"{name}.weight": np.float32(x) for name, x in weights.items()}
    save_file(stored, folder / "model.safetensors")
    config = {
        "model_type": "t5",
        "num_layers": LAYERS["encoder"],
        "num_decoder_layers": LAYERS["decoder"],
        "d_model": WIDTH,
        "d_ff": INNER,
        "num_heads": HEADS,
        "d_kv": HEAD_DIM,
        "vocab_size": len(PIECES),
        "relative_attention_num_buckets": BUCKETS,
        "relative_attention_max_distance": MAX_DISTANCE,
    }
    if is_flan:
        config |= {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    (folder / "config.json").write_text(json.dumps(config))
    model = {"type": "Unigram", "unk_id": 2, "vocab": [[piece, -1.0] for piece in PIECES]}
    (folder / "tokenizer.json").write_text(json.dumps({"model": model}))
    return weights


def bucket(distance, both_ways):
    """`distance` is the key's place minus the query's."""
    count = BUCKETS // 2 if both_ways else BUCKETS
    first = count if both_ways and distance > 0 else 0
    size = abs(distance) if both_ways else max(-distance, 0)
    exact = count // 2
    if size >= exact:
        size = exact + int(np.log(size / exact) / np.log(MAX_DISTANCE / exact) * (count - exact))
    return first + min(size, count - 1)


def next_log_probs(weights, source, written):
    def norm(name, x):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weights[name]

    def attention(name, x, base, bias):
        q, k, v = (
            (y @ weights[f"{name}.{role}"].T).reshape(len(y), HEADS, HEAD_DIM)
            for role, y in zip("qkv", (x, base, base), strict=True)
        )
        shares = softmax(np.einsum("thf,shf->hts", q, k) + bias, -1)
        return np.einsum("hts,shf->thf", shares, v).reshape(len(x), -1) @ weights[f"{name}.o"].T

    def feed_forward(name, x):
        if f"{name}.wi" in weights:
            return np.maximum(x @ weights[f"{name}.wi"].T, 0) @ weights[f"{name}.wo"].T
        g = x @ weights[f"{name}.wi_0"].T
        gate = g * (1 + np.tanh((2 / np.pi) ** 0.5 * (g + 0.044715 * g**3))) / 2
        return gate * (x @ weights[f"{name}.wi_1"].T) @ weights[f"{name}.wo"].T

    def stack(name, ids, encoded):
        x = weights["shared"][ids]
        steps = range(len(ids))
        table = weights[f"{name}.block.0.layer.0.SelfAttention.relative_attention_bias"]
        bias = table[[[bucket(s - t, encoded is None) for s in steps] for t in steps]]
        bias = bias.transpose(2, 0, 1)
        if encoded is not None:
            bias = np.where(np.tri(len(ids)), bias, -np.inf)
        for block in (f"{name}.block.{number}.layer" for number in range(LAYERS[name])):
            y = norm(f"{block}.0.layer_norm", x)
            x = x + attention(f"{block}.0.SelfAttention", y, y, bias)
            feed = f"{block}.1"
            if encoded is not None:
                y = norm(f"{block}.1.layer_norm", x)
                x = x + attention(f"{block}.1.EncDecAttention", y, encoded, 0)
                feed = f"{block}.2"
            x = x + feed_forward(f"{feed}.DenseReluDense", norm(f"{feed}.layer_norm", x))
        return norm(f"{name}.final_layer_norm", x)

    last = stack("decoder", [0, *written], stack("encoder", source, None))[-1]
    return log_softmax(last @ weights.get("lm_head", weights["shared"] * WIDTH**-0.5).T)


@pytest.mark.parametrize("kind", slow_except(["t5", "flan"], "flan"))
def test_greedy_search_follows_the_equations(lab, kind):
    weights = write_t5(lab.folder / "source", is_flan=kind == "flan")
    settings = {"network.output.max_seq_len": 9, "prefix": "go"}
    lab.train(CONFIG, model="run", pretrained="source", **settings)
    answer, empty = tfseq.load_run("run").predict(["cat dogs", ""], beam_size=1)

    source = [PIECES.index(piece) for piece in ["▁go", "▁cat", "▁dog", "s", "</s>"]]
    written = []
    log_prob = 0
    while len(written) < 9 and END not in written:
        log_probs = next_log_probs(weights, source, written)
        written.append(int(log_probs.argmax()))
        log_prob += log_probs.max()
    text = "".join(PIECES[number] for number in written if number > 2).replace("▁", " ")
    assert answer["translation"] == text.removeprefix(" ")
    assert answer["score"] == pytest.approx(log_prob / len(written), abs=1e-5)
    assert empty["translation"] == ""


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, 4])
def test_it_is_fine_tuned_and_exported(lab, lora):
    write_t5(lab.folder / "source", is_flan=True)
    lab.write("pairs.tsv", "cat\tdog dog\ndog\tcat\n" * 20)
    settings = {"train.path": "pairs.tsv", "dev.path": "pairs.tsv", "pretrained_opts.lora": lora}
    settings |= {"num_steps": 150, "learning_rate": 0.003 if lora else 0.02, "dropout": 0}
    lab.train(CONFIG, model="run", pretrained="source", prefix="go", **settings)
    answers = tfseq.load_run("run").predict(["cat", "dog"])
    before, *_, after = lab.metrics("dev")
    assert after["score"] < 0.7 * before["score"]
    if not lora:  # Adapters cannot move the random output's rows apart.
        assert [answer["translation"] for answer in answers] == ["dog dog", "cat"]
    request = ("serving_default", {"text": np.array(["cat", "dog"], object)})
    [served] = lab.serve(lab.export("--model=run"), request)
    np.testing.assert_allclose(served["score"], [x["score"] for x in answers], atol=1e-4)
