"""Runs the C kernel's routines for linear recurrences and their blocks, on NumPy arrays.

They keep to the rules of `routines.py`. A recurrence has two results, its outputs and its last
state, and so takes two errors.
"""

import math
from typing import Any

import numpy as np

from tfseq.kernels.library import LINE, checked
from tfseq.kernels.routines import ROWS_PER_TASK, TASKS_PER_THREAD, Routines


def rms_norm(routines: Routines, x: Any, scale: Any, epsilon: float, error: Any = None) -> Any:
    """Computes `Ops.rms_norm`."""
    width = x.shape[-1]
    numbers = _by_rows(routines, x)
    numbers.update(width=width, epsilon=epsilon)
    arrays = {
        "x": checked(x, x.shape),
        "scale": checked(scale, (width,)),
        "error": checked(error, x.shape),
        "result": routines.library.empty(*x.shape),
    }
    if error is not None:
        arrays["sums"] = routines.library.empty(numbers["tasks"], width)
    routines.library.run("rms_norm", numbers, arrays)
    if error is None:
        return arrays["result"]
    with np.errstate(all="ignore"):
        return [arrays["result"], arrays["sums"].sum(0)]


def swiglu(routines: Routines, x: Any, error: Any = None) -> np.ndarray:
    """Computes `Ops.swiglu`."""
    *leading, both_widths = x.shape
    width = both_widths // 2
    output_shape = (*leading, width)
    result_shape = output_shape if error is None else x.shape
    arrays = {
        "x": checked(x, (*leading, 2 * width)),
        "error": checked(error, output_shape),
        "result": routines.library.empty(*result_shape),
    }
    routines.library.run("swiglu", _by_rows(routines, x) | {"width": width}, arrays)
    return arrays["result"]


def short_convolution(
    routines: Routines, x: Any, filters: Any, back: Any, error: Any = None
) -> Any:
    """Computes `Ops.short_convolution`."""
    rows, steps = back.shape
    taps, width = filters.shape
    numbers = {
        "threads": routines.threads_for(x.size),
        "tasks": rows,
        "steps": steps,
        "taps": taps,
        "width": width,
    }
    empty = routines.library.empty
    arrays = {
        "x": checked(x, (rows, taps - 1 + steps, width)),
        "filters": checked(filters, filters.shape),
        "back": checked(back, back.shape, np.int32),
        "error": checked(error, (rows, steps, width)),
    }
    if error is None:
        arrays["result"] = empty(rows, steps, width)
        routines.library.run("short_conv", numbers, arrays)
        return arrays["result"]
    arrays.update(result=empty(*x.shape), d_filters=empty(rows, taps, width))
    routines.library.run("short_conv", numbers, arrays)
    with np.errstate(all="ignore"):
        return [arrays["result"], arrays["d_filters"].sum(0)]


def min_gru(
    routines: Routines, x: Any, state: Any, real: Any, reset: Any, *errors: Any
) -> list[np.ndarray]:
    """Computes `Ops.min_gru`, given the fields of its Marks."""
    rows, width = state.shape
    steps = x.shape[1]
    x = checked(x, (rows, steps, 2 * width))
    numbers = {
        "threads": routines.threads_for(x.size),
        "tasks": rows,
        "steps": steps,
        "width": width,
    }
    arrays = _scan_arrays(routines, x, state, real, reset, errors)
    routines.library.run("min_gru", numbers, arrays)
    return [arrays["result"], arrays["last"]]


def linear_attention(
    routines: Routines,
    x: Any,
    state: Any,
    real: Any,
    reset: Any,
    temperature: float,
    epsilon: float,
    *errors: Any,
) -> list[np.ndarray]:
    """Computes `Ops.linear_attention`, given the fields of its Marks."""
    rows, heads, key_width, width = state.shape
    steps = x.shape[1]
    x = checked(x, (rows, steps, heads, 3 * key_width + 2 * width))
    threads = routines.threads_for(x.size)
    tasks = min(rows, TASKS_PER_THREAD * threads)
    # A head's scratch space holds the Carry of c/linear_attention.h.
    block = routines.library.block
    matrices = key_width * _rounded_up(width, block) + width * _rounded_up(key_width, block)
    scratch_size = _rounded_up(matrices + 2 * key_width + width, LINE)
    numbers = {
        "threads": threads,
        "tasks": tasks,
        "rows": rows,
        "steps": steps,
        "heads": heads,
        "key_width": key_width,
        "width": width,
        "scratch_size": scratch_size,
        "temperature": temperature,
        "epsilon": epsilon,
    }
    arrays = _scan_arrays(routines, x, state, real, reset, errors)
    arrays["scratch"] = routines.library.empty(tasks, heads, scratch_size)
    routines.library.run("linear_attention", numbers, arrays)
    return [arrays["result"], arrays["last"]]


def _scan_arrays(
    routines: Routines, x: Any, state: Any, real: Any, reset: Any, errors: tuple[Any, ...]
) -> dict[str, Any]:
    """Returns the arrays of a Scan. `errors` is empty, or has those of the outputs and state."""
    output_shape = (*x.shape[:-1], state.shape[-1])
    result_shape = x.shape if errors else output_shape
    arrays = {
        "x": x,
        "state": checked(state, state.shape),
        "real": checked(real, x.shape[:2], np.bool_),
        "reset": checked(reset, x.shape[:2], np.bool_),
        "result": routines.library.empty(*result_shape),
        "last": routines.library.empty(*state.shape),
    }
    if errors:
        error, d_last = errors
        arrays.update(error=checked(error, output_shape), d_last=checked(d_last, state.shape))
    return arrays


def _by_rows(routines: Routines, x: Any) -> dict[str, Any]:
    """Returns the numbers that split the rows of [..., F] into tasks."""
    rows = math.prod(x.shape[:-1])
    tasks = math.ceil(rows / ROWS_PER_TASK)
    return {"threads": routines.threads_for(x.size), "tasks": tasks, "rows": rows}


def _rounded_up(size: int, multiple: int) -> int:
    return math.ceil(size / multiple) * multiple
