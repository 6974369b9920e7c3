"""Refuses names, settings and overrides that would do nothing."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from tfseq.config.script import Override, Script
from tfseq.config.settings import NAMES, Settings
from tfseq.core.errors import ConfigError, nearest
from tfseq.returnn.newbob import unused_settings

_MISSPELLING = 0.85  # How alike a name and a setting must be, from 0 to 1.
_NO_EPSILON = ("sgd", "lion", "ftrl", "adafactor", "row_adagrad")


def unknown_overrides(
    script: Script, values: Mapping[str, Any], overrides: Sequence[Override]
) -> Iterator[ConfigError]:
    """Yields an error for each override that is no setting, and that the config never asks for."""
    for override in overrides:
        name = override.key.partition(".")[0]
        if name in NAMES or name not in values or override.key in script.asked:
            continue
        if name in script.values:
            fix = f"set what it derives from it, or read it with config.typed_value({name!r}, ...)"
            problem = f"has no effect, since the config sets {name} itself; {fix}"
            for key in sorted(script.asked):
                if key.endswith(f".{name}"):
                    problem = f"has no effect; did you mean {key!r}?"
        else:
            guess = nearest(name, [*NAMES, *script.asked], cutoff=0)
            problem = f"is no setting, and the config never asks for it; did you mean {guess!r}?"
        yield ConfigError(f"--set {override.key}", problem)


def unread_names(script: Script, values: Mapping[str, Any]) -> list[str]:
    """Returns the config's globals that are no setting, and that nothing reads."""
    names = values.keys() & script.values.keys()
    return sorted(names - set(NAMES) - script.asked - script.read)


def unread_errors(names: Collection[str], deliberate: Collection[str]) -> Iterator[ConfigError]:
    """Yields an error for each of the unread `names` that is `deliberate`, or nearly a setting."""
    for name in names:
        problem = "is no setting, and the config never reads it"
        if guess := nearest(name, NAMES, _MISSPELLING):
            yield ConfigError(name, f"{problem}; did you mean {guess!r}?")
        elif name in deliberate:
            guess = nearest(name, NAMES, cutoff=0)
            fix = f"remove it, or start its name with _. The nearest setting is {guess!r}"
            yield ConfigError(name, f"{problem}; {fix}")


def idle_settings(settings: Settings, names: Collection[str]) -> dict[str, str]:
    """Returns those of the settings `names` that others leave nothing to do, with the reasons."""
    reasons = {}
    for name in unused_settings(settings):
        reasons[name] = f"learning_rate_control is {settings.learning_rate_control!r}"
    if settings.train.get("batch_num_seqs"):
        reasons["batching"] = "the data is read in streams"
        reasons["max_seq_length"] = "the data is read in streams"
    if settings.train.get("seq_ordering"):
        reasons["batching"] = "train.seq_ordering is set"
    optimizer = settings.optimizer
    if isinstance(optimizer, str):
        optimizer = {"class": optimizer}
    if "epsilon" in optimizer:
        reasons["optimizer_epsilon"] = "optimizer.epsilon is set"
    if str(optimizer.get("class")).lower() in _NO_EPSILON:
        reasons["optimizer_epsilon"] = "this optimizer has no epsilon"
    if settings.stop_on_nonfinite_train_score is not None:
        reasons["max_nonfinite_steps"] = "stop_on_nonfinite_train_score is set"
    if settings.num_steps is not None:
        reasons["num_epochs"] = "num_steps is set"
    if not settings.warmup:
        reasons["max_warmup_steps"] = "there is no warmup"
    return {name: reason for name, reason in reasons.items() if name in names}


def idle_errors(
    idle: Mapping[str, str], settings: Settings, overridden: Collection[str]
) -> Iterator[ConfigError]:
    """Yields an error for each override among the `idle` settings.

    One in the file is no mistake: it waits for the overrides that give it a use.
    """
    for name, reason in idle.items():
        if name not in overridden or not getattr(settings, name):
            continue
        if name == "num_epochs" and "num_steps" in overridden:  # It shortens a given command.
            continue
        yield ConfigError(f"--set {name}", f"has no effect, since {reason}; change that too")
