"""The functions of numbers that a light export holds. converter.py turns them into LiteRT's."""

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Batch, Field, Tensor
from tfseq.network.calls import Pass
from tfseq.network.model import Network
from tfseq.network.selection import select
from tfseq.serving.padding import ONE_ROW_STEPS, length_name, padded_to
from tfseq.serving.tensors import tensor_specs

Tensors = dict[str, Tensor]


class Graph(NamedTuple):
    """A `function` from tensors like `specs` to other tensors, all float32, int32 or bool.

    It is traced while the network's layers have `LiteOps`, and its time axes are never empty.

    Attributes:
        max_steps: The most steps that one call gets, if there is a limit. With a low one, attention
            needs no loop.
    """

    function: Callable[[Tensors], Tensors]
    specs: Mapping[str, tf.TensorSpec]
    max_steps: int | None = None


def network_graph(
    network: Network, outputs_of: Callable[[Pass], Tensors], max_steps: int | None = None
) -> Graph:
    """Returns the graph from the data keys that the layers read, with their AXIS_length."""
    fields = select(network, network.layers).fields

    def function(inputs: Tensors) -> Tensors:
        return outputs_of(network.run(batch_of(inputs, fields), {}))

    return Graph(function, tensor_specs(fields), max_steps)


def for_one_row(graph: Graph) -> Graph:
    """Returns the graph for a single short row.

    It needs no loops over blocks, and few shapes that are computed. LiteRT then takes far less time
    to prepare it for each new length.
    """
    specs = {name: tf.TensorSpec([1, *x.shape[1:]], x.dtype) for name, x in graph.specs.items()}
    return Graph(graph.function, specs, ONE_ROW_STEPS)


def parts_of_pass(forward: Pass, **layers: Iterable[str]) -> Tensors:
    """Names some of a pass's `logits`, `values` or `inputs` as outputs, such as ":logits:output".

    The colon in front keeps an output out of the answers.
    """
    outputs = {}
    for part, names in layers.items():
        for name in names:
            outputs[f":{part}:{name}"] = getattr(forward.whole, part)[name]
    return outputs


def pass_of_parts(network: Network, batch: Batch, outputs: Mapping[str, np.ndarray]) -> Pass:
    """Makes as much of the pass over `batch` as `parts_of_pass` has put into a graph's outputs."""
    forward = network.run(batch, {}, only=())
    for name, x in outputs.items():
        if not name.startswith(":") or name.count(":") < 2:
            continue
        _, part, layer = name.split(":", 2)
        time = network.fields[layer].time
        if time:
            x = padded_to(x, forward.masks[time].shape[1])
        getattr(forward.whole, part)[layer] = tf.constant(x)
    for node in network.nodes:
        if node.term:
            forward.keep_output(node, forward.whole.logits[node.name], forward.whole)
    return forward


def batch_of(inputs: Tensors, fields: Mapping[str, Field]) -> Batch:
    lengths = {key: inputs[length_name(field)] for key, field in fields.items() if field.time}
    return Batch({key: inputs[key] for key in fields}, lengths)
