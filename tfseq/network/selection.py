"""Finds the layers that a user names, and what it takes to compute them."""

from collections.abc import Iterable
from typing import NamedTuple

from tfseq.core.errors import nearest, show
from tfseq.core.structs import Field
from tfseq.network.model import Network
from tfseq.network.node import OUTPUT, Node
from tfseq.network.order import reachable


class Selection(NamedTuple):
    """The layers that must run, in the network's order, and the data keys that they read."""

    nodes: list[Node]
    fields: dict[str, Field]

    @property
    def names(self) -> set[str]:
        return {node.name for node in self.nodes}


def select(network: Network, wanted: Iterable[str]) -> Selection:
    """Returns what the layers `wanted` depend on, with those layers themselves."""
    names = reachable(wanted, {node.name: node for node in network.nodes}, Node.needs)
    nodes = [node for node in network.nodes if node.name in names]
    sources = {source for node in nodes for source in node.needs()}
    fields = {key: field for key, field in network.data.items() if f"data:{key}" in sources}
    return Selection(nodes, fields)


def layer_names(network: Network) -> dict[str, str]:
    """Maps each name that a user may give to its node's. A sub-network stands for its output."""
    names = {}
    for node in network.nodes:
        if node.scope and node.short_name == OUTPUT:
            names[node.scope.name] = node.name
        names[node.name] = node.name
    return names


def unknown_layer(name: object, choices: Iterable[str]) -> str:
    """Words the problem of an unknown name. It always lists the choices, which may be new."""
    choices = list(choices)
    listed = ", ".join(choices)
    guess = nearest(name, choices)
    if guess:
        return f"unknown layer {show(name)}; did you mean {guess!r}? The choices are {listed}"
    return f"unknown layer {show(name)}; choose from {listed}"
