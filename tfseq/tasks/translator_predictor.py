"""The signatures of a translator: beam search, sampling, and the scores of given pairs."""

import functools
from collections.abc import Collection
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.flags import TranslatorFlags
from tfseq.answers.translator import (
    SAMPLE_INPUTS,
    SCORED_STEPS,
    SEARCHED_STEPS,
    WHOLE_TEXTS_LENGTH,
    TranslatorAnswerer,
    best_of,
    hash_terms,
    sample_request,
)
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Tensor
from tfseq.formats.pairs import MAX_SENTENCE_BYTES
from tfseq.network import races
from tfseq.network.calls import Pass
from tfseq.network.decoder import MAX_STEPS, Decoder
from tfseq.network.sampling import Controls, uniform_numbers
from tfseq.network.search import Hypotheses
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.translation import Translation
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.graphs import Graph, batch_of
from tfseq.serving.groups import Outputs, in_groups
from tfseq.serving.heads import blank_padding
from tfseq.serving.limits import Faults, limited_bytes, refused, too_many_bytes
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import TEXT, Predictor, traced_request
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import tensor_specs, unpadded_rows
from tfseq.serving.text_input import Inputs
from tfseq.tasks.paragraphs import join_beams

_TRANSLATION = tf.TensorSpec([None], tf.string, "translation")
_WHOLE_TEXTS = "whole texts"  # Stands for a signature under --keep_whole, which no export has.
_CONTROLS = ("temperature", "top_k", "top_p")
_SEARCHED_TOGETHER = 64  # The batch size where no caller gives one.


