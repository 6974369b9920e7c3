"""What the rest of tfseq asks of a data source."""

import dataclasses
import os
from collections.abc import Mapping
from typing import Any, ClassVar

from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.errors import ConfigError
from tfseq.options import check_options
from tfseq.registry import Registry
from tfseq.vocab.base import Vocabulary

SOURCES: Registry["Source"] = Registry("data class", "tfseq.sources")


class Source:
    """A kind of corpus. Subclasses are dataclasses whose fields are the options.

    Attributes:
        task: The name of the task that this data trains.
        time_axes: Data key -> the key whose time axis it shares, or None for one id per row.
        spelled_keys: The data keys that give each step's bytes, not one id.
        path_options: The options that name files; a dot reaches into a dict.
        inherited_options: Those that other data sets take from `train`, unless they set them.
    """

    task: ClassVar[str]
    time_axes: ClassVar[dict[str, str | None]]
    spelled_keys: ClassVar[tuple[str, ...]] = ()
    path_options: ClassVar[tuple[str, ...]] = ("path",)
    inherited_options: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def complete(cls, datasets: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """Returns the options of all data sets, with all that follows from `train` added."""
        given = {k: v for k, v in datasets["train"].items() if k in cls.inherited_options}
        return {key: {**given, **options} for key, options in datasets.items()}

    def splits_sequences(self) -> bool:
        """Whether one sequence can span batches, so that every layer must carry its state."""
        return False

    def check(self, batching: Batching, carries_state: bool) -> None:
        """Raises ConfigError for settings that cannot work, before any data is read."""

    def refuse_outside_training(self, batching: Batching, *options: str) -> None:
        """Raises ConfigError if another data set has options that shape the vocabulary."""
        for name in options:
            if not batching.training and getattr(self, name) is not None:
                problem = "comes from the training data; set it in train"
                raise ConfigError(f"{batching.key}.{name}", problem)

    def vocabularies(self, cache: Cache, given: Mapping[str, Vocabulary]) -> dict[str, Vocabulary]:
        """Returns each data key's vocabulary: that of `given` if it can serve, or a new one."""
        raise NotImplementedError

    def open(
        self, vocabularies: dict[str, Vocabulary], batching: Batching, cache: Cache
    ) -> Dataset:
        """Encodes the corpus, unless it is cached, and lays it out in batches."""
        raise NotImplementedError

    def with_file(self, path: str) -> "Source":
        """Returns a source that reads all of `path` in the way that this one reads its own."""
        return dataclasses.replace(self, path=path)  # type: ignore[type-var]


def resolve_source(options: dict[str, Any], key: str) -> dict[str, Any]:
    """Checks a data dict, and returns it with absolute paths."""
    cls = SOURCES.get(options.get("class"), f"{key}.class")
    checked = check_options(cls, {k: v for k, v in options.items() if k != "class"}, key)
    for option in cls.path_options:
        parent, _, name = option.rpartition(".")
        holder = (checked.get(parent) or {}) if parent else checked
        if holder.get(name) == "":
            raise ConfigError(f"{key}.{option}", "is empty; give a path")
        if isinstance(holder.get(name), str):
            holder[name] = os.path.abspath(os.path.expanduser(holder[name]))
    return {"class": options["class"], **checked}


def make_source(options: dict[str, Any]) -> Source:
    """Makes the source that a result of `resolve_source` describes."""
    arguments = dict(options)
    return SOURCES.get(arguments.pop("class"), "class")(**arguments)
