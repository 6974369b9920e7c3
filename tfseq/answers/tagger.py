"""Answers with one label per token, and with the spans of documents."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.answers.flags import TaggerFlags
from tfseq.answers.tagger_input import Document, SentenceInput, check_flags
from tfseq.answers.tagger_output import document_answers, document_columns
from tfseq.formats.conll import relabelled
from tfseq.formats.texts import input_files
from tfseq.serving.answerer import Answerer
from tfseq.serving.batches import in_batches, size_of_text
from tfseq.serving.outputs import Answer
from tfseq.serving.padding import Arrays
from tfseq.serving.text_input import Inputs

_SIZE_PER_TOKEN = 16  # For `in_batches`: a sentence of over 128 tokens takes several rows.
BLOCK_SENTENCES = 512  # Only so many sentences of a long document are padded and tagged at once.
CONDITIONALS = ":conditionals"  # The output of a light export's graph that only a CRF has.

Sentences = list[list[bytes]]  # The tokens of each sentence of one document.


class TaggerAnswerer(Answerer):
    """Asks the signature "tokens". For documents it takes the two steps of "spans" apart."""

    flags = TaggerFlags

    def split_documents(self, texts: list[bytes], keep_whole: bool) -> list[Sentences]:
        """Splits raw texts. With `keep_whole`, it cuts only one that may have too many tokens."""
        raise NotImplementedError

    def ask_spans(self, texts: list[bytes], sentences: list[Sentences]) -> Arrays:
        """Returns the outputs of "spans" for texts that are already split."""
        raise NotImplementedError

    @functools.cached_property
    def text_input(self) -> SentenceInput:
        labels = set(self.vocabularies["classes"].names())
        return SentenceInput(self.preprocessor.input_format, labels, preprocessor=self.preprocessor)

    def read(self, flags: TaggerFlags, path: Path) -> Inputs:
        """Each input is a Document, or a sentence with the layout in which it is written back."""
        check_flags(flags)
        for file in input_files(path):
            if _reads_documents(flags):
                for document in self.text_input.documents(flags, file):
                    yield document.place, document
            else:
                for place, layout, sentence in self.text_input.sentences(flags, file):
                    yield place, (layout, sentence)

    def predict(
        self, flags: TaggerFlags, inputs: Iterable[Any], batch_size: int
    ) -> Iterator[Answer]:
        if _reads_documents(flags):
            return self._annotated(inputs, batch_size, flags.keep_whole)
        sentences = (sentence.words for _, sentence in inputs)
        return in_batches(self._answers, sentences, batch_size, _size)

    def line(self, flags: TaggerFlags, value: Any, answer: Answer) -> bytes:
        if _reads_documents(flags):
            return document_columns(answer, flags.probabilities)
        layout, sentence = value
        tags = [tag.encode() for tag in answer["tags"]]
        probabilities = answer["probabilities"] if flags.probabilities else None
        return b"\n".join(relabelled(sentence, layout, tags, probabilities))

    def answers(self, flags: TaggerFlags, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        check_flags(flags)
        sentences = (self.text_input.tokens_of(item, place) for place, item in inputs)
        return in_batches(self._answers, sentences, batch_size, _size)

    def spans(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields what --jsonl prints for raw texts, for `Run.spans`."""
        documents = (self.text_input.document_of(item, place) for place, item in inputs)
        return self._annotated(documents, batch_size, keep_whole=False)

    def _answers(self, sentences: Sequence[list[bytes]]) -> Iterator[Answer]:
        """Tags one batch of sentences that are already split into tokens."""
        self.readability.add(token for sentence in sentences for token in sentence)
        return self.rows(self.ask("tokens", {"tokens": padded_rows(sentences, object)}))

    def _annotated(
        self, documents: Iterable[Document], batch_size: int, keep_whole: bool
    ) -> Iterator[Answer]:
        """Yields each document with its tokens, their tags and probabilities, and its spans."""

        def run(batch: list[Document]) -> Iterator[Answer]:
            self.readability.add(document.text for document in batch)
            raw_texts = [document.text if document.tokens is None else b"" for document in batch]
            sentences = self.split_documents(raw_texts, keep_whole)
            for row, document in enumerate(batch):
                if document.tokens is not None:
                    sentences[row] = [document.tokens]
                    continue
                for tokens in sentences[row]:
                    self.text_input.check_is_split(tokens, document.place)
            outputs = self.ask_spans([document.text for document in batch], sentences)
            return document_answers(batch, outputs)

        return in_batches(run, documents, batch_size, lambda x: size_of_text(x.text))


def _reads_documents(flags: TaggerFlags) -> bool:
    """Returns whether each input is a Document, whose answer has spans, and not just tags."""
    return flags.jsonl or flags.format == "files"


def _size(tokens: list[bytes]) -> int:
    return _SIZE_PER_TOKEN * len(tokens)


def padded_rows(rows: Sequence[Any], dtype: Any) -> np.ndarray:
    """Stacks B rows to [B, T], with zeros at padding, or for `object` with empty strings."""
    padding = b"" if dtype is object else 0
    array = np.full((len(rows), max(map(len, rows), default=0)), padding, dtype)
    for number, row in enumerate(rows):
        array[number, : len(row)] = row
    return array
