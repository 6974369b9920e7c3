"""One label per token."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.compat import traced
from tfseq.data.dataset import Dataset
from tfseq.errors import show
from tfseq.formats.conll import Sentence, check_tokens, read_sentences, relabelled
from tfseq.formats.conll_layout import ColumnOptions, input_layout
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.logs import log
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.structs import Batch, Metrics, Tensor
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.flags import TaggerFlags
from tfseq.tasks.predictor import TEXT, Predictor, Requests, in_batches, strings
from tfseq.tasks.scores import Confusions, SpanScores, marks_spans
from tfseq.vocab.words import encode_tokens

_SPAN_METRICS = ("span_f1", "span_precision", "span_recall")


class TagScorer(Scorer):
    """Accuracy on unknown words, macro-F1 and span scores, with the confusions of the labels."""

    def __init__(self, labels: list[str], unseen: list[str], unknown_id: int | None) -> None:
        self._confusions, self._unknown_id = Confusions(labels, unseen), unknown_id
        self._spans = SpanScores([*labels, *reversed(unseen)]) if marks_spans(labels) else None
        self._unknown = self._unknown_right = 0

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        targets, found = np.asarray(batch.values["classes"]), details["tags"]
        lengths = np.asarray(batch.lengths["data"])
        real = np.arange(targets.shape[1]) < lengths[:, None]
        self._confusions.add(targets[real], found[real])
        unknown = real & (np.asarray(batch.values["data"]) == self._unknown_id)
        self._unknown += int(unknown.sum())
        self._unknown_right += int(np.sum(targets[unknown] == found[unknown]))
        if self._spans:
            for row, length in enumerate(lengths):
                self._spans.add(targets[row, :length], found[row, :length])

    def metrics(self) -> Metrics:
        return {
            "unknown_accuracy": self._unknown_right / self._unknown if self._unknown else np.nan,
            "macro_f1": self._confusions.macro_f1(),
            **(self._spans.metrics() if self._spans else {}),
        }

    def report(self) -> str:
        return (f"{self._spans.report()}\n\n" if self._spans else "") + self._confusions.report()

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}


class TaggerPredictor(Predictor):
    flags = TaggerFlags

    def predict(self, flags: TaggerFlags, path: Path, batch_size: int) -> Iterator[bytes]:
        reading, known = self.reading, self.vocabularies["classes"].symbols
        trained = getattr(self.vocabularies["classes"], "layout", None)
        typed = path == STDIN and sys.stdin.isatty()  # Detection would wait for more lines.
        kind = flags.format or ("text" if typed else None)
        columns = ColumnOptions(kind, reading.get("word_column"), reading.get("label_column"))
        lines = read_lines(path, reading.get("encoding", "utf-8"))
        layout, lines = input_layout(lines, path, columns, trained, known)
        log.info("input: read as %s%s", layout, "" if flags.format else "; --format overrides it")

        def run(sentences: list[Sentence]) -> Iterator[list[bytes]]:
            width = max(len(sentence.words) for sentence in sentences)
            tokens = [s.words + [b""] * (width - len(s.words)) for s in sentences]
            found = self.signatures["tokens"](tf.constant(tokens, tf.string))
            tagged = found["tags"].numpy(), found["probabilities"].numpy()
            rows = zip(sentences, *tagged, strict=True)
            for sentence, tags, shares in rows:
                yield relabelled(sentence, layout, tags, shares if flags.probabilities else None)

        sentences = read_sentences(lines, path, layout)
        for tagged in in_batches(run, sentences, batch_size, lambda s: 16 * len(s.words)):
            yield b"\n".join(tagged)

    def checked_text(self, text: bytes, place: str) -> bytes:
        return check_tokens(text, place)

    def make_signatures(self) -> dict[str, Any]:
        tokens = tf.TensorSpec([None, None], tf.string, "tokens")
        tag = traced(self._tag, tokens)
        split = traced(lambda text: tag(tf.strings.split(text).to_tensor("")), TEXT)
        found = {"serving_default": split}
        if len(self.network.objective.terms) > 1:
            found["outputs"] = traced(lambda tokens: self.decoded(self._heads(tokens)), tokens)
        return {**found, "tokens": tag}

    def example_requests(self) -> Requests:
        words = self.vocabularies["data"].symbols
        text = strings("This is the end .", "", b" ".join(words[2:30]), "né" * 20)
        tokens = strings("100 000", "miles", "", "a", "b", "c").reshape(2, 3)
        requests = dict.fromkeys(self.signatures, {"tokens": tokens})
        return {**requests, "serving_default": {"text": text}}

    def _heads(self, tokens: Tensor) -> dict[str, Head]:
        """Takes [B, T], padded with "", and adds a step so that T is never 0."""
        tokens = tf.pad(tokens, [[0, 0], [0, 1]], constant_values="")
        lengths = tf.reduce_max(tf.where(tokens != "", tf.range(tf.shape(tokens)[1]) + 1, 0), 1)
        values = encode_tokens(self.vocabularies["data"], tokens)
        return self.heads(values, dict.fromkeys(values, lengths))

    def _tag(self, tokens: Tensor) -> dict[str, Tensor]:
        """Returns `tags` and their `probabilities` [B, T], and `length`."""
        main = self.network.objective.main
        found = self.decoded({main: self._heads(tokens)[main]})
        tags, shares = found["labels"][:, :-1], found["probabilities"][:, :-1]
        return {"tags": tags, "probabilities": shares, "length": found["length"]}


@TASKS.register("tagger")
class Tagger(Task):
    """Predicts "classes" [B, T] from "data" [B, T] and "bytes" [B, T, L]."""

    metrics = dict.fromkeys([*_SPAN_METRICS, "accuracy", "unknown_accuracy", "macro_f1"], True)
    predictor_class = TaggerPredictor
    reports = True

    def lacking_metrics(self) -> dict[str, str]:
        lacking = () if marks_spans(self.vocabularies["classes"].names()) else _SPAN_METRICS
        return dict.fromkeys(lacking, "needs labels such as B-PER, I-PER and O")

    def notes(self) -> Iterator[str]:
        labels = self.vocabularies["classes"].names()
        others = [x for x in labels if x != "O" and not marks_spans(["B", x])]
        if others and sum(label[:2] in ("B-", "I-") for label in labels) > len(others):
            yield f"there are no span scores, since these labels are not BIO: {show(others)}"

    def details(self, batch: Batch, done: Pass) -> dict[str, Tensor]:
        heads = self.predictor.known_heads(done)
        return {"tags": self.loss.decode(heads[self.network.objective.main])["ids"]}

    def scorer(self, dataset: Dataset) -> Scorer:
        labels, words = self.vocabularies["classes"].names(), self.vocabularies["data"]
        return TagScorer(labels, list(dataset.unseen_labels), words.unknown_id)
