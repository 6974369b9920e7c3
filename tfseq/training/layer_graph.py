"""Describes a network for TensorBoard's Graphs page, with a box for each layer and data key."""

import tensorflow as tf

from tfseq.core.structs import Field
from tfseq.network.model import Network, layer_kind, parameter_counts
from tfseq.network.node import Node


def layer_graph(network: Network) -> tf.compat.v1.GraphDef:
    """Returns a graph with one op for each layer. It is only to be drawn, never run."""
    names = {f"data:{key}": _op_name(key, "input") for key in network.data}
    for node in network.nodes:
        unit = node.options.get("unit")
        names[node.name] = _op_name(node.name, unit if isinstance(unit, str) else node.kind)

    graph = tf.compat.v1.GraphDef()
    used = {name for node in network.nodes for name in _inputs(node)}
    for key, field in network.data.items():
        if f"data:{key}" in used:
            _add_op(graph, names[f"data:{key}"], "input", field)
    counts = parameter_counts(network)
    for node in network.nodes:
        op = _add_op(graph, names[node.name], layer_kind(network, node), network.fields[node.name])
        op.input.extend(names[name] for name in _inputs(node))
        op.attr["parameters"].i = counts[node.name]
        if node.common.loss:
            op.attr["loss"].s = node.common.loss.encode()
    return graph


def _op_name(name: str, kind: str) -> str:
    """Puts the op into a name scope of its own, whose box has room for a longer label."""
    name = name.replace(":", " ")  # In a graph, a colon would choose one of an op's outputs.
    return f"{name} ({kind})/{kind}"


def _inputs(node: Node) -> list[str]:
    """Names the layers and data keys that a layer reads, or borrows weights from."""
    return list(dict.fromkeys([*node.sources, *node.links.values()]))


def _add_op(
    graph: tf.compat.v1.GraphDef, name: str, kind: str, field: Field
) -> tf.compat.v1.NodeDef:
    op = graph.node.add(name=name, op=kind)
    op.attr["output"].s = str(field).encode()
    # TensorBoard writes this attribute along the edges that leave the op.
    op.attr["_output_shapes"].list.shape.append(tf.TensorShape(field.batch_shape).as_proto())
    return op
