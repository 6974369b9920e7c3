"""Finds the recordings that must stay on one side when a share of them is held out.

A model does better on voices and rooms that it knows. So dev gets whole speakers, or else whole
files of segments, if there are so many that it can spare one.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tfseq.data.fingerprints import fingerprint_texts
from tfseq.formats.audio_tables import Transcribed

_MIN_GROUPS = 10  # Of fewer, a single one is more than the usual share.


class Groups(NamedTuple):
    """A hash [N] of each row's group, and what the log calls a group of more than copies."""

    hashes: np.ndarray
    kind: str | None


def groups_of(rows: Sequence[Transcribed], fingerprints: np.ndarray) -> Groups:
    """Groups N rows, whose samples have the `fingerprints` [N]."""
    speakers = [row.speaker for row in rows]
    files = [row.recording.name if row.recording.is_segment else "" for row in rows]
    for kind, names in (("speaker", speakers), ("file", files)):
        if len(set(names) - {""}) >= _MIN_GROUPS:
            return Groups(_hashes(names, fingerprints), kind)
    return Groups(fingerprints, None)


def _hashes(names: list[str], fingerprints: np.ndarray) -> np.ndarray:
    """A row without a name is a group of its own. Copies under several names all join one."""
    of_names = fingerprint_texts([name.encode(errors="replace") for name in names]).fingerprints
    has_name = np.array([bool(name) for name in names])
    hashes = np.where(has_name, of_names, fingerprints)
    distinct, originals = np.unique(fingerprints, return_inverse=True)
    of_originals = np.zeros(len(distinct), np.uint64)
    np.maximum.at(of_originals, originals, hashes)
    return of_originals[originals]
