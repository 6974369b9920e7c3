"""Unicode's normalisation form C (UAX #15) in stock ops, so that an export can apply it too."""

import functools
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Tensor

_BITS = 21  # Of a code point.
_LEAD, _VOWEL, _TAIL, _SYLLABLE = 0x1100, 0x1161, 0x11A7, 0xAC00  # Hangul composes by arithmetic.


def composed(texts: Tensor) -> Tensor:
    """Returns strings of any shape in NFC. One that is not UTF-8 stays as it is."""
    flat = tf.reshape(texts, [-1])
    found = [_in_python(x) for x in flat.numpy()] if tf.executing_eagerly() else in_graph()(flat)
    return tf.ensure_shape(
        tf.reshape(tf.convert_to_tensor(found, tf.string), tf.shape(texts)), texts.shape
    )


def _in_python(text: bytes) -> bytes:
    try:
        return text if text.isascii() else unicodedata.normalize("NFC", text.decode()).encode()
    except UnicodeDecodeError:
        return text


class _Map(NamedTuple):
    """A sorted table, which a graph can hold as constants."""

    keys: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, entries: dict[int, Any]) -> "_Map":
        keys = sorted(entries)
        return cls(np.array(keys, np.int64), np.array([entries[key] for key in keys], np.int64))

    def at(self, keys: Tensor) -> Tensor:
        """Returns zeros for a key that it lacks."""
        places = tf.minimum(tf.searchsorted(self.keys, keys), len(self.keys) - 1)
        has = tf.cast(tf.gather(self.keys, places) == keys, tf.int64)
        return tf.gather(self.values, places) * (has if self.values.ndim == 1 else has[:, None])


@functools.cache
def in_graph() -> Any:
    """Returns the function for strings [N]. Only those that may change take the long way."""
    parts, pairs, classes = {}, dict[int, int](), {}
    suspects = set(range(_VOWEL, _TAIL + 28))
    for point in range(0x80, 0x30000):
        if order := unicodedata.combining(letter := chr(point)):
            classes[point] = order
        mapping = unicodedata.decomposition(letter).split()
        if mapping and mapping[0][0] != "<" and not _SYLLABLE <= point < 0xD800:
            parts[point] = [*map(ord, unicodedata.normalize("NFD", letter)), 0, 0, 0][:4]
            stays = unicodedata.is_normalized("NFC", letter)
            suspects.add(int(mapping[1], 16) if stays else point)
            pairs |= {int(mapping[0], 16) << _BITS | int(mapping[1], 16): point} if stays else {}
    pattern = f"(?s).*[{''.join(map(chr, sorted({*suspects, *classes})))}].*"
    tables = _Map.of(parts), _Map.of(pairs), _Map.of(classes)

    def compose(texts: Tensor) -> Tensor:
        rows = tf.where(tf.strings.regex_full_match(texts, pattern))

        def changed() -> Tensor:
            found = _compose(tf.gather_nd(texts, rows), *tables)
            return tf.tensor_scatter_nd_update(texts, rows, found)

        return tf.cond(tf.size(rows) > 0, changed, lambda: texts)

    return traced(compose, tf.TensorSpec([None], tf.string))


def _compose(texts: Tensor, parts: _Map, pairs: _Map, classes: _Map) -> Tensor:
    """Decomposes, sorts each letter's marks by class, and joins pairs until none is left."""
    splits, points = tf.raw_ops.UnicodeDecode(input=texts + "\n", input_encoding="UTF-8")
    ends = tf.scatter_nd(splits[1:, None] - 1, tf.ones_like(splits[1:]), splits[-1:])
    points = tf.where(
        ends > 0, tf.constant(-1, tf.int64), tf.cast(points, tf.int64)
    )  # Ends a text.
    split = parts.at(points)
    own = split[:, 0] == 0
    split = tf.concat([tf.where(own, points, split[:, 0])[:, None], split[:, 1:]], 1)
    points = tf.gather_nd(split, tf.where((split != 0) | [True, False, False, False]))
    order, size = classes.at(points), tf.size(points, tf.int64)
    keys = (tf.cumsum(tf.cast(order == 0, tf.int64)) * 256 + order) * size + tf.range(size)
    points = tf.gather(points, -tf.math.top_k(-keys, tf.size(keys)).values % size)

    def join(points: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        order, places = classes.at(points), tf.range(tf.size(points))
        is_base = (order == 0) | (places == 0)
        group = tf.maximum(tf.cumsum(tf.cast(is_base, tf.int32), exclusive=True) - 1, 0)
        base = tf.gather(tf.cast(tf.where(is_base)[:, 0], tf.int32), group)  # The one before.
        first = tf.gather(points, base)
        joint = pairs.at(first * (1 << _BITS) + points) + _hangul(first, points)
        free = (base == places - 1) | (tf.roll(order, 1, 0) < order)
        able = free & (joint > 0) & (places > 0)
        able &= ~tf.gather(able, base)
        earliest = tf.math.unsorted_segment_min(
            tf.where(able, places, 1 << 30), group, tf.size(group)
        )
        chosen = places == tf.gather(earliest, group)
        taken = tf.where(chosen)
        points = tf.tensor_scatter_nd_update(
            points, tf.gather(base, taken), tf.gather_nd(joint, taken)
        )
        return tf.gather_nd(points, tf.where(~chosen)), tf.size(taken) > 0

    shapes = tf.TensorShape([None]), tf.TensorShape([])
    points = tf.while_loop(lambda _, more: more, join, (points, tf.constant(True)), shapes)[0]
    limits = tf.where(points < 0)[:, 0]
    splits = tf.concat([[0], limits - tf.range(tf.size(limits, tf.int64))], 0)
    kept = tf.cast(tf.gather_nd(points, tf.where(points >= 0)), tf.int32)
    return tf.raw_ops.UnicodeEncode(input_values=kept, input_splits=splits, output_encoding="UTF-8")


def _hangul(first: Tensor, second: Tensor) -> Tensor:
    """Returns the syllable that a lead and a vowel, or a syllable and a tail, make, or else 0."""
    lead, vowel, syllable, tail = first - _LEAD, second - _VOWEL, first - _SYLLABLE, second - _TAIL
    opens = (lead >= 0) & (lead < 19) & (vowel >= 0) & (vowel < 21)
    closes = (syllable >= 0) & (syllable < 11172) & (syllable % 28 == 0) & (tail > 0) & (tail < 28)
    return tf.where(opens, _SYLLABLE + (lead * 21 + vowel) * 28, tf.where(closes, first + tail, 0))
