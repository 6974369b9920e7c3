"""The two JSON files that describe a model's tokenizer, whatever its kind."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.pretrained.files import ModelFiles, check_assumed, reading

# These classes of `transformers` assume nothing, and obey tokenizer.json in everything.
_GENERIC_CLASSES = ("PreTrainedTokenizer", "TokenizersBackend")
_ASSUMED_SETTINGS: dict[str, Any] = {
    "split_special_tokens": False,
    "auto_map": {},  # This names code of the model's own.
    "fast_tokenizer_files": [],
    "init_inputs": [],
}


class Stages(NamedTuple):
    """The `type` of three sections of tokenizer.json, which together tell a tokenizer's kind."""

    model: str
    normalizer: str | None
    pre_tokenizer: str | None


class TokenizerFiles:
    """What a model's files say about its tokenizer.

    Attributes:
        model_files: All files of the model.
        place: What messages call the tokenizer.
        json: The content of tokenizer.json. It is empty for a model that has only older files.
        settings: The content of tokenizer_config.json.
        class_name: The class that `transformers` would use, without the ending "Fast".
        is_generic: Whether that class takes all from tokenizer.json, and assumes nothing.
        max_length: The limit on a text's ids, if the files set one.
    """

    def __init__(self, files: ModelFiles, default_class: str) -> None:
        self.model_files = files
        self.place = f"the tokenizer of {files.name}"
        with reading(self.place):
            self.json: dict[str, Any] = files.json("tokenizer.json")
            self.settings: dict[str, Any] = files.json("tokenizer_config.json")
            self.check_settings(_ASSUMED_SETTINGS)
            # Files without this key are of an older form, in which special_tokens_map.json wins.
            if "added_tokens_decoder" not in self.settings:
                self.settings |= files.json("special_tokens_map.json")
            class_name = (
                self.settings.get("tokenizer_class")
                or files.json("config.json").get("tokenizer_class")
                or default_class
            )
            self.class_name: str = class_name.removesuffix("Fast")
        self.is_generic = self.class_name in _GENERIC_CLASSES
        self.max_length = self.settings.get("model_max_length", self.settings.get("max_len"))

    def stages(self) -> Stages:
        """Returns the kinds of the steps in tokenizer.json."""
        normalizer = self.json.get("normalizer") or {}
        pre_tokenizer = self.json.get("pre_tokenizer") or {}
        model_type = _model_type(self.json["model"])
        return Stages(model_type, normalizer.get("type"), pre_tokenizer.get("type"))

    def check_settings(self, assumed: Mapping[str, Any]) -> None:
        """Refuses a setting of tokenizer_config.json that differs from `assumed`."""
        check_assumed(self.model_files.place("tokenizer_config.json"), self.settings, assumed)

    def check_section(self, section: str, assumed: Mapping[str, Any]) -> None:
        """Refuses a setting in a section of tokenizer.json that differs from `assumed`."""
        check_assumed(self.model_files.place("tokenizer.json"), self.json[section], assumed)

    def truncation_side(self) -> Literal["left", "right"]:
        """Returns the end at which a text that is too long is cut."""
        with reading(self.place):
            truncation = self.json.get("truncation") or {}
            direction = truncation.get("direction", "Right").lower()
        side = self.settings.get("truncation_side", direction)
        if side not in ("left", "right"):
            raise DataError(self.place, f"truncation_side is {show(side)}; use 'left' or 'right'")
        return side


def _model_type(model: Mapping[str, Any]) -> str:
    """Returns the type of the section `model`. Older files name none, so its keys must tell."""
    if model.get("type"):
        return model["type"]
    if "merges" in model:
        return "BPE"
    if "unk_id" in model:
        return "Unigram"
    return "WordPiece"
