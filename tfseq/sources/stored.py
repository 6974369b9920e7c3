"""Lets a run predict without its config file, although that file defines its source."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from tfseq.core.errors import UnknownClass
from tfseq.core.structs import Cut, Field
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching, Dataset
from tfseq.preprocess.base import Preprocessor
from tfseq.sources.base import Source, Start


def describe(source: Source) -> dict[str, Any]:
    """Returns the JSON data that a run keeps of its training source, for StoredSource."""
    fields = {key: dataclasses.asdict(field) for key, field in source.fields().items()}
    return {"task": source.task, "fields": fields, "cuts": source.cuts()}


class StoredSource(Source):
    """Stands in for the source that gave `description`. Reading any data raises `error`."""

    def __init__(self, description: Mapping[str, Any], error: UnknownClass) -> None:
        self.task = description["task"]
        self._description = description
        self._error = error

    def fields(self) -> dict[str, Field]:
        return {key: Field(**field) for key, field in self._description["fields"].items()}

    def cuts(self) -> dict[str, Cut]:
        return self._description["cuts"]

    def check(self, batching: Batching, carries_state: bool) -> None:
        """Checks nothing, since training has checked the real source."""

    def with_held_out(self, dev: Source) -> None:
        return None

    def fit(self, cache: Cache, start: Start) -> Preprocessor:
        raise self._error

    def open(self, preprocessor: Preprocessor, batching: Batching, cache: Cache) -> Dataset:
        raise self._error

    def with_file(self, path: str) -> Source:
        raise self._error

    def object_lines(self, objects: object, place: str) -> Iterator[bytes]:
        raise self._error
