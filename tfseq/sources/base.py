"""What the rest of tfseq asks of a data source."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar, NoReturn

from typing_extensions import Self

from tfseq.core.errors import ConfigError, UnknownClass, errors_at
from tfseq.core.options import check_options, parameters
from tfseq.core.registry import Registry
from tfseq.core.structs import Cut, Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.checks import Checks
from tfseq.formats.files import absolute
from tfseq.formats.objects import objects_as_json
from tfseq.vocab.base import Vocabularies

SOURCES: Registry["Source"] = Registry("data class", "tfseq.sources", "tfseq.returnn.datasets")
register_source = SOURCES.register

Datasets = dict[str, dict[str, Any]]  # The options of each, by data key.
_ANY_TYPE = ("encoding", "allow")

# The rules by which text is read. A run keeps those that it began with: the first edition has
# no normalisation, refuses nothing that `Checks` finds, and shares no `shared_options`. The third
# holds out by content and for every task, and refuses more. Its tokenizers are the second's.
EDITION = 3
_LAST_TOKENIZER_EDITION = 2


class Source:
    """A kind of data. Users derive from ExampleSource, which implements most of this."""

    task: ClassVar[str]  # The name of the task that this data trains.
    units: ClassVar[dict[str, tuple[str, ...]]] = {}  # Of the vocabularies that can read a key.
    path_options: ClassVar[tuple[str, ...]] = ("path",)  # A dot reaches into a dict.
    inherited_options: ClassVar[tuple[str, ...]] = ()  # Other data sets take them from `train`.
    shared_options: ClassVar[tuple[str, ...]] = ()  # Those too, if their files are of one type.
    training_options: ClassVar[tuple[str, ...]] = ()  # They shape the vocabulary, in `train`.
    shaping_options: ClassVar[tuple[str, ...]] = ()  # They shape it too, but all data has them.
    update_options: ClassVar[tuple[str, ...]] = ()  # Only the updates of training follow them.
    reading_options: ClassVar[tuple[str, ...]] = ()  # Prediction reads its input by them.
    object_keys: ClassVar[tuple[str, ...]] = ()  # The names for a tuple of Python columns.
    needs_pretrained: ClassVar[bool] = False  # It is encoded by a pretrained model's vocabulary.
    limits_dev: ClassVar[bool] = False  # `max_seq_length` applies to `dev` too.
    holds_out: ClassVar[bool] = False  # A `dev` of this class may leave its options to `train`.

    head: str | None = None  # The kind of a pretrained head that can predict it.
    edition = EDITION
    options: dict[str, Any]  # As they were given, whatever the constructor does with them.

    def __new__(cls, *_: Any, **options: Any) -> Self:
        vars(made := super().__new__(cls))["options"] = options
        return made

    @classmethod
    def complete(cls, datasets: Datasets, edition: int) -> Datasets:
        """Returns the options of all data sets, with all that follows from `train` added."""
        train, found = datasets["train"], {}
        for key, own in datasets.items():
            alike = own.get("path") and _file_type(own["path"]) == _file_type(train.get("path"))
            shared = [x for x in cls.shared_options if edition > 1 and (alike or x in _ANY_TYPE)]
            names = {*cls.inherited_options, *shared}
            names &= parameters(SOURCES.get(own["class"], f"{key}.class")).keys()
            found[key] = {name: train[name] for name in train if name in names} | own
        return found

    @classmethod
    def checked_arguments(cls, options: dict[str, Any], key: str) -> dict[str, Any]:
        """Takes a data dict without its class, and raises ConfigError for what is wrong in it."""
        return check_options(cls, options, key)

    @classmethod
    def with_arguments(cls, arguments: dict[str, Any]) -> Self:
        return cls(**arguments)

    @property
    def tokenizer_edition(self) -> int:
        return min(self.edition, _LAST_TOKENIZER_EDITION)

    @property
    def has_data(self) -> bool:
        return True

    def in_edition(self, edition: int) -> Self:
        vars(self)["edition"] = edition
        return self

    def adopt(self, fields: dict[str, Field]) -> Self:
        """Takes those of the run or of `train`, for a source whose fields follow from its files."""
        return self

    def checks(self, batching: Batching) -> Checks:
        path = getattr(self, "path", None) or getattr(self, "source", None)
        return Checks(batching.key, path, getattr(self, "allow", None), self.edition >= 3)

    def fields(self) -> dict[str, Field]:
        """Describes each data key, without reading any data."""
        raise NotImplementedError(f"{type(self).__name__} must define fields()")

    def cuts(self) -> dict[str, Cut]:
        """Returns how each time axis is cut, if a row is not a whole example."""
        return {}

    def reading(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.reading_options}

    def description(self) -> dict[str, Any]:
        """Returns the JSON data that a run keeps, for StoredSource."""
        fields = {key: dataclasses.asdict(field) for key, field in self.fields().items()}
        about = dict(task=self.task, fields=fields, cuts=self.cuts(), reading=self.reading())
        return {**about, "edition": self.edition}

    def check(self, batching: Batching, carries_state: bool) -> None:
        """Raises ConfigError for settings that cannot work, before any data is read.

        This is the check for batches of whole examples.
        """
        if carries_state:
            problem = "a layer has initial_state='keep_over_epoch', but these examples are separate"
            raise ConfigError("network", f"{problem}; remove that option")
        batching.rows(1)
        if batching.training and batching.order not in ("default", "random"):
            problem = f"{batching.order!r} is not supported; use 'default' or 'random'"
            raise ConfigError("batching", problem)

    def vocabularies(self, cache: Cache, given: Vocabularies) -> Vocabularies:
        """Returns those of `given` that can serve, which have the right units, and new ones."""
        raise NotImplementedError

    def open(self, vocabularies: Vocabularies, batching: Batching, cache: Cache) -> Dataset:
        """Encodes the data, unless it is cached, and lays it out in batches."""
        raise NotImplementedError

    def with_file(self, path: str) -> "Source":
        """Returns a source that reads all of `path` in the way that this one reads its own."""
        if not self.all_of(path).keys() <= parameters(type(self)).keys():
            raise ConfigError(type(self).__name__, "has no `path` option, so name a data key")
        alike = _file_type(path) == _file_type(self.options.get("path")) or self.edition == 1
        own = set() if alike else {*self.shared_options} - {*_ANY_TYPE}
        return type(self)(
            **{k: x for k, x in self.options.items() if k not in own} | self.all_of(path)
        )

    def all_of(self, path: str) -> dict[str, Any]:
        """Returns the options that make it read the whole of `path`, and nothing else."""
        return {"path": path}

    def with_held_out(self, dev: "Source") -> "Source | None":
        """Returns a source of its own examples and `dev`'s, if those were held out from them."""
        raise ConfigError("refit", f"does not apply to {type(self).__name__}; remove it")

    def object_options(self, options: dict[str, Any], path: str) -> dict[str, Any]:
        """Turns its data dict into one that reads a file with its `object_lines`."""
        plain = {k: None for k in self.shared_options if k not in _ANY_TYPE}
        return {**options, **plain, "path": path, "encoding": "utf-8"}

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        """Yields the content of the file that stands for Python objects."""
        return objects_as_json(objects, self.object_keys, place)


