"""Finds where two sets of settings differ.

The jobs use it to compare a config with the settings that a run has stored.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from tfseq.core.errors import show


class Change(NamedTuple):
    """One value that differs. A value that is missing counts as None."""

    path: tuple[str, ...]  # The setting, and then the keys within its dicts.
    old: Any
    new: Any

    @property
    def key(self) -> str:
        """The path as an override spells it, such as "network.hidden.n_out"."""
        return ".".join(self.path)

    def __str__(self) -> str:
        return f"was {show(self.old)} and is now {show(self.new)}"


def changes(old: Any, new: Any, *path: str) -> Iterator[Change]:
    """Yields the differences of two values that stand at `path`. Dicts are compared key by key."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key), new.get(key), *path, key)
    elif old != new:
        yield Change(path, old, new)
