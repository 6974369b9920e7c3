"""Encodes texts that get one answer each: as words and n-grams, or as a pretrained model's pieces.

The two texts of a pair travel as one string, with PAIR_MARK as a word between them.
"""

import dataclasses
from typing import Any

import tensorflow as tf
from typing_extensions import Self

from tfseq.core.structs import Tensor
from tfseq.formats.labelled import PAIR_MARK
from tfseq.preprocess.base import PREPROCESSORS, Encoded, Preprocessor
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.plain.texts import (
    NGRAMS_PER_STEP,
    PAIR_JOINT,
    PlainTextPieces,
    PlainTextWords,
)
from tfseq.preprocess.ragged import repeated, slices
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.vocab.tokenizer import Tokenizer

# A pretrained model reads pieces, but training still counts and compares texts by these words.
PLAIN_WORDS = Tokenizer.of("whitespace", normalize=False)

# Of a text in windows, so many pieces are read. More would take gigabytes of memory.
MAX_WINDOWED_PIECES = 1 << 15


def join_pairs(first: Tensor, second: Tensor) -> Tensor:
    """Joins strings [B] and [B] into the one string that stands for each pair."""
    sides = [tf.strings.regex_replace(texts, PAIR_MARK, " ") for texts in (first, second)]
    return tf.strings.join(sides, PAIR_JOINT)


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
    plain_class = PlainTextWords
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
        return tf.maximum(words, encoded.sequences["ngrams"].row_lengths() // NGRAMS_PER_STEP)


@PREPROCESSORS.register("text_pieces")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TextPieces(TextPreprocessor):
    """Gives a text's framed pieces as "data", and notes how many pieces were "cut" to make it fit.

    A pair also has "segments", which is 0 in its first text and 1 in its second.

    With a `window`, a text that does not fit into one is read sentence by sentence, and a sentence
    that does not fit in equal parts. Each of those is framed, and they stand one after another in
    the text's row. "offsets" has the place of each id within its window.

    Attributes:
        framing: That of the pretrained model.
        limit: The most ids of an example, if that is to be less than the model takes. With a
            `window`, it is the most pieces of a text, without their frames.
        window: The most ids of a window, or None if a text is cut to what the model takes.
    """

    kind = "text_pieces"
    plain_class = PlainTextPieces
    auxiliary_keys = ("segments", "offsets")

    framing: Framing
    limit: int | None = None
    window: int | None = None

    @property
    def tokenizer(self) -> Tokenizer:
        return PLAIN_WORDS

    @property
    def max_length(self) -> int:
        if self.window:
            return self.limit or MAX_WINDOWED_PIECES
        if self.limit is None:
            return self.framing.max_length
        return min(self.limit, self.framing.max_length)

    def get_config(self) -> dict[str, Any]:
        config = super().get_config()
        if not self.window:  # The digest of a run that cuts its texts must stay as it was.
            del config["window"]
        return config

    def with_prompt(self, prompt: str) -> Self:
        """Returns a copy that puts this prompt before every text."""
        return dataclasses.replace(self, framing=dataclasses.replace(self.framing, prompt=prompt))

    def __call__(self, texts: Tensor) -> Encoded:
        """Skips the split into words, since no data key depends on a word alone."""
        return self.encode_examples(texts)

    @property
    def encodes_examples(self) -> bool:
        return True

    def encode_examples(self, examples: Tensor) -> Encoded:
        if self.pairs:
            return self._encode_pairs(examples)
        if self.window:
            return self._encode_in_windows(examples, self.window)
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

    def _encode_in_windows(self, texts: Tensor, window: int) -> Encoded:
        framing = self.framing
        room = window - len(framing.before) - len(framing.after)
        sentences = self._pieces_by_sentence(texts, room)  # [B, (S), (L)]
        starts, lengths, cut = self._within_limit(sentences)

        # A sentence that was cut off has no window. An empty text has one, with only the frame.
        owners = sentences.value_rowids()
        counts = (lengths + room - 1) // room
        is_first = tf.ragged.range(sentences.row_lengths()).values == 0
        is_empty = tf.reduce_sum(sentences.with_values(lengths), axis=1) == 0
        counts = tf.where(is_first & tf.gather(is_empty, owners), tf.ones_like(counts), counts)

        # From here on, each row is one window.
        numbers = tf.ragged.range(counts)
        sentence_of = numbers.value_rowids()
        starts, lengths, counts = (tf.gather(x, sentence_of) for x in (starts, lengths, counts))
        begins = lengths * numbers.values // counts
        ends = lengths * (numbers.values + 1) // counts
        parts = [
            repeated(framing.before, tf.size(begins)),
            slices(sentences.flat_values, starts + begins, ends - begins),
            repeated(framing.after, tf.size(begins)),
        ]
        windows = tf.concat(parts, axis=1)
        offsets = tf.ragged.range(_lengths(windows)).values

        window_splits = tf.gather(numbers.row_splits, sentences.row_splits)
        row_splits = tf.gather(windows.row_splits, window_splits)
        ids = tf.RaggedTensor.from_row_splits(windows.values, row_splits, validate=False)
        return Encoded({"data": ids, "offsets": ids.with_values(offsets)}, {"cut": cut})

    def _pieces_by_sentence(self, texts: Tensor, room: int) -> tf.RaggedTensor:
        """Returns ids [B, (S), (L)]. A text of up to `room` pieces stays whole, as one sentence."""
        prompt = self.framing.prompt
        is_long = _lengths(self._pieces(texts, prompt)) > room
        sentences = SentenceSplitter()(tf.where(is_long, texts, ""))
        owners = sentences.value_rowids()
        stripped = tf.strings.strip(sentences.values)
        parts = tf.where(tf.gather(is_long, owners), stripped, tf.gather(texts, owners))
        return sentences.with_values(self._pieces(parts, prompt))

    def _within_limit(self, sentences: tf.RaggedTensor) -> tuple[Tensor, Tensor, Tensor]:
        """Cuts texts [B, (S), (L)] to `max_length` pieces.

        Returns the start and the length [N] of what each sentence keeps among the flat values, and
        the number of pieces [B] that each text loses.
        """
        pieces = sentences.values
        text_starts = tf.gather(pieces.row_splits, sentences.row_starts())
        text_ends = tf.gather(pieces.row_splits, sentences.row_limits())
        cut = tf.maximum(text_ends - text_starts - self.max_length, 0)
        if self.framing.truncation_side == "left":
            text_starts += cut
        else:
            text_ends -= cut
        lowest = tf.gather(text_starts, sentences.value_rowids())
        highest = tf.gather(text_ends, sentences.value_rowids())
        starts = tf.clip_by_value(pieces.row_starts(), lowest, highest)
        ends = tf.clip_by_value(pieces.row_limits(), lowest, highest)
        return starts, ends - starts, tf.cast(cut, tf.int32)

    def _encode_pairs(self, pairs: Tensor) -> Encoded:
        """Frames each pair, and cuts it to fit.

        The longer text loses its pieces first. If both must be cut and the room for them is odd,
        the longer keeps one more.
        """
        framing = self.framing
        rows = tf.size(pairs)
        texts = tf.strings.split(pairs, PAIR_JOINT, 1).to_tensor(shape=[None, 2])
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
