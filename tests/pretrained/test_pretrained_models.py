"""Tiny random models, from raw text through the commands, against their equations in NumPy."""

import json
import shutil

import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT, assert_same
from scipy.special import expit, softmax
from small_models import POSITIONS, SYMBOLS, Reference, framed, pieces_of, write_model
from suites import slow_except
from tiny import write_case

import tfseq

TEXTS = ["The old cat runs.", "", "né 中 dogs", "a " * 30]


def use(lab, config, family, *head, **options):
    folder = write_model(lab.folder / "source", family, *head, **options)
    lab.write("config.py", (ROOT / "configs" / f"{config}.py").read_text())
    lab.extend_config("model, pretrained = 'run', 'source'")
    return Reference(folder, family)


@pytest.mark.slow
def test_fine_tuning_keeps_a_head_only_for_its_own_labels(lab):
    use(lab, "classify_pretrained", "bert", "Sequence")
    lab.train(num_steps=0, model="as_it_is")
    rows = "text,label\n" + "the cat,yes\nthe old cat,yes\nthe dog,no\nan old dog,no\n" * 5
    lab.write("own.csv", rows)
    lab.write("other.csv", rows.replace(",no", ",never"))
    lab.train(train__path="own.csv", num_steps=1, learning_rate=0)
    np.testing.assert_array_equal(lab.weights()["output/W"], lab.weights("as_it_is")["output/W"])
    assert "its head is not used" in lab.train("--dry_run", train__path="other.csv").log
    problem = lab.refusal("train", train__path="other.csv", num_steps=0, model="random")
    assert "num_steps: is 0, but the data has other labels than the model's head" in problem


@pytest.mark.parametrize("family", ["bert", "distilbert", "roberta"])
@pytest.mark.slow
def test_a_model_with_a_head_predicts_as_it_is(lab, family):
    reference = use(lab, "classify_pretrained", family, "Sequence")
    lab.train(num_steps=0)
    shutil.rmtree("source")
    ids = [pieces_of(family, text) for text in TEXTS]
    states = [reference.encode(*framed(family, x[: POSITIONS - 2])) for x in ids]
    shares = np.array([softmax(reference.head("Sequence", x)) for x in states])
    lab.write("lines", "\n".join(TEXTS))
    result = lab.run("predict", "--model=run", "--input=lines", "--jsonl")
    rows = list(map(json.loads, result.out.splitlines()))
    assert [x["label"] for x in rows] == [("no", "yes", "maybe")[n] for n in shares.argmax(1)]
    np.testing.assert_allclose([x["probability"] for x in rows], shares.max(1), atol=1e-5)
    assert [x["cut"] for x in rows] == [len(x[POSITIONS - 2 :]) for x in ids]
    assert f"is cut to {POSITIONS} pieces" in result.log
    means = [x.mean(0) for x in states]
    np.testing.assert_allclose(tfseq.load_run("run").vectors(TEXTS), means, atol=1e-5)
    if family != "distilbert":
        request = {"text": TEXTS}
        answer, found = lab.serve(lab.export(), ("serving_default", request), ("vectors", request))
        np.testing.assert_allclose(answer["probability"], shares.max(1), atol=1e-5)
        np.testing.assert_allclose(found["vector"], means, atol=1e-5)


@pytest.mark.parametrize("family", slow_except(["bert", "roberta"], "bert"))
def test_a_head_for_numbers_scores_pairs(lab, family):
    reference = use(lab, "classify_pretrained", family, "Sequence", ["score"])
    assert "set train.labels=number" in lab.refusal("train", num_steps=0)
    lab.train(num_steps=0, train__labels="number", train__pair_column="other")
    pairs = [["the cat", "a dog"], ["", "far"]]
    rows = (framed(family, *(pieces_of(family, text) for text in pair)) for pair in pairs)
    expected = [reference.head("Sequence", reference.encode(*row))[0] for row in rows]
    found = [x["value"] for x in tfseq.load_run("run").predict(pairs)]
    np.testing.assert_allclose(found, expit(expected), atol=1e-5)


