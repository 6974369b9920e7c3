"""A translator scores given pairs, samples, and works on characters and on short targets."""

import collections
import json
import math

import numpy as np
import pytest

import tfseq
from tfseq import ConfigError, DataError
from tfseq.answers.flags import TranslatorFlags
from tfseq.answers.translator_input import SourceInput
from tfseq.preprocess.input_format import InputFormat
from tfseq.tasks.error_rates import error_rate
from tfseq.tasks.translator_scorer import TranslationScorer
from tfseq.vocab.subwords import SubwordVocabulary
from tfseq.vocab.tokenizer import Tokenizer

SOURCES = ["an old cat sees Rex far home .", "a dog", "", "a cat runs . Rex sees a dog ."]
PAIRS = [("a dog", "dog a"), ("an old cat sees", "sees"), ("a cat", "")]


@pytest.fixture
def run(lab, shared):
    shared.train("translator")
    return tfseq.load_run("run")


def test_pairs_are_scored_as_evaluation_scores_them(lab, run):
    answers = run.score(PAIRS)
    assert [x["tokens"] for x in answers] == [["dog", "a", "<eos>"], ["sees", "<eos>"], ["<eos>"]]
    evaluation = run.evaluate(PAIRS)
    total = sum(answer["log_prob"] for answer in answers)
    assert -total == pytest.approx(evaluation["score"] * evaluation["count"], abs=1e-4)

    lab.write("pairs.csv", "id,target,source\n7,dog a,a dog\n8,,\n9,sees,an old cat sees\n")
    rows = run.predict("pairs.csv", score=True, keep="id", batch_size=1)
    assert [row["id"] for row in rows] == ["7", "8", "9"]
    for row, answer in zip(rows[::2], answers, strict=False):
        assert row["token_log_probs"] == pytest.approx(answer["token_log_probs"], abs=1e-5)
    with pytest.raises(DataError, match=r"texts\[1\]: 'a dog' is no pair"):
        run.score([PAIRS[0], "a dog"])
    with pytest.raises(DataError, match="a side has 10,001 bytes"):
        run.score([("a", "a" * 10_001)])


@pytest.mark.parametrize(
    "columns, flags, item",
    [
        (None, {}, ["a", 7]),
        (None, {}, {"id": 3, "target": "7", "source": "a"}),
        (["en", "de"], {}, ["a", "7"]),
        (["en", "de"], {}, {"de": "7", "en": "a", "output": "no"}),
        ([2, 0], {}, ["7", "no", "a"]),
        ([1, 0], {"column": "x", "pair_column": "y"}, ["a", "7"]),
    ],
)
def test_the_sides_of_an_object_are_those_of_training(columns, flags, item):
    names = {"text": ["en"], "both": columns} if columns == ["en", "de"] else {}
    reader = SourceInput(InputFormat(column_names=names, column_options=columns))
    assert reader.pair_of(TranslatorFlags(**flags), item, "here") == (b"a", b"7")


@pytest.mark.parametrize(
    "content, flags",
    [
        ("a, b\tc, d\ne\tf\n", {}),
        ('\ufeffsource;target\r\n"a, b";"c, d"\r\ne;f\r\n', {}),
        ('{"src": "a, b", "tgt": "c, d"}\n{"src": "e", "tgt": "f"}\n', {}),
        ("x\ty\tz\nc, d\t1\ta, b\nf\t2\te\n", {"column": "z", "pair_column": "x"}),
    ],
)
def test_pairs_are_read_as_users_save_them(lab, content, flags):
    path = lab.write("pairs", content)
    pairs = SourceInput(InputFormat()).pairs_from_file(TranslatorFlags(**flags), path)
    assert [pair for _, pair in pairs] == [(b"a, b", b"c, d"), (b"e", b"f")]


def test_a_header_is_found_though_its_words_are_among_the_examples(lab):
    path = lab.write("words.tsv", "source\ttarget\ntaget\ttarget\ntarrget\ttarget\n")
    pairs = SourceInput(InputFormat()).pairs_from_file(TranslatorFlags(), path)
    assert [pair.source for _, pair in pairs] == [b"taget", b"tarrget"]


def test_a_sample_depends_on_its_source_and_seed_alone(run):
    together = run.predict(SOURCES, seed=3)
    alone = run.predict(SOURCES, seed=3, batch_size=1)
    assert [x["translation"] for x in together] == [x["translation"] for x in alone]
    assert run.sample(SOURCES[0], seed=3) == together[0]["translation"]
    assert together[2]["translation"] == ""
    assert run.predict(SOURCES, seed=4) != together
    greedy = run.predict(SOURCES, temperature=0)
    assert run.predict(SOURCES, top_k=1) == run.predict(SOURCES, top_p=1e-6) == greedy


