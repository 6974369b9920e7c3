"""Folders in the format of `transformers`, against the models' equations in NumPy."""

import json

import numpy as np
import pytest
from lab import ROOT
from safetensors.numpy import load_file, save_file
from scipy.special import expit, softmax
from small_llamas import next_log_probs, write_llama
from small_models import SYMBOLS, WIDTH, Reference, framed, pieces_of, write_model
from small_t5 import write_t5

import tfseq
from tfseq.pretrained.model import Pretrained
from tfseq.pretrained.writing.card import ModelCard
from tfseq.pretrained.writing.tensors import restored_tensors

FORMAT = "--format=transformers"
TEXTS = ["the cat", "an old dog"]
ROWS = {
    "single": ["the cat,yes", "the old cat,yes", "the dog,no", "an old dog,no"],
    "multiple": ["the cat,pet", "the old cat,pet;old", "the dog,pet", "an old dog,old"],
    "number": ["the cat,100", "the old cat,130", "the dog,70", "an old dog,90"],
}
WRITERS = {
    "bert": lambda folder: write_model(folder, "bert", "Sequence"),
    "distilbert": lambda folder: write_model(folder, "distilbert", "Token"),
    "roberta": lambda folder: write_model(folder, "roberta", "Sequence"),
    "gpt2": lambda folder: write_model(folder, "gpt2"),
    "llama": lambda folder: write_llama(folder, "llama", tied=False),
    "qwen2": lambda folder: write_llama(folder, "qwen2"),
    "qwen3": lambda folder: write_llama(folder, "qwen3"),
    "t5": lambda folder: write_t5(folder, is_flan=False),
    "flan": lambda folder: write_t5(folder, is_flan=True),
}


def train(lab, config, **settings):
    settings = {"num_steps": 3, "learning_rate": 0.02, **settings}
    lab.train(f"--config={ROOT}/configs/{config}.py", model="run", pretrained="source", **settings)
    return tfseq.load_run("run")


def train_classifier(lab, family, kind, **settings):
    write_model(lab.folder / "source", family)
    lab.write("secret/rows.csv", "\n".join(["text,label", *ROWS[kind] * 5]))
    paths = {"train.path": "secret/rows.csv", "dev.path": "secret/rows.csv", "train.labels": kind}
    if kind == "multiple":
        paths["train.label_separator"] = ";"
    return train(lab, "classify_pretrained", **paths, **settings)


@pytest.mark.parametrize("family", WRITERS)
def test_the_weights_of_one_model_turn_another_into_it(tmp_path, family):
    WRITERS[family](tmp_path / "wanted")
    WRITERS[family](tmp_path / "zeros")
    wanted = load_file(tmp_path / "wanted/model.safetensors")
    save_file({name: 0 * x for name, x in wanted.items()}, tmp_path / "zeros/model.safetensors")
    weights = dict(Pretrained(str(tmp_path / "wanted"), {}, {}).weights())
    model = Pretrained(str(tmp_path / "zeros"), {}, {})

    restored = restored_tensors(model.family, model.tensors(), weights)
    wanted = {name.removeprefix(model.family.weight_prefix): x for name, x in wanted.items()}
    if family == "roberta":  # No position has this row, so it stays as it was.
        wanted["embeddings.position_embeddings.weight"][0] = 0
    assert {name.name for name in restored} == wanted.keys()
    for name, tensor in restored.items():
        np.testing.assert_allclose(tensor, wanted[name.name], rtol=1e-6)


@pytest.mark.parametrize(
    "family, kind",
    [
        ("bert", "single"),
        pytest.param("distilbert", "multiple", marks=pytest.mark.slow),
        pytest.param("roberta", "number", marks=pytest.mark.slow),
    ],
)
def test_a_standard_head_keeps_its_calibration_and_scale(lab, family, kind):
    run = train_classifier(lab, family, kind, standard_head=True)
    folder = lab.export("--model=run", FORMAT)

    reference = Reference(folder, family)
    states = [reference.encode(*framed(family, pieces_of(family, text))) for text in TEXTS]
    logits = np.array([reference.head("Sequence", x) for x in states])
    expected = {"single": softmax(logits, 1), "multiple": expit(logits), "number": logits}[kind]
    np.testing.assert_allclose(run.keras_model()(run.keras_inputs(TEXTS)), expected, rtol=1e-4)
    config = json.loads((folder / "config.json").read_text())
    assert config["architectures"][0].lower() == f"{family}forsequenceclassification"
    if kind != "number":
        assert list(config["id2label"].values()) == run.symbols()
    card = (folder / "README.md").read_text()
    assert "rows.csv" in card and "score: " in card
    assert "secret" not in card and str(lab.folder) not in card


@pytest.mark.slow
def test_another_head_is_refused_but_its_encoder_can_be_written(lab):
    run = train_classifier(lab, "bert", "single", pretrained_opts__prompt="see ")
    problem = lab.refusal("export", "--model=run", "--output=served", FORMAT)
    assert "pooled over all pieces" in problem and "--encoder_only" in problem

    folder = run.export("served", format="transformers", encoder_only=True)
    assert folder.name == "1"
    settings = {"pretrained": str(folder), "model": "again", "num_steps": 0}
    again = tfseq.train(tfseq.load_config("classify_pretrained", settings))
    np.testing.assert_allclose(again.vectors(TEXTS), run.vectors(TEXTS), atol=1e-6)


