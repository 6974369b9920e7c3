"""Turns samples into log-mel features, in stock ops. plain/log_mel.py has their settings."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Tensor
from tfseq.formats.audio import Sound
from tfseq.formats.audio_tables import folded
from tfseq.preprocess.base import PREPROCESSORS, Preprocessor
from tfseq.preprocess.plain.log_mel import (
    DYNAMIC_RANGE,
    LOWEST_PEAK,
    MIN_PAUSE_ENERGY,
    MIN_POWER,
    PAUSE_FRAMES,
    MelSettings,
    PlainLogMel,
    TargetRules,
)
from tfseq.preprocess.resampling import resampled


@PREPROCESSORS.register("log_mel")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class LogMel(Preprocessor):
    """Gives the features of each window of a recording as "data", and a transcript as "classes".

    Attributes:
        folds: Whether transcripts are learned in lower case and without punctuation.
    """

    kind = "log_mel"
    plain_class = PlainLogMel

    mel: MelSettings
    target_rules: TargetRules = dataclasses.field(default_factory=TargetRules)
    folds: bool = False

    def features(self, samples: np.ndarray) -> np.ndarray:
        """Maps the samples of one window to its features [T, F], which lie around -1 to 1."""
        return self._traced_features(tf.constant(samples, tf.float32)).numpy()

    def targets(self, texts: Sequence[str]) -> list[list[int]]:
        """Returns the ids of each transcript. They are empty if their prefix is not known."""
        rules = self.target_rules
        if any(len(choices) > 1 for choices in rules.prefix):
            return [[] for _ in texts]
        prefix = [choices[0] for choices in rules.prefix]
        end = [] if rules.end_id is None else [rules.end_id]
        spelled = []
        for text in texts:
            text = folded(text) if self.folds else text
            spelled.append((rules.before_text + text).encode() if text else b"")
        return [prefix + ids + end for ids in self.vocabularies["classes"].id_lists(spelled)]

    def encode_sounds(
        self, count: Tensor, sound_of: Callable[[Tensor], Sound]
    ) -> tuple[tf.RaggedTensor, Tensor]:
        """Returns the features [W, (T), F] of the windows of `count` sounds, and their sounds [W].

        `sound_of` gives the samples and the rate of a sound, by its index.
        """
        mel = self.mel

        def add_sound(row: Tensor, parts: list[tf.TensorArray]) -> tuple[Tensor, Any]:
            samples = resampled(*sound_of(row), mel.sample_rate)

            def add_window(
                start: Tensor, _: Tensor, parts: list[tf.TensorArray]
            ) -> tuple[Any, ...]:
                end = start + self._window_size(samples, start)
                features = self._filled(self._features(samples[start:end]))
                values = (features, tf.shape(features)[:1], row[None])
                parts = [part.write(part.size(), x) for part, x in zip(parts, values, strict=True)]
                return end, end < tf.size(samples), parts

            _, _, parts = tf.while_loop(
                lambda _, has_more, __: has_more,
                add_window,
                (0, True, parts),
                parallel_iterations=1,
            )
            return row + 1, parts

        parts = []
        for empty in (
            tf.zeros([0, mel.num_mels]),
            tf.zeros([0], tf.int32),
            tf.zeros([0], tf.int32),
        ):
            shape = [None, *empty.shape[1:]]
            part = tf.TensorArray(empty.dtype, 0, True, infer_shape=False, element_shape=shape)
            parts.append(part.write(0, empty))
        _, parts = tf.while_loop(
            lambda row, _: row < count, add_sound, (tf.constant(0), parts), parallel_iterations=1
        )
        features, lengths, rows = (part.concat() for part in parts)
        features = tf.ensure_shape(features, [None, mel.num_mels])
        lengths = tf.cast(tf.ensure_shape(lengths, [None]), tf.int64)
        windows = tf.RaggedTensor.from_row_lengths(features, lengths, validate=False)
        return windows, tf.ensure_shape(rows, [None])

    @functools.cached_property
    def _traced_features(self) -> Any:
        return traced(self._features, tf.TensorSpec([None]))

    def _features(self, samples: Tensor) -> Tensor:
        mel = self.mel
        size = tf.size(samples)
        num_frames = (size + mel.silence_after + mel.frame_step - 1) // mel.frame_step
        num_frames = tf.minimum(num_frames, mel.window_frames)
        # In float32, the rounding of a frame's loud bins would show in its quiet ones.
        signal = tf.pad(tf.cast(samples, tf.float64), [[0, num_frames * mel.frame_step - size]])
        signal = tf.pad(signal, [[mel.frame_length // 2] * 2], mode="REFLECT")
        frames = tf.signal.frame(signal, mel.frame_length, mel.frame_step)[:num_frames]
        spectra = tf.signal.rfft(frames * mel.hann_window(), [mel.frame_length])
        powers = tf.square(tf.math.real(spectra)) + tf.square(tf.math.imag(spectra))
        levels = _log10(tf.maximum(tf.matmul(powers, mel.filters()), MIN_POWER))
        peak = tf.reduce_max(levels)
        if mel.is_relative:
            peak = tf.maximum(peak, LOWEST_PEAK)
        levels = tf.maximum(levels, peak - DYNAMIC_RANGE)
        if mel.is_relative:
            levels -= peak
        return tf.cast(levels / (DYNAMIC_RANGE / 2) + 1, tf.float32)

    def _filled(self, features: Tensor) -> Tensor:
        if not self.mel.fills_windows:
            return features
        last = tf.shape(features)[0] - 1
        return tf.gather(features, tf.minimum(tf.range(self.mel.window_frames), last))

    def _window_size(self, samples: Tensor, start: Tensor) -> Tensor:
        """Returns the samples of the window at `start`, as `MelSettings.window_starts` cuts it."""
        mel = self.mel
        step = mel.frame_step
        rest = tf.size(samples) - start

        def up_to_a_pause() -> Tensor:
            latest_cut = tf.minimum(mel.window_frames, rest // step - mel.shortest_rest)
            searched = samples[start + mel.earliest_cut * step : start + latest_cut * step]
            frames = tf.reshape(tf.cast(searched, tf.float64), [-1, step])
            energies = tf.reduce_sum(tf.square(frames), axis=1)
            stretches = tf.reduce_sum(tf.signal.frame(energies, PAUSE_FRAMES, 1), axis=1)
            levels = tf.round(10 * _log10(stretches + MIN_PAUSE_ENERGY))
            is_quietest = levels == tf.reduce_min(levels)
            last_quietest = tf.reduce_max(tf.where(is_quietest, tf.range(tf.size(levels)), 0))
            return (mel.earliest_cut + last_quietest + PAUSE_FRAMES // 2) * step

        return tf.cond(rest > mel.window_samples, up_to_a_pause, lambda: rest)


def _log10(x: Tensor) -> Tensor:
    return tf.math.log(x) / math.log(10)
