"""The signatures of a language model.

Their bodies are in text_model.py, and for pretrained models in sliding.py.
"""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.flags import LanguageModelFlags
from tfseq.answers.language_model import SAMPLE_INPUTS, LanguageModelAnswerer, sample_request
from tfseq.core.errors import ConfigError, DataError
from tfseq.core.graphs import traced
from tfseq.core.structs import Tensor
from tfseq.preprocess.running_text import RunningText
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.graphs import Graph
from tfseq.serving.limits import Faults
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import TEXT, Predictor
from tfseq.serving.readout import Readout
from tfseq.serving.text_input import Inputs
from tfseq.tasks.language_steps import NetworkSteps
from tfseq.tasks.sliding import SlidingModel
from tfseq.tasks.text_model import TextModel

_EXAMPLE_SYMBOLS = 150  # An export is verified on a text that takes more than one chunk.
_EXAMPLE_SAMPLE_LENGTH = 8
_EXAMPLE_STATE_SIZE = 1 << 24  # The most floats in the states of several example rows.


class LanguageModelPredictor(LanguageModelAnswerer, Predictor):
    """Scores texts and continues them."""

    stepwise = True
    preprocessor: RunningText

    @functools.cached_property
    def _model(self) -> TextModel:
        """Raises ConfigError for a network that cannot go symbol by symbol."""
        for node in self.network.nodes:
            reads_whole_sequence = node.linked("output") or node.linked("start")
            reads_targets = "data:classes" in node.sources
            if reads_whole_sequence or reads_targets or not self.network.layers[node.name].causal:
                problem = "sees later symbols, so the model cannot score or continue a text"
                fix = "let it read only the steps of `data` so far"
                raise ConfigError(f"network.{node.name}", f"{problem}; {fix}")
        model_class = SlidingModel if self.preprocessor.max_length else TextModel
        model = model_class(self.network, self.preprocessor)
        model.verify_steps()
        return model

    def make_signatures(self) -> dict[str, Any]:
        model = self._model
        controls = [tf.TensorSpec([None], dtype, name) for name, dtype in SAMPLE_INPUTS.items()]
        state = tf.TensorSpec([None, model.state_size], tf.float32, "state")
        ids = tf.TensorSpec([None], tf.int32, "ids")
        return {
            "serving_default": traced(model.score, TEXT),
            "token_scores": traced(model.score_tokens, TEXT),
            "sample": traced(model.sample, TEXT, *controls),
            "start": traced(model.start, TEXT),
            "step": traced(model.step, TEXT, state),
            "symbols": traced(model.symbols, ids),
        }

    def faults(self, signature: str, request: Request) -> Faults:
        return super().faults(signature, request) | self._model.faults(request)

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        model = self._model
        if signature in ("start", "step"):
            return {"data": model.steps_to_predict(request["text"], request.get("state"))}
        if signature == "symbols" or model.slides:
            return {}
        if signature == "sample":
            return {"data": model.steps_to_sample(request["text"], request["length"])}
        return {"data": model.steps_to_score(request["text"])}

    def example_requests(self) -> Requests:
        symbols = self.vocabularies["data"].symbols
        max_steps = self._model.max_steps
        long_text = b" ".join(symbols[n * 7 % len(symbols)] for n in range(_EXAMPLE_SYMBOLS))
        texts = [b"the end", b"", long_text, "né".encode()]
        # Two texts and a sample must fit the network. No text has more symbols than bytes.
        max_bytes = max(0, max_steps - _EXAMPLE_SAMPLE_LENGTH) // 2
        text = strings(*(text[:max_bytes] for text in texts))
        few = text[: max(1, _EXAMPLE_STATE_SIZE // self._model.state_size)]
        state = self.signatures["start"](tf.constant(few))["state"].numpy()
        length = min(_EXAMPLE_SAMPLE_LENGTH, max_steps)
        return {
            "serving_default": {"text": text},
            "token_scores": {"text": text},
            "start": {"text": few},
            "step": {"text": few[::-1], "state": state},
            "sample": sample_request(text, LanguageModelFlags(length=length, top_k=5, top_p=0.9)),
            "symbols": {"ids": np.array([0, len(symbols) - 1], np.int32)},
        }

    @functools.cached_property
    def steps(self) -> NetworkSteps:
        return NetworkSteps(self._model)

    @property
    def max_steps(self) -> int:
        return self._model.max_steps

    def normalized_prompt(self, prompt: bytes) -> bytes:
        no_ids = tf.RaggedTensor.from_row_lengths(tf.zeros([0], tf.int32), [0])
        return self.vocabularies["data"].decode(tf.constant([prompt]), no_ids).numpy()[0]

    def lite_graphs(self) -> dict[str, Graph]:
        return self.steps.lite_graphs()

    def lite_settings(self) -> dict[str, Any]:
        return {
            "parts": self.steps.lite_parts(),
            "max_steps": self.max_steps,
            "limited_counters": self._model.counters,
        }

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Gives the symbols that `score` lists as "classes", and the one before each as "data"."""
        vocabulary = self.vocabularies["data"]
        inputs = list(inputs)
        rows = []
        for (place, _), encoded in zip(inputs, super().encode_objects(inputs, keys), strict=True):
            ids = encoded["data"].tolist()
            if min(ids, default=0) < 0:
                problem = "holds a symbol that the model's vocabulary lacks"
                raise DataError(place, f"{problem}; use only those of the training data")
            if not self.preprocessor.context.framed:
                # Such a model reads a text without its start symbol, which also ends texts.
                ids = [*ids, vocabulary.start_id]
            elif vocabulary.end_id is None:
                ids = [vocabulary.start_id, *ids]
            else:
                ids = [vocabulary.start_id, *ids, vocabulary.end_id]
            rows.append({"data": np.array(ids[:-1]), "classes": np.array(ids[1:])})
        return rows

    def readout(self) -> Readout:
        return Readout("softmax", {self.network.objective.main: 1.0})
