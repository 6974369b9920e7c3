"""The Keras model that a network dict describes."""

import collections
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal

import keras
import tensorflow as tf

from tfseq.layers.previous import Previous
from tfseq.layers.rec import Rec
from tfseq.network.build import Blueprint
from tfseq.network.calls import Caller, Outputs, Training
from tfseq.network.cycle import run_cycle
from tfseq.network.graph import main_loss, training_plan
from tfseq.network.node import Node
from tfseq.network.weights import named_weights
from tfseq.structs import Batch, Spec, State, Tensor


class Network(keras.Model):
    """(batch, state) -> Outputs, over checked nodes.

    Args:
        nodes: From `check_network`.
        data: The shape of each data key.
        seed: With a layer's name, it fixes that layer's initial weights.
        kernel: How recurrences are computed.
        policy: The Keras dtype policy of the layers.
        check: Fails a pass at the first layer whose output, or also gradient, is not finite.

    Attributes:
        main_loss: The name of the layer whose loss is the score.
        plan: The nodes in the order in which they run; those of a cycle form one group.
        looped: The names of the layers that training runs step by step.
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
        self.main_loss, self.plan = main_loss(nodes), training_plan(nodes)
        self.looped = {node.name for group in self.plan if len(group) > 1 for node in group}
        # A single step does not repay a call into the native kernel.
        kernels = {node.name: "plain" if node.name in self.looped else kernel for node in nodes}
        self._blueprint = Blueprint(nodes, data, seed, kernels, policy)
        self.specs, self.by_name = self._blueprint.specs, self._blueprint.layers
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
            layer = self.by_name[node.name]
            if node.is_embedding and "reuse_params" not in node.links and hasattr(layer, "W"):
                yield node, str(node.ids), layer.W

    def recurrent_layers(self) -> dict[str, Any]:
        """Returns the layers that have a state, in order."""
        layers = ((node.name, self.by_name[node.name]) for node in self.nodes)
        return {name: layer for name, layer in layers if isinstance(layer, Rec | Previous)}

    def run(self, batch: Batch, state: State, training: Training | None = None) -> Outputs:
        """Runs every layer. Recurrent layers that `state` leaves out start afresh."""
        return self.caller(batch, state, training).whole

    def caller(
        self,
        batch: Batch,
        state: State,
        training: Training | None = None,
        only: Collection[str] | None = None,
        keep_all: bool = False,
    ) -> Caller:
        """Runs the layers, or `only` those, and returns what could run more.

        Of a cycle, only the outputs that other layers read are kept, unless `keep_all` is set.
        """
        masks = {
            key: tf.sequence_mask(batch.lengths[key], tf.shape(ids)[1])
            for key, ids in batch.values.items()
            if ids.shape.rank > 1
        }
        out = Outputs({f"data:{key}": ids for key, ids in batch.values.items()})
        caller = Caller(self._blueprint, out, masks, training, self._check)
        for group in self.plan:
            if only is not None and group[0].name not in only:
                continue
            if len(group) == 1:
                caller.sequence(group[0], state.get(group[0].name), batch.reset)
            else:
                wanted = {name for node in self.nodes if node not in group for name in node.needs()}
                run_cycle(caller, group, self.looped if keep_all else wanted, state, batch.reset)
        return caller

    def call(self, batch: Batch, state: State | None = None) -> tuple[dict[str, Tensor], State]:
        """Returns the logits of the layers with a loss, and the new state."""
        out = self.run(batch, state or {})
        return out.logits, out.state


def layer_table(network: Network) -> str:
    """Returns a line per layer with its class, sources, output shape and parameter count."""
    counts: collections.Counter[str] = collections.Counter()
    uncounted = {id(weight) for weight in network.parameters().values()}
    for node in network.nodes:
        for weight in network.by_name[node.name].weights:
            counts[node.name] += math.prod(weight.shape) * (id(weight) in uncounted)
            uncounted.discard(id(weight))
    rows = [("layer", "class", "from", "output", "parameters")]
    for node in network.nodes:
        unit = node.options.get("unit")
        kind = f"{node.kind} ({unit})" if isinstance(unit, str) else node.kind
        kind += ", in a loop" * (node.name in network.looped)
        sources = ", ".join(source.replace("data:data", "data") for source in node.sources)
        shape = str(network.specs[node.name])
        rows.append((node.name, kind, sources, shape, f"{counts[node.name]:,}"))
    rows.append(("total", "", "", "", f"{network.size():,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])]) for row in rows
    )
