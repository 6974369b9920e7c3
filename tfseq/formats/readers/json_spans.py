"""JSON with a text and its character spans in each record, as annotation tools write it."""

from collections.abc import Iterator

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.annotated import Notes, add_note, flattened, tag_spans
from tfseq.formats.base import register_format
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.detect.json_keys import SpanKeys, has_spans, sentence_records, span_keys
from tfseq.formats.readers.json_tokens import JsonTokens
from tfseq.formats.records import file_records
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import Opened


@register_format("json_spans")
class JsonSpans(JsonTokens):
    """The records may have lists of tokens too, which prediction and `label_column` can take."""

    def owns(self, file: TextFile) -> bool:
        return has_spans(sentence_records(file))

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        keys = span_keys(sentence_records(file, demanded=True), options, file.path)
        if keys is None:
            return super().open_tagged(file, options, trained, notes)
        layout = Layout.of_records([str(keys.text), str(keys.spans)])
        return Opened(layout, _lines(file, keys, notes))


def _lines(file: TextFile, keys: SpanKeys, notes: Notes) -> Iterator[bytes]:
    """Yields "token<TAB>tag", and an empty line after each text."""
    for line, nested in file_records(file):
        place = Line(file.path, line)
        record = flattened(nested)
        text = record.get(keys.text)
        if not isinstance(text, str):
            raise DataError(place, f"{keys.text!r} is {show(text)}; give the text")
        if record.get("answer") in ("reject", "ignore"):
            add_note(notes, "texts are left out, since their `answer` is not 'accept'", place)
            continue
        tokens, tags = tag_spans(text, record.get(keys.spans) or [], place, notes)
        for token, tag in zip(tokens, tags, strict=True):
            yield f"{token}\t{tag}".encode(errors="replace")
        yield b""
