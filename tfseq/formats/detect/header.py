"""The one rule that tells a table's header from its first row, and the names that it knows."""

from collections.abc import Collection, Sequence

from tfseq.formats.delimited import Row
from tfseq.formats.table import Role


def _names(words: str) -> str:
    """Also matches a name that ends in one of the words, such as review_text or reviewText."""
    return rf"(.{{1,20}}([ _.-]|(?<=[a-z])(?=[A-Z])))?(?i:({words.replace(' ', '|')})s?)"


TEXT = _names(
    "text sentence title question content review body utterance tweet message document query "
    "comment headline description"
)
LABEL = _names("label class category intent target sentiment topic tag cats")
WORD = "(?i:form|words?|tokens?|text)"
TAG = _names("label tag ner ne bio iob entity gold class chunk upos xpos pos lemma")
SOURCE = r"(?i:(source|src|input)\w*( text| sentence)?)"
TARGET = r"(?i:(target|tgt|trg|output|translation)\w*( text| sentence)?)"
_CODES = (
    "af ar bg bn ca cs cy da de el en es et eu fa fi fr ga gl gu he hi hr hu id is it ja ka kk km "
    "ko lt lv ml mr ms nb ne nl no pa pl pt ro ru si sk sl sq sr sv sw ta te th tl tr uk ur vi zh "
    "ara ben bul ces cmn dan deu ell eng est fas fin fra fre ger heb hin hrv hun ind ita jpn kor "
    "nld nob pol por ron rus spa swe swh tam tha tur ukr urd vie zho"
).replace(" ", "|")
_TONGUES = (
    "arabic bengali chinese czech danish dutch english finnish french german greek hebrew hindi "
    "hungarian indonesian italian japanese korean persian polish portuguese romanian russian "
    "spanish swahili swedish tamil thai turkish ukrainian urdu vietnamese"
).replace(" ", "|")
# "It" and "No" start sentences, so a code counts only in one case.
LANGUAGE = rf"(\w+_)?({_CODES}|{_CODES.upper()}|(?i:{_TONGUES}))(_\w+|-[A-Z]\w+| (?i:text))?"


def find_header(
    rows: Sequence[Row],
    width: int,
    roles: Sequence[Role],
    given: bool | None = None,
    labels: Collection[str] = (),
    least: int = 1,
) -> int | None:
    """Returns the header's place among the first rows of a table. Only titles may precede it.

    A row is the header if it names a column that a setting names, if the rows below it are
    numbered and it is not, or if it has `least` usual names and holds no label.
    """
    named = {x.lower() for role in roles for x in role.wanted() if isinstance(x, str)}
    for place, (_, cells) in enumerate(rows[:20] if given is not False else ()):
        cells, later = [cell.strip() for cell in cells], [row for _, row in rows[place + 1 :]]
        if len({*cells} - {""}) < min(2, width):
            continue
        numbered = len(later) > 2 and _counts_up([row[0] for row in later])
        if given or named & {*map(str.lower, cells)} or (numbered and not cells[0].isdecimal()):
            return place
        hits = [cell for cell in cells if any(role.fits(cell) for role in roles)]
        short = all(len(cell.split()) <= 3 for cell in cells) and " " not in "".join(hits)
        if len(hits) >= (least if short else 2) and not _holds_label(cells, later, labels):
            return place
        if len(cells) >= width:
            break
    return None


def _counts_up(cells: Sequence[str]) -> bool:
    """Whether the cells are row numbers."""
    numbers = [int(cell) for cell in cells if cell.strip().isdecimal() and len(cell) < 20]
    return len(cells) == len(numbers) and numbers == sorted(set(numbers))


def _holds_label(cells: list[str], later: list[list[str]], labels: Collection[str]) -> bool:
    """A word like "question" can be a label too, but then it recurs in the least varied column."""
    rows = [[x.strip() for x in row] for row in later if len(row) == len(cells)]
    values = [{row[n] for row in rows if row != cells} for n in range(len(cells))]
    column = min((n for n, x in enumerate(cells) if x), key=lambda n: (len(values[n]), -n))
    return cells[column] in values[column] or any(cell in labels for cell in cells)