@pytest.mark.slow
def test_samples_follow_the_models_distribution(run):
    count = 4000
    request = {
        "text": np.array([b"a dog"] * count, object),
        "temperature": np.ones(count, np.float32),
        "top_k": np.zeros(count, np.int32),
        "top_p": np.ones(count, np.float32),
        "seed": np.arange(count),
    }
    drawn = run._task.predictor.ask("sample", request)
    score_of = dict(zip(drawn["translation"], drawn["score"], strict=True))
    for text, times in collections.Counter(drawn["translation"]).most_common(4):
        [answer] = run.score([("a dog", text)])
        expected = count * math.exp(answer["log_prob"])
        assert abs(times - expected) < 4 * math.sqrt(expected)
        assert score_of[text] == pytest.approx(np.mean(answer["token_log_probs"]), abs=1e-5)

    searched = run.predict(SOURCES, beam_size=1)
    assert run.predict(SOURCES, temperature=0) == [pytest.approx(x, abs=1e-5) for x in searched]
    # Under one seed, different sources must not draw with the same numbers.
    sources = [f"a {' '.join(['dog'] * n)}" for n in range(1, 30)]
    samples = run.predict(sources, temperature=1000)
    assert len({x["translation"].partition(" ")[0] for x in samples}) > 5


def test_flags_that_would_have_no_effect_are_refused(run):
    for options, message in [
        ({"seed": 1, "n_best": 2}, "n_best: is for beam search"),
        ({"score": True, "top_k": 2}, "top_k: is for translating"),
        ({"n_best": 3, "beam_size": 2}, "more than"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run.predict(PAIRS, **options)
    with pytest.raises(ConfigError, match="length: does not apply"):
        run.sample("a dog", length=5)


def test_characters_spell_any_text():
    counts = {"naïve".encode(): 1, "東京".encode(): 2}
    vocabulary = SubwordVocabulary.of_characters(counts, Tokenizer.of("spelling"))
    ids = vocabulary.encode(["vï 京", "Zoë"])
    assert [vocabulary.names()[n] for n in ids[0]] == list(" vï 京")
    assert vocabulary.decode(["", ""], ids).numpy().tolist() == ["vï 京".encode(), "Zoë".encode()]


def test_error_rates_count_characters_or_words():
    assert error_rate(["kitten", "né"], ["sitting", "ne"]) == (3 + 1) / 9
    assert error_rate(["a b c".split()], ["a c".split()]) == 1 / 2


@pytest.mark.parametrize(
    "reference, metric",
    [("dog", "exact_match"), ("a big dog", "chrf"), ("a big dog runs", None)],
)
def test_the_default_metric_fits_the_length_of_the_references(reference, metric):
    class Dev:
        bleu_tokenizer = "13a"

    scorer = TranslationScorer(Dev(), {})
    scorer._translations = scorer._references = [reference] * 2
    scorer.metrics()
    assert scorer.fitting_metric() == metric


@pytest.mark.slow
@pytest.mark.parametrize("first_metric", [None, "bleu"])
def test_single_words_are_chosen_by_exact_match_unless_the_run_began_otherwise(lab, first_metric):
    words = [a + b + c for a in "bdkm" for b in "aeio" for c in "lnrs"]
    lab.write("pairs.tsv", "".join(f"{word}\t{word}s\n" for word in words))
    settings = {"model": "run", "units": 32, "width": 32, "dropout": 0, "learning_rate": 0.02}
    settings |= {"train.path": "pairs.tsv", "dev.path": "pairs.tsv", "eval_steps": 40}
    settings |= {"train.subwords": "characters"}
    first = settings | {"num_steps": 80, "best_metric": first_metric}
    tfseq.train(tfseq.load_config("translate", first))
    run = tfseq.train(tfseq.load_config("translate", settings | {"num_steps": 120}))
    evaluations = lab.record()["progress"]["evaluations"]
    assert [x["metric"] for x in evaluations] == [first_metric or "exact_match"] * 3
    assert run.predict(["del"])[0]["translation"] == "dels"
    lab.write("new.tsv", "del\tdels\n")
    [line] = lab.predict("--model=run", "--score", "--input=new.tsv", "--jsonl")
    assert json.loads(line)["tokens"] == [" ", "d", "e", "l", "s", ""]
