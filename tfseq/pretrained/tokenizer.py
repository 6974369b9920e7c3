"""The base class of the kinds of pretrained tokenizers, and their registry.

A kind is one file in `tokenizers/`, or a part of a user's config, with two classes:

- A PretrainedTokenizer reads the model's files, as AutoTokenizer of `transformers` 5 does.
- A PieceVocabulary (tfseq/vocab/pieces.py) is the result. It splits text with stock ops, and a
  run stores it, so that the model's files are needed only once.

`tokenizers/wordpiece.py` is an example.
"""

import dataclasses
import math
from collections.abc import Mapping
from typing import ClassVar

from tfseq.core.errors import DataError, show
from tfseq.core.registry import Registry
from tfseq.pretrained.added_tokens import (
    Token,
    added_tokens,
    listed_tokens,
    special_tokens,
    vocabulary_entries,
)
from tfseq.pretrained.files import reading
from tfseq.pretrained.frames import Frame, read_frame
from tfseq.pretrained.tokenizer_files import Stages, TokenizerFiles
from tfseq.vocab.base import Vocabulary

# For speed, a table of embeddings is often padded to a multiple of one of these.
_TABLE_MULTIPLES = (8, 16, 32, 64, 128, 256, 512, 1024)


@dataclasses.dataclass(frozen=True)
class TokenizerClass:
    """What a tokenizer class of `transformers` assumes, where the files say nothing.

    Attributes:
        special_tokens: The spelling of each special token, by its role, such as "cls_token".
        sends_types: Whether the model is told which text of a pair each piece belongs to.
    """

    special_tokens: Mapping[str, str] = dataclasses.field(default_factory=dict)
    sends_types: bool = False


@dataclasses.dataclass(frozen=True)
class Usage:
    """What a model asks of its vocabulary, beyond what the tokenizer's files say.

    Attributes:
        lowercase: Whether every text is put in lower case first.
        start_id: The context of a text's first piece. Only a model that predicts text reads it.
        end_id: The end of a text, for a model that writes texts.
        has_unknown_id: False if no id may stand for unknown text.
    """

    lowercase: bool = False
    start_id: int = 0
    end_id: int | None = None
    has_unknown_id: bool = True


