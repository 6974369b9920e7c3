"""Starts or resumes a run: opens its data, builds its task, and hands both to the train loop."""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq import __version__
from tfseq.config.loader import make_settings
from tfseq.config.settings import DATA_SETTINGS, Settings
from tfseq.config.unused import idle_errors
from tfseq.core.errors import ConfigError, Mistakes
from tfseq.core.logs import log, log_file
from tfseq.core.registry import own_classes
from tfseq.jobs.experiment import Experiment
from tfseq.jobs.head_start import HeadStart
from tfseq.jobs.rerun import RunDefinition, check_rerun
from tfseq.jobs.small_data import finished_folds, may_cross_validate
from tfseq.jobs.starting_task import device_type, is_head_new, starting_task
from tfseq.jobs.trained_task import probe_own_classes
from tfseq.jobs.training_data import TrainingData, open_data, quoted_files
from tfseq.kernels.ops import thread_limit
from tfseq.network.model import layer_table
from tfseq.network.probe import check_probes
from tfseq.returnn.checkpoints import latest_prefix
from tfseq.runs.checkpoint import Checkpoint, read_latest
from tfseq.runs.directory import RunDirectory
from tfseq.runs.identity import Identity
from tfseq.runs.out_of_fold import OutOfFold
from tfseq.runs.trained import Trained, find_trained
from tfseq.training.averaging import averaging_rule
from tfseq.training.callbacks import Callback, make_callbacks
from tfseq.training.cluster import Workers
from tfseq.training.cross_validation import CrossValidation
from tfseq.training.distribute import check_device
from tfseq.training.loop import Loop
from tfseq.training.trainer import Trainer

# Workers may differ in these settings. Their data is compared by content.
_PER_MACHINE = (
    *("model", "load", "pretrained", "cache_dir", "learning_rate_file"),
    *("kernel", "log_verbosity"),
    *DATA_SETTINGS,
)


def train(experiment: Experiment, callbacks: Sequence[Callback] = ()) -> None:
    """Trains to the end of the run, from the run directory's last checkpoint if it has one."""
    workers = Workers(experiment.strategy)
    check_device(experiment.settings, training=True)
    all_callbacks = _configured_callbacks(experiment.settings)
    all_callbacks += [(callback, None) for callback in callbacks]  # These have no options.
    _refuse_idle_overrides(experiment)
    _refuse_to_hide_returnn_weights(experiment)
    needs_dev = bool(all_callbacks)  # They may read its metrics.

    with contextlib.ExitStack() as stack:
        stack.enter_context(workers.watched())
        if not workers.is_chief:  # Only one worker, the chief, writes to the run directory.
            _train(experiment, workers, None, [], needs_dev)
            return
        run = experiment.run
        if run:
            stack.enter_context(run.claim(quoted_files(experiment)))
            stack.enter_context(log_file(run.log))
        else:
            log.warning("`model` is not set, so nothing will be saved")
        _train(experiment, workers, run, all_callbacks, needs_dev)


def dry_run(experiment: Experiment) -> str:
    """Checks the data and builds the network, and returns the table of layers. It writes no run."""
    check_device(experiment.settings, training=False)
    _configured_callbacks(experiment.settings)  # Making them checks their options.
    _refuse_idle_overrides(experiment)
    loaded = _loaded_weights(experiment.settings)
    data = open_data(experiment, loaded, None)
    return layer_table(starting_task(experiment, data, loaded, resuming=False).network)


def _train(
    experiment: Experiment,
    workers: Workers,
    output: RunDirectory | None,
    callbacks: list[tuple[Callback, Any]],
    needs_dev: bool,
) -> None:
    """Opens the data, builds or restores the task, and runs the loop.

    `output` is the run directory, if this process is the one that writes to it.
    """
    settings = experiment.settings
    run = experiment.run
    checkpoint = read_latest(run) if run else None
    has_begun = run is not None and run.has_settings()
    stored_settings = None
    if checkpoint and run and has_begun:
        stored_settings = make_settings(run.read_settings())
        check_rerun(stored_settings, experiment, run)
    loaded = None if checkpoint else _loaded_weights(settings)
    data = open_data(experiment, loaded, checkpoint, needs_dev)

    identity = _identity(experiment, data)
    if checkpoint:
        saved = Identity.of_record(checkpoint.record)
        saved.check_resumable(identity, checkpoint.path.parents[1])
        identity = dataclasses.replace(identity, load=identity.load or saved.load)
    _check_workers_agree(workers, settings, identity, checkpoint)

    task = starting_task(experiment, data, loaded, resuming=checkpoint is not None)
    identity = dataclasses.replace(identity, probes=probe_own_classes(experiment, task))
    trainer = Trainer(task, data.datasets["train"], experiment.strategy, settings, data.whole)
    if checkpoint:
        check_probes(saved.probes, identity.probes, task.network, checkpoint.path)
        trainer.restore(checkpoint)
        log.info("resuming from step %d", trainer.progress.step)
    else:
        # A new run refuses a `learning_rate_file` that holds another run's scores. The scores may
        # be this run's if it has begun before, or if the chief worker has just begun it.
        trainer.rates.import_rate_file(has_begun=has_begun or not workers.is_chief)

    definition = RunDefinition(experiment, output, stored_settings, trainer, data.trained_on)
    if output:
        if not data.is_stored:
            output.write_preprocessor(data.preprocessor)
        if not stored_settings:
            definition.store()
        log.info("run directory: %s", output.path)
    out_of_fold = None
    if not checkpoint:
        out_of_fold = _prepare(experiment, trainer, data, loaded, identity, workers, output)
    elif trainer.progress.folds and run:
        out_of_fold = run.read_out_of_fold()
    loop = Loop(
        trainer=trainer,
        held_out=data.held_out(),
        settings=settings,
        workers=workers,
        run=output,  # Only the chief worker writes to the run directory.
        shared_run=run,  # All workers may read it.
        identity=identity.to_json(),
        callbacks=callbacks,
        definition=definition,
        trained_on=data.trained_on,
        out_of_fold=out_of_fold,
    )
    loop.train()


