"""What the vocabularies of pretrained models share: added tokens, and the folding of case.

A text is encoded in three steps. Added tokens, such as [SEP], are found in the raw text. Those
that are `normalized` are then found in what is left, after `normalize`. The rest goes to
`encode_plain`, which each kind in tfseq/pretrained/tokenizers/ implements.
"""

import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Tensor
from tfseq.vocab.base import Vocabulary, lookup_table
from tfseq.vocab.plain.pieces import CUT, AddedTokens, Tokens

UNCHANGED = b"\xff"  # UTF-8 never holds this byte, so a table gives it for what it leaves alone.
_LETTERS_END = 0x30000  # No later character has a case or an accent.
_VARIATION_SELECTORS = range(0xE0100, 0xE01F0)  # The only later marks.


class PieceVocabulary(Vocabulary):
    """A subclass sets `symbols`, and splits the text between added tokens in `encode_plain`.

    Args:
        pieces: As the model's files spell them, by id. An id without one has "".
        added: Tokens that are found in raw text before all else. Each has its `content` and `id`,
            and may absorb white space (`lstrip`, `rstrip`). Those that are `normalized` are found
            after the others, in the text that `normalize` gives. Those with `any_case` are found
            whatever their case.
        **arguments: The subclass's other arguments, which a run stores with these two.
    """

    unit = "piece"

    def __init__(self, pieces: Sequence[str], added: Tokens, **arguments: Any) -> None:
        self._arguments = {"pieces": pieces, "added": added, **arguments}
        self._added = added
        self._tables: dict[str, Any] = {}

    def encode_plain(self, texts: Tensor) -> Tensor:
        """Maps valid UTF-8 [N] without added tokens to ragged int32 ids."""
        raise NotImplementedError

    def normalize(self, texts: Tensor) -> Tensor:
        """Returns texts [N] as `encode_plain` sees them, such as in lower case."""
        return texts

    def encode_normalized(self, texts: Tensor) -> Tensor:
        """As `encode_plain`, after `normalize`. Override it if normalising twice would differ."""
        return self.encode_plain(texts)

    def as_words(self, words: Tensor) -> Tensor:
        """Returns texts [N] that get the pieces which these words would get within a sentence."""
        return words

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {
            "raw_tokens": self._raw_tokens(),
            "normalized_tokens": self._normalized_tokens(),
        }

    @functools.cached_property
    def table(self) -> Any:
        """The lookup table from pieces to int32 ids. It leaves out the ids that have no piece."""
        ids = self.piece_ids()
        return lookup_table(list(ids), np.array(list(ids.values()), np.int32), self.other_id)

    def piece_ids(self) -> dict[bytes, int]:
        """Returns the id of each piece."""
        return {piece: number for number, piece in enumerate(self.symbols) if piece}

    def resources(self) -> list[Any]:
        return [*super().resources(), *self._tables.values()]

    def named_table(self, name: str, entries: Mapping[Any, Any], default: Any) -> Any:
        """Returns a lookup table, which is made at the first call. Its integers are int64."""
        if name not in self._tables:
            keys = _table_column(list(entries))
            values = _table_column(list(entries.values()))
            self._tables[name] = lookup_table(keys, values, default)
        return self._tables[name]

    def folded(self, texts: Tensor, lowercase: bool, strip_accents: bool) -> Tensor:
        """Lowers texts [N] and strips their accents, as far as asked.

        Each character changes on its own. `tf.strings.lower` would turn a Greek capital sigma at
        the end of a word into the final form, which the models have not seen.
        """
        if not lowercase and not strip_accents:
            return texts
        table = self.named_table("folding", folding(lowercase, strip_accents), UNCHANGED)
        return replace_characters(texts, table)

    def encode(self, texts: Tensor) -> Tensor:
        ids, row_splits = self._traced_encode(texts)
        return tf.RaggedTensor.from_row_splits(ids, row_splits, validate=False)

    @functools.cached_property
    def _traced_encode(self) -> Any:
        def encode(texts: Tensor) -> tuple[Tensor, Tensor]:
            texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")  # This mends bad bytes.
            ids = self._encode_around(
                texts, self._raw_tokens(), "added", self._encode_between_added
            )
            return ids.values, ids.row_splits

        return traced(encode, tf.TensorSpec([None], tf.string))

    def _raw_tokens(self) -> Tokens:
        return [token for token in self._added if not token.get("normalized")]

    def _normalized_tokens(self) -> Tokens | None:
        """Returns those tokens as `normalize` spells them, or None if the model has none."""
        tokens = [token for token in self._added if token.get("normalized")]
        if not tokens:
            return None
        with tf.init_scope():
            contents = tf.constant([token["content"] for token in tokens])
            spellings = [spelling.decode() for spelling in self.normalize(contents).numpy()]
        # Of tokens that `normalize` spells alike, the first wins.
        by_spelling: dict[str, Any] = {}
        for token, spelling in zip(tokens, spellings, strict=True):
            if spelling:
                by_spelling.setdefault(spelling, {**token, "content": spelling})
        return list(by_spelling.values())

    def _encode_between_added(self, texts: Tensor) -> Tensor:
        """Maps texts [N], in which only `normalized` tokens are left, to ragged ids."""
        tokens = self._normalized_tokens()
        if tokens is None:
            return self.encode_plain(texts)
        texts = self.normalize(texts)
        return self._encode_around(texts, tokens, "normalized", self.encode_normalized)

    def _encode_around(
        self,
        texts: Tensor,
        tokens: Tokens,
        table_name: str,
        encode_rest: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Maps texts [N] to ragged ids: those of `tokens`, and `encode_rest` of all between."""
        if not tokens:
            return encode_rest(texts)
        added = AddedTokens(tokens)
        for pattern, rewrite in added.rules:
            texts = tf.strings.regex_replace(texts, pattern, rewrite)
        parts = tf.strings.split(texts, CUT)
        ids = self._token_ids(parts.values, added, table_name)
        is_token = ids >= 0
        # Each part has a row in both of these, and one of its two rows is empty.
        token_ids = tf.RaggedTensor.from_row_lengths(ids[is_token], tf.cast(is_token, tf.int64))
        other_ids = encode_rest(tf.where(is_token, "", parts.values))
        ids_by_part = tf.concat([token_ids, other_ids], axis=1)
        return parts.with_values(ids_by_part).merge_dims(1, 2)

    def _token_ids(self, parts: Tensor, added: AddedTokens, table_name: str) -> Tensor:
        """Returns int32 [N], with -1 for a part that is no token."""
        ids = self.named_table(table_name, added.exact, -1).lookup(parts)
        if added.caseless:
            caseless = self.named_table(f"{table_name} in any case", added.caseless, -1)
            ids = tf.where(ids < 0, caseless.lookup(tf.strings.lower(parts, "utf-8")), ids)
        return tf.cast(ids, tf.int32)


def replace_characters(texts: Tensor, table: Any) -> Tensor:
    """Replaces each character of texts [N] by what `table` gives, unless that is UNCHANGED."""
    characters = tf.strings.unicode_split(texts, "UTF-8")
    replacements = table.lookup(characters.values)
    replaced = tf.where(replacements == UNCHANGED, characters.values, replacements)
    return tf.strings.reduce_join(characters.with_values(replaced), axis=1)


def _table_column(items: list[Any]) -> Any:
    if isinstance(items[0], int):
        return np.array(items, np.int64)
    return items


@functools.cache
def folding(lowercase: bool, strip_accents: bool) -> dict[str, str]:
    """Returns what becomes of each character that changes."""
    changes: dict[str, str] = {}
    if not lowercase and not strip_accents:
        return changes
    for letter in map(chr, range(_LETTERS_END)):
        folded = letter
        if strip_accents:
            parts = unicodedata.normalize("NFD", letter)
            folded = "".join(part for part in parts if unicodedata.category(part) != "Mn")
        if lowercase:
            folded = folded.lower()
        if folded != letter:
            changes[letter] = folded
    if strip_accents:
        changes |= dict.fromkeys(map(chr, _VARIATION_SELECTORS), "")
    return changes
