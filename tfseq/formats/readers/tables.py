"""Tables of any layout: CSV, TSV, JSON records and Excel workbooks.

This is the format of every file that no other format owns, so `detect/` has to guess its layout.
"""

from collections.abc import Collection, Sequence

from tfseq.core.errors import DataError
from tfseq.formats.base import Priority, register_format
from tfseq.formats.detect.inputs import input_columns, sign_of_a_table
from tfseq.formats.detect.table import open_table
from tfseq.formats.labelled import Reader, ReadingOptions
from tfseq.formats.records import json_kind
from tfseq.formats.table import Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, Texts, column_texts, line_texts


@register_format("csv", "tsv", "jsonl")
class Tables(TableFormat):
    description = "a table"
    priority = Priority.FALLBACK

    def owns(self, file: TextFile) -> bool:
        return True

    def open_table(
        self,
        file: TextFile,
        roles: Sequence[Role],
        separator: str | None = None,
        header: bool | None = None,
        labels: Collection[str] = (),
        speech: bool = False,
    ) -> Table:
        return open_table(file, roles, separator, header, labels, speech)

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        if options.format == "tsv" and options.separator is None:
            options = options._replace(separator="\t")
        if options.format == "jsonl" and (options.separator or not json_kind(file)):
            problem = "does not start with a JSON object; check `format` and `separator`"
            raise DataError(file.path, problem, setting="format")
        return super().open_labelled(file, options, labels)

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        """Reads a table only if the file is certainly one, and otherwise a text per line."""
        texts = self.texts_if_table(file, options)
        if texts is not None:
            return texts
        sign = sign_of_a_table(file, options.role)
        if sign:
            fix = "set --column to the column of the texts, or --format text for a text per line"
            raise DataError(file.path, f"may be a table, since {sign}; {fix}")
        return line_texts(file)

    def texts_if_table(self, file: TextFile, options: TextOptions) -> Texts | None:
        """Returns the column of texts, or None unless the file is certainly a table."""
        role = options.role
        demanded = options.format is not None or role.given is not None or file.is_workbook
        demanded = demanded or options.header is not None
        chosen = input_columns(
            file, role, options.separator, options.labels, demanded, options.header
        )
        if chosen is None:
            return None
        return column_texts(chosen.table, chosen.columns, options)

    def read_pairs(self, file: TextFile, options: TextOptions, second: Role) -> Texts:
        # The training data's separator counts only for a file that has it.
        if options.separator and options.separator not in file.head:
            options = options._replace(separator=None)
        return super().read_pairs(file, options, second)
