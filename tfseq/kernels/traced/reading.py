"""Traces a step function, and restates its graph as a Program.

An op of that graph is *varying* if it depends on the state or the inputs, and then becomes part of
the program. Any other op is replayed outside the loop: once, or for each step if it is *timed*,
which means that it depends on the step's number or draws random numbers.
"""

from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.internals import is_silu
from tfseq.core.structs import Nest, Tensor
from tfseq.kernels.recurrence import Loop
from tfseq.kernels.traced import layouts
from tfseq.kernels.traced.elementwise import elementwise, is_elementwise
from tfseq.kernels.traced.layouts import width_of
from tfseq.kernels.traced.notes import note_of, taking_notes
from tfseq.kernels.traced.program import (
    Program,
    Unsupported,
    Value,
    add_all,
    apply,
    columns,
    concat,
    number,
    row_sum,
    spread,
)
from tfseq.kernels.traced.replay import SHAPE_OPS, Replay, ops_behind

_RANDOM_OPS = ("RandomUniform", "RandomStandardNormal", "TruncatedNormal")
_RESHAPING_OPS = ("Identity", "EnsureShape", "Reshape", "ExpandDims", "Squeeze")
_PRODUCT_OPS = ("MatMul", "BatchMatMulV2", "Einsum")


class Trace(NamedTuple):
    """A step's graph, with its arguments and what it returned."""

    graph: Any
    t: Tensor
    state: Nest
    inputs: Nest
    next_state: Nest
    results: Nest


def trace(loop: Loop) -> Trace:
    calls = []

    def recorded(*arguments: Any) -> None:
        with taking_notes():
            returned = loop.step(*arguments)
        # The step may return a tensor from outside, which an op of its own graph then stands for.
        calls.append((*arguments, *tf.nest.map_structure(tf.identity, returned)))

    state = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), loop.state)
    inputs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape[1:], x.dtype), loop.inputs)
    function = tf.function(recorded, autograph=False)
    graph = function.get_concrete_function(tf.TensorSpec([], tf.int32), state, inputs).graph
    return Trace(graph, *calls[-1])


def read(traced: Trace, loop: Loop) -> tuple[Program, dict[Value, Tensor]]:
    """Returns the program of a trace, and the tensors of its leaves other than the state."""
    return _Reader(traced, loop.mask).read(loop.inputs)


