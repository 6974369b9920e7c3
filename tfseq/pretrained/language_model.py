"""The base class of the families that predict each next piece of a text."""

from collections.abc import Mapping
from typing import Any, ClassVar

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.structs import Field
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.family import Family
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.pretrained.tokenizer import PretrainedTokenizer, Usage
from tfseq.pretrained.tuning import Tuning

# Each text that is continued holds room for so many keys and values, unless the user asks for more.
_DEFAULT_CONTEXT = 2048


class LanguageModel(Family):
    """A subclass implements `entries` and `weights`.

    Its entries begin with the embedding table `embed` and end with `encoder`, whose output is
    [B, T, width]. They may add the `output_entry`, to which the config then adds its loss.

    Attributes:
        start_token: The context of a text's first piece, if the tokenizer names no `bos_token`.
    """

    start_token: ClassVar[str | None] = None

    @classmethod
    def read_input_and_output(
        cls, config: ModelConfig, tokenizer: PretrainedTokenizer, sentences: SentenceSettings
    ) -> dict[str, Any]:
        return {"max_length": _DEFAULT_CONTEXT}

    def check_fields(self, name: str, fields: Mapping[str, Field]) -> None:
        if fields["classes"].time != fields["data"].time:  # Each piece must have a target.
            raise ConfigError(
                "pretrained", f"{name} is a language model; use configs/lm_pretrained.py"
            )

    def output_entry(self, tuning: Tuning, tied: bool) -> dict[str, Any]:
        """Returns the layer that scores each piece. Its matrix has a row for each."""
        entry = {"class": "softmax", "from": "encoder", "with_bias": False}
        if tied:
            return entry | {"tie_to": "embed"}
        return entry | {"use_transposed_weights": True} | tuning.at_level(self.architecture.layers)

    def tokenizer_usage(self, tokenizer: PretrainedTokenizer, sentences: SentenceSettings) -> Usage:
        """Returns the usage, and refuses a tokenizer whose pieces are not exactly the text.

        Scores are probabilities of the text itself, so only a start symbol may be added.
        """
        place = tokenizer.files.place
        if not tokenizer.lossless:
            problem = f"is {tokenizer.description}, which cannot spell every text"
            raise DataError(place, f"{problem}; a language model needs one that can")
        frame = tokenizer.frame
        if len(frame.before) > 1 or frame.after:
            problem = "its post_processor puts more than a start symbol around every text"
            raise DataError(place, f"{problem}; use a language model without that")
        if frame.before:
            return Usage(start_id=frame.before[0], has_unknown_id=False)
        start_id = tokenizer.special_id("bos_token", default=self.start_token)
        return Usage(start_id=start_id, has_unknown_id=False)