@pytest.mark.parametrize(
    "kind, loss, problem",
    [
        ("single", "mse", "has the activation 'sigmoid'"),
        pytest.param("number", "mse", "is scaled after its sigmoid", marks=pytest.mark.slow),
    ],
)
def test_a_sigmoid_is_refused_where_transformers_computes_otherwise(lab, kind, loss, problem):
    output = {"class": "linear", "from": "pooled", "activation": "sigmoid", "loss": loss}
    train_classifier(lab, "bert", kind, standard_head=True, network__output=output, num_steps=1)
    refusal = lab.refusal("export", "--model=run", "--output=served", FORMAT)
    assert f"network.output: {problem}" in refusal


@pytest.mark.slow
def test_a_models_own_sigmoid_stays(lab):
    write_model(lab.folder / "source", "bert", "Sequence", labels=("LABEL_0",))
    train(lab, "classify_pretrained", num_steps=0, train__labels="number")
    config = json.loads((lab.export("--model=run", FORMAT) / "config.json").read_text())
    assert config["sentence_transformers"] == {"activation_fn": "torch.nn.Sigmoid"}


@pytest.mark.slow
def test_a_tagger_needs_the_standard_head(lab):
    write_model(lab.folder / "source", "bert")
    lab.write("tags.conll", "the D\ncat N\n\nan D\nold A\ndog N\n\n" * 5)
    paths = {"train.path": "tags.conll", "dev.path": "tags.conll"}
    run = train(lab, "tagger_pretrained", standard_head=True, **paths)
    reference = Reference(lab.export("--model=run", FORMAT), "bert")
    states = reference.encode(*framed("bert", pieces_of("bert", "the cat")))
    shares = softmax(reference.head("Token", states[1:-1]), 1)
    [answer] = run.predict([["the", "cat"]])
    np.testing.assert_allclose(answer["probabilities"], shares.max(1), rtol=1e-4)
    assert answer["tags"] == [run.symbols()[number] for number in shares.argmax(1)]

    lab.train(
        f"--config={ROOT}/configs/tagger_pretrained.py", pretrained="source", num_steps=1, **paths
    )
    flags = ["--model=runs/tagger_pretrained", "--output=served", FORMAT]
    assert "reads ['words', 'spelling']" in lab.refusal("export", *flags)


@pytest.mark.slow
def test_adapters_are_merged_and_a_changed_layer_is_refused(lab):
    before = write_llama(lab.folder / "source", "llama")
    lab.write("text.txt", "".join(f"the cat {number} sat\n" for number in range(400)))
    run = train(lab, "lm_pretrained", data="text.txt", seq_len=8, batch_size=32, dev=None)
    tensors = load_file(lab.export("--model=run", FORMAT) / "model.safetensors")
    assert tensors.keys() == before.keys()
    name = "model.layers.0.mlp.up_proj.weight"
    assert np.abs(tensors[name] - before[name]).max() > 1e-3

    ids = pieces_of("gpt2", "the cat sat")
    expected = next_log_probs(tensors, ids)[np.arange(len(ids) - 1), ids[1:]]
    [answer] = run.score(["the cat sat"])
    np.testing.assert_allclose(answer["token_log_probs"][1:], expected, atol=1e-4)
    assert len(SYMBOLS["gpt2"]) == len(tensors["model.embed_tokens.weight"])

    flags = ["--model=run", "--output=served", FORMAT]
    assert "is for models such as BERT" in lab.refusal("export", *flags, "--encoder_only")
    problem = lab.refusal("export", *flags, network__block1__epsilon=0.5)
    assert "network.block1.epsilon: is 0.5, but `transformers` computes with" in problem


@pytest.mark.slow
def test_a_dense_module_is_written_into_its_folder(lab):
    folder = write_model(lab.folder / "source", "bert")
    classes = {"Transformer": "", "Pooling": "1_Pooling", "Dense": "2_Dense"}
    modules = [{"type": f"sentence_transformers.models.{k}", "path": x} for k, x in classes.items()]
    lab.write("source/modules.json", json.dumps(modules))
    lab.write("source/1_Pooling/config.json", '{"pooling_mode": "cls"}')
    lab.write("source/2_Dense/config.json", '{"out_features": 3, "bias": false}')
    matrix = np.random.default_rng(0).normal(size=(3, WIDTH)).astype(np.float32)
    save_file({"linear.weight": matrix}, folder / "2_Dense/model.safetensors")
    lab.write("pairs.tsv", "".join(f"the cat {n}\tan old cat {n}\n" for n in range(20)))
    run = train(lab, "sentence_vectors", train__path="pairs.tsv", dev=None)

    written = lab.export("--model=run", FORMAT)
    assert not np.allclose(
        load_file(written / "2_Dense/model.safetensors")["linear.weight"], matrix
    )
    settings = {"pretrained": str(written), "model": "again", "num_steps": 0}
    again = tfseq.train(tfseq.load_config("sentence_vectors", settings))
    np.testing.assert_allclose(again.vectors(TEXTS), run.vectors(TEXTS), atol=1e-6)


@pytest.mark.slow
def test_the_card_of_a_translator_has_its_prefix(lab):
    write_t5(lab.folder / "source", is_flan=False)
    train(lab, "translate_pretrained", num_steps=0, prefix="go: ")
    card = (lab.export("--model=run", FORMAT) / "README.md").read_text()
    assert 'Put "go: " before each text.' in card


def test_a_run_from_scratch_is_refused(lab, shared):
    shared.train_bytes()
    problem = lab.refusal("export", "--model=run", "--output=served", FORMAT)
    assert "did not start from a pretrained model" in problem


def test_names_in_a_card_stay_text(tmp_path):
    card = ModelCard("/home/me/<b>", None, 3, [tmp_path / "a\n# [x](y).csv"], {}, [])
    lines = card.markdown().splitlines()
    assert {"    <b>", "    a", "    # [x](y).csv"} <= set(lines)
    assert not any("home" in line or line.startswith("base_model") for line in lines)
