"""Encodes the sentences of a translator, in plain Python."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from tfseq.preprocess.plain.base import PlainEncoded, PlainPreprocessor, int_rows
from tfseq.preprocess.plain.sentences import PlainSentenceSplitter, SentenceRules
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PlainTranslation(PlainPreprocessor):
    """The plain form of `Translation` and its subclasses.

    Attributes:
        sentence_rules: Those of the `sentence_splitter`.
        starts: What stands before each sentence, by data key.
        end_id: Ends every source and every target.
        prompt: The text from which the start of a source was made.
    """

    sentence_rules: SentenceRules
    starts: dict[str, list[int]]
    end_id: int
    prompt: str = ""

    def __call__(self, texts: Sequence[bytes]) -> PlainEncoded:
        vocabulary = self.vocabularies["data"]
        rows = []
        for text in texts:
            ids = vocabulary.ids_of(self._spaces.separated(text))
            rows.append([*self.start_ids("data"), *ids, self.end_id])
        return PlainEncoded({"data": int_rows(rows)}, {})

    def targets(self, texts: Sequence[bytes]) -> list[np.ndarray]:
        """Returns the ids of each translation, with its end."""
        vocabulary = self.vocabularies["classes"]
        return int_rows([*vocabulary.ids_of(text), self.end_id] for text in texts)

    @functools.cached_property
    def sentence_splitter(self) -> PlainSentenceSplitter:
        return PlainSentenceSplitter(self.sentence_rules, self.unicode)

    def start_ids(self, key: str) -> list[int]:
        """Returns what stands before each sentence of a side."""
        return self.starts[key]

    def empty_length(self, key: str) -> int:
        """Returns the number of ids that an empty sentence has."""
        return len(self.start_ids(key)) + 1

    def symbols_of(self, key: str, texts: Sequence[bytes]) -> list[np.ndarray]:
        """Returns the ids of each text of the side `key`, "data" or "classes", without an end."""
        return self.vocabularies[key].encode(texts)

    @functools.cached_property
    def _spaces(self) -> PlainTokenizer:
        return PlainTokenizer(TokenizerRules.of("whitespace"), self.unicode)
