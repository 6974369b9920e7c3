"""What tfseq does with private names of TensorFlow."""

import gc
import subprocess
import sys
import weakref

import pytest
import tensorflow as tf
from tensorflow.python.eager import context

from tfseq.core.graphs import traced
from tfseq.core.internals import HashTable, custom_gradient, lean_optimization


def with_scaled_gradient(x):
    @custom_gradient
    def identity(x):
        factor = x + 1  # The gradient holds this tensor, and so its graph.
        return tf.identity(x), lambda error: factor * error

    return identity(x)


def in_a_branch(x):
    return tf.cond(x > 0, lambda: with_scaled_gradient(x), lambda: x)


def in_a_loop(x):
    def body(x):
        return [in_a_branch(x)]

    return tf.while_loop(lambda x: x > 0, body, [x], maximum_iterations=1)[0]


@pytest.mark.parametrize("function", [with_scaled_gradient, in_a_branch, in_a_loop])
def test_a_custom_gradient_lives_exactly_as_long_as_its_graph(function):
    x = tf.constant(2.0)
    traced = tf.function(function, autograph=False).get_concrete_function(x)
    gc.collect()
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = traced(x)
    assert tape.gradient(y, x) == 3

    graph = weakref.ref(traced.graph)
    del traced, tape, y
    gc.collect()
    assert graph() is None


def test_a_table_outlives_its_object_in_a_graph_and_has_a_name_only_in_an_export(tmp_path):
    module = tf.Module()
    module.table = HashTable(tf.lookup.KeyValueTensorInitializer(["a"], [7]), -1)
    module.lookup = tf.function(module.table.lookup, [tf.TensorSpec([], tf.string)])
    tf.saved_model.save(module, str(tmp_path))
    exported = (tmp_path / "saved_model.pb").read_bytes()
    assert b"HashTableV2" in exported and b"AnonymousHashTable" not in exported
    assert tf.saved_model.load(str(tmp_path)).lookup("a") == 7

    # TensorFlow counts the references to a resource of this kind, and frees it after the last.
    assert 'container="Anonymous"' in repr(module.table.resource_handle)
    lookup = module.lookup.get_concrete_function()
    del module
    gc.collect()
    assert lookup(tf.constant("a")) == 7


def test_lean_optimization_reaches_neither_the_process_nor_a_traced_graph():
    inner = traced(lambda x: x + 1, tf.TensorSpec([]))
    before = context.context().function_call_options.config_proto_serialized
    assert inner(1.0) == 2
    assert context.context().function_call_options.config_proto_serialized == before
    graph = traced(lambda x: inner(x), tf.TensorSpec([])).get_concrete_function().graph
    assert "dependency" not in str(graph.as_graph_def())
    with lean_optimization():
        assert b"dependency" in context.context().function_call_options.config_proto_serialized


@pytest.mark.slow
def test_a_command_starts_without_the_extras_of_keras_and_can_still_import_them():
    program = """
import sys
from tfseq.core.process import prepare_command
prepare_command()
assert "keras" in sys.modules
assert not {"matplotlib", "sklearn", "scipy.signal"} & set(sys.modules)
import matplotlib.figure, scipy.signal
"""
    subprocess.run([sys.executable, "-c", program], check=True)