class _Reader:
    def __init__(self, traced: Trace, mask: Tensor) -> None:
        self._trace = traced
        self._num_steps = tf.shape(mask)[0]
        self._rows = tf.shape(mask)[1]
        self._varying = {x.op for x in tf.nest.flatten((traced.state, traced.inputs))}
        self._timed = {traced.t.op}
        for op in traced.graph.get_operations():
            self._classify(op)
        self._replay = Replay(traced.graph, self._rows, self._varying)
        self._values: dict[Any, Value] = {}  # By the `ref` of each varying tensor.
        self._given: dict[Value, Tensor] = {}
        self._timed_leaves: dict[Value, tuple[Tensor, bool]] = {}  # The arguments of `_as_rows`.

    def _classify(self, op: tf.Operation) -> None:
        if op.op_def.is_stateful and op.type not in (*_RANDOM_OPS, "ReadVariableOp"):
            raise Unsupported(f"the op {op.type}")
        sources = {x.op for x in op.inputs}
        if sources & self._varying:
            if op.type not in SHAPE_OPS:
                self._varying.add(op)
        elif sources & self._timed or op.type in _RANDOM_OPS:
            self._timed.add(op)

    def read(self, inputs: Nest) -> tuple[Program, dict[Value, Tensor]]:
        traced = self._trace
        tf.nest.assert_same_structure(traced.state, traced.next_state)
        state = []
        for placeholder in tf.nest.flatten(traced.state):
            state.append(Value("state", _width_of_matrix(placeholder)))
            self._values[placeholder.ref()] = state[-1]
        for placeholder, x in zip(*map(tf.nest.flatten, (traced.inputs, inputs)), strict=True):
            shape = [self._num_steps, self._rows, width_of(placeholder)]
            all_steps = tf.reshape(tf.cast(x, tf.float32), shape)
            self._values[placeholder.ref()] = self._leaf("given", shape[2], all_steps)

        ends = tf.nest.flatten((traced.next_state, traced.results))
        for op in ops_behind(ends, _sources):
            if op in self._varying and op.outputs[0].ref() not in self._values:
                self._read_op(op)
        values = [self._whole(x, _width_of_matrix(x)) for x in ends]
        self._replay_timed_leaves()
        return Program(state, values[: len(state)], values[len(state) :]), self._given

    def _read_op(self, op: tf.Operation) -> None:
        for output, value in zip(op.outputs, self._results(op), strict=False):
            if value.width != width_of(output):
                raise Unsupported(f"the op {op.type} to the shape {output.shape}")
            self._values[output.ref()] = value

    def _results(self, op: tf.Operation) -> list[Value]:
        """Returns the values of a varying op's outputs."""
        result = op.outputs[0]
        note = note_of(result)
        if note:
            readers: dict[str, Any] = {
                "affine": self._affine,
                "attention": self._attention,
                "clip_error": self._clip_error,
            }
            return [readers[note.kind](*note.arguments)]
        if op.type in ("Split", "SplitV"):
            return self._split(op)
        if op.type == "Select" and op.inputs[0].shape.rank == 1:  # It picks whole rows.
            condition = self._rows_of(op.inputs[0], 1, is_column=True)
            return [apply("select", condition, *(self._operand(x, result) for x in op.inputs[1:]))]
        if is_elementwise(op):
            return [elementwise(op, [self._operand(x, result) for x in op.inputs])]
        if op.type in _RESHAPING_OPS or (op.type == "Cast" and op.inputs[0].dtype == tf.bool):
            return [self._value(op.inputs[0])]
        if is_silu(op):
            return [self._value(op.inputs[0])]
        if op.type in _PRODUCT_OPS:
            transpose = layouts.transposes_matrix(op)
            return [self._affine(op.inputs[0], op.inputs[-1], None, transpose)]
        if op.type == "StridedSlice":
            x = self._value(op.inputs[0])
            return [columns(x, layouts.first_column(op), width_of(result))]
        if op.type == "ConcatV2":
            *parts, axis = op.inputs
            layouts.check_last_axis(op, result, axis)
            return [concat([self._whole(part, width_of(part)) for part in parts])]
        if op.type in ("Sum", "Mean"):
            return [self._reduce(op)]
        if op.type == "Softmax" and result.shape.rank > 1:
            return [_softmax(self._value(op.inputs[0]))]
        raise Unsupported("a custom gradient" if op.type == "IdentityN" else f"the op {op.type}")

    def _split(self, op: tf.Operation) -> list[Value]:
        if op.type == "Split":
            axis, x = op.inputs
        else:
            x, _, axis = op.inputs
        layouts.check_last_axis(op, x, axis)
        parts = []
        first = 0
        for output in op.outputs:
            parts.append(columns(self._value(x), first, width_of(output)))
            first += width_of(output)
        return parts

    def _reduce(self, op: tf.Operation) -> Value:
        x, axis = op.inputs
        layouts.check_last_axis(op, x, axis)
        total = row_sum(self._value(x))
        return apply("div", total, width_of(x)) if op.type == "Mean" else total

    def _affine(self, x: Tensor, matrix: Tensor, bias: Tensor | None, transpose: bool) -> Value:
        table = self._fixed(matrix)
        if x.shape.rank < 2 or table.shape.rank != 2 or not table.shape.is_fully_defined():
            raise Unsupported(f"a product of the shapes {x.shape} and {table.shape}")
        if transpose:
            table = tf.transpose(table)
        width = table.shape[1]
        operand = self._value(x)
        parts: tuple[Value, ...] = (operand,)
        if operand.kind == "concat" and not all(part.needs_state for part in operand.operands):
            parts = operand.operands  # Of [x | h] W, the share of x can then precede the loop.
        blocks = [table]
        if len(parts) > 1:
            blocks = tf.split(table, [part.width for part in parts])
        terms = []
        for part, block in zip(parts, blocks, strict=True):
            terms.append(Value("product", width, [part, self._leaf("table", width, block)]))
        if bias is not None:
            terms.append(self._rows_of(bias, width, is_column=False))
        return add_all(terms)

    def _attention(self, query: Tensor, *others: Tensor) -> Value:
        _, values, _, _ = others
        tables = [self._leaf("table", 0, tf.cast(self._fixed(x), tf.float32)) for x in others]
        return Value("attention", values.shape[-1], [self._value(query), *tables])

    def _clip_error(self, x: Tensor, threshold: float, real: Tensor | None, tally: Tensor) -> Value:
        is_real = number(1) if real is None else self._rows_of(real, 1, is_column=False)
        counts = self._rows_of(tally, 2, is_column=False)
        return Value("clip_error", width_of(x), [self._value(x), is_real, counts], threshold)

    # Operands.

    def _value(self, x: Tensor) -> Value:
        if x.ref() not in self._values:
            raise Unsupported(f"a result of the op {x.op.type} in this place")
        return self._values[x.ref()]

    def _operand(self, x: Tensor, result: Tensor) -> Value:
        """Returns an input of an element-wise op, which TensorFlow broadcasts to `result`."""
        is_column = result.shape.rank == 1
        if x.op in self._varying and x.shape.rank == 1 and not is_column:
            raise Unsupported("a broadcast across rows")
        is_narrow = x.shape.rank == 0 or x.shape[-1] == 1
        return self._rows_of(x, 1 if is_narrow else width_of(result), is_column)

    def _whole(self, x: Tensor, width: int) -> Value:
        return spread(self._rows_of(x, width, is_column=False), width)

    def _rows_of(self, x: Tensor, width: int, is_column: bool) -> Value:
        """Returns the value of any tensor. With `is_column`, a vector has one entry per row."""
        if x.op in self._varying:
            return self._value(x)
        if x.shape.rank is None:
            raise Unsupported("a tensor of unknown shape")
        if x.shape.rank == 0 and x.op.type == "Const":
            return number(float(tf.get_static_value(x)))
        if x.op in self._timed:
            leaf = Value("given", width)
            self._timed_leaves[leaf] = (x, is_column)
            return leaf
        return self._leaf("given", width, self._as_rows(self._replay(x), width, is_column))

    def _fixed(self, x: Tensor) -> Tensor:
        """Returns, outside the loop, a tensor that must be the same at every step."""
        if x.op in self._varying or x.op in self._timed:
            raise Unsupported("a matrix that changes from step to step")
        return self._replay(x)

    def _leaf(self, kind: str, width: int, tensor: Tensor) -> Value:
        leaf = Value(kind, width)
        self._given[leaf] = tensor
        return leaf

    def _as_rows(self, x: Tensor, width: int, is_column: bool) -> Tensor:
        """Broadcasts x to float32 [B, width]."""
        own_width = 1 if is_column or x.shape.rank == 0 else tf.shape(x)[-1]
        matrix = tf.reshape(tf.cast(x, tf.float32), [-1, own_width])
        return tf.ensure_shape(tf.broadcast_to(matrix, [self._rows, width]), [None, width])

    def _replay_timed_leaves(self) -> None:
        """Computes them in one loop, so that two which come from one random draw still share it."""
        if not self._timed_leaves:
            return

        def at(t: Tensor) -> list[Tensor]:
            replay = self._replay.at_step(self._trace.t, t)
            leaves = self._timed_leaves.items()
            return [self._as_rows(replay(x), leaf.width, column) for leaf, (x, column) in leaves]

        specs = [tf.TensorSpec([None, leaf.width]) for leaf in self._timed_leaves]
        all_steps = tf.map_fn(at, tf.range(self._num_steps), fn_output_signature=specs)
        self._given.update(zip(self._timed_leaves, all_steps, strict=True))


def _sources(tensor: Tensor) -> list[Tensor]:
    """Returns what a tensor is made from, which for one with a Note are that call's arguments."""
    note = note_of(tensor)
    if note is None:
        return list(tensor.op.inputs)
    return [x for x in note.arguments if tf.is_tensor(x)]


def _width_of_matrix(x: Tensor) -> int:
    if x.shape.rank != 2 or x.dtype != tf.float32:
        raise Unsupported(f"a state or output of type {x.dtype.name} and shape {x.shape}")
    return width_of(x)


def _softmax(x: Value) -> Value:
    highest = Value("max", 1, [apply("stop_gradient", x)])
    powers = apply("exp", apply("sub", x, highest))
    return apply("div", powers, row_sum(powers))
