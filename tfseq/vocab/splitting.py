"""Learns from tokenised text how to split raw text, as patterns that stock ops apply.

A tagger trains on tokens, but is asked about raw text, which it must split as its data was split.
Corpora differ: one has "do n't" and "e - mail", and another has "don't" and "e-mail". So
`learn_rules` looks at how the training data treats each mark, and `split_text` does the same.
"""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.tokenizer import Tokenizer

Rules = Sequence[Sequence[str]]  # Patterns, each with its replacement. They only add spaces.

_SPACE_BEFORE = r" \0"
_SPACE_AFTER = r"\0 "

# The following patterns go into rules, so they are in the syntax of RE2.
# A letter of a script with spaces, a digit, an accent, an underscore, a soft hyphen or a joiner.
_LETTER = rf"(?:[^\PL{UNSPACED}]|[\pN\pM_\xad\x{{200C}}\x{{200D}}])"
# Latin, Greek and Cyrillic. It is far smaller than _LETTER, so a pattern can hold it many times.
_ALPHABETIC = r"[\w\x{C0}-\x{D6}\x{D8}-\x{F6}\x{F8}-\x{24F}\x{386}-\x{52F}]"
_SKIN_TONES = r"\x{1F3FB}-\x{1F3FF}"
_FLAG = r"[\x{1F1E6}-\x{1F1FF}]{2}"
# What a reader sees as one character, such as an emoji that is joined from several.
_CHARACTER = rf"{_FLAG}|[^\s\v](?:[\pM{_SKIN_TONES}]|\x{{200D}}[^\s\v]?)*"
_ADDRESS = r"(?:https?://|www\.)[!-~]*[\w/]|\w[\w.+-]*@[\w-]+(?:\.[\w-]+)+"  # Web or mail.
_NOTHING = r"[^\s\S]"

# These search the training data, so they are in Python's syntax. Each finds a mark at one place
# in relation to a word. With a space in the `context`, the mark was a token of its own.
_MARK = r"(?P<mark>[^\w\s])"
_PLACES = {
    "between": rf"(?<!\w)(?=(?P<context>\w+ ?{_MARK} ?\w+))",
    "before": rf"(?<!\S)(?P<context>{_MARK} ?\w+)",
    "after": rf"(?<!\w)(?P<context>\w+ ?{_MARK})(?!\S)",
    "doubled": rf"(?=(?P<context>{_MARK} ?(?P=mark)))",
}
_BETWEEN_DIGITS = r"\d ?[^\w\s] ?\d"  # This special case of "between" is the place "digits".

# A mark stays in its token if its votes add up to more than 0.
_JOINED_VOTE = 1.0
_APART_VOTE = -0.3  # It counts less, since the raw text often had those spaces too.
_USUALLY_JOINED = [("between", "'"), ("digits", "."), ("digits", ",")]
_USUAL_VOTE = 0.2  # This decides only if the data says nothing.

# If a larger share of its tokens are single characters, a corpus may be split by character.
_CHARACTER_CORPUS_SHARE = 0.98
_MAX_EXCEPTION_LENGTH = 30  # A longer token is unlikely to come again.
_MAX_EXCEPTION_BYTES = 30_000  # RE2 limits a pattern's size.


def split_text(texts: Tensor, rules: Rules) -> Tensor:
    """Returns the strings with ASCII white space between their tokens."""
    texts = Tokenizer.of("whitespace").separated(texts)
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def learn_rules(sentences: Sequence[Sequence[str]]) -> Rules:
    """Returns the rules for `split_text` that split raw text as `sentences` are split.

    A mark, such as a hyphen, stays in its token if it mostly does there. Known tokens stay whole.
    """
    sentences = [[token.replace("\u2019", "'") for token in tokens] for tokens in sentences]
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    if _is_split_by_character(counts):
        return [(_CHARACTER, _SPACE_AFTER)]
    text = "\n".join(" ".join(tokens) for tokens in sentences)

    rules = []
    clitics = _clitics(counts, text)
    if clitics:
        any_clitic = "|".join(map(_literal, clitics))
        rules.append((rf"(?i)(?:{any_clitic})\b", _SPACE_BEFORE))

    # Addresses stay whole, unless the corpus more often cuts them, as in "http : / /".
    keeps_addresses = text.count("://") >= len(re.findall("https? :", text))
    any_token = _token_pattern(_joined_marks(text), keeps_addresses)
    exceptions = _exceptions(sentences, counts, [*rules, (any_token, _SPACE_AFTER)])
    # The first alternative that matches wins, so the longest exceptions come first.
    alternatives: list[str] = []
    for _, of_one_length in itertools.groupby(sorted(exceptions, key=len, reverse=True), key=len):
        alternatives += _whole_tokens(of_one_length)
    rules.append(("|".join([*alternatives, any_token]), _SPACE_AFTER))
    return rules


