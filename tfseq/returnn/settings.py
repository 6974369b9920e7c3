"""Declares the settings that only RETURNN's configs need. docs/returnn.md explains them."""

import dataclasses
from typing import Annotated, Any, Literal

from tfseq.core.options import Count, NonNegative, Positive, Range

# TensorFlow 1's names, which RETURNN uses, and Keras' names for the same things.
_OPTIMIZER_CLASSES = {"gradientdescent": "sgd", "momentum": "sgd", "adam": "adam"}
_OPTIMIZER_ARGUMENTS = {"beta1": "beta_1", "beta2": "beta_2", "use_nesterov": "nesterov"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class ReturnnSettings:
    """The parent class of `Settings`, with what a config written for tfseq seldom needs."""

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

    # These set one rate for each epoch. None stands for the default in rate_control.py, so that
    # the loader can tell which of them a config has set.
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


def optimizer_options(options: dict[str, Any]) -> dict[str, Any]:
    """Rewrites TensorFlow 1's names for optimizers and their arguments as Keras' names."""
    renamed = {}
    for argument, value in options.items():
        renamed[_OPTIMIZER_ARGUMENTS.get(argument, argument)] = value
    name = str(options.get("class")).lower().removesuffix("optimizer")
    if name in _OPTIMIZER_CLASSES:
        renamed["class"] = _OPTIMIZER_CLASSES[name]
    return renamed
