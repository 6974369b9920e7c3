"""The byte-level BPE of GPT-2 (Radford et al., 2019): its files, and its steps in stock ops."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.pretrained.added_tokens import ROBERTA_TOKENS, Token
from tfseq.pretrained.frames import Frame, roberta_frame
from tfseq.pretrained.tokenizer import (
    PretrainedTokenizer,
    TokenizerClass,
    Usage,
    register_tokenizer,
)
from tfseq.pretrained.tokenizer_files import Stages, TokenizerFiles
from tfseq.pretrained.tokenizers.plain.byte_bpe import MAX_WORD_BYTES, PlainBytePairs
from tfseq.pretrained.tokenizers.plain.word_rules import RULES
from tfseq.pretrained.tokenizers.word_rules import rule_of, split_into_words
from tfseq.vocab.base import VOCABULARIES, Vocabulary, byte_values, split_distinct
from tfseq.vocab.composition import composed
from tfseq.vocab.pieces import PieceVocabulary, folding
from tfseq.vocab.plain.pieces import Tokens

_GPT2_TOKENS = {
    "bos_token": "<|endoftext|>",
    "eos_token": "<|endoftext|>",
    "unk_token": "<|endoftext|>",
}
# With another value in the section `model` of tokenizer.json, a text splits in another way.
_ASSUMED = {
    "dropout": 0,
    "continuing_subword_prefix": "",
    "end_of_word_suffix": "",
    "byte_fallback": False,
}

# A vocabulary may lack these, which its makers' texts did not have: control characters, and the
# first bytes of no character or of unassigned ones. They are then left out, as in its training.
_RARE_BYTES = (*range(9), *range(14, 32), 0xC0, 0xC1, 0xF1, 0xF2, *range(0xF5, 0x100))
_BLOCK = 1 << 20  # The bytes of a long text that are encoded at a time.
_NO_MERGE = 1 << 62  # It is larger than the code of any merge.


def _byte_spellings() -> dict[int, str]:
    """Returns each byte's character in the files: itself if printable, and else U+0100 onwards."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    spellings = {byte: chr(byte) for byte in printable}
    others = [byte for byte in range(256) if byte not in spellings]
    for number, byte in enumerate(others):
        spellings[byte] = chr(0x100 + number)
    return spellings


SPELLING = _byte_spellings()


@register_tokenizer("byte_bpe")
class BytePairTokenizer(PretrainedTokenizer):
    """Reads tokenizer.json, or else vocab.json and merges.txt."""

    description = "byte BPE"
    stages = Stages(model="BPE", normalizer=None, pre_tokenizer="ByteLevel")
    vocab_file = "vocab.json"
    classes = {
        "GPT2Tokenizer": TokenizerClass(_GPT2_TOKENS),
        "Qwen2Tokenizer": TokenizerClass({"eos_token": "<|endoftext|>"}),
        "RobertaTokenizer": TokenizerClass(ROBERTA_TOKENS),
        "WhisperTokenizer": TokenizerClass(_GPT2_TOKENS),
    }
    lossless = True

    @classmethod
    def owns(cls, files: TokenizerFiles) -> bool:
        """The pre-tokenizer may be a sequence, and Qwen's normalizer is NFC."""
        if not files.json:
            return super().owns(files)
        model, normalizer, pre_tokenizer = files.stages()
        has_words = pre_tokenizer in ("ByteLevel", "Sequence")
        return model == "BPE" and normalizer in (None, "NFC") and has_words

    def read_ids(self) -> dict[str, int]:
        if not self.files.json:
            return self.files.model_files.json("vocab.json")
        self.files.check_section("model", _ASSUMED)
        return dict(self.files.json["model"]["vocab"])

    def read_frame(self) -> Frame:
        if self.files.class_name == "RobertaTokenizer":
            return roberta_frame(self.special_id("cls_token"), self.special_id("sep_token"))
        return super().read_frame()

    def make_vocabulary(self, pieces: list[str], added: list[Token], usage: Usage) -> Vocabulary:
        if self.files.is_generic:
            prefix_space = self.files.json["pre_tokenizer"].get("add_prefix_space")
        else:
            prefix_space = self.files.settings.get("add_prefix_space")
        unknown_id = None
        if usage.has_unknown_id and "unk_token" in self.special:
            unknown_id = self.ids.get(self.special["unk_token"]["content"])
        if self.files.json:
            place = self.files.model_files.place("tokenizer.json")
            rule = rule_of(place, self.files.json["pre_tokenizer"])
            composes = self.files.stages().normalizer == "NFC"
        else:
            composes = self.files.class_name == "Qwen2Tokenizer"
            rule = "qwen2" if composes else "gpt2"
        return BytePairVocabulary(
            pieces,
            added,
            merges=self._read_merges(),
            prefix_space=bool(prefix_space),
            start_id=usage.start_id,
            unknown_id=unknown_id,
            lowercase=usage.lowercase,
            rule=rule,
            composes=composes,
            whole_words=bool(self.files.json.get("model", {}).get("ignore_merges")),
        )

    def _read_merges(self) -> list[str]:
        if self.files.json:
            merges = self.files.json["model"].get("merges", ())
            # Newer files have each merge as a list of its two pieces.
            return [merge if isinstance(merge, str) else " ".join(merge) for merge in merges]
        lines = self.files.model_files.required("merges.txt").read_text("utf-8-sig").split("\n")
        if lines[0].startswith("#version"):
            del lines[0]
        return [line for line in lines if line]


