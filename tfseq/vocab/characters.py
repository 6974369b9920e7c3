"""The alphabet of a recogniser."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.vocab.base import VOCABULARIES, Vocabulary
from tfseq.vocab.plain.characters import PlainCharacters


@VOCABULARIES.register("characters")
class CharacterVocabulary(Vocabulary):
    """A closed set of Unicode characters. Any other has the id -1."""

    kind = "characters"
    plain_class = PlainCharacters
    unit = "character"
    lossless = True
    follows_data = True

    def __init__(self, characters: Sequence[str]) -> None:
        self.characters = list(characters)
        self.symbols = [character.encode() for character in characters]

    def arguments(self) -> dict[str, Any]:
        return {"characters": self.characters}

    def extended(self, new: "CharacterVocabulary") -> "CharacterVocabulary":
        added = [character for character in new.characters if character not in self.characters]
        if not added:
            return self
        return CharacterVocabulary([*self.characters, *added])

    def encode(self, texts: Tensor) -> Tensor:
        characters = tf.strings.unicode_split(texts, "UTF-8")
        return characters.with_values(self.encode_tokens(characters.values))

    def decode(self, prompts: Tensor, ids: Tensor) -> Tensor:
        return prompts + self.joined_symbols(ids)
