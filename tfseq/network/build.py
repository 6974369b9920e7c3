"""Makes the Keras layers of checked nodes, and infers the shape of each output."""

import contextlib
import dataclasses
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, errors_at, memory_errors
from tfseq.core.internals import nested_layers
from tfseq.core.logs import log
from tfseq.core.process import seeded
from tfseq.core.registry import is_user_class
from tfseq.core.rows import row_blocks
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Field, Tensor
from tfseq.kernels.ops import Ops, ops_for, recurrent_ops_for
from tfseq.layers.base import Layer, Stride
from tfseq.network.graph import layer_arguments
from tfseq.network.node import Node
from tfseq.network.order import training_plan
from tfseq.network.state import Memory
from tfseq.network.weight_names import named_weights

MAX_ONE_HOT = 1024  # More distinct ids than this need an embedding.
MAX_PARAMETERS = 1 << 34  # 64 GB in float32.
# What the network offers to a layer that runs along time, as [B, T] of these types.
_PER_STEP_ARGUMENTS = {"mask": "bool", "reset": "bool", "positions": "int32"}

# Two ways to compute an output may differ by this fraction of its largest value.
_FLOAT32_TOLERANCE = 1e-3
_MIXED_PRECISION_TOLERANCE = 5e-2
_LEAST_LARGEST_OUTPUT = 1e-6  # This leaves a layer whose outputs are all zero some tolerance.


