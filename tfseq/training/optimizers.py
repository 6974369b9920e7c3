"""Turns the `optimizer` setting into a Keras optimizer. The shortest classes are here too."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError, errors_at, unknown
from tfseq.core.options import NonNegative, Rate, check_options, check_value, parameters
from tfseq.core.rows import copies_of
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import STOCK, Ops
from tfseq.network.node import Node
from tfseq.returnn.defaults import RETURNN_ADAM_EPSILON
from tfseq.returnn.settings import optimizer_options
from tfseq.training.adafactor import Adafactor
from tfseq.training.adam import Adam, LazyAdam
from tfseq.training.muon import Muon

Factory = Callable[[], keras.Optimizer]

_LEAST_FTRL_RATE = 1e-12  # FTRL divides by the rate.
_ADAM_EPSILON = 1e-8  # The value of Adam's paper. Keras has 1e-7.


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
    """Adagrad with one sum per row: frequent rows slow down, and a table's state stays small.

    s = s + mean(g^2)        w = w - rate g / sqrt(1 + s / scale)
    """

    ops: Ops = STOCK  # The train loop gives it the network's.

    def __init__(self, learning_rate: Any = 0.1, scale: float = 16.0) -> None:
        super().__init__(learning_rate)
        if scale <= 0:
            raise ValueError(f"scale must be above 0, got {scale}")
        self.scale = scale

    def build(self, variables: Any) -> None:
        super().build(variables)
        [weight] = variables
        other_axes = [1] * (weight.shape.rank - 1)
        self.sums: Any = self.add_variable([*weight.shape[:1], *other_axes])

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        """A sparse gradient must have each row once."""
        if isinstance(gradient, tf.IndexedSlices):
            ids = gradient.indices
            g = gradient.values
        else:
            ids = None
            g = gradient
        rate = tf.convert_to_tensor(learning_rate)
        self.ops.row_adagrad_step(copies_of(variable)[0], self.sums.value, g, ids, rate, self.scale)


class Ftrl(keras.optimizers.Ftrl):
    """Keras' FTRL for one weight, which goes on from the values that the weight has.

    FTRL computes the weight anew from its sum z. Left alone, it would discard initial and loaded
    weights and their decay, and would shrink all weights with a falling rate. So before each step,
    z is set to what gives the present weight. From zero and at a constant rate, it has that value.
    """

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        rate = tf.maximum(tf.convert_to_tensor(learning_rate), _LEAST_FTRL_RATE)
        # Keras creates the weight's two state variables last: the sum of g^2, and then z.
        squares = self.variables[-2].value
        z = self.variables[-1].value
        curvature = (tf.pow(squares, -self.learning_rate_power) + self.beta) / rate
        curvature += 2 * self.l2_regularization_strength
        l1 = self.l1_regularization_strength
        # Every z within +-l1 gives a weight of zero. Any other weight has exactly one z.
        z_of_nonzero = -curvature * variable - l1 * tf.sign(variable)
        z.assign(tf.where(tf.equal(variable, 0), tf.clip_by_value(z, -l1, l1), z_of_nonzero))
        super().update_step(gradient, variable, rate)


def takes_rows(optimizer: keras.Optimizer, penalized: bool) -> bool:
    """Says whether an update may leave out the rows that have no gradient.

    Args:
        penalized: L2 or gradient noise would give every row a gradient.
    """
    if isinstance(optimizer, LazyAdam):  # Leaving them out is its definition.
        return True
    if penalized or optimizer.weight_decay:
        return False
    is_plain_sgd = isinstance(optimizer, SGD) and not optimizer.momentum
    return is_plain_sgd or isinstance(optimizer, RowAdagrad)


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

# Keras' optimizers that only wrap others, and what to do instead.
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
_SUPPLIED = (*_REPLACED, "name", "hidden")  # A config cannot set these.
_DECAYS = ("weight_decay", "adam_weight_decay")


def optimizer_factory(settings: Settings, node: Node | None = None) -> Factory:
    """Checks the `optimizer` setting, or a layer's own, and returns a function that makes one."""
    if node is None or not node.updater.optimizer:
        return _Choice.checked(settings.optimizer, settings).make
    with errors_at(f"{node.path}.updater_opts"):
        choice = _Choice.checked(node.updater.optimizer, settings)
        choice.make()  # Keras checks some values only here.
    return choice.make


