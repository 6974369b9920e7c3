"""One label per token."""

import dataclasses
import functools
import logging
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.data.dataset import Dataset
from tfseq.errors import show
from tfseq.formats.conll import Sentence, check_tokens, read_sentences, relabelled
from tfseq.formats.conll_layout import ColumnOptions, Format, input_layout
from tfseq.formats.files import STDIN
from tfseq.formats.text import read_lines
from tfseq.layers.crf import CRF
from tfseq.network.calls import Caller, Outputs
from tfseq.sources.tagged import TaggedText
from tfseq.sources.tokens import encode_tokens
from tfseq.structs import Batch, Tensor
from tfseq.tasks.base import TASKS, Metrics, Scorer, Task
from tfseq.tasks.batching import in_batches
from tfseq.tasks.class_scores import Confusions
from tfseq.tasks.span_scores import SpanScores, marks_spans
from tfseq.tracing import traced

log = logging.getLogger(__name__)

_SPAN_METRICS = ("span_f1", "span_precision", "span_recall")


@dataclasses.dataclass(frozen=True)
class TaggerOptions:
    """The flags of `tfseq-predict`."""

    format: Format | None = None
    probabilities: bool = False


class TagScorer(Scorer):
    """Accuracy on unknown words, macro-F1 and span scores, with the confusions of the labels."""

    def __init__(self, labels: list[str], unseen: list[str], unknown_id: int) -> None:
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


@TASKS.register("tagger")
class Tagger(Task):
    """Predicts "classes" [B, T] from "data" [B, T] and "bytes" [B, T, L]."""

    metrics: ClassVar = {
        **dict.fromkeys([*_SPAN_METRICS, "accuracy", "unknown_accuracy", "macro_f1"], True),
        **Task.metrics,
    }
    predict_options = TaggerOptions
    reports = True
    source: TaggedText

    @property
    def labels(self) -> list[str]:
        return [symbol.decode() for symbol in self.vocabularies["classes"].symbols]

    def lacking_metrics(self) -> dict[str, str]:
        reason = "needs labels such as B-PER, I-PER and O"
        return {} if marks_spans(self.labels) else dict.fromkeys(_SPAN_METRICS, reason)

    def notes(self) -> Iterator[str]:
        others = [x for x in self.labels if x != "O" and not marks_spans(["B", x])]
        if others and sum(label[:2] in ("B-", "I-") for label in self.labels) > len(others):
            yield f"there are no span scores, since these labels are not BIO: {show(others)}"

    def summarize(self, sums: dict[str, Any]) -> Metrics:
        metrics = super().summarize(sums)
        return {**metrics, "accuracy": 1 - metrics["error"]}

    def details(self, batch: Batch, done: Caller) -> dict[str, Tensor]:
        return {"tags": self._decode(done.whole, batch.lengths["data"], False)[0]}

    def scorer(self, dataset: Dataset) -> Scorer:
        unknown_id = self.vocabularies["data"].unknown_id  # type: ignore[attr-defined]
        return TagScorer(self.labels, list(dataset.unseen_labels), unknown_id)

    def predict(self, options: TaggerOptions, path: Path, batch_size: int) -> Iterator[bytes]:
        source, known = self.source, self.vocabularies["classes"].symbols
        trained = getattr(self.vocabularies["classes"], "layout", None)
        typed = path == STDIN and sys.stdin.isatty()  # Detection would wait for more lines.
        columns = ColumnOptions(
            options.format or ("text" if typed else None), source.word_column, source.label_column
        )
        layout, lines = input_layout(
            read_lines(path, source.encoding), path, columns, trained, known
        )
        log.info("input: read as %s%s", layout, "" if options.format else "; --format overrides it")

        def run(sentences: list[Sentence]) -> Iterator[list[bytes]]:
            width = max(len(sentence.words) for sentence in sentences)
            tokens = [s.words + [b""] * (width - len(s.words)) for s in sentences]
            found = self._functions["tokens"](tf.constant(tokens, tf.string))
            rows = zip(
                sentences, found["tags"].numpy(), found["probabilities"].numpy(), strict=True
            )
            for sentence, tags, shares in rows:
                yield relabelled(sentence, layout, tags, shares if options.probabilities else None)

        sentences = read_sentences(lines, path, layout)
        for tagged in in_batches(run, sentences, batch_size, lambda s: 16 * len(s.words)):
            yield b"\n".join(tagged)

    def checked_text(self, text: bytes, place: str) -> bytes:
        return check_tokens(text, place)

    def unpadded(self, row: dict[str, Any]) -> dict[str, Any]:
        return {**row, **{name: row[name][: row["length"]] for name in ("tags", "probabilities")}}

    def signatures(self) -> dict[str, Any]:
        return self._functions

    def example_requests(self) -> dict[str, dict[str, np.ndarray]]:
        words = self.vocabularies["data"].symbols
        text = [b"This is the end .", b"", b" ".join(words[2:30]), "né".encode() * 20]
        tokens = [[b"100 000", b"miles", b""], [b"a", b"b", b"c"]]
        return {
            "serving_default": {"text": np.array(text, object)},
            "tokens": {"tokens": np.array(tokens, object)},
        }

    def _decode(self, out: Outputs, lengths: Tensor, shares: bool) -> tuple[Tensor, Tensor | None]:
        """Returns the labels [B, T], and with `shares` each one's marginal probability."""
        name, known = self.network.main_loss, len(self.vocabularies["classes"])
        layer, logits = self.network.by_name[name], out.logits[name]
        logits = tf.where(tf.range(logits.shape[-1]) < known, logits, -1e30)
        mask = tf.sequence_mask(lengths, tf.shape(logits)[1])
        chain = isinstance(layer, CRF)
        ids = layer.best_path(logits, mask) if chain else tf.argmax(logits, 2, tf.int32)
        if not shares:
            return ids, None
        marginals = layer.marginals(logits, mask) if chain else tf.nn.softmax(logits)
        return ids, tf.gather(marginals, ids, batch_dims=2)

    def _tag_tokens(self, tokens: Tensor) -> dict[str, Tensor]:
        """Takes [B, T], padded with "". Returns `tags` and `probabilities` [B, T], and `length`."""
        tokens = tf.pad(tokens, [[0, 0], [0, 1]], constant_values="")  # So that T is never 0.
        steps = tf.range(tf.shape(tokens)[1])
        lengths = tf.reduce_max(tf.where(tokens != "", steps + 1, 0), 1)
        values = encode_tokens(self.vocabularies["data"], tokens)  # type: ignore[arg-type]
        batch = Batch(values, dict.fromkeys(values, lengths), tf.zeros_like(tokens, tf.bool))
        ids, shares = self._decode(self.network.run(batch, {}), lengths, True)
        real, tags = steps < lengths[:, None], tf.gather(self.vocabularies["classes"].symbols, ids)
        return {
            "tags": tf.where(real, tags, "")[:, :-1],
            "probabilities": tf.where(real, shares, 0.0)[:, :-1],
            "length": lengths,
        }

    @functools.cached_property
    def _functions(self) -> dict[str, Any]:
        tokens = tf.TensorSpec([None, None], tf.string, "tokens")
        tag = traced(self._tag_tokens, tokens)

        def tag_text(text: Tensor) -> dict[str, Tensor]:
            return tag(tf.strings.split(text).to_tensor(""))

        text = tf.TensorSpec([None], tf.string, "text")
        return {"serving_default": traced(tag_text, text), "tokens": tag}
