"""One label per token."""

import functools
import itertools
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.formats.conll import (
    ColumnOptions,
    Layout,
    Sentence,
    check_count,
    read_sentences,
    relabelled,
)
from tfseq.formats.detect.header import TEXT as TEXT_NAMES
from tfseq.formats.detect.header import WORD
from tfseq.formats.files import STDIN
from tfseq.formats.table import Role
from tfseq.formats.text import MAX_LINE_BYTES, TextFile
from tfseq.formats.texts import input_files, sentence_column
from tfseq.formats.token_files import open_input, token_list
from tfseq.formats.unicode import UNSPACED
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.flags import TaggerFlags
from tfseq.tasks.limits import (
    Faults,
    group_steps,
    in_groups,
    limited_bytes,
    limited_tokens,
    tokens_of_long_texts,
    too_many_tokens,
)
from tfseq.tasks.predictor import (
    TEXT,
    Answer,
    Predictor,
    Requests,
    column_of,
    in_batches,
    json_line,
    strings,
)
from tfseq.tasks.scores import Confusions
from tfseq.tasks.served_spans import served_spans
from tfseq.tasks.spans import SpanScores, located_spans, marks_spans, span_tags
from tfseq.vocab.splitting import split_text
from tfseq.vocab.tokenizer import Tokenizer

_SPAN_METRICS = ("span_f1", "span_precision", "span_recall")
_LONG_WORD = 8  # In characters of a script without spaces.


class TagScorer(Scorer):
    """Accuracy on unknown words, macro-F1 and span scores, with the confusions of the labels."""

    def __init__(self, labels: list[str], unseen: list[str], unknown_id: int | None) -> None:
        self._confusions, self._unknown_id = Confusions(labels, unseen), unknown_id
        self._spans = SpanScores([*labels, *reversed(unseen)]) if marks_spans(labels) else None
        self._unknown = self._unknown_right = 0

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        targets, found = np.asarray(batch.values["classes"]), details["tags"]
        lengths = np.asarray(batch.lengths["classes"])
        real = np.arange(targets.shape[1]) < lengths[:, None]
        self._confusions.add(targets[real], found[real])
        if self._unknown_id is not None:
            unknown = real & (np.asarray(batch.values["data"]) == self._unknown_id)
            self._unknown += int(unknown.sum())
            self._unknown_right += int(np.sum(targets[unknown] == found[unknown]))
        if self._spans:
            for row, length in enumerate(lengths):
                self._spans.add(targets[row, :length], found[row, :length])

    def metrics(self) -> Metrics:
        share = self._unknown_right / self._unknown if self._unknown else np.nan
        return {
            **({} if self._unknown_id is None else {"unknown_accuracy": share}),
            "macro_f1": self._confusions.macro_f1(),
            **(self._spans.metrics() if self._spans else {}),
        }

    def report(self) -> str:
        return (f"{self._spans.report()}\n\n" if self._spans else "") + self._confusions.report()

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}


