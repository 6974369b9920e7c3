"""Judges data by what it looks like once read, whatever its format was.

A source makes a `Checks` for each data set, and calls the methods that fit its kind of data. Many
take `counts`, how often each label occurs, and `places`, where each label first stands.
docs/data.md lists the checks for users.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from tfseq.core.errors import DataError, Line, Place, show
from tfseq.core.logs import log
from tfseq.formats.alignment import Alignment
from tfseq.formats.annotated import Notes
from tfseq.formats.conll import END_SENTENCES
from tfseq.formats.folder_files import (
    holds_rows,
    partitioned_folder_problem,
    readmes_beside_tables,
    sample_submission,
)
from tfseq.formats.marks import PRINTED_BYTES, SPLIT_NAME, files_of_several_splits, marked_sentence
from tfseq.formats.odd_labels import (
    LIST_SEPARATORS,
    Counts,
    is_total,
    joined_labels,
    judge_edge_row,
    lists_of_known,
    measured_values,
    padding_tags,
    placeholders,
    printed_collections,
    two_spellings,
    unparsed_labels,
    unseen_placeholders,
    unsplit_labels,
)

__all__ = ["Alignment", "Allow", "Check", "Checks"]

Check = Literal[
    "binary", "columns", "distinct_labels", "numeric_labels", "several_labels", "folders",
    "lone_row", "unseen_labels", "unknown_words", "one_sentence", "layout", "blank_tags",
    "alignment", "span_borders", "too_long", "copies", "label_spellings", "marks", "padding",
    "unreadable", "no_transcript",
]  # fmt: skip
Allow = Check | list[Check] | None
Places = Mapping[str, Place]

# The thresholds for a classifier's data.
_UNLABELLED_NAME = re.compile(r"(?i)unsup(ervised)?|unlabell?ed")
_MIN_SHARE_JOINED = 0.05  # Fewer labels that look like lists may be classes of their own.
_MAX_LABELS_PER_TEXT = 0.8  # With more distinct labels than this, they are IDs or texts.
_MIN_TEXTS = 10  # Fewer texts may well have a label each.
_SAMPLE_TEXTS = 10_000
_MAX_SHARE_EMPTY = 0.9

# The thresholds for a tagger's data.
_TAG_AMONG_NOTES = re.compile(r"(.*\|)?\w+=[BIOESLU]-.*")
_WORD_WITH_TAG = re.compile(r"\S+[/_|][A-Z$.,:-]+")
_SAMPLE_WORDS = 200
_SAMPLE_SENTENCES = 1000
_MAX_SHARE_WITH_TAG = 0.8
_SWAPPED_RATIO = 3  # With so many times more labels than words, the columns are swapped.
_SWAPPED_MARGIN = 5  # This spares tiny files.
_USUAL_TAG_SET = 30  # So many labels are no surprise, however few the words.
_MAX_ONLY_SENTENCE = 200  # In tokens.
_MAX_MEAN_SENTENCE = 1000
_MAX_SHARE_UNTAGGED = 0.5  # The share of sentences that may be left out for a missing tag.
_MAX_SHARE_CUT_SPANS = 0.2  # The share of character spans that may cut a word.
_CUT_SPANS_BY_CHANCE = 2

# The thresholds for any data.
_MAX_SHARE_TOO_LONG = 0.5  # The share of the training data that max_seq_length may leave out.
_SHARE_UNSEEN_REFUSED = 0.9
_SHARE_UNKNOWN_WARNED = 0.8
_SHARE_UNKNOWN_REFUSED = 0.95
_MIN_WORDS_WARNED = 20  # Fewer words could be unknown by chance.
_MIN_WORDS_REFUSED = 100


@dataclasses.dataclass(frozen=True)
class Checks:
    """Reports what is wrong with one data set.

    Attributes:
        key: The name of the data set, such as "train".
        path: The place of a problem that has no line.
        allow: The checks that the user has turned off.
        strict: If it is False, every refusal is only a warning.
    """

    key: str
    path: Place
    allow: Allow
    strict: bool = True

    def allows(self, check: Check) -> bool:
        if isinstance(self.allow, list):
            return check in self.allow
        return check == self.allow

    def report(
        self,
        check: Check,
        problem: str,
        refuse: bool = True,
        place: Place | None = None,
        setting: str | None = None,
    ) -> None:
        """Raises a DataError or logs a warning, unless the check is allowed.

        `problem` ends with its fix, and `setting` is the first option that this fix names.
        """
        if self.allows(check):
            return
        key = self.key if self.key in ("train", "dev", "test") else f"eval_datasets.{self.key}"
        problem += f". If it is right as it is, set {key}.allow to {check!r}"
        place = place or self.path
        if refuse and self.strict:
            raise DataError(place, problem, setting=setting)
        log.warning("%s: %s", place, problem)

    def classes(self, counts: Counts, places: Places, named: bool) -> None:
        """Checks a classifier's labels. `named` says that the user has set their column."""
        self._numbers(counts, places, "set train.labels to 'number'")
        self._spellings(counts, places)
        self._several_labels(counts, places)
        self.missing_labels(counts, places)
        num_texts = sum(counts.values())
        if num_texts >= _MIN_TEXTS and len(counts) > _MAX_LABELS_PER_TEXT * num_texts:
            label = min(counts)
            problem = f"nearly every text has a label of its own, such as {show(label)}"
            problem += "; check `label_column` and `separator`"
            self.report("distinct_labels", problem, not named, places[label], "label_column")

    def missing_labels(self, counts: Counts, places: Places) -> None:
        """Checks classes or numbers for those that stand for no label."""
        for label in placeholders(counts):
            problem = f"{label!r} would be learned, but usually says that a label is missing"
            self.report("blank_tags", f"{problem}; remove those rows", place=places[label])

    def _several_labels(self, counts: Counts, places: Places) -> None:
        printed = printed_collections(counts)
        if printed:
            problem = f"the label {show(printed[0])} is written as a list of several labels"
            fix = "write it without brackets, or set train.labels to 'multiple'"
            self.report("several_labels", f"{problem}; {fix}", place=places[printed[0]])
            return
        joined = joined_labels(counts)
        share = sum(counts[label] for label in joined) / sum(counts.values())
        if not share:
            return
        # "Home & Garden" may be a class of its own, but "home|garden" is a list.
        has_list_separator = any(re.search(f"[{LIST_SEPARATORS}]", label) for label in joined)
        may_be_one_name = len(joined) == 1 and re.fullmatch(r"[\w ]+", joined[0])
        refuse = has_list_separator or (share >= _MIN_SHARE_JOINED and not may_be_one_name)
        problem = f"{100 * share:.3g}% of the texts have several labels, such as {show(joined[0])}"
        fix = "set train.labels to 'multiple'"
        self.report("several_labels", f"{problem}; {fix}", refuse, places[joined[0]])

    def label_lists(self, counts: Counts, places: Places) -> None:
        """Checks the labels of texts with several, once their cells have been taken apart."""
        self._numbers(counts, places, "set train.labels to 'number'")
        self._spellings(counts, places)
        self.brackets(counts, places)
        joined = joined_labels(counts)
        num_joined = sum(counts[label] for label in joined)
        are_many = joined and num_joined >= _MIN_SHARE_JOINED * sum(counts.values())
        if are_many or any(re.search(f"[{LIST_SEPARATORS}]", label) for label in joined):
            label = joined[0]
            problem = f"the label {show(label)} looks like several; set `label_separator`"
            self.report("several_labels", problem, place=places[label], setting="label_separator")
        for label in placeholders(counts, max_share=1):
            problem = f"{label!r} is taken as a label; leave the cell empty if none applies"
            self.report("blank_tags", problem, place=places[label])

    def unsplit_cells(self, counts: Counts, places: Places) -> None:
        """Checks the labels of texts that should have several, if none has more than one."""
        unsplit = unsplit_labels(counts)
        if unsplit:
            label = unsplit[0]
            problem = f"no text has several labels, but {show(label)} looks like several"
            problem += "; set `label_separator`"
            self.report("several_labels", problem, place=places[label], setting="label_separator")

    def brackets(self, counts: Counts, places: Places) -> None:
        """Checks that the cells with several labels could all be taken apart."""
        unparsed = unparsed_labels(counts)
        if unparsed:
            label = unparsed[0]
            problem = f"the label {show(label)} has the brackets or quotes of a list"
            fix = "give flat lists (of equal length, if they are flags), or set `label_separator`"
            problem += f"; {fix}"
            self.report("several_labels", problem, place=places[label], setting="label_separator")

    def _numbers(
        self, counts: Counts, places: Places, fix: str, setting: str | None = None
    ) -> None:
        """Reports labels that look like measured numbers, and not like classes."""
        values = measured_values(counts)
        if values:
            problem = f"the labels are {len(counts):,} different numbers, such as {values[0]}"
            place = places[values[0]]
            self.report("numeric_labels", f"{problem}; {fix}", place=place, setting=setting)

    def _spellings(self, counts: Counts, places: Places) -> None:
        spellings = two_spellings(counts)
        if spellings:
            first, second = spellings
            problem = f"{show(first)} and {show(second)} would be two classes; spell them alike"
            self.report("label_spellings", problem, place=places[second])

    def folders(self, classes: Collection[str]) -> None:
        """Checks the names of the folders that are taken as classes."""
        if all(SPLIT_NAME.fullmatch(name) for name in classes):
            fix = f"name one of these folders, such as {self.path}/{max(classes)}"
            self.report("folders", f"its folders {show(sorted(classes))} are no classes; {fix}")
        for name in classes:
            if _UNLABELLED_NAME.fullmatch(name):
                self.report("folders", f"the folder {name!r} would be a class; move it away")

    def class_files(self, root: Path, files: Sequence[Path]) -> None:
        """Checks the names of the files in class folders, each of which is taken as one text."""
        tables = [file for file in files if holds_rows(file)]
        if len(tables) <= len(files) / 2:
            return
        problem = partitioned_folder_problem(root, tables[0], is_parquet=False)
        if problem is None:
            glob = f"{root}/**/*{tables[0].suffix}"
            problem = f"its folders would be classes, and a table such as {tables[0]} one text"
            problem += f"; give the tables a column of labels, and name them by the glob {glob!r}"
        self.report("folders", problem)

    def splits(self, files: Sequence[Path]) -> None:
        """Checks the names of the files that one folder or glob gives."""
        readmes = readmes_beside_tables(files)
        files = [file for file in files if file not in readmes]
        names = files_of_several_splits(files)
        if names:
            problem = f"holds the files of several splits, such as {show(names, 120)}"
            self.report("folders", f"{problem}; name those of one, by a file's path or a glob")
        submission = sample_submission(files)
        if submission:
            problem = f"holds {submission.name!r}, whose answers are only dummies"
            self.report("folders", f"{problem}; name the data by a file's path or a glob")

    def marks(self, path: Path, lines: Sequence[str]) -> None:
        """Checks the first lines of a text whose words are to be scored."""
        marked = marked_sentence(lines)
        if marked:
            index, problem = marked
            self.report("marks", problem, place=Line(path, index + 1))

    def printed_bytes(self, texts: Sequence[str]) -> None:
        """Checks a classifier's first texts. Other marks do no harm where no word is scored."""
        marked = marked_sentence(texts, [PRINTED_BYTES])
        if marked:
            _, problem = marked
            self.report("marks", problem)

    def total_row(self, place: Place, text: str, number: float, total: float, count: int) -> None:
        """Checks a file's first or last row, given the `total` of all `count` numbers."""
        if is_total(text, number, total, count):
            problem = f"{show([text, number])} looks like a total of the other rows; remove it"
            self.report("lone_row", problem, place=place)

    def edge(
        self, counts: Counts, row: Sequence[Any], may_be_header: bool, usual: float = 0
    ) -> None:
        """Checks that a file's first or last row is an example, and no header or total.

        `row` holds its place, its text and its label. `usual` is the mean length of the texts.
        """
        place, text, label = row
        verdict = judge_edge_row(counts, text, label, may_be_header, mean_length=usual)
        if verdict == "fine":
            return
        problem = f"{show([text, label])} is unlike the other rows: its label occurs only here"
        refuse = verdict == "no example"
        if may_be_header:
            fix = "it may be a header, so set `header`"
            self.report("lone_row", f"{problem}; {fix}", refuse, place, "header")
        else:
            self.report("lone_row", f"{problem}; remove it", refuse, place)

    def texts(self, starts: np.ndarray) -> None:
        """Checks a classifier's texts, given the token at which each starts."""
        share_empty = np.mean(np.diff(starts[:_SAMPLE_TEXTS]) == 0)
        if share_empty > _MAX_SHARE_EMPTY:
            problem = f"{share_empty:.0%} of the texts are empty; set `text_column`"
            self.report("columns", problem, setting="text_column")

    def tags(
        self,
        counts: Counts,
        places: Places,
        words: Sequence[str],
        distinct: int,
        guessed: bool = False,
    ) -> None:
        """Checks a tagger's labels.

        Args:
            words: Some of the distinct words.
            distinct: The number of all distinct words.
            guessed: Whether the labels' column is one of several, and the user did not name it.
        """
        self._numbers(counts, places, "set `label_column` to that of the labels", "label_column")
        self._spellings(counts, places)
        for tag in padding_tags(counts):
            problem = f"the tag {tag!r} would be learned, but usually marks padding"
            self.report(
                "padding", f"{problem}; remove those tokens, or tag them", place=places[tag]
            )
        self._token_layout(list(counts), places, words[:_SAMPLE_WORDS])
        if len(counts) > _SWAPPED_RATIO * distinct + _SWAPPED_MARGIN:
            problem = f"has {distinct:,} distinct words and {len(counts):,} distinct labels"
            fix = "set `word_column` and `label_column`"
            self.report("columns", f"{problem}; {fix}", setting="word_column")
        elif len(counts) > max(_USUAL_TAG_SET, distinct / 2):
            problem = f"has {len(counts):,} labels for {distinct:,} words; check `label_column`"
            self.report("distinct_labels", problem, refuse=guessed, setting="label_column")

    def _token_layout(self, labels: list[str], places: Places, words: Sequence[str]) -> None:
        """Finds cells that hold more than one word or one tag."""
        with_notes = [label for label in labels if _TAG_AMONG_NOTES.fullmatch(label)]
        if with_notes:
            problem = f"the label {show(with_notes[0])} is a list of notes with a tag among them"
            self.report("layout", f"{problem}; give the bare tag", place=places[with_notes[0]])
        cells = [*words, *labels]
        with_tag = [cell for cell in cells if _WORD_WITH_TAG.fullmatch(cell)]
        if len(with_tag) > _MAX_SHARE_WITH_TAG * len(cells):
            problem = f"{show(with_tag[0])} looks like word/TAG"
            self.report("layout", f"{problem}; give a token and its label per line")
        if _are_mostly_sentences(words) and _are_mostly_sentences(labels):
            problem = f"{show(words[0])} looks like a whole sentence"
            self.report("layout", f"{problem}; give a token and its label per line, or JSON")

    def sentences(self, starts: np.ndarray, spaced_columns: int) -> None:
        """Checks a tagger's sentences, given the token at which each starts.

        `spaced_columns` is the number of the file's columns, or 0 if tabs separate them.
        """
        num_sentences = len(starts) - 1
        num_tokens = starts[-1]
        if num_sentences == 1 and num_tokens > _MAX_ONLY_SENTENCE:
            problem = f"has {num_tokens:,} tokens in one sentence; {END_SENTENCES}"
            self.report("one_sentence", problem)
        elif num_tokens > _MAX_MEAN_SENTENCE * num_sentences:
            problem = f"has {num_tokens:,} tokens in {num_sentences:,} sentences; {END_SENTENCES}"
            self.report("one_sentence", problem, refuse=False)
        have_two_lines = np.all(np.diff(starts[:_SAMPLE_SENTENCES]) == 2)
        if have_two_lines and spaced_columns > 2 and num_sentences > 2:
            problem = "every sentence has two lines, as if the second held the labels of the first"
            self.report("layout", f"{problem}; give a token and its label per line")

    def untagged(self, left_out: int, kept: int, place: Place) -> None:
        """Reports the sentences that are left out for a missing tag. `place` is the first's."""
        total = left_out + kept
        if left_out > _MAX_SHARE_UNTAGGED * total:
            problem = f"in {left_out:,} of {total:,} sentences, `_` says that a tag is missing"
            fix = "remove them, or check `label_column`"
            self.report("blank_tags", f"{problem}; {fix}", place=place, setting="label_column")
        else:
            problem = f"{left_out:,} sentences are left out, since `_` says that a tag is missing"
            self.report("blank_tags", problem, refuse=False, place=place)

    def span_notes(self, notes: Notes, tags: Counts) -> None:
        """Reports what was mended or left out when character spans became the BIO `tags`."""
        num_spans = sum(count for tag, count in tags.items() if tag.startswith("B-"))
        # Offsets that count in another way cut many words, and a careless mouse only a few.
        max_cuts = max(_CUT_SPANS_BY_CHANCE, _MAX_SHARE_CUT_SPANS * num_spans)
        for description, note in notes.items():
            refuse = note["refuses_if_many"] and note["count"] > max_cuts
            place = Line(note["path"], note["line"])
            self.report("span_borders", f"{note['count']:,} {description}", refuse, place)

    def too_long(self, left_out: int, kept: int) -> None:
        """Checks the numbers of examples over and within max_seq_length."""
        if left_out > _MAX_SHARE_TOO_LONG * (left_out + kept):
            problem = f"max_seq_length leaves out {left_out:,} of {left_out + kept:,} examples"
            self.report("too_long", f"{problem}; raise it, or give shorter ones")

    def unseen_labels(self, counts: Counts, ids: np.ndarray, known: Sequence[str]) -> None:
        """Compares labels with the `known` ones. `ids` is negative for each label that is not."""
        unseen = [label for label, label_id in zip(counts, ids, strict=True) if label_id < 0]
        share = sum(counts[label] for label in unseen) / sum(counts.values())
        if share >= _SHARE_UNSEEN_REFUSED:
            problem = f"{share:.0%} of its labels are not in the training data"
            problem += f": it has {show(unseen)} and training {show(known)}; check `label_column`"
            self.report("unseen_labels", problem, setting="label_column")
        for label in unseen_placeholders(counts, unseen, known):
            problem = f"{label!r} would count as an error, but usually says that a label is missing"
            self.report("blank_tags", f"{problem}; remove those rows")
        for label in lists_of_known(unseen, known):
            problem = f"the label {show(label)} lists several of the training data's labels"
            fix = "write it as the training data does, or for several labels set `label_separator`"
            self.report("several_labels", f"{problem}; {fix}", setting="label_separator")

    def unknown_words(self, unknown: int, total: int, fatal: bool = True) -> None:
        """Checks the share of unknown words. It is not `fatal` for a model that reads spellings."""
        if total < _MIN_WORDS_WARNED or unknown < _SHARE_UNKNOWN_WARNED * total:
            return
        problem = f"{unknown / total:.0%} of its words are not in the vocabulary"
        fix = "check its language and columns, and train's `tokenizer` and `vocabulary`"
        is_certain = total >= _MIN_WORDS_REFUSED and unknown >= _SHARE_UNKNOWN_REFUSED * total
        self.report("unknown_words", f"{problem}; {fix}", fatal and is_certain, setting="tokenizer")

    def pairs(self, found: Mapping[str, Any]) -> None:
        """Reports what `Alignment.found` has noted of a translator's pairs."""
        if "marks" in found:
            self.report("marks", found["marks"]["problem"], place=Line(*found["marks"]["place"]))
        if "last" in found:
            problem = "one side ends here and the other is blank, so the lines may not align"
            problem += "; find the line that is missing"
            self.report("alignment", problem, place=Line(*found["last"]))
        if "shifted" in found:
            problem = "near this line, sentences begin to be as long as a neighbour's translation"
            problem += "; find the line that is missing"
            self.report("alignment", problem, place=Line(*found["shifted"]))
        elif "lost" in found:
            problem = "from about here, the lengths of the two sides no longer agree"
            problem += "; check that the lines align"
            self.report("alignment", problem, place=Line(*found["lost"]))
        if found.get("constant"):
            problem = f"one side is nearly always {show(found['constant'])}"
            problem += "; set `columns` to [source, target]"
            self.report("columns", problem, setting="columns")
        if "header" in found:
            header = found["header"]
            problem = (
                f"{show(header['cells'])} is read as a pair, but may be a header; set `header`"
            )
            self.report("lone_row", problem, refuse=False, place=Line(*header["place"]))


def _are_mostly_sentences(cells: Sequence[str]) -> bool:
    return sum(" " in cell or cell.startswith("[") for cell in cells) > len(cells) / 2
