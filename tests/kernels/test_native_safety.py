"""The native ops stay within their memory, at odd sizes and on wrong shapes."""

import dataclasses
import itertools
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from lab import ROOT

from tfseq.kernels.library import installed_library
from tfseq.kernels.native import NativeOps
from tfseq.kernels.native_loop import NativeLoop
from tfseq.kernels.ops import (
    AdamGradient,
    AdamNumbers,
    AdamState,
    Chunk,
    Draws,
    Drop,
    Form,
    Marks,
    MaskKey,
    Recurrence,
    SparseMatrix,
    Step,
    View,
)
from tfseq.kernels.traced.derivatives import derive
from tfseq.kernels.traced.native import NativeRunner
from tfseq.kernels.traced.program import Program, Value, apply, columns, concat, row_sum

INSTALLED = installed_library()
pytestmark = pytest.mark.skipif(not INSTALLED, reason="the kernel was not built")
GATES = {"rhn": [2, 2, 2], "lstm": [4], "gru": [2, 1], "gru_reset_after": [3]}
DROP = Drop(MaskKey(1, 2, 3), 0.25)


class Exercise:
    """Runs every op and its gradient on seeded values, and collects all results."""

    def __init__(self, library, rows, steps, width, more):
        self.library = dataclasses.replace(library, threads=3)
        self.ops = NativeOps(library, 3)
        self.rows, self.steps, self.width, self.more = rows, steps, width, more
        self.rng = np.random.default_rng(rows + steps + width + more)
        self.real = tf.constant(self.rng.random((rows, steps)) < 0.8)
        self.reset = self.real & (self.rng.random((rows, steps)) < 0.3)
        self.found = []
        self.by_steps()
        self.attention()
        self.program(vector_shape=[])
        self.program(vector_shape=[width + more, 1])
        for kind in GATES:
            self.cell(kind)

    def normal(self, *shape):
        return tf.constant(self.rng.normal(size=shape) / self.width**0.5, tf.float32)

    def integers(self, low, high, *shape):
        return tf.constant(self.rng.integers(low, high, size=shape), tf.int32)

    def derive(self, function, shapes, *constants):
        inputs = [self.normal(*shape) for shape in shapes]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            results = tf.nest.flatten(function(*inputs, *constants))
            loss = sum(tf.reduce_sum(tf.sin(y)) for y in results if y.dtype.is_floating)
        self.found += results + tape.gradient(loss, inputs)

    def by_steps(self):
        ops, rows, steps, n, m = self.ops, self.rows, self.steps, self.width, self.width + self.more
        x = (rows, steps, n)
        marks = Marks(self.real, self.reset)
        self.derive(ops.affine, [x, (n, m), (m,)], False, self.real)
        self.derive(ops.affine, [x, (m, n), (m,)], True, self.real)
        self.derive(ops.layer_norm, [x, (n,), (n,)], 0.1)
        self.derive(ops.rms_norm, [x, (n,)], 0.1)
        self.derive(ops.swiglu, [(rows, steps, 2 * n)])
        self.derive(ops.gelu, [x], False)
        self.derive(lambda x, residual: ops.dropout(x, DROP, residual), [x, x])
        self.derive(ops.cross_entropy, [(rows, n)], self.integers(0, n, rows), 0.1)
        self.derive(ops.min_gru, [(rows, steps, 2 * n), (rows, n)], marks)
        heads = (rows, steps, 2, 3 * m + 2 * n)
        self.derive(ops.linear_attention, [heads, (rows, 2, m, n)], marks, 2)
        back = self.integers(-2, 6, rows, steps)
        self.derive(ops.short_convolution, [(rows, 2 + steps, n), (3, n)], back)
        self.derive(
            lambda x, filters, bias: ops.max_of_convolution(
                x, self.real, filters, bias, range(-1, 2)
            ),
            [x, (3, n, m), (m,)],
        )
        places = [tf.cast(self.integers(0, size, steps), tf.int64) for size in (3, m)]
        self.derive(
            lambda x, values: ops.sparse_product(SparseMatrix(values, *places, 3), x),
            [(m, n), (steps,)],
        )
        self.found.append(ops.dropout_mask(DROP, x))
        self.found += ops.beam_ranking(n, n).best(self.normal(rows, n), 1 + self.more % n)

    def attention(self):
        ops, rows, steps, n = self.ops, self.rows, self.steps, self.width
        keys = steps + self.more
        shapes = [(rows, steps, 4, n), (rows, keys, 2, n), (rows, keys, 2, n + 1)]
        real = tf.constant(self.rng.random((rows, keys)) < 0.5)
        back = self.integers(-2, keys + 3, rows, steps)
        self.derive(ops.attention, shapes, View(back=back, window=9), DROP)
        self.derive(ops.attention, shapes, View(real))
        heads = [(rows, steps, 2, 5 * n)]
        turns = self.normal(rows, steps, n), self.normal(rows, steps, n)
        view = View(self.real, *(self.integers(-1, 7, rows, steps) for _ in range(2)), window=7)
        self.derive(
            lambda heads, bias: ops.self_attention(
                heads, [2 * n, 2 * n, n], turns, view._replace(bias=bias), DROP
            ),
            [*heads, (rows, 2, 9)],
        )
        shapes = [(rows, steps, n), (rows, keys, n), (rows, keys, n + 1), (n, 1)]
        self.derive(lambda *inputs: ops.additive_attention(*inputs, real)[0], shapes)

    def program(self, vector_shape):
        rows, steps, n, m = self.rows, min(self.steps, 4), self.width, self.width + self.more
        leaves = {
            Value("given", n): self.normal(steps, rows, n),
            Value("given", 1): self.normal(rows, 1),
            Value("table", m): self.normal(2 * n, m),
            Value("table", 0): self.normal(rows, self.more, m),
            Value("table", 0): self.normal(rows, self.more, n),
            Value("table", 0): self.normal(*vector_shape),
            Value("table", 0): self.normal(rows, self.more),
        }
        x, gain, matrix, *tables = leaves
        h = Value("state", n)
        query = Value("product", m, [concat([apply("mul", x, gain), h]), matrix])
        y = apply("softplus", apply("add", Value("attention", n, [query, *tables]), x))
        y = apply("div", apply("sub", y, Value("max", 1, [y])), apply("add", row_sum(y), 1))
        program = Program([h], [apply("tanh", y)], [columns(query, m - 1, 1)])
        derivative = derive(program, leaves)
        saved = [value for value in program.values(leaves) if value.kind not in ("table", "number")]
        runner = NativeRunner(self.library)
        mask = tf.ones([steps, rows], tf.bool)
        first = [self.normal(rows, n)]
        last, results = runner.run(program._replace(results=saved), leaves, first, mask, False)
        known = dict(zip(saved, results, strict=True)) | leaves
        known[derivative.result_errors[0]] = self.normal(steps, rows, 1)
        at_end = [*last, self.normal(rows, 1)]
        self.found += tf.nest.flatten(runner.run(derivative.program, known, at_end, mask, True))

    def cell(self, kind):
        rows, steps, n = self.rows, min(self.steps, 4), self.width
        matrices = [self.normal(n, gates * n) for gates in GATES[kind]]
        cell = Recurrence(Form(kind, 0.5, 0.5), matrices, {0: self.normal(matrices[0].shape[1])})
        state_width = 2 * n if kind == "lstm" else n
        input_width = {"rhn": 2, "lstm": 4}.get(kind, 3) * n
        states = self.normal(rows, state_width), self.normal(rows, state_width)
        marks = [tf.transpose(x[:, :steps]) for x in (self.real, self.reset)]
        chunk = Chunk(self.normal(steps, rows, input_width), *states, *marks, self.normal(rows, n))
        loop = NativeLoop(self.library)
        y, last, operands, saved = loop.forward(cell, chunk, save=True)
        backward = loop.backward(cell, chunk, saved, y, last)
        self.found += [y, last, *operands, *backward[:3], *backward.errors]
        self.found.append(loop.forward(cell, chunk, save=False).outputs)

        chain = [
            Step(self.normal(21, 3), self.normal(3)),
            Step(self.normal(3, input_width), None, cell=cell),
            Step(self.normal(21, n), self.normal(21), True),
        ]
        uniform = tf.constant(self.rng.random((rows, 5)), tf.float32)
        draws = Draws(
            last_ids=self.integers(0, 21, rows),
            lengths=self.integers(0, 6, rows),
            uniform=uniform,
            limits=self.integers(1, 22, rows),
            factors=2 + uniform[:, 0],
            top_p=1 - uniform[:, 1] / 2,
            states=[states[0]],
        )
        self.found.append(self.ops.sample_chain(lambda: (chain, draws), 21))


