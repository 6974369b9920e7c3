"""Encodes the sentences of a translator, as words or subwords."""

import dataclasses
import functools
from typing import Any, ClassVar

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.preprocess.base import PREPROCESSORS, Encoded, Preprocessor
from tfseq.preprocess.plain.translation import PlainTranslation
from tfseq.preprocess.ragged import repeated
from tfseq.preprocess.sentences import SentenceSplitter
from tfseq.vocab.tokenizer import Tokenizer

END_ID = 0  # In the vocabularies that tfseq learns, it ends every source and every target.


@PREPROCESSORS.register("translation")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Translation(Preprocessor):
    """Gives a source's symbols as "data", followed by the `end_id`.

    Attributes:
        sentence_splitter: Cuts a text to translate into parts like the training data's sources.
    """

    kind = "translation"
    plain_class = PlainTranslation
    default_for: ClassVar[tuple[str, ...]] = ("translator",)

    sentence_splitter: SentenceSplitter = dataclasses.field(default_factory=SentenceSplitter)

    def __call__(self, texts: Tensor) -> Encoded:
        # The vocabulary's tokenizer keeps no-break spaces within words, so that a target can be
        # written out with them. A source is never written out, so here they become plain spaces.
        texts = Tokenizer.of("whitespace").separated(texts)
        ids = self.symbols_of("data", texts)
        starts = repeated(self.start_ids("data"), tf.size(texts))
        ends = repeated([self.end_id], tf.size(texts))
        return Encoded({"data": tf.concat([starts, ids, ends], axis=1)}, {})

    def plain_config(self) -> dict[str, Any]:
        config = super().plain_config()
        config["sentence_rules"] = config.pop("sentence_splitter")
        config["starts"] = {key: self.start_ids(key) for key in ("data", "classes")}
        config["end_id"] = self.end_id
        return config

    def targets(self, texts: Tensor) -> tf.RaggedTensor:
        """Maps translations [B] to the ids [B, (T)] for the decoder to write, with their end."""
        ends = repeated([self.end_id], tf.size(texts))
        return tf.concat([self.symbols_of("classes", texts), ends], axis=1)

    @property
    def end_id(self) -> int:
        """Ends every source and every target."""
        return self.vocabularies["classes"].end_id or END_ID

    def start_ids(self, key: str) -> list[int]:
        """Returns what stands before each sentence of a side."""
        return []

    def empty_length(self, key: str) -> int:
        """Returns the number of ids that an empty sentence has."""
        return len(self.start_ids(key)) + 1

    def symbols_of(self, key: str, texts: Tensor) -> tf.RaggedTensor:
        """Maps strings [B] of the side `key`, "data" or "classes", to ids [B, (T)] without an end.

        The ids of a sentence are those of its words in turn, so training passes single words.
        """
        return self.vocabularies[key].encode(texts)


@PREPROCESSORS.register("prompted_translation")
@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PromptedTranslation(Translation):
    """Begins each source with the pieces of `prompt`, which tell a pretrained model its task."""

    kind = "prompted_translation"
    plain_class = PlainTranslation
    default_for = ()

    prompt: str

    def start_ids(self, key: str) -> list[int]:
        return self._prompt_ids if key == "data" else []

    @functools.cached_property
    def _prompt_ids(self) -> list[int]:
        with tf.init_scope():
            return self.symbols_of("data", tf.constant([self.prompt])).values.numpy().tolist()
