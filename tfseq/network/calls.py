"""Calls one layer of a network, on whole sequences or on a single step."""

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Iterator
from typing import Any, Literal

import tensorflow as tf

from tfseq.errors import RunError
from tfseq.layers.activation import activation_function
from tfseq.layers.attention import Attention
from tfseq.layers.error_clipping import clip_error
from tfseq.layers.noise import Noise
from tfseq.layers.previous import Previous
from tfseq.layers.rec import Rec
from tfseq.network.build import Blueprint
from tfseq.network.node import Node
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
        logits: float32, of the layers with a loss.
        attention: The weights of attention layers, outside training.
        state: The last states.
    """

    values: dict[str, Tensor]
    logits: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    attention: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    state: State = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Caller:
    """What stays the same throughout a pass.

    Attributes:
        blueprint: The layers.
        whole: The outputs so far on whole sequences, which attention and start states read.
        masks: bool [B, T] by time axis.
        training: None outside an update.
        check: Fails the pass at the first layer whose output, or also gradient, is not finite.
    """

    blueprint: Blueprint
    whole: Outputs
    masks: dict[str, Tensor]
    training: Training | None = None
    check: Literal["outputs", "gradients"] | None = None

    def sequence(self, node: Node, state: Tensor | None, reset: Tensor) -> None:
        """Runs a layer on all steps at once, and adds its output to `whole`."""
        layer, time, out = (
            self.blueprint.layers[node.name],
            self.blueprint.time_axis(node),
            self.whole,
        )
        mask = self.masks.get(time) if time else None
        offered = {"mask": mask}
        if position := node.links.get("position"):
            offered["position"] = out.values[position]
        if stateful := isinstance(layer, Rec | Previous):
            offered.update(state=state, start=self._given_start(node), return_state=True)
            offered.update(reset=reset if time == "data" else None)
        y = self._call(node, self._inputs(node, out, mask, None), out, offered)
        if stateful:
            y, last = y
            out.state[node.name] = tf.cast(last, tf.float32)
        if position:
            mask = self.masks[str(self.blueprint.specs[position].time)]
        self._finish(node, y, out, None if mask is None else mask[..., None])

    def step(self, node: Node, out: Outputs, t: Tensor, real: Tensor | None) -> None:
        """Runs a layer on step t, whose values [B, ...] and state `out` holds and receives.

        `prev:` layers only give their state here; `shift` renews it.
        """
        layer = self.blueprint.layers[node.name]
        if isinstance(layer, Previous):
            y = out.state[node.name]
        elif isinstance(layer, Rec):
            x, noise = self._inputs(node, out, None, t), self._noise(node)
            y, last = layer.step(x, out.state[node.name], t, real, noise, self._tally(node))
            out.state[node.name] = tf.cast(last, tf.float32)
        else:
            y = self._call(node, self._inputs(node, out, None, t), out, {})
        self._finish(node, y, out, real)

    def shift(self, node: Node, out: Outputs) -> None:
        """Ends a step for a `prev:` layer."""
        out.state[node.name] = self._inputs(node, out, None, None)

    def start_state(self, node: Node, rows: Tensor) -> Tensor:
        """Returns float32 [B, S], a recurrent layer's state at the start of a sequence."""
        given = self._given_start(node)
        own = self.blueprint.layers[node.name].start_state(rows) if given is None else given
        return tf.cast(own, tf.float32)

    def _given_start(self, node: Node) -> Tensor | None:
        source = node.links.get("initial_state") or node.links.get("initial_output")
        return self.whole.state.get(source, self.whole.values[source]) if source else None

    def _noise(self, node: Node) -> Noise | None:
        return self.training.noise.fork(node.name) if self.training else None

    def _tally(self, node: Node) -> Tensor | None:
        return self.training.tallies.get(node.name) if self.training else None

    def _call(self, node: Node, x: Tensor, out: Outputs, offered: dict[str, Any]) -> Tensor:
        layer = self.blueprint.layers[node.name]
        if isinstance(layer, Attention):
            base = [node.links[option] for option in ("base", "base_ctx")]
            mask = self.masks[str(self.blueprint.specs[base[0]].time)]
            inputs = [x, *(self.whole.values[name] for name in base)]
            y, weights = layer(inputs, mask=[None, mask, mask], return_weights=True)
            if not self.training:
                out.attention[node.name] = weights
            return y
        offered = {
            **offered,
            "training": self.training is not None,
            "noise": self._noise(node),
            "tally": self._tally(node),
            "logits": bool(node.common.loss),
        }
        accepted = inspect.signature(layer.call).parameters
        return layer(x, **{k: v for k, v in offered.items() if k in accepted and v is not None})

    def _finish(self, node: Node, y: Tensor, out: Outputs, real: Tensor | None) -> None:
        if node.cls is Previous and node.ids:
            y = tf.cast(y[..., 0], tf.int32)
        if y.dtype.is_floating:
            y = clip_error(y, node.common.error_clipping_threshold, real, self._tally(node))
            y = checked(y, node.name, self.check == "gradients") if self.check else y
        if node.common.loss:
            out.logits[node.name] = tf.cast(y, tf.float32)
            y = activation_function(self.blueprint.layers[node.name].activation)(y)
        out.values[node.name] = y

    def _ids(self, node: Node, ids: Tensor, t: Tensor | None) -> Tensor:
        """Applies word dropout, which is how the unknown word gets trained."""
        if not (noise := self._noise(node)) or not node.common.word_dropout:
            return ids
        noise, shape = (noise if t is None else noise.at(t)).fork("words"), tf.shape(ids)
        keep = noise.mask(node.common.word_dropout, shape[0], tf.unstack(shape)[1:]) > 0
        unknown = self.blueprint.specs[f"data:{node.ids}"].unknown
        return tf.ensure_shape(tf.where(keep, ids, unknown), ids.shape)

    def _inputs(self, node: Node, out: Outputs, mask: Tensor | None, t: Tensor | None) -> Tensor:
        """Returns a layer's sources in the form that it takes, after dropout."""
        values = out.state if getattr(node.cls, "takes_states", False) else out.values
        if node.reads_ids:
            return self._ids(node, values[node.sources[0]], t)
        if node.cls is Previous:
            x = tf.cast(values[node.sources[0]], tf.float32)
            return x[..., None] if node.ids else x
        layer, parts = self.blueprint.layers[node.name], []
        for source, spec in zip(node.sources, self.blueprint.source_specs(node), strict=True):
            x = values[source]
            x = tf.cast(tf.one_hot(x, spec.dim) if spec.sparse else x, layer.compute_dtype)
            if spec.time is None and mask is not None:
                x = tf.repeat(x[:, None], tf.shape(mask)[1], axis=1)
            parts.append(x)
        takes_list = getattr(layer, "takes_list", False)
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
