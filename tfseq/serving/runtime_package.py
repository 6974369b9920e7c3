"""Makes an export's folder install its own runtime, the package `tfseq_lite`.

That is a copy of tfseq/lite/ and of all modules that it imports, under the other name. So nothing
is written twice for the runtime, and to install it changes no module of tfseq.
"""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from tfseq import __version__

PACKAGE = "tfseq_lite"

# A contract test holds these to the ranges in setup.cfg.
REQUIREMENTS = [
    "ai-edge-litert>=2.4.1,<3",
    "google-re2>=1.1.20240702,<2",
    "jinja2>=3.1.6,<4",
    "numpy>=1.26,<2.6",
    "tqdm>=4.66,<5",
    "typing_extensions>=4.12,<5",
]
EXTRAS = {
    "excel": ["openpyxl>=3.1,<4"],
    "hdf5": ["h5py>=3.11,<4"],
    "parquet": ["pyarrow>=16.1"],
    "serve": ["absl-py>=2.0,<3", "starlette>=0.49.1,<2", "uvicorn>=0.32,<1"],
}
SCRIPTS = {"tfseq-serve": f"{PACKAGE}.cli.serve:main"}

_SOURCE = Path(__file__).parents[1]
# A plain preprocessor is imported by its stored name, so no import leads to these.
_ENTRY_PATTERNS = ("cli/serve.py", "lite/**/*.py", "**/plain/*.py")

_INIT = f'''"""Answers with an export of tfseq, without TensorFlow."""

__version__ = "{__version__}"

from {PACKAGE}.core.errors import ConfigError, DataError, RunError
from {PACKAGE}.lite import Model, load

__all__ = ["ConfigError", "DataError", "Model", "RunError", "load"]
'''

# Flit builds a wheel without leaving any file in the folder.
_PROJECT = f"""[build-system]
requires = ["flit_core>=3.11,<5"]
build-backend = "flit_core.buildapi"

[project]
name = "{PACKAGE}"
version = "{__version__}"
description = "The runtime of tfseq's light exports"
license = "Apache-2.0"
requires-python = ">=3.10"
"""


def write_runtime(folder: Path, task_requirements: Sequence[str] = ()) -> None:
    """Writes the package, and the pyproject.toml with which pip installs it."""
    modules = runtime_modules()
    parts = "|".join(sorted({path.parts[0] for path in modules}))
    own_name = re.compile(rf'\btfseq(?=\.(?:{parts})\b|\."| import )')
    for path in modules:
        target = folder / PACKAGE / path
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(own_name.sub(PACKAGE, (_SOURCE / path).read_text("utf-8")), "utf-8")
    (folder / PACKAGE / "__init__.py").write_text(_INIT, "utf-8")
    tables = [_table("project.optional-dependencies", EXTRAS), _table("project.scripts", SCRIPTS)]
    project = f"{_PROJECT}dependencies = {json.dumps([*REQUIREMENTS, *task_requirements])}\n"
    (folder / "pyproject.toml").write_text("\n".join([project, *tables]), "utf-8")


def _table(name: str, entries: dict[str, list[str]] | dict[str, str]) -> str:
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in entries.items()]
    return "".join([f"[{name}]\n", *lines])


def runtime_modules() -> list[Path]:
    """Returns the files that the runtime needs, relative to the package."""
    waiting = [path for pattern in _ENTRY_PATTERNS for path in _SOURCE.glob(pattern)]
    found = set()
    while waiting:
        path = waiting.pop()
        if path in found or path.parent == _SOURCE or not path.is_file():
            continue
        found.add(path)
        waiting += [path.parent / "__init__.py", path.parents[1] / "__init__.py"]
        waiting += _needed_by(ast.parse(path.read_bytes()))
    return sorted(path.relative_to(_SOURCE) for path in found)


def _needed_by(node: ast.AST) -> Iterator[Path]:
    """Yields the files that some code may import, or name as the home of a Registry."""
    if isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
        return
    if isinstance(node, ast.Import):
        for alias in node.names:
            yield from _files_of(alias.name)
    elif isinstance(node, ast.ImportFrom):
        yield from _files_of(str(node.module))
        for alias in node.names:
            yield from _files_of(f"{node.module}.{alias.name}")
    elif isinstance(node, ast.Call) and ast.unparse(node.func).startswith("Registry"):
        for home in node.args[1:]:
            for path in _files_of(ast.literal_eval(home)):
                yield from path.parent.glob("*.py") if path.name == "__init__.py" else [path]
    for child in ast.iter_child_nodes(node):
        yield from _needed_by(child)


def _files_of(module: str) -> list[Path]:
    """Returns where a module of tfseq would be, as a file and as a package."""
    package, *parts = module.split(".")
    if package != "tfseq" or not parts:
        return []
    path = _SOURCE.joinpath(*parts)
    return [path.with_suffix(".py"), path / "__init__.py"]
