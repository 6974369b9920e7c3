"""Turns a config file, or the config stored in a run, into checked settings."""

import contextlib
import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tfseq.config.script import Override, Script, apply_overrides, run_script
from tfseq.config.settings import NAMES, Settings
from tfseq.errors import ConfigError, Mistakes, nearest, show, unknown
from tfseq.logs import log
from tfseq.options import check_options
from tfseq.registry import OwnClasses
from tfseq.returnn.newbob import unused_settings
from tfseq.returnn.translate import LACKING, translate

MAX_NESTING = 32


def load_config(
    config: str | Mapping[str, Any],
    overrides: Sequence[Override] = (),
    mistakes: Mistakes | None = None,
) -> Settings:
    """Runs a config file, or takes a dict, applies `overrides` and checks the top level.

    If `mistakes` is there to receive its error, a bad setting takes its default.
    """
    if isinstance(config, str):
        script = run_script(config, overrides)
    else:
        script = Script({str(key): x for key, x in config.items()}, set(), set(), set(), {})
    values = dict(script.values)
    apply_overrides(values, overrides)
    for name in sorted(script.definitions & set(NAMES) - set(values) - script.read):
        raise ConfigError(name, "is a function or a class; give plain data")
    for name in sorted(script.definitions & set(LACKING) - script.read):
        values[name] = "a function"
    found = mistakes or Mistakes()
    inert = translate(values, script.read, found)
    overridden = {override.key.split(".")[0] for override in overrides}
    for name in sorted(values.keys() - set(NAMES) - script.asked):
        if name not in script.read:
            guess = nearest(name, [*NAMES, *script.asked], cutoff=0)
            log.warning(f"{name}: not a setting, and the config never reads it; nearest: {guess}")
        elif name in overridden:
            fix = f"Set what it derives from it, or read it with config.typed_value({name!r}, ...)"
            log.warning(f"--set {name} has no effect: the config sets that name itself. {fix}")
    given = {name: values[name] for name in NAMES if name in values}
    with contextlib.nullcontext() if mistakes else found:
        settings = make_settings(given, (), script.classes, mistakes)
    inert |= dict.fromkeys(_without_effect(settings, values), "other settings leave it no use")
    if inert and settings.log_verbosity > 1:
        groups = {why: sorted(x for x in inert if inert[x] == why) for why in inert.values()}
        listed = (f"{', '.join(names)} ({why})" for why, names in groups.items())
        log.info("no effect in this config: %s", "; ".join(listed))
    return dataclasses.replace(settings, overrides=_pairs(overrides))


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
        raise next(iter(mistakes.found.values()))
    return Settings(**checked, own_classes=classes or {}, overrides=_pairs(overrides))


def _pairs(overrides: Sequence[Override]) -> tuple[tuple[str, str], ...]:
    return tuple((override.key, override.text) for override in overrides)


def _without_effect(settings: Settings, given: Mapping[str, Any]) -> list[str]:
    """Returns the given settings that others override or leave nothing to do."""
    optimizer = settings.optimizer if isinstance(settings.optimizer, dict) else {}
    name = str(optimizer.get("class", settings.optimizer)).lower()
    streams = bool(settings.train.get("batch_num_seqs"))
    idle = {
        "batching": streams or bool(settings.train.get("seq_ordering")),
        "max_seq_length": streams,
        "optimizer_epsilon": "epsilon" in optimizer or name in ("sgd", "lion", "ftrl"),
        "max_nonfinite_steps": settings.stop_on_nonfinite_train_score is not None,
    }
    return [key for key in idle if idle[key] and key in given] + unused_settings(settings)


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
