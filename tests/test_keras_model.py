"""A run's Keras model gives the run's answers, and behaves as Keras users expect."""

import json
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT
from small_models import write_model
from sounds import spoken
from suites import slow_except
from tiny import CASES

import tfseq
from tfseq import ConfigError, DataError, Field
from tfseq.core import registry
from tfseq.layers import Cell, register_cell

TEXTS = ["an old cat sees Rex far home .", "a dog", "né runs ."]
PAIRS = list(zip(TEXTS, ["home far", "dog a cat sees", "."], strict=True))
WAVES = [np.random.default_rng(n).normal(1, 2, (n, 2)).astype("f") for n in (7, 3, 5)]
SOUNDS = [(spoken(text), 8000) for text in ("ab ca", "c", "cab")]
MASKED = ["an old <mask> sees Rex <mask> home .", "<mask> dog", "né runs ."]


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5)


def at(probabilities, ids):
    return probabilities[np.arange(len(ids)), ids]


# Each of these compares the model's output for some inputs with what the run says of them.


def check_scores(run, inputs, tensors, output):
    for row, answer in enumerate(run.score(inputs)):
        ids = tensors["classes"][row, : tensors["data_length"][row]]
        assert_close(np.log(at(output[row], ids)), answer["token_log_probs"])


def check_labels(run, inputs, tensors, output):
    labels = run.symbols()
    for row, answer in enumerate(run.predict(inputs, top_k=len(labels))):
        columns = [labels.index(label) for label in answer["labels"]]
        assert len(columns) == output.shape[1]
        assert_close(output[row, columns], answer["probabilities"])


def check_number(run, inputs, tensors, output):
    assert_close(output, [[answer["value"]] for answer in run.predict(inputs)])


def check_vectors(run, inputs, tensors, output):
    assert_close(output, [answer["vector"] for answer in run.predict(inputs)])


def check_tags(run, inputs, tensors, output):
    for row, answer in enumerate(run.predict(inputs)):
        ids = [run.symbols().index(tag) for tag in answer["tags"]]
        assert_close(at(output[row], ids), answer["probabilities"])


def check_translations(run, inputs, tensors, output):
    rows = zip(output, tensors["classes"], tensors["classes_length"], strict=True)
    log_probs = [np.log(at(probabilities, ids[:length])) for probabilities, ids, length in rows]
    assert_close(-np.concatenate(log_probs).mean(), run.evaluate(inputs)["score"])
    for expected, answer in zip(log_probs, run.score(inputs), strict=True):
        assert_close(answer["token_log_probs"], expected)


def check_values(run, inputs, tensors, output):
    for row, answer in enumerate(run.predict(inputs)):
        assert_close(output[row, : len(inputs[row])], answer["values"])


def check_output_layer(run, inputs, tensors, output):
    for row, arrays in enumerate(run.activations(inputs, ["output"])):
        assert_close(output[row, : len(arrays["output"])], arrays["output"])


def check_transcripts(run, inputs, tensors, output):
    check_output_layer(run, inputs, tensors, output)
    time_major = np.log(output).transpose(1, 0, 2)
    [best], _ = tf.nn.ctc_beam_search_decoder(time_major, list(map(len, inputs)), beam_width=4)
    transcripts = tf.RaggedTensor.from_sparse(best).to_list()
    expected = [answer["labels"] for answer in run.predict(inputs)]
    assert any(expected) and [[run.symbols()[n] for n in ids] for ids in transcripts] == expected


def check_guesses(run, inputs, tensors, output):
    check_output_layer(run, inputs, tensors, output)
    words = run.symbols("data")
    real = [n for n, word in enumerate(words) if word and not word.startswith("<")]
    for row, answer in enumerate(run.predict(inputs)):
        filled = inputs[row]
        for probabilities in output[row]:
            filled = filled.replace("<mask>", words[max(real, key=probabilities.item)], 1)
        assert filled == answer["filled"]


CHECKS = {
    "attention": (TEXTS, check_scores),
    "classifier": (TEXTS, check_labels),
    "ctc": (WAVES, check_transcripts),
    "generic": (WAVES, check_values),
    "masked_words": (MASKED, check_guesses),
    "multi_label": (TEXTS, check_labels),
    "pretrained_pairs": (PAIRS, check_number),
    "pretrained_windows": (TEXTS, check_labels),
    "regressor": (PAIRS, check_number),
    "sentence_vectors": (TEXTS, check_vectors),
    "speech": (SOUNDS, check_output_layer),
    "tagger": (TEXTS, check_tags),
    "transformer_translate": (PAIRS, check_translations),
    "translator": (PAIRS, check_translations),
}


