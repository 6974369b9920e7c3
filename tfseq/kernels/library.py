"""Loads the C kernel, which registers its routines as TensorFlow ops. c/op.h describes them."""

import ctypes
import dataclasses
import functools
import importlib.util
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Tensor
from tfseq.kernels.gradients import register_gradients


@dataclasses.dataclass(frozen=True)
class Library:
    """The kernel's ops, for one instruction set and number of threads.

    Attributes:
        functions: The module that TensorFlow has generated, with a function for each op.
        supported: The instruction sets that this CPU has, from the oldest.
    """

    functions: Any
    supported: tuple[str, ...]
    instruction_set: str
    threads: int = 1

    def run(self, op: str, *inputs: Any, **arguments: Any) -> Any:
        """Runs an op, such as "layer_norm" for TfseqLayerNorm. Its results have no static shape."""
        function = getattr(self.functions, f"tfseq_{op}")
        return function(
            *inputs, **arguments, instruction_set=self.instruction_set, threads=self.threads
        )


@functools.cache
def installed_library() -> Library | None:
    """Returns the kernel that was built at install time, if there was a compiler."""
    spec = importlib.util.find_spec("tfseq.kernels._c")
    if spec is None or spec.origin is None:
        return None
    try:
        functions = tf.load_op_library(spec.origin)
        register_gradients(functions)
    except (tf.errors.NotFoundError, AttributeError):  # It was built for another system or source.
        return None
    supported = _instruction_sets(spec.origin)
    return Library(functions, supported, instruction_set=supported[-1])


def _instruction_sets(path: str) -> tuple[str, ...]:
    """Asks the library directly, since running an op would fix TensorFlow's devices too early."""
    instruction_set = ctypes.CDLL(path).tfseq_instruction_set
    instruction_set.restype = ctypes.c_char_p
    names: list[str] = []
    while name := instruction_set(len(names)):
        names.append(name.decode())
    return tuple(names)


def optional(x: Tensor | None, dtype: type = np.float32) -> Tensor:
    """Returns x, or for None the scalar by which an op knows that an input is left out."""
    if x is None:
        return np.zeros((), dtype)
    return x


def shaped(x: Tensor, shape: Any) -> Tensor:
    """Gives the result of an op its static shape."""
    x.set_shape(shape)
    return x
