"""Loads the C kernel, and calls it on NumPy arrays. c/job.h describes every field."""

import ctypes
import functools
import importlib.util
import itertools
import math
from typing import Any

import numpy as np

from tfseq.kernels.recurrence import Recurrence

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
_FORWARD, _BACKWARD, _MATMUL, _SOFTMAX = range(4)
_LINE = 16  # Floats in a cache line.
_SLICE = 256
_MAX_CARRY = 4
_WORK_PER_THREAD = 40_000  # Multiplications in a phase; below this, waiting costs more.
# In the order of `enum Kind`: the state, the projected input and `saved`, in multiples of N.
_WIDTHS = {"rhn": (1, 2, 3), "lstm": (2, 4, 6), "gru": (1, 3, 4), "gru_reset_after": (1, 3, 5)}


def _fields(kind: type, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class _Stage(ctypes.Structure):
    _fields_ = [
        ("gates", ctypes.c_int64),
        *_fields(ctypes.c_void_p, "matrix bias packed inputs errors"),
    ]


class _Job(ctypes.Structure):
    _fields_ = [
        *_fields(ctypes.c_int64, "kind steps rows units stage_count threads"),
        *_fields(ctypes.c_int64, "parts projected_gates saved_width kept"),
        *_fields(ctypes.c_double, "state_clip gate_clip"),
        ("stages", ctypes.POINTER(_Stage)),
        *_fields(ctypes.c_void_p, "mask reset keep carry saved"),
        *_fields(ctypes.c_void_p, "projected state start outputs last clamped"),
    ]


class _Matmul(ctypes.Structure):
    _fields_ = [
        *_fields(ctypes.c_int64, "rows depth columns transpose_a transpose_b threads"),
        *_fields(ctypes.c_int64, "task_rows task_columns tasks"),
        *_fields(ctypes.c_void_p, "a b bias c scratch"),
    ]


class _Softmax(ctypes.Structure):
    _fields_ = [
        *_fields(ctypes.c_int64, "rows classes threads"),
        ("spread", ctypes.c_double),
        *_fields(ctypes.c_void_p, "logits targets factors gradient totals sums likeliest"),
    ]


class Library:
    """The compiled kernel, for one instruction set (default: the CPU's best)."""

    def __init__(self, path: str, instruction_set: str | None = None) -> None:
        library = ctypes.CDLL(path)  # A CDLL releases the GIL, so that replicas overlap.
        if library.tfseq_job_size() != sum(map(ctypes.sizeof, (_Job, _Matmul, _Softmax))):
            raise OSError(f"{path} was built from other sources")
        self.path, self.supported = path, INSTRUCTION_SETS[: library.tfseq_cpu_level() + 1]
        self.instruction_set = instruction_set or self.supported[-1]
        self.run = library[f"tfseq_run_{self.instruction_set}"]
        self.run.restype = None
        self.block: int = library[f"tfseq_block_{self.instruction_set}"]()

    def matmul(
        self, threads: int, transpose_a: bool, transpose_b: bool, a: Any, b: Any, bias: Any = None
    ) -> np.ndarray:
        """Returns a . b + bias for two matrices, each of which may be given transposed."""
        rows, depth = a.shape[::-1] if transpose_a else a.shape
        columns = b.shape[0 if transpose_b else 1]
        arrays = {
            "a": _checked(a, a.shape),
            "b": _checked(b, (columns, depth) if transpose_b else (depth, columns)),
            "c": _empty(rows, columns),
        }
        if bias is not None:
            arrays["bias"] = _checked(bias, (columns,))
        if not rows * depth * columns:
            return np.zeros((rows, columns), np.float32) + arrays.get("bias", 0)
        threads = max(1, min(threads, rows * depth * columns // (50 * _WORK_PER_THREAD)))
        task_rows, task_columns = _rectangle(rows, columns, threads, self.block)
        tasks = -(-rows // task_rows) * -(-columns // task_columns)
        arrays["scratch"] = _empty(tasks * (task_rows + self.block) * _SLICE * transpose_a)
        sizes = (rows, depth, columns, transpose_a, transpose_b, threads)
        pointers = {name: x.ctypes.data for name, x in arrays.items()}
        job = _Matmul(*sizes, task_rows, task_columns, tasks, **pointers)
        self.run(_MATMUL, ctypes.byref(job))
        return arrays["c"]

    def softmax(self, threads: int, spread: float, logits: Any, targets: Any) -> list[np.ndarray]:
        """For logits [N, V], returns the results of `surprise`."""
        rows, classes = logits.shape
        found = self._softmax(threads, spread, logits, targets)
        top, chosen = (logits[np.arange(rows), ids] for ids in (found["likeliest"], targets))
        with np.errstate(all="ignore"):  # The train loop reports what is not finite.
            losses = np.log(found["totals"]) + (top - chosen)
            gaps = classes * (chosen - top) - found["sums"]
            smoothed = losses + np.float32(spread) * gaps if spread else losses
        return [smoothed, losses, found["likeliest"]]

    def softmax_gradient(
        self, threads: int, spread: float, logits: Any, targets: Any, factors: Any
    ) -> np.ndarray:
        """Returns the gradient [N, V] of sum(factors * smoothed). Storing it would cost more."""
        more = {"factors": _checked(factors, targets.shape), "gradient": _empty(*logits.shape)}
        return self._softmax(threads, spread, logits, targets, **more)["gradient"]

    def _softmax(
        self, threads: int, spread: float, logits: Any, targets: Any, **more: np.ndarray
    ) -> dict[str, np.ndarray]:
        rows, classes = logits.shape
        if np.any((targets < 0) | (targets >= classes)):
            raise ValueError(f"a target lies outside the {classes} classes")
        arrays = dict(totals=_empty(rows), sums=_empty(rows), likeliest=np.empty(rows, np.int32))
        arrays.update(more, logits=_checked(logits, (rows, classes)))
        arrays["targets"] = _checked(targets, (rows,), np.int32)
        threads = max(1, min(threads, logits.size // _WORK_PER_THREAD))
        pointers = {name: x.ctypes.data for name, x in arrays.items()}
        if rows:
            self.run(_SOFTMAX, ctypes.byref(_Softmax(rows, classes, threads, spread, **pointers)))
        return arrays


@functools.cache
def installed_library() -> Library | None:
    """Returns the kernel that was built at install time, if there was a compiler."""
    spec = importlib.util.find_spec("tfseq.kernels._c")
    try:
        return Library(spec.origin) if spec and spec.origin else None
    except (OSError, AttributeError):
        return None


class Call:
    """One cell on one chunk. Its inputs are TensorFlow's own memory, and are never written."""

    def __init__(
        self, library: Library, threads: int, cell: Recurrence, mask: Any, reset: Any, keep: Any
    ) -> None:
        self._library, self._threads, self._cell = library, threads, cell
        self._parts, self._gates, self._saved_width = _WIDTHS[cell.form.kind]
        (self._steps, self._rows), self._units = mask.shape, len(cell.matrices[0])
        self._block, self._blocks = library.block, -(-self._units // library.block)
        self._state_shape = (self._rows, self._parts * self._units)
        self._shared = {
            "mask": _checked(mask, mask.shape, np.bool_),
            "reset": _checked(reset, mask.shape, np.bool_),
            "carry": _empty(self._blocks, self._rows, _MAX_CARRY * self._block),
        }
        if keep is not None:
            self._shared["keep"] = _checked(keep, (self._rows, self._units))

    def forward(self, projected: Any, state: Any, start: Any, save: bool) -> list[np.ndarray]:
        """Returns [outputs, last, saved, *operands]."""
        steps, rows, units = self._steps, self._rows, self._units
        kept = max(steps, 1) if save else 2
        results = {
            "outputs": _empty(steps, rows, units),
            "last": _empty(*self._state_shape),
            "saved": _empty(*self._saved_shape(kept)),
        }
        inputs = {
            "projected": _checked(projected, (steps, rows, self._gates * units)),
            "state": _checked(state, self._state_shape),
            "start": _checked(start, self._state_shape),
        }
        operands = [_empty(kept, rows, units) for _ in self._cell.matrices]
        self._run({**inputs, **results}, "inputs", operands, kept)
        return [*results.values(), *(x[:steps] for x in operands)]

    def backward(self, saved: Any, d_outputs: Any, d_last: Any) -> list[np.ndarray]:
        """Returns [d_state, d_start, clamped, *errors], and for a GRU then d_projected."""
        steps, rows, units, kept = self._steps, self._rows, self._units, max(self._steps, 1)
        saved = _checked(saved, self._saved_shape(kept))
        if saved.ctypes.data % (4 * _LINE):
            saved, unaligned = _empty(*saved.shape), saved
            saved[:] = unaligned
        arrays = dict(state=_empty(*self._state_shape), start=_empty(*self._state_shape))
        arrays.update(clamped=np.zeros(self._blocks, np.int64), saved=saved)
        arrays["outputs"] = _checked(d_outputs, (steps, rows, units))
        arrays["last"] = _checked(d_last, self._state_shape)
        results = errors = [_empty(steps, rows, m.shape[1]) for m in self._cell.matrices]
        if self._cell.form.kind.startswith("gru"):
            arrays["projected"] = _empty(steps, rows, self._gates * units)
            results = [*errors, arrays["projected"]]
        self._run(arrays, "errors", errors, kept)
        return [arrays["state"], arrays["start"], arrays["clamped"].sum(), *results]

    def _saved_shape(self, kept: int) -> tuple[int, int]:
        per_stage = self._blocks * self._rows * self._saved_width * self._block
        return kept * len(self._cell.matrices), per_stage

    def _run(self, arrays: dict[str, Any], result: str, results: list[Any], kept: int) -> None:
        (form, matrices, biases), units = self._cell, self._units
        stages, alive = (_Stage * len(matrices))(), []
        for k, matrix in enumerate(matrices):
            gates = 2 - k if form.kind == "gru" else self._gates
            own = {
                "matrix": _checked(matrix, (units, gates * units)),
                "packed": _empty(self._blocks, gates * units, self._block),
                result: results[k],
            }
            if k in biases:
                own["bias"] = _checked(biases[k], (gates * units,))
            stages[k] = _Stage(gates, **{name: x.ctypes.data for name, x in own.items()})
            alive.append(own)
        threads = max(1, min(self._threads, self._rows * matrices[0].size // _WORK_PER_THREAD))
        sizes = self._steps, self._rows, units, len(matrices), threads
        widths = self._parts, self._gates, self._saved_width, kept
        pointers = {name: x.ctypes.data for name, x in {**arrays, **self._shared}.items()}
        kind, clips = list(_WIDTHS).index(form.kind), (form.state_clip, form.gate_clip)
        job = _Job(kind, *sizes, *widths, *clips, stages, **pointers)
        self._library.run(_BACKWARD if result == "errors" else _FORWARD, ctypes.byref(job))


@functools.lru_cache(1024)
def _rectangle(rows: int, columns: int, threads: int, block: int) -> tuple[int, int]:
    """Returns the size of a task. Each one packs its operands, so large ones waste least."""

    def split(down: int, across: int) -> tuple[int, int]:
        return -(-rows // down), -(-columns // (across * block)) * block

    def cost(size: tuple[int, int]) -> int:
        tasks = -(-rows // size[0]) * -(-columns // size[1])
        return -(-tasks // threads) * (size[0] + 24) * (size[1] + 24)

    least = -(-rows // 300)  # A slice of more rows would not fit the second cache.
    ways = itertools.product(range(least, least + threads + 1), range(1, threads + 1))
    return min((split(*way) for way in ways), key=cost)


def _empty(*shape: int) -> np.ndarray:
    """Allocates on a cache line: the kernel needs that, and TensorFlow then does not copy."""
    size = math.prod(shape)
    raw = np.empty(size + _LINE, np.float32)
    skip = -raw.ctypes.data % (4 * _LINE) // 4
    return raw[skip : skip + size].reshape(shape)


def _checked(array: np.ndarray, shape: tuple[int, ...], dtype: type = np.float32) -> np.ndarray:
    """C trusts the shapes, so a mismatch must end here."""
    if array.shape != shape:
        raise ValueError(f"the recurrence expected shape {shape}, got {array.shape}")
    return np.ascontiguousarray(array, dtype)
