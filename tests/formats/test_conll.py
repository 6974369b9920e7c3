"""Reading files of tokens, and writing them back."""

import gzip
import json
import re

import numpy as np
import pytest
import tensorflow as tf
from conll import CONLLU, tag
from tables import workbook

from tfseq.core.errors import DataError
from tfseq.data.cache import Cache
from tfseq.data.dataset import Batching
from tfseq.formats.conll import MAX_TOKENS
from tfseq.preprocess.tokens import TokenWords
from tfseq.sources.base import Start
from tfseq.sources.masked import MaskedText
from tfseq.sources.tagged import TaggedText
from tfseq.vocab.words import WordVocabulary

SENTENCES = [[("#", "SYM"), ("né", "X"), ("#2", "NUM")], [("1", "NUM")], [("A", "X"), ("b", "SYM")]]


def columns(template="{}\t{}\n", between="\n"):
    return between.join("".join(template.format(*pair) for pair in s) for s in SENTENCES)


def numbered(template):
    rows = ([template.format(n, *pair) for n, pair in enumerate(s, 1)] for s in SENTENCES)
    return "\n".join(map("".join, rows))


def by_sentence(number, separator, repeat):
    rows = (
        [number.format(n) if repeat or not place else "", word, "NN", label]
        for n, sentence in enumerate(SENTENCES, 1)
        for place, (word, label) in enumerate(sentence)
    )
    return "".join(separator.join(row) + "\n" for row in rows)


RECORDS = [
    {"id": 1, "tokens": [word for word, _ in s], "ner_tags": [tag for _, tag in s]}
    for s in SENTENCES
]


def read(folder, content, **options):
    path, cache = folder / "data", Cache(str(folder / "cache"))
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    source = TaggedText(path=str(path), **options)
    preprocessor = source.fit(cache, Start())
    vocabularies = preprocessor.vocabularies
    words, labels = ([x.decode() for x in vocabularies[k].symbols] for k in ("data", "classes"))
    found = []
    for batch in source.open(preprocessor, Batching("train", True, 1), cache):
        pairs = zip(batch.values["data"][0], batch.values["classes"][0], strict=True)
        found.append([(words[word], labels[label]) for word, label in pairs])
        spelled = [bytes(row.tolist()).rstrip(b"\0").decode() for row in batch.values["bytes"][0]]
        assert spelled == [word for word, _ in found[-1]]
    return sorted(found)


