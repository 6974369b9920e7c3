"""Applies SentencePiece's table of replacements, as tfseq/vocab/replacements.py describes it."""

from collections.abc import Mapping

from tfseq.vocab.plain.patterns import Patterns
from tfseq.vocab.plain.unicode import translation_table

MAX_KEY_BYTES = 5  # A longer grapheme is never looked up whole.

# The graphemes of UAX #29, without the rules that only join characters into more than five bytes.
_PREFIXES = r"\x{600}-\x{605}\x{6DD}\x{70F}\x{890}\x{891}\x{8E2}\x{D4E}"
_JOINERS = r"\x{200C}\x{200D}"
_BASE = rf"(?:[^\p{{Cc}}\p{{Cf}}\p{{Zl}}\p{{Zp}}]|[{_JOINERS}{_PREFIXES}])"
_EXTENDER = (
    rf"[\pM{_JOINERS}\x{{E33}}\x{{EB3}}\x{{FF9E}}\x{{FF9F}}"
    r"\x{1F3FB}-\x{1F3FF}\x{E0020}-\x{E007F}]"
)
# A grapheme of more than one character. Each other character is a grapheme by itself.
CLUSTER = rf"\r\n|[{_PREFIXES}]+{_BASE}{_EXTENDER}*|{_BASE}{_EXTENDER}+"


class GraphemeReplacer:
    """Normalises valid UTF-8 with the table `replacements`."""

    def __init__(self, replacements: Mapping[str, str], patterns: Patterns) -> None:
        self._replacements = replacements
        self._of_characters = translation_table(replacements)
        self._patterns = patterns

    def __call__(self, text: bytes) -> bytes:
        parts = []
        done = 0
        for start, end in self._patterns.spans(text, CLUSTER):
            parts.append(text[done:start].decode().translate(self._of_characters))
            parts.append(self._replaced_cluster(text[start:end]))
            done = end
        parts.append(text[done:].decode().translate(self._of_characters))
        return "".join(parts).encode()

    def _replaced_cluster(self, cluster: bytes) -> str:
        characters = cluster.decode()
        if len(cluster) <= MAX_KEY_BYTES:
            for size in range(1, len(characters) + 1):  # The shortest key wins.
                if characters[:size] in self._replacements:
                    return self._replacements[characters[:size]]
        return characters.translate(self._of_characters)
