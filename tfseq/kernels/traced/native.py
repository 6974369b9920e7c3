"""Runs a program in the C kernel, as the op of c/program.h."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.library import Library, shaped
from tfseq.kernels.traced.program import IDENTITIES, Program, Tensors, Value

# In the order of `Operation` in c/program.h.
_OPERATIONS = (
    "spread", "add", "sub", "mul", "div", "greater", "greater_equal", "select", "sigmoid", "tanh",
    "exp", "log", "sqrt", "softplus", "erf", "sigmoid_gradient", "tanh_gradient", "sum", "max",
    "product", "transposed_product", "attention", "attention_gradient",
)  # fmt: skip
_MAX_OPERANDS = 3
_VIEWS = ("slice", *IDENTITIES)  # These need no instruction: they lie in their operand's buffer.


class NativeRunner:
    """A Runner for the CPU."""

    def __init__(self, library: Library) -> None:
        self._library = library

    def run(
        self, program: Program, given: Tensors, state: list[Tensor], mask: Tensor, reverse: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        assembly = _Assembly(program, given)
        buffers = [np.array([[assembly.numbers]], np.float32)]
        for value in assembly.inputs:
            x = given[value]
            buffers.append(x if x.shape.rank == 3 else tf.expand_dims(x, 0))
        last, results = self._library.run(
            "program",
            code=np.array(assembly.code, np.int32),
            widths=np.array(assembly.widths, np.int32),
            mask=tf.cast(mask, tf.bool),
            given=buffers,
            state=state,
            tables=[given[table] for table in assembly.tables],
            result_count=len(assembly.results),
            reverse=reverse,
        )
        by_value = dict(zip(assembly.results, results, strict=True))
        return (
            [shaped(x, first.shape) for x, first in zip(last, state, strict=True)],
            [shaped(by_value[value], [*mask.shape, value.width]) for value in program.results],
        )


class _Span(NamedTuple):
    """Where a value lies."""

    buffer: int
    column: int
    width: int


class _Assembly:
    """Gives each value of a program its place, and lists the instructions of one step.

    The buffers are numbered through: `numbers`, `inputs`, the state, `results`, and scratch.

    Attributes:
        numbers: The program's scalars, which form one buffer.
        inputs, tables: The given values that the instructions read.
        results: The program's results, each of them once.
        widths: Those of the results, and of the scratch buffers.
        code: The instructions.
    """

    def __init__(self, program: Program, given: Tensors) -> None:
        values = program.values(given)
        numbers = [value for value in values if value.kind == "number"]
        self.numbers = [value.number for value in numbers]
        self.inputs = [value for value in values if value in given and value.kind != "table"]
        self.tables: list[Value] = []
        self.results = list(dict.fromkeys(program.results))
        self.widths = [value.width for value in self.results]
        self.code: list[list[int]] = []

        self._spans = {value: _Span(0, column, 1) for column, value in enumerate(numbers)}
        for buffer, value in enumerate([*self.inputs, *program.state], start=1):
            self._spans[value] = _Span(buffer, 0, value.width)
        self._first_result = 1 + len(self.inputs) + len(program.state)
        self._result_spans = {
            value: _Span(buffer, 0, value.width)
            for buffer, value in enumerate(self.results, start=self._first_result)
        }
        self._free: dict[int, list[_Span]] = defaultdict(list)  # Scratch buffers, by width.

        computed = [value for value in values if value not in self._spans and value not in given]
        self._add_step(computed, ends=[*program.next_state, *self.results])
        self._add_ends(program)

    def _add_step(self, computed: list[Value], ends: list[Value]) -> None:
        """Reuses a scratch buffer after its last reader, so that a step stays in the cache."""
        owners: dict[Value, Value] = {}  # The value in whose scratch buffer each one lies.
        last_readers: dict[Value, Value | None] = {}
        for value in computed:
            if value.kind not in _VIEWS and value not in self._result_spans:
                owners[value] = value
            elif value.kind in _VIEWS and value.operands[0] in owners:
                owners[value] = owners[value.operands[0]]
            last_readers |= {owners[x]: value for x in value.operands if x in owners}
        last_readers |= {owners[value]: None for value in ends if value in owners}

        for value in computed:
            self._add_value(value)
            for owner in dict.fromkeys(owners[x] for x in value.operands if x in owners):
                if last_readers[owner] is value:
                    self._free[owner.width].append(self._spans[owner])

    def _add_value(self, value: Value) -> None:
        operands = [self._spans[x] for x in value.operands if x.kind != "table"]
        if value.kind in _VIEWS:
            first = int(value.number) if value.kind == "slice" else 0
            self._spans[value] = _Span(operands[0].buffer, operands[0].column + first, value.width)
            return
        result = self._result_spans.get(value) or self._scratch(value.width)
        self._spans[value] = result
        if value.kind == "concat":
            column = 0
            for part in operands:
                self._emit("spread", _Span(result.buffer, column, part.width), [part])
                column += part.width
            return
        self._emit(value.kind, result, operands)
        self.tables += [x for x in value.operands if x.kind == "table"]

    def _add_ends(self, program: Program) -> None:
        """Copies the results that are not yet in their buffers, and then the next state."""
        for value, span in self._result_spans.items():
            if self._spans[value] != span:
                self._emit("spread", span, [self._spans[value]])
        targets = [self._spans[value] for value in program.state]
        sources = []
        for value in program.next_state:
            source = self._spans[value]
            # A part of the state may be the source of another, and be overwritten before that.
            if any(source.buffer == target.buffer for target in targets):
                source = self._scratch(value.width)
                self._emit("spread", source, [self._spans[value]])
            sources.append(source)
        for target, source in zip(targets, sources, strict=True):
            self._emit("spread", target, [source])

    def _scratch(self, width: int) -> _Span:
        if self._free[width]:
            return self._free[width].pop()
        self.widths.append(width)
        return _Span(self._first_result + len(self.widths) - 1, 0, width)

    def _emit(self, kind: str, result: _Span, operands: list[_Span]) -> None:
        """Adds an instruction, whose tables are the next ones in `tables`."""
        unused = [operands[0]] * (_MAX_OPERANDS - len(operands))
        spans = [field for span in (result, *operands, *unused) for field in span]
        self.code.append([_OPERATIONS.index(kind), len(self.tables), *spans])
