"""Errors are records, which the commands and the Python API each put into words."""

import pickle

import pytest

import tfseq
from tfseq.core.errors import ConfigError, DataError, Line, advice, override, unknown


def test_each_interface_spells_an_error_in_its_own_way():
    error = ConfigError(override("train.path"), advice("is empty", "see --help", "see the docs"))
    assert error.message("command") == "--set train.path: is empty; see --help"
    assert str(error) == "overrides['train.path']: is empty; see the docs"


def test_a_setting_is_named_once_its_data_set_is_known():
    error = DataError(Line("a.csv", 3), "is not UTF-8", setting="encoding")
    assert str(error) == "a.csv:3: is not UTF-8"
    error.section = "dev"
    assert str(pickle.loads(pickle.dumps(error))).endswith(" (the setting is dev.encoding)")


@pytest.mark.parametrize("path", ["runs/tfseq-eval", "a --config b", "run tfseq-train"])
def test_a_path_that_looks_like_a_flag_is_left_alone(lab, path):
    with pytest.raises(ConfigError) as caught:
        tfseq.load_run(path)
    assert caught.value.place == "run" and caught.value.problem.startswith(f"{path} is not a run")


def test_of_many_choices_only_the_closest_are_listed():
    choices = [f"option{number}" for number in range(99)] + ["zz_abcdefgh"]
    problem = unknown("option", "zzz", choices)
    assert problem.endswith("zz_abcdefgh and 75 more") and len(problem) < 400
