"""What RETURNN's configs import from it."""

import contextlib
import os
import sys
import types
from collections.abc import Iterator
from typing import Any


def get_login_username() -> str:
    """Returns the account name, or the user id if there is none."""
    import pwd  # Windows lacks it, and is to get a clear message first.

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def cleanup_env_var_path(variable: str, folder: str) -> None:
    """Removes a folder, and those below it, from a variable such as PATH."""
    if variable in os.environ:
        entries = os.environ[variable].split(":")
        os.environ[variable] = ":".join(x for x in entries if not f"{x}/".startswith(f"{folder}/"))


class _Module(types.ModuleType):
    __path__: list[str] = []

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        raise ImportError(f"{self.__name__}.{name} is a RETURNN feature that tfseq lacks")


@contextlib.contextmanager
def returnn_imports(config: object) -> Iterator[None]:
    """Makes these importable. It also lets `os.getlogin` work without a terminal."""
    names = ("returnn", "returnn.config", "returnn.util", "returnn.util.basic")
    modules = {name: _Module(name) for name in names}
    for name in names[1:]:
        parent, _, child = name.rpartition(".")
        setattr(modules[parent], child, modules[name])
    modules["Util"] = modules["returnn.util.basic"]
    vars(modules["Util"]).update(
        {x.__name__: x for x in (get_login_username, cleanup_env_var_path)}
    )
    vars(modules["returnn.config"])["get_global_config"] = lambda: config
    before = {name: sys.modules[name] for name in modules if name in sys.modules}
    sys.modules.update(modules)
    login, os.getlogin = os.getlogin, get_login_username
    try:
        yield
    finally:
        os.getlogin = login
        for name in modules:
            sys.modules.pop(name, None)
        sys.modules.update(before)
