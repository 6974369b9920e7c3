"""The base of the predictors that give one answer per text, or per pair of texts."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, get_args

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, flag
from tfseq.core.logs import log
from tfseq.core.structs import Batch, Tensor
from tfseq.formats.labelled import PAIR_MARK, joined_pair
from tfseq.losses.base import Head
from tfseq.network.model import Network
from tfseq.preprocess.base import Encoded
from tfseq.preprocess.framing import PromptName
from tfseq.preprocess.texts import TextPieces, TextPreprocessor, TextWords, join_pairs, split_pair
from tfseq.serving.batches import in_batches
from tfseq.serving.explanations import explain
from tfseq.serving.groups import Outputs, run_encoded
from tfseq.serving.limits import Faults, limited_bytes, too_many_bytes
from tfseq.serving.outputs import Answer, as_text, plain, tab_separated
from tfseq.serving.predictor import TEXT, Predictor, Request, Requests, strings, traced_request
from tfseq.serving.text_input import Inputs, PairInput, TextInput
from tfseq.tasks.decisions import Decisions
from tfseq.tasks.flags import WholeTextFlags

SENTENCE = "sentence"  # The layer whose output is a text's vector.

_TEXT_PAIR = tf.TensorSpec([None], tf.string, "text_pair")
_SIDES = ("text", "text_pair")


class Signature(NamedTuple):
    """A function of encoded texts, and the specs of the further inputs that it takes by name."""

    function: Callable[..., Outputs]
    specs: tuple[tf.TensorSpec, ...] = ()


class WholeTextPredictor(Predictor):
    """Subclasses define `functions`, and what `tfseq-predict` prints of their outputs."""

    preprocessor: TextPreprocessor

    def __init__(
        self, network: Network, preprocessor: TextPreprocessor, decisions: Decisions
    ) -> None:
        super().__init__(network, preprocessor)
        self.decisions = decisions

    def functions(self) -> dict[str, Signature]:
        """Returns the task's own signatures by name."""
        raise NotImplementedError

    def signature_for(self, flags: Any) -> tuple[str, Request]:
        """Returns the signature that `flags` ask for, and its inputs beside the texts."""
        return "serving_default", {}

    def answer_of(self, flags: Any, row: Answer) -> Answer:
        """Returns the answer's fields, given a row of that signature."""
        return row

    def cells(self, flags: Any, answer: Answer) -> list[Any]:
        """Returns what is printed of an answer without --jsonl."""
        raise NotImplementedError

    def raw_scores(self, encoded: Encoded) -> Outputs:
        """Returns the `scores` [B, C] that answers are made of, such as the logits."""
        raise NotImplementedError

    def explained_labels(self, answer: Answer, scores: np.ndarray) -> list[int]:
        """Returns the L columns of a text's raw `scores` [C] that its answer rests on."""
        return [0]

    def evidence(self, scores: np.ndarray, columns: list[int]) -> np.ndarray:
        """Returns how much raw `scores` [N, C] speak for each of those columns, as [N, L]."""
        return scores[:, columns]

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
        if not isinstance(pieces, TextPieces):
            return {}
        prompts = {name: pieces.framing.prompt_for(name) for name in get_args(PromptName)}
        if set(prompts.values()) == {pieces.framing.prompt}:
            return {}
        return {f"{name}_vectors": pieces.with_prompt(prompt) for name, prompt in prompts.items()}

    def _vector_signature(self, prompt_name: PromptName | None) -> str:
        if prompt_name and self._prompted:
            return f"{prompt_name}_vectors"
        return "vectors"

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

    @functools.cached_property
    def text_input(self) -> TextInput:
        if self.preprocessor.pairs:
            return PairInput(self.preprocessor.input_format)
        return TextInput(self.preprocessor.input_format, set(self.vocabularies["classes"].names()))

    def predict(self, flags: Any, inputs: Iterable[bytes], batch_size: int) -> Iterator[Answer]:
        self._check_flags(flags)
        if flags.vectors:
            yield from self._rows(self._vector_signature(flags.prompt_name), inputs, batch_size, {})
            return
        signature, others = self.signature_for(flags)
        texts, scored_texts = itertools.tee(inputs)
        rows = self._rows(signature, scored_texts, batch_size, others)
        for row, text in zip(rows, texts, strict=True):
            answer = self.answer_of(flags, row)
            if flags.explain:
                answer["explanation"] = self._explanation(text, answer, flags.explain_words)
            if "cut" in row:
                answer["cut"] = row["cut"]
            yield answer

    def line(self, flags: Any, value: bytes, answer: Answer) -> bytes:
        if flags.vectors:
            return " ".join(map(as_text, answer["vector"])).encode()
        cells = self.cells(flags, answer)
        if flags.explain:
            cells = [*cells, _explanation_cell(answer)]
        return tab_separated(cells)

    def answers(self, flags: Any, inputs: Inputs, batch_size: int) -> Iterator[Answer]:
        """A model without a trained head gives its vectors, as its `serving_default` does."""
        if not self.preprocessor.has_labels:
            flags = dataclasses.replace(flags, vectors=True)
        return super().answers(flags, inputs, batch_size)

    def vectors(
        self, inputs: Inputs, batch_size: int, prompt_name: PromptName | None = None
    ) -> np.ndarray:
        """Returns float32 [N, F], for `Run.vectors`."""
        signature = self._vector_signature(prompt_name)
        rows = self._rows(signature, self.text_input.from_objects(inputs), batch_size, {})
        vectors = np.array([np.float32(row["vector"]) for row in rows], np.float32)
        return vectors.reshape(-1, self.network.fields[SENTENCE].width)

    def _check_flags(self, flags: Any) -> None:
        if not self.preprocessor.has_labels and not flags.vectors:
            fix = "add --vectors for its sentence vectors, or train it"
            raise ConfigError("model", f"has no head that was trained; {fix}")
        for name in ("top_k", "explain"):
            if flags.vectors and getattr(flags, name, None):
                raise ConfigError(flag(name), "does not go with --vectors; remove one")
        if flags.prompt_name and not flags.vectors:
            raise ConfigError(flag("prompt_name"), "needs --vectors; add that")
        if flags.explain_words != WholeTextFlags.explain_words and not flags.explain:
            raise ConfigError(flag("explain_words"), "needs --explain; add that")
        if flags.pair_column is not None and not self.preprocessor.pairs:
            raise ConfigError(flag("pair_column"), "needs a model of pairs; remove it")

    def _explanation(self, text: bytes, answer: Answer, num_words: int) -> list[Answer]:
        """Returns the entries of --explain: the words that count most for and against an answer.

        The variants of the text, each without some words, are scored apart from all other inputs.
        """

        def raw_scores(texts: list[bytes]) -> np.ndarray:
            request = self._request(texts)
            return self.call("serving_default", request, self._raw_scores)["scores"].numpy()

        def score(variants: list[list[str]]) -> np.ndarray:
            texts = [joined_pair(*x) if self.preprocessor.pairs else x[0] for x in variants]
            scores = raw_scores([text.encode() for text in texts])
            return self.evidence(scores.astype(np.float64), columns)

        columns = self.explained_labels(answer, raw_scores([text])[0])
        sides = split_pair(text) if self.preprocessor.pairs else [text]
        weights = explain([side.decode() for side in sides], score, num_words)
        entries = []
        for column, words in zip(columns, weights, strict=True):
            for side, word, weight in words:
                entry = {"word": word, "weight": plain(weight)}
                if self.label_names:
                    entry["label"] = self.label_names[column]
                if self.preprocessor.pairs:
                    entry["side"] = _SIDES[side]
                entries.append(entry)
        return entries

    @functools.cached_property
    def _raw_scores(self) -> Any:
        """`raw_scores` as a function of a request, like a signature that is not exported."""
        return self._traced("serving_default", Signature(self.raw_scores))

    @functools.cached_property
    def label_names(self) -> list[str]:
        return self.vocabularies["classes"].names()

    def _rows(
        self, signature: str, texts: Iterable[bytes], batch_size: int, others: Request
    ) -> Iterator[Answer]:
        """Yields the outputs for each text, and warns if texts were cut."""
        if signature not in self.signatures:
            problem = f"needs a layer called {SENTENCE!r} with one vector per text"
            raise ConfigError(flag("vectors"), f"{problem}; a pretrained encoder has one")

        def run(batch: list[bytes]) -> Iterator[Answer]:
            self.readability.add(batch)
            return self.rows(self.call(signature, self._request(batch) | others))

        num_cut = 0
        for number, row in enumerate(in_batches(run, texts, batch_size, len), 1):
            if row.get("cut"):
                num_cut += 1
                if num_cut == 1:
                    self._warn_of_cut(number, row["cut"])
            yield row
        if num_cut > 1:
            log.warning(
                f"{num_cut:,} inputs were cut in all; `cut` in each answer says by how much"
            )

    def _warn_of_cut(self, number: int, lost: int) -> None:
        pieces: Any = self.preprocessor
        side = "start" if pieces.framing.truncation_side == "left" else "end"
        problem = f"input {number:,} is cut to {pieces.max_length} pieces"
        log.warning(f"{problem}, and loses {lost:,} at its {side}")

    def _request(self, texts: list[bytes]) -> Request:
        """Returns the inputs of a signature. A pair comes as one string, and is split again."""
        if not self.preprocessor.pairs:
            return {"text": tf.constant(texts)}
        first, second = zip(*map(split_pair, texts), strict=True)
        return {"text": tf.constant(first), "text_pair": tf.constant(second)}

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


def _explanation_cell(answer: Answer) -> str:
    """Returns such a text as "good: fine +2.1, cold -0.35", with a part for each label."""
    words_by_label: dict[str, list[str]] = {}
    for entry in answer["explanation"]:
        side = " (second)" if entry.get("side") == _SIDES[1] else ""
        prefix = f"{entry['label']}: " if "label" in entry else ""
        word = f"{entry['word']}{side} {entry['weight']:+.3g}"
        words_by_label.setdefault(prefix, []).append(word)
    return "; ".join(prefix + ", ".join(words) for prefix, words in words_by_label.items())
