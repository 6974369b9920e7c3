"""The rules that cut texts into sentences, and their form in plain Python.

RE2 cannot look around a match. So some rules write a cut after every mark that may end a sentence,
and later ones take back the cuts after abbreviations. A cut is a white-space character, so the
sentences of a text hold all its other characters, in order.
"""

import dataclasses
from collections.abc import Iterable, Sequence

from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.plain.patterns import Rule
from tfseq.vocab.plain.tokenizer import PlainTokenizer, TokenizerRules
from tfseq.vocab.plain.unicode import Unicode, mended, num_characters

MAX_SENTENCE_LENGTH = 1000  # In characters. Hardly any real sentence is longer.

CUT = "\v"  # RE2's \s does not match it.
_DOUBTFUL_CUT = CUT * 2  # A cut before a word in lower case, which more rules can take back.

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

LINE_ENDS: list[Rule] = [(r"\r\n?|[\v\x{85}\x{2028}]", "\n"), (r"[\f\x{2029}]", "\n\n")]
POSSIBLE_ENDS: list[Rule] = [
    # Before a digit, or a letter that is not in lower case.
    (rf"([.!?\x{{2026}}]{_CLOSERS})({_GAP}(?:[^\PL\p{{Ll}}]|\pN))", rf"\1{CUT}\2"),
    # Before lower case, a sentence goes on after an ellipsis or a closing quote.
    (rf"([.!?])({_GAP}\p{{Ll}})", rf"\1{_DOUBTFUL_CUT}\2"),
    (rf"(\. ?\.){_DOUBTFUL_CUT}", r"\1"),
]
HAS_CAPITALS = r"(?s).*\p{Lu}.*"
# In a text with capitals, a short word before a period and lower case is taken for an abbreviation.
SHORT_WORD: Rule = (rf"({_WORD_START}[\pL\pN]{{1,4}}\.){_DOUBTFUL_CUT}", r"\1")
_NUMBERS_AND_INITIALS: list[Rule] = [
    # A single letter is an initial, except for the word "I".
    (r"((?:^|[\s(\[.\-])(?:[^\P{Lu}I]|\p{Ll})\.)\v+", r"\1"),
    (r"((?:^|\n|\v)\s*\d{1,2} ?\.)\v+", r"\1"),  # The number of an item in a list.
    (r"(\b\d{1,2}\.)\v( \d{1,2}\.)\v+", r"\1\2"),  # A date.
    (rf"(\b(?i:{'|'.join(_BEFORE_ORDINAL)})\s+\d{{1,3}} ?\.)\v+", r"\1"),
]
# This puts a cut back after an abbreviation or an initial, as in "Smith Inc. The".
_BEFORE_FIRST_WORD: Rule = (
    rf"(\pL\.{_CLOSERS})(\s+(?:{'|'.join(_FIRST_WORDS)})[\s,'\x{{2019}}])",
    rf"\1{CUT}\2",
)
_CERTAIN_ENDS: list[Rule] = [
    (
        rf"([{_FULL_STOPS}][{_FULL_STOP_CLOSERS}]*)(\s*[^\s\v!?{_FULL_STOPS}{_FULL_STOP_CLOSERS}])",
        rf"\1{CUT}\2",
    ),
    (rf"([!?])([\x{{300C}}\x{{300E}}{UNSPACED}])", rf"\1{CUT}\2"),
    ("([\u300d\u300f])\v([\u3068\u3063])", r"\1\2"),  # Japanese goes on so after a quotation.
    # A line break may be that of a wrapped line, unless a list's item or a first word follows.
    (rf"\s*\n[ \t]*(?:[-*\x{{2022}}]|\d{{1,2}}[.)]|{'|'.join(_FIRST_WORDS)}) ", rf"{CUT}\0"),
    (r"\s*\n\s*\n", rf"{CUT}\0"),  # A blank line.
    (r"\v+", CUT),  # The doubtful cuts that are left become real ones.
]
CLAUSE_ENDS: list[Rule] = [
    (r"([,;:])(\s)", rf"\1{CUT}\2"),
    ("([\u3001\uff0c\uff1b])(.)", rf"\1{CUT}\2"),
]
# A run without spaces counts as a word for each hundred characters.
WORD_ENDS: list[Rule] = [(r"\s*\S{1,100}", rf"\0{CUT}"), (r"\v$", "")]


