"""Guesses hidden words from both sides."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.graphs import traced
from tfseq.core.structs import Field, Tensor
from tfseq.formats.conll import check_count
from tfseq.network.node import Node
from tfseq.tasks.base import TASKS, Task
from tfseq.tasks.flags import Flags
from tfseq.tasks.limits import Faults, in_groups, limited_tokens, tokens_of_long_texts
from tfseq.tasks.predictor import TEXT, Predictor, Requests, in_batches, json_line, strings
from tfseq.vocab.tokenizer import Tokenizer
from tfseq.vocab.words import encode_tokens

MASK = "<mask>"
_MARK = "\ue000"  # Stands for it while the text is tokenized: one character, for private use.


class MaskedWordsPredictor(Predictor):
    finds_tables = False
    takes_tokens = True

    def predict(self, flags: Flags, path: Path, batch_size: int) -> Iterator[bytes]:
        def run(texts: list[bytes]) -> Iterator[bytes]:
            found = self.signatures["serving_default"](tf.constant(texts))
            return map(json_line, self.rows(found)) if flags.jsonl else found["filled"].numpy()

        return in_batches(run, self.texts(flags, path), batch_size, lambda line: 4 * len(line))

    def checked_text(self, text: bytes, place: str) -> bytes:
        check_count(self._tokenizer.spaced_bytes(super().checked_text(text, place)).split(), place)
        return text

    def make_signatures(self) -> dict[str, Any]:
        return {"serving_default": traced(self._fill, TEXT)}

    def faults(self, signature: str, inputs: dict[str, Tensor]) -> Faults:
        found = tokens_of_long_texts(inputs["text"], self._spaced)
        return super().faults(signature, inputs) | found

    def steps(self, signature: str, inputs: dict[str, Tensor], key: str) -> Tensor | None:
        tokens = tf.strings.split(self._spaced(inputs["text"]))
        return tokens.row_lengths() if key == "data" else None

    def example_requests(self) -> Requests:
        text = strings(f"This is {MASK} end .", "", f"{MASK} né {MASK}", "nothing hidden")
        return {"serving_default": {"text": text}}

    @property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.reading["tokenizer"], False, self.reading.get("edition", 1))

    def _fill(self, text: Tensor) -> dict[str, Tensor]:
        """Returns `filled` [B]: the tokens of each text, with the likeliest word for each mask."""
        return in_groups(self._filled, limited_tokens(tf.strings.split(self._spaced(text))))

    def _spaced(self, text: Tensor) -> Tensor:
        return self._tokenizer.spaced(tf.strings.regex_replace(text, MASK, f" {_MARK} "))

    def _filled(self, tokens: Tensor, sizes: Tensor) -> dict[str, Tensor]:
        words = self.vocabularies["data"]
        hidden = tokens == _MARK
        values = encode_tokens(words, tf.where(hidden, "", tokens))
        lengths = dict.fromkeys(values, sizes)
        counts = lengths["classes"] = tf.reduce_sum(tf.cast(hidden, tf.int32), 1)
        most = tf.reduce_max(tf.concat([counts, [1]], 0))
        positions = tf.math.top_k(tf.cast(hidden, tf.int32), most).indices
        values["positions"] = values["classes"] = positions
        lengths["positions"] = counts
        logits = self.heads(values, lengths)[self.network.objective.main].logits[..., : len(words)]
        special = [n in (words.unknown_id, words.end_id) for n in range(len(words))]
        best = tf.argmax(tf.where(special, -np.inf, logits), 2)
        guesses = tf.gather(words.symbols, tf.boolean_mask(best, tf.sequence_mask(counts, most)))
        filled = tf.tensor_scatter_nd_update(tokens, tf.where(hidden), guesses)
        return {"filled": tf.strings.strip(tf.strings.reduce_join(filled, 1, separator=" "))}


@TASKS.register("masked_words")
class MaskedWords(Task):
    """Predicts "classes" [B, M], the words at "positions" [B, M] of "data" [B, T]."""

    metrics = {"score": False, "perplexity": False, "accuracy": True}
    predictor_class = MaskedWordsPredictor
    supervised = False

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        if not any("data:positions" in node.links.values() for node in nodes):
            fix = "{'class': 'gather', 'from': ENCODER, 'position': 'data:positions'}"
            raise ConfigError("network", f"must pick the hidden steps; put {fix} before `output`")
