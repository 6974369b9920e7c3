"""fastText's format: a text per line, in which each word `__label__NAME` is a label."""

import re
from collections.abc import Collection

from tfseq.core.errors import DataError, Line
from tfseq.formats.base import Priority, register_format
from tfseq.formats.label_cells import list_cell
from tfseq.formats.labelled import Examples, LabelledFormat, Reader, ReadingOptions
from tfseq.formats.readers.tables import Tables
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, Texts, UnlabelledFormat, line_texts

_LABEL = re.compile(r"(?<!\S)__label__(\S*)")
_LABEL_AS_CELL = re.compile(r"__label__\S*[,;]")


@register_format("fasttext")
class FastText(LabelledFormat, UnlabelledFormat):
    """Reads fastText's lines.

    A table may have `__label__` in its cells too, so a file that is certainly a table goes to
    `Tables`.
    """

    description = "fastText's format"
    priority = Priority.GENERAL

    def owns(self, file: TextFile) -> bool:
        lines = [line for line in file.first_lines() if line.strip()]
        labelled = [line for line in lines if _LABEL.search(line)]
        return len(labelled) > len(lines) / 2

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        if options.format is None:
            if options.table_options():
                return Tables().open_labelled(file, options, labels)
            if all(_LABEL_AS_CELL.search(line) for line in file.first_lines() if line.strip()):
                problem = "may be a table or fastText's lines; set `format`"
                raise DataError(file.path, problem, setting="format")
        options.refuse_table_options(file.path)
        return _FastTextReader(
            path=file.path,
            encoding=options.encoding,
            about=self.description,
            kind="fasttext",
            several=options.several,
        )

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        if options.format != "fasttext":
            if not options.labels:  # The model is no classifier, so the labels are text to it.
                return Tables().read_texts(file, options)
            texts = Tables().texts_if_table(file, options)
            if texts is not None:
                return texts
        return ((place, _LABEL.sub("", line)) for place, line in line_texts(file))


class _FastTextReader(Reader):
    """Unless a text may have several labels, each label of a line makes an example of its own."""

    def examples(self) -> Examples:
        for number, line in enumerate(TextFile(self.path, self.encoding).lines(), 1):
            parts = _LABEL.split(line)  # Text and labels take turns.
            labels = list(dict.fromkeys(parts[1::2]))
            text = "".join(parts[::2])
            if not labels:
                if line.strip():
                    raise DataError(Line(self.path, number), "has no __label__; give it one")
            elif self.several:
                yield number, list_cell(labels), text
            else:
                for label in labels:
                    yield number, label, text
