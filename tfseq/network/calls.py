"""Calls the layers of a network: on whole sequences, on a single step, or in a time loop."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal

import tensorflow as tf

from tfseq.core.errors import RunError
from tfseq.core.graphs import limited
from tfseq.core.structs import Nest, State, Tensor
from tfseq.layers.base import Offered
from tfseq.layers.cell import clip_error
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import activation_function
from tfseq.network.build import BuiltLayers
from tfseq.network.node import Node
from tfseq.network.state import choose, count_positions


@dataclasses.dataclass(frozen=True)
class Training:
    """What a pass needs when it is part of an update."""

    noise: Noise  # The key to dropout.
    tallies: dict[str, Tensor]  # Layer name -> the tensor whose gradient counts its clipped errors.


@dataclasses.dataclass
class Outputs:
    """One pass or one step, by layer name."""

    values: dict[str, Tensor]  # Every output, and each data key as "data:KEY".
    logits: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # Of layers with a loss.
    inputs: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    attention: dict[str, Tensor] = dataclasses.field(default_factory=dict)  # Outside training.
    state: State = dataclasses.field(default_factory=dict)  # The last states.
    prepared: dict[str, Nest] = dataclasses.field(default_factory=dict)  # Of links, for steps.


@dataclasses.dataclass(frozen=True)
class Pass:
    """One pass through the layers. `whole` collects its results."""

    built: BuiltLayers  # The layers.
    whole: Outputs  # The outputs so far on whole sequences, which links read.
    masks: dict[str, Tensor]  # bool [B, T] by time axis.
    training: Training | None = None  # None outside an update.
    check: Literal["outputs", "gradients"] | None = None  # What must be finite at each layer.

    def sequence(self, node: Node, state: State, resets: dict[str, Tensor]) -> None:
        """Runs a layer on all steps at once, and adds its output and last state to `whole`.

        It starts afresh if `state` has nothing of it.
        """
        layer, out = self.built.layers[node.name], self.whole
        time, memory = self.built.time_axis(node), self.built.memories.get(node.name)
        mask = self.masks[time] if time else None
        x, offered = self._inputs(node, out, mask, None), self._offered(node, out, mask)
        if time:
            offered["reset"] = resets[time] if time in resets else tf.zeros_like(mask)
        if memory:
            start = self.start_state(node, tf.shape(mask)[0])
            before = {key: state.get(key, x) for key, x in start.items()}  # Carried, or else fresh.
            if time in resets and start.keys() <= state.keys() and not node.asks_for("reset"):
                before = choose(resets[time][:, 0], memory.full(start), before)  # Reset for it.
            if key := memory.counter:
                positions, out.state[key] = count_positions(before[key], mask, offered["reset"])
                offered["positions"] = self._limited(node, positions, key in state)
            if memory.parts:
                offered.update(
                    state=memory.nest(before), start=memory.nest(start), return_state=True
                )
        y = layer.in_network(x, offered)
        if memory and memory.parts:
            y, after = memory.split(y, node.path)
            padding = tf.math.count_nonzero(tf.logical_not(mask), 1, dtype=tf.int32)
            out.state.update(memory.full(after, padding))
        if node.term:
            out.inputs[node.name] = x
        time = self.built.fields[node.name].time
        self._finish(node, y, out, self.masks[time][..., None] if time else None)

    def step(self, node: Node, out: Outputs, t: Tensor, real: Tensor | None) -> None:
        """Runs a layer on step t, whose values [N, ...] and state `out` holds and receives.

        `real` is bool [N, 1]. `prev:` layers only give their state here; `shift` renews it.
        """
        layer, memory = self.built.layers[node.name], self.built.memories.get(node.name)
        x = None if node.delays else self._inputs(node, out, None, t)
        if node.scope and not memory and not node.linked("output"):  # It takes [N, F] as well.
            return self._finish(node, layer.in_network(x, self._offered(node, out)), out, real)
        rows = tf.shape(out.state[node.name] if x is None else tf.nest.flatten(x)[0])[0]
        mask = tf.ones([rows, 1], tf.bool) if real is None else real
        offered = self._offered(node, out, mask) | {"reset": tf.zeros_like(mask)}
        if memory and (key := memory.counter):
            positions, out.state[key] = out.state[key][:, None], out.state[key] + 1
            offered["positions"] = self._limited(node, tf.where(mask, positions, 0), True)
        if memory and memory.parts:
            state = memory.nest(out.state)  # Any reset has been applied to it.
            offered.update(state=state, start=state, return_state=True)
        y = layer.step_in_network(x, offered, t)
        if memory and memory.parts:
            y, after = memory.split(y, node.path)
            out.state.update(memory.trimmed(after))
        self._finish(node, y, out, real)

    def shift(self, node: Node, out: Outputs) -> None:
        """Ends a step for a `prev:` layer."""
        layer = self.built.layers[node.name]
        out.state[node.name] = layer.as_state(self._inputs(node, out, None, None))

    def prepare(self, nodes: Sequence[Node]) -> dict[str, Nest]:
        """Returns the work on their links that the steps of these layers share."""
        linked = (node for node in nodes if node.linked("output"))
        layers = self.built.layers
        return {x.name: layers[x.name].prepare_links(self._offered(x, self.whole)) for x in linked}

    def start_state(self, node: Node, rows: Tensor) -> State:
        """Returns the state of a layer with a memory at the start of a sequence."""
        whole, memory = self.whole, self.built.memories[node.name]
        if source := next(iter(node.linked("start").values()), None):
            return memory.start(whole.state.get(source, whole.values[source]), rows)
        return memory.start(self.built.layers[node.name].start_state(rows), rows)

    def _limited(self, node: Node, positions: Tensor, carried: bool) -> Tensor:
        if not (limit := self.built.layers[node.name].length_limit(carried)):
            return positions
        problem = f"a sequence has too many steps: {limit.problem(node.path)}"
        return limited(positions, positions < limit.steps, problem)

    def _offered(self, node: Node, out: Outputs, mask: Tensor | None = None) -> Offered:
        offered = dict(mask=mask, noise=self._noise(node), tally=self._tally(node))
        offered.update(training=self.training is not None, logits=node.term is not None)
        offered["prepared"] = self.whole.prepared.get(node.name) or None
        if not self.training:
            offered["show_attention"] = functools.partial(out.attention.__setitem__, node.name)
        for option, name in node.linked("output").items():
            field, x = self.built.fields[name], self.whole.values[name]
            offered[option] = x if field.is_ids or field.shape else x[..., None]
            offered[f"{option}_mask"] = self.masks[field.time] if field.time else None
        return offered

    def _noise(self, node: Node) -> Noise | None:
        return self.training.noise.fork(node.name) if self.training else None

    def _tally(self, node: Node) -> Tensor | None:
        return self.training.tallies.get(node.name) if self.training else None

    def _finish(self, node: Node, y: Tensor, out: Outputs, real: Tensor | None) -> None:
        if y.dtype.is_floating:
            y = clip_error(y, node.common.error_clipping_threshold, real, self._tally(node))
            y = checked(y, node.name, self.check == "gradients") if self.check else y
        if node.term:
            out.logits[node.name] = tf.cast(y, tf.float32)
            if node.asks_for("logits"):
                activation = getattr(self.built.layers[node.name], "activation", None)
                y = activation_function(activation)(y)
        out.values[node.name] = y

    def _ids(self, node: Node, ids: Tensor, t: Tensor | None) -> Tensor:
        """Applies word dropout, which is how the unknown word gets trained."""
        if not (noise := self._noise(node)) or not node.common.word_dropout:
            return ids
        noise, shape = (noise if t is None else noise.at(t)).fork("words"), tf.shape(ids)
        keep = noise.mask(node.common.word_dropout, shape[0], tf.unstack(shape)[1:]) > 0
        unknown = self.built.fields[f"data:{node.ids}"].unknown
        return tf.ensure_shape(tf.where(keep, ids, unknown), ids.shape)

    def _inputs(self, node: Node, out: Outputs, mask: Tensor | None, t: Tensor | None) -> Tensor:
        """Returns a layer's sources in the form that it takes, after dropout."""
        values = out.state if node.cls.takes_states else out.values
        if node.reads_ids:
            return self._ids(node, values[node.sources[0]], t)
        layer, parts, takes_list = self.built.layers[node.name], [], node.cls.takes_list
        for source, field in zip(node.sources, self.built.source_fields(node), strict=True):
            x = values[source]
            x = tf.one_hot(x, field.width) if field.is_ids else x if field.shape else x[..., None]
            x = tf.cast(x, layer.compute_dtype)
            if field.time is None and mask is not None:
                x = tf.repeat(x[:, None], tf.shape(mask)[1], axis=1)
            parts.append(x)
        parts = parts if takes_list else [tf.concat(parts, -1)]
        if (noise := self._noise(node)) and node.common.dropout:
            noise = noise.at(t) if t is not None and "T" in node.dropout_axes else noise
            parts = [_drop(x, node, noise.fork(f"input {i}")) for i, x in enumerate(parts)]
        return parts if takes_list else parts[0]


