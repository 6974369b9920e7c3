"""From one sequence to another, by beam search."""

import functools
import math
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.answers.flags import TranslatorFlags
from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, DataError, Place, flag, printable
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Field, Metrics, Tensor
from tfseq.data.dataset import Dataset
from tfseq.formats.detect.header import SOURCE, TARGET
from tfseq.formats.pairs import MAX_SENTENCE_BYTES
from tfseq.network.calls import Pass
from tfseq.network.decoder import Decoder
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.preprocess.translation import Translation
from tfseq.serving.answerer import Request, Requests, strings
from tfseq.serving.batches import in_batches, size_of_text
from tfseq.serving.groups import Outputs, in_groups
from tfseq.serving.limits import limited_bytes
from tfseq.serving.outputs import Answer, plain, tab_separated
from tfseq.serving.padding import Arrays
from tfseq.serving.predictor import TEXT, Predictor
from tfseq.serving.readout import Readout
from tfseq.serving.tensors import unpadded_rows
from tfseq.serving.text_input import Inputs, TextInput
from tfseq.tasks.base import TASKS, Details, Scorer, Task
from tfseq.tasks.heat_map import Axis, heat_map
from tfseq.tasks.paragraphs import join_beams
from tfseq.vocab.base import Vocabularies

_NUM_SAMPLES = 8  # A report quotes at most so many translations, from all over the data set.
_NUM_PICTURES = 2
_MAX_DRAWN_SYMBOLS = 40  # The attention of a longer sentence could not be read.
_MAX_TEXT_BYTES = 1 << 20  # So long a text takes minutes.
# The source symbols that are searched together. Each sentence has logits for its whole beam, so a
# long document would otherwise take gigabytes.
_WHOLE_TEXTS = "n_best of whole texts"  # The search of --keep_whole, which no export has.
_GROUP_STEPS = 8192
_SEARCHED_TOGETHER = 64  # The batch size where no caller gives one.


class _Sample(NamedTuple):
    """A sentence that the report shows. Its ids have their end symbol."""

    source_ids: np.ndarray
    reference_ids: np.ndarray
    reference: str
    translation: str
    attention: np.ndarray | None  # [T, S], while the decoder reads the reference.


class TranslationScorer(Scorer):
    """sacreBLEU's BLEU and chrF, with sample translations and their attention."""

    def __init__(self, dataset: Any, vocabularies: Vocabularies) -> None:
        self._dataset = dataset
        self._vocabularies = vocabularies
        self._batch_index = 0
        self._translations: list[str] = []
        self._references: list[str] = []
        self._samples: list[_Sample] = []
        self._bleu_line = ""  # `metrics` leaves it for the report.

    def add(self, batch: Batch, details: Details) -> None:
        translations = [text.decode() for text in details["translation"]]
        references = self._dataset.references(self._batch_index)
        self._translations += translations
        self._references += references
        batches_per_sample = math.ceil(self._dataset.num_batches / _NUM_SAMPLES)
        if self._batch_index % batches_per_sample == 0:
            sample = _Sample(
                source_ids=_first_row(batch, "data"),
                reference_ids=_first_row(batch, "classes"),
                reference=references[0],
                translation=translations[0],
                attention=details["attention"][0] if "attention" in details else None,
            )
            self._samples.append(sample)
        self._batch_index += 1

    def metrics(self) -> Metrics:
        from sacrebleu.metrics import BLEU, CHRF  # Only evaluation needs it.

        bleu_metric = BLEU(tokenize=self._dataset.bleu_tokenizer, force=True)
        bleu = bleu_metric.corpus_score(self._translations, [self._references])
        self._bleu_line = bleu.format(signature=str(bleu_metric.get_signature()))
        chrf = CHRF().corpus_score(self._translations, [self._references])
        return {"bleu": bleu.score, "chrf": chrf.score}

    def report(self) -> str:
        lines = [self._bleu_line]
        for sample in self._samples:
            ids = tf.ragged.constant([sample.source_ids[:-1].tolist()], tf.int32)
            source = self._vocabularies["data"].decode(tf.constant([""]), ids).numpy()[0].decode()
            lines.append("")
            lines.append(f"source       {printable(source)}")
            lines.append(f"reference    {printable(sample.reference)}")
            lines.append(f"translation  {printable(sample.translation)}")
        return "\n".join(lines)

    def pictures(self) -> dict[str, np.ndarray]:
        first = len(self._samples) // 3  # Batches go by length, so these are of middling length.
        pictures: dict[str, np.ndarray] = {}
        for sample in self._samples[first : first + _NUM_PICTURES]:
            if sample.attention is None:
                continue
            source = self._names("data", sample.source_ids)
            reference = self._names("classes", sample.reference_ids)
            weights = sample.attention[: len(reference), : len(source)]
            picture = heat_map(weights, Axis("source", source), Axis("reference", reference))
            pictures[f"attention/{len(pictures) + 1}"] = picture
        return pictures

    def _names(self, key: str, ids: np.ndarray) -> list[str]:
        symbols = self._vocabularies[key].symbols
        return [symbols[n].decode(errors="replace") or "<eos>" for n in ids[:_MAX_DRAWN_SYMBOLS]]


