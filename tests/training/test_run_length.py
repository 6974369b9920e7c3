"""How long a run is, when it evaluates, and how much of dev it scores."""

import dataclasses

import pytest
from lab import TEXT

import tfseq
from tfseq.config.loader import make_settings
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.sources.base import Start
from tfseq.sources.bytes import ByteCorpus
from tfseq.sources.data_dicts import make_source
from tfseq.training import report


def opened(options, max_seqs=1):
    source = make_source(options, "train")
    cache = Cache()
    return source.open(source.fit(cache, Start()), Batching("dev", max_seqs=max_seqs), cache)


def evaluated_steps(lab, model="run"):
    return [line["step"] for line in lab.metrics("dev", model)]


def test_a_short_dev_is_scored_early_and_all_of_it_on_request(lab, monkeypatch):
    monkeypatch.setattr(report, "_SECONDS_BEFORE_PLAN", 0)
    log = lab.train(num_steps=30, eval_steps=14, first_eval_step=3, dev__max_bytes=41).log
    assert evaluated_steps(lab) == [3, 6, 12, 14, 28, 30]
    assert {line["count"] for line in lab.metrics("dev")} == {40}
    assert "cut from 150 bytes by max_bytes" in log
    assert log.count("steps will take about") == 1
    assert lab.evaluate("--model=run", dev__max_bytes=None)["count"] == 149


@pytest.mark.slow
def test_other_data_is_scored_whole(lab):
    lab.train(dev__max_bytes=41)
    assert lab.evaluate("--model=run")["count"] == 40
    assert lab.evaluate("--model=run", "--data=text.txt")["count"] == 2999
    assert tfseq.load_run("run").evaluate([TEXT[:500]])["count"] >= 499


@pytest.mark.slow
def test_a_table_of_epochs_and_early_evaluations_survive_a_resume(lab):
    # The 2,700 bytes of training lie halfway between the pairs, and make 50 batches.
    settings = dict(num_steps=None, num_epochs=[[270, 9], [27_000, 0.25]], first_eval_step=16)
    lab.train_until(20, **settings)
    lab.train(**settings)
    assert evaluated_steps(lab) == [16, 32, 50, 75]
    lab.train(model="steps", **settings | {"num_steps": 2})
    assert evaluated_steps(lab, "steps") == [2]
    lab.extend_config("num_steps, num_epochs = None, [[270, 9], [27_000, 0.25]]")
    lab.train(model="epochs", num_epochs=0.1)
    assert evaluated_steps(lab, "epochs") == [5]


def test_a_held_out_dev_has_only_its_own_limit():
    train = {"class": "ByteCorpus", "path": "text.txt", "seq_len": 9, "max_bytes": 100}
    assert "max_bytes" not in ByteCorpus.complete({"train": train})["dev"]
    dev = {"class": "ByteCorpus", "max_bytes": 20}
    assert ByteCorpus.complete({"train": train, "dev": dev})["dev"]["max_bytes"] == 20


def test_max_bytes_keeps_the_start_and_changes_nothing_if_it_cuts_nothing(lab):
    corpus = {"class": "ByteCorpus", "path": "text.txt", "seq_len": 999, "subset": "validation"}
    (batch,) = opened(corpus | {"max_bytes": 30})
    assert bytes(batch.values["classes"][0].tolist()) == TEXT[2701:2730]
    assert opened(corpus | {"max_bytes": 30}).digest != opened(corpus).digest
    assert opened(corpus | {"max_bytes": 150}).digest == opened(corpus).digest


@pytest.mark.parametrize("options", [{"seq_len": 7}, {"seq_len": 50, "subwords": 270}])
def test_the_size_of_running_text_is_its_bytes(lab, options):
    assert opened({"class": "ByteCorpus", "path": "text.txt", **options}, max_seqs=3).size == 3000


def test_beyond_a_table_of_epochs_its_nearest_pair_holds():
    settings = make_settings({"network": {}, "train": {"class": "PythonDocs"}})
    settings = dataclasses.replace(settings, num_epochs=[[100, 40], [10_000, 0.004]])
    sizes = [1, 100, 1000, 10_000, 10**9]
    assert [settings.epochs_for(size) for size in sizes] == [40, 40, 0.4, 0.004, 0.004]
