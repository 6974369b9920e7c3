"""Sentence vectors: their data, their loss, their metrics and their prompts."""

import json
import pickle
import random

import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT, assert_same
from safetensors.numpy import save_file
from scipy.special import logsumexp
from scipy.stats import spearmanr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from small_models import WIDTH, Reference, framed, pieces_of, write_model

import tfseq
from tfseq.core.errors import DataError
from tfseq.core.relations import OTHER, QUERY, RELATIONS_FIELD, SCORED
from tfseq.data.cache import Cache
from tfseq.losses.base import Head
from tfseq.losses.cosine import Cosine
from tfseq.sklearn import TextEncoder
from tfseq.sources.text_pairs import TextPairs
from tfseq.vocab.relations import RelationScale

WORDS = "the cat dog old an see home far".split()


def use_config(lab):
    folder = write_model(lab.folder / "bert", "bert")
    lab.write("config.py", (ROOT / "configs" / "sentence_vectors.py").read_text())
    lab.extend_config("model, pretrained = 'run', 'bert'")
    return Reference(folder, "bert")


def random_rows(count, columns, seed=0):
    rng = random.Random(seed)
    texts = (" ".join(rng.choices(WORDS, k=rng.randint(1, 4))) for _ in range(count * columns))
    return [[next(texts) for _ in range(columns)] for _ in range(count)]


def write_rows(lab, name, rows):
    lab.write(name, "".join("\t".join(map(str, row)) + "\n" for row in rows))


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def vector_of(reference, text):
    return reference.encode(*framed("bert", pieces_of("bert", text))).mean(0)


def loss_of(vectors, target):
    head = Head(None, RELATIONS_FIELD, tf.constant(vectors), tf.constant(vectors))
    lengths = np.isin(target[:, 0], (QUERY, SCORED)).astype(np.int32)
    loss, sums = Cosine(sharpness=5)(head, tf.constant(target), lengths, True)
    assert float(sums["loss"]) == pytest.approx(float(loss))
    return float(loss)


def test_a_query_picks_its_answer_from_all_but_its_other_answers():
    # The queries 0 and 4 are one text, the third has the first's answer, and a row is padding.
    texts = [0, 1, 2, 3, 0, 5, 6, 1, 0]
    roles = [QUERY, OTHER] * 4 + [0]
    vectors = np.random.default_rng(0).normal(size=(7, 4)).astype(np.float32)[texts]
    logits = 5 * unit(vectors) @ unit(vectors).T
    candidates = {0: [1, 3], 2: [3, 1, 5, 7], 4: [5, 3], 6: [7, 3, 5]}
    expected = sum(logsumexp(logits[n, rows]) - logits[n, n + 1] for n, rows in candidates.items())
    target = np.float32([roles, texts, [0] * 9]).T
    assert loss_of(vectors, target) == pytest.approx(expected, rel=1e-5)


def test_the_cosine_of_a_scored_pair_is_drawn_to_its_place_in_the_range_of_scores():
    wanted = RelationScale.of(np.array([1, 5])).cosines(np.array([1.0, 4.0, 2.0, 5.0]))
    assert wanted.tolist() == [0, 0.75, 0.25, 1]
    assert RelationScale.of(None).cosines(np.array([-2, 0, 2])).tolist() == [0, 0.5, 1]
    vectors = np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32)
    cosines = np.sum(unit(vectors[::2]) * unit(vectors[1::2]), axis=1)
    target = np.float32([[SCORED, OTHER] * 4, range(8), np.repeat(wanted, 2)]).T
    assert loss_of(vectors, target) == pytest.approx(5 * np.sum((cosines - wanted) ** 2), rel=1e-5)


def read(lab, content, **options):
    path = lab.write("pairs.csv", content)
    corpus = TextPairs(path=str(path), **options)._read(Cache(str(lab.folder / "cache")))
    texts = [text.decode() for block in corpus.texts.blocks() for text in block]
    scores = corpus.scores(None)
    return texts[: corpus.texts_per_example], None if scores is None else scores[0]


