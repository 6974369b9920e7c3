"""Finds the keys under which JSON records hold tokens and tags, or a text and its spans."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.errors import DataError, show
from tfseq.formats.annotated import parse_span
from tfseq.formats.conll import ColumnOptions
from tfseq.formats.detect.header import TEXT, TOKEN
from tfseq.formats.detect.token_sample import SAMPLE_LINES
from tfseq.formats.records import Record, first_records, json_kind
from tfseq.formats.table import SAMPLE, Role
from tfseq.formats.text import TextFile


class SpanKeys(NamedTuple):
    text: Any
    spans: Any


def sentence_records(file: TextFile, demanded: bool = False) -> list[Record]:
    """Returns the first records of JSON with a sentence per record, and none for another file.

    `demanded` says that the file must be JSON.
    """
    kind = json_kind(file)
    if kind is None:
        if demanded:
            problem = "does not start with a JSON record; check `format`"
            raise DataError(file.path, problem, setting="format")
        return []
    records = first_records(file, kind, SAMPLE)
    if not demanded and _are_single_tokens(records[:SAMPLE_LINES]):
        return []
    return records


def _are_single_tokens(records: Sequence[Record]) -> bool:
    """Returns whether each record is one token, as the row of a table would be."""
    keys = [key for key in records[0] if re.fullmatch(TOKEN, str(key))]
    values = [record.get(key) for record in records for key in keys]
    has_sentences = any(isinstance(value, list) or " " in str(value) for value in values)
    return bool(keys) and not has_sentences


def is_list(record: Record) -> bool:
    """Returns whether a record was a JSON list, whose indices have become its keys."""
    return 0 in record


def token_keys(record: Record, roles: Sequence[Role], path: Path) -> list[Any]:
    """Returns a key for each role: as it is set, by its place in a list, or by a usual name."""
    keys: list[Any] = []
    for role in roles:
        candidates = [key for key in record if str(key).lower() == str(role.given).lower()]
        if not candidates and is_list(record):  # The word comes first, and the label last.
            candidates = [max(1, len(record) - 1)] if keys else [0]
        if not candidates:
            named = [key for key in record if role.fits(str(key)) and key not in keys]
            candidates = [key for key in named if isinstance(record[key], list)]
            if not candidates:
                candidates = named
        if len(candidates) != 1 or candidates[0] in keys:
            raise _unclear_key(path, role.option, list(record))
        keys.append(candidates[0])
    return keys


def has_spans(records: Sequence[Record]) -> bool:
    return bool(_keys_of_spans(records))


def span_keys(records: Sequence[Record], options: ColumnOptions, path: Path) -> SpanKeys | None:
    """Returns the keys of the text and of its spans, or None if the records are to give none."""
    spans = _keys_of_spans(records)
    if options.label_column is not None:
        spans = [key for key in spans if key == options.label_column]
    texts = _keys_of_texts(records, options.word_column)
    if not texts or not spans:
        return None
    if len(texts) > 1:
        raise _unclear_key(path, "word_column", texts)
    if len(spans) > 1:
        raise _unclear_key(path, "label_column", spans)
    return SpanKeys(texts[0], spans[0])


def _keys_of_spans(records: Sequence[Record]) -> list[Any]:
    keys = []
    for record in records:
        for key, value in record.items():
            if key not in keys and isinstance(value, list) and value and parse_span(value[0]):
                keys.append(key)
    return keys


def _keys_of_texts(records: Sequence[Record], word_column: object) -> list[Any]:
    """Returns the keys with strings. Those that are set or named like a text hide the others."""
    keys = []
    for record in records:
        for key, value in record.items():
            if isinstance(value, str) and key not in keys:
                keys.append(key)
    if word_column in keys:
        return [word_column]
    plainly_named = [key for key in keys if key in ("text", "data")]
    if plainly_named:
        return plainly_named
    named = [key for key in keys if re.fullmatch(TEXT, str(key))]
    return named if named else keys


def _unclear_key(path: Path, option: str, keys: list[Any]) -> DataError:
    problem = f"cannot tell which key is which; set `{option}` to one of {show(keys)}"
    return DataError(path, problem, setting=option)
