"""Cuts texts into sentences, with stock ops and in time that is linear in their length.

RE2 cannot look around a match. So some rules write a cut after every mark that may end a sentence,
and later ones take back the cuts after abbreviations. A cut is a white-space character, so the
sentences of a text hold all its other characters, in order.
"""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.tokenizer import Tokenizer

MAX_SENTENCE_LENGTH = 1000  # In characters. Hardly any real sentence is longer.

_CUT = "\v"  # RE2's \s does not match it.
_DOUBTFUL_CUT = _CUT * 2  # A cut before a word in lower case, which more rules can take back.

# A sentence goes on after these, whatever follows.
_TITLES = (
    "Mr Mrs Ms Messrs Dr Drs Prof Rev Hon Gen Col Capt Lt Sgt Gov Sen Rep Pres Mt Mme Mlle Sra "
    "Srta Dra Dott Hr Ing Mgr mr mrs dr prof e.g i.e vs cf viz bzw vgl sog ggf inkl"
).split()
# These end a sentence only before one of _FIRST_WORDS.
_ABBREVIATIONS = (
    "St Jr Sr Fr Inc Ltd Co Corp Bros Dept Univ Ave Blvd Rd Ft No Nos Nr Fig Figs Eq Vol Ch Sec "
    "Art Abs Tel Ext Jan Feb Mar Apr Jun Jul Aug Sep Sept Oct Nov Dec Calif etc al approx ca pp "
    "fig vol ext est incl usw evtl"
).split()
# With a capital, these hardly occur within a sentence.
_FIRST_WORDS = (
    "The This That These Those There Then They He She It We You His Her Its Our Their My Your An "
    "But And However If When What Why How In On At As So Please Der Die Das Ein Eine Er Es Wir Ich "
    "Il Elle Ils Nous Une"
).split()
# After these German words, a number with a period is an ordinal, as in "am 3. Mai".
_BEFORE_ORDINAL = "am im vom zum zur beim ab bis der die das den dem des seinem ihrem".split()

# The quotes and brackets that may follow a sentence's last mark.
_CLOSERS = "(?:[\"'\u2019\u201d\u201c\u00bb\u00ab)\\]}*_]| [\u201d\u00bb)\\]])*"
_GAP = r"\s[^\pL\pN.!?\x{2026},;\v]*"  # Up to the next word, past quotes, dashes and emoji.
_WORD_START = r"(?:^|[^\pL\pM\pN'\x{2019}])"
# These end a sentence even without a space: those of Chinese, Japanese, Devanagari, Arabic, Urdu,
# Armenian, Ethiopic, Myanmar and Khmer.
_FULL_STOPS = "\u3002\uff61\uff01\uff1f\u0964\u0965\u061f\u06d4\u0589\u1362\u104b\u17d4"
_FULL_STOP_CLOSERS = "\"'\u2019\u201d\u300d\u300f\u3011\u300b\uff09)"

_Rule = tuple[str, str]  # A pattern and its replacement.

