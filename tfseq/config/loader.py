"""Turns a config file, or the config stored in a run, into checked settings.

`load_config` runs the file (script.py), applies the overrides (overrides.py), translates RETURNN's
spellings (returnn/translate.py), checks the types (settings.py) and refuses what would have no
effect (unused.py). The dicts of the network and the data are checked later, by their own classes.
"""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfseq.config.overrides import Override, apply_overrides
from tfseq.config.script import Script, run_script
from tfseq.config.settings import NAMES, Settings
from tfseq.config.unused import (
    idle_errors,
    idle_settings,
    unknown_overrides,
    unread_errors,
    unread_names,
)
from tfseq.core.errors import ConfigError, Mistakes, names_by_reason, show, unknown
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.core.registry import OwnClasses
from tfseq.returnn.defaults import returnn_defaults
from tfseq.returnn.translate import is_returnn_config, translate
from tfseq.returnn.unsupported import LACKING

_MAX_NESTING = 32  # No real config is this deep, but a dict that contains itself is.
_MAX_PATH_SHOWN = 60  # The characters of such a dict's key path that a message shows.


def load_config(
    config: str | Mapping[str, Any],
    overrides: Sequence[Override] = (),
    mistakes: Mistakes | None = None,
    inherited: Sequence[Override] = (),
    quiet: bool = False,
) -> Settings:
    """Returns the checked settings of a config.

    Args:
        config: The path of a config file, or a dict of settings.
        overrides: These win over the config. One that has no effect is refused.
        mistakes: If given, it receives the errors, and a bad setting takes its default. The caller
            can then look for further mistakes, and report all of them together.
        inherited: The overrides that a run was trained with. They act before `overrides`, and
            need have no effect.
        quiet: Logs nothing, which suits a config that has been loaded before.
    """
    all_overrides = [*inherited, *overrides]
    if isinstance(config, str):
        script = run_script(config, all_overrides)
        config_file = os.path.abspath(config)
    else:
        named = {str(key): value for key, value in config.items()}
        script = Script(values=named, assigned=set(named))
        config_file = None
    values = dict(script.values)
    apply_overrides(values, all_overrides)
    _check_definitions(script, values)
    is_for_returnn = is_returnn_config(values)

    # Without the caller's `mistakes` to receive them, the errors are raised when the block ends.
    with contextlib.nullcontext(mistakes) if mistakes else Mistakes() as errors:
        ignored = translate(values, script.read, errors)
        unread = unread_names(script, values)
        errors.add(*unknown_overrides(script, values, overrides))
        errors.add(*unread_errors(script, unread))
        known_values = {name: values[name] for name in NAMES if name in values}
        settings = make_settings(known_values, classes=script.classes, mistakes=mistakes)
        idle = idle_settings(settings, values)
        errors.add(*idle_errors(idle, settings, [override.key for override in overrides]))

    if settings.log_verbosity > 1 and not quiet and not errors.errors:
        idle.pop("num_epochs", None)  # `num_steps` may cut any config short, so this is no news.
        _log_without_effect(ignored | idle | dict.fromkeys(unread, "nothing reads it"))
    if is_for_returnn:
        settings = dataclasses.replace(settings, **returnn_defaults(settings.values()))
    return dataclasses.replace(settings, overrides=_as_pairs(overrides), config_file=config_file)


def _check_definitions(script: Script, values: dict[str, Any]) -> None:
    """Judges the functions and classes that the file defines, but never uses itself.

    One that is named like a setting is refused. One that is named like a hook of RETURNN's, such
    as `get_network`, is entered in `values`, where the translation will find and refuse it.
    """
    for name in sorted(script.definitions - script.read):
        if name in NAMES and name not in values:
            raise ConfigError(name, "is a function or a class; give plain data")
        if name in LACKING:
            values[name] = "a function"


def _log_without_effect(reasons: Mapping[str, str]) -> None:
    """Logs one line with the names in `reasons`, grouped by why they have no effect."""
    if reasons:
        in_order = dict(sorted(reasons.items()))
        log.info("no effect in this config: %s", names_by_reason(in_order))


def make_settings(
    values: Mapping[str, Any],
    overrides: Sequence[Override] = (),
    classes: OwnClasses | None = None,
    mistakes: Mistakes | None = None,
) -> Settings:
    """Applies `overrides` to a dict that holds only settings, such as a run's, and checks it.

    `classes` are those that the config file registered. `mistakes` is as for `load_config`.
    """
    values = dict(values)
    apply_overrides(values, overrides)
    for name in values:
        if name not in NAMES:
            raise ConfigError(name, unknown("setting", name, NAMES))
    plain_values = {name: plain(value, name) for name, value in values.items()}
    checked = check_options(Settings, plain_values, "", mistakes=mistakes)
    if mistakes and ("network" not in checked or "train" not in checked):
        raise mistakes.errors[0]  # These two have no default to go on with.
    return Settings(**checked, own_classes=classes or {}, overrides=_as_pairs(overrides))


def _as_pairs(overrides: Sequence[Override]) -> tuple[tuple[str, str], ...]:
    return tuple((override.key, override.text) for override in overrides)


def plain(value: Any, path: str, depth: int = 0) -> Any:
    """Copies the `value` at the key `path` in JSON's types, so that a run directory can hold it."""
    if depth > _MAX_NESTING:
        problem = f"is nested more than {_MAX_NESTING} deep; flatten it"
        raise ConfigError(path[:_MAX_PATH_SHOWN], problem)
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers have this method.
        value = value.tolist()
    if isinstance(value, set):
        value = sorted(value, key=repr)

    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, f"{path}.{key}", depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [plain(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(value)]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ConfigError(path, f"expected numbers, strings, lists and dicts, got {show(value)}")


def shipped_configs() -> dict[str, Path]:
    """Returns the paths of the configs that come with tfseq, by name."""
    package = Path(__file__).parents[1]
    folder = package / "configs"  # An installed package holds them.
    if not folder.is_dir():
        folder = package.parent / "configs"  # A checkout has them beside the package.
    return {path.stem: path for path in sorted(folder.glob("*.py"))}
