"""The flags of `tfseq-predict` that every task has. It needs no TensorFlow, so --help is quick."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any, Literal

from tfseq.core.errors import ConfigError, flag
from tfseq.core.options import check_options, parameters

FILE = "file"  # Keeping this gives the path of the input's file, unless a column has the name.


def flag_field(default: Any, help_text: str) -> Any:
    """Declares a flag as a field of a subclass of Flags."""
    return dataclasses.field(default=default, metadata={"help": help_text})


# The docstring of this class, and of each subclass, names the models that its flags apply to.
# `tfseq-predict --help` prints it before each flag's help.
@dataclasses.dataclass(frozen=True)
class Flags:
    """All models"""

    jsonl: bool = flag_field(False, "print a JSON object per input.")
    format: Literal["text", "table", "files"] | None = flag_field(
        None, "the input is text (one per line), a table, or files (one text each)."
    )
    header: bool | None = flag_field(
        None, "a table's first row names its columns; --noheader says that it is an input."
    )
    keep: list[str | int] | None = flag_field(
        None, "a column to give back beside each answer. It can be repeated."
    )
    column: str | int | None = flag_field(
        None, "the name of the column to read, or its number from 0."
    )

    def names_columns_to_keep(self) -> bool:
        """Returns whether --keep asks for more than the file's path, which needs a table."""
        return any(column != FILE for column in self.keep or ())


def flag_classes() -> list[type[Flags]]:
    """Returns Flags, and the subclasses of all tasks."""
    classes = [Flags]
    for each in classes:  # The list grows in the loop, so subclasses of subclasses are found too.
        classes += each.__subclasses__()
    return classes


def checked_flags(schema: type[Flags], chosen: Mapping[str, Any]) -> Flags:
    """Makes a task's flags of those of the command, or of the options of `Run.predict`."""
    if not chosen:  # The checks would double the time of a small model's answer.
        return schema()
    of_any_task = {name for each in flag_classes() for name in parameters(each)}
    of_other_tasks = [name for name in chosen if name in of_any_task - parameters(schema).keys()]
    if of_other_tasks:
        problem = "does not apply to this kind of model; remove it"
        raise ConfigError(flag(of_other_tasks[0]), problem)
    try:
        return schema(**check_options(schema, chosen, ""))
    except ConfigError as error:
        for each in (error, *error.others):
            each.place = flag(str(each.place))
        raise


def column_of(value: str | int | None) -> str | int | None:
    """Returns the value of a flag such as --column as a number, if it is one."""
    if isinstance(value, str) and re.fullmatch(r"-?\d+", value):
        return int(value)
    return value
