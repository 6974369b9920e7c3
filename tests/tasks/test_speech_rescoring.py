"""Language models of any kind rank the finished beam of CTC or of Whisper."""

import numpy as np
import pytest
from lab import BYTE_CONFIG
from small_llamas import write_chat_llama
from small_models import write_model
from sounds import WORDS, write_recordings, write_whisper

import tfseq
from tfseq.core.errors import ConfigError

pytestmark = pytest.mark.slow

WEIGHT = 0.5
BEAM = 4
FILES = ["audio/dev-0.wav", "audio/dev-1.wav"]
FEW_POSITIONS = {
    "embed": {"class": "linear", "n_out": 6},
    "placed": {"class": "learned_positions", "from": "embed", "max_length": 4},
    "output": {"class": "softmax", "from": "placed", "loss": "ce"},
}


def train(config, **settings):
    return tfseq.train(tfseq.load_config(config, {"tensorboard": False, **settings}))


def make_recogniser(lab, kind):
    """Its weights are all but random, so that its transcripts are long and many."""
    write_recordings(lab.folder / "dev.tsv", 4)
    if kind == "whisper":
        write_whisper(lab.folder / "whisper")
        train("speech_pretrained", model="run", pretrained="whisper")
        return {"network.output.unit.output.beam_size": BEAM}
    data = {"train.path": "dev.tsv", "train.held_out": 0}
    train("speech", model="run", units=4, num_layers=0, num_steps=1, learning_rate=0, **data)
    return {"network.output.loss_opts.beam_width": BEAM}


def make_language_model(lab, kind):
    if kind == "gpt2":
        write_model(lab.folder / kind, kind)
        return train("gpt2", model="lm", pretrained=kind)
    if kind == "llama":
        write_chat_llama(lab.folder / kind)
        return train("lm_pretrained", model="lm", pretrained=kind)
    rng = np.random.default_rng(0)
    lab.write("text.txt", "".join(" ".join(rng.choice(WORDS, 3)) + "\n" for _ in range(600)))
    lab.write("lm.py", BYTE_CONFIG)
    if kind == "subwords":
        return train("lm.py", model="lm", num_steps=2, **{"train.subwords": 270})
    lines = {"class": "WordCorpus", "path": "text.txt", "seq_len": 4}
    return train("lm.py", model="lm", num_steps=2, train=lines, dev=None, network=FEW_POSITIONS)


def with_language_model(beam):
    options = {"weight": WEIGHT, "rescore": True}
    overrides = {**beam, "language_model": "lm", "language_model_opts": options}
    return tfseq.load_run("run", overrides=overrides)


@pytest.mark.parametrize(
    "recogniser, kind", [("ctc", "subwords"), ("ctc", "llama"), ("whisper", "gpt2")]
)
def test_each_transcript_gains_its_log_probability(lab, recogniser, kind):
    beam = make_recogniser(lab, recogniser)
    model = make_language_model(lab, kind)
    plain = tfseq.load_run("run", overrides=beam).predict(FILES, n_best=BEAM)
    run = with_language_model(beam)
    ranked = run.predict(FILES, n_best=BEAM)
    for before, after in zip(plain, ranked, strict=True):
        log_probs = [x["log_prob"] for x in model.score([f"{x}\n" for x in before["texts"]])]
        scores = np.array(before["scores"]) + WEIGHT * np.array(log_probs)
        assert after["texts"] == [before["texts"][n] for n in np.argsort(-scores)]
        assert after["scores"] == pytest.approx(sorted(scores, reverse=True), abs=1e-3)
    if recogniser != "whisper":  # Exports take long, and test_speech.py has those of CTC.
        return

    light = tfseq.lite.load(run.export("light", format="litert"))
    for found, expected in zip(light.predict(FILES, n_best=BEAM), ranked, strict=True):
        assert found["scores"] == pytest.approx(expected["scores"], abs=1e-3)
        assert (found["texts"], found["words"]) == (expected["texts"], expected["words"])


def test_a_model_whose_positions_end_is_refused_at_once(lab):
    beam = make_recogniser(lab, "ctc")
    make_language_model(lab, "few positions")
    with pytest.raises(ConfigError, match="positions for 4 symbols"):
        with_language_model(beam)


def test_whisper_as_it_is_says_what_a_language_model_needs(lab):
    beam = make_recogniser(lab, "whisper")
    make_language_model(lab, "gpt2")
    with pytest.raises(ConfigError, match="set network.output.unit.output.beam_size to"):
        with_language_model({})
    with pytest.raises(ConfigError, match="has no dev to choose its weight on"):
        tfseq.load_run("run", overrides={**beam, "language_model": "lm"})
    settings = {**beam, "language_model": "lm", "dev": {"class": "AudioPieces", "path": "dev.tsv"}}
    assert tfseq.load_run("run", overrides=settings).predict(FILES)
