"""Parses overrides, which users write as `--set key=value`, and sets them in a config's values."""

import ast
import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any

from tfseq.core import errors
from tfseq.core.errors import ConfigError, show, unknown

# These name a file, a folder or a revision, so `model=12` means the folder "12".
_TEXT_KEYS = ("model", "load", "path", "pretrained", "revision")


@dataclasses.dataclass(frozen=True)
class Override:
    """A dotted key, such as "network.hidden.n_out", and its value as the user typed it."""

    key: str
    text: str

    @classmethod
    def parse(cls, assignment: str) -> "Override":
        """Reads the argument of one `--set` flag."""
        key, equals_sign, text = assignment.partition("=")
        key = key.strip()
        if not equals_sign or "" in key.split("."):
            raise ConfigError("--set", f"expected key=value, got {show(assignment)}")
        return cls(key, text)

    @property
    def value(self) -> Any:
        """The Python literal that the text spells, or else the text itself."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # Python warns about some texts that are no code.
                literal = ast.literal_eval(self.text)
        except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            return self.text
        if "#" in self.text and isinstance(literal, int | float):
            return self.text  # `#` starts a comment in Python, but not in a file name like 1#a.txt.
        return literal


def apply_overrides(values: dict[str, Any], overrides: Sequence[Override]) -> None:
    """Sets each override in `values`, in order. Dots reach into dicts."""
    for override in overrides:
        _check_layer_exists(values, override)
        parent = _parent_dict(values, override)
        name = override.key.split(".")[-1]
        holds_text = name in _TEXT_KEYS and isinstance(parent.get(name), str)
        if holds_text and isinstance(override.value, int | float):
            parent[name] = override.text
        else:
            parent[name] = override.value


def _check_layer_exists(values: dict[str, Any], override: Override) -> None:
    """Refuses `network.LAYER.OPTION` if the network has no such layer, which is a misspelling."""
    names = override.key.split(".")
    if names[0] != "network" or len(names) < 3:
        return
    if values.get("pretrained"):
        return  # A pretrained model adds its layers later.
    network = values.get("network")
    if network is None:
        network = {}
    layer = names[1]
    if isinstance(network, dict) and layer not in network:
        raise ConfigError(errors.override(override.key), unknown("layer", layer, network))


def _parent_dict(values: dict[str, Any], override: Override) -> dict[str, Any]:
    """Returns the dict that holds the last name of the override's key.

    Each dict on the way there is replaced by a copy, because a config may use one dict in several
    places. A dict that is missing is created.
    """
    names = override.key.split(".")
    parent = values
    for depth, name in enumerate(names[:-1], start=1):
        path = ".".join(names[:depth])
        child = parent.get(name)
        if child is None:
            child = {}
        elif path == "optimizer" and isinstance(child, str):
            child = {"class": child}  # optimizer="adam" is short for this dict.
        elif not isinstance(child, dict):
            raise ConfigError(errors.override(override.key), f"{path} is {show(child)}, not a dict")
        parent[name] = dict(child)
        parent = parent[name]
    return parent
