"""What tfseq declares, what it pins and what it tells users to install fit together."""

import ast
import configparser
import re
import subprocess
import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).resolve().parents[2]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")


def requirements(text):
    lines = [line for line in text.splitlines() if line and not line.startswith("#")]
    return [Requirement(line) for line in lines]


RUNTIME = requirements(SETUP["options"]["install_requires"])
EXTRA_NAMES = SETUP["options.extras_require"].keys() - {"dev", "gpu"}
EXTRAS = requirements("\n".join(SETUP["options.extras_require"][name] for name in EXTRA_NAMES))
DEV = requirements(SETUP["options.extras_require"]["dev"])
BUILD_LIST = re.search(r"^requires = (.*)", (ROOT / "pyproject.toml").read_text(), re.M)[1]
BUILD = [Requirement(text) for text in ast.literal_eval(BUILD_LIST)]


@pytest.mark.parametrize("python", ["3.10.9", "3.11.0", "3.12.0", "3.13.0"])
def test_the_constraints_pin_every_requirement(python):
    environment = {"python_full_version": python, "python_version": python.rpartition(".")[0]}
    pins = {}
    for pin in requirements((ROOT / "constraints.txt").read_text()):
        if pin.marker is None or pin.marker.evaluate(environment):
            (specifier,) = pin.specifier
            assert specifier.operator == "==" and pin.name not in pins, pin
            pins[pin.name] = specifier.version
    for requirement in RUNTIME + EXTRAS + DEV + BUILD:
        version = pins.get(canonicalize_name(requirement.name))
        fits = version is not None and version in requirement.specifier
        assert fits, f"{requirement} is pinned at {version}; run tools/renew-constraints"


def test_every_requirement_has_a_floor_that_is_tested():
    expected = set()
    for requirement in RUNTIME + EXTRAS + BUILD:
        floors = [x.version for x in requirement.specifier if x.operator == ">="]
        assert floors, f"{requirement} has no floor"
        expected.add(f"{requirement.name}=={floors[0]}")
    assert set(subprocess.check_output(ROOT / "tools/floors", text=True).split()) == expected


@pytest.mark.parametrize(
    "name, broken", [("numpy", "2.6.0"), ("safetensors", "0.4.0"), ("sentencepiece", "0.2.0")]
)
def test_releases_that_are_known_to_break_are_excluded(name, broken):
    (requirement,) = (x for x in RUNTIME if x.name == name)
    assert broken not in requirement.specifier


def test_every_imported_library_is_declared():
    modules = set()
    for path in (ROOT / "tfseq").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules.update(alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                modules.add(node.module.partition(".")[0])
    declared = {canonicalize_name(x.name) for x in RUNTIME + EXTRAS}
    other_names = {
        "absl": "absl-py",
        "google": "protobuf",
        "re2": "google-re2",
        "sklearn": "scikit-learn",
    }
    for module in modules - sys.stdlib_module_names - {"tfseq"}:
        library = canonicalize_name(other_names.get(module, module))
        assert library in declared, f"add {library} to setup.cfg"


def test_nothing_tells_users_to_install_tfseq_by_name():
    """That name on PyPI is not this project's."""
    by_name = re.compile(r"""tfseq\[|pip3? install\s+(-\S+\s+)*["'`]?tfseq\b""")
    paths = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*.py")]
    paths += ROOT.glob("tfseq/**/*.py")
    paths += [path for path in ROOT.glob("tools/*") if path.is_file()]
    assert [path for path in paths if by_name.search(path.read_text("utf-8"))] == []
