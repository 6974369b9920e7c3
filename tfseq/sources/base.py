"""What the rest of tfseq asks of a data source.

A source is the class that a data dict of a config names, and the dict's other keys are its options.
It joins three parts:

1. A reader (formats/) turns its files into examples, which the source keeps in the cache.
2. A preprocessor (preprocess/) turns examples into ids. `fit` makes it from the training data.
3. A batcher (data/) lays those ids out in batches. `open` returns it, as a Dataset.

The cache (data/cache.py) keeps each result as an *entry*, which has `arrays`, JSON `facts` and a
`digest` of its content. It is found by its files and its *recipe*, which lists all else that it
depends on. An example's *fingerprint* is a hash that its copies share.
"""

import contextlib
import dataclasses
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from typing_extensions import Self

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.options import check_options, parameters
from tfseq.core.registry import Registry
from tfseq.core.structs import Cut, Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.formats.files import find_files
from tfseq.formats.objects import objects_as_json
from tfseq.preprocess.base import Preprocessor
from tfseq.preprocess.chat_format import ChatFormat
from tfseq.preprocess.framing import Framing
from tfseq.preprocess.running_text import RunningText
from tfseq.vocab.base import Vocabularies, Vocabulary

SOURCES: Registry["Source"] = Registry("data class", "tfseq.sources", "tfseq.returnn.datasets")
register_source = SOURCES.register

DataDict = dict[str, Any]  # The "class" of a source, and its options.
DataDicts = dict[str, DataDict]  # By data key: "train", "dev" and so on.


@dataclasses.dataclass(frozen=True)
class OptionRoles:
    """Sorts the options of a source by how far they reach.

    Attributes:
        inherited: Other data sets take these from `train`, unless they set their own.
        file_format: They take these too, but only if their files are of the same type.
        training: These shape the vocabulary, and only `train` may set them.
        shaping: These shape the vocabulary too, but every data set has them, with train's values.
        update: These are the same in every data set, but affect only the updates of training.
        reading: Prediction reads its input by these. Each is a field of InputFormat.
        location: These say where the examples are. A dev without them is held out from `train`.
        own_in_dev: A dev that is held out may set these for itself.
        limits: These cut one data set short. Other data that is read like it is read whole.
    """

    inherited: tuple[str, ...] = ()
    file_format: tuple[str, ...] = ()
    training: tuple[str, ...] = ()
    shaping: tuple[str, ...] = ()
    update: tuple[str, ...] = ()
    reading: tuple[str, ...] = ()
    location: tuple[str, ...] = ("path",)
    own_in_dev: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Start:
    """What a preprocessor takes over from a pretrained model, or from the run that `load` names.

    Attributes:
        vocabularies: By data key, those to use in place of new ones, wherever they can serve.
        framing: That of the pretrained model, if there is one.
        chat: That of a pretrained language model.
        preprocessor: That of the loaded run, if there is one.
        language_model: The vocabulary of the run that the setting `language_model` names.
    """

    vocabularies: Vocabularies = dataclasses.field(default_factory=dict)
    framing: Framing | None = None
    chat: ChatFormat = dataclasses.field(default_factory=ChatFormat)
    preprocessor: Preprocessor | None = None
    language_model: Vocabulary | None = None

    def pretrained_framing(self) -> Framing:
        if self.framing is None:
            raise ConfigError("pretrained", "is missing, and `pieces` needs it; name a model")
        return self.framing

    def pretrained_text(self) -> RunningText:
        """Returns the preprocessor of a pretrained language model."""
        framing = self.pretrained_framing()
        return RunningText(
            vocabularies=dict.fromkeys(["data", "classes"], self.vocabularies["data"]),
            window=framing.max_length,
            framed=bool(framing.before),
            chat=self.chat,
        )


