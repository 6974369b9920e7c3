"""Every private name of TensorFlow and Keras that tfseq uses."""

from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import AutocastScope

from tfseq.core.structs import Tensor

XLA_ATTRIBUTE = "_XlaMustCompile"
GRADIENT_ATTRIBUTE = "_gradient_op_type"
ROOT_TRACE = {"_r": 1}  # Makes the profiler count a trace as a step.


class OwnWeightDecay:
    """For an optimizer whose `update_step` decays the weights. Keras would decay every row."""

    def decays(self: Any, variable: keras.Variable) -> bool:
        return bool(self.weight_decay) and self._use_weight_decay(variable)

    def _apply_weight_decay(self, variables: Any) -> None:
        pass


def adam_moments(optimizer: Any, variable: Any) -> tuple[tf.Variable, tf.Variable]:
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index].value, optimizer._velocities[index].value


def own_copy(weight: keras.Variable) -> tf.Variable:
    """Returns this replica's variable. Reading rows of a mirrored one would copy all of it."""
    return weight.value._get() if hasattr(weight.value, "_get") else weight.value


def keras_mask(x: Tensor) -> Tensor | None:
    return getattr(x, "_keras_mask", None)


def autocast(layer: keras.layers.Layer) -> Any:
    """Returns the context in which, as in a Keras call, weights read as the layer's type."""
    return AutocastScope(layer.compute_dtype)


def leaves_with_paths(nest: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Keras 3.6 lacks `tree.flatten_with_path`."""
    return list(
        zip(tf.__internal__.nest.yield_flat_paths(nest), tf.nest.flatten(nest), strict=True)
    )


def under_xla() -> bool:
    return tf.__internal__.get_enclosing_xla_context() is not None
