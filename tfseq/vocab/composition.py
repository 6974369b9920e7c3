"""Unicode's normalisation form C (UAX #15) in stock ops, so that an export can apply it too.

NFC spells a letter and its accents as one character, wherever Unicode has one. It takes three
steps: decompose every character, sort the marks of each letter, and compose pairs again.
"""

import functools
import unicodedata
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Tensor
from tfseq.vocab.plain.composition import (
    FIRST_LEAD,
    FIRST_SYLLABLE,
    FIRST_VOWEL,
    NO_TAIL,
    NUM_LEADS,
    NUM_SYLLABLES,
    NUM_TAILS,
    NUM_VOWELS,
    PAIR_FACTOR,
)

_LAST_COMPOSED = 0x30000  # No later character decomposes, or is a combining mark.
_MAX_PARTS = 4  # No character decomposes into more.
_NUM_CLASSES = 256  # A mark's combining class is below this. That of a letter is 0.
_END_OF_TEXT = -1  # This code point ends each text, in one row of all the texts.


def composed(texts: Tensor) -> Tensor:
    """Returns strings of any shape in NFC. One that is not UTF-8 stays as it is."""
    flat = tf.reshape(texts, [-1])
    if tf.executing_eagerly():
        flat = tf.constant([_composed_in_python(text) for text in flat.numpy()], tf.string)
    else:
        flat = _composing_function()(flat)
    return tf.ensure_shape(tf.reshape(flat, tf.shape(texts)), texts.shape)


def _composed_in_python(text: bytes) -> bytes:
    if text.isascii():
        return text
    try:
        return unicodedata.normalize("NFC", text.decode()).encode()
    except UnicodeDecodeError:
        return text


class _SortedTable:
    """Maps integers to integers, or to rows of them. A graph holds it as plain constants."""

    def __init__(self, entries: dict[int, Any]) -> None:
        keys = sorted(entries)
        self._keys = np.array(keys, np.int64)
        self._values = np.array([entries[key] for key in keys], np.int64)

    def lookup(self, keys: Tensor) -> Tensor:
        """Returns the values of int64 [N], with zeros for a key that it lacks."""
        indices = tf.minimum(tf.searchsorted(self._keys, keys), len(self._keys) - 1)
        is_present = tf.gather(self._keys, indices) == keys
        if self._values.ndim == 2:
            is_present = is_present[:, None]
        return tf.where(is_present, tf.gather(self._values, indices), tf.constant(0, tf.int64))


class CompositionData(NamedTuple):
    """Unicode's data, by code point.

    Attributes:
        parts: What a character decomposes into.
        pairs: The character that a pair composes into.
        classes: The combining class of each mark, which gives the order of a letter's marks.
        may_change: A pattern that every text matches if NFC changes it.
    """

    parts: dict[int, list[int]]
    pairs: dict[int, int]
    classes: dict[int, int]
    may_change: str


class _Tables:
    """The data for a graph, in which `parts` are padded with zeros to _MAX_PARTS."""

    def __init__(self, data: CompositionData) -> None:
        padded = {point: x + [0] * (_MAX_PARTS - len(x)) for point, x in data.parts.items()}
        self.parts = _SortedTable(padded)
        self.pairs = _SortedTable(data.pairs)
        self.classes = _SortedTable(data.classes)
        self.may_change = data.may_change


@functools.cache
def composition_data() -> CompositionData:
    parts = {}
    pairs = {}
    classes = {}
    # NFC changes only texts with one of these code points. Korean vowels and tails start the set.
    unstable = set(range(FIRST_VOWEL, NO_TAIL + NUM_TAILS))
    all_characters = "".join(map(chr, range(0x80, _LAST_COMPOSED)))
    for character in filter(unicodedata.combining, all_characters):
        classes[ord(character)] = unicodedata.combining(character)
        unstable.add(ord(character))

    for character in filter(unicodedata.decomposition, all_characters):
        point = ord(character)
        mapping = unicodedata.decomposition(character).split()
        is_syllable = 0 <= point - FIRST_SYLLABLE < NUM_SYLLABLES
        # A mapping with a tag, such as <font>, is only for the forms NFKC and NFKD.
        if mapping[0].startswith("<") or is_syllable:
            continue
        parts[point] = [ord(part) for part in unicodedata.normalize("NFD", character)]
        if unicodedata.is_normalized("NFC", character):
            first, second = (int(digits, 16) for digits in mapping)
            pairs[first * PAIR_FACTOR + second] = point
            unstable.add(second)
        else:  # It decomposes, and never composes again.
            unstable.add(point)

    characters = "".join(map(chr, sorted(unstable)))
    may_change = f"(?s).*[{characters}].*"
    return CompositionData(parts, pairs, classes, may_change)


@functools.cache
def _composing_function() -> Any:
    """Returns the function for strings [N]. Only those that may change take the long way."""
    tables = _Tables(composition_data())

    def compose(texts: Tensor) -> Tensor:
        rows = tf.where(tf.strings.regex_full_match(texts, tables.may_change))

        def with_rows_composed() -> Tensor:
            points = _code_points(tf.gather_nd(texts, rows))
            points = _decomposed(points, tables)
            points = _with_sorted_marks(points, tables)
            points = _with_pairs_composed(points, tables)
            return tf.tensor_scatter_nd_update(texts, rows, _texts(points))

        return tf.cond(tf.size(rows) > 0, with_rows_composed, lambda: texts)

    return traced(compose, tf.TensorSpec([None], tf.string))