class TranslatorPredictor(TranslatorAnswerer, Predictor):
    """Its signature "serving_default" gives the best translation, and "n_best" the whole beam.

    Those and "sample" cut a text into sentences, translate each, and join the results. "score"
    reads a source and its translation whole, as training does.
    """

    preprocessor: Translation

    @functools.cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.network.nodes)

    @property
    def beam_size(self) -> int:
        return self.network.layers[self.decoder.choice.name].beam_size

    def make_signatures(self) -> dict[str, Any]:
        self.verify_steps()
        n_best = self._n_best_function(self.beam_size, keep_whole=False)
        return {
            "serving_default": traced(lambda text: best_of(n_best(text)), TEXT),
            "n_best": n_best,
            "sample": self._sample_function(keep_whole=False),
            "score": traced(self._score, TEXT, _TRANSLATION),
        }

    def example_requests(self) -> Requests:
        symbols = b" ".join(self.vocabularies["data"].symbols[2:9])
        text = strings("A man is walking.", "", symbols, "Né! Oui.\n\nNon.")
        return {
            "serving_default": {"text": text},
            "n_best": {"text": text},
            "sample": sample_request(text, TranslatorFlags(top_k=5, top_p=0.9)),
            "score": {"text": text, "translation": text[::-1]},
        }

    def ask_variant(
        self,
        signature: str,
        request: Arrays,
        beam_size: int | None = None,
        keep_whole: bool = False,
    ) -> Arrays:
        function = self.signatures[signature]
        if keep_whole or beam_size not in (None, self.beam_size):
            function = self._variant(signature, beam_size or self.beam_size, keep_whole)
        return self.ask(_WHOLE_TEXTS if keep_whole else signature, request, function)

    def _variant(self, signature: str, beam_size: int, keep_whole: bool) -> Any:
        key = (signature, beam_size, keep_whole)
        if key not in self._variants:
            if signature == "sample":
                self._variants[key] = self._sample_function(keep_whole)
            else:
                self._variants[key] = self._n_best_function(beam_size, keep_whole)
        return self._variants[key]

    @functools.cached_property
    def _variants(self) -> dict[tuple[str, int, bool], Any]:
        """The functions for other flags than the defaults, so that each is traced once."""
        return {}

    # Search and sampling.

    def _n_best_function(self, beam_size: int, keep_whole: bool) -> Any:
        """Returns a graph from `text` [B] to `translations` and `scores` [B, K], the best first."""

        def run(batch: Batch) -> Outputs:
            return self.search(self._encoder_pass(batch), batch, beam_size)

        def translate(text: Tensor) -> Outputs:
            sentences = self._sentences(limited_bytes(text, self.max_bytes), keep_whole)
            sources = self.preprocessor(sentences.values).sequences
            beams = in_groups(run, sources, sources["data"].row_lengths(), SEARCHED_STEPS)
            return join_beams(sentences, beams)

        return traced(translate, TEXT)

    def _sample_function(self, keep_whole: bool) -> Any:
        """Returns a graph from `text` and SAMPLE_INPUTS [B] to a `translation` and its `score`."""

        per_draw = self._numbers_per_draw

        def run(batch: Batch) -> Outputs:
            given = {name: batch.values[name][:, 0] for name in SAMPLE_INPUTS}
            streams = _streams(batch.values["data"], batch.lengths["data"])
            steps = tf.maximum(tf.reduce_max(self._length_limits(batch)), 1)
            uniform = uniform_numbers(given.pop("seed"), steps * per_draw, streams)
            uniform = tf.reshape(uniform, [-1, steps, per_draw])
            return self._texts(self._drawn(batch, Controls(**given), uniform), beam_size=1)

        def sample(request: Request) -> Outputs:
            sentences = self._sentences(limited_bytes(request["text"], self.max_bytes), keep_whole)
            sequences = dict(self.preprocessor(sentences.values).sequences)
            for name in SAMPLE_INPUTS:  # Each goes into its sentence's group as a sequence of one.
                of_sentences = tf.gather(request[name], sentences.value_rowids())
                sequences[name] = tf.RaggedTensor.from_uniform_row_length(of_sentences, 1)
            samples = in_groups(run, sequences, sequences["data"].row_lengths(), SEARCHED_STEPS)
            return best_of(join_beams(sentences, samples))

        specs = [tf.TensorSpec([None], x.dtype, name) for name, x in SAMPLE_INPUTS.items()]
        return traced_request(sample, TEXT, *specs)

    def _drawn(self, batch: Batch, controls: Controls, uniform: Tensor) -> Hypotheses:
        size = len(self.vocabularies["classes"])
        limits = self._length_limits(batch)
        return self.decoder.sample(self._encoder_pass(batch), limits, size, controls, uniform)

    @property
    def _numbers_per_draw(self) -> int:
        return races.numbers_per_draw(len(self.vocabularies["classes"]))

    def _sentences(self, texts: Tensor, keep_whole: bool) -> tf.RaggedTensor:
        if keep_whole:
            return SentenceSplitter(passage_length=WHOLE_TEXTS_LENGTH)(texts)
        return self.preprocessor.sentence_splitter(texts)

    def _encoder_pass(self, batch: Batch) -> Pass:
        sources = Batch({"data": batch.values["data"]}, batch.lengths)
        return self.network.run(sources, {}, only=self.decoder.encoder)

    def _length_limits(self, batch: Batch) -> Tensor:
        """Returns the most symbols [B] of each translation. An empty source gets none."""
        source_lengths = batch.lengths["data"] - self.preprocessor.empty_length("data")
        return tf.where(source_lengths > 0, self.decoder.limits(source_lengths), 0)

    def search(self, encoder_pass: Pass, batch: Batch, beam_size: int) -> Outputs:
        """Returns `translations` and `scores` [B, K]."""
        beam = self.decoder.search(encoder_pass, self._length_limits(batch), beam_size)
        return self._texts(beam, beam_size)

    def _texts(self, beam: Hypotheses, beam_size: int) -> Outputs:
        # The B * K hypotheses are decoded as the rows of one ragged tensor.
        lengths = tf.cast(tf.reshape(beam.lengths, [-1]), tf.int64)
        flat_ids = tf.boolean_mask(beam.ids, tf.sequence_mask(beam.lengths, tf.shape(beam.ids)[2]))
        ids = tf.RaggedTensor.from_row_lengths(flat_ids, lengths, validate=False)
        no_prefixes = tf.fill([tf.size(lengths)], "")
        texts = self.vocabularies["classes"].decode(no_prefixes, ids)
        shape = [-1, beam_size]
        return {"translations": tf.reshape(texts, shape), "scores": tf.reshape(beam.scores, shape)}

    # Given pairs.

    def _score(self, text: Tensor, translation: Tensor) -> Outputs:
        """Returns `log_prob` [B], and the `token_log_probs` [B, T] that it sums.

        Those have their `token_bytes`, and a `length` [B], which counts the end symbol.
        """
        faults = self.faults("score", {"text": text, "translation": translation})
        pairs = self._pairs(refused(text, faults), refused(translation, faults))
        targets = pairs["classes"]

        lengths = tf.cast(targets.row_lengths(), tf.int32)
        costs = tf.maximum(pairs["data"].row_lengths(), targets.row_lengths())
        steps = tf.maximum(tf.reduce_max(lengths), 1)
        log_probs = in_groups(self._log_probs, pairs, costs, SCORED_STEPS, steps)["log_probs"]
        tokens = tf.gather(self.vocabularies["classes"].symbols, targets)
        return {
            "log_prob": tf.cast(tf.reduce_sum(tf.cast(log_probs, tf.float64), axis=1), tf.float32),
            "token_bytes": tokens.to_tensor(shape=tf.stack([-1, steps])),
            "token_log_probs": log_probs,
            "length": lengths,
        }

    def _log_probs(self, batch: Batch) -> Outputs:
        """Returns `log_probs` [B, T], with zeros at padding."""
        log_probs = tf.ensure_shape(self.decoder.log_probs(self.network, batch), [None, None])
        return {"log_probs": blank_padding(log_probs, batch.lengths["classes"])}

    def _pairs(self, sources: Tensor, translations: Tensor) -> dict[str, tf.RaggedTensor]:
        targets = self.preprocessor.targets(translations)
        return self.preprocessor(sources).sequences | {"classes": targets}

    # For the light export.

    def lite_graphs(self) -> dict[str, Graph]:
        """Search and sampling keep their loops, so that the runtime needs no copy of them."""
        pair_fields = self.network.data
        source_fields = {"data": pair_fields["data"]}

        def search(inputs: Outputs) -> Outputs:
            batch = batch_of(inputs, source_fields)
            beam_size = inputs["beam_size"][0]  # All rows have the same.
            limits = self._length_limits(batch)
            return _arrays_of(self.decoder.search(self._encoder_pass(batch), limits, beam_size))

        def sample(inputs: Outputs) -> Outputs:
            controls = Controls(**{name: inputs[name] for name in _CONTROLS})
            drawn = self._drawn(batch_of(inputs, source_fields), controls, inputs["uniform"])
            return _arrays_of(drawn)

        def score(inputs: Outputs) -> Outputs:
            return self._log_probs(batch_of(inputs, pair_fields))

        sources = tensor_specs(source_fields)
        draws = {x: tf.TensorSpec([None], SAMPLE_INPUTS[x].dtype) for x in _CONTROLS}
        draws["uniform"] = tf.TensorSpec([None, None, self._numbers_per_draw])
        return {
            "search": Graph(search, sources | {"beam_size": tf.TensorSpec([None], tf.int32)}),
            "sample": Graph(sample, sources | draws),
            "score": Graph(score, tensor_specs(pair_fields)),
        }

    def lite_settings(self) -> dict[str, Any]:
        return {
            "beam_size": self.beam_size,
            "length_rule": self.decoder.length_rule,
            "max_steps": MAX_STEPS,
            "numbers_per_draw": self._numbers_per_draw,
        }

    # Limits and checks.

    def faults(self, signature: str, request: Request) -> Faults:
        if signature != "score":
            return super().faults(signature, request)
        [(problem, of_sources)] = too_many_bytes(request["text"], MAX_SENTENCE_BYTES).items()
        of_translations = too_many_bytes(request["translation"], MAX_SENTENCE_BYTES)[problem]
        return {problem: of_sources | of_translations}

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """Returns the steps of each side of a pair, or else of each text's longest sentence."""
        if signature == "score":
            pairs = self._pairs(request["text"], request["translation"])
            return {key: rows.row_lengths() for key, rows in pairs.items()}
        sentences = self._sentences(request["text"], keep_whole=signature == _WHOLE_TEXTS)
        lengths = self.preprocessor(sentences.values).sequences["data"].row_lengths()
        return {"data": tf.reduce_max(sentences.with_values(lengths), axis=1)}

    def verify_steps(self) -> None:
        """Refuses a decoder that gives other outputs step by step than on a whole random batch."""
        rng = np.random.default_rng(0)
        values = {}
        for key, field in self.network.data.items():
            values[key] = tf.constant(rng.integers(field.width, size=(2, 4)), tf.int32)
        lengths = {"data": tf.constant([4, 3]), "classes": tf.constant([4, 4])}
        whole_pass = self.network.run(Batch(values, lengths), {}, keep_all=True)
        stepper = self.decoder.stepper(whole_pass)
        state = stepper.start(tf.zeros([2], tf.int32))
        stepper.verify(whole_pass.whole, state, values["classes"])

    # For the Keras model and the activations.

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Gives a pair's translation as "classes". A source alone gets the model's own."""
        inputs = list(inputs)
        rows = super().encode_objects(inputs, keys)
        targets = [self.text_input.translation_of(item, place) for place, item in inputs]
        if None in targets:
            if "classes" not in keys:
                return rows
            targets = self._completed(targets, inputs)
        ids = self.preprocessor.targets(tf.constant(targets, tf.string))
        target_rows = unpadded_rows({"classes": ids})
        return [row | target for row, target in zip(rows, target_rows, strict=True)]

    def _completed(self, targets: list[bytes | None], inputs: Inputs) -> list[bytes | None]:
        """Returns `targets` with the model's own translation in place of each None."""
        alone = [pair for pair, target in zip(inputs, targets, strict=True) if target is None]
        answers = self.answers(TranslatorFlags(keep_whole=True), alone, _SEARCHED_TOGETHER)
        return [next(answers)["translation"].encode() if x is None else x for x in targets]

    def readout(self) -> Readout:
        return Readout("softmax", {self.network.objective.main: 1.0})


def _streams(ids: Tensor, lengths: Tensor) -> Tensor:
    """Returns an int64 [B] for each row of ids [B, T], which does not depend on its padding."""
    terms = hash_terms(tf.cast(ids, tf.int64), tf.range(tf.shape(ids, tf.int64)[1]))
    return tf.reduce_sum(blank_padding(terms, lengths), axis=1)


def _arrays_of(beam: Hypotheses) -> Outputs:
    """The ids become [B, L, K], since the runtime pads the second axis."""
    ids = tf.transpose(beam.ids, [0, 2, 1])
    return {"ids": ids, "lengths": beam.lengths, "scores": beam.scores}
