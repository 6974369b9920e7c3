"""Runs the C kernel's routines other than the recurrence, on NumPy arrays.

Each method fills one struct of c/job.h, which describes the fields, and `native.py` makes an
operation of it. No input is ever written. Given an `error`, the gradient of its output, a routine
returns the gradients of its inputs. NumPy's warnings are off, since the train loop reports values
that are not finite.
"""

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from tfseq.kernels.library import LINE, WORK_PER_THREAD, Library, checked

# These are SLICE, RUN, NORM_ROWS and QUERIES of c/job.h.
_SLICE_DEPTH = 256
_ELEMENTS_PER_TASK = 8192
ROWS_PER_TASK = 64
_QUERIES_PER_PASS = 48

# These estimate a routine's work, which decides how many threads it gets.
_MIN_COSTED_ROWS = 12  # With fewer rows, reading the other operand takes most of the time.
_MATMUL_SPEEDUP = 50  # A product does this many multiplications per unit of work.
_SMALL_PRODUCTS_SPEEDUP = 10  # The same for the many small products of attention and pooling.
TASKS_PER_THREAD = 4  # Attention's tasks differ in length, so each thread gets several.

# A task is the part of a routine's work that one thread takes at a time.
_MAX_TASK_ROWS = 300  # A slice of more rows would not fit the CPU's L2 cache.
_PACKING_COST = 24  # Packing a task's operands costs as much as this many more rows and columns.


