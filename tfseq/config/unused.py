"""Finds the names, settings and overrides that would do nothing, so that the loader refuses them.

A name is *unread* if it is no setting and nothing uses it. A setting is *idle* if another one
leaves it nothing to do, as `num_steps` does to `num_epochs`.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tfseq.config.overrides import Override
from tfseq.config.script import Script
from tfseq.config.settings import NAMES, Settings
from tfseq.core import errors
from tfseq.core.errors import ConfigError, nearest
from tfseq.returnn.defaults import layer_optimizers
from tfseq.returnn.rate_control import unused_settings
from tfseq.returnn.settings import optimizer_options
from tfseq.returnn.translate import is_returnn_config

# A name that is this similar to a setting, on difflib's scale from 0 to 1, is a misspelling of it.
_MISSPELLING_SIMILARITY = 0.85
_OPTIMIZERS_WITHOUT_EPSILON = ("sgd", "lion", "ftrl", "adafactor", "row_adagrad")


def unknown_overrides(
    script: Script, values: Mapping[str, Any], overrides: Sequence[Override]
) -> Iterator[ConfigError]:
    """Yields an error for each override that is no setting, and that the config never asks for."""
    for override in overrides:
        name = override.key.split(".")[0]
        if name in NAMES or override.key in script.asked:
            continue
        if name not in values:
            continue  # It is one of RETURNN's, and the translation has dealt with it.
        yield ConfigError(errors.override(override.key), _why_no_effect(name, script))


def _why_no_effect(name: str, script: Script) -> str:
    """Words the problem of overriding `name`, which is no setting."""
    if name not in script.values:
        guess = nearest(name, [*NAMES, *script.asked], cutoff=0)
        return f"is no setting, and the config never asks for it; did you mean {guess!r}?"
    # The user may have typed `labels` for `train.labels`.
    longer_keys = sorted(key for key in script.asked if key.endswith(f".{name}"))
    if longer_keys:
        return f"has no effect; did you mean {longer_keys[-1]!r}?"
    fix = f"set what it derives from it, or read it with config.typed_value({name!r}, ...)"
    return f"has no effect, since the config sets {name} itself; {fix}"


def unread_names(script: Script, values: Mapping[str, Any]) -> list[str]:
    """Returns the config's globals that are no setting, and that nothing reads."""
    used = {*NAMES, *script.asked, *script.read}
    return sorted(name for name in script.values if name in values and name not in used)


def unread_errors(script: Script, unread: Collection[str]) -> Iterator[ConfigError]:
    """Yields an error for each of the `unread` names that looks like a mistake.

    A misspelt setting always does. So does any other name that is assigned with `=`, unlike a
    loop's variable. A config for RETURNN may keep such names, since RETURNN ignores those that it
    does not know, and its users' configs have many.
    """
    problem = "is no setting, and the config never reads it"
    for name in unread:
        misspelt_setting = nearest(name, NAMES, cutoff=_MISSPELLING_SIMILARITY)
        if misspelt_setting:
            yield ConfigError(name, f"{problem}; did you mean {misspelt_setting!r}?")
        elif name in script.assigned and not is_returnn_config(script.values):
            guess = nearest(name, NAMES, cutoff=0)
            fix = f"remove it, or start its name with _. The nearest setting is {guess!r}"
            yield ConfigError(name, f"{problem}; {fix}")


def idle_settings(settings: Settings, names: Collection[str]) -> dict[str, str]:
    """Returns those of the settings `names` that are idle, each with the reason."""
    reasons = {}
    for name in unused_settings(settings):
        reasons[name] = f"learning_rate_control is {settings.learning_rate_control!r}"
    if settings.train.get("batch_num_seqs"):
        reasons["batching"] = "the data is read in streams"
        reasons["max_seq_length"] = "the data is read in streams"
    if settings.train.get("seq_ordering"):
        reasons["batching"] = "train.seq_ordering is set"
    reason = _why_epsilon_is_idle(settings)
    if reason:
        reasons["optimizer_epsilon"] = reason
    if settings.stop_on_nonfinite_train_score is not None:
        reasons["max_nonfinite_steps"] = "stop_on_nonfinite_train_score is set"
    if settings.num_steps is not None:
        reasons["num_epochs"] = "num_steps is set"
    if not settings.warmup:
        reasons["max_warmup_steps"] = "there is no warmup"
    return {name: reason for name, reason in reasons.items() if name in names}


def _why_epsilon_is_idle(settings: Settings) -> str | None:
    """Returns None if the run's optimizer, or that of any layer, reads `optimizer_epsilon`."""
    for optimizer in layer_optimizers(settings.network):
        if optimizer and not _why_it_ignores_epsilon(optimizer):
            return None
    return _why_it_ignores_epsilon(settings.optimizer)


def _why_it_ignores_epsilon(optimizer: Any) -> str | None:
    if not isinstance(optimizer, dict):
        optimizer = {"class": optimizer}
    name = str(optimizer_options(optimizer).get("class")).lower()
    if name in _OPTIMIZERS_WITHOUT_EPSILON:
        return "this optimizer has no epsilon"
    if "epsilon" in optimizer:
        return "optimizer.epsilon is set"
    return None


def idle_errors(
    idle: Mapping[str, str], settings: Settings, overridden: Collection[str]
) -> Iterator[ConfigError]:
    """Yields an error for each of the `idle` settings that is `overridden`.

    An idle setting in the file is no mistake: it waits for the overrides that give it a use.
    """
    for name, reason in idle.items():
        if name not in overridden:
            continue
        if not getattr(settings, name):
            continue  # The override turns it off, so it asks for nothing.
        if name == "num_epochs" and "num_steps" in overridden:
            continue  # Adding `num_steps` is the way to cut any command short.
        problem = f"has no effect, since {reason}; change that too"
        yield ConfigError(errors.override(name), problem)
