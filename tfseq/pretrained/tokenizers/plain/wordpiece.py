"""WordPiece, the tokenizer of BERT, in plain Python."""

from collections.abc import Sequence

from tfseq.vocab.plain.pieces import SPACES, PlainPieces
from tfseq.vocab.plain.tables import Tables
from tfseq.vocab.plain.unicode import Unicode, num_characters
from tfseq.vocab.plain.word_cache import WordCache, joined_ids

CONTINUATION = "##"  # It marks a piece that does not begin its word.
MAX_WORD_CHARACTERS = 100  # A longer word is unknown.

# Control characters except tab and line ends, format characters, private use, and U+FFFD.
_DROPPED = r"[^\P{Cc}\t\n\r]|[\p{Cf}\p{Co}\x{FFFD}]"
CLEANING = [(_DROPPED, ""), (f"[{SPACES}]", " ")]
# The next two go into character classes. All ASCII symbols count as punctuation.
PUNCTUATION = r"\pP!-/:-@\[-`{-~"
IDEOGRAPHS = (
    r"\x{3400}-\x{4DBF}\x{4E00}-\x{9FFF}\x{F900}-\x{FAFF}\x{20000}-\x{2A6DF}"
    r"\x{2A700}-\x{2B81F}\x{2B920}-\x{2CEAF}\x{2F800}-\x{2FA1F}"
)


class PlainWordPiece(PlainPieces):
    unknown_id: int

    def __init__(self, tables: Tables, unicode: Unicode) -> None:
        super().__init__(tables, unicode)
        self._ideographs = IDEOGRAPHS if tables["ideographs"] else ""
        self._longest_piece = tables["longest_piece"]
        self._run_ids = WordCache(self._split_run)

    def normalize(self, text: bytes) -> bytes:
        text = self.unicode.patterns.replace_each(text, CLEANING)
        if self._ideographs:
            text = self.unicode.patterns.replace(text, f"[{self._ideographs}]", r" \0 ")
        return self.folded(text)

    def encode_plain(self, text: bytes) -> list[int]:
        # Some other white space is dropped, and so does not end a word.
        return joined_ids(self._run_ids, text.split(b" "))

    def _split_run(self, run: bytes) -> Sequence[int]:
        """Returns the ids of what stands between two spaces. Each punctuation mark is a word."""
        if run.isalnum():  # It has only ASCII letters and digits.
            return self._split_word(self.folded(run))
        patterns = self.unicode.patterns
        folded = self.folded(patterns.replace_each(run, CLEANING))
        spaced = patterns.replace(folded, f"[{PUNCTUATION}{self._ideographs}]", r" \0 ")
        return [piece_id for word in spaced.split() for piece_id in self._split_word(word)]

    def _split_word(self, word: bytes) -> list[int]:
        if len(word) > MAX_WORD_CHARACTERS and num_characters(word) > MAX_WORD_CHARACTERS:
            return [self.unknown_id]
        table = self.table
        ids = []
        prefix = b""
        start = 0
        while start < len(word):
            for end in range(min(start + self._longest_piece, len(word)), start, -1):
                piece_id = table.get(prefix + word[start:end])
                if piece_id is not None:
                    break
            else:
                return [self.unknown_id]
            ids.append(piece_id)
            prefix = CONTINUATION.encode()
            start = end
        return ids
