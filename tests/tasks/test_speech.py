"""A recogniser from files of tones to text, alone and with language models."""

import io
import json
import shutil

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from lab import BYTE_CONFIG
from sounds import LETTER_SECONDS, PAUSE_SECONDS, WORDS, spoken, write_recordings

import tfseq
from tfseq.core.errors import ConfigError, DataError

CONFIG = """
model = "run"
train = {"class": "Audio", "path": "train.tsv", "num_mels": 12, "window": 2}
dev = {"class": "Audio", "path": "dev.tsv"}
network = {
    "a": {"class": "conv", "n_out": 24, "filter_size": 5, "strides": 2, "activation": "tanh"},
    "b": {"class": "conv", "from": "a", "n_out": 24, "filter_size": 5, "activation": "relu"},
    "output": {"class": "softmax", "from": ["a", "b"], "loss": "ctc"},
}
network["output"]["loss_opts"] = {"beam_width": 6}
optimizer, learning_rate, loss_reduction, max_seqs = "adam", 0.02, "token", 8
num_steps, eval_steps, tensorboard = 200, 200, False
learning_rate_schedule, gradient_clip_global_norm = "linear", 1
"""


def write_project(lab):
    lab.write("config.py", CONFIG)
    write_recordings(lab.folder / "train.tsv", 40)
    return write_recordings(lab.folder / "dev.tsv", 9, seed=1)


def wav(samples, rate, subtype="FLOAT"):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, subtype, format="WAV")
    return content.getvalue()


def noisy(text, rate=8000):
    samples = spoken(text, rate)
    return samples + np.random.default_rng(0).normal(0, 1e-3, len(samples)).astype("f")


def test_it_learns_tones_and_answers_every_kind_of_input(lab):
    texts = write_project(lab)
    lab.train()
    assert [lab.metrics("dev")[-1][name] for name in ("wer", "cer")] == [0, 0]
    run = tfseq.load_run("run")
    answers = run.predict("dev.tsv", n_best=3, keep="text")
    assert [x["text"] for x in answers] == [x["input_text"] for x in answers] == texts
    assert answers[0]["name"] == "audio/dev-0.wav"
    for answer in answers:
        assert answer["texts"][0] == answer["text"] and len(set(answer["texts"])) > 1
        assert answer["scores"] == sorted(answer["scores"], reverse=True)
    assert [x["text"] for x in run.predict("audio/dev-*.wav", batch_size=1, n_best=3)] == texts
    assert len(run.predict("audio", n_best=3)) == 49

    long = "ab  cab  ca  bc  " * 3  # It takes three windows.
    stereo = np.stack([noisy("bc ab", 44_100)] * 2, axis=1)
    inputs = [(noisy(long), 8000), wav(stereo, 44_100), {"path": "audio/dev-1.wav"}]
    answers = run.predict(inputs, n_best=3)
    assert [x["text"].split() for x in answers] == [long.split(), ["bc", "ab"], texts[1].split()]
    start = PAUSE_SECONDS
    for word, found in zip(long.split(), answers[0]["words"], strict=True):
        end = start + len(word) * LETTER_SECONDS
        assert found["word"] == word
        assert start - 0.13 < found["start"] < found["end"] < end + 0.13
        start = end + LETTER_SECONDS + 2 * PAUSE_SECONDS


def test_all_bad_rows_are_listed_at_once(lab):
    write_project(lab)
    whole = (lab.folder / "audio/train-0.wav").read_bytes()
    lab.write("cut.wav", whole[:-500])
    lab.write("empty.wav", b"")
    lab.write("long.wav", wav(spoken("ab " * 20), 8000))
    rows = ["missing.wav\tab", "cut.wav\tab", "empty.wav\tab", f"audio/train-0.wav\t{'ab' * 99}"]
    rows += ["long.wav\tab", *(f"gone{number}.wav\tab" for number in range(30))]
    lab.write("train.tsv", (lab.folder / "train.tsv").read_text() + "\n".join(rows))
    lab.write("dev.tsv", "path\ttext\naudio/dev-0.wav\tab\nlost.wav\tab\n")
    lines = lab.train(status=2).log.splitlines()
    problems = ["is missing", "is cut short", "is empty", "needs 198 steps", "than the 2 seconds"]
    places = [f"train.tsv:{number}" for number in range(42, 47)]
    for place, problem in [*zip(places, problems, strict=True), ("dev.tsv:3", "is missing")]:
        assert any(place in line and problem in line for line in lines), place
    assert sum("is missing" in line for line in lines) == 32

    lab.write("dev.tsv", "path\ttext\naudio/dev-0.wav\tab\n")
    lab.write("train.tsv", "path\ttext\naudio/train-0.wav\tab\nmissing.wav\tab\n")
    assert "missing.wav is missing" in lab.train("--dry_run", status=2).log
    lab.write("missing.wav", whole)  # The cache must notice this.
    lab.train("--dry_run")