@pytest.mark.parametrize(
    "content, options, texts, score",
    [
        ("a b,c d\ne f,g h\n", {}, ["a b", "c d"], None),
        ("a b\tc d\te f\ng\th\ti\n", {}, ["a b", "c d", "e f"], None),
        ("a b,c d,2.5\ne,f,1\n", {}, ["a b", "c d"], 2.5),
        ("a,b,3\nc,d,1\ne,f,2\n", {}, ["a", "b"], 3),
        ("\ufeffScore;Sentence1;Sentence2\r\n2,5;a b;c d\r\n", {}, ["a b", "c d"], 2.5),
        ("id,answer,question\n7,a b,c d\n", {}, ["c d", "a b"], None),
        ("id,qid1,qid2,question1,question2,is_duplicate\n0,1,2,a,b,true\n", {}, ["a", "b"], 1),
        ('{"negative": "n", "anchor": "a", "positive": "p"}\n', {}, ["a", "p", "n"], None),
        ("genre,sentence_A,sentence_B\nnews,a,b\n", {}, ["a", "b"], None),
        ("x,y,z\na,b,c\n", {"text_column": "z", "pair_column": "x"}, ["c", "a"], None),
        ("a,b,2\nc,d,2\n", {"text_column": 0, "pair_column": 1}, ["a", "b"], 2),
        ("text,other,score\na,b,3\nc,d,1\ne,f,2\n", {}, ["a", "b"], 3),
        ("query,answer,year\na,b,1999\n", {"labels": "none"}, ["a", "b"], None),
    ],
)
def test_the_columns_are_found(lab, content, options, texts, score):
    assert read(lab, content, **options) == (texts, score)


@pytest.mark.parametrize(
    "content, message",
    [
        ("query,answer,year\na,b,1999\n", "'year' may hold scores"),
        ("premise,hypothesis,label\na,b,neutral\n", "holds labels such as 'neutral'"),
        ("a b,c d,same\ne f,g h,other\n" * 20, "holds labels such as 'same'"),
        ("text,label\na b,spam\nc d,ham\n", "holds labels such as 'spam'"),
        ("a,b,c,d\ne,f,g,h\n", "unclear which two columns"),
        ("a,b,1\nc,d,\ne,f,3\n", r"pairs\.csv:2: the score '' is no number"),
        ("a,b\nc,\ne,f\n", r"pairs\.csv:2: column 1 is empty"),
        ("query,answer\n", "holds no examples"),
    ],
)
def test_a_doubtful_table_is_refused(lab, content, message):
    with pytest.raises(DataError, match=message):
        read(lab, content)


def test_what_could_teach_nothing_is_refused(lab):
    use_config(lab)
    write_rows(lab, "equal.tsv", [[*row, 1] for row in random_rows(20, 2)])
    assert "every pair has the score 1" in lab.train(train__path="equal.tsv", status=2).log
    settings = {"train__path": "equal.tsv", "train__labels": "none"}
    assert "max_seqs: is 1" in lab.refusal("train", max_seqs=1, **settings)
    assert "use 'cosine'" in lab.refusal("train", network__output__loss="mse", **settings)


@pytest.mark.slow
def test_the_metrics_are_those_of_the_vectors_whatever_the_batches(lab):
    reference = use_config(lab)
    lab.train(num_steps=0, max_seqs=7)
    run = tfseq.load_run("run")

    def cosine(first, second):
        return unit(vector_of(reference, first)) @ unit(vector_of(reference, second))

    pairs = [pair for pair in random_rows(30, 2) if pair[0] != pair[1]]
    scores = [len(first) % 5 for first, _ in pairs]
    firsts, seconds = map(list, zip(*pairs, strict=True))
    metrics = run.evaluate((firsts, seconds, scores))
    expected = spearmanr(scores, [cosine(*pair) for pair in pairs]).statistic
    assert metrics["spearman"] == pytest.approx(expected, abs=1e-3)
    assert metrics["count"] == len(pairs)

    triples = [row for row in random_rows(30, 3) if row[0] != row[1]]
    documents = {text for row in triples for text in row[1:]}
    ranks = []
    for query in {row[0] for row in triples}:
        answers = {row[1] for row in triples if row[0] == query}
        found = sorted(documents - {query}, key=lambda text: -cosine(query, text))
        ranks.append(1 + min(map(found.index, answers)))
    metrics = run.evaluate(triples)
    assert metrics["mrr"] == pytest.approx(np.mean(1 / np.array(ranks)))
    assert metrics["recall_at_10"] == pytest.approx(np.mean(np.array(ranks) <= 10))
    assert metrics["documents"] == len(documents)


@pytest.mark.slow
def test_replicas_share_their_negatives(lab):
    use_config(lab)
    write_rows(lab, "rows.tsv", random_rows(40, 3))
    settings = {"train__path": "rows.tsv", "num_steps": 4, "max_seqs": 7, "eval_steps": 4}
    settings |= {"optimizer__epsilon": 1e-2, "learning_rate": 0.1}
    lab.train(**settings)
    lab.train(model="four", replicas=4, **settings)  # Its shards cut through examples.
    assert_same(lab.weights("four"), lab.weights(), 1e-5)
    for split in ("train", "dev"):
        score = lab.metrics(split)[-1]["score"]
        assert lab.metrics(split, "four")[-1]["score"] == pytest.approx(score, rel=1e-4)


