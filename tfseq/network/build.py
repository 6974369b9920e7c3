"""Makes the Keras layers of checked nodes, and infers the shape of each output."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import keras

from tfseq.errors import ConfigError
from tfseq.layers.attention import Attention
from tfseq.layers.choice import Ids
from tfseq.layers.previous import Previous
from tfseq.layers.rec import Rec
from tfseq.network.graph import layer_arguments
from tfseq.network.node import DEFAULT_TARGET, Node, errors_at
from tfseq.network.weights import named_weights
from tfseq.process import seeded
from tfseq.seeds import derive_seed
from tfseq.structs import Spec

MAX_ONE_HOT = 1024
MAX_PARAMETERS = 1 << 34


class Blueprint:
    """The built layers of a network.

    Args:
        nodes: From `check_network`.
        data: The shape of each data key.
        seed: With a layer's name, it fixes that layer's initial weights.
        kernels: How each layer computes, by name.
        policy: The Keras dtype policy of the layers.

    Attributes:
        layers: By name.
        specs: The output of each layer, and of each data key as "data:KEY".
    """

    def __init__(
        self,
        nodes: Sequence[Node],
        data: Mapping[str, Spec],
        seed: int,
        kernels: Mapping[str, str],
        policy: str,
    ) -> None:
        self._nodes = {node.name: node for node in nodes}
        self.specs = {f"data:{key}": spec for key, spec in data.items()}
        self.layers: dict[str, Any] = {}
        for node in nodes:
            with (
                seeded(derive_seed(seed, node.name)),
                errors_at(node.path),
                _default_policy(policy),
            ):
                self._add(node, kernels[node.name])
        for node in nodes:
            with errors_at(node.path):
                self._check_links(node)

    def source_specs(self, node: Node) -> list[Spec]:
        """Returns the shapes of what a layer reads from its sources."""
        if getattr(node.cls, "takes_states", False):
            return [Spec(self.layers[source].state_size, False, None) for source in node.sources]
        if node.cls is Previous:
            return [self.specs[node.name]]
        return [self.specs[source] for source in node.sources]

    def time_axis(self, node: Node) -> str | None:
        """Returns the data key whose time axis a layer runs along, if it has one."""
        axes = {spec.time for spec in self.source_specs(node)} - {None}
        if node.scope:
            if not self.specs[node.scope.anchor].time:
                raise ConfigError("from", f"{node.scope.anchor!r} is no sequence to run along")
            axes.add(self.specs[node.scope.anchor].time)
        if len(axes) > 1:
            problem = "the sources have different time axes; reduce one, or attend to it"
            raise ConfigError("from", problem)
        return next(iter(axes), None)

    def _add(self, node: Node, kernel: str) -> None:
        target = self._target(node)
        self._check_ids(node)
        if node.cls is Previous and node.scope:
            time = self.specs[node.scope.anchor].time
            size = (
                self.specs[f"data:{node.ids}"].dim if node.ids else self._width(node.sources[0], ())
            )
            if size is None:
                raise ConfigError("n_out", "cannot be inferred; put a `linear` layer on the cycle")
            self.specs[node.name] = Spec(size, bool(node.ids), time)
        if owner := node.links.get("reuse_params"):
            layer, widths = self.layers[owner], self._widths(self._nodes[owner])
            if widths != self._widths(node):
                problem = f"{owner!r} reads widths {widths}, but this layer {self._widths(node)}"
                raise ConfigError("reuse_params", f"{problem}; match them")
        else:
            arguments = layer_arguments(node, target.dim, self.source_specs(node)[0].dim)
            if node.takes("kernel"):
                arguments["kernel"] = kernel
            if "tie_to" in node.links:
                arguments["tie_to"] = self.layers[node.links["tie_to"]]
            layer = node.cls(**arguments)
        self.layers[node.name] = layer
        shape, time = layer(self._symbolic_inputs(node, layer)).shape, self.time_axis(node)
        if any(weight.regularizer or weight.constraint for weight in layer.weights):
            raise ConfigError("class", "Keras regularizers and constraints are unsupported; use L2")
        if not node.common.trainable:
            for name, weight in named_weights(layer, ""):
                weight.trainable = weight.trainable and name.startswith("/tie_to/")
        time = self.specs[node.links["position"]].time if "position" in node.links else time
        spec = Spec(shape[-1], False, time if len(shape) == 3 else None)
        if isinstance(layer, Ids | Previous):
            spec = self.source_specs(node)[0]
        self.specs[node.name] = spec
        if node.common.loss and (spec.dim < target.dim or spec.time != target.time):
            fix = "check the layer's sources" if target.time else "put a `reduce` layer before it"
            fix = "remove n_out" if spec.time == target.time else fix
            raise ConfigError("loss", f"the output is {spec}, but the target is {target}; {fix}")

    def _check_ids(self, node: Node) -> None:
        data = [self.specs[name] for name in node.sources if name.startswith("data:")]
        if getattr(node.cls, "takes_spelling", False) != any(spec.spelled for spec in data):
            problem = "a `word_encoder` reads 'data:bytes' of tagged or masked text"
            raise ConfigError("from", f"{problem}, and no other layer can")
        if self._target(node).spelled:
            raise ConfigError("target", "is a spelling, not one id per step; remove it")
        if node.common.word_dropout and self.specs[f"data:{node.ids}"].unknown is None:
            problem = "needs a vocabulary with an unknown word; use embedding_dropout"
            raise ConfigError("word_dropout", problem)
        if (position := node.links.get("position")) and position != "data:positions":
            raise ConfigError("position", f"{position!r} holds no positions; use 'data:positions'")

    def _target(self, node: Node) -> Spec:
        return self.specs[f"data:{node.common.target or DEFAULT_TARGET}"]

    def _width(self, name: str, visiting: tuple[str, ...]) -> int | None:
        """Predicts the width of a layer that is not built yet; None if it depends on itself."""
        if name in self.specs or name in visiting:
            return self.specs[name].dim if name in self.specs else None
        node, visiting = self._nodes[name], (*visiting, name)
        if node.takes("n_out"):
            return layer_arguments(node, self._target(node).dim, 1).get("n_out")
        if issubclass(node.cls, Attention):
            return self._width(node.links["base"], visiting)
        widths = [self._width(source, visiting) for source in node.sources]
        if getattr(node.cls, "takes_list", False):
            return max(filter(None, widths), default=None)
        return None if None in widths else sum(filter(None, widths))

    def _widths(self, node: Node) -> list[int]:
        widths = [spec.dim for spec in self.source_specs(node)]
        return widths if getattr(node.cls, "takes_list", False) else [sum(widths)]

    def _symbolic_inputs(self, node: Node, layer: Any) -> Any:
        axes = (None, None) if self.time_axis(node) else (None,)
        if node.reads_ids:
            spelled = getattr(layer, "takes_spelling", False)
            return keras.KerasTensor((*axes, None) if spelled else axes, "int32")
        if node.cls is Previous and node.ids:
            return keras.KerasTensor((*axes, 1))
        for spec in self.source_specs(node):
            if spec.sparse and spec.dim > MAX_ONE_HOT:
                problem = f"reads {spec.dim:,} distinct ids as one-hot vectors"
                raise ConfigError("from", f"{problem}; put a linear layer in between")
        widths = self._widths(node)
        if sum(widths) * getattr(layer, "n_out", 1) > MAX_PARAMETERS:
            raise ConfigError("n_out", f"{layer.n_out:,} needs over 64 GB of weights; lower it")
        parts = [keras.KerasTensor((*axes, width), layer.compute_dtype) for width in widths]
        if isinstance(layer, Attention):
            values, keys = (self.specs[node.links[option]] for option in ("base", "base_ctx"))
            if values.sparse or keys.sparse or not values.time or keys.time != values.time:
                problem = f"needs two sequences on one time axis, got {values} and {keys}"
                raise ConfigError("base", problem)
            return parts + [
                keras.KerasTensor((None, None, x.dim), layer.compute_dtype) for x in (values, keys)
            ]
        return parts if getattr(layer, "takes_list", False) else parts[0]

    def _check_links(self, node: Node) -> None:
        if node.cls is Previous and self.specs[node.name] != self.specs[node.sources[0]]:
            problem = f"is {self.specs[node.sources[0]]}, but prev: was inferred as"
            raise ConfigError("n_out", f"{problem} {self.specs[node.name]}; end it with `linear`")
        spec, first = self.specs[node.name], node.options.get("initial_output", 0)
        if node.cls is Previous and spec.sparse and not 0 <= first < spec.dim:
            raise ConfigError("initial_output", f"{first:g} is no id of the vocabulary")
        for option in node.links.keys() & {"initial_state", "initial_output"}:
            source, size = node.links[option], self.layers[node.name].state_size
            other, found = self.layers[source], self.specs[source]
            found = Spec(other.state_size, False, None) if isinstance(other, Rec) else found
            if found != Spec(size, False, None):
                raise ConfigError(option, f"needs [B, {size}], but {source!r} gives {found}")


@contextlib.contextmanager
def _default_policy(policy: str) -> Iterator[None]:
    """Reaches the sub-layers of a user's layer too, which a `dtype` argument would not."""
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)
