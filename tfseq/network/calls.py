"""Calls one layer of a network, either on whole sequences or on a single step.

Around each call, this module does what the network dict asks for. Before it, it gathers the layer's
sources, applies dropout, and collects the arguments that the layer's `call` may name, such as its
mask and its state. After it, it stores the output and the new state.

B is the number of rows in the batch, T that of steps, and F that of features. A single step has N
rows, which is B in training, and B times the beam size in a search.
"""

import dataclasses
import functools
from collections.abc import Sequence

import tensorflow as tf

from tfseq.core.graphs import limited
from tfseq.core.structs import Field, Nest, State, Tensor
from tfseq.layers.base import Offered
from tfseq.layers.cell import clip_error
from tfseq.layers.noise import Noise
from tfseq.layers.pointwise import activation_function
from tfseq.network.build import BuiltLayers
from tfseq.network.node import Node
from tfseq.network.numerics import Check, check_finite
from tfseq.network.state import choose, count_positions


@dataclasses.dataclass(frozen=True)
class Training:
    """What a pass needs when it is part of an update.

    Attributes:
        noise: The key from which each layer derives its dropout masks.
        tallies: By layer, a dummy input whose gradient counts how many of the layer's gradients
            were clipped; see `clip_error`.
    """

    noise: Noise
    tallies: dict[str, Tensor]