def test_a_recording_of_several_windows_does_not_count_towards_the_loss(lab):
    write_project(lab)
    lab.train(num_steps=1)
    lab.write("long.wav", wav(spoken("ab " * 20), 8000))
    run = tfseq.load_run("run")
    short = [("audio/dev-0.wav", "ab")]
    alone = run.evaluate(short)
    together = run.evaluate([*short, ("long.wav", "ab " * 20)])
    assert together["words"] == 21
    for name in ("score", "error", "count"):
        assert together[name] == pytest.approx(alone[name], rel=1e-4)


@pytest.mark.slow
def test_the_report_and_the_rates_count_the_same_errors(lab):
    write_project(lab)
    lab.train()
    rows = {
        "ab ca": "Ab, ca.",
        "ab bc": "ab ca",
        "ca": "ca ab",
        "ab  ca  " * 4: "ab ca " * 4 + "ab",
    }
    for number, text in enumerate(rows):
        lab.write(f"{number}.wav", wav(noisy(text), 8000))
    lines = (json.dumps({"audio": f"{n}.wav", "text": x}) for n, x in enumerate(rows.values()))
    lab.write("test.jsonl", "\n".join(lines))
    metrics = lab.evaluate("--data=test.jsonl", "--report=report.txt")
    assert (metrics["words"], metrics["wer"], metrics["raw_wer"]) == (15, 3 / 15, 5 / 15)
    assert metrics["cer"] == 8 / 41
    report = (lab.folder / "report.txt").read_text()
    assert "1 substituted (S), 2 deleted (D), 0 inserted (I)" in report
    assert "reference  ab ca\nheard      ab bc\n              S" in report
    assert lab.predict("--input=0.wav") == [b"ab ca"]
    assert (
        "2 mistakes"
        in lab.run("predict", "--input", lab.write("x.txt", "a.wav\nb.wav"), status=2).log
    )

    run = tfseq.load_run("run")
    assert run.evaluate([("0.wav", "ab ab")])["wer"] == 0.5
    [found] = run.activations(["0.wav"], ["a"])
    assert found["a"].shape == (34, 24)
    with pytest.raises(DataError, match="pair"):
        run.predict([spoken("ab")])


@pytest.mark.slow
@pytest.mark.parametrize("form", ["saved_model", "litert"])
def test_an_export_takes_real_files_and_samples(lab, form):
    write_project(lab)
    lab.train()
    run = tfseq.load_run("run")
    path = run.export("exports", format=form)
    stereo = np.stack([noisy("bc ab", 44_100), noisy("bc ab", 44_100) / 3], axis=1)
    long = noisy("ab  cab  ca  " * 4, 16_000)
    files = [wav(stereo, 44_100, "PCM_24"), wav(long, 16_000), wav(noisy("ca"), 8000, "PCM_16")]
    expected = run.predict(files)
    assert expected[0]["text"] == "bc ab"
    samples = np.full((2, len(long)), np.nan, "f")
    samples[0, : len(stereo)] = stereo.mean(axis=1)
    samples[1] = long
    of_samples = {"length": np.int32([len(stereo), len(long)]), "rate": np.int32([44_100, 16_000])}

    if form == "litert":
        model = tfseq.lite.load(path)
        signatures = model.signatures
        assert_same_answers(model.predict(files, n_best=3), run.predict(files, n_best=3))
        failure = DataError
    else:
        signatures = tf.saved_model.load(path).signatures
        found = signatures["serving_default"](audio=tf.constant([b"nonsense", files[0]]))
        assert found["text"].numpy().tolist() == [b"", b"bc ab"] and found["score"][0] < -1e29
        failure = tf.errors.InvalidArgumentError
    for found in [
        signatures["serving_default"](audio=np.array(files, object)),
        signatures["samples"](samples=samples, **of_samples),
    ]:
        for text, score, answer in zip(*(np.array(found[x]) for x in ("text", "score")), expected):  # noqa: B905
            assert (text.decode(), score) == (
                answer["text"],
                pytest.approx(answer["score"], abs=2e-3),
            )
    with pytest.raises(failure, match="cut short"):
        signatures["serving_default"](audio=np.array([files[0][:-100]], object))
    with pytest.raises(failure, match="between 4,000 and 192,000"):
        signatures["samples"](samples=samples[1:], length=np.int32([9]), rate=np.int32([0]))


