"""Keras optimizers by name, with faster updates, and a lazy Adam."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, errors_at, unknown
from tfseq.core.internals import OwnWeightDecay, adam_moments
from tfseq.core.options import NonNegative, Rate, check_options, check_value, parameters
from tfseq.core.rows import Rows, read_rows, write_rows
from tfseq.core.structs import Tensor
from tfseq.kernels.native import shaped
from tfseq.kernels.routines import Routines
from tfseq.network.node import Node
from tfseq.returnn.settings import optimizer_options
from tfseq.training.adafactor import Adafactor
from tfseq.training.muon import Muon

Factory = Callable[[], keras.Optimizer]

_FUSED = range(1 << 14, 1 << 23)  # Fewer weights do not repay a call, and more need too much room.
# From here on, its new arrays fragment the heap, which only other work in the same pass repays.
_LARGE = 1 << 20
_LEAST_FTRL_RATE = 1e-12  # It divides by the rate.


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


class Ftrl(keras.optimizers.Ftrl):
    """Keras' FTRL for one weight, which goes on from the values that the weight has.

    FTRL computes the weight anew from its sum z. Left alone, it would discard initial and loaded
    weights and their decay, and would shrink all weights with a falling rate. So before each step,
    z is set to what gives the present weight. From zero and at a constant rate, it has that value.
    """

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = tf.maximum(tf.convert_to_tensor(learning_rate), _LEAST_FTRL_RATE)
        squares, z = (slot.value for slot in self.variables[-2:])
        curvature = (tf.pow(squares, -self.learning_rate_power) + self.beta) / rate
        curvature += 2 * self.l2_regularization_strength
        l1 = self.l1_regularization_strength
        outside = -curvature * variable - l1 * tf.sign(variable)
        z.assign(tf.where(tf.equal(variable, 0), tf.clip_by_value(z, -l1, l1), outside))
        super().update_step(gradient, variable, rate)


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


# Listed by name, so that no class of a later Keras is accepted untested. An older one lacks some.
_FROM_KERAS = "Adadelta Adagrad Adamax AdamW Lamb Lion Nadam RMSprop ScheduleFreeAdamW".split()
OPTIMIZERS: dict[str, type] = {
    **{name.lower(): cls for name, cls in vars(keras.optimizers).items() if name in _FROM_KERAS},
    "adafactor": Adafactor,
    "adam": Adam,
    "ftrl": Ftrl,
    "lazy_adam": LazyAdam,
    "muon": Muon,
    "row_adagrad": RowAdagrad,
    "sgd": SGD,
}

_WRAPPERS = {
    "lossscaleoptimizer": "name the one that it wraps, since `mixed_precision` needs no scaling",
    "multioptimizer": "give each layer its own in `updater_opts`",
}

# What Keras would do in the wrong order or behind the loop's back, and the setting to use.
_REPLACED = {
    "learning_rate": "learning_rate",
    "clipvalue": "gradient_clip",
    "clipnorm": "gradient_clip_norm",
    "global_clipnorm": "gradient_clip_global_norm",
    "gradient_accumulation_steps": "accum_grad_multiple_step",
    "loss_scale_factor": "mixed_precision",
    "use_ema": "weight_averaging",
    "ema_momentum": "weight_averaging",
    "ema_overwrite_frequency": "weight_averaging",
    "exclude_embeddings": "network.LAYER.updater_opts",
    "exclude_layers": "network.LAYER.updater_opts",
}
_SUPPLIED = (*_REPLACED, "name", "hidden")
_DECAYS = ("weight_decay", "adam_weight_decay")


def optimizer_factory(settings: Settings, node: Node | None = None) -> Factory:
    """Checks the `optimizer` setting, or a layer's own, and returns a function that makes one."""
    if node is None or not node.updater.optimizer:
        return _Choice.checked(settings.optimizer, settings).make
    with errors_at(f"{node.path}.updater_opts"):
        choice = _Choice.checked(node.updater.optimizer, settings)
        choice.make()
    return choice.make