class BuiltLayers:
    """The built layers of a network.

    Args:
        nodes: From `check_network`.
        data: Each data key, with its classes filled in.
        seed: With a layer's name, it fixes that layer's initial weights.
        kernel, policy: How recurrences are computed, and the Keras dtype policy.

    Attributes:
        ops: Computes what belongs to no layer: dropout masks, updates, searches and samples.
        plan: The nodes in the order in which they run; those of a cycle form one group.
        looped: The names of the layers on a cycle, which run step by step.
        fields: The output of each layer, and each data key as "data:KEY".
        memories: The Memory of each layer that has a state or asks for positions, in their order.
        strided_axes: For each time axis that a layer makes, the axis that it reads and its stride.
    """

    def __init__(
        self, nodes: Sequence[Node], data: Mapping[str, Field], seed: int, kernel: str, policy: str
    ) -> None:
        self.nodes = list(nodes)
        self.data = data
        self.plan = training_plan(nodes)
        self.ops = ops_for(kernel, "float32")
        self._kernel = kernel
        self._imposed_ops: Ops | None = None
        self.looped = {node.name for group in self.plan if len(group) > 1 for node in group}
        self._nodes = {node.name: node for node in nodes}
        self.fields = {f"data:{key}": field for key, field in data.items()}
        self.layers: dict[str, Any] = {}
        self.memories: dict[str, Memory] = {}
        self.strided_axes: dict[str, tuple[str, Stride]] = {}
        for node in nodes:
            with (
                seeded(derive_seed(seed, node.name)),
                errors_at(node.path),
                _in_policy(policy),
                memory_errors(f"the weights of {node.path} do not fit, so lower its n_out"),
            ):
                self._add(node, kernel)
        for node in nodes:
            with errors_at(node.path):
                self._check_links(node)

    def loop_ops(self, units: int) -> Ops:
        """Returns the ops that run a cycle whose state is this wide."""
        return self._imposed_ops or recurrent_ops_for(self._kernel, "float32", units)

    @contextlib.contextmanager
    def computing_with(self, ops: Ops) -> Iterator[None]:
        """Gives the network and all of its layers these `ops` during the block."""
        owners: list[Any] = [self]
        for layer in self.layers.values():
            owners += [x for x in nested_layers(layer) if isinstance(x, Layer)]
        own_ops = [owner.ops for owner in owners]
        self._imposed_ops = ops
        try:
            for owner in owners:
                owner.ops = ops
            yield
        finally:
            self._imposed_ops = None
            for owner, original in zip(owners, own_ops, strict=True):
                owner.ops = original

    def source_fields(self, node: Node) -> list[Field]:
        """Describes what a layer reads from its sources."""
        if node.cls.takes_states:
            return [self._required_state_field(source) for source in node.sources]
        if node.delays:  # A `prev:` node has the field of its source, which may not be built yet.
            return [self.fields[node.name]]
        return [self.fields[source] for source in node.sources]

    def state_field(self, name: str) -> Field | None:
        """Describes a layer's state if that is one tensor [B, S], which others can read."""
        if name not in self.memories:
            return None
        spec = self.memories[name].parts.get(name)
        if spec is None or spec.shape.rank != 2:
            return None
        return Field("float32", None, spec.shape[1:])

    def _required_state_field(self, name: str) -> Field:
        field = self.state_field(name)
        if field is None:
            raise ConfigError("from", f"{name!r} has no state [B, S]; name a rec layer")
        return field

    def time_axis(self, node: Node) -> str | None:
        """Returns the time axis that a layer runs along, if it has one."""
        axes = {field.time for field in self.source_fields(node) if field.time}
        if node.scope:
            scope_axis = self.fields[node.scope.anchor].time
            if not scope_axis:
                raise ConfigError("from", f"{node.scope.anchor!r} is no sequence to run along")
            axes.add(scope_axis)
        if len(axes) > 1:
            problem = "the sources have different time axes; reduce one, or attend to it"
            raise ConfigError("from", problem)
        return axes.pop() if axes else None

    def origin_of(self, time: str) -> tuple[str, list[Stride]]:
        """Returns the data's time axis that an axis comes from, and the strides on the way."""
        strides: list[Stride] = []
        while time in self.strided_axes:
            time, stride = self.strided_axes[time]
            strides.insert(0, stride)
        return time, strides

    def steps_along(self, time: str, data_steps: Tensor) -> Tensor:
        """Returns the steps along an axis, given those along the data's axis that it comes from."""
        _, strides = self.origin_of(time)
        for stride in strides:
            data_steps = stride.steps(data_steps)
        return data_steps

    def tables_read(self) -> contextlib.AbstractContextManager[Any]:
        """Returns a context in which embeddings and other very large weights are read only once.

        TensorFlow copies such a weight at each whole read, so a loop would copy it at every step.
        """
        if self._imposed_ops:  # A converter makes constants of all weights.
            return contextlib.nullcontext()
        tables = {}
        for node in self.nodes:
            for weight in self.layers[node.name].weights:
                if node.is_embedding or len(row_blocks(weight.shape)) > 1:
                    tables[id(weight)] = weight
        values = [(table, tf.convert_to_tensor(table)) for table in tables.values()]
        return keras.StatelessScope(values)

    def most_steps(self, nodes: Iterable[Node], otherwise: int) -> int:
        """Returns the longest sequence that these layers take step by step, up to `otherwise`."""
        max_steps = otherwise
        for node in nodes:
            limit = self.layers[node.name].length_limit(True)
            if limit:
                max_steps = min(max_steps, limit.steps)
        return max_steps

    def user_classes(self, node: Node) -> dict[str, object]:
        """Returns those of a layer's "layer class", "cell" and "loss" that a user has written.

        Each comes with its name in the network dict.
        """
        layer = self.layers[node.name]
        cell = getattr(layer, "cell", None)
        names: dict[str, object] = {}
        if is_user_class(type(layer)):
            names["layer class"] = node.kind
        if cell is not None and is_user_class(type(cell)):
            names["cell"] = node.options.get("unit")
        if node.term and is_user_class(type(node.term.loss)):
            names["loss"] = node.common.loss
        return names

    def agree_up_to_rounding(self, actual: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """Compares two versions of a layer's output by element, at this network's precision."""
        is_float32 = all(layer.compute_dtype == "float32" for layer in self.layers.values())
        tolerance = _FLOAT32_TOLERANCE if is_float32 else _MIXED_PRECISION_TOLERANCE
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=_LEAST_LARGEST_OUTPUT)
        return np.isclose(actual, expected, rtol=0, atol=tolerance * largest, equal_nan=True)

    def _add(self, node: Node, kernel: str) -> None:
        """Makes and builds one layer, and notes its output's field and its memory."""
        self._check_ids(node)
        if node.delays and node.scope:
            time = self.fields[node.scope.anchor].time
            self.fields[node.name] = dataclasses.replace(self._delayed_field(node), time=time)
        layer = self._make(node, kernel)
        self.layers[node.name] = layer
        time = self.time_axis(node)
        inputs = [dataclasses.replace(field, time=time) for field in self.source_fields(node)]
        links = {option: self.fields[name] for option, name in node.linked("output").items()}
        field = inputs[0] if node.cls.passes_ids else layer.output_field(inputs, links)
        shape = self._build(node, layer, links)
        if layer.stride:
            self.strided_axes[layer.stride.axis(time)] = (str(time), layer.stride)
            time = layer.stride.axis(time)
        if field is None:
            is_sequence = len(shape) == 3
            field = Field("float32", time if is_sequence else None, shape[-1:])
        self.fields[node.name] = field
        _check_built(node, layer, field)
        if not node.common.trainable:
            for name, weight in named_weights(layer, ""):
                if not name.startswith("/tie_to/"):  # A tied matrix belongs to its embedding.
                    weight.trainable = False
        for weight in layer.frozen_weights():
            weight.trainable = False
        if node.term:
            node.term.loss.check(field, self.fields[f"data:{node.target}"])

    def _delayed_field(self, node: Node) -> Field:
        """Predicts one step of a `prev:` node's output, since its source is built later."""
        source = f"data:{node.ids}" if node.ids else node.sources[0]
        width = self._predicted_width(source)
        if not width:
            raise ConfigError("n_out", "cannot be inferred; put a `linear` layer on the cycle")
        return self.fields[source] if node.ids else Field("float32", None, (width,))

    def _make(self, node: Node, kernel: str) -> Any:
        """Returns a new, unbuilt layer, or with `reuse_params` the layer that owns the weights."""
        owner = node.links.get("reuse_params")
        if owner:
            owner_widths = self._input_widths(self._nodes[owner])
            widths = self._input_widths(node)
            if owner_widths != widths:
                problem = f"{owner!r} reads widths {owner_widths}, but this layer {widths}"
                raise ConfigError("reuse_params", f"{problem}; match them")
            return self.layers[owner]
        arguments = self._arguments(node, vocab_size=self.source_fields(node)[0].width)
        if node.name in self.looped and not node.cls.native_in_loops:
            kernel = "plain"  # A single step would not repay a call into the kernel.
        if node.takes("kernel"):
            arguments["kernel"] = kernel
        if "tie_to" in node.links:
            arguments["tie_to"] = self.layers[node.links["tie_to"]]
        return node.cls(**arguments)

    def _arguments(self, node: Node, vocab_size: int) -> dict[str, Any]:
        """Returns the constructor's arguments. A head's n_out follows from its target."""
        target = self.fields.get(f"data:{node.target}", Field("float32"))
        n_out = node.term.loss.width(target) if node.term else target.width
        return layer_arguments(node, n_out, vocab_size)

    def _build(self, node: Node, layer: Any, links: Mapping[str, Field]) -> tuple[int | None, ...]:
        """Calls the layer on placeholders, and returns the shape of its output."""
        has_time = self.time_axis(node) is not None
        inputs = self._input_placeholders(node, layer, has_time)
        offered = _argument_placeholders(links, has_time)
        # Keras would build the layer within the call. That is too late for `state_spec`, and would
        # not give it the shapes of its links.
        build_parameters = inspect.signature(layer.build).parameters
        link_shapes = {
            f"{option}_shape": offered[option].shape
            for option in links
            if f"{option}_shape" in build_parameters
        }
        has_state = node.cls.state_spec is not Layer.state_spec
        if (has_state or link_shapes) and not layer.built:
            layer.build(keras.tree.map_structure(lambda x: x.shape, inputs), **link_shapes)
        offered |= self._add_memory(node, layer, has_time)
        try:
            result = layer.in_network(inputs, offered)
        except tf.errors.OperatorNotAllowedInGraphError:
            problem = f"{type(layer).__name__}.call() tests or loops over a tensor in Python"
            raise ConfigError("class", f"{problem}; use tf.cond or tf.while_loop") from None
        return keras.tree.flatten(result)[0].shape  # A state may follow the output.

    def _add_memory(self, node: Node, layer: Any, has_time: bool) -> dict[str, Any]:
        """Notes the layer's memory if it has one, and returns placeholders for its state."""
        memory = Memory(node.name, layer, counts_steps=node.asks_for("positions") and has_time)
        if memory.specs:
            if not has_time:
                raise ConfigError("from", "is no sequence, so the layer cannot have a state")
            self.memories[node.name] = memory
        if not memory.parts:
            return {}
        if not node.asks_for("state"):
            raise ConfigError("class", "has a state_spec(); give its call() a `state` too")
        parts = {
            name: keras.KerasTensor(spec.shape, spec.dtype.name)
            for name, spec in memory.parts.items()
        }
        state = memory.nest(parts)
        return {"state": state, "start": state}

    def _input_placeholders(self, node: Node, layer: Any, has_time: bool) -> Any:
        """Returns KerasTensors for the layer's inputs, and refuses sizes that are too large."""
        axes = (None, None) if has_time else (None,)
        fields = self.source_fields(node)
        if node.reads_ids:
            return keras.KerasTensor((*axes, *fields[0].shape), "int32")
        for field in fields:
            if field.is_ids and field.width > MAX_ONE_HOT:
                problem = f"reads {field.width:,} distinct ids as one-hot vectors"
                raise ConfigError("from", f"{problem}; put a linear layer in between")
        widths = self._input_widths(node)
        if sum(widths) * getattr(layer, "n_out", 1) > MAX_PARAMETERS:
            raise ConfigError("n_out", f"{layer.n_out:,} needs over 64 GB of weights; lower it")
        parts = [keras.KerasTensor((*axes, width), layer.compute_dtype) for width in widths]
        return parts if node.cls.takes_list else parts[0]

    def _input_widths(self, node: Node) -> list[int]:
        widths = [field.width for field in self.source_fields(node)]
        return widths if node.cls.takes_list else [sum(widths)]

    def _predicted_width(self, name: str, visiting: tuple[str, ...] = ()) -> int:
        """Predicts the width of a layer that is not built yet; 0 if it depends on itself."""
        if name in self.fields:
            return self.fields[name].width
        if name in visiting:
            return 0
        node = self._nodes[name]
        arguments = self._arguments(node, vocab_size=1)
        n_out = arguments.get("n_out", node.common.n_out)
        if n_out:
            return n_out

        def predicted_field(other: str) -> Field:
            return Field("float32", "any", (self._predicted_width(other, (*visiting, name)),))

        inputs = [predicted_field(source) for source in node.sources]
        links = {option: predicted_field(other) for option, other in node.linked("output").items()}
        field = node.cls(**arguments).output_field(inputs, links)
        if field:
            return field.width
        # Any other layer is taken to keep the width of its input.
        widths = [field.width for field in inputs]
        if node.cls.takes_list:
            return max(widths)
        return 0 if 0 in widths else sum(widths)

    def _check_ids(self, node: Node) -> None:
        """Checks that spellings go only to a `word_encoder`, and that word_dropout can work."""
        data = [self.fields[name] for name in node.sources if name.startswith("data:")]
        if node.cls.takes_spelling != any(_is_spelling(field) for field in data):
            problem = "a `word_encoder` reads 'data:bytes' of tagged or masked text"
            raise ConfigError("from", f"{problem}, and no other layer can")
        target = self.fields.get(f"data:{node.target}")
        if target and _is_spelling(target):
            raise ConfigError("target", "is a spelling, not one id per step; remove it")
        if node.common.word_dropout and self.fields[f"data:{node.ids}"].unknown is None:
            problem = "needs a vocabulary with an unknown word; use embedding_dropout"
            raise ConfigError("word_dropout", problem)

    def _check_links(self, node: Node) -> None:
        """Makes the checks that need the fields of all layers."""
        field = self.fields[node.name]
        if node.delays:
            source_field = self.fields[node.sources[0]]
            if field != source_field:
                problem = f"is {source_field}, but prev: was inferred as {field}"
                raise ConfigError("n_out", f"{problem}; end it with `linear`")
            first_output = node.options.get("initial_output", 0)
            if field.is_ids and not 0 <= first_output < field.width:
                raise ConfigError("initial_output", f"{first_output:g} is no id of the vocabulary")
        if node.penalized and (field.is_ids or (node.common.change_penalty and not field.time)):
            option = "change_penalty" if node.common.change_penalty else "activation_penalty"
            raise ConfigError(option, f"cannot act on an output {field}; remove it")
        for option, source in node.linked("start").items():
            needed = self.state_field(node.name)
            offered = self.state_field(source)
            if offered is None:  # A layer without a state gives its output.
                offered = self.fields[source]
            if offered != needed:
                problem = f"needs {needed or 'a state'}, but {source!r} gives {offered}"
                raise ConfigError(option, problem)


