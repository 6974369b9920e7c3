"""SentencePiece's unigram model (Kudo, 2018): its tokenizer.json, and its steps in stock ops."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import DataError, show
from tfseq.core.structs import Tensor
from tfseq.pretrained.added_tokens import ROBERTA_TOKENS, Token
from tfseq.pretrained.files import check_assumed
from tfseq.pretrained.frames import Frame, roberta_frame
from tfseq.pretrained.tokenizer import (
    PretrainedTokenizer,
    TokenizerClass,
    Usage,
    register_tokenizer,
)
from tfseq.pretrained.tokenizer_files import Stages, TokenizerFiles
from tfseq.pretrained.tokenizers.plain.unigram import WORD_STARTS, PlainUnigramPieces
from tfseq.vocab.base import VOCABULARIES, Vocabulary, split_distinct
from tfseq.vocab.pieces import UNCHANGED, PieceVocabulary, folding
from tfseq.vocab.plain.pieces import Tokens
from tfseq.vocab.plain.unigram import SPACE_SIGN
from tfseq.vocab.replacements import read_replacements, replace_graphemes
from tfseq.vocab.viterbi import NO_PIECE, best_split, certain_starts, pieces_ending_at

_UNKNOWN_PENALTY = 10  # A character that is no piece scores this far below the rarest piece.
_T5_TOKENS = {"eos_token": "</s>", "pad_token": "<pad>", "unk_token": "<unk>"}
_ASSUMED_METASPACE = {
    "replacement": SPACE_SIGN,
    "add_prefix_space": True,
    "prepend_scheme": "always",
    "split": True,
}


@register_tokenizer("unigram")
class UnigramTokenizer(PretrainedTokenizer):
    """Reads tokenizer.json, in which a piece's id is its place in the list."""

    description = "SentencePiece's Unigram"
    stages = Stages(model="Unigram", normalizer="Precompiled", pre_tokenizer="Sequence")
    classes = {
        "T5Tokenizer": TokenizerClass(_T5_TOKENS),
        "XLMRobertaTokenizer": TokenizerClass(ROBERTA_TOKENS),
    }
    normalizes = True
    spare_rows = 64  # The multilingual MiniLM, and every model made from it, has 35.

    @classmethod
    def owns(cls, files: TokenizerFiles) -> bool:
        """Files arrange the other stages in several ways, which `read_ids` checks."""
        return bool(files.json) and files.stages().model == cls.stages.model

    def read_ids(self) -> dict[str, int]:
        if self.files.is_generic:
            self._check_stages()
        else:  # The class has stages of its own, and takes only the table from the file.
            self.files.check_settings({"add_prefix_space": True})
        self.files.check_section("model", {"byte_fallback": False})
        entries = self.files.json["model"]["vocab"]
        return {piece: number for number, (piece, _score) in enumerate(entries)}

    def read_frame(self) -> Frame:
        if self.files.is_generic:
            return super().read_frame()
        if self.files.class_name == "T5Tokenizer":
            end_id = self.special_id("eos_token")
            return Frame([], [end_id], [end_id], typed=False)
        return roberta_frame(self.special_id("bos_token"), self.special_id("eos_token"))

    def make_vocabulary(self, pieces: list[str], added: list[Token], usage: Usage) -> Vocabulary:
        model = self.files.json["model"]
        scores = [float(score) for _piece, score in model["vocab"]]
        unknown_id = model["unk_id"]
        if unknown_id not in range(len(scores)):
            problem = f"its unk_id {show(unknown_id)} is not the id of a piece"
            raise DataError(self.files.place, f"{problem}; use the model's own files")
        replacements = {}
        for step in self._steps("normalizer", "normalizers"):
            if step["type"] == "Precompiled":
                replacements = read_replacements(base64.b64decode(step["precompiled_charsmap"]))
        return UnigramPieceVocabulary(
            pieces, added, scores, unknown_id, replacements, usage.lowercase, usage.end_id
        )

    def _check_stages(self) -> None:
        place = self.files.model_files.place("tokenizer.json")
        normalizers = [step["type"] for step in self._steps("normalizer", "normalizers")]
        if normalizers not in ([], ["Precompiled"]):
            problem = f"normalizer is {show(normalizers)}, which tfseq cannot compute"
            raise DataError(place, f"{problem}; use a model with Precompiled alone")
        steps = self._steps("pre_tokenizer", "pretokenizers")
        pre_tokenizers = [step["type"] for step in steps]
        if pre_tokenizers != ["WhitespaceSplit", "Metaspace"]:
            problem = f"pre_tokenizer is {show(pre_tokenizers)}, which tfseq cannot compute"
            raise DataError(place, f"{problem}; use a model with WhitespaceSplit and Metaspace")
        check_assumed(place, steps[-1], _ASSUMED_METASPACE)

    def _steps(self, section: str, list_key: str) -> list[Mapping[str, Any]]:
        """Returns the steps of a section, which is absent, one step, or a sequence of them."""
        stage = self.files.json.get(section)
        if not stage:
            return []
        if stage["type"] == "Sequence":
            return stage[list_key]
        return [stage]


