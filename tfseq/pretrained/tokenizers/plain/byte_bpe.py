"""The byte-level BPE of GPT-2, in plain Python."""

import functools
import heapq
from collections.abc import Sequence

from tfseq.pretrained.tokenizers.plain.word_rules import RULES
from tfseq.vocab.plain.base import Ids
from tfseq.vocab.plain.pieces import CUT, PlainPieces
from tfseq.vocab.plain.tables import Tables
from tfseq.vocab.plain.unicode import Unicode
from tfseq.vocab.plain.word_cache import WordCache, joined_ids

MAX_WORD_BYTES = 1024  # A longer word is merged in parts of this size, which bounds the time.

_MERGED_AWAY = -1


class PlainBytePairs(PlainPieces):
    """With V pieces, its table "pairs" has left * V + right, and "codes" rank * V + merged id."""

    def __init__(self, tables: Tables, unicode: Unicode) -> None:
        super().__init__(tables, unicode)
        *self._first_cuts, self._last_cut = RULES[tables["rule"]].cuts()
        self._composes = tables["composes"]
        self._prefix_space = tables["prefix_space"]
        self._whole_words = tables["whole_words"]
        self._byte_ids = tables["byte_ids"].tolist()
        self._part_ids = WordCache(self._split_part)

    def as_word(self, word: bytes) -> bytes:
        return b" " + word

    def normalize(self, text: bytes) -> bytes:
        if self._composes:
            text = self.unicode.composed(text)
        return self.folded(text)

    def encode_plain(self, text: bytes) -> list[int]:
        text = self.normalize(text)
        if self._prefix_space and text and not text.startswith(b" "):
            text = b" " + text
        parts = [text]
        for pattern, rewrite in self._first_cuts:
            marked = [self.unicode.patterns.replace(part, pattern, rewrite) for part in parts]
            parts = CUT.join(marked).split(CUT)
        return joined_ids(self._part_ids, parts)

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        return prompt + self.joined_symbols(ids)

    def _split_part(self, part: bytes) -> Sequence[int]:
        """Returns the ids of a part of a text, in which only the last of the cuts is missing."""
        pattern, rewrite = self._last_cut
        ids = []
        for word in self.unicode.patterns.replace(part, pattern, rewrite).split(CUT):
            if self._whole_words and word in self.table:
                ids.append(self.table[word])
                continue
            known = [x for x in map(self._byte_ids.__getitem__, word) if x >= 0]
            for start in range(0, len(known), MAX_WORD_BYTES):
                ids += self._merged(known[start : start + MAX_WORD_BYTES])
        return ids

    @functools.cached_property
    def _merge_codes(self) -> dict[int, int]:
        return dict(zip(self.tables["pairs"].tolist(), self.tables["codes"].tolist(), strict=True))

    def _merged(self, ids: list[int]) -> list[int]:
        """Each round merges the pair of lowest rank wherever it stands, from the left.

        A merged piece stays at the place of its left half. A heap has the pairs by code and place.
        """
        size = len(ids)
        num_pieces = len(self)
        codes = self._merge_codes
        following = list(range(1, size + 1))
        preceding = list(range(-1, size))

        def code_at(place: int) -> int | None:
            if place < 0 or ids[place] == _MERGED_AWAY or following[place] == size:
                return None
            return codes.get(ids[place] * num_pieces + ids[following[place]])

        heap: list[tuple[int, int]] = []
        changed = list(range(size - 1))
        while changed or heap:
            for place in changed:
                code = code_at(place)
                if code is not None:
                    heapq.heappush(heap, (code, place))
            changed = []
            best_code = heap[0][0] if heap else None
            while heap and heap[0][0] == best_code:
                code, place = heapq.heappop(heap)
                if code_at(place) != code:  # One of its halves has merged with another piece.
                    continue
                right = following[place]
                ids[place] = code % num_pieces
                ids[right] = _MERGED_AWAY
                following[place] = following[right]
                preceding[following[place]] = place
                changed += [preceding[place], place]
        return [piece_id for piece_id in ids if piece_id != _MERGED_AWAY]
