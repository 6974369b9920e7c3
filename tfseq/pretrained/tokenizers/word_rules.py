"""Finds the rule by which a byte BPE cuts a text into words, and applies it with stock ops."""

from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from tfseq.core.errors import DataError
from tfseq.core.structs import Tensor
from tfseq.pretrained.tokenizers.plain.word_rules import WordRule
from tfseq.vocab.plain.pieces import CUT

# The patterns of two of the RULES, as tokenizer.json spells them.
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
    for pattern, rewrite in rule.cuts():
        marked = tf.strings.regex_replace(parts.values, pattern, rewrite)
        parts = parts.with_values(tf.strings.split(marked, CUT)).merge_dims(1, 2)
    return parts
