"""Compares a translator's outputs with their references."""

import math
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import printable
from tfseq.core.structs import Batch, Metrics
from tfseq.tasks.base import Details, Scorer
from tfseq.tasks.error_rates import error_rate
from tfseq.tasks.heat_map import Axis, heat_map
from tfseq.vocab.base import Vocabularies

_NUM_SAMPLES = 8  # A report quotes at most so many translations, from all over the data set.
_NUM_PICTURES = 2
_MAX_DRAWN_SYMBOLS = 40  # The attention of a longer sentence could not be read.

# References of fewer words than these, on average, need other metrics to choose a checkpoint.
_BLEU_WORDS = 4  # BLEU is 0 unless so many words in a row are right.
_PHRASE_WORDS = 1.5  # Below this, most are a single word, which is either right or wrong.


class _Sample(NamedTuple):
    """A sentence that the report shows. Its ids have their end symbol."""

    source_ids: np.ndarray
    reference_ids: np.ndarray
    reference: str
    translation: str
    attention: np.ndarray | None  # [T, S], while the decoder reads the reference.


class TranslationScorer(Scorer):
    """BLEU, chrF, exact matches and character errors, with samples and their attention."""

    def __init__(self, dataset: Any, vocabularies: Vocabularies) -> None:
        self._dataset = dataset
        self._vocabularies = vocabularies
        self._batch_index = 0
        self._translations: list[str] = []
        self._references: list[str] = []
        self._samples: list[_Sample] = []
        self._bleu_line = ""  # `metrics` leaves it for the report.
        self._mean_words = 0.0  # Of the references, as BLEU splits them. `metrics` sets it too.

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
        self._mean_words = bleu.ref_len / len(self._references)
        pairs = zip(self._translations, self._references, strict=True)
        num_exact = sum(translation == reference for translation, reference in pairs)
        return {
            "bleu": bleu.score,
            "chrf": chrf.score,
            "exact_match": num_exact / len(self._references),
            "cer": error_rate(self._translations, self._references),
        }

    def fitting_metric(self) -> str | None:
        if self._mean_words < _PHRASE_WORDS:
            return "exact_match"
        if self._mean_words < _BLEU_WORDS:
            return "chrf"
        return None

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
