"""What the vocabularies of pretrained models share, in plain Python: added tokens, and folding."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfseq.vocab.plain.base import PlainVocabulary
from tfseq.vocab.plain.unicode import mended, translation_table

# Unicode's white space, for a character class. RE2's \s lacks most of it.
SPACES = r"\t-\r \x{85}\x{A0}\x{1680}\x{2000}-\x{200A}\x{2028}\x{2029}\x{202F}\x{205F}\x{3000}"
CUT = b"\xff"  # UTF-8 never holds this byte, so it can mark where a text splits.

Tokens = Sequence[Mapping[str, Any]]


class AddedTokens:
    """How both forms find some added tokens in a text.

    Attributes:
        rules: Patterns with their replacements, which put a CUT on either side of each token.
        exact: The id of each token.
        caseless: The id of each token that is found in any case, by its lower case.
    """

    def __init__(self, tokens: Tokens) -> None:
        self.rules: list[tuple[str, bytes]] = []
        absorb_left = [token for token in tokens if token.get("lstrip")]
        if absorb_left:
            self.rules.append((f"[{SPACES}]+({_any_of(absorb_left)})", rb"\1"))
        absorb_right = [token for token in tokens if token.get("rstrip")]
        if absorb_right:
            self.rules.append((f"({_any_of(absorb_right)})[{SPACES}]+", rb"\1"))
        if tokens:
            self.rules.append((_any_of(tokens), CUT + rb"\0" + CUT))

        self.exact = {token["content"].encode(): token["id"] for token in tokens}
        any_case = [token for token in tokens if token.get("any_case")]
        self.caseless = {token["content"].lower().encode(): token["id"] for token in any_case}


class PlainPieces(PlainVocabulary):
    """A subclass splits the text between added tokens in `encode_plain`, as in ops.

    Its tables "raw_tokens" and "normalized_tokens" list the added tokens. For `folded` it needs
    "lowercase", and "folding", which is what becomes of each character that changes.
    """

    def encode_plain(self, text: bytes) -> list[int]:
        """Returns the ids of valid UTF-8 without added tokens."""
        raise NotImplementedError

    def normalize(self, text: bytes) -> bytes:
        """Returns a text as `encode_plain` sees it, such as in lower case."""
        return text

    def encode_normalized(self, text: bytes) -> list[int]:
        """As `encode_plain`, after `normalize`. Override it if normalising twice would differ."""
        return self.encode_plain(text)

    def as_word(self, word: bytes) -> bytes:
        """Returns a text that gets the pieces which this word would get within a sentence."""
        return word

    @functools.cached_property
    def table(self) -> dict[bytes, int]:
        ids = dict(zip(self.symbols, range(len(self)), strict=True))
        ids.pop(b"", None)  # An id without a piece has this.
        return ids

    def folded(self, text: bytes) -> bytes:
        """Lowers valid UTF-8 and strips its accents, as far as the model asks."""
        if text.isascii():
            return text.lower() if self.tables["lowercase"] else text
        return text.decode().translate(self._folding).encode()

    def ids_of(self, text: bytes) -> list[int]:
        return self._encode_around(mended(text), self._raw_tokens, self._encode_between_added)

    @functools.cached_property
    def _folding(self) -> dict[int, str]:
        return translation_table(self.tables["folding"])

    @functools.cached_property
    def _raw_tokens(self) -> AddedTokens:
        return AddedTokens(self.tables["raw_tokens"])

    @functools.cached_property
    def _normalized_tokens(self) -> AddedTokens | None:
        tokens = self.tables["normalized_tokens"]
        return None if tokens is None else AddedTokens(tokens)

    def _encode_between_added(self, text: bytes) -> list[int]:
        tokens = self._normalized_tokens
        if tokens is None:
            return self.encode_plain(text)
        return self._encode_around(self.normalize(text), tokens, self.encode_normalized)

    def _encode_around(
        self, text: bytes, tokens: AddedTokens, encode_rest: Callable[[bytes], list[int]]
    ) -> list[int]:
        for pattern, rewrite in tokens.rules:
            text = self.unicode.patterns.replace(text, pattern, rewrite)
        ids = []
        for part in text.split(CUT):
            token_id = tokens.exact.get(part)
            if token_id is None and tokens.caseless:
                token_id = tokens.caseless.get(self.unicode.lower(part))
            if token_id is not None:
                ids.append(token_id)
            elif part:
                ids += encode_rest(part)
        return ids


def _any_of(tokens: Tokens) -> str:
    """Returns a pattern that matches the longest of the tokens."""
    patterns = []
    for token in sorted(tokens, key=lambda token: -len(token["content"])):
        pattern = "".join(rf"\x{{{ord(letter):X}}}" for letter in token["content"])
        if token.get("any_case"):
            pattern = f"(?i:{pattern})"
        patterns.append(pattern)
    return "|".join(patterns)
