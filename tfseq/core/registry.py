"""Maps the names used in configs to classes."""

import contextlib
import contextvars
import importlib
import pkgutil
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

from tfseq.core.errors import ConfigError, UnknownClass

T = TypeVar("T")
C = TypeVar("C", bound=type)

CONFIG_MODULE = "tfseq_config"  # The name under which every config file runs.

# "kind name" -> a user's class, or None for one that a run used and only its config defines.
OwnClasses = dict[str, Any]

_everywhere: OwnClasses = {}
_of_config: contextvars.ContextVar[OwnClasses] = contextvars.ContextVar("own classes")


@contextlib.contextmanager
def own_classes(classes: OwnClasses) -> Iterator[None]:
    """Lets the classes of one config win over all others, and adds to them what is registered."""
    token = _of_config.set(classes)
    try:
        yield
    finally:
        _of_config.reset(token)


def own_names(classes: OwnClasses) -> list[str]:
    """Returns all that mean a user's class in a config with `classes`."""
    return sorted({*classes, *(k for k, c in _everywhere.items() if c.__module__ != CONFIG_MODULE)})


class Registry(Generic[T]):
    """Classes by case-insensitive name. A user's class wins over a built-in one.

    The first lookup imports every module of `homes`, which are packages or single modules. So a
    new class needs only its own file.
    """

    def __init__(self, kind: str, *homes: str) -> None:
        self._kind = kind
        self._homes = homes
        self._discovered = False
        self._built_in: dict[str, Any] = {}
        self._names: dict[str, str] = {}

    def register(self, *names: str) -> Callable[[C], C]:
        """Returns a class decorator that makes the class available under `names`.

        Its constructor's arguments are its options, checked against their annotations.
        """

        def add(cls: C) -> C:
            is_own = not cls.__module__.startswith("tfseq.")
            for name in names:
                key = f"{self._kind} {name.lower()}"
                self._names[key] = name
                if is_own or key in self._built_in:
                    _everywhere[key] = _of_config.get({})[key] = cls
                else:
                    self._built_in[key] = cls
            return cls

        return add

    def names(self) -> list[str]:
        """Returns every registered name."""
        if not self._discovered:
            for home in self._homes:
                folders = getattr(importlib.import_module(home), "__path__", [])
                for module in pkgutil.iter_modules(folders):
                    importlib.import_module(f"{home}.{module.name}")
            self._discovered = True
        return sorted(self._names.values())

    def get(self, name: object, path: str) -> type[T]:
        """Returns the class called `name`, or raises a ConfigError at key `path`."""
        names, key, own = self.names(), f"{self._kind} {str(name).lower()}", _of_config.get({})
        if name is None:
            raise ConfigError(path, f"is missing; choose from {', '.join(names)}")
        found = own.get(key) or _everywhere.get(key)
        if key not in own_names(own):  # Another config's class must not replace a built-in one.
            found = self._built_in.get(key, found)
        if found is None:
            raise UnknownClass(path, self._kind, name, names)
        return found
