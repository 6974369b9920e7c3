"""Makes a signature fit for a server, which merges its clients' requests and answers in JSON."""

from typing import Any

import tensorflow as tf

from tfseq.core.graphs import limited
from tfseq.core.structs import Tensor
from tfseq.serving.limits import Faults
from tfseq.serving.outputs import FLOOR
from tfseq.serving.predictor import Predictor


def guarded_signature(predictor: Predictor, name: str) -> Any:
    """Returns the signature with finite numbers, and with rows that fail on their own.

    A row past a limit gets empty strings, -1 and FLOOR, so that another client's rows are still
    answered. If no row is within the limits, there is nobody to spare, and the request fails with
    the reason.
    """
    function = predictor.signatures[name]
    specs = predictor.input_specs(name)

    def run(**request: Tensor) -> dict[str, Tensor]:
        faults = predictor.faults(name, request)
        for problem, rows in predictor.too_many_steps(name, _blanked(request, faults)).items():
            faults[f"a sequence {problem}"] = rows
        if not faults:
            return {key: _finite(x) for key, x in function(**request).items()}

        is_bad = _any_fault(faults)
        for problem, rows in faults.items():
            is_fatal = tf.reduce_all(is_bad) & tf.reduce_any(rows)
            is_bad = limited(is_bad, ~is_fatal, problem)
        outputs = function(**{key: _replaced(x, is_bad, 0, 0.0) for key, x in request.items()})
        return {key: _replaced(_finite(x), is_bad, -1, FLOOR) for key, x in outputs.items()}

    return tf.function(run, autograph=False).get_concrete_function(**specs)


def _any_fault(faults: Faults) -> Tensor:
    return tf.reduce_any(list(faults.values()), axis=0)


def _blanked(request: dict[str, Tensor], faults: Faults) -> dict[str, Tensor]:
    """Returns the request with empty strings and zeros in the rows that have a fault."""
    if not faults:
        return request
    is_bad = _any_fault(faults)
    return {key: _replaced(x, is_bad, 0, 0.0) for key, x in request.items()}


def _finite(x: Tensor) -> Tensor:
    """Replaces minus infinity by FLOOR, and infinity by -FLOOR."""
    if not x.dtype.is_floating:
        return x
    return tf.where(tf.math.is_inf(x), tf.sign(x) * -FLOOR, x)


def _replaced(x: Tensor, rows: Tensor, integer: int, real: float) -> Tensor:
    """Fills the `rows` [B] of x with an empty string, an `integer` or a `real`, by its type."""
    filler: str | float = integer
    if x.dtype == tf.string:
        filler = ""
    elif x.dtype.is_floating:
        filler = real
    rows = tf.reshape(rows, [-1] + [1] * (x.shape.rank - 1))
    return tf.ensure_shape(tf.where(rows, tf.constant(filler, x.dtype), x), x.shape)
