"""Imports point one way."""

import ast
import graphlib

from lab import ROOT

# A part imports only itself and those on earlier lines.
TIERS = [
    "errors atomic seeds structs __version__",
    "process",
    "compat logs options registry rows search tracing",
    "returnn kernels data formats",
    "config layers vocab",
    "network runs sources",
    "tasks",
    "training",
    "jobs",
    "api cli",
    "__init__",
]


def imports():
    graph = {}
    for path in (ROOT / "tfseq").rglob("*.py"):
        name = ".".join(path.relative_to(ROOT / "tfseq").with_suffix("").parts)
        graph[name] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "tfseq":
                graph[name].add(node.module.partition(".")[2] or node.names[0].name)
    return graph


def test_parts_import_only_lower_tiers():
    tier = {part: number for number, line in enumerate(TIERS) for part in line.split()}
    for module, imported in imports().items():
        own = module.split(".")[0]
        for part in {name.split(".")[0] for name in imported} - {own}:
            assert tier[part] < tier[own], f"{module} imports {part}"


def test_modules_form_no_cycle():
    assert len(list(graphlib.TopologicalSorter(imports()).static_order())) > 50
