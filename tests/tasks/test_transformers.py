"""Transformers as language models and translators, through the commands."""

import json

import numpy as np
import pytest
import tensorflow as tf
from lab import TEXT
from tiny import write_case

import tfseq
from tfseq.core.structs import Batch

BLOCKS = """
network["hidden"] = {
    "class": "transformer", "from": "embed", "num_layers": 2, "num_heads": 3,
    "attention_left_only": True, "window": 20, "rotary": True,
}
learning_rate = 0.05
"""
PLACED = """
network["placed"] = {"class": "learned_positions", "from": "embed", "max_length": 24}
network["hidden"].update({"from": "placed", "rotary": False, "window": None, "num_layers": 1})
"""


@pytest.mark.slow
@pytest.mark.grappler
def test_a_text_scores_the_same_in_every_way(lab):
    lab.extend_config(BLOCKS)
    lab.train()
    assert b"attention" in b"".join(x.read_bytes() for x in lab.folder.glob("run/*/dev/events*"))
    text = TEXT[3000:3400]
    lab.write("one", b"\n" + text)
    served = tf.saved_model.load(lab.export()).signatures
    each = served["token_scores"](text=tf.constant([b"other", text]))["token_log_probs"][1].numpy()
    assert each.std() > 0.5
    for length in (7, 64, 301):
        found = lab.evaluate("--data=one", seq_len=length, max_seqs=1)
        assert found["score"] == pytest.approx(-each.mean(), abs=1e-5)
    found = lab.evaluate(replicas=2, seq_len=7)
    assert found["score"] == pytest.approx(lab.metrics("dev")[-1]["score"], abs=1e-5)
    out = served["start"](text=tf.constant([b""]))
    for byte, expected in zip(text[:60], each, strict=False):
        assert float(out["log_probs"][0, byte]) == pytest.approx(expected, abs=1e-4)
        out = served["step"](text=tf.constant([bytes([byte])]), state=out["state"])
    answer = tfseq.load_run("run").score([text.decode()])[0]
    assert "".join(answer["tokens"]) == text.decode()
    np.testing.assert_allclose(answer["token_log_probs"], each, atol=1e-4)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"num_heads": 4}, "network.hidden.num_heads: 4 does not divide the input's width, 6"),
        ({"num_heads": 2}, "network.hidden.rotary: turns pairs"),
        ({"attention_left_only": False}, "network.hidden.window: needs attention_left_only"),
        ({"attention_left_only": False, "window": None}, "set its attention_left_only to True"),
        ({"base": "embed"}, "network.hidden: would see the symbols that it is to predict"),
        ({"window": None}, "network.hidden takes at most 1,024; shorten it, or set its `window`"),
    ],
)
def test_mistakes_are_refused_before_training(lab, settings, message):
    lab.extend_config(BLOCKS + f"network['hidden'].update({settings})")
    assert message in lab.refusal("train", max_seqs=1)
    assert not list(lab.folder.glob("run/checkpoints/*"))


@pytest.mark.slow
def test_a_text_past_the_learned_positions_is_named(lab):
    lab.extend_config(BLOCKS + PLACED)
    lab.extend_config("train = dev = {'class': 'WordCorpus', 'path': 'text.txt', 'seq_len': 4}")
    lab.write("long", "a b\n" + "a " * 30 + "\nb\n")
    limit = "network.placed takes at most 24; shorten it, or raise its max_length"
    assert limit in lab.refusal("train", train__path="long", dev=None)
    assert "warning" not in lab.train(num_steps=1).log
    assert limit in lab.refusal("eval", "--data=long")
    message = lab.refusal("predict", "--score", "--input=long")
    assert "input 2: " in message and limit in message
    assert limit in lab.refusal("predict", "--length=25")
    assert len(lab.predict("--length=24")) and lab.export().exists()


@pytest.mark.slow
@pytest.mark.grappler
def test_cached_beam_search_equals_one_that_reads_each_prefix_anew(lab):
    write_case(lab.folder, "transformer_translate")
    lab.extend_config("decoder['output'].update(beam_size=3, length_normalization=False)")
    lab.extend_config("network['output']['max_seq_len'] = 4")
    lab.train(dev=None, num_steps=30)
    task = tfseq.load_run("run")._task
    texts = ["an old cat sees Rex", "far"]
    lab.write("lines", "\n".join(texts))
    printed = lab.predict("--input=lines", "--n_best=3", "--jsonl")

    def next_log_probs(source, prefix):
        values = {"data": [[*source, 0]], "classes": [[*prefix, 0]]}
        lengths = {key: tf.constant([len(x[0])]) for key, x in values.items()}
        done = task.network.run(Batch({k: tf.constant(x) for k, x in values.items()}, lengths), {})
        return tf.nn.log_softmax(done.whole.logits["output/prob"])[0, -1].numpy()

    for text, line in zip(texts, printed, strict=True):
        source, beam = task.vocabularies["data"].encode(tf.constant([text])).to_list()[0], [(0, ())]
        for _ in range(4):
            grown = [(score, ids) for score, ids in beam if 0 in ids]
            for score, ids in (x for x in beam if 0 not in x[1]):
                grown += [(score + p, (*ids, n)) for n, p in enumerate(next_log_probs(source, ids))]
            beam = sorted(grown, reverse=True)[:3]
        names, found = task.vocabularies["classes"].names(), json.loads(line)
        assert found["translations"] == [" ".join(names[n] for n in ids if n) for _, ids in beam]
        assert found["scores"] == pytest.approx([score for score, _ in beam], abs=1e-4)
