"""Makes the Keras layers of checked nodes, and infers the shape of each output."""

import contextlib
import dataclasses
import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError, errors_at, memory_errors
from tfseq.core.logs import log
from tfseq.core.process import seeded
from tfseq.core.rows import row_blocks
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Field
from tfseq.kernels.fused import native_if
from tfseq.layers.base import Layer
from tfseq.network.graph import layer_arguments, training_plan
from tfseq.network.node import Node
from tfseq.network.state import Memory

MAX_ONE_HOT = 1024
MAX_PARAMETERS = 1 << 34
_PER_STEP = {"mask": "bool", "reset": "bool", "positions": "int32"}


class BuiltLayers:
    """The built layers of a network.

    Args:
        nodes: From `check_network`.
        data: Each data key, with its classes filled in.
        seed: With a layer's name, it fixes that layer's initial weights.
        kernel, policy: How recurrences are computed, and the Keras dtype policy.

    Attributes:
        plan: The nodes in the order in which they run; those of a cycle form one group.
        fields: The output of each layer, and each data key as "data:KEY".
        memories: Of the layers that have a state or ask for positions, in order.
    """

    def __init__(
        self, nodes: Sequence[Node], data: Mapping[str, Field], seed: int, kernel: str, policy: str
    ) -> None:
        self.nodes, self.data, self.plan = list(nodes), data, training_plan(nodes)
        self.backend = native_if(kernel, "float32")
        self.looped = {node.name for group in self.plan if len(group) > 1 for node in group}
        self._nodes = {node.name: node for node in nodes}
        self.fields = {f"data:{key}": field for key, field in data.items()}
        self.layers: dict[str, Any] = {}
        self.memories: dict[str, Memory] = {}
        for node in nodes:
            lacking = memory_errors(f"the weights of {node.path} do not fit, so lower its n_out")
            with (
                seeded(derive_seed(seed, node.name)),
                errors_at(node.path),
                _in_policy(policy),
                lacking,
            ):
                plain = node.name in self.looped and not node.cls.native_in_loops
                self._add(node, "plain" if plain else kernel)
        for node in nodes:
            with errors_at(node.path):
                self._check_links(node)

    def source_fields(self, node: Node) -> list[Field]:
        """Describes what a layer reads from its sources."""
        if node.cls.takes_states:
            found = [self.state_field(source) for source in node.sources]
            if None in found:
                source = node.sources[found.index(None)]
                raise ConfigError("from", f"{source!r} has no state [B, S]; name a rec layer")
            return list(filter(None, found))
        return [self.fields[name] for name in ([node.name] if node.delays else node.sources)]

    def state_field(self, name: str) -> Field | None:
        """Describes a layer's state if that is one tensor [B, S], which others can read."""
        spec = self.memories[name].parts.get(name) if name in self.memories else None
        return Field("float32", None, spec.shape[1:]) if spec and spec.shape.rank == 2 else None

    def time_axis(self, node: Node) -> str | None:
        """Returns the time axis that a layer runs along, if it has one."""
        axes = {field.time for field in self.source_fields(node)} - {None}
        if node.scope:
            if not self.fields[node.scope.anchor].time:
                raise ConfigError("from", f"{node.scope.anchor!r} is no sequence to run along")
            axes.add(self.fields[node.scope.anchor].time)
        if len(axes) > 1:
            problem = "the sources have different time axes; reduce one, or attend to it"
            raise ConfigError("from", problem)
        return next(iter(axes), None)

    def tables_read(self) -> keras.StatelessScope:
        """Within this context, a loop shares one read of each table; each read would copy it."""
        tables = (
            weight
            for node in self.nodes
            for weight in self.layers[node.name].weights
            if node.is_embedding or len(row_blocks(weight.shape)) > 1
        )
        once = {id(weight): weight for weight in tables}.values()
        return keras.StatelessScope([(x, tf.convert_to_tensor(x)) for x in once])

    def most_steps(self, nodes: Iterable[Node], otherwise: int) -> int:
        """Returns the longest sequence that these layers can take step by step."""
        limits = (self.layers[node.name].length_limit(True) for node in nodes)
        return min([otherwise, *(limit.steps for limit in limits if limit)])

    def _add(self, node: Node, kernel: str) -> None:
        self._check_ids(node)
        if node.delays and node.scope:  # Its source is built later.
            if not (width := self._width(f"data:{node.ids}" if node.ids else node.sources[0])):
                raise ConfigError("n_out", "cannot be inferred; put a `linear` layer on the cycle")
            like = self.fields[f"data:{node.ids}"] if node.ids else Field("float32", None, (width,))
            time = self.fields[node.scope.anchor].time
            self.fields[node.name] = dataclasses.replace(like, time=time)
        layer = self.layers[node.name] = self._make(node, kernel)
        time = self.time_axis(node)
        inputs = [dataclasses.replace(x, time=time) for x in self.source_fields(node)]
        links = {option: self.fields[name] for option, name in node.linked("output").items()}
        field = inputs[0] if node.cls.passes_ids else layer.output_field(inputs, links)
        shape = self._build(node, layer, links)
        field = field or Field("float32", time if len(shape) == 3 else None, shape[-1:])
        self.fields[node.name] = field
        if node.common.n_out not in (None, field.width):
            problem = f"is {node.common.n_out}, but the layer's sources make it {field.width}"
            raise ConfigError("n_out", f"{problem}; remove it")
        if any(weight.regularizer or weight.constraint for weight in layer.weights):
            raise ConfigError("class", "Keras regularizers and constraints are unsupported; use L2")
        if len(layer.variables) > len(layer.weights):  # The rest are seeds, as Keras' Dropout has.
            log.info("%s draws its own random numbers, which a resume does not repeat", node.path)
        if not node.common.trainable:
            for name, weight in named_weights(layer, ""):
                weight.trainable = weight.trainable and name.startswith("/tie_to/")
        if node.term:
            node.term.loss.check(field, self.fields[f"data:{node.target}"])

    def _make(self, node: Node, kernel: str) -> Any:
        if owner := node.links.get("reuse_params"):
            if (widths := self._widths(self._nodes[owner])) != self._widths(node):
                problem = f"{owner!r} reads widths {widths}, but this layer {self._widths(node)}"
                raise ConfigError("reuse_params", f"{problem}; match them")
            return self.layers[owner]
        arguments = self._arguments(node, self.source_fields(node)[0].width)
        if node.takes("kernel"):
            arguments["kernel"] = kernel
        if "tie_to" in node.links:
            arguments["tie_to"] = self.layers[node.links["tie_to"]]
        return node.cls(**arguments)

    def _arguments(self, node: Node, vocab_size: int) -> dict[str, Any]:
        target = self.fields.get(f"data:{node.target}", Field("float32"))
        n_out = node.term.loss.width(target) if node.term else target.width
        return layer_arguments(node, n_out, vocab_size)

    def _build(self, node: Node, layer: Any, links: Mapping[str, Field]) -> tuple[int | None, ...]:
        """Calls the layer on placeholders, and returns the shape of its output."""
        axes, inputs = (None, None) if self.time_axis(node) else (None,), self._inputs(node, layer)
        has_state = node.cls.state_spec is not Layer.state_spec
        offered = {}
        if len(axes) == 2:
            offered = {name: keras.KerasTensor(axes, kind) for name, kind in _PER_STEP.items()}
        for option, field in links.items():
            shape = field.batch_shape if field.is_ids or field.shape else (*field.batch_shape, 1)
            offered[option] = keras.KerasTensor(shape, field.dtype)
            offered[f"{option}_mask"] = keras.KerasTensor(shape[:2], "bool") if field.time else None
        named = inspect.signature(layer.build).parameters
        shapes = {f"{x}_shape": offered[x].shape for x in links if f"{x}_shape" in named}
        if (has_state or shapes) and not layer.built:
            layer.build(keras.tree.map_structure(lambda x: x.shape, inputs), **shapes)
        memory = Memory(node.name, layer, node.asks_for("positions") and len(axes) == 2)
        if memory.specs:
            if len(axes) != 2:
                raise ConfigError("from", "is no sequence, so the layer cannot have a state")
            self.memories[node.name] = memory
        if memory.parts:
            if not node.asks_for("state"):
                raise ConfigError("class", "has a state_spec(); give its call() a `state` too")
            parts = {k: keras.KerasTensor(x.shape, x.dtype.name) for k, x in memory.parts.items()}
            offered["state"] = offered["start"] = memory.nest(parts)
        try:
            return keras.tree.flatten(layer.in_network(inputs, offered))[0].shape
        except tf.errors.OperatorNotAllowedInGraphError:
            problem = f"{type(layer).__name__}.call() tests or loops over a tensor in Python"
            raise ConfigError("class", f"{problem}; use tf.cond or tf.while_loop") from None

    def _inputs(self, node: Node, layer: Any) -> Any:
        axes, fields = (None, None) if self.time_axis(node) else (None,), self.source_fields(node)
        if node.reads_ids:
            return keras.KerasTensor((*axes, *fields[0].shape), "int32")
        for field in fields:
            if field.is_ids and field.width > MAX_ONE_HOT:
                problem = f"reads {field.width:,} distinct ids as one-hot vectors"
                raise ConfigError("from", f"{problem}; put a linear layer in between")
        widths = self._widths(node)
        if sum(widths) * getattr(layer, "n_out", 1) > MAX_PARAMETERS:
            raise ConfigError("n_out", f"{layer.n_out:,} needs over 64 GB of weights; lower it")
        parts = [keras.KerasTensor((*axes, width), layer.compute_dtype) for width in widths]
        return parts if node.cls.takes_list else parts[0]

    def _widths(self, node: Node) -> list[int]:
        widths = [field.width for field in self.source_fields(node)]
        return widths if node.cls.takes_list else [sum(widths)]

    def _width(self, name: str, visiting: tuple[str, ...] = ()) -> int:
        """Predicts the width of a layer that is not built yet; 0 if it depends on itself."""
        if name in self.fields or name in visiting:
            return self.fields[name].width if name in self.fields else 0
        node, visiting = self._nodes[name], (*visiting, name)
        if n_out := self._arguments(node, 1).get("n_out", node.common.n_out):
            return n_out

        def guess(other: str) -> Field:
            return Field("float32", "any", (self._width(other, visiting),))

        inputs = list(map(guess, node.sources))
        links = {option: guess(other) for option, other in node.linked("output").items()}
        if field := node.cls(**self._arguments(node, 1)).output_field(inputs, links):
            return field.width
        widths = [field.width for field in inputs]
        return max(widths) if node.cls.takes_list else sum(widths) * all(widths)

    def _check_ids(self, node: Node) -> None:
        data = [self.fields[name] for name in node.sources if name.startswith("data:")]
        if node.cls.takes_spelling != any(field.is_ids and field.shape for field in data):
            problem = "a `word_encoder` reads 'data:bytes' of tagged or masked text"
            raise ConfigError("from", f"{problem}, and no other layer can")
        if (target := self.fields.get(f"data:{node.target}")) and target.is_ids and target.shape:
            raise ConfigError("target", "is a spelling, not one id per step; remove it")
        if node.common.word_dropout and self.fields[f"data:{node.ids}"].unknown is None:
            problem = "needs a vocabulary with an unknown word; use embedding_dropout"
            raise ConfigError("word_dropout", problem)

    def _check_links(self, node: Node) -> None:
        field, first = self.fields[node.name], node.options.get("initial_output", 0)
        if node.delays and field != self.fields[node.sources[0]]:
            problem = f"is {self.fields[node.sources[0]]}, but prev: was inferred as {field}"
            raise ConfigError("n_out", f"{problem}; end it with `linear`")
        if node.delays and field.is_ids and not 0 <= first < field.width:
            raise ConfigError("initial_output", f"{first:g} is no id of the vocabulary")
        if node.penalized and (field.is_ids or (node.common.change_penalty and not field.time)):
            option = "change_penalty" if node.common.change_penalty else "activation_penalty"
            raise ConfigError(option, f"cannot act on an output {field}; remove it")
        for option, source in node.linked("start").items():
            own = self.state_field(node.name)
            found = self.state_field(source) or self.fields[source]
            if found != own:
                raise ConfigError(option, f"needs {own or 'a state'}, but {source!r} gives {found}")


