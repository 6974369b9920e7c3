"""Judges by its cells whether a column holds texts, since a table may have none that does."""

import re

from tfseq.core.errors import show
from tfseq.formats.detect.column_rule import holds_classes, mostly
from tfseq.formats.detect.header import TEXT
from tfseq.formats.table import Role, Table

# Cells that are no texts, by what messages call them.
_OTHER_KINDS = {
    "numbers or dates": re.compile(
        r"[-+$€£]?\.?\d[\d.,:/-]*([eE][-+]?\d+)?%?|\d{4}-\d\d-\d\d[T ]\d\d:[\d:.+ Z-]+"
    ),
    "names of files": re.compile(r"(?i)\S+\.(txt|pdf|docx?|jpe?g|png|wav|mp3|flac|npy)"),
    "IDs": re.compile(r"(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}"),  # UUIDs and hashes.
}
# A name such as "num_comments" ends like that of a text, but is that of a count.
_COUNT_NAME = re.compile(r"(?i:n|nb|no|num|number|count|total)([ _.-]|(?=[A-Z][a-z])).*")
_MIN_PROSE_WORDS = 3  # With fewer words, a cell could be the name of a person, a place or a class.
_MIN_PROSE_CHARACTERS = 6  # The same, for a script without spaces.
_WITHOUT_SPACES = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u9fff]")


def doubt_about_text(table: Table, column: int, role: Role) -> str | None:
    """Says why a column that was taken for want of another is no text, and what to do.

    A column that is set, or that has a usual name or the training data's, is beyond doubt.
    """
    name = table.header[column] if table.header else ""
    if role.given is not None or _is_known_name(name, role):
        return None
    cells = [row[column] for row in table.sample if row[column]]
    kind = _other_kind(cells)
    if kind is None and name:
        kind = _short_kind(cells, role)
    if kind is None:
        return None
    problem = "has no column of texts"
    if role.trained:
        problem += f", such as {role.trained[0]!r} in the training data"
    problem += f": {table.name(column)} holds {kind}, such as {show(cells[0])}"
    return f"{problem}; add one, or name that column in `{role.option}`"


def _is_known_name(name: str, role: Role) -> bool:
    if name.lower() in role.trained_names():
        return True
    if _COUNT_NAME.fullmatch(name):
        return False
    return role.fits(name) or bool(re.fullmatch(TEXT, name))


def _other_kind(cells: list[str]) -> str | None:
    for kind, pattern in _OTHER_KINDS.items():
        if mostly(pattern.fullmatch, cells):
            return kind
    return None


def _short_kind(cells: list[str], role: Role) -> str | None:
    """Judges a column whose name says nothing. Short cells may be texts, as names to classify are.

    So they count only if they recur as classes do, or if the training data's column is missing.
    """
    if not cells or mostly(_is_prose, cells):
        return None
    if holds_classes(cells):
        return "classes"
    if role.trained:
        return "short values"
    return None


def _is_prose(cell: str) -> bool:
    if len(cell.split()) >= _MIN_PROSE_WORDS:
        return True
    return len(_WITHOUT_SPACES.findall(cell)) >= _MIN_PROSE_CHARACTERS
