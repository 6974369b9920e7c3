"""Runs a config file under overrides. This is the only place where tfseq runs one."""

import ast
import builtins
import contextlib
import dataclasses
import inspect
import sys
import traceback
import types
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfseq.core.errors import ConfigError, UserError, show, unknown
from tfseq.core.options import check_value
from tfseq.core.process import LOCK
from tfseq.core.registry import CONFIG_MODULE, OwnClasses, own_classes
from tfseq.returnn.imports import returnn_imports


@dataclasses.dataclass(frozen=True)
class Override:
    """A dotted key, and its value as typed."""

    key: str
    text: str

    @classmethod
    def parse(cls, assignment: str) -> "Override":
        key, equals, text = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise ConfigError("--set", f"expected key=value, got {show(assignment)}")
        return cls(key.strip(), text)

    @property
    def value(self) -> Any:
        """The Python literal that the text spells, or else the text."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                value = ast.literal_eval(self.text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return self.text
        # `#` starts a comment in Python, but not in a file name.
        return self.text if "#" in self.text and isinstance(value, int | float) else value


def apply_overrides(values: dict[str, Any], overrides: Sequence[Override]) -> None:
    """Sets each override in `values`. Dots reach into dicts."""
    for override in overrides:
        *parents, last = override.key.split(".")
        target = values
        for depth, name in enumerate(parents):
            path = ".".join(parents[: depth + 1])
            child = target.get(name)
            lacking = child is None and name not in target and not values.get("pretrained")
            if lacking and depth == 1 and parents[0] == "network":
                raise ConfigError(f"--set {override.key}", unknown("layer", name, target))
            if path == "optimizer" and isinstance(child, str):
                child = {"class": child}
            if child is not None and not isinstance(child, dict):
                raise ConfigError(f"--set {override.key}", f"{path} is {show(child)}, not a dict")
            # A copy, because a config may use one dict in several places.
            target[name] = dict(child or {})
            target = target[name]
        keep_text = isinstance(target.get(last), str) and isinstance(override.value, int | float)
        is_path = last in ("model", "load", "path", "pretrained", "revision")
        target[last] = override.text if keep_text and is_path else override.value


class ConfigView:
    """The `config` object of a config file: it sees overrides, then what the file has set."""

    def __init__(self, overrides: Sequence[Override], namespace: dict[str, Any]) -> None:
        self._overrides = {override.key: override for override in overrides}
        self._namespace = namespace
        self.asked: set[str] = set()

    def has(self, key: str) -> builtins.bool:
        self.asked.add(key)
        return key in self._overrides or key in self._namespace

    def typed_value(self, key: str, default: Any = None) -> Any:
        if not self.has(key):
            return default
        return self._overrides[key].value if key in self._overrides else self._namespace[key]

    def value(self, key: str, default: Any = None) -> Any:
        """Returns the setting as a string, with lists joined by commas, or else `default`."""
        value = self.typed_value(key)
        if value is None:
            return default
        if isinstance(value, builtins.list | tuple):
            return ",".join(map(str, value))
        if key in self._overrides and not isinstance(value, str):
            return self._overrides[key].text
        return str(value)

    def int(self, key: str, default: Any = None) -> Any:
        return self._checked(key, default, builtins.int)

    def float(self, key: str, default: Any = None) -> Any:
        return self._checked(key, default, builtins.float)

    def bool(self, key: str, default: Any = None) -> Any:
        return self._checked(key, default, builtins.bool)

    def is_true(self, key: str, default: Any = False) -> Any:
        value = self.typed_value(key, default)
        return builtins.bool(value) and str(value).lower() != "false"

    def list(self, key: str, default: Any = None) -> Any:
        value = self.typed_value(key)
        if value is None:
            return [] if default is None else default
        if isinstance(value, builtins.list | tuple):
            return builtins.list(value)
        return value.split(",") if isinstance(value, str) else [value]

    def _checked(self, key: str, default: Any, kind: type) -> Any:
        value = self.typed_value(key)
        return default if value is None else check_value(value, kind, key)


class Script(NamedTuple):
    """What running a config file left behind."""

    values: dict[str, Any]  # Its globals, without modules, functions and classes.
    definitions: set[str]  # The names of its functions and classes.
    assigned: set[str]  # The names that it gives a value with `=`.
    read: set[str]  # The names that the file itself uses.
    asked: set[str]  # The keys that it looked up through `config`.
    classes: OwnClasses  # Those that it registered.


def run_script(path: str, overrides: Sequence[Override]) -> Script:
    """Executes the config file at `path`; any failure becomes a ConfigError with its line."""
    try:
        tree = ast.parse(Path(path).read_bytes(), path)
        code = compile(tree, path, "exec")
    except OSError as error:
        raise ConfigError("--config", f"cannot read {path}: {error.strerror}") from None
    except (SyntaxError, ValueError, RecursionError) as error:
        line, problem = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise ConfigError(f"{path}:{line}", f"not valid Python in UTF-8: {problem}") from None

    module, classes = types.ModuleType(CONFIG_MODULE), OwnClasses()
    namespace = vars(module)
    view = ConfigView(overrides, namespace)
    namespace.update(config=view, __file__=path)
    try:
        # Standard output is for results.
        with LOCK, contextlib.redirect_stdout(sys.stderr), returnn_imports(view):
            sys.modules[CONFIG_MODULE] = module  # Dataclasses look their classes up there.
            with own_classes(classes):
                exec(code, namespace)
    except UserError:
        raise
    except Exception as error:
        lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == path]
        raise ConfigError(f"{path}:{lines[-1]}", f"{type(error).__name__}: {error}") from None

    nodes = list(ast.walk(tree))
    read = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}
    read |= {n.asname or n.name for n in nodes if isinstance(n, ast.alias)}
    named = ((name, x) for name, x in namespace.items() if not name.startswith("_"))
    public = {name: x for name, x in named if x is not view and not inspect.ismodule(x)}
    values = {name: value for name, value in public.items() if not callable(value)}
    return Script(values, set(public) - set(values), _assigned(nodes), read, view.asked, classes)


def _assigned(nodes: Sequence[ast.AST]) -> set[str]:
    """Leaves out what a loop, a `with` or an import binds."""
    targets: list[ast.expr] = []
    for node in nodes:
        if isinstance(node, ast.Assign):
            targets += node.targets
        elif isinstance(node, ast.AnnAssign):
            targets.append(node.target)
    parts = (part for target in targets for part in ast.walk(target))
    return {part.id for part in parts if isinstance(part, ast.Name)}
