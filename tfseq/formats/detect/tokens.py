"""Works out how a file of tokens is laid out: CoNLL-U, CoNLL-X, plain columns or plain text."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from tfseq.core.errors import DataError, Line, show, unknown
from tfseq.formats.conll import ColumnOptions, Layout
from tfseq.formats.detect.column_rule import (
    EXACT_TAG,
    EXACT_WORD,
    Names,
    choose_column,
    is_other_labelling,
    named_columns,
)
from tfseq.formats.detect.header import TAG, WORD
from tfseq.formats.detect.token_sample import CONLLU_WIDTH, Sample, TokenRoles, token_roles
from tfseq.formats.table import Role

_CONLLU_NAMES = "id form lemma upos xpos feats head deprel deps misc".split()
_CONLLX_NAMES = dict(upostag=3, cpostag=3, xpostag=4, postag=4, phead=8, pdeprel=9)
_CONLL_WIDTHS = (8, CONLLU_WIDTH)  # CoNLL-X may leave out its last two columns.
_ID_WORD_LABEL_WIDTH = 3
_PLACEHOLDERS = ("", "_", "-", "?")
_SENTENCE_NAME = re.compile(r"sent(ence)?[ _]?(#|id|idx|no|num|number)?|id")


def training_layout(
    lines: list[str], path: Path, options: ColumnOptions, trained: Layout | None = None
) -> Layout:
    """Returns the layout of a file that must have labels, from its first lines."""
    roles = token_roles(options, trained)
    sample = Sample(lines, path, roles)
    columns = _Columns(sample, options.format)
    if columns.width < 2:
        number, cells = sample.rows[0]
        problem = f"expected a word and a label, got {show(cells[0])}"
        raise DataError(Line(path, number), f"{problem}; separate them by a tab")

    label_is_set = options.label_column is not None
    is_unknown_conll = columns.numbered and not columns.names
    if not label_is_set and is_unknown_conll and columns.width != _ID_WORD_LABEL_WIDTH:
        problem = f"has {columns.width} numbered columns, and CoNLL-U has {CONLLU_WIDTH}"
        fix = "mend the file, or set `label_column`"
        raise DataError(path, f"{problem}; {fix}", setting="label_column")

    word = columns.find(roles.word, columns.usual_word())
    label = columns.find(roles.label, columns.usual_label(word))
    if sample.names and options.strict:
        word, label = columns.choose(roles, word, label)
    if word == label:
        problem = f"column {word} would be both word and label"
        fix = "set `word_column` or `label_column`"
        raise DataError(path, f"{problem}; {fix}", setting="word_column")

    count_from_left = all(role.counts_from_left() for role in roles)
    # Where spaces separate the cells, a later cell that is empty or holds a space changes a row's
    # width. Such "ragged" rows do no harm if the word and the label come first. With tabs, a row of
    # another width is a mistake.
    has_later_cells = columns.width > max(word, label) + 1
    ragged = count_from_left and has_later_cells and not sample.tabs
    return columns.layout(word, label, ragged)


def input_layout(
    lines: list[str],
    path: Path,
    options: ColumnOptions,
    trained: Layout | None = None,
    labels: Collection[str] = (),
) -> Layout:
    """Returns the layout of a file that need not have labels, from its first lines.

    With `trained`, the columns in `options` are the training data's. Their names count wherever
    the file has them, and their places only if it has that layout, with or without its label.
    """
    roles = token_roles(options, trained)
    sample = Sample(lines, path, roles, labels)
    if trained is not None:
        return _layout_after_training(sample, options.format, roles, trained, labels)
    if not options.format and not sample.has_columns(labels):
        return Layout()
    columns = _Columns(sample, options.format)
    return columns.layout(columns.find(roles.word, columns.usual_word()))


def _layout_after_training(
    sample: Sample, kind: str | None, roles: TokenRoles, trained: Layout, labels: Collection[str]
) -> Layout:
    """Returns the layout of a file to tag, given the layout of the `trained` model's data.

    A file that has the training data's columns, with or without the label, is read by their places.
    Any other is read by its own names. `Layout()` stands for plain text, with a sentence per line.
    """
    # Rows of varying width cannot be compared by width, but their labels can be recognised.
    if trained.ragged and sample.mostly_holds(trained.label or 0, labels):
        return trained
    has_trained_width = not sample.names and sample.width in (trained.width, trained.width - 1)
    is_like_training = has_trained_width and (sample.is_numbered() or not trained.numbered)
    if not kind and not sample.has_columns(labels):
        if is_like_training:
            _refuse_even_lines(sample)
        return Layout()
    if not kind and is_like_training:
        if trained.numbered and trained.misc is None:
            kind = "conllx"
        elif not trained.numbered and sample.width != CONLLU_WIDTH:
            kind = "columns"

    columns = _Columns(sample, kind)
    if has_trained_width and columns.numbered == trained.numbered and trained.label is not None:
        word = trained.word
        label: int | None = trained.label
        if sample.width < trained.width:  # The file lacks the column of labels.
            label = None
            if trained.word > trained.label:
                word -= 1
    else:
        named_word = columns.named(roles.word)
        word = columns.usual_word() if named_word is None else named_word
        label = columns.label_to_replace(roles.label, word, labels)
    layout = columns.layout(word, label)
    if label is not None and not _has_trained_name(layout, trained):
        _check_replaced_column(sample, label, labels)
    return layout


def _refuse_even_lines(sample: Sample) -> None:
    """Refuses lines that all have the same number of cells, as they may be tokens or sentences."""
    are_even = len(sample.column(0)) == len(sample.rows)
    if are_even and len(sample.rows) > 1 and sample.width > 1:
        problem = f"every line has {sample.width} cells, so it may be a token or a sentence"
        raise DataError(sample.path, f"{problem}; set --format to columns or to text")


def _has_trained_name(layout: Layout, trained: Layout) -> bool:
    """Returns whether the column of the labels is called as it was in the training data."""
    if not layout.names or not trained.names or layout.label is None or trained.label is None:
        return False
    return layout.names[layout.label] == trained.names[trained.label].lower()


def _check_replaced_column(sample: Sample, column: int, labels: Collection[str]) -> None:
    """Refuses to write labels over other content, which may even be the words."""
    cells = {cells[column] for _, cells in sample.rows if column < len(cells)}
    filled = {cell for cell in cells if cell not in _PLACEHOLDERS}
    if filled and filled.isdisjoint(labels):
        problem = f"the labels would replace column {column}, which holds {show(min(filled))}"
        fix = "set --column to that of the words, and the labels get a column of their own"
        raise DataError(sample.path, f"{problem} and none of the model's labels; {fix}")


class _Columns:
    """The columns of a sample. `kind` is "conllu", "conllx" or "columns", or None to detect it.

    Attributes:
        numbered: Whether the first column counts the tokens.
        names: The index of each column that the file, or CoNLL, has a name for.
    """

    def __init__(self, sample: Sample, kind: str | None) -> None:
        if not sample.rows:
            kind = "conllu"
        self._sample = sample
        self._kind = kind
        looks_numbered = not kind and sample.width > 2 and sample.is_numbered()
        self.numbered = kind in ("conllu", "conllx") or looks_numbered

        self.width = sample.width
        has_conllu_rows = any(len(cells) == CONLLU_WIDTH for _, cells in sample.rows)
        if not sample.names and (kind == "conllu" or (looks_numbered and has_conllu_rows)):
            self.width = CONLLU_WIDTH

        self.names = {name: index for index, name in enumerate(sample.names)}
        if self.numbered and not self.names and (kind or self.width in _CONLL_WIDTHS):
            standard = {name: index for index, name in enumerate(_CONLLU_NAMES)} | _CONLLX_NAMES
            self.names = {name: index for name, index in standard.items() if index < self.width}
        self._sentence = self._sentence_column()

    def _sentence_column(self) -> int | None:
        """Returns the column that numbers the sentences, if there is one."""
        if self.numbered:
            return None
        for name, index in self.names.items():
            if _SENTENCE_NAME.fullmatch(name) and (name != "id" or self._sample.repeats(index)):
                return index
        return None

    def choose(self, roles: TokenRoles, word: int, label: int) -> tuple[int, int]:
        """Applies the rule for columns to a file that names them.

        `word` and `label` stay if their role is set or has the training data's name.
        """
        sample = self._sample
        free = {n: name for n, name in enumerate(sample.names) if n != self._sentence}
        if self.numbered:
            del free[0]
        label_is_known = self._is_known(roles.label)
        if not self._is_known(roles.word):
            tags = [label] if label_is_known else named_columns(free, roles.label, EXACT_TAG)
            words = {
                column: name
                for column, name in free.items()
                if roles.word.fits(name) or not sample.mostly_matches(column, r"\d*")
            }
            for column in tags or [label]:
                words.pop(column, None)
            if words:
                word = self._choose(roles.word, words, EXACT_WORD)
        free.pop(word, None)
        if not label_is_known:
            # A column of numbers before the words counts them, or their sentences.
            for column in range(word):
                is_count = sample.mostly_matches(column, r"\d*")
                if is_count and not roles.label.fits(sample.names[column]):
                    free.pop(column, None)
            if free:
                label = self._choose(roles.label, free, EXACT_TAG)
        return word, label

    def _is_known(self, role: Role) -> bool:
        return role.given is not None or self.named(role) is not None

    def _choose(self, role: Role, free: Names, exact_names: Sequence[str]) -> int:
        sample = self._sample

        def rivals_of(column: int) -> Names:
            if role.option == "word_column":  # Classes are no rivals of words.
                return {}
            cells = sample.column(column)
            return {n: free[n] for n in free if is_other_labelling(sample.column(n), cells)}

        chosen = choose_column(sample.path, role, free, exact_names, rivals_of)
        if chosen.doubt:
            raise DataError(sample.path, chosen.doubt, setting=role.setting)
        return chosen.columns[0]

    def usual_word(self) -> int:
        """Returns the column that is named like words, or else the first that looks like them."""
        for name, index in self.names.items():
            if re.fullmatch(WORD, name):
                return index
        if self.numbered:
            return min(1, self.width - 1)
        sample = self._sample
        candidates = [index for index in range(sample.width - 1) if index != self._sentence]
        filled = [index for index in candidates if any(sample.column(index))]
        for index in filled:
            if not sample.repeats(index) and not sample.mostly_matches(index, r"\d+"):
                return index
        return filled[0] if filled else 0

    def usual_label(self, word: int) -> int:
        """Returns UPOS, or else the last column that is named like tags, or else the last."""
        if "upos" in self.names:
            return self.names["upos"]
        named = [index for name, index in self.names.items() if re.fullmatch(TAG, name)]
        if named:
            return max(named)
        last = self.width - 1
        if last == word and self._sample.names:
            return last - 1
        return last

    def label_to_replace(self, role: Role, word: int, labels: Collection[str]) -> int | None:
        """Returns the column that predicted labels go into, or None if they need a new one."""
        label = self.named(role)
        if label is not None:
            return label
        label = self.usual_label(word)
        holds_labels = "upos" in self.names or self._sample.mostly_holds(label, {*labels, "_", ""})
        return label if holds_labels and label != word else None

    def named(self, role: Role) -> int | None:
        """Returns the column with the training data's name, or with the name that is set."""
        for name in (*role.trained, role.given):
            if str(name).lower() in self.names:
                return self.names[str(name).lower()]
        return None

    def find(self, role: Role, default: int) -> int:
        """Returns the column of a role by its name or its number, or `default` if none is set."""
        index = self.named(role)
        if index is not None:
            return index
        column = role.given
        if column is None:
            return default
        if isinstance(column, int) and -self.width <= column < self.width:
            return column % self.width
        if isinstance(column, str) and self.names:
            problem = f"`{role.option}`: {unknown('column', column, self.names)}"
        else:
            problem = f"`{role.option}` is {show(column)}"
            problem += f"; the file has columns 0 to {self.width - 1}"
        raise DataError(self._sample.path, problem, setting=role.setting)

    def layout(self, word: int, label: int | None = None, ragged: bool = False) -> Layout:
        sample = self._sample
        has_misc = self.numbered and self._kind != "conllx"
        return Layout(
            width=self.width,
            tabs=sample.tabs or self.width == 1 or self._kind == "conllu",
            numbered=self.numbered,
            word=word,
            label=label,
            header=sample.header,
            misc=self.names.get("misc") if has_misc else None,
            quoted=sample.quoted,
            sentence=None if self._sentence in (word, label) else self._sentence,
            ragged=ragged,
            names=list(self.names)[: self.width],
        )
