"""Reads pretrained word vectors in the text formats of word2vec, fastText and GloVe."""

import collections
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tfseq.core.errors import DataError, show
from tfseq.core.logs import log
from tfseq.formats.text import read_lines


def read_vectors(path: Path, symbols: Sequence[bytes], table: np.ndarray) -> None:
    """Overwrites the rows of `table` [V, D] whose words the file has.

    A word without a vector of its own takes the first one that differs only in letter case.
    """
    spellings = collections.defaultdict(list)
    for row, symbol in enumerate(symbols):
        spellings[_folded(symbol)].append(row)
    size, exact, announced, count = table.shape[1], dict[int, bool](), None, 0
    for number, line in enumerate(read_lines(path, None), 1):
        place, fields = f"{path}:{number}", line.rsplit(None, size)
        if not fields:
            continue
        if not count and announced is None and len(fields) == 2 and b"".join(fields).isdigit():
            announced = int(fields[0])
            continue
        # GloVe has a few words with spaces in them, so only the first line can show too many.
        if line[:1].isspace() and len(fields) == size:  # fastText has words of white space.
            fields.insert(0, b"")
        width = len(fields) - 1 if count or not fields[0] else len(line.split()) - 1
        if width != size:
            fix = "set the layer's n_out to match; a binary file must be saved as text"
            raise DataError(place, f"expected a word and {size} numbers, got {width}; {fix}")
        count += 1
        word = fields[0].strip()
        for row in spellings.get(_folded(word), ()):
            is_own = symbols[row] == word
            if row not in exact or (is_own and not exact[row]):
                table[row], exact[row] = _numbers(fields[1:], place), is_own
    if announced not in (None, count):
        raise DataError(path, f"announces {announced:,} vectors but has {count:,}; get it whole")
    if not exact:
        raise DataError(path, f"has none of the {len(symbols):,} words; check it and the tokenizer")
    log.info("%s: vectors for %s of %s words", path, f"{len(exact):,}", f"{len(symbols):,}")


def _folded(word: bytes) -> str:
    return unicodedata.normalize("NFC", word.decode(errors="replace").lower())


def _numbers(fields: list[bytes], place: str) -> np.ndarray:
    try:
        values = np.array([float(field) for field in fields])
        if np.all(np.abs(values) < 1e38):
            return values
    except ValueError:
        pass
    raise DataError(place, f"expected finite numbers, got {show(b' '.join(fields))}; fix the line")
