"""Turns a config file, or the config stored in a run, into checked settings."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfseq.config.script import Override, Script, apply_overrides, run_script
from tfseq.config.settings import NAMES, Settings
from tfseq.config.unused import (
    idle_errors,
    idle_settings,
    unknown_overrides,
    unread_errors,
    unread_names,
)
from tfseq.core.errors import ConfigError, Mistakes, show, unknown
from tfseq.core.logs import log
from tfseq.core.options import check_options
from tfseq.core.registry import OwnClasses
from tfseq.returnn.translate import LACKING, is_returnn_config, translate

MAX_NESTING = 32


def load_config(
    config: str | Mapping[str, Any],
    overrides: Sequence[Override] = (),
    mistakes: Mistakes | None = None,
    inherited: Sequence[Override] = (),
    quiet: bool = False,
) -> Settings:
    """Runs a config file, or takes a dict, applies `overrides` and checks the top level.

    If `mistakes` is there to receive its error, a bad setting takes its default. `inherited`
    are the overrides that a run was trained with. They act first, and need have no effect.
    `quiet` is for a config that has been loaded before, and logs nothing.
    """
    if isinstance(config, str):
        script = run_script(config, [*inherited, *overrides])
    else:
        named = {str(key): value for key, value in config.items()}
        script = Script(named, set(), set(named), set(), set(), {})
    values = dict(script.values)
    apply_overrides(values, [*inherited, *overrides])
    for name in sorted(script.definitions & set(NAMES) - set(values) - script.read):
        raise ConfigError(name, "is a function or a class; give plain data")
    for name in sorted(script.definitions & set(LACKING) - script.read):
        values[name] = "a function"

    with contextlib.nullcontext(mistakes) if mistakes else Mistakes() as errors:
        inert = translate(values, script.read, errors)
        unread = unread_names(script, values)
        # RETURNN ignores names that it does not know, and its users' configs have many.
        deliberate = () if is_returnn_config(script.values) else script.assigned
        errors.add(*unknown_overrides(script, values, overrides))
        errors.add(*unread_errors(unread, deliberate))
        chosen = {name: values[name] for name in NAMES if name in values}
        settings = make_settings(chosen, (), script.classes, mistakes)
        idle = idle_settings(settings, values)
        errors.add(*idle_errors(idle, settings, [override.key for override in overrides]))
    if "num_epochs" in idle:  # Any config may be cut short, so this is no news.
        del idle["num_epochs"]
    if settings.log_verbosity > 1 and not quiet and not errors.errors:
        _log_without_effect(inert | idle | dict.fromkeys(unread, "nothing reads it"))
    config_file = os.path.abspath(config) if isinstance(config, str) else None
    return dataclasses.replace(settings, overrides=_pairs(overrides), config_file=config_file)


def _log_without_effect(reasons: Mapping[str, str]) -> None:
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in sorted(reasons.items()):
        names_by_reason.setdefault(reason, []).append(name)
    groups = [f"{', '.join(names)} ({reason})" for reason, names in names_by_reason.items()]
    if groups:
        log.info("no effect in this config: %s", "; ".join(groups))


def make_settings(
    values: Mapping[str, Any],
    overrides: Sequence[Override] = (),
    classes: OwnClasses | None = None,
    mistakes: Mistakes | None = None,
) -> Settings:
    """Checks a dict that holds only settings, after applying `overrides`."""
    values = dict(values)
    apply_overrides(values, overrides)
    for name in values.keys() - set(NAMES):
        raise ConfigError(name, unknown("setting", name, NAMES))
    copied = {name: plain(value, name) for name, value in values.items()}
    checked = check_options(Settings, copied, "", mistakes=mistakes)
    if mistakes and not {"network", "train"} <= checked.keys():
        raise next(iter(mistakes.errors))
    return Settings(**checked, own_classes=classes or {}, overrides=_pairs(overrides))


def _pairs(overrides: Sequence[Override]) -> tuple[tuple[str, str], ...]:
    return tuple((override.key, override.text) for override in overrides)


def plain(value: Any, path: str, depth: int = 0) -> Any:
    """Copies `value` in JSON's types, so that the run directory can hold it."""
    if depth > MAX_NESTING:
        raise ConfigError(path[:60], f"is nested more than {MAX_NESTING} deep; flatten it")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return {str(key): plain(item, f"{path}.{key}", depth + 1) for key, item in value.items()}
    if isinstance(value, list | tuple | range | set):
        items = sorted(value, key=repr) if isinstance(value, set) else value
        return [plain(item, f"{path}[{i}]", depth + 1) for i, item in enumerate(items)]
    if value is None or isinstance(value, str | int | float):
        return value
    raise ConfigError(path, f"expected numbers, strings, lists and dicts, got {show(value)}")


def shipped_configs() -> dict[str, Path]:
    """Returns them by name. An installed package holds them; a checkout has them beside it."""
    package = Path(__file__).parents[1]
    folder = package / "configs" if (package / "configs").is_dir() else package.parent / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.py"))}
