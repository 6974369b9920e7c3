"""Reads a language model's chat template, its control tokens, and the symbols that end a text."""

from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.pretrained.files import ModelFiles, reading
from tfseq.pretrained.tokenizer import PretrainedTokenizer
from tfseq.vocab.base import Vocabulary


def read_chat_format(tokenizer: PretrainedTokenizer, vocabulary: Vocabulary) -> ChatFormat:
    files = tokenizer.files.model_files
    with reading(tokenizer.files.place):
        named = {
            role: token["content"]
            for role, token in tokenizer.special.items()
            if role.endswith("_token")
        }
        end_ids = _listed_ends(files, len(vocabulary))
        if named.get("eos_token") in tokenizer.ids:
            end_ids.insert(0, tokenizer.ids[named["eos_token"]])
        end_ids = list(dict.fromkeys(end_ids)) or [vocabulary.start_id]
        ends = [vocabulary.symbols[number].decode(errors="replace") for number in end_ids]
        return ChatFormat(
            template=_template(files, tokenizer.files.settings),
            named_tokens={"eos_token": ends[0]} | named,
            control_tokens=tokenizer.control_tokens(),
            end_ids=end_ids,
        )


def _listed_ends(files: ModelFiles, num_symbols: int) -> list[int]:
    """Returns the `eos_token_id` of generation_config.json, or else that of config.json."""
    listed = files.json("generation_config.json").get("eos_token_id")
    if listed is None:
        # A small model often keeps the default of its family here, which it has no piece for.
        listed = files.json("config.json").get("eos_token_id")
    ids = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(number, int | None) for number in ids):
        raise DataError(files.name, f"its eos_token_id is {show(listed)}; give ids")
    return [number for number in ids if number is not None and 0 <= number < num_symbols]


def _template(files: ModelFiles, settings: dict[str, Any]) -> str | None:
    """The file wins over tokenizer_config.json. That may list several templates by name."""
    path = files.find("chat_template.jinja")
    if path:
        return path.read_text("utf-8-sig")
    template = settings.get("chat_template")
    if isinstance(template, list):
        template = {each["name"]: each["template"] for each in template}
    if isinstance(template, dict):
        template = template.get("default")
    if not isinstance(template, str | None):
        raise DataError(files.name, f"its chat_template is {show(template)}; give a text")
    return template
