"""Builds an experiment's task with trained weights, to evaluate, predict or export."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from tfseq.config.changes import changes
from tfseq.core.errors import ConfigError, show
from tfseq.core.logs import log
from tfseq.jobs.chosen_weights import chosen_weights
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.language_weights import join_language_model
from tfseq.jobs.stored import TRAINING_ONLY_OPTIONS, stored_experiment
from tfseq.network.probe import Probes, check_probes, own_classes_of, probe
from tfseq.preprocess.base import Preprocessor
from tfseq.runs.checkpoint import assign
from tfseq.runs.trained import Trained, find_trained
from tfseq.tasks.base import Task
from tfseq.training.distribute import check_device


def open_task(
    experiment: Experiment, checkpoints: Sequence[str] | None, for_export: bool = False
) -> tuple[Task, Trained]:
    """Builds the task with the weights that the values of `--checkpoint` name, or the best."""
    settings = experiment.settings
    check_device(settings, training=False)
    has_begun = experiment.run is not None and experiment.run.exists()
    if not checkpoints and settings.load and not has_begun:
        trained = find_trained(settings.load, None, "load")
    else:
        trained = chosen_weights(checkpoints or ["best"], experiment)
    preprocessor = _preprocessor_for(trained, experiment)
    if trained.averaged_steps:
        steps = ", ".join(str(step) for step in trained.averaged_steps)
        log.info("weights: the mean of steps %s in %s", steps, trained.origin.parent)
    else:
        log.info("weights: %s", trained.origin)
    if trained.identity:
        _check_network(trained, trained.identity.network, experiment)
    task = task_with_weights(experiment, trained, preprocessor, for_export)
    if trained.identity and trained.identity.probes:
        probes = probe_own_classes(experiment, task)
        check_probes(trained.identity.probes, probes, task.network, trained.origin)
    return task, trained


def task_with_weights(
    experiment: Experiment, trained: Trained, preprocessor: Preprocessor, for_export: bool = False
) -> Task:
    """Builds the task with exactly these weights."""
    for key, field in experiment.fields.items():
        if field.is_ids and not field.classes and key not in preprocessor.vocabularies:
            raise ConfigError(trained.origin, f"has no vocabulary for {key!r}; use another")
    task = experiment.build_task(preprocessor, for_export)
    assign(task.network.parameters(), trained.weights, trained.origin)
    if for_export:
        for layer in task.network.layers.values():
            layer.finish_for_export()
    task.set_state(trained.task_state)
    run = experiment.language_model_run()
    if run:
        # It is built as for an export, so that it belongs to no strategy of its own.
        of_model = stored_experiment(str(run.path), [], "language_model")
        join_language_model(experiment, task, trained, *open_task(of_model, None, for_export=True))
    return task


def probe_own_classes(experiment: Experiment, task: Task) -> Probes:
    """Measures what the user's own classes in the network compute, so that an edit is noticed."""
    network = task.network
    if not any(own_classes_of(network, node) for node in network.nodes):
        return {}
    if experiment.settings.mixed_precision:  # The measure must not depend on the precision.
        network = experiment.build_task(task.preprocessor, for_export=True).network
    return probe(network)


def _preprocessor_for(trained: Trained, experiment: Experiment) -> Preprocessor:
    """Returns the preprocessor of the run that the weights lie in.

    Weights outside any run get that of the experiment's run, or else one fitted to its data.
    """
    if trained.preprocessor:
        return experiment.data.train.configure(trained.preprocessor)
    if experiment.run and experiment.run.has_saved():
        preprocessor = experiment.data.train.configure(experiment.run.read_preprocessor())
    else:
        preprocessor = experiment.fit_preprocessor()
    if trained.identity:
        trained.check_vocabularies(preprocessor, trained.identity.vocabularies)
    return preprocessor


def _check_network(trained: Trained, network: Mapping[str, Any], experiment: Experiment) -> None:
    """Refuses the weights of another run, if the `network` that they were trained in differs."""
    run = experiment.run
    if run and trained.run and trained.run.path.resolve() == run.path.resolve():
        return
    overridden = tuple(f"{key}." for key, _ in experiment.settings.overrides)
    for change in changes(network, experiment.settings.network, "network"):
        is_overridden = f"{change.key}.".startswith(overridden)
        if is_overridden or re.search(TRAINING_ONLY_OPTIONS, change.key):
            continue
        problem = f"is {show(change.new)}, but {show(change.old)} for {trained.origin}"
        raise ConfigError(change.key, f"{problem}; open those weights in their own run")
