"""The rules by which a byte BPE cuts a text into words, within which it then merges."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.errors import DataError
from tfseq.core.structs import Tensor
from tfseq.vocab.pieces import CUT, SPACES


class WordRule(NamedTuple):
    """A rule in RE2's syntax.

    In the models' own patterns, a run of white space leaves its last character to the word after
    it. RE2 cannot look ahead, so the text is first cut before each such character.

    Attributes:
        word: Matches one word.
        joining: Matches the white space that goes with the word after it.
        isolated: Matches what stands alone, before anything else is cut.
        ends_at_lines: Whether a word that is no white space always ends before a line feed.
    """

    word: str
    joining: str = f"[{SPACES}]"
    isolated: str | None = None
    ends_at_lines: bool = True


_ENDING = "'(?:[stmd]|re|ve|ll)"
_MARKS = rf" ?[^{SPACES}\pL\pN]+"
_GPT2 = rf"{_ENDING}| ?\pL+| ?\pN+|{_MARKS}|[{SPACES}]+"
_WITHIN_A_LINE = "[" + SPACES.replace(r"\t-\r", r"\t\v\f") + "]"


def _with_numbers_of(digits: str) -> WordRule:
    """The rule since GPT-4: any one mark may begin a word, and line ends join what they follow."""
    letters = r"[^\r\n\pL\pN]?\pL+"
    word = rf"(?i:{_ENDING})|{letters}|{digits}|{_MARKS}[\r\n]*|[{SPACES}]*[\r\n]+|[{SPACES}]+"
    return WordRule(word, joining=_WITHIN_A_LINE, ends_at_lines=False)


RULES = {
    "gpt2": WordRule(_GPT2),
    "gpt2 after digits": WordRule(_GPT2, isolated=r"\pN"),
    "qwen2": _with_numbers_of(r"\pN"),
    "llama3": _with_numbers_of(r"\pN{1,3}"),
}

# The patterns of the last two, as tokenizer.json spells them.
_STORED = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|DIGITS"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BY_STORED_PATTERN = {
    _STORED.replace("DIGITS", r"\p{N}"): "qwen2",
    _STORED.replace("DIGITS", r"\p{N}{1,3}"): "llama3",
}


def rule_of(place: str, pre_tokenizer: Mapping[str, Any]) -> str:
    """Returns the name of the rule that the `pre_tokenizer` of tokenizer.json describes."""
    *earlier, last = pre_tokenizer.get("pretokenizers", [pre_tokenizer])
    kinds = [step["type"] for step in (*earlier, last)]
    has_own_pattern = last.get("use_regex", True)
    if kinds == ["ByteLevel"] and has_own_pattern:
        return "gpt2"
    if len(earlier) == 1 and kinds[1] == "ByteLevel" and not last.get("add_prefix_space"):
        [first] = earlier
        if kinds[0] == "Digits" and first["individual_digits"] and has_own_pattern:
            return "gpt2 after digits"
        is_split = kinds[0] == "Split" and first["behavior"] == "Isolated" and not first["invert"]
        if is_split and not has_own_pattern and first["pattern"].get("Regex") in _BY_STORED_PATTERN:
            return _BY_STORED_PATTERN[first["pattern"]["Regex"]]
    problem = f"its pre_tokenizer {kinds} has a rule or a use_regex that tfseq cannot compute"
    raise DataError(place, f"{problem}; those of GPT-2, SmolLM, Qwen and Llama 3 work")


def split_into_words(texts: Tensor, rule: WordRule) -> tf.RaggedTensor:
    """Maps valid UTF-8 [N] to ragged words, some of which are empty."""
    parts = tf.RaggedTensor.from_row_lengths(texts, tf.ones_like(texts, tf.int64), validate=False)
    if rule.isolated:
        parts = _cut(parts, rule.isolated, CUT + rb"\0" + CUT)
    parts = _cut(parts, f"{rule.joining}[^{SPACES}]", CUT + rb"\0")
    return _cut(parts, rule.word, rb"\0" + CUT)


def _cut(parts: tf.RaggedTensor, pattern: str, rewrite: bytes) -> tf.RaggedTensor:
    marked = tf.strings.regex_replace(parts.values, pattern, rewrite)
    return parts.with_values(tf.strings.split(marked, CUT)).merge_dims(1, 2)
