"""Cells that hold several labels, or a number."""

import collections

import numpy as np
import pytest

from tfseq.core.errors import DataError
from tfseq.formats.checks import Checks
from tfseq.formats.label_cells import label_lists, list_cell, list_separator
from tfseq.formats.number_cells import numbers_of
from tfseq.formats.objects import objects_as_json

CHECKS = Checks("train", "data", None)
PLACES = collections.defaultdict(lambda: "data")
NAMES = ["joy", "it's, new"]
FLAGS = np.array([[0, 1, 1], [1, 0, 0], [0, 0, 0]])


def parsed(cells):
    lists = label_lists(cells, list_separator(cells))
    CHECKS.label_lists(collections.Counter(label for labels in lists for label in labels), PLACES)
    return lists


@pytest.mark.parametrize(
    "cell",
    [
        list_cell(NAMES),
        str(NAMES),
        str(tuple(NAMES)),
        # A set's order differs between processes, which must all give a test the same name.
        pytest.param(str(set(NAMES)), id="set"),
        pytest.param(str(frozenset(NAMES)), id="frozenset"),
        str(np.array(NAMES)),
        repr(np.array(NAMES)),
        repr(np.array(NAMES, object)),
        str(list(np.array(NAMES))),
        str({"joy": True, "awe": False, "it's, new": True}),
        str({"choices": NAMES}),
        '{"choices": ["joy", "it\'s, new"]}',
        '{"joy": 1, "it\'s, new": 1.0, "awe": 0}',
        'c("joy", "it\'s, new")',
        'list("joy", "it\'s, new")',
        '{joy,"it\'s, new"}',
        "joy | it's, new",
    ],
)
def test_a_collection_reads_alike_whatever_printed_it(cell):
    assert [sorted(labels) for labels in parsed([cell, "awe"])] == [sorted(NAMES), ["awe"]]


@pytest.mark.parametrize("cell", ["[]", "()", "{}", "set()", "character(0)", "c()", "[ ]"])
def test_an_empty_collection_has_no_label(cell):
    assert parsed([cell, "a,b"]) == [[], ["a", "b"]]


@pytest.mark.parametrize(
    "write",
    [
        str,
        repr,
        lambda row: str(row > 0),
        lambda row: str(row * 1.0),
        lambda row: str(tuple(row)),
        lambda row: str(list(row > 0)),
        lambda row: str(tuple(row.tolist())),
        lambda row: list_cell(str(flag > 0).lower() for flag in row),
        lambda row: "{" + ",".join("ft"[flag] for flag in row) + "}",
        lambda row: "c(" + ", ".join(str(flag > 0).upper() for flag in row) + ")",
    ],
)
def test_flags_give_their_places(write):
    assert parsed([*map(write, FLAGS), "[]"]) == [["1", "2"], ["0"], [], []]


def test_ids_are_no_flags():
    assert parsed(["{0, 1}", "{1}", "(0,)", "set()"]) == [["0", "1"], ["1"], ["0"], []]
    assert parsed(["c(1, 3)", "2:4", "5"]) == [["1", "3"], ["2", "3", "4"], ["5"]]


def test_a_name_keeps_its_own_brackets():
    cells = ["Health (general)|Art", "(other)", "[Art, Health (general)]"]
    assert parsed(cells) == [["Health (general)", "Art"], ["(other)"], ["Art", "Health (general)"]]


@pytest.mark.parametrize(
    "cells",
    [
        ["['a', 'b'"],
        ["[['a', 'b'], ['c']]"],
        ['[{"name": "a"}]'],
        ['{"a": 0.7, "b": 0.3}'],
        ["['a', None]"],
        ["[nan]"],
        ["'a', 'b'"],
        ["[a]|[b]"],
        ["Food (fruit, nuts"],
        [" ".join(str(np.arange(2000) % 2).split())],
        ["[0, 1, 1]", "[1, 0, 0]", "[1, 0]"],
    ],
)
def test_brackets_that_are_left_are_refused(cells):
    with pytest.raises(DataError, match="has the brackets or quotes of a list"):
        parsed(cells)


@pytest.mark.parametrize("label", ["['a']", "(0, 1)", "[0 1]", '{"choices": ["a", "b"]}', "{a,b}"])
def test_a_collection_is_no_class(label):
    with pytest.raises(DataError, match="written as a list.*'multiple'"):
        CHECKS.classes({label: 1, "x": 50, "y": 50}, PLACES, named=True)


def test_sets_in_memory_become_sorted_lists():
    lines = objects_as_json((["x", "y"], [{"b", "c", "a"}, set()]), ("text", "label"), "data")
    assert [line.partition(b'"label": ')[2] for line in lines] == [b'["a", "b", "c"]}\n', b"[]}\n"]


@pytest.mark.parametrize(
    "cells, options, numbers",
    [
        (["1.250", "2,5"], {}, [1250, 2.5]),
        (["1,250", "2.5"], {}, [1250, 2.5]),
        (["1.250", "1.000.000"], {}, [1250, 1e6]),
        (["1 250,5", "\u22123"], {}, [1250.5, -3]),
        (["1'250.5", "1e2"], {}, [1250.5, 100]),
        (["1.250", "0.500", "2"], {"separator": ";"}, [1.25, 0.5, 2]),
        (["1.250", "5.000"], {"separator": "\t"}, [1.25, 5]),
        (["1.125", "2"], {}, [1.125, 2]),
        (["1.250", "950"], {"separator": ";", "decimal": ","}, [1250, 950]),
        (["1.250", "950"], {"separator": ";", "decimal": "."}, [1.25, 950]),
    ],
)
def test_numbers_have_one_decimal_mark(cells, options, numbers):
    assert numbers_of(cells, PLACES, **options) == numbers


@pytest.mark.parametrize(
    "cells, options",
    [
        (["1.250", "12.500"], {"separator": ";"}),
        (["1.250", "950"], {"separator": "\t"}),
        (["1,250", "950"], {}),
        (["1,250", "1.250"], {}),
        (["1,5", "2.5"], {}),
        (["2.5"], {"decimal": ","}),
    ],
)
def test_a_mark_in_doubt_is_refused(cells, options):
    with pytest.raises(DataError) as refusal:
        numbers_of(cells, PLACES, **options)
    assert refusal.value.setting == "decimal"