def _drop(x: Tensor, node: Node, noise: Noise) -> Tensor:
    names = "BTF" if x.shape.rank == 3 else "BF"
    sizes = [tf.shape(x)[i] if name in node.dropout_axes else 1 for i, name in enumerate(names)]
    rows = sizes[0] if "B" in node.dropout_axes else None
    mask = noise.mask(node.common.dropout, rows, sizes[1:])
    return tf.ensure_shape(x * tf.cast(mask, x.dtype), x.shape)


def checked(y: Tensor, layer: str, gradients: bool) -> Tensor:
    """Returns y; the pass fails if it, or with `gradients` its gradient, is not finite."""
    if gradients:
        return tf.debugging.check_numerics(y, f"<<the output of {layer}, or its gradient,>>")
    check = tf.debugging.check_numerics(tf.stop_gradient(y), f"<<the output of {layer}>>")
    with tf.control_dependencies([check]):
        return tf.identity(y)


@contextlib.contextmanager
def numerics_errors(when: str) -> Iterator[None]:
    """Turns a failure of `checked` into one line."""
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if match := re.search(r"<<(the output of [^{\n]*?)>>", error.message):
            raise RunError(f"{when}: {match[1]} is not finite") from None
        raise


def run_cycle(
    caller: Pass, group: Sequence[Node], readers: list[Node] | None, state: State, resets: State
) -> None:
    """Adds to `caller.whole` the logits, attention and states, and what `readers` read.

    Without `readers`, all outputs are kept. `state` and `resets` are those of the batch.
    """
    fields, memories, whole = caller.built.fields, caller.built.memories, caller.whole
    time = str(fields[group[0].name].time)
    mask, reset, names = caller.masks[time], resets.get(time), {node.name for node in group}
    rows, steps = tf.shape(mask)[0], tf.shape(mask)[1]
    outer = dict.fromkeys(s for node in group for s in node.sources if s not in names)
    constants = {name: whole.values[name] for name in outer if not fields[name].time}
    frames = {name: _frames(whole.values[name]) for name in outer if fields[name].time}
    wanted = names if readers is None else {name for node in readers for name in node.needs()}
    wanted |= {node.name for node in group if node.term or node.penalized}
    whole.prepared.update(caller.prepare(group))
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

    loop, sizes = (tf.constant(0), state, arrays), {k: v.shape for k, v in shapes.items()}
    kept = (tf.TensorShape([]), sizes, [tf.TensorShape(None)] * len(arrays))
    _, state, arrays = tf.while_loop(lambda t, *_: t < steps, body, loop, kept, 1)
    return state, tf.nest.pack_sequence_as(like, [array.stack() for array in arrays])


def _frames(x: Tensor) -> Callable[[Tensor], Tensor]:
    """Returns t -> x[:, t]. In a graph, a slice's gradient would be as large as all of x."""
    if tf.executing_eagerly():
        return lambda t: x[:, t]
    x = _swap(x)
    return tf.TensorArray(x.dtype, tf.shape(x)[0], element_shape=x.shape[1:]).unstack(x).read


def _swap(x: Tensor) -> Tensor:
    return tf.transpose(x, [1, 0, *range(2, x.shape.rank)])
