"""Keras optimizers by name."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.errors import ConfigError, show, unknown
from tfseq.options import check_options, check_value, parameters
from tfseq.returnn.settings import optimizer_options
from tfseq.structs import Tensor
from tfseq.training.adam import Adam, LazyAdam


class SGD(keras.optimizers.SGD):
    """Keras' SGD, with the update in one pass over memory, or over the rows that it is given."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = tf.convert_to_tensor(learning_rate)
        if self.momentum:
            super().update_step(gradient, variable, learning_rate)
        elif isinstance(gradient, tf.IndexedSlices):
            variable.scatter_sub(tf.IndexedSlices(rate * gradient.values, gradient.indices))
        else:
            tf.raw_ops.ResourceApplyGradientDescent(var=variable.handle, alpha=rate, delta=gradient)


def takes_rows(optimizer: keras.Optimizer, penalized: bool) -> bool:
    """Whether an update may leave out the rows without a gradient, under L2 or noise or not."""
    plain = isinstance(optimizer, SGD) and not optimizer.momentum and not optimizer.weight_decay
    return isinstance(optimizer, LazyAdam) or (plain and not penalized)


_CLASSES = {
    name.lower(): cls
    for name, cls in vars(keras.optimizers).items()
    if isinstance(cls, type)
    and issubclass(cls, keras.Optimizer)
    and name not in ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
} | {"adam": Adam, "lazy_adam": LazyAdam, "sgd": SGD}

# What Keras would do in the wrong order or behind the loop's back, and the setting to use.
_REPLACED = {
    "learning_rate": "learning_rate",
    "clipvalue": "gradient_clip",
    "clipnorm": "gradient_clip_norm",
    "global_clipnorm": "gradient_clip_global_norm",
    "gradient_accumulation_steps": "accum_grad_multiple_step",
    "loss_scale_factor": "mixed_precision",
}
_SUPPLIED = (*_REPLACED, "name", "use_ema", "ema_momentum", "ema_overwrite_frequency")


def optimizer_factory(settings: Settings) -> Callable[[], keras.Optimizer]:
    """Checks the `optimizer` setting, and returns a function that makes one."""
    given = settings.optimizer
    options = optimizer_options({"class": given} if isinstance(given, str) else given)
    name = options.pop("class", None)
    if not isinstance(name, str) or name.lower() not in _CLASSES:
        raise ConfigError("optimizer.class", unknown("optimizer", name, _CLASSES))
    cls = _CLASSES[name.lower()]
    for option in options.keys() & _REPLACED.keys():
        raise ConfigError(f"optimizer.{option}", f"use the setting `{_REPLACED[option]}` instead")
    if settings.optimizer_epsilon is not None and "epsilon" in parameters(cls):
        options.setdefault("epsilon", settings.optimizer_epsilon)
    if issubclass(cls, Adam):
        options.setdefault("epsilon", 1e-16)  # The default of `optimizer_epsilon` in RETURNN.
    check_options(cls, options, "optimizer", supplied=_SUPPLIED)
    for option, value in options.items():
        default = parameters(cls)[option].default  # Keras has no annotations.
        kind = float | None if default is None else type(default)
        options[option] = check_value(value, kind, f"optimizer.{option}")
        if option in ("beta_1", "beta_2", "rho") and not 0 <= value < 1:
            raise ConfigError(
                f"optimizer.{option}", f"must be from 0 to below 1, got {show(value)}"
            )

    def make() -> keras.Optimizer:
        try:
            return cls(**options)
        except ValueError as error:
            raise ConfigError("optimizer", str(error)) from None

    return make
