"""Checks how the layers of a network dict fit together, and orders them. No data is needed."""

import dataclasses
import graphlib
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from tfseq.core.errors import ConfigError, Mistakes, check_each, errors_at, unknown
from tfseq.core.logs import log
from tfseq.core.process import seeded
from tfseq.core.structs import Field
from tfseq.network.node import OUTPUT, WEIGHT_LINKS, Node
from tfseq.network.subnetwork import MAX_LAYERS, flatten


def check_network(network: Mapping[str, dict[str, Any]], data: Mapping[str, Field]) -> list[Node]:
    """Returns the layers that are used, each after those that it needs within a step."""
    if len(network) > MAX_LAYERS:
        raise ConfigError("network", f"has {len(network)} layers; the limit is {MAX_LAYERS}")
    with Mistakes() as mistakes:
        nodes, broken = flatten(network, mistakes)
        for node in nodes.values():
            with mistakes.noted():
                if broken.isdisjoint(
                    [*node.sources, *node.links.values(), node.scope and node.scope.anchor]
                ):
                    _check_references(node, nodes, data)
        if mistakes.errors:  # The later checks need a whole network, but each constructor can run.
            check_each(_tried, nodes.values())
    search_order(nodes.values())
    order = _ordered(nodes.values(), lambda node: node.needs(same_step=True, weights=True))
    sparse = {f"data:{key}": key for key, field in data.items() if field.is_ids}
    for node in order * 2:  # A `prev:` may come before its source.
        if node.cls.passes_ids and node.sources[0] in sparse:
            sparse[node.name] = sparse[node.sources[0]]
    for node in order:
        ids = sparse.get(node.sources[0]) if len(node.sources) == 1 else None
        nodes[node.name] = dataclasses.replace(node, ids=ids)

    def check(node: Node) -> None:
        _check_layer(node, nodes, data, sparse)
        nodes[node.name] = _tried(node)

    check_each(check, list(nodes.values()))
    for node in nodes.values():
        if node.delays and nodes[node.sources[0]].carries_state:
            nodes[node.name] = dataclasses.replace(node, carries_state=True)
    main_loss(list(nodes.values()))

    roots = [name for name, node in nodes.items() if _is_root(node)]
    used = reachable(roots, nodes, lambda node: [*node.needs(weights=True), *node.links.values()])
    for node in order:
        if node.name not in used and not node.delays:
            log.info("%s: no loss depends on this layer, so it is left out", node.path)
    return [nodes[node.name] for node in order if node.name in used]


def main_loss(nodes: Sequence[Node]) -> Node:
    """Returns the layer whose loss is the score: `output`, or the softmax behind it."""
    by_name = {node.name: node for node in nodes}
    node = by_name.get(OUTPUT) or by_name.get(f"{OUTPUT}/{OUTPUT}")
    if node is None:
        raise ConfigError("network", f"has no layer called {OUTPUT!r}; give the last one that name")
    while node.cls.search_role == "decision":
        node = by_name[node.sources[0]]
    node = by_name[node.links.get("scores", node.name)]
    if not node.common.loss:
        raise ConfigError(f"{node.path}.loss", "is missing; set it to 'ce'")
    return node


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
    read = {k: {x for n in group for x in n.needs() if x in by_name} for k, group in groups.items()}
    needs = {first: sorted({leader.get(x, x) for x in read[first]} - {first}) for first in groups}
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
    return bool(node.term or node.common.is_output_layer or is_end or node.cls.search_role)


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
        if name in data and option in node.linked("output"):
            continue
        if name not in nodes:
            outer = {name.partition("/")[0] for name in nodes}
            others = node.cls.links[option].unless if option in node.cls.links else ["data"]
            problem = unknown("layer", name, [*outer, *others])
            problem = unknown("data key", name, data) if name.startswith("data:") else problem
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
    if (common.target or common.loss) and node.target not in data_keys:
        raise ConfigError(f"{node.path}.target", unknown("data key", node.target, data_keys))
    if common.dropout and any(source in sparse for source in node.sources):
        problem = "cannot act on ids; put it on the next layer, or use embedding_dropout"
        raise ConfigError(f"{node.path}.dropout", problem)
    if common.word_dropout and not node.is_embedding:
        raise ConfigError(f"{node.path}.word_dropout", "belongs on a layer that embeds words")
    for read in filter(None, map(nodes.get, node.sources)):
        if read.term and not read.term.loss.readable:
            problem = f"cannot read {read.name!r}, a {read.kind} with a loss; read its sources"
            raise ConfigError(f"{node.path}.from", problem)
    if common.vectors and (not node.is_embedding or "reuse_params" in node.links):
        raise ConfigError(f"{node.path}.vectors", "belongs on the layer that owns an embedding")
    if node.cls.takes_ids and not node.ids:
        raise ConfigError(f"{node.path}.from", "must name one source of ids, such as a `choice`")
    if node.cls.search_role == "decision" and node.sources[0] not in nodes:
        raise ConfigError(f"{node.path}.from", "must name a `rec` layer that has a `choice`")
    if "scores" in node.links and not nodes[node.links["scores"]].common.loss:
        raise ConfigError(f"{nodes[node.links['scores']].path}.loss", "is missing; set it to 'ce'")
    _check_sharing(node, nodes)


def _tried(node: Node) -> Node:
    """Makes the layer once. Constructors check what annotations cannot, and allocate nothing."""
    with errors_at(node.path), seeded(0):
        layer = node.cls(**layer_arguments(node, n_out=1, vocab_size=1))
        if node.term:
            node.term.loss.check_layer(layer)
    demanded = node.scope is not None and node.scope.carries_state
    return dataclasses.replace(node, carries_state=demanded or layer.carries_state)


def _check_sharing(node: Node, nodes: Mapping[str, Node]) -> None:
    if "reuse_params" in node.links:
        owner = nodes[node.links["reuse_params"]]
        if any(getattr(owner, x) != getattr(node, x) for x in ("cls", "options", "is_embedding")):
            fix = "make them equal, or use tie_to to share an embedding with a softmax"
            problem = f"{owner.name!r} has another class or other options; {fix}"
            raise ConfigError(f"{node.path}.reuse_params", problem)
        if not node.common.trainable or node.common.updater_opts:
            option = "updater_opts" if node.common.trainable else "trainable"
            raise ConfigError(f"{node.path}.{option}", f"set it on {owner.name!r}, the owner")
    tied = node.links.get("tie_to")
    if tied and (not nodes[tied].is_embedding or node.is_embedding):
        problem = f"must lead from a dense layer to an embedding, but got {tied!r}"
        raise ConfigError(f"{node.path}.tie_to", problem)