class TaggerPredictor(Predictor):
    flags = TaggerFlags
    text_names = f"{WORD}|{TEXT_NAMES}"
    takes_tokens = True

    def predict(self, flags: TaggerFlags, path: Path, batch_size: int) -> Iterator[bytes]:
        if flags.format == "text" and flags.column is not None:
            raise ConfigError("--column", "needs columns; remove it, or remove --format")

        def written(layout: Layout, sentence: Sentence, answer: Answer) -> bytes | None:
            if not flags.jsonl:
                shares = answer["probabilities"] if flags.probabilities else None
                tags = [tag.encode() for tag in answer["tags"]]
                return b"\n".join(relabelled(sentence, layout, tags, shares))
            if layout.width and not layout.records and not sentence.words:
                return None
            text = (b" ".join(sentence.words) if layout.width else sentence.lines[0]).decode()
            return json_line(self._with_spans(text, sentence.words, answer))

        def run(found: list[tuple[Layout, Sentence]]) -> Iterator[bytes | None]:
            answers = self._answers([sentence.words for _, sentence in found])
            return (written(*pair, answer) for pair, answer in zip(found, answers, strict=True))

        sentences = (x for file in input_files(path) for x in self._sentences(flags, file))
        found = in_batches(run, sentences, batch_size, lambda x: 16 * len(x[1].words))
        return (line for line in found if line is not None)

    def answers(self, inputs: Iterable[tuple[str, Any]], batch_size: int) -> Iterator[Answer]:
        def tokens(place: str, given: Any) -> list[bytes]:
            for key, cell in given.items() if isinstance(given, dict) else ():
                if re.fullmatch(WORD, str(key)) and isinstance(cell, list):
                    return tokens(place, cell)  # A record's tokens win over its text.
            if isinstance(cell := self.cells_of(given, place)[0], list):
                return check_count(token_list(cell, place, "it"), place)
            return self._split(self.checked_text(self.text_of(cell, place), place), place)

        sentences = itertools.starmap(tokens, inputs)
        return in_batches(self._answers, sentences, batch_size, lambda x: 16 * len(x))

    def spans(self, inputs: Iterable[tuple[str, Any]], batch_size: int) -> Iterator[Answer]:
        """Yields what --jsonl prints for raw texts."""

        def run(found: list[tuple[bytes, list[bytes]]]) -> Iterator[Answer]:
            texts, tokens = zip(*found, strict=True)
            return map(self._with_spans, map(bytes.decode, texts), tokens, self._answers([*tokens]))

        texts = ((self.checked_text(self.text_of(x, place), place), place) for place, x in inputs)
        split = ((text, self._split(text, place, raw=True)) for text, place in texts)
        return in_batches(run, split, batch_size, lambda x: 16 * len(x[1]))

    def cells_of(self, given: Any, place: str) -> list[Any]:
        """Training also takes ("We go", "PRON VERB"), which must not pass for two tokens."""
        for token in given if isinstance(given, list) else ():
            parts = token.split() if isinstance(token, str) else []
            if len(parts) > 1 and self._labels.issuperset(parts):
                raise DataError(place, f"holds the labels {show(token)}; give the sentence alone")
        return super().cells_of(given, place)

    @functools.cached_property
    def _labels(self) -> set[str]:
        return set(self.vocabularies["classes"].names())

    def _with_spans(self, text: str, words: list[bytes], answer: Answer) -> Answer:
        tokens = [word.decode() for word in words]
        spans = located_spans(text, tokens, answer["tags"], self._span_tags)
        del answer["length"]
        return {"text": text, "tokens": tokens, **answer, "spans": spans}

    def _sentences(self, flags: TaggerFlags, path: Path) -> Iterator[tuple[Layout, Sentence]]:
        reading, labels = self.reading, self.vocabularies["classes"]
        typed = path == STDIN and sys.stdin.isatty()  # Detection would wait for more lines.
        kind, word = flags.format or ("text" if typed else None), column_of(flags.column)
        file = TextFile(path, reading.get("encoding", "utf-8"), first_line=kind == "text")
        role, texts = Role("--column", word, TEXT_NAMES), None
        if kind in (None, "table"):
            texts = sentence_column(file, role, kind == "table")
        if texts is None:
            trained = getattr(labels, "layout", None) if word is None else None
            word = reading.get("word_column") if word is None else word
            given = ColumnOptions(
                None if kind == "table" else kind, word, reading.get("label_column")
            )
            layout, lines = open_input(file, given, trained, self._labels)
            _check_flags(flags, layout, path)
            log.info("%s: read as %s%s", path, layout, "; --format overrides it" * (not kind))
            if layout.width:
                yield from ((layout, x) for x in read_sentences(lines, path, layout))
                return
            texts = ((f"{path}:{number}", line.decode()) for number, line in enumerate(lines, 1))
        if not flags.jsonl and labels.columns.get("splitting"):
            log.info("tokens are taken as they stand between spaces; --jsonl splits raw text")
        for place, text in texts:
            words = self._split(text.encode(), place, flags.jsonl and not flags.keep_tokens)
            yield Layout(), Sentence([text.encode()], [], words, [])

    def _answers(self, sentences: list[list[bytes]]) -> Iterator[Answer]:
        width = max(map(len, sentences))
        tokens = [words + [b""] * (width - len(words)) for words in sentences]
        return self.rows(self.signatures["tokens"](tf.constant(tokens, tf.string)))

    @functools.cached_property
    def _span_tags(self) -> dict[str, Any]:
        labels = self.vocabularies["classes"].names()
        return dict(zip(labels, span_tags(labels), strict=True)) if marks_spans(labels) else {}

    @functools.cached_property
    def _splitter(self) -> Tokenizer | None:
        """A script without spaces is split into characters if the training data had it so."""
        words = self.vocabularies["data"]
        if not words.tokenizer or words.tokenizer.edition == 1:
            return None
        sizes = [len(word) for word in words.names() if re.match(f"[{UNSPACED}]", word)]
        single = sizes and sizes.count(1) > 0.9 * len(sizes)
        return Tokenizer("ideographs" if single else "whitespace", False, words.tokenizer.edition)

    @functools.cached_property
    def _spaced(self) -> Any:
        """The function that puts spaces between the tokens of raw texts [B]."""
        if rules := self.vocabularies["classes"].columns.get("splitting"):
            return traced(lambda text: split_text(text, rules), TEXT)
        return traced((self._splitter or Tokenizer("whitespace")).separated, TEXT)

    def _split(self, text: bytes, place: str, raw: bool = False) -> list[bytes]:
        if raw:
            text = self._spaced(tf.constant([text])).numpy()[0]
        elif self._splitter and not text.isascii():
            text = self._splitter.separated(text).numpy()
        tokens = text.split()
        if len(tokens) == 1 and not text.isascii():
            self._check_spaced(tokens[0].decode(errors="replace"), place)
        return check_count(tokens, place)

    def _check_spaced(self, token: str, place: str) -> None:
        """A sentence in a script without spaces must not get one tag, as if it were a word."""
        longest = self._longest_unspaced_word
        if longest and len(re.findall(f"[{UNSPACED}]", token)) > max(longest, _LONG_WORD):
            fix = "put spaces between its words, as they are split in the training data"
            raise DataError(place, f"{show(token)} is too long for one token; {fix}")

    @functools.cached_property
    def _longest_unspaced_word(self) -> int:
        words = self.vocabularies["data"].names()
        return max((len(word) for word in words if re.match(f"[{UNSPACED}]", word)), default=0)

    def make_signatures(self) -> dict[str, Any]:
        def from_text(text: Tensor) -> dict[str, Tensor]:
            return tag(tf.strings.split(self._separated("serving_default", text)).to_tensor(""))

        def from_counted(tokens: Tensor, length: Tensor) -> dict[str, Tensor]:
            return tag(tf.where(tf.sequence_mask(length, tf.shape(tokens)[1]), tokens, ""))

        def from_raw_text(text: Tensor) -> dict[str, Tensor]:
            text = _repaired(limited_bytes(text, MAX_LINE_BYTES))
            split = limited_tokens(tf.strings.split(self._spaced(text)))
            labels = self.vocabularies["classes"]
            found = tag(padded := split.to_tensor(""))
            ids = labels.table.lookup(tf.gather_nd(found["tags"], tf.where(padded != "")))
            return {"tokens": padded, **found, **served_spans(text, split, ids, labels.names())}

        tokens = tf.TensorSpec([None, None], tf.string, "tokens")
        tag = traced(self._tag, tokens)
        found = {"serving_default": traced(from_text, TEXT), "spans": traced(from_raw_text, TEXT)}
        if len(self.network.objective.terms) > 1:
            found["outputs"] = traced(lambda tokens: self._run(tokens, self.decoded), tokens)
        counted = traced(from_counted, tokens, tf.TensorSpec([None], tf.int32, "length"))
        return {**found, "tokens": tag, "counted_tokens": counted}

    def _separated(self, signature: str, text: Tensor) -> Tensor:
        """Returns texts [B] with spaces between the tokens that a signature finds in them."""
        if signature == "spans":
            return self._spaced(_repaired(text))
        return self._splitter.separated(text) if self._splitter else text

    def faults(self, signature: str, inputs: dict[str, Tensor]) -> Faults:
        if "tokens" in inputs:
            return too_many_tokens(self._counted(signature, inputs))
        spaced = functools.partial(self._separated, signature)
        return super().faults(signature, inputs) | tokens_of_long_texts(inputs["text"], spaced)

    def steps(self, signature: str, inputs: dict[str, Tensor], key: str) -> Tensor | None:
        slides = self.vocabularies["data"].max_length
        return None if slides else self._counted(signature, inputs)

    def _counted(self, signature: str, inputs: dict[str, Tensor]) -> Tensor:
        if "tokens" in inputs:
            ends = _lengths(inputs["tokens"])
            return tf.minimum(ends, inputs.get("length", ends))
        return tf.strings.split(self._separated(signature, inputs["text"])).row_lengths()

    def example_requests(self) -> Requests:
        words = self.vocabularies["data"].symbols
        text = strings("This is the end .", "", b" ".join(words[2:30]), "né" * 20)
        tokens = strings("100 000", "miles", "", "a", "b", "c").reshape(2, 3)
        requests = dict.fromkeys(self.signatures, {"tokens": tokens})
        requests["counted_tokens"] = {"tokens": tokens, "length": np.array([1, 3], np.int32)}
        return {**requests, "serving_default": {"text": text}, "spans": {"text": text}}

    def _run(self, tokens: Tensor, decode: Callable[[dict[str, Head]], Any]) -> dict[str, Tensor]:
        """Takes [B, T], padded with "". The results have a step more, so that T is never 0."""
        steps, lengths = tf.shape(tokens)[1], _lengths(tokens)
        flat = tf.boolean_mask(tokens, tf.sequence_mask(lengths, steps))
        ragged = tf.RaggedTensor.from_row_lengths(flat, lengths, validate=False)

        def run(tokens: Tensor, lengths: Tensor) -> dict[str, Tensor]:
            return decode(self.heads(*words.sentence_inputs(tokens, lengths)))

        words: Any = self.vocabularies["data"]
        return in_groups(run, limited_tokens(ragged), steps + 1, most=group_steps(words))

    def _tag(self, tokens: Tensor) -> dict[str, Tensor]:
        """Returns `tags` and their `probabilities` [B, T], and `length`."""
        main = self.network.objective.main
        found = self._run(tokens, lambda heads: self.decoded({main: heads[main]}))
        tags, shares = found["labels"][:, :-1], found["probabilities"][:, :-1]
        return {"tags": tags, "probabilities": shares, "length": found["length"]}


