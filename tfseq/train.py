"""Starts or resumes a run."""

import contextlib
import logging
from collections.abc import Iterator
from pathlib import Path

import keras
import tensorflow as tf

from tfseq import __version__
from tfseq.data.base import Dataset
from tfseq.data.vectors import read_vectors
from tfseq.experiment import Experiment
from tfseq.layers.rec import Rec
from tfseq.network.table import layer_table
from tfseq.returnn.checkpoints import latest_prefix
from tfseq.runs.checkpoint import Checkpoint, read_latest
from tfseq.runs.directory import RunDirectory
from tfseq.runs.trained import find_trained
from tfseq.tasks.base import Task
from tfseq.training.identity import check_identity, identity
from tfseq.training.loop import Loop
from tfseq.training.trainer import Trainer
from tfseq.training.transfer import report_vocabularies, transfer

log = logging.getLogger(__name__)


def train(experiment: Experiment) -> None:
    """Trains to the end of the run, from the run directory's last checkpoint if it has one."""
    settings, run = experiment.settings, experiment.run
    with contextlib.ExitStack() as stack:
        if run:
            stack.enter_context(run.claim())
            stack.enter_context(_log_file(run))
        else:
            log.warning("`model` is not set, so nothing will be saved")
        checkpoint = read_latest(run) if run else None
        task, datasets, record = _prepare(experiment, checkpoint)
        trainer = Trainer(task, datasets.pop("train"), experiment.strategy, settings)
        if checkpoint:
            trainer.restore(checkpoint)
            log.info("resuming from step %d", trainer.progress.step)
        else:
            trainer.rates.import_rate_file()
            if run and not settings.load and (prefix := latest_prefix(run.path)):
                log.warning("starting afresh; to go on from RETURNN's weights, set load=%s", prefix)
        if run:
            if not checkpoint:
                run.write_vocabularies(task.vocabularies)
            run.write_settings(settings)
            log.info("run directory: %s", run.path)
        Loop(trainer, datasets, settings, run, record).train()


def dry_run(experiment: Experiment) -> str:
    """Checks the data and builds the network; returns the table of layers. Writes no run."""
    return layer_table(_prepare(experiment, None)[0].network)


def _prepare(
    experiment: Experiment, checkpoint: Checkpoint | None
) -> tuple[Task, dict[str, Dataset], dict]:
    """Returns the task with its starting weights, the data sets, and the run's identity."""
    settings, run = experiment.settings, experiment.run
    loaded = find_trained(settings.load, None, "load") if settings.load and not checkpoint else None
    if checkpoint and run and settings.load:
        vocabularies = run.read_vocabularies()
    else:
        vocabularies = experiment.vocabularies(loaded.vocabularies if loaded else None)
    if loaded:
        report_vocabularies(loaded, vocabularies)
    datasets = {k: experiment.dataset(k, vocabularies) for k in ["train", *settings.held_out()]}
    record = identity(settings, vocabularies, datasets)
    if checkpoint and run:
        check_identity(checkpoint.record["identity"], record, run.path)
    task = experiment.task(vocabularies)
    taken = transfer(loaded, task) if loaded else ()
    for node, key, table in task.network.embeddings():
        if node.common.vectors and f"{node.name}/W" in taken:
            log.warning("%s.vectors has no effect: `load` gives the weights", node.path)
        elif node.common.vectors and not checkpoint:
            rows = table.numpy()
            read_vectors(Path(node.common.vectors).expanduser(), vocabularies[key], rows)
            table.assign(rows)
    for note in task.notes():
        log.warning("%s", note)
    for name, layer in task.network.recurrent_layers().items():
        if isinstance(layer, Rec):
            log.info("kernel of %s: %s", name, layer.backend or "the cell's own step function")
    if settings.debug_print_layer_output_template:
        log.info("%s", layer_table(task.network))
    devices = experiment.strategy.extended.worker_devices
    log.info(
        "%s parameters on %d x %s (tfseq %s, TensorFlow %s, Keras %s)",
        f"{task.network.size():,}",
        len(devices),
        tf.DeviceSpec.from_string(devices[0]).device_type,
        __version__,
        tf.__version__,
        keras.__version__,
    )
    return task, datasets, record


@contextlib.contextmanager
def _log_file(run: RunDirectory) -> Iterator[None]:
    handler = logging.FileHandler(run.log, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))
    logger = logging.getLogger("tfseq")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        handler.close()
