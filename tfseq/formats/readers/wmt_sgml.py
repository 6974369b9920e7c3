"""The SGML of WMT's and NIST's test sets, and IWSLT's XML of the same shape.

A file has one language. Each sentence is a <seg id="..."> within a <doc docid="...">, and these two
ids pair it with its translation. It is no XML, since a sentence may hold a bare & or <.
"""

import html
import re
from collections.abc import Iterator
from typing import NamedTuple

from tfseq.core.errors import DataError, Line
from tfseq.formats.base import register_format
from tfseq.formats.pairs import PairFormat, PairReader, SideFormat
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import UnlabelledFormat

_START = re.compile(r"(?i)(\s|<[?!][^>]*>)*<(mteval|srcset|refset|tstset|doc|seg)[\s>]")
_TAG = re.compile(r"(?i)<(/?seg|doc|srcset|refset|tstset)(\s[^>]*)?>")
_ATTRIBUTE = re.compile(r"""(\w+)\s*=\s*("[^"]*"|'[^']*'|[^\s>]+)""")
_ENTITY = re.compile(r"&(amp|lt|gt|quot|apos|#\d{1,7}|#x[0-9a-fA-F]{1,6});")


class _Segment(NamedTuple):
    line: int
    id: str  # It names the document too.
    text: str


@register_format("wmt_sgml")
class WmtSgml(SideFormat, PairFormat, UnlabelledFormat):
    description = "WMT's SGML"

    def owns(self, file: TextFile) -> bool:
        return bool(_START.match(file.head)) and "</seg>" in file.head.lower()

    def sentences(self, file: TextFile) -> Iterator[bytes]:
        return (segment.text.encode() for segment in _segments(file))

    def sentence_ids(self, file: TextFile) -> list[str] | None:
        ids = [segment.id for segment in _segments(file)]
        return ids if len(set(ids)) == len(ids) else None

    def texts(self, file: TextFile) -> Iterator[tuple[int, str]]:
        return ((segment.line, segment.text) for segment in _segments(file))

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        problem = f"is {self.description}, which holds one language"
        fix = "set `source` and `target` to the two files, in place of `path`"
        raise DataError(file.path, f"{problem}; {fix}", setting="source")


def _segments(file: TextFile) -> Iterator[_Segment]:
    """Yields the sentences. Of several reference translations of a document, the first counts."""
    content = "".join(file.pieces())
    line = 1
    position = 0
    reference_of_set = ""
    document = ""
    references: dict[str, tuple[str, str]] = {}  # The first that was seen of each document.
    is_first_reference = True
    opened: re.Match[str] | None = None
    for tag in _TAG.finditer(content):
        name = tag[1].lower()
        is_in_segment = opened is not None
        ends_segment = name == "/seg"
        if is_in_segment != ends_segment:
            raise _unbalanced(file, content, opened or tag)
        attributes = _attributes(opened or tag)
        if name == "seg":
            opened = tag
        elif name == "doc":
            document = attributes.get("docid", "")
            reference = (reference_of_set, attributes.get("sysid", ""))
            is_first_reference = references.setdefault(document, reference) == reference
        elif opened is None:  # The tag starts a set, such as <refset>.
            reference_of_set = attributes.get("refid", "")
        else:
            line += content.count("\n", position, opened.start())
            position = opened.start()
            if is_first_reference:
                segment_id = f"segment {attributes.get('id')} of the document {document!r}"
                yield _Segment(line, segment_id, _plain(content[opened.end() : tag.start()]))
            opened = None
    if opened is not None:
        raise _unbalanced(file, content, opened)


def _attributes(tag: re.Match[str]) -> dict[str, str]:
    return {name.lower(): value.strip("\"'") for name, value in _ATTRIBUTE.findall(tag[2] or "")}


def _plain(text: str) -> str:
    return " ".join(_ENTITY.sub(lambda entity: html.unescape(entity[0]), text).split())


def _unbalanced(file: TextFile, content: str, tag: re.Match[str]) -> DataError:
    place = Line(file.path, 1 + content.count("\n", 0, tag.start()))
    return DataError(place, "this SGML has a <seg> or a </seg> without the other; add it")