_LINE_ENDS: list[_Rule] = [(r"\r\n?|[\v\x{85}\x{2028}]", "\n"), (r"[\f\x{2029}]", "\n\n")]
_POSSIBLE_ENDS: list[_Rule] = [
    # Before a digit, or a letter that is not in lower case.
    (rf"([.!?\x{{2026}}]{_CLOSERS})({_GAP}(?:[^\PL\p{{Ll}}]|\pN))", rf"\1{_CUT}\2"),
    # Before lower case, a sentence goes on after an ellipsis or a closing quote.
    (rf"([.!?])({_GAP}\p{{Ll}})", rf"\1{_DOUBTFUL_CUT}\2"),
    (rf"(\. ?\.){_DOUBTFUL_CUT}", r"\1"),
]
# In a text with capitals, a short word before a period and lower case is taken for an abbreviation.
_SHORT_WORD: _Rule = (rf"({_WORD_START}[\pL\pN]{{1,4}}\.){_DOUBTFUL_CUT}", r"\1")
_NUMBERS_AND_INITIALS: list[_Rule] = [
    # A single letter is an initial, except for the word "I".
    (r"((?:^|[\s(\[.\-])(?:[^\P{Lu}I]|\p{Ll})\.)\v+", r"\1"),
    (r"((?:^|\n|\v)\s*\d{1,2} ?\.)\v+", r"\1"),  # The number of an item in a list.
    (r"(\b\d{1,2}\.)\v( \d{1,2}\.)\v+", r"\1\2"),  # A date.
    (rf"(\b(?i:{'|'.join(_BEFORE_ORDINAL)})\s+\d{{1,3}} ?\.)\v+", r"\1"),
]
# This puts a cut back after an abbreviation or an initial, as in "Smith Inc. The".
_BEFORE_FIRST_WORD: _Rule = (
    rf"(\pL\.{_CLOSERS})(\s+(?:{'|'.join(_FIRST_WORDS)})[\s,'\x{{2019}}])",
    rf"\1{_CUT}\2",
)
_CERTAIN_ENDS: list[_Rule] = [
    (
        rf"([{_FULL_STOPS}][{_FULL_STOP_CLOSERS}]*)(\s*[^\s\v!?{_FULL_STOPS}{_FULL_STOP_CLOSERS}])",
        rf"\1{_CUT}\2",
    ),
    (rf"([!?])([\x{{300C}}\x{{300E}}{UNSPACED}])", rf"\1{_CUT}\2"),
    ("([\u300d\u300f])\v([\u3068\u3063])", r"\1\2"),  # Japanese goes on so after a quotation.
    # A line break may be that of a wrapped line, unless a list's item or a first word follows.
    (rf"\s*\n[ \t]*(?:[-*\x{{2022}}]|\d{{1,2}}[.)]|{'|'.join(_FIRST_WORDS)}) ", rf"{_CUT}\0"),
    (r"\s*\n\s*\n", rf"{_CUT}\0"),  # A blank line.
    (r"\v+", _CUT),  # The doubtful cuts that are left become real ones.
]
_CLAUSE_ENDS: list[_Rule] = [
    (r"([,;:])(\s)", rf"\1{_CUT}\2"),
    ("([\u3001\uff0c\uff1b])(.)", rf"\1{_CUT}\2"),
]
# A run without spaces counts as a word for each hundred characters.
_WORD_ENDS: list[_Rule] = [(r"\s*\S{1,100}", rf"\0{_CUT}"), (r"\v$", "")]


