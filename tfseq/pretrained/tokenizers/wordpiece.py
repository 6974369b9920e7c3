"""WordPiece, the tokenizer of BERT (Devlin et al., 2019): its files, and its steps in stock ops."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.errors import DataError
from tfseq.core.structs import Tensor
from tfseq.pretrained.added_tokens import ROBERTA_TOKENS, Token
from tfseq.pretrained.frames import Frame, bert_frame, roberta_frame
from tfseq.pretrained.tokenizer import (
    PretrainedTokenizer,
    TokenizerClass,
    Usage,
    register_tokenizer,
)
from tfseq.pretrained.tokenizer_files import Stages
from tfseq.pretrained.tokenizers.plain.wordpiece import (
    CLEANING,
    CONTINUATION,
    IDEOGRAPHS,
    MAX_WORD_CHARACTERS,
    PUNCTUATION,
    PlainWordPiece,
)
from tfseq.vocab.base import VOCABULARIES, Vocabulary, split_distinct
from tfseq.vocab.pieces import PieceVocabulary, folding
from tfseq.vocab.plain.pieces import Tokens

_SPECIAL_TOKENS = {
    "unk_token": "[UNK]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "cls_token": "[CLS]",
    "mask_token": "[MASK]",
}
_MPNET_TOKENS = {**ROBERTA_TOKENS, "unk_token": "[UNK]"}


@register_tokenizer("wordpiece")
class WordPieceTokenizer(PretrainedTokenizer):
    """Reads tokenizer.json, or else vocab.txt, in which a piece's id is the number of its line."""

    description = "WordPiece"
    stages = Stages(
        model="WordPiece", normalizer="BertNormalizer", pre_tokenizer="BertPreTokenizer"
    )
    vocab_file = "vocab.txt"
    classes = {
        "BertTokenizer": TokenizerClass(_SPECIAL_TOKENS, sends_types=True),
        "DistilBertTokenizer": TokenizerClass(_SPECIAL_TOKENS),
        "MPNetTokenizer": TokenizerClass(_MPNET_TOKENS),
    }
    normalizes = True

    def read_ids(self) -> dict[str, int]:
        if not self.files.json:
            text = self.files.model_files.required("vocab.txt").read_bytes().decode("utf-8-sig")
            lines = text.removesuffix("\n").split("\n")
            return {line.rstrip(): number for number, line in enumerate(lines)}
        assumed = {
            "continuing_subword_prefix": CONTINUATION,
            "max_input_chars_per_word": MAX_WORD_CHARACTERS,
        }
        self.files.check_section("model", assumed)
        self.files.check_section("normalizer", {"clean_text": True})
        return dict(self.files.json["model"]["vocab"])

    def read_frame(self) -> Frame:
        if self.files.is_generic:
            return super().read_frame()
        cls_id = self.special_id("cls_token")
        sep_id = self.special_id("sep_token")
        if self.files.class_name == "MPNetTokenizer":
            return roberta_frame(cls_id, sep_id)
        return bert_frame(cls_id, sep_id)

    def make_vocabulary(self, pieces: list[str], added: list[Token], usage: Usage) -> Vocabulary:
        if self.files.is_generic:
            normalizer = self.files.json["normalizer"]
            lowercase = normalizer["lowercase"]
            strip_accents = normalizer.get("strip_accents")
            ideographs = normalizer["handle_chinese_chars"]
            unknown_id = self.ids[self.files.json["model"]["unk_token"]]
        else:
            settings = self.files.settings
            lowercase = settings.get("do_lower_case", True)
            strip_accents = settings.get("strip_accents")
            ideographs = settings.get("tokenize_chinese_chars", True)
            unknown_id = self.special_id("unk_token")
        if strip_accents is None:
            strip_accents = lowercase
        if not all(isinstance(flag, bool) for flag in (lowercase, strip_accents, ideographs)):
            problem = "do_lower_case, strip_accents and tokenize_chinese_chars"
            raise DataError(self.files.place, f"{problem} must be true or false; correct them")
        lowercase = lowercase or usage.lowercase
        return WordPieceVocabulary(pieces, added, unknown_id, lowercase, strip_accents, ideographs)


