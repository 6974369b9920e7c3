"""Writes one result per input. A language model continues --prompt, or scores or completes each."""

import dataclasses
import itertools
import sys
import typing
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from absl import flags

from tfseq.answers import flags as task_flags  # noqa: F401  It defines the subclasses of Flags.
from tfseq.cli.experiment_command import ExperimentCommand
from tfseq.core.errors import ConfigError
from tfseq.core.options import Positive, check_value
from tfseq.formats.files import STDIN
from tfseq.serving.flags import Flags, checked_flags, flag_classes

_DEFINERS: dict[Any, Callable[..., object]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    list: flags.DEFINE_multi_string,
}


def main(argv: Sequence[str] | None = None) -> int:
    command = ExperimentCommand("tfseq-predict", __doc__)
    command.add(
        flags.DEFINE_string, "input", None, "A file, folder or glob. Default: standard input."
    )
    about = "Inputs per batch; changes speed only. 1 answers each line at once."
    command.add(flags.DEFINE_integer, "batch_size", 64, about)
    about = "Write the answers to this .csv, .jsonl or .parquet file. Default: standard output."
    command.add(flags.DEFINE_string, "output", None, about)
    schemas = _add_task_flags(command)

    def action(values: flags.FlagValues) -> None:
        batch_size = check_value(values.batch_size, Positive, "--batch_size")
        chosen = {name: values[name].value for name in schemas if values[name].present}
        for name, value in chosen.items():
            _check_fits_some_task(schemas[name], name, value)
        path = STDIN if values.input in (None, "-") else Path(values.input).expanduser()
        experiment = command.experiment()

        # These need TensorFlow, which the experiment has loaded.
        from tfseq.jobs.trained_task import open_task
        from tfseq.serving.answer_files import check_output, write_answers
        from tfseq.serving.answering import answer_file, printed

        output = None
        if values.output is not None:
            output = Path(values.output).expanduser()
            check_output(output, path)
            if values.jsonl and output.suffix.lower() != ".jsonl":
                raise ConfigError("--jsonl", f"does not go with {output.name}; remove it")
            chosen["jsonl"] = True  # Every format has the fields of --jsonl.
        options = checked_flags(experiment.task_class.predictor_class.flags, chosen)
        task, _ = open_task(experiment, values.checkpoint)
        if sys.stdout.isatty() and not options.jsonl and not options.keep:
            streams = task.predictor.streams(options, path, path == STDIN and sys.stdin.isatty())
            if streams is not None:
                _print_streams(streams)
                return
        rows = answer_file(task.predictor, options, path, batch_size)
        if output:
            write_answers(output, (row.record() for row in rows))
        else:
            _print((printed(task.predictor, options, row) for row in rows), batch_size == 1)

    return command.run(action, argv)


def _check_fits_some_task(schemas: Sequence[type[Flags]], name: str, value: Any) -> None:
    """Refuses a flag's value that no task takes, for which the model need not be loaded."""
    errors = []
    for schema in schemas:
        try:
            checked_flags(schema, {name: value})
        except ConfigError as error:
            errors.append(error)
    if len(errors) == len(schemas):
        raise errors[0]


def _print(lines: Iterable[bytes], at_once: bool) -> None:
    """Writes to standard output. With `at_once`, even a pipe gets each line without delay."""
    is_terminal = sys.stdout.isatty()
    for line in lines:
        sys.stdout.buffer.write((_printable(line) if is_terminal else line) + b"\n")
        if is_terminal or at_once:
            sys.stdout.buffer.flush()


def _print_streams(streams: Iterable[Iterable[str]]) -> None:
    """Shows each answer on the terminal while it is being written."""
    for parts in streams:
        for part in itertools.chain(parts, ["\n"]):
            sys.stdout.buffer.write(_printable(part.encode()))
            sys.stdout.buffer.flush()


def _add_task_flags(command: ExperimentCommand) -> dict[str, list[type[Flags]]]:
    """Defines the flags of all tasks, since the model is not known yet. Returns their classes."""
    schemas: dict[str, list[type[Flags]]] = {}
    help_texts: dict[str, list[str]] = {}
    for schema in flag_classes():
        for field in dataclasses.fields(schema):
            if field.name not in schema.__annotations__:  # It is inherited.
                continue
            about = f"{schema.__doc__}: {field.metadata['help']}"
            if field.default:
                about += f" Default: {field.default}."
            help_texts.setdefault(field.name, []).append(about)
            schemas.setdefault(field.name, []).append(schema)
    for name, parts in help_texts.items():
        define = _definer(typing.get_type_hints(schemas[name][-1])[name])
        command.add(define, name, None, " ".join(parts))
    return schemas


def _definer(annotation: Any) -> Callable[..., object]:
    """Returns absl's function for a type. In a union such as `int | None`, the first counts."""
    first = (*typing.get_args(annotation), annotation)[0]
    return _DEFINERS.get(typing.get_origin(first) or first, flags.DEFINE_string)


def _printable(line: bytes) -> bytes:
    """Keeps a model's bytes from acting as terminal commands. Pipes get them unchanged."""
    text = line.decode(errors="replace")
    controls = [*range(9), *range(11, 32), *range(127, 160)]  # All but tab and line feed.
    return text.translate(dict.fromkeys(controls, "\ufffd")).encode()
