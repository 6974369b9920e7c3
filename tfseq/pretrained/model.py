"""A pretrained model, as an experiment uses it."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import check_options
from tfseq.core.structs import Field
from tfseq.formats.files import absolute
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.architecture import Architecture
from tfseq.pretrained.chat_files import read_chat_format
from tfseq.pretrained.config import ModelConfig
from tfseq.pretrained.encoder import Encoder
from tfseq.pretrained.family import FAMILIES, Entries, Family, find_family, read_architecture
from tfseq.pretrained.files import ModelFiles
from tfseq.pretrained.language_model import LanguageModel
from tfseq.pretrained.memory import check_memory
from tfseq.pretrained.sentences import SentenceSettings, read_sentence_settings
from tfseq.pretrained.tokenizer import PretrainedTokenizer, open_tokenizer
from tfseq.pretrained.tokenizer_files import TokenizerFiles
from tfseq.pretrained.tuning import PretrainedOptions, Tuning
from tfseq.pretrained.weights import Tensors, with_full_names
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import NumberScale


class Pretrained:
    """Opens a model, and hands each question about it to its family or its tokenizer.

    Args:
        name: A folder, or a name on the hub.
        options: The setting `pretrained_opts`.
        record: What `record()` gave when the run began, or {} for a new run. With a record, only
            `weights`, `vocabularies`, `framing` and `chat_format` read the model's files.
        as_it_is: Whether the run keeps the model's weights: it neither trains nor loads others.

    Attributes:
        commit: The commit of a model from the hub.
        architecture: The model's sizes and settings.
        family: What computes a model of that architecture.
    """

    def __init__(
        self,
        name: str,
        options: Mapping[str, Any],
        record: Mapping[str, Any],
        as_it_is: bool = False,
    ) -> None:
        self.as_it_is = as_it_is
        checked = check_options(PretrainedOptions, options, "pretrained_opts")
        self._options = PretrainedOptions(**checked)
        self.commit: str | None = None

        if record:
            self._check_same_model(name, record)
            self._check_same_prompts(record.get("prompts", {}))
            self.name = record["name"]
            self.commit = record["commit"]
            family_class = FAMILIES.get(record["architecture"]["family"], "pretrained")
            self.architecture = family_class.architecture_class(**record["architecture"])
            self._check_same_context()
        else:
            is_folder = os.path.isdir(os.path.expanduser(name))
            self.name = absolute(name) if is_folder else name
            self.commit = self._files.commit
            family_class = find_family(self._config)
            self.architecture = self._read_architecture()
        self.family: Family = family_class(self.architecture)
        trains_whole = not (record or as_it_is or self._options.lora or self._options.frozen)
        check_memory(self.name, self.family.num_weights(), trains_whole)

    def _check_same_model(self, name: str, record: Mapping[str, Any]) -> None:
        same_name = record["name"] in (name, absolute(name))
        if same_name and record["revision"] == self._options.revision:
            return
        origin = record["name"]
        if record["revision"]:
            origin += f"@{record['revision']}"
        problem = f"the run began from {show(origin, 200)}"
        raise ConfigError("pretrained", f"{problem}; name that, or set `model` to a new folder")

    def _check_same_prompts(self, stored: Mapping[str, str]) -> None:
        """Refuses other prompts, since the run's preprocessor holds those that it began with."""
        prompts = self._options.prompts()
        for name in sorted(stored.keys() | prompts.keys()):
            if stored.get(name) != prompts.get(name):
                problem = f"was {show(stored.get(name))} when the run began"
                fix = "keep that, or set `model` to a new folder"
                raise ConfigError(f"pretrained_opts.{name}", f"{problem}; {fix}")

    def _read_architecture(self) -> Architecture:
        architecture = read_architecture(self._config, self.tokenizer, self.sentences)
        if self._options.context:
            architecture = self._with_context(architecture, self._options.context)
        if self.as_it_is:
            return architecture
        # Fine-tuning fits the raw output, so that labels may have any range.
        return dataclasses.replace(architecture, sigmoid=False)

    def _with_context(self, architecture: Architecture, context: int) -> Architecture:
        if not issubclass(find_family(self._config), LanguageModel):
            raise ConfigError("pretrained_opts.context", "is for language models; remove it")
        if context > architecture.positions:
            problem = f"is {context:,}, but the model has {architecture.positions:,} positions"
            raise ConfigError("pretrained_opts.context", f"{problem}; lower it")
        return dataclasses.replace(architecture, max_length=context)

    def _check_same_context(self) -> None:
        stored = self.architecture.max_length
        if self._options.context not in (None, stored):
            fix = "keep that, or set `model` to a new folder"
            raise ConfigError(
                "pretrained_opts.context", f"was {stored:,} when the run began; {fix}"
            )

    @functools.cached_property
    def _files(self) -> ModelFiles:
        return ModelFiles(self.name, self.commit or self._options.revision)

    @functools.cached_property
    def _config(self) -> ModelConfig:
        return ModelConfig(self._files)

    @functools.cached_property
    def tokenizer(self) -> PretrainedTokenizer:
        default_class = find_family(self._config).tokenizer_class
        return open_tokenizer(TokenizerFiles(self._files, default_class))

    @functools.cached_property
    def sentences(self) -> SentenceSettings:
        return dataclasses.replace(read_sentence_settings(self._files), **self._options.prompts())

    def __str__(self) -> str:
        if self.commit:
            return f"{self.name} at commit {self.commit}"
        return self.name

    def record(self) -> dict[str, Any]:
        """Returns what a run stores about the model, as JSON data."""
        return {
            "name": self.name,
            "revision": self._options.revision,
            "commit": self.commit,
            "prompts": self._options.prompts(),
            "architecture": dataclasses.asdict(self.architecture),
        }

    def check_fields(self, fields: Mapping[str, Field]) -> None:
        """Refuses data that the model cannot learn from, such as running text for an encoder."""
        self.family.check_fields(self.name, fields)
        for name in self._options.prompts():
            if not self.family.takes_prompt(name, fields):
                problem = "is only for models that read a text whole, such as classifiers"
                raise ConfigError(f"pretrained_opts.{name}", f"{problem}; remove it")

    def network(self, config_entries: Entries, fields: Mapping[str, Field]) -> Entries:
        """Joins its layers with the config's. An entry of the same name and class adds options."""
        if self.as_it_is:  # It cuts long texts, as its makers' library does.
            fields = {key: field for key, field in fields.items() if key != "offsets"}
        entries = self.family.entries(fields, Tuning(self._options, self.architecture))
        for name, entry in config_entries.items():
            entries[name] = _joined(entries.get(name), entry)
            if self.architecture.sigmoid and _is_head(entry):
                entries[name] = {"activation": "sigmoid", **entries[name]}
        if any("offsets" in entry for entry in entries.values()):
            return {name: _for_every_window(entry) for name, entry in entries.items()}
        return entries

    def vocabularies(self, kind: str | None) -> Vocabularies:
        """Returns its pieces as "data", and its `head_labels` as "classes" if it has any."""
        labels = self.head_labels(kind)
        if labels is None:
            return {"data": self._pieces}
        return {"data": self._pieces, "classes": labels}

    def head_labels(self, kind: str | None) -> Vocabulary | None:
        """Returns what its head predicts, if that head is of the data's `kind`, such as "tags"."""
        if not self.architecture.labels or self.architecture.head != kind:
            return None
        if kind == "number":
            return NumberScale(mean=0, spread=1)  # The head's output is taken as it is.
        return LabelVocabulary(self.architecture.labels)

    @functools.cached_property
    def _pieces(self) -> Vocabulary:
        usage = self.family.tokenizer_usage(self.tokenizer, self.sentences)
        rows = self.architecture.symbols
        return self.tokenizer.vocabulary(rows, usage, self._options.spare_embeddings)

    def framing(self) -> Framing:
        """Returns the ids that go around a text, and the length that it is cut to."""
        return self.family.framing(self.tokenizer, self.sentences)

    def chat_format(self) -> ChatFormat:
        """Returns how a language model is asked, and how it ends a text."""
        if not isinstance(self.family, LanguageModel):
            return ChatFormat()
        return read_chat_format(self.tokenizer, self._pieces)

    def check_head(self, kind: str) -> None:
        """Refuses to take the model as it is, if its head is not of the data's `kind`."""
        head = self.architecture.head
        if head in (None, kind):
            return
        if kind == "tags":
            fix = "use configs/classify_pretrained.py"
        elif head == "tags":
            fix = "use configs/tagger_pretrained.py"
        else:
            fix = f"set train.labels={head}"
        raise ConfigError("pretrained", f"has a head of the kind {head!r}; {fix}")

    @property
    def head_input(self) -> str:
        """The name of the layer that its head reads."""
        return "words" if self.architecture.head == "tags" else "pooled"

    def weights(self) -> Iterator[tuple[str, np.ndarray]]:
        """Returns the weights one by one, under names such as "embed/W" and "head/b"."""
        return with_full_names(self.family.weights(self.tensors()))

    def tensors(self) -> Tensors:
        return Tensors(self._files, self.family.weight_prefix)

    def reopened(self) -> "Pretrained":
        """Returns the same model as its files describe it, whatever a run has recorded."""
        options = {"revision": self.commit, "spare_embeddings": self._options.spare_embeddings}
        return Pretrained(self.name, options, {}, as_it_is=True)

    def sentence_files(self) -> dict[str, Path]:
        """Returns the settings of Sentence Transformers, by their names in the model's folder."""
        files = ModelFiles(self.name, self.commit)
        read_sentence_settings(files)
        return {name: path for name, path in files.found.items() if name != "config.json"}

    def setting_files(self) -> dict[str, Path]:
        """Likewise returns the other files that tfseq reads, apart from the weights."""
        self.vocabularies(None)  # These calls read the files.
        if not isinstance(self.family, Encoder):
            self._files.find("generation_config.json")
        self.chat_format()
        names = self._files.found.keys() - self.sentence_files().keys()
        return {name: self._files.found[name] for name in names if ".safetensors" not in name}


def _for_every_window(entry: dict[str, Any]) -> dict[str, Any]:
    """A text's first piece sees only its own window. So a layer that takes it gets that of each."""
    if entry.get("class") == "reduce" and entry.get("mode") == "first":
        return entry | {"class": "window_pool", "offsets": "data:offsets"}
    return entry


def _joined(own: dict[str, Any] | None, entry: dict[str, Any]) -> dict[str, Any]:
    """Adds a config's entry to the model's own of that name and class, and so for a unit's."""
    if own is None or entry.get("class") not in (None, own["class"]):
        return entry
    joined = own | entry
    if isinstance(own.get("unit"), dict) and isinstance(entry.get("unit"), dict):
        unit = own["unit"]
        joined["unit"] = unit | {key: _joined(unit.get(key), x) for key, x in entry["unit"].items()}
    return joined


def _is_head(entry: Mapping[str, Any]) -> bool:
    """Says whether an entry of the network is one that takes the weights of a head for texts."""
    source = entry.get("from")
    if source and isinstance(source, list):
        source = source[0]
    return "loss" in entry and source == "pooled"
