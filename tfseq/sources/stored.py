"""What a run keeps of its source, so that it predicts and exports without that class."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

from tfseq.errors import UnknownClass
from tfseq.sources.base import Source
from tfseq.structs import Cut, Field


def describe(source: Source) -> dict[str, Any]:
    """Returns JSON data for StoredSource."""
    return {
        "task": source.task,
        "fields": {key: dataclasses.asdict(field) for key, field in source.fields().items()},
        "cuts": source.cuts(),
        "reading": source.reading(),
    }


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

    def open(self, *_: Any, **__: Any) -> NoReturn:
        raise self._error

    vocabularies = with_file = open