def _prepare(
    experiment: Experiment,
    trainer: Trainer,
    data: TrainingData,
    loaded: Trained | None,
    identity: Identity,
    workers: Workers,
    output: RunDirectory | None,
) -> OutOfFold | None:
    """Does what comes before a run's first update: any cross-validation, and the head start."""
    settings = experiment.settings
    train: Any = data.datasets["train"]
    head_start = None
    if settings.head_start and trainer.last_step > 0:
        task = trainer.task
        head_start = HeadStart(task.network, train, is_head_new(experiment, task, loaded))

    def start_on(part: Any) -> None:
        if head_start:
            head_start.apply(part)

    out_of_fold = None
    if data.folds is not None:
        validation = CrossValidation(
            trainer, train, data.folds, settings, workers, start_on, output
        )
        out_of_fold = validation.run(finished_folds(experiment.run, settings, identity))
    start_on(train)
    return out_of_fold


def _identity(experiment: Experiment, data: TrainingData) -> Identity:
    settings = experiment.settings
    optimizer = settings.optimizer
    if not isinstance(optimizer, str):
        optimizer = optimizer["class"]
    averaging = None
    rule = averaging_rule(settings.weight_averaging)
    if rule:
        averaging = {"class": type(rule).__name__.lower(), **vars(rule)}
    return Identity(
        network=json.loads(json.dumps(settings.network)),  # Tuples become lists, as in a record.
        optimizer=str(optimizer).lower(),
        weight_averaging=averaging,
        vocabularies=data.preprocessor.vocabulary_digests(),
        data={key: dataset.digest for key, dataset in data.datasets.items()},
        load=settings.load,
        arithmetic={
            "tfseq": __version__,
            "TensorFlow": tf.__version__,
            "kernel": experiment.kernel,
            "threads": thread_limit(),
            "device": device_type(experiment),
            "replicas": experiment.strategy.num_replicas_in_sync,
            "random_seed": settings.random_seed,
            "mixed_precision": settings.mixed_precision,
            "loss_reduction": settings.loss_reduction,
        },
    )


def _check_workers_agree(
    workers: Workers, settings: Settings, identity: Identity, checkpoint: Checkpoint | None
) -> None:
    facts = {
        "settings": {k: x for k, x in settings.values().items() if k not in _PER_MACHINE},
        "data": [identity.vocabularies, identity.data],
        "last checkpoint": checkpoint.record["progress"] if checkpoint else None,
    }
    workers.check_same(facts)


def _refuse_idle_overrides(experiment: Experiment) -> None:
    """Refuses the overrides that this task and its data leave nothing to do."""
    reasons = experiment.task_class.idle_settings()
    if not experiment.data.whole:
        reasons["refit"] = "no share of the training data is held out"
    if not experiment.data.whole or not may_cross_validate(experiment.settings):
        reasons["cross_validation"] = "other settings say what dev is, or turn calibration off"
    overridden = [key.partition(".")[0] for key, _ in experiment.settings.overrides]
    with Mistakes() as mistakes:
        mistakes.add(*idle_errors(reasons, experiment.settings, overridden))


def _refuse_to_hide_returnn_weights(experiment: Experiment) -> None:
    """Refuses to start from scratch if RETURNN has saved checkpoints under the same `model`.

    RETURNN would go on from those, so a fresh start must be asked for.
    """
    run = experiment.run
    if run is None or experiment.settings.load or run.checkpoint_steps():
        return
    prefix = latest_prefix(run.path)
    if prefix:
        fix = f"to go on from them, set load={prefix}; to start afresh, choose another `model`"
        raise ConfigError("model", f"RETURNN has saved weights under this name; {fix}")


def _configured_callbacks(settings: Settings) -> list[tuple[Callback, Any]]:
    """Returns the callbacks that the config lists, each with its checked options."""
    with own_classes(settings.own_classes):
        return make_callbacks(settings.callbacks or ())


def _loaded_weights(settings: Settings) -> Trained | None:
    if not settings.load:
        return None
    return find_trained(settings.load, None, "load")
