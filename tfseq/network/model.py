"""Runs the layers of a network dict on a batch. Tasks and the train loop call it."""

import math
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Cut, Field, State, Tensor
from tfseq.core.wrapping import LINE_WIDTH
from tfseq.losses.base import Head
from tfseq.losses.objective import Objective
from tfseq.network.build import BuiltLayers
from tfseq.network.calls import Outputs, Pass, Training
from tfseq.network.cycle import run_cycle
from tfseq.network.graph import main_loss
from tfseq.network.node import Node
from tfseq.network.numerics import Check
from tfseq.network.weight_names import named_weights


class Network(BuiltLayers):
    """Runs built layers on a batch and a state. It also takes the arguments of BuiltLayers.

    Args:
        cuts: By time axis, how the training data cuts long sequences into rows; see `Cut`.
        check: Fails a pass at the first layer whose output, or also gradient, is not finite.

    Attributes:
        objective: The layers' losses.
        carried: The parts of the state that pass from one batch to the next.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        data: Mapping[str, Field],
        cuts: Mapping[str, Cut] | None = None,
        seed: int = 1,
        kernel: str = "auto",
        policy: str = "float32",
        check: Check | None = None,
    ) -> None:
        super().__init__(nodes, data, seed, kernel, policy)
        self.cuts = cuts or {}
        self._check = check
        terms = {node.name: node.term for node in nodes if node.term}
        self.objective = Objective(terms, main_loss(nodes).name)
        self.carried: dict[str, tf.TensorSpec] = {}
        for node in nodes:
            if self._carries_state(node):
                self.carried |= self.memories[node.name].specs

    def _carries_state(self, node: Node) -> bool:
        """Says whether the layer's state passes from one batch to the next."""
        memory = self.memories.get(node.name)
        if memory is None:
            return False
        cut = self.cuts.get(str(self.time_axis(node)))
        sees_resets = node.name in self.looped or memory.counter or node.asks_for("reset")
        if cut == "packed" and not sees_resets:
            problem = "has a state, and packed sequences start within a chunk"
            raise ConfigError(node.path, f"{problem}; let its call() take `reset` or `positions`")
        if cut in ("padded", "packed"):  # A sequence goes on in the next batch.
            return True
        if node.carries_state is None:  # The layer leaves the choice to the data.
            return cut == "stream"
        return node.carries_state

    def zero_state(self, rows: int) -> State:
        """Returns zeros in the shape of the carried state, for a data set's first batch.

        That batch marks each row as a new sequence, so the layers' own start states replace them.
        """
        return {
            name: np.zeros((rows, *spec.shape[1:]), spec.dtype.as_numpy_dtype)
            for name, spec in self.carried.items()
        }

    def parameters(self) -> dict[str, keras.Variable]:
        """Returns every weight by "layer/name". A shared one goes by its first layer alone."""
        parameters = {}
        seen = set()
        for node in self.nodes:
            for name, weight in named_weights(self.layers[node.name], node.name):
                if id(weight) not in seen:
                    seen.add(id(weight))
                    parameters[name] = weight
        return parameters

    def frozen_parameters(self) -> dict[str, keras.Variable]:
        """Returns those of `parameters` that their layers freeze, as `trainable` False does."""
        owners = self.owners()
        named = {id(x) for layer in self.layers.values() for x in layer.frozen_weights()}
        frozen = {}
        for name, weight in self.parameters().items():
            if id(weight) in named or not owners[name].common.trainable:
                frozen[name] = weight
        return frozen

    def owners(self) -> dict[str, Node]:
        """Returns the layer that each of `parameters` belongs to."""
        parameters = self.parameters()
        owners = {}
        for node in self.nodes:
            for name, _ in named_weights(self.layers[node.name], node.name):
                if name in parameters:
                    owners[name] = node
        return owners

    def size(self) -> int:
        """Returns the number of parameters."""
        return sum(math.prod(weight.shape) for weight in self.parameters().values())

    def l2_factors(self) -> dict[str, float]:
        """Returns c in the penalty c * sum(w^2), for the weights that have one."""
        names = {id(weight): name for name, weight in self.parameters().items()}
        factors: dict[str, float] = {}
        for node in self.nodes:
            if not node.common.L2:
                continue
            for path, weight in named_weights(self.layers[node.name], ""):
                # A tied softmax shares the embedding's matrix, but not its bias.
                if path != "/tie_to/b":
                    name = names[id(weight)]
                    factors[name] = factors.get(name, 0) + node.common.L2
        return factors

    def embeddings(self) -> Iterator[tuple[Node, str, keras.Variable]]:
        """Yields each layer that looks ids up in a table W, with its data key and that table."""
        for node in self.nodes:
            layer = self.layers[node.name]
            if node.is_embedding and "reuse_params" not in node.links and hasattr(layer, "W"):
                yield node, str(node.ids), layer.W

    def run(
        self,
        batch: Batch,
        state: State,
        training: Training | None = None,
        only: Collection[str] | None = None,
        keep_all: bool = False,
        show_gates: bool = False,
        compact: bool = False,
    ) -> Pass:
        """Runs the layers, or `only` those. Those that `state` leaves out start afresh.

        Of a cycle, only the outputs that other layers read are kept, unless `keep_all` is set.
        A pass with `keep_all` serves sampling and diagnosis, and skips the constructor's `check`.
        With `show_gates`, the result has the layers' gates, and recurrent layers run more slowly.
        With `compact`, a cache in its state is not filled up to its full size.
        """
        outputs = Outputs({f"data:{key}": value for key, value in batch.values.items()})
        check = None if keep_all else self._check
        forward = Pass(self, outputs, self._masks(batch), training, check, show_gates, compact)
        for group in self.plan:
            if only is not None and group[0].name not in only:
                continue
            for node in group:
                _check_data_is_there(node, outputs)
            if len(group) == 1:
                forward.sequence(group[0], state, batch.reset)
            else:
                readers = None if keep_all else [node for node in self.nodes if node not in group]
                run_cycle(forward, group, readers, state, batch.reset)
        return forward

    def _masks(self, batch: Batch) -> dict[str, Tensor]:
        """Returns the mask [B, T] of each time axis, from the first data key that has this axis."""
        masks = {}
        lengths = {}
        for key, value in batch.values.items():
            axis = self.data[key].time
            if axis and axis not in masks:
                lengths[axis] = batch.lengths[key]
                masks[axis] = tf.sequence_mask(lengths[axis], tf.shape(value)[1])
        for axis, (source, stride) in self.strided_axes.items():
            if source in masks:
                lengths[axis] = stride.steps(lengths[source])
                padded_steps = tf.size(stride.starts(tf.shape(masks[source])[1]))
                masks[axis] = tf.sequence_mask(lengths[axis], padded_steps)
        return masks

    def heads(self, forward: Pass, only: Collection[str] | None = None) -> dict[str, Head]:
        """Returns what each loss sees of a pass, for all layers that have one or `only` those."""
        outputs = forward.whole
        heads = {}
        for name, term in self.objective.terms.items():
            if only is not None and name not in only:
                continue
            target = self.data[term.target]
            head = Head(
                layer=self.layers[name],
                target=target,
                logits=outputs.logits[name],
                output=tf.cast(outputs.values[name], tf.float32),
                inputs=outputs.inputs.get(name),
                mask=forward.masks.get(str(self.fields[name].time)),
            )
            if forward.training:
                noise = forward.training.noise.fork(name).fork("loss")
                weights = outputs.values.get(f"data:{target.weights}")
                head = head._replace(noise=noise, weights=weights)
            heads[name] = head
        return heads