@VOCABULARIES.register("unigram")
class UnigramPieceVocabulary(PieceVocabulary):
    """A word, with SPACE_SIGN before it, splits into the pieces whose scores sum highest.

    Args:
        scores: The log probability of each piece. Added tokens beyond them have none.
        unknown_id: Stands for a run of characters that are no pieces.
        replacements: The table that normalises a text.
        lowercase: Whether a text is put in lower case before that.
        end_id: The end of a text, for a model that writes texts.
    """

    kind = "unigram"
    plain_class = PlainUnigramPieces
    unknown_id: int

    def __init__(
        self,
        pieces: Sequence[str],
        added: Tokens,
        scores: Sequence[float],
        unknown_id: int,
        replacements: Mapping[str, str],
        lowercase: bool,
        end_id: int | None = None,
    ) -> None:
        super().__init__(
            pieces,
            added,
            scores=scores,
            unknown_id=unknown_id,
            replacements=replacements,
            lowercase=lowercase,
            end_id=end_id,
        )
        self.symbols = [piece.encode() for piece in pieces]
        self.unknown_id = unknown_id
        self.end_id = end_id
        self._scored_pieces = pieces[: len(scores)]
        self._scores = scores
        self._replacements = replacements
        self._lowercase = lowercase

    def plain_tables(self) -> dict[str, Any]:
        return super().plain_tables() | {
            "lowercase": self._lowercase,
            "folding": folding(self._lowercase, False),
            "replacements": self._replacements,
            "scores": self._search_scores(),
            "longest_piece": max(map(len, self._scored_pieces)),
            "added_ids": [token["id"] for token in self._added],
        }

    def normalize(self, texts: Tensor) -> Tensor:
        texts = self.folded(texts, self._lowercase, strip_accents=False)
        if not self._replacements:
            return texts
        table = self.named_table("replacements", self._replacements, UNCHANGED)
        return replace_graphemes(texts, table)

    def encode_plain(self, texts: Tensor) -> Tensor:
        return self.encode_normalized(self.normalize(texts))

    def encode_normalized(self, texts: Tensor) -> Tensor:
        for pattern, replacement in WORD_STARTS:
            texts = tf.strings.regex_replace(texts, pattern, replacement)
        return split_distinct(self._split_words, tf.strings.split(texts))

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        """Leaves out added tokens, such as the one for unknown text."""
        spellings = [piece.replace(SPACE_SIGN.encode(), b" ") for piece in self.symbols]
        for token in self._added:
            spellings[token["id"]] = b""
        texts = prompts + tf.strings.reduce_join(tf.gather(spellings, ids), axis=1)
        return tf.strings.regex_replace(texts, "^ ", "", replace_global=False)

    def _split_words(self, words: Tensor) -> Tensor:
        """Maps words [N] to ragged ids."""
        words = tf.strings.regex_replace(words, f"^{SPACE_SIGN}?", SPACE_SIGN)
        characters = tf.strings.unicode_split(words, "UTF-8")
        ids = {piece: number for number, piece in enumerate(self._scored_pieces) if piece}
        table = self.named_table("pieces", ids, NO_PIECE)
        candidates = pieces_ending_at(characters, table, max(map(len, ids)))

        # During the search, an unknown character has an id and a score of its own.
        unknown = len(self._scores)
        singles = candidates[:, -1:]
        singles = tf.where(singles == NO_PIECE, unknown, singles)
        candidates = tf.concat([candidates[:, :-1], singles], axis=1)

        chosen = best_split(candidates, self._search_scores(), certain_starts(candidates))
        chosen = tf.where(chosen == unknown, self.unknown_id, chosen)
        is_piece = characters.with_values(chosen != NO_PIECE)
        return self._with_unknowns_joined(
            tf.ragged.boolean_mask(characters.with_values(chosen), is_piece)
        )

    def _search_scores(self) -> np.ndarray:
        """Returns the score of each piece, and then that of an unknown character."""
        return np.array([*self._scores, min(self._scores) - _UNKNOWN_PENALTY], np.float64)

    def _with_unknowns_joined(self, ids: tf.RaggedTensor) -> tf.RaggedTensor:
        """Keeps only the first of each run of unknown ids within a word."""
        is_unknown = ids.values == self.unknown_id
        is_later = tf.ragged.range(ids.row_lengths()).values > 0
        repeats = is_later & is_unknown & tf.roll(is_unknown, 1, 0)
        return tf.ragged.boolean_mask(ids, ids.with_values(~repeats))
