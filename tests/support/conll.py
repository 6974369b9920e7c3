"""A small CoNLL-U file, and a tagger that needs no model."""

from pathlib import Path

from tfseq.formats.conll import read_sentences, relabelled
from tfseq.formats.conll_layout import ColumnOptions, input_layout, training_layout

CONLLU = """\
# newdoc
# text = Zum 100 000 #
1-2	Zum	_	_	_	_	_	_	_	_
1	Zu	zu	ADP	APPR	_	3	case	_	_
2	dem	der	DET	ART	Case=Dat	3	det	_	_
2.1	war	sein	AUX	_	_	_	_	3:cop	_
3	100 000	100 000	NUM	CARD	_	0	root	_	SpaceAfter=No
4	#	#	SYM	XY	_	3	dep	_	_

1	_	_	X	XY	_	0	root	_	_
"""


def tag(content, shares=None, trained=CONLLU, format=None, **options):
    lines, given = iter(content.encode().splitlines()), ColumnOptions(format, **options)
    known = training_layout(iter(trained.encode().splitlines()), Path(), ColumnOptions(**options))
    layout, lines = input_layout(lines, Path("in"), given, known, [b"SYM", b"X", b"NUM", b"."])
    found = [
        relabelled(s, layout, [b"T"] * len(s.words), shares and [shares] * len(s.words))
        for s in read_sentences(lines, Path("in"), layout)
    ]
    return "".join(f"{line.decode()}\n" for block in found for line in block)
