"""Finds where two sets of settings differ."""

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
        """The path as `--set` spells it."""
        return ".".join(self.path)

    def __str__(self) -> str:
        return f"was {show(self.old)} and is now {show(self.new)}"


def changes(old: Any, new: Any, *path: str) -> Iterator[Change]:
    """Compares two values that stand at `path`, and goes into the dicts that both have."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from changes(old.get(key), new.get(key), *path, key)
    elif old != new:
        yield Change(path, old, new)
