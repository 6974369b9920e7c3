"""Runs every variant of a kernel library, without TensorFlow, and compares their results."""

import itertools
import sys

import numpy as np
from tfseq.kernels.call import LAYOUTS, Call
from tfseq.kernels.routines import Routines

from tfseq.kernels import scan_routines
from tfseq.kernels.chain import Step, sample
from tfseq.kernels.library import Library
from tfseq.kernels.recurrence import Form, Recurrence

GATES = {"rhn": [2, 2, 2], "lstm": [4], "gru": [2, 1], "gru_reset_after": [3]}


class Exact(Library):
    def empty(self, *shape):
        """Ends each array where its allocation ends, so that any overrun is seen."""
        size, tried = int(np.prod(shape)), []
        while len(tried) < 50:
            tried.append(np.empty(size, np.float32))
            if tried[-1].ctypes.data % 64 == 0:
                return tried[-1].reshape(shape)
        return super().empty(*shape)


def run(kernel, kind, steps, rows, units):
    rng = np.random.default_rng(steps + rows + units)

    def normal(*shape):
        return (rng.normal(size=shape) / np.sqrt(units)).astype(np.float32)

    matrices = [normal(units, gates * units) for gates in GATES[kind]]
    cell = Recurrence(Form(kind, 0.5, 0.5), matrices, {0: normal(matrices[0].shape[1])})
    mask = rng.random((steps, rows)) < 0.8
    reset = mask & (rng.random((steps, rows)) < 0.3)
    call = Call(kernel, 3, cell, mask, reset, normal(rows, units))
    size, width = units * (1 + (kind == "lstm")), {"rhn": 2, "lstm": 4}.get(kind, 3) * units
    inputs = normal(steps, rows, width), normal(rows, size), normal(rows, size)
    y, last, saved, *operands = call.forward(*inputs, save=True)
    np.testing.assert_array_equal(y, call.forward(*inputs, save=False)[0])
    return [y, last, *operands, *call.backward(saved, normal(*y.shape), normal(*last.shape))]


def run_chain(kernel, kind, units, limit):
    rng = np.random.default_rng(units)

    def normal(*shape):
        return (rng.normal(size=shape) / max(3, units**0.5)).astype(np.float32)

    cell = Recurrence(Form(kind), [normal(units, gates * units) for gates in GATES[kind]], {})
    parts = LAYOUTS[kind].state_width
    gates = LAYOUTS[kind].input_width
    steps = [Step(normal(21, 3), normal(3)), Step(normal(3, gates * units), None, cell=cell)]
    steps.append(Step(normal(21, units), normal(21), True))
    rows = np.array([20, 0]), [5, 0], rng.random((2, 5)), [limit] * 2, [2, 2], [0.9, 1]
    return [sample(Routines(kernel, 3), steps, 21, *rows, normal(2, parts * units))]


def run_routines(kernel, rows, steps, more, width):
    rng, routines = np.random.default_rng(steps + rows + width), Routines(kernel, 3)

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    q, size = normal(rows, steps, 2, width), steps + more
    k, v = normal(rows, size, 2, width), normal(rows, size, 2, width + 1)
    back = rng.integers(-2, size + 3, size=(rows, steps))
    keep = routines.mask(np.array([rows, 2, steps, size]), 1, 2, 3, 0.25)
    found, scale = [keep], normal(width)
    for view in (None, back, keep), (rng.random((rows, size)) < 0.5, None, None):
        found.append(y := routines.attention(q, k, v, *view))
        found += routines.attention(q, k, v, *view, normal(*y.shape))
    found += [routines.norm(q, scale, scale, 0.1), *routines.norm(q, scale, scale, 0.1, q)]
    real, error = rng.random((rows, size)) < 0.7, normal(rows, steps, width + 1)
    given = q[:, :, 0], k[:, :, 0], v[:, :, 0], scale[:, None], real
    found += [routines.additive(*given), *routines.additive(*given, error)]
    top, won = routines.maxima(v[:, :, 0], real)
    found += routines.pooled(k[:, :, 0], normal(3, width, width + 1), real, won, -1, top)
    found += routines.adam(q, [0.5, 0.1, 0.1, 0.9, 0.99, 1e-3], np.float32([2]), q, -q, q * q, q)
    turns = normal(2, rows, steps, width)
    found.append(routines.rotary(normal(rows, steps, 2, 4 * width + more), *turns))
    found += routines.likeliest(normal(rows, width), 1 + more % width)
    return [*found, routines.gelu(q, False), routines.gelu(q, True, q)]