@dataclasses.dataclass(frozen=True)
class SentenceRules:
    """How texts are cut into parts like a model's training examples. A run stores these fields.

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

    def later_rules(self) -> list[Rule]:
        """Returns the rules that follow POSSIBLE_ENDS and SHORT_WORD."""
        return [
            _no_cut_after([*_ABBREVIATIONS, *self.abbreviations]),
            *_NUMBERS_AND_INITIALS,
            _BEFORE_FIRST_WORD,
            _no_cut_after(_TITLES),
            *_CERTAIN_ENDS,
        ]


class PlainSentenceSplitter:
    """Gives the parts that a `SentenceSplitter` with the same rules gives."""

    def __init__(self, rules: SentenceRules, unicode: Unicode) -> None:
        self.rules = rules
        self._later_rules = rules.later_rules()
        self._patterns = unicode.patterns
        self._spaces = PlainTokenizer(TokenizerRules.of("whitespace"), unicode)

    def __call__(self, texts: Iterable[bytes]) -> list[list[bytes]]:
        return [self.sentences_of(text) for text in texts]

    def sentences_of(self, text: bytes) -> list[bytes]:
        """Each part begins with the white space before it. A blank text has one empty part."""
        text = self._patterns.replace_each(mended(text), LINE_ENDS)
        text = self._spaces.separated(text).strip()
        parts = []
        for sentence in self._with_cuts(text).split(CUT.encode()):
            parts += self._bounded(sentence)
        if self.rules.passage_length:
            return _joined(parts, self.rules.passage_length)
        return parts

    def _with_cuts(self, text: bytes) -> bytes:
        rules = list(POSSIBLE_ENDS)
        if self._patterns.matches(text, HAS_CAPITALS):
            rules.append(SHORT_WORD)
        return self._patterns.replace_each(text, rules + self._later_rules)

    def _bounded(self, sentence: bytes) -> list[bytes]:
        max_length = self.rules.max_length
        if num_characters(sentence) <= max_length:
            return [sentence]
        parts = []
        for clause in self._cut(sentence, CLAUSE_ENDS):
            if num_characters(clause) > max_length // 2:
                parts += self._cut(clause, WORD_ENDS)
            else:
                parts.append(clause)
        return _joined(parts, max_length)

    def _cut(self, text: bytes, rules: Sequence[Rule]) -> list[bytes]:
        return self._patterns.replace_each(text, rules).split(CUT.encode())


def _joined(parts: list[bytes], length: int) -> list[bytes]:
    """Joins the parts that begin in the same one of some equal stretches of the text."""
    sizes = [num_characters(part) for part in parts]
    total = sum(sizes)
    num_stretches = 2 * total // length + 1 if total > length else 1
    groups: list[list[bytes]] = []
    offset = 0
    last_stretch = 0
    for part, size in zip(parts, sizes, strict=True):
        stretch = offset * num_stretches // max(total, 1)
        if offset == 0 or stretch != last_stretch:
            groups.append([])
        groups[-1].append(part)
        offset += size
        last_stretch = stretch
    return [b"".join(group) for group in groups]


def _no_cut_after(abbreviations: Sequence[str]) -> Rule:
    """Returns the rule that takes back a cut after any of these words and its period."""
    any_word = "|".join(abbreviations).replace(".", r"\.")
    return rf"({_WORD_START}(?:{any_word}) ?\.)\v+", r"\1"
