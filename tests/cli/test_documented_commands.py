"""The manual's commands run on tiny data, and so does every shipped config."""

import io
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
from conll import CONLLU
from lab import ROOT, TEXT
from shipped import SMALLER
from small_models import write_model
from tiny import recordings, write_hdf

CONTENTS = {
    ".txt": TEXT[:3000],
    ".csv": "text,label\n" + "one text,a\nand another,b\n" * 9,
    ".tsv": "one text\tein Text\nand more\tund mehr\n",
    ".en": "one text\nand more\n",
    ".de": "ein Text\nund mehr\n",
    ".conllu": CONLLU,
    ".conll": "Ada\tB-PERSON\nLovelace\tI-PERSON\nwrote\tO\n\nShe\tO\nwrote\tO\n",
}


def commands(page):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.S)).replace("\\\n", "")
    lines = (line for line in blocks.splitlines() if "tfseq-" in line)
    return [shlex.split(line, comments=True) for line in lines]


PAGES = {p.stem: commands(p) for p in [ROOT / "README.md", *ROOT.glob("docs/*.md")] if commands(p)}


def test_every_shipped_config_has_a_documented_command():
    named = {word for page in PAGES.values() for words in page for word in words}
    assert {f"configs/{path.name}" for path in ROOT.glob("configs/*.py")} - named == set()


@pytest.mark.parametrize("page", sorted(PAGES))
def test_a_pages_commands_run_cleanly(lab, page):
    shutil.copytree(ROOT / "configs", "configs")
    lab.write("data/enwik8", TEXT[:3000])
    for family in ("bert", "gpt2"):
        write_model(lab.folder / family, family)
    for words in PAGES[page]:
        for path in (Path(word.rpartition("=")[2]) for word in words):
            if path.suffix in CONTENTS:
                lab.write(path, CONTENTS[path.suffix])
            elif path.suffix == ".hdf":
                write_hdf(path, *recordings(9, 0))
        given = b""
        if words[0] == "echo":
            given, words = f"{words[1]}\n".encode(), words[3:]
        if "<" in words:
            given, words = Path(words[words.index("<") + 1]).read_bytes(), words[: words.index("<")]
        name, settings = words[0].removeprefix("tfseq-"), {}
        name = "dry run" if "--dry_run" in words else name
        trains = name == "train" and "num_steps=0" not in words and words[2:] != ["configs/gpt2.py"]
        if name == "train":
            settings = ({"num_steps": 2} if trains else {}) | SMALLER.get(Path(words[2]).stem, {})
        with mock.patch("sys.stdin", io.TextIOWrapper(io.BufferedReader(io.BytesIO(given)))):
            result = lab.run(words[0].removeprefix("tfseq-"), *words[1:], **settings)
        assert f"finished at step {2 * trains}" in result.log if name == "train" else result.out
        if trains:
            assert (
                lab.metrics("dev", re.search("run directory: (.*)", result.log)[1])[0]["score"] > 0
            )
        loads = any(word.startswith("load=") for word in words)
        log = result.log.replace("warning: load:", "") if loads else result.log
        log = re.sub("warning: .* (cut|slides) .*", "", log)  # Tiny models have few positions.
        assert "warning" not in log and "no effect" not in log, words
    if page == "tutorial":
        serve, layer = re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S
        )
        exec(serve, found := {})
        assert found["answer"]["label"].numpy()[0] in (b"a", b"b")
        lab.write("own.py", Path("configs/rhn_small.py").read_text() + layer)
        lab.train("--config=own.py", data="book.txt", model="own", num_steps=1)
        assert "gated/W" in lab.weights("own")


@pytest.mark.parametrize(
    "name, size",
    [("rhn", "10,489,445"), ("rhn_paper_enwik8", "45,994,730"), ("rhn_paper_ptb", "23,482,400")],
)
def test_published_configs_have_the_published_size(lab, name, size):
    lab.write("data/enwik8", TEXT[:3000])
    for split in ("train", "valid"):
        lab.write(f"data/ptb.{split}.txt", " ".join(map(str, range(9998))))
    table = lab.train(f"--config={ROOT}/configs/{name}.py", "--dry_run").out.decode()
    assert table.split()[-1] == size
