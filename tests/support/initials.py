"""A vocabulary of pieces that tfseq does not ship."""

import tensorflow as tf

from tfseq.vocab.base import VOCABULARIES
from tfseq.vocab.pieces import PieceVocabulary


@VOCABULARIES.register("initials")
class InitialsVocabulary(PieceVocabulary):
    """Each word is the piece of its first letter."""

    kind = "initials"
    unknown_id = 0

    def __init__(self, pieces, added):
        super().__init__(pieces, added)
        self.symbols = [piece.encode() for piece in pieces]

    def encode_plain(self, texts):
        words = tf.strings.split(texts)
        return words.with_values(self.table.lookup(tf.strings.substr(words.values, 0, 1)))
