"""A tiny random Whisper against its published equations. tools/parity has the real one."""

import json

import numpy as np
import pytest
import soundfile
from lab import ROOT
from scipy.special import erf, log_softmax, softmax
from small_models import PIECES
from sounds import HEADS, IDS, LAYERS, TEXT_POSITIONS, spoken, write_recordings, write_whisper

import tfseq
from tfseq.formats.audio import Sound
from tfseq.layers import multi_head
from tfseq.runs.directory import RunDirectory

CONFIG = f"--config={ROOT}/configs/speech_pretrained.py"


class Reference:
    def __init__(self, weights):
        self.weights = weights

    def linear(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights.get(f"{name}.bias", 0)

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def attention(self, name, x, base=None, causal=False):
        x = self.norm(f"{name}_layer_norm", x)
        base = x if base is None else base
        q, k, v = (
            np.array(np.split(self.linear(f"{name}.{role}_proj", y), HEADS, axis=1))
            for role, y in zip("qkv", (x, base, base), strict=True)
        )
        scores = q @ k.transpose(0, 2, 1) / np.sqrt(q.shape[-1])
        if causal:
            scores = np.where(np.tri(len(x)), scores, -np.inf)
        return self.linear(f"{name}.out_proj", np.hstack(softmax(scores, -1) @ v))

    def stack(self, stack, x, base=None):
        x = x + self.weights[f"{stack}.embed_positions.weight"][: len(x)]
        for block in (f"{stack}.layers.{number}" for number in range(LAYERS[stack])):
            x = x + self.attention(f"{block}.self_attn", x, causal=base is not None)
            if base is not None:
                x = x + self.attention(f"{block}.encoder_attn", x, base)
            inner = self.linear(f"{block}.fc1", self.norm(f"{block}.final_layer_norm", x))
            x = x + self.linear(f"{block}.fc2", gelu(inner))
        return self.norm(f"{stack}.layer_norm", x)

    def encoded(self, x):
        for name, stride in [("encoder.conv1", 1), ("encoder.conv2", 2)]:
            windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(1, 1), (0, 0)]), 3, 0)
            x = np.einsum("tik,oik->to", windows[::stride], self.weights[f"{name}.weight"])
            x = gelu(x + self.weights[f"{name}.bias"])
        return self.stack("encoder", x)

    def greedy(self, features, generation, languages):
        """Returns the ids of the transcript, and their log-probability among those allowed."""
        base = self.encoded(features)
        table = self.weights["decoder.embed_tokens.weight"]
        later = [n for n in range(IDS["endoftext"] + 1) if n not in generation["suppress_tokens"]]
        first = [n for n in later if n not in generation["begin_suppress_tokens"]]
        choices = [[IDS[x] for x in languages], [IDS["transcribe"]], [IDS["notimestamps"]], first]
        ids = [IDS["startoftranscript"]]
        score = 0
        for allowed in (choices + [later] * TEXT_POSITIONS)[: TEXT_POSITIONS - 1]:
            log_probs = log_softmax(table[allowed] @ self.stack("decoder", table[ids], base)[-1])
            score += log_probs.max()
            if allowed[log_probs.argmax()] == IDS["endoftext"]:
                break
            ids.append(allowed[log_probs.argmax()])
        return ids[4:], score


def gelu(x):
    return x * (1 + erf(x / np.sqrt(2))) / 2


@pytest.mark.parametrize("language", [None, pytest.param("de", marks=pytest.mark.slow)])
def test_it_writes_what_the_equations_give_in_each_window(lab, monkeypatch, language):
    # Word times need the attention of every piece, however few a picture shows.
    monkeypatch.setattr(multi_head, "_PICTURED_QUERIES", 5)
    reference = Reference(write_whisper(lab.folder / "whisper"))
    generation = json.loads((lab.folder / "whisper/generation_config.json").read_text())
    settings = {"model": "run", "pretrained": "whisper", "language": language}
    run = tfseq.train(tfseq.load_config("speech_pretrained", settings))
    preprocessor = RunDirectory("run").read_preprocessor()
    sounds = [(spoken("ab ca", 16_000), 16_000), (spoken("cab  " * 6), 8000)]
    for sound, answer in zip(sounds, run.predict(sounds), strict=True):
        words = []
        score = 0
        for samples in preprocessor.mel.windows(Sound(*sound)):
            [features], _ = preprocessor.mel.padded([preprocessor.features(samples)])
            ids, log_prob = reference.greedy(
                features, generation, [language] if language else ["en", "de"]
            )
            words += "".join(PIECES[n] for n in ids).replace("Ġ", " ").split()
            score += log_prob
        assert words and answer["text"].split() == [x["word"] for x in answer["words"]] == words
        assert answer["score"] == pytest.approx(score, abs=1e-3)
        times = [time for word in answer["words"] for time in (word["start"], word["end"])]
        assert times == sorted(times) and times[-1] <= len(sound[0]) / sound[1]


@pytest.mark.slow
def test_it_is_fine_tuned_and_exported(lab):
    write_whisper(lab.folder / "whisper")
    write_recordings(lab.folder / "train.tsv", 24)
    write_recordings(lab.folder / "dev.tsv", 5, seed=1)
    soundfile.write("long.flac", spoken("cab  " * 6), 8000)
    lab.write("dev.tsv", (lab.folder / "dev.tsv").read_text() + f"long.flac\t{'cab ' * 6}\n")
    data = {"train__path": "train.tsv", "dev__path": "dev.tsv", "pretrained": "whisper"}
    lab.train(CONFIG, model="run", num_steps=150, learning_rate=0.02, **data)
    before, *_, after = lab.metrics("dev")
    assert after["score"] < before["score"] / 4 and after["cer"] < before["cer"]

    run = tfseq.load_run("run", overrides={"network.output.unit.output.beam_size": 3})
    files = ["audio/dev-0.wav", "long.flac"]
    expected = run.predict(files, n_best=3)
    assert [len(answer["texts"]) for answer in expected] == [3, 3]
    written = run.export("hub", format="transformers")
    settings = {"model": "again", "pretrained": str(written), "language": "en"}
    [again] = tfseq.train(tfseq.load_config("speech_pretrained", settings)).predict(
        files[:1], n_best=3
    )
    assert again["scores"] == pytest.approx(expected[0]["scores"], abs=1e-3)
    request = {"audio": [(lab.folder / files[0]).read_bytes()]}
    [found] = lab.serve(run.export("saved"), ("serving_default", request))
    assert found["text"].tolist() == [expected[0]["text"].encode()]
    light = tfseq.lite.load(run.export("light", format="litert"))
    for first, second in zip(light.predict(files, n_best=3), expected, strict=True):
        assert first["scores"] == pytest.approx(second["scores"], abs=1e-3)
        assert [first[x] for x in ("texts", "words")] == [second[x] for x in ("texts", "words")]
    assert run.keras_model()(run.keras_inputs(files[:1])).shape[::2] == (1, len(run.symbols()))


@pytest.mark.parametrize(
    "settings, problem",
    [
        ({"language": "xx"}, "train.language: unknown code 'xx'"),
        ({"train__window": 3}, "more than the model's 2 seconds"),
        ({"train__num_mels": 40}, "reads 80"),
        ({"train__symbols": 100}, "does not go with a pretrained model"),
    ],
)
def test_settings_that_do_not_fit_the_model_are_refused(lab, settings, problem):
    write_whisper(lab.folder / "whisper")
    assert problem in lab.refusal("train", CONFIG, "--dry_run", pretrained="whisper", **settings)
