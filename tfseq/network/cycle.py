"""Runs the layers of one cycle through `prev:` in a time loop, when all inputs are known."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from tfseq.network.calls import Caller, Outputs
from tfseq.network.node import Node
from tfseq.network.state import choose
from tfseq.structs import State, Tensor


def run_cycle(
    caller: Caller,
    group: Sequence[Node],
    readers: Collection[Node] | None,
    state: State,
    resets: dict[str, Tensor],
) -> None:
    """Adds to `caller.whole` the logits, attention and states, and what `readers` read.

    Without `readers`, all outputs are kept. `state` and `resets` are those of the batch.
    """
    fields, memories, whole = caller.blueprint.fields, caller.blueprint.memories, caller.whole
    time = str(fields[group[0].name].time)
    mask, reset, names = caller.masks[time], resets.get(time), {node.name for node in group}
    rows, steps = tf.shape(mask)[0], tf.shape(mask)[1]
    outer = dict.fromkeys(s for node in group for s in node.sources if s not in names)
    constants = {name: whole.values[name] for name in outer if not fields[name].time}
    frames = {name: _frames(whole.values[name]) for name in outer if fields[name].time}
    wanted = names if readers is None else {name for node in readers for name in node.needs()}
    wanted |= {node.name for node in group if node.term}
    start: State = {}
    for node in (node for node in group if node.name in memories):
        start |= memories[node.name].full(caller.start_state(node, rows))
    # If nothing follows the last step, states need not stand still at padding, which is faster.
    read = {name for node in readers or () for name in node.state_sources()}
    frozen = reset is not None or readers is None or bool(read & names)

    def step(t: Tensor, before: State) -> tuple[State, Any]:
        before = before if reset is None else choose(reset[:, t], start, before)
        out = Outputs(constants | {k: read(t) for k, read in frames.items()}, state=dict(before))
        for node in group:
            caller.step(node, out, t, mask[:, t, None])
        for node in (node for node in group if node.delays):
            caller.shift(node, out)
        after = choose(mask[:, t], out.state, before) if frozen else out.state
        after = {k: tf.ensure_shape(s, [None, *start[k].shape[1:]]) for k, s in after.items()}
        values = {name: out.values[name] for name in sorted(names & wanted)}
        return after, (values, out.logits, out.attention)

    first = {name: tf.identity(state.get(name, value)) for name, value in start.items()}
    last, stacked = _scan(step, first, steps)
    for known, found in zip((whole.values, whole.logits, whole.attention), stacked, strict=True):
        known.update({name: _swap(x) for name, x in found.items()})
    whole.state.update(last)


def _scan(step: Any, state: State, steps: Tensor) -> tuple[State, Any]:
    """Repeats step(t, state) -> (state, results), and stacks the results as [T, B, ...]."""
    shapes = {name: tf.TensorSpec([None, *x.shape[1:]], x.dtype) for name, x in state.items()}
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
