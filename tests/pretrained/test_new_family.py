"""A family and a tokenizer that only the tests know of load, train, predict and export."""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from initials import InitialsVocabulary
from lab import ROOT
from safetensors.numpy import save_file
from scipy.special import softmax
from small_models import Reference, write_model

import tfseq
from tfseq.core.errors import DataError
from tfseq.core.options import Size
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.encoder import Encoder
from tfseq.pretrained.family import register_family
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.tokenizer import PretrainedTokenizer, TokenizerClass, register_tokenizer
from tfseq.pretrained.tokenizer_files import Stages

LETTERS = ["?", "<s>", "c", "d", "t"]
TEXTS = ["the cat", "dog <s> zebra", "cats chase dogs"]
IDS = [[1, 4, 2], [1, 3, 1, 0], [1, 2, 2, 3]]


@dataclasses.dataclass(frozen=True, kw_only=True)
class ToyArchitecture(Architecture):
    table_width: Size


@register_family("toy")
class Toy(Encoder):
    """A narrow table of embeddings and one dense layer, without positions or attention."""

    architecture_class = ToyArchitecture
    config_keys = {"width": "d_out", "table_width": "d_table", "symbols": "n_letters"}
    config_defaults = {
        "layers": 1,
        "heads": 1,
        "positions": 16,
        "inner": None,
        "activation": "tanh",
        "epsilon": 0,
    }
    tokenizer_class = "InitialsTokenizer"
    weight_prefix = "toy."
    pooler = "pool"

    def encoder_entries(self, fields, tuning):
        model = self.architecture
        embed = {"class": "linear", "n_out": model.table_width, "with_bias": False}
        dense = {"class": "linear", "from": "embed", "n_out": model.width, "activation": "tanh"}
        return {"embed": embed | tuning.at_level(0), "encoder": dense | tuning.at_level(1)}

    def encoder_weights(self, tensors):
        model = self.architecture
        yield "embed", {"W": tensors.get("table", model.symbols, model.table_width)}
        yield "encoder", tensors.linear("dense", model.table_width, model.width)


@register_tokenizer("initials")
class InitialsTokenizer(PretrainedTokenizer):
    description = "initials"
    stages = Stages(model="Initials", normalizer=None, pre_tokenizer=None)
    classes = {"InitialsTokenizer": TokenizerClass({"cls_token": "<s>"})}

    def read_ids(self):
        return {letter: number for number, letter in enumerate(self.files.json["model"]["letters"])}

    def make_vocabulary(self, pieces, added, usage):
        return InitialsVocabulary(pieces, added)


def write_toy_tokenizer(folder):
    start = {"SpecialToken": {"id": "<s>", "type_id": 0}}
    text = {"Sequence": {"id": "A", "type_id": 0}}
    template = {"type": "TemplateProcessing", "single": [start, text], "pair": []}
    template["special_tokens"] = {"<s>": {"ids": [1]}}
    content = {"model": {"type": "Initials", "letters": LETTERS}, "post_processor": template}
    (folder / "tokenizer.json").write_text(json.dumps(content))


def write_toy_model(folder, **config):
    """Returns its tensors."""
    folder.mkdir()
    write_toy_tokenizer(folder)
    config = {"model_type": "toy", "d_out": 4, "d_table": 3, "n_letters": len(LETTERS), **config}
    config["architectures"] = ["ToyForSequenceClassification"]
    (folder / "config.json").write_text(json.dumps(config))
    shapes = {
        "toy.table": (len(LETTERS), 3),
        "toy.dense.weight": (4, 3),
        "toy.dense.bias": (4,),
        "pool.weight": (4, 4),
        "pool.bias": (4,),
        "classifier.weight": (2, 4),
        "classifier.bias": (2,),
    }
    rng = np.random.default_rng(0)
    tensors = {name: np.float32(rng.normal(size=shape)) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    return tensors


def convert(lab, folder, **settings):
    """Makes the run "run" from the model in a folder."""
    lab.write("config.py", (ROOT / "configs" / "classify_pretrained.py").read_text())
    lab.extend_config(f"model, pretrained = 'run', {folder!r}")
    lab.train(num_steps=0, **settings)


def dense(tensors, name, inputs):
    return inputs @ tensors[f"{name}.weight"].T + tensors[f"{name}.bias"]


def test_a_new_family_with_a_new_tokenizer_predicts_and_exports(lab):
    tensors = write_toy_model(Path("toy"))
    convert(lab, "toy")

    states = [np.tanh(dense(tensors, "toy.dense", tensors["toy.table"][ids])) for ids in IDS]
    pooled = np.tanh(dense(tensors, "pool", np.array([state[0] for state in states])))
    probabilities = softmax(dense(tensors, "classifier", pooled), axis=1)
    means = [state.mean(axis=0) for state in states]

    run = tfseq.load_run("run")
    answers = [answer["probability"] for answer in run.predict(TEXTS)]
    np.testing.assert_allclose(answers, probabilities.max(axis=1), atol=1e-5)
    np.testing.assert_allclose(run.vectors(TEXTS), means, atol=1e-5)
    served = tf.saved_model.load(lab.export()).signatures["vectors"]
    np.testing.assert_allclose(served(text=tf.constant(TEXTS))["vector"], means, atol=1e-5)


def test_the_further_settings_of_a_new_family_are_checked_and_recorded(tmp_path):
    write_toy_model(tmp_path / "toy")
    record = json.loads(json.dumps(Pretrained(str(tmp_path / "toy"), {}, {}).record()))
    assert Pretrained(str(tmp_path / "toy"), {}, record).architecture.table_width == 3

    write_toy_model(tmp_path / "broken", d_table=0)
    with pytest.raises(DataError, match="d_table must be at least 1"):
        Pretrained(str(tmp_path / "broken"), {}, {})


def test_a_new_tokenizer_serves_a_built_in_family(lab):
    folder = write_model(Path("bert"), "bert", tokenizer_class="InitialsTokenizer")
    write_toy_tokenizer(folder)
    convert(lab, "bert", pretrained_opts__spare_embeddings=True)
    means = [Reference(folder, "bert").encode(ids).mean(axis=0) for ids in IDS]
    np.testing.assert_allclose(tfseq.load_run("run").vectors(TEXTS), means, atol=1e-5)