def assert_same_answers(found, expected):
    for first, second in zip(found, expected, strict=True):
        assert first["scores"] == pytest.approx(second["scores"], abs=1e-3)
        assert [first[x] for x in ("texts", "words")] == [second[x] for x in ("texts", "words")]


def train_language_model(lab, kind):
    rng = np.random.default_rng(0)
    lines = (" ".join(rng.choice(WORDS, rng.integers(1, 4))) + "\n" for _ in range(600))
    lab.write("text.txt", "".join(lines))
    lab.write("lm.py", BYTE_CONFIG)
    settings = {"model": "lm", "num_steps": 200, "learning_rate": 0.03, "tensorboard": False}
    if kind == "words":
        settings |= {
            "train": {"class": "WordCorpus", "path": "text.txt", "seq_len": 9},
            "dev": None,
        }
    elif kind == "subwords":
        settings["train__subwords"] = 270
    lab.train("--config=lm.py", **settings)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["bytes", "subwords", "words"])
def test_a_language_model_adds_its_log_probability_and_is_exported(lab, kind):
    write_project(lab)
    train_language_model(lab, kind)
    if kind == "subwords":
        lab.train(train__symbols="language_model", language_model="lm", num_steps=150)
    else:
        lab.train(num_steps=30)
    files = ["audio/dev-0.wav", "audio/dev-1.wav", (spoken("a")[900:1700], 8000)]
    plain_run = tfseq.load_run("run", overrides={"language_model": None})
    options = {"weight": 0.5, "bonus": 0.0}
    run = tfseq.load_run("run", overrides={"language_model": "lm", "language_model_opts": options})
    if kind != "subwords":  # There, a text has several spellings.
        # Three steps have so few hypotheses that the beam holds them all.
        short = [(spoken("a")[1100:1380], 8000)]
        [before], [after] = (x.predict(short, n_best=100) for x in (plain_run, run))
        text = "cab"
        [scored] = tfseq.load_run("lm").score([text + "\n" * (kind == "bytes")])
        gain = (
            after["scores"][after["texts"].index(text)]
            - before["scores"][before["texts"].index(text)]
        )
        assert gain == pytest.approx(0.5 * scored["log_prob"], abs=1e-3)

    expected = run.predict(files, n_best=3)
    saved, light = (run.export(form, format=form) for form in ("saved_model", "litert"))
    assert_same_answers(tfseq.lite.load(light).predict(files, n_best=3), expected)
    [found] = lab.serve(
        saved, ("serving_default", {"audio": [(lab.folder / files[0]).read_bytes()]})
    )
    assert found["score"][0] == pytest.approx(expected[0]["score"], abs=1e-3)


@pytest.mark.slow
def test_the_weight_is_chosen_once_for_each_dev(lab):
    write_project(lab)
    train_language_model(lab, "bytes")
    lab.train(num_steps=20)
    result = lab.run("eval", "--model=run", language_model="lm")
    assert "joins the search" in result.log and "takes the word error on dev" in result.log
    assert json.loads(result.out)["wer"] < lab.metrics("dev")[-1]["wer"]
    again = lab.run("eval", "--model=run", language_model="lm")
    assert "takes the word error" not in again.log and again.out == result.out
    write_recordings(lab.folder / "dev.tsv", 4, seed=2)
    assert "takes the word error" in lab.run("eval", "--model=run", language_model="lm").log
    shutil.move("dev.tsv", "moved.tsv")
    with pytest.raises(ConfigError, match="needs dev .* set language_model_opts.weight"):
        tfseq.load_run("run", overrides={"language_model": "lm"})
    assert "of the task speech" in lab.refusal("eval", "--model=run", language_model="run")


@pytest.mark.slow
def test_a_loaded_run_keeps_its_rate_and_its_blank_when_the_alphabet_grows(lab):
    write_project(lab)
    lab.train()
    lab.write("new.wav", wav(spoken("ab", 16_000), 16_000))
    lab.write("new.tsv", "path\ttext\nnew.wav\tAb\n")
    lab.train(model="next", load="run", train__path="new.tsv", num_steps=1, learning_rate=0)
    assert tfseq.load_run("next").symbols() == [" ", "a", "b", "c", "A"]
    assert lab.metrics("dev", "next")[-1]["wer"] == 0
