"""Reads pretrained word vectors in the text formats of word2vec, fastText and GloVe."""

import collections
import contextlib
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from tfseq.core.errors import DataError, Line, show
from tfseq.core.logs import log
from tfseq.formats.text import read_lines

_MAX_VALUE = 1e38  # The table is float32.


def read_vectors(path: Path, symbols: Sequence[bytes], table: np.ndarray) -> None:
    """Overwrites the rows of `table` [V, D] whose words, the `symbols`, the file has.

    A word without a vector of its own takes the first one that differs only in letter case.
    """
    rows_by_spelling = collections.defaultdict(list)
    for row, symbol in enumerate(symbols):
        rows_by_spelling[_folded(symbol)].append(row)
    is_exact: dict[int, bool] = {}  # For each row that is filled, whether by its own word.
    for number, fields in _vector_lines(path, table.shape[1]):
        word = fields[0].strip()
        for row in rows_by_spelling.get(_folded(word), ()):
            is_own_word = symbols[row] == word
            if row not in is_exact or (is_own_word and not is_exact[row]):
                table[row] = _numbers(fields[1:], Line(path, number))
                is_exact[row] = is_own_word
    if not is_exact:
        raise DataError(path, f"has none of the {len(symbols):,} words; check it and the tokenizer")
    log.info("%s: vectors for %s of %s words", path, f"{len(is_exact):,}", f"{len(symbols):,}")


def _vector_lines(path: Path, size: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yields the number of each line, and its fields: a word and `size` numbers."""
    announced = None  # word2vec and fastText start with the number of vectors and their size.
    count = 0
    for number, line in enumerate(read_lines(path, None), 1):
        fields = line.rsplit(None, size)
        if not fields:
            continue
        is_first = count == 0 and announced is None
        if is_first and len(fields) == 2 and b"".join(fields).isdigit():
            announced = int(fields[0])
            continue
        if line[:1].isspace() and len(fields) == size:  # fastText has words of white space.
            fields.insert(0, b"")
        width = len(fields) - 1
        # GloVe has a few words with spaces in them, so only the first line can show too many.
        if count == 0 and fields[0]:
            width = len(line.split()) - 1
        if width != size:
            problem = f"expected a word and {size} numbers, got {width}"
            fix = "set the layer's n_out to match; a binary file must be saved as text"
            raise DataError(Line(path, number), f"{problem}; {fix}")
        count += 1
        yield number, fields
    if announced is not None and announced != count:
        raise DataError(path, f"announces {announced:,} vectors but has {count:,}; get it whole")


def _folded(word: bytes) -> str:
    return unicodedata.normalize("NFC", word.decode(errors="replace").lower())


def _numbers(fields: list[bytes], place: Line) -> np.ndarray:
    with contextlib.suppress(ValueError):
        values = np.array([float(field) for field in fields])
        if np.all(np.abs(values) < _MAX_VALUE):
            return values
    raise DataError(place, f"expected finite numbers, got {show(b' '.join(fields))}; fix the line")
