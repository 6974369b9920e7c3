"""Every top-level setting, with its type and default. docs/config.md explains them."""

import dataclasses
import re
from typing import Annotated, Any, Literal

import numpy as np

from tfseq.core.errors import ConfigError, show
from tfseq.core.options import Count, NonNegative, Positive, Range, Rate
from tfseq.core.registry import OwnClasses
from tfseq.returnn.settings import ReturnnSettings

Options = dict[str, Any]

Epochs = Annotated[float, Range(1e-9)]

_SPLITS = ("train", "dev", "test", "eval")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings(ReturnnSettings):
    """The checked settings of one experiment, with the classes that its config file registered."""

    model: str | None = None
    load: str | None = None
    pretrained: str | None = None
    pretrained_opts: Options | None = None
    random_seed: Count = 1

    network: dict[str, Options]
    num_outputs: Positive | Options | None = None

    train: Options
    dev: Options | None = None
    test: Options | None = None
    max_seqs: Annotated[int, Range(-1)] = -1
    batch_size: Count = 0
    max_seq_length: Count = 0
    batching: str = "default"
    cache_dir: str | None = None

    num_steps: Count | None = None
    num_epochs: Epochs | list[list[Epochs]] = 5
    refit: Rate = 0.0
    eval_steps: Positive | Annotated[float, Range(1e-9, 1)] | None = None
    save_steps: Positive | None = None
    log_steps: Positive | None = None
    eval_at_start: bool = False
    best_metric: str | None = None
    early_stopping: Positive | None = None
    cleanup_old_models: bool | Options = False
    dynamic_evaluation: Options | None = None
    calibration: bool | dict[str, Annotated[float, Range(1e-6)]] = False
    abstain_below: Rate = 0.0

    optimizer: str | Options = "sgd"
    optimizer_epsilon: NonNegative | None = None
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

    replicas: Annotated[int, Range(1, 257)] | None = None
    worker_timeout: Annotated[float, Range(1)] = 120
    worker_exchange: Literal["auto", "ring"] = "auto"
    kernel: Literal["auto", "native", "portable", "uncompiled"] = "auto"
    mixed_precision: bool = False
    profile_steps: list[Positive] | Positive | None = None
    callbacks: list[str | Options] | None = None

    own_classes: OwnClasses = dataclasses.field(default_factory=dict, compare=False, repr=False)
    overrides: tuple[tuple[str, str], ...] = dataclasses.field(
        default=(), compare=False, repr=False
    )  # Each key, with its value as typed.
    config_file: str | None = dataclasses.field(default=None, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.pretrained_opts and not self.pretrained:
            raise ConfigError("pretrained", "is missing; give a hub name or a folder")
        if self.learning_rate_schedule == []:
            raise ConfigError("learning_rate_schedule", "is empty; give at least one factor")
        if isinstance(table := self.num_epochs, list) and {*map(len, table)} != {2}:
            raise ConfigError("num_epochs", f"expected pairs [examples, epochs], got {show(table)}")
        for key in self.eval_datasets or ():
            if not re.fullmatch(r"\w[\w.-]*", key) or (key in _SPLITS and getattr(self, key)):
                problem = f"{show(key)} is taken, or is not a plain word; rename it"
                raise ConfigError("eval_datasets", problem)
        span = self.profile_steps
        if span and not self.model:
            raise ConfigError("profile_steps", "needs a run directory to write to; set `model`")
        if isinstance(span, list) and (len(span) != 2 or span[0] > span[1]):
            raise ConfigError("profile_steps", f"expected a step or [first, last], got {span}")

    def values(self) -> Options:
        """Returns every setting, as JSON data."""
        return {name: getattr(self, name) for name in NAMES}

    def datasets(self) -> dict[str, Options]:
        """Returns the options of each data set, by data key."""
        named = {key: getattr(self, key) for key in _SPLITS if getattr(self, key) is not None}
        kind = {"class": self.train.get("class")}
        return {**named, **{k: {**kind, **v} for k, v in (self.eval_datasets or {}).items()}}

    def held_out(self) -> list[str]:
        """Returns the data keys that training evaluates. `test` is opened only on request."""
        return [k for k in self.datasets() if k != "train" and not (k == "test" and self.test)]

    def with_datasets(self, datasets: dict[str, Options]) -> "Settings":
        """Returns a copy with the options of every data set replaced."""
        extra = {key: datasets[key] for key in self.eval_datasets or ()}
        named: dict[str, Any] = {key: datasets.get(key) for key in _SPLITS if key not in extra}
        return dataclasses.replace(self, eval_datasets=extra or None, **named)

    def selection(self) -> tuple[str, str | None]:
        """Returns the data key and the metric that select checkpoints; None is the task's."""
        key, _, metric = (self.best_metric or "").rpartition("/")
        return key or "dev", metric or None

    def epochs_for(self, examples: int | None) -> float:
        """Returns `num_epochs`. Between the pairs of a table it follows a power law."""
        if not isinstance(self.num_epochs, list):
            return self.num_epochs
        if examples is None:
            raise ConfigError("num_epochs", "is a table, but this data is a stream; give a number")
        sizes, epochs = np.log(sorted(self.num_epochs)).T
        return round(float(np.exp(np.interp(np.log(examples), sizes, epochs))), 2)

    @property
    def log_interval(self) -> int:
        return self.log_steps or (1 if self.log_verbosity == 5 else 100)

    @property
    def nonfinite_limit(self) -> float:
        """How many skipped updates in a row stop the run."""
        if self.debug_add_check_numerics_ops or self.stop_on_nonfinite_train_score:
            return 1
        never = self.stop_on_nonfinite_train_score is False
        return float("inf") if never else self.max_nonfinite_steps


NAMES = tuple(field.name for field in dataclasses.fields(Settings) if field.repr)

DATA_SETTINGS = (*_SPLITS, "eval_datasets")

# These say where and how visibly a job runs. They are no part of what a run means.
JOB_SETTINGS = (
    "model task replicas device kernel cache_dir worker_timeout worker_exchange log_verbosity "
    "log_batch_size tf_log_memory_usage debug_print_layer_output_template "
    "debug_add_check_numerics_on_output debug_add_check_numerics_ops"
).split()

# These act on trained weights, so they can change after training.
INFERENCE_SETTINGS = (
    *JOB_SETTINGS,
    *DATA_SETTINGS,
    *"network max_seqs batch_size max_seq_length mixed_precision".split(),
    *"calibration abstain_below dynamic_evaluation".split(),
)
