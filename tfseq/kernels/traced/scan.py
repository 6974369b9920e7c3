"""Runs a step function over time as a program, with the derived program as its gradient."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.core.internals import custom_gradient
from tfseq.core.structs import Nest, Tensor
from tfseq.kernels.recurrence import Loop
from tfseq.kernels.stock import Ops
from tfseq.kernels.traced import portable, reading
from tfseq.kernels.traced.derivatives import Derivative, derive
from tfseq.kernels.traced.program import IDENTITIES, Program, Runner, Tensors, Value, reachable

MatrixGradient = Callable[[Tensor, Tensor, Tensor], Tensor]  # As in a TimeLoop.

_COSTLESS = ("number", "slice", *IDENTITIES)  # A backward pass forms these again from their source.
_EARLY = ("product", "number", "slice", *portable.FUNCTIONS)  # These can run on all steps at once.


class Scanner:
    """Runs loops in `runner`, and the work around them in `ops` and `matrix_gradient`."""

    def __init__(self, runner: Runner, ops: Ops, matrix_gradient: MatrixGradient) -> None:
        self._runner = runner
        self._ops = ops
        self._matrix_gradient = matrix_gradient

    def scan(self, loop: Loop) -> tuple[Nest, Nest]:
        """Is `Ops.scan`, but raises Unsupported for a step that it cannot take."""
        traced = reading.trace(loop)
        program, leaves = reading.read(traced, loop)
        given = _needed(program, leaves | self._early_products(program, leaves))
        state = tf.nest.flatten(loop.state)
        last, results = self._differentiable(program, given, state, loop.mask, loop.training)
        pack = tf.nest.pack_sequence_as
        return pack(loop.state, last), pack(traced.results, results)

    def _early_products(self, program: Program, leaves: Tensors) -> dict[Value, Tensor]:
        """Forms the products that need no state, for all steps at once.

        Other such work stays in the loop, where its operands are in the cache.
        """
        early = set(leaves)
        products = []
        for value in program.values(leaves):
            if value.kind in _EARLY and early.issuperset(value.operands):
                early.add(value)
                if value.kind == "product":
                    products.append(value)
        tensors = dict(leaves)
        for value in reachable(products, leaves):
            operands = [tensors[operand] for operand in value.operands]
            if value.kind == "product":
                tensors[value] = self._ops.affine(operands[0], operands[1], None)
            elif value not in leaves:
                tensors[value] = portable.compute(value, operands, rows=None)
        return {value: tensors[value] for value in products}

    def _differentiable(
        self, program: Program, given: Tensors, state: list[Tensor], mask: Tensor, training: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Outside training nothing is saved for a backward pass, which then repeats the forward."""
        derivative = derive(program, given)
        saved = _saved_values(program, derivative, given)
        saving = program._replace(results=[*program.results, *saved])
        num_parts = len(state)
        num_results = len(program.results)

        @custom_gradient
        def run(*arguments: Tensor) -> Any:
            # stop_gradient makes copies: the gradient of a `tf.cond` branch can read only tensors
            # that were made in that branch.
            copies = [tf.stop_gradient(x) for x in arguments]
            first = copies[:num_parts]
            local = dict(zip(given, copies[num_parts:], strict=True))
            forward = saving if training else program
            last, results = self._runner.run(forward, local, first, mask, reverse=False)

            def gradient(*errors: Tensor) -> list[Tensor | None]:
                recorded = results
                if not training:
                    _, recorded = self._runner.run(saving, local, first, mask, reverse=False)
                known = local | dict(zip(saved, recorded[num_results:], strict=True))
                dense = [tf.convert_to_tensor(error) for error in errors]
                for error, output in zip(dense, [*last, *results], strict=False):
                    error.set_shape(output.shape)
                known.update(zip(derivative.result_errors, dense[num_parts:], strict=True))
                d_state, gradients = self._backward(derivative, known, dense[:num_parts], mask)
                return [*d_state, *map(gradients.get, given)]

            return [*last, *results[:num_results]], gradient

        outputs = run(*state, *given.values())
        return outputs[:num_parts], outputs[num_parts:]

    def _backward(
        self, derivative: Derivative, known: Tensors, d_last: list[Tensor], mask: Tensor
    ) -> tuple[list[Tensor], dict[Value, Tensor]]:
        """Returns the gradients of the first state, and those of the given values."""
        program = derivative.program
        at_end = [*d_last, *(tf.zeros_like(known[value]) for value in derivative.summed)]
        given = _needed(program, known)
        at_start, errors = self._runner.run(program, given, at_end, mask, reverse=True)
        all_rows = tf.ones_like(mask, tf.bool)  # A step may have errors at padding too.
        gradients = dict(zip(derivative.summed, at_start[len(d_last) :], strict=True))
        for value, error in zip([*derivative.inputs, *derivative.readers], errors, strict=True):
            if value in derivative.inputs:
                gradients[value] = error
            elif value.kind == "attention":
                gradients |= self._attention_gradients(value, known, error)
            else:
                x, matrix = value.operands
                gradients[matrix] = self._matrix_gradient(known[x], error, all_rows)
        return at_start[: len(d_last)], gradients

    def _attention_gradients(
        self, attention: Value, known: Tensors, error: Tensor
    ) -> dict[Value, Tensor]:
        """Returns the gradients of its tables, as those of one attention for all steps."""
        query, *tables = attention.operands
        tensors = [known[table] for table in tables]
        queries = _batch_major(_all_steps(known[query], error))
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            y = portable.attend(self._ops, queries, tensors)
        return dict(zip(tables, tape.gradient(y, tensors, _batch_major(error)), strict=True))


def _needed(program: Program, tensors: Tensors) -> dict[Value, Tensor]:
    return {value: tensors[value] for value in program.values(tensors) if value in tensors}


def _saved_values(program: Program, derivative: Derivative, given: Tensors) -> list[Value]:
    """Returns the values of which the forward pass must keep every step."""
    stored = {value for value in program.values(given) if value.kind not in _COSTLESS}
    saved = [value for value in derivative.program.values(stored) if value in stored]
    saved += [value.operands[0] for value in derivative.readers]
    return [value for value in dict.fromkeys(saved) if value not in given]


def _all_steps(x: Tensor, like: Tensor) -> Tensor:
    """Returns x as [T, B, width], even if it is the same at every step."""
    if x.shape.rank == 3:
        return x
    return tf.repeat(x[None], tf.shape(like)[0], 0)


def _batch_major(x: Tensor) -> Tensor:
    return tf.transpose(x, [1, 0, 2])
