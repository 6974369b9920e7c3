"""Runs a program in TensorFlow's ops, on any device, with or without XLA."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels import compiled
from tfseq.kernels.portable import scan_steps
from tfseq.kernels.stock import STOCK, Ops
from tfseq.kernels.traced.program import Program, Tensors, Value

# The operations that need only their operands, whose last axis has the columns.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "add": tf.add,
    "sub": tf.subtract,
    "mul": tf.multiply,
    "div": tf.divide,
    "greater": lambda x, y: tf.cast(x > y, tf.float32),
    "greater_equal": lambda x, y: tf.cast(x >= y, tf.float32),
    "select": lambda condition, x, y: tf.where(condition > 0, x, y),
    "sigmoid": tf.sigmoid,
    "tanh": tf.tanh,
    "exp": tf.exp,
    "log": tf.math.log,
    "sqrt": tf.sqrt,
    "softplus": tf.nn.softplus,
    "erf": tf.math.erf,
    "sigmoid_gradient": lambda y, error: tf.raw_ops.SigmoidGrad(y=y, dy=error),
    "tanh_gradient": lambda y, error: tf.raw_ops.TanhGrad(y=y, dy=error),
    "sum": lambda x: tf.reduce_sum(x, -1, keepdims=True),
    "max": lambda x: tf.reduce_max(x, -1, keepdims=True),
    "stop_gradient": tf.stop_gradient,
}


class PortableRunner:
    """A Runner with a while loop over all steps, or only over the first `steps`."""

    def __init__(self, steps: Tensor | None = None) -> None:
        self._steps = steps

    def run(
        self, program: Program, given: Tensors, state: list[Tensor], mask: Tensor, reverse: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        def step(t: Tensor, state: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            tensors = dict(zip(program.state, state, strict=True))
            for value in program.values(given):
                if value in given:
                    has_steps = value.kind != "table" and given[value].shape.rank == 3
                    tensors[value] = given[value][t] if has_steps else given[value]
                elif value.kind != "state":
                    operands = [tensors[operand] for operand in value.operands]
                    tensors[value] = compute(value, operands, tf.shape(mask)[1])
            return [tensors[x] for x in program.next_state], [tensors[x] for x in program.results]

        return scan_steps(step, state, mask, self._steps, reverse)


class CompiledRunner:
    """A Runner that pads its inputs to a few sizes, and runs a PortableRunner under XLA."""

    def run(
        self, program: Program, given: Tensors, state: list[Tensor], mask: Tensor, reverse: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        def loop(steps: Tensor, tensors: list[Tensor], state: list[Tensor], mask: Tensor) -> Any:
            padded = dict(zip(given, tensors, strict=True))
            return PortableRunner(steps).run(program, padded, state, mask, reverse)

        padded_mask = compiled.pad_steps(mask)
        arguments = [
            tf.shape(mask)[0],
            _padded(program, given),
            [compiled.pad_rows(x) for x in state],
            padded_mask,
        ]
        function = tf.function(loop, jit_compile=True, autograph=False)
        last, results = compiled.counted_call(function, arguments, padded_mask)
        return (
            [compiled.cut_rows(x, mask) for x in last],
            [compiled.cut_steps(x, mask) for x in results],
        )


def _padded(program: Program, given: Tensors) -> list[Tensor]:
    attended = set()  # The tables [B, S, ...].
    for value in program.values(given):
        if value not in given and value.kind in ("attention", "attention_gradient"):
            keys, values, _, key_mask = value.operands[-4:]
            attended |= {keys, values, key_mask}
    padded = []
    for value, x in given.items():
        if value in attended:
            padded.append(compiled.pad_rows_and_steps(x))
        elif value.kind == "table":
            padded.append(x)
        elif x.shape.rank == 3:
            padded.append(compiled.pad_steps(x))
        else:
            padded.append(compiled.pad_rows(x))
    return padded


def compute(value: Value, operands: list[Tensor], rows: Tensor) -> Tensor:
    """Returns a value of one step, from the tensors of its operands."""
    if value.kind in FUNCTIONS:
        return FUNCTIONS[value.kind](*operands)
    if value.kind == "number":
        return tf.constant(value.number, tf.float32)
    x = operands[0]
    if value.kind == "clip_error":
        return x
    if value.kind == "spread":
        return tf.broadcast_to(x, [rows, value.width])
    if value.kind == "slice":
        first = int(value.number)
        return x[..., first : first + value.width]
    if value.kind == "concat":
        return tf.concat(operands, 1)
    if value.kind == "attention":
        return _attend_once(x, operands[1:])
    if value.kind == "attention_gradient":
        with tf.GradientTape() as tape:
            tape.watch(x)
            attended = _attend_once(x, operands[2:])
        return tf.ensure_shape(tape.gradient(attended, x, operands[1]), x.shape)
    return tf.matmul(x, operands[1], transpose_b=value.kind == "transposed_product")


def attend(ops: Ops, queries: Tensor, tables: list[Tensor]) -> Tensor:
    """Maps queries [B, T, A] to [B, T, F]. The tables are keys, values, a vector and a mask.

    This is `Ops.additive_attention`. With a scalar in place of its vector, it is dot attention.
    """
    keys, values, vector, mask = tables
    if vector.shape.rank == 0:
        y, _ = ops.weighted_sum(tf.matmul(queries, keys, transpose_b=True), values, mask > 0)
    else:
        y, _ = ops.additive_attention(queries, keys, values, vector, mask > 0)
    return y


def _attend_once(query: Tensor, tables: list[Tensor]) -> Tensor:
    y = attend(STOCK, tf.expand_dims(query, 1), tables)
    return tf.reshape(y, [-1, y.shape[-1]])
