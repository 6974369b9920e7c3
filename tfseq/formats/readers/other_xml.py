"""XML that no other format owns, such as XLIFF. It is refused, so that no markup becomes text."""

from collections.abc import Iterator

from tfseq.core.errors import DataError
from tfseq.formats.base import Priority, register_format
from tfseq.formats.pairs import PairFormat, PairReader, SideFormat
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile


@register_format("other_xml")
class OtherXml(SideFormat, PairFormat):
    description = "XML"
    priority = Priority.GENERAL

    def owns(self, file: TextFile) -> bool:
        return file.head.lstrip().startswith(("<?xml ", "<xliff"))

    def sentences(self, file: TextFile) -> Iterator[bytes]:
        raise _refusal(file)

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        raise _refusal(file)


def _refusal(file: TextFile) -> DataError:
    fix = "give a TMX file as `path`, or save the sentences as a table or as plain text"
    return DataError(file.path, f"is XML, whose markup would be read as sentences; {fix}")
