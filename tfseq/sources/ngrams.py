"""Counts the n-grams of a corpus, and keeps each text's in the cache."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Field
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, SequenceWriter, Writer
from tfseq.sources.labelled_cache import Texts
from tfseq.sources.split import Part
from tfseq.vocab.ngrams import HASHES, NgramOptions, NgramVocabulary, counted_ngrams, sides

FIELDS = {"ngrams": Field("int32", "ngrams"), "ngram_values": Field("float32", "ngrams")}
MAX_IDS, MAX_WEIGHTS = 1 << 21, 1 << 26  # Of a table with a column per label, unless set.


def ngram_vocabulary(
    texts: Texts, part: Part, options: NgramOptions, pairs: bool, labels: int, cache: Cache
) -> NgramVocabulary:
    def count(writer: Writer) -> dict[str, Any]:
        counts, total = np.zeros(HASHES, np.int32), 0
        first = 0
        for all_texts in texts.blocks():
            chosen = part.chosen[first : first + len(all_texts)]
            first += len(all_texts)
            if not chosen.any():
                continue
            block = tf.constant(list(itertools.compress(all_texts, chosen)))
            block = sides(block) if pairs else block
            total += len(block)
            for bag in counted_ngrams(block, options.words, options.characters):
                np.add.at(counts, bag.hashes.numpy(), np.int32(1))
        writer.append("hashes", hashes := np.flatnonzero(counts).astype(np.int32))
        writer.append("counts", counts[hashes])
        return {"texts": total}

    recipe = [
        "n-gram counts",
        texts.entry.digest + part.suffix,
        options.words,
        options.characters,
        pairs,
    ]
    arrays, facts, _ = cache.get([], recipe, count)
    most = min(MAX_IDS, MAX_WEIGHTS // max(1, labels))
    counted = arrays["hashes"], arrays["counts"]
    return NgramVocabulary.build(options, pairs, facts["texts"], counted, most)


def ngram_sequences(texts: Texts, vocabulary: Any, cache: Cache) -> dict[str, Sequences]:
    """Returns the data of `FIELDS`."""

    def encode(writer: Writer) -> dict[str, Any]:
        stored = SequenceWriter(writer, "ngrams")
        for block in texts.blocks():
            ids, values = vocabulary.features(tf.constant(block))
            stored.append(ids.values.numpy(), ids.row_lengths().numpy())
            writer.append("ngram_values", values.values.numpy())
        return {}

    arrays = cache.get([], ["n-grams", texts.entry.digest, vocabulary.digest()], encode).arrays
    return {key: Sequences(arrays[key], arrays["starts"]) for key in FIELDS}