def _is_split_by_character(counts: collections.Counter[str]) -> bool:
    """Returns whether each character is a token, as in many corpora of Chinese."""
    num_single = sum(count for token, count in counts.items() if len(token) == 1)
    if num_single <= _CHARACTER_CORPUS_SHARE * counts.total():
        return False
    return re.search(f"[{UNSPACED}]", "".join(counts)) is not None


def _clitics(counts: Mapping[str, int], text: str) -> list[str]:
    """Returns the endings such as 's and n't that are more often a token than part of one."""
    clitics = []
    for ending in sorted(token for token in counts if re.fullmatch("n?'[a-z]{1,2}", token)):
        attached = re.findall(rf"{ending}(?<=\w{ending})\b", text)
        if counts[ending] > len(attached):
            clitics.append(ending)
    return clitics


def _joined_marks(text: str) -> dict[str, list[str]]:
    """Returns, for each place, the marks that are part of a token there."""
    votes: dict[tuple[str, str], float] = collections.defaultdict(float)
    votes.update(dict.fromkeys(_USUALLY_JOINED, _USUAL_VOTE))
    for place, pattern in _PLACES.items():
        matches = [(match["context"], match["mark"]) for match in re.finditer(pattern, text)]
        if place != "doubled":
            # Each context votes once, so that one frequent token does not set a rule.
            matches = list(dict.fromkeys(matches))
        for context, mark in matches:
            vote = _APART_VOTE if " " in context else _JOINED_VOTE
            if place == "between" and re.search(_BETWEEN_DIGITS, context):
                votes["digits", mark] += vote
            else:
                votes[place, mark] += vote

    marks: dict[str, list[str]] = {place: [] for place in [*_PLACES, "digits"]}
    for (place, mark), total in votes.items():
        if total > 0:
            marks[place].append(mark)
    return marks


def _token_pattern(marks: Mapping[str, list[str]], keeps_addresses: bool) -> str:
    """Returns a pattern for one token: an address, a word, a run of one mark, or a character."""

    def any_mark(place: str) -> str:
        alternatives = "|".join(map(_literal, marks[place]))
        return f"(?:{alternatives or _NOTHING})"

    part = rf"(?:\pN(?:{any_mark('digits')}\pN)*|{_LETTER})+"
    word = f"{any_mark('before')}?{part}(?:{any_mark('between')}{part})*{any_mark('after')}?"
    runs = [f"{_literal(mark)}{{2,}}" for mark in marks["doubled"]]
    alternatives = [word, *runs, _CHARACTER]
    if keeps_addresses:
        alternatives.insert(0, _ADDRESS)
    return "|".join(alternatives)


def _exceptions(
    sentences: Sequence[Sequence[str]], counts: collections.Counter[str], rules: Rules
) -> Iterator[str]:
    """Yields the tokens that `rules` would cut, if they occur at least as often whole as cut."""
    pair_counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for sentence in sentences:
        pair_counts.update(itertools.pairwise(sentence))
    tokens = [
        token
        for token, _ in counts.most_common()
        if len(token) <= _MAX_EXCEPTION_LENGTH and len(token.split()) == 1
    ]
    split_tokens = split_text(tf.constant(tokens, tf.string), rules).numpy()

    num_bytes = 0
    for token, split_token in zip(tokens, split_tokens, strict=True):
        parts = split_token.decode().split()
        if len(parts) < 2:
            continue
        # The cut form occurs at most as often as the rarest pair of its neighbouring parts.
        count_when_cut = min(pair_counts[pair] for pair in itertools.pairwise(parts))
        if counts[token] < count_when_cut:
            continue
        num_bytes += len(token.encode())
        if num_bytes > _MAX_EXCEPTION_BYTES:
            return
        yield token


def _whole_tokens(tokens: Iterable[str]) -> Iterator[str]:
    """Yields patterns for tokens, which do not cut a longer word that starts with one of them."""
    words = []
    for token in tokens:
        if not token[-1].isalnum():
            yield _literal(token)
        elif token[-1].isascii():
            words.append(_literal(token) + r"\b")
        else:
            words.append(_literal(token))
    # RE2 cannot look ahead, and its word boundary knows only ASCII. So where other letters follow,
    # the pattern takes them too.
    if words:
        yield f"(?:{'|'.join(words)}){_ALPHABETIC}*"


def _literal(text: str) -> str:
    """Returns a pattern for exactly this text, except that either apostrophe stands for both."""
    pattern = ""
    for character in text:
        if character == "'":
            pattern += "['\u2019]"
        else:
            pattern += rf"\x{{{ord(character):X}}}"
    return pattern
