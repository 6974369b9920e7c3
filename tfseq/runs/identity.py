"""What a checkpoint's weights were trained with, and so what must agree for its run to resume."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfseq.config.changes import changes
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.preprocess.base import Preprocessor
from tfseq.runs import migrate
from tfseq.runs.directory import FORMAT_VERSION


@dataclasses.dataclass(frozen=True)
class Identity:
    """The facts about a run that each of its checkpoints stores, as JSON.

    Attributes:
        network: The network dict.
        optimizer: The name of the optimizer's class.
        weight_averaging: The class and the options of the rule, if there is one.
        vocabularies: The digest of each, by data key.
        data: The digest of each data set, by its key, such as "train".
        load: The weights that the run began from.
        arithmetic: Facts such as the device and the number of replicas. They may change, although
            the run then differs from an undisturbed one.
        probes: What the user's own classes computed from fixed inputs, by which an edit to them is
            noticed. See network/probe.py.
        format_version: That of the checkpoint, which says how the digests were formed.
    """

    network: dict[str, Any]
    optimizer: str
    weight_averaging: dict[str, Any] | None
    vocabularies: dict[str, str]
    data: dict[str, str]
    load: str | None
    arithmetic: dict[str, Any]
    probes: dict[str, Any] = dataclasses.field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    @classmethod
    def of_record(cls, record: Mapping[str, Any]) -> "Identity":
        return cls(**record["identity"], format_version=record["format_version"])

    def to_json(self) -> dict[str, Any]:
        fields = dataclasses.asdict(self)
        del fields["format_version"]  # The record has it.
        return fields

    def had_data(self, key: str, digest: str) -> bool:
        """Whether the data set `key` was the one that has this digest now."""
        if key not in self.data:
            return False
        if self.format_version == 1:
            return migrate.is_same_data(self.data[key], digest)
        return self.data[key] == digest

    def same_vocabularies(self, preprocessor: Preprocessor) -> set[str]:
        """Returns the data keys for which `preprocessor` has the vocabulary that was used."""
        if self.format_version == 1:
            digests = migrate.vocabulary_digests(preprocessor)
        else:
            digests = preprocessor.vocabulary_digests()
        return {key for key, digest in digests.items() if self.vocabularies.get(key) == digest}

    def check_resumable(self, now: "Identity", run: Path) -> None:
        """Raises a ConfigError that names the first difference that the run cannot follow."""
        refusal = f"so the run in {run} cannot resume. Undo the change, or set `model` to a new"
        refusal += " folder (and `load` to this one, to start from its weights)"
        for name in ("network", "optimizer", "weight_averaging"):
            change = next(changes(getattr(self, name), getattr(now, name), name), None)
            if change:
                raise ConfigError(change.key, f"{change}, {refusal}")
        if now.load and self.load is None:
            problem = f"has no effect, since the run in {run} has begun without it"
            raise ConfigError("load", f"{problem}; set `model` to a new folder")
        for key, digest in now.data.items():
            if key in self.data and not self.had_data(key, digest):
                raise ConfigError(key, f"the data has changed, or is read another way, {refusal}")
        for name, old in self.arithmetic.items():
            new = now.arithmetic.get(name, old)
            if new != old:
                change_text = f"{name}: was {old} and is now {new}"
                log.info("%s, so the run will not repeat bit for bit", change_text)