@VOCABULARIES.register("wordpiece")
class WordPieceVocabulary(PieceVocabulary):
    """A word splits into the longest pieces from the left, with ## before all but the first.

    Args:
        unknown_id: Stands for a whole word, if any part of it matches no piece.
        lowercase: Whether a text is put in lower case.
        strip_accents: Whether letters lose their accents.
        ideographs: Whether each Chinese character is a word of its own.
    """

    kind = "wordpiece"
    plain_class = PlainWordPiece
    unknown_id: int

    def __init__(
        self,
        pieces: Sequence[str],
        added: Tokens,
        unknown_id: int,
        lowercase: bool,
        strip_accents: bool,
        ideographs: bool,
    ) -> None:
        super().__init__(
            pieces,
            added,
            unknown_id=unknown_id,
            lowercase=lowercase,
            strip_accents=strip_accents,
            ideographs=ideographs,
        )
        self.symbols = [piece.encode() for piece in pieces]
        self.unknown_id = unknown_id
        self._lowercase = lowercase
        self._strip_accents = strip_accents
        self._ideographs = ideographs

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {
            "lowercase": self._lowercase,
            "folding": folding(self._lowercase, self._strip_accents),
            "ideographs": self._ideographs,
            "longest_piece": max(map(len, self.symbols)),
        }

    def normalize(self, texts: Tensor) -> Tensor:
        texts = _cleaned(texts)
        if self._ideographs:
            texts = tf.strings.regex_replace(texts, f"[{IDEOGRAPHS}]", r" \0 ")
        return self.folded(texts, self._lowercase, self._strip_accents)

    def encode_plain(self, texts: Tensor) -> Tensor:
        # Folding is slow, so it is done only once for each distinct run of text between spaces.
        return split_distinct(self._split_runs, tf.strings.split(_cleaned(texts)))

    def _split_runs(self, runs: Tensor) -> Tensor:
        """Maps strings without spaces [N] to ragged ids. Each punctuation mark is a word."""
        stands_alone = PUNCTUATION
        if self._ideographs:
            stands_alone += IDEOGRAPHS
        runs = self.folded(runs, self._lowercase, self._strip_accents)
        spaced = tf.strings.regex_replace(runs, f"[{stands_alone}]", r" \0 ")
        return split_distinct(self._split_words, tf.strings.split(spaced))

    def _split_words(self, words: Tensor) -> Tensor:
        """Maps words [N] to ragged ids. Each step takes one piece from every unfinished word.

        `ids` has a slot for each byte of all the words. A piece's id goes into the slot of its
        first byte, and the other slots keep -1.
        """
        sizes = tf.strings.length(words)
        first_slots = tf.cumsum(sizes, exclusive=True)

        def take_piece(rows: Tensor, offsets: Tensor, ids: Tensor, failed: Tensor) -> tuple:
            """`rows` are the unfinished words, and `offsets` are the bytes done in each."""
            remaining = tf.gather(sizes, rows) - offsets
            piece_ids, lengths = self._longest_pieces(words, rows, offsets, remaining)
            slots = tf.gather(first_slots, rows) + offsets
            ids = tf.tensor_scatter_nd_update(ids, slots[:, None], piece_ids)
            failed = tf.tensor_scatter_nd_update(failed, rows[:, None], lengths == 0)
            goes_on = (lengths > 0) & (lengths < remaining)
            return rows[goes_on], (offsets + lengths)[goes_on], ids, failed

        too_long = tf.strings.length(words, unit="UTF8_CHAR") > MAX_WORD_CHARACTERS
        rows = tf.range(tf.size(words))[~too_long]
        _, _, ids, failed = tf.while_loop(
            cond=lambda rows, *_: tf.size(rows) > 0,
            body=take_piece,
            loop_vars=(rows, tf.zeros_like(rows), tf.fill([tf.reduce_sum(sizes)], -1), too_long),
            shape_invariants=(tf.TensorShape([None]),) * 4,
        )

        # A word that failed loses its pieces, and is one unknown id.
        ids = tf.where(tf.repeat(failed, sizes), -1, ids)
        failed_slots = first_slots[failed]
        unknown_ids = tf.fill(tf.shape(failed_slots), self.unknown_id)
        ids = tf.tensor_scatter_nd_update(ids, failed_slots[:, None], unknown_ids)

        by_word = tf.RaggedTensor.from_row_lengths(ids, tf.cast(sizes, tf.int64), validate=False)
        return tf.ragged.boolean_mask(by_word, by_word.with_values(ids >= 0))

    def _longest_pieces(
        self, words: Tensor, rows: Tensor, offsets: Tensor, remaining: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the id and the byte length of the longest piece at each word's offset.

        Where no piece fits, they are -1 and 0.
        """
        table = self.named_table("pieces", self.piece_ids(), default=-1)
        longest_piece = max(map(len, self.symbols))

        # The candidates of a row are its next 1, 2, 3, ... bytes.
        lengths = tf.ragged.range(1, tf.minimum(remaining, longest_piece) + 1)
        owners = lengths.value_rowids()
        starts = tf.gather(offsets, owners)
        owner_words = tf.gather(words, tf.gather(rows, owners))
        candidates = tf.strings.substr(owner_words, starts, lengths.values)
        candidates = tf.where(starts > 0, CONTINUATION, "") + candidates
        candidate_ids = tf.cast(table.lookup(candidates), tf.int32)

        best_lengths = tf.math.segment_max(tf.where(candidate_ids >= 0, lengths.values, 0), owners)
        best = tf.cast(lengths.row_starts(), tf.int32) + tf.maximum(best_lengths - 1, 0)
        return tf.gather(candidate_ids, best), best_lengths


def _cleaned(texts: Tensor) -> Tensor:
    """Drops control characters, and turns all white space into spaces."""
    for pattern, replacement in CLEANING:
        texts = tf.strings.regex_replace(texts, pattern, replacement)
    return texts
