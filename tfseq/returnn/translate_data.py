"""Translates the dicts of RETURNN's data classes, and the settings that act on them."""

from typing import Any

from tfseq.core.errors import ConfigError
from tfseq.returnn.unsupported import OFF_VALUES

_ARRAY_CLASSES = ("hdfdataset", "arrays")
_SEQUENCE_CLASSES = (*_ARRAY_CLASSES, "lmdataset", "task12axdataset")


def data_class(data: Any) -> str:
    """Returns the class that a data dict names, in lower case, or "" if `data` is no dict."""
    if not isinstance(data, dict):
        return ""
    return str(data.get("class")).lower()


def translate_data(values: dict[str, Any]) -> None:
    """Rewrites the data dicts among a config's `values`, in place."""
    for key in ("train", "dev", "test", "eval"):
        if key in values:
            values[key] = _with_functions_called(values[key], key)
    eval_datasets = values.get("eval_datasets")
    if isinstance(eval_datasets, dict):
        values["eval_datasets"] = {
            key: _with_functions_called(data, key) for key, data in eval_datasets.items()
        }

    # RETURNN has these two as settings, and tfseq as options of the training data.
    train_class = data_class(values.get("train"))
    if train_class in _ARRAY_CLASSES and values.get("batching") == "default":
        # A config that spells out "default" means the files' order. Otherwise arrays may shuffle.
        values["train"] = {"seq_ordering": values.pop("batching"), **values["train"]}
    if train_class in _SEQUENCE_CLASSES and values.get("chunking") not in OFF_VALUES:
        values["train"] = {"chunking": values.pop("chunking"), **values["train"]}


def _with_functions_called(data: Any, key: str) -> Any:
    """Returns a copy of a data dict, with the path in place of each function that returns one."""
    if data_class(data) not in _SEQUENCE_CLASSES:
        return data
    resolved = {}
    for option, value in data.items():
        try:
            if callable(value):
                value = value()
            if option == "orth_replace_map_file" and not value:
                value = None  # RETURNN takes any empty value to mean that there is no file.
        except Exception as error:
            problem = f"its function failed with {type(error).__name__}: {error}"
            raise ConfigError(f"{key}.{option}", f"{problem}; give the path itself") from None
        resolved[option] = value
    return resolved
