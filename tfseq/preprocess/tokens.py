"""Encodes sentences in which every token gets an answer, as for tagging.

Each token is given as a word, or as a pretrained model's pieces, and also as its spelling.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.preprocess.base import PREPROCESSORS, Encoded, Preprocessor
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.plain.tokens import (
    MASK,
    MASK_MARK,
    MAX_WORD_PIECES,
    SPELLING,
    PlainMaskedTokens,
    PlainTokenPieces,
    PlainTokenWords,
    unspaced_word_lengths,
    window_sizes,
)
from tfseq.preprocess.ragged import repeated, slices
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.splitting import split_text
from tfseq.vocab.tokenizer import Tokenizer

_SINGLE_CHARACTER_SHARE = 0.9  # With so many words of one character, a script was split into them.


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TokenPreprocessor(Preprocessor):
    """The base of the preprocessors of tokens. Their examples are ragged tokens [B, (W)].

    Attributes:
        tokenizer: Splits a text that already has spaces between its tokens.
        splitting_rules: Split raw text in the way that the training data was split.
        sentence_splitter: Cuts raw text into parts like the training examples.
    """

    tokenizer: Tokenizer = dataclasses.field(default_factory=Tokenizer)
    splitting_rules: Sequence[Sequence[str]] = ()
    sentence_splitter: SentenceSplitter = dataclasses.field(default_factory=SentenceSplitter)

    def __call__(self, texts: Tensor) -> Encoded:
        return self.encode_sentences(self.split(texts))

    def plain_config(self) -> dict[str, Any]:
        config = super().plain_config()
        config["tokenizer_rules"] = config.pop("tokenizer")
        config["sentence_rules"] = config.pop("sentence_splitter")
        return config

    def encode_sentences(self, tokens: tf.RaggedTensor) -> Encoded:
        """Encodes tokens [B, (W)]. They serve both as the words and as the examples of `encode`."""
        return self.encode(tokens, tokens)

    def split(self, texts: Tensor) -> tf.RaggedTensor:
        return tf.strings.split(self.tokenizer.separated(texts))

    def split_raw(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps raw strings [B] to tokens [B, (W)], in which punctuation stands apart."""
        return tf.strings.split(split_text(texts, self.splitting_rules))

    def split_documents(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps raw strings [B] to the tokens of their sentences, [B, (S), (W)]."""
        sentences = self.sentence_splitter(texts)
        return sentences.with_values(self.split_raw(sentences.values))


@PREPROCESSORS.register("token_words")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TokenWords(TokenPreprocessor):
    """Gives each token's id as "data", and its spelling as "bytes"."""

    kind = "token_words"
    plain_class = PlainTokenWords
    default_for = ("tagger",)

    def encode_words(self, words: Tensor) -> dict[str, Tensor]:
        vocabulary = self.vocabularies["data"]
        return {
            "data": vocabulary.encode_tokens(words),
            "bytes": spellings(vocabulary.tokenizer.cleaned(words)),
        }


@PREPROCESSORS.register("masked_tokens")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class MaskedTokens(TokenWords):
    """As TokenWords, and MASK in a text is a hidden token: the unknown word, without any bytes."""

    kind = "masked_tokens"
    plain_class = PlainMaskedTokens
    default_for = ("masked_words",)

    def __call__(self, texts: Tensor) -> Encoded:
        return self.encode_masked(self.split(texts))

    def split(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] to tokens [B, (W)], in which each hidden token is the empty string."""
        marked = tf.strings.regex_replace(texts, MASK, f" {MASK_MARK} ")
        tokens = tf.strings.split(self.tokenizer.spaced(marked))
        return tokens.with_values(tf.where(tokens.values == MASK_MARK, "", tokens.values))

    def encode_masked(self, tokens: tf.RaggedTensor) -> Encoded:
        """Adds the "positions" [B, (M)] of the hidden tokens."""
        steps = tf.ragged.range(tf.cast(tokens.row_lengths(), tf.int32))
        positions = tf.ragged.boolean_mask(steps, steps.with_values(tokens.values == ""))
        return Encoded(self.encode_sentences(tokens).sequences | {"positions": positions}, {})


@PREPROCESSORS.register("token_pieces")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class TokenPieces(TokenPreprocessor):
    """Gives a sentence's pieces as "data", and each token's spelling as "bytes".

    "positions" has the place of each token's first piece in "data". A sentence that is too long
    for the model is read in windows. They stand side by side in its row, each between its own
    special pieces, such as [CLS] and [SEP], which `framing` holds. All but the last are
    `max_length` long. Neighbours share a quarter of their pieces, and a token is read in the window
    in which it lies further inside.
    """

    kind = "token_pieces"
    plain_class = PlainTokenPieces

    framing: Framing

    @property
    def max_length(self) -> int:
        return self.framing.max_length

    def encode_words(self, words: Tensor) -> dict[str, Tensor]:
        return {"bytes": spellings(words)}

    @property
    def encodes_examples(self) -> bool:
        return True

    def encode_examples(self, examples: tf.RaggedTensor) -> Encoded:
        framing = self.framing
        room, overlap, stride = window_sizes(framing)

        token_pieces = self._pieces_of_tokens(examples.values)  # [N, (L)]
        pieces = examples.with_values(token_pieces).merge_dims(1, 2)  # [B, (T)]
        sentence_starts = pieces.row_starts()
        excess = pieces.row_lengths() - room
        window_counts = 1 + tf.maximum((excess + stride - 1) // stride, 0)

        # From here to `ids`, each row is one window.
        window_numbers = tf.ragged.range(window_counts)
        sentences = window_numbers.value_rowids()
        starts = tf.gather(sentence_starts, sentences) + window_numbers.values * stride
        lengths = tf.minimum(tf.gather(pieces.row_limits(), sentences) - starts, room)
        parts = [
            repeated(framing.before, tf.size(sentences)),
            slices(pieces.values, starts, lengths),
            repeated(framing.after, tf.size(sentences)),
        ]
        ids = window_numbers.with_values(tf.concat(parts, axis=1)).merge_dims(1, 2)

        # From here on, each row is one token.
        sentences = examples.value_rowids()
        offsets = token_pieces.row_starts() - tf.gather(sentence_starts, sentences)
        last_windows = tf.gather(window_counts, sentences) - 1
        windows = tf.clip_by_value((offsets - overlap // 2) // stride, 0, last_windows)
        places = windows * self.max_length + len(framing.before) + offsets - windows * stride
        positions = examples.with_values(tf.cast(places, tf.int32))
        return Encoded({"data": ids, "positions": positions}, {})

    def _pieces_of_tokens(self, tokens: Tensor) -> tf.RaggedTensor:
        """Maps tokens [N] to ids [N, (L)]. A token without any piece gets the unknown one."""
        vocabulary: Any = self.vocabularies["data"]
        pieces = vocabulary.encode(vocabulary.as_words(tokens))[:, :MAX_WORD_PIECES]
        missing = tf.cast(pieces.row_lengths() == 0, tf.int64)
        unknown = tf.fill([tf.reduce_sum(missing)], vocabulary.unknown_id or 0)
        return tf.concat([pieces, tf.RaggedTensor.from_row_lengths(unknown, missing)], axis=1)


def spellings(tokens: Tensor) -> Tensor:
    """Maps strings [N] to their bytes, as int32 [N, SPELLING] that is padded with zeros."""
    half = SPELLING // 2
    sizes = tf.strings.length(tokens)
    head = tf.strings.substr(tokens, 0, half)
    tail_starts = tf.maximum(tf.minimum(sizes, half), sizes - half)
    tail = tf.strings.substr(tokens, tail_starts, sizes - tail_starts)
    values = tf.io.decode_raw(head + tail, tf.uint8, fixed_length=SPELLING)
    values.set_shape([*tokens.shape, SPELLING])
    return tf.cast(values, tf.int32)


def tokenizer_for(words: Vocabulary) -> Tokenizer:
    """Returns one that splits a script without spaces into characters, if `words` has it so."""
    lengths = unspaced_word_lengths(words.names())
    if lengths.count(1) > _SINGLE_CHARACTER_SHARE * len(lengths):
        return Tokenizer.of("ideographs")
    return Tokenizer.of("whitespace")