def optimizer_for(settings: Settings, node: Node, vector: bool, hidden: bool) -> keras.Optimizer:
    """Makes the optimizer that trains one weight of `node`.

    Args:
        vector: The weight is a bias or a norm's scale.
        hidden: It is one of `hidden_matrices`.
    """
    if not node.updater.optimizer:
        return _Choice.checked(settings.optimizer, settings).make_for_training(vector, hidden)
    with errors_at(f"{node.path}.updater_opts"):
        choice = _Choice.checked(node.updater.optimizer, settings)
        return choice.make_for_training(vector, hidden)


@dataclasses.dataclass(frozen=True)
class _Choice:
    """A class of optimizer with its checked arguments."""

    cls: type
    options: dict[str, Any]
    decay_vectors: bool  # Whether weight decay also applies to biases and norms' scales.
    promises_momentum: bool  # The config uses TensorFlow 1's name for SGD with momentum.

    @staticmethod
    def checked(setting: str | dict[str, Any], settings: Settings) -> "_Choice":
        written = {"class": setting} if isinstance(setting, str) else setting
        options = optimizer_options(written)
        cls = _class_named(options.pop("class", None))
        decay_vectors = options.pop("decay_vectors", True)
        decay_vectors = check_value(decay_vectors, bool, "optimizer.decay_vectors")
        if settings.optimizer_epsilon == "returnn":
            if issubclass(cls, Adam):
                options.setdefault("epsilon", RETURNN_ADAM_EPSILON)
        elif settings.optimizer_epsilon is not None and "epsilon" in parameters(cls):
            options.setdefault("epsilon", settings.optimizer_epsilon)
        if issubclass(cls, Adam):
            options.setdefault("epsilon", _ADAM_EPSILON)
        promises_momentum = written["class"].lower().startswith("momentum")
        return _Choice(cls, _checked_options(cls, options), decay_vectors, promises_momentum)

    def make_for_training(self, vector: bool, hidden: bool) -> keras.Optimizer:
        # Only training refuses options without an effect, so that a stored run which has one still
        # predicts.
        self._refuse_idle_options()
        return self.make(vector, hidden)

    def _refuse_idle_options(self) -> None:
        """Refuses options that would have no effect."""
        lacks_momentum = self.cls is SGD and "momentum" not in self.options
        if lacks_momentum and (self.promises_momentum or self.options.get("nesterov")):
            raise ConfigError("optimizer.momentum", "is missing, so this is plain SGD; try 0.9")
        decays = "weight_decay" in self.options or self.make().weight_decay
        if not self.decay_vectors and not decays:
            raise ConfigError("optimizer.decay_vectors", "needs a weight_decay; remove it")

    def make(self, vector: bool = False, hidden: bool = False) -> keras.Optimizer:
        options = dict(self.options)
        if vector and not self.decay_vectors:
            for name in _DECAYS:
                if name in parameters(self.cls):
                    options[name] = 0.0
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
    for option in options:
        if option in _REPLACED:
            fix = f"use the setting `{_REPLACED[option]}` instead"
            raise ConfigError(f"optimizer.{option}", fix)
    checked = {}
    for option, value in check_options(cls, options, "optimizer", supplied=_SUPPLIED).items():
        checked[option] = check_value(value, _type_of(cls, option), f"optimizer.{option}")
    return checked


def _type_of(cls: type, option: str) -> Any:
    """Returns an option's type. Keras' classes have no annotations, so name and default tell."""
    parameter = parameters(cls)[option]
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    if option in ("beta_1", "beta_2", "rho"):
        return Rate
    if option in ("epsilon", "momentum"):
        return NonNegative
    if option == "weight_decay":
        return NonNegative | None
    if parameter.default is None:
        return float | None
    return type(parameter.default)
