"""SentencePiece's unigram model, in plain Python."""

import array
import functools
from collections.abc import Sequence

from tfseq.vocab.plain.base import Ids
from tfseq.vocab.plain.pieces import SPACES, PlainPieces
from tfseq.vocab.plain.replacements import GraphemeReplacer
from tfseq.vocab.plain.tables import Tables
from tfseq.vocab.plain.unicode import Unicode
from tfseq.vocab.plain.unigram import SPACE_SIGN
from tfseq.vocab.plain.viterbi import UnigramModel, best_split
from tfseq.vocab.plain.word_cache import WordCache, joined_ids

# A SPACE_SIGN in the text starts a word too, and that word gets no second one.
WORD_STARTS = [(f"[{SPACES}]", " "), (SPACE_SIGN, r" \0")]

_SIGN = SPACE_SIGN.encode()
_CONTINUATION_BYTES = range(0x80, 0xC0)


class PlainUnigramPieces(PlainPieces):
    """The last of its "scores" is that of an unknown character, during the search."""

    unknown_id: int

    def __init__(self, tables: Tables, unicode: Unicode) -> None:
        super().__init__(tables, unicode)
        self._run_ids = WordCache(self._split_run)

    def normalize(self, text: bytes) -> bytes:
        return self._replace_graphemes(self.folded(text))

    def encode_plain(self, text: bytes) -> list[int]:
        return self.encode_normalized(self.normalize(text))

    def encode_normalized(self, text: bytes) -> list[int]:
        return joined_ids(self._run_ids, text.split())

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        """Leaves out added tokens, such as the one for unknown text."""
        pieces = [self.symbols[number] for number in ids if number not in self._added_ids]
        text = prompt + b"".join(piece.replace(_SIGN, b" ") for piece in pieces)
        return text.removeprefix(b" ")

    @functools.cached_property
    def _added_ids(self) -> frozenset[int]:
        return frozenset(self.tables["added_ids"])

    @functools.cached_property
    def _replace_graphemes(self) -> GraphemeReplacer:
        return GraphemeReplacer(self.tables["replacements"], self.unicode.patterns)

    @functools.cached_property
    def _model(self) -> UnigramModel:
        scores = array.array("d", self.tables["scores"].astype("d").tobytes())
        unknown = len(scores) - 1
        ids = dict(zip(self.symbols, range(unknown), strict=False))  # Later ones have no score.
        return UnigramModel(ids, scores, self.tables["longest_piece"], unknown, restarts=True)

    def _split_run(self, run: bytes) -> Sequence[int]:
        """Returns the ids of a text without ASCII white space."""
        if not run.isascii():
            run = self.unicode.patterns.replace_each(run, WORD_STARTS)
        return [piece_id for word in run.split() for piece_id in self._split_word(word)]

    def _split_word(self, word: bytes) -> list[int]:
        word = _SIGN + word.removeprefix(_SIGN)
        starts = [place for place, byte in enumerate(word) if byte not in _CONTINUATION_BYTES]
        ids: list[int] = []
        for piece_id in best_split(word, [*starts, len(word)], self._model):
            if piece_id == self._model.unknown:
                piece_id = self.unknown_id
            if piece_id != self.unknown_id or ids[-1:] != [piece_id]:  # A run of these is one.
                ids.append(piece_id)
        return ids
