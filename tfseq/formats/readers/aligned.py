"""Plain text with a sentence per line, as one of two aligned files."""

from collections.abc import Iterator

from tfseq.formats.base import Priority, register_format
from tfseq.formats.pairs import SideFormat
from tfseq.formats.text import TextFile, read_lines


@register_format("aligned")
class AlignedLines(SideFormat):
    description = "a sentence per line"
    priority = Priority.FALLBACK

    def owns(self, file: TextFile) -> bool:
        return True

    def sentences(self, file: TextFile) -> Iterator[bytes]:
        return read_lines(file.path, file.encoding)
