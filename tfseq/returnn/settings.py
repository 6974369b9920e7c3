"""RETURNN's own settings. docs/returnn.md explains them."""

import dataclasses
from collections.abc import Collection
from typing import Annotated, Any, Literal

from tfseq.errors import ConfigError, show
from tfseq.options import Count, NonNegative, Positive, Range


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReturnnSettings:
    """The part of Settings that a config written for tfseq seldom needs."""

    task: Literal["train", "eval"] = "train"
    device: Literal["cpu", "gpu"] | None = None
    eval: dict[str, Any] | None = None
    eval_datasets: dict[str, dict[str, Any]] | None = None
    stop_on_nonfinite_train_score: bool | None = None
    debug_add_check_numerics_on_output: bool = False
    debug_add_check_numerics_ops: bool = False
    debug_print_layer_output_template: bool = False
    tf_log_memory_usage: bool = False
    log_batch_size: bool = False
    log_verbosity: Annotated[int, Range(0, 6)] = 3

    learning_rates: list[NonNegative] | dict[str, NonNegative] | None = None
    learning_rate_file: str | None = None
    learning_rate_control: Literal[
        "constant", "newbob", "newbob_rel", "newbob_relative", "newbob_abs", "newbob_multi_epoch"
    ] = "constant"
    learning_rate_control_error_measure: str | None = None
    learning_rate_control_relative_error_relative_lr: bool | None = None
    learning_rate_control_min_num_epochs_per_new_lr: Count | None = None
    learning_rate_decay: NonNegative | None = None
    learning_rate_growth: NonNegative | None = None
    min_learning_rate: NonNegative | None = None
    newbob_learning_rate_decay: NonNegative | None = None
    newbob_learning_rate_growth: NonNegative | None = None
    newbob_error_threshold: float | None = None
    newbob_relative_error_threshold: float | None = None
    newbob_relative_error_grow_threshold: float | None = None
    newbob_relative_error_div_by_old: bool | None = None
    newbob_multi_num_epochs: Positive | None = None
    newbob_multi_update_interval: Positive | None = None


# These steer only RETURNN's own machinery, or repeat what tfseq takes from the data.
INERT = (
    "behavior_version cache_size log multiprocessing num_inputs tf_log_dir tf_session_opts "
    "update_on_device use_learning_rate_control_always use_tensorflow"
).split()

# The value that asks for nothing, and what to do about any other.
LACKING: dict[str, tuple[Any, str]] = {
    **{
        name: (False, f'write optimizer = {{"class": "{name}"}}')
        for name in ("adadelta", "adagrad", "adam", "nadam", "rmsprop")
    },
    "backend": ("tensorflow", ""),
    "decouple_constraints": (False, "use the optimizer's weight_decay"),
    **dict.fromkeys(["epoch", "load_epoch"], (None, "choose the weights with --checkpoint")),
    **dict.fromkeys(["import_model_train_epoch1", "preload_from_files"], (None, "use `load`")),
    "gradient_nan_inf_filter": (False, "non-finite updates are skipped anyway"),
    "momentum": (0, 'write optimizer = {"class": "sgd", "momentum": ...}'),
    "save_interval": (1, "use save_steps and cleanup_old_models"),
    "start_epoch": ("auto", "a run resumes by itself"),
    "target": ("classes", "give the layer a `target`"),
    "use_horovod": (False, "use `replicas`"),
    "window": (1, ""),
    **dict.fromkeys(
        "apply_cleanup_old_models chunking distributed_tf dynamic_learning_rate eval_output_file "
        "eval_output_file_per_seq get_model get_network global_norm_tag grad_norm_to_clip_to_zero "
        "gradient_clip_avg_norm maximize_grad_norm max_seq_length_eval min_seq_length "
        "optimizer_epsilon_decay param_variational_noise pretrain seq_drop search_data "
        "search_output_file train_step truncation max_pad_size".split(),
        (None, ""),
    ),
}
_ORDINARY_WORDS = ("epoch", "momentum", "target", "window")


def translate(values: dict[str, Any], read: Collection[str]) -> list[str]:
    """Rewrites a config's globals in tfseq's terms, and refuses what tfseq lacks.

    `read` has the names that the file itself uses. Returns the keys that were removed
    because they have no effect.
    """
    if values.get("task") in ("forward", "search", "analyze", "compute_priors"):
        problem = f"{values['task']!r} is a RETURNN feature that tfseq lacks; use tfseq-predict"
        raise ConfigError("task", problem)
    if "extern_data" in values:
        values["num_outputs"] = values.pop("extern_data")
    removed = [name for name in INERT if name in values]
    for name, (neutral, fix) in LACKING.items():
        if name not in values or (name in _ORDINARY_WORDS and name in read):
            continue
        if values[name] not in (neutral, None, 0, "0", "", {}):
            problem = f"{show(values[name])} asks for a RETURNN feature that tfseq lacks"
            raise ConfigError(name, f"{problem}; {fix or 'remove it'}")
        removed.append(name)
    for name in removed:
        del values[name]
    return removed


def optimizer_options(options: dict[str, Any]) -> dict[str, Any]:
    """Rewrites TensorFlow 1's names for optimizers and their arguments as Keras' names."""
    renamed = {{"beta1": "beta_1", "beta2": "beta_2"}.get(k, k): v for k, v in options.items()}
    name = str(renamed.get("class")).lower().removesuffix("optimizer")
    if name in ("gradientdescent", "momentum", "adam"):
        renamed["class"] = "adam" if name == "adam" else "sgd"
    if "use_nesterov" in renamed:
        renamed["nesterov"] = renamed.pop("use_nesterov")
    return renamed
