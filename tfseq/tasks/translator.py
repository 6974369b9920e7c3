"""From one sequence to another, by beam search."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, DataError, Place, printable
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Field, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.formats.detect.header import SOURCE
from tfseq.formats.pairs import MAX_SENTENCE_BYTES
from tfseq.network.calls import Pass
from tfseq.network.node import Node
from tfseq.network.stepper import Decoder
from tfseq.serving.batches import in_batches
from tfseq.serving.groups import Outputs, run_encoded
from tfseq.serving.limits import limited_bytes
from tfseq.serving.outputs import json_line
from tfseq.serving.predictor import TEXT, Predictor, Requests, size_of_text, strings
from tfseq.serving.text_input import TextInput
from tfseq.tasks.base import TASKS, Scorer, Task
from tfseq.tasks.flags import TranslatorFlags
from tfseq.tasks.scores import heat_map

_SAMPLES, _PICTURES, _PICTURE_SIZE = 8, 2, 40


class TranslationScorer(Scorer):
    """sacreBLEU's BLEU and chrF, with sample translations and their attention."""

    def __init__(self, dataset: Any, vocabularies: dict[str, Any]) -> None:
        self._dataset, self._vocabularies, self._batches = dataset, vocabularies, 0
        self._found, self._references = list[str](), list[str]()
        self._samples: list[tuple[dict[str, np.ndarray], str, str, np.ndarray | None]] = []
        self._bleu = ""

    def add(self, batch: Batch, details: dict[str, np.ndarray]) -> None:
        found = [text.decode() for text in details["translation"]]
        references = self._dataset.references(self._batches)
        self._found += found
        self._references += references
        if self._batches % -(-self._dataset.num_batches // _SAMPLES) == 0:
            ids = {k: np.asarray(x[0, : batch.lengths[k][0]]) for k, x in batch.values.items()}
            attention = details["attention"][0] if "attention" in details else None
            self._samples.append((ids, references[0], found[0], attention))
        self._batches += 1

    def metrics(self) -> Metrics:
        from sacrebleu.metrics import BLEU, CHRF

        metric = BLEU(tokenize=self._dataset.bleu_tokenizer, force=True)
        bleu = metric.corpus_score(self._found, [self._references])
        self._bleu = bleu.format(signature=str(metric.get_signature()))
        chrf = CHRF().corpus_score(self._found, [self._references])
        return {"bleu": bleu.score, "chrf": chrf.score}

    def report(self) -> str:
        lines = [self._bleu]
        for ids, reference, found, _ in self._samples:
            ragged = tf.ragged.constant([ids["data"][:-1].tolist()], tf.int32)
            source = self._vocabularies["data"].decode(tf.constant([""]), ragged)
            source = source.numpy()[0].decode()
            texts = {"source": source, "reference": reference, "translation": found}
            lines += ["", *(f"{name:13}{printable(text)}" for name, text in texts.items())]
        return "\n".join(lines)

    def pictures(self) -> dict[str, np.ndarray]:
        pictures: dict[str, np.ndarray] = {}
        for ids, _, _, attention in self._samples[len(self._samples) // 3 :][:_PICTURES]:
            if attention is not None:
                source, target = (self._names(key, ids[key]) for key in ("data", "classes"))
                weights = attention[: len(target), : len(source)]
                picture = heat_map(weights, ("source", source), ("reference", target))
                pictures[f"attention/{len(pictures) + 1}"] = picture
        return pictures

    def _names(self, key: str, ids: np.ndarray) -> list[str]:
        symbols = self._vocabularies[key].symbols
        return [symbols[n].decode(errors="replace") or "<eos>" for n in ids[:_PICTURE_SIZE]]


class _SourceInput(TextInput):
    def checked(self, text: bytes, place: Place) -> bytes:
        if len(text) > MAX_SENTENCE_BYTES:
            raise DataError(place, f"is over {MAX_SENTENCE_BYTES:,} bytes; give a sentence a line")
        return text


class TranslatorPredictor(Predictor):
    flags = TranslatorFlags
    max_bytes = MAX_SENTENCE_BYTES

    @functools.cached_property
    def text_input(self) -> TextInput:
        return _SourceInput(self.preprocessor.input_format, column_names=f"{SOURCE}|(?i:text)")

    def predict(self, flags: TranslatorFlags, path: Path, batch_size: int) -> Iterator[bytes]:
        own = self.network.layers[self.decoder.choice.name].beam_size
        count = flags.n_best or 1
        beam_size = flags.beam_size or max(own, count)
        if count > beam_size:
            raise ConfigError("--n_best", f"{count} is more than --beam_size; raise that")
        translate = self.n_best_function(beam_size)

        def run(texts: list[bytes]) -> Iterator[bytes]:
            found = self.call("n_best", {"text": tf.constant(texts)}, translate)
            rows = (found[key].numpy() for key in ("translations", "scores"))
            for text, *row in zip(texts, *rows, strict=True):
                pairs = [pair for pair in zip(*row, strict=True) if np.isfinite(pair[1])][:count]
                listed = b"\t".join(b"%s\t%.6f" % pair for pair in pairs)
                if flags.jsonl:
                    lists = {"translations": [x[0] for x in pairs], "scores": [x[1] for x in pairs]}
                    best = {"translation": row[0][0], "score": row[1][0]}
                    yield json_line(best | lists if flags.n_best else best)
                else:
                    yield listed if flags.n_best and text.strip() else row[0][0]

        return in_batches(run, self.text_input.from_file(flags, path), batch_size, size_of_text)

    def n_best_function(self, beam_size: int | None = None) -> Any:
        """Returns a graph from `text` [B] to `translations` and `scores` [B, K], the best first."""
        self.verify_steps()
        size = beam_size or self.network.layers[self.decoder.choice.name].beam_size

        def run(batch: Batch) -> Outputs:
            found = self.search(self.network.run(batch, {}, only=self.decoder.encoder), batch, size)
            return {name: tf.ensure_shape(x, [None, size]) for name, x in found.items()}

        def translate(text: Tensor) -> Outputs:
            encoded = self.preprocessor(limited_bytes(text, self.max_bytes))
            return run_encoded(run, encoded, self.preprocessor)

        return traced(translate, TEXT)

    def make_signatures(self) -> dict[str, Any]:
        n_best = self.n_best_function()

        def best(text: Tensor) -> dict[str, Tensor]:
            found = n_best(text)
            return {"translation": found["translations"][:, 0], "score": found["scores"][:, 0]}

        return {"serving_default": traced(best, TEXT), "n_best": n_best}

    def example_requests(self) -> Requests:
        symbols = b" ".join(self.vocabularies["data"].symbols[2:9])
        text = strings("A man is walking.", "", symbols, "né")
        return dict.fromkeys(self.signatures, {"text": text})

    def search(self, caller: Pass, batch: Batch, beam_size: int | None) -> dict[str, Tensor]:
        """`caller` has run the encoder. An empty source gives an empty translation."""
        lengths = batch.lengths["data"] - 1
        limits = tf.where(lengths > 0, self.decoder.limits(lengths), 0)
        found = self.decoder.search(caller, limits, beam_size)
        sizes = tf.reshape(found.lengths, [-1])
        ids = tf.boolean_mask(found.ids, tf.sequence_mask(found.lengths, tf.shape(found.ids)[2]))
        ragged = tf.RaggedTensor.from_row_lengths(ids, tf.cast(sizes, tf.int64), validate=False)
        texts = self.vocabularies["classes"].decode(tf.fill([tf.size(sizes)], ""), ragged)
        return {"translations": tf.reshape(texts, tf.shape(found.scores)), "scores": found.scores}

    def verify_steps(self) -> None:
        """Refuses a decoder that a search would not run as training does."""
        rng, sizes = np.random.default_rng(0), {k: x.width for k, x in self.network.data.items()}
        values = {k: tf.constant(rng.integers(n, size=(2, 4)), tf.int32) for k, n in sizes.items()}
        batch = Batch(values, {"data": tf.constant([4, 3]), "classes": tf.constant([4, 4])})
        done = self.network.run(batch, {}, keep_all=True)
        stepper = self.decoder.stepper(done)
        stepper.verify(done.whole, stepper.start(tf.zeros([2], tf.int32)), values["classes"])

    @functools.cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.network.nodes)


@TASKS.register("translator")
class Translator(Task):
    """Predicts "classes" [B, T] from "data" [B, S]."""

    metrics = {"bleu": True, "chrf": True, "perplexity": False}
    predictor_class = TranslatorPredictor
    reports = True

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        end = Decoder(nodes).end
        if end.options.get("value", 0) != 0 or end.options.get("kind") == "not_equal":
            raise ConfigError(f"{end.path}.value", "must equal 0, the id that ends every sentence")

    def notes(self) -> Iterator[str]:
        self.predictor.verify_steps()  # Or the first evaluation would end the run.
        yield from ()

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        details = {"translation": self.predictor.search(run, batch, None)["translations"][:, 0]}
        for node in self.network.nodes:
            shown = node.name in run.whole.attention and node.linked("output")
            if shown and self.network.fields[node.name].time == "classes":
                details["attention"] = run.whole.attention[node.name]
        return details

    def scorer(self, dataset: Dataset) -> Scorer:
        return TranslationScorer(dataset, self.vocabularies)