@VOCABULARIES.register("byte_bpe")
class BytePairVocabulary(PieceVocabulary):
    """A word starts as its bytes, and the adjacent pair of lowest rank merges until none can.

    Args:
        merges: Two pieces with a space between them, in the order of their rank.
        prefix_space: Whether a text that starts without a space gets one.
        lowercase: Whether texts are lowered first, which only an encoder may ask for.
        rule: The name of the rule that cuts a text into words; see word_rules.py.
        composes: Whether texts are first put into Unicode's form NFC.
        whole_words: Whether a word that is a piece stays one, even if no merges lead to it.
    """

    kind = "byte_bpe"
    plain_class = PlainBytePairs
    lossless = True

    def __init__(
        self,
        pieces: Sequence[str],
        added: Tokens,
        merges: Sequence[str],
        prefix_space: bool,
        start_id: int,
        unknown_id: int | None,
        lowercase: bool = False,
        rule: str = "gpt2",
        composes: bool = False,
        whole_words: bool = False,
    ) -> None:
        # A vocabulary's digest covers its arguments, so GPT-2's leaves out what it does not use.
        unusual = {}
        if rule != "gpt2" or composes or whole_words:
            unusual = {"rule": rule, "composes": composes, "whole_words": whole_words}
        super().__init__(
            pieces,
            added,
            merges=merges,
            prefix_space=prefix_space,
            start_id=start_id,
            unknown_id=unknown_id,
            lowercase=lowercase,
            **unusual,
        )
        self.symbols = _bytes_of_pieces(pieces, added)
        self.start_id = start_id
        self.unknown_id = unknown_id
        self._prefix_space = prefix_space
        self._lowercase = lowercase
        self._rule_name = rule
        self._rule = RULES[rule]
        self._composes = composes
        self._whole_words = whole_words

        ids = {piece: number for number, piece in enumerate(pieces)}
        known = dict.fromkeys((SPELLING[byte] for byte in _RARE_BYTES), -1) | ids
        self._byte_ids = np.array([known[SPELLING[byte]] for byte in range(256)])
        # A table maps one integer to one integer. So with V pieces, a pair is left * V + right,
        # and its merge has the code rank * V + merged id. The lowest code has the lowest rank.
        self._merge_codes = {}
        for rank, merge in enumerate(merges):
            left, right = merge.split(" ")
            pair = ids[left] * len(pieces) + ids[right]
            self._merge_codes[pair] = rank * len(pieces) + ids[left + right]

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {
            "lowercase": self._lowercase,
            "folding": folding(self._lowercase, False),
            "composes": self._composes,
            "prefix_space": self._prefix_space,
            "rule": self._rule_name,
            "whole_words": self._whole_words,
            "byte_ids": self._byte_ids,
            "pairs": np.array(list(self._merge_codes), np.int64),
            "codes": np.array(list(self._merge_codes.values()), np.int64),
        }

    def as_words(self, words: Tensor) -> Tensor:
        return " " + words

    def normalize(self, texts: Tensor) -> Tensor:
        if self._composes:
            texts = composed(texts)
        return self.folded(texts, self._lowercase, strip_accents=False)

    def encode_plain(self, texts: Tensor) -> Tensor:
        texts = self.normalize(texts)
        if self._prefix_space:
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        split = self._split_unknown_words if self._whole_words else self._split_words
        return split_distinct(split, split_into_words(texts, self._rule))

    def encode_long(self, text: np.ndarray) -> Iterator[np.ndarray]:
        """Yields in parts what `encode` gives for one text, which is uint8 [N].

        Only a whole block without a safe place to cut can give other pieces, around that cut.
        """
        # A part that began with a line feed would get the prefix space, as if it were a new text.
        # And under some rules, a line feed joins the marks before it.
        separators = b" \n" if self._rule.ends_at_lines and not self._prefix_space else b" "
        rest = b""
        for first in range(0, len(text), _BLOCK):
            block = rest + text[first : first + _BLOCK].tobytes()
            is_last = first + _BLOCK >= len(text)
            end = len(block) if is_last else _last_safe_cut(block, separators)
            rest = block[end:]
            yield self.encode(tf.constant([block[:end]])).values.numpy()

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + self.joined_symbols(ids)

    def _split_unknown_words(self, words: Tensor) -> Tensor:
        """Is `_split_words`, except that a word which is a piece becomes that piece."""
        ids = self.table.lookup(words)
        is_piece = tf.gather(self.symbols, tf.maximum(ids, 0)) == words
        is_piece &= words != ""
        whole = tf.RaggedTensor.from_row_lengths(ids[is_piece], tf.cast(is_piece, tf.int64))
        return tf.concat([whole, self._split_words(tf.where(is_piece, "", words))], axis=1)

    def _split_words(self, words: Tensor) -> Tensor:
        """Maps words [N] to ragged ids. Each step merges the best pair of every word at once.

        The bytes of all words lie in one row of slots. `ids` are the pieces of the unfinished
        words, and `slots` says where each begins. A finished word moves its ids to their slots in
        `result`, whose other slots keep -1.
        """
        # A table cannot be empty, so a vocabulary without merges gets an entry that no pair has.
        table = self.named_table("merges", self._merge_codes or {-1: _NO_MERGE}, _NO_MERGE)
        ids = tf.gather(self._byte_ids, byte_values(words))
        offsets = tf.ragged.range(tf.strings.length(words))
        if (self._byte_ids < 0).any():
            known = tf.ragged.boolean_mask(offsets.with_values(ids), offsets.with_values(ids >= 0))
            ids = known.values
            offsets = tf.ragged.range(tf.cast(known.row_lengths(), tf.int32))
        word_of_slot = tf.cumsum(tf.cast(offsets.values % MAX_WORD_BYTES == 0, tf.int32))

        def merge_best_pairs(ids: Tensor, slots: Tensor, result: Tensor) -> tuple:
            word = tf.gather(word_of_slot, slots)
            has_next = tf.concat([word[1:], [0]], 0) == word  # Words count from 1, so 0 is none.
            pairs = ids * len(self) + tf.roll(ids, -1, 0)
            codes = tf.where(has_next, table.lookup(pairs), _NO_MERGE)

            # `segment_min` gets the unfinished words numbered anew, from 0 and without gaps.
            segments = tf.cumsum(tf.cast(~has_next, tf.int32), exclusive=True)
            best_code = tf.gather(tf.math.segment_min(codes, segments), segments)
            finished = best_code >= _NO_MERGE
            result = tf.tensor_scatter_nd_update(result, slots[finished][:, None], ids[finished])

            merges = _without_overlaps(~finished & (codes == best_code))
            ids = tf.where(merges, codes % len(self), ids)
            is_second_half = tf.roll(merges, 1, 0)
            kept = ~(finished | is_second_half)
            return ids[kept], slots[kept], result

        _, _, result = tf.while_loop(
            cond=lambda ids, *_: tf.size(ids) > 0,
            body=merge_best_pairs,
            loop_vars=(ids, tf.range(tf.size(ids)), -tf.ones_like(ids)),
            shape_invariants=(tf.TensorShape([None]),) * 3,
        )
        by_word = offsets.with_values(tf.cast(result, tf.int32))
        return tf.ragged.boolean_mask(by_word, offsets.with_values(result >= 0))


