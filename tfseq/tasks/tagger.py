"""One label per token, such as its part of speech or its place in a name."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.spans import Tagged, marks_spans, span_tags
from tfseq.answers.tagger import BLOCK_SENTENCES, CONDITIONALS, Sentences, TaggerAnswerer
from tfseq.core.errors import show
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.formats.conll import MAX_TOKENS
from tfseq.losses.base import Head
from tfseq.network.calls import Pass
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.tokens import TokenPreprocessor
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.batches import StepLimit
from tfseq.serving.groups import Outputs, run_encoded
from tfseq.serving.heads import blank_padding, known_heads
from tfseq.serving.limits import (
    Faults,
    limited_bytes,
    limited_tokens,
    too_many_tokens,
    too_many_tokens_in,
)
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import TEXT, Predictor
from tfseq.serving.tensors import unpadded_rows
from tfseq.serving.text_input import Inputs
from tfseq.tasks.base import TASKS, Details, Scorer, Task
from tfseq.tasks.scores import Confusions
from tfseq.tasks.span_offsets import locate_spans
from tfseq.tasks.span_scores import SpanScores

_SPAN_METRICS = ("span_f1", "span_precision", "span_recall")

_SENTENCES = tf.RaggedTensorSpec([None, None, None], tf.string, 2)  # [B, (S), (W)]
_TOKENS = tf.TensorSpec([None, None], tf.string, "tokens")  # Padded with empty strings.
_LENGTH = tf.TensorSpec([None], tf.int32, "length")


class TagScorer(Scorer):
    """Accuracy on unknown words, macro-F1 and span scores, with the confusions of the labels."""

    def __init__(self, labels: list[str], unseen: list[str], unknown_id: int | None) -> None:
        self._confusions = Confusions(labels, unseen)
        self._spans = None
        if marks_spans(labels):
            self._spans = SpanScores([*labels, *reversed(unseen)])  # Unseen label k has the id -k.
        self._unknown_id = unknown_id
        self._unknown_words = 0
        self._unknown_words_right = 0

    def add(self, batch: Batch, details: Details) -> None:
        targets = np.asarray(batch.values["classes"])
        predicted = details["tags"]
        lengths = np.asarray(batch.lengths["classes"])
        mask = np.arange(targets.shape[1]) < lengths[:, None]
        self._confusions.add(targets[mask], predicted[mask])
        if self._unknown_id is not None:
            is_unknown = mask & (np.asarray(batch.values["data"]) == self._unknown_id)
            self._unknown_words += int(is_unknown.sum())
            self._unknown_words_right += int(np.sum(targets[is_unknown] == predicted[is_unknown]))
        if self._spans:
            for row, length in enumerate(lengths):
                self._spans.add(targets[row, :length], predicted[row, :length])

    def metrics(self) -> Metrics:
        metrics = {}
        if self._unknown_words:
            metrics["unknown_accuracy"] = self._unknown_words_right / self._unknown_words
        elif self._unknown_id is not None:
            metrics["unknown_accuracy"] = np.nan
        metrics["macro_f1"] = self._confusions.macro_f1()
        if self._spans:
            metrics |= self._spans.metrics()
        return metrics

    def report(self) -> str:
        if not self._spans:
            return self._confusions.report()
        return f"{self._spans.report()}\n\n{self._confusions.report()}"

    def pictures(self) -> dict[str, np.ndarray]:
        return {"confusions": self._confusions.picture()}


class TaggerPredictor(TaggerAnswerer, Predictor):
    """Its signatures differ in how they get the tokens, and all give those of `_tag`.

    "tokens" and "counted_tokens" take them as they are. "serving_default" splits a text at its
    spaces. "spans" cuts raw text into sentences, splits those as the training data was split, and
    also locates the spans.
    """

    preprocessor: TokenPreprocessor

    def make_signatures(self) -> dict[str, Any]:
        tag = self._tag

        def from_text(text: Tensor) -> Outputs:
            return tag(self.preprocessor.split(text).to_tensor(""))

        def from_counted(tokens: Tensor, length: Tensor) -> Outputs:
            return tag(blank_padding(tokens, length))

        def from_raw_text(text: Tensor) -> Outputs:
            text = tf.strings.unicode_transcode(limited_bytes(text), "UTF-8", "UTF-8")
            return self._annotate(text, self.preprocessor.split_documents(text))

        signatures = {
            "serving_default": traced(from_text, TEXT),
            "spans": traced(from_raw_text, TEXT),
        }
        if len(self.network.objective.terms) > 1:
            signatures["outputs"] = traced(lambda tokens: self._run(tokens, self.decoded), _TOKENS)
        signatures["tokens"] = tag
        signatures["counted_tokens"] = traced(from_counted, _TOKENS, _LENGTH)
        return signatures

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """Returns the steps [B] by data key. Each has one per token, so nothing is encoded."""
        return dict.fromkeys(self.network.data, self._token_counts(signature, request))

    @functools.cached_property
    def step_limits(self) -> dict[str, StepLimit]:
        limits = dict(super().step_limits)
        if self.preprocessor.max_length:  # Then "data" has pieces, in windows that always fit.
            limits.pop("data", None)
        return limits

    def faults(self, signature: str, request: Request) -> Faults:
        if "tokens" in request:
            return too_many_tokens(self._token_counts(signature, request))
        faults = super().faults(signature, request)
        if signature == "spans":  # The sentences of raw text are cut to fit.
            return faults
        return faults | too_many_tokens_in(request["text"], self.preprocessor.split)

    def example_requests(self) -> Requests:
        many_words = b" ".join(self.vocabularies["data"].symbols[2:30])
        text = strings("This is the end .", "", many_words, "né" * 20)
        tokens = strings("100 000", "miles", "", "a", "b", "c").reshape(2, 3)
        requests: Requests = dict.fromkeys(self.signatures, {"tokens": tokens})
        requests["counted_tokens"] = {"tokens": tokens, "length": np.array([1, 3], np.int32)}
        requests["serving_default"] = {"text": text}
        requests["spans"] = {"text": np.append(text, strings("One ends here. Two!\n\nThree"))}
        return requests

    def lite_outputs(self, forward: Pass) -> Outputs:
        outputs = super().lite_outputs(forward)
        main = self.network.objective.main
        layer: Any = self.network.layers[main]
        if hasattr(layer, "conditionals"):
            head = known_heads(self.network, self.vocabularies, forward)[main]
            outputs[CONDITIONALS] = layer.conditionals(head.logits, outputs["ids"], head.mask)
        return outputs

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        sentences = [self.text_input.tokens_of(item, place) for place, item in inputs]
        tokens = _nested([sentences]).values
        return unpadded_rows(self.preprocessor.encode_sentences(tokens).sequences)

    def split_documents(self, texts: list[bytes], keep_whole: bool) -> list[Sentences]:
        split = self._split_passages if keep_whole else self._split_documents
        return split(tf.constant(texts)).to_list()

    def ask_spans(self, texts: list[bytes], sentences: list[Sentences]) -> Arrays:
        request = {"text": tf.constant(texts), "sentences": _nested(sentences)}
        return {name: x.numpy() for name, x in self.call("spans", request, self._annotate).items()}

    @functools.cached_property
    def _split_documents(self) -> Any:
        return traced(self.preprocessor.split_documents, TEXT)

    @functools.cached_property
    def _split_passages(self) -> Any:
        """As `_split_documents`, but it cuts only a text that may have too many tokens."""
        splitter = SentenceSplitter(passage_length=MAX_TOKENS)
        preprocessor = dataclasses.replace(self.preprocessor, sentence_splitter=splitter)
        return traced(preprocessor.split_documents, TEXT)

    @functools.cached_property
    def _annotate(self) -> Any:
        """The function from texts [B] and their tokens [B, (S), (W)] to the outputs of "spans"."""
        labels = self.vocabularies["classes"]

        def annotate(text: Tensor, sentences: tf.RaggedTensor) -> Outputs:
            tagged = self._tag_in_blocks(sentences.values)
            tokens = sentences.merge_dims(1, 2)
            token_counts = tf.cast(sentences.values.row_lengths(), tf.int32)
            return {
                "tokens": tokens.to_tensor(),
                "tags": tokens.with_values(tf.gather(labels.symbols, tagged.ids)).to_tensor(),
                "probabilities": tokens.with_values(tagged.probabilities).to_tensor(),
                "length": tf.cast(tokens.row_lengths(), tf.int32),
                "sentence_lengths": sentences.with_values(token_counts).to_tensor(),
                **locate_spans(text, sentences, tagged, labels.names()),
            }

        return traced(annotate, TEXT, _SENTENCES)

    def _tag_in_blocks(self, sentences: tf.RaggedTensor) -> Tagged:
        """Tags the N tokens of any number of sentences [S, (W)]."""

        def has_more(first: Tensor, tagged: Tagged) -> Tensor:
            return first < sentences.nrows(tf.int32)

        def next_block(first: Tensor, tagged: Tagged) -> tuple[Tensor, Tagged]:
            block = sentences[first : first + BLOCK_SENTENCES]
            outputs = self._tag_with_conditionals(block.to_tensor())
            mask = tf.sequence_mask(block.row_lengths(), tf.shape(outputs["tags"])[1])
            more = Tagged(
                ids=self._label_ids(outputs["tags"][mask]),
                probabilities=outputs["probabilities"][mask],
                conditionals=outputs.get("conditionals", outputs["probabilities"])[mask],
            )
            joined = [tf.concat(pair, 0) for pair in zip(tagged, more, strict=True)]
            return first + BLOCK_SENTENCES, Tagged(*joined)

        nothing = Tagged(tf.zeros([0], tf.int32), tf.zeros([0]), tf.zeros([0]))
        any_size = tf.TensorShape([None])
        shapes = (tf.TensorShape([]), Tagged(any_size, any_size, any_size))
        return tf.while_loop(has_more, next_block, (0, nothing), shapes, parallel_iterations=1)[1]

    def _token_counts(self, signature: str, request: Request) -> Tensor:
        """Returns the tokens [B] of each row, or of its longest sentence."""
        if signature == "spans":
            sentences = request.get("sentences")
            if sentences is None:
                sentences = self.preprocessor.split_documents(request["text"])
            return tf.reduce_max(sentences.row_lengths(axis=2), axis=1)
        if "text" in request:
            return self.preprocessor.split(request["text"]).row_lengths()
        lengths = _lengths(request["tokens"])
        if "length" in request:
            return tf.clip_by_value(request["length"], 0, lengths)
        return lengths

    def _run(self, tokens: Tensor, decode: Callable[[dict[str, Head]], Outputs]) -> Outputs:
        """Takes [B, T]. Outputs with a time axis have T steps too, but at least one."""
        sentences = limited_tokens(_ragged(tokens, _lengths(tokens)))
        encoded = self.preprocessor.encode_sentences(sentences)
        steps = tf.maximum(tf.shape(tokens)[1], 1)
        return run_encoded(lambda x: decode(self.heads(x)), encoded, self.preprocessor, steps)

    @functools.cached_property
    def _tag(self) -> Any:
        """The function from tokens to `tags` and their `probabilities` [B, T], and `length` [B]."""
        main = self.network.objective.main
        return self._tagging_function(lambda heads: self.decoded({main: heads[main]}))

    @functools.cached_property
    def _tag_with_conditionals(self) -> Any:
        """As `_tag`, and for a CRF also `conditionals`: p(tag | the tag before it), as [B, T].

        Other layers choose each tag on its own, so their `probabilities` serve as those.
        """
        main = self.network.objective.main
        layer: Any = self.network.layers[main]
        if not hasattr(layer, "conditionals"):
            return self._tag

        def decode(heads: dict[str, Head]) -> Outputs:
            head = heads[main]
            outputs = self.decoded({main: head})
            ids = self._label_ids(outputs["labels"])
            return outputs | {"conditionals": layer.conditionals(head.logits, ids, head.mask)}

        return self._tagging_function(decode)

    def _tagging_function(self, decode: Callable[[dict[str, Head]], Outputs]) -> Any:
        def tag(tokens: Tensor) -> Outputs:
            outputs = self._run(tokens, decode)
            length = outputs.pop("length")
            outputs = {"tags": outputs.pop("labels"), **outputs}
            steps = tf.shape(tokens)[1]
            return {name: x[:, :steps] for name, x in outputs.items()} | {"length": length}

        return traced(tag, _TOKENS)

    def _label_ids(self, tags: Tensor) -> Tensor:
        return tf.cast(self.vocabularies["classes"].table.lookup(tags), tf.int32)


def _nested(documents: Sequence[Sentences]) -> tf.RaggedTensor:
    """Returns the tokens of each document's sentences as [B, (S), (W)]."""
    sentences = list(itertools.chain.from_iterable(documents))
    tokens = tf.constant(list(itertools.chain.from_iterable(sentences)), tf.string)
    lengths = [list(map(len, documents)), list(map(len, sentences))]
    return tf.RaggedTensor.from_nested_row_lengths(tokens, lengths, validate=False)


