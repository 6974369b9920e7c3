"""Turns a network dict into checked nodes, by checking how its layers fit together.

This needs no data and allocates no weights. build.py then makes the Keras layers of the nodes.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from tfseq.core.errors import ConfigError, Mistakes, check_each, errors_at, unknown
from tfseq.core.logs import log
from tfseq.core.process import seeded
from tfseq.core.structs import Field
from tfseq.network.node import OUTPUT, WEIGHT_LINKS, Node
from tfseq.network.order import build_order, reachable, search_order
from tfseq.network.subnetwork import MAX_LAYERS, flatten


def check_network(network: Mapping[str, dict[str, Any]], data: Mapping[str, Field]) -> list[Node]:
    """Returns the layers that are used, each after those that it needs within a step.

    Args:
        network: The network dict of a config.
        data: The data keys that its layers may read.
    """
    if len(network) > MAX_LAYERS:
        raise ConfigError("network", f"has {len(network)} layers; the limit is {MAX_LAYERS}")
    nodes = _parse(network, data)
    search_order(nodes.values())  # This refuses a cycle that only a search would run into.
    order = build_order(nodes.values())

    id_keys = _id_keys(order, data)
    for name, node in nodes.items():
        if len(node.sources) == 1:
            nodes[name] = dataclasses.replace(node, ids=id_keys.get(node.sources[0]))

    with Mistakes() as mistakes:
        for name, node in nodes.items():
            with mistakes.noted():
                _check_data_options(node, data, id_keys)
                _check_sources(node, nodes)
                _check_sharing(node, nodes)
                layer = _trial_layer(node)
                nodes[name] = _with_carries_state(node, layer.carries_state)
    for name, node in nodes.items():  # A `prev:` node carries its state on if its source does.
        if node.delays and nodes[node.sources[0]].carries_state:
            nodes[name] = dataclasses.replace(node, carries_state=True)

    main_loss(list(nodes.values()))  # This refuses a network that has none.
    return _without_unused([nodes[node.name] for node in order])


def main_loss(nodes: Sequence[Node]) -> Node:
    """Returns the layer whose loss is the score: `output`, or the softmax behind it."""
    by_name = {node.name: node for node in nodes}
    node = by_name.get(OUTPUT) or by_name.get(f"{OUTPUT}/{OUTPUT}")
    if node is None:
        raise ConfigError("network", f"has no layer called {OUTPUT!r}; give the last one that name")
    while node.cls.search_role == "decision":
        node = by_name[node.sources[0]]
    if "scores" in node.links:  # It is a `choice`.
        node = by_name[node.links["scores"]]
    if not node.common.loss:
        raise ConfigError(f"{node.path}.loss", "is missing; set it to 'ce'")
    return node


def layer_arguments(node: Node, n_out: int, vocab_size: int) -> dict[str, Any]:
    """Returns the constructor arguments, given the sizes of the target and of the ids read."""
    arguments = dict(node.options)
    if node.takes("n_out") and (node.common.loss or node.common.target):
        arguments.setdefault("n_out", n_out)
    if node.is_embedding:
        arguments["vocab_size"] = vocab_size
    return arguments


def _parse(network: Mapping[str, dict[str, Any]], data_keys: Collection[str]) -> dict[str, Node]:
    """Parses all entries, and checks that every name which they refer to exists."""
    data_names = [f"data:{key}" for key in data_keys]
    with Mistakes() as mistakes:
        nodes, broken = flatten(network, mistakes)
        for node in nodes.values():
            # An entry with a mistake has no node, and must not also be reported as unknown.
            if broken.isdisjoint(node.references()):
                with mistakes.noted():
                    _check_references(node, nodes, data_names)
        if mistakes.errors:  # The later checks need a whole network, but each constructor can run.
            check_each(_trial_layer, nodes.values())
    return nodes


def _id_keys(order: Sequence[Node], data: Mapping[str, Field]) -> dict[str, str]:
    """Maps each source that gives ids to the data key whose vocabulary they belong to."""
    id_keys = {f"data:{key}": key for key, field in data.items() if field.is_ids}
    for _ in range(2):  # A `prev:` may come before its source, and is then found in round two.
        for node in order:
            if node.cls.passes_ids and node.sources[0] in id_keys:
                id_keys[node.name] = id_keys[node.sources[0]]
    return id_keys


def _trial_layer(node: Node) -> Any:
    """Makes the layer once. Constructors check what annotations cannot, and allocate nothing."""
    with errors_at(node.path), seeded(0):
        layer = node.cls(**layer_arguments(node, n_out=1, vocab_size=1))
        if node.term:
            node.term.loss.check_layer(layer)
    return layer


def _with_carries_state(node: Node, layer_carries_state: bool | None) -> Node:
    """Notes whether the node's state passes between batches. Its sub-network can demand that."""
    if node.scope and node.scope.carries_state:
        return dataclasses.replace(node, carries_state=True)
    return dataclasses.replace(node, carries_state=layer_carries_state)


def _without_unused(nodes: Sequence[Node]) -> list[Node]:
    """Drops, and logs, the layers that no result depends on."""
    by_name = {node.name: node for node in nodes}
    results = [node.name for node in nodes if _is_result(node)]
    used = reachable(results, by_name, Node.references)
    for node in nodes:
        if node.name not in used and not node.delays:
            log.info("%s: no loss depends on this layer, so it is left out", node.path)
    return [node for node in nodes if node.name in used]


