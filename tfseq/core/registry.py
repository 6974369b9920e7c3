"""Maps the names used in configs to classes.

A name may mean a built-in class, or one that a user registers, in a module or in a config file.
One process can load several configs, so a lookup takes, in this order:

1. the class that the current config has registered,
2. a class that a user's module has registered,
3. the built-in class,
4. a class that another config has registered.
"""

import contextlib
import contextvars
import importlib
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from tfseq.core.errors import ConfigError, UnknownClass

T = TypeVar("T")
C = TypeVar("C", bound=type)

CONFIG_MODULE = "tfseq_config"  # The name under which every config file runs.

# A user's classes, by keys such as "layer class my_layer". None stands for a class that a stored
# run has used, and that only its config file defines.
OwnClasses = dict[str, Any]

_everywhere: OwnClasses = {}  # The latest that any module or config has registered.
_of_config: contextvars.ContextVar[OwnClasses] = contextvars.ContextVar("own classes")


def is_user_class(cls: type) -> bool:
    """Says whether a class was defined outside tfseq."""
    return not cls.__module__.startswith("tfseq.")


@contextlib.contextmanager
def own_classes(classes: OwnClasses) -> Iterator[None]:
    """Makes `classes` those of the current config. What the block registers is added to them."""
    token = _of_config.set(classes)
    try:
        yield
    finally:
        _of_config.reset(token)


def own_names(classes: OwnClasses) -> list[str]:
    """Returns the keys at which a user's class wins over a built-in one.

    They are those of `classes`, which the current config has registered, and those that any module
    of the user's has registered.
    """
    of_modules = {key for key, cls in _everywhere.items() if cls.__module__ != CONFIG_MODULE}
    return sorted(classes.keys() | of_modules)


def class_key(kind: str, name: object) -> str:
    """Returns a key of OwnClasses, such as "cell elman"."""
    return f"{kind} {str(name).lower()}"


def missing_classes(keys: Iterable[str]) -> list[str]:
    """Returns those `keys` under which no module or config of the user's has registered a class."""
    return [key for key in keys if key not in _everywhere]


class Registry(Generic[T]):
    """The classes of one kind, by case-insensitive name.

    Args:
        kind: What messages call such a class, such as "cell".
        homes: The packages or single modules that define the built-in classes. The first lookup
            imports all their modules, so a new class needs only its own file.
    """

    def __init__(self, kind: str, *homes: str) -> None:
        self._kind = kind
        self._homes = homes
        self._has_imported_homes = False
        self._built_in: dict[str, Any] = {}
        self._names: dict[str, str] = {}  # By key, the name as it was registered.

    def register(self, *names: str) -> Callable[[C], C]:
        """Returns a class decorator that makes the class available under `names`.

        Its constructor's arguments are its options, checked against their annotations.
        """

        def add(cls: C) -> C:
            config_classes = _of_config.get({})
            for name in names:
                key = class_key(self._kind, name)
                self._names[key] = name
                if is_user_class(cls) or key in self._built_in:
                    _everywhere[key] = cls
                    config_classes[key] = cls
                else:
                    self._built_in[key] = cls
            return cls

        return add

    def names(self) -> list[str]:
        """Returns every registered name."""
        self._import_homes()
        return sorted(self._names.values())

    def get(self, name: object, path: str) -> type[T]:
        """Returns the class called `name`, or raises a ConfigError at key `path`."""
        self._import_homes()
        if name is None:
            raise ConfigError(path, f"is missing; choose from {', '.join(self.names())}")
        key = class_key(self._kind, name)
        config_classes = _of_config.get({})
        if key in own_names(config_classes):
            cls = config_classes.get(key) or _everywhere.get(key)
        else:  # Another config's class must not replace a built-in one.
            cls = self._built_in.get(key) or _everywhere.get(key)
        if cls is None:
            raise UnknownClass(path, self._kind, name, self.names())
        return cls

    def _import_homes(self) -> None:
        if self._has_imported_homes:
            return
        for home in self._homes:
            folders = getattr(importlib.import_module(home), "__path__", [])  # A module has none.
            for module in pkgutil.iter_modules(folders):
                importlib.import_module(f"{home}.{module.name}")
        self._has_imported_homes = True
