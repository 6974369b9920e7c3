"""The base of the formats of annotation tools. It gives each text one answer to learn.

All annotators' answers for a text are its ballot, and the one that is taken is its verdict.

A tool's reader only turns a record into an `Item`. An export is read whole for training, since the
annotations of one text may lie anywhere in it, and so are all of a tool's exports in a data set,
since each annotator may have a file. Prediction takes every record, whatever its verdict.
"""

import collections
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.annotated import Notes, Span, add_note, tag_spans
from tfseq.formats.ballots import collect_ballots, joined_files, read_strings, without_rejections
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.delimited import Row
from tfseq.formats.detect.column_rule import is_other_labelling
from tfseq.formats.detect.header import SOURCE, TARGET, TEXT
from tfseq.formats.label_cells import list_cell
from tfseq.formats.labelled import Examples, Reader, ReadingOptions, joined_pair
from tfseq.formats.offsets import CHARACTERS, Counting, in_characters, refuse_other_counting
from tfseq.formats.pairs import PairReader
from tfseq.formats.records import Record, Records, cell_of
from tfseq.formats.table import Column, Role, Table
from tfseq.formats.table_format import TableFormat
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, Texts
from tfseq.formats.token_files import Opened, TaggedFormat, is_named, sentence_lines
from tfseq.formats.tool_fields import Names
from tfseq.formats.tool_records import export_records, export_table, head_records
from tfseq.formats.verdicts import (
    REJECTED,
    UNANSWERED,
    Ballot,
    Item,
    Kind,
    Values,
    Verdict,
    majority,
    mean,
    union,
    verdict_of,
)

Settled = list[tuple[Ballot, Verdict]]

_PARTIAL = (
    "texts have only an `answer` of yes or no to a proposed span, so their other names would be "
    "learned as O; annotate them in full"
)


class _Answers(NamedTuple):
    """The ballots of an export, and the names of the fields that they were taken from."""

    ballots: list[Ballot]
    texts: list[str]
    question: str
    doubt: str | None = None  # It describes another answer that could be learned.


