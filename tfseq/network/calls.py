"""Calls one layer of a network, on whole sequences or on a single step."""

import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Literal

import tensorflow as tf

from tfseq.errors import RunError
from tfseq.layers.activation import activation_function
from tfseq.layers.base import Offered
from tfseq.layers.error_clipping import clip_error
from tfseq.layers.noise import Noise
from tfseq.network.build import Blueprint
from tfseq.network.node import Node
from tfseq.network.state import choose, count_positions
from tfseq.structs import State, Tensor


@dataclasses.dataclass(frozen=True)
class Training:
    """What a pass needs when it is part of an update.

    Attributes:
        noise: The key to dropout.
        tallies: Layer name -> the tensor whose gradient counts its clipped errors.
    """

    noise: Noise
    tallies: dict[str, Tensor]


@dataclasses.dataclass
class Outputs:
    """One pass or one step, by layer name.

    Attributes:
        values: Every output, and each data key as "data:KEY".
        logits, inputs: Of the layers with a loss. The logits are float32.
        attention: The weights of attention layers, outside training.
        state: The last states.
    """

    values: dict[str, Tensor]
    logits: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    inputs: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    attention: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    state: State = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Caller:
    """What stays the same throughout a pass.

    Attributes:
        blueprint: The layers.
        whole: The outputs so far on whole sequences, which links read.
        masks: bool [B, T] by time axis.
        training: None outside an update.
        check: Fails the pass at the first layer whose output, or also gradient, is not finite.
    """

    blueprint: Blueprint
    whole: Outputs
    masks: dict[str, Tensor]
    training: Training | None = None
    check: Literal["outputs", "gradients"] | None = None

    def sequence(self, node: Node, state: State, resets: dict[str, Tensor]) -> None:
        """Runs a layer on all steps at once, and adds its output and last state to `whole`.

        It starts afresh if `state` has nothing of it.
        """
        layer, out = self.blueprint.layers[node.name], self.whole
        time, memory = self.blueprint.time_axis(node), self.blueprint.memories.get(node.name)
        mask = self.masks[time] if time else None
        x, offered = self._inputs(node, out, mask, None), self._offered(node, out, mask)
        if memory:
            reset = resets[time] if time in resets else tf.zeros_like(mask)
            before = start = self.start_state(node, tf.shape(mask)[0])
            if memory.specs.keys() <= state.keys():
                before = {key: state[key] for key in memory.specs}
                if time in resets and not node.asks_for("reset"):
                    before = choose(reset[:, 0], memory.full(start), before)
            if key := memory.counter:
                offered["positions"], out.state[key] = count_positions(before[key], mask, reset)
            if memory.parts:
                offered.update(state=memory.nest(before), start=memory.nest(start))
                offered.update(reset=reset, return_state=True)
        y = layer.in_network(x, offered)
        if memory and memory.parts:
            y, after = y
            padding = tf.math.count_nonzero(tf.logical_not(mask), 1, dtype=tf.int32)
            out.state.update(memory.full(memory.flat(after), padding))
        if node.term:
            out.inputs[node.name] = x
        time = self.blueprint.fields[node.name].time
        self._finish(node, y, out, self.masks[time][..., None] if time else None)

    def step(self, node: Node, out: Outputs, t: Tensor, real: Tensor | None) -> None:
        """Runs a layer on step t, whose values [N, ...] and state `out` holds and receives.

        `real` is bool [N, 1]. `prev:` layers only give their state here; `shift` renews it.
        """
        layer, memory = self.blueprint.layers[node.name], self.blueprint.memories.get(node.name)
        x = None if node.delays else self._inputs(node, out, None, t)
        if node.scope and not memory and not node.linked("output"):  # It takes [N, F] as well.
            return self._finish(node, layer.in_network(x, self._offered(node, out)), out, real)
        rows = tf.shape(out.state[node.name] if x is None else tf.nest.flatten(x)[0])[0]
        mask = tf.ones([rows, 1], tf.bool) if real is None else real
        offered = self._offered(node, out, mask)
        if memory and (key := memory.counter):
            offered["positions"], out.state[key] = out.state[key][:, None], out.state[key] + 1
        if memory and memory.parts:
            state = memory.nest(out.state)  # Any reset has been applied to it.
            offered.update(state=state, start=state, reset=tf.zeros_like(mask), return_state=True)
        y = layer.step_in_network(x, offered, t)
        if memory and memory.parts:
            y, after = y
            out.state.update(memory.trimmed(memory.flat(after)))
        self._finish(node, y, out, real)

    def shift(self, node: Node, out: Outputs) -> None:
        """Ends a step for a `prev:` layer."""
        layer = self.blueprint.layers[node.name]
        out.state[node.name] = layer.as_state(self._inputs(node, out, None, None))

    def start_state(self, node: Node, rows: Tensor) -> State:
        """Returns the state of a layer with a memory at the start of a sequence."""
        whole, memory = self.whole, self.blueprint.memories[node.name]
        for source in node.linked("start").values():
            return memory.start(whole.state.get(source, whole.values[source]), rows)
        return memory.start(self.blueprint.layers[node.name].start_state(rows), rows)

    def _offered(self, node: Node, out: Outputs, mask: Tensor | None = None) -> Offered:
        offered = {
            "mask": mask,
            "training": self.training is not None,
            "noise": self._noise(node),
            "tally": self._tally(node),
            "logits": node.term is not None,
        }
        if not self.training:
            offered["show_attention"] = functools.partial(out.attention.__setitem__, node.name)
        for option, name in node.linked("output").items():
            field, x = self.blueprint.fields[name], self.whole.values[name]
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
                activation = getattr(self.blueprint.layers[node.name], "activation", None)
                y = activation_function(activation)(y)
        out.values[node.name] = y

    def _ids(self, node: Node, ids: Tensor, t: Tensor | None) -> Tensor:
        """Applies word dropout, which is how the unknown word gets trained."""
        if not (noise := self._noise(node)) or not node.common.word_dropout:
            return ids
        noise, shape = (noise if t is None else noise.at(t)).fork("words"), tf.shape(ids)
        keep = noise.mask(node.common.word_dropout, shape[0], tf.unstack(shape)[1:]) > 0
        unknown = self.blueprint.fields[f"data:{node.ids}"].unknown
        return tf.ensure_shape(tf.where(keep, ids, unknown), ids.shape)

    def _inputs(self, node: Node, out: Outputs, mask: Tensor | None, t: Tensor | None) -> Tensor:
        """Returns a layer's sources in the form that it takes, after dropout."""
        values = out.state if node.cls.takes_states else out.values
        if node.reads_ids:
            return self._ids(node, values[node.sources[0]], t)
        layer, parts, takes_list = self.blueprint.layers[node.name], [], node.cls.takes_list
        for source, field in zip(node.sources, self.blueprint.source_fields(node), strict=True):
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
