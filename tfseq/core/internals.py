"""Wraps every private name of TensorFlow and Keras that tfseq uses.

A new release of either may change these, and this is then the only file to mend.
"""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import keras
import tensorflow as tf
from keras.src.backend.common import AutocastScope
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks
from tensorflow.python.framework.ops import _gradient_registry

from tfseq.core.structs import Tensor

XLA_ATTRIBUTE = "_XlaMustCompile"  # If this is true, XLA compiles the op or function.
GRADIENT_ATTRIBUTE = "_gradient_op_type"  # This attribute names an op's custom gradient.
ROOT_TRACE = {"_r": 1}  # Makes the profiler count a trace as a step.


class OwnWeightDecay:
    """A mixin that turns Keras' weight decay off, for an optimizer that decays in `update_step`.

    Keras would decay every row of a table, even if the update touches only a few.
    """

    def decays(self: Any, variable: keras.Variable) -> bool:
        """Says whether weight decay is on, and `variable` is not excluded from it."""
        return bool(self.weight_decay) and self._use_weight_decay(variable)

    def _apply_weight_decay(self, variables: Any) -> None:
        """Does nothing, in place of Keras' method."""


class HashTable(tf.lookup.StaticHashTable):
    """A table that is freed with its last user. TensorFlow keeps a named one until it exits.

    In an export it does have a name, since each request to a server must find the same table.
    """

    def _create_resource(self) -> Tensor:
        if not tf.executing_eagerly():
            return super()._create_resource()
        return tf.raw_ops.AnonymousHashTable(key_dtype=self.key_dtype, value_dtype=self.value_dtype)


class LeanFunction(tf.__internal__.function.Function):
    """A `tf.function` that runs under `lean_optimization`."""

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        with lean_optimization():
            return super().__call__(*arguments, **keywords)


@contextlib.contextmanager
def lean_optimization() -> Iterator[None]:
    """Gives the graphs that this thread runs in the block only one pass of the graph optimizer.

    That pass drops idle ops. On the CPU the others double the time of a first call, and gain
    nothing. The process' own options stay as they are, and so does a graph that is being traced.
    """
    if not tf.executing_eagerly() or tf.config.get_visible_devices("GPU"):
        yield
        return
    eager = context.context()
    before = eager.function_call_options
    config = _lean_config(before.config_proto_serialized)
    eager.function_call_options = context.FunctionCallOptions(before.executor_type, config)
    try:
        yield
    finally:
        eager.function_call_options = before


@functools.cache
def _lean_config(serialized: bytes) -> Any:
    config = tf.compat.v1.ConfigProto.FromString(serialized)
    rewrites = config.graph_options.rewrite_options
    rewrites.optimizers[:] = ["dependency"]
    rewrites.meta_optimizer_iterations = rewrites.ONE
    return config


def adam_moments(optimizer: Any, variable: Any) -> tuple[tf.Variable, tf.Variable]:
    """Returns the first and the second moment that Keras' Adam keeps for `variable`."""
    index = optimizer._get_variable_index(variable)
    return optimizer._momentums[index].value, optimizer._velocities[index].value


def own_copy(weight: keras.Variable) -> tf.Variable:
    """Returns this replica's variable. Reading rows of a mirrored one would copy all of it."""
    variable = weight.value
    is_mirrored = hasattr(variable, "_get")
    return variable._get() if is_mirrored else variable


def keras_mask(x: Tensor) -> Tensor | None:
    """Returns the mask that an earlier Keras layer has attached to x, if any."""
    return getattr(x, "_keras_mask", None)


def set_keras_mask(x: Tensor, mask: Tensor) -> None:
    """Attaches a mask to x, for later Keras layers, losses and metrics."""
    x._keras_mask = mask


def hide_state_from_summary(layer: keras.layers.Layer) -> None:
    """Makes `Model.summary` show the shape of the layer's output, without those of its state."""
    for call in layer._inbound_nodes:
        call.outputs = call.outputs[:1]


def autocast(layer: keras.layers.Layer) -> Any:
    """Returns the context in which, as in a Keras call, weights read as the layer's type."""
    return AutocastScope(layer.compute_dtype)