def _first_row(batch: Batch, key: str) -> np.ndarray:
    """Returns the ids of a batch's first sentence, without padding."""
    return np.asarray(batch.values[key][0, : batch.lengths[key][0]])


class _SourceInput(TextInput):
    """Reads the texts to translate, whose limit is lower than that of other texts."""

    def checked(self, text: bytes, place: Place) -> bytes:
        if len(text) > _MAX_TEXT_BYTES:
            raise DataError(place, f"is longer than {_MAX_TEXT_BYTES >> 20} MiB; split it")
        return text

    def texts_in_row(self, row: list[Any], place: Place) -> list[Any]:
        """Returns the source. Two cells are a source and its translation, as in training."""
        if len(row) == 2 and not self.input_format.column_options:
            return row[:1]
        return super().texts_in_row(row, place)

    def translation_of(self, item: Any, place: Place) -> bytes | None:
        """Returns the translation that a pair or a record gives beside its source, if any."""
        if isinstance(item, dict) and list(item) == [0, 1]:  # A row of a table without names.
            item = list(item.values())
        if isinstance(item, list) and len(item) == 2:
            return self.text_of(item[1], place)
        if isinstance(item, dict) and len(item) > 1:
            trained_names = self.input_format.names_of("both")[1:]
            for name, cell in item.items():
                if name in trained_names or re.fullmatch(TARGET, str(name)):
                    return self.text_of(cell, place)
        return None


