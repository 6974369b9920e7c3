"""The one rule that tells a table's header from its first row, and the names that it knows.

Each public constant is a regular expression for the usual names of one kind of column.
"""

import re
from collections.abc import Collection, Sequence

from tfseq.formats.delimited import Row
from tfseq.formats.table import Role


def _names(words: str) -> str:
    """Returns a pattern for the words, their plurals, and names like review_text or reviewText."""
    prefix = r".{1,20}([ _.-]|(?<=[a-z])(?=[A-Z]))"
    any_word = words.replace(" ", "|")
    return f"({prefix})?(?i:({any_word})s?)"


TEXT = _names(
    "text sentence title question content review body utterance tweet message document query "
    "comment headline description"
)
LABEL = _names("label class category intent target sentiment topic tag cats")
LABELS = f"{LABEL}|{_names('categorie genre emotion')}"
NUMBER = f"{LABEL}|{_names('score rating value similarity star price')}"
TOKEN = "(?i:form|words?|tokens?)"
WORD = f"(?:{TOKEN}|(?i:text))"
TAG = _names("label tag ner ne bio iob entity gold class chunk upos xpos pos")
_OF_TEXT = r"(?i:[ /](text|word|sentence)s?)*"
SOURCE = rf"(?i:(?!.*(lang|id$))(source|src|input|original)\w*){_OF_TEXT}"
TARGET = rf"(?i:(?!.*(lang|id$))(target|tgt|trg|output|translat)\w*){_OF_TEXT}"
_LANGUAGE_CODES = (
    "af ar bg bn ca cs cy da de el en es et eu fa fi fr ga gl gu he hi hr hu id is it ja ka kk km "
    "ko lt lv ml mr ms nb ne nl no pa pl pt ro ru si sk sl sq sr sv sw ta te th tl tr uk ur vi zh "
    "ara ben bul ces cmn dan deu ell eng est fas fin fra fre ger heb hin hrv hun ind ita jpn kor "
    "nld nob pol por ron rus spa swe swh tam tha tur ukr urd vie zho"
).replace(" ", "|")
_LANGUAGE_NAMES = (
    "arabic bengali chinese czech danish dutch english finnish french german greek hebrew hindi "
    "hungarian indonesian italian japanese korean persian polish portuguese romanian russian "
    "spanish swahili swedish tamil thai turkish ukrainian urdu vietnamese"
).replace(" ", "|")
# "It" and "No" start sentences, so a code counts only in all lower or all upper case.
_ANY_LANGUAGE = f"{_LANGUAGE_CODES}|{_LANGUAGE_CODES.upper()}|(?i:{_LANGUAGE_NAMES})"
LANGUAGE = rf"(\w+_)?({_ANY_LANGUAGE})(_\w+|-[A-Z]\w+)?{_OF_TEXT}"

_MAX_HEADER_ROW = 20  # No more rows than this are searched for a header below titles.
_MAX_NAME_WORDS = 3  # A cell with more words is prose.
_MIN_NUMBERED_ROWS = 3  # Fewer rows could start with rising numbers by chance.


def find_header(
    rows: Sequence[Row],
    width: int,
    roles: Sequence[Role],
    header: bool | None = None,
    labels: Collection[str] = (),
    min_names: int = 1,
) -> int | None:
    """Returns the header's index among the first rows of a table. Only titles may precede it.

    A row is the header if it has `min_names` usual names and no label, if it names a column that
    a setting names, if it numbers the columns, or if the rows below it are numbered and it is not.
    `header` is the user's option. If it is True and no row stands out, the first full row is it.
    """
    if header is False:
        return None
    wanted = [column for role in roles for column in role.wanted()]
    set_names = {column.lower() for column in wanted if isinstance(column, str)}
    # This is the first row that has all its cells. It is taken for a title only if one of the next
    # rows is clearly a header.
    first_full = None
    for index, (_, raw_cells) in enumerate(rows[:_MAX_HEADER_ROW]):
        cells = [cell.strip() for cell in raw_cells]
        if _is_title(cells, width):
            continue
        below = [row for _, row in rows[index + 1 :]]
        is_first = first_full is None
        is_example = _holds_label(cells, below, labels) and not _names_both_sides(cells)
        if not is_example and _has_usual_names(cells, roles, min_names if is_first else 2):
            return index
        if any(cell.lower() in set_names for cell in cells):
            return index
        if is_first and (_numbers_columns(cells) or _heads_numbered_rows(cells, below)):
            return index
        if is_first and (header or len(cells) >= width):
            first_full = index
        if first_full is not None and (is_example or index > first_full + 1):
            break
    return first_full if header else None


def _has_index_cell(cells: list[str]) -> bool:
    """Returns whether only the first cell is empty, as it is above the index of a DataFrame."""
    return len(cells) > 1 and not cells[0] and all(cells[1:])


def _is_title(cells: list[str], width: int) -> bool:
    """Returns whether a row has too few distinct cells to be a header, as a title has."""
    num_distinct = len(set(cells) - {""})
    return num_distinct < min(2, width) and not _has_index_cell(cells)


def _has_usual_names(cells: list[str], roles: Sequence[Role], min_names: int) -> bool:
    """Returns whether enough cells are usual names. A row that may be prose needs two."""
    names = [cell for cell in cells if any(role.fits(cell) for role in roles)]
    has_long_cell = any(len(cell.split()) > _MAX_NAME_WORDS for cell in cells)
    if has_long_cell or any(" " in name for name in names):
        min_names = 2
    return len(names) >= min_names


def _names_both_sides(cells: list[str]) -> bool:
    """Returns whether a row names a source and a target. A table of words may list those too."""
    return all(any(re.fullmatch(side, cell) for cell in cells) for side in (SOURCE, TARGET))


def _numbers_columns(cells: list[str]) -> bool:
    """Returns whether the cells are 0, 1, ..., as pandas writes for columns without names."""
    if _has_index_cell(cells):
        cells = cells[1:]
    return len(cells) > 1 and cells == [str(number) for number in range(len(cells))]


def _heads_numbered_rows(cells: list[str], below: list[list[str]]) -> bool:
    if cells[0].isdecimal() or len(below) < _MIN_NUMBERED_ROWS:
        return False
    if not all(re.fullmatch(r"\s*\d{1,18}", row[0]) for row in below):
        return False
    numbers = [int(row[0]) for row in below]
    are_rising = numbers == sorted(set(numbers))
    return are_rising or _has_index_cell(cells)


def _holds_label(cells: list[str], below: list[list[str]], labels: Collection[str]) -> bool:
    """Returns whether a row has a label, and so is an example.

    A word like "question" can be a label as well as a name, but then it recurs in the least
    varied column.
    """
    if any(cell in labels for cell in cells):
        return True
    rows = [[cell.strip() for cell in row] for row in below if len(row) == len(cells)]
    values = [{row[column] for row in rows if row != cells} for column in range(len(cells))]
    filled = [column for column, cell in enumerate(cells) if cell]
    least_varied = min(reversed(filled), key=lambda column: len(values[column]))
    return cells[least_varied] in values[least_varied]
