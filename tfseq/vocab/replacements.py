"""SentencePiece's table of replacements, which normalises a text much as Unicode's NFKC does.

The table is applied as the library `tokenizers` applies it, one grapheme at a time. A short
grapheme that begins with a key is replaced whole. In any other, each character is looked up alone.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.pieces import UNCHANGED, replace_characters
from tfseq.vocab.plain.pieces import CUT
from tfseq.vocab.plain.replacements import CLUSTER, MAX_KEY_BYTES

_GRAPHEME = f"(?s){CLUSTER}|."

# The fields of a unit in a double-array trie of the library Darts-clone.
_LABEL_BITS = 0x800000FF  # The highest bit is set only in a value, which so matches no byte.
_VALUE_BITS = 0x7FFFFFFF
_HAS_VALUE = 1 << 8
_HAS_LARGE_OFFSET = 1 << 9


def read_replacements(charsmap: bytes) -> dict[str, str]:
    """Returns the entries of a `precompiled_charsmap` that can apply.

    It holds the trie's size in bytes, the trie, and the replacements, each with a NUL after it.
    A key's value in the trie is the offset of its replacement.
    """
    trie_size = int.from_bytes(charsmap[:4], "little")
    units = np.frombuffer(charsmap, "<u4", trie_size // 4, offset=4).astype(np.int64)
    texts = charsmap[4 + trie_size :]
    # The child of a unit for the byte b is at children[unit] ^ b. Its value is the child for 0.
    offsets = (units >> 10) << np.where(units & _HAS_LARGE_OFFSET, 8, 0)
    children = np.arange(len(units)) ^ offsets
    labels = np.arange(1, 256)

    replacements = {}
    keys = [b""]
    nodes = np.array([0])
    for _ in range(MAX_KEY_BYTES):
        reached = children[nodes, None] ^ labels
        parents, columns = np.nonzero(units[reached] & _LABEL_BITS == labels)
        nodes = reached[parents, columns]
        last_bytes = labels[columns].tolist()
        keys = [keys[n] + bytes([byte]) for n, byte in zip(parents, last_bytes, strict=True)]
        for number in np.flatnonzero(units[nodes] & _HAS_VALUE):
            start = units[children[nodes[number]]] & _VALUE_BITS
            replacements[keys[number].decode()] = texts[start : texts.index(0, start)].decode()
    return replacements


def replace_graphemes(texts: Tensor, table: Any) -> Tensor:
    """Normalises valid UTF-8 [N]. `table` gives a key's replacement, and else UNCHANGED."""
    graphemes = tf.strings.split(tf.strings.regex_replace(texts, _GRAPHEME, rb"\0" + CUT), CUT)
    distinct, indices = tf.unique(graphemes.values)

    replaced = replace_characters(distinct, table)
    is_short = tf.strings.length(distinct) <= MAX_KEY_BYTES
    for size in range(MAX_KEY_BYTES, 0, -1):  # The shortest key wins, so it comes last.
        whole = table.lookup(tf.strings.substr(distinct, 0, size))
        replaced = tf.where(is_short & (whole != UNCHANGED), whole, replaced)
    return tf.strings.reduce_join(graphemes.with_values(tf.gather(replaced, indices)), axis=1)
