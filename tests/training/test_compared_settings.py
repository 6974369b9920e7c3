"""The HParams page has columns for what differs between runs."""

from tfseq import api
from tfseq.training.compared_settings import compared_settings

CONFIG = """
depth = config.int("depth", 2)
network = {
    "hidden": {"class": "rec", "unit": "rhn", "n_out": 8, "unit_opts": {"depth": depth}},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}
train = {"class": "ByteCorpus", "path": "a.txt"}
optimizer = {"class": "adam"}
learning_rate = 0.01
"""


def row(lab, overrides, config=CONFIG):
    return compared_settings(api.load_config(lab.write("sweep.py", config), overrides))


def differences(first, second):
    assert first.keys() == second.keys()
    return {key: (first[key], second[key]) for key in first if first[key] != second[key]}


def test_a_sweep_has_one_dotted_column(lab):
    small = row(lab, {"network.hidden.n_out": 4})
    large = row(lab, {"network.hidden.n_out": 16})
    assert differences(small, large) == {"network.hidden.n_out": (4, 16)}
    assert [key for key in small if "." in key] == ["network.hidden.n_out"]
    assert small["optimizer"] == '{"class": "adam"}'
    assert small["learning_rate"] == 0.01


def test_an_edited_config_differs_in_one_column(lab):
    edited = row(lab, {}, CONFIG.replace('"n_out": 8', '"n_out": 16'))
    assert list(differences(row(lab, {}), edited)) == ["network"]


def test_a_variable_of_the_config_has_a_column(lab):
    assert differences(row(lab, {"depth": 3}), row(lab, {"depth": 4}))["depth"] == (3, 4)


def test_the_settings_stay_as_they_are(lab):
    settings = api.load_config(lab.write("sweep.py", CONFIG), {"network.hidden.n_out": 4})
    compared_settings(settings)
    assert settings.network["hidden"]["n_out"] == 4
