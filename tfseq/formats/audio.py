"""Reads recordings with libsndfile, and refuses those that are missing, empty or cut."""

import dataclasses
import io
import math
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfseq.core.errors import BadRow, ConfigError, Place

MIN_RATE = 4000
MAX_RATE = 192_000
SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".au", ".sph")
# Users have these too, so they must be refused by name, and not passed over in a folder.
OTHER_SUFFIXES = (".m4a", ".aac", ".wma", ".mp4", ".webm", ".amr")

_MAGIC = re.compile(
    rb"(?s)(RIFF|RF64|RIFX)....WAVE|fLaC|OggS|ID3[\2-\4]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]|FORM....AIF"
)
_FRAMES_PER_READ = 1 << 18
# libsndfile reads a cut file as far as it goes, and mentions that only in its log.
_WRONG_SIZE = re.compile(
    r"(?m)^\s*(?:data|SSND|riff|Data Size|Riff size)\s*: (\d+) \(should be (\d+)"
)
_OGG_HEADER_BYTES = 27  # The last one counts the page's segments, whose sizes follow.
_MAX_OGG_PAGE_BYTES = 65_307
# A program that writes to a pipe cannot know the size, and states about the largest one.
UNKNOWN_SIZE = 0x7F00_0000
_SEGMENT_SLACK = 0.05  # Manifests round their seconds.
# An MP3 frame takes bits from those before it, so the decoder needs a run-up after a jump.
_MP3_RUN_UP_SECONDS = 1
_MAX_UNREAD_SHARE = 0.01  # At a constant bit rate, the guess of an MP3's length is this close.
_MAX_UNREAD_BYTES = 4096  # Tags may follow the sound.
_COPY_AGAIN = "copy it again, or leave it out"


class Sound(NamedTuple):
    """Mono float32 samples [N], whose full scale is 1, and how many make a second."""

    samples: np.ndarray
    rate: int


