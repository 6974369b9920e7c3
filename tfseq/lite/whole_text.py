"""The signatures on LiteRT that all tasks with one answer per text have."""

import functools
from collections.abc import Callable
from typing import Any, get_args

import numpy as np

from tfseq.answers.flags import PromptName
from tfseq.answers.whole_text import SENTENCE, WholeTextAnswerer
from tfseq.lite.predictor import Faults, LitePredictor
from tfseq.preprocess.plain.base import row_lengths
from tfseq.preprocess.plain.texts import PAIR_JOINT, join_pairs
from tfseq.serving.padding import NETWORK, Arrays

# Maps the graph's outputs, and a signature's inputs beside the texts, to that signature's outputs.
Finish = Callable[..., Arrays]

_VECTORS = f":values:{SENTENCE}"


class LiteWholeText(WholeTextAnswerer, LitePredictor):
    """Subclasses define `functions`. Their graph gives what `lite_scores` names, after a colon."""

    def functions(self) -> dict[str, Finish]:
        """Returns the task's own signatures by name."""
        raise NotImplementedError

    def make_signatures(self) -> dict[str, Any]:
        """Returns those of all possible signatures that the run has."""
        functions = self.functions() | {"outputs": self.decoded, "vectors": _vectors}
        if not self.preprocessor.has_labels:
            functions["serving_default"] = _vectors
        prompt_names = {f"{name}_vectors": name for name in get_args(PromptName)}
        signatures = {}
        for name in self.manifest["signatures"]:
            preprocessor = self.preprocessor
            if name in prompt_names:
                prompt = preprocessor.framing.prompt_for(prompt_names[name])
                preprocessor = preprocessor.with_prompt(prompt)
            finish = _vectors if name in prompt_names else functions[name]
            signatures[name] = functools.partial(self._answer, preprocessor, finish)
        return signatures

    def _answer(
        self,
        preprocessor: Any,
        finish: Finish,
        text: np.ndarray,
        text_pair: np.ndarray | None = None,
        **others: np.ndarray,
    ) -> Arrays:
        encoded = preprocessor(text.tolist() if text_pair is None else join_pairs(text, text_pair))
        return finish(self.run_encoded(NETWORK, encoded), **others) | encoded.notes

    def faults(self, signature: str, request: Arrays) -> Faults:
        sizes = row_lengths(request["text"])
        if self.preprocessor.pairs:
            sizes += len(PAIR_JOINT) + row_lengths(request["text_pair"])
        return self.too_many_bytes(sizes)

    def ask_raw_scores(self, request: Arrays) -> np.ndarray:
        return self._answer(self.preprocessor, dict, **request)[":scores"]

    def vector_width(self) -> int:
        return self.graphs[NETWORK].outputs[_VECTORS].shape[1] or 0


def _vectors(outputs: Arrays) -> Arrays:
    return {"vector": outputs[_VECTORS]}
