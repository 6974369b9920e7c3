"""Stands in for the `returnn` package while a config file runs."""

import contextlib
import os
import pwd
import sys
import types
from collections.abc import Iterator
from typing import Any


def get_login_username() -> str:
    """Returns the account name, or the user id if there is none."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


class _Module(types.ModuleType):
    __path__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ImportError(f"{self.__name__}.{name} is a RETURNN feature that tfseq lacks")


@contextlib.contextmanager
def returnn_imports(config: object) -> Iterator[None]:
    """Makes `get_login_username` and `get_global_config` importable."""
    names = ("returnn", "returnn.config", "returnn.util", "returnn.util.basic")
    modules = {name: _Module(name) for name in names}
    for name in names[1:]:
        parent, _, child = name.rpartition(".")
        setattr(modules[parent], child, modules[name])
    vars(modules["returnn.util.basic"])["get_login_username"] = get_login_username
    vars(modules["returnn.config"])["get_global_config"] = lambda: config
    before = {name: sys.modules[name] for name in names if name in sys.modules}
    sys.modules.update(modules)
    try:
        yield
    finally:
        for name in names:
            sys.modules.pop(name, None)
        sys.modules.update(before)
