"""A formula as a layer. It is parsed and never run, since it may come from a run directory."""

import ast
import functools
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.errors import ConfigError, show, unknown
from tfseq.core.structs import Tensor
from tfseq.layers.base import Shape, register_layer
from tfseq.layers.pointwise import FUNCTIONS, ActivationName, Combine

Formula = Callable[[list[Tensor]], Tensor]  # It takes the layer's sources.

MAX_CHARACTERS = 1000  # This bounds the work and the depth of parsing.

_OPERATORS: dict[type, Callable[..., Tensor]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: tf.identity,
}
# Besides the activations, a formula can call these functions of tf.math.
_UNARY_MATH = "sin cos rsqrt log1p negative".split()
_BINARY_MATH = "add subtract multiply divide maximum minimum pow squared_difference".split()


class _Function(NamedTuple):
    compute: Callable[..., Tensor]
    num_arguments: int


_FUNCTIONS = {
    **{name: _Function(function, 1) for name, function in FUNCTIONS.items()},
    **{name: _Function(getattr(tf.math, name), 1) for name in _UNARY_MATH},
    **{name: _Function(getattr(tf.math, name), 2) for name in _BINARY_MATH},
    "stop_gradient": _Function(tf.stop_gradient, 1),
    "clip_by_value": _Function(tf.clip_by_value, 3),
}


@register_layer("eval")
class Expression(Combine):
    """y = activation(formula + b), element-wise, for sources [..., F] or [..., 1].

    Args:
        eval: The formula, such as "source(0) * tf.tanh(source(1))".
        eval_locals: Numbers that it can name.
    """

    fixed_options = ("kind",)  # A config cannot set this option of Combine.

    def __init__(
        self,
        eval: str,
        eval_locals: dict[str, float] | None = None,
        activation: ActivationName = None,
        with_bias: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__("add", activation, with_bias, **kwargs)
        self._numbers = eval_locals or {}
        self._used_sources: set[int] = set()
        if len(eval) > MAX_CHARACTERS:
            raise ConfigError("eval", f"is over {MAX_CHARACTERS:,} characters long; split it")
        try:
            self._formula = self._parsed(ast.parse(eval.strip(), mode="eval").body)
        except (SyntaxError, RecursionError, MemoryError, OverflowError):
            raise ConfigError("eval", f"{show(eval)} is not a formula; check it") from None

    def build(self, input_shape: list[Shape]) -> None:
        num_sources = len(input_shape)
        if self._used_sources != set(range(num_sources)):
            problem = f"uses the sources {sorted(self._used_sources)}, but `from` has {num_sources}"
            raise ConfigError("eval", f"{problem}; use each of them, counting from 0")
        super().build(input_shape)

    def combined(self, inputs: list[Tensor]) -> Tensor:
        return self._formula(inputs)

    def _parsed(self, node: ast.expr) -> Formula:
        """Turns a node of the syntax tree into the function that computes it."""
        match node:
            case ast.Constant(int() | float() as number):
                return functools.partial(_constant, float(number))
            case ast.Name(name) if name in self._numbers:
                return functools.partial(_constant, self._numbers[name])
            case ast.Call(ast.Name("source"), [ast.Constant(int() as number)], []):
                self._used_sources.add(number)
                return operator.itemgetter(number)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], [left, right])
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return self._applied(_OPERATORS[type(op)], [operand])
            case ast.Call(ast.Attribute(module, name), arguments, []) if _is_tf(module):
                if name not in _FUNCTIONS:
                    raise ConfigError("eval", unknown("function", name, _FUNCTIONS))
                if len(arguments) == _FUNCTIONS[name].num_arguments:
                    return self._applied(_FUNCTIONS[name].compute, arguments)
        fix = "use source(i), numbers, eval_locals, + - * / ** and tf's element-wise functions"
        raise ConfigError("eval", f"cannot compute {show(ast.unparse(node))}; {fix}")

    def _applied(self, function: Callable[..., Tensor], arguments: list[ast.expr]) -> Formula:
        """Returns the formula that computes `arguments`, and calls `function` on their values."""
        operands = [self._parsed(argument) for argument in arguments]

        def formula(sources: list[Tensor]) -> Tensor:
            return function(*[operand(sources) for operand in operands])

        return formula


def _constant(number: float, sources: list[Tensor]) -> Tensor:
    return tf.constant(number, sources[0].dtype)


def _is_tf(node: ast.expr) -> bool:
    return bool(re.fullmatch(r"tf(\.nn|\.math)?", ast.unparse(node)))
