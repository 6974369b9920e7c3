"""The C kernel's other routines, on NumPy arrays. No input is ever written.

Given an `error`, the gradient of its output, a routine returns the gradients of its inputs.
"""

import dataclasses
import functools
import itertools
import math
from typing import Any

import numpy as np

from tfseq.kernels.library import LINE, WORK_PER_THREAD, Library, checked

_SLICE, _RUN, _NORM_ROWS, _QUERIES = 256, 8192, 64, 48  # As in c/job.h.


@dataclasses.dataclass(frozen=True)
class Routines:
    library: Library
    threads: int

    def matmul(
        self, a: Any, b: Any, transpose_a: bool, transpose_b: bool, bias: Any = None
    ) -> np.ndarray:
        """Returns a . b + bias for two matrices, each of which may be given transposed."""
        rows = a.shape[int(transpose_a)]
        threads = self._threads_for(max(rows, 12) * b.size // 50)  # Reading b takes time.
        numbers, arrays = self.product(a, b, (transpose_a, transpose_b), bias, threads)
        if a.size and b.size:
            self.library.run("matmul", *numbers, **arrays)
        else:
            arrays["c"][:] = 0 if bias is None else bias
        return arrays["c"]

    def affine_gradients(
        self, x: Any, matrix: Any, transpose: bool, biased: bool, error: Any
    ) -> list[np.ndarray]:
        """Returns those of x, the matrix and any bias in x . matrix + bias."""
        pair = (error, x) if transpose else (x, error)
        found = [self.matmul(error, matrix, False, not transpose), self.matmul(*pair, True, False)]
        with np.errstate(all="ignore"):
            return [*found, error.sum(0)] if biased else found

    def product(self, a: Any, b: Any, turned: tuple[bool, bool], bias: Any, threads: int) -> Any:
        """Returns the numbers and the arrays of a Matmul."""
        transpose_a, transpose_b = turned
        rows, depth = a.shape[::-1] if transpose_a else a.shape
        columns, block = b.shape[0 if transpose_b else 1], self.library.block
        arrays = dict(a=checked(a, a.shape), bias=checked(bias, (columns,)))
        arrays["b"] = checked(b, (columns, depth) if transpose_b else (depth, columns))
        arrays["c"] = self.library.empty(rows, columns)
        size = _rectangle(rows or 1, columns or 1, threads, block)
        tasks = -(-rows // size[0]) * -(-columns // size[1])
        if transpose_a:
            arrays["scratch"] = self.library.empty(tasks * (size[0] + block) * _SLICE)
        return (threads, tasks, rows, depth, columns, transpose_a, transpose_b, *size), arrays

    def softmax(self, logits: Any, targets: Any, spread: float) -> list[np.ndarray]:
        """For logits [N, V], returns the results of `surprise`, and then the tops and totals."""
        found, (rows, classes) = self._summed(logits, 1), logits.shape
        top, chosen = found["tops"], logits[np.arange(rows), _within(targets, logits)]
        with np.errstate(all="ignore"):  # The train loop reports what is not finite.
            losses = np.log(found["totals"]) + (top - chosen)
            gaps = classes * (chosen - top) - found["sums"]
            smoothed = losses + np.float32(spread) * gaps if spread else losses
        return [smoothed, losses, found["likeliest"][:, 0], top, found["totals"]]

    def softmax_gradient(self, logits: Any, targets: Any, spread: float, *by_row: Any) -> Any:
        """`by_row` are the tops and totals of `softmax`, and the error of its first result."""
        (rows, classes), gradient = logits.shape, self.library.empty(*logits.shape)
        names = "tops", "totals", "factors"
        arrays = {name: checked(x, (rows,)) for name, x in zip(names, by_row, strict=True)}
        arrays.update(logits=checked(logits, logits.shape), targets=_within(targets, logits))
        numbers = self._threads_for(logits.size), rows, classes, 0, spread
        self.library.run("softmax", *numbers, gradient=gradient, **arrays)
        return gradient

    def likeliest(self, logits: Any, count: int) -> list[np.ndarray]:
        """Returns the `count` highest of log_softmax(logits [N, V]), and their places."""
        found = self._summed(logits, count)
        with np.errstate(all="ignore"):
            gaps = np.take_along_axis(logits, found["likeliest"], 1) - found["tops"][:, None]
            return [gaps - np.log(found["totals"])[:, None], found["likeliest"]]

    def _summed(self, logits: Any, count: int) -> dict[str, Any]:
        rows, classes = logits.shape
        if not 0 < count <= classes:
            raise ValueError(f"cannot take {count} of {classes} classes")
        found = {name: self.library.empty(rows) for name in ("tops", "totals", "sums")}
        found["likeliest"] = np.empty((rows, count), np.int32)
        numbers = self._threads_for(logits.size), rows, classes, count
        self.library.run("softmax", *numbers, logits=checked(logits, logits.shape), **found)
        return found

    def norm(self, x: Any, scale: Any, bias: Any, epsilon: float, error: Any = None) -> Any:
        """Normalises the last axis."""
        rows, width = math.prod(x.shape[:-1]), x.shape[-1]
        tasks, result = -(-rows // _NORM_ROWS), self.library.empty(*x.shape)
        arrays = dict(x=checked(x, x.shape), error=checked(error, x.shape), result=result)
        arrays.update(scale=checked(scale, (width,)), bias=checked(bias, (width,)))
        sums: Any = None if error is None else self.library.empty(tasks, 2, width)
        numbers = self._threads_for(x.size), tasks, rows, width, epsilon
        self.library.run("norm", *numbers, sums=sums, **arrays)
        with np.errstate(all="ignore"):
            return result if error is None else [result, sums[:, 0].sum(0), sums[:, 1].sum(0)]

    def gelu(self, x: Any, approximate: bool, error: Any = None) -> np.ndarray:
        result, numbers = self.library.empty(*x.shape), (*self._runs(x.size), approximate)
        arrays = dict(x=checked(x, x.shape), error=checked(error, x.shape))
        self.library.run("gelu", *numbers, result=result, **arrays)
        return result

    def mask(self, shape: Any, first_row: int, seed: int, step: int, rate: float) -> np.ndarray:
        """Returns the rows of a dropout mask from `first_row` on."""
        result = self.library.empty(*shape.tolist())
        numbers = int(first_row) * math.prod(result.shape[1:]), seed, int(step), rate
        kept = np.float32(1) / np.float32(1 - rate)
        self.library.run("mask", *self._runs(result.size), *numbers, kept, result=result)
        return result

    def attention(
        self, q: Any, k: Any, v: Any, real: Any, back: Any, keep: Any, error: Any = None
    ) -> Any:
        """The arrays are those of `Attention` in c/job.h."""
        (rows, steps, heads, width), size, values = q.shape, k.shape[1], v.shape[3]
        if back is not None and size < steps:
            raise ValueError(f"{steps} causal queries have only {size} keys")
        empty, shape = self.library.empty, (rows, steps, heads, values)
        arrays = dict(q=checked(q, q.shape), k=checked(k, (rows, size, heads, width)))
        arrays.update(v=checked(v, (rows, size, heads, values)), error=checked(error, shape))
        arrays.update(real=checked(real, (rows, size), np.bool_))
        arrays.update(back=checked(back, (rows, steps), np.int32))
        arrays.update(keep=checked(keep, (rows, heads, steps, size)))
        found = {"result": empty(*shape if error is None else q.shape)}
        if error is not None:
            found.update(d_k=empty(*k.shape), d_v=empty(*v.shape))
        threads = self._threads_for(rows * heads * max(steps, 12) * size * width // 10)
        tasks, block = min(rows * heads, 4 * threads), max(self.library.block, LINE)
        keys, widest = (-(-n // block) * block for n in (size, max(width, values)))
        room = keys * (1 + 2 * _QUERIES + 3 * widest) + _QUERIES * widest
        numbers = threads, tasks, rows, heads, steps, size, width, values, room, width**-0.5
        self.library.run("attention", *numbers, scratch=empty(tasks, room), **arrays, **found)
        return found["result"] if error is None else list(found.values())

    def rotary(self, x: Any, sines: Any, cosines: Any, error: Any = None) -> np.ndarray:
        """Turns q and k in [B, T, H, q | k | v]. The gradient is the error, turned back."""
        (*steps, heads, width), half = x.shape, sines.shape[-1]
        if width < 4 * half:
            raise ValueError(f"a head of {width} has no room for q and k of {2 * half}")
        given = (x, sines) if error is None else (error, -sines)
        arrays = dict(x=checked(given[0], x.shape), sines=checked(given[1], (*steps, half)))
        arrays.update(cosines=checked(cosines, (*steps, half)), result=self.library.empty(*x.shape))
        rows = math.prod(steps)
        numbers = self._threads_for(x.size), -(-rows // _NORM_ROWS), rows, heads, width, half
        self.library.run("rotary", *numbers, **arrays)
        return arrays["result"]

    def additive(self, q: Any, k: Any, v: Any, vector: Any, real: Any, error: Any = None) -> Any:
        """The arrays are those of `Additive` in c/job.h; `vector` is [A, 1]."""
        (rows, steps, width), (_, size, values), empty = q.shape, v.shape, self.library.empty
        arrays = dict(q=checked(q, q.shape), k=checked(k, (rows, size, width)))
        arrays.update(v=checked(v, (rows, size, values)), vector=checked(vector, (width, 1)))
        arrays.update(real=checked(real, (rows, size), np.bool_), scratch=empty(rows, 2 * size))
        arrays.update(error=checked(error, (rows, steps, values)))
        found = {"result": empty(rows, steps, values if error is None else width)}
        if error is not None:
            found.update(d_k=empty(*k.shape), d_v=empty(*v.shape), d_vector=empty(rows, width, 1))
        numbers = self._threads_for(steps * k.size), rows, steps, size, width, values
        self.library.run("additive", *numbers, **arrays, **found)
        if error is None:
            return found["result"]
        with np.errstate(all="ignore"):
            return list({**found, "d_vector": found["d_vector"].sum(0)}.values())

    def maxima(self, a: Any, real: Any) -> list[np.ndarray]:
        """Returns the maxima [B, N] of a [B, T, N] over the real steps, and where they are."""
        top = np.max(a, 1, where=real[..., None], initial=-np.inf)
        top[~real.any(1)] = 0
        return [top, (a == top[:, None]) & real[..., None]]

    def pooled(self, x: Any, matrix: Any, real: Any, won: Any, first: int, error: Any) -> Any:
        """Returns the gradients of x, the matrix [K, F, N] and the bias, behind `maxima`."""
        (rows, steps, width), (span, _, outputs), empty = x.shape, matrix.shape, self.library.empty
        ties = won.sum(1, dtype=np.int32).astype(np.float32)  # They share the error.
        arrays = dict(x=checked(x, x.shape), real=checked(real, (rows, steps), np.bool_))
        arrays.update(matrix=checked(matrix.transpose(2, 0, 1), (outputs, span, width)))
        arrays.update(won=checked(won, (rows, steps, outputs), np.bool_))
        arrays.update(shares=checked(error / np.maximum(ties, 1), (rows, outputs)))
        d_x, d_matrix = empty(*x.shape), empty(outputs, span, width)
        numbers = self._threads_for(rows * matrix.size // 10), rows + outputs, *x.shape, outputs
        self.library.run("pooled", *numbers, span, first, d_x=d_x, d_matrix=d_matrix, **arrays)
        with np.errstate(all="ignore"):
            d_bias = error.sum(0, where=ties > 0)
        return [d_x, np.ascontiguousarray(d_matrix.transpose(1, 2, 0)), d_bias]

    def adam(self, gradient: Any, numbers: Any, totals: Any, *before: Any) -> list[np.ndarray]:
        """The arguments are those of `Adam` in c/job.h. Returns `after`."""
        given = [checked(x, gradient.shape) for x in before]
        after = [self.library.empty(*gradient.shape) for _ in before]
        sides = {"before": given, "after": after}
        arrays = {name: np.array([x.ctypes.data for x in own]) for name, own in sides.items()}
        arrays.update(gradient=checked(gradient, gradient.shape))
        arrays.update(totals=checked(totals, (len(before) - 3,)))
        self.library.run("adam", *self._runs(gradient.size), len(totals), *numbers, **arrays)
        return after

    def _threads_for(self, work: int) -> int:
        return max(1, min(self.threads, work // WORK_PER_THREAD))

    def _runs(self, size: int) -> tuple[int, int, int]:
        return self._threads_for(size), -(-size // _RUN), size


def _within(targets: Any, logits: Any) -> np.ndarray:
    if np.any((targets < 0) | (targets >= logits.shape[1])):
        raise ValueError(f"a target lies outside the {logits.shape[1]} classes")
    return checked(targets, logits.shape[:1], np.int32)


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
