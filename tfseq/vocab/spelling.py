"""Gives each token as a word of the vocabulary, and as its bytes."""

import tensorflow as tf

from tfseq.structs import Tensor
from tfseq.vocab.base import Vocabulary

SPELLING = 24  # Of a longer token, the first and the last half of this many bytes are kept.


def encode_tokens(vocabulary: Vocabulary, tokens: Tensor) -> dict[str, Tensor]:
    """Maps strings [...] to int32 "data" [...] and "bytes" [..., SPELLING], padded with zeros."""
    half, sizes = SPELLING // 2, tf.strings.length(tokens)
    tail = tf.maximum(tf.minimum(sizes, half), sizes - half)
    ends = tf.strings.substr(tokens, 0, half) + tf.strings.substr(tokens, tail, sizes - tail)
    spelled = tf.io.decode_raw(ends, tf.uint8, fixed_length=SPELLING)
    spelled.set_shape([*tokens.shape, SPELLING])
    return {"data": vocabulary.encode_tokens(tokens), "bytes": tf.cast(spelled, tf.int32)}
