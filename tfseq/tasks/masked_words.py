"""Guesses hidden words from the words on both sides."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.masked_words import MaskedWordsAnswerer
from tfseq.core.errors import ConfigError
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Field, Tensor
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.network.node import Node
from tfseq.preprocess.plain.tokens import MASK
from tfseq.preprocess.tokens import MaskedTokens
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.graphs import parts_of_pass
from tfseq.serving.groups import Outputs, run_encoded
from tfseq.serving.heads import known_heads
from tfseq.serving.limits import Faults, limited_tokens, too_many_tokens_in
from tfseq.serving.predictor import TEXT, Predictor
from tfseq.tasks.base import TASKS, Task


class MaskedWordsPredictor(MaskedWordsAnswerer, Predictor):
    """Fills in the likeliest word for each MASK of a text."""

    preprocessor: MaskedTokens

    def make_signatures(self) -> dict[str, Any]:
        return {"serving_default": traced(self._fill, TEXT)}

    def faults(self, signature: str, request: Request) -> Faults:
        too_long = too_many_tokens_in(request["text"], self.preprocessor.split)
        return super().faults(signature, request) | too_long

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """Counts the tokens without encoding them."""
        counts = self.preprocessor.split(request["text"]).row_lengths()
        return {"data": counts, "bytes": counts}

    def example_requests(self) -> Requests:
        text = strings(f"This is {MASK} end .", "", f"{MASK} né {MASK}", "nothing hidden")
        return {"serving_default": {"text": text}}

    def lite_outputs(self, forward: Pass) -> Outputs:
        heads = known_heads(self.network, self.vocabularies, forward)
        return {"ids": self._likeliest_words(heads)} | parts_of_pass(forward, logits=heads)

    def _fill(self, text: Tensor) -> Outputs:
        """Returns `filled` [B]: the tokens of each text, with the likeliest word for each mask."""
        tokens = limited_tokens(self.preprocessor.split(text))
        encoded = self.preprocessor.encode_masked(tokens)
        counts = encoded.sequences["positions"].row_lengths()
        steps = tf.cast(tf.reduce_max(tf.concat([counts, [1]], 0)), tf.int32)
        ids = run_encoded(self._guess, encoded, self.preprocessor, steps)["ids"]
        ids = tf.boolean_mask(ids, tf.sequence_mask(counts, steps))
        guesses = tf.gather(self.vocabularies["data"].symbols, ids)
        filled = tf.tensor_scatter_nd_update(tokens.values, tf.where(tokens.values == ""), guesses)
        return {"filled": tf.strings.reduce_join(tokens.with_values(filled), 1, separator=" ")}

    def _guess(self, batch: Batch) -> Outputs:
        # The output's time axis is that of "classes", whose values no layer reads.
        values = batch.values | {"classes": batch.values["positions"]}
        lengths = batch.lengths | {"classes": batch.lengths["positions"]}
        return {"ids": self._likeliest_words(self.heads(Batch(values, lengths)))}

    def _likeliest_words(self, heads: dict[str, Head]) -> Tensor:
        """Returns int32 [B, M], the ids of the likeliest real words at the hidden positions."""
        words = self.vocabularies["data"]
        logits = heads[self.network.objective.main].logits[:, :, : len(words)]
        is_special = [number in (words.unknown_id, words.end_id) for number in range(len(words))]
        return tf.argmax(tf.where(is_special, -np.inf, logits), 2, tf.int32)


@TASKS.register("masked_words")
class MaskedWords(Task):
    """Predicts "classes" [B, M], the words at "positions" [B, M] of "data" [B, T]."""

    metrics = {"score": False, "perplexity": False, "accuracy": True}
    logged_metrics = ("score", "accuracy")
    predictor_class = MaskedWordsPredictor
    supervised = False

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        if not any("data:positions" in node.links.values() for node in nodes):
            fix = "{'class': 'gather', 'from': ENCODER, 'position': 'data:positions'}"
            raise ConfigError("network", f"must pick the hidden steps; put {fix} before `output`")
