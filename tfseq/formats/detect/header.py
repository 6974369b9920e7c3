"""The one rule that tells a table's header from its first row, and the names that it knows."""

import re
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
LABELS = f"{LABEL}|{_names('categorie genre emotion')}"
NUMBER = f"{LABEL}|{_names('score rating value similarity star price')}"
TOKEN = "(?i:form|words?|tokens?)"
WORD = f"(?:{TOKEN}|(?i:text))"
TAG = _names("label tag ner ne bio iob entity gold class chunk upos xpos pos")
_OF_TEXT = r"(?i:[ /](text|word|sentence)s?)*"
SOURCE = rf"(?i:(?!.*(lang|id$))(source|src|input|original)\w*){_OF_TEXT}"
TARGET = rf"(?i:(?!.*(lang|id$))(target|tgt|trg|output|translat)\w*){_OF_TEXT}"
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
LANGUAGE = rf"(\w+_)?({_CODES}|{_CODES.upper()}|(?i:{_TONGUES}))(_\w+|-[A-Z]\w+)?{_OF_TEXT}"


def find_header(
    rows: Sequence[Row],
    width: int,
    roles: Sequence[Role],
    given: bool | None = None,
    labels: Collection[str] = (),
    least: int = 1,
) -> int | None:
    """Returns the header's place among the first rows of a table. Only titles may precede it.

    A row is the header if it names a column that a setting names, if it numbers the columns, if
    the rows below it are numbered and it is not, or if it has `least` usual names and no label.
    """
    named = {x.lower() for role in roles for x in role.wanted() if isinstance(x, str)}
    full = None  # The first whole row. It is a title only if a plain header follows at once.
    for place, (_, cells) in enumerate(rows[:20] if given is not False else ()):
        cells, later = [cell.strip() for cell in cells], [row for _, row in rows[place + 1 :]]
        indexed = not cells[0] and len(cells) > 1 and all(cells[1:])
        if len({*cells} - {""}) < min(2, width) and not indexed:
            continue
        hits = [cell for cell in cells if any(role.fits(cell) for role in roles)]
        short = all(len(cell.split()) <= 3 for cell in cells) and " " not in "".join(hits)
        is_example = _holds_label(cells, later, labels)
        if len(hits) >= (least if short and full is None else 2) and not is_example:
            return place
        numbers = [int(row[0]) for row in later if re.fullmatch(r"\s*\d{1,18}", row[0])]
        numbered = len(numbers) == len(later) > 2 and (indexed or numbers == sorted({*numbers}))
        counting = cells[indexed:] == [str(n) for n in range(max(2, len(cells) - indexed))]
        above = counting or (numbered and not cells[0].isdecimal())
        if named & {*map(str.lower, cells)} or (above and full is None):
            return place
        full = place if full is None and (given or len(cells) >= width) else full
        if full is not None and (is_example or place > full + 1):
            break
    return full if given else None


def _holds_label(cells: list[str], later: list[list[str]], labels: Collection[str]) -> bool:
    """A word like "question" can be a label too, but then it recurs in the least varied column."""
    rows = [[x.strip() for x in row] for row in later if len(row) == len(cells)]
    values = [{row[n] for row in rows if row != cells} for n in range(len(cells))]
    column = min((n for n, x in enumerate(cells) if x), key=lambda n: (len(values[n]), -n))
    return cells[column] in values[column] or any(cell in labels for cell in cells)
