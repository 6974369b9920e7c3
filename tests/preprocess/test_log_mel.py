"""The way from a WAV file to features: in stock ops, in plain Python, and by the textbook."""

import dataclasses
import io
import struct

import numpy as np
import pytest
import soundfile
import tensorflow as tf
from scipy import signal
from sounds import spoken

from tfseq.formats.audio import Sound
from tfseq.preprocess import plain
from tfseq.preprocess.log_mel import LogMel
from tfseq.preprocess.plain import resampling as plain_resampling
from tfseq.preprocess.plain.log_mel import MelSettings
from tfseq.preprocess.resampling import resampled
from tfseq.preprocess.wav import WavHeaders
from tfseq.vocab.characters import CharacterVocabulary

MEL = MelSettings(8000, 200, 80, 20, 3720, window_frames=200)
NOISE = np.random.default_rng(0).uniform(-0.5, 0.5, (3001, 3)).astype("f")


def log_mel(**changes):
    vocabularies = {"classes": CharacterVocabulary(" aé")}
    return LogMel(vocabularies=vocabularies, mel=dataclasses.replace(MEL, **changes))


@pytest.mark.parametrize("rate", [4000, 8000, 11_025, 16_000, 44_100, 16_010, 48_000])
def test_the_export_resamples_as_training_does(rate):
    for size in (1, 3001):
        expected = plain_resampling.resampled(NOISE[:size, 0], rate, 16_000)
        found = resampled(tf.constant(NOISE[:size, 0]), tf.constant(rate), 16_000)
        assert expected.dtype == np.float32
        np.testing.assert_allclose(found, expected, atol=2e-6)


def test_resampling_keeps_a_tone_and_drops_one_that_would_alias():
    def tone(hertz, rate):
        return np.sin(2 * np.pi * hertz * np.arange(rate // 4) / rate).astype("f")

    found = plain_resampling.resampled(tone(3600, 44_100) + tone(4400, 44_100), 44_100, 8000)
    np.testing.assert_allclose(found[100:-100], tone(3600, 8000)[100:-100], atol=1e-3)


def wav(subtype, kind="WAV"):
    content = io.BytesIO()
    soundfile.write(content, NOISE, 22_050, subtype, format=kind)
    return content.getvalue()


def test_wav_files_of_every_kind_are_decoded_as_libsndfile_does():
    subtypes = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE"]
    files = [wav(subtype, kind) for subtype in subtypes for kind in ("WAV", "WAVEX")]
    usual = wav("PCM_16")
    odd_chunk = b"LIST" + struct.pack("<I", 9) + b"data data\0"
    files.append(usual[:12] + odd_chunk + usual[12:36] + odd_chunk + usual[36:] + odd_chunk)
    files.append(usual[:40] + b"\xff" * 4 + usual[44:])  # As from a pipe.
    references = [*files[:-2], usual, usual]
    tensor = tf.constant(files)
    headers = WavHeaders.of(tensor)
    assert not np.any(list(headers.faults().values()))
    for row, content in enumerate(references):
        expected, rate = soundfile.read(io.BytesIO(content))
        assert headers.rate[row] == rate
        np.testing.assert_allclose(headers.samples(tensor, row), expected.mean(axis=1), atol=1e-6)


def test_other_files_get_their_reason():
    usual = wav("PCM_16")
    files = [b"", usual[:30], wav(None, "FLAC"), usual[:-9], wav("ULAW"), wav("FLOAT")]
    files[-1] = files[-1][:-4] + struct.pack("<f", np.nan)
    headers = WavHeaders.of(tf.constant(files))
    rows = [np.flatnonzero(x).tolist() for x in headers.faults().values()]
    assert rows == [[0, 1, 2], [3], [4]]
    assert headers.are_finite(tf.constant(files)).numpy().tolist() == [True] * 5 + [False]


def test_filled_features_are_those_of_the_whole_padded_window():
    preprocessor = log_mel(fills_windows=True, is_relative=False)
    for size in (1, 3001, 15_900, 16_000):
        samples = np.resize(NOISE[:, 0], size)
        padded = np.pad(samples.astype(np.float64), (0, 16_000 - size))
        _, _, spectra = signal.stft(
            padded, nperseg=200, noverlap=120, boundary="even", padded=False
        )
        powers = np.abs(spectra.T[:-1] * 100) ** 2  # SciPy divides by the window's sum.
        levels = np.log10(np.maximum(powers @ MEL.filters(), 1e-10))
        expected = (np.maximum(levels, levels.max() - 8) + 4) / 4
        found, _ = preprocessor.mel.padded([preprocessor.features(samples)])
        np.testing.assert_allclose(found[0], expected, atol=1e-5)


def test_relative_features_do_not_depend_on_the_volume():
    preprocessor = log_mel()
    loud = spoken("ab c") + np.resize(NOISE[:, 0], len(spoken("ab c"))) / 100
    np.testing.assert_allclose(
        preprocessor.features(loud / 2), preprocessor.features(loud), atol=1e-5
    )
    assert preprocessor.features(np.zeros(800, "f")).max() < 0


@pytest.mark.parametrize("fills", [False, True])
def test_both_forms_cut_at_the_same_pauses_and_give_the_same_features(tmp_path, fills):
    preprocessor = log_mel(fills_windows=fills, is_relative=not fills)
    preprocessor.save_plain(tmp_path)
    plain_form = plain.load(tmp_path)
    assert plain_form.vocabularies["classes"].id_lists(["é a?".encode()]) == [[2, 0, 1, -1]]
    assert preprocessor.targets(["é a?"]) == [[2, 0, 1, -1]]
    long = spoken("cab  " * 12)
    sounds = tf.ragged.constant([long, long[:16_001], long[:1]])
    found, rows = preprocessor.encode_sounds(3, lambda row: Sound(sounds[row], tf.constant(8000)))

    expected = []
    for row, samples in enumerate(sounds.numpy()):
        windows = plain_form.mel.windows(Sound(samples, 8000))
        np.testing.assert_array_equal(np.concatenate(windows), samples)
        assert all(len(window) <= 16_000 for window in windows)
        # The second sound must be cut early, where a pause has only just begun.
        silence = 400 if row == 0 else 80
        assert not any(window[-silence:].any() for window in windows[:-1])
        expected += [(row, plain_form.mel.padded([plain_form.features(x)])[0][0]) for x in windows]
    assert rows.numpy().tolist() == [row for row, _ in expected]
    assert rows.numpy().tolist()[-6:] == [0, 0, 0, 1, 1, 2]
    for window, (_, features) in zip(found, expected, strict=True):
        np.testing.assert_allclose(window, features, atol=1e-5)
