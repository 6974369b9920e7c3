"""Guesses hidden words from both sides."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.compat import traced
from tfseq.errors import ConfigError
from tfseq.formats.conll import check_tokens
from tfseq.network.node import Node
from tfseq.structs import Field, Tensor
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.flags import Flags
from tfseq.tasks.predictor import TEXT, Predictor, Requests, in_batches, strings
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import encode_tokens

MASK = "<mask>"
_MARK = "\ue000"  # Stands for it while the text is tokenized: one character, for private use.


class MaskedWordsPredictor(Predictor):
    def predict(self, flags: Flags, path: Path, batch_size: int) -> Iterator[bytes]:
        def run(texts: list[bytes]) -> Iterator[bytes]:
            return self.signatures["serving_default"](tf.constant(texts))["filled"].numpy()

        return in_batches(run, self.checked_lines(path), batch_size, lambda line: 4 * len(line))

    def checked_text(self, text: bytes, place: str) -> bytes:
        return check_tokens(text, place)

    def make_signatures(self) -> dict[str, Any]:
        return {"serving_default": traced(self._fill, TEXT)}

    def example_requests(self) -> Requests:
        text = strings(f"This is {MASK} end .", "", f"{MASK} né {MASK}", "nothing hidden")
        return {"serving_default": {"text": text}}

    def _fill(self, text: Tensor) -> dict[str, Tensor]:
        """Returns `filled` [B]: the tokens of each text, with the likeliest word for each mask."""
        words = self.vocabularies["data"]
        marked = tf.strings.regex_replace(text, MASK, f" {_MARK} ")
        split = tf.strings.split(Tokenizer(self.reading["tokenizer"]).spaced(marked))
        tokens = tf.pad(split.to_tensor(""), [[0, 0], [0, 1]], constant_values="")
        hidden = tokens == _MARK
        values = encode_tokens(words, tf.where(hidden, "", tokens))
        lengths = dict.fromkeys(values, tf.cast(split.row_lengths(), tf.int32))
        counts = lengths["classes"] = tf.reduce_sum(tf.cast(hidden, tf.int32), 1)
        most = tf.reduce_max(tf.concat([counts, [1]], 0))
        positions = tf.math.top_k(tf.cast(hidden, tf.int32), most).indices
        values["positions"] = values["classes"] = positions
        lengths["positions"] = counts
        logits = self.heads(values, lengths)[self.network.objective.main].logits[..., : len(words)]
        special = [n in (words.unknown_id, words.end_id) for n in range(len(words))]
        best = tf.argmax(tf.where(special, -np.inf, logits), 2)
        guesses = tf.gather(words.symbols, tf.boolean_mask(best, tf.sequence_mask(counts, most)))
        filled = tf.tensor_scatter_nd_update(split.values, tf.where(split.values == _MARK), guesses)
        return {"filled": tf.strings.reduce_join(split.with_values(filled), 1, separator=" ")}


@TASKS.register("masked_words")
class MaskedWords(Task):
    """Predicts "classes" [B, M], the words at "positions" [B, M] of "data" [B, T]."""

    metrics = {"score": False, "perplexity": False, "accuracy": True}
    predictor_class = MaskedWordsPredictor

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        if not any("data:positions" in node.links.values() for node in nodes):
            fix = "{'class': 'gather', 'from': ENCODER, 'position': 'data:positions'}"
            raise ConfigError("network", f"must pick the hidden steps; put {fix} before `output`")
