"""Writes an export to OUTPUT/<next integer>, verifies it, and prints its path."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.experiment_command import ExperimentCommand
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.jobs.export_options import ExportOptions


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-export", __doc__)
    command.add(flags.DEFINE_string, "output", None, "The folder that holds the versions.")
    about = "saved_model, litert for a folder that needs no TensorFlow, or transformers."
    command.add(flags.DEFINE_string, "format", "saved_model", about)
    about = "With --format litert, store the weights in 8 bits, and measure what that costs."
    command.add(flags.DEFINE_bool, "int8", False, about)
    about = "With --int8, the data key or file to measure on. Default: dev."
    command.add(flags.DEFINE_string, "data", None, about)
    about = (
        "With --int8, refuse a model whose metric is worse by more than this. "
        "Default: 0.01 of a share such as accuracy, 1 BLEU, and 2% of other metrics."
    )
    command.add(flags.DEFINE_float, "max_loss", None, about)
    about = "With --format transformers, write a fine-tuned encoder without its head."
    command.add(flags.DEFINE_bool, "encoder_only", False, about)
    return command.run(lambda flag_values: _export(command, flag_values), argv)


def _export(command: ExperimentCommand, flag_values: flags.FlagValues) -> None:
    if not flag_values.output:
        raise ConfigError("--output", "is missing; name the folder to export to")
    names = [field.name for field in dataclasses.fields(ExportOptions)]
    options = ExportOptions.checked({name: flag_values[name].value for name in names})
    experiment = command.experiment()
    # These import TensorFlow, which --help and a mistake in the flags should not wait for.
    from tfseq.jobs.evaluate import Evaluation
    from tfseq.jobs.export import export_run, usage_lines
    from tfseq.jobs.trained_task import open_task

    task, trained = open_task(experiment, flag_values.checkpoint, for_export=True)
    output = Path(flag_values.output).expanduser()
    version_path = export_run(Evaluation(experiment, task, trained), output, options)
    for line in usage_lines(task.predictor, version_path, options):
        log.info("%s", line)
    print(version_path)
