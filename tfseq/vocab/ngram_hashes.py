"""Finds and counts the n-grams of texts, as hashes. Training and exports run the same stock ops.

A stored run knows its n-grams only by these hashes, so nothing here may change its results.
"""

from collections.abc import Iterator, Sequence

import tensorflow as tf

from tfseq.core.structs import Pair, Tensor
from tfseq.formats.labelled import PAIR_MARK
from tfseq.vocab.plain.ngram_hashes import (
    CASELESS,
    CHARACTER_PARITY,
    END_MARK,
    FINAL_MULTIPLIER,
    HASH_BITS,
    HASHES,
    START_MARK,
    STEP_MULTIPLIER,
    WORD_BUCKETS,
    WORD_PARITY,
    Bag,
)
from tfseq.vocab.tokenizer import Tokenizer

_SPACE_TOKENIZER = Tokenizer.of("whitespace", lowercase=True)
_WORD_TOKENIZER = Tokenizer.of("words", lowercase=True)


def counted_ngrams(texts: Tensor, words: Sequence[int], characters: Sequence[int]) -> Iterator[Bag]:
    """Yields the n-grams of words and those of characters, with their counts as the values.

    `words` and `characters` list the lengths n. Case and runs of spaces are ignored. Marks for the
    start and the end of a text take part in n-grams.
    """
    texts = _SPACE_TOKENIZER.spaced(texts)
    for letter, replacement in CASELESS.items():
        texts = tf.strings.regex_replace(texts, letter, replacement)
    # Each run of white space becomes one space. The pattern skips what is a single space already.
    texts = tf.strings.regex_replace(START_MARK + texts + END_MARK, r"[\s\v]{2,}|[\t-\r]", " ")
    if words:
        tokens = tf.strings.split(_WORD_TOKENIZER.separated(texts))
        word_hashes = tf.strings.to_hash_bucket_fast(tokens.values, WORD_BUCKETS)
        yield _counted(word_hashes, tokens.row_splits, words, WORD_PARITY)
    if characters:
        row_splits, code_points = tf.raw_ops.UnicodeDecode(input=texts, input_encoding="UTF-8")
        yield _counted(code_points, row_splits, characters, CHARACTER_PARITY)


def _counted(symbols: Tensor, row_splits: Tensor, lengths: Sequence[int], parity: int) -> Bag:
    """Counts the n-grams in integers [N], which `row_splits` divides into texts.

    The hash of the n-gram at each place grows by one symbol in each step of the loop.
    """
    size = tf.size(symbols)
    rows = tf.ragged.row_splits_to_segment_ids(row_splits)
    remaining = tf.gather(row_splits[1:], rows) - tf.range(tf.size(rows, tf.int64))
    symbols = tf.cast(tf.pad(symbols, [[0, max(lengths)]]), tf.uint64)
    no_ngram = tf.constant(-1, tf.int64)  # The key of one that runs past the end of its text.

    state = tf.constant(1, tf.uint64)
    keys = []
    for n in range(1, max(lengths) + 1):
        last_symbols = symbols[n - 1 : n - 1 + size]
        state = (state + last_symbols) * tf.constant(STEP_MULTIPLIER, tf.uint64)
        state = tf.bitwise.bitwise_xor(state, tf.bitwise.right_shift(state, 32))
        if n in lengths:
            mixed = state * tf.constant(FINAL_MULTIPLIER, tf.uint64)
            top_bits = tf.bitwise.right_shift(mixed, 64 - (HASH_BITS - 1))
            hashes = 2 * tf.cast(top_bits, tf.int64) + parity
            keys.append(tf.where(remaining >= n, joined_keys(rows, hashes), no_ngram))

    # With `no_ngram` in front, it is always the first distinct key, and is easy to drop.
    all_keys = tf.concat([[no_ngram], tf.reshape(tf.stack(keys, 1), [-1])], 0)
    distinct, _, counts = tf.unique_with_counts(all_keys)
    rows, hashes = split_keys(distinct[1:])
    return Bag(rows, hashes, tf.cast(counts[1:], tf.float32))


def joined_keys(rows: Tensor, hashes: Tensor) -> Tensor:
    """Returns one integer for each row and hash, since `tf.unique` compares single values."""
    return rows * HASHES + hashes


def split_keys(keys: Tensor) -> Pair:
    """Returns the rows and the hashes of `joined_keys`."""
    return tf.bitwise.right_shift(keys, HASH_BITS), tf.bitwise.bitwise_and(keys, HASHES - 1)


def sides(pairs: Tensor) -> Tensor:
    """Turns [B] joined pairs into [2 B] texts, of which 2 b and 2 b + 1 are those of pair b."""
    return tf.strings.split(pairs, PAIR_MARK, maxsplit=1).values