def _is_spelling(field: Field) -> bool:
    """Says whether each step has several ids, which are the bytes of a word."""
    return field.is_ids and bool(field.shape)


def _argument_placeholders(links: Mapping[str, Field], has_time: bool) -> dict[str, Any]:
    """Returns stand-ins for what the network offers to a layer's `call`, except its state."""
    offered = {}
    if has_time:
        for name, dtype in _PER_STEP_ARGUMENTS.items():
            offered[name] = keras.KerasTensor((None, None), dtype)
    for option, field in links.items():
        shape = field.batch_shape
        if not field.is_ids and not field.shape:  # A single number reaches a layer as a feature.
            shape = (*shape, 1)
        offered[option] = keras.KerasTensor(shape, field.dtype)
        offered[f"{option}_mask"] = keras.KerasTensor(shape[:2], "bool") if field.time else None
    return offered


def _check_built(node: Node, layer: Any, field: Field) -> None:
    if node.common.n_out not in (None, field.width):
        problem = f"is {node.common.n_out}, but the layer's sources make it {field.width}"
        raise ConfigError("n_out", f"{problem}; remove it")
    if any(weight.regularizer or weight.constraint for weight in layer.weights):
        raise ConfigError("class", "Keras regularizers and constraints are unsupported; use L2")
    if len(layer.variables) > len(layer.weights):  # The rest are seeds, as Keras' Dropout has.
        log.info("%s draws its own random numbers, which a resume does not repeat", node.path)


@contextlib.contextmanager
def _in_policy(policy: str) -> Iterator[None]:
    """Sets Keras' global dtype policy for a while.

    Unlike a `dtype` argument, this also reaches the sub-layers of a user's layer.
    """
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
