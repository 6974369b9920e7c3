"""Starts or resumes a run."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfseq import __version__
from tfseq.config.settings import Settings
from tfseq.data.dataset import Dataset
from tfseq.errors import ConfigError
from tfseq.formats.vectors import read_vectors
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.pretrained import start_from
from tfseq.kernels.native import thread_limit
from tfseq.logs import log, log_file
from tfseq.network.lengths import check_lengths
from tfseq.network.model import layer_table
from tfseq.registry import own_classes
from tfseq.returnn.checkpoints import latest_prefix
from tfseq.runs.checkpoint import read_latest
from tfseq.runs.trained import Trained, find_trained
from tfseq.tasks.base import Task
from tfseq.training.callbacks import Callback, make_callbacks
from tfseq.training.cluster import Workers
from tfseq.training.distribute import check_device
from tfseq.training.loop import Loop
from tfseq.training.origin import check_identity, identity, report_vocabulary, transfer
from tfseq.training.trainer import Trainer
from tfseq.vocab.base import Vocabularies

# Workers may differ in these. Their data is compared by content.
_PER_MACHINE = (
    "model load pretrained cache_dir learning_rate_file kernel log_verbosity "
    "train dev test eval eval_datasets"
).split()


def train(experiment: Experiment, callbacks: Sequence[Callback] = ()) -> None:
    """Trains to the end of the run, from the run directory's last checkpoint if it has one."""
    settings, workers = experiment.settings, Workers(experiment.strategy)
    check_device(settings, training=True)
    run = experiment.run if workers.is_chief else None  # The others only read.
    own = [*_callbacks(settings), *((callback, None) for callback in callbacks)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(workers.watched())
        if run:
            stack.enter_context(run.claim())
            stack.enter_context(log_file(run.log))
        elif not experiment.run:
            log.warning("`model` is not set, so nothing will be saved")
        checkpoint = read_latest(experiment.run) if experiment.run else None
        loaded = _loaded(settings) if not checkpoint else None
        vocabularies, datasets = _open_data(experiment, loaded, bool(checkpoint))
        record = identity(settings, vocabularies, datasets, _arithmetic(experiment))
        if checkpoint:
            check_identity(checkpoint.record["identity"], record, checkpoint.path.parents[1])
        shared = {k: v for k, v in settings.values().items() if k not in _PER_MACHINE}
        facts = {"settings": shared, "data": [record["vocabularies"], record["data"]]}
        workers.check_same(
            facts | {"last checkpoint": checkpoint and checkpoint.record["progress"]}
        )
        task = _build(experiment, vocabularies, datasets, loaded, bool(checkpoint))
        whole = experiment.refit_data(vocabularies)
        if settings.refit and not whole:
            log.info("refit has no effect, since no share of the training data is held out")
        trainer = Trainer(task, datasets.pop("train"), experiment.strategy, settings, whole)
        if checkpoint:
            trainer.restore(checkpoint)
            log.info("resuming from step %d", trainer.progress.step)
        else:
            trainer.rates.import_rate_file()
            if run and not settings.load and (prefix := latest_prefix(run.path)):
                log.warning("starting afresh; to go on from RETURNN's weights, set load=%s", prefix)
        if run:
            run.write_vocabularies(vocabularies)
            run.write_task(experiment.description())
            if not checkpoint:  # Later settings are stored only once an update is to use them.
                run.write_settings(settings)
            log.info("run directory: %s", run.path)
        own *= workers.is_chief
        Loop(trainer, datasets, settings, workers, run, record, own, experiment.run).train()


def dry_run(experiment: Experiment) -> str:
    """Checks the data and builds the network; returns the table of layers. Writes no run."""
    check_device(experiment.settings, training=False)
    _callbacks(experiment.settings)
    loaded = _loaded(experiment.settings)
    vocabularies, datasets = _open_data(experiment, loaded, resuming=False)
    return layer_table(_build(experiment, vocabularies, datasets, loaded, resuming=False).network)


def _callbacks(settings: Settings) -> list[tuple[Callback, Any]]:
    with own_classes(settings.own_classes):
        return make_callbacks(settings.callbacks or ())


def _loaded(settings: Settings) -> Trained | None:
    return find_trained(settings.load, None, "load") if settings.load else None


def _arithmetic(experiment: Experiment) -> dict[str, Any]:
    names = ("random_seed", "mixed_precision", "loss_reduction")
    found = dict(kernel=experiment.kernel, threads=thread_limit(), TensorFlow=tf.__version__)
    found["device"] = _device_type(experiment)
    found["replicas"] = experiment.strategy.num_replicas_in_sync
    return found | {name: getattr(experiment.settings, name) for name in names}


def _device_type(experiment: Experiment) -> str:
    return tf.DeviceSpec.from_string(experiment.strategy.extended.worker_devices[0]).device_type


def _open_data(
    experiment: Experiment, loaded: Trained | None, resuming: bool
) -> tuple[Vocabularies, dict[str, Dataset]]:
    settings, run = experiment.settings, experiment.run
    if resuming and run and (settings.load or settings.pretrained):
        vocabularies = run.read_vocabularies()
    else:
        vocabularies = experiment.vocabularies(loaded.vocabularies if loaded else None)
    if loaded:
        report_vocabulary(loaded, vocabularies)
    keys = ["train", *settings.held_out()]
    return vocabularies, {key: experiment.dataset(key, vocabularies) for key in keys}


def _build(
    experiment: Experiment,
    vocabularies: Vocabularies,
    datasets: dict[str, Dataset],
    loaded: Trained | None,
    resuming: bool,
) -> Task:
    """Returns the task with its starting weights, and describes it in the log."""
    settings, task = experiment.settings, experiment.task(vocabularies)
    for key, dataset in datasets.items():
        check_lengths(task.network, dataset, key)
    taken = set[str]()
    if experiment.pretrained and not resuming:
        labels = experiment.pretrained_vocabularies.get("classes")
        same = labels is not None and labels.digest() == vocabularies["classes"].digest()
        taken = start_from(experiment.pretrained, task, same)
    taken.update(transfer(loaded, task) if loaded else ())
    for node, key, table in task.network.embeddings():
        if node.common.vectors and not (key in vocabularies and vocabularies[key].symbols):
            raise ConfigError(f"{node.path}.vectors", f"needs words, but {key!r} holds numbers")
        if node.common.vectors and f"{node.name}/W" in taken:
            log.warning("%s.vectors has no effect: `load` gives the weights", node.path)
        elif node.common.vectors and not resuming:
            rows = table.numpy()
            read_vectors(Path(node.common.vectors).expanduser(), vocabularies[key].symbols, rows)
            table.assign(rows)
    frozen = [x for x in task.network.nodes if not x.common.trainable and not x.common.vectors]
    if frozen and not settings.load and not settings.pretrained:
        names = ", ".join(node.name for node in frozen)
        log.warning("frozen at their initial weights, since `load` is not set: %s", names)
    for note in task.notes():
        log.warning("%s", note)
    for name, layer in task.network.layers.items():
        if name in task.network.memories and hasattr(layer, "backend"):
            log.info("kernel of %s: %s", name, layer.backend or "the cell's own step function")
    if settings.debug_print_layer_output_template:
        log.info("%s", layer_table(task.network))
    where = f"{experiment.strategy.num_replicas_in_sync} x {_device_type(experiment)}"
    versions = f"tfseq {__version__}, TensorFlow {tf.__version__}, Keras {keras.__version__}"
    log.info(f"{task.network.size():,} parameters on {where} ({versions})")
    return task
