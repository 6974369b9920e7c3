"""A small CoNLL-U file, and a tagger that needs no model."""

import tempfile
from pathlib import Path

from tfseq.formats.conll import ColumnOptions, read_sentences, relabelled
from tfseq.formats.text import TextFile
from tfseq.formats.token_files import open_input, open_tagged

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
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "in")
        path.write_text(trained, "utf-8")
        known = open_tagged(TextFile(path), ColumnOptions(**options))[0]
        path.write_text(content, "utf-8")
        given, labels = ColumnOptions(format, **options), ["SYM", "X", "NUM", "."]
        layout, lines = open_input(TextFile(path), given, known, labels)
        found = [
            relabelled(s, layout, [b"T"] * len(s.words), shares and [shares] * len(s.words))
            for s in read_sentences(lines, path, layout)
        ]
    return "".join(f"{line.decode()}\n" for block in found for line in block)