def assert_model_answers_as(run, inputs, check):
    model = run.keras_model()
    tensors = run.keras_inputs(inputs)
    output = model.predict(tensors, verbose=0)
    check(run, inputs, tensors, output)
    model.save("model.keras")
    loaded = keras.models.load_model("model.keras")
    assert_close(loaded(tensors), output)
    return loaded, tensors


@pytest.mark.parametrize("case", slow_except(CASES, "generic"))
def test_the_model_gives_the_answers_of_every_task_also_after_loading(lab, shared, case):
    shared.train(case)
    tfseq.load_config("config.py")  # It may define classes.
    inputs, check = CHECKS.get(case, (TEXTS, check_scores))  # Any other is a language model.
    assert_model_answers_as(tfseq.load_run("run"), inputs, check)


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_the_model_of_every_task_fits_without_changing_the_run(lab, shared, case):
    shared.train(case)
    tfseq.load_config("config.py")
    run = tfseq.load_run("run")
    model = run.keras_model()
    tensors = run.keras_inputs(CHECKS.get(case, (TEXTS,))[0])
    before = model(tensors).numpy()
    model.compile(keras.optimizers.SGD(0.01), "mse")
    model.fit(tensors, np.zeros_like(before), verbose=0)
    assert np.isfinite(model(tensors)).all() and not np.array_equal(model(tensors), before)
    np.testing.assert_array_equal(run.keras_model()(tensors), before)


@pytest.mark.slow
@pytest.mark.parametrize("labels, check", [("single", check_labels), ("number", check_number)])
def test_calibrated_heads_are_blended_as_in_the_run(lab, labels, check):
    texts = [f"{word} soup {n}" for n in range(15) for word in ("fine", "cold", "hot")]
    table = {"text": texts, "label": [1, 5, 3] * 15}
    config = tfseq.load_config("classify", {"num_steps": 3, "train.labels": labels})
    run = tfseq.train(config, data={"train": table, "dev": table})
    fitted = run._task.get_state()["weights"]
    assert len(fitted) == 2 and fitted != config.calibration
    model, _ = assert_model_answers_as(run, ["fine hot soup", "cold", ""], check)
    with pytest.raises(DataError, match="reads the data keys .*'ngrams'.*; give a dict"):
        model(np.zeros((1, 3), int))


@pytest.mark.slow
def test_normalised_features_go_in_and_come_out_in_their_own_unit(lab):
    features = np.random.default_rng(0).normal(3, 2, (20, 4, 2)).astype("f")
    lengths = {"data_length": [4] * 20, "classes_length": [4] * 20}
    np.savez("train.npz", data=features, classes=features * [0.5, 2] + 1, **lengths)
    settings = {
        "model": "run",
        "train": {"class": "Arrays", "files": "train.npz", "normalize": True},
        "dev": {"class": "Arrays", "files": "train.npz"},
        "network": {"output": {"class": "linear", "loss": "mse"}},
        "num_steps": 2,
        "learning_rate": 0.001,
        "max_seqs": 5,
    }
    model, _ = assert_model_answers_as(
        tfseq.train(tfseq.load_config(settings)), WAVES, check_values
    )
    readout = json.loads(model.get_config()["description"])["readout"]
    assert_close(readout["offset"], features.mean((0, 1)) * [0.5, 2] + 1)


@pytest.mark.slow
def test_a_pretrained_language_model_reads_a_text_from_its_first_piece(lab):
    write_model(lab.folder / "gpt2", "gpt2")
    run = tfseq.train(tfseq.load_config(ROOT / "configs/gpt2.py", {"pretrained": "./gpt2"}))

    def check(run, inputs, tensors, output):
        for row, answer in enumerate(run.score(inputs)):
            ids = tensors["classes"][row, : len(answer["tokens"]) - 1]
            assert_close(np.log(at(output[row], ids)), answer["token_log_probs"][1:])

    assert_model_answers_as(run, ["the cat sat", "a dog"], check)
    with pytest.raises(DataError, match="input 2: has too many steps"):
        run.activations(["a", "x" * 40], ["encoder"])


