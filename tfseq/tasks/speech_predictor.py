"""The signatures of a recogniser, from WAV files or samples to text."""

import functools
import io
import math
import wave
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.speech import GROUP_FRAMES, MAX_SECONDS, SpeechAnswerer
from tfseq.answers.speech_input import recording_of
from tfseq.core.errors import DataError
from tfseq.core.graphs import traced
from tfseq.core.internals import lean_optimization
from tfseq.core.structs import Batch, Tensor
from tfseq.formats.audio import MAX_RATE, MIN_RATE, Sound
from tfseq.network.calls import Pass
from tfseq.network.ctc_search import Fusion
from tfseq.network.model import Network
from tfseq.preprocess.log_mel import LogMel
from tfseq.preprocess.wav import WavHeaders
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.graphs import Graph
from tfseq.serving.groups import Outputs, in_groups
from tfseq.serving.heads import blank_padding
from tfseq.serving.limits import Faults
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import Predictor
from tfseq.serving.readout import Readout
from tfseq.serving.text_input import Inputs
from tfseq.tasks.speech_prior import Prior
from tfseq.tasks.speech_search import Beam, CtcSearch, DecoderSearch, Evidence, Search, has_decoder
from tfseq.vocab.plain.unigram import CONTROLS_AND_SPACES

_AUDIO = tf.TensorSpec([None], tf.string, "audio")
_SAMPLES = tf.TensorSpec([None, None], tf.float32, "samples")
_LENGTH = tf.TensorSpec([None], tf.int32, "length")
_RATE = tf.TensorSpec([None], tf.int32, "rate")