def _lengths(tokens: Tensor) -> Tensor:
    """Returns where each row of [B, T] ends, after its last token that is not empty."""
    ends = tf.where(tokens != "", tf.range(tf.shape(tokens)[1]) + 1, 0)
    return tf.reduce_max(tf.pad(ends, [[0, 0], [0, 1]]), axis=1)


def _ragged(padded: Tensor, lengths: Tensor) -> tf.RaggedTensor:
    values = tf.boolean_mask(padded, tf.sequence_mask(lengths, tf.shape(padded)[1]))
    return tf.RaggedTensor.from_row_lengths(values, tf.cast(lengths, tf.int64), validate=False)


@TASKS.register("tagger")
class Tagger(Task):
    """Predicts "classes" [B, T] from "data" [B, T] and "bytes" [B, T, L]."""

    metrics = dict.fromkeys([*_SPAN_METRICS, "accuracy", "unknown_accuracy", "macro_f1"], True)
    logged_metrics = ("score", "accuracy", "span_f1")
    predictor_class = TaggerPredictor
    reports = True

    def lacking_metrics(self) -> dict[str, str]:
        lacking = {}
        if not marks_spans(self.vocabularies["classes"].names()):
            lacking = dict.fromkeys(_SPAN_METRICS, "needs labels such as B-PER, I-PER and O")
        if self.vocabularies["data"].unit != "word":
            lacking["unknown_accuracy"] = "needs a vocabulary of words"
        return lacking

    def notes(self) -> Iterator[str]:
        labels = self.vocabularies["classes"].names()
        others = [label for label, tag in zip(labels, span_tags(labels), strict=True) if not tag]
        num_bio = sum(label.startswith(("B-", "I-")) for label in labels)
        if others and num_bio > len(others):  # Then the user probably meant them all as spans.
            yield f"there are no span scores, since these labels are not BIO: {show(others)}"

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        heads = known_heads(self.network, self.vocabularies, run)
        return {"tags": self.loss.decode(heads[self.network.objective.main])["ids"]}

    def scorer(self, dataset: Dataset) -> Scorer:
        words = self.vocabularies["data"]
        unknown_id = words.unknown_id if words.unit == "word" else None
        labels = self.vocabularies["classes"].names()
        return TagScorer(labels, list(dataset.unseen_labels), unknown_id)