class ToolFormat(TableFormat, TaggedFormat):
    """The export of an annotation tool. Implement `is_marked` and `item`.

    Attributes:
        counting: How the tool counts the offsets of spans.
        verdict_field: The field that accepts or rejects an item, and can be learned as its label.
        nesting_field: A field that holds all answers. As a column, it names none of them.
    """

    counting: ClassVar[Counting] = CHARACTERS
    verdict_field: ClassVar[str | None] = None
    nesting_field: ClassVar[str | None] = None

    def is_marked(self, record: Record) -> bool:
        """Returns whether a record has marks that only this tool writes."""
        raise NotImplementedError

    def item(self, record: Record, place: Line) -> Item:
        """Returns what a record holds."""
        raise NotImplementedError

    def first_records(self, file: TextFile) -> list[Record]:
        return head_records(file)

    def records(self, file: TextFile) -> Records:
        return export_records(file)

    def owns(self, file: TextFile) -> bool:
        return any(self.is_marked(record) for record in head_records(file))

    def group_of(self, file: TextFile) -> str | None:
        return type(self).__qualname__

    def open_table(
        self,
        file: TextFile,
        roles: Sequence[Role],
        separator: str | None = None,
        header: bool | None = None,
        labels: Collection[str] = (),
        speech: bool = False,
    ) -> Table:
        """Returns the fields of every record, to predict on."""
        first_items = self._first_items(file)
        names = Names(file.path, first_items).fields

        def cells(item: Item) -> list[str]:
            return [cell_of(item.fields, name) for name in names]

        def rows() -> Iterator[Row]:
            return ((item.line, cells(item)) for item in self._items(file))

        def records() -> Records:
            return ((item.line, item.fields) for item in self._items(file))

        sample = [cells(item) for item in first_items]
        width = len(names)
        return Table(
            file.path, self.description, names, width, sample, rows, is_json=True, records=records
        )

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        chosen: list[Column] = [*Names(file.path, self._first_items(file)).text(options.role)]
        role = options.role._replace(given=chosen, trained=())
        return super().read_texts(file, options._replace(role=role))

    def open_labelled(
        self, file: TextFile, options: ReadingOptions, labels: Collection[str]
    ) -> Reader:
        self._check_layout(file, options.separator, options.header)

        def collect(items: list[Item], names: Names) -> _Answers:
            pair = names.set_by(options.pair) if options.pair else []
            texts, question = names.choose(options.text, options.label, Kind.LABELS, pair)
            texts = texts + pair
            if question == self.verdict_field:
                items = without_rejections(items)
            ballots = collect_ballots(items, names, texts, question, read_strings)
            doubt = None
            if not options.numeric and not names.set_by(options.label):
                doubt = _rival_answer(items, names, question, texts)
            return _Answers(ballots, texts, question, doubt)

        ballots, texts, question, doubt = self._read(file, collect)
        rule = mean if options.numeric else majority
        settled = [(ballot, verdict_of(ballot, rule, options.several)) for ballot in ballots]
        columns = {"text": texts, "label": [question]}
        if options.pair:
            columns = {"text": texts[:-1], "pair": texts[-1:], "label": [question]}
        about = self._about(settled, file, **columns)
        if not options.numeric and not labels:
            self._refuse_one_class(settled, file)
        return _ToolReader(
            path=file.path,
            encoding=options.encoding,
            about=about,
            kind="records",
            several=options.several,
            doubt=doubt,
            doubt_setting="label_column",
            names=columns,
            companions=[companion.path for companion in file.companions],
            settled=settled,
        )

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        self._check_layout(file, separator, header)
        items = list(self._items(file))
        _refuse_without_annotations(items, file)
        names = Names(file.path, items)
        sides = names.set_by(role)
        if not sides:
            source_role = Role(role.option, None, f"{SOURCE}|{TEXT}")
            texts, question = names.choose(source_role, Role(role.option, None, TARGET), Kind.TEXTS)
            sides = [*texts, question]
        source, target = sides
        # To translate the other way, the annotators' answer is the source.
        is_reversed = source not in names.texts and target in names.texts
        text, question = reversed(sides) if is_reversed else sides
        ballots = collect_ballots(items, names, [text], question, read_strings)
        settled = [(ballot, verdict_of(ballot, union, may_be_empty=False)) for ballot in ballots]

        def pairs() -> Iterator[tuple[int, Sequence[str]]]:
            for ballot, verdict in settled:
                for translation in verdict.values:
                    pair = [ballot.texts[0], translation]
                    if is_reversed:
                        pair.reverse()
                    yield ballot.item.line, pair

        about = self._about(settled, file, source=[source], target=[target])
        return PairReader([file.path], about, pairs, sides)

    def open_tagged(
        self, file: TextFile, options: ColumnOptions, trained: Layout | None, notes: Notes
    ) -> Opened:
        known = trained.own_names() if trained else []
        label_column = None if options.label_column == self.nesting_field else options.label_column
        text_role = Role("word_column", options.word_column, TEXT, known[:1])
        no_usual_name = "(?!)"  # This pattern matches nothing.

        def read_spans(values: list[Any], text: str, place: Line) -> Values:
            if options.strict and not is_named(options):
                refuse_other_counting(text, values, self.counting, place)
            spans = in_characters(text, values, self.counting, place)
            return tuple(_trimmed(span, text) for span in spans)

        def collect(items: list[Item], names: Names) -> _Answers:
            span_role = Role("label_column", label_column, no_usual_name)
            if set(known[1:]) <= set(names.questions(Kind.SPANS)):
                span_role = span_role._replace(trained=known[1:])
            texts, question = names.choose(text_role, span_role, Kind.SPANS)
            ballots = collect_ballots(items, names, texts, question, read_spans)
            return _Answers(ballots, texts, question)

        ballots, texts, question, _ = self._read(file, collect)
        settled = [(ballot, verdict_of(ballot, majority, may_be_empty=True)) for ballot in ballots]
        _refuse_if_all_left_out(settled, file)
        layout = Layout.of_records([texts[0], question])
        return Opened(layout, _tagged_lines(settled, notes))

    def open_input(
        self,
        file: TextFile,
        options: ColumnOptions,
        trained: Layout | None,
        labels: Collection[str],
    ) -> Opened:
        role = Role("word_column", options.word_column, TEXT)
        texts = self.read_texts(file, TextOptions(None, role, file.encoding))
        return Opened(Layout(), (" ".join(text.split()).encode() for _, text in texts))

    def _first_items(self, file: TextFile) -> list[Item]:
        return [self.item(record, Line(file.path, 1)) for record in self.first_records(file)]

    def _items(self, file: TextFile) -> Iterator[Item]:
        for line, record in self.records(file):
            yield self.item(record, Line(file.path, line))

    def _read(self, file: TextFile, collect: Callable[[list[Item], Names], _Answers]) -> _Answers:
        """Joins what `collect` takes from a file and its companions. The first gives the names."""
        answers = []
        all_items = []
        unannotated = []
        for part in (file, *file.companions):
            items = list(self._items(TextFile(part.path, part.encoding)))
            all_items += items
            if any(item.annotations for item in items):
                answers.append(collect(items, Names(part.path, items)))
            else:
                unannotated += [Ballot(item, (), [], Line(part.path, item.line)) for item in items]
        _refuse_without_annotations(all_items, file)
        ballots = joined_files([each.ballots for each in answers]) + unannotated
        doubt = next((each.doubt for each in answers if each.doubt), None)
        return answers[0]._replace(ballots=ballots, doubt=doubt)

    def _check_layout(self, file: TextFile, separator: str | None, header: bool | None) -> None:
        """Refuses `separator` and `header`, unless they agree with what was detected."""
        if separator is None and header is None:
            return
        table = export_table(file)
        if table and separator and separator.replace("\\t", "\t") == table.separator:
            separator = None
        if table and header:
            header = None
        self.refuse_options(file, {"separator": separator, "header": header})

    def _about(self, settled: Settled, file: TextFile, **taken: list[str]) -> str:
        """Says in words how the file is read, and how many of its texts are left out."""
        _refuse_if_all_left_out(settled, file)
        parts = [self.description]
        if file.companions:
            parts.append(f"joined from {1 + len(file.companions):,} files")
        for purpose, names in taken.items():
            if names:
                parts.append(f"{purpose} in {' and '.join(map(show, names))}")
        return ", ".join(parts) + _counted(verdict.left_out for _, verdict in settled)

    def _refuse_one_class(self, settled: Settled, file: TextFile) -> None:
        """Refuses an export with a single label, if its left-out texts could be a second class.

        Where annotators were asked about one label, those are the rejected or unanswered texts.
        """
        classes = {value for _, verdict in settled for value in verdict.values}
        reasons = {verdict.left_out for _, verdict in settled}
        if len(classes) != 1:
            return
        problem = f"has only the label {show(classes.pop())}"
        if REJECTED in reasons:
            fix = f"set `label_column` to {self.verdict_field!r} to learn where it is rejected"
            raise DataError(file.path, f"{problem}; {fix}", setting="label_column")
        if UNANSWERED in reasons:
            fix = "set `labels` to 'multiple' to learn which texts lack it"
            raise DataError(file.path, f"{problem}; {fix}", setting="labels")