def _is_result(node: Node) -> bool:
    """Says whether a loss, a search or the user wants the layer, even if no other reads it."""
    ends_search = node.scope is not None and node.short_name == "end"
    return bool(node.term or node.common.is_output_layer or node.cls.search_role or ends_search)


def _check_references(node: Node, nodes: Mapping[str, Node], data_names: list[str]) -> None:
    """Checks that each source and link exists, and is one that the layer can reach."""
    if not node.sources:
        raise ConfigError(f"{node.path}.from", "is empty; name a layer, or 'data'")
    for source in node.sources:
        if source not in nodes and source not in data_names:
            raise _unknown_reference(node, "from", source, nodes, data_names)
    for option, name in node.links.items():
        if name in data_names and option in node.linked("output"):
            continue
        if name not in nodes:
            raise _unknown_reference(node, option, name, nodes, data_names)
        # Other links read a whole sequence or a last state, which a loop has only once it ends.
        may_stay_inside = option in ("scores", *WEIGHT_LINKS)
        if _in_same_subnetwork(node, nodes[name]) and not may_stay_inside:
            raise ConfigError(f"{node.path}.{option}", "must name a layer outside, as 'base:NAME'")
    if node.scope and node.scope.anchor not in nodes and node.scope.anchor not in data_names:
        problem = unknown("layer or data key", node.scope.anchor, [*nodes, *data_names])
        raise ConfigError(f"network.{node.scope.name}", problem)


def _in_same_subnetwork(first: Node, second: Node) -> bool:
    if first.scope is None or second.scope is None:
        return False
    return first.scope.name == second.scope.name


def _unknown_reference(
    node: Node, option: str, name: str, layer_names: Collection[str], data_names: list[str]
) -> ConfigError:
    place = node.link_path(option)
    if name.startswith("data:"):
        return ConfigError(place, unknown("data key", name, data_names))
    outer_names = {layer_name.partition("/")[0] for layer_name in layer_names}
    link = node.cls.links.get(option)
    other_values = link.unless if link else ("data",)
    return ConfigError(place, unknown("layer", name, [*outer_names, *other_values]))


def _check_data_options(
    node: Node, data_keys: Collection[str], id_sources: Collection[str]
) -> None:
    """Checks the options that depend on what the data holds."""
    common = node.common
    if (common.target or common.loss) and node.target not in data_keys:
        raise ConfigError(f"{node.path}.target", unknown("data key", node.target, data_keys))
    if common.dropout and any(source in id_sources for source in node.sources):
        problem = "cannot act on ids; put it on the next layer, or use embedding_dropout"
        raise ConfigError(f"{node.path}.dropout", problem)
    if common.word_dropout and not node.is_embedding:
        raise ConfigError(f"{node.path}.word_dropout", "belongs on a layer that embeds words")
    if common.vectors and (not node.is_embedding or "reuse_params" in node.links):
        raise ConfigError(f"{node.path}.vectors", "belongs on the layer that owns an embedding")


def _check_sources(node: Node, nodes: Mapping[str, Node]) -> None:
    """Checks that the layer's sources are of a kind that it can read."""
    place = f"{node.path}.from"
    for name in node.sources:
        source = nodes.get(name)  # A data key has no node.
        if source and source.term and not source.term.loss.readable:
            problem = f"cannot read {name!r}, a {source.kind} with a loss; read its sources"
            raise ConfigError(place, problem)
    if node.cls.takes_ids and not node.ids:
        raise ConfigError(place, "must name one source of ids, such as a `choice`")
    if node.cls.search_role == "decision" and node.sources[0] not in nodes:
        raise ConfigError(place, "must name a `rec` layer that has a `choice`")
    if "scores" in node.links:
        scores = nodes[node.links["scores"]]
        if not scores.common.loss:
            raise ConfigError(f"{scores.path}.loss", "is missing; set it to 'ce'")


def _check_sharing(node: Node, nodes: Mapping[str, Node]) -> None:
    """Checks the two ways to use another layer's weights, `reuse_params` and `tie_to`."""
    if "reuse_params" in node.links:
        _check_reuse(node, owner=nodes[node.links["reuse_params"]])
    tied = node.links.get("tie_to")
    if tied and (node.is_embedding or not nodes[tied].is_embedding):
        problem = f"must lead from a dense layer to an embedding, but got {tied!r}"
        raise ConfigError(f"{node.path}.tie_to", problem)


def _check_reuse(node: Node, owner: Node) -> None:
    is_alike = (
        node.cls is owner.cls
        and node.options == owner.options
        and node.is_embedding == owner.is_embedding
    )
    if not is_alike:
        problem = f"{owner.name!r} has another class or other options"
        fix = "make them equal, or use tie_to to share an embedding with a softmax"
        raise ConfigError(f"{node.path}.reuse_params", f"{problem}; {fix}")
    if not node.common.trainable:
        raise ConfigError(f"{node.path}.trainable", f"set it on {owner.name!r}, the owner")
    if node.common.updater_opts:
        raise ConfigError(f"{node.path}.updater_opts", f"set it on {owner.name!r}, the owner")
