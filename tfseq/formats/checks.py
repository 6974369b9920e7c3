"""Judges data by what it looks like once read, whatever its format was."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from tfseq.core.errors import DataError, Place, show
from tfseq.core.logs import log
from tfseq.formats.conll import END_SENTENCES
from tfseq.formats.unicode import label_key

Check = Literal[
    "binary", "columns", "distinct_labels", "numeric_labels", "several_labels", "folders",
    "lone_row", "unseen_labels", "unknown_words", "one_sentence", "layout", "blank_tags",
    "alignment", "span_borders", "too_long", "copies", "label_spellings",
]  # fmt: skip
Allow = Check | list[Check] | None
Counts = Mapping[str, int]

_SPLIT = re.compile(r"(?i)train(ing)?|test(ing)?|dev|val|valid(ation)?|eval")
_TOTAL = re.compile(r"(?i)((grand |sub)?total|sum|count|average|mean)\W*")
_MISSING = ("NA", "N/A", "#N/A", "NaN", "nan", "NULL", "<NA>")
_WINDOW = 64  # Pairs whose lengths are compared at a time.
_MOST_TOO_LONG = 0.5  # The share of the training data that max_seq_length may leave out.
_MOST_UNTAGGED = 0.5  # The share of sentences that may be left out for a missing tag.
_MOST_CUT_SPANS = 0.2  # The share of character spans that may cut a word.


@dataclasses.dataclass(frozen=True)
class Checks:
    """Reports on the data set `key`. Unless it is `strict`, every refusal is only a warning."""

    key: str
    path: Place
    allow: Allow
    strict: bool = True

    def allows(self, check: Check) -> bool:
        return check in (self.allow if isinstance(self.allow, list) else [self.allow])

    def report(
        self, check: Check, problem: str, refuse: bool = True, place: Place | None = None
    ) -> None:
        """`problem` ends with its fix."""
        if self.allows(check):
            return
        key = self.key if self.key in ("train", "dev", "test") else f"eval_datasets.{self.key}"
        problem += f". If it is right as it is, set {key}.allow to {check!r}"
        if refuse and self.strict:
            raise DataError(place or self.path, problem)
        log.warning("%s: %s", place or self.path, problem)

    def classes(self, counts: Counts, places: Mapping[str, str], named: bool) -> None:
        """Takes a classifier's labels, with where each first stands, and whether they were set."""
        self._numbers(counts, places, "set train.labels to 'number'")
        self._spellings(counts, places)
        joined = _combinations(counts)
        if share := sum(counts[label] for label in joined) / sum(counts.values()):
            problem = (
                f"{100 * share:.3g}% of the texts have several labels, such as {show(joined[0])}"
            )
            fix = "set train.labels to 'multiple'"
            sure = share >= 0.05 and (len(joined) > 1 or not re.fullmatch(r"[\w ]+", joined[0]))
            # "Home & Garden" may be a class of its own, but "home|garden" is a list.
            if any(re.search("[,;|]", label) for label in joined):
                sure = True
            self.report("several_labels", f"{problem}; {fix}", sure, places[joined[0]])
        for label in counts.keys() & _MISSING:
            problem = f"{label!r} is taken as a class; remove the rows whose label is missing"
            self.report("blank_tags", problem, place=places[label])
        if len(counts) > 0.8 * (total := sum(counts.values())) and total >= 10:
            label = min(counts)
            problem = f"nearly every text has a label of its own, such as {show(label)}"
            fix = "check `label_column` and `separator`"
            self.report("distinct_labels", f"{problem}; {fix}", not named, places[label])

    def label_lists(self, counts: Counts, places: Mapping[str, str]) -> None:
        """Takes the labels that the cells list, with where each first stands."""
        self._numbers(counts, places, "set train.labels to 'number'")
        self._spellings(counts, places)
        if sum(counts[label] for label in _combinations(counts)) >= 0.05 * sum(counts.values()):
            label = _combinations(counts)[0]
            problem = f"the label {show(label)} looks like several; set `label_separator`"
            self.report("several_labels", problem, place=places[label])
        for label in counts.keys() & _MISSING:
            problem = f"{label!r} is taken as a label; leave the cell empty if none applies"
            self.report("blank_tags", problem, place=places[label])

    def _spellings(self, counts: Counts, places: Mapping[str, str]) -> None:
        """Finds two labels that differ only in case, in width or in a full stop."""
        first_spellings: dict[str, str] = {}
        for label in counts:
            plain = unicodedata.normalize("NFKC", label_key(label)).lower().removesuffix(".")
            first = first_spellings.setdefault(plain or label, label)
            if label_key(first) != label_key(label):
                problem = f"{show(first)} and {show(label)} would be two classes; spell them alike"
                self.report("label_spellings", problem, place=places[label])
                return

    def folders(self, classes: Collection[str]) -> None:
        if all(map(_SPLIT.fullmatch, classes)):
            fix = f"name one of these folders, such as {self.path}/{max(classes)}"
            self.report("folders", f"its folders {show(sorted(classes))} are no classes; {fix}")
        for name in filter(re.compile(r"(?i)unsup(ervised)?|unlabell?ed").fullmatch, classes):
            self.report("folders", f"the folder {name!r} would be a class; move it away")

    def edge(
        self, counts: Counts, row: Sequence[str], may_be_header: bool, usual: float = 0
    ) -> None:
        """Takes the place, text and label of a first or last row: perhaps a header, or a total.

        `usual` is the mean length of the texts.
        """
        place, text, label = row
        others = [count for name, count in counts.items() if name != label]
        if counts.get(label) != 1 or max(others, default=0) < 2:
            return
        unlike = _shape(label) not in {_shape(name) for name in counts if name != label}
        unlike = unlike or bool(_TOTAL.fullmatch(text))
        short, only = len(text.split()) <= 3 and len(text) <= 30, min(others) >= 5
        rare = only or (short and 50 * others.count(1) < sum(others) and len(others) > 1)
        brief = short and (unlike or 2 * len(text) < usual)
        refuse = (rare and unlike) or (may_be_header and (rare or brief))
        problem = f"{show([text, label])} is unlike the other rows: its label occurs only here"
        fix = "it may be a header, so set `header`" if may_be_header else "remove it"
        if refuse or only:
            self.report("lone_row", f"{problem}; {fix}", refuse, place)

    def texts(self, starts: np.ndarray) -> None:
        """Takes where the tokens of each of a classifier's texts start."""
        if (empty := np.mean(np.diff(starts[:10_000]) == 0)) > 0.9:
            self.report("columns", f"{empty:.0%} of the texts are empty; set `text_column`")

    def tags(
        self,
        counts: Counts,
        places: Mapping[str, str],
        words: Sequence[str],
        distinct: int,
        guessed: bool = False,
    ) -> None:
        """Takes a tagger's labels, with where each first stands, some words, and their number.

        `guessed` says that the labels' column is one of several, and the user did not name it.
        """
        self._numbers(counts, places, "set `label_column` to that of the labels")
        self._spellings(counts, places)
        for label in filter(re.compile(r"(.*\|)?\w+=[BIOESLU]-.*").fullmatch, counts):
            problem = f"the label {show(label)} is a list of notes with a tag among them"
            self.report("layout", f"{problem}; give the bare tag", place=places[label])
            break
        inline = [x for x in (*words[:200], *counts) if re.fullmatch(r"\S+[/_|][A-Z$.,:-]+", x)]
        if len(inline) > 0.8 * len([*words[:200], *counts]):
            problem = f"{show(inline[0])} looks like word/TAG"
            self.report("layout", f"{problem}; give a token and its label per line")
        for side in (words[:200], list(counts)):
            if 2 * sum(" " in cell or cell.startswith("[") for cell in side) <= len(side):
                break
        else:
            problem = f"{show(words[0])} looks like a whole sentence"
            self.report("layout", f"{problem}; give a token and its label per line, or JSON")
        if len(counts) > 3 * distinct + 5:
            problem = f"has {distinct:,} distinct words and {len(counts):,} distinct labels"
            self.report("columns", f"{problem}; set `word_column` and `label_column`")
        elif len(counts) > max(30, distinct / 2):
            problem = f"has {len(counts):,} labels for {distinct:,} words; check `label_column`"
            self.report("distinct_labels", problem, guessed)

    def sentences(self, starts: np.ndarray, spaced_columns: int) -> None:
        """Takes a tagger's sentences. `spaced_columns` is their width if no tabs separate them."""
        count, tokens = len(starts) - 1, starts[-1]
        if tokens > (200 if count == 1 else 1000 * count):
            sentences = "one sentence" if count == 1 else f"{count:,} sentences"
            problem = f"has {tokens:,} tokens in {sentences}; {END_SENTENCES}"
            self.report("one_sentence", problem, count == 1)
        if spaced_columns > 2 and count > 2 and np.all(np.diff(starts[:1000]) == 2):
            problem = "every sentence has two lines, as if the second held the labels of the first"
            self.report("layout", f"{problem}; give a token and its label per line")

    def untagged(self, left_out: int, kept: int, place: str) -> None:
        """Takes the numbers of sentences with and without a missing tag, and the first's place."""
        problem = f"{left_out:,} sentences are left out, since `_` says that a tag is missing"
        too_many = left_out > _MOST_UNTAGGED * (left_out + kept)
        if too_many:
            problem = f"in {left_out:,} of {left_out + kept:,} sentences, `_` says that a tag is "
            problem += "missing; remove them, or check `label_column`"
        self.report("blank_tags", problem, too_many, place)

    def span_notes(self, notes: Mapping[str, Sequence[Any]], tags: Counts) -> None:
        """Takes the count and first place of each oddity of character spans, and the BIO tags."""
        spans = sum(count for tag, count in tags.items() if tag.startswith("B-"))
        for problem, (count, place) in notes.items():
            # Offsets that count in another way cut many words, and a careless mouse only a few.
            is_shifted = "inside a word" in problem and count > max(2, _MOST_CUT_SPANS * spans)
            self.report("span_borders", f"{count:,} {problem}", is_shifted, place)

    def too_long(self, left_out: int, kept: int) -> None:
        """Takes the numbers of examples over and within max_seq_length."""
        if left_out > _MOST_TOO_LONG * (left_out + kept):
            problem = f"max_seq_length leaves out {left_out:,} of {left_out + kept:,} examples"
            self.report("too_long", f"{problem}; raise it, or give shorter ones")

    def unseen_labels(self, counts: Counts, ids: np.ndarray, known: Sequence[str]) -> None:
        """`ids` are negative for the labels in `counts` that are not `known`."""
        unseen = {label: counts[label] for label, n in zip(counts, ids, strict=True) if n < 0}
        if (share := sum(unseen.values()) / sum(counts.values())) >= 0.9:
            problem = f"{share:.0%} of its labels are not in the training data"
            examples = f"it has {show(list(unseen))} and training {show(known)}"
            self.report("unseen_labels", f"{problem}: {examples}; check `label_column`")

    def unknown_words(self, unknown: int, total: int, fatal: bool = True) -> None:
        """It is not `fatal` for a model that reads spellings too."""
        if unknown >= 0.8 * total and total >= 20:
            problem = f"{unknown / total:.0%} of its words are not in the vocabulary"
            fix = "check its language and columns, and train's `tokenizer` and `vocabulary`"
            refuse = fatal and unknown >= 0.95 * total and total >= 100
            self.report("unknown_words", f"{problem}; {fix}", refuse)

    def pairs(self, found: Mapping[str, Any]) -> None:
        """Takes `Alignment.found`."""
        if place := found.get("last"):
            problem = "one side ends here and the other is blank, so the lines may not align"
            self.report("alignment", f"{problem}; find the line that is missing", place=place)
        if place := found.get("shifted"):
            problem = "near this line, sentences begin to be as long as a neighbour's translation"
            self.report("alignment", f"{problem}; find the line that is missing", place=place)
        elif place := found.get("lost"):
            problem = "from about here, the lengths of the two sides no longer agree"
            self.report("alignment", f"{problem}; check that the lines align", place=place)
        if found.get("constant"):
            problem = f"one side is nearly always {show(found['constant'])}"
            self.report("columns", f"{problem}; set `columns` to [source, target]")
        if first := found.get("header"):
            problem = f"{show(first[1:])} is read as a pair, but may be a header; set `header`"
            self.report("lone_row", problem, False, first[0])

    def _numbers(self, counts: Counts, places: Mapping[str, str], fix: str) -> None:
        numbers = all(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", label) for label in counts)
        fractions = [label for label in counts if re.search(r"[.,]\d*[1-9]", label)]
        commas = any("," in x for x in fractions) and sum(x.isdecimal() for x in counts) > 6
        shares = fractions and all(re.fullmatch(r"0\.\d{3,}|1\.0+", label) for label in counts)
        if numbers and not commas and (len(fractions) > 10 or shares):
            problem = f"the labels are {len(counts):,} different numbers, such as {fractions[0]}"
            self.report("numeric_labels", f"{problem}; {fix}", place=places[fractions[0]])


def _shape(label: str) -> str:
    """Tells apart numbers, capitals, small letters, names, and what starts with a sign."""
    if not label[0].isalpha():
        return "number" if re.fullmatch(r"[-+]?[\d.,]+", label) else label[0]
    head = re.split(r"[\W_]", label)[0]
    return "upper" if head.isupper() else "title" if head.istitle() else "lower"


def _combinations(counts: Counts) -> list[str]:
    """Returns the labels that are lists of others."""
    found = []
    for marks, loose in ((",;|", True), (" +/#&", False)):
        split = {
            x: [y.strip(" '\"") for y in re.split(f"[{marks}]+", x.strip("[]"))] for x in counts
        }
        single = {parts[0] for parts in split.values() if len(parts) == 1}
        listed = single or all(re.search(r"^\[|\|", label) for label in counts)
        uses = collections.Counter(part for parts in split.values() for part in {*parts})
        known = single | {
            part for part, n in uses.items() if loose and listed and n > 2 - (not single)
        }
        found += [label for label, parts in split.items() if parts[1:] and known.issuperset(parts)]
    return list(dict.fromkeys(found))


class Alignment:
    """Follows the lengths of sentence pairs. `found` has the places of what looks wrong."""

    def __init__(self) -> None:
        self.found: dict[str, Any] = {}
        self._agreed = self._failed = 0  # Windows in all, and in a row.

    def add(
        self, places: Sequence[tuple[object, int]], sides: Sequence[Sequence[str]], first: bool
    ) -> None:
        """Takes some thousand pairs in order: their files and lines, the sources, the targets.

        With `first`, they start a table in which no header was found.
        """
        top = [side[0].strip() for side in sides]
        spaced = sum(" " in text.strip() for text in sides[0][1:]) > 0.9 * len(sides[0][1:]) > 3
        if first and spaced and all(re.fullmatch(r"[^\W\d][\w-]*", cell) for cell in top):
            self.found.setdefault("header", ["{}:{}".format(*places[0]), *top])
        kinds = [len(set(side)) for side in sides]
        if min(kinds) <= 3 and max(kinds) >= 20 and not self._agreed:
            self.found.setdefault("constant", top[kinds.index(min(kinds))] or None)
        a, b = (np.log1p([len(text) for text in side]) for side in sides)
        size = min(_WINDOW, len(a))
        if size < 24:
            return
        scores = np.array([_agreement(a, np.roll(b, lag), size) for lag in range(-3, 4)])
        own, best = scores[3], scores.argmax(0)
        shifted = (scores.max(0) > 0.6) & (scores.max(0) > own + 0.4)
        # One window can agree by chance, unless it does so very well.
        sure = shifted & (np.roll(shifted, -1) & (np.roll(best, -1) == best) & (len(own) > 1))
        for window in np.flatnonzero(sure | (shifted & (scores.max(0) > 0.9)))[:1]:
            self.found.setdefault("shifted", "{}:{}".format(*places[window * size]))
        for window, score in enumerate(own):
            self._agreed += score > 0.6
            self._failed = 0 if score > 0.35 else self._failed + 1
            if self._failed == 6 and self._agreed >= 3:
                self.found.setdefault("lost", "{}:{}".format(*places[max(0, window - 5) * size]))


def _agreement(a: np.ndarray, b: np.ndarray, size: int) -> np.ndarray:
    """Returns the correlation within each whole window; 1 where the lengths hardly vary."""
    a, b = (x[: len(x) // size * size].reshape(-1, size) for x in (a, b))
    a, b = a - a.mean(1, keepdims=True), b - b.mean(1, keepdims=True)
    spread = a.std(1) * b.std(1)
    return np.where(spread > 1e-2, (a * b).mean(1) / np.maximum(spread, 1e-2), 1)