class Source:
    """A kind of data. Users derive from ExampleSource, which implements most of this.

    Attributes:
        task: The name of the task that this data trains.
        units: For each data key with a vocabulary, the units that can read it, such as "word".
        head: The kind of a pretrained head that can predict this data, if there is one.
        options: The options as they were given, whatever the constructor has done with them.
        path_options: The options that name files. A dot reaches into a dict.
        option_roles: Which options other data sets and prediction follow.
        object_keys: The names of the columns, when Python objects are given as a tuple of them.
        limits_dev: Whether `max_seq_length` applies to `dev` too, as in RETURNN.
    """

    task: str
    units: Mapping[str, tuple[str, ...]] = {}
    head: str | None = None
    options: dict[str, Any]
    path_options: ClassVar[tuple[str, ...]] = ("path",)
    option_roles: ClassVar[OptionRoles] = OptionRoles()
    object_keys: ClassVar[tuple[str, ...]] = ()
    limits_dev: ClassVar[bool] = False

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        source = super().__new__(cls)
        object.__setattr__(source, "options", options)  # A user's class may be a frozen dataclass.
        return source

    # From files to batches.

    def fields(self) -> dict[str, Field]:
        """Describes each data key, without reading any data."""
        raise NotImplementedError(f"{type(self).__name__} must define fields()")

    def cuts(self) -> dict[str, Cut]:
        """Returns how each time axis is cut, if a row is not a whole example."""
        return {}

    def check(self, batching: Batching, carries_state: bool) -> None:
        """Raises ConfigError for settings that cannot work, before any data is read."""
        check_whole_examples(batching, carries_state)

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        """Reads the training data, and returns the preprocessor with its vocabularies."""
        raise NotImplementedError

    def configure(self, preprocessor: Preprocessor) -> Preprocessor:
        """Returns a preprocessor with those of the options that may change after training."""
        reading = {name: getattr(self, name) for name in self.option_roles.reading}
        return preprocessor.with_format(**reading)

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        """Encodes the data, unless that is cached, and lays it out in batches."""
        raise NotImplementedError

    def adopt_fields(self, fields: dict[str, Field]) -> None:
        """Takes the fields of the run or of `train`. Only a source that infers fields needs it."""

    def follow_loaded(self, fields: dict[str, Field]) -> None:
        """Takes the fields of the run of the same task that `load` names, as a default."""

    @property
    def uses_pretrained(self) -> bool:
        """Whether a pretrained model's tokenizer encodes it."""
        return False

    @property
    def has_data(self) -> bool:
        """It is False if the run only takes a pretrained model as it is."""
        return True

    def named_files(self) -> Iterator[Path]:
        """Yields the files that its options name. Those that are missing are left to its reader."""
        for patterns in self.paths_in(self.options).values():
            for pattern in patterns:
                with contextlib.suppress(DataError, OSError):
                    yield from find_files(pattern)

    # From the data dicts of a config to sources. sources/data_dicts.py calls these.

    @classmethod
    def paths_in(cls, options: Mapping[str, Any]) -> dict[str, list[str]]:
        """Returns the paths or patterns of each of `path_options` that is set."""
        paths = {}
        for option in cls.path_options:
            value: Any = options
            for name in option.split("."):
                value = value.get(name) if isinstance(value, Mapping) else None
            if isinstance(value, list | tuple) and value:
                paths[option] = [str(pattern) for pattern in value]
            elif value:
                paths[option] = [str(value)]
        return paths

    @classmethod
    def built_in_options(cls) -> set[str]:
        """Returns the names of the options that tfseq defines, as opposed to a user's class."""
        return set(parameters(cls))

    @classmethod
    def check_arguments(cls, options: dict[str, Any], key: str) -> dict[str, Any]:
        """Returns the checked options of the data set `key`, or raises ConfigError."""
        return check_options(cls, options, key)

    @classmethod
    def from_arguments(cls, arguments: dict[str, Any]) -> Self:
        return cls(**arguments)

    @classmethod
    def complete(cls, dicts: DataDicts) -> DataDicts:
        """Returns all the data dicts of a config, with what follows from `train` added."""
        train = dicts["train"]
        completed = {}
        for key, options in dicts.items():
            names = {
                *cls.option_roles.inherited,
                *cls.option_roles.shaping,
                *cls.option_roles.update,
            }
            if options.get("path") and _is_same_type(options["path"], train.get("path")):
                names.update(cls.option_roles.file_format)
            names &= parameters(SOURCES.get(options["class"], f"{key}.class")).keys()
            inherited = {name: value for name, value in train.items() if name in names}
            completed[key] = inherited | options
            if options["class"] == train["class"]:
                cls._check_as_in_train(key, completed[key], train)
        return completed

    @classmethod
    def _check_as_in_train(cls, key: str, options: DataDict, train: DataDict) -> None:
        for name in (*cls.option_roles.shaping, *cls.option_roles.update):
            default = getattr(cls, name)
            if options.get(name, default) != train.get(name, default):
                raise ConfigError(f"{key}.{name}", "differs from train's; set it only there")

    # Other data that is read in the same way.

    @classmethod
    def without_limits(cls, options: DataDict) -> DataDict:
        """Returns a data dict without the options that cut its data short."""
        limits = cls.option_roles.limits
        return {name: value for name, value in options.items() if name not in limits}

    def with_file(self, path: str) -> "Source":
        """Returns a source that reads all of `path` in the way that this one reads its own."""
        location = self.options_for_file(path)
        if not location.keys() <= parameters(type(self)).keys():
            raise ConfigError(type(self).__name__, "has no `path` option, so name a data key")
        left_out = {"strict"}  # A new file gets the full checks, even if this one's only warn.
        if not _is_same_type(path, self.options.get("path")):
            left_out.update(self.option_roles.file_format)
        options = {name: value for name, value in self.options.items() if name not in left_out}
        return type(self)(**self.without_limits(options) | location)

    def options_for_file(self, path: str) -> dict[str, Any]:
        """Returns the options that make it read the whole of `path`, and nothing else."""
        return {"path": path}

    def with_held_out(self, dev: "Source") -> "Source | None":
        """Returns a source of its own examples and `dev`'s, if those were held out from them."""
        raise ConfigError("refit", f"does not apply to {type(self).__name__}; remove it")

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        """Yields the content of the file that stands for Python objects."""
        return objects_as_json(objects, self.object_keys, place)

    def object_options(self, options: DataDict, path: str) -> DataDict:
        """Turns its data dict into one that reads the file with its `object_lines`."""
        detected = dict.fromkeys(self.option_roles.file_format)  # None has each detected anew.
        return {**options, **detected, "path": path, "encoding": "utf-8"}


def check_whole_examples(batching: Batching, carries_state: bool) -> None:
    """Refuses the settings that do not go with batches of separate examples."""
    if carries_state:
        problem = "a layer has initial_state='keep_over_epoch', but these examples are separate"
        raise ConfigError("network", f"{problem}; remove that option")
    batching.rows(1)  # This refuses a batch without a limit.
    if batching.training and batching.order not in ("default", "random"):
        problem = f"{batching.order!r} is not supported; use 'default' or 'random'"
        raise ConfigError("batching", problem)


def _is_same_type(path: object, other: object) -> bool:
    return _file_type(path) == _file_type(other)


def _file_type(path: object) -> str:
    uncompressed = re.sub(r"(?i)\.(gz|bz2|xz|zip)$", "", str(path))
    return Path(uncompressed).suffix.lower()
