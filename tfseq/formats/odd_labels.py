"""Finds labels that are unlikely to be classes. `Checks` words and reports what is found here.

Most functions take `counts`, which says how often each label occurs.
"""

import collections
import math
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Literal

from tfseq.formats.label_cells import is_collection
from tfseq.formats.unicode import label_key

Counts = Mapping[str, int]

_NUMBER = re.compile(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?")
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_PROBABILITY = re.compile(r"0\.\d{3,}|1\.0+")
_MAX_FRACTIONS = 10  # A scale of half stars has fewer.
_MAX_WHOLE_NUMBERS = 6  # Beside more whole numbers than this, "3,7" is a list of two classes.

LIST_SEPARATORS = ",;|\uff0c\uff1b\uff5c\u3001\u060c"  # With the Chinese and Arabic forms.
_WORD_SEPARATORS = " +/#&"  # These also stand within the names of single classes.

_HALF_OPEN_RANGE = re.compile(r"\[[-\d.]+, ?[-\d.]+\)|\([-\d.]+, ?[-\d.]+\]")
_ENUMERATED = re.compile(r"\w{1,2}\) [^][(){}]+")  # Such as "a) price".

_MISSING_VALUES = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", r"\N", "n/a")
_SPREADSHEET_ERRORS = ("#VALUE!", "#REF!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!", "#NV")
_MISSING_SIGNS = re.compile(r"[-?_.\u2013\u2014]+")
_MISSING_NUMBERS = ("-1", "-9", "-99", "-100", "-999", "-9999")
_PADDING = ("-100", "<pad>", "[pad]")
_MAX_SHARE_PLACEHOLDER = 0.2  # A label that is more frequent is meant as a class.
_MAX_SHARE_ON_A_SCALE = 0.03  # Beside 0 and 1 alone, -1 is usually the third class.
_MAX_SHARE_NONE = 0.03  # Among words, a more frequent None is a class such as "no event".

_MIN_ROWS_IN_SUM = 5  # The sum of fewer numbers could be the next one by chance.
_SUM_TOLERANCE = 1e-4  # A spreadsheet adds its numbers before it rounds them.
_MIN_ROWS_IN_ANY_SUM = 20  # With more rows, a sum is a total even beside a long text.
_TOTAL = re.compile(
    r"(?i)((grand |sub)?total|sum|count|average|mean|summe|gesamt|mittelwert|durchschnitt"
    r"|moyenne|promedio|итого|合計|合计|总计|平均)\W*"
)
# A text is short, as the name of a column is, within these limits.
_MAX_NAME_WORDS = 3
_MAX_NAME_LENGTH = 30
_MIN_CLASS_SIZE = 5  # If all other classes are this large, a class of one row stands out.
_ROWS_PER_LONE_LABEL = 50  # It also does if other classes of one row are rarer than this.


def measured_values(counts: Counts) -> list[str]:
    """Returns the labels with a fraction, if all labels look like measured numbers."""
    if not all(_NUMBER.fullmatch(label) for label in counts):
        return []
    fractions = [label for label in counts if _FRACTION.search(label)]
    num_whole = sum(label.isdecimal() for label in counts)
    if num_whole > _MAX_WHOLE_NUMBERS and any("," in label for label in fractions):
        return []
    are_probabilities = all(_PROBABILITY.fullmatch(label) for label in counts)
    if are_probabilities or len(fractions) > _MAX_FRACTIONS:
        return fractions
    return []


def placeholders(counts: Counts, max_share: float = _MAX_SHARE_PLACEHOLDER) -> list[str]:
    """Returns the labels by which other tools say that there is none, such as NA, - and -1.

    A sign or a number counts if no other label is like it, and it has at most `max_share`.
    """
    missing = [label for label in counts if label in _MISSING_VALUES + _SPREADSHEET_ERRORS]
    total = sum(counts.values())
    signs = [label for label in counts if not any(map(str.isalnum, label))]
    if signs and all(map(_MISSING_SIGNS.fullmatch, signs)):
        missing += [label for label in signs if counts[label] <= max_share * total]

    negative = [label for label in counts if re.match(r"-[\d.,]", label)]
    if len(negative) == 1 and label_key(negative[0]) in _MISSING_NUMBERS:
        keys = {label_key(label.removeprefix("+")) for label in counts}
        if keys == {"-1", "0", "1"}:
            max_share = _MAX_SHARE_ON_A_SCALE
        if keys != {"-1", "1"} and counts[negative[0]] <= max_share * total:
            missing += negative
    if _is_pythons_none(counts):
        missing.append("None")
    return missing


def _is_pythons_none(counts: Counts) -> bool:
    """Returns whether "None" is rare and unlike the classes. Beside "Mild", it is one of them."""
    if "None" not in counts:
        return False
    share = counts["None"] / sum(counts.values())
    shapes = {_shape(label) for label in counts if label not in ("None", "True", "False")}
    if shapes <= {"number"}:
        return share <= _MAX_SHARE_PLACEHOLDER
    return "title" not in shapes and share <= _MAX_SHARE_NONE


def unseen_placeholders(counts: Counts, unseen: list[str], known: Collection[str]) -> list[str]:
    """Returns the placeholders among the labels that training, with its `known` ones, lacks."""
    labels = [*placeholders(counts, max_share=1), "None"]
    if not any(label.startswith("-") for label in known):
        labels += [label for label in unseen if label_key(label) in _MISSING_NUMBERS]
    return [label for label in dict.fromkeys(labels) if label in unseen]


def lists_of_known(unseen: list[str], known: Collection[str]) -> list[str]:
    """Returns the unseen labels that are lists of the `known` ones."""
    classes = set(known)
    lists = []
    for label in unseen:
        parts = _parts(label, LIST_SEPARATORS)
        if len(parts) > 1 and classes.issuperset(parts):
            lists.append(label)
    return lists


def unsplit_labels(counts: Counts) -> list[str]:
    """Returns the labels that are rows of flags, or that hold another label and more.

    That is a sign of an unknown separator, if no text has come out with several labels.
    """
    labels = []
    for label in counts:
        parts = _parts(label, LIST_SEPARATORS + _WORD_SEPARATORS)
        are_flags = set(parts) <= {"0", "1"}
        if len(parts) > 1 and (are_flags or any(part in counts for part in parts)):
            labels.append(label)
    return labels


def padding_tags(counts: Counts) -> list[str]:
    """Returns the tags with which other tools fill up sentences, or hide tokens from the loss."""
    numbers = [label for label in placeholders(counts, max_share=1) if label in _MISSING_NUMBERS]
    return numbers or [label for label in counts if label.lower() in _PADDING]


def printed_collections(counts: Counts) -> list[str]:
    """Returns the classes that are lists, sets or dicts, unlike a name such as [other]."""
    if any(_HALF_OPEN_RANGE.fullmatch(label) for label in counts):
        return []  # Beside [0,10), the class [10,20] is the last range.
    return [label for label in counts if is_collection(label) and re.search(r"['\",]|\d \d", label)]


def unparsed_labels(counts: Counts) -> list[str]:
    """Returns the labels that still have the brackets or quotes of a list that was taken apart."""
    labels = []
    for label in counts:
        num_open = sum(map(label.count, "[({")) - sum(map(label.count, "])}"))
        if _ENUMERATED.fullmatch(label):
            num_open = 0
        is_quoted = label[0] in "'\"" and label[-1] == label[0]
        if num_open or is_quoted or is_collection(label):
            labels.append(label)
    return labels


def is_total(text: str, number: float, sum_of_all: float, num_rows: int) -> bool:
    """Returns whether a row sums up the others, by its number or by a text such as "Total".

    `sum_of_all` and `num_rows` include this row, so a total is half of `sum_of_all`.
    """
    is_sum = math.isclose(2 * number, sum_of_all, rel_tol=_SUM_TOLERANCE)
    is_short = len(text.split()) <= _MAX_NAME_WORDS
    min_rows = _MIN_ROWS_IN_SUM if is_short else _MIN_ROWS_IN_ANY_SUM
    adds_up = is_sum and num_rows > min_rows and abs(number) > 1
    return adds_up or bool(_TOTAL.fullmatch(text))


def two_spellings(counts: Counts) -> tuple[str, str] | None:
    """Returns two labels that differ only in case, in width or in a full stop, if any do."""
    first_spellings: dict[str, str] = {}
    for label in counts:
        folded = unicodedata.normalize("NFKC", label_key(label)).lower().removesuffix(".")
        first = first_spellings.setdefault(folded or label, label)
        if label_key(first) != label_key(label):
            return first, label
    return None


def joined_labels(counts: Counts) -> list[str]:
    """Returns the labels that are lists of other labels."""
    joined = []
    for separators in (LIST_SEPARATORS, _WORD_SEPARATORS):
        parts_of = {label: _parts(label, separators) for label in counts}
        classes = {parts[0] for parts in parts_of.values() if len(parts) == 1}
        if separators == LIST_SEPARATORS:
            classes |= _recurring_parts(parts_of, has_single_labels=bool(classes))
        for label, parts in parts_of.items():
            if len(parts) > 1 and classes.issuperset(parts):
                joined.append(label)
    return list(dict.fromkeys(joined))


def _parts(label: str, separators: str) -> list[str]:
    return [part.strip(" '\"") for part in re.split(f"[{separators}]+", label.strip("[]"))]


def _recurring_parts(parts_of: dict[str, list[str]], has_single_labels: bool) -> set[str]:
    """Returns the parts that are in so many lists that they are classes, even if never alone."""
    if has_single_labels:
        min_lists = 3
    elif all(label.startswith("[") or "|" in label for label in parts_of):
        min_lists = 2
    else:
        return set()  # They are names such as "Paris, France".
    uses = collections.Counter(part for parts in parts_of.values() for part in set(parts))
    return {part for part, num_lists in uses.items() if num_lists >= min_lists}


def judge_edge_row(
    counts: Counts, text: str, label: str, may_be_header: bool, mean_length: float
) -> Literal["fine", "odd", "no example"]:
    """Judges the first or last row of a file, which may be a header, a line of units or a total.

    A row is suspect only if it alone has its label. `mean_length` is that of all texts.
    """
    other_counts = [count for name, count in counts.items() if name != label]
    if counts.get(label) != 1 or max(other_counts, default=0) < 2:
        return "fine"

    other_shapes = {_shape(name) for name in counts if name != label}
    looks_different = _shape(label) not in other_shapes or bool(_TOTAL.fullmatch(text))
    is_short = len(text.split()) <= _MAX_NAME_WORDS and len(text) <= _MAX_NAME_LENGTH
    others_are_large = min(other_counts) >= _MIN_CLASS_SIZE
    lone_labels_are_rare = _ROWS_PER_LONE_LABEL * other_counts.count(1) < sum(other_counts)
    stands_out = others_are_large or (is_short and lone_labels_are_rare and len(other_counts) > 1)
    if stands_out and (looks_different or may_be_header):
        return "no example"
    if may_be_header and is_short and (looks_different or len(text) < mean_length / 2):
        return "no example"
    return "odd" if others_are_large else "fine"


def _shape(label: str) -> str:
    """Tells apart numbers, capitals, small letters, names, and what starts with a sign."""
    if not label[0].isalpha():
        return "number" if re.fullmatch(r"[-+]?[\d.,]+", label) else label[0]
    first_word = re.split(r"[\W_]", label)[0]
    if first_word.isupper():
        return "upper"
    if first_word.istitle():
        return "title"
    return "lower"
