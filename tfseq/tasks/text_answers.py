"""Predicts one answer per text, or per pair of texts."""

import re
from collections.abc import Callable, Iterable, Iterator
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, show
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.structs import Tensor
from tfseq.formats.detect.header import NUMBER
from tfseq.formats.labelled import PAIR_MARK, joined_pair
from tfseq.formats.table import Role
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.formats.texts import TextOptions, read_pairs
from tfseq.losses.base import Head
from tfseq.tasks.limits import group_steps, in_groups, limited_bytes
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

Results = dict[str, Tensor]

SENTENCE = "sentence"  # The layer whose output is a text's vector.

_PAIR = tf.TensorSpec([None], tf.string, "text_pair")


class Encoded(NamedTuple):
    """Texts on their way into the network."""

    ids: Tensor  # Ragged [B, (T)].
    beside: Results  # The "text" for n-grams, or where the "second" of a pair starts.
    notes: Results  # Further outputs of each signature.


class WholeTextPredictor(Predictor):
    """Subclasses define `functions`, which take Encoded texts, and what the command prints."""

    def functions(self) -> dict[str, tuple[Callable[..., Results], list[tf.TensorSpec]]]:
        """Returns each signature's function, with the inputs that it takes after the text."""
        raise NotImplementedError

    def asked(self, flags: Any) -> tuple[str, list[Tensor]]:
        """Returns the signature that `flags` ask for, with its inputs after the text."""
        return "serving_default", []

    def shown(self, flags: Any, row: Answer) -> tuple[Answer, bytes]:
        """Returns what --jsonl prints for a row of that signature, and the plain line."""
        raise NotImplementedError

    @property
    def takes_pairs(self) -> bool:
        return self.reading.get("pair_column") is not None

    def make_signatures(self) -> dict[str, Any]:
        def of_texts(function: Callable[..., Results], inputs: list[tf.TensorSpec]) -> Any:
            def run(text: Tensor, *others: Tensor) -> Results:
                if self.takes_pairs:
                    text, others = _joined(text, others[0]), others[1:]
                encoded = self._encoded(text)
                return function(encoded, *others) | encoded.notes

            named = [Parameter(x.name, Parameter.POSITIONAL_OR_KEYWORD) for x in inputs]
            run.__signature__ = Signature(named)  # type: ignore[attr-defined]
            return traced(run, *inputs)

        found, objective = self.functions(), self.network.objective
        if objective.terms.keys() - self.decisions.starting_weights(objective.main).keys():
            found["outputs"] = lambda text: self.run(text, self.decoded), []
        if (field := self.network.fields.get(SENTENCE)) and not field.time:
            found["vectors"] = self._vectors, []
            if self._is_untrained:
                found = dict.fromkeys(["serving_default", "vectors"], found["vectors"])
        texts = [TEXT, _PAIR] if self.takes_pairs else [TEXT]
        return {name: of_texts(f, texts + specs) for name, (f, specs) in found.items()}

    def predict(self, flags: Any, path: Path, batch_size: int) -> Iterator[bytes]:
        if self._is_untrained and not flags.vectors:
            fix = "add --vectors for its sentence vectors, or train it"
            raise ConfigError("model", f"has no head that was trained; {fix}")
        if flags.vectors and getattr(flags, "top_k", None):
            raise ConfigError("--top_k", "does not go with --vectors; remove one")
        name, more = ("vectors", []) if flags.vectors else self.asked(flags)
        for row in self._rows(name, self.texts(flags, path), batch_size, *more):
            if flags.vectors:
                answer, line = row, b" ".join(b"%.7g" % x for x in row["vector"])
            else:
                answer, line = self.shown(flags, row)
            yield (
                json_line(answer | {k: row[k] for k in row.keys() & {"cut"}})
                if flags.jsonl
                else line
            )

    def answers(self, inputs: Iterable[tuple[str, Any]], batch_size: int) -> Iterator[Answer]:
        return self._rows("serving_default", self.given_texts(inputs), batch_size)

    def vectors(self, inputs: Iterable[tuple[str, Any]], batch_size: int) -> np.ndarray:
        rows = self._rows("vectors", self.given_texts(inputs), batch_size)
        found = np.array([np.float32(row["vector"]) for row in rows], np.float32)
        return found.reshape(-1, self.network.fields[SENTENCE].width)

    def _rows(
        self, name: str, texts: Iterable[bytes], size: int, *more: Tensor
    ) -> Iterator[Answer]:
        if name not in self.signatures:
            problem = f"needs a layer called {SENTENCE!r} with one vector per text"
            raise ConfigError("--vectors", f"{problem}; a pretrained encoder has one")

        def run(texts: list[bytes]) -> Iterator[Answer]:
            return self.rows(self.signatures[name](*self.request(texts), *more))

        cut = 0
        for number, row in enumerate(in_batches(run, texts, size, len), 1):
            if row.get("cut") and (cut := cut + 1) == 1:
                problem = f"input {number:,} is cut to {self._limit} pieces"
                log.warning(f"{problem}, and loses {row['cut']:,} at its {self._cut_side}")
            yield row
        if cut > 1:
            log.warning(f"{cut:,} inputs were cut in all; `cut` in each answer says by how much")

    @property
    def _is_untrained(self) -> bool:
        return bool(self.vocabularies["classes"].columns.get("untrained"))

    @property
    def _limit(self) -> int:
        limits = self.vocabularies["data"].max_length, self.reading.get("max_length")
        return min(filter(None, limits))

    @property
    def _cut_side(self) -> str:
        pieces: Any = self.vocabularies["data"]
        return "start" if pieces.truncation_side == "left" else "end"

    def steps(self, signature: str, inputs: dict[str, Tensor], key: str) -> Tensor | None:
        if key != "data" or self.vocabularies["data"].max_length:  # Then it cuts the text.
            return None
        text = _joined(inputs["text"], inputs["text_pair"]) if self.takes_pairs else inputs["text"]
        return self._encoded(text).ids.row_lengths()

    def example_requests(self) -> Requests:
        words = self.vocabularies["data"].symbols
        request = {"text": strings("Is this the end?", "", b" ".join(words[:40]), "né")}
        request |= {"text_pair": strings("It is.", "", "a", "né")} if self.takes_pairs else {}
        top_k = {**request, "k": np.full(4, 2, "i4")}
        return {name: top_k if name == "top_k" else request for name in self.signatures}

    def request(self, texts: list[bytes]) -> list[Tensor]:
        if not self.takes_pairs:
            return super().request(texts)
        pairs = (text.split(f" {PAIR_MARK} ".encode()) for text in texts)
        return [tf.constant(side) for side in zip(*pairs, strict=True)]

    def texts(self, flags: Any, path: Path) -> Iterator[bytes]:
        if not self.takes_pairs:
            if flags.pair_column is not None:
                raise ConfigError("--pair_column", "needs a model of pairs; remove it")
            return super().texts(flags, path)
        if flags.format not in (None, "table"):
            raise ConfigError("--format", "must be 'table' for a model of pairs; remove it")
        trained = self._pair_names() if flags.pair_column is None else ()
        second = Role("--pair_column", column_of(flags.pair_column), "text_pair", trained)
        reading = self.reading["encoding"], self.reading["separator"]
        found = read_pairs(path, TextOptions("table", self.role(flags.column), *reading), second)
        return (self.checked_text(text.encode(), place) for place, text in found)

    def text_of(self, given: Any, place: str) -> bytes:
        """A pair is a list of two texts, or a record that has both."""
        if not self.takes_pairs:
            return super().text_of(given, place)
        pair, names = given, [*self._pair_names(), "text_pair"]
        if isinstance(given, dict):
            lower = {str(key).lower(): key for key in given}
            key = next((lower[x.lower()] for x in names if x.lower() in lower), None)
            rest = {name: cell for name, cell in given.items() if name != key}
            if key is not None:
                pair = [rest, given[key]]
            elif not any(re.fullmatch(NUMBER, str(name)) for name in given):  # None is a label.
                pair = list(given.values())
        if not isinstance(pair, list) or len(pair) != 2:
            fix = f"give two texts, or a record with {names[0]!r}"
            raise DataError(place, f"{show(given)} is no pair; {fix}")
        first, second = (Predictor.text_of(self, "" if x is None else x, place) for x in pair)
        return joined_pair(first.decode(), second.decode()).encode()

    def run(self, text: Encoded, decode: Callable[[dict[str, Head]], Any]) -> Results:
        return self._run(text, lambda *batch: decode(self.heads(*batch)))

    def _vectors(self, text: Encoded) -> Results:
        def vectors(*batch: Any) -> Results:
            return {"vector": tf.cast(self.passed(*batch).whole.values[SENTENCE], tf.float32)}

        return self._run(text, vectors)

    def _encoded(self, text: Tensor) -> Encoded:
        text, words = limited_bytes(text, MAX_LINE_BYTES), self.vocabularies["data"]
        if not words.max_length:
            return Encoded(
                words.encode(text), {"text": text} if "ngrams" in self.vocabularies else {}, {}
            )
        ids, second, cut = words.framed(text, self.takes_pairs, self._limit)  # type: ignore[attr-defined]
        return Encoded(ids, {"second": second} if self.takes_pairs else {}, {"cut": cut})

    def _run(self, text: Encoded, compute: Callable[[Results, Results], Results]) -> Results:
        def run(ids: Tensor, lengths: Tensor, beside: Any = ()) -> Results:
            ids = ids[:, : tf.maximum(tf.shape(ids)[1] - 1, 1)]  # Its last step is padding.
            values, sizes = {"data": ids}, {"data": lengths}
            if "second" in beside:
                later = tf.range(tf.shape(ids)[1]) >= beside["second"][:, None]
                values["segments"], sizes["segments"] = tf.cast(later, tf.int32), lengths
            if "text" in beside:
                ngrams, weights = self.vocabularies["ngrams"].features(beside["text"])  # type: ignore[attr-defined]
                values.update(ngrams=ngrams.to_tensor(), ngram_values=weights.to_tensor())
                counts = tf.cast(ngrams.row_lengths(), tf.int32)
                sizes.update(ngrams=counts, ngram_values=counts)
            return compute(values, sizes)

        return in_groups(run, text.ids, None, text.beside, group_steps(self.vocabularies["data"]))

    def blended(self, heads: dict[str, Head]) -> Tensor:
        """Returns the calibrated logits [B, C]."""
        logits = {name: head.logits for name, head in heads.items()}
        return self.decisions.blended(logits, self.network.objective.main)

    def _pair_names(self) -> list[str]:
        return self.vocabularies["classes"].columns.get("pair", [])


def _joined(*texts: Tensor) -> Tensor:
    clean = [tf.strings.regex_replace(x, PAIR_MARK, " ") for x in texts]
    return tf.strings.join(clean, f" {PAIR_MARK} ")
