"""Writes one result per input. A language model continues --prompt, or scores lines."""

import dataclasses
import sys
import typing
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from tfseq.cli.command import ExperimentCommand
from tfseq.core.errors import ConfigError
from tfseq.core.options import Positive, check_options, check_value, parameters
from tfseq.formats.files import STDIN
from tfseq.serving.flags import Flags
from tfseq.tasks import flags as task_flags  # noqa: F401  It defines the subclasses of Flags.


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-predict", __doc__)
    command.add(
        flags.DEFINE_string, "input", None, "A file, folder or glob. Default: standard input."
    )
    about = "Inputs per batch; changes speed only. 1 answers each line at once."
    command.add(flags.DEFINE_integer, "batch_size", 64, about)
    schemas = _add_task_flags(command)

    def action(given: flags.FlagValues) -> None:
        batch_size = check_value(given.batch_size, Positive, "--batch_size")
        chosen = {name: given[name].value for name in schemas if given[name].present}
        for name, value in chosen.items():
            if len(schemas[name]) == 1:  # Then the check need not wait for the model.
                _options(schemas[name][0], {name: value})
        experiment = command.experiment()
        schema = experiment.task_class.predictor_class.flags
        for name in chosen.keys() - parameters(schema).keys():
            raise ConfigError(f"--{name}", "does not apply to this kind of model; remove it")
        options = _options(schema, chosen)
        from tfseq.jobs.trained_task import open_task

        task, _ = open_task(experiment, given.checkpoint)
        path = STDIN if given.input in (None, "-") else Path(given.input).expanduser()
        terminal = sys.stdout.isatty()
        for line in task.predictor.predict(options, path, batch_size):
            sys.stdout.buffer.write((_printable(line) if terminal else line) + b"\n")
            if terminal or batch_size == 1:
                sys.stdout.buffer.flush()

    return command.run(action, argv)


def _options(schema: type[Flags], chosen: dict[str, object]) -> Flags:
    try:
        return schema(**check_options(schema, chosen, ""))
    except ConfigError as error:
        for each in (error, *error.others):
            each.place = f"--{each.place}"
        raise


def _add_task_flags(command: ExperimentCommand) -> dict[str, list[type[Flags]]]:
    """Defines the flags of all tasks, since the model is not known yet. Returns their classes."""
    kinds = {bool: flags.DEFINE_bool, int: flags.DEFINE_integer, float: flags.DEFINE_float}
    found: dict[str, list[str]] = {}
    defines, schemas = {}, dict[str, list[type[Flags]]]()
    tasks: list[type[Flags]] = [Flags]
    for task in tasks:
        tasks += task.__subclasses__()
        for field in (x for x in dataclasses.fields(task) if x.name in task.__annotations__):
            default = f" Default: {field.default}." if field.default else ""
            about = f"{task.__doc__}: {field.metadata['help']}{default}"
            found.setdefault(field.name, []).append(about)
            schemas.setdefault(field.name, []).append(task)
            kind = typing.get_type_hints(task)[field.name]
            defines[field.name] = kinds.get((*typing.get_args(kind), kind)[0], flags.DEFINE_string)
    for name, parts in found.items():
        command.add(defines[name], name, None, " ".join(parts))
    return schemas


def _printable(line: bytes) -> bytes:
    """Keeps a model's bytes from acting as terminal commands. Pipes get them unchanged."""
    text = line.decode(errors="replace")
    controls = [*range(9), *range(11, 32), *range(127, 160)]
    return text.translate(dict.fromkeys(controls, "\ufffd")).encode()
