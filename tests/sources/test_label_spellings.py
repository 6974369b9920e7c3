"""Two spellings of one label must not become two classes."""

import pytest
from tables import read, table

from tfseq.core.errors import DataError


def rows(labels):
    return [("text", "label"), *((f"text {n}", labels[n % len(labels)]) for n in range(24))]


@pytest.mark.parametrize("twin", ["Good", "good.", "ｇｏｏｄ"])
def test_labels_that_are_nearly_alike_are_refused(lab, twin):
    path = lab.write("data.csv", table(rows(["good", "bad", twin])))
    with pytest.raises(DataError, match=f"data.csv:4: 'good' and '{twin}'.*'label_spellings'"):
        read(path)
    assert len(read(path, allow="label_spellings")) == 24


def test_spellings_that_are_merged_pass(lab):
    assert len(read(lab.write("data.csv", table(rows(["True", "FALSE", "TRUE"]))))) == 24
