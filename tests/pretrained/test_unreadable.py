"""Text that a pretrained encoder cannot read is refused in training, and warned of later."""

import pytest
from lab import ROOT
from small_models import WORDS, write_model

import tfseq
from tfseq.pretrained.tokenizers.wordpiece import WordPieceVocabulary
from tfseq.vocab.readability import MULTILINGUAL_MODEL, judge_readability

ENGLISH = "The old cat, see: far home! http://x.yz/qq @zzq 1234 running " * 20
GERMAN = "Die alte Katze sieht an " * 30
RUSSIAN = ["старый кот видит дом", "собака бежит далеко домой"]


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    monkeypatch.setattr("tfseq.vocab.pieces.traced", lambda function, *specs: function)


def vocabulary(size):
    pieces = WORDS + [f"[unused{number}]" for number in range(size - len(WORDS))]
    return WordPieceVocabulary(pieces, [], 1, lowercase=True, strip_accents=True, ideographs=True)


def test_shattered_words_count_only_where_a_vocabulary_has_whole_ones():
    assert judge_readability(vocabulary(6000), [ENGLISH]) is None
    verdict = judge_readability(vocabulary(6000), [GERMAN])
    assert verdict.is_certain and MULTILINGUAL_MODEL in verdict.problem
    assert "80% of the words" in verdict.problem and "'k ##a ##t ##z ##e'" in verdict.problem
    assert judge_readability(vocabulary(100), [GERMAN]) is None
    assert judge_readability(vocabulary(100_000), [GERMAN]) is None


def test_each_ideograph_is_a_word_and_little_text_gives_no_certainty():
    pieces = vocabulary(6000)
    assert judge_readability(pieces, ["中中中" * 50]) is None
    assert judge_readability(pieces, ["中文书" * 50]).is_certain
    assert not judge_readability(pieces, ["中文书" * 12]).is_certain
    assert judge_readability(pieces, ["中文书"]) is None


@pytest.mark.parametrize("config", ["classify_pretrained", "tagger_pretrained", "sentence_vectors"])
def test_training_refuses_it_unless_it_is_allowed(lab, config):
    write_model(lab.folder / "bert", "bert")
    texts = [f"{RUSSIAN[number % 2]} {number}" for number in range(40)]
    lines = {
        "classify_pretrained": [f"__label__{len(text) % 2} {text}" for text in texts],
        "tagger_pretrained": ["".join(f"{x}\tT{len(x) % 2}\n" for x in y.split()) for y in texts],
        "sentence_vectors": [f"{text}\t{text} да" for text in texts],
    }
    lab.write("train.txt", "\n".join(lines[config]) + "\n")
    flags = [f"--config={ROOT}/configs/{config}.py", "--dry_run"]
    settings = {"pretrained": "bert", "train__path": "train.txt"}
    log = lab.train(*flags, status=2, **settings).log
    assert "cannot read 100% of the words" in log and MULTILINGUAL_MODEL in log
    assert "set train.allow to 'unreadable'" in log
    assert "cannot read" not in lab.train(*flags, train__allow="unreadable", **settings).log


@pytest.mark.slow
@pytest.mark.parametrize("config", ["sentence_vectors", "tagger_pretrained"])
def test_prediction_warns_once(lab, capfdbinary, config):
    write_model(lab.folder / "bert", "bert", "Token")
    settings = {"pretrained": "bert", "num_steps": 0, "model": "run"}
    run = tfseq.train(tfseq.load_config(config, settings))
    for _ in range(20):
        assert len(run.predict(RUSSIAN)) == 2
    assert capfdbinary.readouterr().err.count(b"the answers may mean little") == 1
