"""Makes a signature fit for a server, which merges requests and answers in JSON."""

from typing import Any

import tensorflow as tf

from tfseq.core.graphs import limited
from tfseq.core.structs import Tensor
from tfseq.network.lengths import tightest_limit
from tfseq.tasks.limits import Faults
from tfseq.tasks.predictor import Predictor

FLOOR = -1e30  # JSON has no infinity.


def served(model: Predictor, name: str) -> Any:
    """Returns the signature with finite numbers, and with rows that fail on their own.

    A row past a limit gets empty strings, -1 and FLOOR. If no row is within the limits, there is
    no neighbour to spare, and the request fails with the reason.
    """
    function = model.signatures[name]
    concrete = getattr(function, "get_concrete_function", lambda: function)()
    specs = tf.nest.flatten(concrete.structured_input_signature)

    def run(**given: Tensor) -> dict[str, Tensor]:
        faults = model.faults(name, given)
        faults |= _too_many_steps(model, name, _blanked(given, _any(faults)))
        bad = _any(faults)
        for problem, rows in faults.items():
            bad = limited(bad, ~(tf.reduce_all(bad) & tf.reduce_any(rows)), problem)
        found = function(**_blanked(given, bad))
        return {key: _replaced(_finite(x), bad, -1) for key, x in found.items()}

    return tf.function(run, autograph=False).get_concrete_function(**{x.name: x for x in specs})


def _too_many_steps(model: Predictor, name: str, inputs: dict[str, Tensor]) -> Faults:
    found = {}
    for key, field in model.network.data.items():
        tightest = field.time and tightest_limit(model.network, field.time, model.stepwise)
        if tightest and (steps := model.steps(name, inputs, key)) is not None:
            node, limit = tightest
            found[f"a sequence has too many steps: {limit.problem(node.path)}"] = (
                steps > limit.steps
            )
    return found


def _any(faults: Faults) -> Tensor | None:
    return tf.reduce_any(list(faults.values()), 0) if faults else None


def _blanked(inputs: dict[str, Tensor], rows: Tensor | None) -> dict[str, Tensor]:
    return {key: _replaced(x, rows, 0) for key, x in inputs.items()}


def _finite(x: Tensor) -> Tensor:
    if not x.dtype.is_floating:
        return x
    return tf.where(tf.math.is_inf(x), tf.sign(x) * -FLOOR, x)


def _replaced(x: Tensor, rows: Tensor | None, number: int) -> Tensor:
    if rows is None:
        return x
    blank = "" if x.dtype == tf.string else number * -FLOOR if x.dtype.is_floating else number
    rows = tf.reshape(rows, [-1, *[1] * (x.shape.rank - 1)])
    return tf.ensure_shape(tf.where(rows, tf.constant(blank, x.dtype), x), x.shape)