@pytest.mark.slow
def test_a_pretrained_tagger_reads_long_sentences_in_windows(lab):
    write_model(lab.folder / "bert", "bert", "Token")
    settings = {"pretrained": "./bert", "num_steps": 0}
    run = tfseq.train(tfseq.load_config("tagger_pretrained", settings))
    assert_model_answers_as(run, ["the old dog " * 9, "running cat"], check_tags)


@pytest.mark.slow
def test_an_encoder_without_a_head_gives_its_sentence_vectors(lab):
    write_model(lab.folder / "bert", "bert")
    settings = {"pretrained": "./bert", "num_steps": 0}
    run = tfseq.train(tfseq.load_config("classify_pretrained", settings))

    def check(run, inputs, tensors, output):
        assert_close(output, run.vectors(inputs))

    assert_model_answers_as(run, TEXTS, check)


# Models of a network dict.

IDS = np.random.default_rng(0).integers(7, size=(4, 6))
SYMBOLS = dict.fromkeys(["data", "classes"], Field("int32", "data", classes=7))
NETWORK = {
    "embed": {"class": "linear", "n_out": 4},
    "hidden": {"class": "rec", "from": "embed", "unit": "gru", "n_out": 4, "dropout": 0.5},
    "output": {"class": "softmax", "from": "hidden", "loss": "ce"},
}


def small_model(state=False, layer=None, seed=1, **changes):
    network = {name: NETWORK.get(name, {}) | changes.get(name, {}) for name in NETWORK | changes}
    return tfseq.keras_model(network, SYMBOLS, state=state, layer=layer, seed=seed)


def test_the_summary_has_a_row_for_each_layer(monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    unit = {"output": {"class": "self_attention", "n_out": 4, "num_heads": 1, "total_key_dim": 4}}
    unit["output"]["attention_left_only"] = True
    model = small_model(
        loop={"class": "rec", "from": "hidden", "unit": unit}, output={"from": "loop"}
    )
    lines = []
    model.summary(print_fn=lines.append)
    rows = [line.split("│")[1:-1] for line in lines[0].splitlines() if "│" in line]
    assert [[cell.strip() for cell in row] for row in rows] == [
        ["embed (Linear)", "(None, None, 4)", "32"],
        ["hidden (Rec)", "(None, None, 4)", "108"],
        ["loop.output (SelfAttention)", "(None, None, 4)", "48"],
        ["output (Softmax)", "(None, None, 7)", "35"],
    ]


def test_fit_skips_padding_and_frozen_layers_and_draws_new_dropout():
    tf.random.set_seed(0)
    model = small_model(embed={"trainable": False}, hidden={"dropout_axis": "*"})
    assert not np.array_equal(model(IDS, training=True), model(IDS, training=True))
    lengths = np.array([6, 2, 0, 4])
    is_real = np.arange(6) < lengths[:, None]
    inputs = {"data": np.where(is_real, IDS, -1), "data_length": lengths}
    log_probs = np.log(np.take_along_axis(model(IDS).numpy(), IDS[..., None], 2))
    model.compile(keras.optimizers.SGD(0.0), "sparse_categorical_crossentropy")
    assert_close(model.evaluate(inputs, IDS, verbose=0), -log_probs[is_real].mean())
    assert model.train_on_batch(inputs, IDS) != model.train_on_batch(inputs, IDS)

    before = model.get_weights()
    model.optimizer.learning_rate = 0.5
    model.train_on_batch(inputs, IDS)
    has_changed = [not np.array_equal(*x) for x in zip(before, model.get_weights(), strict=True)]
    assert has_changed == [False] * 2 + [True] * 6


def test_chunks_with_state_give_what_the_whole_gives():
    unit = {"output": {"class": "linear", "from": ["data", "prev:output"], "n_out": 4}}
    blocks = {"class": "transformer", "from": "loop", "num_layers": 1, "num_heads": 2}
    model = small_model(
        state=True,
        loop={"class": "rec", "from": "hidden", "unit": unit},
        blocks={**blocks, "attention_left_only": True, "window": 3},
        output={"from": "blocks"},
    )
    whole, _ = model(IDS)
    _, state = model({"data": IDS, "data_length": np.full(4, 2)})
    rest, _ = model({"data": IDS[:, 2:], "state": state})
    assert_close(rest, whole[:, 2:])
    with pytest.raises(DataError, match=r"inputs\['state'\]: unknown key 'hiden'"):
        model({"data": IDS, "state": {"hiden": state["hidden"]}})


@pytest.mark.slow
def test_predict_takes_and_returns_the_state():
    model = small_model(state=True)
    _, state = model.predict(IDS[:, :2], batch_size=3, verbose=0)
    rest, _ = model.predict({"data": IDS[:, 2:], "state": state}, batch_size=3, verbose=0)
    assert_close(rest, model(IDS)[0][:, 2:])


@pytest.mark.slow
def test_the_model_is_a_layer_of_another_and_follows_its_masks(lab):
    fields = {"data": Field("float32", "data", 3), "classes": SYMBOLS["classes"]}
    network = {"output": NETWORK["output"], "hidden": {"class": "rec", "n_out": 4, "direction": -1}}
    ids = keras.Input((None,), dtype="int32")
    embedded = keras.layers.Embedding(7, 3, mask_zero=True)(ids)
    hidden = tfseq.keras_model(network, fields, layer="hidden")(embedded)
    model = keras.Model(ids, keras.layers.GlobalAveragePooling1D()(hidden))
    alone = model(np.array([[3, 1]]))
    model.save("model.keras")
    assert_close(keras.models.load_model("model.keras")(np.array([[3, 1, 0, 0]])), alone)
    with pytest.raises(tf.errors.InvalidArgumentError, match="pad at the end"):
        model(np.array([[0, 3, 1]]))


def test_a_saved_model_keeps_its_shared_and_frozen_weights(lab):
    again = {**NETWORK["hidden"], "from": "hidden", "reuse_params": "hidden"}
    model = small_model(seed=5, again=again, output={"from": "again", "tie_to": "embed"})
    model.get_layer("hidden").trainable = False
    model.save("model.keras")
    loaded = keras.models.load_model("model.keras")
    np.testing.assert_array_equal(loaded(IDS), model(IDS))
    assert [tuple(x.shape) for x in loaded.trainable_weights] == [(7, 4), (4,), (7,)]


def test_a_saved_model_names_the_class_that_it_lacks(lab, monkeypatch):
    monkeypatch.setattr(registry, "_everywhere", dict(registry._everywhere))

    @register_cell("gru")  # The built-in cell must not take its place.
    class Unchanged(Cell):
        def step(self, x, state, context):
            return x, state

    small_model().save("model.keras")
    assert isinstance(keras.models.load_model("model.keras").get_layer("hidden").cell, Unchanged)
    del registry._everywhere["cell gru"]
    with pytest.raises(ConfigError, match="not part of tfseq: cell gru; first import the module"):
        keras.models.load_model("model.keras")


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["tfseq, keras", "keras, tfseq", "tfseq, tensorflow, keras"])
def test_a_fresh_process_loads_the_model_after_importing_tfseq(lab, imports):
    model = small_model(seed=5)
    model.compile("adam", "sparse_categorical_crossentropy")
    model.save("model.keras")
    program = f"""import {imports}
model = keras.models.load_model("model.keras")
print(model({IDS.tolist()}).numpy().tolist())"""
    assert_close(json.loads(subprocess.check_output([sys.executable, "-c", program])), model(IDS))


