"""Chooses the columns of TensorBoard's HParams page, which should show how runs differ."""

import copy
import dataclasses
import hashlib
import json
from typing import Any

from tfseq.config.overrides import Override
from tfseq.config.settings import JOB_SETTINGS, Settings
from tfseq.core.errors import printable

# These settings do not change what a run learns, so they do not explain how two runs differ.
_NOT_COMPARED = (
    *JOB_SETTINGS,
    "test",
    "log_steps",
    "save_steps",
    "profile_steps",
    "cleanup_old_models",
    "dynamic_evaluation",
    "language_model",
    "language_model_opts",
)
_MAX_DICT_CHARACTERS = 60  # A longer dict would push the other columns off the page.
_CHECKSUM_DIGITS = 8

Cell = bool | int | float | str


def compared_settings(settings: Settings) -> dict[str, Cell]:
    """Returns a run's cells by their columns.

    Each key of `--set` has a column. So has each setting that the config has changed from its
    default, where the rest of a dict is one cell. The seed always has one, since the first run of a
    series has the default.
    """
    values = copy.deepcopy(settings.values())
    overrides = dict(settings.overrides)
    overrides.pop("model", None)  # It is the name of the row.

    columns = {}
    for key, text in overrides.items():
        if key not in values:
            columns[key] = _take_value(values, Override(key, text))

    defaults = {field.name: field.default for field in dataclasses.fields(Settings)}
    for name, value in values.items():
        is_chosen = value != defaults[name] and name not in _NOT_COMPARED
        if is_chosen or name in overrides or name == "random_seed":
            columns[name] = value
    return {printable(key): _cell(value) for key, value in columns.items() if value is not None}


def _take_value(values: dict[str, Any], override: Override) -> Any:
    """Removes a dotted key from `values`, so that the rest of its dict is the same in a sweep.

    A key that is not there, such as a config's own variable, has the value that the user gave.
    """
    *parent_names, name = override.key.split(".")
    parent: Any = values
    for parent_name in parent_names:
        parent = parent.get(parent_name)
        if not isinstance(parent, dict):
            return override.value
    return parent.pop(name, override.value)


def _cell(value: Any) -> Cell:
    if isinstance(value, bool | int | float):
        return value
    if isinstance(value, str):
        return printable(value)
    text = json.dumps(value, default=repr)
    if isinstance(value, dict) and len(text) > _MAX_DICT_CHARACTERS:
        return "#" + hashlib.sha256(text.encode()).hexdigest()[:_CHECKSUM_DIGITS]
    return text
