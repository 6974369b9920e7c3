"""Keeps the features of a table's recordings in the cache, so that each file is decoded once."""

import contextlib
import dataclasses
import functools
import hashlib
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import BadRow
from tfseq.core.logs import progress_bar
from tfseq.data.buckets import Sequences
from tfseq.data.cache import Cache, Writer, release
from tfseq.data.cached_words import SequenceWriter
from tfseq.formats.audio import Sound
from tfseq.formats.audio_tables import Transcribed
from tfseq.preprocess.log_mel import LogMel

_TEXTS_PER_BLOCK = 4096


class AudioCorpus:
    """The features of N `rows`, in W windows. A row that cannot be read has no window.

    Attributes:
        rows_of_windows: The index [W] of each window's row. A row's windows follow each other.
        fingerprints: A hash [N] of each row's samples, or 0.
        faults: For each row that cannot be read, by its index, the error.
    """

    def __init__(
        self, tables: Sequence[Path], rows: list[Transcribed], preprocessor: LogMel, cache: Cache
    ) -> None:
        self.rows = rows
        self.preprocessor = preprocessor
        self._tables = tables
        self._cache = cache
        recipe = ["log-mel", dataclasses.asdict(preprocessor.mel)]
        # As its state, the rows replace the entry when they change, and leave no old one behind.
        entry = cache.get(tables, recipe, self._write_features, state=_hash(self._stamps()))
        self._features = entry.arrays["features"].reshape(-1, preprocessor.mel.num_mels)
        self._starts = entry.arrays["starts"]
        self.rows_of_windows = entry.arrays["rows"]
        self.fingerprints = entry.arrays["fingerprints"]
        self.faults = {
            index: BadRow(rows[index].recording.place, problem)
            for index, problem in entry.facts["faults"]
        }
        self._texts_hash = _hash(row.text for row in rows)

    @functools.cached_property
    def targets(self) -> Sequences:
        """The ids of each row's transcript."""
        recipe = ["transcripts", self.preprocessor.digest()]
        entry = self._cache.get(self._tables, recipe, self._write_targets, state=self._texts_hash)
        return Sequences(entry.arrays["ids"], entry.arrays["starts"])

    @property
    def digest(self) -> str:
        """A hash of the samples, the transcripts, and how both are encoded."""
        # Features are rounded in another way on another machine, and a run must resume there too.
        samples = hashlib.sha256(self.fingerprints.tobytes()).hexdigest()
        return _hash([samples, self._texts_hash, self.preprocessor.digest()])

    @functools.cached_property
    def window_counts(self) -> np.ndarray:
        """The number [N] of each row's windows."""
        return np.bincount(self.rows_of_windows, minlength=len(self.rows))

    def window_lengths(self) -> np.ndarray:
        """Returns the frames [W] that the network reads of each window."""
        mel = self.preprocessor.mel
        if mel.fills_windows:
            return np.full(len(self.rows_of_windows), mel.window_frames)
        return np.diff(self._starts)

    def seconds(self, is_chosen: np.ndarray) -> float:
        """Returns about how long the chosen of the W windows are together."""
        frames = np.diff(self._starts)[is_chosen].sum()
        return frames / self.preprocessor.mel.frames_per_second

    def features(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features [B, T, F] of some windows, and their lengths."""
        spans = zip(self._starts[windows], self._starts[windows + 1], strict=True)
        padded = self.preprocessor.mel.padded([self._features[start:end] for start, end in spans])
        release(self._features)  # Otherwise the process would come to hold the whole corpus.
        return padded

    def _stamps(self) -> Iterator[tuple[Any, ...]]:
        """Yields for each row what tells whether its samples have changed."""
        for row in self.rows:
            recording = row.recording
            path = str(recording.content)
            stamp = None
            with contextlib.suppress(OSError, ValueError):
                status = os.stat(path)
                stamp = (status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            yield path, recording.offset, recording.duration, recording.flaw, stamp

    def _write_features(self, writer: Writer) -> dict[str, Any]:
        writer.append("features", np.zeros(0, np.float32))
        writer.append("starts", np.zeros(1, np.int64))
        writer.append("rows", np.zeros(0, np.int64))
        faults = []
        num_frames = 0
        with progress_bar(total=len(self.rows), desc="reading audio", unit="file", delay=1) as bar:
            for index, row in enumerate(self.rows):
                bar.update()
                try:
                    sound = row.recording.read()
                except BadRow as error:
                    faults.append([index, str(error.problem)])
                    writer.append("fingerprints", np.zeros(1, np.uint64))
                    continue
                writer.append("fingerprints", _fingerprint(sound))
                for samples in self.preprocessor.mel.windows(sound):
                    features = self.preprocessor.features(samples)
                    num_frames += len(features)
                    writer.append("features", features)
                    writer.append("starts", np.array([num_frames]))
                    writer.append("rows", np.array([index]))
        return {"faults": faults}

    def _write_targets(self, writer: Writer) -> dict[str, Any]:
        sequences = SequenceWriter(writer)
        for first in range(0, len(self.rows), _TEXTS_PER_BLOCK):
            texts = [row.text for row in self.rows[first : first + _TEXTS_PER_BLOCK]]
            targets = self.preprocessor.targets(texts)
            ids = np.array([number for target in targets for number in target], np.int32)
            sequences.append(ids, np.array([len(target) for target in targets]))
        return {}


def _fingerprint(sound: Sound) -> np.ndarray:
    digest = hashlib.blake2b(sound.samples.data, digest_size=8, salt=b"%d" % sound.rate).digest()
    return np.frombuffer(digest, np.uint64)


def _hash(items: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for item in items:
        digest.update(repr(item).encode())
    return digest.hexdigest()[:16]