class PretrainedTokenizer:
    """Reads one kind of tokenizer. A subclass implements `read_ids` and `make_vocabulary`.

    Class attributes:
        description: What messages call this kind.
        stages: The steps in a tokenizer.json of this kind.
        vocab_file: The older file that holds the pieces, for a model without tokenizer.json.
        classes: The tokenizer classes of `transformers` that read this kind, by name.
        normalizes: Whether it changes a text, such as its case, before it splits it.
        lossless: Whether the pieces of any text, joined, are exactly that text.
        spare_rows: How many embeddings without a piece are usual in models of this kind.

    Attributes:
        files: The tokenizer's files.
        ids: The id of each piece, and of each added token that the files list.
        special: The special tokens, by role.
        frame: The ids around a text.
        pair_types: Whether the model gets the token type 1 for the second text of a pair.
    """

    description: ClassVar[str]
    stages: ClassVar[Stages]
    vocab_file: ClassVar[str | None] = None
    classes: ClassVar[Mapping[str, TokenizerClass]] = {}
    normalizes: ClassVar[bool] = False
    lossless: ClassVar[bool] = False
    spare_rows: ClassVar[int] = 0

    def __init__(self, files: TokenizerFiles) -> None:
        self.files = files
        defaults = self.classes.get(files.class_name, TokenizerClass())
        self.ids = self.read_ids()

        self.special = special_tokens({**defaults.special_tokens, **files.settings})
        listed = listed_tokens(files, self.special)
        self._added = added_tokens(files.place, listed, self.special, self.ids)
        self.ids |= {token["content"]: token["id"] for token in listed}

        self.frame = self.read_frame()
        sends_types = defaults.sends_types
        if "model_input_names" in files.settings:
            sends_types = "token_type_ids" in files.settings["model_input_names"]
        self.pair_types = self.frame.typed and sends_types

    @classmethod
    def owns(cls, files: TokenizerFiles) -> bool:
        """Returns whether the files hold a tokenizer of this kind."""
        if files.json:
            return files.stages() == cls.stages
        return cls.vocab_file is not None and files.model_files.find(cls.vocab_file) is not None

    def read_ids(self) -> dict[str, int]:
        """Returns the id of each piece, and refuses settings that would split a text otherwise."""
        raise NotImplementedError

    def make_vocabulary(self, pieces: list[str], added: list[Token], usage: Usage) -> Vocabulary:
        """Returns the vocabulary. `pieces` and `added` are the arguments of a PieceVocabulary."""
        raise NotImplementedError

    def read_frame(self) -> Frame:
        """Returns the ids around a text. By default, tokenizer.json says which they are."""
        if not self.files.json:
            self.files.check_settings({"add_bos_token": False, "add_eos_token": False})
        place = self.files.model_files.place("tokenizer.json")
        return read_frame(place, self.files.json.get("post_processor"))

    def special_id(self, role: str, default: str | None = None) -> int:
        """Returns the id of the token with a role such as "cls_token", or else of `default`."""
        content = self.special.get(role, {}).get("content", default)
        if content not in self.ids:
            problem = f"its {role} {show(content)} is missing from the vocabulary"
            raise DataError(self.files.place, f"{problem}; use the model's own files")
        return self.ids[content]

    def control_tokens(self) -> list[str]:
        """Returns the spellings of the added tokens that are special, and so stand for no text."""
        named = {token["content"] for token in self.special.values()}
        return [x["content"] for x in self._added if x.get("special") or x["content"] in named]

    def vocabulary(self, rows: int, usage: Usage, spare_embeddings: bool) -> Vocabulary:
        """Returns the vocabulary for a model whose table of embeddings has so many rows.

        With `spare_embeddings`, the table may have any number of rows that no piece uses.
        """
        with reading(self.files.place):
            pieces = self._pieces_by_id(rows)
            if not spare_embeddings:
                self._check_no_spare_rows(rows)
            self._check_frame(rows)

            # A special token that only a setting names may have no embedding.
            added = [token for token in self._added if token["id"] < rows]
            for token in added:
                pieces[token["id"]] = token["content"]
            entries = vocabulary_entries(added, self.special, self.normalizes or usage.lowercase)
            return self.make_vocabulary(pieces, entries, usage)

    def _pieces_by_id(self, rows: int) -> list[str]:
        """Returns the piece of each embedding, with "" for one that has none."""
        pieces = [""] * rows
        for piece, number in self.ids.items():
            if not 0 <= number < rows:
                problem = f"has the id {number:,}, but the model has {rows:,} embeddings"
                raise DataError(self.files.place, f"{problem}; use the model's own")
            if pieces[number]:
                problem = f"gives {show(pieces[number])} and {show(piece)} the id {number:,}"
                raise DataError(self.files.place, f"{problem}; use the model's own")
            pieces[number] = piece
        return pieces

    def _check_no_spare_rows(self, rows: int) -> None:
        """Refuses rows beyond the pieces, unless special tokens have them or they pad the table."""
        count = max(self.ids.values()) + 1
        plausible_sizes = set(range(count, count + self.spare_rows + 1))
        plausible_sizes |= {token["id"] + 1 for token in self._added if token["id"] >= count}
        plausible_sizes |= {math.ceil(count / multiple) * multiple for multiple in _TABLE_MULTIPLES}
        if rows not in plausible_sizes:
            problem = f"has {count:,} pieces, but the model has {rows:,} embeddings"
            fix = "use the model's own, or if it is that, set pretrained_opts.spare_embeddings=True"
            raise DataError(self.files.place, f"{problem}, so it may be cut or another's; {fix}")

    def _check_frame(self, rows: int) -> None:
        frame_ids = [*self.frame.before, *self.frame.between, *self.frame.after]
        if any(not 0 <= number < rows for number in frame_ids):
            problem = f"frames a text with the ids {frame_ids}, but there are {rows:,} embeddings"
            raise DataError(self.files.place, f"{problem}; use the model's own")


TOKENIZERS = Registry[PretrainedTokenizer]("tokenizer", "tfseq.pretrained.tokenizers")
register_tokenizer = TOKENIZERS.register


def open_tokenizer(files: TokenizerFiles) -> PretrainedTokenizer:
    """Returns the tokenizer of the kind that both the files and their tokenizer class ask for."""
    kinds = _kinds_of_class(files)
    with reading(files.place):
        for kind in kinds:
            if kind.owns(files):
                return kind(files)

    if files.json:
        reader = "tfseq" if files.is_generic else files.class_name
        problem = f"has the tokenizer {list(files.stages())}, but {reader} reads only"
        fix = "check tokenizer_class in tokenizer_config.json, or use another model"
        raise DataError(files.model_files.name, f"{problem} {_described(kinds)}; {fix}")
    names = ["tokenizer.json", *(kind.vocab_file for kind in kinds if kind.vocab_file)]
    problem = f"has no {' or '.join(names)}, which {files.class_name} reads"
    fix = "add the model's own, or set tokenizer_class in tokenizer_config.json"
    raise DataError(files.model_files.name, f"{problem}; {fix}")


def _kinds_of_class(files: TokenizerFiles) -> list[type[PretrainedTokenizer]]:
    """Returns the registered kinds that the files' tokenizer class can read."""
    all_kinds = [TOKENIZERS.get(name, "pretrained") for name in TOKENIZERS.names()]
    if files.is_generic:
        if not files.json:
            problem = f"its tokenizer_class {files.class_name} needs tokenizer.json"
            raise DataError(files.place, f"{problem}; add the model's own")
        return all_kinds
    kinds = [kind for kind in all_kinds if files.class_name in kind.classes]
    if not kinds:
        problem = f"has the tokenizer {show(files.class_name)}"
        raise DataError(files.model_files.name, f"{problem}; only {_described(all_kinds)} work")
    return kinds


def _described(kinds: list[type[PretrainedTokenizer]]) -> str:
    return " and ".join(kind.description for kind in kinds)
