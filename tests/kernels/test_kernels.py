"""The fused time loops against autodiff of the plain step, on seeded random cases."""

import dataclasses
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf
from suites import slow_except

from tfseq.core.errors import ConfigError
from tfseq.kernels.compiled import Compiled
from tfseq.kernels.fused_loop import FusedOps
from tfseq.kernels.library import installed_library
from tfseq.kernels.native import NativeOps
from tfseq.kernels.ops import STOCK
from tfseq.kernels.portable import Portable
from tfseq.kernels.threads import thread_limit, threads_per_replica
from tfseq.layers import Rec, register_cell
from tfseq.layers.gated import LSTMCell
from tfseq.layers.noise import Noise

CELLS = {
    "rhn": ("rhn", {"depth": 3}),
    "rhn_deep_bias": ("rhn", {"depth": 2, "deep_bias": True}),
    "lstm": ("lstm", {}),
    "gru": ("gru", {"error_clipping_threshold": 0.4}),
    "gru_reset_after": ("gru", {"reset_after": True, "error_clipping_threshold": 0.4}),
}
needs_kernel = pytest.mark.skipif(not installed_library(), reason="the kernel was not built")


class Case:
    """A layer with random weights, and inputs with holes, empty rows and resets."""

    def __init__(self, cell, seed, rows=None, steps=None, units=None):
        rng = np.random.default_rng(seed)
        rows = rows or int(rng.choice([1, 2, 5, 7, 13, 29, 61]))
        steps, units = (
            steps or int(rng.integers(2, 7)),
            units or int(rng.choice([1, 5, 16, 19, 40])),
        )
        unit, options = CELLS[cell]
        options = {**options, "dropout": 0.3 * (seed % 2), "state_clipping_threshold": seed % 3 / 2}
        direction = int(rng.choice([1, -1]))
        self.layer = Rec(units, unit, options, direction=direction, kernel="portable")
        self.layer.build((None, None, 3))
        for weight in self.layer.weights:
            weight.assign(rng.normal(size=weight.shape) / np.sqrt(max(3, units)))
        state = (rows, self.layer.state_size)
        shapes = [(rows, steps, 3), state, state, (rows, steps, units), state]
        self.x, self.state, self.start, self.dy, self.dlast = (
            tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes
        )
        self.mask = (rng.random((rows, steps)) < 0.8) & (rng.random((rows, 1)) < 0.85)
        self.reset = rng.random((rows, steps)) < 0.25

    def run(self, ops, training=True):
        """Returns the outputs, the last state, every gradient and the clip counts."""
        self.layer.ops = ops
        tally = tf.zeros([2])
        inputs = [self.x, self.state, self.start, tally]
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y, last = self.layer(
                self.x,
                state=self.state,
                start=self.start,
                mask=self.mask,
                reset=self.reset,
                tally=tally,
                noise=Noise(1, 2),
                training=training,
                return_state=True,
            )
            loss = tf.reduce_sum(y * self.dy) + tf.reduce_sum(last * self.dlast)
        sources = inputs + [weight.value for weight in self.layer.weights]
        return [y, last, *tape.gradient(loss, sources, unconnected_gradients="zero")]

    def check(self, found, training=True):
        for a, b in zip(found, self.run(STOCK, training), strict=True):
            np.testing.assert_allclose(a, b, rtol=2e-5, atol=2e-5 * max(1, np.abs(b).max()))


@needs_kernel
@pytest.mark.parametrize("cell", CELLS)
def test_native_equals_autodiff(cell):
    installed = installed_library()
    for seed in range(12):
        case, training = Case(cell, seed), seed % 4 > 0
        for instruction_set in installed.supported:
            library = dataclasses.replace(installed, instruction_set=instruction_set)
            case.check(case.run(NativeOps(library), training), training)


@pytest.mark.parametrize("cell", CELLS)
def test_portable_equals_autodiff(cell):
    for seed in range(4):
        case = Case(cell, seed)
        case.check(case.run(FusedOps(Portable()), seed > 0), seed > 0)


@pytest.mark.parametrize(
    "cell", slow_except(["rhn_deep_bias", "lstm", "gru", "gru_reset_after"], "lstm")
)
def test_xla_equals_autodiff(cell):
    case = Case(cell, seed=1, rows=9, steps=3)
    case.check(tf.function(lambda: case.run(FusedOps(Compiled())))())


SHAPES = """
import tensorflow as tf
from tfseq.kernels.ops import program_count
from tfseq.layers import Rec

layers = [Rec(33, "lstm", kernel="portable") for _ in range(2)]
for layer, width in zip(layers, (2, 33)):
    layer.build((None, None, width))

@tf.function(input_signature=[tf.TensorSpec([None, None, 2])])
def run(x):
    y = layers[1](layers[0](x, training=True), training=True)
    return tf.gradients(y, x)

for rows, steps in zip(range(2, 17), range(2, 99, 7)):
    run(tf.ones([rows, steps, 2]))
assert "Tfseq" not in str(run.get_concrete_function().graph.as_graph_def())
print(program_count())
"""


