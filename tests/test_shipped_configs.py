"""Every shipped config runs on tiny data, and the published ones have the published size."""

import pytest
from lab import ROOT, TEXT

BYTES = {"data": "text.txt"}
WORDS = {"train__path": "text.txt", "dev__path": "text.txt"}
PAIRS = {
    f"{key}__{side}": "labelled.tsv" for key in ("train", "dev") for side in ("source", "target")
}
TAGS = {"train__path": "labelled.tsv", "dev__path": "labelled.tsv"}
NARROW = {"network__hidden__n_out": 8, "network__hidden__unit_opts__depth": 2}
TINY = {
    "rhn": BYTES | NARROW,
    "rhn_small": {},
    "rhn_paper_enwik8": BYTES | NARROW,
    "rhn_paper_ptb": WORDS | NARROW | {"network__embed__n_out": 8},
    "text_cnn": {"train__path": "labelled.tsv"},
    "translate": PAIRS | {"units": 8, "width": 8},
    "translate_paddle": PAIRS | {"size": 8},
    "translate_toy": {"train__pairs": 99, "dev__pairs": 9},
    "tagger": TAGS,
    "tagger_sticker": TAGS,
    "masked_words": WORDS,
    "lstm_ptb": WORDS,
    "lstm_sentences": WORDS,
}


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "configs").glob("*.py")))
def test_config_trains_without_warnings(lab, name):
    config = f"--config={ROOT}/configs/{name}.py"
    lab.write("labelled.tsv", "a\tone text\nb\tand another\n" * 9)
    log = lab.train(config, model="run", num_steps=2, **TINY[name]).log
    assert "warning" not in log and "no effect" not in log
    assert lab.metrics("dev")[0]["score"] > 0


@pytest.mark.parametrize(
    "name, size",
    [("rhn", "10,489,445"), ("rhn_paper_enwik8", "45,994,730"), ("rhn_paper_ptb", "23,482,400")],
)
def test_parameter_counts(lab, name, size):
    lab.write("data/enwik8", TEXT[:3000])
    for split in ("train", "valid"):
        lab.write(f"data/ptb.{split}.txt", " ".join(map(str, range(9998))))
    table = lab.train(f"--config={ROOT}/configs/{name}.py", "--dry_run").out.decode()
    assert table.split()[-1] == size
