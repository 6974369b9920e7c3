"""The base class of the families that read one text and write another."""

import dataclasses
from collections.abc import Mapping

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.structs import Field
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.family import Family
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.pretrained.tokenizer import PretrainedTokenizer, Usage


class TextToText(Family):
    """A subclass implements `entries` and `weights`.

    Its entries are those of a translator: an `encoder`, and a `rec` layer `output` whose unit is
    the decoder. The config adds the loss and the settings of the search.

    Attributes:
        end_id: Ends each source and each target.
    """

    end_id: int

    def check_fields(self, name: str, fields: Mapping[str, Field]) -> None:
        if fields["classes"].time != "classes":  # The target is a sequence of its own.
            problem = f"{name} turns one text into another"
            raise ConfigError("pretrained", f"{problem}; use configs/translate_pretrained.py")

    def takes_prompt(self, name: str, fields: Mapping[str, Field]) -> bool:
        return name == "prompt"

    def tokenizer_usage(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Usage:
        if tokenizer.frame.before or tokenizer.frame.after != [self.end_id]:
            problem = f"does not end each text with the id {self.end_id} alone"
            raise DataError(tokenizer.files.place, f"{problem}; use the model's own")
        return Usage(end_id=self.end_id)

    def framing(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Framing:
        return dataclasses.replace(super().framing(tokenizer, sentences), prompt=sentences.prompt)