@dataclasses.dataclass
class Outputs:
    """The results of one pass, or of one step, by layer name.

    Attributes:
        values: The output of each layer, and each data key as "data:KEY".
        logits: The float32 logits of the layers that have a loss.
        inputs: The inputs of those layers, from which a sampled loss computes its own logits.
        attention: The attention weights of the layers that have some. Training keeps none.
        gates: What the layers show of their inner values, as "LAYER/GATE", if the pass asks.
        state: What the layers remember after the last step, by the names of state.py.
        prepared: The results of `Pass.prepare`, which all steps of a loop share.
    """

    values: dict[str, Tensor]
    logits: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    inputs: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    attention: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    gates: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    state: State = dataclasses.field(default_factory=dict)
    prepared: dict[str, Nest] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Pass:
    """One forward pass of a batch. Its owner calls `sequence` or `step` for each layer in turn.

    Attributes:
        built: The layers.
        whole: The results so far on whole sequences. A link, such as an attention's `base`, reads
            from here even within a single step.
        masks: By time axis, bool [B, T], which is true at the real steps.
        training: None, unless the pass is part of an update.
        check: What must be finite at each layer, if anything.
        show_gates: Whether the layers show their gates.
        shown_queries: For how many steps cross-attention shows its weights, if more than usual.
        compact: Whether a cache in the last state is only as long as it needs to be.
    """

    built: BuiltLayers
    whole: Outputs
    masks: dict[str, Tensor]
    training: Training | None = None
    check: Check | None = None
    show_gates: bool = False
    compact: bool = False
    shown_queries: int | None = None

    def sequence(self, node: Node, state: State, resets: dict[str, Tensor]) -> None:
        """Runs a layer on all steps at once, and adds its output and last state to `whole`.

        Args:
            node: The layer.
            state: What the previous batch left. A layer that has nothing in it starts afresh.
            resets: By time axis, bool [B, T], which is true where a new sequence starts.
        """
        outputs = self.whole
        time = self.built.time_axis(node)
        mask = self.masks[time] if time else None
        x = self._inputs(node, outputs, mask=mask)
        offered = self._offered(node, outputs, mask)
        if time in resets:
            offered["reset"] = resets[time]
        elif time:
            offered["reset"] = tf.zeros_like(mask)

        if node.name in self.built.memories:
            y = self._call_with_memory(node, x, offered, state, has_resets=time in resets)
        else:
            y = self.built.layers[node.name].in_network(x, offered)

        if node.term:
            outputs.inputs[node.name] = x
        output_time = self.built.fields[node.name].time
        output_mask = self.masks[output_time][..., None] if output_time else None
        self._store(node, y, outputs, output_mask)

    def _call_with_memory(
        self, node: Node, x: Tensor, offered: Offered, carried: State, has_resets: bool
    ) -> Tensor:
        """Calls a layer that has a state or counts its steps, and stores its state in `whole`."""
        layer = self.built.layers[node.name]
        memory = self.built.memories[node.name]
        mask = offered["mask"]
        reset = offered["reset"]

        start = self.start_state(node, tf.shape(mask)[0])
        state = {key: carried.get(key, fresh) for key, fresh in start.items()}
        is_carried = start.keys() <= carried.keys()
        if is_carried and has_resets and not node.asks_for("reset"):
            # The layer does not see the resets, so the rows that begin a sequence are reset here.
            state = choose(reset[:, 0], memory.full(start), state)

        if memory.counter:
            resets = reset if has_resets else None
            positions, count = count_positions(state[memory.counter], mask, resets)
            self.whole.state[memory.counter] = count
            offered["positions"] = self._within_limit(node, positions, memory.counter in carried)
        if not memory.parts:
            return layer.in_network(x, offered)

        offered.update(state=memory.nest(state), start=memory.nest(start), return_state=True)
        y, last_state = memory.split(layer.in_network(x, offered), node.path)
        num_padded = tf.math.count_nonzero(tf.logical_not(mask), axis=1, dtype=tf.int32)
        self.whole.state.update(memory.full(last_state, num_padded, self.compact))
        return y

    def step(self, node: Node, outputs: Outputs, t: Tensor, mask: Tensor | None) -> None:
        """Runs a layer on step t alone.

        Args:
            node: The layer. A `prev:` layer only gives out its state here, and `shift` renews it.
            outputs: Holds this step's values [N, ...] and the state, and receives the layer's.
            t: The number of the step, on which dropout masks depend.
            mask: bool [N, 1], which is false in the rows that are padding. None means no padding.
        """
        layer = self.built.layers[node.name]
        memory = self.built.memories.get(node.name)
        x = None if node.delays else self._inputs(node, outputs, t=t)
        if node.scope and not memory and not node.linked("output"):
            # Such a layer of a sub-network takes [N, F] as it is, without a time axis.
            y = layer.in_network(x, self._offered(node, outputs))
            self._store(node, y, outputs, mask)
            return

        first_input = outputs.state[node.name] if node.delays else tf.nest.flatten(x)[0]
        num_rows = tf.shape(first_input)[0]
        layer_mask = tf.ones([num_rows, 1], tf.bool) if mask is None else mask
        offered = self._offered(node, outputs, layer_mask)
        offered["reset"] = tf.zeros_like(layer_mask)  # The loop has applied resets to the state.
        if memory and memory.counter:
            positions = outputs.state[memory.counter][:, None]
            outputs.state[memory.counter] = outputs.state[memory.counter] + 1
            positions = tf.where(layer_mask, positions, 0)
            offered["positions"] = self._within_limit(node, positions, carried=True)

        if memory and memory.parts:
            state = memory.nest(outputs.state)
            offered.update(state=state, start=state, return_state=True)
            y, new_state = memory.split(layer.step_in_network(x, offered, t), node.path)
            outputs.state.update(memory.trimmed(new_state))
        else:
            y = layer.step_in_network(x, offered, t)
        self._store(node, y, outputs, mask)

    def shift(self, node: Node, outputs: Outputs) -> None:
        """Ends a step for a `prev:` layer: its source's output becomes its state."""
        layer = self.built.layers[node.name]
        outputs.state[node.name] = layer.as_state(self._inputs(node, outputs))

    def prepare(self, nodes: Sequence[Node]) -> dict[str, Nest]:
        """Lets these layers do the work that all steps share, such as projecting attention keys."""
        prepared = {}
        for node in nodes:
            if node.linked("output"):
                layer = self.built.layers[node.name]
                prepared[node.name] = layer.prepare_links(self._offered(node, self.whole))
        return prepared

    def start_state(self, node: Node, rows: Tensor) -> State:
        """Returns the state at the start of `rows` sequences, for a layer that has a Memory."""
        source = node.start_source
        if source is None:
            start = self.built.layers[node.name].start_state(rows)
        elif source in self.whole.state:
            start = self.whole.state[source]
        else:  # A source without a state gives its output.
            start = self.whole.values[source]
        return self.built.memories[node.name].start(start, rows)

    def _within_limit(self, node: Node, positions: Tensor, carried: bool) -> Tensor:
        """Returns `positions`, behind an assertion if the layer limits a sequence's length."""
        limit = self.built.layers[node.name].length_limit(carried)
        if not limit:
            return positions
        problem = f"a sequence has too many steps: {limit.problem(node.path)}"
        return limited(positions, positions < limit.steps, problem)

    def _offered(self, node: Node, outputs: Outputs, mask: Tensor | None = None) -> Offered:
        """Returns the arguments that a layer's `call` may name. `Layer` explains them."""
        offered = {
            "mask": mask,
            "noise": self._noise(node),
            "tally": self._tally(node),
            "training": self.training is not None,
            "logits": node.term is not None,
            "prepared": self.whole.prepared.get(node.name) or None,
        }
        if not self.training:
            offered["show_attention"] = _AttentionKeeper(outputs, node.name, self.shown_queries)
        if self.show_gates:
            offered["show_gate"] = functools.partial(_keep_gate, outputs, node.name)
        for option, name in node.linked("output").items():
            field = self.built.fields[name]
            value = self.whole.values[name]
            offered[option] = value if field.is_ids else _as_features(value, field)
            offered[f"{option}_mask"] = self.masks[field.time] if field.time else None
        return offered

    def _noise(self, node: Node) -> Noise | None:
        """Returns the layer's own key to dropout, in training."""
        return self.training.noise.fork(node.name) if self.training else None

    def _tally(self, node: Node) -> Tensor | None:
        return self.training.tallies.get(node.name) if self.training else None

    def _store(self, node: Node, y: Tensor, outputs: Outputs, mask: Tensor | None) -> None:
        """Adds what a layer returned to `outputs`. `mask` is bool [..., 1], as in `clip_error`."""
        if y.dtype.is_floating:
            y = clip_error(y, node.common.error_clipping_threshold, mask, self._tally(node))
            if self.check:
                y = check_finite(y, node.name, self.check)
        self.keep_output(node, y, outputs)

    def keep_output(self, node: Node, y: Tensor, outputs: Outputs) -> None:
        """Is `_store` without its checks. If the layer has a loss, y is its logits."""
        if node.term:
            outputs.logits[node.name] = tf.cast(y, tf.float32)
            if node.asks_for("logits"):  # The layer has then left out its activation.
                activation = getattr(self.built.layers[node.name], "activation", None)
                y = activation_function(activation)(y)
        outputs.values[node.name] = y

    def _inputs(
        self, node: Node, outputs: Outputs, mask: Tensor | None = None, t: Tensor | None = None
    ) -> Tensor:
        """Returns a layer's sources in the form that it takes, after dropout.

        Whole sequences come with their `mask` [B, T], and a single step with its number `t`.
        """
        values = outputs.state if node.cls.takes_states else outputs.values
        if node.reads_ids:
            return self._word_dropout(node, values[node.sources[0]], t)
        compute_dtype = self.built.layers[node.name].compute_dtype
        parts = []
        for source, field in zip(node.sources, self.built.source_fields(node), strict=True):
            x = tf.cast(_as_features(values[source], field), compute_dtype)
            if field.time is None and mask is not None:  # Every step sees the row's one vector.
                x = tf.repeat(x[:, None], tf.shape(mask)[1], axis=1)
            parts.append(x)
        if node.cls.takes_list:
            return self._dropout(node, parts, t)
        return self._dropout(node, [tf.concat(parts, axis=-1)], t)[0]

    def _dropout(self, node: Node, inputs: list[Tensor], t: Tensor | None) -> list[Tensor]:
        """Applies the layer's `dropout` in training, with a separate mask for each input."""
        noise = self._noise(node)
        if noise is None or not node.common.dropout:
            return inputs
        if t is not None and "T" in node.dropout_axes:
            noise = noise.at(t)
        return [_drop(x, node, noise.fork(f"input {index}")) for index, x in enumerate(inputs)]

    def _word_dropout(self, node: Node, ids: Tensor, t: Tensor | None) -> Tensor:
        """In training, replaces some ids by that of the unknown word, which is thereby trained."""
        noise = self._noise(node)
        if noise is None or not node.common.word_dropout:
            return ids
        if t is not None:
            noise = noise.at(t)
        noise = noise.fork("words")
        shape = tf.shape(ids)
        keep = noise.mask(node.common.word_dropout, shape[0], tf.unstack(shape)[1:]) > 0
        unknown_id = self.built.fields[f"data:{node.ids}"].unknown
        return tf.ensure_shape(tf.where(keep, ids, unknown_id), ids.shape)


