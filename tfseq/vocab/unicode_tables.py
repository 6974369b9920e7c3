"""Reads off TensorFlow's string ops what they know of Unicode, for tfseq/vocab/plain/unicode.py.

Those ops bring their own versions of Unicode, and the Python that serves an export has another.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.vocab.composition import composition_data
from tfseq.vocab.plain.patterns import CLASSES, NUM_CODE_POINTS
from tfseq.vocab.plain.unicode import CAPITAL_SIGMA, FINAL_SIGMA

_SURROGATES = np.arange(0xD800, 0xE000)  # UTF-8 cannot hold these.
# No other plane has a letter with a case, or a mark. NUL and the line feed have no case either.
_MAY_AFFECT_CASE = (range(0x20, 0xD800), range(0xE000, 0x20000), range(0xE0000, 0xE1000))


@functools.cache
def unicode_tables() -> dict[str, dict[str, Any]]:
    """Returns the values of each table that `Unicode` takes."""
    composition = composition_data()
    return {
        "classes": _classes(),
        "case": _case(),
        "composition": {
            "parts": list(composition.parts.items()),
            "pairs": list(composition.pairs.items()),
            "classes": list(composition.classes.items()),
            "may_change": composition.may_change,
        },
    }


def _classes() -> dict[str, np.ndarray]:
    """Returns the code points at which the ranges of each class begin and stop, in turn."""
    points = np.delete(np.arange(NUM_CODE_POINTS, dtype="<u4"), _SURROGATES)
    everything = tf.constant(points.tobytes().decode("utf-32-le"))
    classes = {}
    for name in CLASSES:
        members = tf.strings.regex_replace(everything, rf"\P{{{name}}}+", "").numpy().decode()
        is_member = np.zeros(NUM_CODE_POINTS, np.int8)
        is_member[np.frombuffer(members.encode("utf-32-le"), "<u4")] = 1
        classes[name] = np.flatnonzero(np.diff(is_member, prepend=0, append=0)).astype(np.int32)
    return classes


def _case() -> dict[str, Any]:
    """Returns what each character becomes, and those that decide whether a sigma ends its word."""
    characters = [chr(point) for points in _MAY_AFFECT_CASE for point in points]
    lower = _each_changed(tf.strings.lower, characters)
    upper = _each_changed(tf.strings.upper, characters)

    # After a letter, a sigma is final unless a cased character follows, past any ignorable ones.
    at_end = _each_changed(tf.strings.lower, [f"a{CAPITAL_SIGMA}{x}" for x in characters])
    before_letter = _each_changed(tf.strings.lower, [f"a{CAPITAL_SIGMA}{x}a" for x in characters])
    cased = []
    ignorable = []
    for character, first, second in zip(characters, at_end, before_letter, strict=True):
        if first[1] != FINAL_SIGMA:
            cased.append(character)
        elif second[1] != FINAL_SIGMA:
            ignorable.append(character)
    return {
        "lower": {old: new for old, new in zip(characters, lower, strict=True) if old != new},
        "upper": {old: new for old, new in zip(characters, upper, strict=True) if old != new},
        "cased": "".join(cased),
        "ignorable": "".join(ignorable),
    }


def _each_changed(change_case: Callable[..., Any], texts: list[str]) -> list[str]:
    """The op is far faster on one long text than on many short ones."""
    return change_case("\n".join(texts), "utf-8").numpy().decode().split("\n")
