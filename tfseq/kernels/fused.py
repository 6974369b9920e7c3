"""Chooses a back end, and makes differentiable functions of its recurrence, product and softmax."""

from typing import Any, cast

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Tensor
from tfseq.kernels.compiled import Compiled
from tfseq.kernels.library import installed_library
from tfseq.kernels.native import Native, shaped
from tfseq.kernels.portable import Portable
from tfseq.kernels.recurrence import Backend, Chunk, Recurrence
from tfseq.kernels.routines import Routines

_WORTH_A_CALL = 1 << 14  # Weights; TensorFlow multiplies by fewer before a call has begun.
# Below this many weights, one call forms all gradients. Apart, those that nothing needs are pruned.
_WORTH_TWO_CALLS = 1 << 17

# XLA saves per-op overhead, but its CPU products are slower than TensorFlow's. It wins between
# the widths where compiling costs more than a run, and those where products are most of the work.
_XLA_ON_CPU = range(32, 321)


def resolve_kernel(kernel: str, dtype: str) -> str:
    """Turns "auto" into "native" or "portable", and refuses a "native" that cannot run."""
    if installed_library() is None:
        obstacle = "was not built; install a C compiler and Python's headers, then reinstall tfseq"
    elif _on_gpu() or dtype != "float32":
        other = "on a GPU" if _on_gpu() else f"in {dtype}"
        obstacle = f"computes in float32 on the CPU, not {other}"
    else:
        return "native" if kernel == "auto" else kernel
    if kernel == "native":
        raise ConfigError("kernel", f"the native kernel {obstacle}. Or set kernel='auto'")
    return "portable" if kernel == "auto" else kernel


def choose_backend(kernel: str, dtype: str, units: int = 0) -> Backend:
    """Returns the back end for a value of the setting `kernel`, in the present strategy."""
    library = installed_library()
    if resolve_kernel(kernel, dtype) == "native" and library:
        return Native(library)
    compiles = kernel != "uncompiled" and (_on_gpu() or units in _XLA_ON_CPU)
    return Compiled() if compiles else Portable()


def native_if(kernel: str, dtype: str) -> Any:
    """Returns the native back end if `kernel` names it, and else None, for TensorFlow's ops."""
    return choose_backend(kernel, dtype) if kernel == "native" else None


def _on_gpu() -> bool:
    return bool(tf.config.get_visible_devices("GPU"))


def run_fused(
    backend: Backend, cell: Recurrence, chunk: Chunk, tally: Tensor, training: bool
) -> tuple[Tensor, Tensor]:
    """Returns the outputs [T, B, N] and the last state [B, S], as `unroll` does.

    Outside training nothing is kept for a backward pass, which then repeats the forward one.
    """

    @tf.custom_gradient
    def recur(*inputs: Tensor) -> Any:
        projected, state, start, _, *weights = map(tf.stop_gradient, inputs)
        count = len(cell.matrices)
        biases = dict(zip(cell.biases, weights[count:], strict=True))
        fixed = Recurrence(cell.form, weights[:count], biases)
        given = chunk._replace(projected=projected, state=state, start=start)
        forward = backend.forward(fixed, given, save=training)

        def gradient(d_outputs: Tensor, d_last: Tensor) -> list[Tensor]:
            kept = forward if training else backend.forward(fixed, given, save=True)
            d_outputs, d_last = tf.convert_to_tensor(d_outputs), tf.convert_to_tensor(d_last)
            found = backend.backward(fixed, given, kept.saved, d_outputs, d_last)
            pairs = zip(kept.operands, found.errors, strict=True)
            d_matrices = [backend.matmul(_flat(x), _flat(e), True, False, None) for x, e in pairs]
            d_biases = [tf.raw_ops.BiasAddGrad(out_backprop=found.errors[k]) for k in biases]
            d_tally = tf.stack([tf.cast(found.clamped, tf.float32), _errors_seen(cell, chunk)])
            return [found.projected, found.state, found.start, d_tally, *d_matrices, *d_biases]

        return (forward.outputs, forward.last), gradient

    return recur(*chunk[:3], tally, *cell.matrices, *cell.biases.values())