class SpeechPredictor(SpeechAnswerer, Predictor):
    """Its signature "serving_default" takes WAV files, and "samples" floats with their rate.

    Both give a `text` and its `score`. They do in the graph what the Answerer does around `search`.

    Attributes:
        prior: The language model, if there is one. It must be set before anything is traced.
        weight, bonus: Those of the language model.
    """

    file_input = "speech.wav"
    preprocessor: LogMel

    def __init__(self, network: Network, preprocessor: LogMel) -> None:
        super().__init__(network, preprocessor)
        self.has_decoder = has_decoder(network.nodes)
        search_class = DecoderSearch if self.has_decoder else CtcSearch
        self.searcher: Search = search_class(network, preprocessor)
        self.beam_size = self.searcher.beam_size
        _, strides = network.origin_of(self.searcher.time)
        self.frames_per_step = math.prod(stride.size for stride in strides)
        self.prior: Prior | None = None
        self.weight = 0.0
        self.bonus = 0.0
        self._searches: dict[int, Any] = {}  # By beam size.

    def parts(self) -> dict[str, Predictor]:
        return {"language_model": self.prior.predictor} if self.prior else {}

    # From features to hypotheses.

    def search(self, features: np.ndarray, lengths: np.ndarray, beam_size: int) -> Arrays:
        if beam_size not in self._searches:

            def search(features: Tensor, lengths: Tensor) -> Outputs:
                return self._search(features, lengths, beam_size)

            self._searches[beam_size] = traced(search, *self.searcher.specs.values())
        with lean_optimization():
            found = self._searches[beam_size](features, lengths)
        return {name: x.numpy() for name, x in found.items()}

    def best(self, forward: Pass, batch: Batch) -> Outputs:
        """Returns the `text` and the `score` [B] of each window, after the encoder's pass."""
        evidence = self._evidence(forward, batch, self.beam_size)
        return self._best(self._beam(evidence, self.beam_size, self.weight, self.bonus))

    def trials(self, batch: Batch) -> Callable[[float, float], list[str]]:
        """Returns a function from a `weight` and a `bonus` to the texts of a batch."""
        gather, decide = self._trial_functions
        with lean_optimization():
            evidence = gather(batch.values["data"], batch.lengths["data"])

        def texts(weight: float, bonus: float) -> list[str]:
            with lean_optimization():
                return [text.decode() for text in decide(evidence, weight, bonus).numpy()]

        return texts

    @functools.cached_property
    def _trial_functions(self) -> tuple[Any, Any]:
        def gather(features: Tensor, lengths: Tensor) -> Evidence:
            batch = Batch({"data": features}, {"data": lengths})
            return self._evidence(self.searcher.forward(batch), batch, self.beam_size)

        def decide(evidence: Evidence, weight: Tensor, bonus: Tensor) -> Tensor:
            return self._best(self._beam(evidence, self.beam_size, weight, bonus))["text"]

        traced_gather = traced(gather, *self.searcher.specs.values())
        outputs = traced_gather.get_concrete_function().structured_outputs
        specs = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in outputs.items()}
        return traced_gather, traced(decide, specs, tf.TensorSpec([]), tf.TensorSpec([]))

    def _search(self, features: Tensor, lengths: Tensor, beam_size: int) -> Outputs:
        batch = Batch({"data": features}, {"data": lengths})
        forward = self.searcher.forward(batch)
        evidence = self._evidence(forward, batch, beam_size)
        beam = self._beam(evidence, beam_size, self.weight, self.bonus)
        return {
            **beam._asdict(),
            "steps": self.network.steps_along(self.searcher.time, lengths),
            "alignment": self.searcher.alignment(forward, evidence, beam.best()),
        }

    def _evidence(self, forward: Pass, batch: Batch, beam_size: int) -> Evidence:
        """For a language model that rescores, it is the finished beam with that model's scores."""
        evidence = self.searcher.evidence(forward, batch, beam_size)
        if self.prior is None or self.prior.joins:
            return evidence
        beam = self.searcher.beam(evidence, beam_size, None)
        log_probs = self.prior.log_probs(self._texts(beam))
        evidence["priors"] = tf.reshape(log_probs, [-1, beam_size])
        return evidence | {f"beam_{name}": x for name, x in beam._asdict().items()}

    def _beam(self, evidence: Evidence, beam_size: int, weight: Tensor, bonus: Tensor) -> Beam:
        if self.prior is None:
            return self.searcher.beam(evidence, beam_size, None)
        if self.prior.joins:
            with self.prior.predictor.network.tables_read():
                return self.searcher.beam(evidence, beam_size, Fusion(self.prior, weight, bonus))
        ids, lengths, scores = (evidence[f"beam_{name}"] for name in ("ids", "lengths", "scores"))
        scores += weight * evidence["priors"] + bonus * tf.cast(lengths, tf.float32)
        scores, order = tf.math.top_k(scores, beam_size)
        ids, lengths = (tf.gather(x, order, batch_dims=1) for x in (ids, lengths))
        return Beam(ids, lengths, scores)

    def _best(self, beam: Beam) -> Outputs:
        best = beam.best()
        return {"text": self._texts(best), "score": best.scores[:, 0]}

    def _texts(self, beam: Beam) -> Tensor:
        """Returns strings [B K], as `spelled` of answers/speech.py does."""
        symbols = tf.gather(self.vocabularies["classes"].symbols, beam.ids)
        is_real = tf.sequence_mask(beam.lengths, tf.shape(beam.ids)[2])
        texts = tf.strings.reduce_join(tf.where(is_real, symbols, ""), axis=2)
        texts = tf.reshape(texts, [-1])
        return _with_single_spaces(tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8"))

    # The signatures.

    def make_signatures(self) -> dict[str, Any]:
        windows = tf.RaggedTensorSpec([None, None, self.preprocessor.mel.num_mels], ragged_rank=1)
        indices = tf.TensorSpec([None], tf.int32)
        # Both signatures share this, since tracing a search takes long.
        transcribe = traced(self._transcribe, windows, indices, tf.TensorSpec([], tf.int32))

        def of_sounds(count: Tensor, sound_of: Callable[[Tensor], Sound]) -> Outputs:
            def at_a_known_rate(row: Tensor) -> Sound:  # A row with a fault has the rate 0.
                samples, rate = sound_of(row)
                return Sound(samples, tf.clip_by_value(rate, MIN_RATE, MAX_RATE))

            return transcribe(*self.preprocessor.encode_sounds(count, at_a_known_rate), count)

        def of_files(audio: Tensor) -> Outputs:
            headers = WavHeaders.of(audio)

            def sound_of(row: Tensor) -> Sound:
                return Sound(headers.samples(audio, row), headers.rate[row])

            return of_sounds(tf.size(audio), sound_of)

        def of_samples(samples: Tensor, length: Tensor, rate: Tensor) -> Outputs:
            def sound_of(row: Tensor) -> Sound:
                return Sound(samples[row, : length[row]], rate[row])

            return of_sounds(tf.size(rate), sound_of)

        return {
            "serving_default": traced(of_files, _AUDIO),
            "samples": traced(of_samples, _SAMPLES, _LENGTH, _RATE),
        }

    def _transcribe(self, windows: tf.RaggedTensor, rows: Tensor, count: Tensor) -> Outputs:
        """Searches W `windows`, and joins those of each of `count` recordings, by `rows` [W]."""

        def run(batch: Batch) -> Outputs:
            return self.best(self.searcher.forward(batch), batch)

        found = in_groups(run, {"data": windows}, windows.row_lengths(), GROUP_FRAMES)
        texts = tf.strings.unsorted_segment_join(found["text"], rows, count, separator=" ")
        return {
            "text": tf.ensure_shape(_with_single_spaces(texts), [None]),
            "score": tf.math.unsorted_segment_sum(found["score"], rows, count),
        }

    def faults(self, signature: str, request: Request) -> Faults:
        if signature == "samples":
            length = request["length"]
            rate = request["rate"]
            is_sound = tf.ones_like(rate, tf.bool)
            is_finite = tf.math.is_finite(blank_padding(request["samples"], length))
            all_finite = tf.reduce_all(is_finite, axis=1)
            faults = {"length is more than the samples": length > tf.shape(request["samples"])[1]}
        else:
            headers = WavHeaders.of(request["audio"])
            length = headers.frames
            rate = headers.rate
            faults = headers.faults()
            is_sound = ~tf.reduce_any(list(faults.values()), axis=0)
            all_finite = headers.are_finite(request["audio"])
        has_rate = (rate >= MIN_RATE) & (rate <= MAX_RATE)
        is_long = tf.cast(length, tf.int64) > MAX_SECONDS * tf.cast(rate, tf.int64)
        return faults | {
            f"the rate must be between {MIN_RATE:,} and {MAX_RATE:,}": is_sound & ~has_rate,
            "a recording is empty": is_sound & (length <= 0),
            "a recording holds NaN or infinity": is_sound & ~all_finite,
            f"a recording is longer than {MAX_SECONDS:,} seconds": is_sound & has_rate & is_long,
        }

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """The task has checked that a window fits the network."""
        return {}

    def example_requests(self) -> Requests:
        own_rate = self.preprocessor.mel.sample_rate
        rates = np.array([own_rate, min(own_rate * 3 // 2, MAX_RATE), own_rate], np.int32)
        lengths = np.array([800, 3000, 1], np.int32)
        noise = np.random.default_rng(0).uniform(-0.1, 0.1, lengths.max()).astype(np.float32)
        files = [_wav_file(noise[:n], rate) for n, rate in zip(lengths, rates, strict=True)]
        return {
            "serving_default": {"audio": strings(*files)},
            "samples": {"samples": np.tile(noise, (3, 1)), "length": lengths, "rate": rates},
        }

    # For the light export.

    def lite_graphs(self) -> dict[str, Graph]:
        return self.searcher.lite_graphs()

    def lite_settings(self) -> dict[str, Any]:
        return {
            "beam_size": self.beam_size,
            "has_decoder": self.has_decoder,
            "frames_per_step": self.frames_per_step,
            "prior": self.prior.lite_settings() if self.prior else None,
            "weight": self.weight,
            "bonus": self.bonus,
        }

    # For the Keras model and the activations.

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Gives the features of each recording, and for a decoder the model's own transcript."""
        mel = self.preprocessor.mel
        rows = []
        for place, item in inputs:
            windows = mel.windows(recording_of(item, place).read())
            if len(windows) > 1:
                problem = f"is longer than a window of {mel.window_seconds:g} seconds"
                raise DataError(place, f"{problem}; cut it")
            features, lengths = mel.padded([self.preprocessor.features(windows[0])])
            rows.append({"data": features[0]})
            if "classes" in keys:
                gather, _ = self._trial_functions
                found = gather(features, lengths)
                ids = found["ids"][0, 0, : found["lengths"][0, 0]]
                end_id = self.preprocessor.target_rules.end_id
                rows[-1]["classes"] = np.array([*ids.numpy(), end_id], np.int32)
        return rows

    def readout(self) -> Readout:
        return Readout("softmax", {self.network.objective.main: 1.0})


def _with_single_spaces(texts: Tensor) -> Tensor:
    return tf.strings.strip(tf.strings.regex_replace(texts, CONTROLS_AND_SPACES, " "))


def _wav_file(samples: np.ndarray, rate: int) -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, int(rate), 0, "NONE", ""))
        file.writeframes((samples * 2**15).astype("<i2").tobytes())
    return content.getvalue()