@dataclasses.dataclass(frozen=True, kw_only=True)
class _ToolReader(Reader):
    names: dict[str, list[str]]  # Those of the text, the label and any second text.
    companions: list[Path]
    settled: Settled = dataclasses.field(repr=False)

    def columns(self) -> dict[str, Any]:
        return self.names

    def files(self) -> list[Path]:
        return [self.path, *self.companions]

    def examples(self) -> Examples:
        for ballot, verdict in self.settled:
            if verdict.left_out:
                continue
            line = ballot.place
            if "pair" in self.names:
                text = joined_pair(" ".join(ballot.texts[:-1]), ballot.texts[-1])
            else:
                text = " ".join(ballot.texts)
            if self.several:
                yield line, list_cell(verdict.values), text
            elif len(verdict.values) == 1:
                yield line, verdict.values[0], text
            else:
                labels = show(list(verdict.values))
                problem = f"has the labels {labels}; give one, or set `labels` to 'multiple'"
                raise DataError(line, problem, setting="labels")


def _rival_answer(items: list[Item], names: Names, question: str, texts: list[str]) -> str | None:
    """Returns a doubt for the user, if another question could be the label as well as `question`.

    In a flat export, a column called "label" may have been imported, and not be the answer.
    """

    annotations = [annotation for item in items for annotation in item.annotations]

    def cells(name: str) -> list[str]:
        return [str(annotation.values_of(name)) for annotation in annotations]

    for name in names.questions(Kind.LABELS):
        if name not in texts and is_other_labelling(cells(name), cells(question)):
            return f"{name!r} could be the label as well as {question!r}; set `label_column`"
    return None


def _trimmed(span: Span, text: str) -> Span:
    """Leaves out spaces at the ends, on which annotators need not agree."""
    covered = text[span.start : span.end]
    if covered.isspace():
        return span
    start = span.end - len(covered.lstrip())
    return Span(start, start + len(covered.strip()), span.label)


def _tagged_lines(settled: Settled, notes: Notes) -> Iterator[bytes]:
    for ballot, verdict in settled:
        place = ballot.place
        if verdict.left_out:
            add_note(notes, f"texts are left out, since {verdict.left_out}", place)
            continue
        if all(vote.annotation.is_partial for vote in ballot.votes):
            add_note(notes, _PARTIAL, place, refuses_if_many=True)
        tokens, tags = tag_spans(ballot.texts[0], list(map(list, verdict.values)), place, notes)
        yield from sentence_lines({"a token": tokens, "a tag": tags}, place)


def _refuse_without_annotations(items: list[Item], file: TextFile) -> None:
    if not any(item.annotations for item in items):
        reasons = _counted(item.why_empty for item in items)
        problem = f"has no annotations{reasons}; export it again once there are some"
        raise DataError(file.path, problem)


def _refuse_if_all_left_out(settled: Settled, file: TextFile) -> None:
    reasons = [verdict.left_out for _, verdict in settled]
    if all(reasons):
        raise DataError(file.path, f"has nothing to learn{_counted(reasons)}; check the export")


def _counted(reasons: Iterable[str | None]) -> str:
    """Returns a remark in brackets on how many texts are left out for each reason, if any are."""
    counts = collections.Counter(reason for reason in reasons if reason)
    if not counts:
        return ""
    parts = [f"{count:,} since {reason}" for reason, count in counts.items()]
    return f" (texts left out: {', '.join(parts)})"
