"""Counts the n-grams of labelled texts, to make their vocabulary."""

import itertools
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Field
from tfseq.data.cache import Cache, Writer
from tfseq.sources.labelled_corpus import LabelledCorpus
from tfseq.sources.split import Part
from tfseq.vocab.ngram_hashes import counted_ngrams, sides
from tfseq.vocab.ngrams import NgramOptions, NgramVocabulary
from tfseq.vocab.plain.ngram_hashes import HASHES

NGRAM_FIELDS = {"ngrams": Field("int32", "ngrams"), "ngram_values": Field("float32", "ngrams")}

# Unless `max_size` is set, these limit a table with a row per n-gram and a column per label.
MAX_IDS = 1 << 21
MAX_WEIGHTS = 1 << 26


def ngram_vocabulary(
    corpus: LabelledCorpus, part: Part, options: NgramOptions, num_labels: int, cache: Cache
) -> NgramVocabulary:
    """Returns the n-grams that the texts of `part` have."""

    def count(writer: Writer) -> dict[str, Any]:
        counts = np.zeros(HASHES, np.int32)  # How many texts have each hash.
        num_texts = 0
        first = 0
        for block in corpus.blocks():
            chosen = part.chosen[first : first + len(block)]
            first += len(block)
            if not chosen.any():
                continue
            texts = tf.constant(list(itertools.compress(block, chosen)))
            if corpus.has_pairs:
                texts = sides(texts)
            num_texts += len(texts)
            for bag in counted_ngrams(texts, options.words, options.characters):
                np.add.at(counts, bag.hashes.numpy(), np.int32(1))
        hashes = np.flatnonzero(counts).astype(np.int32)
        writer.append("hashes", hashes)
        writer.append("counts", counts[hashes])
        return {"texts": num_texts}

    digest = corpus.raw.digest + part.suffix
    recipe = ["n-gram counts", digest, options.words, options.characters, corpus.has_pairs]
    entry = cache.get([], recipe, count)
    max_ids = min(MAX_IDS, MAX_WEIGHTS // max(1, num_labels))
    counted = entry.arrays["hashes"], entry.arrays["counts"]
    return NgramVocabulary.build(options, corpus.has_pairs, entry.facts["texts"], counted, max_ids)
