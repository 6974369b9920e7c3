"""The signatures of a SavedModel, as functions of NumPy arrays. Only this part needs TensorFlow."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfseq.core.errors import ConfigError, DataError
from tfseq.core.process import discarded_stderr, environment
from tfseq.lite.graphs import Spec
from tfseq.lite.server.signatures import Signature, num_rows
from tfseq.serving.outputs import FLOOR
from tfseq.serving.padding import Arrays


def load_signatures(path: Path, threads: int | None = None) -> dict[str, Signature]:
    try:
        with _quiet_import():
            import tensorflow as tf
    except ImportError:
        fix = "install that, or export with --format litert"
        raise ConfigError(path, f"is a SavedModel, which needs TensorFlow; {fix}") from None
    if threads:
        tf.config.threading.set_intra_op_parallelism_threads(threads)
    model = tf.saved_model.load(str(path))
    signatures: dict[str, Signature] = {}
    for name in model.signatures:
        signatures[name] = _SavedSignature(model, name)
        _warm_up(signatures[name])
    return signatures


@contextlib.contextmanager
def _quiet_import() -> Iterator[None]:
    """Hides TensorFlow's log, unless the user has chosen its level."""
    if "TF_CPP_MIN_LOG_LEVEL" in os.environ:
        yield
        return
    with environment(TF_CPP_MIN_LOG_LEVEL="3"), discarded_stderr():
        yield


def _warm_up(signature: Signature) -> None:
    """Asks with a blank row. TensorFlow optimises a graph in its first call, even if that fails."""
    request = {}
    for key, spec in signature.inputs.items():
        blank = b"" if spec.dtype == object else 0
        request[key] = np.full([size or 1 for size in spec.shape], blank, spec.dtype)
    with contextlib.suppress(DataError):
        signature(**request)


class _SavedSignature:
    """An export only marks a row that is past a limit, if others are not. This raises its error."""

    def __init__(self, model: Any, name: str) -> None:
        self._model = model  # It owns the variables.
        self._function = model.signatures[name]
        _, specs = self._function.structured_input_signature
        self.inputs: dict[str, Spec] = {}
        for key, spec in specs.items():
            self.inputs[key] = Spec(np.dtype(spec.dtype.as_numpy_dtype), tuple(spec.shape))

    def __call__(self, **request: np.ndarray) -> Arrays:
        outputs = self._run(request)
        if num_rows(request) > 1:
            # By itself a marked row fails with the reason, unless that is its true answer.
            for row in np.flatnonzero(_marked_rows(outputs)):
                self._run({key: x[row : row + 1] for key, x in request.items()})
        return outputs

    def _run(self, request: Arrays) -> Arrays:
        import tensorflow as tf

        try:
            outputs = self._function(**{key: tf.constant(x) for key, x in request.items()})
        except tf.errors.InvalidArgumentError as error:
            raise DataError("request", _reason(error.message)) from None
        return {key: x.numpy() for key, x in outputs.items()}


def _marked_rows(outputs: Arrays) -> np.ndarray:
    """Returns bool [B] for the rows that have only empty strings, -1 and -1e30."""
    by_output = []
    for x in outputs.values():
        mark = {"O": b"", "f": np.float32(FLOOR)}.get(x.dtype.kind, -1)
        by_output.append(np.all(x == mark, axis=tuple(range(1, x.ndim))))
    return np.all(by_output, axis=0)


def _reason(message: str) -> str:
    """Returns the words of the graph's assertion, without TensorFlow's trace."""
    assertion = re.search(r"assertion failed: \[(.*?)\]\s*(\[|$)", message, re.MULTILINE)
    if assertion:
        return assertion[1]
    return "its values do not fit the model; see the signatures' inputs and limits"
