"""Trains a model, and resumes by itself if the run directory holds a checkpoint."""

from collections.abc import Sequence

from absl import flags

from tfseq.cli.command import Command


def main(argv: Sequence[str] | None = None) -> int:
    command = Command("tfseq-train", __doc__, trained=False)
    about = "Check the config and data, print the layers, and stop."
    command.add(flags.DEFINE_bool, "dry_run", False, about)

    def action(given: flags.FlagValues) -> None:
        experiment = command.experiment()
        from tfseq.train import dry_run, train

        if given.dry_run:
            print(dry_run(experiment))
        else:
            train(experiment)

    return command.run(action, argv)
