"""Rewrites the globals of a config in tfseq's terms. docs/returnn.md lists what it does.

The loader passes every config through `translate`, before any type has been checked. So a value
here may have any shape, and a wrong one is left as it is for the checks that follow.
"""

from collections.abc import Collection, Mapping
from typing import Any

from tfseq.core.errors import ConfigError, Mistakes, Wording, advice, show
from tfseq.returnn.translate_data import translate_data
from tfseq.returnn.translate_network import translate_error_measure, translate_network
from tfseq.returnn.unsupported import INERT, LACKING, LACKING_TASKS, OFF_VALUES, ORDINARY_WORDS


def is_returnn_config(values: Mapping[str, Any]) -> bool:
    """Says whether a config's globals choose RETURNN's back end, as each of RETURNN's own does."""
    return "use_tensorflow" in values or "backend" in values


def translate(values: dict[str, Any], read: Collection[str], mistakes: Mistakes) -> dict[str, str]:
    """Rewrites RETURNN's settings among `values` as tfseq's, in place.

    Args:
        values: The config's globals, with the overrides.
        read: The names that the config file itself uses.
        mistakes: Receives an error for each feature that tfseq lacks.

    Returns:
        What was dropped because it has no effect, each with the reason.
    """
    if values.get("task") in LACKING_TASKS:
        problem = f"{values.pop('task')!r} is a RETURNN feature that tfseq lacks"
        fix = advice(problem, command="use tfseq-predict", python="use Run.predict")
        mistakes.add(ConfigError("task", fix))
    if "extern_data" in values:
        values["num_outputs"] = values.pop("extern_data")
    if values.get("import_model_train_epoch1") and not values.get("load"):
        values["load"] = values.pop("import_model_train_epoch1")

    ignored = {name: reason for name, reason in INERT.items() if name in values}
    translate_data(values)
    if isinstance(values.get("network"), dict):
        ignored |= translate_network(values, read, mistakes)
        ignored |= translate_error_measure(values)
    ignored |= _refuse_lacking_features(values, read, mistakes)
    for name in ignored:
        values.pop(name, None)
    return ignored


def _refuse_lacking_features(
    values: dict[str, Any], read: Collection[str], mistakes: Mistakes
) -> dict[str, str]:
    """Removes and refuses the settings that ask for a feature that tfseq lacks.

    Returns those that leave such a feature off, each with the reason for ignoring it.
    """
    ignored = {}
    for name, feature in LACKING.items():
        is_own_variable = name in ORDINARY_WORDS and name in read
        if name not in values or is_own_variable:
            continue
        if values[name] in (feature.neutral_value, *OFF_VALUES):
            ignored[name] = "it asks for nothing"
            continue
        problem = f"{show(values.pop(name))} asks for a RETURNN feature that tfseq lacks"
        if isinstance(feature.fix, Wording):
            error = ConfigError(name, advice(problem, feature.fix.command, feature.fix.python))
        else:
            error = ConfigError(name, f"{problem}; {feature.fix}")
        mistakes.add(error)
    return ignored
