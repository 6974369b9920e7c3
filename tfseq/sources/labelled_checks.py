"""Looks for signs that a column, a separator or the header of labelled texts was misread."""

import dataclasses

from tfseq.core.errors import DataError, place_from_json
from tfseq.core.logs import log
from tfseq.formats.checks import Checks
from tfseq.formats.odd_labels import Counts
from tfseq.sources.label_kinds import SingleLabels
from tfseq.sources.labelled_corpus import LabelledCorpus
from tfseq.vocab.base import Vocabulary


@dataclasses.dataclass(frozen=True)
class LabelledChecks:
    """Applies a data set's `checks` to its corpus and to the cells with its labels.

    Attributes:
        options_set: The names of the data set's options that are not left to detection.
    """

    corpus: LabelledCorpus
    cells: SingleLabels
    checks: Checks
    options_set: frozenset[str]

    def training_data(self) -> None:
        """Makes all checks that need no other data to compare with."""
        readers = self.corpus.readers
        place = self.checks.path
        counts = self.cells.counts()
        self.checks.texts(self.corpus.words.arrays["starts"])
        self._printed_bytes()
        self._rows()
        if readers[0].kind == "folders" and counts:
            self.checks.folders(counts)
        self._class_files()
        has_cells = any(reader.kind in ("table", "bare table") for reader in readers)
        if "label_separator" in self.options_set and not has_cells and self.checks.strict:
            problem = "is not a table, so `label_separator` has no meaning; remove it"
            raise DataError(place, problem, setting="label_separator")
        self.cells.check(self.checks, named="label_column" in self.options_set)
        repeated = self.corpus.words.facts["repeated"]
        if repeated:
            problem = f"{repeated:,} further labels of a line are examples of their own"
            fix = "for several labels per text, set train.labels to 'multiple'"
            log.warning("%s: %s, so accuracy cannot reach 1; %s", place, problem, fix)
        self._edges(counts)

    def other_file(self) -> None:
        """Checks a file that is only scored, and is no part of the training data's."""
        self._rows()
        self._printed_bytes()
        self._class_files()
        self.cells.check_cells(self.checks)

    def labels_are_known(self, labels: Vocabulary) -> None:
        """Looks for signs that the labels are in another column or form than in training."""
        counts = self.cells.counts()
        if counts:
            ids = labels.lookup(map(str.encode, counts))
            self.checks.unseen_labels(counts, ids, labels.names())

    def _rows(self) -> None:
        """Reports the files that could be read in another way, or that have a row of totals."""
        edges = self.corpus.words.facts["edges"]
        for reader, edge_rows in zip(self.corpus.readers, edges, strict=True):
            if reader.doubt:
                setting = reader.doubt_setting
                self.checks.report("columns", reader.doubt, place=reader.path, setting=setting)
            for place, text, cell in edge_rows:
                self.cells.check_total(self.checks, place_from_json(place), text, cell)

    def _printed_bytes(self) -> None:
        """The texts are read again only if a file starts or ends with printed bytes."""
        edge_texts = [text for rows in self.corpus.words.facts["edges"] for _, text, _ in rows]
        if any(text.startswith(("b'", 'b"')) for text in edge_texts):
            self.checks.printed_bytes([text.decode() for text in next(self.corpus.blocks())])

    def _class_files(self) -> None:
        """Looks for tables in class folders, unless `format` says that each file is one text."""
        reader = self.corpus.readers[0]
        if reader.kind == "folders" and "format" not in self.options_set:
            self.checks.class_files(reader.path, reader.files())

    def _edges(self, counts: Counts) -> None:
        """Checks each file's first and last row, where a header or a footer would be."""
        facts = self.corpus.words.facts
        mean_length = facts["size"] / len(self.corpus.cell_numbers)
        for reader, edge_rows in zip(self.corpus.readers, facts["edges"], strict=True):
            if reader.kind == "folders":
                continue
            for number, (place, text, label) in enumerate(edge_rows):
                # A "bare table" has no known header. If the user has set `header`, that decides.
                may_be_header = number == 0 and reader.kind == "bare table"
                if not may_be_header or "header" not in self.options_set:
                    row = place_from_json(place), text, label
                    self.checks.edge(counts, row, may_be_header, mean_length)
