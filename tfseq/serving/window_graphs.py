"""Splits the graph NETWORK after an encoder that reads a row in windows.

LiteRT keeps the tensors of all blocks at once if their attention has a loop. With the encoder in a
graph of its own, lite/windows.py can hand it a long row part by part.
"""

import tensorflow as tf

from tfseq.network.model import Network
from tfseq.network.selection import Selection, select
from tfseq.serving.graphs import Graph, Tensors, batch_of
from tfseq.serving.padding import ENCODED, ENCODER, NETWORK
from tfseq.serving.predictor import Predictor
from tfseq.serving.tensors import tensor_specs

# The classes of an encoder's layers that need no `span`, since they never look at another step.
_LOCAL_CLASSES = ("combine", "copy", "distance_bias", "layer_norm", "linear")
_PART_STEPS = 256  # So many steps of short windows go through the encoder together.


def split_after_encoder(predictor: Predictor) -> dict[str, Graph]:
    """Returns the graph ENCODER and the NETWORK that reads its output, or else no graphs."""
    network = predictor.network
    if not predictor.preprocessor.max_length or ENCODER not in network.layers or network.looped:
        return {}
    encoder = select(network, [ENCODER])
    span = _common_span(encoder)
    if not span or not _is_separable(network, encoder):
        return {}
    fields = select(network, network.layers).fields

    def encode(inputs: Tensors) -> Tensors:
        forward = network.run(batch_of(inputs, encoder.fields), {}, only=encoder.names)
        return {ENCODED: forward.whole.values[ENCODER]}

    def finish(inputs: Tensors) -> Tensors:
        forward = network.run(batch_of(inputs, fields), {}, only=())
        forward.whole.values[ENCODER] = inputs[ENCODED]
        for [node] in network.plan:
            if node.name not in encoder.names:
                forward.sequence(node, state={}, resets={})
        return predictor.lite_outputs(forward)

    part_steps = span * max(1, _PART_STEPS // span)
    specs = tensor_specs(fields) | {ENCODED: tf.TensorSpec(network.fields[ENCODER].batch_shape)}
    return {
        ENCODER: Graph(encode, tensor_specs(encoder.fields), part_steps),
        NETWORK: Graph(finish, specs, predictor.lite_max_steps()),
    }


def _common_span(encoder: Selection) -> int | None:
    """Returns the most steps of a window, if all layers keep to the same windows."""
    mixing = [node for node in encoder.nodes if node.kind not in _LOCAL_CLASSES]
    spans = {node.options.get("span") for node in mixing}
    offsets = {node.links.get("offsets") for node in mixing}
    if len(spans) != 1 or len(offsets) != 1:
        return None
    return spans.pop()


def _is_separable(network: Network, encoder: Selection) -> bool:
    """Says whether the encoder reads only pieces, and gives nothing but its last output."""
    others = [node for node in network.nodes if node.name not in encoder.names]
    read_by_others = {name for node in others for name in node.needs()} & encoder.names
    has_loss = any(node.term for node in encoder.nodes)
    reads_only_pieces = encoder.fields.keys() <= {"data", "offsets"}
    return reads_only_pieces and read_by_others == {ENCODER} and not has_loss