@pytest.mark.parametrize(
    "content",
    [
        columns(),
        columns("{} {}\n"),
        columns("{}   NN  {} \n", " \t\n\n"),
        columns("{}\t\t{}\t\n"),
        columns("{} \t {}\n"),
        columns().replace("b\t", "b\t\t").replace("A\tX", "A\tX\t"),
        columns("\t{}\t{}\n"),
        columns('"{}"\t"{}"\n'),
        "# newdoc\n" + columns("{} {}\n"),
        "# id 1\tdomain=en\n" + columns("{} _ _ {}\n"),
        "Token\tPOS\tEntity\n" + columns("{}\tNN\t{}\n"),
        "-DOCSTART- -X- O\n\n" + columns("{} NN {}\n", "\n-DOCSTART- -X- O\n"),
        "# id = 1\n" + columns(between="\n# a comment\n"),
        "# id = 1\n" + columns("{} NN I-NP {}\n"),
        "\n\nTag\tWord\n" + columns("{1}\t{0}\n"),
        "\ufeff" + columns().replace("\n", "\r\n").rstrip(),
        gzip.compress(columns().encode("utf-16"), mtime=0),
        numbered("{}\t{}\t{}\n"),
        numbered("{}\t{}\t_\t{}\tNN\t_\t0\troot\n"),
        numbered("{} {} _ {} NN _ 0 root _ _\n"),
        "# global.columns = ID UPOS FORM MISC\n" + numbered("{0}\t{2}\t{1}\t_\n"),
        "Token\tVerdict\n" + columns(),
        "word\tlabel\tcomment\n" + columns("{}\t{}\tfine\n"),
        numbered('{}\t"{}"\t"{}"\n'),
        columns("{},{}\n", ",\n"),
        "Wort;Label\n" + columns("{};{}\n", ";\n"),
        "Sentence #,Word,POS,Tag\n" + by_sentence("Sentence: {}", ",", repeat=False),
        "sentence_id\twords\tpos\tlabels\n" + by_sentence("{}", "\t", repeat=True),
        "".join(f"{json.dumps(record)}\n" for record in RECORDS),
        json.dumps(RECORDS, indent=1),
        workbook([("A title",), ("word", "tag"), *(x for s in SENTENCES for x in (*s, ()))]),
        "sent_id, word, pos, tag\n" + by_sentence("{}", ", ", repeat=True).replace("\n", "\n\n", 1),
        "word\ttag\tlemma\n" + columns("{}\t{}\tbe\n"),
        "word\ttag\n" + columns(between="\nword\ttag\n"),
        "sep=;\nword;tag\n" + columns("{};{}\n", ";\n"),
        "position\tsurface\ttag\n" + numbered("{}\t{}\t{}\n"),
        "\n".join("".join(f"{n}\t{w}\t{t}\n" for n, (w, t) in enumerate(s)) for s in SENTENCES),
        columns('"{}" "{}"\n'),
        "\n".join(map(json.dumps, SENTENCES)),
        json.dumps(
            [{"sentence_id": n, "word": w, "tag": t} for n, s in enumerate(SENTENCES) for w, t in s]
        ),
    ],
    ids=range(40),
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == sorted(SENTENCES)


def test_a_header_in_other_words_is_read_once_its_columns_are_set(tmp_path):
    content = "Sentence,Wort,Wortart,Art\n" + by_sentence("{}", ",", repeat=True)
    assert read(tmp_path, content, word_column="Wort", label_column="Art") == sorted(SENTENCES)


@pytest.mark.parametrize(
    "column, labels",
    [(None, "ADP DET NUM SYM"), ("XPOS", "APPR ART CARD XY"), (-3, "case det root dep")],
)
def test_conllu_has_only_its_words(tmp_path, column, labels):
    first, second = read(tmp_path, CONLLU, label_column=column)
    assert first == list(zip(["Zu", "dem", "100 000", "#"], labels.split(), strict=True))
    assert [word for word, _ in second] == ["_"]


@pytest.mark.parametrize(
    "content, options, message",
    [
        (CONLLU.replace("\tder\t", "\t"), {}, "data:5: expected 10 cells separated by tabs, got 9"),
        (CONLLU.replace("\n\n", "\n"), {}, "data:9: expected the ID 5, got '1'"),
        (CONLLU.replace("\n2\t", "\nx\t"), {}, "data:5: expected the ID 2, got 'x'"),
        (CONLLU.replace("DET", ""), {}, "data:5: the label is empty"),
        (CONLLU, {"label_column": "uppos"}, "did you mean 'upos'"),
        (CONLLU, {"label_column": 10}, "has columns 0 to 9"),
        (CONLLU, {"label_column": "form"}, "both word and label"),
        (numbered("{}\t{}\t_\t{}\tNN\n"), {}, "5 numbered columns"),
        ("My corpus\n" + columns(), {}, "data:1: expected 2 cells"),
        ("My corpus\n\n" + columns(), {}, "data:1: expected 2 cells"),
        (columns() + "New York\n", {}, "data:9: expected 2 cells"),
        (columns("{}:{}\n"), {}, "expected a word and a label"),
        (columns("{}\t_\n"), {}, "only the label '_'"),
        ("".join(f"O\tw{n}\n" for n in range(20)), {}, "set `word_column`"),
        (columns("{}\t{}\t0.912\n") + "c\tX\t0.5001\n", {}, "numbers.*set `label_column`"),
        ("We/PRP go/VBP ./.\nCats/NNS nap/VBP !/.\n", {}, "looks like word/TAG"),
        ("We go .\nP V X\n\nCats nap !\nN V X\n\nIt is ?\nP V Y\n", {}, "has two lines"),
        ("a\tA\nb\tB\n" * 150, {}, "300 tokens in one sentence.*train.allow to 'one_sentence'"),
        ("Wort\tKlasse\n" + "a\tAA\nb\tBB\n\n" * 9, {}, "data:1: .*unlike the other rows"),
        (CONLLU.replace("SpaceAfter=No", "ne=B-X"), {"label_column": "misc"}, "data:7: .*notes"),
        ('{"tokens": ["a", "b"], "tags": ["X"]}', {}, "data:1: has 2 tokens and 1 labels"),
        ('{"tokens": ["a"], "pos_tags": [1], "ner_tags": [2]}', {}, "set `label_column`"),
        ("", {}, "holds no sentences"),
        ("# text = nothing\n\n", {}, "holds no sentences"),
        (bytes(range(256)), {}, "data:2: byte 0x80"),
        ("a\tA\nb\tB\n" * MAX_TOKENS * 2, {}, "data:1: the sentence has over 100,000 tokens"),
        ("text\tlabels\nWe go\tA B\nIt is so\tB A A\n", {}, "looks like a whole sentence"),
        ("word\tverdict\tcomment\n" + columns("{}\t{}\tok\n"), {}, "set `label_column`"),
        ("turn,word,tag\n" + "1,a,X\n1,b,Y\n2,c,X\n" * 70, {}, "a column called `sentence`"),
        ("Satz,Wort,Art\n" + "1,a,X\n1,b,Y\n2,c,X\n" * 9, {}, "data:1: .*if this is a header"),
    ],
    ids=range(30),
)
def test_mistakes_are_named(tmp_path, content, options, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path, content, **options)


@pytest.mark.parametrize(
    "content, expected",
    [
        (columns(), columns("{}\tT\n")),
        (columns("{}\t\t{}\t\n", "\t\n"), columns("{}\t\tT\t\n", "\t\n")),
        (columns("{}  NN  {}\n"), columns("{}  NN  T\n")),
        (columns("{}\t_\n"), columns("{}\tT\n")),
        (columns("{}\n"), columns("{}\tT\n")),
        (columns("{0}\t{0}s\n"), columns("{0}\t{0}s\tT\n")),
        ("-DOCSTART- O\n\na X\n", "-DOCSTART- O\n\na T\n"),
        ("# a  b\n\nc d\n", "#\tT\na\tT\nb\tT\n\n\nc\tT\nd\tT\n\n"),
        ("1 2 3\n2 3 4\n", "1\tT\n2\tT\n3\tT\n\n2\tT\n3\tT\n4\tT\n\n"),
        ("Hi\nHo\n", "Hi\tT\nHo\tT\n"),
        ("a\nb\nc\n\nNew York\nd\n", "a\tT\nb\tT\nc\tT\n\nNew York\tT\nd\tT\n"),
        ("I like X\n", "I\tT\nlike\tT\nX\tT\n\n"),
        ("Go .\nSit .\n", "Go\tT\n.\tT\n\nSit\tT\n.\tT\n\n"),
        ("# 1 fan\n", "#\tT\n1\tT\nfan\tT\n\n"),
        ("7\ta b\n", "7\tT\na\tT\nb\tT\n\n"),
        (columns("{} NN\n") * 2, columns("{} NN T\n") * 2),
        ("token\tlemma\na\tb\n", "token\tlemma\tlabel\na\tb\tT\n"),
        ("1\tDogs" + "\t" * 8 + "\n", "1\tDogs\t\tT" + "\t" * 6 + "\n"),
        ("# text = nothing\n", "# text = nothing\n"),
        ("", ""),
        ("word,tag\na,X\n,\nb,X\n", "word\ttag\na\tT\n\t\nb\tT\n"),
        ("1,000\n2,000\n", "1,000\tT\n2,000\tT\n"),
        ('{"tokens": ["# a", "b"]}', "# a\tT\nb\tT\n\n"),
        ("The text ends\nA dog barks\n", "The\tT\ntext\tT\nends\tT\n\nA\tT\ndog\tT\nbarks\tT\n\n"),
    ],
    ids=range(24),
)
def test_only_the_label_changes(content, expected):
    assert tag(content) == expected


@pytest.mark.parametrize(
    "trained, options, content, expected",
    [
        (columns(), dict(word_column=0, label_column=1), CONLLU, tag(CONLLU)),
        (numbered("{}\t{}\t{}\n"), {}, "1\tDogs\n", "1\tDogs\tT\n"),
        (columns(), {}, "1\tDogs\tNNS\n", "1\tDogs\tNNS\tT\n"),
        (columns("{}\t{}\tx\n"), dict(label_column=1), "a\t\tx\n", "a\tT\tx\n"),
        (columns("{1} {0}\n"), dict(word_column=1, label_column=0), "X a\nX b\n", "T a\nT b\n"),
        (columns("{1} {0}\n"), dict(word_column=1, label_column=0), "a\nb\n", "a\tT\nb\tT\n"),
    ],
    ids=range(6),
)
def test_the_training_columns_count_only_in_a_file_like_it(trained, options, content, expected):
    assert tag(content, trained=trained, **options) == expected


@pytest.mark.parametrize(
    "trained, content",
    [
        (columns(), "a\tX\nb\tNNP\n"),
        (columns(), "a\t_\n"),
        (columns("{} NN {}\n"), "a b\nc d e\n"),
    ],
    ids=range(3),
)
def test_a_reading_that_is_not_doubtful_passes(trained, content):
    assert "a" in tag(content, trained=trained).split()


def test_quotes_are_markup_only_in_a_file_that_a_spreadsheet_wrote(tmp_path):
    start = "a\tX\n\n" * 400
    assert [('"', "Q"), (",", "X")] in read(tmp_path, start + '""""\tQ\n","\tX\n')
    assert [('"', "Q"), ('""""', "X")] in read(tmp_path, start + '"\tQ\n""""\tX\n')


def test_rows_may_be_ragged_once_both_columns_are_set(tmp_path):
    rows = ([f"doc {w} {t}{' *' * n}\n" for w, t in s] for n, s in enumerate(SENTENCES, 1))
    content = "#begin document (doc)\n" + "\n".join(map("".join, rows)) + "\n#end document\n"
    assert read(tmp_path, content, word_column=1, label_column=2) == sorted(SENTENCES)
    options = dict(trained=content, word_column=1, label_column=2)
    assert tag(content, **options) == re.sub(" (SYM|X|NUM) ", " T ", content)


def test_sentences_with_a_missing_tag_are_left_out_unless_allowed(tmp_path):
    content = CONLLU + "\n1\tA\t_\tX" + "\t_" * 6 + "\n2\tB" + "\t_" * 8 + "\n"
    assert read(tmp_path, content) == read(tmp_path, CONLLU)
    assert [("A", "X"), ("B", "_")] in read(tmp_path, content, allow="blank_tags")


@pytest.mark.parametrize(
    "content, word",
    [
        (
            "snow falls on hills\nand wind sweeps by\nno bird will sing\n\n"
            + "the night is long\nwe wait for dawn\nit comes too late\n",
            "sweeps",
        ),
        ("孩子们在公园里放风筝。\n老人坐在长椅上看报纸。\n\n太阳慢慢地落下山去了。\n", "园"),
    ],
    ids=["verse", "unspaced"],
)
def test_even_lines_of_text_are_no_columns(tmp_path, content, word):
    (tmp_path / "text").write_text(content, "utf-8")
    source = MaskedText(path=str(tmp_path / "text"), tokenizer="words")
    assert word in source.fit(Cache(str(tmp_path)), Start()).vocabularies["data"].names()


def test_empty_cells_keep_their_places(tmp_path):
    assert read(tmp_path, columns("{}\t\t{}\tx\n"), label_column=2) == sorted(SENTENCES)


@pytest.mark.parametrize("content", [columns("{} {}\n") * 2, "7\t# né #2\n8\tA b\n"])
def test_masked_text_takes_the_words_of_columns_and_all_of_a_sentence(tmp_path, content):
    (tmp_path / "text").write_text(content, "utf-8")
    words = (
        MaskedText(path=str(tmp_path / "text"))
        .fit(Cache(str(tmp_path)), Start())
        .vocabularies["data"]
    )
    assert {"né".encode(), b"b"} <= set(words.symbols) and b"SYM" not in words.symbols


def test_a_first_line_is_a_header_only_if_it_can_be_nothing_else(tmp_path):
    assert read(tmp_path, "text POS\n's POS\nb X\n") == [
        [("text", "POS"), ("'s", "POS"), ("b", "X")]
    ]
    with pytest.raises(DataError, match="data:1: expected 2 cells"):
        read(tmp_path, "a word tag\na X\nb Y\n")


def test_a_first_token_may_have_a_usual_name(tmp_path):
    assert [("Words", "NNS"), ("b", "X")] in read(tmp_path, "Words\tNNS\nb\tX\n\nc\tY\n")


def test_conllu_is_written_back_whole():
    expected = CONLLU
    for label in ("ADP", "DET", "NUM", "SYM", "X"):
        expected = expected.replace(f"\t{label}\t", "\tT\t")
    assert tag(CONLLU) == expected
    assert "\tDET\tT\tCase=Dat\t" in tag(CONLLU, label_column="xpos")
    assert tag(tag(CONLLU, 0.1), 0.5).count("No|Probability=0.5\n") == 1
    assert tag(CONLLU, 0.5, format="conllx").endswith("\t_\t_\t0.5\n")
    assert tag("a X\n", 0.5, format="text") == "a\tT\t0.5\nX\tT\t0.5\n\n"


def test_a_long_word_keeps_both_ends():
    words = WordVocabulary(
        ["<eos>", "<unk>", "é"], "<unk>", "<eos>", {"kind": "words", "lowercase": True}
    )
    tokens = [b"", "É".encode(), bytes(range(1, 25)), bytes(range(1, 99))]
    found = TokenWords(vocabularies={"data": words}).encode_words(tf.constant(tokens))
    assert found["data"].numpy().tolist() == [1, 2, 1, 1]
    spelled = [bytes(row).rstrip(b"\0") for row in found["bytes"].numpy().tolist()]
    assert spelled == [*tokens[:3], tokens[3][:12] + tokens[3][-12:]]


def test_hidden_words_leave_no_trace_and_do_not_depend_on_the_batch(tmp_path):
    rng, cache = np.random.default_rng(0), Cache(str(tmp_path / "cache"))
    lines = [[f"w{n}" for n in rng.integers(99, size=rng.integers(20, 40))] for _ in range(200)]
    (tmp_path / "text").write_text("".join(" ".join(line) + "\n" for line in [*lines, ["a"] * 129]))
    source = MaskedText(path=str(tmp_path / "text"), share=0.2)
    preprocessor = source.fit(cache, Start())
    vocabularies = preprocessor.vocabularies

    def hidden(epoch=0, **batching):
        dataset, found = source.open(preprocessor, Batching("x", **batching), cache), {}
        for values, lengths, _ in (dataset.batch(epoch, n) for n in range(dataset.num_batches)):
            for row, (size, count) in enumerate(
                zip(lengths["data"], lengths["classes"], strict=True)
            ):
                ids, places = values["data"][row, :size].copy(), values["positions"][row, :count]
                assert set(ids[places]) == {1} and not values["bytes"][row, places].any()
                ids[places] = values["classes"][row, :count]
                found[" ".join(vocabularies["data"].symbols[n].decode() for n in ids)] = list(
                    places
                )
        return found

    dev = hidden(max_seqs=1)
    assert set(dev) == {" ".join(line) for line in [*lines, ["a"] * 128, ["a"]]}
    assert sum(map(len, dev.values())) / sum(map(len, lines)) == pytest.approx(0.2, abs=0.02)
    assert dev == hidden(1, max_seqs=7)
    assert hidden(0, max_seqs=7, training=True) != hidden(1, max_seqs=7, training=True)
