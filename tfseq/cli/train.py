"""Trains a model, and resumes by itself if the run directory holds a checkpoint."""

import json
from collections.abc import Sequence

from absl import flags

from tfseq.cli.experiment_command import ExperimentCommand


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-train", __doc__, trained=False)
    about = "Check the config and data, print the layers, and stop."
    command.add(flags.DEFINE_bool, "dry_run", False, about)
    return command.run(lambda flag_values: _train(command, flag_values), argv)


def _train(command: ExperimentCommand, flag_values: flags.FlagValues) -> None:
    # A dry run does not wait to join the workers on other machines.
    experiment = command.experiment(join=not flag_values.dry_run)
    # These import TensorFlow, which --help and a mistake in the flags should not wait for.
    from tfseq.jobs.evaluate import Evaluation
    from tfseq.jobs.train import dry_run, train
    from tfseq.jobs.trained_task import open_task

    settings = experiment.settings
    if flag_values.dry_run:
        print(dry_run(experiment))
    elif settings.task == "eval":  # As in RETURNN, a config can ask for an evaluation instead.
        task, trained = open_task(experiment, [settings.load or "last"])
        evaluation = Evaluation(experiment, task, trained)
        for data_key in settings.held_out() or ["dev"]:
            metrics = evaluation.of_name(data_key, "task")  # An error names the setting `task`.
            print(json.dumps(metrics))
    else:
        train(experiment)