def _check_flags(flags: TaggerFlags, layout: Layout, path: Path) -> None:
    """Refuses those that the layout of the input leaves without effect."""
    if flags.column is not None and not layout.width:
        raise DataError(path, "is read as plain text; remove --column, or add --format columns")
    if flags.format is not None and layout.records:
        raise DataError(path, f"holds JSON records, not {flags.format}; remove --format")


def _repaired(text: Tensor) -> Tensor:
    return tf.strings.unicode_transcode(text, "UTF-8", "UTF-8")


def _lengths(tokens: Tensor) -> Tensor:
    """Returns where each row of [B, T] ends, after its last token that is not empty."""
    ends = tf.where(tokens != "", tf.range(tf.shape(tokens)[1]) + 1, 0)
    return tf.reduce_max(tf.pad(ends, [[0, 0], [0, 1]]), 1)


@TASKS.register("tagger")
class Tagger(Task):
    """Predicts "classes" [B, T] from "data" [B, T] and "bytes" [B, T, L]."""

    metrics = dict.fromkeys([*_SPAN_METRICS, "accuracy", "unknown_accuracy", "macro_f1"], True)
    predictor_class = TaggerPredictor
    reports = True

    def lacking_metrics(self) -> dict[str, str]:
        lacking = () if marks_spans(self.vocabularies["classes"].names()) else _SPAN_METRICS
        found = dict.fromkeys(lacking, "needs labels such as B-PER, I-PER and O")
        of_words = self.vocabularies["data"].unit == "word"
        return found | ({} if of_words else {"unknown_accuracy": "needs a vocabulary of words"})

    def notes(self) -> Iterator[str]:
        labels = self.vocabularies["classes"].names()
        others = [x for x, tag in zip(labels, span_tags(labels), strict=True) if not tag]
        if others and sum(label[:2] in ("B-", "I-") for label in labels) > len(others):
            yield f"there are no span scores, since these labels are not BIO: {show(others)}"

    def details(self, batch: Batch, done: Pass) -> dict[str, Tensor]:
        heads = self.predictor.known_heads(done)
        return {"tags": self.loss.decode(heads[self.network.objective.main])["ids"]}

    def scorer(self, dataset: Dataset) -> Scorer:
        labels, words = self.vocabularies["classes"].names(), self.vocabularies["data"]
        unknown = words.unknown_id if words.unit == "word" else None
        return TagScorer(labels, list(dataset.unseen_labels), unknown)
