"""Loads the C kernel, and mirrors the structs of c/job.h, which describes every field."""

import ctypes
import functools
import importlib.util
import math
from typing import Any

import numpy as np

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
LINE = 16  # Floats in a cache line.
WORK_PER_THREAD = 40_000  # Multiplications in a phase; below this, waiting costs more.


def _struct(integers: str, doubles: str, pointers: str) -> Any:
    kinds = (ctypes.c_int64, integers), (ctypes.c_double, doubles), (ctypes.c_void_p, pointers)
    fields = [(name, kind) for kind, names in kinds for name in names.split()]
    return type("Struct", (ctypes.Structure,), {"_fields_": fields})


Stage = _struct("gates", "", "matrix bias packed inputs errors")
Link = _struct("kind stage units projected_gates", "", "product projected carry operand")
_JOB = _struct(
    "kind steps rows units stage_count threads parts projected_gates saved_width kept",
    "state_clip gate_clip",
    "stages mask reset keep carry saved projected state start outputs last clamped",
)
_REQUESTS = {  # In the order of `enum Request`.
    "forward": _JOB,
    "backward": _JOB,
    "matmul": _struct(
        "threads tasks rows depth columns transpose_a transpose_b task_rows task_columns",
        "",
        "a b bias c scratch",
    ),
    "softmax": _struct(
        "threads tasks classes count",
        "spread",
        "logits targets factors gradient tops totals sums likeliest",
    ),
    "norm": _struct("threads tasks rows width", "epsilon", "x scale bias error result sums"),
    "gelu": _struct("threads tasks size approximate", "", "x error result"),
    "mask": _struct("threads tasks size skip seed step", "rate kept", "result"),
    "attention": _struct(
        "threads tasks rows heads queries keys key_width value_width scratch_size",
        "scale",
        "q k v real back keep error result d_k d_v scratch",
    ),
    "additive": _struct(
        "threads tasks queries keys key_width value_width",
        "",
        "q k v vector error real result d_k d_v d_vector scratch",
    ),
    "pooled": _struct(
        "threads tasks rows steps width outputs span first",
        "",
        "x matrix real won shares d_x d_matrix",
    ),
    "adam": _struct(
        "threads tasks size sums",
        "factor rate decay beta_1 beta_2 epsilon",
        "gradient totals before after",
    ),
    "sample": _struct(
        "threads tasks steps last width link_count symbols limit",
        "factor share",
        "table bias uniform links input keys ids",
    ),
    "rotary": _struct("threads tasks rows heads width half", "", "x sines cosines result"),
}
_NUMBERS = {name: number for number, name in enumerate(_REQUESTS)}


class Library:
    """The compiled kernel, for one instruction set (default: the CPU's best)."""

    def __init__(self, path: str, instruction_set: str | None = None) -> None:
        library = ctypes.CDLL(path)  # A CDLL releases the GIL, so that replicas overlap.
        if library.tfseq_job_size() != sum(map(ctypes.sizeof, {*_REQUESTS.values()})):
            raise OSError(f"{path} was built from other sources")
        self.path, self.supported = path, INSTRUCTION_SETS[: library.tfseq_cpu_level() + 1]
        self.instruction_set = instruction_set or self.supported[-1]
        self._run = library[f"tfseq_run_{self.instruction_set}"]
        self._run.restype = None
        self.block: int = library[f"tfseq_block_{self.instruction_set}"]()

    def run(self, request: str, *numbers: Any, **arrays: Any) -> None:
        """The arguments are those of `filled`."""
        self._run(_NUMBERS[request], ctypes.byref(filled(request, *numbers, **arrays)))

    def empty(self, *shape: int) -> np.ndarray:
        """Allocates on a cache line: the kernel needs that, and TensorFlow then does not copy."""
        size = math.prod(shape)
        raw = np.empty(size + LINE, np.float32)
        skip = -raw.ctypes.data % (4 * LINE) // 4
        return raw[skip : skip + size].reshape(shape)


@functools.cache
def installed_library() -> Library | None:
    """Returns the kernel that was built at install time, if there was a compiler."""
    spec = importlib.util.find_spec("tfseq.kernels._c")
    try:
        return Library(spec.origin) if spec and spec.origin else None
    except (OSError, AttributeError):
        return None


def filled(kind: Any, *numbers: Any, **arrays: Any) -> Any:
    """Returns a struct, or that of a request, with its first fields and its arrays or structs."""
    pointers = {
        name: x.ctypes.data if isinstance(x, np.ndarray) else ctypes.addressof(x)
        for name, x in arrays.items()
        if x is not None
    }
    struct = _REQUESTS.get(kind, kind)(*numbers, **pointers)
    struct.alive = arrays
    return struct


def checked(array: Any, shape: tuple[int, ...], dtype: type = np.float32) -> Any:
    """C trusts the shapes, so a mismatch must end here. None stays None."""
    if array is not None and array.shape != shape:
        raise ValueError(f"the kernel expected shape {shape}, got {array.shape}")
    return array if array is None else np.ascontiguousarray(array, dtype)