class _AttentionKeeper:
    """The `show_attention` of one layer."""

    def __init__(self, outputs: Outputs, layer: str, num_queries: int | None) -> None:
        self._outputs = outputs
        self._layer = layer
        self.num_queries = num_queries

    def __call__(self, weights: Tensor) -> None:
        self._outputs.attention[self._layer] = weights


def _keep_gate(outputs: Outputs, layer: str, name: str, values: Tensor) -> None:
    outputs.gates[f"{layer}/{name}"] = values


def _as_features(x: Tensor, field: Field) -> Tensor:
    """Gives x a feature axis: ids become one-hot vectors, and a single number one feature."""
    if field.is_ids:
        return tf.one_hot(x, field.width)
    if not field.shape:
        return x[..., None]
    return x


def _drop(x: Tensor, node: Node, noise: Noise) -> Tensor:
    """Multiplies x, [B, T, F] or [B, F], by a mask that varies along the layer's dropout axes."""
    axis_names = "BTF" if x.shape.rank == 3 else "BF"
    mask_shape = []
    for axis, name in enumerate(axis_names):
        mask_shape.append(tf.shape(x)[axis] if name in node.dropout_axes else 1)
    rows = mask_shape[0] if "B" in node.dropout_axes else None  # None: all replicas share the mask.
    mask = noise.mask(node.common.dropout, rows, mask_shape[1:])
    return tf.ensure_shape(x * tf.cast(mask, x.dtype), x.shape)
