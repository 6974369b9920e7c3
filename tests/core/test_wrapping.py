"""Long messages fit a terminal, and what users copy from them stays whole."""

import random
from pathlib import Path

import pytest

from tfseq.core.logs import console_log, log, log_file
from tfseq.core.wrapping import shorten, wrap


@pytest.mark.parametrize("seed", range(5))
def test_prose_fits_and_loses_nothing(seed):
    words = random.Random(seed).choices(["a", "long;", "it's", "words,", "end.", "x" * 20], k=200)
    lines = wrap(" ".join(words)).split("\n")
    assert max(map(len, lines)) <= 100
    assert " ".join(lines).split() == words
    assert all(line.startswith("    ") for line in lines[1:])


def test_a_line_ends_with_a_clause():
    first = "the first clause, which has a comma;"
    second = "and the second, " + "goes on " * 8 + "here"
    assert wrap(f"{first} {second}") == f"{first}\n    {second}"


@pytest.mark.parametrize(
    "copied",
    ["`pip install '.[gpu]'`", "--set data=PATH", "/home/me/My old data/a b.csv", "'two words'"],
)
def test_what_users_copy_stays_whole_wherever_it_stands(copied):
    for before in range(30, 55):
        text = wrap("x " * before + copied + " y" * 30)
        assert copied in text
        assert max(map(len, text.split("\n"))) <= 100


def test_a_table_stays_as_it_is():
    table = "a " * 80 + "\n" + "b " * 80
    assert wrap(table) == table


def test_wide_characters_take_two_columns():
    assert shorten("語" * 5, 10) == "語" * 5
    assert shorten("語" * 6, 10) == "語" * 3 + "..."
    assert wrap("語語 " * 21).split("\n")[1] == "    語語"


def test_the_console_keeps_a_path_whole_and_the_file_wraps_nothing(tmp_path, capsys):
    path = Path("my run " * 20 + "folder")
    with console_log(), log_file(tmp_path / "log"):
        log.info("run directory: %s", path)
    assert capsys.readouterr().err == f"run directory:\n    {path}\n"
    assert (tmp_path / "log").read_text().endswith(f"run directory: {path}\n")
