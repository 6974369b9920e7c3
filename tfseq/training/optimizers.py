"""Keras optimizers by name, with faster updates, and a lazy Adam."""

from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfseq.compat import OwnWeightDecay, adam_moments
from tfseq.config.settings import Settings
from tfseq.errors import ConfigError, errors_at, unknown
from tfseq.kernels.native import shaped
from tfseq.kernels.routines import Routines
from tfseq.network.node import Node
from tfseq.options import check_options, check_value, parameters
from tfseq.returnn.settings import optimizer_options
from tfseq.rows import Rows, read_rows, write_rows
from tfseq.structs import Tensor

Factory = Callable[[], keras.Optimizer]

_FUSED = range(1 << 14, 1 << 23)  # Fewer weights do not repay a call, and more need too much room.
# From here on, its new arrays fragment the heap, which only other work in the same pass repays.
_LARGE = 1 << 20


class Adam(keras.optimizers.Adam):
    """Keras' Adam, with the update in one pass over memory."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if self.amsgrad:
            return super().update_step(gradient, variable, learning_rate)
        m, v, powers = self._slots(variable)
        handles = dict(var=variable.handle, m=m.handle, v=v.handle)
        numbers = dict(
            beta1=float(self.beta_1), beta2=float(self.beta_2), epsilon=float(self.epsilon)
        )
        numbers.update(beta1_power=powers[0], beta2_power=powers[1])
        rate = tf.convert_to_tensor(learning_rate)
        tf.raw_ops.ResourceApplyAdam(**handles, **numbers, lr=rate, grad=gradient)

    def fused_step(
        self, backend: Any, weight: tf.Variable, ids: Rows, g: Tensor, *more: Any
    ) -> list[Tensor]:
        """Does the work of `apply` in the native kernel, on rows that differ.

        `more` are a factor for g, the rate, and an average's totals and sums, which it returns.
        """
        (factor, rate, totals, sums), (m, v, powers) = more, self._slots(weight)
        size = rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
        own = (float(x) for x in (self.beta_1, self.beta_2, self.epsilon))
        numbers = tf.stack([factor, size, rate * (self.weight_decay or 0.0), *own])
        before = [*(read_rows(x, ids) for x in (weight, m, v)), *sums]
        given = g, numbers, tf.convert_to_tensor(totals, tf.float32), *before
        after = list(
            map(shaped, backend.routine(Routines.adam, [g.dtype] * len(before), *given), before)
        )
        for variable, values in zip((weight, m, v), after, strict=False):
            write_rows(variable, ids, values)
        self.iterations.assign_add(1)
        return after[3:]

    def _slots(self, variable: Any) -> tuple[Any, Any, list[Tensor]]:
        """Returns the two moments, and each beta to the power of the step."""
        step = tf.cast(self.iterations + 1, tf.float32)
        powers = [tf.pow(float(beta), step) for beta in (self.beta_1, self.beta_2)]
        return *adam_moments(self, variable), powers


@keras.saving.register_keras_serializable(package="tfseq")
class LazyAdam(OwnWeightDecay, Adam):
    """For a sparse gradient, only its rows and their moments change, weight decay included.

    With g the sum over a row's repeats, and t the number of updates of the whole table:

        m = b1 m + (1 - b1) g        v = b2 v + (1 - b2) g^2
        w = w - rate weight_decay w - rate sqrt(1 - b2^t) / (1 - b1^t) m / (sqrt(v) + epsilon)
    """

    rows_differ = False  # The train loop has summed the repeats already.

    def __init__(self, learning_rate: Any = 0.001, **kwargs: Any) -> None:
        super().__init__(learning_rate, **kwargs)
        if self.amsgrad:
            raise ValueError("lazy_adam has no amsgrad form; remove that option")

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = tf.convert_to_tensor(learning_rate)
        decay = self.weight_decay if self.decays(variable) else 0
        if not isinstance(gradient, tf.IndexedSlices):
            if decay:
                variable.assign_sub(rate * decay * variable)
            return super().update_step(gradient, variable, rate)
        gradient = gradient if self.rows_differ else sum_repeats(gradient)
        ids, g, (m, v, powers) = gradient.indices, gradient.values, self._slots(variable)
        m_rows = self.beta_1 * m.sparse_read(ids) + (1 - self.beta_1) * g
        v_rows = self.beta_2 * v.sparse_read(ids) + (1 - self.beta_2) * tf.square(g)
        size = rate * tf.sqrt(1 - powers[1]) / (1 - powers[0])
        change = size * m_rows / (tf.sqrt(v_rows) + self.epsilon)
        if decay:
            change += rate * decay * variable.sparse_read(ids)
        m.scatter_update(tf.IndexedSlices(m_rows, ids))
        v.scatter_update(tf.IndexedSlices(v_rows, ids))
        variable.scatter_sub(tf.IndexedSlices(change, ids))


def sum_repeats(gradient: tf.IndexedSlices) -> tf.IndexedSlices:
    """Returns the same gradient with each id once."""
    ids, places = tf.unique(gradient.indices)
    values = tf.cond(
        tf.size(ids) < tf.size(places),
        lambda: tf.math.unsorted_segment_sum(gradient.values, places, tf.size(ids)),
        lambda: gradient.values,
    )
    return tf.IndexedSlices(values, ids, gradient.dense_shape)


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


class RowAdagrad(keras.Optimizer):
    """Adagrad with one sum per row, so that frequent rows slow down and a table needs no twin.

    s = s + mean(g^2)        w = w - rate g / sqrt(1 + s / scale)
    """

    def __init__(self, learning_rate: Any = 0.1, scale: float = 16.0) -> None:
        super().__init__(learning_rate)
        if scale <= 0:
            raise ValueError(f"scale must be above 0, got {scale}")
        self.scale = scale

    def build(self, variables: Any) -> None:
        super().build(variables)
        [weight] = variables
        self.sums: Any = self.add_variable([*weight.shape[:1], *[1] * (weight.shape.rank - 1)])

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        """A sparse gradient must have each row once."""
        ids = getattr(gradient, "indices", None)
        g = gradient if ids is None else gradient.values
        squares = tf.reduce_mean(tf.square(g), list(range(1, g.shape.rank)), keepdims=True)
        sums = read_rows(self.sums.value, ids) + squares
        write_rows(self.sums.value, ids, sums)
        change = g * (tf.convert_to_tensor(learning_rate) * tf.math.rsqrt(1 + sums / self.scale))
        if ids is None:
            variable.assign_sub(change)
        else:
            variable.scatter_sub(tf.IndexedSlices(change, ids))


def fuses(optimizer: Any, g: Tensor, averaged: bool) -> bool:
    """Whether `fused_step` applies to this gradient. A gradient of rows has no fixed size."""
    size = g.shape.num_elements()
    return (
        type(optimizer) in (Adam, LazyAdam)
        and not optimizer.amsgrad
        and (not size or size in _FUSED)
        and (not size or size < _LARGE or averaged or bool(optimizer.weight_decay))
    )


def takes_rows(optimizer: keras.Optimizer, penalized: bool) -> bool:
    """Whether an update may leave out the rows without a gradient, under L2 or noise or not."""
    plain = isinstance(optimizer, RowAdagrad) or (
        isinstance(optimizer, SGD) and not optimizer.momentum
    )
    return isinstance(optimizer, LazyAdam) or (plain and not (penalized or optimizer.weight_decay))


_CLASSES = {
    name.lower(): cls
    for name, cls in vars(keras.optimizers).items()
    if isinstance(cls, type)
    and issubclass(cls, keras.Optimizer)
    and name not in ("Optimizer", "LossScaleOptimizer", "MultiOptimizer")
} | {"adam": Adam, "lazy_adam": LazyAdam, "row_adagrad": RowAdagrad, "sgd": SGD}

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


def optimizer_factory(
    settings: Settings, node: Node | None = None, vector: bool = False
) -> Factory:
    """Checks the `optimizer` setting, or a layer's own, and returns a function that makes one.

    `vector` says that it is for a bias or a norm's scale, and not for a matrix.
    """
    if node is None or not node.updater.optimizer:
        return _factory(settings.optimizer, settings, vector)
    with errors_at(f"{node.path}.updater_opts"):
        (make := _factory(node.updater.optimizer, settings, vector))()
    return make


def _factory(given: str | dict[str, Any], settings: Settings, vector: bool) -> Factory:
    options = optimizer_options({"class": given} if isinstance(given, str) else given)
    name = options.pop("class", None)
    if not isinstance(name, str) or name.lower() not in _CLASSES:
        raise ConfigError("optimizer.class", unknown("optimizer", name, _CLASSES))
    cls = _CLASSES[name.lower()]
    decays = check_value(options.pop("decay_vectors", True), bool, "optimizer.decay_vectors")
    if vector and not decays and "weight_decay" in parameters(cls):
        options["weight_decay"] = 0.0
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
            raise ConfigError(f"optimizer.{option}", f"must be from 0 to below 1, got {value}")

    def make() -> keras.Optimizer:
        try:
            return cls(**options)
        except ValueError as error:
            raise ConfigError("optimizer", str(error)) from None

    return make
