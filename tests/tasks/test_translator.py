"""Training, scoring and serving translators."""

import json
import random

import pytest
import sacrebleu
from lab import ROOT, board

from tfseq.config.loader import load_config
from tfseq.config.overrides import Override
from tfseq.jobs.experiment import Experiment

NAMES = ["null", "eins", "zwei", "drei", "vier", "fünf"]


@pytest.fixture
def lab(lab):
    files = 'train, dev = ({"class": "ParallelText", "path": f"{x}.tsv"} for x in ("train", "dev"))'
    lab.write("config.py", (ROOT / "configs" / "translate_toy.py").read_text() + files)
    lab.extend_config("\nmodel, train['subwords'], optimizer['epsilon'] = 'run', 30, 1e-4")
    rng = random.Random(0)
    for name, count in (("train", 600), ("dev", 39)):
        rows = [rng.choices(range(6), k=rng.randint(1, 6)) for _ in range(count)]
        pairs = [(" ".join(map(str, row)), " ".join(NAMES[n] for n in row)) for row in rows]
        lab.write(f"{name}.tsv", "".join(f"{a}\t{b}\n" for a, b in [*pairs, ("", "nichts")]))
    return lab


def edit_distance(first, second):
    row = list(range(len(second) + 1))
    for number, x in enumerate(first, 1):
        above = row
        row = [number]
        for n, y in enumerate(second):
            row.append(min(above[n] + (x != y), above[n + 1] + 1, row[n] + 1))
    return row[-1]


def test_evaluation_prediction_and_export_agree(lab):
    lab.train(num_steps=70, learning_rate=0.02)
    lines = (lab.folder / "dev.tsv").read_text().splitlines()
    sources, references = zip(*(line.split("\t") for line in lines), strict=True)
    lab.write("sources", "".join(f"{source}\n" for source in sources))
    found = [line.decode() for line in lab.predict("--input=sources")]
    assert len(found) == 40 and found[-1] == ""
    [dev] = lab.metrics("dev")
    assert 2 < dev["bleu"] == pytest.approx(sacrebleu.corpus_bleu(found, [references]).score)
    assert dev["chrf"] == pytest.approx(sacrebleu.corpus_chrf(found, [references]).score)
    assert dev["exact_match"] == sum(map(str.__eq__, found, references)) / 40 > 0
    edits = sum(map(edit_distance, found, references))
    assert dev["cer"] == pytest.approx(edits / len("".join(references)))
    assert b"reference" in board(lab, "dev", "report")[0][1]
    assert b"PNG" in b"".join(path.read_bytes() for path in lab.folder.glob("run/*/dev/events*"))

    lists = lab.predict("--input=sources", "--n_best=2", "--batch_size=1")
    lists = [line.decode().split("\t") for line in lists]
    assert [row[0] for row in lists] == found and lists[-1] == [""]
    assert all(float(row[1]) >= float(row[3]) for row in lists[:-1])
    [first, *_] = map(json.loads, lab.predict("--input=dev.tsv", "--column=0", "--jsonl"))
    assert first == {"translation": found[0], "score": pytest.approx(float(lists[0][1]), abs=1e-5)}
    requests = [["serving_default", {"text": sources}], ["n_best", {"text": sources[:1]}]]
    best, n_best = lab.serve(lab.export(), *requests)
    assert [text.decode() for text in best["translation"]] == found
    assert n_best["scores"][0][:2] == pytest.approx(list(map(float, lists[0][1::2])), abs=1e-5)


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"embed__from": "output"}, "form a cycle"),
        ({"embed__from": "data:classes"}, "which a search does not have"),
        ({"prob__loss": None, "prob__n_out": 3}, "unit.prob.loss: is missing"),
        ({"context__base": "state"}, "must name a layer outside"),
        ({"state__initial_state": "keep_over_epoch"}, "keep_over_epoch"),
        ({"output__beam_size": 0}, "unit.output.beam_size"),
    ],
)
def test_mistakes_are_named_before_data_is_read(lab, settings, message):
    (lab.folder / "train.tsv").unlink()
    settings = {f"network__output__unit__{key}": value for key, value in settings.items()}
    assert message in lab.refusal("train", **settings)


def test_the_end_layer_must_know_the_vocabularys_end(lab):
    assert "unit.end.value: must equal 0" in lab.refusal(
        "train", network__output__unit__end__value=3
    )


def test_data_settings_that_would_be_ignored_or_mixed_up(lab):
    assert "dev.path: clashes" in lab.refusal("train", dev__source="a", dev__target="b")
    shared = {"network__output__unit__embed__reuse_params": "base:embed", "train__subwords": None}
    for name in ("train.tsv", "dev.tsv"):
        lab.write(name, "a b\tc d\n")
    assert "train.joint" in lab.refusal("train", "--dry_run", **shared)
    assert lab.train("--dry_run", train__joint=True, **shared).out
    settings = load_config("config.py", [Override("train.bleu_tokenizer", "char")])
    assert Experiment(settings).data.sources["dev"].bleu_tokenizer == "char"
