"""The vocabulary of characters, in plain Python."""

from tfseq.vocab.plain.base import Ids, PlainVocabulary


class PlainCharacters(PlainVocabulary):
    def ids_of(self, text: bytes) -> list[int]:
        return self.look_up(character.encode() for character in text.decode(errors="replace"))

    def continued(self, prompt: bytes, ids: Ids) -> bytes:
        return prompt + self.joined_symbols(ids)