class TranslatorPredictor(Predictor):
    """Its signature "serving_default" gives the best translation, and "n_best" the whole beam.

    Both cut a text into sentences, search for each one's translation, and join the results.
    """

    flags = TranslatorFlags
    max_bytes = _MAX_TEXT_BYTES
    preprocessor: Translation

    @functools.cached_property
    def decoder(self) -> Decoder:
        return Decoder(self.network.nodes)

    @property
    def beam_size(self) -> int:
        """The size that the config gives its `choice` layer."""
        return self.network.layers[self.decoder.choice.name].beam_size

    def make_signatures(self) -> dict[str, Any]:
        n_best = self.n_best_function()

        def best(text: Tensor) -> Outputs:
            beam = n_best(text)
            return {"translation": beam["translations"][:, 0], "score": beam["scores"][:, 0]}

        return {"serving_default": traced(best, TEXT), "n_best": n_best}

    def n_best_function(self, beam_size: int | None = None, keep_whole: bool = False) -> Any:
        """Returns a graph from `text` [B] to `translations` and `scores` [B, K], the best first."""
        self.verify_steps()
        size = beam_size or self.beam_size
        splitter = self._splitter(keep_whole)

        def run(batch: Batch) -> Outputs:
            encoder_pass = self.network.run(batch, {}, only=self.decoder.encoder)
            beam = self.search(encoder_pass, batch, size)
            return {name: tf.ensure_shape(x, [None, size]) for name, x in beam.items()}

        def translate(text: Tensor) -> Outputs:
            sentences = splitter(limited_bytes(text, self.max_bytes))
            encoded = self.preprocessor(sentences.values)
            costs = self.preprocessor.costs(encoded)
            return join_beams(sentences, in_groups(run, encoded.sequences, costs, _GROUP_STEPS))

        return traced(translate, TEXT)

    def _splitter(self, keep_whole: bool) -> SentenceSplitter:
        if keep_whole:  # Then only a text that is too long for a training example is cut.
            return SentenceSplitter(passage_length=MAX_SENTENCE_BYTES)
        return self.preprocessor.sentence_splitter

    def lengths(self, signature: str, request: Request) -> dict[str, Tensor]:
        """Returns the steps of each text's longest sentence."""
        sentences = self._splitter(keep_whole=signature == _WHOLE_TEXTS)(request["text"])
        lengths = self.preprocessor(sentences.values).sequences["data"].row_lengths()
        return {"data": tf.reduce_max(sentences.with_values(lengths), axis=1)}

    def search(self, encoder_pass: Pass, batch: Batch, beam_size: int | None) -> Outputs:
        """Returns `translations` and `scores` [B, K]. An empty source gives an empty text."""
        source_lengths = batch.lengths["data"] - self.preprocessor.empty_length("data")
        max_lengths = tf.where(source_lengths > 0, self.decoder.limits(source_lengths), 0)
        beam = self.decoder.search(encoder_pass, max_lengths, beam_size)

        # The B * K hypotheses are decoded as the rows of one ragged tensor.
        lengths = tf.cast(tf.reshape(beam.lengths, [-1]), tf.int64)
        flat_ids = tf.boolean_mask(beam.ids, tf.sequence_mask(beam.lengths, tf.shape(beam.ids)[2]))
        ids = tf.RaggedTensor.from_row_lengths(flat_ids, lengths, validate=False)
        no_prefixes = tf.fill([tf.size(lengths)], "")
        texts = self.vocabularies["classes"].decode(no_prefixes, ids)
        return {"translations": tf.reshape(texts, tf.shape(beam.scores)), "scores": beam.scores}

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

    def example_requests(self) -> Requests:
        symbols = b" ".join(self.vocabularies["data"].symbols[2:9])
        text = strings("A man is walking.", "", symbols, "Né! Oui.\n\nNon.")
        return dict.fromkeys(self.signatures, {"text": text})

    @functools.cached_property
    def text_input(self) -> _SourceInput:
        return _SourceInput(
            self.preprocessor.input_format,
            column_names=f"{SOURCE}|(?i:text)",
            object_keys=("source", "target"),
        )

    def predict(
        self, flags: TranslatorFlags, inputs: Iterable[bytes], batch_size: int
    ) -> Iterator[Answer]:
        n_best = flags.n_best or 1
        beam_size = flags.beam_size or max(self.beam_size, n_best)
        if n_best > beam_size:
            raise ConfigError(flag("n_best"), f"{n_best} is more than --beam_size; raise that")
        options = (beam_size, flags.keep_whole)
        if options not in self._searches:
            self._searches[options] = self.n_best_function(*options)

        signature = _WHOLE_TEXTS if flags.keep_whole else "n_best"

        def run(texts: list[bytes]) -> Iterator[Answer]:
            beam = self.call(signature, {"text": tf.constant(texts)}, self._searches[options])
            translations = beam["translations"].numpy()
            scores = beam["scores"].numpy()
            for row in range(len(texts)):
                yield _answer(flags, translations[row], scores[row])

        return in_batches(run, inputs, batch_size, size_of_text)

    def encode_objects(self, inputs: Inputs, keys: Collection[str]) -> list[Arrays]:
        """Gives a pair's translation as "classes". A source alone gets the model's own."""
        inputs = list(inputs)
        rows = super().encode_objects(inputs, keys)
        targets = [self.text_input.translation_of(item, place) for place, item in inputs]
        if None in targets:
            if "classes" not in keys:
                return rows
            targets = self._completed(targets, inputs)
        ids = self.preprocessor.symbols_of("classes", tf.constant(targets, tf.string))
        for row, target in zip(rows, unpadded_rows({"classes": ids}), strict=True):
            row["classes"] = np.append(target["classes"], self.preprocessor.end_id)
        return rows

    def _completed(self, targets: list[bytes | None], inputs: Inputs) -> list[bytes | None]:
        """Returns `targets` with the model's own translation in place of each None."""
        alone = [pair for pair, target in zip(inputs, targets, strict=True) if target is None]
        answers = self.answers(TranslatorFlags(keep_whole=True), alone, _SEARCHED_TOGETHER)
        return [next(answers)["translation"].encode() if x is None else x for x in targets]

    def readout(self) -> Readout:
        return Readout("softmax", {self.network.objective.main: 1.0})

    @functools.cached_property
    def _searches(self) -> dict[tuple[int, bool], Any]:
        """The traced searches by their options, so that each is traced once."""
        return {}

    def line(self, flags: TranslatorFlags, value: bytes, answer: Answer) -> bytes:
        if flags.n_best and value.strip():
            pairs = zip(answer["translations"], answer["scores"], strict=True)
            return tab_separated(cell for pair in pairs for cell in pair)
        return tab_separated([answer["translation"]])


