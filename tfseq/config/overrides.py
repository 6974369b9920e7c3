"""Parses `--set key=value` and applies it to a dict of settings."""

import ast
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

from tfseq.errors import ConfigError, show, unknown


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
            with warnings.catch_warnings(action="ignore"):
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
            if child is None and name not in target and depth == 1 and parents[0] == "network":
                raise ConfigError(f"--set {override.key}", unknown("layer", name, target))
            if path == "optimizer" and isinstance(child, str):
                child = {"class": child}
            if child is not None and not isinstance(child, dict):
                raise ConfigError(f"--set {override.key}", f"{path} is {show(child)}, not a dict")
            # A copy, because a config may use one dict in several places.
            target[name] = dict(child or {})
            target = target[name]
        keep_text = isinstance(target.get(last), str) and isinstance(override.value, int | float)
        is_path = last in ("model", "load", "path")
        target[last] = override.text if keep_text and is_path else override.value
