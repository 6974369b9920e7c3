"""Config files, overrides, and the messages for mistakes in them."""

import subprocess
import sys
from unittest import mock

import pytest

import tfseq
from tfseq.config.loader import load_config
from tfseq.config.overrides import Override


@pytest.mark.parametrize(
    "settings, parts",
    [
        ({"network__hidden__class": "reck"}, ["network.hidden.class", "'reck'", "'rec'"]),
        ({"network__hidden__unit": "rnh"}, ["network.hidden.unit", "'rnh'", "'rhn'"]),
        ({"network__hidden__nout": 3}, ["network.hidden.nout", "'n_out'"]),
        ({"network__hidden__unit_opts__dept": 3}, ["network.hidden.unit_opts.dept", "'depth'"]),
        ({"network__hidden__n_out": "big"}, ["network.hidden.n_out", "an integer", "'big'"]),
        ({"network__hidden__dropout": 1.5}, ["network.hidden.dropout", "below 1", "1.5"]),
        ({"network__hidden__from": "embd"}, ["network.hidden.from", "'embd'", "'embed'"]),
        ({"network__hidden__from": ["embed", "output"]}, ["cycle", "hidden", "output"]),
        ({"network__hiden__n_out": 3}, ["'hiden'", "'hidden'"]),
        ({"network__output__loss": None}, ["network.output.loss", "'ce'"]),
        ({"network__embed__bias_init": "onse"}, ["network.embed.bias_init", "'ones'"]),
        ({"network__embed__dropout": 0.1}, ["network.embed.dropout", "embedding_dropout"]),
        ({"train__class": "BiteCorpus"}, ["train.class", "'ByteCorpus'"]),
        ({"train__seq_len": 0}, ["train.seq_len", "at least 1"]),
        ({"optimizer": "adma"}, ["optimizer.class", "'adam'"]),
        ({"optimizer__clipnorm": 1}, ["optimizer.clipnorm", "gradient_clip_norm"]),
        ({"learning_rate": "fast"}, ["learning_rate", "a number", "'fast'"]),
        ({"best_metric": "bleu"}, ["best_metric", "'bleu'"]),
        ({"batching": "random"}, ["batching", "order"]),
        ({"kernel": "fast"}, ["kernel", "'fast'"]),
        ({"replicas": 0}, ["replicas", "at least 1"]),
    ],
)
def test_mistakes_are_named_before_data_is_read(lab, settings, parts):
    (lab.folder / "text.txt").unlink()
    message = lab.refusal("train", **settings)
    assert all(part in message for part in parts), message
    assert not (lab.folder / "run").exists()


def test_an_error_in_the_file_gives_its_line(lab):
    lab.write("config.py", "a = 1\nb = c\n")
    assert "config.py:2: NameError" in lab.refusal("train")
    lab.write("config.py", "a = 1\nb = (\n")
    assert "config.py:2: not valid Python" in lab.refusal("train")


def test_an_unread_name_is_refused(lab):
    lab.extend_config("learning_rat = 3")
    assert "learning_rat: is no setting" in lab.refusal("train", "--dry_run")


def test_overrides_are_seen_by_the_file_and_win_over_it(lab):
    texts = ["seq_len=7", "max_seqs=3", "network.hidden.n_out=4", "train.path=a b.txt", "model=12"]
    settings = load_config("config.py", [Override.parse(text) for text in texts])
    assert (settings.dev["seq_len"], settings.max_seqs, settings.model) == (7, 3, "12")
    assert settings.network["hidden"]["n_out"] == 4
    assert (settings.train["path"], settings.dev["path"]) == ("a b.txt", "text.txt")


def test_dry_run_prints_the_layers_and_writes_nothing(lab):
    table = lab.train("--dry_run", "++network.hidden.n_out", "4").out.decode()
    total = 256 * 6 + 6 + (6 * 8 + 8 + 2 * 4 * 8) + 4 * 256 + 256
    assert "[B, T, 4]" in table and table.split()[-1] == f"{total:,}"
    assert not (lab.folder / "run").exists()


def test_bad_flags(lab):
    assert "did you mean '--config'" in lab.refusal("train", "--confg=x")
    assert "expected key=value" in lab.refusal("train", "--set", "seq_len")
    assert "run tfseq-train first" in lab.refusal("eval")


def test_help_and_mistakes_in_flags_do_not_import_tensorflow():
    code = (
        "import sys; from tfseq.cli import train, evaluate, predict, export\n"
        "for command in (train, evaluate, predict, export): command.main(['--help'])\n"
        "for flag in ('--nope', '--top_k=x', '--top_p=2', '--batch_size=0', '--set=a'):\n"
        "    assert predict.main(['--model=run', flag]) == 2\n"
        "assert 'tensorflow' not in sys.modules"
    )
    assert subprocess.check_output([sys.executable, "-c", code]).count(b"usage: tfseq-") == 4


OWN_CODE = """
import tensorflow as tf
from tfseq.layers import Cell, Layer, register_cell, register_layer

@register_layer("gain")
class Gain(Layer):
    def __init__(self, start: float = 1.0, **kwargs):
        super().__init__(**kwargs)
        self.start = start

    def build(self, input_shape):
        self.gain = self.add_weight(name="gain", shape=input_shape[-1:], initializer="zeros")

    def call(self, inputs):
        return inputs * (self.start + self.gain)

@register_cell("elman")
class Elman(Cell):
    def build(self, input_shape):
        self.W = self.add_matrix("W", (input_shape[-1], self.n_out), recurrent=False)
        self.R = self.add_matrix("R", (self.n_out, self.n_out), recurrent=True)

    def step(self, x, state, context):
        h = tf.tanh(x @ self.W + context.drop(state) @ self.R)
        return h, h

network["hidden"].update(unit="elman", unit_opts={"dropout": 0.1})
network["gain"] = {"class": "gain", "from": "hidden", "start": 2.0}
network["output"]["from"] = "gain"
"""


@pytest.mark.slow
def test_a_config_can_define_a_layer_and_a_cell(lab):
    lab.extend_config(OWN_CODE)
    assert "network.gain.start" in lab.refusal("train", network__gain__start="x")
    lab.train()
    assert lab.weights()["gain/gain"].any() and lab.weights()["hidden/cell/R"].shape == (9, 9)
    assert (lab.export() / "saved_model.pb").exists()
    with mock.patch.dict("tfseq.core.registry._everywhere", clear=True):
        assert "add --config FILE" in lab.refusal("eval", "--model=run")
        with pytest.raises(tfseq.ConfigError, match=r"call load_config\(FILE\) before load_run"):
            tfseq.load_run("run")
        tfseq.load_config("config.py")
        assert tfseq.load_run("run").evaluate()["score"] == pytest.approx(lab.evaluate()["score"])
