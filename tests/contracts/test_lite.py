"""Every layer, cell, loss, task and shipped config converts, and then answers as it did."""

import ast
import configparser
import sys

import numpy as np
import pytest
import shipped
import tensorflow as tf
from lab import ROOT
from light import assert_alike, converted, randomize
from packaging.requirements import Requirement
from suites import slow_except
from tiny import CASES, write_case

import tfseq
import tfseq.lite
from tfseq.config.loader import load_config, shipped_configs
from tfseq.core.structs import Batch
from tfseq.jobs.experiment import Experiment
from tfseq.lite.predictor import LITE_PREDICTORS
from tfseq.network.lengths import tightest_limit
from tfseq.serving import runtime_package
from tfseq.serving.graphs import Graph
from tfseq.serving.outputs import finite
from tfseq.serving.padding import length_name
from tfseq.serving.tensors import tensor_specs
from tfseq.tasks.base import TASKS

# These import TensorFlow, within the functions that serve the other format.
FOR_SAVED_MODELS = ("core/process.py", "lite/server/saved_model.py")
LONG = 530  # So many steps take more than one round of every loop over time.


def test_every_task_has_a_runtime():
    built_in = [x for x in TASKS.names() if TASKS.get(x, "").__module__.startswith("tfseq.")]
    assert set(built_in) == set(LITE_PREDICTORS.names())


def test_the_runtime_imports_only_what_its_folder_installs():
    at_start = set()
    anywhere = set()
    for path in runtime_package.runtime_modules():
        tree = ast.parse((ROOT / "tfseq" / path).read_bytes())
        at_start |= libraries(tree.body)
        if path.as_posix() not in FOR_SAVED_MODELS:
            anywhere |= libraries(ast.walk(tree))
    extras = {name: names_of(texts) for name, texts in runtime_package.EXTRAS.items()}
    required = names_of(runtime_package.REQUIREMENTS)
    assert at_start <= required | extras["serve"]
    assert anywhere <= required.union(*extras.values(), names_of(of_tasks()))


def of_tasks():
    tasks = [LITE_PREDICTORS.get(name, "") for name in LITE_PREDICTORS.names()]
    return [text for task in tasks for text in task.requirements]


def libraries(nodes):
    modules = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            modules |= {alias.name.partition(".")[0] for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            modules.add(node.module.partition(".")[0])
    other_names = {"absl": "absl_py", "re2": "google_re2"}
    return {other_names.get(x, x) for x in modules - sys.stdlib_module_names - {"tfseq"}}


def names_of(requirements):
    return {Requirement(text).name.replace("-", "_") for text in requirements}


def test_the_runtime_accepts_the_releases_that_tfseq_does():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    lists = [setup["options"]["install_requires"], *setup["options.extras_require"].values()]
    own = sum(runtime_package.EXTRAS.values(), runtime_package.REQUIREMENTS + of_tasks())
    assert set(own) <= set("\n".join(lists).splitlines())


@pytest.mark.parametrize("case", slow_except(CASES, "ctc"))
def test_the_layers_convert_for_any_shape(lab, case):
    write_case(lab.folder, case)
    experiment = Experiment(load_config("config.py"))
    task = experiment.build_task(experiment.fit_preprocessor(), for_export=True)
    network = task.network
    randomize(network)

    def logits(inputs):
        sequences = {key: field for key, field in network.data.items() if field.time}
        lengths = {key: inputs[length_name(field)] for key, field in sequences.items()}
        batch = Batch({key: inputs[key] for key in network.data}, lengths)
        return network.run(batch, {}).whole.logits

    graph = Graph(logits, tensor_specs(network.data))
    lite = converted(network, graph, lab.folder)
    in_tensorflow = tf.function(logits, input_signature=[graph.specs], autograph=False)
    batches = experiment.data.open("dev", task.preprocessor)
    batch = max(batches, key=lambda batch: len(set(batch.lengths["data"])))
    inputs = dict(batch.values)
    for key, field in network.data.items():
        if field.time:
            inputs[length_name(field)] = batch.lengths[key]
    one_row = {name: x[:1] for name, x in inputs.items()}
    for arrays in (inputs, lengthened(inputs, network), one_row):
        arrays = {name: np.asarray(x, lite.inputs[name].dtype) for name, x in arrays.items()}
        expected = {name: x.numpy() for name, x in in_tensorflow(arrays).items()}
        assert_alike(lite(**arrays), expected)


def lengthened(inputs, network):
    """Repeats the real steps of the longest row, as far as the layers allow, in two rows."""
    row = inputs[length_name(network.data["data"])].argmax()
    longer = {name: x[[row, row]] for name, x in inputs.items()}
    for key, field in network.data.items():
        if field.time:
            tightest = tightest_limit(network, field.time, stepwise=False)
            steps = min(LONG, tightest[1].steps) if tightest else LONG
            period = max(1, inputs[length_name(field)][row])
            longer[key] = longer[key][:, np.arange(steps) % period]
            longer[length_name(field)] = np.array([steps, steps // 2])
    return longer


@pytest.mark.parametrize("case", slow_except(CASES, "multi_label"))
def test_the_signatures_answer_any_number_of_rows(shared, case):
    model = tfseq.lite.load(shared.lite_export(case))
    predictor = tfseq.load_run(tfseq.load_config("config.py", {"dev": None}))._task.predictor
    assert list(model.signatures) == list(predictor.signatures)
    for name, request in predictor.example_requests().items():
        assert model.signatures[name](**{k: x[:0] for k, x in request.items()}).keys()
        for rows in ([0], [1], [-1, 0, 1, 0] * 9):
            part = {key: x[rows] for key, x in request.items()}
            expected = {key: finite(x) for key, x in predictor.ask(name, part).items()}
            assert_alike(model.signatures[name](**part), expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_answers_as_its_checkpoint(lab, name):
    shipped.write_data(lab.folder)
    settings = {**shipped.data_settings(name), **shipped.SMALLER.get(name, {}), "num_steps": 3}
    run = tfseq.train(tfseq.load_config(name, {**settings, "log_verbosity": 0}))
    model = tfseq.lite.load(run.export("served", format="litert"))
    inputs = lab.folder / "dev.hdf"
    if name.startswith("speech"):
        inputs = lab.folder / "dev.tsv"
    elif name != "ctc":
        inputs = (lab.folder / "dev.txt").read_text().splitlines()[:8]
    assert_alike(model.predict(inputs), run.predict(inputs))