@dataclasses.dataclass(frozen=True)
class Routines:
    """The routines of one library, on at most `threads` threads."""

    library: Library
    threads: int

    def matmul(
        self, a: Any, b: Any, transpose_a: bool, transpose_b: bool, bias: Any = None
    ) -> np.ndarray:
        """Returns a . b + bias for two matrices, each of which may be given transposed."""
        rows = a.shape[1] if transpose_a else a.shape[0]
        threads = self.threads_for(max(rows, _MIN_COSTED_ROWS) * b.size // _MATMUL_SPEEDUP)
        numbers, arrays = self.plan_product(a, b, transpose_a, transpose_b, bias, threads)
        if a.size and b.size:
            self.library.run("matmul", numbers, arrays)
        else:
            arrays["c"][:] = 0 if bias is None else bias
        return arrays["c"]

    def plan_product(
        self, a: Any, b: Any, transpose_a: bool, transpose_b: bool, bias: Any, threads: int
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Returns the numbers and the arrays of a Matmul, whose result goes to the array "c"."""
        if transpose_a:
            depth, rows = a.shape
        else:
            rows, depth = a.shape
        columns = b.shape[0] if transpose_b else b.shape[1]
        block = self.library.block
        task_rows, task_columns = _task_shape(rows or 1, columns or 1, threads, block)
        tasks = math.ceil(rows / task_rows) * math.ceil(columns / task_columns)
        numbers = {
            "threads": threads,
            "tasks": tasks,
            "rows": rows,
            "depth": depth,
            "columns": columns,
            "transpose_a": transpose_a,
            "transpose_b": transpose_b,
            "task_rows": task_rows,
            "task_columns": task_columns,
        }
        arrays = {
            "a": checked(a, a.shape),
            "b": checked(b, (columns, depth) if transpose_b else (depth, columns)),
            "bias": checked(bias, (columns,)),
            "c": self.library.empty(rows, columns),
        }
        if transpose_a:
            arrays["scratch"] = self.library.empty(tasks * (task_rows + block) * _SLICE_DEPTH)
        return numbers, arrays

    def affine_gradients(
        self, x: Any, matrix: Any, transpose: bool, has_bias: bool, error: Any
    ) -> list[np.ndarray]:
        """Returns the gradients of x, the matrix and any bias in x . matrix + bias."""
        d_x = self.matmul(error, matrix, transpose_a=False, transpose_b=not transpose)
        if transpose:
            d_matrix = self.matmul(error, x, transpose_a=True, transpose_b=False)
        else:
            d_matrix = self.matmul(x, error, transpose_a=True, transpose_b=False)
        if not has_bias:
            return [d_x, d_matrix]
        with np.errstate(all="ignore"):
            return [d_x, d_matrix, error.sum(0)]

    def softmax(self, logits: Any, targets: Any, spread: float) -> list[np.ndarray]:
        """Returns the fields of `CrossEntropy`, and the tops and totals that its gradient needs.

        A row's top is its highest logit, and its total the sum of exp(logit - top). `spread` is
        the probability that label smoothing gives to each wrong class.
        """
        rows, classes = logits.shape
        by_row = self._softmax_sums(logits, 1)
        tops = by_row["tops"]
        target_logits = logits[np.arange(rows), _checked_targets(targets, logits)]
        with np.errstate(all="ignore"):
            plain = np.log(by_row["totals"]) + (tops - target_logits)
            smoothed = plain
            if spread:
                # This is the sum of logit(target) - logit(k) over all classes k.
                margins = classes * (target_logits - tops) - by_row["sums"]
                smoothed = plain + np.float32(spread) * margins
        return [smoothed, plain, by_row["likeliest"][:, 0], tops, by_row["totals"]]

    def softmax_gradient(
        self, logits: Any, targets: Any, spread: float, tops: Any, totals: Any, error: Any
    ) -> np.ndarray:
        """Returns the gradient of the logits, given the error of the smoothed cross-entropy."""
        rows, classes = logits.shape
        threads = self.threads_for(logits.size)
        numbers = {"threads": threads, "tasks": rows, "classes": classes, "spread": spread}
        arrays = {
            "logits": checked(logits, logits.shape),
            "targets": _checked_targets(targets, logits),
            "tops": checked(tops, (rows,)),
            "totals": checked(totals, (rows,)),
            "factors": checked(error, (rows,)),
            "gradient": self.library.empty(rows, classes),
        }
        self.library.run("softmax", numbers, arrays)
        return arrays["gradient"]

    def likeliest(self, logits: Any, count: int) -> list[np.ndarray]:
        """Returns the `count` highest of log_softmax(logits [N, V]), and their classes."""
        by_row = self._softmax_sums(logits, count)
        ids = by_row["likeliest"]
        with np.errstate(all="ignore"):
            shifted = np.take_along_axis(logits, ids, 1) - by_row["tops"][:, None]
            return [shifted - np.log(by_row["totals"])[:, None], ids]

    def _softmax_sums(self, logits: Any, count: int) -> dict[str, Any]:
        """Returns the arrays of a Softmax, after a run that finds `count` classes per row."""
        rows, classes = logits.shape
        if not 0 < count <= classes:
            raise ValueError(f"cannot take {count} of {classes} classes")
        threads = self.threads_for(logits.size)
        numbers = {"threads": threads, "tasks": rows, "classes": classes, "count": count}
        arrays = {
            "logits": checked(logits, logits.shape),
            "tops": self.library.empty(rows),
            "totals": self.library.empty(rows),
            "sums": self.library.empty(rows),
            "likeliest": np.empty((rows, count), np.int32),
        }
        self.library.run("softmax", numbers, arrays)
        return arrays

    def norm(self, x: Any, scale: Any, bias: Any, epsilon: float, error: Any = None) -> Any:
        """Computes `Ops.layer_norm`."""
        rows = math.prod(x.shape[:-1])
        width = x.shape[-1]
        tasks = math.ceil(rows / ROWS_PER_TASK)
        numbers = {
            "threads": self.threads_for(x.size),
            "tasks": tasks,
            "rows": rows,
            "width": width,
            "epsilon": epsilon,
        }
        arrays = {
            "x": checked(x, x.shape),
            "scale": checked(scale, (width,)),
            "bias": checked(bias, (width,)),
            "error": checked(error, x.shape),
            "result": self.library.empty(*x.shape),
        }
        if error is not None:
            arrays["sums"] = self.library.empty(tasks, 2, width)
        self.library.run("norm", numbers, arrays)
        if error is None:
            return arrays["result"]
        with np.errstate(all="ignore"):
            d_scale = arrays["sums"][:, 0].sum(0)
            d_bias = arrays["sums"][:, 1].sum(0)
        return [arrays["result"], d_scale, d_bias]

    def gelu(self, x: Any, approximate: bool, error: Any = None) -> np.ndarray:
        """Computes `Ops.gelu` in one pass over memory, where TensorFlow makes many."""
        arrays = {
            "x": checked(x, x.shape),
            "error": checked(error, x.shape),
            "result": self.library.empty(*x.shape),
        }
        self.library.run("gelu", self._elementwise(x.size, approximate=approximate), arrays)
        return arrays["result"]

    def mask(self, shape: Any, first_row: int, seed: int, step: int, rate: float) -> np.ndarray:
        """Returns the rows of a dropout mask from `first_row` on, exactly as stock ops draw it."""
        result = self.library.empty(*shape.tolist())
        numbers = self._elementwise(
            result.size,
            skip=int(first_row) * math.prod(result.shape[1:]),
            seed=seed,
            step=int(step),
            rate=rate,
            kept=np.float32(1) / np.float32(1 - rate),
        )
        self.library.run("mask", numbers, {"result": result})
        return result

    def attention(
        self, q: Any, k: Any, v: Any, real: Any, back: Any, keep: Any, error: Any = None
    ) -> Any:
        """Computes `Ops.attention`, given the fields of a View and the whole dropout mask."""
        rows, num_queries, heads, key_width = q.shape
        num_keys = k.shape[1]
        value_width = v.shape[3]
        if back is not None and num_keys < num_queries:
            raise ValueError(f"{num_queries} causal queries have only {num_keys} keys")
        work = rows * heads * max(num_queries, _MIN_COSTED_ROWS) * num_keys * key_width
        threads = self.threads_for(work // _SMALL_PRODUCTS_SPEEDUP)
        tasks = min(rows * heads, TASKS_PER_THREAD * threads)
        # A task's scratch space holds what c/attention.h lays out in it.
        block = max(self.library.block, LINE)
        padded_keys = math.ceil(num_keys / block) * block
        padded_width = math.ceil(max(key_width, value_width) / block) * block
        scratch_per_key = 1 + 2 * _QUERIES_PER_PASS + 3 * padded_width
        scratch_size = padded_keys * scratch_per_key + _QUERIES_PER_PASS * padded_width
        numbers = {
            "threads": threads,
            "tasks": tasks,
            "rows": rows,
            "heads": heads,
            "queries": num_queries,
            "keys": num_keys,
            "key_width": key_width,
            "value_width": value_width,
            "scratch_size": scratch_size,
            "scale": key_width**-0.5,
        }
        empty = self.library.empty
        output_shape = (rows, num_queries, heads, value_width)
        arrays = {
            "q": checked(q, q.shape),
            "k": checked(k, (rows, num_keys, heads, key_width)),
            "v": checked(v, (rows, num_keys, heads, value_width)),
            "real": checked(real, (rows, num_keys), np.bool_),
            "back": checked(back, (rows, num_queries), np.int32),
            "keep": checked(keep, (rows, heads, num_queries, num_keys)),
            "error": checked(error, output_shape),
            "scratch": empty(tasks, scratch_size),
        }
        if error is None:
            arrays["result"] = empty(*output_shape)
            self.library.run("attention", numbers, arrays)
            return arrays["result"]
        arrays.update(result=empty(*q.shape), d_k=empty(*k.shape), d_v=empty(*v.shape))
        self.library.run("attention", numbers, arrays)
        return [arrays["result"], arrays["d_k"], arrays["d_v"]]

    def rotary(self, x: Any, sines: Any, cosines: Any, error: Any = None) -> np.ndarray:
        """Rotates q and k in [B, T, H, q | k | v]."""
        *steps_shape, heads, width = x.shape
        half = sines.shape[-1]
        if width < 4 * half:
            raise ValueError(f"a head of {width} has no room for q and k of {2 * half}")
        rows = math.prod(steps_shape)
        numbers = {
            "threads": self.threads_for(x.size),
            "tasks": math.ceil(rows / ROWS_PER_TASK),
            "rows": rows,
            "heads": heads,
            "width": width,
            "half": half,
        }
        source = x
        if error is not None:  # The gradient is the error, rotated back.
            source = error
            sines = -sines
        arrays = {
            "x": checked(source, x.shape),
            "sines": checked(sines, (*steps_shape, half)),
            "cosines": checked(cosines, (*steps_shape, half)),
            "result": self.library.empty(*x.shape),
        }
        self.library.run("rotary", numbers, arrays)
        return arrays["result"]

    def additive(self, q: Any, k: Any, v: Any, vector: Any, real: Any, error: Any = None) -> Any:
        """Computes the first result of `Ops.additive_attention`."""
        rows, num_queries, key_width = q.shape
        _, num_keys, value_width = v.shape
        numbers = {
            "threads": self.threads_for(num_queries * k.size),
            "tasks": rows,
            "queries": num_queries,
            "keys": num_keys,
            "key_width": key_width,
            "value_width": value_width,
        }
        empty = self.library.empty
        arrays = {
            "q": checked(q, q.shape),
            "k": checked(k, (rows, num_keys, key_width)),
            "v": checked(v, (rows, num_keys, value_width)),
            "vector": checked(vector, (key_width, 1)),
            "real": checked(real, (rows, num_keys), np.bool_),
            "error": checked(error, (rows, num_queries, value_width)),
            "scratch": empty(rows, 2 * num_keys),
        }
        if error is None:
            arrays["result"] = empty(rows, num_queries, value_width)
            self.library.run("additive", numbers, arrays)
            return arrays["result"]
        arrays.update(result=empty(*q.shape), d_k=empty(*k.shape), d_v=empty(*v.shape))
        arrays["d_vector"] = empty(rows, key_width, 1)
        self.library.run("additive", numbers, arrays)
        with np.errstate(all="ignore"):
            return [arrays["result"], arrays["d_k"], arrays["d_v"], arrays["d_vector"].sum(0)]

    def maxima(self, convolved: Any, real: Any) -> list[np.ndarray]:
        """Returns the maxima [B, N] of [B, T, N] over the real steps, and where they are."""
        maxima = np.max(convolved, 1, where=real[..., None], initial=-np.inf)
        maxima[~real.any(1)] = 0
        return [maxima, (convolved == maxima[:, None]) & real[..., None]]

    def pooled(
        self, x: Any, filters: Any, real: Any, is_maximum: Any, first_offset: int, error: Any
    ) -> list[np.ndarray]:
        """Returns the gradients of x, the filters and the bias in `Ops.max_of_convolution`."""
        rows, steps, width = x.shape
        span, _, outputs = filters.shape
        ties = is_maximum.sum(1, dtype=np.int32).astype(np.float32)  # They share the error.
        numbers = {
            "threads": self.threads_for(rows * filters.size // _SMALL_PRODUCTS_SPEEDUP),
            "tasks": rows + outputs,
            "rows": rows,
            "steps": steps,
            "width": width,
            "outputs": outputs,
            "span": span,
            "first": first_offset,
        }
        arrays = {
            "x": checked(x, x.shape),
            "matrix": checked(filters.transpose(2, 0, 1), (outputs, span, width)),
            "real": checked(real, (rows, steps), np.bool_),
            "won": checked(is_maximum, (rows, steps, outputs), np.bool_),
            "shares": checked(error / np.maximum(ties, 1), (rows, outputs)),
            "d_x": self.library.empty(*x.shape),
            "d_matrix": self.library.empty(outputs, span, width),
        }
        self.library.run("pooled", numbers, arrays)
        d_filters = np.ascontiguousarray(arrays["d_matrix"].transpose(1, 2, 0))
        with np.errstate(all="ignore"):
            return [arrays["d_x"], d_filters, error.sum(0, where=ties > 0)]

    def adam(self, gradient: Any, scalars: Any, totals: Any, *state: Any) -> list[np.ndarray]:
        """Computes `Ops.adam_step`. The state is the weight, its two moments, and the sums."""
        factor, rate, decay, beta_1, beta_2, epsilon = scalars
        num_sums = len(state) - 3
        before = [checked(x, gradient.shape) for x in state]
        after = [self.library.empty(*gradient.shape) for _ in state]
        numbers = self._elementwise(gradient.size, sums=num_sums, factor=factor, rate=rate)
        numbers.update(decay=decay, beta_1=beta_1, beta_2=beta_2, epsilon=epsilon)
        arrays = {
            "gradient": checked(gradient, gradient.shape),
            "totals": checked(totals, (num_sums,)),
            "before": np.array([x.ctypes.data for x in before]),
            "after": np.array([x.ctypes.data for x in after]),
        }
        self.library.run("adam", numbers, arrays)
        return after

    def threads_for(self, work: int) -> int:
        """Returns how many threads repay waking them, for so many multiplications."""
        return max(1, min(self.threads, work // WORK_PER_THREAD))

    def _elementwise(self, size: int, **numbers: Any) -> dict[str, Any]:
        """Returns `numbers`, with those that split `size` elements into tasks."""
        tasks = math.ceil(size / _ELEMENTS_PER_TASK)
        return {"threads": self.threads_for(size), "tasks": tasks, "size": size, **numbers}


def _checked_targets(targets: Any, logits: Any) -> np.ndarray:
    rows, classes = logits.shape
    if np.any((targets < 0) | (targets >= classes)):
        raise ValueError(f"a target lies outside the {classes} classes")
    return checked(targets, (rows,), np.int32)


@functools.lru_cache(1024)
def _task_shape(rows: int, columns: int, threads: int, block: int) -> tuple[int, int]:
    """Returns the rows and columns per task with which the threads finish a product soonest."""
    costs = {}
    min_row_parts = math.ceil(rows / _MAX_TASK_ROWS)
    for row_parts in range(min_row_parts, min_row_parts + threads + 1):
        for column_parts in range(1, threads + 1):
            task_rows = math.ceil(rows / row_parts)
            task_columns = math.ceil(columns / (column_parts * block)) * block
            tasks = math.ceil(rows / task_rows) * math.ceil(columns / task_columns)
            task_cost = (task_rows + _PACKING_COST) * (task_columns + _PACKING_COST)
            costs[task_rows, task_columns] = math.ceil(tasks / threads) * task_cost
    return min(costs, key=costs.__getitem__)
