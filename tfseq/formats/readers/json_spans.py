"""JSON with a text and its character spans in each record, from no tool that has a reader."""

from collections.abc import Iterator

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.annotated import Notes, tag_spans
from tfseq.formats.base import register_format
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.detect.json_keys import SpanKeys, has_spans, sentence_records, span_keys
from tfseq.formats.offsets import CHARACTERS, in_characters, refuse_other_counting
from tfseq.formats.readers.json_tokens import JsonTokens
from tfseq.formats.records import file_records
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import Opened, is_named


@register_format("json_spans")
class JsonSpans(JsonTokens):
    """Reads texts with spans.

    The records may have lists of tokens too. `JsonTokens` reads those for prediction, and if
    `label_column` names no spans.
    """

    def owns(self, file: TextFile) -> bool:
        return has_spans(sentence_records(file))

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        keys = span_keys(sentence_records(file, demanded=True), options, file.path)
        if keys is None:
            return super().open_tagged(file, options, trained, notes)
        layout = Layout.of_records([str(keys.text), str(keys.spans)])
        counting_is_set = is_named(options) or not options.strict
        return Opened(layout, _lines(file, keys, notes, counting_is_set))


def _lines(file: TextFile, keys: SpanKeys, notes: Notes, counting_is_set: bool) -> Iterator[bytes]:
    """Yields "token<TAB>tag", and an empty line after each text."""
    for line, record in file_records(file):
        place = Line(file.path, line)
        text = record.get(keys.text)
        if not isinstance(text, str):
            raise DataError(place, f"{keys.text!r} is {show(text)}; give the text")
        items = record.get(keys.spans) or []
        if not counting_is_set:
            refuse_other_counting(text, items, CHARACTERS, place)
        spans = in_characters(text, items, CHARACTERS, place)
        tokens, tags = tag_spans(text, spans, place, notes)
        for token, tag in zip(tokens, tags, strict=True):
            yield f"{token}\t{tag}".encode(errors="replace")
        yield b""
