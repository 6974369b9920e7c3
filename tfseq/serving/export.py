"""Writes a trained model as a SavedModel, in TF Serving's layout, and verifies it first."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfseq.core.errors import RunError
from tfseq.core.internals import GRADIENT_ATTRIBUTE, XLA_ATTRIBUTE
from tfseq.core.logs import log
from tfseq.core.structs import Tensor
from tfseq.layers.lora import is_adapter
from tfseq.runs.directory import tensorflow_writes
from tfseq.serving.answerer import Requests
from tfseq.serving.guarded import guarded_signature
from tfseq.serving.predictor import Predictor
from tfseq.serving.publishing import publish, scratch_folder
from tfseq.serving.warm_up import write_warm_up

# A stock server has no Python, no XLA and no native kernel. These begin the names of such ops.
_NOT_SERVABLE = ("PyFunc", "EagerPyFunc", "XlaLaunch", "XlaCallModule", "Tfseq")
_TOLERANCE = 1e-4  # The loader optimises the graph in its own way, which changes the rounding.


def export(predictor: Predictor, base: Path) -> Path:
    """Publishes `base`/<next integer>, and returns that path. A failure leaves nothing."""
    with scratch_folder(base) as scratch, full_precision():
        log.info("tracing the signatures")
        requests = predictor.example_requests()
        signatures = {name: guarded_signature(predictor, name) for name in predictor.signatures}
        expected = {}
        for name, signature in signatures.items():
            expected[name] = signature(**{key: tf.constant(x) for key, x in requests[name].items()})

        log.info("writing the SavedModel")
        path = scratch / "model"
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with tensorflow_writes(base):
            tf.saved_model.save(_resources(predictor), str(path), signatures, options)
            _drop_gradients(path / "saved_model.pb")
            write_warm_up(path, requests)
        log.info("comparing its answers with the checkpoint's")
        verify(path, requests, expected)
        return publish(path, base)


def _resources(predictor: Predictor) -> tf.Module:
    """Returns a module that holds the variables and tables which the traced signatures read.

    Holding the Keras model would save other variables than those in the graphs. Such an export
    works in Python, and fails in the server.
    """
    weights = []
    tables = []
    for part in (predictor, *predictor.parts().values()):
        for layer in part.network.layers.values():
            # Adapters have been merged into their matrices.
            weights += [x.value for x in layer.variables if not is_adapter(x.name)]
        tables += part.preprocessor.tables()
    root = tf.Module()
    root.weights = weights
    root.tables = tables
    return root


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Turns off a GPU's TF32 products, which differ by more than the verification allows."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _drop_gradients(path: Path) -> None:
    """Removes the names of custom gradients. They are not saved, and loading would warn of each."""
    saved = SavedModel.FromString(path.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if node.op == "IdentityN":
                node.attr.pop(GRADIENT_ATTRIBUTE, None)
    path.write_bytes(saved.SerializeToString(deterministic=True))


def verify(path: Path, requests: Requests, expected: dict[str, dict[str, Tensor]]) -> None:
    """Runs every signature through the session loader, as the server would."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
        _check_ops(meta.graph_def)
        for name, results in expected.items():
            signature = meta.signature_def[name]
            feeds = {signature.inputs[key].name: value for key, value in requests[name].items()}
            fetches = {key: signature.outputs[key].name for key in results}
            outputs = session.run(fetches, feeds)
            for key, result in results.items():
                if not agree(outputs[key], result.numpy()):
                    problem = f"{name} gives another or no finite {key} than the checkpoint"
                    raise RunError(f"the export was not published: {problem}")


def agree(actual: np.ndarray, expected: np.ndarray) -> bool:
    """Floats must be close, and NaN agrees with nothing. Other values must be equal."""
    if actual.shape != expected.shape:
        return False
    if expected.dtype.kind == "f":
        return np.allclose(actual, expected, rtol=_TOLERANCE, atol=_TOLERANCE)
    return np.array_equal(actual, expected)


def _check_ops(graph: tf.compat.v1.GraphDef) -> None:
    """Raises RunError if the graph or one of its functions needs more than a stock server has."""
    nodes = list(graph.node)
    for function in graph.library.function:
        nodes.extend(function.node_def)
    unservable = {node.op for node in nodes if node.op.startswith(_NOT_SERVABLE)}
    for part in [*nodes, *graph.library.function]:
        if XLA_ATTRIBUTE in part.attr and part.attr[XLA_ATTRIBUTE].b:
            unservable.add("XLA")
    if unservable:
        names = ", ".join(sorted(unservable))
        problem = f"the network uses {names}, which a stock server cannot run"
        raise RunError(f"the export was not published: {problem}")
