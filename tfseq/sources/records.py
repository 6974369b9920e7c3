"""Examples with any fields, from JSON."""

from collections.abc import Iterator
from typing import Any

from tfseq.core.errors import ConfigError, DataError, Line
from tfseq.core.options import check_options
from tfseq.core.structs import Field
from tfseq.formats.examples import checked_example
from tfseq.formats.files import find_files
from tfseq.formats.folder_files import without_readmes
from tfseq.formats.records import json_kind, read_records
from tfseq.formats.text import TextFile
from tfseq.sources.base import DataDict, OptionRoles, register_source
from tfseq.sources.examples import ExampleSource


@register_source("Records")
class Records(ExampleSource):
    """Each JSON record is one example: an object by data key, or a list in the order of `keys`.

    Args:
        path: A file, folder or glob.
        keys: The arguments of a Field, for each data key.
        for_task: The name of the task that the data trains.
    """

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
        self._fields = {}
        for key, options in keys.items():
            arguments = check_options(Field, options, f"keys.{key}", supplied=["unknown"])
            self._fields[key] = Field(**arguments)

    @classmethod
    def has_own_data(cls, dev: DataDict, train: DataDict) -> bool:
        return dev["class"] != train["class"] or bool(dev.get("path"))

    def fields(self) -> dict[str, Field]:
        return self._fields

    def examples(self) -> Iterator[dict[str, Any]]:
        if not self.path:
            raise ConfigError("path", "is missing; name a file, or pass `data` to tfseq.train")
        for file in map(TextFile, without_readmes(find_files(self.path))):
            kind = json_kind(file)
            if not kind:
                raise DataError(file.path, "is not JSON; give an object per line")
            for line, record in read_records(file, kind):
                was_list = 0 in record  # A list is read as a record with the keys 0, 1 and so on.
                if was_list:
                    record = dict(zip(self._fields, record.values(), strict=False))
                # The base class checks it too, but could not name its line.
                checked_example(record, self._fields, Line(file.path, line))
                yield record
