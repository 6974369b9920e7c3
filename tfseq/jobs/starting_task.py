"""Builds the task that training starts with, and describes it in the log."""

from pathlib import Path

import keras
import tensorflow as tf

from tfseq import __version__
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.formats.vectors import read_vectors
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.pretrained import assign_pretrained, gives_head
from tfseq.jobs.training_data import TrainingData
from tfseq.network.lengths import check_lengths
from tfseq.network.model import layer_table
from tfseq.runs.trained import Trained
from tfseq.tasks.base import Task
from tfseq.training.transfer import transfer


def starting_task(
    experiment: Experiment, data: TrainingData, loaded: Trained | None, resuming: bool
) -> Task:
    """Returns the task, with its starting weights unless the run is `resuming`.

    A run that resumes restores its weights later.
    """
    task = experiment.build_task(data.preprocessor)
    check_lengths(task.network, data.datasets)
    if not resuming:
        pretrained_layers = {}
        if experiment.pretrained:
            pretrained_layers = experiment.pretrained.network({}, task.network.data)
        task.check_new_run(experiment.settings.network, pretrained_layers)
        _set_starting_weights(experiment, task, loaded)
    _describe(experiment, task)
    return task


def is_head_new(experiment: Experiment, task: Task, loaded: Trained | None) -> bool:
    """Says whether neither `load` nor the pretrained model gives the main layer its weights."""
    if loaded and f"{task.network.objective.main}/W" in loaded.weights:
        return False
    model = experiment.pretrained
    return model is None or not gives_head(model, task, experiment.data.train)


def device_type(experiment: Experiment) -> str:
    first_device = experiment.strategy.extended.worker_devices[0]
    return tf.DeviceSpec.from_string(first_device).device_type


def _set_starting_weights(experiment: Experiment, task: Task, loaded: Trained | None) -> None:
    """Takes weights from a pretrained model, then from files of `vectors`, then from `load`.

    Where two of them have the same weight, the later one wins.
    """
    from_pretrained: set[str] = set()
    if experiment.pretrained:
        from_pretrained = assign_pretrained(experiment.pretrained, task, experiment.data.train)
    for node, key, table in task.network.embeddings():
        if not node.common.vectors:
            continue
        if key not in task.vocabularies or not task.vocabularies[key].symbols:
            raise ConfigError(f"{node.path}.vectors", f"needs words, but {key!r} holds numbers")
        rows = table.numpy()
        read_vectors(Path(node.common.vectors).expanduser(), task.vocabularies[key].symbols, rows)
        table.assign(rows)
    if loaded:
        transfer(loaded, task, from_pretrained)


def _describe(experiment: Experiment, task: Task) -> None:
    settings = experiment.settings
    network = task.network
    frozen = [x.name for x in network.nodes if not x.common.trainable and not x.common.vectors]
    if frozen and not settings.load and not settings.pretrained:
        log.warning(
            "frozen at their initial weights, since `load` is not set: %s", ", ".join(frozen)
        )
    for note in task.notes():
        log.warning("%s", note)
    for name, layer in network.layers.items():
        # A layer on a cycle has no loop of its own.
        if name in network.memories and hasattr(layer, "cell") and name not in network.looped:
            log.info("kernel of %s: %s", name, layer.ops.loop_name)
    if settings.debug_print_layer_output_template:
        log.info("%s", layer_table(network))
    devices = f"{experiment.strategy.num_replicas_in_sync} x {device_type(experiment)}"
    versions = f"tfseq {__version__}, TensorFlow {tf.__version__}, Keras {keras.__version__}"
    log.info(f"{network.size():,} parameters on {devices} ({versions})")
