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
    about = "Let a language model learn from the text that it has scored. The run is not changed."
    command.add(flags.DEFINE_bool, "dynamic", False, about)

    def action(given: flags.FlagValues) -> None:
        experiment = command.experiment()
        from tfseq.jobs.evaluate import Evaluation
        from tfseq.jobs.trained_task import open_task

        report = Path(given.report).expanduser() if given.report else None
        task, trained = open_task(experiment, given.checkpoint)
        job = Evaluation(experiment, task, trained, given.dynamic, report, given.checkpoint)
        print(json.dumps(job.of_name(given.data)))

    return command.run(action, argv)