def affine(
    backend: Backend | None, x: Tensor, matrix: Tensor, bias: Tensor | None, transpose: bool = False
) -> Tensor:
    """[..., F] . [F, N] + [N] -> [..., N], as one product. None is TensorFlow's own."""

    @tf.custom_gradient
    def product(*inputs: Tensor) -> Any:
        flat, matrix, *biases = map(tf.stop_gradient, inputs)
        multiply = native.matmul

        def gradient(error: Tensor) -> list[Tensor]:
            error = tf.convert_to_tensor(error)
            if size < _WORTH_TWO_CALLS:
                given = flat, matrix, transpose, bool(biases), error
                found = native.routine(
                    Routines.affine_gradients, [tf.float32] * len(inputs), *given
                )
                return list(map(shaped, found, inputs))
            pair = (error, flat) if transpose else (flat, error)
            return [
                multiply(error, matrix, False, not transpose, None),
                multiply(*pair, True, False, None),
                *(tf.raw_ops.BiasAddGrad(out_backprop=error) for _ in biases),
            ]

        return multiply(flat, matrix, False, transpose, biases[0] if biases else None), gradient

    size, native = matrix.shape.num_elements(), cast(Native, backend)
    too_large = tf.executing_eagerly() and size >= 1 << 26  # An eager call copies its inputs.
    if isinstance(backend, Native) and size >= _WORTH_A_CALL and not too_large:
        y = product(_flat(x), matrix, *([] if bias is None else [bias]))
    else:
        y = Portable().matmul(_flat(x), matrix, False, transpose, bias)
    if x.shape.rank == 2:
        return y
    if x.shape[:-1].as_list().count(None) == 1 and 0 not in x.shape:  # A single step.
        return tf.reshape(y, [*(n or -1 for n in x.shape[:-1]), y.shape[1]])
    result = tf.reshape(y, tf.concat([tf.shape(x)[:-1], [y.shape[1]]], 0))
    result.set_shape([*x.shape[:-1], y.shape[1]])
    return result


def _flat(x: Tensor) -> Tensor:
    return x if x.shape.rank == 2 else tf.reshape(x, [-1, x.shape[-1]])


def _errors_seen(cell: Recurrence, chunk: Chunk) -> Tensor:
    """Returns how many errors pass a clamp."""
    per_step = chunk.state.shape[1] if cell.form.state_clip else 0
    per_step += chunk.projected.shape[2] if cell.form.gate_clip else 0
    return per_step * tf.reduce_sum(tf.cast(chunk.mask, tf.float32))


def surprise(
    backend: Backend | None, logits: Tensor, targets: Tensor, smoothing: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """Scores float32 logits [N, V] against int32 targets [N].

    Returns:
        [N] each: the cross-entropy when `smoothing` is spread over the other V - 1 classes;
        -ln softmax(logits)[target], which has no gradient; and the likeliest class.
    """
    classes = logits.shape[1]
    spread = smoothing / (classes - 1) if classes > 1 else 0.0
    if not isinstance(backend, Native):
        smoothed = losses = tf.nn.sparse_softmax_cross_entropy_with_logits(targets, logits)
        if spread:
            # -ln p(k) = -ln p(target) + logit(target) - logit(k)
            smoothed += tf.reduce_sum(logits * tf.one_hot(targets, classes, smoothing, -spread), 1)
        return smoothed, tf.stop_gradient(losses), tf.argmax(logits, 1, tf.int32)

    given = tf.stop_gradient(logits), targets, spread
    types = [tf.float32, tf.float32, tf.int32, tf.float32, tf.float32]
    found = backend.routine(Routines.softmax, types, *given)
    smoothed, losses, likeliest, *sums = (shaped(x, targets) for x in found)

    def backward(error: Tensor) -> Tensor:  # Storing the softmax would cost more.
        gradient = backend.routine(Routines.softmax_gradient, tf.float32, *given, *sums, error)
        return shaped(gradient, logits)

    differentiable = tf.custom_gradient(lambda _: (tf.identity(smoothed), backward))
    return differentiable(logits), losses, likeliest
