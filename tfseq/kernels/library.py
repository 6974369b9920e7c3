"""Loads the C kernel, and mirrors the structs of c/job.h, which describes every field."""

import ctypes
import functools
import importlib.util
import math
from typing import Any

import numpy as np

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
LINE = 16  # Floats in a cache line.
_FLOAT_BYTES = 4
LINE_BYTES = LINE * _FLOAT_BYTES
# A thread gets at least this many multiplications. With fewer, waiting for it costs more than it
# saves.
WORK_PER_THREAD = 40_000


def _struct(integers: str, pointers: str, doubles: str = "") -> Any:
    """Makes a struct from the names of its fields: first integers, then doubles, then pointers."""
    fields: list[tuple[str, Any]] = [(name, ctypes.c_int64) for name in integers.split()]
    fields += [(name, ctypes.c_double) for name in doubles.split()]
    fields += [(name, ctypes.c_void_p) for name in pointers.split()]
    # With slots, a misspelt field fails, where it would become an attribute that C never sees.
    return type("Struct", (ctypes.Structure,), {"_fields_": fields, "__slots__": ["arrays"]})


Stage = _struct(integers="gates", pointers="matrix bias packed inputs errors")
Link = _struct(
    integers="kind stage units projected_gates", pointers="product projected carry operand"
)
Matmul = _struct(
    integers="threads tasks rows depth columns transpose_a transpose_b task_rows task_columns",
    pointers="a b bias c scratch",
)
_JOB = _struct(
    integers="kind steps rows units stage_count threads parts projected_gates saved_width kept",
    doubles="state_clip gate_clip",
    pointers="stages mask reset keep carry saved projected state start outputs last clamped",
)
_NORM = _struct(
    integers="threads tasks rows width",
    doubles="epsilon",
    pointers="x scale bias error result sums",
)
_SCAN = _struct(
    integers="threads tasks steps width rows heads key_width scratch_size",
    doubles="temperature epsilon",
    pointers="x state real reset error d_last result last scratch",
)
_REQUESTS = {  # In the order of `enum Request`.
    "forward": _JOB,
    "backward": _JOB,
    "matmul": Matmul,
    "softmax": _struct(
        integers="threads tasks classes count",
        doubles="spread",
        pointers="logits targets factors gradient tops totals sums likeliest",
    ),
    "norm": _NORM,
    "gelu": _struct(integers="threads tasks size approximate", pointers="x error result"),
    "mask": _struct(
        integers="threads tasks size skip seed step", doubles="rate kept", pointers="result"
    ),
    "attention": _struct(
        integers="threads tasks rows heads queries keys key_width value_width scratch_size",
        doubles="scale",
        pointers="q k v real back keep error result d_k d_v scratch",
    ),
    "additive": _struct(
        integers="threads tasks queries keys key_width value_width",
        pointers="q k v vector error real result d_k d_v d_vector scratch",
    ),
    "pooled": _struct(
        integers="threads tasks rows steps width outputs span first",
        pointers="x matrix real won shares d_x d_matrix",
    ),
    "adam": _struct(
        integers="threads tasks size sums",
        doubles="factor rate decay beta_1 beta_2 epsilon",
        pointers="gradient totals before after",
    ),
    "sample": _struct(
        integers="threads tasks steps last width link_count symbols limit",
        doubles="factor share",
        pointers="table bias uniform links input keys ids",
    ),
    "rotary": _struct(
        integers="threads tasks rows heads width half", pointers="x sines cosines result"
    ),
    "rms_norm": _NORM,
    "swiglu": _struct(integers="threads tasks rows width", pointers="x error result"),
    "short_conv": _struct(
        integers="threads tasks steps taps width", pointers="x filters back error result d_filters"
    ),
    "min_gru": _SCAN,
    "linear_attention": _SCAN,
}
_REQUEST_NUMBERS = {name: number for number, name in enumerate(_REQUESTS)}


class Library:
    """The compiled kernel, for one instruction set. The default is the best that the CPU has.

    Attributes:
        block: The number of units that the kernel handles at a time.
    """

    def __init__(self, path: str, instruction_set: str | None = None) -> None:
        library = ctypes.CDLL(path)  # A CDLL releases the GIL, so that replicas overlap.
        struct_bytes = sum(ctypes.sizeof(struct) for struct in set(_REQUESTS.values()))
        if library.tfseq_struct_bytes() != struct_bytes:
            raise OSError(f"{path} was built from other sources")
        self.path = path
        self.supported = INSTRUCTION_SETS[: library.tfseq_cpu_level() + 1]
        self.instruction_set = instruction_set or self.supported[-1]
        self._run = library[f"tfseq_run_{self.instruction_set}"]
        self._run.restype = None
        self.block: int = library[f"tfseq_block_{self.instruction_set}"]()

    def run(self, request: str, numbers: dict[str, Any], arrays: dict[str, Any]) -> None:
        """Runs a request, with its struct `filled` from `numbers` and `arrays`."""
        struct = filled(_REQUESTS[request], numbers, arrays)
        self._run(_REQUEST_NUMBERS[request], ctypes.byref(struct))

    def empty(self, *shape: int) -> np.ndarray:
        """Returns an uninitialised float32 array that starts on a cache line.

        The kernel needs that alignment, and TensorFlow takes such an array without a copy.
        """
        size = math.prod(shape)
        padded = np.empty(size + LINE, np.float32)
        bytes_to_next_line = -padded.ctypes.data % LINE_BYTES
        first = bytes_to_next_line // _FLOAT_BYTES
        return padded[first : first + size].reshape(shape)


@functools.cache
def installed_library() -> Library | None:
    """Returns the kernel that was built at install time, if there was a compiler."""
    spec = importlib.util.find_spec("tfseq.kernels._c")
    if spec is None or spec.origin is None:
        return None
    try:
        return Library(spec.origin)
    except (OSError, AttributeError):
        return None


def filled(struct_type: Any, numbers: dict[str, Any], arrays: dict[str, Any]) -> Any:
    """Returns a struct with these fields. `arrays` has arrays, other structs, or None for NULL."""
    pointers = {}
    for name, array in arrays.items():
        if isinstance(array, np.ndarray):
            pointers[name] = array.ctypes.data
        elif array is not None:
            pointers[name] = ctypes.addressof(array)
    struct = struct_type(**numbers, **pointers)
    struct.arrays = arrays  # This keeps their memory alive.
    return struct


def checked(array: Any, shape: tuple[int, ...], dtype: type = np.float32) -> Any:
    """Returns a dense array of this shape, or None for None. C would trust a wrong shape."""
    if array is None:
        return None
    if array.shape != shape:
        raise ValueError(f"the kernel expected shape {shape}, got {array.shape}")
    return np.ascontiguousarray(array, dtype)
