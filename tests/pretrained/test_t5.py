"""T5 and Flan-T5 as translators, against their equations in NumPy."""

import numpy as np
import pytest
from lab import ROOT
from scipy.special import log_softmax, softmax
from small_t5 import BUCKETS, END, HEAD_DIM, HEADS, LAYERS, MAX_DISTANCE, PIECES, WIDTH, write_t5
from suites import slow_except

import tfseq

CONFIG = f"--config={ROOT}/configs/translate_pretrained.py"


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
    run = tfseq.load_run("run")
    answer, empty = run.predict(["cat dogs", ""], beam_size=1)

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

    [scored] = run.score([("cat dogs", "dog cats")])
    target = [PIECES.index(piece) for piece in ["▁dog", "▁cat", "s", "</s>"]]
    expected = [next_log_probs(weights, source, target[:n])[x] for n, x in enumerate(target)]
    assert scored["token_log_probs"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [None, 4])
def test_it_is_fine_tuned_and_exported(lab, lora):
    write_t5(lab.folder / "source", is_flan=True)
    lab.write("pairs.tsv", "cat\tgo dog\ndog\tcat\n" * 20)
    settings = {"train.path": "pairs.tsv", "dev.path": "pairs.tsv", "pretrained_opts.lora": lora}
    settings |= {"num_steps": 150, "learning_rate": 0.003 if lora else 0.02, "dropout": 0}
    lab.train(CONFIG, model="run", pretrained="source", prefix="go", **settings)
    answers = tfseq.load_run("run").predict(["cat", "dog"])
    before, *_, after = lab.metrics("dev")
    assert after["score"] < 0.7 * before["score"]
    if not lora:  # Adapters cannot move the random output's rows apart.
        assert [answer["translation"] for answer in answers] == ["go dog", "cat"]
    request = ("serving_default", {"text": np.array(["cat", "dog"], object)})
    [served] = lab.serve(lab.export("--model=run"), request)
    np.testing.assert_allclose(served["score"], [x["score"] for x in answers], atol=1e-4)
