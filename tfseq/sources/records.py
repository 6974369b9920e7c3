"""Examples of any fields, from JSON."""

from collections.abc import Iterator
from typing import Any

from tfseq.core.errors import ConfigError, DataError, Line
from tfseq.core.options import check_options
from tfseq.core.structs import Field
from tfseq.formats.examples import checked_example
from tfseq.formats.files import find_files
from tfseq.formats.records import json_kind, read_records
from tfseq.formats.text import TextFile
from tfseq.sources.base import OptionRoles, register_source
from tfseq.sources.examples import ExampleSource


@register_source("Records")
class Records(ExampleSource):
    """`keys` has the arguments of a Field for each data key."""

    option_roles = OptionRoles(inherited=("keys", "for_task"))

    def __init__(
        self,
        path: str | None = None,
        keys: dict[str, dict[str, Any]] | None = None,
        for_task: str = "generic",
    ) -> None:
        if not keys:
            raise ConfigError("keys", "is missing; give the arguments of a Field for each data key")
        self.path = path
        self.task = for_task
        self._fields = {
            key: Field(**check_options(Field, own, f"keys.{key}", supplied=["unknown"]))
            for key, own in keys.items()
        }

    @classmethod
    def has_own_data(cls, dev: dict[str, Any], train: dict[str, Any]) -> bool:
        return dev["class"] != train["class"] or bool(dev.get("path"))

    def fields(self) -> dict[str, Field]:
        return self._fields

    def examples(self) -> Iterator[dict[str, Any]]:
        if not self.path:
            raise ConfigError("path", "is missing; name a file, or pass `data` to tfseq.train")
        for file in map(TextFile, find_files(self.path)):
            if not (kind := json_kind(file)):
                raise DataError(file.path, "is not JSON; give an object per line")
            for line, record in read_records(file, kind):
                if 0 in record:
                    record = dict(zip(self._fields, record.values(), strict=False))
                checked_example(record, self._fields, Line(file.path, line))  # To name the line.
                yield record
