"""Makes a vocabulary from a model's tokenizer files, as AutoTokenizer of transformers 5 does."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal

from tfseq.core.errors import DataError, show
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.added_tokens import (
    added_tokens,
    listed_tokens,
    special_tokens,
    vocabulary_entries,
)
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.files import ModelFiles, check_assumed, reading
from tfseq.pretrained.frames import Frame, bert_frame, read_frame, roberta_frame
from tfseq.pretrained.sentences import SentenceSettings
from tfseq.vocab.base import Vocabulary
from tfseq.vocab.byte_bpe import BytePairVocabulary
from tfseq.vocab.wordpiece import WordPieceVocabulary


@dataclasses.dataclass(frozen=True)
class _TokenizerClass:
    """What a tokenizer class of transformers assumes, where the files say nothing."""

    kind: str | None  # None is the generic class, which obeys tokenizer.json in everything.
    tokens: Mapping[str, str]
    sends_types: bool = False


_END_OF_TEXT = "<|endoftext|>"
_BERT_TOKENS = {
    "unk_token": "[UNK]",
    "sep_token": "[SEP]",
    "pad_token": "[PAD]",
    "cls_token": "[CLS]",
    "mask_token": "[MASK]",
}
_ROBERTA_TOKENS = {
    "bos_token": "<s>",
    "eos_token": "</s>",
    "unk_token": "<unk>",
    "sep_token": "</s>",
    "pad_token": "<pad>",
    "cls_token": "<s>",
    "mask_token": "<mask>",
}
_GPT2_TOKENS = dict.fromkeys(["bos_token", "eos_token", "unk_token"], _END_OF_TEXT)
_CLASSES = {
    "BertTokenizer": _TokenizerClass("WordPiece", _BERT_TOKENS, sends_types=True),
    "DistilBertTokenizer": _TokenizerClass("WordPiece", _BERT_TOKENS),
    "RobertaTokenizer": _TokenizerClass("BPE", _ROBERTA_TOKENS),
    "GPT2Tokenizer": _TokenizerClass("BPE", _GPT2_TOKENS),
    "PreTrainedTokenizer": _TokenizerClass(None, {}),
    "TokenizersBackend": _TokenizerClass(None, {}),
}
_CLASS_OF_FAMILY = {
    "bert": "BertTokenizer",
    "distilbert": "BertTokenizer",
    "roberta": "RobertaTokenizer",
    "gpt2": "GPT2Tokenizer",
}
# The normalizer and the pre-tokenizer that go with each kind.
_STAGES = {"WordPiece": ["BertNormalizer", "BertPreTokenizer"], "BPE": [None, "ByteLevel"]}
# With another value in a section of tokenizer.json, a text splits in another way.
_ASSUMED: dict[str, dict[str, dict[str, Any]]] = {
    "WordPiece": {
        "model": {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
        "normalizer": {"clean_text": True},
    },
    "BPE": {
        "model": {
            "dropout": 0,
            "continuing_subword_prefix": "",
            "end_of_word_suffix": "",
            "ignore_merges": False,
        },
        "pre_tokenizer": {"use_regex": True},
    },
}
_ASSUMED_SETTINGS = {
    "split_special_tokens": False,
    "auto_map": {},  # Code of the model's own.
    "fast_tokenizer_files": [],
    "init_inputs": [],
}
_KINDS_THAT_WORK = "only WordPiece and byte BPE work"
# For speed, a table of embeddings is often padded to a multiple of one of these.
_TABLE_MULTIPLES = (8, 16, 32, 64, 128, 256, 512, 1024)


class TokenizerFiles:
    """A model's tokenizer, as its files describe it.

    Attributes:
        frame: The ids around a text.
        pair_types: Whether the model gets the token type 1 for the second text of a pair.
        max_length: The limit on a text's ids, if the files set one.
    """

    def __init__(self, files: ModelFiles, family: str) -> None:
        self._files = files
        self._place = f"the tokenizer of {files.name}"
        with reading(self._place):
            self._json = files.json("tokenizer.json")
            self._settings = self._read_settings()
            self._class_name = self._read_class_name(family)
            self._class = _CLASSES[self._class_name]
            self._kind, self._ids, self._merges = self._read_model()
            self._check_kind(family)
            self._read_added_tokens()
            self.frame = self._read_frame()
            self.pair_types = self.frame.typed and self._sends_types()
            self.max_length = self._settings.get("model_max_length", self._settings.get("max_len"))

    def vocabulary(
        self, model: Architecture, sentences: SentenceSettings, spare_embeddings: bool
    ) -> Vocabulary:
        with reading(self._place):
            # A special token that only a setting names may have no embedding.
            added = [token for token in self._added if token["id"] < model.symbols]
            frame = [self.frame.before, self.frame.between, self.frame.after]
            pieces = self._pieces(model.symbols, spare_embeddings)
            for token in added:
                pieces[token["id"]] = token["content"]
            if any(not 0 <= number < model.symbols for part in frame for number in part):
                problem = f"frames a text with the ids {frame}, but there are {model.symbols:,}"
                raise DataError(self._place, f"{problem} embeddings; use the model's own")
            has_normalizer = self._kind == "WordPiece" or sentences.do_lower_case
            added = vocabulary_entries(added, self._special, has_normalizer)
            shared: dict[str, Any] = {"added": added}
            if self._kind == "WordPiece":
                return self._wordpiece(pieces, sentences, shared)
            return self._byte_bpe(pieces, sentences, model.causal, shared)

    def framing(self, model: Architecture, sentences: SentenceSettings) -> Framing:
        frame = self.frame
        framing = Framing(frame.before, frame.between, frame.after, model.max_length)
        if model.causal:
            return framing
        with reading(self._place):
            side = self._truncation_side()
        return dataclasses.replace(framing, prompt=sentences.prompt, truncation_side=side)

    def _wordpiece(
        self, pieces: list[str], sentences: SentenceSettings, shared: dict[str, Any]
    ) -> Vocabulary:
        if self._class.kind:
            lowercase = self._settings.get("do_lower_case", True)
            strip_accents = self._settings.get("strip_accents")
            ideographs = self._settings.get("tokenize_chinese_chars", True)
            unknown_id = self._id_of("unk_token")
        else:
            normalizer = self._json["normalizer"]
            lowercase = normalizer["lowercase"]
            strip_accents = normalizer.get("strip_accents")
            ideographs = normalizer["handle_chinese_chars"]
            unknown_id = self._ids[self._json["model"]["unk_token"]]
        if strip_accents is None:
            strip_accents = lowercase
        if not all(isinstance(flag, bool) for flag in (lowercase, strip_accents, ideographs)):
            problem = "do_lower_case, strip_accents and tokenize_chinese_chars"
            raise DataError(self._place, f"{problem} must be true or false; correct them")
        lowercase = lowercase or sentences.do_lower_case
        return WordPieceVocabulary(
            pieces, unknown_id, lowercase, strip_accents, ideographs, **shared
        )

    def _byte_bpe(
        self, pieces: list[str], sentences: SentenceSettings, causal: bool, shared: dict[str, Any]
    ) -> Vocabulary:
        options = self._settings if self._class.kind else self._json["pre_tokenizer"]
        prefix_space = bool(options.get("add_prefix_space"))
        if causal:
            if self.frame.before or self.frame.after:
                problem = "its post_processor puts tokens around every text, which tfseq's GPT-2"
                raise DataError(self._place, f"{problem} cannot; use a model without that")
            start_id = self._id_of("bos_token", default=_END_OF_TEXT)
            unknown_id = None
        else:
            start_id = 0  # Only a language model has a use for it.
            shared["lowercase"] = sentences.do_lower_case
            unknown_id = self._ids.get(self._special.get("unk_token", {}).get("content"))
        return BytePairVocabulary(
            pieces, self._merges, prefix_space, start_id, unknown_id, **shared
        )

    def _pieces(self, rows: int, spare_embeddings: bool) -> list[str]:
        """Returns the piece of each embedding, if they fit each other."""
        pieces = [""] * rows
        for piece, number in self._ids.items():
            if not 0 <= number < rows:
                problem = f"has the id {number:,}, but the model has {rows:,} embeddings"
                raise DataError(self._place, f"{problem}; use the model's own")
            if pieces[number]:
                problem = f"gives {show(pieces[number])} and {show(piece)} the id {number:,}"
                raise DataError(self._place, f"{problem}; use the model's own")
            pieces[number] = piece
        count = max(self._ids.values()) + 1
        fitting = {count, *(token["id"] + 1 for token in self._added if token["id"] >= count)}
        fitting |= {count + -count % multiple for multiple in _TABLE_MULTIPLES}
        if rows not in fitting and not spare_embeddings:
            problem = f"has {count:,} pieces, but the model has {rows:,} embeddings"
            fix = "use the model's own, or if it is that, set pretrained_opts.spare_embeddings=True"
            raise DataError(self._place, f"{problem}, so it may be cut or another's; {fix}")
        return pieces

    def _read_settings(self) -> dict[str, Any]:
        settings = self._files.json("tokenizer_config.json")
        check_assumed(self._files.place("tokenizer_config.json"), settings, _ASSUMED_SETTINGS)
        if "added_tokens_decoder" not in settings:  # Then the older file wins.
            settings |= self._files.json("special_tokens_map.json")
        return settings

    def _read_class_name(self, family: str) -> str:
        name = (
            self._settings.get("tokenizer_class")
            or self._files.json("config.json").get("tokenizer_class")
            or _CLASS_OF_FAMILY[family]
        )
        if name.removesuffix("Fast") not in _CLASSES:
            raise DataError(self._files.name, f"has the tokenizer {show(name)}; {_KINDS_THAT_WORK}")
        return name.removesuffix("Fast")

    def _read_model(self) -> tuple[str, dict[Any, int], list[str]]:
        """Returns the kind, the ids by piece, and the merges."""
        files = self._files
        if self._json:
            model = self._json["model"]
            kind = model.get("type") or ("BPE" if "merges" in model else "WordPiece")
            stages = [
                (self._json.get(key) or {}).get("type") for key in ("normalizer", "pre_tokenizer")
            ]
            if stages != _STAGES.get(kind):
                problem = f"has the tokenizer {[kind, *stages]}"
                raise DataError(files.name, f"{problem}; {_KINDS_THAT_WORK}")
            for section, assumed in _ASSUMED[kind].items():
                check_assumed(files.place("tokenizer.json"), self._json[section], assumed)
            merges = [x if isinstance(x, str) else " ".join(x) for x in model.get("merges", ())]
            return kind, dict(model["vocab"]), merges
        if self._class.kind == "BPE" and files.find("vocab.json"):
            lines = files.required("merges.txt").read_text("utf-8-sig").split("\n")
            if lines[0].startswith("#version"):
                del lines[0]
            return "BPE", files.json("vocab.json"), [line for line in lines if line]
        if path := files.find("vocab.txt"):
            lines = path.read_bytes().decode("utf-8-sig").removesuffix("\n").split("\n")
            return "WordPiece", {line.rstrip(): number for number, line in enumerate(lines)}, []
        if files.find("vocab.json"):
            return "BPE", {}, []  # Its class does not read these files.
        raise DataError(files.name, "has no tokenizer.json, vocab.txt or vocab.json; add its own")

    def _check_kind(self, family: str) -> None:
        if family == "gpt2" and self._kind != "BPE":
            problem = f"is a GPT-2 with a {self._kind} tokenizer, which cannot spell every text"
            raise DataError(self._files.name, f"{problem}; only one with byte BPE works")
        if not self._class.kind and not self._json:
            problem = f"its tokenizer_class {self._class_name} needs tokenizer.json"
            raise DataError(self._place, f"{problem}; add the model's own")
        if self._class.kind not in (None, self._kind):
            problem = f"has {self._kind} files, but {self._class_name} reads {self._class.kind}"
            raise DataError(self._place, f"{problem}; set tokenizer_class in tokenizer_config.json")

    def _read_added_tokens(self) -> None:
        """Those that the files list with an id join the pieces."""
        self._special = special_tokens({**self._class.tokens, **self._settings})
        in_json = self._json.get("added_tokens", [])
        listed = listed_tokens(self._files, self._settings, in_json, self._special)
        if not self._class.kind:
            listed = in_json + listed
        self._added = added_tokens(self._place, listed, self._special, self._ids)
        self._ids |= {token["content"]: token["id"] for token in listed}

    def _read_frame(self) -> Frame:
        if self._class.kind == "WordPiece":
            return bert_frame(self._id_of("cls_token"), self._id_of("sep_token"))
        if self._class_name == "RobertaTokenizer":
            return roberta_frame(self._id_of("cls_token"), self._id_of("sep_token"))
        if not self._json:
            assumed = {"add_bos_token": False, "add_eos_token": False}
            check_assumed(self._files.place("tokenizer_config.json"), self._settings, assumed)
        return read_frame(self._files.place("tokenizer.json"), self._json.get("post_processor"))

    def _sends_types(self) -> bool:
        if "model_input_names" in self._settings:
            return "token_type_ids" in self._settings["model_input_names"]
        return self._class.sends_types

    def _truncation_side(self) -> Literal["left", "right"]:
        direction = (self._json.get("truncation") or {}).get("direction", "Right")
        side = self._settings.get("truncation_side", direction.lower())
        if side not in ("left", "right"):
            raise DataError(self._place, f"truncation_side is {show(side)}; use 'left' or 'right'")
        return side

    def _id_of(self, role: str, default: str | None = None) -> int:
        content = self._special.get(role, {}).get("content", default)
        if content not in self._ids:
            problem = f"its {role} {show(content)} is missing from the vocabulary"
            raise DataError(self._place, f"{problem}; use the model's own files")
        return self._ids[content]
