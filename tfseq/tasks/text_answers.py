"""The signatures of the tasks that give one answer per text, or per pair of texts."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, get_args

import numpy as np
import tensorflow as tf

from tfseq.answers.whole_text import SENTENCE, WholeTextAnswerer
from tfseq.core.structs import Batch, Tensor
from tfseq.formats.labelled import PAIR_MARK
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.preprocess.base import Encoded
from tfseq.preprocess.framing import PromptName
from tfseq.preprocess.texts import TextPieces, TextPreprocessor, TextWords, join_pairs
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.graphs import Graph, for_one_row, parts_of_pass
from tfseq.serving.groups import Outputs, run_encoded
from tfseq.serving.heads import known_heads
from tfseq.serving.limits import Faults, limited_bytes, too_many_bytes
from tfseq.serving.padding import NETWORK, ONE_ROW, Arrays
from tfseq.serving.predictor import TEXT, Predictor, traced_request
from tfseq.tasks.decisions import Decisions

# LiteRT keeps a copy of the matrices for each graph, and a larger model would gain little.
_MAX_SIZE_FOR_ONE_ROW = 40_000_000
_TEXT_PAIR = tf.TensorSpec([None], tf.string, "text_pair")


class Signature(NamedTuple):
    """A function of encoded texts, and the specs of the further inputs that it takes by name."""

    function: Callable[..., Outputs]
    specs: tuple[tf.TensorSpec, ...] = ()


class WholeTextPredictor(WholeTextAnswerer, Predictor):
    """Subclasses define `functions` and `raw_scores`."""

    preprocessor: TextPreprocessor

    def __init__(
        self, network: Network, preprocessor: TextPreprocessor, decisions: Decisions
    ) -> None:
        super().__init__(network, preprocessor)
        self.decisions = decisions

    def functions(self) -> dict[str, Signature]:
        """Returns the task's own signatures by name."""
        raise NotImplementedError

    def raw_scores(self, encoded: Encoded) -> Outputs:
        """Returns the `scores` [B, C] that answers are made of, such as the logits."""
        raise NotImplementedError

    def make_signatures(self) -> dict[str, Any]:
        """Adds "outputs" for heads outside the answer, and "vectors" for a SENTENCE layer."""
        signatures = self.functions()
        objective = self.network.objective
        blended_layers = self.decisions.starting_weights(objective.main)
        if objective.terms.keys() - blended_layers.keys():
            signatures["outputs"] = Signature(lambda encoded: self.run(encoded, self.decoded))
        sentence = self.network.fields.get(SENTENCE)
        if sentence and not sentence.time:
            vectors = Signature(self._vectors)
            if not self.preprocessor.has_labels:
                signatures = {"serving_default": vectors}
            signatures["vectors"] = vectors
            signatures |= dict.fromkeys(self._prompted, vectors)
        return {name: self._traced(name, signature) for name, signature in signatures.items()}

    def _traced(self, name: str, signature: Signature) -> Any:
        """Returns a graph from raw texts to the outputs, with the preprocessor's notes on them."""

        def run(request: Request) -> Outputs:
            encoded = self.encode(name, request)
            others = {spec.name: request[spec.name] for spec in signature.specs}
            return signature.function(encoded, **others) | encoded.notes

        texts = (TEXT, _TEXT_PAIR) if self.preprocessor.pairs else (TEXT,)
        return traced_request(run, *texts, *signature.specs)

    def encode(self, signature: str, request: Request) -> Encoded:
        preprocessor = self._prompted.get(signature, self.preprocessor)
        return preprocessor(limited_bytes(self._joined(request)))

    @functools.cached_property
    def _prompted(self) -> dict[str, TextPreprocessor]:
        """The preprocessors of "query_vectors" and "document_vectors", if either has a prompt."""
        pieces = self.preprocessor
        if not isinstance(pieces, TextPieces) or not pieces.framing.pools_prompt:
            return {}
        prompts = {name: pieces.framing.prompt_for(name) for name in get_args(PromptName)}
        if set(prompts.values()) == {pieces.framing.prompt}:
            return {}
        return {f"{name}_vectors": pieces.with_prompt(prompt) for name, prompt in prompts.items()}

    def faults(self, signature: str, request: Request) -> Faults:
        texts = request["text"]
        if self.preprocessor.pairs:  # Only the size matters, so they are not cleaned here.
            texts = tf.strings.join([texts, request["text_pair"]], f" {PAIR_MARK} ")
        return too_many_bytes(texts, self.max_bytes)

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        if isinstance(self.preprocessor, TextWords):  # To encode would look up its n-grams twice.
            return {"data": self.preprocessor.split(self._joined(request)).row_lengths()}
        return super().lengths(signature, request)

    def run(self, encoded: Encoded, decode: Callable[[dict[str, Head]], Outputs]) -> Outputs:
        """Runs the network, and returns what `decode` makes of its heads."""
        return run_encoded(lambda batch: decode(self.heads(batch)), encoded, self.preprocessor)

    def blended(self, heads: dict[str, Head]) -> Tensor:
        """Returns the calibrated logits [B, C]."""
        logits = {name: head.logits for name, head in heads.items()}
        return self.decisions.blended(logits, self.network.objective.main)

    def example_requests(self) -> Requests:
        many_words = b" ".join(self.vocabularies["data"].symbols[:40])
        request = {"text": strings("Is this the end?", "", many_words, "né")}
        if self.preprocessor.pairs:
            request["text_pair"] = strings("It is.", "", "a", "né")
        return dict.fromkeys(self.signatures, request)

    def lite_scores(self, heads: dict[str, Head]) -> Outputs:
        """Returns the numbers from which the runtime answers, among them the raw "scores"."""
        return {}

    def lite_outputs(self, forward: Pass) -> Outputs:
        heads = known_heads(self.network, self.vocabularies, forward)
        outputs = parts_of_pass(forward, logits=heads)
        outputs |= {f":{name}": x for name, x in self.lite_scores(heads).items()}
        if "outputs" in self.signatures:
            outputs |= self.decoded(heads)
        if "vectors" in self.signatures:
            outputs |= parts_of_pass(forward, values=[SENTENCE])
        return outputs

    def lite_graphs(self) -> dict[str, Graph]:
        """Adds ONE_ROW, unless the model is large, or its loop over time gains from many rows."""
        graphs = super().lite_graphs()
        has_state = any(memory.parts for memory in self.network.memories.values())
        if not has_state and self.network.size() <= _MAX_SIZE_FOR_ONE_ROW:
            graphs[ONE_ROW] = for_one_row(graphs[NETWORK])
        return graphs

    def lite_max_steps(self) -> int | None:
        return self.preprocessor.max_length

    def vector_width(self) -> int:
        return self.network.fields[SENTENCE].width

    def ask_raw_scores(self, request: Arrays) -> np.ndarray:
        return self.ask("serving_default", request, self._raw_scores)["scores"]

    @functools.cached_property
    def _raw_scores(self) -> Any:
        """`raw_scores` as a function of a request, like a signature that is not exported."""
        return self._traced("serving_default", Signature(self.raw_scores))

    def _joined(self, request: Request) -> Tensor:
        """Returns the one string [B] that stands for each text or pair."""
        if self.preprocessor.pairs:
            return join_pairs(request["text"], request["text_pair"])
        return request["text"]

    def _vectors(self, encoded: Encoded) -> Outputs:
        def run(batch: Batch) -> Outputs:
            vectors = self.run_network(batch).whole.values[SENTENCE]
            return {"vector": tf.cast(vectors, tf.float32)}

        return run_encoded(run, encoded, self.preprocessor)
