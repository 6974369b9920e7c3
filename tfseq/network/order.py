"""Puts the layers of a network in the order in which they can run."""

import graphlib
from collections.abc import Callable, Iterable, Mapping, Sequence

from tfseq.core.errors import ConfigError
from tfseq.network.node import Node

Edges = Callable[[Node], Iterable[str]]  # Gives the names that a layer depends on.


def build_order(nodes: Iterable[Node]) -> list[Node]:
    """Puts each layer after those that it reads within a step, and those that own its weights."""
    return _ordered(nodes, lambda node: node.needs(same_step=True, weights=True))


def search_order(nodes: Iterable[Node]) -> list[Node]:
    """Orders the layers as a search runs them, in which a `choice` comes after its scores.

    In training it need not, since it gives the target's symbols there.
    """

    def needs(node: Node) -> list[str]:
        names = node.needs(same_step=True)
        if "scores" in node.links:
            names.append(node.links["scores"])
        return names

    return _ordered(nodes, needs)


def training_plan(nodes: Sequence[Node]) -> list[tuple[Node, ...]]:
    """Splits layers that are in `build_order` into groups, each after the groups that it reads.

    The layers on a cycle through `prev:` form one group, which needs a loop over time. Every other
    layer is a group of its own, and runs on all steps at once.
    """
    by_name = {node.name: node for node in nodes}
    group_of = _group_names(nodes)
    groups: dict[str, list[Node]] = {}
    for node in nodes:
        groups.setdefault(group_of[node.name], []).append(node)

    dependencies = {}
    for group_name, group in groups.items():
        needed_groups: set[str] = set()
        for node in group:
            needed_groups.update(group_of[name] for name in node.needs() if name in by_name)
        dependencies[group_name] = sorted(needed_groups - {group_name})
    return [tuple(groups[name]) for name in _topological_sort(dependencies, by_name)]


def _group_names(nodes: Sequence[Node]) -> dict[str, str]:
    """Maps each layer to the first layer of its cycle, or to itself if it is on none."""
    # Only a sub-network has `prev:`, so only its layers can be on a cycle.
    inner = {node.name: node for node in nodes if node.scope}
    ancestors = {name: reachable(node.needs(), inner, Node.needs) for name, node in inner.items()}
    group_of = {node.name: node.name for node in nodes}
    for name in inner:
        for other in inner:
            if other in ancestors[name] and name in ancestors[other]:
                group_of[name] = other
                break
    return group_of


def reachable(starts: Iterable[str], nodes: Mapping[str, Node], edges: Edges) -> set[str]:
    """Names those of `nodes` that can be reached from `starts`, which count as reached."""
    reached = set()
    pending = list(starts)
    while pending:
        name = pending.pop()
        if name in nodes and name not in reached:
            reached.add(name)
            pending.extend(edges(nodes[name]))
    return reached


def _ordered(nodes: Iterable[Node], edges: Edges) -> list[Node]:
    by_name = {node.name: node for node in nodes}
    dependencies = {}
    for node in by_name.values():
        dependencies[node.name] = [name for name in edges(node) if name in by_name]
    return [by_name[name] for name in _topological_sort(dependencies, by_name)]


def _topological_sort(
    dependencies: Mapping[str, list[str]], nodes: Mapping[str, Node]
) -> list[str]:
    try:
        return list(graphlib.TopologicalSorter(dependencies).static_order())
    except graphlib.CycleError as error:
        _, names = error.args
        raise _cycle_error([nodes[name] for name in names]) from None


def _cycle_error(cycle: list[Node]) -> ConfigError:
    if all(node.scope for node in cycle):
        names = [node.short_name for node in cycle]
        fix = "read one of them as 'prev:NAME'"
    else:
        names = [node.name for node in cycle]
        fix = "remove one of these links"
    problem = f"the layers form a cycle, {' -> '.join(names)}; {fix}"
    return ConfigError(f"{cycle[0].path}.from", problem)
