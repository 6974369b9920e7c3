"""Repeats outside a loop those ops of its traced step that read neither its state nor its inputs.

They read and thin weights, for example, or draw masks. TensorFlow differentiates them as usual.
"""

from collections.abc import Callable, Container, Iterable
from typing import Any

import tensorflow as tf

from tfseq.core.internals import GRADIENT_ATTRIBUTE, copy_op
from tfseq.core.structs import Tensor
from tfseq.kernels.traced.program import Unsupported

# These read only the shape of their input, which is the same at every step.
SHAPE_OPS: dict[str, Callable[[Tensor, tf.DType], Tensor]] = {
    "Shape": tf.cast,
    "ZerosLike": tf.zeros,
    "OnesLike": tf.ones,
}


class Replay:
    """Copies ops from a step's graph into the current one.

    Args:
        graph: The step's graph.
        rows: B, the one size that its shapes leave open.
        varying: Its ops that depend on the state or the inputs.
    """

    def __init__(self, graph: Any, rows: Tensor, varying: Container[tf.Operation]) -> None:
        self._graph = graph
        self._rows = rows
        self._varying = varying
        self._copies = {inner.ref(): outer for outer, inner in graph.captures}

    def at_step(self, placeholder: Tensor, t: Tensor) -> "Replay":
        """Returns a Replay for the body of another loop, in which `placeholder` is t."""
        replay = Replay(self._graph, self._rows, self._varying)
        replay._copies = self._copies | {placeholder.ref(): t}
        return replay

    def __call__(self, tensor: Tensor) -> Tensor:
        """Returns the copy of a tensor, and makes those that it needs."""
        for op in ops_behind([tensor], self._missing_inputs):
            if op.outputs[0].ref() in self._copies:
                continue
            for output, copy in zip(op.outputs, self._copy(op), strict=True):
                self._copies[output.ref()] = copy
        return self._copies[tensor.ref()]

    def _missing_inputs(self, tensor: Tensor) -> list[Tensor]:
        if tensor.ref() in self._copies:
            return []
        return [x for x in tensor.op.inputs if x.op not in self._varying]

    def _copy(self, op: tf.Operation) -> list[Tensor]:
        if op.type in SHAPE_OPS and op.inputs[0].op in self._varying:
            shape = [self._rows if size is None else size for size in op.inputs[0].shape]
            return [SHAPE_OPS[op.type](tf.stack(shape), op.outputs[0].dtype)]
        inputs = [self._copies[x.ref()] for x in op.inputs]
        if op.type == "ReadVariableOp":
            return [self._read(inputs[0])]
        attributes = op.node_def.attr
        if GRADIENT_ATTRIBUTE in attributes:
            raise Unsupported("a custom gradient")
        if any(attribute.type in ("func", "list(func)") for attribute in op.op_def.attr):
            raise Unsupported(f"the op {op.type}")
        return copy_op(op, inputs)

    def _read(self, handle: Tensor) -> Tensor:
        """Reads through the variable itself, since only then does a gradient tape watch it."""
        for variable in self._graph.variables:
            if variable.handle is handle:
                return variable.value()
        raise Unsupported("a variable on another device")


def ops_behind(
    tensors: Iterable[Tensor], inputs_of: Callable[[Tensor], Iterable[Tensor]]
) -> list[tf.Operation]:
    """Returns the ops of `tensors` and of all that they are made from, each after its inputs."""
    ordered: dict[tf.Operation, None] = {}
    pending = list(tensors)
    while pending:
        tensor = pending[-1]
        missing = [x for x in inputs_of(tensor) if x.op not in ordered]
        if missing:
            pending.extend(reversed(missing))
        else:
            ordered[pending.pop().op] = None
    return list(ordered)
