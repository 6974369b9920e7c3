"""Lets Python objects stand in for files: they are written to the cache, and read as a file is."""

import contextlib
import dataclasses
import filecmp
import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tfseq.config.loader import make_settings
from tfseq.config.settings import Settings
from tfseq.core.atomic import PARTIAL
from tfseq.core.errors import ConfigError, DataError, Line, UserError, show, unknown
from tfseq.core.registry import own_classes
from tfseq.data.cache import Cache
from tfseq.sources.base import DataDict, Source
from tfseq.sources.data_dicts import make_source, resolve_source, source_class


class Objects:
    """The files for one call of the API. While it is open, errors name the objects, not the files.

    A file is named by its content, so the same objects resume a run, and others are refused.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._cache = Cache(settings.cache_dir)
        self._names: dict[str, str] = {}  # By a file's path, what messages call its objects.

    def __enter__(self) -> "Objects":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UserError):
            self._rename_place(error)
        if error is None:
            for path in self._names:
                _remove_earlier_files(Path(path))

    def replacing(self, data: Mapping[str, Any]) -> Settings:
        """Returns the settings with objects in place of files, for `data` such as {"train": ...}.

        The value None drops that data set.
        """
        if not isinstance(data, Mapping):
            raise ConfigError("data", f"expected a dict such as {{'train': ...}}, got {show(data)}")
        settings = self._settings
        dicts = settings.datasets()
        train = dicts["train"]
        known_keys = {*dicts, "dev", "test"}
        for key in data:
            if key not in known_keys:
                raise ConfigError("data", unknown("data key", key, known_keys))

        for key, objects in data.items():
            if objects is None:
                dicts.pop(key, None)
                continue
            with own_classes(settings.own_classes):
                source, options = _source_of_key(key, dicts.get(key), train)
            path = self._write(source, objects, key, f"data[{key!r}]")
            dicts[key] = source.object_options(options, path)
            if key != "train":
                continue
            # Data sets that are other parts of the training file follow it.
            for other_key, other in dicts.items():
                is_part = other.get("subset") and other.get("path") == train.get("path")
                if is_part and other_key not in data:
                    dicts[other_key] = source.object_options(other, path)

        values = settings.values()
        further = {key: dicts.pop(key) for key in settings.eval_datasets or () if key in dicts}
        values["eval_datasets"] = further or None
        for key in ("train", "dev", "test", "eval"):
            values[key] = dicts.get(key)
        replaced = make_settings(values, classes=settings.own_classes)
        return dataclasses.replace(replaced, overrides=settings.overrides)

    def source_like(self, source: Source, objects: Any) -> Source:
        """Returns a source that reads all of `objects` in the way that `source` reads its data."""
        path = self._write(source, objects, "evaluated", "data")
        class_name = (self._settings.dev or self._settings.train)["class"]
        options = source.object_options({"class": class_name, **source.options}, path)
        options = source.without_limits(options)
        options.pop("strict", None)
        if options.get("subset"):
            options["subset"] = None
        with own_classes(self._settings.own_classes):
            return make_source(resolve_source(options, "train"), "train")

    def _write(self, source: Source, objects: Any, key: str, name: str) -> str:
        """Returns the path of a file with `objects`. Messages call them `name`."""
        names_a_file = isinstance(objects, str) and os.path.exists(objects)
        if names_a_file or isinstance(objects, os.PathLike):
            raise DataError(name, f"is the path {show(objects)}; give files in the config's `path`")
        with _cache_errors(self._cache.folder):
            folder = self._cache.objects_folder(self._settings.model) / key
            folder.mkdir(exist_ok=True)
        digest = hashlib.sha256()
        with _cache_errors(folder), tempfile.NamedTemporaryFile(dir=folder, suffix=PARTIAL) as file:
            for line in source.object_lines(objects, name):
                file.write(line)
                digest.update(line)
            if not file.tell():
                raise DataError(name, "is empty; give at least one example")
            file.flush()
            path = folder / f"{digest.hexdigest()[:16]}.data"
            # A file that is already right keeps its time stamp, and so its entries in the cache.
            if not path.exists() or not filecmp.cmp(file.name, path, shallow=False):
                path.unlink(missing_ok=True)
                path.hardlink_to(file.name)
        self._names[str(path)] = name
        return str(path)

    def _rename_place(self, error: UserError) -> None:
        """Makes an error in one of the files name the objects instead.

        Line n of a file is the object with the index n - 1.
        """
        place = error.place
        if isinstance(place, Line) and str(place.path) in self._names:
            error.place = f"{self._names[str(place.path)]}[{place.number - 1}]"
        elif str(place) in self._names:
            error.place = self._names[str(place)]


def _source_of_key(key: str, options: DataDict | None, train: DataDict) -> tuple[Source, DataDict]:
    """Returns the source of the data set `key`, and its options.

    A data set without `options` gets those of `train`, less the ones that only `train` may set.
    """
    roles = source_class(train, "train").option_roles
    if not options:
        left_out = (*roles.training, *roles.limits)
        options = {name: value for name, value in train.items() if name not in left_out}
    passed_on = (*roles.inherited, *roles.shaping, *roles.update)
    inherited = {name: value for name, value in train.items() if name in passed_on}
    return make_source(resolve_source(inherited | options, key), key), options


def _remove_earlier_files(path: Path) -> None:
    """Removes the files that earlier calls wrote beside `path`, for the same run and data set."""
    for other in path.parent.iterdir():
        if other != path and other.suffix != PARTIAL:
            other.unlink(missing_ok=True)


@contextlib.contextmanager
def _cache_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot write to {folder}: {error.strerror}; choose another folder"
        raise ConfigError("cache_dir", problem) from None
