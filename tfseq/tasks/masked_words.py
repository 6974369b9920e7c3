"""Guesses hidden words from both sides."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.formats.conll import check_tokens
from tfseq.network.node import Node
from tfseq.sources.masked import MaskedText
from tfseq.sources.tokens import encode_tokens
from tfseq.structs import Batch, Tensor
from tfseq.tasks.base import TASKS, Metrics, Task
from tfseq.tasks.batching import in_batches
from tfseq.tracing import traced
from tfseq.vocab.tokenizer import Tokenizer

MASK = "<mask>"
_MARK = "\ue000"  # Stands for it while the text is tokenized: one character, for private use.


@dataclasses.dataclass(frozen=True)
class MaskedWordsOptions:
    """`tfseq-predict` has no flags for this task."""


@TASKS.register("masked_words")
class MaskedWords(Task):
    """Predicts "classes" [B, M], the words at "positions" [B, M] of "data" [B, T]."""

    metrics: ClassVar = {**Task.metrics, "perplexity": False, "accuracy": True}
    predict_options = MaskedWordsOptions
    source: MaskedText

    @classmethod
    def check(cls, nodes: Sequence[Node]) -> None:
        super().check(nodes)
        if not any(node.links.get("position") == "data:positions" for node in nodes):
            fix = "{'class': 'gather', 'from': ENCODER, 'position': 'data:positions'}"
            raise ConfigError("network", f"must pick the hidden steps; put {fix} before `output`")

    def summarize(self, sums: dict[str, Any]) -> Metrics:
        metrics = super().summarize(sums)
        perplexity = math.exp(min(metrics["score"], 700))
        return {**metrics, "accuracy": 1 - metrics["error"], "perplexity": perplexity}

    def predict(self, options: MaskedWordsOptions, path: Path, batch_size: int) -> Iterator[bytes]:
        def run(texts: list[bytes]) -> Iterator[bytes]:
            return self._function(tf.constant(texts))["filled"].numpy()

        return in_batches(run, self.checked_lines(path), batch_size, lambda line: 4 * len(line))

    def checked_text(self, text: bytes, place: str) -> bytes:
        return check_tokens(text, place)

    def signatures(self) -> dict[str, Any]:
        return {"serving_default": self._function}

    def example_requests(self) -> dict[str, dict[str, np.ndarray]]:
        text = [f"This is {MASK} end .", "", f"{MASK} né {MASK}", "nothing hidden"]
        return {"serving_default": {"text": np.array([line.encode() for line in text], object)}}

    def _fill(self, text: Tensor) -> dict[str, Tensor]:
        """Returns `filled` [B]: the tokens of each text, with the likeliest word for each mask."""
        words: Any = self.vocabularies["data"]
        marked = tf.strings.regex_replace(text, MASK, f" {_MARK} ")
        split = tf.strings.split(Tokenizer(self.source.tokenizer).spaced(marked))
        tokens = tf.pad(split.to_tensor(""), [[0, 0], [0, 1]], constant_values="")
        hidden = tokens == _MARK
        values = encode_tokens(words, tf.where(hidden, "", tokens))
        lengths = dict.fromkeys(values, tf.cast(split.row_lengths(), tf.int32))
        counts = lengths["classes"] = tf.reduce_sum(tf.cast(hidden, tf.int32), 1)
        most = tf.reduce_max(tf.concat([counts, [1]], 0))
        positions = tf.math.top_k(tf.cast(hidden, tf.int32), most).indices
        values["positions"] = values["classes"] = positions
        lengths["positions"] = counts
        batch = Batch(values, lengths, tf.zeros_like(hidden))
        logits = self.network.run(batch, {}).logits[self.network.main_loss][..., : len(words)]
        special = np.isin(np.arange(len(words)), [words.unknown_id, words.end_id])
        best = tf.argmax(tf.where(special, -np.inf, logits), 2)
        guesses = tf.gather(words.symbols, tf.boolean_mask(best, tf.sequence_mask(counts, most)))
        filled = tf.tensor_scatter_nd_update(split.values, tf.where(split.values == _MARK), guesses)
        return {"filled": tf.strings.reduce_join(split.with_values(filled), 1, separator=" ")}

    @functools.cached_property
    def _function(self) -> Any:
        return traced(self._fill, tf.TensorSpec([None], tf.string, "text"))
