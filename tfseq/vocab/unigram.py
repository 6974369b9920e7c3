"""Unigram models of pieces (Kudo, 2018). SentencePiece learns them, and stock ops apply them."""

import collections
import io
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import Vocabulary

MARK = "\u2581"  # SentencePiece's sign for a space.
MAX_WORDS = 500_000  # The rarest words beyond these do not shape the pieces.
MAX_WORD, _MAX_PIECE, _SEARCHED = 256, 16, 400_000  # Characters.


class UnigramVocabulary(Vocabulary):
    """A word splits into its likeliest pieces. Every byte is a symbol, so no text is unknown.

    Id 0 is the empty string, which no text holds.
    """

    def __init__(self, pieces: Sequence[bytes], scores: Sequence[float]) -> None:
        table = dict(zip(pieces, scores, strict=True))
        for value in range(256):
            table.setdefault(bytes([value]), min(scores, default=0) - 10)
        self.symbols, self._scores = [b"", *table], np.array([-np.inf, *table.values()], np.float32)

    def encode_words(self, words: Tensor) -> Tensor:
        """Maps ragged words [B, (W)] to ragged ids [B, (T)]."""
        distinct, places = tf.unique(words.values)
        return words.with_values(tf.gather(self.split(distinct), places)).merge_dims(1, 2)

    def split(self, words: Tensor) -> Tensor:
        """Maps words [N] to ragged ids, by the Viterbi algorithm over their bytes."""
        spelled = tf.strings.bytes_split(words)
        starts, ends = (tf.cast(x, tf.int32) for x in (spelled.row_starts(), spelled.row_limits()))
        ids = self._pieces_ending_at(spelled.values)
        gains, reach = tf.gather(self._scores, ids), tf.range(1, ids.shape[1] + 1)
        longest = tf.reduce_max(tf.concat([ends - starts, [0]], 0))

        def forward(offset: Tensor, best: Tensor, sizes: Tensor) -> Any:
            places = tf.boolean_mask(starts, starts + offset < ends) + offset
            before = tf.gather(best, tf.maximum(places[:, None] - reach, 0))
            totals = tf.where(reach <= offset, before, 0.0) + tf.gather(gains, places)
            totals = tf.where(reach <= offset + 1, totals, -np.inf)
            top = tf.reduce_max(totals, 1)
            size = tf.reduce_max(tf.where(totals == top[:, None], reach, 1), 1)  # Ties: longest.
            updates = ((best, top), (sizes, size))
            best, sizes = (tf.tensor_scatter_nd_update(x, places[:, None], y) for x, y in updates)
            return offset + 1, best, sizes

        def backward(places: Tensor, kept: Tensor) -> Any:
            live = tf.boolean_mask(places, places >= starts)
            kept = tf.tensor_scatter_nd_update(kept, live[:, None], tf.ones_like(live))
            steps = tf.gather(sizes, tf.maximum(places, starts))
            return tf.where(places >= starts, places - steps, places), kept

        zeros = tf.zeros_like(spelled.values, tf.int32)
        loop = (tf.constant(0), tf.cast(zeros, tf.float32), zeros)
        sizes = tf.while_loop(lambda offset, *_: offset < longest, forward, loop)[2]
        last = (ends - 1, zeros)
        kept = tf.while_loop(lambda at, _: tf.reduce_any(at >= starts), backward, last)[1]
        chosen = tf.gather(ids, sizes - 1, batch_dims=1)
        return tf.ragged.boolean_mask(spelled.with_values(chosen), spelled.with_values(kept > 0))

    def _pieces_ending_at(self, letters: Tensor) -> Tensor:
        """Returns [N, L]: the id of the l + 1 bytes that end at each place, or else 0."""
        spans = [letters]
        for _ in range(max(map(len, self.symbols)) - 1):
            spans.append(tf.concat([[""], spans[-1]], 0)[:-1] + letters)
        ids = tf.maximum(self.table.lookup(tf.stack(spans, 1)), 0)
        return tf.ensure_shape(ids, [None, len(spans)])


def learn_pieces(
    counts: Mapping[str, int], size: int, after_space: bool
) -> tuple[list[str], list[float]]:
    """Returns at most `size` pieces, or one per common character if that is more, with scores.

    `counts` has the commonest words first. With `after_space`, each word begins with a space.
    """
    import sentencepiece

    model, candidates = io.BytesIO(), _candidates(counts, 25 * size, MARK * after_space)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as seeds:
        seeds.writelines(f"{piece}\t{n}\n" for piece, n in candidates)
        seeds.flush()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(f"{word}\t{count}" for word, count in counts.items()),
            input_format="tsv",
            seed_sentencepieces_file=seeds.name,
            model_writer=model,
            vocab_size=max(size, len(set("".join(counts))) + 2),
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            add_dummy_prefix=after_space,
            split_by_unicode_script=False,
            character_coverage=0.9999,
            bos_id=-1,
            eos_id=-1,
            num_threads=1,  # Sums over threads would make the pieces depend on the machine.
            minloglevel=2,
        )
    learned = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = range(1, learned.get_piece_size())
    pieces = [learned.id_to_piece(n).replace(MARK, " ") for n in ids]
    return pieces, [learned.get_score(n) for n in ids]


def _candidates(counts: Mapping[str, int], limit: int, prefix: str) -> list[tuple[str, int]]:
    """Returns the substrings that cover most text, from the commonest words on.

    SentencePiece's own search ignores how often a word occurs, and so splits common ones.
    """
    covered: collections.Counter[str] = collections.Counter()
    searched = 0
    for word, count in counts.items():
        text = prefix + word
        for first in range(len(text)):
            for end in range(first + 2, min(first + _MAX_PIECE, len(text)) + 1):
                covered[text[first:end]] += count * (end - first)
        if (searched := searched + len(text)) > _SEARCHED:
            break
    return covered.most_common(limit)
