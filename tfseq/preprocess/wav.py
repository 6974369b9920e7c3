"""Decodes WAV files in stock ops. TensorFlow's own op reads only 16 bits with a plain header."""

from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.audio import UNKNOWN_SIZE

_PCM = 1
_FLOAT = 3
_EXTENSIBLE = 0xFFFE  # The true format then stands further on.
_FIRST_CHUNK = 12
_CHUNK_HEADER = 8
_MAX_CHUNKS = 256  # So many may come before the samples.
# The format and the bytes of each kind of sample that can be decoded.
_KINDS = ((_PCM, 1), (_PCM, 2), (_PCM, 3), (_PCM, 4), (_FLOAT, 4), (_FLOAT, 8))


class WavHeaders(NamedTuple):
    """What the headers of B files say, each as a tensor [B].

    Attributes:
        is_wav: Whether it has a format and samples at all.
        is_cut: Whether it has fewer samples than it says.
        kind: The index of its samples in _KINDS, or -1.
        start: The byte at which the samples begin.
        frames: The samples of each channel.
    """

    is_wav: Tensor
    is_cut: Tensor
    kind: Tensor
    rate: Tensor
    channels: Tensor
    start: Tensor
    frames: Tensor

    @classmethod
    def of(cls, files: Tensor) -> "WavHeaders":
        """Reads strings [B], which may hold anything."""
        sizes = tf.cast(tf.strings.length(files), tf.int64)
        origin = tf.zeros_like(sizes)
        is_riff = (_bytes(files, origin, 4) == b"RIFF") & (_bytes(files, origin + 8, 4) == b"WAVE")
        format_start, start = _find_chunks(files, sizes)

        tag = _number(files, format_start, 2)
        tag = tf.where(tag == _EXTENSIBLE, _number(files, format_start + 24, 2), tag)
        channels = _number(files, format_start + 2, 2)
        sample_bytes = (_number(files, format_start + 14, 2) + 7) // 8
        frame_bytes = channels * sample_bytes
        is_packed = (frame_bytes > 0) & (frame_bytes == _number(files, format_start + 12, 2))
        kind = -tf.ones_like(tag, tf.int32)
        for index, (kind_tag, kind_bytes) in enumerate(_KINDS):
            is_of_kind = is_packed & (tag == kind_tag) & (sample_bytes == kind_bytes)
            kind = tf.where(is_of_kind, index, kind)

        stated = _number(files, start - 4, 4)
        present = tf.maximum(sizes - start, 0)
        return cls(
            is_wav=is_riff & (format_start > 0) & (start > 0),
            is_cut=(present < stated) & (stated < UNKNOWN_SIZE),
            kind=kind,
            rate=tf.cast(tf.minimum(_number(files, format_start + 4, 4), tf.int32.max), tf.int32),
            channels=channels,
            start=start,
            frames=tf.minimum(stated, present) // tf.maximum(frame_bytes, 1),
        )

    def faults(self) -> dict[str, Tensor]:
        """Returns the words for each problem, and the files that have it."""
        other_kind = "a WAV file has compressed samples; save it with integers or floats"
        return {
            "a recording is no WAV file; convert it, or send its samples": ~self.is_wav,
            "a WAV file is cut short; send all of it": self.is_wav & self.is_cut,
            other_kind: self.is_wav & (self.kind < 0),
        }

    def are_finite(self, files: Tensor) -> Tensor:
        """Returns whether each file is free of NaN and infinity."""

        def is_finite(row: Tensor) -> Tensor:
            return tf.reduce_all(tf.math.is_finite(self.samples(files, row)))

        rows = tf.range(tf.size(files))
        results = tf.map_fn(is_finite, rows, fn_output_signature=tf.bool, parallel_iterations=1)
        return tf.ensure_shape(results, [None])

    def samples(self, files: Tensor, row: Tensor) -> Tensor:
        """Returns the mean of one file's channels as float32 [N]. It is empty if it has no kind."""
        channels = self.channels[row]
        frames = self.frames[row]

        def decoder(tag: int, sample_bytes: int) -> Callable[[], Tensor]:
            def decode() -> Tensor:
                size = frames * channels * sample_bytes
                raw = tf.strings.substr(files[row], self.start[row], size)
                values = tf.reshape(_values(raw, tag, sample_bytes), [frames, channels])
                return tf.reduce_mean(values, axis=1)

            return decode

        kind = tf.where(self.is_wav[row] & (frames > 0), self.kind[row], -1)
        decoders = [decoder(*each) for each in _KINDS]
        return tf.switch_case(kind, decoders, default=lambda: tf.zeros([0]))


def _find_chunks(files: Tensor, sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Returns where the contents of the chunks "fmt " and "data" begin [B], or 0 without one."""

    def is_searching(place: Tensor, format_start: Tensor, data_start: Tensor) -> Tensor:
        return ((format_start == 0) | (data_start == 0)) & (place + _CHUNK_HEADER <= sizes)

    def next_chunk(place: Tensor, format_start: Tensor, data_start: Tensor) -> tuple[Tensor, ...]:
        name = tf.where(is_searching(place, format_start, data_start), _bytes(files, place, 4), "")
        content = place + _CHUNK_HEADER
        size = _number(files, place + 4, 4)
        format_start = tf.where(name == b"fmt ", content, format_start)
        data_start = tf.where(name == b"data", content, data_start)
        return content + size + size % 2, format_start, data_start  # Chunks start at even bytes.

    zeros = tf.zeros_like(sizes)
    _, format_start, data_start = tf.while_loop(
        lambda *state: tf.reduce_any(is_searching(*state)),
        next_chunk,
        (zeros + _FIRST_CHUNK, zeros, zeros),
        maximum_iterations=_MAX_CHUNKS,
    )
    return format_start, data_start


def _bytes(files: Tensor, places: Tensor, count: int) -> Tensor:
    """Returns `count` bytes from each file's place on, or those that it has."""
    places = tf.clip_by_value(places, 0, tf.cast(tf.strings.length(files), tf.int64))
    return tf.ensure_shape(tf.strings.substr(files, places, tf.ones_like(places) * count), [None])


def _number(files: Tensor, places: Tensor, count: int) -> Tensor:
    """Returns the unsigned little-endian number of `count` bytes at each place, as int64 [B]."""
    digits = tf.io.decode_raw(_bytes(files, places, count), tf.uint8, fixed_length=count)
    return tf.reduce_sum(tf.cast(digits, tf.int64) * [256**n for n in range(count)], axis=1)


def _values(raw: Tensor, tag: int, sample_bytes: int) -> Tensor:
    """Returns the samples of a string as float32, with a full scale of 1."""
    if tag == _FLOAT:
        dtype = tf.float32 if sample_bytes == 4 else tf.float64
        return tf.cast(tf.io.decode_raw(raw, dtype), tf.float32)
    if sample_bytes == 1:  # Only these are unsigned.
        return tf.cast(tf.io.decode_raw(raw, tf.uint8), tf.float32) / 128 - 1
    # With zeros as its low bytes, a sample of any size is an int32.
    digits = tf.reshape(tf.io.decode_raw(raw, tf.uint8), [-1, sample_bytes])
    integers = tf.bitcast(tf.pad(digits, [[0, 0], [4 - sample_bytes, 0]]), tf.int32)
    return tf.cast(integers, tf.float32) / 2.0**31
