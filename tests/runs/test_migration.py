"""Runs of format 1 open as they are, and become format 2 only when they are resumed."""

import json
import shutil
from unittest import mock

import pytest
from lab import ROOT

from tfseq.config.loader import make_settings
from tfseq.jobs.experiment import Experiment
from tfseq.runs import migrate
from tfseq.runs.defaults import RunDefaults
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import find_trained

RUNS = sorted((ROOT / "tests/released").glob("*/*/run"))
RUNS = [x for x in RUNS if json.loads((x / "tfseq.json").read_text())["format_version"] == 1]


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def what_it_means(folder):
    trained = find_trained(str(folder), None, "run")
    preprocessor = trained.preprocessor
    config = json.loads(json.dumps(preprocessor.get_config()))
    return config, preprocessor.vocabulary_digests(), trained.run.read_defaults()


@pytest.mark.parametrize("stored", RUNS, ids=lambda run: "-".join(run.parts[-3:-1]))
def test_an_upgrade_that_is_cut_short_anywhere_changes_no_meaning(tmp_path, stored):
    folder = shutil.copytree(stored, tmp_path / "run")
    before = files_in(folder)
    expected = what_it_means(folder)
    assert files_in(folder) == before

    write = RunDirectory._write
    for fatal in ("preprocessor.json", "vocabularies.json", "tfseq.json"):

        def write_or_die(run, path, *others, fatal=fatal, **options):
            if path.name == fatal:
                raise KeyboardInterrupt
            write(run, path, *others, **options)

        with mock.patch.object(RunDirectory, "_write", write_or_die):  # noqa: SIM117
            with pytest.raises(KeyboardInterrupt):
                RunDirectory(folder).upgrade()
        assert what_it_means(folder) == expected
    RunDirectory(folder).upgrade()
    assert json.loads((folder / "tfseq.json").read_text())["format_version"] == 2
    assert what_it_means(folder) == expected
    for vocabulary in json.loads((folder / "vocabularies.json").read_text()).values():
        assert isinstance(vocabulary, str) or not {"columns", "layout", "frame"} & {*vocabulary}


def sources_of_an_old_run(edition, **data):
    network = {"output": {"class": "softmax", "loss": "ce"}}
    settings = make_settings({"network": network, "max_seqs": 2, **data})
    defaults = migrate.implied_defaults({"edition": edition}, settings.values())
    with mock.patch("tfseq.jobs.experiment.RunDefaults", lambda: defaults):  # noqa: SIM117
        with mock.patch.object(Experiment, "_check_data_and_network"):
            return Experiment(settings).data.sources


def test_an_old_run_reads_its_data_as_it_did():
    labelled = {"class": "LabelledText", "path": "a.tsv", "encoding": "utf-16-le", "header": True}
    other = {"class": "LabelledText", "path": "b.tsv"}
    first = sources_of_an_old_run(1, train=labelled, dev=other)["dev"]
    assert (first.encoding, first.header, first.strict) == ("utf-8", None, False)
    second = sources_of_an_old_run(2, train=labelled, dev=other)["dev"]
    assert (second.encoding, second.header, second.strict) == ("utf-16-le", True, False)
    assert second.with_file("c.tsv").strict

    assert sources_of_an_old_run(2, train=labelled)["dev"].split_by == "row"
    for name in ("TaggedText", "ParallelText", "MaskedText"):
        assert list(sources_of_an_old_run(2, train={"class": name, "path": "a"})) == ["train"]
    arrays = sources_of_an_old_run(2, train={"class": "Arrays", "files": "a.npz"})
    assert list(arrays) == ["train"] and arrays["train"].seq_ordering == "default"
    masked = {"class": "MaskedText", "path": "a", "tokenizer": "words"}
    split_already = masked | {"tokenizer": "whitespace"}
    dev = sources_of_an_old_run(2, train=masked, dev=split_already)["dev"]
    assert dev.tokenizer == "whitespace"
    pairs = {"class": "ParallelText", "path": "a"}
    assert sources_of_an_old_run(1, train=pairs, dev=pairs)["dev"].bleu_tokenizer == "13a"


@pytest.mark.parametrize(
    "value, expected",
    [
        (True, {"keep": "returnn"}),
        (False, False),
        ({"keep_last_n": 1}, {"keep": "returnn", "keep_last_n": 1}),
        ({"keep": [3]}, {"keep": [3]}),
    ],
)
def test_a_config_wins_over_the_defaults_that_its_run_keeps(value, expected):
    defaults = RunDefaults({"cleanup_old_models": {"keep": "returnn"}})
    assert defaults.settings_under({"cleanup_old_models": value})["cleanup_old_models"] == expected


def test_an_old_data_digest_still_tells_files_and_subsets_apart():
    files, encoding, another = "a" * 16, "b" * 16, "c" * 16
    stored = f"{files}:{encoding}:training:0.1:0"
    assert migrate.is_same_data(stored, f"{files}:{another}:training:0.1:0")
    assert not migrate.is_same_data(stored, f"{another}:{encoding}:training:0.1:0")
    assert not migrate.is_same_data(stored, f"{files}:{encoding}:training:0.2:0")
