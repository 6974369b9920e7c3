"""Scores a trained model, and prints the metrics as one JSON object."""

import json
from collections.abc import Sequence

from absl import flags

from tfseq.cli.command import Command


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("tfseq-eval", __doc__)
    command.add(flags.DEFINE_string, "data", "dev", "A data key of the config, or a file.")

    def action(given: flags.FlagValues) -> None:
        experiment = command.experiment()
        from tfseq.evaluate import evaluate

        print(json.dumps(evaluate(experiment, given.data, given.checkpoint)))

    return command.run(action, argv)
