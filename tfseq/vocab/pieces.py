"""What the tokenizers of pretrained models share: added tokens, and the folding of case."""

import functools
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Tensor
from tfseq.vocab.base import Vocabulary

# Unicode's white space, for a character class. RE2's \s lacks most of it.
SPACES = r"\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}"
CUT = b"\xff"  # UTF-8 never holds this byte, so it can mark where a text splits.
_LETTERS_END = 0x30000  # No later character has a case or an accent.
_VARIATION_SELECTORS = range(0xE0100, 0xE01F0)  # The only later marks.

Tokens = Sequence[Mapping[str, Any]]


class PieceVocabulary(Vocabulary):
    """Subclasses set `symbols`, and split the text between added tokens in `encode_plain`.

    Args:
        pieces: As the model's files spell them, by id. An id without one has "".
        added: Tokens that are found in raw text before all else. Each has its `content` and `id`,
            and may absorb white space (`lstrip`, `rstrip`). Those that are `normalized` are found
            after the others, in the text that `normalize` gives. Those with `any_case` are found
            whatever their case.
    """

    unit = "piece"

    def __init__(self, pieces: Sequence[str], added: Tokens, **options: Any) -> None:
        self._arguments = {"pieces": pieces, "added": added, **options}
        self._added = added
        self._tables: dict[str, Any] = {}

    def arguments(self) -> dict[str, Any]:
        return self._arguments

    def resources(self) -> list[Any]:
        return list(self._tables.values())

    def mapping(self, name: str, entries: Mapping[Any, Any], default: Any) -> Any:
        """Returns a lookup table that all graphs share. Integers are int64."""
        if name not in self._tables:
            with tf.init_scope():
                columns = (list(x) for x in (entries, entries.values()))
                pair = (tf.constant(x, tf.int64 if type(x[0]) is int else None) for x in columns)
                initializer = tf.lookup.KeyValueTensorInitializer(*pair)
                self._tables[name] = tf.lookup.StaticHashTable(initializer, default)
        return self._tables[name]

    def encode(self, texts: Tensor) -> Tensor:
        return tf.RaggedTensor.from_row_splits(*self._encode(texts), validate=False)

    def encode_plain(self, texts: Tensor) -> Tensor:
        """Maps valid UTF-8 [N] without added tokens to ragged int32 ids."""
        raise NotImplementedError

    def normalize(self, texts: Tensor) -> Tensor:
        """Returns texts [N] as `encode_plain` sees them, such as in lower case."""
        raise NotImplementedError

    def folded(self, texts: Tensor, lowercase: bool, strip_accents: bool) -> Tensor:
        """Changes each character of texts [N] alone, so a final sigma does not arise."""
        if not lowercase and not strip_accents:
            return texts
        table = self.mapping("folding", _folding(lowercase, strip_accents), CUT)
        letters = tf.strings.unicode_split(texts, "UTF-8")
        changed = table.lookup(letters.values)
        letters = letters.with_values(tf.where(changed == CUT, letters.values, changed))
        return tf.strings.reduce_join(letters, axis=1)

    def as_words(self, words: Tensor) -> Tensor:
        """Returns the texts whose pieces are those of words within a sentence."""
        return words

    @functools.cached_property
    def _encode(self) -> Any:
        def encode(texts: Tensor) -> tuple[Tensor, Tensor]:
            texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
            raw = [token for token in self._added if not token.get("normalized")]
            ids = self._around_tokens(texts, raw, "added", self._encode_normalized)
            return ids.values, ids.row_splits

        return traced(encode, tf.TensorSpec([None], tf.string))

    def _encode_normalized(self, texts: Tensor) -> Tensor:
        tokens = [token for token in self._added if token.get("normalized")]
        if not tokens:
            return self.encode_plain(texts)
        with tf.init_scope():
            spellings = self.normalize(tf.constant([token["content"] for token in tokens])).numpy()
        # Of tokens that now look the same, the first wins.
        by_spelling: dict[str, Any] = {}
        for token, spelling in zip(tokens, map(bytes.decode, spellings), strict=True):
            if spelling:
                by_spelling.setdefault(spelling, {**token, "content": spelling})
        tokens = list(by_spelling.values())
        return self._around_tokens(self.normalize(texts), tokens, "normalized", self.encode_plain)

    def _around_tokens(
        self, texts: Tensor, tokens: Tokens, table: str, encode_rest: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Maps texts [N] to ragged ids: those of `tokens`, and `encode_rest` of all between."""
        if not tokens:
            return encode_rest(texts)
        parts = _cut_around(texts, tokens)
        ids = self._token_ids(parts.values, tokens, table)
        is_token = ids >= 0
        token_ids = tf.RaggedTensor.from_row_lengths(ids[is_token], tf.cast(is_token, tf.int64))
        other_ids = encode_rest(tf.where(is_token, "", parts.values))
        return parts.with_values(tf.concat([token_ids, other_ids], 1)).merge_dims(1, 2)

    def _token_ids(self, parts: Tensor, tokens: Tokens, table: str) -> Tensor:
        """Returns int32 [N], with -1 for a part that is no token."""
        exact = {token["content"]: token["id"] for token in tokens}
        ids = self.mapping(table, exact, -1).lookup(parts)
        if loose := {x["content"].lower(): x["id"] for x in tokens if x.get("any_case")}:
            lowered = tf.strings.lower(parts, "utf-8")
            ids = tf.where(ids < 0, self.mapping("any case", loose, -1).lookup(lowered), ids)
        return tf.cast(ids, tf.int32)


def by_distinct(split: Any, words: Tensor) -> Tensor:
    """Maps ragged words [B, (W)] to [B, (T)]. `split` maps [N] to [N, (L)], and sees each once."""
    distinct, places = tf.unique(words.values)
    return words.with_values(tf.gather(split(distinct), places)).merge_dims(1, 2)


@functools.cache
def _folding(lowercase: bool, strip_accents: bool) -> dict[str, str]:
    """Returns what becomes of each character that changes."""
    changes = {}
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


def _cut_around(texts: Tensor, tokens: Tokens) -> Tensor:
    """Maps texts [N] to ragged parts, of which each token is one."""
    for side, form in (("lstrip", f"[{SPACES}]+(%s)"), ("rstrip", f"(%s)[{SPACES}]+")):
        if absorbing := [token for token in tokens if token.get(side)]:
            texts = tf.strings.regex_replace(texts, form % _any_of(absorbing), r"\1")
    texts = tf.strings.regex_replace(texts, _any_of(tokens), CUT + rb"\0" + CUT)
    return tf.strings.split(texts, CUT)


def _any_of(tokens: Tokens) -> str:
    """Returns a pattern that matches the longest of the tokens."""
    patterns = []
    for token in sorted(tokens, key=lambda token: -len(token["content"])):
        literal = "".join(rf"\x{{{ord(letter):X}}}" for letter in token["content"])
        patterns.append(f"(?i:{literal})" if token.get("any_case") else literal)
    return "|".join(patterns)
