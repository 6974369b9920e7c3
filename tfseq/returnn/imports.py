"""Stands in for the package `returnn` while a config file runs.

RETURNN's configs import a few helpers from it. Importing anything else from it is refused by name.
"""

import contextlib
import os
import sys
import types
from collections.abc import Iterator
from typing import Any


def get_login_username() -> str:
    """Returns the account name, or the user id if there is none."""
    import pwd  # Windows lacks this module, and its users should see tfseq's own message first.

    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return str(os.getuid())


def cleanup_env_var_path(variable: str, folder: str) -> None:
    """Removes a folder, and those below it, from an environment variable such as PATH."""
    if variable not in os.environ:
        return
    entries = os.environ[variable].split(":")
    kept = [entry for entry in entries if not f"{entry}/".startswith(f"{folder}/")]
    os.environ[variable] = ":".join(kept)


class _StandIn(types.ModuleType):
    """A module that has only the `members`, and explains why any other name is missing."""

    __path__: list[str] = []  # This makes it a package, so that it can have submodules.

    def __init__(self, name: str, **members: Any) -> None:
        super().__init__(name)
        self.__dict__.update(members)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # Python's import system probes for such names.
            raise AttributeError(name)
        raise ImportError(f"{self.__name__}.{name} is a RETURNN feature that tfseq lacks")


def _stand_in_modules(config: object) -> dict[str, types.ModuleType]:
    """Returns the modules, by the names under which a config imports them."""
    basic = _StandIn(
        "returnn.util.basic",
        get_login_username=get_login_username,
        cleanup_env_var_path=cleanup_env_var_path,
    )
    util = _StandIn("returnn.util", basic=basic)
    config_module = _StandIn("returnn.config", get_global_config=lambda: config)
    return {
        "returnn": _StandIn("returnn", config=config_module, util=util),
        "returnn.config": config_module,
        "returnn.util": util,
        "returnn.util.basic": basic,
        "Util": basic,  # Its name in older releases of RETURNN.
    }


@contextlib.contextmanager
def returnn_imports(config: object) -> Iterator[None]:
    """Makes the stand-ins importable within the block. `config` is the file's object of that name.

    RETURNN's configs also call `os.getlogin`, which fails without a terminal, so it is replaced.
    """
    stand_ins = _stand_in_modules(config)
    real_modules = {name: sys.modules[name] for name in stand_ins if name in sys.modules}
    real_getlogin = os.getlogin
    sys.modules.update(stand_ins)
    os.getlogin = get_login_username
    try:
        yield
    finally:
        os.getlogin = real_getlogin
        for name in stand_ins:
            sys.modules.pop(name, None)
        sys.modules.update(real_modules)
