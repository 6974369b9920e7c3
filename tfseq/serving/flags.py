"""The flags of `tfseq-predict` that every task has. It needs no TensorFlow, so --help is quick."""

import dataclasses
import re
from typing import Any, Literal


def flag_field(default: Any, help_text: str) -> Any:
    """Declares a flag as a field of a subclass of Flags."""
    return dataclasses.field(default=default, metadata={"help": help_text})


@dataclasses.dataclass(frozen=True)
class Flags:
    """All models"""

    jsonl: bool = flag_field(False, "print a JSON object per input.")
    format: Literal["text", "table", "files"] | None = flag_field(
        None, "the input is text (one per line), a table, or files (one text each)."
    )
    column: str | None = flag_field(None, "the name of the column to read, or its number from 0.")


def column_of(value: str | None) -> str | int | None:
    """Returns the value of a flag such as --column as a number, if it is one."""
    if value and re.fullmatch(r"-?\d+", value):
        return int(value)
    return value