@dataclasses.dataclass(frozen=True)
class Recording:
    """Says where a recording is. Nothing is read until it is asked for.

    Attributes:
        place: What messages call its row.
        name: What answers call it.
        content: A file, a file's bytes, or the sound itself.
        offset, duration: The part of the file that is meant, in seconds.
        flaw: What is wrong with its row. Reading raises that, so that it is listed with the others.
    """

    place: Place
    name: str
    content: Path | bytes | Sound
    offset: float = 0.0
    duration: float | None = None
    flaw: str | None = None

    @property
    def is_segment(self) -> bool:
        return bool(self.offset or self.duration)

    def read(self, max_seconds: float = math.inf) -> Sound:
        """Returns the mean of the channels, or raises BadRow."""
        if self.flaw:
            raise BadRow(self.place, self.flaw)
        sound = self.content if isinstance(self.content, Sound) else self._decoded(max_seconds)
        if not len(sound.samples):
            raise self.fault("is empty, since it has no samples; leave it out")
        self._check_size(len(sound.samples), sound.rate, max_seconds)
        if not np.isfinite(sound.samples).all():
            raise self.fault(f"holds NaN or infinity; {_COPY_AGAIN}")
        return sound

    def fault(self, problem: str) -> BadRow:
        """Returns an error that names both its row and its file."""
        if isinstance(self.content, Path) and str(self.place) != str(self.content):
            problem = f"{self.content} {problem}"
        return BadRow(self.place, problem)

    def _check_size(self, frames: int, rate: int, max_seconds: float) -> None:
        if not MIN_RATE <= rate <= MAX_RATE:
            problem = f"has {rate:,} samples a second"
            raise self.fault(f"{problem}; resample it to between {MIN_RATE:,} and {MAX_RATE:,}")
        if frames > max_seconds * rate:
            raise self.fault(f"is longer than {max_seconds:,} seconds; cut it")

    def _decoded(self, max_seconds: float) -> Sound:
        soundfile = _library()
        try:
            with self._opened() as raw, soundfile.SoundFile(raw) as file:
                self._check_size(file.frames, file.samplerate, max_seconds)
                samples = self._samples(file)
                if file.format == "MP3" and self.duration is None:
                    self._check_all_was_read(raw)
                return Sound(samples, file.samplerate)
        except BadRow:
            raise
        except FileNotFoundError:
            raise self.fault("is missing; check the path") from None
        except soundfile.LibsndfileError as error:
            reason = error.error_string.removeprefix("Error : ").rstrip(".")
            problem = f"is cut, damaged, or no WAV, FLAC, Ogg or MP3 ({reason})"
            raise self.fault(f"{problem}; convert it, {_COPY_AGAIN}") from None
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or str(error)
            raise self.fault(f"cannot be read ({reason}); check the path") from None

    def _opened(self) -> Any:
        """Returns a file without a name, so that its content alone decides its format."""
        if isinstance(self.content, Path):
            size = self.content.stat().st_size
            raw: Any = open(os.open(self.content, os.O_RDONLY), "rb")  # noqa: SIM115
        else:
            size = len(self.content)
            raw = io.BytesIO(self.content)  # type: ignore[arg-type]
        if not size:
            raw.close()
            raise self.fault(f"is empty; {_COPY_AGAIN}")
        return raw

    def _samples(self, file: Any) -> np.ndarray:
        if _is_cut(file.extra_info) or (file.format == "OGG" and self._ends_within_a_page()):
            raise self.fault(f"is cut short; {_COPY_AGAIN}")
        first, count = self._segment(file.frames, file.samplerate)
        run_up = 0
        if file.format == "MP3":
            run_up = min(first, _MP3_RUN_UP_SECONDS * file.samplerate)
        if first:
            file.seek(first - run_up)
        count += run_up
        # soundfile would seek after each block, which makes an MP3's decoder drop some sound.
        file.seekable = lambda: False
        blocks = [np.zeros(0, np.float32)]
        while count:
            block = file.read(min(count, _FRAMES_PER_READ), "float32", always_2d=True)
            if not len(block):
                break
            blocks.append(block.mean(axis=1))
            count -= len(block)
        if count and (file.format != "MP3" or self._states_its_length()):
            raise self.fault(f"is cut short; {_COPY_AGAIN}")
        return np.concatenate(blocks)[run_up:]

    def _check_all_was_read(self, raw: Any) -> None:
        """libsndfile stops at the length that it has guessed from an MP3's first frame."""
        position = raw.tell()
        size = raw.seek(0, os.SEEK_END)
        is_much_left = size - position > max(_MAX_UNREAD_BYTES, _MAX_UNREAD_SHARE * size)
        if is_much_left and not self._states_its_length():
            problem = "has a variable bit rate and states no length, so only a part can be read"
            raise self.fault(f"{problem}; convert it to FLAC")

    def _segment(self, frames: int, rate: int) -> tuple[int, int]:
        """Returns the first frame that is meant, and the number of frames."""
        first = round(self.offset * rate)
        end = frames if self.duration is None else first + round(self.duration * rate)
        if first > frames or end > frames + _SEGMENT_SLACK * rate:
            problem = f"ends after {frames / rate:.2f} seconds, before its segment does"
            raise self.fault(f"{problem}; check `offset` and `duration`")
        return first, min(end, frames) - first

    def _ends_within_a_page(self) -> bool:
        """Whether the last page of an Ogg file is shorter than its header says."""
        with self._opened() as raw:
            raw.seek(max(0, raw.seek(0, os.SEEK_END) - _MAX_OGG_PAGE_BYTES))
            tail = raw.read()
        page = tail[tail.rfind(b"OggS") :]
        if len(page) < _OGG_HEADER_BYTES:
            return True
        content_start = _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
        return len(page) < content_start + sum(page[_OGG_HEADER_BYTES:content_start])

    def _states_its_length(self) -> bool:
        """Whether an MP3 file has a header with its length. Without one, that is only a guess."""
        with self._opened() as raw:
            tag = raw.read(10)
            tag_size = 0
            if tag.startswith(b"ID3"):
                for byte in tag[6:]:  # Each has seven bits of the size.
                    tag_size = tag_size << 7 | byte
            raw.seek(tag_size)
            return bool(re.search(rb"Xing|Info", raw.read(64)))


def _is_cut(log: str) -> bool:
    for stated, actual in _WRONG_SIZE.findall(log):
        if int(actual) < int(stated) < UNKNOWN_SIZE:
            return True
    return False


def is_audio(name: str) -> bool:
    """Whether a file's name says that it is a recording."""
    return name.lower().endswith(SUFFIXES + OTHER_SUFFIXES)


def begins_as_audio(head: bytes) -> bool:
    return bool(_MAGIC.match(head))


def _library() -> Any:
    try:
        import soundfile
    except (ImportError, OSError) as error:  # It raises OSError if it finds no libsndfile.
        raise ConfigError("audio", f"cannot be read ({error}); pip install soundfile") from None
    return soundfile