def test_bad_inputs_and_arguments_are_refused_with_a_fix():
    model = small_model()
    for inputs, message in [
        (IDS[0], r"shape \(6,\); give \(None, None\), with the batch axis first"),
        ({"data": IDS, "data_lengths": [6] * 4}, "did you mean 'data_length'"),
        ({"classes": IDS}, "lack 'data'"),
        (["a text"], "encode texts with Run.keras_inputs"),
        ([[1, 2], [3]], "pad them at their ends"),
        ({"data": IDS, "state": {}}, "make it with state=True"),
    ]:
        with pytest.raises(DataError, match=message):
            model(inputs)
    with pytest.raises(ConfigError, match="choose from embed, hidden, output"):
        small_model(layer="zzz")
    with pytest.raises(ConfigError, match=r"fields\['data'\]: .* set `classes`"):
        tfseq.keras_model(NETWORK, SYMBOLS | {"data": Field("int32", "data")})


@pytest.mark.parametrize("option, value", [("L2", 0.1), ("vectors", "glove.txt")])
def test_an_option_that_keras_would_not_follow_is_refused(option, value):
    network = {
        "embed": {"class": "linear", "n_out": 4, option: value},
        "output": {"class": "softmax", "from": "embed", "loss": "ce"},
    }
    symbols = tfseq.Field("int32", time="data", classes=5)
    with pytest.raises(tfseq.ConfigError, match=f"embed.{option}: has no effect, since Keras"):
        tfseq.keras_model(network, {"data": symbols, "classes": symbols})