def _code_points(texts: Tensor) -> Tensor:
    """Maps strings [N] to one int64 row of their code points, with _END_OF_TEXT after each text."""
    # The added line feed only holds the place that _END_OF_TEXT then takes.
    splits, points = tf.raw_ops.UnicodeDecode(input=texts + "\n", input_encoding="UTF-8")
    ends = splits[1:] - 1
    marks = tf.fill(tf.shape(ends), tf.constant(_END_OF_TEXT, tf.int64))
    return tf.tensor_scatter_nd_update(tf.cast(points, tf.int64), ends[:, None], marks)


def _texts(points: Tensor) -> Tensor:
    """Undoes `_code_points`."""
    ends = tf.where(points == _END_OF_TEXT)[:, 0]
    earlier_marks = tf.range(tf.size(ends, tf.int64))
    splits = tf.concat([[0], ends - earlier_marks], 0)
    values = tf.cast(tf.gather_nd(points, tf.where(points != _END_OF_TEXT)), tf.int32)
    return tf.raw_ops.UnicodeEncode(
        input_values=values, input_splits=splits, output_encoding="UTF-8"
    )


def _decomposed(points: Tensor, tables: _Tables) -> Tensor:
    parts = tables.parts.lookup(points)  # [N, _MAX_PARTS]
    has_no_parts = parts[:, 0] == 0
    first_part = tf.where(has_no_parts, points, parts[:, 0])
    parts = tf.concat([first_part[:, None], parts[:, 1:]], 1)
    # Zeros are padding, but one in the first column is the character NUL.
    is_first = np.arange(_MAX_PARTS) == 0
    return tf.gather_nd(parts, tf.where((parts != 0) | is_first))


def _with_sorted_marks(points: Tensor, tables: _Tables) -> Tensor:
    """Sorts the marks after each letter by their class. Those of one class keep their order."""
    classes = tables.classes.lookup(points)
    letters = tf.cumsum(tf.cast(classes == 0, tf.int64))
    size = tf.size(points, tf.int64)
    # One integer sorts by letter, then by class, and then by place.
    keys = (letters * _NUM_CLASSES + classes) * size + tf.range(size)
    sorted_keys = -tf.math.top_k(-keys, tf.size(keys)).values  # This sorts in rising order.
    return tf.gather(points, sorted_keys % size)


def _with_pairs_composed(points: Tensor, tables: _Tables) -> Tensor:
    """In each round, every letter takes in the first character after it that it composes with."""

    def one_round(points: Tensor, _: Tensor) -> tuple[Tensor, Tensor]:
        classes = tables.classes.lookup(points)
        places = tf.range(tf.size(points))

        # A character's base is the last letter before it. Those with the same base form a group.
        is_letter = (classes == 0) | (places == 0)
        groups = tf.maximum(tf.cumsum(tf.cast(is_letter, tf.int32), exclusive=True) - 1, 0)
        base_places = tf.gather(tf.cast(tf.where(is_letter)[:, 0], tf.int32), groups)
        bases = tf.gather(points, base_places)
        composites = tables.pairs.lookup(bases * PAIR_FACTOR + points) + _syllables(bases, points)

        # A mark of the same or a higher class between the two keeps them apart.
        is_unblocked = (base_places == places - 1) | (tf.roll(classes, 1, 0) < classes)
        can_join = is_unblocked & (composites > 0) & (places > 0)
        can_join &= ~tf.gather(can_join, base_places)  # Its base may itself join another first.
        candidates = tf.where(can_join, places, tf.int32.max)
        earliest = tf.math.unsorted_segment_min(candidates, groups, tf.size(groups))
        joins = places == tf.gather(earliest, groups)

        joining = tf.where(joins)
        points = tf.tensor_scatter_nd_update(
            points, tf.gather(base_places, joining), tf.gather_nd(composites, joining)
        )
        return tf.gather_nd(points, tf.where(~joins)), tf.size(joining) > 0

    points, _ = tf.while_loop(
        cond=lambda _, has_changed: has_changed,
        body=one_round,
        loop_vars=(points, tf.constant(True)),
        shape_invariants=(tf.TensorShape([None]), tf.TensorShape([])),
    )
    return points


def _syllables(first: Tensor, second: Tensor) -> Tensor:
    """Returns the syllable that a lead and a vowel, or a syllable and a tail, make, or else 0."""
    lead = first - FIRST_LEAD
    vowel = second - FIRST_VOWEL
    is_lead_and_vowel = (lead >= 0) & (lead < NUM_LEADS) & (vowel >= 0) & (vowel < NUM_VOWELS)
    without_tail = FIRST_SYLLABLE + (lead * NUM_VOWELS + vowel) * NUM_TAILS

    syllable = first - FIRST_SYLLABLE
    tail = second - NO_TAIL
    lacks_tail = (syllable >= 0) & (syllable < NUM_SYLLABLES) & (syllable % NUM_TAILS == 0)
    takes_tail = lacks_tail & (tail > 0) & (tail < NUM_TAILS)
    return tf.where(is_lead_and_vowel, without_tail, tf.where(takes_tail, first + tail, 0))