def _file_type(path: object) -> str:
    return Path(re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", str(path))).suffix.lower()


def resolve_source(options: dict[str, Any], key: str) -> dict[str, Any]:
    """Checks a data dict, and returns it with absolute paths."""
    cls = SOURCES.get(options.get("class"), f"{key}.class")
    arguments = {name: value for name, value in options.items() if name != "class"}
    if key == "dev" and cls.holds_out and not arguments:
        return dict(options)  # `complete` gives it the options of train.
    checked = cls.checked_arguments(arguments, key)
    for option in cls.path_options:
        parent, _, name = option.rpartition(".")
        holder = (checked.get(parent) or {}) if parent else checked
        if holder.get(name) == "":
            raise ConfigError(f"{key}.{option}", "is empty; give a path")
        if isinstance(given := holder.get(name), str | list):
            holder[name] = absolute(given) if isinstance(given, str) else [*map(absolute, given)]
    return {"class": options["class"], **checked}


def make_source(options: dict[str, Any], key: str, edition: int = EDITION) -> Source:
    """Makes the source that a result of `resolve_source` describes."""
    arguments = dict(options)
    cls = SOURCES.get(arguments.pop("class"), f"{key}.class")
    for name in cls.training_options:
        if key != "train" and arguments.get(name) is not None:
            raise ConfigError(f"{key}.{name}", "comes from the training data; set it in train")
    if not arguments:  # A dev that is not held out after all may lack what its class needs.
        cls.checked_arguments(arguments, key)
    with errors_at(key):
        return cls.with_arguments(arguments).in_edition(edition)


class StoredSource(Source):
    """Stands in for a class that only the config file defines. Reading data raises `error`."""

    def __init__(self, about: Mapping[str, Any], error: UnknownClass) -> None:
        self._about, self._error = about, error
        vars(self)["task"] = about["task"]

    def fields(self) -> dict[str, Field]:
        return {key: Field(**field) for key, field in self._about["fields"].items()}

    def cuts(self) -> dict[str, Cut]:
        return self._about["cuts"]

    def reading(self) -> dict[str, Any]:
        return self._about["reading"]

    def check(self, *_: Any, **__: Any) -> None:
        """Training has checked it."""

    with_held_out = check

    def open(self, *_: Any, **__: Any) -> NoReturn:
        raise self._error

    vocabularies = with_file = object_lines = open
