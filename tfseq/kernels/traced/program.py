"""One step of a loop, as a graph of operations that treat each row on its own.

A `Value` stands for float32 [B, width]. A Boolean is 0 or 1. These are the kinds of values:

    state, given, table: The leaves. A table is a tensor of any shape, such as a matrix.
    number: The scalar `number`. It serves only as an operand of the next three groups.
    add, sub, mul, div, greater, greater_equal, select, spread (which copies): Element-wise.
        An operand of width 1 counts for every column.
    sigmoid, tanh, exp, log, sqrt, softplus, erf: Element-wise too.
    sigmoid_gradient, tanh_gradient: Take that function's result and its error.
    sum, max: Reduce a row to width 1.
    slice: The columns from `number` on.
    concat: Joins its operands' columns.
    product, transposed_product: Multiply by a table, or by its transpose.
    attention: Is `attend` in portable.py, of a query and the tables that it names.
    attention_gradient: The error of that query. Its second operand is the result's error.
    stop_gradient: Its operand, without a gradient.
    clip_error: Its first operand, with the gradient of `clip_error` in layers/cell.py.
"""

import itertools
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tfseq.core.structs import Tensor

IDENTITIES = ("stop_gradient", "clip_error")  # These differ from their operand only in gradient.

_serial_numbers = itertools.count()


class Unsupported(Exception):
    """A step does something that no program can express. The message names it."""


class Value:
    """One node of a program.

    Attributes:
        needs_state: Whether it depends on the loop's state.
        serial: Sorting by this puts each value after its operands.
    """

    def __init__(
        self, kind: str, width: int, operands: Sequence["Value"] = (), number: float = 0
    ) -> None:
        self.kind = kind
        self.width = width
        self.operands = tuple(operands)
        self.number = number
        self.needs_state: bool = kind == "state" or any(x.needs_state for x in operands)
        self.serial = next(_serial_numbers)


Tensors = Mapping[Value, Tensor]


class Program(NamedTuple):
    """Says how a step gets from `state` to `next_state`, and which `results` are kept of it."""

    state: list[Value]
    next_state: list[Value]
    results: list[Value]

    def values(self, given: Container[Value]) -> list[Value]:
        """Returns all values that a step needs, in order. Those `given` count as leaves."""
        return reachable([*self.next_state, *self.results], given)


class Runner(Protocol):
    """Repeats a program over time."""

    def run(
        self, program: Program, given: Tensors, state: list[Tensor], mask: Tensor, reverse: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """Returns the last state, and each result as [T, B, width].

        Args:
            given: The values that are not computed. Apart from the tables, each is either
                [T, B, width], or [B, width] for all steps.
            state: The first state.
            mask: [T, B], which gives only these two sizes.
            reverse: Whether to begin at the last step.
        """


def reachable(ends: Iterable[Value], given: Container[Value]) -> list[Value]:
    """Returns `ends` and all that they are computed from, in order, but nothing behind `given`."""
    seen = set()
    pending = list(ends)
    while pending:
        value = pending.pop()
        if value not in seen:
            seen.add(value)
            if value not in given:
                pending.extend(value.operands)
    return sorted(seen, key=lambda value: value.serial)


def apply(kind: str, *operands: Value | float) -> Value:
    """Returns an element-wise operation."""
    values = [x if isinstance(x, Value) else number(x) for x in operands]
    return Value(kind, max(value.width for value in values), values)


def number(x: float) -> Value:
    return Value("number", 1, number=x)


def spread(x: Value, width: int) -> Value:
    """Returns a value that has all its rows and `width` columns, even if x is a number."""
    if x.width == width and x.kind != "number":
        return x
    return Value("spread", width, [x])


def zeros(width: int) -> Value:
    return spread(number(0), width)


def row_sum(x: Value) -> Value:
    return x if x.width == 1 else Value("sum", 1, [x])


def columns(x: Value, first: int, width: int) -> Value:
    return x if width == x.width else Value("slice", width, [x], first)


def concat(parts: Sequence[Value]) -> Value:
    if len(parts) == 1:
        return parts[0]
    return Value("concat", sum(part.width for part in parts), parts)


def add_all(terms: Sequence[Value]) -> Value:
    total = terms[0]
    for term in terms[1:]:
        total = apply("add", total, term)
    return total
