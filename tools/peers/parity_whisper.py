"""Compares Whisper's features and greedy transcripts with those of `transformers`."""

import io
import logging
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile
import tensorflow as tf
from environments import python_of
from parity_transformers import TOLERANCE

import tfseq
from tfseq.formats.audio import Recording
from tfseq.runs.directory import RunDirectory

MODELS = {"whisper": "openai/whisper-tiny"}
RATE = 16_000


def vowels() -> np.ndarray:
    """Returns two seconds of a falling voice, for a check that is given no recordings."""
    times = np.arange(2 * RATE) / RATE
    phases = 2 * np.pi * (150 * times - 12 * times**2)
    samples = np.random.default_rng(0).normal(0, 1e-3, len(times))
    for harmonic in range(1, 25):
        gain = sum(np.exp(-(((harmonic * 125 - peak) / 150) ** 2)) for peak in (700, 1200, 2600))
        samples += gain * np.sin(harmonic * phases) * np.hanning(len(times)) / 10
    return samples.astype(np.float32)


def wav_file(samples: np.ndarray) -> bytes:
    content = io.BytesIO()
    soundfile.write(content, samples, RATE, "FLOAT", format="WAV")
    return content.getvalue()


def compare(check: str, folder: Path, paths: list[str]) -> bool:
    """Both get the same samples at 16 kHz: a made-up voice, and each file's first window."""
    logging.getLogger("tfseq").addHandler(logging.NullHandler())
    settings = {"model": str(folder / "run"), "pretrained": MODELS[check]}
    run = tfseq.train(tfseq.load_config("speech_pretrained", settings))
    preprocessor = RunDirectory(folder / "run").read_preprocessor()
    sounds = [vowels()]
    for path in paths:
        sounds.append(preprocessor.mel.windows(Recording(path, path, Path(path)).read())[0])

    given = folder / "given.npz"
    found = folder / "found.npz"
    np.savez(given, *sounds)
    script = Path(__file__).with_name("whisper_reference.py")
    command = [python_of("transformers"), script, MODELS[check], given, found]
    result = subprocess.run(command, capture_output=True)
    if result.returncode:
        sys.exit(f"transformers failed:\n{result.stderr.decode()[-2000:]}")
    expected = np.load(found)

    features, _ = preprocessor.mel.padded([preprocessor.features(samples) for samples in sounds])
    gap = np.abs(features - expected["features"]).max()
    files = [wav_file(samples) for samples in sounds]
    texts = [answer["text"] for answer in run.predict(files)]
    model = tf.saved_model.load(str(run.export(folder / "export")))
    served = model.signatures["serving_default"](audio=tf.constant(files))["text"]
    texts += [text.decode() for text in served.numpy()]
    expected_texts = [" ".join(text.split()) for text in expected["texts"]] * 2
    wrong = [(x, y) for x, y in zip(texts, expected_texts, strict=True) if x != y]

    passed = gap < TOLERANCE and not wrong
    print(f"{check:18}largest gap of features {gap:.1e};", end=" ")
    print(f"{len(wrong)} of {len(texts)} greedy transcripts differ ", "ok" if passed else "FAILED")
    print(*(f"    {x!r} is not {y!r}\n" for x, y in wrong), end="", flush=True)
    return passed