def _check_data_is_there(node: Node, outputs: Outputs) -> None:
    for name in node.needs():
        if name.startswith("data:") and name not in outputs.values:
            problem = f"reads {name}, which only training and evaluation have"
            raise ConfigError(node.path, f"{problem}; use tfseq-eval")


_Row = tuple[str, str, str, str, str]  # A row of the table of layers.
_GAP = "  "  # Between its columns.


def layer_table(network: Network) -> str:
    """Returns a line per layer with its class, sources, output shape and parameter count."""
    counts = parameter_counts(network)
    rows = [("layer", "class", "from", "output", "parameters")]
    for node in network.nodes:
        kind = layer_kind(network, node)
        sources = ", ".join(source.replace("data:data", "data") for source in node.sources)
        shape = str(network.fields[node.name])
        rows.append((node.name, kind, sources, shape, f"{counts[node.name]:,}"))
    rows.append(("total", "", "", "", f"{network.size():,}"))

    rows = _with_sources_wrapped(rows)
    *text_widths, count_width = _column_widths(rows)
    lines = []
    for *texts, count in rows:
        cells = [text.ljust(width) for text, width in zip(texts, text_widths, strict=True)]
        lines.append(_GAP.join([*cells, count.rjust(count_width)]).rstrip())
    return "\n".join(lines)


def _column_widths(rows: list[_Row]) -> list[int]:
    return [max(map(len, column)) for column in zip(*rows, strict=True)]


def _with_sources_wrapped(rows: list[_Row]) -> list[_Row]:
    """Moves a layer's further sources to rows of their own, where the table would be too wide."""
    widths = _column_widths(rows)
    _, _, sources_width, _, _ = widths
    table_width = sum(widths) + len(_GAP) * (len(widths) - 1)
    room = max(1, LINE_WIDTH - (table_width - sources_width))
    wrapped = []
    for name, kind, sources, shape, count in rows:
        lines = textwrap.wrap(sources, room, break_long_words=False, break_on_hyphens=False)
        first, *others = lines or [""]
        wrapped.append((name, kind, first, shape, count))
        wrapped += [("", "", line, "", "") for line in others]
    return wrapped


def layer_kind(network: Network, node: Node) -> str:
    """Returns a layer's class with its cell, such as "rec (rhn)"."""
    unit = node.options.get("unit")
    kind = f"{node.kind} ({unit})" if isinstance(unit, str) else node.kind
    if node.name in network.looped:
        kind += ", looped"
    return kind


def parameter_counts(network: Network) -> dict[str, int]:
    """Counts each layer's parameters. A shared weight counts for its first layer."""
    uncounted = {id(weight) for weight in network.parameters().values()}
    counts = {}
    for node in network.nodes:
        counts[node.name] = 0
        for weight in network.layers[node.name].weights:
            if id(weight) in uncounted:
                uncounted.remove(id(weight))
                counts[node.name] += math.prod(weight.shape)
    return counts
