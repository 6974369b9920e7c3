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
from tfseq.config.settings import Options, Settings
from tfseq.core.atomic import PARTIAL
from tfseq.core.errors import ConfigError, DataError, UserError, show, unknown
from tfseq.core.registry import own_classes
from tfseq.data.cache import Cache
from tfseq.sources.base import SOURCES, Source, make_source, resolve_source


class Objects:
    """The files for one call. While it is open, errors name the objects, not those files.

    A file is named by its content, so the same objects resume a run, and others are refused.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, self._names = settings, dict[Path, str]()
        self._cache = Cache(settings.cache_dir)

    def __enter__(self) -> "Objects":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        for path, name in self._names.items():
            if isinstance(error, UserError) and str(error.place).startswith(str(path)):
                line = str(error.place).removeprefix(str(path))[1:]
                error.place = f"{name}[{int(line) - 1}]" if line else name
            for other in path.parent.iterdir() if error is None else ():
                if other != path and other.suffix != PARTIAL:
                    other.unlink(missing_ok=True)

    def replacing(self, data: Mapping[str, Any]) -> Settings:
        """Returns the settings with `data` in place of those data keys' files. None drops a key."""
        settings, datasets = self._settings, self._settings.datasets()
        if not isinstance(data, Mapping):
            raise ConfigError("data", f"expected a dict such as {{'train': ...}}, got {show(data)}")
        train, known = datasets["train"], {*datasets, "dev", "test"}
        for key in data.keys() - known:
            raise ConfigError("data", unknown("data key", key, known))
        for key, objects in data.items():
            if objects is None:
                datasets.pop(key, None)
                continue
            with own_classes(settings.own_classes):
                source, options = _source(train, datasets.get(key), key)
            path = self.file(source, objects, key, f"data[{key!r}]")
            datasets[key] = source.object_options(options, path)
            # Data sets that are other parts of the training file follow it.
            for other, own in datasets.items() if key == "train" else ():
                if other not in data and own.get("subset") and own.get("path") == train.get("path"):
                    datasets[other] = source.object_options(own, path)
        extra = {key: datasets.pop(key) for key in settings.eval_datasets or () if key in datasets}
        splits = {key: datasets.get(key) for key in ("train", "dev", "test", "eval")}
        values = settings.values() | splits | {"eval_datasets": extra or None}
        replaced = make_settings(values, classes=settings.own_classes)
        return dataclasses.replace(replaced, overrides=settings.overrides)

    def source_like(self, source: Source, objects: Any) -> Source:
        """Returns one that reads all of `objects` in the way that `source` reads its own data."""
        path = self.file(source, objects, "evaluated", "data")
        name = next(x["class"] for x in (self._settings.dev, self._settings.train) if x)
        options = source.object_options({"class": name, **source.options}, path)
        options |= {"subset": None} if options.get("subset") else {}
        with own_classes(self._settings.own_classes):
            return make_source(resolve_source(options, "train"), "train", source.edition)

    def file(self, source: Source, objects: Any, key: str, name: str) -> str:
        """Returns the path of a file with `objects`. Messages call them `name`."""
        digest = hashlib.sha256()
        if isinstance(objects, os.PathLike) or (
            isinstance(objects, str) and os.path.exists(objects)
        ):
            raise DataError(name, f"is the path {show(objects)}; give files in the config's `path`")
        with _writing(self._cache.folder):
            folder = self._cache.objects_folder(self._settings.model) / key
            folder.mkdir(exist_ok=True)
        with _writing(folder), tempfile.NamedTemporaryFile(dir=folder, suffix=PARTIAL) as file:
            for line in source.object_lines(objects, name):
                file.write(line)
                digest.update(line)
            if not file.tell():
                raise DataError(name, "is empty; give at least one example")
            file.flush()
            path = folder / f"{digest.hexdigest()[:16]}.data"
            if not path.exists() or not filecmp.cmp(file.name, path, shallow=False):
                path.unlink(missing_ok=True)
                path.hardlink_to(file.name)
        self._names[path] = name
        return str(path)


def _source(train: Options, own: Options | None, key: str) -> tuple[Source, Options]:
    """Returns the source of a data key, and its options. Without any, it is like `train`."""
    cls = SOURCES.get(train.get("class"), "train.class")
    own = own or {name: x for name, x in train.items() if name not in cls.training_options}
    inherited = {name: x for name, x in train.items() if name in cls.inherited_options}
    return make_source(resolve_source(inherited | own, key), key), own


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"cannot write to {folder}: {error.strerror}; choose another folder"
        raise ConfigError("cache_dir", problem) from None
