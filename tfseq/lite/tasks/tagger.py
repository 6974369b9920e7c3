"""One label per token, and the spans of raw text, on LiteRT."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from tfseq.answers.spans import Tagged, tags_for_spans
from tfseq.answers.tagger import (
    BLOCK_SENTENCES,
    CONDITIONALS,
    Sentences,
    TaggerAnswerer,
    padded_rows,
)
from tfseq.formats.conll import MAX_TOKENS
from tfseq.lite.decoding import real_steps, symbols_at
from tfseq.lite.predictor import LITE_PREDICTORS, Faults, LitePredictor
from tfseq.lite.span_offsets import SpanLocator
from tfseq.lite.token_limits import too_many_tokens, too_many_tokens_in
from tfseq.preprocess.plain.base import row_lengths
from tfseq.preprocess.plain.sentences import SentenceRules
from tfseq.serving.padding import NETWORK, Arrays, padded_to
from tfseq.vocab.plain.unicode import mended

# The field of a span that each output holds, and its type.
_SPAN_OUTPUTS = {
    "span_starts": ("start", np.int32),
    "span_ends": ("end", np.int32),
    "span_labels": ("label", object),
    "span_texts": ("text", object),
    "span_probabilities": ("probability", np.float32),
}


@LITE_PREDICTORS.register("tagger")
class LiteTagger(TaggerAnswerer, LitePredictor):
    """`TaggerPredictor` describes its signatures."""

    def make_signatures(self) -> dict[str, Any]:
        functions = {
            "serving_default": self._from_text,
            "spans": self._from_raw_text,
            "outputs": self._all_heads,
            "tokens": self._from_tokens,
            "counted_tokens": self._from_tokens,
        }
        return {name: functions[name] for name in self.manifest["signatures"]}

    def faults(self, signature: str, request: Arrays) -> Faults:
        if "tokens" in request:
            return too_many_tokens(row_lengths(_unpadded(**request)))
        faults = super().faults(signature, request)
        if signature == "spans":  # The sentences of raw text are cut to fit.
            return faults
        return faults | too_many_tokens_in(request["text"], self.preprocessor.split)

    def split_documents(self, texts: list[bytes], keep_whole: bool) -> list[Sentences]:
        preprocessor = self._for_passages if keep_whole else self.preprocessor
        return preprocessor.split_documents(texts)

    def ask_spans(self, texts: list[bytes], sentences: list[Sentences]) -> Arrays:
        sentence_lengths = [row_lengths(document) for document in sentences]
        for key in self.step_limits:  # Only here is it known which document a sentence is of.
            self.check_steps(key, np.array([x.max(initial=0) for x in sentence_lengths]))
        all_tagged = self._tag_in_blocks(list(itertools.chain.from_iterable(sentences)))

        tokens = [list(itertools.chain.from_iterable(document)) for document in sentences]
        bounds = itertools.pairwise(itertools.accumulate(map(len, tokens), initial=0))
        tagged = [Tagged(*(x[start:end] for x in all_tagged)) for start, end in bounds]
        spans = list(map(self._locate_spans, texts, sentences, tagged))

        labels = self.vocabularies["classes"]
        outputs = {
            "tokens": padded_rows(tokens, object),
            "tags": padded_rows([symbols_at(labels, x.ids) for x in tagged], object),
            "probabilities": padded_rows([x.probabilities for x in tagged], np.float32),
            "length": row_lengths(tokens).astype(np.int32),
            "sentence_lengths": padded_rows(sentence_lengths, np.int32),
            "span_count": row_lengths(spans).astype(np.int32),
        }
        for name, (field, dtype) in _SPAN_OUTPUTS.items():
            outputs[name] = padded_rows([[getattr(x, field) for x in row] for row in spans], dtype)
        return outputs

    def _from_text(self, text: np.ndarray) -> Arrays:
        sentences = self.preprocessor.split(text.tolist())
        return self._tag(sentences, max(map(len, sentences), default=0))

    def _from_tokens(self, tokens: np.ndarray, length: np.ndarray | None = None) -> Arrays:
        return self._tag(_unpadded(tokens, length), tokens.shape[1])

    def _from_raw_text(self, text: np.ndarray) -> Arrays:
        texts = [mended(row) for row in text]
        return self.ask_spans(texts, self.preprocessor.split_documents(texts))

    def _all_heads(self, tokens: np.ndarray) -> Arrays:
        outputs = self._run(_unpadded(tokens))
        for name in self.sequence_outputs():
            outputs[name] = padded_to(outputs[name], max(tokens.shape[1], 1))
        return self.decoded(outputs)

    def _run(self, sentences: Sequence[Sequence[bytes]]) -> Arrays:
        return self.run_encoded(NETWORK, self.preprocessor.encode_sentences(sentences))

    def _tag(self, sentences: Sequence[Sequence[bytes]], steps: int) -> Arrays:
        """Returns `tags` and their `probabilities` [B, steps], and `length` [B]."""
        outputs = self._run(sentences)
        length = outputs["length"]
        tags = symbols_at(self.vocabularies["classes"], padded_to(outputs["ids"], steps))
        tags[~real_steps(length, steps)] = b""
        probabilities = padded_to(outputs["probabilities"], steps)
        return {"tags": tags, "probabilities": probabilities, "length": length}

    def _tag_in_blocks(self, sentences: Sequence[Sequence[bytes]]) -> Tagged:
        """Tags the N tokens of any number of sentences."""
        parts = [Tagged(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(0, np.float32))]
        for first in range(0, len(sentences), BLOCK_SENTENCES):
            outputs = self._run(sentences[first : first + BLOCK_SENTENCES])
            mask = real_steps(outputs["length"], outputs["ids"].shape[1])
            probabilities = outputs["probabilities"]
            conditionals = outputs.get(CONDITIONALS, probabilities)
            parts.append(Tagged(outputs["ids"][mask], probabilities[mask], conditionals[mask]))
        return Tagged(*map(np.concatenate, zip(*parts, strict=True)))

    @functools.cached_property
    def _for_passages(self) -> Any:
        rules = SentenceRules(passage_length=MAX_TOKENS)
        return dataclasses.replace(self.preprocessor, sentence_rules=rules)

    @functools.cached_property
    def _locate_spans(self) -> SpanLocator:
        tags = tags_for_spans(self.vocabularies["classes"].names())
        return SpanLocator(tags, self.preprocessor.unicode)


def _unpadded(tokens: np.ndarray, length: np.ndarray | None = None) -> list[list[bytes]]:
    """A row of [B, T] ends after its last token that is not empty, within its `length`."""
    is_token = tokens != b""
    if length is not None:
        is_token &= real_steps(length, tokens.shape[1])
    ends = (is_token * np.arange(1, tokens.shape[1] + 1)).max(axis=1, initial=0)
    return [row[:end].tolist() for row, end in zip(tokens, ends, strict=True)]
