"""Scores a trained model, and prints the metrics as one JSON object."""

import json
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.command import ExperimentCommand


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-eval", __doc__)
    command.add(flags.DEFINE_string, "data", "dev", "A data key of the config, or a file.")
    command.add(flags.DEFINE_string, "report", None, "A file for details, such as class scores.")

    def action(given: flags.FlagValues) -> None:
        experiment = command.experiment()
        from tfseq.jobs.train import evaluate

        report = Path(given.report) if given.report else None
        task, trained = experiment.trained_task(given.checkpoint)
        print(json.dumps(evaluate(experiment, task, trained.step, given.data, "--data", report)))

    return command.run(action, argv)
