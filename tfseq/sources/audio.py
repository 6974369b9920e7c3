"""Recordings with their transcripts, from a table of paths."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from tfseq.core.errors import BadRow, ConfigError, DataError, Mistakes, show, unknown
from tfseq.core.logs import log
from tfseq.core.options import Range, Size
from tfseq.core.structs import NO_TARGET, Batch, Field
from tfseq.data.buckets import Buckets
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.data.holdout import is_among
from tfseq.formats.audio import MAX_RATE, MIN_RATE, is_audio
from tfseq.formats.audio_tables import AudioTable, Transcribed, audio_role, folded, text_role
from tfseq.formats.checks import Checks
from tfseq.formats.files import absolute, find_files
from tfseq.formats.objects import rows_of
from tfseq.formats.table import Column, Separator
from tfseq.formats.text import Encoding, TextFile
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.framing import SpeechFraming
from tfseq.preprocess.log_mel import LogMel
from tfseq.preprocess.plain.log_mel import MelSettings
from tfseq.sources.audio_corpus import AudioCorpus
from tfseq.sources.audio_groups import groups_of
from tfseq.sources.base import OptionRoles, Start, register_source
from tfseq.sources.split import HELD_OUT_NOTE, Part, Split
from tfseq.sources.text_files import PieceOption, check_path
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.byte_pieces import BytePieceVocabulary
from tfseq.vocab.characters import CharacterVocabulary

_FRAME_SECONDS = 0.025
_STEP_SECONDS = 0.01
_WINDOW_SECONDS = 60
_HIGHEST_USEFUL_RATE = 16_000
_PASSED_BAND = 0.93  # The share of the frequencies that resampling leaves as they are.
_SAMPLED_RECORDINGS = 101  # So many decide the sample rate.


@register_source("Audio")
@dataclasses.dataclass(eq=False, kw_only=True)
class Audio(Split, PieceOption):
    """Gives log-mel features as "data" [T, num_mels], and a transcript's ids as "classes" [L]."""

    task = "speech"
    object_keys = ("path", "text")
    most_held_out = 2000
    option_roles = OptionRoles(
        inherited=("allow",),
        file_format=("audio_column", "text_column", "separator", "header", "encoding"),
        training=("symbols", "fold", "sample_rate", "window", "language"),
        shaping=("num_mels", "pieces"),
    )

    path: str | None = None
    audio_column: Column | None = None
    text_column: Column | None = None
    separator: Separator | None = None
    header: bool | None = None
    encoding: Encoding = "utf-8"
    symbols: Literal["characters", "language_model"] | Size | None = None  # Or so many subwords.
    fold: bool = False  # Learns transcripts in lower case and without punctuation.
    sample_rate: Annotated[int, Range(MIN_RATE, MAX_RATE + 1)] | None = None
    num_mels: Annotated[int, Range(4, 257)] = 80
    window: Annotated[float, Range(2, 601)] | None = None  # The most seconds at a time.
    language: str | None = None  # That of the recordings, for a pretrained model.

    def fields(self) -> dict[str, Field]:
        features = Field("float32", "data", (self.num_mels,))
        return {"data": features, "classes": Field("int32", "classes")}

    def check(self, batching: Batching, carries_state: bool) -> None:
        super().check(batching, carries_state)
        if self.has_data and batching.training:
            check_path(self.path, batching)
        for name in ("symbols", "sample_rate"):
            if self.pieces and getattr(self, name):
                problem = "does not go with a pretrained model, which has its own; remove it"
                raise ConfigError(f"{batching.key}.{name}", problem)
        if self.language and not self.pieces:
            raise ConfigError(f"{batching.key}.language", "is for a pretrained model; remove it")

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        if self.pieces:
            return self._pretrained_preprocessor(start)
        mel = self._mel_settings(start)
        vocabularies = {"classes": self._vocabulary(start, mel, cache)}
        return LogMel(vocabularies=vocabularies, mel=mel, folds=self.fold)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        check_path(self.path, batching)
        if not isinstance(preprocessor, LogMel):
            raise ConfigError(f"{batching.key}.class", "reads audio, but the model does not")
        rules = preprocessor.target_rules
        if batching.training and any(len(choices) > 1 for choices in rules.prefix):
            raise ConfigError("train.language", "is missing; give a code such as 'en' to train")
        corpus = self._corpus(preprocessor, cache)
        part = self._part(corpus, batching)
        dataset = AudioBatches(corpus, part, batching, cache)
        bad_rows = list(corpus.faults.values())
        if batching.training:
            bad_rows += self._long_recordings(corpus, part)
            _check_has_transcripts(corpus, part, self.checks(batching.key))
        if rules.max_length:
            bad_rows += _long_transcripts(corpus, part, rules.max_length)
        dataset.bad_rows = bad_rows
        dataset.formats = [table.about(text_role(self.text_column)) for table in self._tables]
        return dataset

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        """Makes the paths absolute, since the file of these lines lies in the cache."""
        for number, row in enumerate(rows_of(objects, self.object_keys, place)):
            if isinstance(row, dict) and list(row) == [0, 1]:
                row = list(row.values())
            if isinstance(row, list) and len(row) == 2:
                row = dict(zip(self.object_keys, row, strict=True))
            cells = {}
            has_path = False
            for name, cell in row.items() if isinstance(row, dict) else ():
                if isinstance(cell, str | os.PathLike) and is_audio(str(cell)):
                    cell = absolute(str(cell))
                    has_path = True
                cells[str(name)] = "" if cell is None else cell
            if not has_path:
                problem = f"expected the path of an audio file and its transcript, got {show(row)}"
                raise DataError(f"{place}[{number}]", problem)
            yield json.dumps(cells, default=str).encode() + b"\n"

    # Reading.

    @functools.cached_property
    def _files(self) -> list[Path]:
        files = [path for path in find_files(self.place) if not is_audio(path.name)]
        if not files:
            problem = "has recordings alone; give a table with the columns `path` and `text`"
            raise DataError(self.place, problem, setting="path")
        return files

    @functools.cached_property
    def _tables(self) -> list[AudioTable]:
        role = audio_role(self.audio_column)
        files = [TextFile(path, self.encoding) for path in self._files]
        return [AudioTable.open(file, role, self.separator, self.header) for file in files]

    @functools.cached_property
    def _rows(self) -> list[Transcribed]:
        role = text_role(self.text_column)
        rows = [row for table in self._tables for row in table.transcribed(role)]
        if not any(row.text for row in rows):
            problem = "has no transcripts; check `text_column`"
            raise DataError(self.place, problem, setting="text_column")
        return rows

    def _corpus(self, preprocessor: LogMel, cache: Cache) -> AudioCorpus:
        corpus = AudioCorpus(self._files, self._rows, preprocessor, cache)
        if not len(corpus.rows_of_windows):
            with Mistakes() as mistakes:
                mistakes.add(*corpus.faults.values())
        return corpus

    def _part(self, corpus: AudioCorpus, batching: Batching | None = None) -> Part:
        """Holds out whole groups, and none of which loaded weights have heard a recording."""
        groups = groups_of(corpus.rows, corpus.fingerprints)
        if batching and batching.trained_on is not None:
            is_known = is_among(corpus.fingerprints, batching.trained_on)
            batching = dataclasses.replace(batching, trained_on=np.unique(groups.hashes[is_known]))
        part = self.part(len(corpus.rows), lambda: groups.hashes, self.place, batching)
        if part.note and groups.kind:
            note = part.note.replace(HELD_OUT_NOTE, f"{HELD_OUT_NOTE} by {groups.kind}")
            return dataclasses.replace(part, note=note)
        return part

    def _long_recordings(self, corpus: AudioCorpus, part: Part) -> Iterator[BadRow]:
        """Finds those with several windows, among which nobody can share out the words."""
        seconds = corpus.preprocessor.mel.window_seconds
        problem = f"is longer than the {seconds:g} seconds that training takes"
        fix = "give each of its parts a row, with `offset`, `duration` and its own transcript"
        if self.window or not self.pieces:  # Otherwise it is the most that the model allows.
            fix += ", or raise train.window"
        for row in np.flatnonzero(part.chosen & (corpus.window_counts > 1)):
            yield corpus.rows[row].recording.fault(f"{problem}; {fix}")

    # The preprocessor.

    def _vocabulary(self, start: Start, mel: MelSettings, cache: Cache) -> Vocabulary:
        if self.symbols == "language_model":
            vocabulary = start.language_model
            if vocabulary is None:
                raise ConfigError("language_model", "is missing, and train.symbols needs it")
            if not vocabulary.lossless:
                problem = f"has {vocabulary.unit}s, which cannot spell every transcript"
                raise ConfigError("language_model", f"{problem}; use one of bytes or subwords")
            return vocabulary
        loaded = start.vocabularies.get("classes")
        if loaded is not None and loaded.lossless:
            return loaded
        texts = [folded(row.text) if self.fold else row.text for row in self._rows]
        if isinstance(self.symbols, int):
            corpus = self._corpus(LogMel(vocabularies={}, mel=mel), cache)
            trained = itertools.compress(texts, self._part(corpus).chosen)
            text = np.frombuffer("\n".join(trained).encode(), np.uint8)
            return BytePieceVocabulary.learn(text, self.symbols)
        characters = sorted(set("".join(texts)))
        log.info("train: %d characters: %s", len(characters), show("".join(characters), 70))
        return CharacterVocabulary(characters)

    def _mel_settings(self, start: Start) -> MelSettings:
        if isinstance(start.preprocessor, LogMel):  # Its weights know features at this rate only.
            rate = start.preprocessor.mel.sample_rate
            if self.sample_rate not in (None, rate):
                problem = f"is {self.sample_rate}, but {rate} in the run of `load`; remove it"
                raise ConfigError("train.sample_rate", problem)
        else:
            rate = self.sample_rate or self._usual_rate()
        frame_step = round(_STEP_SECONDS * rate)
        mel = MelSettings(
            sample_rate=rate,
            frame_length=2 * round(_FRAME_SECONDS * rate / 2),
            frame_step=frame_step,
            num_mels=self.num_mels,
            max_frequency=_PASSED_BAND * rate / 2,
            window_frames=round((self.window or _WINDOW_SECONDS) * rate / frame_step),
        )
        if not mel.filters().any(axis=0).all():
            problem = f"is {self.num_mels}, so at {rate:,} samples a second a band would be empty"
            raise ConfigError("train.num_mels", f"{problem}; lower it")
        return mel

    def _usual_rate(self) -> int:
        """Returns the recordings' median rate. Above theirs, features would show only noise."""
        rates = []
        for row in self._rows[:: len(self._rows) // _SAMPLED_RECORDINGS + 1]:
            with contextlib.suppress(BadRow):  # Opening the data lists them all.
                rates.append(row.recording.read().rate)
        return min(statistics.median_low(rates or [MAX_RATE]), _HIGHEST_USEFUL_RATE)

    def _pretrained_preprocessor(self, start: Start) -> Preprocessor:
        framing = start.pretrained_framing()
        if not isinstance(framing, SpeechFraming):
            raise ConfigError("pretrained", "is no model of speech; use one such as Whisper")
        mel = framing.mel
        if self.window:
            frames = round(self.window * mel.frames_per_second)
            if frames > mel.window_frames:
                problem = f"is more than the model's {mel.window_seconds:g} seconds"
                raise ConfigError("train.window", f"{problem}; lower it")
            mel = dataclasses.replace(mel, window_frames=frames)
        rules = framing.target_rules
        if self.language and framing.languages:
            if self.language not in framing.languages:
                problem = unknown("code", self.language, framing.languages)
                raise ConfigError("train.language", problem)
            language = [framing.languages[self.language]]
            rules = dataclasses.replace(rules, prefix=[language, *rules.prefix[1:]])
        elif self.language not in (None, "en"):
            problem = "is not 'en', the model's only one; use another model"
            raise ConfigError("train.language", problem)
        vocabularies = {"classes": start.vocabularies["data"]}
        return LogMel(vocabularies=vocabularies, mel=mel, target_rules=rules, folds=self.fold)


@register_source("AudioPieces")
@dataclasses.dataclass(eq=False, kw_only=True)
class AudioPieces(Audio):
    """Is Audio with the features and the pieces of the pretrained model."""

    pieces: bool = True


class AudioBatches(Buckets):
    """Batches the windows of a part of a corpus.

    Nobody knows which words fall into which window. So those of a long recording have no target,
    and count only towards the error rates.
    """

    def __init__(self, corpus: AudioCorpus, part: Part, batching: Batching, cache: Cache) -> None:
        self._corpus = corpus
        is_chosen = part.chosen[corpus.rows_of_windows]

        def lengths() -> np.ndarray:
            return np.where(is_chosen, corpus.window_lengths(), -1)

        super().__init__(lengths, self._batch_of, corpus.digest + part.suffix, batching, cache)
        self.read_fingerprints = lambda: corpus.fingerprints[corpus.rows_of_windows]
        self.quote_example = self._quoted
        is_split = np.any(part.chosen & (corpus.window_counts > 1))
        unit = "windows of recordings" if is_split else "recordings"
        minutes = corpus.seconds(is_chosen) / 60
        kilohertz = corpus.preprocessor.mel.sample_rate / 1000
        self.describe(unit, f", {minutes:,.1f} min at {kilohertz:g} kHz{part.note}")

    def transcribed(self, index: int) -> Iterator[tuple[int, int, Transcribed]]:
        """Yields for each row of a batch the numbers of its window and its recording, and that."""
        for window in self.chosen(0, index).tolist():
            row = int(self._corpus.rows_of_windows[window])
            yield window, row, self._corpus.rows[row]

    def spread_batches(self, stride: int) -> list[int]:
        """Returns every `stride`-th batch, or all if that would part a recording's windows."""
        if np.any(self._corpus.window_counts[self._corpus.rows_of_windows[self.numbers()]] > 1):
            stride = 1
        return list(range(0, self.num_batches, stride))

    def _batch_of(self, windows: np.ndarray) -> Batch:
        corpus = self._corpus
        rows = corpus.rows_of_windows[windows]
        features, num_frames = corpus.features(windows)
        ids, num_ids = corpus.targets.padded(rows)
        is_split = corpus.window_counts[rows] > 1
        if corpus.preprocessor.target_rules.end_id is not None:
            num_ids[is_split] = 0
        else:  # For CTC, an empty target would mean silence.
            num_ids[is_split] = 1
            ids[is_split, 0] = NO_TARGET
        ids = ids[:, : max(1, num_ids.max())]
        return Batch({"data": features, "classes": ids}, {"data": num_frames, "classes": num_ids})

    def _quoted(self, window: int) -> str:
        recording, text, _ = self._corpus.rows[self._corpus.rows_of_windows[window]]
        return f"{recording.place} ({recording.name}, {show(text, 40)})"


def _long_transcripts(corpus: AudioCorpus, part: Part, max_length: int) -> Iterator[BadRow]:
    """Finds the targets for which a decoder has too few positions."""
    lengths = np.diff(corpus.targets.starts)
    has_target = part.chosen & (corpus.window_counts <= 1)
    for row in np.flatnonzero(has_target & (lengths > max_length)):
        problem = f"has a transcript of {lengths[row]:,} pieces, and {max_length:,} fit"
        yield corpus.rows[row].recording.fault(f"{problem}; check that it is the right one")


def _check_has_transcripts(corpus: AudioCorpus, part: Part, checks: Checks) -> None:
    """Such rows are meant as noise in some tables, and were forgotten in others."""
    empty = [row for row in itertools.compress(corpus.rows, part.chosen) if not row.text]
    if empty:
        counts = f"{len(empty):,} of {part.chosen.sum():,}"
        problem = f"{counts} recordings have no transcript, and would be learned as silence"
        fix = "transcribe them, or leave them out"
        checks.report("no_transcript", f"{problem}; {fix}", place=empty[0].recording.place)
