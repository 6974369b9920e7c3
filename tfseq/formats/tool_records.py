"""Reads the records of an annotation tool's export, which is JSON or a table with a header."""

import functools
from collections.abc import Collection, Iterator

from tfseq.core.errors import DataError
from tfseq.formats.detect.table import open_table
from tfseq.formats.records import Record, Records, first_records, json_kind, read_records
from tfseq.formats.table import Role, Table
from tfseq.formats.text import TextFile

_MARKED_RECORDS = 50  # So many are searched for marks: keys that only one tool writes.
_HEADER_LINES = 20  # A header stands within these, even below a title.
# The export of each tool, as a table, has one of these names in its header.
_MARKS = ("annotation_id", "annotations", "Comments", "_input_hash", "answer")
# This role lets `open_table` recognise such a header. No option sets it.
_MARKED_COLUMN = Role("", None, f"(?i:id|{'|'.join(_MARKS)})")
# These are known even if a person has tidied the header into "Annotation ID".
_TIDIED_NAMES = ("id", "annotation_id", "annotator", "created_at", "updated_at", "lead_time")


@functools.lru_cache(maxsize=1)  # Each tool asks in turn about the same file.
def head_records(file: TextFile) -> list[Record]:
    """Returns the first records, or none if the file cannot be an export."""
    kind = json_kind(file)
    if not kind and not _may_have_marks(file):
        return []
    try:
        if kind:
            return first_records(file, kind, _MARKED_RECORDS)
        table = open_table(file, [_MARKED_COLUMN])
    except DataError:  # The format that takes the file will report this.
        return []
    if not table.header:
        return []
    rows = table.sample[:_MARKED_RECORDS] or [[""] * table.width]
    return [dict(zip(_names(table), cells, strict=False)) for cells in rows]


def _may_have_marks(file: TextFile) -> bool:
    """Returns whether a tool's header may be there. This is quicker than opening the table."""
    first_lines = "".join(file.first_lines(_HEADER_LINES))
    return file.is_workbook or any(_untidied(mark) in _untidied(first_lines) for mark in _MARKS)


def _untidied(name: str) -> str:
    return name.lower().replace(" ", "_")


def _names(table: Table) -> list[str]:
    """Returns the header, with the names that the tool wrote."""
    header = table.header or []
    names = []
    for name in header:
        original = _untidied(name)
        names.append(original if original in _TIDIED_NAMES and original not in header else name)
    return names


def respelled(record: Record, names: Collection[str]) -> Record:
    """Returns a record whose keys are spelled as `names` are, whatever their letter case."""
    spellings = {_untidied(name): name for name in names if name not in record}
    return {spellings.get(_untidied(str(key)), key): value for key, value in record.items()}


def export_table(file: TextFile) -> Table | None:
    """Returns an export as a table, unless it is JSON."""
    if json_kind(file):
        return None
    return open_table(file, [_MARKED_COLUMN], header=True)


def export_records(file: TextFile) -> Records:
    """Yields every record. Those of a table hold strings, under the names in its header."""
    table = export_table(file)
    if table is None:
        return read_records(file, str(json_kind(file)))
    return _table_records(table)


def _table_records(table: Table) -> Iterator[tuple[int, Record]]:
    names = _names(table)
    for line, cells in table.cells(range(table.width)):
        yield line, {name: cell for name, cell in zip(names, cells, strict=False) if name}
