"""Scores a trained model, and prints the metrics as one JSON object."""

import json
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.experiment_command import ExperimentCommand


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-eval", __doc__)
    command.add(flags.DEFINE_string, "data", "dev", "A data key of the config, or a file.")
    command.add(flags.DEFINE_string, "report", None, "A file for details, such as class scores.")
    about = "Let a language model learn from the text that it has scored. The run is not changed."
    command.add(flags.DEFINE_bool, "dynamic", False, about)
    return command.run(lambda flag_values: _evaluate(command, flag_values), argv)


def _evaluate(command: ExperimentCommand, flag_values: flags.FlagValues) -> None:
    experiment = command.experiment()
    # These import TensorFlow, which --help and a mistake in the flags should not wait for.
    from tfseq.jobs.evaluate import Evaluation
    from tfseq.jobs.trained_task import open_task

    checkpoints = flag_values.checkpoint
    report = Path(flag_values.report).expanduser() if flag_values.report else None
    task, trained = open_task(experiment, checkpoints)
    evaluation = Evaluation(experiment, task, trained, flag_values.dynamic, report, checkpoints)
    metrics = evaluation.of_name(flag_values.data)
    print(json.dumps(metrics))