def _without_overlaps(merges: Tensor) -> Tensor:
    """Keeps every second True of each run in bool [N], so that "aaaa" merges to "aa" and "aa"."""
    continues_run = merges & tf.roll(merges, 1, 0)
    runs = tf.cumsum(tf.cast(~continues_run, tf.int32))
    place_in_run = tf.range(tf.size(merges)) - tf.searchsorted(runs, runs)
    return merges & (place_in_run % 2 == 0)


def _bytes_of_pieces(pieces: Sequence[str], added: Tokens) -> list[bytes]:
    """Returns each piece's bytes, by undoing SPELLING. An added token is plain text already."""
    byte_of_letter = {ord(letter): byte for byte, letter in SPELLING.items()}
    added_ids = {token["id"] for token in added}
    symbols = []
    for number, piece in enumerate(pieces):
        if number in added_ids:
            symbols.append(piece.encode())
        else:
            symbols.append(piece.translate(byte_of_letter).encode("latin-1"))
    return symbols


def _last_safe_cut(block: bytes, separators: bytes) -> int:
    """Returns the last place where a word surely ends, or else the last between two characters."""
    before_white_space = re.match(rb"(?s).*[!-~](?=[%s])" % separators, block)
    if before_white_space:
        return before_white_space.end()
    before_character = re.match(rb"(?s).*(?=[^\x80-\xbf])", block)
    if before_character:
        return before_character.end()
    return len(block)
