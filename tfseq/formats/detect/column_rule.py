"""The one rule by which every task chooses a column that the user has not set.

It takes the column with an exact usual name, or else the only candidate. Otherwise the table is
refused with a list of the candidates. A task only says which columns could be what it looks for.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.table import Role

# The exact usual names, in lower case.
EXACT_TEXT = ("text",)
EXACT_LABEL = ("label", "labels", "class")
EXACT_WORD = ("form", "word", "words", "token", "tokens")
EXACT_TAG = ("label", "labels", "tag", "tags", "ner", "ner_tag", "entity", "upos")

Names = Mapping[int, str]  # The names of some columns by their numbers. "" is no name.

# A column holds classes if it has few distinct values, and each is in several rows on average.
_MAX_CLASSES = 50
MIN_ROWS_PER_CLASS = 4
_MAX_LISTED = 8


class Chosen(NamedTuple):
    """The columns for one role.

    With a `doubt`, which lists other candidates, the table is refused unless that is allowed.
    """

    columns: list[int]
    doubt: str | None = None


def choose_column(
    path: Path,
    role: Role,
    names: Names,
    exact_names: Sequence[str],
    rivals_of: Callable[[int], Names],
) -> Chosen:
    """Applies the rule to the columns in `names`, of which there is at least one.

    The candidates are those that are named like the role, or all if none is. `rivals_of` returns
    the further ones that, by their content, could do as well as a given column.
    """
    candidates = named_columns(names, role, exact_names) or list(names)
    first = candidates[0]
    if names[first].lower() in exact_names:
        rivals = {column: names[column] for column in candidates[1:]}
    elif len(candidates) == 1:
        rivals = dict(rivals_of(first))
    else:
        raise unclear_columns(path, role, {column: names[column] for column in candidates})
    return Chosen([first], describe_doubt(role, {first: names[first]}, rivals))


def named_columns(names: Names, role: Role, exact_names: Sequence[str]) -> list[int]:
    """Returns the columns with an exact usual name, or else those that are named like the role."""
    exact = [column for column, name in names.items() if name.lower() in exact_names]
    if exact:
        return sorted(exact, key=lambda column: exact_names.index(names[column].lower()))
    return [column for column, name in names.items() if role.fits(name)]


def describe_doubt(role: Role, taken: Names, rivals: Names) -> str | None:
    if not rivals:
        return None
    doubt = f"{_listed(rivals)} could be the {_purpose(role)} as well as {_listed(taken)}"
    return f"{doubt}; set `{role.option}`"


def unclear_columns(path: Path, role: Role, candidates: Names) -> DataError:
    problem = f"cannot tell which column is the {_purpose(role)}"
    fix = f"set `{role.option}` to one of {_listed(candidates)}"
    if not any(candidates.values()):  # Without a header, the lines may be split wrongly.
        fix += ", or set `separator`"
    return DataError(path, f"{problem}; {fix}", setting=role.setting)


def is_other_labelling(cells: Sequence[str], labels: Sequence[str]) -> bool:
    """Returns whether `cells` hold classes that do not follow from the `labels` of their rows.

    A column that only gives each label a number or another name is thus no other labelling.
    """
    return holds_classes(cells) and len(set(zip(cells, labels, strict=True))) > len(set(labels))


def holds_classes(cells: Sequence[str]) -> bool:
    return 1 < len(set(cells)) <= min(_MAX_CLASSES, len(cells) / MIN_ROWS_PER_CLASS)


def mostly(holds: Callable[[str], object], cells: list[str]) -> bool:
    """Judges the filled cells by their majority, so that one odd cell changes nothing."""
    filled = [cell for cell in cells if cell]
    return len(list(filter(holds, filled))) > len(filled) / 2


def _purpose(role: Role) -> str:
    return role.option.removesuffix("_column")


def _listed(names: Names) -> str:
    shown = [show(name) if name else str(column) for column, name in names.items()]
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED:] = ["..."]
    return ", ".join(shown)