def _answer(flags: TranslatorFlags, translations: np.ndarray, scores: np.ndarray) -> Answer:
    """Returns the answer for one source, from its beam [K]."""
    answer = {"translation": translations[0], "score": scores[0]}
    if flags.n_best:
        # A beam with room for more hypotheses than there are is filled up with scores of -inf.
        listed = np.flatnonzero(np.isfinite(scores))[: flags.n_best]
        answer["translations"] = translations[listed]
        answer["scores"] = scores[listed]
    return plain(answer)


@TASKS.register("translator")
class Translator(Task):
    """Predicts "classes" [B, T] from "data" [B, S]."""

    metrics = {"bleu": True, "chrf": True, "perplexity": False}
    logged_metrics = ("score", "bleu", "chrf")
    predictor_class = TranslatorPredictor
    reports = True

    @classmethod
    def check(cls, nodes: Sequence[Node], fields: Mapping[str, Field]) -> None:
        super().check(nodes, fields)
        Decoder(nodes)  # This refuses a network that cannot search.

    def __init__(self, network: Network, preprocessor: Translation, settings: Settings) -> None:
        super().__init__(network, preprocessor, settings)
        end = Decoder(network.nodes).end
        end_id = preprocessor.end_id
        if end.options.get("value", end_id) != end_id or end.options.get("kind") == "not_equal":
            problem = f"must equal {end_id}, the id that ends every sentence"
            raise ConfigError(f"{end.path}.value", problem)

    def notes(self) -> Iterator[str]:
        """Has no warnings, but refuses a faulty decoder now, and not at the first evaluation."""
        self.predictor.verify_steps()
        yield from ()

    def details(self, batch: Batch, run: Pass) -> dict[str, Tensor]:
        """Returns the best `translation` [B], and the decoder's last `attention` [B, T, S]."""
        beam = self.predictor.search(run, batch, None)
        details = {"translation": beam["translations"][:, 0]}
        for node in self.network.nodes:
            attends_to_another_layer = node.name in run.whole.attention and node.linked("output")
            if attends_to_another_layer and self.network.fields[node.name].time == "classes":
                details["attention"] = run.whole.attention[node.name]
        return details

    def scorer(self, dataset: Dataset) -> Scorer:
        return TranslationScorer(dataset, self.vocabularies)