def adam_step(shape, gradient_shape, ids=None, moment_shape=None):
    shapes = [shape, moment_shape or shape, shape]
    variables = [tf.Variable(tf.ones(each)) for each in shapes]
    gradient = AdamGradient(tf.ones(gradient_shape), ids, None)
    state = AdamState(*variables, sums=[tf.zeros(gradient_shape)])
    old_weight = variables[0].read_value()
    numbers = AdamNumbers(0.1, 0, 0.0, 0.9, 0.99, 1e-3)
    NativeOps(INSTALLED, 3).adam_step(gradient, numbers, state, [2.0])
    return old_weight.numpy(), variables[0].numpy()


def test_adam_leaves_earlier_reads_alone_and_refuses_wrong_shapes():
    old, new = adam_step((3, 5), (3, 5))
    assert (old == 1).all() and (new < 1).all()
    old, new = adam_step((3, 5), (1, 5), ids=[2])
    assert (old == 1).all() and (new < 1).all(1).tolist() == [False, False, True]
    for wrong in [((3, 4),), ((3, 5), None, (2, 5)), ((2, 5), [0]), ((1, 5), [3]), ((1, 5), [-1])]:
        with pytest.raises(tf.errors.InvalidArgumentError):
            adam_step((3, 5), *wrong)


