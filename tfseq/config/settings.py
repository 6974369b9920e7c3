"""Every top-level setting, with its type and default. docs/config.md explains them."""

import dataclasses
from typing import Annotated, Any, Literal

from tfseq.errors import ConfigError
from tfseq.options import Count, NonNegative, Positive, Range

Options = dict[str, Any]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The checked settings of one experiment."""

    model: str | None = None
    load: str | None = None
    random_seed: Count = 1

    network: dict[str, Options]
    num_outputs: Positive | Options | None = None

    train: Options
    dev: Options | None = None
    test: Options | None = None
    max_seqs: Annotated[int, Range(-1)] = -1
    batch_size: Count = 0
    batching: str = "default"
    cache_dir: str | None = None

    num_steps: Positive | None = None
    num_epochs: Annotated[float, Range(1e-9)] = 5
    eval_steps: Positive | None = None
    save_steps: Positive | None = None
    log_steps: Positive = 100
    best_metric: str | None = None
    early_stopping: Positive | None = None
    cleanup_old_models: bool | Options = False

    optimizer: str | Options = "sgd"
    optimizer_epsilon: NonNegative | None = None
    learning_rate: NonNegative = 1.0
    learning_rate_schedule: Literal["constant", "linear", "cosine"] | list[NonNegative] = "constant"
    warmup: NonNegative = 0
    loss_reduction: Literal["sum", "token", "sequence"] = "sum"
    gradient_noise: NonNegative = 0
    gradient_clip: NonNegative = 0
    gradient_clip_norm: NonNegative = 0
    gradient_clip_global_norm: NonNegative = 0
    max_nonfinite_steps: Positive = 10
    accum_grad_multiple_step: Positive = 1

    replicas: Annotated[int, Range(1, 257)] | None = None
    kernel: Literal["auto", "native", "portable"] = "auto"
    mixed_precision: bool = False
    profile_steps: list[Positive] | Positive | None = None

    def __post_init__(self) -> None:
        if self.learning_rate_schedule == []:
            raise ConfigError("learning_rate_schedule", "is empty; give at least one factor")
        if self.early_stopping and not self.dev:
            raise ConfigError("early_stopping", "needs a `dev` data set; add one")
        span = self.profile_steps
        if isinstance(span, list) and (len(span) != 2 or span[0] > span[1]):
            raise ConfigError("profile_steps", f"expected a step or [first, last], got {span}")

    def datasets(self) -> dict[str, Options]:
        """Returns the options of each data set, by data key."""
        named = {"train": self.train, "dev": self.dev, "test": self.test}
        return {key: options for key, options in named.items() if options is not None}


NAMES = tuple(field.name for field in dataclasses.fields(Settings))
