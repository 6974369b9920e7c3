"""Keeps related texts in the cache, and lays them out in batches with a row for each text."""

import dataclasses
import functools
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from tfseq.core.relations import OTHER, QUERY, SCORED
from tfseq.core.structs import Batch, Tensor
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.data.fingerprints import combine
from tfseq.formats.number_cells import DecimalMark, numbers_of
from tfseq.formats.related_texts import (
    RelatedReader,
)
from tfseq.preprocess.texts import PLAIN_WORDS, TextPieces
from tfseq.sources.encoding import EncodedCorpus, Examples, encode_corpus
from tfseq.sources.labelled_corpus import LabelledCorpus
from tfseq.sources.split import Part


class RelatedCorpus:
    """N examples of K texts each. In `texts`, example n has the numbers from n K on."""

    def __init__(self, readers: list[RelatedReader], cache: Cache) -> None:
        self.readers = readers
        self.texts = LabelledCorpus(list(readers), PLAIN_WORDS, has_pairs=False, cache=cache)
        self.texts_per_example = len(readers[0].texts)
        self.has_scores = bool(readers[0].score)
        self.num_examples = len(self.texts.cell_numbers) // self.texts_per_example

    @property
    def unit(self) -> str:
        """What the log calls its examples."""
        if self.has_scores:
            return "pairs with scores"
        return "pairs" if self.texts_per_example == 2 else "triples"

    @functools.cached_property
    def text_fingerprints(self) -> np.ndarray:
        """A hash, uint64 [N, K], that the copies of a text share."""
        return self.texts.fingerprints().reshape(-1, self.texts_per_example)

    def fingerprints(self) -> np.ndarray:
        """Returns uint64 [N]. Examples of one query are copies, as are swapped scored pairs."""
        texts = self.text_fingerprints
        if self.has_scores:
            return combine([texts.min(axis=1), texts.max(axis=1)])
        return texts[:, 0]

    def scores(self, decimal: DecimalMark | None) -> np.ndarray | None:
        """Returns float64 [N], or None if its pairs have no scores."""
        if not self.has_scores:
            return None
        cells = self.texts.words.facts["labels"]
        separator = self.readers[0].separator or ""
        numbers = numbers_of(cells, self.texts.cell_places(), decimal, separator)
        return np.array(numbers)[self.texts.cell_numbers[:: self.texts_per_example]]

    def encoded(self, preprocessor: TextPieces, part: Part) -> EncodedCorpus:
        """Encodes all texts. Without scores, the first is a query and the others are documents."""
        framing = preprocessor.framing
        prompts = [framing.prompt] * self.texts_per_example
        if not self.has_scores:
            prompts = [framing.prompt_for("document")] * self.texts_per_example
            prompts[0] = framing.prompt_for("query")

        def blocks() -> Iterator[Tensor]:
            first = 0
            for block in self.texts.blocks():
                places = np.arange(first, first + len(block)) % self.texts_per_example
                first += len(block)
                yield tf.gather(prompts, places) + tf.constant(block)

        examples = Examples(blocks, lambda: f"{self.texts.raw.digest}:{prompts}")
        of_texts = dataclasses.replace(part, chosen=np.repeat(part.chosen, self.texts_per_example))
        without_prompt = preprocessor.with_prompt("")
        return encode_corpus(without_prompt, self.texts.words, examples, of_texts, self.texts.cache)


class RelatedBatches(Buckets):
    """Batches examples by their longest text. A batch of b examples has K b rows.

    Beside its data keys, `fingerprints_in` tells a scorer which texts of a batch are copies.
    """

    def __init__(
        self,
        corpus: RelatedCorpus,
        inputs: EncodedCorpus,
        scores: np.ndarray | None,
        batching: Batching,
        cache: Cache,
    ) -> None:
        size = corpus.texts_per_example
        self._corpus = corpus
        self._inputs = inputs
        self._scores = scores

        def lengths() -> np.ndarray:
            return inputs.lengths().reshape(-1, size).max(axis=1)

        if batching.max_steps:  # `batch_size` counts the pieces of all texts.
            batching = dataclasses.replace(batching, max_steps=max(1, batching.max_steps // size))
        super().__init__(lengths, self._make, f"{inputs.digest}:{size}", batching, cache)
        self.read_fingerprints = corpus.fingerprints
        self.formats = [reader.about for reader in corpus.readers]

    def quote(self, index: int, row: int) -> str:
        return self._corpus.texts.quote(self._text_numbers(self.chosen(0, index))[row])

    def fingerprints_in(self, index: int) -> np.ndarray:
        """Returns the hash, uint64 [B], of each text of `batch(0, index)`."""
        return self._corpus.text_fingerprints[self.chosen(0, index)].ravel()

    def _text_numbers(self, chosen: np.ndarray) -> np.ndarray:
        size = self._corpus.texts_per_example
        return (chosen[:, None] * size + np.arange(size)).ravel()

    def _make(self, chosen: np.ndarray) -> Batch:
        fingerprints = self._corpus.text_fingerprints[chosen]
        roles = np.full(fingerprints.shape, OTHER)
        scores = np.zeros(fingerprints.shape)
        if self._scores is None:
            roles[:, 0] = QUERY
        else:
            roles[:, 0] = SCORED
            scores[:] = self._scores[chosen, None]
        _, texts = np.unique(fingerprints.ravel(), return_inverse=True)

        batch = self._inputs.padded(self._text_numbers(chosen))
        columns = [roles.ravel(), texts, scores.ravel()]
        batch.values["classes"] = np.stack(columns, axis=1).astype(np.float32)
        # Only an example's first row counts as a target, so that means are over examples.
        batch.lengths["classes"] = (roles.ravel() != OTHER).astype(np.int32)
        return batch
