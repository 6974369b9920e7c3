"""A pretrained model, as an experiment uses it."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import check_options
from tfseq.core.structs import Field
from tfseq.formats.files import absolute
from tfseq.preprocess.framing import Framing
from tfseq.pretrained.architecture import Architecture, Entries, PretrainedOptions
from tfseq.pretrained.config import read_architecture, read_family
from tfseq.pretrained.files import ModelFiles
from tfseq.pretrained.sentences import SentenceSettings, read_sentence_settings
from tfseq.pretrained.tokenizers import TokenizerFiles
from tfseq.pretrained.weights import Tensors, Weights, layer_weights
from tfseq.vocab.base import Vocabularies, Vocabulary
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import NumberScale


class Pretrained:
    """With the `record` of a run that has begun, only `weights` and `vocabularies` read files.

    `as_it_is` says that the run keeps the model's weights: it neither trains nor loads others.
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
        self.name = absolute(name) if os.path.isdir(os.path.expanduser(name)) else name
        if not record:
            self.commit = self._files.commit
            self.architecture = read_architecture(self._files, self._tokenizer, self._sentences)
            if not as_it_is:  # Fine-tuning fits the raw output, to labels of any range.
                self.architecture = dataclasses.replace(self.architecture, sigmoid=False)
            return
        before = record["name"], record["revision"]
        if before[0] not in (name, absolute(name)) or before[1] != self._options.revision:
            problem = f"the run began from {show('@'.join(filter(None, before)), 200)}"
            raise ConfigError("pretrained", f"{problem}; name that, or set `model` to a new folder")
        self.name, self.commit = record["name"], record["commit"]
        self.architecture = Architecture(**record["architecture"])
        self._pinned = self.commit

    _pinned: str | None = None

    @functools.cached_property
    def _files(self) -> ModelFiles:
        return ModelFiles(self.name, self._pinned or self._options.revision)

    @functools.cached_property
    def _tokenizer(self) -> TokenizerFiles:
        return TokenizerFiles(self._files, read_family(self._files))

    @functools.cached_property
    def _sentences(self) -> SentenceSettings:
        return read_sentence_settings(self._files)

    def __str__(self) -> str:
        return f"{self.name} at commit {self.commit}" if self.commit else self.name

    def record(self) -> dict[str, Any]:
        origin = dict(name=self.name, revision=self._options.revision, commit=self.commit)
        return {**origin, "architecture": dataclasses.asdict(self.architecture)}

    def check_fields(self, fields: Mapping[str, Field]) -> None:
        """Refuses an encoder for the data of a language model, and the other way round."""
        predicts_text = fields["classes"].time == fields["data"].time
        if self.architecture.causal and not predicts_text:
            raise ConfigError("pretrained", f"{self.name} is a language model; use configs/gpt2.py")
        if predicts_text and not self.architecture.causal:
            raise ConfigError("pretrained", f"{self.name} is an encoder; use a GPT-2 model")

    def network(self, own: Entries, fields: Mapping[str, Field]) -> Entries:
        """Joins its layers with the config's. An entry of the same name and class adds options."""
        found = self.architecture.entries(fields, self._options)
        for name, entry in own.items():
            adds = name in found and entry.get("class") in (None, found[name]["class"])
            found[name] = found[name] | entry if adds else entry
            if self.architecture.sigmoid and _is_head(entry):
                found[name] = {"activation": "sigmoid", **found[name]}
        return found

    def vocabularies(self, kind: str | None) -> Vocabularies:
        """Returns its pieces as "data", and its `head_labels` as "classes" if it has any."""
        labels = self.head_labels(kind)
        if labels is None:
            return {"data": self._pieces}
        return {"data": self._pieces, "classes": labels}

    def head_labels(self, kind: str | None) -> Vocabulary | None:
        """Returns what its head predicts, if that head is of the data's `kind`."""
        if not self.architecture.labels or self.architecture.head != kind:
            return None
        if kind == "number":
            return NumberScale(0, 1)
        return LabelVocabulary(self.architecture.labels)

    @functools.cached_property
    def _pieces(self) -> Vocabulary:
        spare = self._options.spare_embeddings
        return self._tokenizer.vocabulary(self.architecture, self._sentences, spare)

    def framing(self) -> Framing:
        return self._tokenizer.framing(self.architecture, self._sentences)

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

    def weights(self) -> Weights:
        return layer_weights(Tensors(self._files), self.architecture)


def _is_head(entry: Mapping[str, Any]) -> bool:
    """Says whether an entry of the network is one that takes the weights of a head for texts."""
    sources = entry.get("from")
    first_source = sources[0] if sources and isinstance(sources, list) else sources
    return "loss" in entry and first_source == "pooled"
