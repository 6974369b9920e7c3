"""Turns recordings into text, on LiteRT."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tfseq.answers.speech import MAX_SECONDS, SpeechAnswerer, spelled
from tfseq.core.errors import BadRow
from tfseq.formats.audio import Recording, Sound
from tfseq.lite.graphs import LiteGraph
from tfseq.lite.predictor import LITE_PREDICTORS, Faults, LitePredictor
from tfseq.lite.prefix_search import Fusion, Ids, search
from tfseq.lite.speech_prior import LitePrior
from tfseq.serving.answerer import strings
from tfseq.serving.batches import RowTooLong
from tfseq.serving.outputs import FLOOR
from tfseq.serving.padding import NETWORK, Arrays

Beam = list[tuple[Ids, float]]  # Hypotheses with their scores, the best first.

_WINDOWS_PER_BATCH = 64


@LITE_PREDICTORS.register("speech")
class LiteSpeech(SpeechAnswerer, LitePredictor):
    """`SpeechPredictor` describes its signatures. Here "serving_default" takes any audio file."""

    requirements = ("scipy>=1.11.4,<2", "soundfile>=0.12.1,<1")

    def __init__(
        self, manifest: dict[str, Any], graphs: Mapping[str, LiteGraph], preprocessor: Any
    ) -> None:
        super().__init__(manifest, graphs, preprocessor)
        self.beam_size = self.settings["beam_size"]
        self.has_decoder = self.settings["has_decoder"]
        self.frames_per_step = self.settings["frames_per_step"]

    def make_signatures(self) -> dict[str, Any]:
        def of_samples(samples: np.ndarray, length: np.ndarray, rate: np.ndarray) -> Arrays:
            rows = zip(samples, np.maximum(length, 0), rate.tolist(), strict=True)
            return self._transcripts([Sound(row[:size], each) for row, size, each in rows])

        return {"serving_default": lambda audio: self._transcripts(audio), "samples": of_samples}

    def faults(self, signature: str, request: Arrays) -> Faults:
        if signature != "samples":
            return {}
        return {"length is more than the samples": request["length"] > request["samples"].shape[1]}

    def _transcripts(self, contents: Sequence[Sound] | np.ndarray) -> Arrays:
        def checked(row: int) -> Recording:
            try:
                sound = Recording("", "", contents[row]).read(MAX_SECONDS)
            except BadRow as error:
                raise RowTooLong(row, f"the recording {error.problem}") from None
            return Recording("", "", sound)

        recordings = map(checked, range(len(contents)))
        answers = self.transcribe(recordings, self.beam_size, _WINDOWS_PER_BATCH)
        best = [heard.transcripts[0] for _, heard in answers]
        return {
            "text": strings(*(transcript.text for transcript in best)),
            "score": np.array([transcript.score for transcript in best], np.float32),
        }

    # From features to hypotheses.

    def search(self, features: np.ndarray, lengths: np.ndarray, beam_size: int) -> Arrays:
        """Runs each window alone, so that in int8 too it does not depend on the others."""
        find = self._with_decoder if self.has_decoder else self._with_ctc
        rows = [find(x[None, :n], beam_size) for x, n in zip(features, lengths, strict=True)]
        beams, alignments, steps = zip(*rows, strict=True)

        longest = max(len(ids) for beam in beams for ids, _ in beam)
        found = {
            "ids": np.zeros((len(beams), beam_size, longest), np.int32),
            "lengths": np.zeros((len(beams), beam_size), np.int32),
            "scores": np.full((len(beams), beam_size), -np.inf, np.float32),
            "steps": np.array(steps),
            "alignment": np.zeros((len(beams), *np.max([x.shape for x in alignments], axis=0))),
        }
        for row, (beam, alignment) in enumerate(zip(beams, alignments, strict=True)):
            found["alignment"][row, : alignment.shape[0], : alignment.shape[1]] = alignment
            for place, (ids, score) in enumerate(beam):
                found["ids"][row, place, : len(ids)] = ids
                found["lengths"][row, place] = len(ids)
                found["scores"][row, place] = score
        return found

    def _with_ctc(self, features: np.ndarray, beam_size: int) -> tuple[Beam, np.ndarray, int]:
        outputs = self.graphs[NETWORK](features=features, frames=np.array(features.shape[1:2]))
        log_probs = outputs["log_probs"][0, : outputs["steps"][0]]
        fusion = None
        if self._prior and self._prior.joins:
            fusion = Fusion(self._prior, self.settings["weight"], self.settings["bonus"])
        beam = search(log_probs, beam_size, fusion)
        return _ranked(beam, self._scores(beam)), log_probs, len(log_probs)

    def _with_decoder(self, features: np.ndarray, beam_size: int) -> tuple[Beam, np.ndarray, int]:
        frames = np.array(features.shape[1:2])
        sizes = np.array([beam_size])
        outputs = self.graphs["search"](features=features, frames=frames, beam_size=sizes)
        size = len(self.preprocessor.target_rules.prefix)
        with_prefix = []
        beam = []
        columns = (outputs[name][0] for name in ("ids", "lengths", "scores"))
        for ids, length, score in zip(*columns, strict=True):
            if score > FLOOR:
                beam.append((tuple(ids[size:length].tolist()), float(score)))
                with_prefix.append(ids[:length])
        scores = self._scores(beam)
        best = with_prefix[int(np.argmax(scores))]
        attention = self.graphs["attention"](
            encoded=outputs["encoded"],
            steps=outputs["steps"],
            ids=best[None],
            lengths=np.array([len(best)]),
        )
        return _ranked(beam, scores), attention["weights"][0], int(outputs["steps"][0])

    def _scores(self, beam: Beam) -> np.ndarray:
        """Returns the scores with those of a language model that ranks the finished beam."""
        scores = np.array([score for _, score in beam])
        if self._prior is None or self._prior.joins:
            return scores
        symbols = self.vocabularies["classes"].symbols
        log_probs = self._prior.log_probs([spelled(symbols, ids) for ids, _ in beam])
        lengths = np.array([len(ids) for ids, _ in beam])
        return scores + self.settings["weight"] * log_probs + self.settings["bonus"] * lengths

    @functools.cached_property
    def _prior(self) -> LitePrior | None:
        if "language_model" not in self.parts:
            return None
        return LitePrior(self.parts["language_model"], **self.settings["prior"])


def _ranked(beam: Beam, scores: np.ndarray) -> Beam:
    return [(beam[place][0], scores[place]) for place in np.argsort(-scores, kind="stable")]
