"""Maps the names used in configs to classes."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from tfseq.errors import ConfigError, unknown

T = TypeVar("T")
C = TypeVar("C", bound=type)


class Registry(Generic[T]):
    """Classes by case-insensitive name.

    The first lookup imports every module of `package`, so a new class needs only its own file.
    """

    def __init__(self, kind: str, package: str) -> None:
        self._kind, self._package = kind, package
        self._classes: dict[str, tuple[str, Any]] = {}
        self._discovered = False

    def register(self, *names: str) -> Callable[[C], C]:
        """Returns a class decorator that makes the class available under `names`."""

        def add(cls: C) -> C:
            for name in names:
                _, known = self._classes.get(name.lower(), (name, None))
                if known is not None and known.__module__.startswith("tfseq."):
                    raise ConfigError(name, f"is a built-in {self._kind}; choose another name")
                self._classes[name.lower()] = (name, cls)
            return cls

        return add

    def names(self) -> list[str]:
        """Returns every registered name."""
        if not self._discovered:
            self._discovered = True
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")
        return sorted(name for name, _ in self._classes.values())

    def get(self, name: object, path: str) -> type[T]:
        """Returns the class called `name`, or raises a ConfigError at key `path`."""
        names = self.names()
        if name is None:
            raise ConfigError(path, f"is missing; choose from {', '.join(names)}")
        if not isinstance(name, str) or name.lower() not in self._classes:
            raise ConfigError(path, unknown(self._kind, name, names))
        return self._classes[name.lower()][1]
