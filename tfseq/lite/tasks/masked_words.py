"""Guesses hidden words, on LiteRT."""

from typing import Any

import numpy as np

from tfseq.answers.masked_words import MaskedWordsAnswerer
from tfseq.lite.predictor import LITE_PREDICTORS, Faults, LitePredictor
from tfseq.lite.token_limits import too_many_tokens_in
from tfseq.serving.answerer import strings
from tfseq.serving.padding import NETWORK, Arrays


@LITE_PREDICTORS.register("masked_words")
class LiteMaskedWords(MaskedWordsAnswerer, LitePredictor):
    """`MaskedWordsPredictor` describes its signature."""

    def make_signatures(self) -> dict[str, Any]:
        return {"serving_default": self._fill}

    def faults(self, signature: str, request: Arrays) -> Faults:
        too_long = too_many_tokens_in(request["text"], self.preprocessor.split)
        return super().faults(signature, request) | too_long

    def _fill(self, text: np.ndarray) -> Arrays:
        sentences = self.preprocessor.split(text.tolist())
        ids = self.run_encoded(NETWORK, self.preprocessor.encode_masked(sentences))["ids"]
        words = self.vocabularies["data"].symbols
        filled = []
        for tokens, row in zip(sentences, ids.tolist(), strict=True):
            guesses = iter(row)
            filled.append(b" ".join(token or words[next(guesses)] for token in tokens))
        return {"filled": strings(*filled)}
