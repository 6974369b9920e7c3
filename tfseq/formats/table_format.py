"""The base of formats that are tables. It chooses the columns that each task reads."""

import dataclasses
import functools
from collections.abc import Collection, Sequence
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.core.logs import log
from tfseq.formats.detect.columns import Choice, choose_columns, pair_columns
from tfseq.formats.detect.inputs import check_header, input_pair, text_columns
from tfseq.formats.folder_files import is_job_part, partition_columns, partition_problem
from tfseq.formats.input_rows import input_rows
from tfseq.formats.label_cells import FLAGS, list_cell
from tfseq.formats.labelled import Examples, LabelledFormat, Reader, ReadingOptions, joined_pair
from tfseq.formats.pairs import PairFormat, PairReader, PlacedPairs
from tfseq.formats.parquet_rows import is_parquet
from tfseq.formats.records import Compound
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile
from tfseq.formats.texts import InputPairFormat, TextOptions, Texts, UnlabelledFormat, column_texts


class TableFormat(LabelledFormat, PairFormat, UnlabelledFormat, InputPairFormat):
    """A format of rows and columns. Implement `open_table`."""

    def open_table(
        self,
        file: TextFile,
        roles: Sequence[Role],
        separator: str | None = None,
        header: bool | None = None,
        labels: Collection[str] = (),
        speech: bool = False,
    ) -> Table:
        """Returns the table. The arguments after `file` are those of `detect.table.open_table`.

        They help to find a header, so a format that names its columns can ignore them.
        """
        raise NotImplementedError

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        roles = options.roles()
        header: list[str] = []
        try:
            table = self.open_table(file, roles, options.separator, options.header, labels)
            header = table.header or []
            pair = table.chosen(options.pair) if options.pair else []
            choice = choose_columns(table, options, labels, pair)
        except DataError as error:
            # Without its labels, a table may have too few columns to be read at all.
            cause = _doubt_about_partitions(file, options.label, header)
            if cause and error.setting in ("separator", "label_column"):
                raise DataError(file.path, cause, setting="label_column") from None
            raise
        partition_doubt = _doubt_about_partitions(file, options.label, header)
        if partition_doubt:
            choice = choice._replace(doubt=partition_doubt, doubt_setting="label_column")
        # Rows may differ in length only if a tab within a text cannot change the label unnoticed:
        # either the label comes before the text, or it must parse as a number.
        if options.numeric or max(choice.label) < min(choice.text + pair):
            table = _ragged_if_set(table, roles)
        last_text = None
        if table.width - 1 in choice.text:
            last_text = options.text
        elif table.width - 1 in pair:
            last_text = options.pair
        return _TableReader(
            path=file.path,
            encoding=options.encoding,
            about=table.about(text=choice.text, pair=pair, label=choice.label),
            kind="table" if table.header or table.is_json else "bare table",
            several=options.several,
            doubt=table.doubt or choice.doubt,
            doubt_setting=None if table.doubt else choice.doubt_setting,
            separator=table.separator,
            table=table,
            choice=choice,
            pair=pair,
            last_text=last_text,
        )

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        table = self.open_table(file, [role], separator, header, speech=True)
        columns = pair_columns(table, role)
        about = table.about(source=columns[:1], target=columns[1:])
        names = [table.header[column] for column in columns] if table.header else []
        return PairReader([file.path], about, functools.partial(table.cells, columns), names)

    def input_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PlacedPairs:
        if separator and (file.magic or separator not in file.head):
            separator = None
        table = self.open_table(file, [role], separator, header, speech=True)
        try:
            columns = pair_columns(table, role)
        except DataError as error:
            if error.setting != "columns":
                raise
            fix = "give two columns, or choose them with --column and --pair_column"
            problem = f"has {table.width} columns, and a source and its translation are needed"
            raise DataError(file.path, f"{problem}; {fix}") from None
        if header is None:
            check_header(table, columns, [role], ())
        log.info("%s: read as %s", file.path, table.about(source=columns[:1], target=columns[1:]))
        return input_rows(table, columns)

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        table = self.open_table(file, [options.role], None, options.header, options.labels)
        columns = text_columns(table, options.role, options.labels)
        return column_texts(table, columns, options)

    def read_pairs(self, file: TextFile, options: TextOptions, second: Role) -> Texts:
        roles = [options.role, second]
        table = self.open_table(file, roles, options.separator, options.header)
        columns = input_pair(table, options.role, second)
        if options.header is None:
            check_header(table, columns, roles, options.labels)
        table = _ragged_if_set(table, roles)
        log.info("%s: read as %s", file.path, table.about(text=columns[:-1], pair=columns[-1:]))
        for row, cells in input_rows(table, columns):
            yield row, joined_pair(" ".join(cells[:-1]), cells[-1])


