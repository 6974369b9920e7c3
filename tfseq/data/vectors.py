"""Reads pretrained word vectors in the text formats of word2vec, fastText and GloVe."""

import logging
from pathlib import Path

import numpy as np

from tfseq.data.text import read_lines
from tfseq.data.vocab import Vocabulary
from tfseq.errors import DataError, show

log = logging.getLogger(__name__)


def read_vectors(path: Path, vocabulary: Vocabulary, table: np.ndarray) -> None:
    """Overwrites the rows of `table` [V, D] whose words the file has.

    A word without a vector of its own takes the first one that differs only in letter case.
    """
    ids = {symbol: number for number, symbol in enumerate(vocabulary.symbols)}
    size, exact, found, announced, count = table.shape[1], set[int](), set[int](), None, 0
    for number, line in enumerate(read_lines(path, None), 1):
        place, fields = f"{path}:{number}", line.rsplit(None, size)
        if not fields:
            continue
        if not count and announced is None and len(fields) == 2 and b"".join(fields).isdigit():
            announced = int(fields[0])
            continue
        # GloVe has a few words with spaces in them, so only the first line can show too many.
        width = len(line.split()) - 1 if not count else len(fields) - 1
        if width != size:
            fix = "set the layer's n_out to match; a binary file must be saved as text"
            raise DataError(place, f"expected a word and {size} numbers, got {width}; {fix}")
        count += 1
        word = fields[0].strip()
        own, lower = ids.get(word), ids.get(word.decode(errors="replace").lower().encode())
        rows = {own} - exact | {lower} - found
        for row in rows - {None}:
            table[row] = _numbers(fields[1:], place)
        exact |= {own} if own is not None else set()
        found |= {row for row in rows if row is not None}
    if announced not in (None, count):
        raise DataError(path, f"announces {announced:,} vectors but has {count:,}; get it whole")
    if not found:
        raise DataError(path, f"has none of the {len(ids):,} words; check the file and tokenizer")
    log.info("%s: vectors for %s of %s words", path, f"{len(found):,}", f"{len(ids):,}")


def _numbers(fields: list[bytes], place: str) -> np.ndarray:
    try:
        values = np.array([float(field) for field in fields])
        if np.all(np.abs(values) < 1e38):
            return values
    except ValueError:
        pass
    raise DataError(place, f"expected finite numbers, got {show(b' '.join(fields))}; fix the line")
