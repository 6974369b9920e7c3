"""Derives the backward pass of a program. An "error" is the gradient of the loss by some value."""

import itertools
import math
from collections import defaultdict
from typing import NamedTuple

from tfseq.kernels.traced.program import (
    Program,
    Tensors,
    Value,
    add_all,
    apply,
    columns,
    concat,
    row_sum,
    spread,
    zeros,
)

_WITHOUT_GRADIENT = ("number", "greater", "greater_equal", "max", "stop_gradient")
_READ_TABLES = ("product", "attention")


class Derivative(NamedTuple):
    """The backward pass, which runs from the last step to the first.

    Attributes:
        program: Its state has the errors of the forward state, and then those of `summed`. Its
            results are the errors of `inputs` and `readers`. It reads values of the forward pass.
        result_errors: The leaves that take the errors of the forward results.
        summed: The given values that are the same at every step.
        inputs: The given values that differ from step to step.
        readers: The values that read tables. The tables' gradients follow from their errors.
    """

    program: Program
    result_errors: list[Value]
    summed: list[Value]
    inputs: list[Value]
    readers: list[Value]


def derive(program: Program, given: Tensors) -> Derivative:
    state_errors = [Value("state", value.width) for value in program.state]
    result_errors = [Value("given", value.width) for value in program.results]
    shares = _Shares()
    ends = [*program.next_state, *program.results]
    for value, error in zip(ends, [*state_errors, *result_errors], strict=True):
        shares.add(value, error)

    errors = {}
    for value in reversed(program.values(given)):
        if value.kind in _WITHOUT_GRADIENT or not shares.has(value):
            continue
        errors[value] = shares.total(value)
        if value not in given and value.kind != "state":
            _pass_on(value, errors[value], shares)

    summed = [value for value in errors if value in given and given[value].shape.rank == 2]
    inputs = [value for value in errors if value in given and value not in summed]
    readers = [value for value in errors if value.kind in _READ_TABLES and value not in given]
    sums = [Value("state", value.width) for value in summed]
    next_state = [errors.get(value) or zeros(value.width) for value in program.state]
    for value, total in zip(summed, sums, strict=True):
        next_state.append(apply("add", total, errors[value]))
    results = [errors[value] for value in (*inputs, *readers)]
    backward = Program([*state_errors, *sums], next_state, results)
    return Derivative(backward, result_errors, summed, inputs, readers)


class _Shares:
    """Collects what each reader of a value adds to its error, on all its columns or on some."""

    def __init__(self) -> None:
        self._shares: dict[Value, list[tuple[int, Value]]] = defaultdict(list)

    def add(self, value: Value, error: Value, first_column: int = 0) -> None:
        self._shares[value].append((first_column, error))

    def has(self, value: Value) -> bool:
        return value in self._shares

    def total(self, value: Value) -> Value:
        """Adds the shares up, between each two columns at which one begins or ends."""
        shares = self._shares[value]
        edges = {0, value.width}
        for first, error in shares:
            edges |= {first, first + error.width}
        parts = []
        for begin, end in itertools.pairwise(sorted(edges)):
            terms = []
            for first, error in shares:
                if first <= begin < first + error.width:
                    terms.append(columns(error, begin - first, end - begin))
            parts.append(add_all(terms) if terms else zeros(end - begin))
        return concat(parts)


def _pass_on(value: Value, error: Value, shares: _Shares) -> None:
    """Hands the error of a value to its operands."""
    x, *others = value.operands
    if value.kind == "slice":
        shares.add(x, error, int(value.number))
    elif value.kind == "concat":
        first = 0
        for part in value.operands:
            shares.add(part, columns(error, first, part.width))
            first += part.width
    elif value.kind == "sum":
        shares.add(x, spread(error, x.width))
    elif value.kind == "product":
        shares.add(x, Value("transposed_product", x.width, [error, *others]))
    elif value.kind == "attention":
        shares.add(x, Value("attention_gradient", x.width, [x, error, *others]))
    elif value.kind == "clip_error":
        is_real, tally = others
        clipped, counts = _clipped(error, value.number, is_real)
        shares.add(x, clipped)
        shares.add(tally, counts)
    else:
        operand_errors = _elementwise_errors(value, error)
        for operand, share in zip(value.operands, operand_errors, strict=True):
            if share is not None:
                shares.add(operand, row_sum(share) if operand.width == 1 else share)


def _elementwise_errors(y: Value, error: Value) -> list[Value | None]:
    """Returns the error of each operand of y, still at the width of y."""
    x, *others = y.operands
    match y.kind:
        case "spread":
            return [error]
        case "add":
            return [error, error]
        case "sub":
            return [error, apply("mul", error, -1)]
        case "mul":
            return [apply("mul", error, others[0]), apply("mul", error, x)]
        case "div":
            of_dividend = apply("div", error, others[0])
            return [of_dividend, apply("mul", apply("mul", of_dividend, y), -1)]
        case "select":
            return [None, apply("select", x, error, 0), apply("select", x, 0, error)]
        case "sigmoid":
            return [apply("sigmoid_gradient", y, error)]
        case "tanh":
            return [apply("tanh_gradient", y, error)]
        case "exp":
            return [apply("mul", error, y)]
        case "log":
            return [apply("div", error, x)]
        case "sqrt":
            return [apply("div", apply("mul", error, 0.5), y)]
        case "softplus":
            return [apply("mul", error, apply("sigmoid", x))]
        case "erf":
            bell = apply("exp", apply("mul", apply("mul", x, x), -1))
            return [apply("mul", error, apply("mul", bell, 2 / math.sqrt(math.pi)))]
    raise NotImplementedError(f"the gradient of {y.kind}")


def _clipped(error: Value, limit: float, is_real: Value) -> tuple[Value, Value]:
    """Returns the clamped error, and each row's numbers of clamped elements and of all."""
    is_above = apply("greater", error, limit)
    is_below = apply("greater", -limit, error)
    clipped = apply("select", is_above, limit, apply("select", is_below, -limit, error))
    num_clamped = row_sum(apply("add", is_above, is_below))
    num_seen = apply("mul", spread(is_real, 1), error.width)
    return clipped, concat([num_clamped, num_seen])
