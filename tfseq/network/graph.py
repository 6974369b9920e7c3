"""Checks how the layers of a network dict fit together, and orders them. No data is needed."""

import dataclasses
import graphlib
import logging
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from tfseq.errors import ConfigError, show, unknown
from tfseq.layers.choice import Choice, Decide, Ids
from tfseq.layers.crf import CRF
from tfseq.layers.previous import Previous
from tfseq.layers.rec import Rec
from tfseq.network.node import OUTPUT, WEIGHT_LINKS, Node, errors_at
from tfseq.network.subnetwork import flatten

log = logging.getLogger(__name__)

MAX_LAYERS = 2000


def check_network(network: Mapping[str, dict[str, Any]], data_keys: Collection[str]) -> list[Node]:
    """Returns the layers that are used, each after those that it needs within a step."""
    if len(network) > MAX_LAYERS:
        raise ConfigError("network", f"has {len(network)} layers; the limit is {MAX_LAYERS}")
    nodes = flatten(network)
    for node in nodes.values():
        _check_references(node, nodes, data_keys)
    search_order(nodes.values())
    order = _ordered(nodes.values(), lambda node: node.needs(same_step=True, weights=True))
    sparse = {f"data:{key}": key for key in data_keys}
    for node in order:
        if issubclass(node.cls, Ids) and node.sources[0] in sparse:
            sparse[node.name] = sparse[node.sources[0]]
    sparse |= {
        n.name: sparse[n.sources[0]] for n in order if n.cls is Previous and n.sources[0] in sparse
    }
    for node in order:
        ids = sparse.get(node.sources[0]) if len(node.sources) == 1 else None
        nodes[node.name] = dataclasses.replace(node, ids=ids)
    for node in nodes.values():
        _check_layer(node, nodes, data_keys, sparse)
    main_loss(list(nodes.values()))

    roots = [name for name, node in nodes.items() if _is_root(node)]
    used = reachable(roots, nodes, lambda node: [*node.needs(weights=True), *node.links.values()])
    for node in order:
        if node.name not in used and node.cls is not Previous:
            log.warning("%s: no loss depends on this layer, so it is left out", node.path)
    return [nodes[node.name] for node in order if node.name in used]


def main_loss(nodes: Sequence[Node]) -> str:
    """Returns the layer whose loss is the score: `output`, or the softmax behind it."""
    by_name = {node.name: node for node in nodes}
    node = by_name.get(OUTPUT) or by_name.get(f"{OUTPUT}/{OUTPUT}")
    if node is None:
        raise ConfigError("network", f"has no layer called {OUTPUT!r}; give the last one that name")
    while issubclass(node.cls, Decide):
        node = by_name[node.sources[0]]
    node = by_name[node.links.get("scores", node.name)]
    if not node.common.loss:
        raise ConfigError(f"{node.path}.loss", "is missing; set it to 'ce'")
    return node.name


def search_order(nodes: Iterable[Node]) -> list[Node]:
    """Orders the layers as a search runs them: a choice comes after its scores."""
    return _ordered(nodes, lambda n: [*n.needs(same_step=True), n.links.get("scores", "")])


def training_plan(nodes: Sequence[Node]) -> list[tuple[Node, ...]]:
    """Groups ordered layers: each cycle through `prev:` is one group, and needs a time loop."""
    by_name = {node.name: node for node in nodes}
    inner = {node.name: node for node in nodes if node.scope}
    before = {name: reachable(inner[name].needs(), inner, Node.needs) for name in inner}
    leader = {
        name: next((x for x in inner if x in before[name] and name in before[x]), name)
        for name in inner
    }
    groups: dict[str, list[Node]] = {}
    for node in nodes:
        groups.setdefault(leader.get(node.name, node.name), []).append(node)
    needs = {
        first: sorted(
            {leader.get(x, x) for n in group for x in n.needs() if x in by_name} - {first}
        )
        for first, group in groups.items()
    }
    return [tuple(groups[first]) for first in _sorted(needs, by_name)]


def reachable(
    starts: Iterable[str], nodes: Mapping[str, Node], edges: Callable[[Node], Iterable[str]]
) -> set[str]:
    """Returns those of `nodes` that can be reached from `starts`, themselves included."""
    found, pending = set[str](), list(starts)
    while pending:
        if (name := pending.pop()) in nodes and name not in found:
            found.add(name)
            pending += edges(nodes[name])
    return found


def layer_arguments(node: Node, n_out: int, vocab_size: int) -> dict[str, Any]:
    """Returns the constructor arguments, given the sizes of the target and of the ids read."""
    arguments = dict(node.options)
    if node.takes("n_out") and (node.common.loss or node.common.target):
        arguments.setdefault("n_out", n_out)
    if node.is_embedding:
        arguments["vocab_size"] = vocab_size
    return arguments


def _is_root(node: Node) -> bool:
    is_end = node.scope is not None and node.name == f"{node.scope.name}/end"
    steers = is_end or issubclass(node.cls, Choice | Decide)
    return bool(node.common.loss or node.common.is_output_layer or steers)


def _ordered(nodes: Iterable[Node], needs: Callable[[Node], Iterable[str]]) -> list[Node]:
    by_name = {node.name: node for node in nodes}
    graph = {name: [x for x in needs(node) if x in by_name] for name, node in by_name.items()}
    return [by_name[name] for name in _sorted(graph, by_name)]


