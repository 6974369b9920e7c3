"""The tokens that a tokenizer finds in raw text, before it splits the rest into pieces."""

from collections.abc import Mapping
from typing import Any

from tfseq.core.errors import DataError, show
from tfseq.pretrained.tokenizer_files import TokenizerFiles

Token = dict[str, Any]  # Its "content" and flags, and its "id" once that is known.

# The special tokens of RoBERTa, which later models took over.
ROBERTA_TOKENS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}

# In the order in which transformers gives ids to those that the vocabulary lacks.
_ROLES = [f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
# A vocabulary lists these first, and its digest depends on their order.
_STORED_FIRST = [f"{role}_token" for role in ("cls", "sep", "unk", "pad", "mask")]


def special_tokens(settings: Mapping[str, Any]) -> dict[str, Token]:
    """Returns the tokens that a tokenizer's settings name, by role, such as "cls_token"."""
    named = {role: settings.get(role) for role in _ROLES}
    named |= {key: value for key, value in settings.items() if key.endswith("_token")}
    extra = settings.get("extra_special_tokens") or settings.get("additional_special_tokens") or []
    if isinstance(extra, dict):
        named |= extra
    else:
        named |= {f"extra {number}": token for number, token in enumerate(extra)}
    tokens = {}
    for role, token in named.items():
        if isinstance(token, str):
            tokens[role] = {"content": token, "normalized": False}
        elif isinstance(token, dict):
            tokens[role] = {"normalized": False, **token}
    return tokens


def listed_tokens(files: TokenizerFiles, special: Mapping[str, Token]) -> list[Token]:
    """Returns the tokens that the files list with an id.

    They may stand in tokenizer_config.json, which is the newest place, in tokenizer.json, or in
    added_tokens.json.
    """
    in_tokenizer_json = files.json.get("added_tokens", [])
    listed = []
    if files.is_generic:
        listed += in_tokenizer_json
    if "added_tokens_decoder" in files.settings:  # The newest place makes the others needless.
        for number, token in files.settings["added_tokens_decoder"].items():
            listed.append({**token, "id": int(number)})
        return listed
    special_spellings = {token["content"] for token in special.values()}
    for content, number in files.model_files.json("added_tokens.json").items():
        normalized = content not in special_spellings
        listed.append({"content": content, "id": number, "normalized": normalized})
    return listed + in_tokenizer_json


def added_tokens(
    place: str, listed: list[Token], special: Mapping[str, Token], ids: Mapping[str, int]
) -> list[Token]:
    """Returns all added tokens with their ids, where the other pieces have `ids`.

    As in transformers, a token that is no piece takes the next free id.
    """
    tokens = {token["content"]: token for token in sorted(listed, key=lambda token: token["id"])}
    for token in special.values():
        tokens.setdefault(token["content"], token)
    tokens.pop("", None)
    free_id = max(ids.values()) + 1
    added = []
    for content, token in tokens.items():
        if token.get("single_word"):
            problem = f"adds {show(content)} with single_word, which tfseq cannot match"
            raise DataError(place, f"{problem}; use a model without that setting")
        number = ids.get(content, free_id)
        if token.get("id", number) != number:
            problem = f"lists {show(content)} with the id {token['id']:,}"
            problem += f", but its vocabulary gives it {number:,}"
            raise DataError(place, f"{problem}; use files of one model")
        free_id = max(free_id, number + 1)
        added.append({"normalized": not token.get("special"), **token, "id": number})
    return added


def vocabulary_entries(
    added: list[Token], special: Mapping[str, Token], has_normalizer: bool
) -> list[Token]:
    """Returns the argument `added` of a PieceVocabulary.

    The vocabulary's digest tells `load` whether an earlier run has the same one. So the order and
    the keys are fixed, and `normalized` appears only where it can change an id.
    """
    first = [special[role]["content"] for role in _STORED_FIRST if role in special]
    spellings = {token["content"] for token in special.values()}
    by_content = {token["content"]: token for token in added}
    entries = []
    for content in dict.fromkeys([*first, *by_content]):
        if content not in by_content:
            continue
        token = by_content[content]
        entry = {
            "lstrip": bool(token.get("lstrip")),
            "rstrip": bool(token.get("rstrip")),
            "any_case": False,
            "content": content,
            "id": token["id"],
        }
        if token["normalized"] and (has_normalizer or content not in spellings):
            entry["normalized"] = True
        entries.append(entry)
    return entries
