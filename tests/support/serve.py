"""Answers pickled (signature, inputs) pairs through TensorFlow's C++ SavedModel loader.

That is the loader of TF Serving. Neither tfseq nor TensorFlow's Python side is imported.
"""

import ctypes as c
import importlib.util
import pickle
import sys
from pathlib import Path

import numpy as np
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

FOLDER = Path(importlib.util.find_spec("tensorflow").origin).parent
c.CDLL(str(FOLDER / "libtensorflow_framework.so.2"), c.RTLD_GLOBAL)
LIBRARY = c.CDLL(str(FOLDER / "libtensorflow_cc.so.2"))
TYPES = {1: np.float32, 3: np.int32, 7: object, 9: np.int64}
STRING_SIZE = 24


class Output(c.Structure):
    _fields_ = [("operation", c.c_void_p), ("index", c.c_int)]


class Buffer(c.Structure):
    _fields_ = [("data", c.c_void_p), ("length", c.c_size_t)]


def call(name, *arguments, result=c.c_void_p):
    """Python integers are passed as 64 bits, which suits pointers, sizes and ints alike."""
    function = getattr(LIBRARY, f"TF_{name}")
    function.restype = result
    return function(*(c.c_void_p(x) if isinstance(x, int) else x for x in arguments))


def checked(name, *arguments):
    status = call("NewStatus")
    found = call(name, *arguments, status)
    if call("GetCode", status, result=c.c_int):
        sys.exit(call("Message", status, result=c.c_char_p).decode())
    return found


def array_of(kind, items):
    return (kind * len(items))(*items)


def to_tensor(value, kind):
    value = np.ascontiguousarray(value, TYPES[kind])
    size = value.size * STRING_SIZE if value.dtype == object else value.nbytes
    tensor = call("AllocateTensor", kind, array_of(c.c_int64, value.shape), value.ndim, size)
    data = call("TensorData", tensor)
    if value.dtype != object:
        c.memmove(data, value.ctypes.data, size)
        return tensor
    for place, text in enumerate(x.encode() if isinstance(x, str) else x for x in value.ravel()):
        call("StringInit", data + place * STRING_SIZE)
        call("StringCopy", data + place * STRING_SIZE, text, len(text))
    return tensor


def from_tensor(tensor):
    rank, kind = (call(name, tensor, result=c.c_int) for name in ("NumDims", "TensorType"))
    shape = [call("Dim", tensor, axis, result=c.c_int64) for axis in range(rank)]
    data, size = call("TensorData", tensor) or 0, call("TensorByteSize", tensor, result=c.c_size_t)
    if TYPES[kind] is not object:
        return np.frombuffer(c.string_at(data, size), TYPES[kind]).reshape(shape)
    texts = [
        c.string_at(call("StringGetDataPointer", at), call("StringGetSize", at, result=c.c_size_t))
        for at in range(data, data + size, STRING_SIZE)
    ]
    return np.array(texts, object).reshape(shape)


def endpoints(graph, infos):
    names = (info.name.split(":") for info in infos)
    found = [Output(call("GraphOperationByName", graph, op.encode()), int(n)) for op, n in names]
    return array_of(Output, found)


def main():
    graph, meta, tags = call("NewGraph"), call("NewBuffer"), array_of(c.c_char_p, [b"serve"])
    arguments = call("NewSessionOptions"), None, sys.argv[1].encode(), tags, 1, graph, meta
    session, meta = checked("LoadSessionFromSavedModel", *arguments), Buffer.from_address(meta)
    signatures = MetaGraphDef.FromString(c.string_at(meta.data, meta.length)).signature_def
    answers = []
    for name, given in pickle.load(sys.stdin.buffer):
        inputs, outputs = dict(signatures[name].inputs), dict(signatures[name].outputs)
        given = {k: answers[-1][k] if isinstance(x, str) else x for k, x in given.items()}
        values = array_of(c.c_void_p, [to_tensor(given[k], x.dtype) for k, x in inputs.items()])
        results = (c.c_void_p * len(outputs))()
        feeds = endpoints(graph, inputs.values()), values, len(inputs)
        fetches = endpoints(graph, outputs.values()), results, len(outputs)
        checked("SessionRun", session, None, *feeds, *fetches, None, 0, None)
        answers.append(dict(zip(outputs, map(from_tensor, results), strict=True)))
    assert not {"tfseq", "tensorflow"} & sys.modules.keys()
    pickle.dump(answers, sys.stdout.buffer)


main()