def _doubt_about_partitions(file: TextFile, label: Role, header: Sequence[str]) -> str | None:
    """Says why another column would be learned, if a job has put the label in a folder's name."""
    has_parquet = is_parquet(file.magic)
    if not has_parquet and not is_job_part(file.path):
        return None

    def may_be_label(name: str) -> bool:
        if label.given is None:
            return label.fits(name)
        return name.lower() in [str(column).lower() for column in label.wanted()]

    columns = list(filter(may_be_label, partition_columns(file.path)))
    if not columns or any(map(may_be_label, header)):
        return None
    other_fix = "If the file has the labels itself, set `label_column`"
    return f"{partition_problem(columns, has_parquet)}. {other_fix}"


def _ragged_if_set(table: Table, roles: Sequence[Role]) -> Table:
    """Lets the rows of a bare TSV file differ in length, if all columns are set as numbers."""
    is_bare_tsv = table.separator == "\t" and not table.header
    ragged = is_bare_tsv and all(role.counts_from_left() for role in roles)
    return dataclasses.replace(table, ragged=ragged)


@dataclasses.dataclass(frozen=True, kw_only=True)
class _TableReader(Reader):
    """Reads the labelled texts from the chosen columns."""

    table: Table
    choice: Choice
    pair: list[int]  # The column of the second text, if there is one.
    last_text: Role | None  # See `Table.cells`.

    def columns(self) -> dict[str, Any]:
        header = self.table.header
        if not header:
            return {}
        taken = {"text": self.choice.text, "label": self.choice.label, "pair": self.pair}
        return {role: [header[n] for n in columns] for role, columns in taken.items() if columns}

    def examples(self) -> Examples:
        columns = self.choice.label + self.choice.text + self.pair
        num_labels = len(self.choice.label)
        has_one_text = len(self.choice.text) == 1
        for line, cells in self.table.cells(columns, self.last_text, first_is_list=self.several):
            if self.pair:
                text = joined_pair(" ".join(cells[num_labels:-1]), cells[-1])
            elif has_one_text:
                text = cells[-1]
            else:
                text = " ".join(cells[num_labels:])
            if not self.several:
                yield line, cells[0], text
            elif num_labels == 1:
                yield line, _as_list_cell(cells[0]), text
            else:
                yield line, self._flagged_labels(line, cells[:num_labels]), text

    def _flagged_labels(self, line: int, cells: list[str]) -> str:
        """Returns a cell that lists the names of the columns whose flag is set."""
        labels = []
        for column, cell in zip(self.choice.label, cells, strict=True):
            is_set = FLAGS.get(cell.strip().lower())
            if is_set is None:
                problem = f"{self.table.name(column)} is {show(cell)}; give 0 or 1"
                fix = "or list the columns of the labels in `label_column`"
                raise DataError(Line(self.path, line), f"{problem}, {fix}", setting="label_column")
            if is_set:
                labels.append(str(self.table.header[column] if self.table.header else column))
        return list_cell(labels)


def _as_list_cell(cell: str) -> str:
    """Spells out a JSON list, and a blank cell. Any other cell is split later, as it is."""
    if isinstance(cell, Compound) and cell.items is not None:
        return list_cell(cell.items)
    if not cell.strip():
        return list_cell([])
    return cell
