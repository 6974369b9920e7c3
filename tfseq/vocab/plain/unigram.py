"""The unigram models that tfseq learns, of subwords and of byte pieces, in plain Python."""

import array
import functools
import re
from collections.abc import Sequence

from tfseq.vocab.plain.base import Ids, PlainVocabulary
from tfseq.vocab.plain.tables import Tables
from tfseq.vocab.plain.unicode import Unicode, mended
from tfseq.vocab.plain.viterbi import UnigramModel, best_split
from tfseq.vocab.plain.word_cache import WordCache, joined_ids

SPACE_SIGN = "\u2581"  # SentencePiece writes a space as this.
MAX_WORD_LENGTH = 256  # A longer word is learned from in parts of so many characters.
CONTROLS_AND_SPACES = r"[\x00-\x20]+"

# A line feed is a word of its own, and a run of spaces begins a word.
_BYTE_WORD = re.compile(rb"\n| +[^ \n]*|[^ \n]+")


class PlainUnigram(PlainVocabulary):
    """Every byte is a piece. `split` gives the ids of one word, and is cached in `word_ids`."""

    def __init__(self, tables: Tables, unicode: Unicode) -> None:
        super().__init__(tables, unicode)
        self.word_ids = WordCache(self.split)

    def split(self, word: bytes) -> Sequence[int]:
        return best_split(word, range(len(word) + 1), self._model)

    @functools.cached_property
    def _model(self) -> UnigramModel:
        scores = array.array("f", self.tables["scores"].tolist())
        return UnigramModel(self.table, scores, max(map(len, self.symbols)))


class PlainSubwords(PlainUnigram):
    def split(self, word: bytes) -> Sequence[int]:
        return super().split(b" " + word)

    def ids_of(self, text: bytes) -> list[int]:
        return joined_ids(self.word_ids, self.tokenizer.spaced(text).split())

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        text = mended(prompt + self.joined_symbols(ids))
        return self.unicode.patterns.replace(text, CONTROLS_AND_SPACES, " ").strip()


class PlainBytePieces(PlainUnigram):
    def split(self, word: bytes) -> Sequence[int]:
        ids: list[int] = []
        for start in range(0, len(word), MAX_WORD_LENGTH):
            ids += super().split(word[start : start + MAX_WORD_LENGTH])
        return ids

    def ids_of(self, text: bytes) -> list[int]:
        return joined_ids(self.word_ids, _BYTE_WORD.findall(text))

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        return prompt + self.joined_symbols(ids)
