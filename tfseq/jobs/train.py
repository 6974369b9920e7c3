"""Starts or resumes a run."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import tensorflow as tf

from tfseq import __version__
from tfseq.config.loader import make_settings
from tfseq.config.settings import Settings
from tfseq.config.unused import idle_errors
from tfseq.core.errors import ConfigError, Mistakes
from tfseq.core.logs import log, log_file
from tfseq.core.registry import own_classes
from tfseq.formats.vectors import read_vectors
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.pretrained import start_from
from tfseq.jobs.rerun import RunDefinition, check_beginning
from tfseq.jobs.training_data import TrainingData, open_data, quoted_files
from tfseq.kernels.native import thread_limit
from tfseq.network.lengths import check_lengths
from tfseq.network.model import layer_table
from tfseq.network.probe import check_probes
from tfseq.returnn.checkpoints import latest_prefix
from tfseq.runs.checkpoint import read_latest
from tfseq.runs.trained import Trained, find_trained
from tfseq.tasks.base import Task
from tfseq.training.callbacks import Callback, make_callbacks
from tfseq.training.cluster import Workers
from tfseq.training.distribute import check_device
from tfseq.training.loop import Loop
from tfseq.training.origin import check_identity, identity
from tfseq.training.trainer import Trainer
from tfseq.training.transfer import transfer

# Workers may differ in these. Their data is compared by content.
_PER_MACHINE = (
    "model load pretrained cache_dir learning_rate_file kernel log_verbosity "
    "train dev test eval eval_datasets"
).split()


def train(experiment: Experiment, callbacks: Sequence[Callback] = ()) -> None:
    """Trains to the end of the run, from the run directory's last checkpoint if it has one."""
    settings = experiment.settings
    workers = Workers(experiment.strategy)
    check_device(settings, training=True)
    listeners = [*_callbacks(settings), *((callback, None) for callback in callbacks)]
    run = experiment.run
    if not workers.is_chief:  # The others only read.
        run = None
        listeners = []
    _check_start(experiment)
    with contextlib.ExitStack() as stack:
        stack.enter_context(workers.watched())
        if run:
            stack.enter_context(run.claim(quoted_files(experiment)))
            stack.enter_context(log_file(run.log))
        elif not experiment.run:
            log.warning("`model` is not set, so nothing will be saved")
        checkpoint = read_latest(experiment.run) if experiment.run else None
        has_begun = bool(experiment.run and experiment.run.has_settings())
        stored = None
        if checkpoint and experiment.run and has_begun:
            stored = make_settings(experiment.run.read_settings())
        loaded = _loaded(settings) if not checkpoint else None
        data = open_data(experiment, loaded, checkpoint)

        record = identity(settings, data.vocabularies, data.datasets, _arithmetic(experiment))
        if checkpoint:
            check_identity(checkpoint.record["identity"], record, checkpoint.path.parents[1])
            record["load"] = record["load"] or checkpoint.record["identity"].get("load")
        if stored and experiment.run:
            check_beginning(stored, experiment, experiment.run)
        shared = {k: v for k, v in settings.values().items() if k not in _PER_MACHINE}
        facts: dict[str, Any] = {
            "settings": shared,
            "data": [record["vocabularies"], record["data"]],
        }
        facts["last checkpoint"] = checkpoint and checkpoint.record["progress"]
        workers.check_same(facts)

        task = _build(experiment, data, loaded, bool(checkpoint))
        record["probes"] = experiment.probes(task)
        trainer = Trainer(task, data.datasets["train"], experiment.strategy, settings, data.whole)
        if checkpoint:
            saved_probes = checkpoint.record["identity"].get("probes", {})
            check_probes(saved_probes, record["probes"], task.network, checkpoint.path)
            trainer.restore(checkpoint)
            log.info("resuming from step %d", trainer.progress.step)
        else:
            trainer.rates.import_rate_file(has_begun or not workers.is_chief)

        definition = RunDefinition(experiment, run, stored, trainer, data.trained_on)
        if run:
            run.write_vocabularies(data.vocabularies)
            if not stored:
                definition.store()
            log.info("run directory: %s", run.path)
        loop = Loop(
            trainer=trainer,
            held_out=data.held_out(),
            settings=settings,
            workers=workers,
            run=run,
            identity=record,
            callbacks=listeners,
            definition=definition,
            trained_on=data.trained_on,
            kept=experiment.run,
        )
        loop.train()


def dry_run(experiment: Experiment) -> str:
    """Checks the data and builds the network; returns the table of layers. Writes no run."""
    check_device(experiment.settings, training=False)
    _callbacks(experiment.settings)
    _check_overrides(experiment)
    loaded = _loaded(experiment.settings)
    data = open_data(experiment, loaded, None)
    return layer_table(_build(experiment, data, loaded, resuming=False).network)


def _check_start(experiment: Experiment) -> None:
    """Refuses what would do nothing, or would pass over RETURNN's weights."""
    _check_overrides(experiment)
    run = experiment.run
    if run is None or experiment.settings.load or run.checkpoint_steps():
        return
    if prefix := latest_prefix(run.path):
        fix = f"to go on from them, set load={prefix}; to start afresh, choose another `model`"
        raise ConfigError("model", f"RETURNN has saved weights under this name; {fix}")


def _check_overrides(experiment: Experiment) -> None:
    """Refuses the overrides that this task and its data leave nothing to do."""
    settings = experiment.settings
    reasons = {}
    if not experiment.whole:
        reasons["refit"] = "no share of the training data is held out"
    if not experiment.task_class.adapts:
        reasons["dynamic_evaluation"] = "this is no language model"
    overridden = [key.partition(".")[0] for key, _ in settings.overrides]
    with Mistakes() as mistakes:
        mistakes.add(*idle_errors(reasons, settings, overridden))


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


def _build(
    experiment: Experiment, data: TrainingData, loaded: Trained | None, resuming: bool
) -> Task:
    """Returns the task with its starting weights, and describes it in the log."""
    settings = experiment.settings
    vocabularies = data.vocabularies
    task = experiment.task(vocabularies)
    for key, dataset in data.datasets.items():
        check_lengths(task.network, dataset, key)
    if not resuming:
        supplied = {}
        if experiment.pretrained:
            supplied = experiment.pretrained.network({}, task.network.data)
        task.check_new_run(settings.network, supplied)
    from_pretrained: set[str] = set()
    if experiment.pretrained and not resuming:
        labels = experiment.pretrained_vocabularies.get("classes")
        same = labels is not None and labels.digest() == vocabularies["classes"].digest()
        from_pretrained = start_from(experiment.pretrained, task, same)
    for node, key, table in task.network.embeddings():
        if node.common.vectors and not (key in vocabularies and vocabularies[key].symbols):
            raise ConfigError(f"{node.path}.vectors", f"needs words, but {key!r} holds numbers")
        if node.common.vectors and not resuming:
            rows = table.numpy()
            read_vectors(Path(node.common.vectors).expanduser(), vocabularies[key].symbols, rows)
            table.assign(rows)
    if loaded:  # After the vectors, which then remain for the new words.
        transfer(loaded, task, from_pretrained)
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