@pytest.mark.slow
def test_dense_modules_and_prompts_serve_training_the_api_and_the_export(lab):
    reference = use_config(lab)
    paths = {"Transformer": "", "Pooling": "Pooling", "Dense": "Dense", "Normalize": "Normalize"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": x} for k, x in paths.items()]
    lab.write("bert/modules.json", json.dumps(modules))
    lab.write("bert/Pooling/config.json", "{}")
    lab.write("bert/Dense/config.json", '{"out_features": 5}')
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(5, WIDTH)).astype(np.float32)
    bias = rng.normal(size=5).astype(np.float32)
    save_file({"linear.weight": matrix, "linear.bias": bias}, "bert/Dense/model.safetensors")
    prompts = {"query": "see ", "document": "far "}
    lab.write("bert/config_sentence_transformers.json", json.dumps({"prompts": prompts}))
    lab.train(num_steps=0)

    def expected(text):
        return unit(np.tanh(matrix @ vector_of(reference, text) + bias))

    run = tfseq.load_run("run")
    np.testing.assert_allclose(run.vectors(["cat"])[0], expected("cat"), atol=1e-5)
    [query] = run.vectors(["cat"], prompt_name="query")
    np.testing.assert_allclose(query, expected("see cat"), atol=1e-5)
    lab.write("lines", "cat\n")
    [line] = lab.predict("--input=lines", "--prompt_name=document")
    np.testing.assert_allclose(np.array(line.split(), float), expected("far cat"), atol=1e-5)
    [served] = lab.serve(lab.export(), ("document_vectors", {"text": ["cat"]}))
    np.testing.assert_allclose(served["vector"][0], expected("far cat"), atol=1e-5)

    logits = 20 * np.array([expected("far dog"), expected("far home")]) @ expected("see cat")
    score = run.evaluate([["cat", "dog", "home"]])["score"]
    assert score == pytest.approx(logsumexp(logits) - logits[0], abs=1e-4)


@pytest.mark.slow
def test_the_estimator_learns_pairs_and_feeds_a_pipeline(lab):
    reference = use_config(lab)
    frozen = TextEncoder(settings={"pretrained": "bert"})
    pipeline = make_pipeline(frozen, LogisticRegression(C=100)).fit(["cat", "far"], [0, 1])
    assert pipeline.predict(["far", "cat"]).tolist() == [1, 0]
    np.testing.assert_allclose(frozen.transform(["cat"]), [vector_of(reference, "cat")], atol=1e-5)
    assert len(frozen.get_feature_names_out()) == WIDTH

    pairs = list(zip(WORDS, "abcdefgh", strict=True))
    settings = {"pretrained": "bert", "num_steps": 100, "learning_rate": 0.1, "dropout": 0}
    encoder = TextEncoder(settings=settings | {"pretrained_opts.frozen": 1}).fit(pairs)
    encoder = pickle.loads(pickle.dumps(encoder))
    assert frozen.score(pairs) < 0.7 and encoder.score(pairs) == 1
    assert -1 <= encoder.score(pairs, range(len(pairs))) < 1
    with pytest.raises(DataError, match="one column at a time"):
        encoder.transform(pairs)


def test_a_prompt_that_the_pooling_leaves_out_is_refused_where_it_is_used(lab):
    use_config(lab)
    paths = {"Transformer": "", "Pooling": "Pooling"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": x} for k, x in paths.items()]
    lab.write("bert/modules.json", json.dumps(modules))
    lab.write("bert/Pooling/config.json", '{"include_prompt": false}')
    lab.write("bert/config_sentence_transformers.json", '{"prompts": {"query": "see "}}')
    lab.train(num_steps=0)
    run = tfseq.load_run("run")
    np.testing.assert_array_equal(run.vectors(["a"], prompt_name="document"), run.vectors(["a"]))
    with pytest.raises(tfseq.ConfigError, match="query_prompt: would be left out"):
        run.vectors(["cat"], prompt_name="query")
    lab.write("pairs.tsv", "".join(f"the cat {n}\tan old cat {n}\n" for n in range(20)))
    assert "query_prompt" in lab.refusal("train", model="new", train__path="pairs.tsv")
