"""Writes tables as programs save them, and reads labelled text back as the model sees it."""

import csv
import io

import openpyxl

from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.sources.base import Start
from tfseq.sources.labelled import LabelledText


def table(rows, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **dialect).writerows(rows)
    return buffer.getvalue()


def workbook(rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


def read(path, trained=None, **options):
    """Returns sorted (label, text) pairs. With a `trained` file, `path` is its dev set."""
    cache, options = Cache(), {"tokenizer": "whitespace", **options}
    source = LabelledText(path=str(path), **options)
    preprocessor = LabelledText(path=str(trained or path), **options).fit(cache, Start())
    vocabularies = preprocessor.vocabularies
    words, labels = vocabularies["data"].symbols, vocabularies["classes"].labels
    batching = Batching("dev", False, 4) if trained else Batching("train", True, 4)
    return sorted(
        (labels[label], b" ".join(words[i] for i in ids[:length]).decode())
        for batch in source.open(preprocessor, batching, cache)
        for ids, label, length in zip(
            batch.values["data"], batch.values["classes"], batch.lengths["data"], strict=True
        )
    )
