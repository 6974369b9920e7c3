"""One label per token, such as its part of speech or its place in a name."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, show
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.formats.conll import Layout, Sentence, relabelled
from tfseq.formats.texts import input_files
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.preprocess.tokens import TokenPreprocessor
from tfseq.serving.batches import in_batches
from tfseq.serving.groups import Outputs, run_encoded
from tfseq.serving.limits import (
    Faults,
    limited_bytes,
    limited_tokens,
    too_many_tokens,
    too_many_tokens_in,
)
from tfseq.serving.outputs import Answer, blank_padding, known_heads, plain
from tfseq.serving.predictor import TEXT, Predictor, Request, Requests, strings
from tfseq.serving.text_input import Inputs
from tfseq.tasks.base import TASKS, Details, Scorer, Task
from tfseq.tasks.flags import TaggerFlags
from tfseq.tasks.scores import Confusions
from tfseq.tasks.span_offsets import locate_spans
from tfseq.tasks.spans import SpanScores, marks_spans, span_tags
from tfseq.tasks.tagger_input import SentenceInput

_SPAN_METRICS = ("span_f1", "span_precision", "span_recall")
_SIZE_PER_TOKEN = 16  # For `in_batches`: a sentence of over 128 tokens takes several rows.

_TOKENS = tf.TensorSpec([None, None], tf.string, "tokens")  # Padded with empty strings.
_LENGTH = tf.TensorSpec([None], tf.int32, "length")


class TagScorer(Scorer):
    """Accuracy on unknown words, macro-F1 and span scores, with the confusions of the labels."""

    def __init__(self, labels: list[str], unseen: list[str], unknown_id: int | None) -> None:
        self._confusions = Confusions(labels, unseen)
        self._spans = None
        if marks_spans(labels):
            self._spans = SpanScores([*labels, *reversed(unseen)])
        self._unknown_id = unknown_id
        self._unknown_words = 0
        self._unknown_words_right = 0

    def add(self, batch: Batch, details: Details) -> None:
        targets = np.asarray(batch.values["classes"])
        predicted = details["tags"]
        lengths = np.asarray(batch.lengths["classes"])
        mask = np.arange(targets.shape[1]) < lengths[:, None]
        self._confusions.add(targets[mask], predicted[mask])
        if self._unknown_id is not None:
            is_unknown = mask & (np.asarray(batch.values["data"]) == self._unknown_id)
            self._unknown_words += int(is_unknown.sum())
            self._unknown_words_right += int(np.sum(targets[is_unknown] == predicted[is_unknown]))
        if self._spans:
            for row, length in enumerate(lengths):
                self._spans.add(targets[row, :length], predicted[row, :length])

    def metrics(self) -> Metrics:
        metrics = {}
        if self._unknown_words:
            metrics["unknown_accuracy"] = self._unknown_words_right / self._unknown_words
        elif self._unknown_id is not None:
            metrics["unknown_accuracy"] = np.nan
        metrics["macro_f1"] = self._confusions.macro_f1()
        if self._spans:
            metrics |= self._spans.metrics()
        return metrics

    def report(self) -> str:
        if not self._spans:
            return self._confusions.report()
        return f"{self._spans.report()}\n\n{self._confusions.report()}"

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}


class TaggerPredictor(Predictor):
    """Its signatures differ in how they get the tokens, and all give those of `_tag`.

    "tokens" and "counted_tokens" take them as they are. "serving_default" splits a text at its
    spaces. "spans" splits raw text as the training data was split, and also locates the spans.
    """

    flags = TaggerFlags
    preprocessor: TokenPreprocessor

    def make_signatures(self) -> dict[str, Any]:
        tag = traced(self._tag, _TOKENS)

        def from_text(text: Tensor) -> Outputs:
            return tag(self._split("serving_default", text).to_tensor(""))

        def from_counted(tokens: Tensor, length: Tensor) -> Outputs:
            return tag(blank_padding(tokens, length))

        def from_raw_text(text: Tensor) -> Outputs:
            text = _repaired(limited_bytes(text))
            tokens = limited_tokens(self.preprocessor.split_raw(text)).to_tensor("")
            tagged = tag(tokens)
            return {"tokens": tokens, **tagged, **self._locate(text, tokens, tagged["tags"])}

        signatures = {
            "serving_default": traced(from_text, TEXT),
            "spans": traced(from_raw_text, TEXT),
        }
        if len(self.network.objective.terms) > 1:
            signatures["outputs"] = traced(lambda tokens: self._run(tokens, self.decoded), _TOKENS)
        signatures["tokens"] = tag
        signatures["counted_tokens"] = traced(from_counted, _TOKENS, _LENGTH)
        return signatures

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """Every data key has a step per token, so the tokens need not be encoded to count them."""
        lengths = dict.fromkeys(self.network.data, self._tokens(signature, request).row_lengths())
        if self.preprocessor.max_length:  # Then "data" has pieces, in windows that always fit.
            lengths.pop("data", None)
        return lengths

    def faults(self, signature: str, request: Request) -> Faults:
        if "tokens" in request:
            return too_many_tokens(self._tokens(signature, request).row_lengths())
        split = functools.partial(self._split, signature)
        return super().faults(signature, request) | too_many_tokens_in(request["text"], split)

    def example_requests(self) -> Requests:
        many_words = b" ".join(self.vocabularies["data"].symbols[2:30])
        text = strings("This is the end .", "", many_words, "né" * 20)
        tokens = strings("100 000", "miles", "", "a", "b", "c").reshape(2, 3)
        requests = dict.fromkeys(self.signatures, {"tokens": tokens})
        requests["counted_tokens"] = {"tokens": tokens, "length": np.array([1, 3], np.int32)}
        requests["serving_default"] = {"text": text}
        requests["spans"] = {"text": text}
        return requests

    @functools.cached_property
    def text_input(self) -> SentenceInput:
        labels = set(self.vocabularies["classes"].names())
        return SentenceInput(self.preprocessor.input_format, labels, preprocessor=self.preprocessor)

    def read(self, flags: TaggerFlags, path: Path) -> Inputs:
        """Each input is a sentence, with the layout in which it is to be written back."""
        if flags.format == "text" and flags.column is not None:
            raise ConfigError("--column", "needs columns; remove it, or remove --format")
        for file in input_files(path):
            for place, layout, sentence in self.text_input.sentences(flags, file):
                is_only_comments = layout.width and not layout.records and not sentence.words
                if not (flags.jsonl and is_only_comments):
                    yield place, (layout, sentence)

    def predict(
        self, flags: TaggerFlags, inputs: Iterable[tuple[Layout, Sentence]], batch_size: int
    ) -> Iterator[Answer]:
        def run(batch: list[tuple[Layout, Sentence]]) -> Iterator[Answer]:
            sentences = [sentence.words for _, sentence in batch]
            if not flags.jsonl:
                return self._answers(sentences)
            return self._with_spans([_text_of(*pair) for pair in batch], sentences)

        return in_batches(run, inputs, batch_size, lambda pair: _size(pair[1].words))

    def line(self, flags: TaggerFlags, value: tuple[Layout, Sentence], answer: Answer) -> bytes:
        layout, sentence = value
        tags = [tag.encode() for tag in answer["tags"]]
        probabilities = answer["probabilities"] if flags.probabilities else None
        return b"\n".join(relabelled(sentence, layout, tags, probabilities))

    def answers(self, flags: TaggerFlags, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        sentences = (self.text_input.tokens_of(item, place) for place, item in inputs)
        return in_batches(self._answers, sentences, batch_size, _size)

    def spans(self, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """Yields what --jsonl prints for raw texts, for `Run.spans`."""

        def split_texts() -> Iterator[tuple[bytes, list[bytes]]]:
            for place, item in inputs:
                text = self.text_input.checked(self.text_input.text_of(item, place), place)
                yield text, self.text_input.split(text, place, is_raw=True)

        def run(batch: list[tuple[bytes, list[bytes]]]) -> Iterator[Answer]:
            return self._with_spans(*zip(*batch, strict=True))

        return in_batches(run, split_texts(), batch_size, lambda pair: _size(pair[1]))

    def _answers(self, sentences: Sequence[list[bytes]]) -> Iterator[Answer]:
        return self.rows(self.call("tokens", {"tokens": _padded(sentences)}))

    def _with_spans(
        self, texts: Sequence[bytes], sentences: Sequence[list[bytes]]
    ) -> Iterator[Answer]:
        """Yields each text with its tokens, their tags and probabilities, and its spans."""
        tokens = _padded(sentences)
        tagged = self.call("tokens", {"tokens": tokens})
        located = self._locate(tf.constant(texts), tokens, tagged["tags"])
        spans = {name: plain(x.numpy()) for name, x in located.items()}
        for row, answer in enumerate(self.rows(tagged)):
            del answer["length"]
            answer = {"text": plain(texts[row]), "tokens": plain(sentences[row]), **answer}
            answer["spans"] = [
                {
                    "start": spans["span_starts"][row][number],
                    "end": spans["span_ends"][row][number],
                    "text": spans["span_texts"][row][number],
                    "label": spans["span_labels"][row][number],
                }
                for number in range(spans["span_count"][row])
            ]
            yield answer

    @functools.cached_property
    def _locate(self) -> Any:
        """The function from texts [B], and their tokens and tags [B, T], to their spans."""
        labels = self.vocabularies["classes"]

        def locate(texts: Tensor, tokens: Tensor, tags: Tensor) -> Outputs:
            lengths = _lengths(tokens)
            ids = labels.table.lookup(_ragged(tags, lengths).values)
            return locate_spans(texts, _ragged(tokens, lengths), ids, labels.names())

        return traced(locate, TEXT, _TOKENS, tf.TensorSpec([None, None], tf.string))

    def _split(self, signature: str, text: Tensor) -> tf.RaggedTensor:
        if signature == "spans":
            return self.preprocessor.split_raw(_repaired(text))
        return self.preprocessor.split(text)

    def _tokens(self, signature: str, request: Request) -> tf.RaggedTensor:
        if "text" in request:
            return self._split(signature, request["text"])
        lengths = _lengths(request["tokens"])
        if "length" in request:
            lengths = tf.clip_by_value(request["length"], 0, lengths)
        return _ragged(request["tokens"], lengths)

    def _run(self, tokens: Tensor, decode: Callable[[dict[str, Head]], Outputs]) -> Outputs:
        """Takes [B, T]. Outputs with a time axis have T steps too, but at least one."""
        sentences = limited_tokens(_ragged(tokens, _lengths(tokens)))
        encoded = self.preprocessor.encode_sentences(sentences)
        steps = tf.maximum(tf.shape(tokens)[1], 1)
        return run_encoded(lambda x: decode(self.heads(x)), encoded, self.preprocessor, steps)

    def _tag(self, tokens: Tensor) -> Outputs:
        """Returns `tags` and their `probabilities` [B, T], and `length` [B]."""
        main = self.network.objective.main
        outputs = self._run(tokens, lambda heads: self.decoded({main: heads[main]}))
        steps = tf.shape(tokens)[1]
        return {
            "tags": outputs["labels"][:, :steps],
            "probabilities": outputs["probabilities"][:, :steps],
            "length": outputs["length"],
        }


def _size(tokens: list[bytes]) -> int:
    return _SIZE_PER_TOKEN * len(tokens)


def _text_of(layout: Layout, sentence: Sentence) -> bytes:
    """Columns of tokens have no raw text, so their spans refer to the joined tokens."""
    if layout.width:
        return b" ".join(sentence.words)
    return sentence.lines[0]


def _padded(sentences: Sequence[list[bytes]]) -> Tensor:
    width = max(map(len, sentences))
    return tf.constant([words + [b""] * (width - len(words)) for words in sentences], tf.string)


def _repaired(text: Tensor) -> Tensor:
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")


def _lengths(tokens: Tensor) -> Tensor:
    """Returns where each row of [B, T] ends, after its last token that is not empty."""
    ends = tf.where(tokens != "", tf.range(tf.shape(tokens)[1]) + 1, 0)
    return tf.reduce_max(tf.pad(ends, [[0, 0], [0, 1]]), axis=1)


def _ragged(padded: Tensor, lengths: Tensor) -> tf.RaggedTensor:
    values = tf.boolean_mask(padded, tf.sequence_mask(lengths, tf.shape(padded)[1]))
    return tf.RaggedTensor.from_row_lengths(values, tf.cast(lengths, tf.int64), validate=False)


@TASKS.register("tagger")
class Tagger(Task):
    """Predicts "classes" [B, T] from "data" [B, T] and "bytes" [B, T, L]."""

    metrics = dict.fromkeys([*_SPAN_METRICS, "accuracy", "unknown_accuracy", "macro_f1"], True)
    predictor_class = TaggerPredictor
    reports = True

    def lacking_metrics(self) -> dict[str, str]:
        lacking = {}
        if not marks_spans(self.vocabularies["classes"].names()):
            lacking = dict.fromkeys(_SPAN_METRICS, "needs labels such as B-PER, I-PER and O")
        if self.vocabularies["data"].unit != "word":
            lacking["unknown_accuracy"] = "needs a vocabulary of words"
        return lacking

    def notes(self) -> Iterator[str]:
        labels = self.vocabularies["classes"].names()
        others = [label for label, tag in zip(labels, span_tags(labels), strict=True) if not tag]
        num_bio = sum(label.startswith(("B-", "I-")) for label in labels)
        if others and num_bio > len(others):
            yield f"there are no span scores, since these labels are not BIO: {show(others)}"

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        heads = known_heads(self.network, self.vocabularies, run)
        return {"tags": self.loss.decode(heads[self.network.objective.main])["ids"]}

    def scorer(self, dataset: Dataset) -> Scorer:
        words = self.vocabularies["data"]
        unknown_id = words.unknown_id if words.unit == "word" else None
        labels = self.vocabularies["classes"].names()
        return TagScorer(labels, list(dataset.unseen_labels), unknown_id)