def run_scans(kernel, rows, steps, key_width, width):
    rng = np.random.default_rng(steps + rows + width)
    routines = Routines(kernel, 3)
    real = rng.random((rows, steps)) < 0.8
    reset = real & (rng.random((rows, steps)) < 0.2)
    back = rng.integers(-2, 6, size=(rows, steps))

    def normal(*shape):
        return rng.normal(size=shape).astype(np.float32)

    x = normal(rows, steps, 2 * width)
    heads = normal(rows, steps, 2, 3 * key_width + 2 * width)
    state = normal(rows, 2, key_width, width)
    calls = {
        scan_routines.rms_norm: [x, normal(2 * width), 0.1],
        scan_routines.swiglu: [x],
        scan_routines.short_convolution: [normal(rows, 2 + steps, width), normal(3, width), back],
        scan_routines.min_gru: [x, normal(rows, width), real, reset],
        scan_routines.linear_attention: [heads, state, real, reset, 2, 0.1],
    }
    found = []
    for routine, arguments in calls.items():
        results = as_list(routine(routines, *arguments))
        errors = [normal(*result.shape) for result in results]
        found += results + as_list(routine(routines, *arguments, *errors))
    return found


def as_list(results):
    return results if isinstance(results, list) else [results]


names = {*Library(sys.argv[1]).supported}
if "avx2" in names:
    names.add("avx512")
kernels = [Exact(sys.argv[1], name) for name in sorted(names)]
for function, *case in itertools.chain(
    itertools.product([run], GATES, (0, 1, 4), (0, 1, 11, 70), (1, 17, 32, 45, 66)),
    itertools.product([run_chain], GATES, (1, 17, 32, 300), (1, 4, 21)),
    itertools.product([run_routines], (0, 3), (0, 1, 13, 50), (0, 37), (1, 16, 35)),
    itertools.product([run_scans], (0, 5), (0, 1, 30), (1, 16, 35), (1, 32, 37)),
):
    first, *others = (function(kernel, *case) for kernel in kernels)
    for other in others:
        for a, b in zip(first, other, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-4)

rng = np.random.default_rng(0)
for kernel, _ in itertools.product(kernels, range(40)):
    rows, depth, columns = (int(rng.choice([1, 2, 15, 33, 100, 310])) for _ in range(3))
    a, b, bias = (
        rng.normal(size=size).astype(np.float32)
        for size in ((rows, depth), (depth, columns), columns)
    )
    for turn_a, turn_b in itertools.product((False, True), repeat=2):
        given = (a.T.copy() if turn_a else a), (b.T.copy() if turn_b else b)
        product = Routines(kernel, 3).matmul(*given, turn_a, turn_b, bias)
        np.testing.assert_allclose(product, a @ b + bias, atol=1e-3)
    targets = rng.integers(depth, size=rows).astype(np.int32)
    _, losses, likeliest, *sums = Routines(kernel, 3).softmax(a, targets, 0)
    gradient = Routines(kernel, 3).softmax_gradient(a, targets, 0, *sums, np.ones(rows))
    p = np.exp(a) / np.exp(a).sum(1, keepdims=True)
    np.testing.assert_allclose(losses, -np.log(p[np.arange(rows), targets]), atol=1e-5)
    np.testing.assert_allclose(gradient, p - np.eye(depth)[targets], atol=1e-6)
    np.testing.assert_array_equal(likeliest, a.argmax(1))
