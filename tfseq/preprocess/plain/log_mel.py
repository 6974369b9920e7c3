"""Turns samples into log-mel features, in plain Python."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfseq.formats.audio import Sound
from tfseq.preprocess.plain.base import PlainPreprocessor
from tfseq.preprocess.plain.resampling import resampled

MIN_POWER = 1e-10
DYNAMIC_RANGE = 8  # The powers of ten below a window's peak at which all is equally silent.
LOWEST_PEAK = -5  # Anything quieter is not turned up further, so that silence stays silence.
PAUSE_FRAMES = 20  # A long recording is cut in the middle of the quietest stretch of this length.
MIN_PAUSE_ENERGY = 1e-6  # All that is quieter is an equally good pause.

# Slaney's mel scale is linear below 1 kHz, and logarithmic above.
_KNEE_HERTZ = 1000
_KNEE_MELS = 15
_MELS_PER_LOG = 27 / math.log(6.4)


@dataclasses.dataclass(frozen=True)
class MelSettings:
    """Defines the features. They are Whisper's, with any sizes.

    Attributes:
        sample_rate: Every recording is resampled to this.
        frame_length, frame_step: In samples. Frame t has its middle at sample t * frame_step.
        num_mels, max_frequency: The filters lie between 0 and so many hertz.
        window_frames: The most frames that the network gets at a time.
        fills_windows: Whether silence fills each window up to that length.
        is_relative: Whether levels count from the window's peak, so that its volume is irrelevant.
    """

    sample_rate: int
    frame_length: int
    frame_step: int
    num_mels: int
    max_frequency: float
    window_frames: int
    fills_windows: bool = False
    is_relative: bool = True

    @property
    def frames_per_second(self) -> float:
        return self.sample_rate / self.frame_step

    @property
    def window_seconds(self) -> float:
        return self.window_frames / self.frames_per_second

    @property
    def window_samples(self) -> int:
        return self.window_frames * self.frame_step

    @property
    def silence_after(self) -> int:
        """So many zeros follow a window's samples, so that its last frame is silent."""
        return self.frame_step + self.frame_length // 2

    @property
    def earliest_cut(self) -> int:
        """The frames that a window has at least, unless it is the last."""
        return self.window_frames * 2 // 3

    @property
    def shortest_rest(self) -> int:
        """The frames that a cut leaves at least."""
        return self.window_frames // 6

    def hann_window(self) -> np.ndarray:
        return np.hanning(self.frame_length + 1)[:-1]

    def filters(self) -> np.ndarray:
        """Returns triangles of equal area [bins, num_mels], evenly spaced on Slaney's scale."""
        top = self.max_frequency / _KNEE_HERTZ
        top_mels = _KNEE_MELS + math.log(top) * _MELS_PER_LOG if top > 1 else _KNEE_MELS * top
        mels = np.linspace(0, top_mels, self.num_mels + 2)
        logarithmic = np.exp((mels - _KNEE_MELS) / _MELS_PER_LOG)
        corners = _KNEE_HERTZ * np.where(mels > _KNEE_MELS, logarithmic, mels / _KNEE_MELS)
        bins = np.fft.rfftfreq(self.frame_length, 1 / self.sample_rate)[:, None]
        rising = (bins - corners[:-2]) / (corners[1:-1] - corners[:-2])
        falling = (corners[2:] - bins) / (corners[2:] - corners[1:-1])
        return np.maximum(0, np.minimum(rising, falling)) * 2 / (corners[2:] - corners[:-2])

    def window_starts(self, samples: np.ndarray) -> list[int]:
        """Returns the first sample of each window. A long recording is cut at its pauses."""
        step = self.frame_step
        starts = [0]
        while len(samples) - starts[-1] > self.window_samples:
            rest = samples[starts[-1] :]
            latest_cut = min(self.window_frames, len(rest) // step - self.shortest_rest)
            frames = rest[self.earliest_cut * step : latest_cut * step].reshape(-1, step)
            energies = np.square(frames, dtype=np.float64).sum(axis=1)
            stretches = sliding_window_view(energies, PAUSE_FRAMES).sum(axis=1)
            # In whole decibels, the choice does not hang on how a resampler has rounded.
            levels = np.round(10 * np.log10(stretches + MIN_PAUSE_ENERGY))
            last_quietest = np.flatnonzero(levels == levels.min())[-1]
            cut = self.earliest_cut + int(last_quietest) + PAUSE_FRAMES // 2
            starts.append(starts[-1] + cut * step)
        return starts

    def windows(self, sound: Sound) -> list[np.ndarray]:
        """Resamples a recording, and returns the samples of each of its windows."""
        samples = resampled(sound.samples, sound.rate, self.sample_rate)
        return np.split(samples, self.window_starts(samples)[1:])

    def padded(self, windows: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features of some windows as the network reads them, [B, T, F] and [B]."""
        lengths = np.array([len(features) for features in windows], np.int32)
        if self.fills_windows:
            lengths[:] = self.window_frames
        padded = np.zeros((len(windows), lengths.max(), self.num_mels), np.float32)
        for row, features in enumerate(windows):
            padded[row, : len(features)] = features
            padded[row, len(features) : lengths[row]] = features[-1]
        return padded, lengths


@dataclasses.dataclass(frozen=True)
class TargetRules:
    """What a pretrained decoder writes around a transcript. A model for CTC has none of this.

    Attributes:
        prefix: For each step before the transcript, the ids that may stand there.
        before_text: What a transcript's text begins with.
        end_id: Ends a transcript. No higher id may stand in one.
        suppressed: Further ids that a search never writes.
        suppressed_first: Those that it does not begin a transcript with.
        max_length: The most ids of a target, with all of the above.
    """

    prefix: list[list[int]] = dataclasses.field(default_factory=list)
    before_text: str = ""
    end_id: int | None = None
    suppressed: list[int] = dataclasses.field(default_factory=list)
    suppressed_first: list[int] = dataclasses.field(default_factory=list)
    max_length: int | None = None

    def allowed(self, num_symbols: int) -> np.ndarray:
        """Returns bool [steps, num_symbols]. Its last row holds for all further steps."""
        allowed = np.zeros((len(self.prefix) + 2, num_symbols), bool)
        for step, ids in enumerate(self.prefix):
            allowed[step, ids] = True
        allowed[-2:, : None if self.end_id is None else self.end_id + 1] = True
        allowed[-2:, self.suppressed] = False
        allowed[-2, self.suppressed_first] = False
        return allowed


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainLogMel(PlainPreprocessor):
    """The plain form of `LogMel`."""

    mel: MelSettings
    target_rules: TargetRules
    folds: bool

    def features(self, samples: np.ndarray) -> np.ndarray:
        mel = self.mel
        num_frames = math.ceil((len(samples) + mel.silence_after) / mel.frame_step)
        num_frames = min(num_frames, mel.window_frames)
        signal = np.pad(samples.astype(np.float64), (0, num_frames * mel.frame_step - len(samples)))
        signal = np.pad(signal, mel.frame_length // 2, mode="reflect")
        frames = sliding_window_view(signal, mel.frame_length)[:: mel.frame_step][:num_frames]
        powers = np.square(np.abs(np.fft.rfft(frames * mel.hann_window())))
        levels = np.log10(np.maximum(powers @ self._filters, MIN_POWER))
        peak = levels.max()
        if mel.is_relative:
            peak = max(peak, LOWEST_PEAK)
        levels = np.maximum(levels, peak - DYNAMIC_RANGE)
        if mel.is_relative:
            levels -= peak
        return (levels / (DYNAMIC_RANGE / 2) + 1).astype(np.float32)

    @functools.cached_property
    def _filters(self) -> np.ndarray:
        return self.mel.filters()
