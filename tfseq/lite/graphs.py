"""Runs the graphs of a LiteRT file. No other module of the runtime uses LiteRT."""

import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from tfseq.core.errors import DataError
from tfseq.serving.padding import Arrays


class Spec(NamedTuple):
    """Describes an array. Strings have the type `object`, and a free axis has the size None."""

    dtype: np.dtype
    shape: tuple[int | None, ...]


def specs_of(described: Mapping[str, Any]) -> dict[str, Spec]:
    """Reads the descriptions in a manifest."""
    return {name: Spec(np.dtype(x["dtype"]), tuple(x["shape"])) for name, x in described.items()}


class LiteGraph(Protocol):
    """A function from arrays like `inputs` to arrays like `outputs`. No input may be empty.

    Attributes:
        has_time_loop: Whether it runs step by step, so that many rows share the cost of each step.
        may_pad: False if padding could change a row's answer. It can change the last bit of a sum
            over time, and the rounding to 8 bits after that sum would magnify this.
        max_steps: The most steps that one call may get, if there is a limit.
    """

    inputs: dict[str, Spec]
    outputs: dict[str, Spec]
    has_time_loop: bool
    may_pad: bool
    max_steps: int | None

    def __call__(self, /, **arrays: np.ndarray) -> Arrays: ...


class _StoredGraph:
    """A LiteGraph that is one signature of the file."""

    def __init__(self, runner: Any, layout: Mapping[str, Any], lock: threading.Lock) -> None:
        self.inputs = specs_of(layout["inputs"])
        self.outputs = specs_of(layout["outputs"])
        self.has_time_loop: bool = layout["has_time_loop"]
        self.may_pad: bool = layout["may_pad"]
        self.max_steps: int | None = layout["max_steps"]
        self._runner = runner
        self._lock = lock
        self._stored_inputs = [(f"x{n}", name) for n, name in enumerate(self.inputs)]
        self._stored_outputs = [(f"y{n}", name) for n, name in enumerate(self.outputs)]

    def __call__(self, /, **arrays: np.ndarray) -> Arrays:
        feeds = {}
        for stored, name in self._stored_inputs:
            feeds[stored] = np.asarray(arrays[name], self.inputs[name].dtype)
        with self._lock:
            results = self._runner(**feeds)
        return {name: results[stored] for stored, name in self._stored_outputs}


def open_graphs(path: Path, layouts: Mapping[str, Any], threads: int) -> dict[str, LiteGraph]:
    """All graphs share one interpreter, which holds the tensors of one call at a time."""
    from ai_edge_litert.interpreter import Interpreter  # Training need not wait for it.

    try:
        interpreter = Interpreter(str(path), num_threads=threads)
    except ValueError as error:
        raise DataError(path, f"is damaged ({str(error).strip()}); export the run again") from None
    lock = threading.Lock()
    graphs: dict[str, LiteGraph] = {}
    for name, layout in layouts.items():
        graphs[name] = _StoredGraph(interpreter.get_signature_runner(name), layout, lock)
    return graphs
