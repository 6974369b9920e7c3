"""Turns the outputs of a tagger's signature "spans" into an answer for each document."""

from collections.abc import Iterator, Sequence

from tfseq.answers.tagger_input import Document
from tfseq.core.errors import printable
from tfseq.formats.conll import Layout, Sentence, relabelled
from tfseq.serving.outputs import Answer, plain
from tfseq.serving.padding import Arrays

# The output that holds each field of a span.
_SPAN_FIELDS = {
    "start": "span_starts",
    "end": "span_ends",
    "text": "span_texts",
    "label": "span_labels",
    "probability": "span_probabilities",
}


def document_answers(documents: Sequence[Document], arrays: Arrays) -> Iterator[Answer]:
    """Yields what --jsonl prints for each document of a batch."""
    for row, document in enumerate(documents):
        answer: Answer = {}
        if document.file is not None:
            answer["file"] = document.file
        answer["text"] = plain(document.text)
        for name in ("tokens", "tags", "probabilities"):
            answer[name] = plain(arrays[name][row, : arrays["length"][row]])

        count = arrays["span_count"][row]
        columns = [plain(arrays[name][row, :count]) for name in _SPAN_FIELDS.values()]
        spans = zip(*columns, strict=True)
        answer["spans"] = [dict(zip(_SPAN_FIELDS, span, strict=True)) for span in spans]
        answer["sentence_lengths"] = [n for n in arrays["sentence_lengths"][row].tolist() if n]
        yield answer


def document_columns(answer: Answer, with_probabilities: bool) -> bytes:
    """Returns a file's name as a comment, then a line per token and a blank one per sentence."""
    lines = [f"# file = {printable(answer['file'])}".encode(errors="replace")]
    start = 0
    for length in answer["sentence_lengths"] or [0]:
        part = slice(start, start + length)
        sentence = Sentence([], [], [token.encode() for token in answer["tokens"][part]], [])
        tags = [tag.encode() for tag in answer["tags"][part]]
        probabilities = answer["probabilities"][part] if with_probabilities else None
        lines += relabelled(sentence, Layout(), tags, probabilities)
        start += length
    return b"\n".join(lines)
