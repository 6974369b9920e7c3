"""Reads a file as each task does, without a source or a model."""

from tfseq.formats.conll import ColumnOptions, read_sentences
from tfseq.formats.detect.header import LABEL, TEXT
from tfseq.formats.labelled import ReadingOptions, open_readers
from tfseq.formats.pairs import pair_role, table_reader
from tfseq.formats.table import Role
from tfseq.formats.text import TextFile
from tfseq.formats.texts import TextOptions, read_texts
from tfseq.formats.token_files import find_tagged_files, grouped_tagged, open_tagged


def labelled_reader(path, text=None, label=None, pair=None, **options):
    options = {"format": None, "separator": None, "header": None, **options}
    if pair:
        options["pair"] = Role("pair_column", pair, "(?!)")
    text_role = Role("text_column", text, TEXT)
    label_role = Role("label_column", label, LABEL)
    options = ReadingOptions(encoding="utf-8", text=text_role, label=label_role, **options)
    return open_readers(str(path), options, ())[0]


def labelled(path, **options):
    """Returns the (label, text) of each example."""
    return [(label, text) for _, label, text in labelled_reader(path, **options).examples()]


def tagged(pattern, notes=None, **options):
    """Returns each sentence as one string, in which a token with a tag is written token/TAG."""
    sentences = []
    files = map(TextFile, find_tagged_files(str(pattern)).to_open)
    for file in grouped_tagged(files, ColumnOptions(**options)):
        layout, lines = open_tagged(file, ColumnOptions(**options), None, notes)
        for sentence in read_sentences(lines, file.path, layout, True):
            tokens = map(b"/".join, zip(sentence.words, sentence.labels, strict=True))
            sentences.append(" ".join(token.decode().removesuffix("/O") for token in tokens))
    return sentences


def pairs(path, columns=None, trained=()):
    reader = table_reader(TextFile(path), pair_role(columns, trained), None, None)
    return [tuple(pair) for _, pair in reader.pairs()]


def texts(path, column=None, trained=()):
    options = TextOptions(None, Role("--column", column, TEXT, trained))
    return [text for _, text in read_texts(path, options)]
