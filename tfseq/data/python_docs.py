"""English text that needs no download."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from pydoc_data import topics

from tfseq.data.base import SOURCES
from tfseq.data.byte_corpus import ByteCorpus


@SOURCES.register("PythonDocs")
@dataclasses.dataclass(frozen=True, kw_only=True)
class PythonDocs(ByteCorpus):
    """The language reference behind Python's `help()`, as a ByteCorpus of about 400 kB."""

    path: str = dataclasses.field(default="pydoc_data.topics", init=False)

    def files(self) -> list[Path]:
        return [Path(topics.__file__)]

    def blocks(self, file: Path) -> Iterator[bytes]:
        # Topics repeat each other, which would put dev text into the training part.
        paragraphs = (part for text in topics.topics.values() for part in text.split("\n\n"))
        yield "\n\n".join(dict.fromkeys(paragraphs)).encode()
