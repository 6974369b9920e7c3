"""Translates, samples and scores pairs, on LiteRT. The loop of the search is inside its graphs."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfseq.answers.translator import (
    SCORED_STEPS,
    SEARCHED_STEPS,
    WHOLE_TEXTS_LENGTH,
    TranslatorAnswerer,
    best_of,
    hash_terms,
)
from tfseq.core.philox import stateless_uniform
from tfseq.core.structs import Field
from tfseq.formats.pairs import MAX_SENTENCE_BYTES
from tfseq.lite.groups import in_groups
from tfseq.lite.paragraphs import join_beams
from tfseq.lite.predictor import LITE_PREDICTORS, Faults, LitePredictor
from tfseq.preprocess.plain.base import row_lengths
from tfseq.preprocess.plain.sentences import PlainSentenceSplitter, SentenceRules
from tfseq.serving.answerer import strings
from tfseq.serving.batches import text_too_long
from tfseq.serving.outputs import FLOOR
from tfseq.serving.padding import Arrays

Rows = Sequence[np.ndarray]

# The inputs of the graphs beside the data keys.
_CONTROL_FIELDS = {
    "beam_size": Field("int32", None),
    "temperature": Field("float32", None),
    "top_k": Field("int32", None),
    "top_p": Field("float32", None),
    "uniform": Field("float32", "uniform"),
}


@LITE_PREDICTORS.register("translator")
class LiteTranslator(TranslatorAnswerer, LitePredictor):
    """`TranslatorPredictor` describes its signatures."""

    @property
    def beam_size(self) -> int:
        return self.settings["beam_size"]

    def make_signatures(self) -> dict[str, Any]:
        return {
            "serving_default": lambda text: best_of(self._n_best(text)),
            "n_best": self._n_best,
            "sample": self._sample,
            "score": self._score,
        }

    def ask_variant(
        self,
        signature: str,
        request: Arrays,
        beam_size: int | None = None,
        keep_whole: bool = False,
    ) -> Arrays:
        if signature == "sample":
            return self._sample(**request, keep_whole=keep_whole)
        return self._n_best(request["text"], beam_size, keep_whole)

    def faults(self, signature: str, request: Arrays) -> Faults:
        if signature != "score":
            return super().faults(signature, request)
        sizes = np.maximum(row_lengths(request["text"]), row_lengths(request["translation"]))
        return {text_too_long(MAX_SENTENCE_BYTES): sizes > MAX_SENTENCE_BYTES}

    # Search and sampling.

    def _n_best(
        self, text: np.ndarray, beam_size: int | None = None, keep_whole: bool = False
    ) -> Arrays:
        size = beam_size or self.beam_size
        return self._by_sentence(text, keep_whole, lambda sources, _: self.search(sources, size))

    def search(self, sources: Rows, beam_size: int) -> Arrays:
        """Returns the `translations` and `scores` [N, K] of encoded sentences."""
        rows = {"data": sources, "beam_size": np.full(len(sources), beam_size)}
        return self._write("search", rows, beam_size)

    def _sample(
        self, text: np.ndarray, seed: np.ndarray, keep_whole: bool = False, **controls: np.ndarray
    ) -> Arrays:
        def draw(sources: Rows, text_numbers: np.ndarray) -> Arrays:
            rows: dict[str, Any] = {name: x[text_numbers] for name, x in controls.items()}
            rows["data"] = sources
            rows["uniform"] = _UniformRows(sources, seed[text_numbers], self.settings)
            return self._write("sample", rows, beam_size=1)

        return best_of(self._by_sentence(text, keep_whole, draw))

    def _by_sentence(
        self, text: np.ndarray, keep_whole: bool, translate: Callable[[Rows, np.ndarray], Arrays]
    ) -> Arrays:
        """`translate` gets the ids of all sentences, and the number of each one's text."""
        splitter = self._whole_texts if keep_whole else self.preprocessor.sentence_splitter
        sentences = splitter(text.tolist())
        sources = self.preprocessor([x for parts in sentences for x in parts]).sequences["data"]
        text_numbers = np.repeat(np.arange(len(text)), row_lengths(sentences))
        longest = np.zeros(len(text), np.int64)
        np.maximum.at(longest, text_numbers, row_lengths(sources))
        self.check_steps("data", longest)
        return join_beams(sentences, translate(sources, text_numbers), self.preprocessor.unicode)

    @functools.cached_property
    def _whole_texts(self) -> PlainSentenceSplitter:
        rules = SentenceRules(passage_length=WHOLE_TEXTS_LENGTH)
        return PlainSentenceSplitter(rules, self.preprocessor.unicode)

    def _write(self, graph: str, rows: dict[str, Any], beam_size: int) -> Arrays:
        """Runs a graph that gives hypotheses, and decodes them."""
        costs = row_lengths(rows["data"])
        fields = self.fields | _CONTROL_FIELDS
        beams = in_groups(self.graphs[graph], rows, fields, costs, SEARCHED_STEPS)
        hypotheses = []
        for ids, lengths in zip(beams["ids"], beams["lengths"], strict=True):
            hypotheses += [ids[:length, place] for place, length in enumerate(lengths)]
        texts = self.vocabularies["classes"].decode([b""] * len(hypotheses), hypotheses)
        scores = np.where(beams["scores"] <= FLOOR, -np.inf, beams["scores"])  # Unfilled places.
        return {
            "translations": strings(*texts).reshape(-1, beam_size),
            "scores": scores.astype(np.float32).reshape(-1, beam_size),
        }

    # Given pairs.

    def _score(self, text: np.ndarray, translation: np.ndarray) -> Arrays:
        sources = self.preprocessor(text.tolist()).sequences["data"]
        targets = self.preprocessor.targets(translation.tolist())
        lengths = row_lengths(targets)
        self.check_steps("data", row_lengths(sources))
        self.check_steps("classes", lengths)
        rows = {"data": sources, "classes": targets}
        costs = np.maximum(row_lengths(sources), lengths)
        outputs = in_groups(self.graphs["score"], rows, self.fields, costs, SCORED_STEPS)
        log_probs = outputs["log_probs"][:, : lengths.max(initial=1)]
        symbols = self.vocabularies["classes"].symbols
        tokens = np.full(log_probs.shape, b"", object)
        for row, ids in enumerate(targets):
            tokens[row, : len(ids)] = strings(*(symbols[number] for number in ids))
        return {
            "log_prob": log_probs.sum(axis=1, dtype=np.float64).astype(np.float32),
            "token_bytes": tokens,
            "token_log_probs": log_probs,
            "length": lengths.astype(np.int32),
        }


class _UniformRows:
    """The random numbers [T, U] of each sentence. They are made only when its group runs."""

    def __init__(self, sources: Rows, seeds: np.ndarray, settings: dict[str, Any]) -> None:
        self._sources = sources
        self._seeds = seeds
        self._settings = settings

    def __getitem__(self, number: int) -> np.ndarray:
        ids = self._sources[number].astype(np.int64)
        stream = hash_terms(ids, np.arange(len(ids), dtype=np.int64)).sum()
        factor, constant = self._settings["length_rule"]
        # This counts the source's end symbol too, so it is at least the graph's own limit.
        steps = min(math.ceil(factor * len(ids) + constant), self._settings["max_steps"])
        per_draw = self._settings["numbers_per_draw"]
        key = (int(self._seeds[number]), int(stream))
        return stateless_uniform(max(steps, 1) * per_draw, key).reshape(-1, per_draw)
