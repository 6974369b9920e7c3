"""Checks how the layers of a network dict fit together, and orders them. No data is needed."""

import graphlib
import logging
from collections.abc import Collection, Mapping
from typing import Any

from tfseq.errors import ConfigError, show, unknown
from tfseq.layers.rec import START_NAMES, Rec
from tfseq.network.node import OUTPUT, Node, errors_at, parse_node
from tfseq.options import check_value

log = logging.getLogger(__name__)

DEFAULT_TARGET = "classes"
MAX_LAYERS = 2000


def check_network(network: Mapping[str, dict[str, Any]], data_keys: Collection[str]) -> list[Node]:
    """Returns the layers that a loss depends on, each after the ones that it needs."""
    if len(network) > MAX_LAYERS:
        raise ConfigError("network", f"has {len(network)} layers; the limit is {MAX_LAYERS}")
    nodes = {name: parse_node(name, entry, f"network.{name}") for name, entry in network.items()}
    needs = {name: _needs(node, nodes, data_keys) for name, node in nodes.items()}
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as error:
        cycle = error.args[1]
        problem = f"the layers form a cycle, {' -> '.join(cycle)}; remove one of these links"
        raise ConfigError(f"network.{cycle[0]}.from", problem) from None
    for node in nodes.values():
        _check_layer(node, nodes, data_keys)
    if OUTPUT not in nodes:
        raise ConfigError("network", f"has no layer called {OUTPUT!r}; give the last one that name")

    used = {name for name, node in nodes.items() if node.common.loss or node.common.is_output_layer}
    for name in reversed(order):
        if name in used:
            used.update(needs[name])
        else:
            log.warning("network.%s: no loss depends on this layer, so it is left out", name)
    return [nodes[name] for name in order if name in used]


def start_layer(node: Node) -> str | None:
    """Returns the layer that `initial_state` names, if it names one."""
    value = node.options.get("initial_state")
    return value if isinstance(value, str) and value not in START_NAMES else None


def reads_ids(node: Node) -> bool:
    """Whether the layer looks its input up in a table, as an embedding does."""
    only_data = len(node.sources) == 1 and node.sources[0].startswith("data:")
    return only_data and node.takes("vocab_size")


def layer_arguments(node: Node, n_out: int, vocab_size: int) -> dict[str, Any]:
    """Returns the constructor arguments, given the sizes of the target and of the ids read."""
    arguments = {name: value for name, value in node.options.items() if name != "tie_to"}
    if node.takes("n_out") and (node.common.loss or node.common.target):
        arguments.setdefault("n_out", n_out)
    if reads_ids(node):
        arguments["vocab_size"] = vocab_size
    if start_layer(node):
        del arguments["initial_state"]
    return arguments


def _needs(node: Node, nodes: Mapping[str, Node], data_keys: Collection[str]) -> list[str]:
    """Returns the layers that `node` refers to, and checks that they exist."""
    if not node.sources:
        raise ConfigError(f"{node.path}.from", "is empty; name a layer, or 'data'")
    data = [f"data:{key}" for key in data_keys]
    references: list[tuple[str, Any, Collection[str]]]
    references = [("from", source, ["data"]) for source in node.sources if source not in data]
    references += [
        ("initial_state", start_layer(node), START_NAMES),
        ("reuse_params", node.common.reuse_params, []),
        ("tie_to", check_value(node.options.get("tie_to"), str | None, f"{node.path}.tie_to"), []),
    ]
    for option, name, others in references:
        if name is not None and name not in nodes:
            raise ConfigError(f"{node.path}.{option}", unknown("layer", name, [*nodes, *others]))
    return [name for _, name, _ in references if name is not None]


def _check_layer(node: Node, nodes: Mapping[str, Node], data_keys: Collection[str]) -> None:
    common = node.common
    if common.target is not None and common.target not in data_keys:
        raise ConfigError(f"{node.path}.target", unknown("data key", common.target, data_keys))
    if common.dropout and any(source.startswith("data:") for source in node.sources):
        problem = "cannot act on ids; put it on the next layer, or use embedding_dropout"
        raise ConfigError(f"{node.path}.dropout", problem)
    if common.reuse_params:
        owner = nodes[common.reuse_params]
        if (owner.cls, owner.options) != (node.cls, node.options):
            raise ConfigError(
                f"{node.path}.reuse_params",
                f"{owner.name!r} has another class or other options; make them equal, or use "
                "tie_to to share an embedding with a softmax",
            )
        if not common.trainable:
            raise ConfigError(f"{node.path}.trainable", f"set it on {owner.name!r}, the owner")
    if common.vectors and not reads_ids(node):
        raise ConfigError(f"{node.path}.vectors", "needs an embedding; move it to that layer")
    if getattr(node.cls, "takes_states", False):
        for source in node.sources:
            if source not in nodes or not issubclass(nodes[source].cls, Rec):
                raise ConfigError(f"{node.path}.from", f"{source!r} has no state; name a rec layer")
    tied = node.options.get("tie_to")
    if tied and (not reads_ids(nodes[tied]) or reads_ids(node)):
        problem = f"must lead from a dense layer to an embedding, but got {tied!r}"
        raise ConfigError(f"{node.path}.tie_to", problem)
    # Constructors check what annotations cannot, and allocate nothing.
    with errors_at(node.path):
        layer = node.cls(**layer_arguments(node, n_out=1, vocab_size=1))
    activation = getattr(layer, "activation", None)
    if common.loss and activation not in ("softmax", "log_softmax"):
        problem = f"'ce' needs a softmax, but the activation is {show(activation)}"
        raise ConfigError(f"{node.path}.loss", f"{problem}; use the class 'softmax'")
