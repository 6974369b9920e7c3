"""Writes a trained model as a SavedModel, in TF Serving's layout, and verifies it first."""

import contextlib
import errno
import json
import os
import shlex
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

from tfseq.core.atomic import PARTIAL
from tfseq.core.errors import ConfigError, RunError, flag
from tfseq.core.internals import GRADIENT_ATTRIBUTE, XLA_ATTRIBUTE
from tfseq.core.locks import take_lock
from tfseq.core.structs import Tensor
from tfseq.runs.directory import tensorflow_writes
from tfseq.serving.guarded import guarded_signature
from tfseq.serving.predictor import Predictor, Requests

_NOT_SERVABLE = ("PyFunc", "PyFuncStateless", "EagerPyFunc", "XlaLaunch", "XlaCallModule")


def export(model: Predictor, base: Path) -> Path:
    """Publishes `base`/<next integer>, and returns that path. A failure leaves nothing."""
    with _scratch_folder(base) as scratch, _full_precision():
        root = tf.Module()
        # The graph reads the tf.Variables. Holding the Keras model instead would save others,
        # which works in Python and fails in the server.
        root.weights = [x.value for own in model.network.layers.values() for x in own.variables]
        requests = model.example_requests()
        signatures = {name: guarded_signature(model, name) for name in model.signatures}
        expected = {
            name: function(**{key: tf.constant(value) for key, value in requests[name].items()})
            for name, function in signatures.items()
        }
        root.tables = model.preprocessor.tables()
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        with tensorflow_writes(base):
            tf.saved_model.save(root, str(scratch / "model"), signatures, options)
            _drop_gradients(scratch / "model" / "saved_model.pb")
            _write_warm_up(scratch / "model", requests)
        verify(scratch / "model", requests, expected)
        return _publish(scratch / "model", base)


@contextlib.contextmanager
def _scratch_folder(base: Path) -> Iterator[Path]:
    """Exports to one folder take turns, so any other scratch there is left from a killed one."""
    with contextlib.ExitStack() as stack:
        try:
            base.mkdir(parents=True, exist_ok=True)
            stack.callback(os.close, lock := os.open(base, os.O_RDONLY))
            if take_lock(lock, base):
                for stale in base.glob(f".*{PARTIAL}"):
                    shutil.rmtree(stale, ignore_errors=True)
            scratch = Path(tempfile.mkdtemp(PARTIAL, ".", base))
        except OSError as error:
            problem = f"cannot write to {base}: {error.strerror}; choose another folder"
            raise ConfigError(flag("output"), problem) from None
        stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        yield scratch


@contextlib.contextmanager
def _full_precision() -> Iterator[None]:
    """A GPU's TF32 products would differ by more than the verification allows."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def _drop_gradients(path: Path) -> None:
    """Ops still name their custom gradients, which are not saved. Loading would warn of each."""
    saved = SavedModel.FromString(path.read_bytes())
    for function in saved.meta_graphs[0].graph_def.library.function:
        for node in function.node_def:
            if node.op == "IdentityN":
                node.attr.pop(GRADIENT_ATTRIBUTE, None)
    path.write_bytes(saved.SerializeToString(deterministic=True))


def _write_warm_up(path: Path, requests: Requests) -> None:
    """Writes the PredictionLog messages that TF Serving replays before it takes requests."""

    def field(number: int, content: bytes) -> bytes:
        return bytes([number << 3 | 2]) + BytesValue(value=content).SerializeToString()[1:]

    (path / "assets.extra").mkdir()
    with tf.io.TFRecordWriter(str(path / "assets.extra" / "tf_serving_warmup_requests")) as file:
        for name, inputs in requests.items():
            request = field(1, field(3, name.encode()))  # model_spec.signature_name
            for key, value in inputs.items():  # The map `inputs`.
                tensor = tf.make_tensor_proto(value).SerializeToString()
                request += field(2, field(1, key.encode()) + field(2, tensor))
            file.write(field(6, field(1, request)))  # predict_log.request


def verify(path: Path, requests: Requests, expected: dict[str, dict[str, Tensor]]) -> None:
    """Runs every signature through the session loader, as the server would."""
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        meta = tf.compat.v1.saved_model.load(session, ["serve"], str(path))
        _check_ops(meta.graph_def)
        for name, results in expected.items():
            signature = meta.signature_def[name]
            feeds = {signature.inputs[key].name: value for key, value in requests[name].items()}
            found = session.run({key: signature.outputs[key].name for key in results}, feeds)
            for key, result in results.items():
                if not _agree(found[key], result.numpy()):
                    problem = f"{name} gives another or no finite {key} than the checkpoint"
                    raise RunError(f"the export was not published: {problem}")


def serving_lines(model: Predictor, base: Path) -> str:
    """Returns the shell commands that serve the exports under `base`, and query them."""
    path = shlex.quote(str(base.absolute()))
    first = {k: x[:1].tolist()[0] for k, x in model.example_requests()["serving_default"].items()}
    instance = first["text"] if first.keys() == {"text"} else first
    body = shlex.quote(json.dumps({"instances": [instance]}, default=bytes.decode))
    # A long sample takes more than the 30 seconds that the server allows by default.
    rest_flags = "--rest_api_port=8501 --rest_api_timeout_in_ms=600000"
    server = f"tensorflow_model_server {rest_flags} --model_name=tfseq --model_base_path"
    return f"  {server}={path}\n  curl -d {body} http://localhost:8501/v1/models/tfseq:predict"


def _agree(found: np.ndarray, expected: np.ndarray) -> bool:
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    return np.allclose(found, expected, rtol=1e-4, atol=1e-4)


def _check_ops(graph: tf.compat.v1.GraphDef) -> None:
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    found = {node.op for node in nodes if node.op in _NOT_SERVABLE}
    if any(x.attr[XLA_ATTRIBUTE].b for x in (*nodes, *functions) if XLA_ATTRIBUTE in x.attr):
        found.add("XLA")
    if found:
        problem = f"the network uses {', '.join(sorted(found))}, which a stock server cannot run"
        raise RunError(f"the export was not published: {problem}")


def _publish(saved: Path, base: Path) -> Path:
    while True:
        taken = [int(p.name) for p in base.iterdir() if p.name.isascii() and p.name.isdigit()]
        target = base / str(max(taken, default=0) + 1)
        try:
            os.rename(saved, target)
            return target
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):  # Another export took it.
                raise