def _sorted(graph: Mapping[str, list[str]], nodes: Mapping[str, Node]) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(graph).static_order())
    except graphlib.CycleError as error:
        cycle = [nodes[name] for name in error.args[1]]
        inside = all(node.scope for node in cycle)
        fix = "read one of them as 'prev:NAME'" if inside else "remove one of these links"
        chain = " -> ".join(node.name.rpartition("/")[2] if inside else node.name for node in cycle)
        problem = f"the layers form a cycle, {chain}; {fix}"
        raise ConfigError(f"{cycle[0].path}.from", problem) from None


def _check_references(node: Node, nodes: Mapping[str, Node], data_keys: Collection[str]) -> None:
    if not node.sources:
        raise ConfigError(f"{node.path}.from", "is empty; name a layer, or 'data'")
    data = [f"data:{key}" for key in data_keys]
    references = [("from", source) for source in node.sources if source not in data]
    for option, name in (*references, *node.links.items()):
        if option == "position":
            if name not in data:
                raise ConfigError(f"{node.path}.position", unknown("data key", name, data))
            continue
        if name not in nodes:
            outer = {name.partition("/")[0] for name in nodes}
            others = {
                "from": ["data"],
                "initial_state": ["zeros", "ones", "var", "keep_over_epoch"],
            }
            problem = unknown("layer", name, [*outer, *others.get(option, ())])
            raise ConfigError(f"{node.path}.{'from' if option == 'scores' else option}", problem)
        other = nodes[name]
        inside = node.scope and other.scope and node.scope.name == other.scope.name
        if inside and option not in ("from", "scores", *WEIGHT_LINKS):
            raise ConfigError(f"{node.path}.{option}", "must name a layer outside, as 'base:NAME'")
    if node.scope and node.scope.anchor not in (*nodes, *data):
        problem = unknown("layer or data key", node.scope.anchor, [*nodes, *data])
        raise ConfigError(f"network.{node.scope.name}", problem)


def _check_layer(
    node: Node, nodes: Mapping[str, Node], data_keys: Collection[str], sparse: Collection[str]
) -> None:
    common = node.common
    if common.target is not None and common.target not in data_keys:
        raise ConfigError(f"{node.path}.target", unknown("data key", common.target, data_keys))
    if common.dropout and any(source in sparse for source in node.sources):
        problem = "cannot act on ids; put it on the next layer, or use embedding_dropout"
        raise ConfigError(f"{node.path}.dropout", problem)
    if common.word_dropout and not node.is_embedding:
        raise ConfigError(f"{node.path}.word_dropout", "belongs on a layer that embeds words")
    for read in filter(None, map(nodes.get, node.sources)):
        if issubclass(read.cls, CRF) and read.common.loss:
            problem = f"cannot read {read.name!r}, a CRF with a loss; read that layer's sources"
            raise ConfigError(f"{node.path}.from", problem)
    if common.vectors and (not node.is_embedding or "reuse_params" in node.links):
        raise ConfigError(f"{node.path}.vectors", "belongs on the layer that owns an embedding")
    if getattr(node.cls, "takes_ids", False) and not node.ids:
        raise ConfigError(f"{node.path}.from", "must name one source of ids, such as a `choice`")
    if issubclass(node.cls, Decide) and node.sources[0] not in nodes:
        raise ConfigError(f"{node.path}.from", "must name a `rec` layer that has a `choice`")
    if "scores" in node.links and not nodes[node.links["scores"]].common.loss:
        raise ConfigError(f"{nodes[node.links['scores']].path}.loss", "is missing; set it to 'ce'")
    if getattr(node.cls, "takes_states", False):
        for source in node.sources:
            if source not in nodes or not issubclass(nodes[source].cls, Rec):
                raise ConfigError(f"{node.path}.from", f"{source!r} has no state; name a rec layer")
    _check_sharing(node, nodes)
    # Constructors check what annotations cannot, and allocate nothing.
    with errors_at(node.path):
        layer = node.cls(**layer_arguments(node, n_out=1, vocab_size=1))
    activation = getattr(layer, "activation", None)
    if isinstance(layer, CRF):
        if node.loss_opts.label_smoothing:
            raise ConfigError(f"{node.path}.loss_opts", "a CRF has no label_smoothing; remove it")
    elif common.loss and activation not in ("softmax", "log_softmax"):
        problem = f"'ce' needs a softmax, but the activation is {show(activation)}"
        raise ConfigError(f"{node.path}.loss", f"{problem}; use the class 'softmax'")


def _check_sharing(node: Node, nodes: Mapping[str, Node]) -> None:
    if "reuse_params" in node.links:
        owner = nodes[node.links["reuse_params"]]
        if (owner.cls, owner.options, owner.is_embedding) != (
            node.cls,
            node.options,
            node.is_embedding,
        ):
            raise ConfigError(
                f"{node.path}.reuse_params",
                f"{owner.name!r} has another class or other options; make them equal, or use "
                "tie_to to share an embedding with a softmax",
            )
        if not node.common.trainable:
            raise ConfigError(f"{node.path}.trainable", f"set it on {owner.name!r}, the owner")
    tied = node.links.get("tie_to")
    if tied and (not nodes[tied].is_embedding or node.is_embedding):
        problem = f"must lead from a dense layer to an embedding, but got {tied!r}"
        raise ConfigError(f"{node.path}.tie_to", problem)
