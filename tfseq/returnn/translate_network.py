"""Translates what RETURNN spells differently in the `network` dict, and in names of its layers.

Both public functions change the config's `values` in place. They return what they found to have
no effect, each with the reason.
"""

import re
from collections.abc import Collection
from typing import Any

from tfseq.core.errors import ConfigError, Mistakes
from tfseq.returnn.translate_data import data_class

LayerDict = dict[str, Any]

# RETURNN's language models predict `data` from `delayed`, and tfseq's `classes` from `data`.
_LANGUAGE_MODEL_KEYS = {"delayed": "data", "data": "classes"}

_ERROR_MEASURE = "learning_rate_control_error_measure"


def translate_network(
    values: dict[str, Any], read: Collection[str], mistakes: Mistakes
) -> dict[str, str]:
    """Translates the layers. `read` has the names that the config file itself uses."""
    values["network"] = dict(values["network"])
    outer_layers = _copy_layers(values["network"])
    inner_layers = []  # Those of the sub-networks.
    for layer in outer_layers:
        if isinstance(layer.get("unit"), dict):
            layer["unit"] = dict(layer["unit"])
            inner_layers += _copy_layers(layer["unit"])
    layers = outer_layers + inner_layers

    _apply_default_target(values, layers, read)
    ignored = _drop_inert_options(layers)
    predicts_data = any(layer.get("target") == "data" for layer in layers)
    if predicts_data and _has_lm_dataset(values):
        with mistakes.noted():
            _rename_language_model_keys(values, outer_layers, inner_layers)
    return ignored


def _has_lm_dataset(values: dict[str, Any]) -> bool:
    return data_class(values.get("train")) == "lmdataset"


def _copy_layers(network: dict[str, Any]) -> list[LayerDict]:
    """Replaces each layer's dict by a copy, since a config may share one. Returns the copies."""
    copies = []
    for name, layer in network.items():
        if isinstance(layer, dict):
            network[name] = dict(layer)
            copies.append(network[name])
    return copies


def _apply_default_target(
    values: dict[str, Any], layers: list[LayerDict], read: Collection[str]
) -> None:
    """Moves the setting `target` into the losses and sub-networks that name no target."""
    target = values.get("target")
    if not target or target == "classes":
        return
    # If the file reads the name, it is the file's own variable, unless it has the one value that
    # makes sense for a language model.
    is_language_model_target = target == "data" and _has_lm_dataset(values)
    if "target" in read and not is_language_model_target:
        return
    del values["target"]
    for layer in layers:
        if layer.get("loss") or isinstance(layer.get("unit"), dict):
            layer.setdefault("target", target)


def _drop_inert_options(layers: list[LayerDict]) -> dict[str, str]:
    """Removes the options that change no result here, and returns each with the reason."""
    ignored = {}
    for layer in layers:
        if "param_device" in layer:
            del layer["param_device"]
            ignored["param_device"] = "each replica holds all weights"
        loss_options = layer.get("loss_opts")
        if isinstance(loss_options, dict) and "use_native" in loss_options:
            layer["loss_opts"] = dict(loss_options)
            del layer["loss_opts"]["use_native"]
            ignored["use_native"] = "there is one kernel"
    return ignored


def _rename_language_model_keys(
    values: dict[str, Any], outer_layers: list[LayerDict], inner_layers: list[LayerDict]
) -> None:
    """Renames the data keys wherever the layers and `num_outputs` name them."""
    keys_read: set[str] = set()
    for layer in outer_layers:
        layer["from"] = _renamed_sources(layer.get("from", "data"), "data", keys_read)
    for layer in inner_layers:
        if "from" in layer:
            layer["from"] = _renamed_sources(layer["from"], "base:data", keys_read)
    for layer in outer_layers + inner_layers:
        if layer.get("target") == "data":
            layer["target"] = "classes"

    sizes = values.get("num_outputs")
    if isinstance(sizes, dict):
        values["num_outputs"] = {
            _LANGUAGE_MODEL_KEYS.get(key, key): size for key, size in sizes.items()
        }
    if "delayed" in keys_read and not values["train"].get("add_delayed_seq_data"):
        raise ConfigError("train.add_delayed_seq_data", "must be True to give 'data:delayed'")


def _renamed_sources(sources: Any, short_name: str, keys_read: set[str]) -> Any:
    """Returns a layer's `from` with tfseq's data keys.

    Args:
        sources: A name, or a list of names.
        short_name: What stands for "data:data" in this layer's network.
        keys_read: Receives RETURNN's names of the data keys among the sources.
    """
    if isinstance(sources, list | tuple):
        return [_renamed_sources(source, short_name, keys_read) for source in sources]
    name = "data:data" if sources == short_name else str(sources)
    match = re.fullmatch(r"(?P<prefix>(?:base:)?data:)(?P<key>data|delayed)", name)
    if not match:
        return sources
    keys_read.add(match["key"])
    return match["prefix"] + _LANGUAGE_MODEL_KEYS[match["key"]]


def translate_error_measure(values: dict[str, Any]) -> dict[str, str]:
    """Removes the layer's name from the score that the learning-rate control follows.

    In RETURNN, "dev_score_output:exp" is the perplexity of the layer `output`. It exists only with
    `calculate_exp_loss` and for the layer that has the loss. Otherwise RETURNN follows the score.
    """
    ignored = {}
    measure = str(values.get(_ERROR_MEASURE))
    match = re.fullmatch(r"(?P<score>\w+_score)(?:_(?P<layer>[\w/]+))?:exp", measure)
    if match:
        names_loss_layer = match["layer"] == _loss_layer(values["network"])
        if values.get("calculate_exp_loss") and names_loss_layer:
            del values["calculate_exp_loss"]
            values[_ERROR_MEASURE] = f"{match['score']}:exp"
        else:
            values[_ERROR_MEASURE] = match["score"]
            reason = "RETURNN has no such figure either, and follows the score"
            ignored[f":exp in {_ERROR_MEASURE}"] = reason
    elif measure.endswith("_output/output"):
        values[_ERROR_MEASURE] = measure.removesuffix("/output")
    if "calculate_exp_loss" in values:
        ignored["calculate_exp_loss"] = "language models always report their perplexity"
    return ignored


def _loss_layer(network: dict[str, Any]) -> str:
    """Returns RETURNN's name for the layer that gives the score."""
    output = network.get("output")
    is_subnetwork = isinstance(output, dict) and isinstance(output.get("unit"), dict)
    if is_subnetwork and not network["output"].get("loss"):
        return "output/output"
    return "output"
