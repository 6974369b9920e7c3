"""Trains a model, and resumes by itself if the run directory holds a checkpoint."""

import json
from collections.abc import Sequence

from absl import flags

from tfseq.cli.command import ExperimentCommand


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-train", __doc__, trained=False)
    about = "Check the config and data, print the layers, and stop."
    command.add(flags.DEFINE_bool, "dry_run", False, about)

    def action(given: flags.FlagValues) -> None:
        experiment = command.experiment(join=not given.dry_run)
        from tfseq.jobs.evaluate import Evaluation
        from tfseq.jobs.train import dry_run, train
        from tfseq.jobs.trained_task import open_task

        if given.dry_run:
            print(dry_run(experiment))
        elif experiment.settings.task == "eval":
            task, trained = open_task(experiment, experiment.settings.load or "last")
            job = Evaluation(experiment, task, trained)
            for key in experiment.settings.held_out() or ["dev"]:
                print(json.dumps(job.of_name(key, "task")))
        else:
            train(experiment)

    return command.run(action, argv)