@pytest.mark.slow
def test_layers_share_few_xla_programs_and_all_are_counted(tmp_path):
    env = {**os.environ, "XLA_FLAGS": f"--xla_dump_to={tmp_path} --xla_dump_hlo_as_text"}
    counted = int(subprocess.check_output([sys.executable, "-c", SHAPES], env=env))
    assert counted == len(list(tmp_path.glob("*before_optimizations.txt"))) == 4
    assert "XLA" not in Rec(33, "lstm", kernel="uncompiled").ops.loop_name


def test_clamps_are_counted():
    clamped, seen = Case("gru", seed=2, rows=7, units=5).run(FusedOps(Portable()))[5].numpy()
    assert 0 < clamped < seen
    assert seen == Case("gru", seed=2, rows=7, units=5).mask.sum() * (5 + 3 * 5)


@needs_kernel
@pytest.mark.parametrize("cell", ["rhn", "gru"])
def test_native_gives_the_same_bits_on_any_number_of_threads(cell):
    case = Case(cell, seed=1, rows=23, steps=20, units=99)
    first = case.run(NativeOps(installed_library(), threads=1))
    case.check(first)
    for threads in (2, 2, 3, 7):
        for a, b in zip(first, case.run(NativeOps(installed_library(), threads)), strict=True):
            np.testing.assert_array_equal(a, b)


@needs_kernel
def test_native_passes_on_nan_and_saturates():
    layer = Rec(3, "lstm", kernel="native")
    y = layer(np.array([[[1e30], [-1e30]], [[np.nan], [0]]], np.float32)).numpy()
    assert np.isfinite(y[0]).all() and np.isnan(y[1]).all()


@needs_kernel
def test_native_refuses_a_state_of_the_wrong_size():
    layer = Rec(3, "lstm", kernel="native")
    spec = [tf.TensorSpec([None, None, 2]), tf.TensorSpec([None, 6])]
    run = tf.function(lambda x, state: layer(x, state=state), input_signature=spec)
    with pytest.raises(tf.errors.InvalidArgumentError, match="expected shape"):
        run(tf.ones([4, 2, 2]), tf.ones([2, 6]))


def test_thread_limits_are_respected(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert thread_limit() == 1


def test_replicas_share_the_threads(monkeypatch):
    monkeypatch.setattr("tfseq.kernels.threads.thread_limit", lambda: 8)
    with tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope():
        assert threads_per_replica() == 4


def test_without_the_library_auto_is_portable_and_native_fails(monkeypatch):
    monkeypatch.setattr("tfseq.kernels.ops.installed_library", lambda: None)
    assert Rec(2).ops.loop_name.startswith("portable")
    with pytest.raises(ConfigError, match="kernel: .*install a C compiler"):
        Rec(2, kernel="native")


def test_a_subclass_with_its_own_step_is_not_fused():
    @register_cell("silent_lstm")
    class Silent(LSTMCell):
        def step(self, x, state, context):
            y, state = super().step(x, state, context)
            return 0 * y, state

    assert not Rec(2, "silent_lstm")(np.ones((1, 3, 2), "float32"), training=True).numpy().any()


@needs_kernel
@pytest.mark.parametrize("transpose", [False, True])
@pytest.mark.parametrize("width, biased", [(130, True), (130, False), (450, True)])
def test_native_affine_and_softmax_equal_autodiff(transpose, width, biased):
    rng = np.random.default_rng(0)
    shapes = [(7, 9, width), (301, width) if transpose else (width, 301), *[(301,)] * biased]
    inputs = [tf.constant(rng.normal(size=shape) / 4, tf.float32) for shape in shapes]
    targets, factors = tf.constant(rng.integers(301, size=63), tf.int32), rng.normal(size=63)

    def run(ops):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            logits = tf.reshape(ops.affine(*[*inputs, None][:3], transpose), [63, 301])
            smoothed, losses, likeliest = ops.cross_entropy(logits, targets, 0.1 * transpose)
            loss = tf.reduce_sum(smoothed * factors)
        return [smoothed, losses, likeliest, *tape.gradient(loss, inputs)]

    for a, b in zip(run(NativeOps(installed_library())), run(STOCK), strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@needs_kernel
def test_callers_at_the_same_time_share_the_helper_threads():
    a = np.random.default_rng(0).normal(size=(200, 200)).astype(np.float32)

    def product(number):
        return NativeOps(installed_library(), 1 + number % 4).affine(a, a, None, transpose=True)

    expected = product(0)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(product, range(400)):
            np.testing.assert_array_equal(found, expected)
