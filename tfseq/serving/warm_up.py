"""Writes the requests that TF Serving replays when it loads an export, before it takes others.

They are PredictionLog messages. Their classes come only with TF Serving's own package, so the few
fields that are needed are encoded here:

    PredictionLog   { PredictLog predict_log = 6; }
    PredictLog      { PredictRequest request = 1; }
    PredictRequest  { ModelSpec model_spec = 1; map<string, TensorProto> inputs = 2; }
    ModelSpec       { string signature_name = 3; }
"""

from pathlib import Path

import tensorflow as tf
from google.protobuf.wrappers_pb2 import BytesValue

from tfseq.serving.answerer import Request, Requests

_LENGTH_DELIMITED = 2  # The wire type of strings and of nested messages.
_MAX_REQUEST_BYTES = 1 << 24  # The state of a large language model would swell the export.


def write_warm_up(model_path: Path, requests: Requests) -> None:
    """Adds one request for each signature to the SavedModel at `model_path`."""
    folder = model_path / "assets.extra"
    folder.mkdir()
    with tf.io.TFRecordWriter(str(folder / "tf_serving_warmup_requests")) as file:
        for signature, request in requests.items():
            record = _prediction_log(signature, request)
            if len(record) <= _MAX_REQUEST_BYTES:
                file.write(record)


def _prediction_log(signature: str, request: Request) -> bytes:
    model_spec = _field(3, signature.encode())
    predict_request = _field(1, model_spec)
    for name, value in request.items():
        tensor = tf.make_tensor_proto(value).SerializeToString()
        map_entry = _field(1, name.encode()) + _field(2, tensor)
        predict_request += _field(2, map_entry)
    predict_log = _field(1, predict_request)
    return _field(6, predict_log)


def _field(number: int, content: bytes) -> bytes:
    """Encodes a field with a number below 16: one byte as its tag, its length, and its content."""
    tag = bytes([number << 3 | _LENGTH_DELIMITED])
    length_and_content = BytesValue(value=content).SerializeToString()[1:]  # Without its own tag.
    return tag + length_and_content
