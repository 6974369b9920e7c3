"""Translation memories in TMX. Each <tu> has a <tuv> for each language, with its text in <seg>.

The parser fetches nothing, and a file that declares entities is refused.
"""

import contextlib
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from xml.parsers import expat

from tfseq.core.errors import DataError, Line, show
from tfseq.formats.base import register_format
from tfseq.formats.pairs import PairFormat, PairReader, Pairs
from tfseq.formats.table import Column, Role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, Texts, UnlabelledFormat

_PROLOG = r"(\s|<\?[^>]*>|<!--((?!-->).)*-->|<!DOCTYPE[^[>]*(\[[^]]*\]\s*)?>)*"
_START = re.compile(rf"{_PROLOG}<tmx[\s>]", re.DOTALL)
_CODES = ("bpt", "ept", "it", "ph", "ut")  # They hold the markup of the translated document.
_ANY_SOURCE = "*all*"


class _Unit(NamedTuple):
    line: int
    source: str  # The language that it was translated from, or _ANY_SOURCE.
    texts: dict[str, str]  # By language, in lower case.


@register_format("tmx")
class Tmx(PairFormat, UnlabelledFormat):
    """The languages take the place of a table's columns."""

    description = "TMX"

    def owns(self, file: TextFile) -> bool:
        return bool(_START.match(file.head))

    def open_pairs(
        self, file: TextFile, role: Role, separator: str | None, header: bool | None
    ) -> PairReader:
        self.refuse_options(file, {"separator": separator, "header": header})
        languages = _first_languages(file)
        sides = _chosen(languages, role)
        is_set = bool(sides)
        if not is_set:
            sides = languages
        if len(sides) != 2:
            raise _unclear_sides(file.path, languages)
        about = f"{self.description}, source in {sides[0]!r}, target in {sides[1]!r}"
        return PairReader([file.path], about, functools.partial(_pairs, file, sides, is_set), sides)

    def read_texts(self, file: TextFile, options: TextOptions) -> Texts:
        languages = _first_languages(file)
        language = (_chosen(languages, options.role) or languages)[0]
        if _match(languages, language) is None:
            fix = f"set {options.role.option} to one of {show(languages)}"
            raise DataError(file.path, f"has no texts in {language!r}; {fix}")
        for unit in _units(file.pieces(), file.path):
            yield Line(file.path, unit.line), _text_in(unit, language)


def _first_languages(file: TextFile) -> list[str]:
    """Returns the languages of the first units, with the source language first."""
    units = _Parser(file.path).feed(file.head.lstrip(), is_last=False)
    languages = list(dict.fromkeys(language for unit in units for language in unit.texts))
    if not languages:
        raise DataError(file.path, "is TMX without a translation unit; check the export")
    source = _match(languages, units[0].source)
    return sorted(languages, key=lambda language: language != source)


def _chosen(languages: list[str], role: Role) -> list[str]:
    """Returns the languages that the training data had, or those that the user has set."""
    if role.trained and all(_match(languages, name) for name in role.trained):
        return role.trained_names()
    return [_language_of(column, languages) for column in role.wanted()]


def _language_of(column: Column, languages: list[str]) -> str:
    if isinstance(column, int):
        with contextlib.suppress(IndexError):
            return languages[column]
    return str(column).lower()


def _match(languages: Collection[str], wanted: str) -> str | None:
    """Returns the language itself, or else its only variant: "en" and "en-us" find each other."""
    wanted = wanted.lower().replace("_", "-")
    if wanted in languages:
        return wanted
    base = wanted.partition("-")[0]
    variants = [name for name in languages if name == base or name.startswith(f"{wanted}-")]
    return variants[0] if len(variants) == 1 else None


def _text_in(unit: _Unit, language: str) -> str:
    name = _match(unit.texts, language)
    return unit.texts[name] if name else ""


def _pairs(file: TextFile, sides: Sequence[str], is_set: bool) -> Pairs:
    """Yields the units that have both languages.

    Unless the user or the training data has chosen the sides (`is_set`), a third language is
    refused.
    """
    languages: dict[str, str] = {}
    has_pairs = False
    for unit in _units(file.pieces(), file.path):
        languages |= unit.texts
        if not is_set and len(languages) > 2:
            raise _unclear_sides(file.path, list(languages))
        source, target = (_match(unit.texts, side) for side in sides)
        if source and target and source != target:
            has_pairs = True
            yield unit.line, (unit.texts[source], unit.texts[target])
    if not has_pairs:
        raise _unclear_sides(file.path, list(languages))


def _unclear_sides(path: Path, languages: list[str]) -> DataError:
    problem = f"is TMX with the languages {show(languages, 120)}"
    return DataError(path, f"{problem}; set `columns` to [source, target]", setting="columns")


def _units(pieces: Iterable[str], path: Path) -> Iterator[_Unit]:
    parser = _Parser(path)
    for number, piece in enumerate(pieces):
        yield from parser.feed(piece if number else piece.lstrip(), is_last=False)
    yield from parser.feed("", is_last=True)


class _Parser:
    """Collects the units in the text that it is fed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._expat = expat.ParserCreate()
        self._expat.buffer_text = True
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters
        self._expat.EntityDeclHandler = self._refuse_entity
        self._expat.SkippedEntityHandler = self._refuse_entity
        self._source = _ANY_SOURCE
        self._finished: list[_Unit] = []
        self._unit = _Unit(1, _ANY_SOURCE, {})
        self._language = ""
        self._parts: list[str] | None = None  # The text so far, within a <seg>.
        self._open_codes = 0

    def feed(self, text: str, is_last: bool) -> list[_Unit]:
        """Returns the units that end in this piece of the file."""
        self._finished = []
        try:
            self._expat.Parse(text, is_last)
        except expat.ExpatError as error:
            problem = f"is TMX, but not well-formed XML ({expat.ErrorString(error.code)}); mend it"
            raise DataError(Line(self._path, error.lineno), problem) from None
        return self._finished

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "header":
            self._source = attributes.get("srclang", _ANY_SOURCE)
        elif tag == "tu":
            self._unit = _Unit(self._expat.CurrentLineNumber, self._source, {})
        elif tag == "tuv":
            language = attributes.get("xml:lang") or attributes.get("lang", "")  # Before TMX 1.3.
            self._language = language.lower().replace("_", "-")
        elif tag == "seg":
            self._parts = []
        elif tag in _CODES:
            if tag == "ph":  # It stands for something between words, such as a line break.
                self._characters(" ")
            self._open_codes += 1

    def _end(self, tag: str) -> None:
        if tag == "tu":
            self._finished.append(self._unit)
        elif tag == "seg" and self._parts is not None:
            self._unit.texts.setdefault(self._language, " ".join("".join(self._parts).split()))
            self._parts = None
        elif tag in _CODES:
            self._open_codes -= 1

    def _characters(self, text: str) -> None:
        if self._parts is not None and not self._open_codes:
            self._parts.append(text)

    def _refuse_entity(self, name: str, *_: Any) -> None:
        problem = f"has the XML entity {show(name)}, which TMX does not allow; write out its text"
        raise DataError(Line(self._path, self._expat.CurrentLineNumber), problem)
