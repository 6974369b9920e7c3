"""A pretrained model, as an experiment uses it."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any

from tfseq.errors import ConfigError, show
from tfseq.formats.files import absolute
from tfseq.options import check_options
from tfseq.pretrained.architecture import (
    Architecture,
    Entries,
    PretrainedOptions,
    read_architecture,
)
from tfseq.pretrained.files import ModelFiles
from tfseq.pretrained.tokenizers import read_vocabulary
from tfseq.pretrained.weights import Tensors, Weights, layer_weights
from tfseq.structs import Field
from tfseq.vocab.base import Vocabularies
from tfseq.vocab.closed import LabelVocabulary
from tfseq.vocab.numbers import NumberScale


class Pretrained:
    """With the `record` of a run that has begun, only `weights` and `vocabularies` read files."""

    def __init__(self, name: str, options: Mapping[str, Any], record: Mapping[str, Any]) -> None:
        checked = check_options(PretrainedOptions, options, "pretrained_opts")
        self._options = PretrainedOptions(**checked)
        self.name = absolute(name) if os.path.isdir(os.path.expanduser(name)) else name
        if not record:
            self.commit, self.architecture = self._files.commit, read_architecture(self._files)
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

    def __str__(self) -> str:
        return f"{self.name} at commit {self.commit}" if self.commit else self.name

    def record(self) -> dict[str, Any]:
        origin = dict(name=self.name, revision=self._options.revision, commit=self.commit)
        return {**origin, "architecture": dataclasses.asdict(self.architecture)}

    def network(self, own: Entries, fields: Mapping[str, Field]) -> Entries:
        """Joins its layers with the config's. An entry of the same name and class adds options."""
        predicts_text = fields["classes"].time == fields["data"].time
        if predicts_text != self.architecture.causal:
            fix = "configs/gpt2.py" if self.architecture.causal else "a GPT-2 model"
            kind = "a language model" if self.architecture.causal else "an encoder"
            raise ConfigError("pretrained", f"{self.name} is {kind}; use {fix}")
        found = self.architecture.entries(fields, self._options)
        for name, entry in own.items():
            adds = name in found and entry.get("class") in (None, found[name]["class"])
            found[name] = found[name] | entry if adds else entry
        return found

    def vocabularies(self, kind: str | None) -> Vocabularies:
        """Has the labels of its head as "classes", if that is of the data's `kind`."""
        model = self.architecture
        found = {"data": read_vocabulary(self._files, model)}
        if model.labels and model.head == kind:
            found["classes"] = (
                NumberScale(0, 1) if kind == "number" else LabelVocabulary(model.labels)
            )
        return found

    def weights(self) -> Weights:
        return layer_weights(Tensors(self._files), self.architecture)
