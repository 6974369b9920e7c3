"""Rewrites the globals of a config in tfseq's terms. docs/returnn.md lists what it does."""

import re
from collections.abc import Collection, Iterator
from typing import Any

from tfseq.core.errors import ConfigError, Mistakes, show

Values = dict[str, Any]

# Why a setting has no effect -> the names.
INERT = {
    "only RETURNN's own machinery reads it": (
        "behavior_version cache_size flat_net_construction log multiprocessing patch_atfork "
        "tf_log_dir tf_session_opts update_on_device use_learning_rate_control_always "
        "use_tensorflow"
    ),
    "RETURNN ignores it too": "newbob_relative_error_threshold_div_by_old truncation",
    "the data gives it": "num_inputs",
    "a non-finite update is skipped whole": "gradient_nan_inf_filter",
    "every evaluation saves, and cleanup_old_models prunes": "save_interval",
}

# The value that asks for nothing, and what to do about any other.
LACKING: dict[str, tuple[Any, str]] = {
    **{
        name: (False, f'write optimizer = {{"class": "{name}"}}')
        for name in ("adadelta", "adagrad", "adam", "nadam", "rmsprop")
    },
    "backend": ("tensorflow", ""),
    "chunking": (None, "use it with HDFDataset, LmDataset or Task12AXDataset"),
    "decouple_constraints": (False, "use the optimizer's weight_decay"),
    **dict.fromkeys(["epoch", "load_epoch"], (None, "choose the weights with --checkpoint")),
    **dict.fromkeys(["import_model_train_epoch1", "preload_from_files"], (None, "use `load`")),
    "momentum": (0, 'write optimizer = {"class": "sgd", "momentum": ...}'),
    "start_epoch": ("auto", "a run resumes by itself, and a new `model` starts afresh"),
    "target": ("classes", ""),
    "use_horovod": (False, "use `replicas`"),
    "window": (1, ""),
    **dict.fromkeys(
        "apply_cleanup_old_models distributed_tf dynamic_learning_rate eval_output_file "
        "eval_output_file_per_seq get_model get_network global_norm_tag grad_norm_to_clip_to_zero "
        "gradient_clip_avg_norm maximize_grad_norm max_seq_length_eval min_seq_length "
        "optimizer_epsilon_decay param_variational_noise pretrain seq_drop search_data "
        "search_output_file train_step max_pad_size chunk_eval chunking_variance context_window "
        "default_input eval_use_train_flag extra_updates gradient_clip_global_norm_tag "
        "inc_seq_length init_new_network_callback init_train_epoch_posthook "
        "load_ignore_missing_vars min_chunk_size param_dropout reinit_network_each_epoch "
        "reset_updater_vars_mod_step shuffle_frames_of_nseqs use_last_best_model".split(),
        (None, ""),
    ),
}
_ORDINARY_WORDS = ("epoch", "momentum", "target", "window")
_ARRAY_DATA = ("hdfdataset", "arrays")
_SEQUENCE_DATA = (*_ARRAY_DATA, "lmdataset", "task12axdataset")
_OFF: tuple[Any, ...] = (None, 0, "0", "", {})
_LM_KEYS = {"delayed": "data", "data": "classes"}
_MEASURE = "learning_rate_control_error_measure"


def is_returnn_config(values: Values) -> bool:
    """Whether a config's globals choose RETURNN's back end, as each of RETURNN's own does."""
    return "use_tensorflow" in values or "backend" in values


def translate(values: Values, read: Collection[str], mistakes: Mistakes) -> dict[str, str]:
    """Changes `values`, and notes what tfseq lacks. `read` has the names that the file uses.

    Returns what was removed because it has no effect, with the reasons.
    """
    if values.get("task") in ("forward", "search", "analyze", "compute_priors"):
        problem = f"{values.pop('task')!r} is a RETURNN feature that tfseq lacks; use tfseq-predict"
        mistakes.add(ConfigError("task", problem))
    if "extern_data" in values:
        values["num_outputs"] = values.pop("extern_data")
    if values.get("import_model_train_epoch1") and not values.get("load"):
        values["load"] = values.pop("import_model_train_epoch1")
    idle = {name: why for why, names in INERT.items() for name in names.split() if name in values}
    _translate_data(values)
    if isinstance(values.get("network"), dict):
        idle |= _translate_network(values, read, mistakes) | _translate_measure(values)
    for name, (neutral, fix) in LACKING.items():
        if name not in values or (name in _ORDINARY_WORDS and name in read):
            continue
        if values[name] in (neutral, *_OFF):
            idle[name] = "it asks for nothing"
        else:
            problem = f"{show(values.pop(name))} asks for a RETURNN feature that tfseq lacks"
            mistakes.add(ConfigError(name, f"{problem}; {fix or 'remove it'}"))
    for name in idle.keys() & values.keys():
        del values[name]
    return idle


def _class_of(data: Any) -> str:
    return str(data.get("class")).lower() if isinstance(data, dict) else ""


