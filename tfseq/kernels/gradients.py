"""Tells TensorFlow the gradient of each of the C kernel's ops."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Tensor

_SHARED_ATTRIBUTES = ("instruction_set", "threads")
# The recurrence gets its gradient in fused_loop.py.
_WITHOUT_GRADIENT = ("AdamStep", "DropoutMask", "Likeliest", "Recurrence", "SampleChain")


def register_gradients(functions: Any) -> None:
    """Takes the module with the ops' functions, which it has under two names each."""
    by_op = {
        "TfseqAffine": functools.partial(
            _affine, functions.tfseq_affine, functions.tfseq_affine_weights
        ),
        "TfseqDropout": functools.partial(_dropout, functions.tfseq_dropout),
        "TfseqRotary": functools.partial(_rotary, functions.tfseq_rotary),
        "TfseqSparseProduct": functools.partial(_sparse_product, functions.tfseq_sparse_product),
    }
    for name, function in vars(functions).items():
        if name.startswith("tfseq_") and name.endswith("_gradient"):
            op_name = name.removesuffix("_gradient").title().replace("_", "")
            by_op[op_name] = functools.partial(_by_gradient_op, function)
    for op_name, gradient in by_op.items():
        tf.RegisterGradient(op_name)(_with_static_shapes(gradient))
    for name in _WITHOUT_GRADIENT:
        tf.no_gradient(f"Tfseq{name}")


def _with_static_shapes(gradient: Callable[..., list[Tensor]]) -> Callable[..., list[Tensor]]:
    """Gives each gradient its input's shape, and the inputs after the last gradient None."""

    def complete(op: tf.Operation, *errors: Tensor) -> list[Tensor]:
        gradients = gradient(op, *errors)
        for d_x, x in zip(gradients, op.inputs, strict=False):
            if d_x is not None:
                d_x.set_shape(x.shape)
        return gradients + [None] * (len(op.inputs) - len(gradients))

    return complete


def _attributes(op: tf.Operation, *names: str) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in {*names, *_SHARED_ATTRIBUTES}}


def _by_gradient_op(
    function: Callable[..., Any], op: tf.Operation, *errors: Tensor
) -> list[Tensor]:
    """Calls the op that c/op.h derives. It takes all inputs, the records, and the errors."""
    parameters = inspect.signature(function).parameters
    required = [name for name, p in parameters.items() if p.default is inspect.Parameter.empty]
    num_outputs = sum(name.startswith("d_") for name in required)
    tensors = list(op.inputs)
    if num_outputs < len(errors):
        tensors += op.outputs[num_outputs:]
    for index, error in enumerate(errors[:num_outputs]):
        if error is None:
            error = tf.zeros_like(op.outputs[index])
        tensors.append(tf.convert_to_tensor(error))
    gradients = function(*tensors, **_attributes(op, *required[len(tensors) :]))
    return tf.nest.flatten(gradients)


def _is_given(x: Tensor) -> bool:
    return x.shape.rank != 0


def _affine(
    affine: Callable[..., Any], affine_weights: Callable[..., Any], op: tf.Operation, error: Tensor
) -> list[Tensor]:
    x, matrix, bias, needed = op.inputs
    error = tf.convert_to_tensor(error)
    transpose = op.get_attr("transpose")
    d_x = affine(error, matrix, 0.0, needed, transpose=not transpose, **_attributes(op))
    d_matrix, d_bias = affine_weights(
        x, error, needed, with_bias=_is_given(bias), **_attributes(op, "transpose")
    )
    return [d_x, d_matrix, d_bias if _is_given(bias) else None]


def _dropout(dropout: Callable[..., Any], op: tf.Operation, error: Tensor) -> list[Tensor]:
    _, residual, step, first_row = op.inputs
    error = tf.convert_to_tensor(error)
    d_x = dropout(error, 0.0, step, first_row, **_attributes(op, "seed", "rate", "share"))
    return [d_x, error if _is_given(residual) else None]


def _rotary(rotary: Callable[..., Any], op: tf.Operation, error: Tensor) -> list[Tensor]:
    _, sines, cosines = op.inputs
    backward = not op.get_attr("backward")
    return [rotary(error, sines, cosines, backward=backward, **_attributes(op, "count"))]


def _sparse_product(product: Callable[..., Any], op: tf.Operation, error: Tensor) -> list[Tensor]:
    x, values, rows, columns, _ = op.inputs
    error = tf.convert_to_tensor(error)
    d_x = product(error, values, columns, rows, tf.shape(x)[0], **_attributes(op))
    d_values = tf.reduce_sum(tf.gather(error, rows) * tf.gather(x, columns), 1)
    return [d_x, d_values]
