"""The model that a network dict describes."""

import collections
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Cut, Field, State
from tfseq.losses.base import Head
from tfseq.losses.objective import Objective
from tfseq.network.build import BuiltLayers, named_weights
from tfseq.network.calls import Outputs, Pass, Training, run_cycle
from tfseq.network.graph import main_loss
from tfseq.network.node import Node


class Network(BuiltLayers):
    """Runs built layers on a batch and a state. It also takes the arguments of BuiltLayers.

    Args:
        cuts: How the training data cuts each time axis, if it does.
        check: Fails a pass at the first layer whose output, or also gradient, is not finite.
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        data: Mapping[str, Field],
        cuts: Mapping[str, Cut] | None = None,
        seed: int = 1,
        kernel: str = "auto",
        policy: str = "float32",
        check: Literal["outputs", "gradients"] | None = None,
    ) -> None:
        super().__init__(nodes, data, seed, kernel, policy)
        self.cuts, self._check = cuts or {}, check
        self.objective = Objective({x.name: x.term for x in nodes if x.term}, main_loss(nodes).name)
        self.carried: dict[str, tf.TensorSpec] = {}  # What passes from one batch to the next.
        for node in filter(self._carries, nodes):
            self.carried |= self.memories[node.name].specs

    def _carries(self, node: Node) -> bool:
        if not (memory := self.memories.get(node.name)):
            return False
        cut = self.cuts.get(str(self.time_axis(node)))
        sees_resets = node.name in self.looped or memory.counter or node.asks_for("reset")
        if cut == "packed" and not sees_resets:
            problem = "has a state, and packed sequences start within a chunk"
            raise ConfigError(node.path, f"{problem}; let its call() take `reset` or `positions`")
        streams = cut == "stream" and node.carries_state is not False
        return streams or cut in ("padded", "packed") or bool(node.carries_state)

    def zero_state(self, rows: int) -> State:
        """Returns the carried state before a data set's first batch, whose resets replace it."""
        specs = self.carried.items()
        return {k: np.zeros((rows, *x.shape[1:]), x.dtype.as_numpy_dtype) for k, x in specs}

    def parameters(self) -> dict[str, keras.Variable]:
        """Returns every weight once, by "layer/name"."""
        found: dict[int, tuple[str, keras.Variable]] = {}
        for node in self.nodes:
            for name, weight in named_weights(self.layers[node.name], node.name):
                found.setdefault(id(weight), (name, weight))
        return dict(found.values())

    def owners(self) -> dict[str, Node]:
        """Returns the layer that each of `parameters` belongs to."""
        weights, found = self.parameters(), dict[str, Node]()
        for node in self.nodes:
            named = named_weights(self.layers[node.name], node.name)
            found |= {name: node for name, _ in named if name in weights}
        return found

    def size(self) -> int:
        """Returns the number of parameters."""
        return sum(math.prod(weight.shape) for weight in self.parameters().values())

    def l2_factors(self) -> dict[str, float]:
        """Returns c in the penalty c * sum(w^2), for the weights that have one."""
        names = {id(weight): name for name, weight in self.parameters().items()}
        factors: dict[str, float] = {}
        for node in self.nodes:
            for name, weight in named_weights(self.layers[node.name], ""):
                # A tied softmax shares the embedding's matrix, but not its bias.
                if node.common.L2 and name != "/tie_to/b":
                    factors[names[id(weight)]] = factors.get(names[id(weight)], 0) + node.common.L2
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
    ) -> Pass:
        """Runs the layers, or `only` those. Those that `state` leaves out start afresh.

        Of a cycle, only the outputs that other layers read are kept, unless `keep_all` is set.
        Such a pass serves sampling, and is not checked for values that are not finite.
        """
        masks = {
            str(self.data[key].time): tf.sequence_mask(batch.lengths[key], tf.shape(x)[1])
            for key, x in reversed(batch.values.items())
            if self.data[key].time
        }
        out = Outputs({f"data:{key}": x for key, x in batch.values.items()})
        caller = Pass(self, out, masks, training, None if keep_all else self._check)
        for group in (group for group in self.plan if only is None or group[0].name in only):
            for node in group:
                for name in node.needs():
                    if name.startswith("data:") and name not in out.values:
                        problem = f"reads {name}, which only training and evaluation have"
                        raise ConfigError(node.path, f"{problem}; use tfseq-eval")
            if len(group) == 1:
                caller.sequence(group[0], state, batch.reset)
            else:
                readers = None if keep_all else [x for x in self.nodes if x not in group]
                run_cycle(caller, group, readers, state, batch.reset)
        return caller

    def heads(self, done: Pass) -> dict[str, Head]:
        """Returns what each loss sees of a pass, by layer."""
        out, heads = done.whole, {}
        for name, term in self.objective.terms.items():
            output = tf.cast(out.values[name], tf.float32)
            mask = done.masks.get(str(self.fields[name].time))
            given = self.data[term.target], out.logits[name], output, out.inputs.get(name), mask
            noise = done.training.noise.fork(name).fork("loss") if done.training else None
            weights = out.values.get(f"data:{given[0].weights}") if done.training else None
            heads[name] = Head(self.layers[name], *given, noise, weights)
        return heads


def layer_table(network: Network) -> str:
    """Returns a line per layer with its class, sources, output shape and parameter count."""
    counts: collections.Counter[str] = collections.Counter()
    uncounted = {id(weight) for weight in network.parameters().values()}
    for node in network.nodes:
        for weight in network.layers[node.name].weights:
            counts[node.name] += math.prod(weight.shape) * (id(weight) in uncounted)
            uncounted.discard(id(weight))
    rows = [("layer", "class", "from", "output", "parameters")]
    for node in network.nodes:
        unit = node.options.get("unit")
        kind = f"{node.kind} ({unit})" if isinstance(unit, str) else node.kind
        kind += ", in a loop" * (node.name in network.looped)
        sources = ", ".join(source.replace("data:data", "data") for source in node.sources)
        shape = str(network.fields[node.name])
        rows.append((node.name, kind, sources, shape, f"{counts[node.name]:,}"))
    rows.append(("total", "", "", "", f"{network.size():,}"))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    cells = ([*map(str.ljust, row[:-1], widths), row[-1].rjust(widths[-1])] for row in rows)
    return "\n".join(map("  ".join, cells))
