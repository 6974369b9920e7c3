"""What a run remembers of its training files, so that it reads other files in the same way."""

import dataclasses
from typing import Any

from tfseq.formats.conll import Layout


@dataclasses.dataclass(frozen=True)
class InputFormat:
    """The first four fields are options of the source. The others were found in its files.

    Attributes:
        encoding: That of files without a byte-order mark. With None, a model of bytes takes a
            file as it is, and other models read UTF-8.
        separator: What stands between the cells of a table, if the user has set it.
        word_column: The column of a tagger's words, if the user has set it.
        label_column: The column of a tagger's labels, if the user has set it.
        column_names: By role, such as "text" or "label", the names that the columns had.
        column_options: The source's options that chose those columns. A data set with other such
            options does not look for the training file's column names.
        label_separator: What stood between several labels in one cell.
        decimal: The decimal mark of labels that are numbers, if it was set or they showed it.
        folders: Whether each text was a file, in a folder for its class.
        layout: The fields of the `Layout` of a tagger's first file.
    """

    encoding: str | None = None
    separator: str | None = None
    word_column: int | str | None = None
    label_column: int | str | None = None
    column_names: dict[str, list[str]] = dataclasses.field(default_factory=dict)
    column_options: list[Any] | None = None
    label_separator: str | None = None
    decimal: str | None = None
    folders: bool = False
    layout: dict[str, Any] | None = None

    def names_of(self, role: str) -> list[str]:
        """Returns the names of the training file's columns with this role, if it had a header."""
        return self.column_names.get(role, [])

    def token_layout(self) -> Layout | None:
        if self.layout is None:
            return None
        return Layout(**self.layout)
