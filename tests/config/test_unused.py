"""A name or an override that would do nothing is refused."""

import re

import pytest

import tfseq
from tfseq.config.loader import load_config
from tfseq.config.overrides import Override

CONFIG = """
width = 8
units = config.int("units", 4)
kind = config.value("train.labels", "single")
network = {"output": {"class": "softmax", "n_out": width + units}}
train = {"class": "LabelledText", "path": "a.csv", "labels": kind}
optimizer = {"class": "adam", "epsilon": 1e-8}
num_steps = 3
for unused_index in range(2):
    _scratch = 1
"""


def loaded(lab, *assignments, more=""):
    lab.write("config.py", CONFIG + more)
    return load_config("config.py", [Override.parse(text) for text in assignments])


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("learning_rat=0.1", "--set learning_rat: is no setting.*'learning_rate'"),
        ("unit=5", "--set unit: is no setting.*'units'"),
        ("trian.path=b.csv", "--set trian.path: is no setting.*'train'"),
        ("width=5", "--set width: has no effect, since the config sets width itself"),
        ("num_epochs=2", "--set num_epochs: has no effect, since num_steps is set"),
        ("optimizer_epsilon=0.1", "optimizer.epsilon is set"),
        ("max_warmup_steps=9", "there is no warmup"),
        ("learning_rate_decay=0.5", "learning_rate_control is 'constant'"),
    ],
)
def test_an_override_without_effect_is_refused(lab, assignment, message):
    with pytest.raises(tfseq.ConfigError) as caught:
        loaded(lab, assignment)
    assert re.search(message, caught.value.message("command"))
    key = assignment.partition("=")[0]
    assert caught.value.message("python").startswith(f"overrides[{key!r}]: ")


@pytest.mark.parametrize("optimizer", ["sgd", "momentum", {"class": "adam", "epsilon": 0.5}])
def test_the_epsilon_is_idle_only_if_no_layer_reads_it_either(lab, optimizer):
    def with_layer_optimizer(name):
        more = f"optimizer = {optimizer!r}\n"
        more += f"network['output']['updater_opts'] = {{'optimizer': {name!r}}}"
        return loaded(lab, "optimizer_epsilon=0.1", more=more)

    assert with_layer_optimizer("lazy_adam").optimizer_epsilon == 0.1
    with pytest.raises(tfseq.ConfigError, match="has no effect"):
        with_layer_optimizer("sgd")


def test_an_override_that_misses_its_dict_is_shown_the_way(lab):
    with pytest.raises(tfseq.ConfigError, match="did you mean 'train.labels'"):
        loaded(lab, "labels=number", more="labels = kind\nprint(labels)")


def test_overrides_with_an_effect_and_those_of_returnn_pass(lab):
    settings = loaded(lab, "units=5", "num_steps=None", "num_epochs=2", "use_tensorflow=True")
    assert settings.network["output"]["n_out"] == 13
    assert settings.num_epochs == 2


def test_a_global_that_nothing_reads_is_refused(lab):
    with pytest.raises(tfseq.ConfigError, match="^lr: is no setting.*start its name with _"):
        loaded(lab, more="lr = 0.1")
    with pytest.raises(tfseq.ConfigError, match="^epochs: is no setting"):
        load_config({"network": {}, "train": {}, "epochs": 3})


def test_a_returnn_config_may_keep_leftovers_but_no_misspelt_or_lacking_setting(lab):
    returnn = "use_tensorflow = True\n"
    assert loaded(lab, more=returnn + "train_num_seqs = 40").num_steps == 3
    with pytest.raises(tfseq.ConfigError, match="did you mean 'learning_rate'"):
        loaded(lab, more=returnn + "learning_rat = 0.1")
    with pytest.raises(tfseq.ConfigError, match="param_dropout: 0.1 asks for a RETURNN feature"):
        loaded(lab, more=returnn + "param_dropout = 0.1")
