"""Runs a config file, and records what it set and read. Nothing else in tfseq runs one."""

import ast
import builtins
import contextlib
import dataclasses
import inspect
import sys
import traceback
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tfseq.config.overrides import Override
from tfseq.core.errors import ConfigError, Line, UserError, Wording
from tfseq.core.options import check_value
from tfseq.core.process import LOCK
from tfseq.core.registry import CONFIG_MODULE, OwnClasses, own_classes
from tfseq.returnn.imports import returnn_imports


@dataclasses.dataclass(frozen=True)
class Script:
    """What running a config file left behind.

    Attributes:
        values: The file's globals, without modules, functions, classes and names that start with _.
        assigned: The names that the file gives a value with `=`.
        definitions: The names of the file's functions and classes.
        read: The names that the file itself uses.
        asked: The keys that the file looked up through `config`.
        classes: The layers, cells and other classes that the file registered.
    """

    values: dict[str, Any]
    assigned: set[str]
    definitions: set[str] = dataclasses.field(default_factory=set)
    read: set[str] = dataclasses.field(default_factory=set)
    asked: set[str] = dataclasses.field(default_factory=set)
    classes: OwnClasses = dataclasses.field(default_factory=dict)


class ConfigView:
    """The object `config` in a config file, as in `config.float("dropout", 0.1)`.

    A look-up finds an override first, and then what the file has set so far. The methods have
    RETURNN's names, some of which hide Python's types, so this class spells those `builtins.int`.
    """

    def __init__(self, overrides: Sequence[Override], namespace: dict[str, Any]) -> None:
        self._overrides = {override.key: override for override in overrides}
        self._namespace = namespace
        self.asked: set[str] = set()

    def has(self, key: str) -> builtins.bool:
        self.asked.add(key)
        return key in self._overrides or key in self._namespace

    def typed_value(self, key: str, default: Any = None) -> Any:
        """Returns the setting as it is, or else `default`."""
        if not self.has(key):
            return default
        if key in self._overrides:
            return self._overrides[key].value
        return self._namespace[key]

    def value(self, key: str, default: Any = None) -> Any:
        """Returns the setting as a string, with lists joined by commas, or else `default`."""
        value = self.typed_value(key)
        if value is None:
            return default
        if isinstance(value, builtins.list | tuple):
            return ",".join(str(item) for item in value)
        if key in self._overrides and not isinstance(value, str):
            return self._overrides[key].text  # So that `data=1.50` does not become "1.5".
        return str(value)

    def int(self, key: str, default: Any = None) -> Any:
        return self._value_of_type(builtins.int, key, default)

    def float(self, key: str, default: Any = None) -> Any:
        return self._value_of_type(builtins.float, key, default)

    def bool(self, key: str, default: Any = None) -> Any:
        return self._value_of_type(builtins.bool, key, default)

    def is_true(self, key: str, default: Any = False) -> builtins.bool:
        """Says whether a setting of any type counts as true. The string "false" does not."""
        value = self.typed_value(key, default)
        return builtins.bool(value) and str(value).lower() != "false"

    def list(self, key: str, default: Any = None) -> Any:
        """Returns the setting as a list. A string is split at its commas."""
        value = self.typed_value(key)
        if value is None:
            return [] if default is None else default
        if isinstance(value, builtins.list | tuple):
            return builtins.list(value)
        if isinstance(value, str):
            return value.split(",")
        return [value]

    def _value_of_type(self, kind: type, key: str, default: Any) -> Any:
        value = self.typed_value(key)
        if value is None:
            return default
        return check_value(value, kind, key)


def run_script(path: str, overrides: Sequence[Override]) -> Script:
    """Executes the config file at `path`. Any failure becomes a ConfigError with its line."""
    tree, code = _compile(path)
    module = types.ModuleType(CONFIG_MODULE)
    namespace = module.__dict__
    view = ConfigView(overrides, namespace)
    namespace["config"] = view
    namespace["__file__"] = path
    classes = _execute(code, module, view)

    values = {}
    definitions = set()
    for name, value in namespace.items():
        if name.startswith("_") or value is view or inspect.ismodule(value):
            continue
        if callable(value):
            definitions.add(name)
        else:
            values[name] = value
    return Script(
        values=values,
        assigned=_assigned_names(tree),
        definitions=definitions,
        read=_read_names(tree),
        asked=view.asked,
        classes=classes,
    )


def _compile(path: str) -> tuple[ast.Module, types.CodeType]:
    """Returns the file's syntax tree and its code."""
    try:
        tree = ast.parse(Path(path).read_bytes(), path)
        return tree, compile(tree, path, "exec")
    except OSError as error:
        place = Wording(command="--config", python="path")
        raise ConfigError(place, f"cannot read {path}: {error.strerror}") from None
    except SyntaxError as error:
        line = Line(path, error.lineno or 1)
        raise ConfigError(line, f"not valid Python in UTF-8: {error.msg}") from None
    except (ValueError, RecursionError) as error:  # For null bytes, and for very deep nesting.
        raise ConfigError(Line(path, 1), f"not valid Python in UTF-8: {error}") from None


def _execute(code: types.CodeType, module: types.ModuleType, view: ConfigView) -> OwnClasses:
    """Runs `code` as the body of `module`, and returns the classes that it registered."""
    classes: OwnClasses = {}
    try:
        # Standard output is for results, so what the file prints goes to standard error.
        with LOCK, contextlib.redirect_stdout(sys.stderr), returnn_imports(view):
            sys.modules[CONFIG_MODULE] = module  # Dataclasses look their module up there.
            with own_classes(classes):
                exec(code, module.__dict__)
    except UserError:
        raise
    except Exception as error:
        path = code.co_filename
        frames = traceback.extract_tb(error.__traceback__)
        frames_in_file = [frame for frame in frames if frame.filename == path]
        line = Line(path, frames_in_file[-1].lineno or 1)
        raise ConfigError(line, f"{type(error).__name__}: {error}") from None
    return classes


def _read_names(tree: ast.Module) -> set[str]:
    """Returns the names whose value the file uses. An imported name counts as used."""
    names = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name)
    return names


def _assigned_names(tree: ast.Module) -> set[str]:
    """Returns the names on the left of an `=`, but not those that a loop or a `with` binds."""
    targets: list[ast.expr] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            targets.extend(node.targets)
        elif isinstance(node, ast.AnnAssign):
            targets.append(node.target)
    names = set()
    for target in targets:
        for node in ast.walk(target):
            if isinstance(node, ast.Name):
                names.add(node.id)
    return names
