"""JSON with a sentence per record: a list of tokens and one of tags, or a list of such pairs."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from tfseq.core.errors import DataError, Line
from tfseq.formats.annotated import Notes
from tfseq.formats.base import Priority, register_format
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.detect.json_keys import has_spans, is_list, sentence_records, token_keys
from tfseq.formats.detect.json_lists import runs_by_token
from tfseq.formats.detect.token_sample import token_roles
from tfseq.formats.records import Record, file_records
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import Opened, TaggedFormat, sentence_lines


@register_format("json_tokens")
class JsonTokens(TaggedFormat):
    description = "JSON, a sentence per record"
    priority = Priority.GENERAL

    def owns(self, file: TextFile) -> bool:
        records = sentence_records(file)
        return bool(records) and not has_spans(records)

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        return _open(file, token_roles(options, trained))

    def open_input(
        self,
        file: TextFile,
        options: ColumnOptions,
        trained: Layout | None,
        labels: Collection[str],
    ) -> Opened:
        return _open(file, [token_roles(options, trained).word], labels)


def _open(file: TextFile, roles: Sequence[Role], labels: Collection[str] = ()) -> Opened:
    records = sentence_records(file, demanded=True)
    filled = [record for record in records if record]
    first = filled[0] if filled else records[0]
    by_token = False
    if is_list(first):
        by_token = runs_by_token([list(record.values()) for record in filled], labels, file.path)
    if by_token:
        first = _unzipped(first)
    keys = token_keys(first, roles, file.path)
    layout = Layout.of_records([str(key) for key in keys])
    # Only the place of the tags depends on the number of columns.
    width = len(first) if is_list(first) and len(keys) > 1 else None
    return Opened(layout, _lines(file, keys, by_token, width))


def _lines(file: TextFile, keys: list[Any], by_token: bool, width: int | None) -> Iterator[bytes]:
    for line, record in file_records(file):
        place = Line(file.path, line)
        if by_token:
            record = _unzipped(record)
        if width is not None and len(record) > width:
            problem = f"has {len(record)} values for a token, but the first sentence has {width}"
            raise DataError(place, f"{problem}; lay out all sentences alike")
        missing: list[Any] | None = [] if by_token else None
        columns = {repr(key): record.get(key, missing) for key in keys}
        yield from sentence_lines(columns, place)


def _unzipped(record: Record) -> Record:
    """Turns [[token, tag], ...] into the tokens at key 0, the tags at key 1, and so on.

    A JSON list arrives here as a dict whose keys are its indices.
    """
    columns: Record = {}
    for item in record.values():
        cells = item if isinstance(item, list) else [item]
        for index, cell in enumerate(cells):
            columns.setdefault(index, []).append(cell)
    return columns