def test_row_adagrad_refuses_wrong_shapes():
    weight = tf.Variable(tf.ones((3, 5)))
    for sums_shape, rows, ids in [((2, 1), 3, None), ((3, 1), 2, None), ((3, 1), 1, [3])]:
        sums = tf.Variable(tf.ones(sums_shape))
        with pytest.raises(tf.errors.InvalidArgumentError):
            NativeOps(INSTALLED).row_adagrad_step(weight, sums, tf.ones((rows, 5)), ids, 0.1, 1.0)


@pytest.mark.slow
def test_instruction_sets_agree_at_odd_sizes():
    libraries = [dataclasses.replace(INSTALLED, instruction_set=x) for x in INSTALLED.supported]
    sizes = list(itertools.product((0, 1, 3), (0, 1, 13), (1, 16, 35), (0, 37)))
    sizes += [(70, 2, 66, 1), (2, 140, 32, 5), (2, 3, 300, 10)]
    for size in sizes:
        first, *others = (Exercise(library, *size).found for library in libraries)
        for other in others:
            for a, b in zip(first, other, strict=True):
                np.testing.assert_allclose(a, b, rtol=1e-3, atol=1e-3)


def misshapen(x):
    """Yields x with another rank, and with each axis longer."""
    yield x[None]
    for axis in range(x.ndim):
        yield np.concatenate([x, x], axis)


def is_refused(session, results, feed):
    try:
        session.run(results, feed)
    except tf.errors.InvalidArgumentError:
        return True
    return False


# By op and place, the inputs that may have any shape, or that the op does not read.
UNCHECKED_INPUTS = {
    ("Dropout", 0), ("Gelu", 0), ("Swiglu", 0),
    ("CrossEntropyGradient", 2), ("CrossEntropyGradient", 3),
    ("MaxOfConvolution", 2), ("MaxOfConvolutionGradient", 2), ("MaxOfConvolutionGradient", 3),
}  # fmt: skip


def test_a_wrong_shape_is_an_error():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        Exercise(INSTALLED, rows=2, steps=3, width=5, more=1)
        by_type = {op.type: op for op in graph.get_operations() if op.type.startswith("Tfseq")}
        inputs = session.run({name: list(op.inputs) for name, op in by_type.items()})
    all_ops = {name for name in vars(INSTALLED.functions) if name.startswith("Tfseq")}
    assert all_ops - set(by_type) == {"TfseqAdamStep", "TfseqRowAdagradStep"}
    never_refused = set()
    for name, op in by_type.items():
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            places = [tf.compat.v1.placeholder(x.dtype) for x in op.inputs]
            results = graph.create_op(name, places, attrs=dict(op.node_def.attr)).outputs
            feed = dict(zip(places, map(np.asarray, inputs[name]), strict=True))
            session.run(results, feed)
            for index, place in enumerate(places):
                feeds = [feed | {place: wrong} for wrong in misshapen(feed[place])]
                if not any([is_refused(session, results, wrong) for wrong in feeds]):
                    never_refused.add((name.removeprefix("Tfseq"), index))
    assert never_refused == UNCHECKED_INPUTS


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_kernel_under_address_sanitizer(tmp_path):
    """Every variant runs the other tests here, the AVX-512 layout on ordinary instructions."""
    runtimes = []
    for name in ("libasan.so", "libstdc++.so"):
        runtimes.append(subprocess.getoutput(f"gcc -print-file-name={name}"))
    if not all(Path(runtime).is_file() for runtime in runtimes):
        pytest.skip("gcc has no AddressSanitizer")
    shutil.copytree(ROOT / "tfseq", tmp_path / "tfseq", ignore=shutil.ignore_patterns("*.pyc"))
    [library] = (tmp_path / "tfseq/kernels").glob(f"_c.{sys.implementation.cache_tag}*")
    flags = "-O1 -fsanitize=address -fPIC -DTFSEQ_EMULATE_AVX512 -Wall -Werror -Wno-psabi".split()

    def compiled(source):
        subprocess.run(["gcc", *flags, "-c", source, "-o", f"{source}.o"], check=True)
        return f"{source}.o"

    with ThreadPoolExecutor(2) as pool:
        objects = list(pool.map(compiled, library.parent.glob("c/*.c")))
    subprocess.run(["gcc", *flags, "-shared", *objects, "-o", library], check=True)
    variables = {
        "LD_PRELOAD": " ".join(runtimes),
        "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0",
        "TF_ENABLE_ONEDNN_OPTS": "0",  # Its allocator would hide the end of each tensor.
        "PYTHONPATH": str(tmp_path),
        "PYTHONDONTWRITEBYTECODE": "",  # The bytecode shows which copy was imported.
    }
    arguments = ["-m", "pytest", "-q", "-s", __file__, "-k", "not sanitizer"]
    result = subprocess.run(
        [sys.executable, *arguments],
        cwd=tmp_path,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    assert list(tmp_path.glob("tfseq/kernels/__pycache__/library*")), "the copy was not imported"
