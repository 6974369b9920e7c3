"""TMX and WMT's SGML give their sentences without the markup."""

import pytest
from exports import pairs, texts

from tfseq.core.errors import DataError
from tfseq.formats.pairs import aligned_reader


def unit(**segments):
    variants = [
        f'<tuv xml:lang="{language.replace("_", "-")}"><note>n</note><seg>{text}</seg></tuv>'
        for language, text in segments.items()
    ]
    return f'<tu><prop type="x">p</prop>{"".join(variants)}</tu>\n'


def memory(tmp_path, *units, doctype='SYSTEM "tmx14.dtd"', encoding="utf-8"):
    path = tmp_path / "memory.tmx"
    prolog = f'<?xml version="1.0" encoding="{encoding}"?>\n<!-- x -->\n<!DOCTYPE tmx {doctype}>\n'
    body = f'<tmx version="1.4"><header srclang="EN-US"/><body>\n{"".join(units)}</body></tmx>'
    path.write_text(prolog + body, encoding)
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_tmx_has_its_source_first_and_no_codes(tmp_path, encoding):
    marked = (
        '<bpt i="1">&lt;b&gt;</bpt>Salt<ept i="1">&lt;/b&gt;</ept> &amp;<ph>br</ph><hi>oil</hi>'
    )
    units = [unit(fr="Sel\n  épicé", en_US=marked), unit(en_US="Alone")]
    path = memory(tmp_path, *units, encoding=encoding)
    assert pairs(path) == [("Salt & oil", "Sel épicé")]
    assert pairs(path, ["fr", "en"]) == pairs(path, trained=["fr-FR", "en"])
    assert pairs(path, [1, 0]) == [("Sel épicé", "Salt & oil")]
    assert texts(path) == ["Salt & oil", "Alone"]
    assert texts(path, trained=["fr"]) == ["Sel épicé", ""]


def test_a_third_language_needs_columns(tmp_path):
    many = [unit(en="one", fr="un")] * 15_000  # The third comes after the head of the file.
    path = memory(tmp_path, *many, unit(en="two", de="zwei"))
    for columns in (None, ["en", "it"]):
        with pytest.raises(DataError, match="'en', 'fr', 'de'.*set `columns`"):
            pairs(path, columns)
    assert pairs(path, ["en", "de"]) == [("two", "zwei")]


@pytest.mark.parametrize(
    "doctype, text, message",
    [
        ('[<!ENTITY x SYSTEM "other.txt">]', "&x;", "entity 'x'"),
        ('[<!ENTITY x "inner">]', "&x;", "entity 'x'"),
        ('SYSTEM "other.txt"', "&x;", "entity 'x'"),
        ("", "a & b", "memory.tmx:5: is TMX, but not well-formed"),
    ],
)
def test_tmx_expands_no_entity(tmp_path, doctype, text, message):
    (tmp_path / "other.txt").write_text('<!ENTITY x "outer">')
    with pytest.raises(DataError, match=message):
        pairs(memory(tmp_path, unit(en=text, fr="un"), doctype=doctype))


def document(name, *sentences, system="ref"):
    segments = [f'<seg id="{n}"> {text} </seg>\n' for n, text in enumerate(sentences, 1)]
    return f'<DOC sysid="{system}" docid="{name}">\n<p>\n{"".join(segments)}</p>\n</DOC>\n'


def aligned(tmp_path, source, target):
    (tmp_path / "a.sgm").write_text(source)
    (tmp_path / "b.sgm").write_text(target)
    reader = aligned_reader(tmp_path / "a.sgm", tmp_path / "b.sgm", "utf-8")
    return [pair for _, pair in reader.pairs()]


SOURCE = f"<srcset>\n{document('a', 'R&D <3 &amp; &copy', '')}{document('b', 'two')}</srcset>"
PAIRS = [("R&D <3 & &copy", "un"), ("", "rien"), ("two", "deux")]


def test_sgml_is_paired_by_its_ids(tmp_path):
    second = document("a", "other", "other", system="B")
    target = f"<refset>{document('b', 'deux')}{document('a', 'un', 'rien')}{second}</refset>"
    assert aligned(tmp_path, SOURCE, target) == PAIRS
    assert aligned(tmp_path, SOURCE, "un\nrien\ndeux\n") == PAIRS
    assert texts(tmp_path / "a.sgm") == [source for source, _ in PAIRS]
    with pytest.raises(DataError, match="set `source` and `target`"):
        pairs(tmp_path / "a.sgm")


@pytest.mark.parametrize(
    "target, message",
    [
        (document("a", "un", "rien") + document("c", "deux"), "segment 1 of the document 'b'"),
        (document("a", "un", "rien").replace("</seg>", "", 1), "b.sgm:3: this SGML has a <seg>"),
        ('<?xml version="1.0"?>\n<xliff>\n</xliff>\n', "is XML"),
    ],
)
def test_markup_that_gives_no_pairs_is_refused(tmp_path, target, message):
    with pytest.raises(DataError, match=message):
        aligned(tmp_path, SOURCE, target)
