"""Encodes the sentences of a translator, as words or subwords."""

import dataclasses

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.preprocess.base import PREPROCESSORS, Encoded, Preprocessor
from tfseq.preprocess.framing import repeated
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.vocab.tokenizer import Tokenizer

END_ID = 0  # Ends every source and every target.


@PREPROCESSORS.register("translation")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Translation(Preprocessor):
    """Gives a source's symbols as "data", followed by END_ID.

    Attributes:
        sentence_splitter: Cuts a text to translate into parts like the training data's sources.
    """

    kind = "translation"
    default_for = ("translator",)

    sentence_splitter: SentenceSplitter = dataclasses.field(default_factory=SentenceSplitter)

    def __call__(self, texts: Tensor) -> Encoded:
        # The vocabulary's tokenizer keeps no-break spaces within words, so that a target can be
        # written out with them. A source is never written out, so here they become plain spaces.
        texts = Tokenizer.of("whitespace").separated(texts)
        ids = self.symbols_of("data", texts)
        ends = repeated([END_ID], tf.size(texts))
        return Encoded({"data": tf.concat([ids, ends], axis=1)}, {})

    def symbols_of(self, key: str, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] of the side `key`, "data" or "classes", to ids [B, (T)] without an end.

        The ids of a sentence are those of its words in turn, so training passes single words.
        """
        return self.vocabularies[key].encode(texts)
