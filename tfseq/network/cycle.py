"""Runs the layers of one cycle through `prev:` in a time loop, when all inputs are known."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from tfseq.layers.previous import Previous
from tfseq.layers.rec import Rec
from tfseq.network.calls import Caller, Outputs
from tfseq.network.node import Node
from tfseq.structs import State, Tensor


def run_cycle(
    caller: Caller, group: Sequence[Node], wanted: Collection[str], state: State, reset: Tensor
) -> None:
    """Adds to `caller.whole` the outputs of `wanted`, and all logits, attention and states.

    `state` and `reset` are those of the batch.
    """
    specs, whole = caller.blueprint.specs, caller.whole
    time = str(specs[group[0].name].time)
    mask, names = caller.masks[time], {node.name for node in group}
    rows, steps = tf.shape(mask)[0], tf.shape(mask)[1]
    outer = dict.fromkeys(s for node in group for s in node.sources if s not in names)
    constants = {name: whole.values[name] for name in outer if not specs[name].time}
    frames = {name: _frames(whole.values[name]) for name in outer if specs[name].time}
    stateful = [node for node in group if issubclass(node.cls, Rec | Previous)]
    start = {node.name: caller.start_state(node, rows) for node in stateful}
    # Along a target nothing follows the last step, so states need not stand still at padding.
    carried = time == "data"

    def step(t: Tensor, before: State) -> tuple[State, Any]:
        real = mask[:, t, None]
        if carried:
            before = {k: tf.where(reset[:, t, None], start[k], s) for k, s in before.items()}
        out = Outputs(constants | {k: read(t) for k, read in frames.items()}, state=dict(before))
        for node in group:
            caller.step(node, out, t, real)
        for node in stateful:
            if node.cls is Previous:
                caller.shift(node, out)
        after = {
            k: tf.where(real, out.state[k], s) if carried else out.state[k]
            for k, s in before.items()
        }
        values = {name: out.values[name] for name in sorted(names) if name in wanted}
        after = {name: tf.ensure_shape(s, [None, s.shape[1]]) for name, s in after.items()}
        return after, (values, out.logits, out.attention)

    first = {name: state.get(name, value) for name, value in start.items()}
    first = {name: tf.identity(value) for name, value in first.items()}
    last, stacked = _scan(step, first, steps)
    for known, found in zip((whole.values, whole.logits, whole.attention), stacked, strict=True):
        known.update({name: _swap(x) for name, x in found.items()})
    whole.state.update(last)


def _scan(step: Any, state: State, steps: Tensor) -> tuple[State, Any]:
    """Repeats step(t, state) -> (state, results), and stacks the results as [T, B, ...]."""
    shapes = {name: tf.TensorSpec([None, x.shape[1]]) for name, x in state.items()}
    traced = tf.function(step, autograph=False)
    like = traced.get_concrete_function(tf.TensorSpec([], tf.int32), shapes).structured_outputs[1]
    arrays = [
        tf.TensorArray(x.dtype, steps, element_shape=[None, *x.shape[1:]], infer_shape=False)
        for x in tf.nest.flatten(like)
    ]

    def body(t: Tensor, state: State, arrays: list[tf.TensorArray]) -> Any:
        state, results = step(t, state)
        pairs = zip(arrays, tf.nest.flatten(results), strict=True)
        return t + 1, state, [array.write(t, x) for array, x in pairs]

    _, state, arrays = tf.while_loop(
        lambda t, *_: t < steps,
        body,
        (tf.constant(0), state, arrays),
        (
            tf.TensorShape([]),
            {k: v.shape for k, v in shapes.items()},
            [tf.TensorShape(None)] * len(arrays),
        ),
        parallel_iterations=1,
    )
    return state, tf.nest.pack_sequence_as(like, [array.stack() for array in arrays])


def _frames(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Returns t -> x[:, t]. In a graph, a slice's gradient would be as large as all of x."""
    if tf.executing_eagerly():
        return lambda t: x[:, t]
    x = _swap(x)
    return tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=x.shape[1:]).unstack(x).read


def _swap(x: Tensor) -> Tensor:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
