"""States TensorFlow's element-wise ops in the few that a program has, with the same gradients."""

import functools
from typing import Any

import tensorflow as tf

from tfseq.kernels.traced.program import Unsupported, Value, add_all, apply

_MAX_POWER = 8

# The ops that a program has itself.
_KINDS = {
    "Add": "add",
    "AddV2": "add",
    "BiasAdd": "add",
    "Sub": "sub",
    "Mul": "mul",
    "LogicalAnd": "mul",
    "RealDiv": "div",
    "Greater": "greater",
    "GreaterEqual": "greater_equal",
    "SelectV2": "select",
    "Sigmoid": "sigmoid",
    "Tanh": "tanh",
    "Exp": "exp",
    "Log": "log",
    "Sqrt": "sqrt",
    "Softplus": "softplus",
    "Erf": "erf",
    "StopGradient": "stop_gradient",
}


def _square(x: Value) -> Value:
    return apply("mul", x, x)


def _maximum(x: Value, y: Value | float) -> Value:
    return apply("select", apply("greater", y, x), y, x)


def _minimum(x: Value, y: Value | float) -> Value:
    return apply("select", apply("greater", x, y), y, x)


def _relu(x: Value) -> Value:
    return apply("select", apply("greater_equal", 0, x), 0, x)


def _relu6(x: Value) -> Value:
    return apply("select", apply("greater_equal", x, 6), 6, _relu(x))


def _elu(x: Value) -> Value:
    below_zero = apply("sub", apply("exp", _minimum(x, 0)), 1)
    return apply("select", apply("greater", x, 0), x, below_zero)


def _sign(x: Value) -> Value:
    return apply("sub", apply("greater", x, 0), apply("greater", 0, x))


def _abs(x: Value) -> Value:
    return apply("mul", x, _sign(x))


def _power(x: Value, exponent: Value) -> Value:
    if exponent.kind == "number" and exponent.number == 0.5:
        return apply("sqrt", x)
    if exponent.kind != "number" or exponent.number not in range(1, _MAX_POWER + 1):
        raise Unsupported(f"a power other than 0.5 or 1 to {_MAX_POWER}")
    return functools.reduce(functools.partial(apply, "mul"), [x] * int(exponent.number))


# Each maps the operands of an op to its result.
_COMPOSED: dict[str, Any] = {
    "AddN": lambda *terms: add_all(terms),
    "Neg": lambda x: apply("mul", x, -1),
    "Reciprocal": lambda x: apply("div", 1, x),
    "Rsqrt": lambda x: apply("div", 1, apply("sqrt", x)),
    "Erfc": lambda x: apply("sub", 1, apply("erf", x)),
    "Square": _square,
    "SquaredDifference": lambda x, y: _square(apply("sub", x, y)),
    "Pow": _power,
    "Less": lambda x, y: apply("greater", y, x),
    "LessEqual": lambda x, y: apply("greater_equal", y, x),
    "LogicalNot": lambda x: apply("sub", 1, x),
    "LogicalOr": _maximum,
    "Maximum": _maximum,
    "Minimum": _minimum,
    "Relu": _relu,
    "Relu6": _relu6,
    "Elu": _elu,
    "Sign": _sign,
    "Abs": _abs,
    "Softsign": lambda x: apply("div", x, apply("add", _abs(x), 1)),
}


def is_elementwise(op: tf.Operation) -> bool:
    return op.type in _KINDS or op.type in _COMPOSED or op.type == "LeakyRelu"


def elementwise(op: tf.Operation, operands: list[Value]) -> Value:
    """Returns the result of such an op."""
    if op.type in _KINDS:
        return apply(_KINDS[op.type], *operands)
    if op.type == "LeakyRelu":
        [x] = operands
        return apply("select", apply("greater", x, 0), x, apply("mul", x, op.get_attr("alpha")))
    return _COMPOSED[op.type](*operands)
