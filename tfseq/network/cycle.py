"""Runs the layers that form a cycle through `prev:` in a loop over time.

Each of them needs another's output of the step before, so none can run on whole sequences. The loop
stacks their outputs, and to later layers these look like any others.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.structs import Nest, State, Tensor
from tfseq.kernels.ops import Loop
from tfseq.network.calls import Outputs, Pass
from tfseq.network.node import Node
from tfseq.network.state import choose


class _StepInput(NamedTuple):
    """What a cycle reads at one step. For all steps, each tensor has a time axis too."""

    values: dict[str, Tensor]  # The outputs of other layers.
    is_real: Tensor  # bool [B]
    is_reset: Tensor  # bool [B]


def run_cycle(
    forward: Pass,
    cycle: Sequence[Node],
    readers: list[Node] | None,
    state: State,
    resets: dict[str, Tensor],
) -> None:
    """Runs a cycle over all steps, and adds its results to `forward.whole`.

    Args:
        forward: The pass, which has run the layers that the cycle reads.
        cycle: The layers, in their order within a step.
        readers: The network's other layers. An output is kept only if one of them, a loss or a
            penalty needs it. None keeps all outputs.
        state: What the previous batch left. A layer that has nothing in it starts afresh.
        resets: By time axis, bool [B, T], which is true where a new sequence starts.
    """
    whole = forward.whole
    time = str(forward.built.fields[cycle[0].name].time)
    mask = forward.masks[time]
    reset = resets.get(time)
    num_rows = tf.shape(mask)[0]
    constants, sequences = _sources(forward, cycle)
    whole.prepared.update(forward.prepare(cycle))
    start = _start_state(forward, cycle, num_rows)
    kept_names = _kept_outputs(cycle, readers)
    # If nothing reads the last state, it need not stand still at padding, which is faster.
    needs_last_state = reset is not None or readers is None or _reads_state(readers, cycle)

    def step(t: Tensor, before: State, current: _StepInput) -> tuple[State, Nest]:
        if reset is not None:
            before = choose(current.is_reset, start, before)
        outputs = Outputs(constants | current.values, state=dict(before))
        for node in cycle:
            forward.step(node, outputs, t, current.is_real[:, None])
        for node in cycle:
            if node.delays:
                forward.shift(node, outputs)
        after = outputs.state
        if needs_last_state:
            after = choose(current.is_real, after, before)
        after = {key: tf.ensure_shape(x, _any_rows(start[key])) for key, x in after.items()}
        values = {name: outputs.values[name] for name in kept_names}
        return after, (values, outputs.logits, outputs.attention, outputs.gates)

    first_state = {key: tf.identity(state.get(key, fresh)) for key, fresh in start.items()}
    for node in cycle:
        memory = forward.built.memories.get(node.name)
        if memory and state.keys() & memory.parts.keys():
            first_state = memory.full(first_state)  # A caller may keep only the entries so far.
    inputs = _StepInput(sequences, mask, tf.zeros_like(mask) if reset is None else reset)
    inputs = tf.nest.map_structure(_swap_batch_and_time, inputs)
    name = f"the cycle through {cycle[0].path}"
    loop = Loop(name, step, first_state, inputs, inputs.is_real, forward.training is not None)
    units = max(x.shape[-1] or 0 for x in start.values())
    last_state, results = forward.built.loop_ops(units).scan(loop) or _while_loop(loop)
    values, logits, attention, gates = results
    whole.values.update(_batch_major(values))
    whole.logits.update(_batch_major(logits))
    whole.attention.update(_batch_major(attention))
    whole.gates.update(_batch_major(gates))
    whole.state.update(last_state)


def _sources(forward: Pass, cycle: Sequence[Node]) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Returns the outputs of other layers that the cycle reads: those without time, and with it."""
    names = {node.name for node in cycle}
    constants = {}
    sequences = {}
    for node in cycle:
        for source in node.sources:
            if source in names:
                continue
            value = forward.whole.values[source]
            if forward.built.fields[source].time:
                sequences[source] = value
            else:
                constants[source] = value
    return constants, sequences


def _step_reader(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Returns a function from t to x[t]."""
    if tf.executing_eagerly() or not x.dtype.is_floating:
        return lambda t: x[t]
    # In a graph, the gradient of each slice would be as large as all of x.
    steps = tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=x.shape[1:])
    return steps.unstack(x).read


def _start_state(forward: Pass, cycle: Sequence[Node], num_rows: Tensor) -> State:
    """Returns the first state of a sequence. Parts that grow get their full size, for the loop."""
    start: State = {}
    for node in cycle:
        memory = forward.built.memories.get(node.name)
        if memory:
            start |= memory.full(forward.start_state(node, num_rows))
    return start


def _kept_outputs(cycle: Sequence[Node], readers: list[Node] | None) -> list[str]:
    """Names the layers whose outputs are needed after the loop."""
    if readers is None:
        return sorted(node.name for node in cycle)
    read = {name for reader in readers for name in reader.needs()}
    return sorted(node.name for node in cycle if node.name in read or node.term or node.penalized)


def _reads_state(readers: list[Node], cycle: Sequence[Node]) -> bool:
    """Says whether one of `readers` takes the last state of a layer on the cycle."""
    read = {name for reader in readers for name in reader.state_sources()}
    return any(node.name in read for node in cycle)


def _while_loop(loop: Loop) -> tuple[State, Nest]:
    """Is `Ops.scan` for any step, in stock ops."""
    state = loop.state
    num_steps = tf.shape(loop.mask)[0]
    readers = tf.nest.map_structure(_step_reader, loop.inputs)

    def step(t: Tensor, state: State) -> tuple[State, Nest]:
        return loop.step(t, state, tf.nest.map_structure(lambda read: read(t), readers))

    # The arrays for the results must exist before the loop, so one trace finds their shapes.
    state_specs = {key: tf.TensorSpec(_any_rows(x), x.dtype) for key, x in state.items()}
    function = tf.function(step, autograph=False)
    trace = function.get_concrete_function(tf.TensorSpec([], tf.int32), state_specs)
    _, result_structure = trace.structured_outputs
    arrays = [
        tf.TensorArray(x.dtype, num_steps, element_shape=_any_rows(x), infer_shape=False)
        for x in tf.nest.flatten(result_structure)
    ]

    def has_steps_left(t: Tensor, state: State, arrays: list[tf.TensorArray]) -> Tensor:
        return t < num_steps

    def body(t: Tensor, state: State, arrays: list[tf.TensorArray]) -> Nest:
        state, results = step(t, state)
        pairs = zip(arrays, tf.nest.flatten(results), strict=True)
        return t + 1, state, [array.write(t, x) for array, x in pairs]

    state_shapes = {key: spec.shape for key, spec in state_specs.items()}
    array_shapes = [tf.TensorShape(None) for _ in arrays]
    _, state, arrays = tf.while_loop(
        has_steps_left,
        body,
        loop_vars=(tf.constant(0), state, arrays),
        shape_invariants=(tf.TensorShape([]), state_shapes, array_shapes),
        parallel_iterations=1,
    )
    stacked = [array.stack() for array in arrays]
    return state, tf.nest.pack_sequence_as(result_structure, stacked)


def _any_rows(x: Tensor) -> list[int | None]:
    """Returns the shape of x with the batch size left open."""
    return [None, *x.shape[1:]]


def _batch_major(time_major: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: _swap_batch_and_time(x) for name, x in time_major.items()}


def _swap_batch_and_time(x: Tensor) -> Tensor:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
