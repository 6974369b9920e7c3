"""The reference pages name everything that exists, and their examples run."""

import re

import pytest
from lab import ROOT, TEXT

import tfseq
from tfseq.config.settings import NAMES
from tfseq.layers.base import LAYERS
from tfseq.layers.cell import CELLS
from tfseq.network.node import SUPPLIED, Common
from tfseq.options import parameters
from tfseq.sources.base import SOURCES

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
QUOTED = set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`", "\n".join(PAGES.values())))))


def test_every_setting_is_documented():
    assert {*NAMES, *parameters(Common)} - QUOTED == set()


@pytest.mark.parametrize("registry", [LAYERS, CELLS, SOURCES])
def test_every_class_and_option_is_documented(registry):
    for name in registry.names():
        if (cls := registry.get(name, "")).__module__.startswith("tfseq."):
            assert {name, *parameters(cls)} - {*SUPPLIED} - QUOTED == set()


def test_links_lead_somewhere():
    for path, text in PAGES.items():
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", text):
            target = (path.parent / file).resolve() if file else path
            assert target.exists(), f"{path.name}: {file}"
            heading = "(?im)^#+ " + anchor.replace("-", "[ -]") + "$"
            assert not anchor or re.search(heading, PAGES[target]), f"{path.name}: {anchor}"


def examples(page):
    return re.findall(r"```python\n(.*?)```", PAGES[ROOT / "docs" / page], re.S)


def test_the_example_of_a_layer_and_a_cell_builds(lab):
    lab.extend_config(*examples("architecture.md"))
    lab.extend_config("network['scale'] = {'class': 'scale', 'from': 'embed'}")
    unit = dict(network__hidden__unit="elman", network__hidden__unit_opts={})
    assert b"elman" in lab.train("--dry_run", network__hidden__from="scale", **unit).out


def test_the_python_page_runs_and_names_the_whole_api(lab):
    lab.run("configs", "--copy=rhn_small")
    lab.write("my_text.txt", TEXT[:3000])
    for code in examples("python.md"):
        exec(code, {})
    assert lab.steps("runs/rhn_small") == [2]
    assert {*tfseq.__all__, *(x for x in vars(tfseq.Run) if x[0] != "_")} - QUOTED == set()
