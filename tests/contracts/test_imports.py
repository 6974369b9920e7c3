"""Imports point one way, and the core knows no particular layer, loss, source or vocabulary."""

import ast
import graphlib
import importlib
import re

import pytest
from lab import ROOT

from tfseq.layers.base import LAYERS
from tfseq.layers.cell import CELLS
from tfseq.losses.base import LOSSES
from tfseq.sources.base import SOURCES
from tfseq.tasks.base import TASKS
from tfseq.vocab.base import VOCABULARIES

# A part imports only itself and those on earlier lines.
TIERS = [
    "__version__",
    "core",
    "kernels data formats returnn",
    "config layers losses vocab",
    "preprocess",
    "network pretrained runs sources",
    "returnn.cells returnn.datasets",
    "serving",
    "answers",
    "lite",
    "tasks",
    "training",
    "jobs",
    "api cli keras_loading",
    "sklearn __init__",
]
SOURCE = {
    ".".join(path.relative_to(ROOT / "tfseq").with_suffix("").parts): path.read_text()
    for path in (ROOT / "tfseq").rglob("*.py")
}


def imported_by(source):
    """Yields the modules of tfseq, without that prefix, in every form of import."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), "imports are absolute"
            base = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (base + alias.name for alias in node.names):
                if name.startswith("tfseq."):
                    name = name.removeprefix("tfseq.")
                    yield name if name in SOURCE else name.rpartition(".")[0] or name


GRAPH = {module: set(imported_by(source)) for module, source in SOURCE.items()}


def test_every_form_of_import_is_seen():
    source = "import tfseq.api\nfrom tfseq.jobs import train\nfrom tfseq.core.errors import show"
    assert list(imported_by(source)) == ["api", "jobs.train", "core.errors"]


def part_of(module, parts):
    inner = ".".join(module.split(".")[:2])
    return inner if inner in parts else module.split(".")[0]


def test_parts_import_only_lower_tiers():
    tier = {part: number for number, line in enumerate(TIERS) for part in line.split()}
    for module, imported in GRAPH.items():
        own = part_of(module, tier)
        for part in {part_of(name, tier) for name in imported} - {own}:
            assert tier[part] < tier[own], f"{module} imports {part}"
            assert part != "sources" or own not in ("serving", "tasks"), (
                "a run predicts without its source"
            )


def test_modules_form_no_cycle():
    assert len(list(graphlib.TopologicalSorter(GRAPH).static_order())) > 50


@pytest.mark.parametrize(
    "registry, parts",
    [
        (LAYERS, "network losses tasks training jobs"),
        (CELLS, "network tasks training jobs"),
        (LOSSES, "network tasks training jobs"),
        (SOURCES, "network tasks training jobs"),
        (TASKS, "network training jobs cli api"),
        (VOCABULARIES, "network tasks training jobs"),
    ],
)
def test_the_core_names_no_registered_class(registry, parts):
    classes = {registry.get(name, "") for name in registry.names()}
    for module in (x for x in SOURCE if x.split(".")[0] in parts.split()):
        names = vars(importlib.import_module(f"tfseq.{module}")).values()
        assert not [x for x in names if isinstance(x, type) and x in classes], module


def test_only_vocabularies_test_their_classes():
    found = [x for x in SOURCE if re.search(r"isinstance\([^()]*Vocabulary", SOURCE[x])]
    assert [module for module in found if not module.startswith(("vocab.", "returnn."))] == []


def test_private_names_of_the_libraries_stay_in_one_module():
    for module in SOURCE.keys() - {"core.internals"}:
        assert not re.search(r"keras\.src|tensorflow\.python|__internal__", SOURCE[module]), module
        own = set(re.findall(r"(?:def |self\.)(_\w+)(?:\(.*:$|\($| =|,|:)", SOURCE[module], re.M))
        used = set(re.findall(r"""(?:\w\.|attr\(\w+, ")(_[a-z]\w+)""", SOURCE[module]))
        assert used - own - {"_replace", "_asdict", "_exit", "_c"} == set(), module
