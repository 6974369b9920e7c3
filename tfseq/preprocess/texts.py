"""Encodes texts that get one answer each: as words and n-grams, or as a pretrained model's pieces.

The two texts of a pair travel as one string, with PAIR_MARK as a word between them.
"""

import dataclasses
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.formats.labelled import PAIR_MARK
from tfseq.preprocess.base import PREPROCESSORS, Encoded, Preprocessor
from tfseq.preprocess.framing import Framing, repeated, slices
from tfseq.vocab.tokenizer import Tokenizer

# A pretrained model reads pieces, but training still counts and compares texts by these words.
PLAIN_WORDS = Tokenizer.of("whitespace", normalize=False)

_PAIR_JOINT = f" {PAIR_MARK} "
_NGRAMS_PER_STEP = 16  # A text has about this many n-grams for each of its words.


def join_pairs(first: Tensor, second: Tensor) -> Tensor:
    """Joins strings [B] and [B] into the one string that stands for each pair."""
    sides = [tf.strings.regex_replace(texts, PAIR_MARK, " ") for texts in (first, second)]
    return tf.strings.join(sides, _PAIR_JOINT)


def split_pair(pair: bytes) -> list[bytes]:
    return pair.split(_PAIR_JOINT.encode())


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TextPreprocessor(Preprocessor):
    """The base of the two preprocessors of whole texts.

    Attributes:
        pairs: Whether each example is a pair of texts.
        has_labels: It is False for a pretrained encoder that has neither a head nor training
            data. Its vocabulary of "classes" is then a stand-in, and it gives only vectors.
    """

    pairs: bool = False
    has_labels: bool = True

    @property
    def tokenizer(self) -> Tokenizer:
        """Finds the words by which training counts, checks and compares texts."""
        raise NotImplementedError


@PREPROCESSORS.register("text_words")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TextWords(TextPreprocessor):
    """Gives the ids of a text's words as "data".

    If it has a vocabulary of "ngrams", it also gives their ids, and their weights "ngram_values".
    """

    kind = "text_words"
    default_for = ("classifier", "multi_label", "regressor")
    auxiliary_keys = ("ngram_values",)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.vocabularies["data"].tokenizer

    def split(self, texts: Tensor) -> tf.RaggedTensor:
        return tf.strings.split(self.tokenizer.spaced(texts))

    def encode_words(self, words: Tensor) -> dict[str, Tensor]:
        return {"data": self.vocabularies["data"].table.lookup(words)}

    @property
    def encodes_examples(self) -> bool:
        return "ngrams" in self.vocabularies

    def encode_examples(self, examples: Tensor) -> Encoded:
        if not self.encodes_examples:
            return Encoded({}, {})
        ngrams: Any = self.vocabularies["ngrams"]
        ids, weights = ngrams.features(examples)
        return Encoded({"ngrams": ids, "ngram_values": weights}, {})

    def costs(self, encoded: Encoded) -> Tensor:
        words = super().costs(encoded)
        if "ngrams" not in encoded.sequences:
            return words
        return tf.maximum(words, encoded.sequences["ngrams"].row_lengths() // _NGRAMS_PER_STEP)


@PREPROCESSORS.register("text_pieces")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TextPieces(TextPreprocessor):
    """Gives a text's framed pieces as "data", and notes how many pieces were "cut" to make it fit.

    A pair also has "segments", which is 0 in its first text and 1 in its second.

    Attributes:
        framing: That of the pretrained model.
        limit: The most ids of an example, if that is to be less than the model takes.
    """

    kind = "text_pieces"
    auxiliary_keys = ("segments",)

    framing: Framing
    limit: int | None = None

    @property
    def tokenizer(self) -> Tokenizer:
        return PLAIN_WORDS

    @property
    def max_length(self) -> int:
        if self.limit is None:
            return self.framing.max_length
        return min(self.limit, self.framing.max_length)

    def __call__(self, texts: Tensor) -> Encoded:
        """Skips the split into words, since no data key depends on a word alone."""
        return self.encode_examples(texts)

    @property
    def encodes_examples(self) -> bool:
        return True

    def encode_examples(self, examples: Tensor) -> Encoded:
        if self.pairs:
            return self._encode_pairs(examples)
        return self._encode_single(examples)

    def _encode_single(self, texts: Tensor) -> Encoded:
        framing = self.framing
        rows = tf.size(texts)
        pieces = self._pieces(texts, framing.prompt)
        lengths = _lengths(pieces)
        room = self.max_length - len(framing.before) - len(framing.after)
        kept = tf.minimum(lengths, room)
        parts = [
            repeated(framing.before, rows),
            self._truncated(pieces, kept),
            repeated(framing.after, rows),
        ]
        return Encoded({"data": tf.concat(parts, axis=1)}, {"cut": lengths - kept})

    def _encode_pairs(self, pairs: Tensor) -> Encoded:
        """Frames each pair, and cuts it to fit.

        The longer text loses its pieces first. If both must be cut and the room for them is odd,
        the longer keeps one more.
        """
        framing = self.framing
        rows = tf.size(pairs)
        texts = tf.strings.split(pairs, _PAIR_JOINT, 1).to_tensor(shape=[None, 2])
        first = self._pieces(texts[:, 0], framing.prompt)
        second = self._pieces(texts[:, 1], "")
        first_lengths = _lengths(first)
        second_lengths = _lengths(second)

        room = self.max_length - len(framing.before) - len(framing.between) - len(framing.after)
        first_half = tf.where(first_lengths > second_lengths, (room + 1) // 2, room // 2)
        second_half = room - first_half
        first_kept = tf.minimum(first_lengths, tf.maximum(first_half, room - second_lengths))
        second_kept = tf.minimum(second_lengths, tf.maximum(second_half, room - first_lengths))
        parts = [
            repeated(framing.before, rows),
            self._truncated(first, first_kept),
            repeated(framing.between, rows),
            self._truncated(second, second_kept),
            repeated(framing.after, rows),
        ]
        ids = tf.concat(parts, axis=1)

        second_starts = first_kept + len(framing.before) + len(framing.between)
        positions = tf.ragged.range(_lengths(ids)).values
        is_second = positions >= tf.gather(second_starts, ids.value_rowids())
        segments = ids.with_values(tf.cast(is_second, tf.int32))
        cut = first_lengths - first_kept + second_lengths - second_kept
        return Encoded({"data": ids, "segments": segments}, {"cut": cut})

    def _pieces(self, texts: Tensor, prompt: str) -> tf.RaggedTensor:
        if prompt:
            texts = prompt + texts
        return self.vocabularies["data"].encode(texts)

    def _truncated(self, pieces: tf.RaggedTensor, kept: Tensor) -> tf.RaggedTensor:
        """Returns `kept` [B] pieces of each row."""
        starts = tf.cast(pieces.row_starts(), tf.int32)
        if self.framing.truncation_side == "left":
            starts += _lengths(pieces) - kept
        return slices(pieces.values, starts, kept)


def _lengths(rows: tf.RaggedTensor) -> Tensor:
    return tf.cast(rows.row_lengths(), tf.int32)
