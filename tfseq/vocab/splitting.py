"""Learns from tokenised text how to split raw text, as patterns that stock ops apply."""

import collections
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.unicode import UNSPACED
from tfseq.vocab.tokenizer import Tokenizer

Rules = Sequence[Sequence[str]]  # Patterns, each with its replacement. They only add spaces.

_LETTER = rf"(?:[^\PL{UNSPACED}]|[\pN\pM_\xad\x{{200C}}\x{{200D}}])"
_SKIN, _FLAG = r"\x{1F3FB}-\x{1F3FF}", r"[\x{1F1E6}-\x{1F1FF}]{2}"
_CHARACTER = rf"{_FLAG}|[^\s\v](?:[\pM{_SKIN}]|\x{{200D}}[^\s\v]?)*"
_ADDRESS = r"(?:https?://|www\.)[!-~]*[\w/]|\w[\w.+-]*@[\w-]+(?:\.[\w-]+)+"
_MARK = r"(?P<mark>[^\w\s])"
# Where a mark can be part of a token. With a space in the match, it stands apart.
_PLACES = {
    "between": rf"(?<!\w)(?=(?P<all>\w+ ?{_MARK} ?\w+))",
    "before": rf"(?<!\S)(?P<all>{_MARK} ?\w+)",
    "after": rf"(?<!\w)(?P<all>\w+ ?{_MARK})(?!\S)",
    "doubled": rf"(?=(?P<all>{_MARK} ?(?P=mark)))",
}
_USUAL = {"between": "'", "digits": ".,"}  # Part of a token, unless the data says otherwise.
_JOINED_SHARE = 0.3  # Many that stand apart had spaces around them in the raw text too.
_MAX_EXCEPTION_BYTES = 30_000  # RE2 limits a pattern's size.


def split_text(texts: Tensor, rules: Rules) -> Tensor:
    """Returns the strings with ASCII white space between their tokens."""
    texts = Tokenizer.of("whitespace").separated(texts)
    for pattern, replacement in rules:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts


def learn_rules(sentences: Sequence[Sequence[str]]) -> Rules:
    """Marks stay in a token where they mostly do in `sentences`, and known tokens stay whole."""
    sentences = [[token.replace("\u2019", "'") for token in tokens] for tokens in sentences]
    counts = collections.Counter(itertools.chain.from_iterable(sentences))
    single = sum(count for token, count in counts.items() if len(token) == 1)
    if single > 0.98 * counts.total() and re.search(f"[{UNSPACED}]", "".join(counts)):
        return [(_CHARACTER, r"\0 ")]
    text = "\n".join(map(" ".join, sentences))
    clitics = "|".join(map(_literal, _clitics(counts, text)))
    rules = [(rf"(?i)(?:{clitics})\b", r" \0")] if clitics else []
    cut_addresses = len(re.findall("https? :", text))
    pattern = _general_pattern(_joined_marks(text), text.count("://") >= cut_addresses)
    pairs = collections.Counter(x for tokens in sentences for x in itertools.pairwise(tokens))
    whole = sorted(_exceptions(counts, pairs, [*rules, (pattern, r"\0 ")]), key=len, reverse=True)
    ends = (r"\b" if token[-1].isascii() and token[-1].isalnum() else "" for token in whole)
    return [*rules, ("|".join([*map(str.__add__, map(_literal, whole), ends), pattern]), r"\0 ")]


def _clitics(counts: Mapping[str, int], text: str) -> list[str]:
    """Returns the endings such as 's and n't that are more often a token than part of one."""
    found = sorted(token for token in counts if re.fullmatch("n?'[a-z]{1,2}", token))
    return [x for x in found if counts[x] > len(re.findall(rf"{x}(?<=\w{x})\b", text))]


def _joined_marks(text: str) -> dict[str, list[str]]:
    """Counts distinct contexts, so that one frequent token does not set a rule."""
    balance = collections.defaultdict[tuple[str, str], float](float)
    balance.update({(place, mark): 0.2 for place, marks in _USUAL.items() for mark in marks})
    for place, pattern in _PLACES.items():
        found = [(match["all"], match["mark"]) for match in re.finditer(pattern, text)]
        for context, mark in found if place == "doubled" else dict.fromkeys(found):
            digits = place == "between" and re.search(r"\d ?[^\w\s] ?\d", context)
            vote = -_JOINED_SHARE if " " in context else 1
            balance["digits" if digits else place, mark] += vote
    joined = [key for key, total in balance.items() if total > 0]
    return {own: [mark for place, mark in joined if place == own] for own in [*_PLACES, "digits"]}


def _general_pattern(marks: Mapping[str, list[str]], addresses: bool) -> str:
    def any_of(place: str) -> str:
        return "(?:" + ("|".join(map(_literal, marks[place])) or r"[^\s\S]") + ")"

    part = rf"(?:\pN(?:{any_of('digits')}\pN)*|{_LETTER})+"
    word = f"{any_of('before')}?{part}(?:{any_of('between')}{part})*{any_of('after')}?"
    runs = (f"{_literal(mark)}{{2,}}" for mark in marks["doubled"])
    return "|".join([*[_ADDRESS] * addresses, word, *runs, _CHARACTER])


def _exceptions(
    counts: collections.Counter[str], pairs: Mapping[tuple[str, str], int], rules: Rules
) -> Iterator[str]:
    """Yields the tokens that `rules` would cut, if they occur at least as often whole as cut."""
    tokens = [x for x, _ in counts.most_common() if len(x) <= 30 and len(x.split()) == 1]
    room = _MAX_EXCEPTION_BYTES
    for token, spaced in zip(tokens, _decoded(tokens, rules), strict=True):
        parts = spaced.split()
        if parts[1:] and counts[token] >= min(pairs[x] for x in itertools.pairwise(parts)):
            if (room := room - len(token.encode())) < 0:
                return
            yield token


def _decoded(tokens: list[str], rules: Rules) -> Iterable[str]:
    return map(bytes.decode, split_text(tf.constant(tokens, tf.string), rules).numpy())


def _literal(text: str) -> str:
    """Either apostrophe stands for both."""
    return "".join("['\u2019]" if c == "'" else rf"\x{{{ord(c):X}}}" for c in text)
