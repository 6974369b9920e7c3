"""The Keras model that a network dict describes."""

import contextlib
import dataclasses
import inspect
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import keras
import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.layers.activation import activation_function
from tfseq.layers.noise import Noise
from tfseq.layers.rec import Rec
from tfseq.network.graph import DEFAULT_TARGET, layer_arguments, reads_ids, start_layer
from tfseq.network.node import Node, errors_at
from tfseq.network.numerics import checked
from tfseq.network.weights import named_weights
from tfseq.seeds import derive_seed
from tfseq.structs import Batch, Spec, State, Tensor

MAX_ONE_HOT = 1024
MAX_PARAMETERS = 1 << 34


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
    """One pass, by layer name: every output, the float32 logits of each loss, and last states."""

    values: dict[str, Tensor]
    logits: dict[str, Tensor] = dataclasses.field(default_factory=dict)
    state: State = dataclasses.field(default_factory=dict)


class Network(keras.Model):
    """(batch, state) -> Outputs, over checked nodes.

    Args:
        nodes: From `check_network`.
        data: The shape of each data key.
        seed: With a layer's name, it fixes that layer's initial weights.
        kernel: How recurrences are computed.
        policy: The Keras dtype policy of the layers.
        check: Fails a pass at the first layer whose output, or also gradient, is not finite.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        data: Mapping[str, Spec],
        seed: int = 1,
        kernel: str = "auto",
        policy: str = "float32",
        check: Literal["outputs", "gradients"] | None = None,
    ) -> None:
        super().__init__(name="network")
        self.nodes, self._check = list(nodes), check
        self.specs = {f"data:{key}": spec for key, spec in data.items()}
        self.by_name: dict[str, Any] = {}
        for node in nodes:
            keras.utils.set_random_seed(derive_seed(seed, node.name) % (1 << 31))
            with errors_at(node.path):
                self._add(node, kernel, policy)
        self.built = True

    def parameters(self) -> dict[str, keras.Variable]:
        """Returns every weight once, by "layer/name"."""
        found: dict[int, tuple[str, keras.Variable]] = {}
        for node in self.nodes:
            for name, weight in named_weights(self.by_name[node.name], node.name):
                found.setdefault(id(weight), (name, weight))
        return dict(found.values())

    def size(self) -> int:
        """Returns the number of parameters."""
        return sum(math.prod(weight.shape) for weight in self.parameters().values())

    def l2_factors(self) -> dict[str, float]:
        """Returns c in the penalty c * sum(w^2), for the weights that have one."""
        names = {id(weight): name for name, weight in self.parameters().items()}
        factors: dict[str, float] = {}
        for node in self.nodes:
            for name, weight in named_weights(self.by_name[node.name], ""):
                # A tied softmax shares the embedding's matrix, but not its bias.
                if node.common.L2 and name != "/tie_to/b":
                    factors[names[id(weight)]] = factors.get(names[id(weight)], 0) + node.common.L2
        return factors

    def embeddings(self) -> Iterator[tuple[Node, str, keras.Variable]]:
        """Yields each layer that looks ids up in a table W, with its data key and that table."""
        for node in self.nodes:
            if reads_ids(node) and hasattr(layer := self.by_name[node.name], "W"):
                yield node, node.sources[0].removeprefix("data:"), layer.W

    def recurrent_layers(self) -> dict[str, Rec]:
        """Returns the layers that have a state, in order."""
        layers = ((node.name, self.by_name[node.name]) for node in self.nodes)
        return {name: layer for name, layer in layers if isinstance(layer, Rec)}

    def run(self, batch: Batch, state: State, training: Training | None = None) -> Outputs:
        """Runs every layer. Recurrent layers that `state` leaves out start afresh."""
        out = Outputs({f"data:{key}": ids for key, ids in batch.values.items()})
        masks = {
            key: tf.sequence_mask(batch.lengths[key], tf.shape(ids)[1])
            for key, ids in batch.values.items()
            if ids.shape.rank > 1
        }
        for node in self.nodes:
            layer, time = self.by_name[node.name], self._time_axis(node)
            noise = training.noise.fork(node.name) if training else None
            offered = {
                "mask": masks.get(time) if time else None,
                "training": training is not None,
                "noise": noise,
                "tally": training and training.tallies.get(node.name),
                "logits": bool(node.common.loss),
                "reset": batch.reset if time == "data" else None,
                "state": state.get(node.name),
                "return_state": isinstance(layer, Rec),
            }
            if source := start_layer(node):
                offered["start"] = out.state.get(source, out.values[source])
            accepted = inspect.signature(layer.call).parameters
            arguments = {k: v for k, v in offered.items() if k in accepted and v is not None}
            y = layer(self._inputs(node, out, noise), **arguments)
            if isinstance(layer, Rec):
                y, last = y
                out.state[node.name] = tf.cast(last, tf.float32)
            if self._check:
                y = checked(y, node.name, gradients=self._check == "gradients")
            if node.common.loss:
                out.logits[node.name] = tf.cast(y, tf.float32)
                y = activation_function(layer.activation)(y)
            out.values[node.name] = y
        return out

    def call(self, batch: Batch, state: State | None = None) -> tuple[dict[str, Tensor], State]:
        """Returns the logits of the layers with a loss, and the new state."""
        out = self.run(batch, state or {})
        return out.logits, out.state

    def _inputs(self, node: Node, out: Outputs, noise: Noise | None) -> Tensor:
        """Returns a layer's sources in the form that it takes, after dropout."""
        values = out.state if getattr(node.cls, "takes_states", False) else out.values
        if reads_ids(node):
            return values[node.sources[0]]
        layer, parts = self.by_name[node.name], []
        for source, spec in zip(node.sources, self._source_specs(node), strict=True):
            x = values[source]
            x = tf.cast(tf.one_hot(x, spec.dim) if spec.sparse else x, layer.compute_dtype)
            if spec.time is None and (time := self._time_axis(node)):
                x = tf.repeat(x[:, None], tf.shape(values[f"data:{time}"])[1], axis=1)
            parts.append(x)
        takes_list = getattr(layer, "takes_list", False)
        parts = parts if takes_list else [tf.concat(parts, -1)]
        if noise and node.common.dropout:
            parts = [_drop(x, node, noise.fork(f"input {i}")) for i, x in enumerate(parts)]
        return parts if takes_list else parts[0]

    def _source_specs(self, node: Node) -> list[Spec]:
        if getattr(node.cls, "takes_states", False):
            return [Spec(self.by_name[source].state_size, False, None) for source in node.sources]
        return [self.specs[source] for source in node.sources]

    def _time_axis(self, node: Node) -> str | None:
        axes = {spec.time for spec in self._source_specs(node)} - {None}
        if len(axes) > 1:
            raise ConfigError("from", "the sources have different time axes; reduce one first")
        return next(iter(axes), None)

    def _add(self, node: Node, kernel: str, policy: str) -> None:
        """Makes and builds a layer, and records the shape of its output."""
        target = self.specs[f"data:{node.common.target or DEFAULT_TARGET}"]
        if node.common.reuse_params:
            layer = self.by_name[node.common.reuse_params]
            owner = next(n for n in self.nodes if n.name == node.common.reuse_params)
            if self._widths(owner) != self._widths(node):
                problem = f"{owner.name!r} reads widths {self._widths(owner)}, but this layer"
                raise ConfigError("reuse_params", f"{problem} {self._widths(node)}; match them")
        else:
            arguments = layer_arguments(node, target.dim, self.specs[node.sources[0]].dim)
            if node.takes("kernel"):
                arguments["kernel"] = kernel
            if node.options.get("tie_to"):
                arguments["tie_to"] = self.by_name[node.options["tie_to"]]
            with _default_policy(policy):
                layer = node.cls(**arguments)
        self.by_name[node.name] = layer
        shape = layer(self._symbolic_inputs(node, layer)).shape
        if any(weight.regularizer or weight.constraint for weight in layer.weights):
            raise ConfigError("class", "Keras regularizers and constraints are unsupported; use L2")
        if not node.common.trainable:
            for name, weight in named_weights(layer, ""):
                weight.trainable = weight.trainable and name.startswith("/tie_to/")
        spec = Spec(shape[-1], False, self._time_axis(node) if len(shape) == 3 else None)
        self.specs[node.name] = spec
        if node.common.loss and (spec.dim < target.dim or spec.time != target.time):
            fix = "check the layer's sources" if target.time else "put a `reduce` layer before it"
            fix = "remove n_out" if spec.time == target.time else fix
            raise ConfigError("loss", f"the output is {spec}, but the target is {target}; {fix}")
        if source := start_layer(node):
            self._check_start(source, layer.state_size)

    def _widths(self, node: Node) -> list[int]:
        widths = [spec.dim for spec in self._source_specs(node)]
        return widths if getattr(node.cls, "takes_list", False) else [sum(widths)]

    def _symbolic_inputs(self, node: Node, layer: Any) -> Any:
        axes = (None, None) if self._time_axis(node) else (None,)
        if reads_ids(node):
            return keras.KerasTensor(axes, "int32")
        for source in node.sources:
            if self.specs[source].sparse and self.specs[source].dim > MAX_ONE_HOT:
                problem = f"reads {self.specs[source].dim:,} distinct ids as one-hot vectors"
                raise ConfigError("from", f"{problem}; put a linear layer in between")
        widths = self._widths(node)
        if sum(widths) * getattr(layer, "n_out", 1) > MAX_PARAMETERS:
            raise ConfigError("n_out", f"{layer.n_out:,} needs over 64 GB of weights; lower it")
        parts = [keras.KerasTensor((*axes, width), layer.compute_dtype) for width in widths]
        return parts if getattr(layer, "takes_list", False) else parts[0]

    def _check_start(self, source: str, size: int) -> None:
        other, spec = self.by_name[source], self.specs[source]
        found = Spec(other.state_size, False, None) if isinstance(other, Rec) else spec
        if found != Spec(size, False, None):
            raise ConfigError("initial_state", f"needs [B, {size}], but {source!r} gives {found}")


@contextlib.contextmanager
def _default_policy(policy: str) -> Iterator[None]:
    """Reaches the sub-layers of a user's layer too, which a `dtype` argument would not."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _drop(x: Tensor, node: Node, noise: Noise) -> Tensor:
    names = "BTF" if x.shape.rank == 3 else "BF"
    sizes = [tf.shape(x)[i] if name in node.dropout_axes else 1 for i, name in enumerate(names)]
    mask = noise.mask(
        node.common.dropout, sizes[0] if "B" in node.dropout_axes else None, sizes[1:]
    )
    return tf.ensure_shape(x * tf.cast(mask, x.dtype), x.shape)