def leaves_with_paths(nest: Any) -> list[tuple[tuple[Any, ...], Any]]:
    """Returns each leaf with the keys that lead to it. Keras 3.6 has no `flatten_with_path`."""
    paths = tf.__internal__.nest.yield_flat_paths(nest)
    return list(zip(paths, tf.nest.flatten(nest), strict=True))


def call_flat(graph: Any, tensors: list[Tensor]) -> Any:
    """Calls a concrete function with its flattened arguments, and checks only their dtypes."""
    return graph._call_flat(tensors, graph.captured_inputs)


def under_xla() -> bool:
    """Says whether the function that is being traced will be compiled by XLA."""
    return tf.__internal__.get_enclosing_xla_context() is not None


def copy_op(op: tf.Operation, inputs: list[Tensor]) -> list[Tensor]:
    """Adds a copy of another graph's op to the current one, where gradient tapes record it."""
    attributes = {name: x for name, x in op.node_def.attr.items() if not name.startswith("_")}
    types = [output.dtype for output in op.outputs]
    copy = tf.compat.v1.get_default_graph().create_op(op.type, inputs, types, attrs=attributes)
    for output, original in zip(copy.outputs, op.outputs, strict=True):
        output.set_shape(original.shape)
    if inputs:
        names_and_values = [x for name in attributes for x in (name, copy.get_attr(name))]
        tf.__internal__.record_gradient(op.type, copy.inputs, tuple(names_and_values), copy.outputs)
    return copy.outputs


@contextlib.contextmanager
def rewriting_ops(rewrite: Callable[[tf.Operation], Tensor | None]) -> Iterator[None]:
    """Shows `rewrite` each op with one output that this thread traces during the block.

    If it returns a tensor, the op's caller gets that instead. It does not see its own ops.
    """

    def callback(
        op_type: str, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None
    ) -> list[Tensor] | None:
        if graph is None or len(outputs) != 1:  # An eager op has no graph.
            return None
        replacement = rewrite(outputs[0].op)
        return None if replacement is None else [replacement]

    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def nested_layers(layer: keras.layers.Layer) -> list[keras.layers.Layer]:
    """Returns the layer, and all layers within it."""
    return layer._flatten_layers()


def is_silu(op: tf.Operation) -> bool:
    """Says whether the op ends `tf.nn.silu`, whose custom gradient is only the ordinary one."""
    if op.type != "IdentityN" or GRADIENT_ATTRIBUTE not in op.node_def.attr:
        return False
    function = _gradient_registry.lookup(op.get_attr(GRADIENT_ATTRIBUTE).decode())
    for name in ("tape_grad_fn", "grad_fn"):  # TensorFlow wraps the gradient twice.
        if not inspect.isfunction(function):
            return False
        function = inspect.getclosurevars(function).nonlocals.get(name)
    is_tensorflows = getattr(function, "__module__", None) == tf.nn.silu.__module__
    return is_tensorflows and "swish" in function.__qualname__


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Acts as `tf.custom_gradient`, but lets a graph that uses it be freed.

    TensorFlow keeps each traced gradient in a global registry, and with it the whole graph. So a
    process that trains many models would keep the graphs of all.
    """
    decorated = tf.custom_gradient(function)

    def call(*inputs: Any) -> Any:
        outputs = decorated(*inputs)
        if not tf.executing_eagerly():
            _hand_gradient_to_graph(tf.nest.flatten(outputs)[0].op)
        return outputs

    return call


def _hand_gradient_to_graph(op: tf.Operation) -> None:
    """Makes the graph of `op` own its gradient, and leaves the registry a weak reference."""
    graph = op.graph
    while getattr(graph, "is_control_flow_graph", False):  # A branch may be dropped and rebuilt.
        graph = graph.outer_graph
    entries = _gradient_registry._registry
    name = op.get_attr(GRADIENT_ATTRIBUTE).decode()
    gradient = entries[name]["type"]  # The registry keeps the function itself under "type".
    graph.tfseq_gradients = [*getattr(graph, "tfseq_gradients", ()), gradient]
    entries[name]["type"] = weakref.proxy(gradient)
    weakref.finalize(gradient, entries.pop, name)
