"""Writes a SavedModel to OUTPUT/<next integer>, verifies it, and prints its path."""

from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.command import ExperimentCommand
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-export", __doc__)
    command.add(flags.DEFINE_string, "output", None, "The folder that holds the versions.")
    return command.run(lambda flag_values: _export(command, flag_values), argv)


def _export(command: ExperimentCommand, flag_values: flags.FlagValues) -> None:
    if not flag_values.output:
        raise ConfigError("--output", "is missing; name the folder to export to")
    experiment = command.experiment()
    # These import TensorFlow, which --help and a mistake in the flags should not wait for.
    from tfseq.jobs.trained_task import open_task
    from tfseq.serving.export import export, serving_lines

    task, _ = open_task(experiment, flag_values.checkpoint, for_export=True)
    output = Path(flag_values.output).expanduser()
    version_path = export(task.predictor, output)
    log.info("signatures: %s", ", ".join(task.predictor.signatures))
    log.info("verified against the checkpoint. To serve and query it:")
    log.info("%s", serving_lines(task.predictor, output))
    print(version_path)
