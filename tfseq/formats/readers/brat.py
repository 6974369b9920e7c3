"""brat's standoff format: a text in NAME.txt, and its spans in NAME.ann.

A span is a line such as "T1<TAB>PER 0 10<TAB>Mara Quill". Its offsets count the characters of the
whole file, carriage returns included. Each line of the text is a sentence.
"""

import bisect
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.annotated import Notes, Span, add_note, checked_spans, tag_spans
from tfseq.formats.base import register_format
from tfseq.formats.files import read_blocks
from tfseq.formats.offsets import CHARACTERS, proven_counting, recounted_spans
from tfseq.formats.text import TextFile, marked_encoding, read_whole
from tfseq.formats.token_files import TaggedFiles, TaggedFormat

_SPAN = re.compile(r"T\S*\t(\S+) (\d{1,18} \d{1,18}(?:;\d{1,18} \d{1,18})*)\s*(?:\t(.*))?")
# Relations, events, attributes, normalisations, equivalences and notes mark no text.
_OTHER_LINE = re.compile(r"([REAMN]\d\S*|[*#]\S*)\t")
# Beside the documents lie brat's settings, texts that nobody has opened, and notes on the corpus.
_NO_DATA = re.compile(r"(?i).*\.(conf|txt)|(readme|licen[cs]e|copying).*")
_LINE = re.compile(r"[^\r\n]+")
_UNMARKED = (
    "sentences are learned as O, though their .ann file is empty; "
    "remove the documents that nobody has annotated"
)


@register_format("brat")
class Brat(TaggedFormat):
    description = "brat's standoff format"

    def owns(self, file: TextFile) -> bool:
        if file.path.suffix == ".ann" and _is_document(file.path):
            return True
        return bool(_SPAN.fullmatch(file.first_lines(1)[0]))

    def select_files(self, files: TaggedFiles) -> TaggedFiles:
        """Takes each document once, by its .ann file. A text without one is not annotated."""
        documents = [path.with_suffix(".ann") for path in files.to_open if _is_document(path)]
        folders = {path.parent for path in documents}
        others = []
        for path in files.to_open:
            is_brats = _is_document(path) or _NO_DATA.fullmatch(path.name)
            if not is_brats or path.parent not in folders:
                others.append(path)
        texts = [path.with_suffix(".txt") for path in dict.fromkeys(documents)]
        return TaggedFiles(sorted({*documents, *others}), files.beside + texts)

    def tagged_sentences(
        self, file: TextFile, notes: Notes
    ) -> Iterator[tuple[int, Sequence[str], Sequence[str]]]:
        text = _exact_text(file)
        spans = _spans(file, text, notes)
        starts = [span.start for span in spans]
        place = Line(file.path, 1)
        for start, end in _sentences(text, spans):
            inside = spans[bisect.bisect_left(starts, start) : bisect.bisect_left(starts, end)]
            shifted = [[span.start - start, span.end - start, span.label] for span in inside]
            sentence = text[start:end].replace("\ufeff", " ")
            tokens, tags = tag_spans(sentence, shifted, place, notes)
            if not tokens:
                continue
            has_no_annotations = not file.head.strip()
            if has_no_annotations:
                add_note(notes, _UNMARKED, place, refuses_if_many=True)
            yield place.number, tokens, tags


def _is_document(path: Path) -> bool:
    if path.suffix not in (".ann", ".txt"):
        return False
    return path.with_suffix(".ann").is_file() and path.with_suffix(".txt").is_file()


def _exact_text(file: TextFile) -> str:
    """Returns the text beside an .ann file, with its own line ends and byte-order mark."""
    path = file.path.with_suffix(".txt")
    if not path.is_file():
        problem = (
            f"is in brat's standoff format, but its text is missing; put {path.name} beside it"
        )
        raise DataError(file.path, problem)
    read_whole(path, file.encoding)  # This refuses what is too long, or in another encoding.
    data = b"".join(read_blocks(path))
    encoding = marked_encoding(data) or file.encoding
    return data.decode(encoding.removesuffix("-sig"))


def _spans(file: TextFile, text: str, notes: Notes) -> list[Span]:
    """Returns the spans in order. One in several fragments is whole if only spaces part them."""
    marked = list(_marked_fragments(file))
    fragments = [fragment for _, fragments in marked for fragment in fragments]
    counting = proven_counting(text, fragments, CHARACTERS)
    indexes = counting.indexes(text)
    spans = []
    for place, fragments in marked:
        parts = recounted_spans(text, fragments, indexes, place)
        spans += _joined(parts, text, place, notes)
    return checked_spans([list(span) for span in spans], text, Line(file.path, 1))


def _marked_fragments(file: TextFile) -> Iterator[tuple[Line, list[dict[str, Any]]]]:
    """Yields the place and the fragments of each span."""
    for number, line in enumerate(file.lines(), 1):
        if not line.strip() or _OTHER_LINE.match(line):
            continue
        place = Line(file.path, number)
        match = _SPAN.fullmatch(line)
        if match is None:
            fix = "write an id, a tab, the label with its offsets, a tab and the text"
            raise DataError(place, f"{show(line)} is no line of brat's standoff format; {fix}")
        label, offsets, stated = match.groups()
        yield place, _fragments(label, offsets, stated or "")


def _fragments(label: str, offsets: str, stated: str) -> list[dict[str, Any]]:
    """Gives each fragment its part of the stated text, in which a space joins them."""
    fragments: list[dict[str, Any]] = []
    pairs = offsets.split(";")
    for number, pair in enumerate(pairs, 1):
        start, end = map(int, pair.split())
        length = end - start if number < len(pairs) else len(stated)
        text = stated[:length] or None
        fragments.append({"start": start, "end": end, "label": label, "text": text})
        stated = stated[length + 1 :]
    return fragments


def _joined(parts: list[Span], text: str, place: Line, notes: Notes) -> list[Span]:
    """Joins the fragments of one span where only white space parts them, and notes any gap."""
    joined = parts[:1]
    for before, part in itertools.pairwise(parts):
        if text[before.end : part.start].strip():
            joined.append(part)
        else:
            joined[-1] = joined[-1]._replace(end=part.end)
    if len(joined) > 1:
        add_note(notes, "spans have a gap, and each of their parts is learned as a span", place)
    return joined


def _sentences(text: str, spans: list[Span]) -> list[tuple[int, int]]:
    """Returns the start and end of each line. Lines that a span joins are one sentence."""
    extents = [match.span() for match in _LINE.finditer(text)]
    extents += [(span.start, span.end) for span in spans]
    sentences: list[tuple[int, int]] = []
    for start, end in sorted(extents):
        if sentences and start < sentences[-1][1]:
            first, last = sentences.pop()
            sentences.append((first, max(last, end)))
        else:
            sentences.append((start, end))
    return sentences