@contextlib.contextmanager
def _in_policy(policy: str) -> Iterator[None]:
    """Reaches the sub-layers of a user's layer too, which a `dtype` argument would not."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def named_weights(layer: keras.layers.Layer, prefix: str) -> Iterator[tuple[str, keras.Variable]]:
    """Yields "prefix/attribute/.../name" for each weight, own weights first.

    Sub-layers go by attribute, because the names that Keras makes up count objects per process.
    """
    public = ((name, value) for name, value in vars(layer).items() if not name.startswith("_"))
    children = {path: child for name, value in public for path, child in _layers_in(value, name)}
    inherited = {id(weight) for child in children.values() for weight in child.weights}
    seen: set[str] = set()
    for index, weight in enumerate(w for w in layer.weights if id(w) not in inherited):
        made_up = re.fullmatch(r"variable(_\d+)?", weight.name) or weight.name in seen
        seen.add(weight.name)
        yield f"{prefix}/{index if made_up else weight.name}", weight
    for path, child in children.items():
        yield from named_weights(child, f"{prefix}/{path}")


def _layers_in(value: Any, path: str) -> Iterator[tuple[str, keras.layers.Layer]]:
    if isinstance(value, keras.layers.Layer):
        yield path, value
    elif isinstance(value, list | tuple | Mapping):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _layers_in(item, f"{path}_{key}")
