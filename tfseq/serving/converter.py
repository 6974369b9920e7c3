"""Converts graphs of numbers to one LiteRT file. No other module uses TensorFlow's converter."""

import contextlib
import logging
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from tfseq.core.errors import ConfigError, RunError
from tfseq.core.internals import rewriting_ops
from tfseq.core.process import LOCK, discarded_stderr
from tfseq.core.structs import Tensor
from tfseq.kernels.ops import LAST_RESORTS, LiteOps, lowered, sums_over_time
from tfseq.network.model import Network
from tfseq.runs.directory import tensorflow_writes
from tfseq.serving.graphs import Graph

_ALIGNMENT = 16
_FILE_IDENTIFIER = b"TFL3"
_REFUSED_OP = re.compile(r"'tf\.(\w+)' op")  # How the converter names an op in its complaints.


class Converted(NamedTuple):
    """A LiteRT file, and the layout of each of its graphs, which lite/graphs.py reads.

    The file calls a graph's tensors x0, x1, ... and y0, y1, ..., in the order of the layout's.
    """

    content: bytes
    graphs: dict[str, dict[str, Any]]


class _RefusedOp(ConfigError):
    """The layer at `place` uses an op that does not convert."""

    def __init__(self, place: str, op_type: str) -> None:
        problem = f"uses TensorFlow's op {op_type}, which LiteRT lacks here"
        super().__init__(place, f"{problem}; compute it with other ops, or export a SavedModel")
        self.op_type = op_type


def convert(network: Network, graphs: Mapping[str, Graph], int8: bool) -> Converted:
    """Returns a file with builtin ops only, in which the graphs share their weights.

    With `int8`, each column of a matrix is stored in 8 bits with a scale. At run time, so is each
    vector that it multiplies, which therefore does not depend on the others.
    """
    try:
        return _convert(network, graphs, int8, last_resorts=False)
    except _RefusedOp as error:
        if error.op_type not in LAST_RESORTS:
            raise
    return _convert(network, graphs, int8, last_resorts=True)


def _convert(
    network: Network, graphs: Mapping[str, Graph], int8: bool, last_resorts: bool
) -> Converted:
    functions = {}
    layouts = {}
    for name, graph in graphs.items():
        functions[name], layouts[name] = _traced(network, graph, int8, last_resorts)

    root = tf.Module()
    root.weights = [x for function in functions.values() for x in function.variables]
    options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
    with tempfile.TemporaryDirectory() as folder, _silence():
        with tensorflow_writes(Path(folder)):
            tf.saved_model.save(root, folder, functions, options)
        converter = tf.lite.TFLiteConverter.from_saved_model(folder, list(functions))
        if int8:
            converter.optimizations = [tf.lite.Optimize.DEFAULT]
        try:
            content = converter.convert()
        except Exception as error:  # The class of its errors is not public.
            raise _refusal(str(error), network, functions) from error
    return Converted(_repacked(content), layouts)


def described(specs: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the NumPy `dtype` and the `shape` of some tensors or their specs, as JSON data."""
    descriptions = {}
    for name, spec in specs.items():
        dtype = "object" if spec.dtype == tf.string else spec.dtype.name
        descriptions[name] = {"dtype": dtype, "shape": spec.shape.as_list()}
    return descriptions


def _traced(
    network: Network, graph: Graph, int8: bool, last_resorts: bool
) -> tuple[Any, dict[str, Any]]:
    """Returns a function with numbered inputs and outputs, and its layout."""
    outputs = {}
    sums = []

    def rewrite(op: tf.Operation) -> Tensor | None:
        if sums_over_time(op):
            sums.append(op.name)
        return lowered(op, last_resorts)

    def function(*inputs: Tensor) -> dict[str, Tensor]:
        outputs.update(graph.function(dict(zip(graph.specs, inputs, strict=True))))
        return {f"y{number}": x for number, x in enumerate(outputs.values())}

    specs = []
    for number, spec in enumerate(graph.specs.values()):
        specs.append(tf.TensorSpec(spec.shape, spec.dtype, f"x{number}"))
    ops = LiteOps(int8, graph.max_steps)
    with network.computing_with(ops), rewriting_ops(rewrite):
        concrete = tf.function(function, autograph=False).get_concrete_function(*specs)
    layout = {
        "inputs": described(graph.specs),
        "outputs": described(outputs),
        "has_time_loop": ops.has_time_loop,
        "may_pad": not (int8 and sums),
        "max_steps": graph.max_steps,
    }
    return concrete, layout


class _AlignedBuffer(schema.BufferT):
    def Pack(self, builder: flatbuffers.Builder) -> int:
        if self.data is not None:
            builder.Prep(_ALIGNMENT, len(self.data))
        return super().Pack(builder)


class _SharingBuilder(flatbuffers.Builder):
    """Stores equal vectors once, such as the scales of a matrix that several graphs use."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._offsets: dict[tuple[str, bytes], int] = {}

    def CreateNumpyVector(self, x: np.ndarray) -> int:
        if x.dtype == np.uint8:  # The converter has already shared the constants.
            return super().CreateNumpyVector(x)
        key = (x.dtype.str, x.tobytes())
        if key not in self._offsets:
            self._offsets[key] = super().CreateNumpyVector(x)
        return self._offsets[key]


def _repacked(content: bytes) -> bytes:
    """Aligns the constants, which LiteRT would else copy with a warning, and drops all names.

    The names of tensors spell out the user's layers, and take much of a small model's size.
    """
    model = schema.ModelT.InitFromPackedBuf(content, 0)
    for buffer in model.buffers:
        buffer.__class__ = _AlignedBuffer
    for subgraph in model.subgraphs:
        for tensor in subgraph.tensors:
            tensor.name = None
    builder = _SharingBuilder(len(content) + _ALIGNMENT * len(model.buffers))
    builder.Finish(model.Pack(builder), file_identifier=_FILE_IDENTIFIER)
    return bytes(builder.Output())


@contextlib.contextmanager
def _silence() -> Iterator[None]:
    """Hides the converter's log, which lists whole graphs."""
    logger = logging.getLogger("absl")
    with LOCK, discarded_stderr(), contextlib.ExitStack() as stack:
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield


def _refusal(complaint: str, network: Network, functions: Mapping[str, Any]) -> Exception:
    """Names the first op that the converter has refused, and the layer that uses it."""
    match = _REFUSED_OP.search(complaint)
    if not match:
        reason = complaint.strip().partition("\n")[0][:300]
        return RunError(f"the export was not published: LiteRT's converter failed with {reason}")
    op_type = match[1]
    paths = {network.layers[node.name].name: node.path for node in network.nodes}
    scopes = []
    for function in functions.values():
        graph = function.graph.as_graph_def()
        library = {each.signature.name: each.node_def for each in graph.library.function}
        for name in _names_of_ops(op_type, graph.node, library):
            scopes += name.split("/")
    # A layer that is called again gets a number after its name, and so do Keras 3's own scopes.
    candidates = [name for scope in scopes for name in (scope.rpartition("_")[0], scope)]
    place = next((paths[name] for name in candidates if name in paths), "network")
    return _RefusedOp(place, op_type)


def _names_of_ops(op_type: str, nodes: Any, library: Mapping[str, Any]) -> Iterator[str]:
    """Yields the full name of each op of this type, also within loops and other functions."""
    for node in nodes:
        if node.op == op_type:
            yield node.name
        for attribute in node.attr.values():
            for name in _names_of_ops(op_type, library.get(attribute.func.name, ()), library):
                yield f"{node.name}/{name}"
