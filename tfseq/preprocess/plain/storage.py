"""The two files that hold a preprocessor's plain form: its config, and all its packed tables."""

import dataclasses
import importlib
import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.errors import DataError
from tfseq.preprocess.plain.base import PlainPreprocessor
from tfseq.vocab.plain.base import PlainVocabulary
from tfseq.vocab.plain.tables import Tables, TableWriter
from tfseq.vocab.plain.unicode import Unicode

CONFIG_FILE = "preprocessor.json"
TABLES_FILE = "preprocessor.bin"

_PACKAGE = __name__.partition(".")[0]  # An export has this code under another name.


class PlainVocabularyData(NamedTuple):
    """A vocabulary to store: the data keys that have it, its plain class, and its tables."""

    keys: list[str]
    plain_class: type[PlainVocabulary]
    tables: Mapping[str, Any]


def save(
    folder: Path,
    plain_class: type[PlainPreprocessor],
    config: Mapping[str, Any],
    vocabularies: Sequence[PlainVocabularyData],
    unicode: Mapping[str, Mapping[str, Any]],
) -> None:
    """Writes what `load` reads. `config` has the fields of `plain_class` as JSON data."""
    writer = TableWriter()
    stored = {
        "class": _name_of(plain_class),
        "config": config,
        "vocabularies": [
            {"keys": x.keys, "class": _name_of(x.plain_class), "tables": writer.add(x.tables)}
            for x in vocabularies
        ],
        "unicode": {name: writer.add(values) for name, values in unicode.items()},
        "packed_size": len(writer.packed),
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / TABLES_FILE).write_bytes(writer.packed)
    (folder / CONFIG_FILE).write_text(json.dumps(stored), "ascii")


def load(folder: str | os.PathLike[str]) -> Any:
    """Returns the PlainPreprocessor in a folder, which it does not need afterwards."""
    try:
        stored = json.loads(Path(folder, CONFIG_FILE).read_bytes())
        packed = Path(folder, TABLES_FILE).read_bytes()
    except (OSError, ValueError) as error:
        problem = f"its preprocessor cannot be read ({error}); export the run again"
        raise DataError(Path(folder), problem) from None
    if len(packed) != stored["packed_size"]:
        problem = f"has {len(packed):,} bytes in place of {stored['packed_size']:,}"
        raise DataError(Path(folder, TABLES_FILE), f"{problem}; export the run again")

    unicode = Unicode({name: Tables(x, packed) for name, x in stored["unicode"].items()})
    vocabularies: dict[str, PlainVocabulary] = {}
    for entry in stored["vocabularies"]:
        cls = _class_named(entry["class"], PlainVocabulary, folder)
        vocabulary = cls(Tables(entry["tables"], packed), unicode)
        vocabularies |= dict.fromkeys(entry["keys"], vocabulary)

    cls = _class_named(stored["class"], PlainPreprocessor, folder)
    types: dict[str, Any] = {field.name: field.type for field in dataclasses.fields(cls)}
    config = stored["config"]
    for name, value in config.items():
        if dataclasses.is_dataclass(types[name]):
            config[name] = types[name](**value)
    return cls(vocabularies=vocabularies, unicode=unicode, **config)


def _name_of(cls: type) -> str:
    return f"{cls.__module__.removeprefix(_PACKAGE + '.')}.{cls.__name__}"


def _class_named(name: str, base: type, folder: str | os.PathLike[str]) -> Any:
    """Imports only the module that is needed, which keeps the start short."""
    module, _, class_name = name.rpartition(".")
    cls = None
    if "plain" in module.split("."):
        try:
            cls = getattr(importlib.import_module(f"{_PACKAGE}.{module}"), class_name, None)
        except ModuleNotFoundError:
            cls = None
    if not (isinstance(cls, type) and issubclass(cls, base)):
        problem = f"needs the class {name!r}, which this runtime lacks"
        raise DataError(Path(folder), f"{problem}; install the runtime that came with the export")
    return cls