def optimizer_for(settings: Settings, node: Node, vector: bool, hidden: bool) -> keras.Optimizer:
    """Makes the optimizer that trains one weight of `node`.

    Args:
        vector: The weight is a bias or a norm's scale.
        hidden: It is one of `hidden_matrices`.
    """
    setting = node.updater.optimizer
    with errors_at(f"{node.path}.updater_opts") if setting else contextlib.nullcontext():
        choice = _Choice.checked(setting or settings.optimizer, settings)
        # Only training refuses these, so that a stored run which has one still predicts.
        choice.refuse_idle_options()
        return choice.make(vector, hidden)


@dataclasses.dataclass(frozen=True)
class _Choice:
    """A class of optimizer with its checked arguments."""

    cls: type
    options: dict[str, Any]
    decay_vectors: bool
    promises_momentum: bool  # By its name in TensorFlow 1.

    @staticmethod
    def checked(setting: str | dict[str, Any], settings: Settings) -> "_Choice":
        written = {"class": setting} if isinstance(setting, str) else setting
        options = optimizer_options(written)
        cls = _class_named(options.pop("class", None))
        decay_vectors = options.pop("decay_vectors", True)
        decay_vectors = check_value(decay_vectors, bool, "optimizer.decay_vectors")
        if settings.optimizer_epsilon is not None and "epsilon" in parameters(cls):
            options.setdefault("epsilon", settings.optimizer_epsilon)
        if issubclass(cls, Adam):
            options.setdefault("epsilon", 1e-16)  # The default of `optimizer_epsilon` in RETURNN.
        promises_momentum = written["class"].lower().startswith("momentum")
        return _Choice(cls, _checked_options(cls, options), decay_vectors, promises_momentum)

    def refuse_idle_options(self) -> None:
        lacks_momentum = self.cls is SGD and "momentum" not in self.options
        if lacks_momentum and (self.promises_momentum or self.options.get("nesterov")):
            raise ConfigError("optimizer.momentum", "is missing, so this is plain SGD; try 0.9")
        decays = "weight_decay" in self.options or self.make().weight_decay
        if not self.decay_vectors and not decays:
            raise ConfigError("optimizer.decay_vectors", "needs a weight_decay; remove it")

    def make(self, vector: bool = False, hidden: bool = False) -> keras.Optimizer:
        options = dict(self.options)
        if vector and not self.decay_vectors:
            options.update({name: 0.0 for name in _DECAYS if name in parameters(self.cls)})
        if self.cls is Muon:
            options["hidden"] = hidden
        try:
            return self.cls(**options)
        except ValueError as error:
            raise ConfigError("optimizer", str(error)) from None


def _class_named(name: object) -> type:
    lowered = str(name).lower()
    if lowered in _WRAPPERS:
        raise ConfigError("optimizer.class", f"{name!r} only wraps others; {_WRAPPERS[lowered]}")
    if lowered not in OPTIMIZERS:
        raise ConfigError("optimizer.class", unknown("optimizer", name, OPTIMIZERS))
    return OPTIMIZERS[lowered]


def _checked_options(cls: type, options: dict[str, Any]) -> dict[str, Any]:
    checked = {}
    for option in options:
        if option in _REPLACED:
            fix = f"use the setting `{_REPLACED[option]}` instead"
            raise ConfigError(f"optimizer.{option}", fix)
    for option, value in check_options(cls, options, "optimizer", supplied=_SUPPLIED).items():
        checked[option] = check_value(value, _type_of(cls, option), f"optimizer.{option}")
    return checked


def _type_of(cls: type, option: str) -> Any:
    """Keras has no annotations, so an option's name and default give its type."""
    parameter = parameters(cls)[option]
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if option in ("beta_1", "beta_2", "rho"):
        return Rate
    if option in ("epsilon", "momentum"):
        return NonNegative
    if option == "weight_decay":
        return NonNegative | None
    return float | None if parameter.default is None else type(parameter.default)
