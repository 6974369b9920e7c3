"""Makes a vocabulary from a model's tokenizer files."""

import re
from collections.abc import Mapping
from typing import Any

from tfseq.errors import DataError, show
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.files import ModelFiles, reading
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.byte_bpe import BytePairVocabulary
from tfseq.vocab.wordpiece import WordPieceVocabulary

_ROLES = "cls sep unk pad mask".split()
_SPECIAL = {
    "WordPiece": dict(zip(_ROLES, "[CLS] [SEP] [UNK] [PAD] [MASK]".split(), strict=True)),
    "BPE": dict(zip(_ROLES, "<s> </s> <unk> <pad> <mask>".split(), strict=True)),
    "gpt2": {"bos": "<|endoftext|>"},
}
# The normalizer and the pre-tokenizer that go with each.
_STAGES = {"WordPiece": ["BertNormalizer", "BertPreTokenizer"], "BPE": [None, "ByteLevel"]}
_CLASSES = "(Bert|DistilBert|Roberta|GPT2|PreTrained)Tokenizer(Fast)?|TokenizersBackend"


def read_vocabulary(files: ModelFiles, model: Architecture) -> Vocabulary:
    settings, whole = files.json("tokenizer_config.json"), files.json("tokenizer.json")
    with reading(f"the tokenizer of {files.name}"):
        kind, ids, merges = _model(files, whole, settings)
        usual = _SPECIAL["gpt2" if model.causal else kind]
        given = files.json("special_tokens_map.json") | settings
        special = {role: _content(given.get(f"{role}_token") or x) for role, x in usual.items()}
        added = _added(files, whole, settings, special, ids)
        pieces = [""] * model.symbols
        for piece, number in [*ids.items(), *((x["content"], x["id"]) for x in added)]:
            if not 0 <= number < len(pieces):
                problem = f"has the id {number:,}, but the model has {len(pieces):,} embeddings"
                raise DataError(f"the tokenizer of {files.name}", f"{problem}; use the model's own")
            pieces[number], ids[piece] = piece, number
        frame: Any = [[], [], []]
        if not model.causal:
            last = [ids[special["sep"]]]
            frame = [[ids[special["cls"]]], last * (2 if kind == "BPE" else 1), last]
        shared = dict[str, Any](added=added, frame=frame, max_length=model.max_length)
        if kind == "WordPiece":
            casing = _casing(settings, whole.get("normalizer") or {})
            for token in added:
                token["any_case"] = token["any_case"] and casing[0]
            return WordPieceVocabulary(pieces, ids[special["unk"]], *casing, **shared)
        for token in added:
            token["any_case"] = False
        spaced = {**(whole.get("pre_tokenizer") or {}), **settings}.get("add_prefix_space", False)
        start, unknown = ids[special.get("bos") or special["cls"]], ids.get(special.get("unk"))
        return BytePairVocabulary(pieces, merges, spaced, start, unknown, **shared)


def _model(files: ModelFiles, whole: Any, settings: Any) -> tuple[str, dict[Any, int], list[str]]:
    """Returns the kind, the ids by piece, and the merges."""
    found, fix = settings.get("tokenizer_class") or "BertTokenizer", "WordPiece and byte BPE work"
    if not re.fullmatch(_CLASSES, found):
        raise DataError(files.name, f"has the tokenizer {show(found)}; only {fix}")
    if whole:
        model = whole["model"]
        kind = model.get("type") or ("BPE" if "merges" in model else "WordPiece")
        stages = [(whole.get(key) or {}).get("type") for key in ("normalizer", "pre_tokenizer")]
        if stages != _STAGES.get(kind):
            raise DataError(files.name, f"has the tokenizer {[kind, *stages]}; only {fix}")
        merges = [x if isinstance(x, str) else " ".join(x) for x in model.get("merges", ())]
        return kind, dict(model["vocab"]), merges
    if path := files.find("vocab.txt"):
        lines = path.read_text("utf-8-sig").removesuffix("\n").split("\n")
        return "WordPiece", {piece: n for n, piece in enumerate(lines)}, []
    if not (ids := files.json("vocab.json")):
        raise DataError(files.name, "has no tokenizer.json, vocab.txt or vocab.json; add its own")
    lines = files.required("merges.txt").read_text("utf-8-sig").split("\n")
    return "BPE", ids, [x for x in lines[lines[0].startswith("#version") :] if x]


def _added(
    files: ModelFiles, whole: Any, settings: Any, special: Mapping[str, str], ids: Mapping[str, int]
) -> list[dict[str, Any]]:
    """Three generations of files list them, and the later ones win."""
    listed = [
        {"content": x, "id": ids[x], "lstrip": x == "<mask>"} for x in special.values() if x in ids
    ]
    older = files.json("added_tokens.json").items()
    listed += [{"content": x, "id": n, "normalized": x not in special.values()} for x, n in older]
    listed += whole.get("added_tokens", ())
    listed += [{**x, "id": int(n)} for n, x in settings.get("added_tokens_decoder", {}).items()]
    found = {}
    for token in listed:
        if token.get("single_word"):
            problem = f"adds {show(token['content'])} as a single word, which tfseq cannot match"
            raise DataError(files.name, problem)
        own: dict[str, Any] = {key: bool(token.get(key)) for key in ("lstrip", "rstrip")}
        own |= {"any_case": bool(token.get("normalized")), "content": token["content"]}
        found[token["content"]] = {**own, "id": token["id"]}
    return list(found.values())


def _casing(settings: Mapping[str, Any], normalizer: Mapping[str, Any]) -> tuple[bool, bool, bool]:
    """Returns whether to lower letters, to strip accents, and to set ideographs apart."""
    lowercase = settings.get("do_lower_case", normalizer.get("lowercase", True))
    strip = settings.get("strip_accents", normalizer.get("strip_accents"))
    apart = settings.get("tokenize_chinese_chars", normalizer.get("handle_chinese_chars", True))
    return lowercase, lowercase if strip is None else strip, apart


def _content(token: Any) -> str:
    return token if isinstance(token, str) else token["content"]
