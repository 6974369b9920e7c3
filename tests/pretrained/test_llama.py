"""Llama, Qwen2 and Qwen3, their rules for words, and their adapters."""

import random
import shutil

import numpy as np
import pytest
import regex
import tensorflow as tf
from lab import ROOT
from small_llamas import PIECES, next_log_probs, write_llama
from small_models import pieces_of
from suites import slow_except

import tfseq
from tfseq.core.errors import ConfigError, DataError
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.tokenizers.byte_bpe import SPELLING, BytePairVocabulary
from tfseq.pretrained.tokenizers.plain.word_rules import RULES
from tfseq.pretrained.tokenizers.word_rules import split_into_words

CONFIG = f"--config={ROOT}/configs/lm_pretrained.py"
TEXT = "the old cat sees the dog"


@pytest.mark.parametrize("family", slow_except(["llama", "qwen2", "qwen3"], "qwen3"))
def test_scores_and_greedy_samples_follow_the_equations(lab, family):
    tensors = write_llama(lab.folder / "source", family, tied=family == "llama")
    lab.train(CONFIG, model="run", pretrained="source")
    run = tfseq.load_run("run")
    ids = pieces_of("gpt2", TEXT)
    expected = next_log_probs(tensors, ids)[np.arange(len(ids) - 1), ids[1:]]
    [answer] = run.score([TEXT])
    np.testing.assert_allclose(answer["token_log_probs"][1:], expected, atol=2e-5)

    for _ in range(5):
        ids.append(int(next_log_probs(tensors, ids)[-1].argmax()))
    byte_of = {letter: byte for byte, letter in SPELLING.items()}
    continued = bytes(byte_of[letter] for number in ids for letter in PIECES[number])
    assert run.sample(TEXT, length=5, temperature=0) == continued.decode(errors="replace")


@pytest.mark.slow
def test_adapters_alone_train_and_are_merged_into_the_export(lab):
    write_llama(lab.folder / "source", "qwen2")
    rng = random.Random(0)
    lines = (" ".join(rng.choices(TEXT.split(), k=6)) for _ in range(300))
    (lab.folder / "text.txt").write_text("\n".join(lines))
    settings = dict(pretrained="source", data="text.txt", seq_len=16, batch_size=128)
    settings |= dict(num_steps=20, save_steps=10, learning_rate=0.003)
    settings["cleanup_old_models.keep_last_n"] = 5
    lab.train(CONFIG, model="run", **settings)
    last = np.load(lab.folder / "run/checkpoints/step-00000020.npz")
    stored = [name for name in last if name.startswith("weights/")]
    assert len(stored) == 16 and all("_lora_" in name for name in stored)

    lab.train(CONFIG, model="untrained", pretrained="source")
    [before] = tfseq.load_run("untrained").score([TEXT])
    [after] = tfseq.load_run("run").score([TEXT])
    assert after["log_prob"] > before["log_prob"] + 1
    export = lab.export("--model=run")
    [served] = lab.serve(export, ("serving_default", {"text": np.array([TEXT], object)}))
    np.testing.assert_allclose(served["log_prob"], [after["log_prob"]], rtol=1e-5)
    exported = tf.train.list_variables(f"{export}/variables/variables")
    assert not any(8 == shape[0] == shape[-1] for _, shape in exported if len(shape) == 2)

    shutil.copytree(lab.folder / "run", lab.folder / "killed")
    (lab.folder / "killed/checkpoints/step-00000020.npz").unlink()
    lab.train(CONFIG, model="killed", **settings)
    resumed = np.load(lab.folder / "killed/checkpoints/step-00000020.npz")
    for name in stored:
        np.testing.assert_array_equal(resumed[name], last[name])


GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
LATER = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PATTERNS = {
    "gpt2": [GPT2],
    "gpt2 after digits": [r"\p{N}|\P{N}+", GPT2],
    "qwen2": [LATER.replace("DIGITS", r"\p{N}")],
    "llama3": [LATER.replace("DIGITS", r"\p{N}{1,3}")],
}


@pytest.mark.parametrize("rule", RULES)
def test_each_rule_splits_as_its_pattern_with_look_ahead(rule):
    rng = random.Random(0)
    letters = [*"   \n\n\r\t\u00a0\u2003aSé東12٣.!'", "'s", "'LL"]
    texts = ["".join(rng.choices(letters, k=rng.randrange(12))) for _ in range(3000)]
    found = split_into_words(tf.constant(texts), RULES[rule]).to_list()
    for text, words in zip(texts, found, strict=True):
        expected = [text]
        for pattern in PATTERNS[rule]:
            expected = [word for part in expected for word in regex.findall(pattern, part)]
        assert [word.decode() for word in words if word] == expected


def test_whole_words_composition_and_bytes_without_a_piece():
    pieces = [piece for piece in SPELLING.values() if piece != SPELLING[4]] + ["cat", "Ã©"]
    options = dict(rule="qwen2", composes=True, whole_words=True)
    vocabulary = BytePairVocabulary(pieces, [], [], False, 0, None, **options)
    found = vocabulary.encode(tf.constant(["cat", "cats", "e\u0301", "a\x04", ""])).to_list()
    spelled = [[pieces[number] for number in ids] for ids in found]
    assert spelled == [["cat"], list("cats"), ["Ã©"], ["a"], []]


@pytest.mark.parametrize(
    "config, message",
    [
        ({"rope_scaling": {"rope_type": "dynamic", "factor": 2}}, "rope_type 'dynamic'"),
        ({"mlp_bias": True}, "mlp_bias"),
        ({"num_key_value_heads": 3}, "does not divide 4"),
    ],
)
def test_settings_that_would_change_the_numbers_are_refused(tmp_path, config, message):
    write_llama(tmp_path / "source", "llama", **config)
    with pytest.raises(DataError, match=message):
        Pretrained(str(tmp_path / "source"), {}, {})


def test_a_model_that_cannot_fit_is_refused_with_its_size(tmp_path, monkeypatch):
    write_llama(tmp_path / "source", "llama", hidden_size=4096, intermediate_size=16384)
    name = str(tmp_path / "source")
    monkeypatch.setattr("tfseq.pretrained.memory.memory_limit", lambda: 2e9)
    with pytest.raises(ConfigError, match="404 million .* 6.5 GB to train.* 2.0 GB; set .*lora"):
        Pretrained(name, {}, {})
    assert Pretrained(name, {"lora": 8}, {}).architecture.width == 4096
    monkeypatch.setattr("tfseq.pretrained.memory.memory_limit", lambda: 1e9)
    with pytest.raises(ConfigError, match="take 1.6 GB, but there are 1.0 GB"):
        Pretrained(name, {"lora": 8}, {})
