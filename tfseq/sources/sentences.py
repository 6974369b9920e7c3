"""What the sources of sentences of tokens share: those for tagging, and for masked words."""

import collections
import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Field
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache, Entry, Writer
from tfseq.data.cached_words import SequenceWriter, WordCounter, words_of
from tfseq.data.dataset import Batching
from tfseq.data.holdout import Labels
from tfseq.formats.text import Encoding
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.encoding import EncodedCorpus, Examples, encode_corpus
from tfseq.sources.split import Part, Split, sentence_fingerprints
from tfseq.sources.text_files import CheckedSource, check_path
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import WordLimits, WordVocabulary

_TOKENS_PER_BLOCK = 1 << 16
_SENTENCES_PER_BLOCK = 2048

# The words of a sentence, and their labels, if it has any. A plain tuple is the quickest to make.
TaggedSentence = tuple[list[bytes], list[bytes]]


@dataclasses.dataclass(eq=False, kw_only=True)
class SentenceSource(Split, CheckedSource):
    """Gives each token as a word in "data", and as its spelling in "bytes".

    A subclass reads its files into a cache entry with `write_sentences`, and passes that on.
    """

    units = {"data": ("word",)}
    path_options = ("path", "vocabulary.file")

    path: str | None = None  # A file, folder or glob.
    encoding: Encoding = "utf-8"  # Of files without a byte-order mark.
    lowercase: bool | None = None  # Looks words up in lower case. Their bytes keep the case.
    vocabulary: dict[str, Any] | None = None  # The options of WordLimits.

    def fields(self) -> dict[str, Field]:
        return {"data": Field("int32", "data"), "bytes": Field("int32", "data", (None,))}

    def check(self, batching: Batching, carries_state: bool) -> None:
        if not self.has_data:
            return
        check_path(self.path, batching)
        super().check(batching, carries_state)
        WordLimits.from_options(self.vocabulary)

    def sentences_of(self, entry: Entry, cache: Cache, batching: Batching | None = None) -> Part:
        """Returns the sentences of its subset."""

        def fingerprints() -> np.ndarray:
            return sentence_fingerprints(entry, cache).fingerprints

        def tags() -> Labels:
            counts = np.array([0, *entry.facts["labels"].values()])  # Tags are numbered from 1.
            return Labels.of_sequences(entry.arrays["labels"], entry.arrays["starts"], counts)

        count = len(entry.arrays["starts"]) - 1
        return self.part(count, fingerprints, self.place, batching, tags)

    def word_vocabulary(self, entry: Entry, cache: Cache) -> Vocabulary:
        """Returns the words of the part that is trained on."""
        limits = WordLimits.from_options(self.vocabulary)
        tokenizer = Tokenizer.of("whitespace", bool(self.lowercase))
        part = self.sentences_of(entry, cache)

        def count() -> tuple[list[bytes], np.ndarray]:
            folded = tokenizer.folded(tf.constant(words_of(entry))).numpy()
            counts = part.word_counts(entry, cache).tolist()
            totals: collections.Counter[bytes] = collections.Counter()
            for word, number in zip(folded, counts, strict=True):
                totals[word] += number
            totals.pop(b"", 0)  # These tokens were nothing but invisible marks.
            return list(totals), np.array(list(totals.values()))

        def build(writer: Writer) -> dict[str, Any]:
            return WordVocabulary.build(limits, count, tokenizer).to_json()

        if limits.file:  # The cache would not see that file change.
            return WordVocabulary.build(limits, count, tokenizer, self.encoding)
        recipe = ["words of tokens", entry.digest + part.suffix, repr(limits), repr(tokenizer)]
        return Vocabulary.from_json(cache.get([], recipe, build).facts)

    def describe(
        self, dataset: Buckets, entry: Entry, details: str, key: str, cache: Cache
    ) -> None:
        """Tells a data set of its sentences, and checks that enough of them are left."""
        dataset.read_fingerprints = lambda: sentence_fingerprints(entry, cache).fingerprints
        self.checks(key).too_long(dataset.skipped, dataset.examples)
        dataset.describe("sentences", details)


def encode_sentences(
    preprocessor: Preprocessor, entry: Entry, part: Part, cache: Cache
) -> EncodedCorpus:
    """Encodes what `write_sentences` stored."""

    def blocks() -> Iterator[tf.RaggedTensor]:
        words = np.array([b"", *words_of(entry)], object)
        starts = entry.arrays["starts"]
        for first in range(0, len(starts) - 1, _SENTENCES_PER_BLOCK):
            bounds = starts[first : first + _SENTENCES_PER_BLOCK + 1]
            tokens = tf.constant(words[entry.arrays["ids"][bounds[0] : bounds[-1]]])
            yield tf.RaggedTensor.from_row_splits(tokens, bounds - bounds[0], validate=False)

    return encode_corpus(preprocessor, entry, Examples(blocks, lambda: entry.digest), part, cache)


def write_sentences(sentences: Iterable[TaggedSentence], writer: Writer) -> dict[str, Any]:
    """Stores words and labels as numbers from 1, and returns the "labels" with their counts."""
    words = WordCounter()
    labels = WordCounter()
    stored = SequenceWriter(writer)
    for block in _in_blocks(sentences):
        block_words = [word for tokens, _ in block for word in tokens]
        block_labels = [tag for _, tags in block for tag in tags]
        lengths = np.array([len(tokens) for tokens, _ in block], np.int64)
        stored.append(words.add_words(block_words), lengths)
        writer.append("labels", labels.add_words(block_labels))
    words.write(writer)
    return {"labels": labels.write_labels(writer)}


def _in_blocks(sentences: Iterable[TaggedSentence]) -> Iterator[list[TaggedSentence]]:
    """Yields the sentences that are not empty. The last block may have none."""
    block = []
    size = 0
    for sentence in sentences:
        words, _ = sentence
        if words:
            block.append(sentence)
        size += len(words)
        if size > _TOKENS_PER_BLOCK:
            yield block
            block = []
            size = 0
    yield block