@dataclasses.dataclass(frozen=True)
class SentenceSplitter:
    """Cuts texts into parts like a model's training examples. A run stores these fields.

    Attributes:
        abbreviations: Further words, without their period, after which a sentence goes on.
        max_length: A sentence of more characters is cut, at a comma or a space if it has one.
        passage_length: For a model that was trained on passages of several sentences, the most
            characters that it reads at once. A text within this length stays whole, and the
            sentences of a longer one are joined into passages. With 0, each sentence stands alone.
    """

    abbreviations: Sequence[str] = ()
    max_length: int = MAX_SENTENCE_LENGTH
    passage_length: int = 0

    def __call__(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] to their parts [B, (S)]. A blank text has one part, which is empty.

        Each part begins with the white space that stood before it, in ASCII.
        """
        texts = tf.strings.unicode_transcode(texts, "UTF-8", "UTF-8")
        texts = Tokenizer.of("whitespace").separated(_replaced(texts, _LINE_ENDS))
        texts = tf.strings.strip(texts)
        sentences = tf.strings.split(self._with_cuts(texts), _CUT)
        has_long = tf.reduce_any(_lengths(sentences.values) > self.max_length)
        parts = tf.cond(has_long, lambda: self._bounded(sentences), lambda: sentences)
        if self.passage_length:
            return _joined(parts, self.passage_length)
        return parts

    def _with_cuts(self, texts: Tensor) -> Tensor:
        """Returns the strings with a _CUT between their sentences."""
        has_capitals = tf.strings.regex_full_match(texts, r"(?s).*\p{Lu}.*")
        texts = _replaced(texts, _POSSIBLE_ENDS)
        texts = tf.where(has_capitals, _replaced(texts, [_SHORT_WORD]), texts)
        rules = [
            _no_cut_after([*_ABBREVIATIONS, *self.abbreviations]),
            *_NUMBERS_AND_INITIALS,
            _BEFORE_FIRST_WORD,
            _no_cut_after(_TITLES),
            *_CERTAIN_ENDS,
        ]
        return _replaced(texts, rules)

    def _bounded(self, sentences: tf.RaggedTensor) -> tf.RaggedTensor:
        """Cuts the sentences that have more than `max_length` characters.

        Each is cut into clauses, and a long clause into words. `_joined` gathers those again,
        and keeps within the limit if none of them is over half of it.
        """
        clauses = _cut_if_long(sentences.values, _CLAUSE_ENDS, self.max_length)
        words = _cut_if_long(clauses.values, _WORD_ENDS, self.max_length // 2)
        parts = _joined(_merged(clauses, words), self.max_length)
        return _merged(sentences, parts)


def _cut_if_long(texts: Tensor, rules: Sequence[_Rule], length: int) -> tf.RaggedTensor:
    """Maps strings [N] to parts [N, (P)]. The `rules` cut only those longer than `length`."""
    texts = tf.where(_lengths(texts) > length, _replaced(texts, rules), texts)
    return tf.strings.split(texts, _CUT)


def _merged(rows: tf.RaggedTensor, parts: tf.RaggedTensor) -> tf.RaggedTensor:
    """Replaces each of the N values of `rows` by its `parts` [N, (P)]."""
    row_splits = tf.gather(parts.row_splits, rows.row_splits)
    return tf.RaggedTensor.from_row_splits(parts.values, row_splits, validate=False)


def _joined(parts: tf.RaggedTensor, length: int) -> tf.RaggedTensor:
    """Joins neighbouring parts [B, (P)] into longer ones of up to about `length` characters.

    A row within `length` becomes one part. A longer row is divided into equal stretches, and the
    parts that begin in the same stretch are joined. A stretch is at most half of `length`, which
    leaves room for its last part to reach beyond it.
    """
    rows = parts.value_rowids()
    bounds = tf.pad(tf.cumsum(tf.cast(_lengths(parts.values), tf.int64)), [[1, 0]])
    row_starts = tf.gather(tf.gather(bounds, parts.row_starts()), rows)
    row_sizes = tf.gather(tf.gather(bounds, parts.row_limits()), rows) - row_starts
    offsets = bounds[:-1] - row_starts
    num_stretches = tf.where(row_sizes > length, 2 * row_sizes // length + 1, 1)
    stretches = offsets * num_stretches // tf.maximum(row_sizes, 1)

    is_first = (offsets == 0) | (stretches != tf.roll(stretches, 1, 0))
    numbers = tf.cumsum(tf.cast(is_first, tf.int64)) - 1
    count = tf.math.count_nonzero(is_first)
    joined = tf.strings.unsorted_segment_join(parts.values, numbers, count)
    return tf.RaggedTensor.from_value_rowids(joined, rows[is_first], parts.nrows(), validate=False)


def _no_cut_after(abbreviations: Sequence[str]) -> _Rule:
    """Returns the rule that takes back a cut after any of these words and its period."""
    any_word = "|".join(abbreviations).replace(".", r"\.")
    return rf"({_WORD_START}(?:{any_word}) ?\.)\v+", r"\1"


def _replaced(texts: Tensor, rules: Sequence[_Rule]) -> Tensor:
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def _lengths(texts: Tensor) -> Tensor:
    return tf.strings.length(texts, unit="UTF8_CHAR")