def _translate_data(values: Values) -> None:
    def settled(key: str, data: Any) -> Any:
        if _class_of(data) not in _SEQUENCE_DATA:
            return data
        data = dict(data)
        for name, given in data.items():
            try:
                found = given() if callable(given) else given
                data[name] = None if name == "orth_replace_map_file" and not found else found
            except Exception as error:
                problem = f"its function failed with {type(error).__name__}: {error}"
                raise ConfigError(f"{key}.{name}", f"{problem}; give the path itself") from None
        return data

    for key in ("train", "dev", "test", "eval"):
        if key in values:
            values[key] = settled(key, values[key])
    if isinstance(more := values.get("eval_datasets"), dict):
        values["eval_datasets"] = {key: settled(key, data) for key, data in more.items()}
    if _class_of(values.get("train")) in _ARRAY_DATA and values.get("batching") == "default":
        # Asked for in so many words, this is the files' order. Otherwise arrays are shuffled.
        values["train"] = {"seq_ordering": values.pop("batching"), **values["train"]}
    if _class_of(values.get("train")) in _SEQUENCE_DATA and values.get("chunking") not in _OFF:
        values["train"] = {"chunking": values.pop("chunking"), **values["train"]}


def _layers(network: Values, path: str = "network") -> Iterator[tuple[str, Values]]:
    """Yields each layer as a copy that has taken its place. A sub-network's are one level down."""
    for name, given in network.items():
        if isinstance(given, dict):
            network[name] = layer = dict(given)
            yield f"{path}.{name}", layer
            if isinstance(layer.get("unit"), dict) and path == "network":
                layer["unit"] = dict(layer["unit"])
                yield from _layers(layer["unit"], f"{path}.{name}.unit")


def _translate_network(values: Values, read: Collection[str], mistakes: Mistakes) -> dict[str, str]:
    values["network"] = dict(values["network"])
    layers, idle = dict(_layers(values["network"])), {}
    of_lines = _class_of(values.get("train")) == "lmdataset"
    target = values.get("target") or "classes"
    if target != "classes" and ("target" not in read or (of_lines and target == "data")):
        del values["target"]
        for layer in layers.values():
            if layer.get("loss") or isinstance(layer.get("unit"), dict):
                layer.setdefault("target", target)
    for layer in layers.values():
        if "param_device" in layer:
            del layer["param_device"]
            idle["param_device"] = "each replica holds all weights"
        if isinstance(options := layer.get("loss_opts"), dict) and "use_native" in options:
            layer["loss_opts"] = {k: x for k, x in options.items() if k != "use_native"}
            idle["use_native"] = "there is one kernel"
    if of_lines and any(layer.get("target") == "data" for layer in layers.values()):
        with mistakes.noted():
            _rename_keys(values, layers)
    return idle


def _rename_keys(values: Values, layers: dict[str, Values]) -> None:
    """RETURNN's language models predict `data` from `delayed`; tfseq's, `classes` from `data`."""
    delayed = False

    def renamed(source: Any, outer: bool) -> Any:
        nonlocal delayed
        if isinstance(source, list | tuple):
            return [renamed(x, outer) for x in source]
        name = "data:data" if source == ("data" if outer else "base:data") else str(source)
        if not (match := re.fullmatch(r"((?:base:)?data:)(data|delayed)", name)):
            return source
        delayed |= match[2] == "delayed"
        return match[1] + _LM_KEYS[match[2]]

    for path, layer in layers.items():
        outer = ".unit." not in path
        if outer or "from" in layer:
            layer["from"] = renamed(layer.get("from", "data"), outer)
        if layer.get("target") == "data":
            layer["target"] = "classes"
    if isinstance(sizes := values.get("num_outputs"), dict):
        values["num_outputs"] = {_LM_KEYS.get(key, key): x for key, x in sizes.items()}
    if delayed and not values["train"].get("add_delayed_seq_data"):
        raise ConfigError("train.add_delayed_seq_data", "must be True to give 'data:delayed'")


def _translate_measure(values: Values) -> dict[str, str]:
    """RETURNN follows the plain score if the key that ends in :exp is not one of its figures."""
    idle, output = {}, values["network"].get("output")
    inner = isinstance(output, dict) and isinstance(output.get("unit"), dict)
    layer = "output/output" if inner and not output.get("loss") else "output"
    match = re.fullmatch(r"(\w+_score)(?:_([\w/]+))?:exp", str(values.get(_MEASURE)))
    if match and values.get("calculate_exp_loss") and match[2] == layer:
        del values["calculate_exp_loss"]
        values[_MEASURE] = f"{match[1]}:exp"
    elif match:
        values[_MEASURE] = match[1]
        idle[f":exp in {_MEASURE}"] = "RETURNN has no such figure either, and follows the score"
    elif str(values.get(_MEASURE)).endswith("_output/output"):
        values[_MEASURE] = values[_MEASURE].removesuffix("/output")
    if "calculate_exp_loss" in values:
        idle["calculate_exp_loss"] = "language models always report their perplexity"
    return idle
