"""Declares every top-level setting, with its type and default. docs/config.md explains them.

To add a setting, add a field to `Settings` and a row to that page. The loader checks a config's
values against these annotations. The settings that only RETURNN's configs need are inherited from
returnn/settings.py.
"""

import dataclasses
import math
import re
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Count, NonNegative, Positive, Range, Rate
from tfseq.core.registry import OwnClasses
from tfseq.returnn.settings import ReturnnSettings

Options = dict[str, Any]

# A `Range` includes its lower end, so a tiny number there means "above 0".
Epochs = Annotated[float, Range(1e-9)]
ShareOfRun = Annotated[float, Range(1e-9, 1)]
BlendWeight = Annotated[float, Range(1e-6)]

_SPLITS = ("train", "dev", "test", "eval")
_DEFAULT_LOG_STEPS = 100
_LOG_EVERY_STEP = 5  # The highest `log_verbosity`.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(ReturnnSettings):
    """The checked settings of one experiment, with the classes that its config file registered."""

    # Where the run lives, and what it starts from.
    model: str | None = None
    load: str | None = None
    pretrained: str | None = None
    pretrained_opts: Options | None = None
    head_start: bool = False
    random_seed: Count = 1

    # The network.
    network: dict[str, Options]
    num_outputs: Positive | Options | None = None

    # The data and its batches.
    train: Options
    dev: Options | None = None
    test: Options | None = None
    max_seqs: Annotated[int, Range(-1)] = -1  # For this and the next two, 0 or less is no limit.
    batch_size: Count = 0
    max_seq_length: Count = 0
    batching: str = "default"
    cache_dir: str | None = None

    # The length of the run, its evaluations and its checkpoints.
    num_steps: Count | None = None
    num_epochs: Epochs | list[list[Epochs]] = 5
    refit: Rate = 0.0  # The share of the run, at its end, that also trains on the held-out dev.
    eval_steps: Positive | ShareOfRun | None = None
    first_eval_step: Positive | None = None
    save_steps: Positive | None = None
    log_steps: Positive | None = None
    eval_at_start: bool = False
    best_metric: str | None = None
    early_stopping: Positive | None = None
    cleanup_old_models: bool | Options = False
    dynamic_evaluation: Options | None = None
    calibration: bool | dict[str, BlendWeight] = False
    cross_validation: bool | Options = False
    familiarity: bool = False
    abstain_below: Rate = 0.0
    abstain_precision: Annotated[float, Range(0.5, 1)] | None = None
    language_model: str | None = None
    language_model_opts: Options | None = None

    # The update.
    optimizer: str | Options = "sgd"
    optimizer_epsilon: NonNegative | Literal["returnn"] | None = None
    learning_rate: NonNegative = 1.0
    learning_rate_schedule: Literal["constant", "linear", "cosine"] | list[NonNegative] = "constant"
    warmup: NonNegative = 0
    max_warmup_steps: Positive | None = None
    learning_rate_plateau: bool | Options = False
    loss_reduction: Literal["sum", "token", "sequence"] = "sum"
    gradient_noise: NonNegative = 0
    gradient_clip: NonNegative = 0
    gradient_clip_norm: NonNegative = 0
    gradient_clip_global_norm: NonNegative = 0
    weight_averaging: str | Options | None = None
    max_nonfinite_steps: Positive = 10
    accum_grad_multiple_step: Positive = 1
    min_update_seqs: Count = 0

    # The devices, and what watches the run.
    replicas: Annotated[int, Range(1, 257)] | None = None
    worker_timeout: Annotated[float, Range(1)] = 120
    worker_exchange: Literal["auto", "ring"] = "auto"
    kernel: Literal["auto", "native", "portable", "uncompiled"] = "auto"
    mixed_precision: bool = False
    tensorboard: bool = True
    profile_steps: list[Positive] | Positive | None = None
    callbacks: list[str | Options] | None = None

    # These are no settings, but say where the settings came from. `repr=False` keeps them out of
    # `NAMES`. Each of the `overrides` is a key, and its value as the user typed it.
    own_classes: OwnClasses = dataclasses.field(default_factory=dict, compare=False, repr=False)
    overrides: tuple[tuple[str, str], ...] = dataclasses.field(
        default=(), compare=False, repr=False
    )
    config_file: str | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        """Makes the checks that a type cannot express."""
        if self.pretrained_opts and not self.pretrained:
            raise ConfigError("pretrained", "is missing; give a hub name or a folder")
        if self.learning_rate_schedule == []:
            raise ConfigError("learning_rate_schedule", "is empty; give at least one factor")
        self._check_epoch_table()
        self._check_eval_datasets()
        self._check_profile_steps()

    def _check_epoch_table(self) -> None:
        table = self.num_epochs
        if not isinstance(table, list):
            return
        if not table or any(len(pair) != 2 for pair in table):
            raise ConfigError("num_epochs", f"expected pairs [examples, epochs], got {show(table)}")

    def _check_eval_datasets(self) -> None:
        for key in self.eval_datasets or {}:
            is_plain_word = re.fullmatch(r"\w[\w.-]*", key)
            is_taken = key in _SPLITS and getattr(self, key)
            if is_taken or not is_plain_word:
                problem = f"{show(key)} is taken, or is not a plain word; rename it"
                raise ConfigError("eval_datasets", problem)

    def _check_profile_steps(self) -> None:
        steps = self.profile_steps
        if steps and not self.model:
            raise ConfigError("profile_steps", "needs a run directory to write to; set `model`")
        if isinstance(steps, list) and (len(steps) != 2 or steps[0] > steps[1]):
            raise ConfigError("profile_steps", f"expected a step or [first, last], got {steps}")

    def values(self) -> Options:
        """Returns every setting, as JSON data."""
        return {name: getattr(self, name) for name in NAMES}

    def datasets(self) -> dict[str, Options]:
        """Returns the options of each data set, by its key, such as "train" or "dev".

        One of the `eval_datasets` has the class of `train`, unless it names its own.
        """
        datasets = {}
        for key in _SPLITS:
            if getattr(self, key) is not None:
                datasets[key] = getattr(self, key)
        for key, options in (self.eval_datasets or {}).items():
            datasets[key] = {"class": self.train.get("class"), **options}
        return datasets

    def held_out(self) -> list[str]:
        """Returns the keys of the data sets that training evaluates."""
        keys = list(self.datasets())
        keys.remove("train")
        # The setting `test` is scored only on request, unlike a "test" among the `eval_datasets`.
        if self.test:
            keys.remove("test")
        return keys

    def with_datasets(self, datasets: dict[str, Options]) -> "Settings":
        """Returns a copy with the options of every data set replaced."""
        eval_datasets = {key: datasets[key] for key in self.eval_datasets or {}}
        splits: Options = {key: datasets.get(key) for key in _SPLITS if key not in eval_datasets}
        return dataclasses.replace(self, eval_datasets=eval_datasets or None, **splits)

    def selection(self) -> tuple[str, str | None]:
        """Returns the data set's key and the metric that select the best checkpoint.

        `best_metric` is "METRIC" or "KEY/METRIC". A metric of None leaves the choice to the task.
        """
        if not self.best_metric:
            return "dev", None
        key, _, metric = self.best_metric.rpartition("/")
        return key or "dev", metric or None

    def epochs_for(self, size: int | None) -> float:
        """Returns the number of epochs for training data of this `Dataset.size`.

        If `num_epochs` is a table of [size, epochs], a power law joins its pairs. That is a
        straight line between their logarithms. Beyond the table, its nearest pair holds.
        """
        if not isinstance(self.num_epochs, list):
            return self.num_epochs
        if size is None:
            raise ConfigError("num_epochs", "is a table, but this data has no size; give a number")
        log_table = np.log(sorted(self.num_epochs))
        log_epochs = np.interp(np.log(size), log_table[:, 0], log_table[:, 1])
        epochs = float(np.exp(log_epochs))
        if epochs < 1:
            return float(f"{epochs:.2g}")  # Two decimals could round a short run to nothing.
        return round(epochs, 2)

    @property
    def log_interval(self) -> int:
        """The number of steps that one training line covers."""
        if self.log_steps:
            return self.log_steps
        if self.log_verbosity == _LOG_EVERY_STEP:
            return 1
        return _DEFAULT_LOG_STEPS

    @property
    def nonfinite_limit(self) -> float:
        """The number of skipped updates in a row that stops the run."""
        if self.debug_add_check_numerics_ops or self.stop_on_nonfinite_train_score:
            return 1
        if self.stop_on_nonfinite_train_score is False:
            return math.inf
        return self.max_nonfinite_steps


NAMES = tuple(field.name for field in dataclasses.fields(Settings) if field.repr)

DATA_SETTINGS = (*_SPLITS, "eval_datasets")

# These say where and how visibly a job runs. They are no part of what a run means.
JOB_SETTINGS = (
    "model",
    "task",
    "replicas",
    "device",
    "kernel",
    "cache_dir",
    "worker_timeout",
    "worker_exchange",
    "tensorboard",
    "log_verbosity",
    "log_batch_size",
    "tf_log_memory_usage",
    "debug_print_layer_output_template",
    "debug_add_check_numerics_on_output",
    "debug_add_check_numerics_ops",
)

# These act on trained weights, so they can change after training.
INFERENCE_SETTINGS = (
    *JOB_SETTINGS,
    *DATA_SETTINGS,
    "network",
    "max_seqs",
    "batch_size",
    "max_seq_length",
    "mixed_precision",
    "calibration",
    "abstain_below",
    "abstain_precision",
    "dynamic_evaluation",
    "language_model",
    "language_model_opts",
)
