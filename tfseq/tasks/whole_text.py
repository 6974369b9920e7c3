"""What the tasks share that give one answer per text, or per pair of texts."""

import heapq
import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.compat import traced
from tfseq.data.dataset import Dataset
from tfseq.errors import ConfigError, DataError, show
from tfseq.formats.labelled import PAIR_MARK, joined_pair
from tfseq.formats.table import Role
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.formats.texts import TextOptions, read_pairs
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.structs import Batch, Tensor
from tfseq.tasks.base import Details, Task
from tfseq.tasks.limits import in_groups, limited_bytes
from tfseq.tasks.predictor import TEXT, Predictor, Requests, column_of, strings

Results = dict[str, Tensor]

_PAIR = tf.TensorSpec([None], tf.string, "text_pair")
_FITTED_CELLS = 1 << 22  # Of a larger dev set, every n-th text is taken.
_MISTAKES = 20


class WholeTextPredictor(Predictor):
    """Subclasses define `functions`, which take a pair as one text."""

    def functions(self) -> dict[str, tuple[Callable[..., Results], list[tf.TensorSpec]]]:
        """Returns each signature's function, with the inputs that it takes after the text."""
        raise NotImplementedError

    @property
    def takes_pairs(self) -> bool:
        return self.reading.get("pair_column") is not None

    def make_signatures(self) -> dict[str, Any]:
        def of_pairs(function: Callable[..., Results]) -> Callable[..., Results]:
            def run(text: Tensor, text_pair: Tensor, *others: Tensor) -> Results:
                clean = [tf.strings.regex_replace(x, PAIR_MARK, " ") for x in (text, text_pair)]
                return function(tf.strings.join(clean, f" {PAIR_MARK} "), *others)

            return run

        found, objective = self.functions(), self.network.objective
        if objective.terms.keys() - self.decisions.starting_weights(objective.main).keys():
            found["outputs"] = lambda text: self.run(text, self.decoded), []
        if self.takes_pairs:
            return {k: traced(of_pairs(f), TEXT, _PAIR, *specs) for k, (f, specs) in found.items()}
        return {k: traced(function, TEXT, *specs) for k, (function, specs) in found.items()}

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
            pair = list(rest.values()) if key is None else [rest, given[key]]
        if not isinstance(pair, list) or len(pair) != 2:
            fix = f"give two texts, or a record with {names[0]!r}"
            raise DataError(place, f"{show(given)} is no pair; {fix}")
        first, second = (Predictor.text_of(self, "" if x is None else x, place) for x in pair)
        return joined_pair(first.decode(), second.decode()).encode()

    def run(self, text: Tensor, decode: Callable[[dict[str, Head]], Any]) -> Results:
        def run(ids: Tensor, lengths: Tensor, text: Tensor | None = None) -> Results:
            values, sizes = {"data": ids}, {"data": lengths}
            if text is not None:
                ngrams, weights = self.vocabularies["ngrams"].features(text)  # type: ignore[attr-defined]
                values.update(ngrams=ngrams.to_tensor(), ngram_values=weights.to_tensor())
                counts = tf.cast(ngrams.row_lengths(), tf.int32)
                sizes.update(ngrams=counts, ngram_values=counts)
            return decode(self.heads(values, sizes))

        text = limited_bytes(text, MAX_LINE_BYTES)
        words = self.vocabularies["data"].encode(text)
        return in_groups(run, words, texts=text if "ngrams" in self.vocabularies else None)

    def blended(self, heads: dict[str, Head]) -> Tensor:
        """Returns the calibrated logits [B, C]."""
        logits = {name: head.logits for name, head in heads.items()}
        return self.decisions.blended(logits, self.network.objective.main)

    def _pair_names(self) -> list[str]:
        return self.vocabularies["classes"].columns.get("pair", [])


class WholeText(Task):
    """Its details are the logits [B, C] of each layer that takes part in the answer."""

    reports = True
    decides: ClassVar[tuple[str, ...]] = ("calibration",)

    def details(self, batch: Batch, done: Pass) -> dict[str, Tensor]:
        width = len(self.vocabularies["classes"]) or 1
        layers = self.decisions.starting_weights(self.network.objective.main)
        return {name: done.whole.logits[name][:, :width] for name in layers}

    def blended(self, details: Mapping[str, np.ndarray]) -> np.ndarray:
        return self.decisions.blended(details, self.network.objective.main).astype(np.float64)

    def collected(
        self, dev: Dataset, batches: Iterator[tuple[Batch, Details]]
    ) -> tuple[np.ndarray, Details]:
        """Returns the targets and the logits to fit on. Rows that are not finite are left out."""
        cells = (dev.examples or 1) * (len(self.vocabularies["classes"]) or 1)
        step, seen, targets, parts = math.ceil(cells / _FITTED_CELLS), 0, [], []
        for batch, details in batches:
            finite = np.all([np.isfinite(x).all(1) for x in details.values()], 0)
            rows = finite & ((seen + np.arange(len(finite))) % step == 0)
            seen += len(finite)
            targets.append(np.asarray(batch.values["classes"])[rows])
            parts.append({name: x[rows] for name, x in details.items()})
        return np.concatenate(targets), {k: np.concatenate([x[k] for x in parts]) for k in parts[0]}


class Mistakes:
    """Keeps the worst errors of one evaluation, which gives it every batch in turn."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, self._worst, self._index = dataset, list[Any](), 0

    def add(self, sizes: np.ndarray, describe: Callable[[int], str]) -> None:
        """Takes how bad each row is, where 0 is no error, and a function that words a row."""
        rows = [row for row in np.argsort(-sizes)[:_MISTAKES].tolist() if sizes[row] > 0]
        found = [(-float(sizes[row]), self._index, row, describe(row)) for row in rows]
        self._worst = heapq.nsmallest(_MISTAKES, self._worst + found)
        self._index += 1

    def report(self, title: str) -> str:
        lines = (f"{about}  {self._dataset.quote(*place)}" for _, *place, about in self._worst)
        return "\n".join([title, *lines]) if self._worst else ""