@pytest.mark.slow
def test_roberta_does_not_count_padding_in_a_text_as_a_position(lab):
    reference = use(lab, "classify_pretrained", "roberta")
    lab.train(num_steps=0)
    ids, _ = framed("roberta", [*pieces_of("roberta", "a"), 1, *pieces_of("roberta", " cat")])
    [vector] = tfseq.load_run("run").vectors(["a<pad> cat"])
    np.testing.assert_allclose(vector, reference.encode(ids).mean(0), atol=1e-5)


def test_a_sentence_model_pools_as_its_files_say(lab):
    reference = use(lab, "classify_pretrained", "bert")
    paths = {"Transformer": "", "Pooling": "Pooling", "Normalize": "Normalize"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": x} for k, x in paths.items()]
    lab.write("source/modules.json", json.dumps(modules))
    lab.write("source/Pooling/config.json", '{"pooling_mode_cls_token": true}')
    lab.write("source/sentence_bert_config.json", '{"max_seq_length": 9}')
    settings = {"prompts": {"q": "see "}, "default_prompt_name": "q", "truncate_dim": 5}
    lab.write("source/config_sentence_transformers.json", json.dumps(settings))
    lab.train(num_steps=0)
    lab.write("lines", TEXTS[-1])
    assert "add --vectors" in lab.refusal("predict", "--input=lines")
    first = reference.encode(*framed("bert", pieces_of("bert", "see " + TEXTS[-1])[:7]))[0]
    [line] = lab.predict("--input=lines", "--vectors")
    np.testing.assert_allclose(
        [*map(float, line.split())], first[:5] / np.linalg.norm(first), atol=1e-5
    )


def test_a_tagger_labels_every_word_through_windows(lab):
    labels = ["O", "B-X", "I-X"]
    reference = use(lab, "tagger_pretrained", "bert", "Token", labels)
    lab.train(num_steps=0)
    long, run = "cat dog old the an see far".split() * 3, tfseq.load_run("run")

    def tags(words):
        ids = framed("bert", pieces_of("bert", " ".join(words)))
        return softmax(reference.head("Token", reference.encode(*ids)), 1)[1:-1]

    # Windows of 14 pieces start at 0 and 11, and the second takes over at 12.
    expected = [
        tags(["dogs", "far"])[[0, 2]],
        np.vstack([tags(long[:14])[:12], tags(long[11:])[1:]]),
    ]
    for row, shares in zip(run.predict([["dogs", "far"], long]), expected, strict=True):
        assert row["tags"] == [labels[n] for n in shares.argmax(1)]
        np.testing.assert_allclose(row["probabilities"], shares.max(1), atol=1e-5)


LIMITED_TAGGER = """
network["limited"] = {"class": "learned_positions", "from": "words", "max_length": 6}
network["output"]["from"] = ["limited", "spelling"]
train["path"] = dev["path"] = "train.tags"
"""
LIMITED_CLASSIFIER = """
network["bag"] = {"class": "linear", "from": "data", "n_out": 4}
network["limited"] = {"class": "learned_positions", "from": "bag", "max_length": 6}
network["mean"] = {"class": "reduce", "from": "limited", "mode": "mean", "axes": "T"}
network["output"]["from"] = ["mean", "sentence"]
train["path"] = dev["path"] = "train.csv"
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "config, layers",
    [("tagger_pretrained", LIMITED_TAGGER), ("classify_pretrained", LIMITED_CLASSIFIER)],
    ids=["tagger", "classifier"],
)
def test_a_text_too_long_for_a_layer_beside_the_model_is_named(lab, config, layers):
    use(lab, config, "bert")
    lab.write("train.tags", "the O\ncat B-X\n\na O\ndog B-X\n\n" * 5)
    lab.write("train.csv", "text,label\n" + "the cat,yes\nthe dog,no\n" * 5)
    lab.extend_config(layers)
    lab.train(num_steps=1)
    with pytest.raises(tfseq.DataError, match=r"input 2: .*network\.limited takes at most 6"):
        list(tfseq.load_run("run").predict(["the cat", "a " * 8]))


@pytest.mark.slow
def test_gpt2_scores_samples_and_steps_past_its_window(lab):
    reference = use(lab, "gpt2", "gpt2")
    lab.train()
    names, run, text = SYMBOLS["gpt2"], tfseq.load_run("run"), "the cat's né dog, aaaaa" * 3
    ids = pieces_of("gpt2", text)

    def following(ids):
        while len(ids) > POSITIONS:
            ids = ids[POSITIONS // 2 :]
        return reference.next_log_probs(ids or [len(names) - 1])

    expected = [following(ids[:n])[x] for n, x in enumerate(ids)]
    empty, found, one = run.score(["", text, "t"])
    assert len(ids) > 2 * POSITIONS and empty["log_prob"] == 0
    np.testing.assert_allclose(found["token_log_probs"], expected, atol=2e-5)
    assert one["log_prob"] == pytest.approx(expected[0], abs=1e-5)
    symbols = run._task.vocabularies["data"].symbols
    for prompt in ("", text):
        greedy = pieces_of("gpt2", prompt)
        for _ in range(20):
            greedy.append(following(greedy).argmax())
        result = lab.run("predict", f"--prompt={prompt}", "--length=20", "--top_k=1")
        assert result.out[:-1] == b"".join(symbols[n] for n in greedy) and "slides" in result.log
    served = tf.saved_model.load(lab.export()).signatures
    out = served["start"](text=tf.constant(["", "the"]))
    out = served["step"](text=tf.constant(["the cat", " cat"]), state=out["state"])
    expected = following(pieces_of("gpt2", "the cat"))
    np.testing.assert_allclose(out["log_probs"], [expected] * 2, atol=2e-5)
    full = "t" * POSITIONS
    assert len(pieces_of("gpt2", full)) == POSITIONS
    past, within = served["start"](text=tf.constant([full + "t", full]))["log_probs"].numpy()
    np.testing.assert_allclose(within, following(pieces_of("gpt2", full)), atol=2e-5)
    assert past.max() < -1e29


def test_gpt2_is_fine_tuned_with_a_score_before_and_after(lab):
    use(lab, "gpt2", "gpt2")
    lab.train(data="text.txt", learning_rate=0.02, num_steps=20)
    before, after = lab.metrics("dev")
    assert (before["step"], after["step"]) == (0, 20)
    assert after["bits_per_byte"] < 0.9 * before["bits_per_byte"]


@pytest.mark.slow
def test_fine_tuning_resumes_without_the_model_and_spares_what_is_frozen(lab):
    use(lab, "classify_pretrained", "bert")
    lab.train(num_steps=0, model="start")
    write_case(lab.folder / "source", "classifier")
    shutil.copy("source/train.labels", "train.labels")
    lab.extend_config("train['path'], pretrained_opts['frozen'], save_steps = 'train.labels', 2, 2")
    settings = dict(num_steps=6, max_seqs=4, eval_steps=3)
    lab.train(model="whole", **settings)
    lab.train_until(5, kill=True, **settings)
    shutil.rmtree("source")
    lab.train(**settings)
    assert_same(lab.weights(), lab.weights("whole"))
    start = lab.weights("start")
    trained = lab.weights()
    changed = {k.split("/")[0] for k, x in start.items() if not np.array_equal(x, trained[k])}
    assert changed == {"block2", "output"}
    assert not any("block1" in name for name in lab.checkpoint()["optimizer"])
    assert "the run began from" in lab.refusal("train", pretrained="other/name", **settings)


@pytest.mark.slow
def test_a_bilstm_and_a_crf_train_on_top_and_serve(lab):
    write_case(lab.folder, "tagger")
    use(lab, "tagger_pretrained", "roberta")
    lab.extend_config("""
network["output"]["class"] = "crf"
for name, way in {"ahead": 1, "back": -1}.items():
    network[name] = {"class": "rec", "unit": "lstm", "from": "words", "n_out": 4, "direction": way}
network["output"]["from"] = ["ahead", "back", "spelling"]
train["path"], dev["path"], learning_rate, eval_steps = "train.tags", "dev.tags", 0.03, 100""")
    lab.train(num_steps=40)
    assert lab.metrics("dev")[-1]["span_f1"] > 0.9
    line = "an old  Rex a " * 6
    [found] = tfseq.load_run("run").spans([line])
    assert len(found["spans"]) == 12
    assert all(line[x["start"] : x["end"]] == x["text"] for x in found["spans"])
    assert lab.export().exists()
