"""The back end made of TensorFlow ops, for any device and float type, with or without XLA."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.recurrence import Backward, Chunk, Forward, Recurrence

# Going forward, product(k, x) is stage k's product of x, after dropout and with its bias.
# Going back, product(k, error) is the gradient of that x.
Product = Callable[[int, Tensor], Tensor]
Clip = Callable[[Tensor], Tensor]


def unfused(product: Tensor) -> Tensor:
    """Keeps oneDNN from joining a product with its bias, which makes a small one twice as slow."""
    return tf.ensure_shape(product, product.shape)


class Portable:
    """A Backend that runs each pass as a while loop, over all steps or only the first `steps`."""

    def __init__(self, steps: Tensor | None = None) -> None:
        self._steps = steps

    def __str__(self) -> str:
        return "portable"

    def matmul(
        self, a: Tensor, b: Tensor, transpose_a: bool, transpose_b: bool, bias: Tensor | None
    ) -> Tensor:
        product = tf.matmul(a, b, transpose_a, transpose_b)
        return product if bias is None else tf.nn.bias_add(unfused(product), bias)

    def forward(self, cell: Recurrence, chunk: Chunk, save: bool) -> Forward:
        step, units = EQUATIONS[cell.form.kind][0], cell.matrices[0].shape[0]

        def body(t: Tensor, state: Tensor) -> tuple[Tensor, Any]:
            operands = []

            def product(stage: int, x: Tensor) -> Tensor:
                operands.append(x if chunk.keep is None else x * chunk.keep)
                a = tf.matmul(operands[-1], cell.matrices[stage])
                return tf.nn.bias_add(a, cell.biases[stage]) if stage in cell.biases else a

            real = chunk.mask[t][:, None]
            before = tf.where(chunk.reset[t][:, None], chunk.start, state)
            after, saved = step(chunk.projected[t], before, product, len(cell.matrices))
            y = tf.where(real, after[:, :units], tf.zeros([], after.dtype))
            return tf.where(real, after, before), (y, operands, saved) if save else (y, [], [])

        last, (outputs, operands, saved) = _scan(body, chunk.state, chunk.mask, self._steps)
        return Forward(outputs, last, operands, saved)

    def backward(
        self, cell: Recurrence, chunk: Chunk, saved: Any, d_outputs: Tensor, d_last: Tensor
    ) -> Backward:
        form, zero = cell.form, tf.zeros([], d_last.dtype)
        step, units = EQUATIONS[form.kind][1], cell.matrices[0].shape[0]
        transposed = [tf.transpose(matrix) for matrix in cell.matrices]
        shared = not form.kind.startswith("gru")  # The input's gradient is stage 0's errors.

        def body(t: Tensor, carried: Any) -> tuple[Any, Any]:
            (ds, d_start, clamped), errors = carried, [None] * len(transposed)

            def product(stage: int, error: Tensor) -> Tensor:
                errors[stage] = error
                dx = tf.matmul(error, transposed[stage])
                return dx if chunk.keep is None else dx * chunk.keep

            def clip(error: Tensor, limit: float = form.gate_clip) -> Tensor:
                nonlocal clamped
                if not limit:
                    return error
                clamped += tf.math.count_nonzero(tf.abs(error) > limit)
                return tf.clip_by_value(error, -limit, limit)

            # A padded step gets no error, so all that it passes on is zero too.
            real, reset = chunk.mask[t][:, None], chunk.reset[t][:, None]
            dy = tf.pad(d_outputs[t], [[0, 0], [0, ds.shape[1] - units]])
            notes = tf.nest.map_structure(lambda x: x[t], saved)
            back, dp = step(notes, tf.where(real, ds + dy, zero), product, clip)
            ds = tf.where(real, clip(back, form.state_clip), ds)
            carried = (tf.where(reset, zero, ds), d_start + tf.where(reset, ds, zero), clamped)
            return carried, (errors, [] if shared else [dp])

        first = (d_last, tf.zeros_like(d_last), tf.zeros([], tf.int64))
        (d_state, d_start, clamped), (errors, dp) = _scan(
            body, first, chunk.mask, self._steps, True
        )
        return Backward((dp or errors)[0], d_state, d_start, errors, clamped)


def _scan(
    body: Callable[..., Any], carried: Any, mask: Tensor, steps: Tensor, reverse: bool = False
) -> Any:
    """Runs body(t, carried) -> (carried, nest of [B, W]); stacks the nests as [T, B, W]."""
    size, rows = tf.shape(mask)[0], tf.shape(mask)[1]
    steps = size if steps is None else steps
    specs = tf.nest.map_structure(lambda x: tf.TensorSpec(x.shape, x.dtype), carried)
    traced = tf.function(body, autograph=False)
    traced = traced.get_concrete_function(tf.TensorSpec([], tf.int32), specs)
    like = traced.structured_outputs[1]
    lists = [
        tf.raw_ops.TensorListReserve(
            element_shape=[rows, x.shape[1]], num_elements=size, element_dtype=x.dtype
        )
        for x in tf.nest.flatten(like)
    ]

    def iterate(t: Tensor, carried: Any, lists: list[Tensor]) -> Any:
        after, results = body(t, carried)
        after = tf.nest.map_structure(lambda x, spec: tf.ensure_shape(x, spec.shape), after, specs)
        pairs = zip(lists, tf.nest.flatten(results), strict=True)
        lists = [tf.raw_ops.TensorListSetItem(input_handle=h, index=t, item=x) for h, x in pairs]
        return t - 1 if reverse else t + 1, after, lists

    # If the body computed t from `steps`, XLA would compile it anew for each value of that.
    loop = steps - 1 if reverse else 0, carried, lists
    _, carried, lists = tf.while_loop(lambda t, *_: (t >= 0) & (t < steps), iterate, loop)
    stacked = []
    for handle, x in zip(lists, tf.nest.flatten(like), strict=True):
        shape = [rows, x.shape[1]]
        whole = tf.raw_ops.TensorListStack(
            input_handle=handle, element_shape=shape, element_dtype=x.dtype
        )
        stacked.append(tf.ensure_shape(whole, [*mask.shape, x.shape[1]]))
    return carried, tf.nest.pack_sequence_as(like, stacked)


# The element-wise work of each cell and its derivative follows. c/cells.h has the same.


def rhn_forward(p: Tensor, s: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    """Every forward function returns the new state, and what its backward function needs."""
    saved = []
    for k in range(stages):
        h, t = tf.split(product(k, s) + p if k == 0 else product(k, s), 2, axis=1)
        h, t = tf.tanh(h), tf.sigmoid(t)
        saved.append((h, t, h - s))
        s += t * saved[-1][2]
    return s, saved


def rhn_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    """Every backward function returns the gradients of the old state and of p."""
    for k, (h, t, gap) in reversed(list(enumerate(saved))):
        through = ds * t
        da = tf.concat([_tanh_grad(h, through), _sigmoid_grad(t, ds * gap)], 1)
        ds += product(k, da) - through
    return ds, da


def lstm_forward(p: Tensor, state: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    h, before = tf.split(state, 2, axis=1)
    g, i, f, o = tf.split(product(0, h) + p, 4, axis=1)
    g, i, f, o = tf.tanh(g), tf.sigmoid(i), tf.sigmoid(f), tf.sigmoid(o)
    c = f * before + i * g
    squashed = tf.tanh(c)
    return tf.concat([o * squashed, c], 1), (g, i, f, o, before, squashed)


def lstm_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    g, i, f, o, before, squashed = saved
    dh, dc = tf.split(ds, 2, axis=1)
    dc += _tanh_grad(squashed, dh * o)
    gates = [(i, dc * g), (f, dc * before), (o, dh * squashed)]
    da = tf.concat([_tanh_grad(g, dc * i), *(_sigmoid_grad(*pair) for pair in gates)], 1)
    return tf.concat([product(0, da), dc * f], 1), da


def gru_forward(p: Tensor, h: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    n = h.shape[1]
    u, r = tf.split(tf.sigmoid(product(0, h) + p[:, : 2 * n]), 2, axis=1)
    c = tf.tanh(product(1, r * h) + p[:, 2 * n :])
    return h + u * (c - h), (u, r, c, h)


def gru_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    u, r, c, h = saved
    da_c = _tanh_grad(c, clip(ds * u))
    dx = product(1, da_c)
    da = tf.concat([_sigmoid_grad(u, clip(ds * (c - h))), _sigmoid_grad(r, clip(dx * h))], 1)
    return ds * (1 - u) + dx * r + product(0, da), tf.concat([da, da_c], 1)


def gru_after_forward(p: Tensor, h: Tensor, product: Product, stages: int) -> tuple[Tensor, Any]:
    (a_u, a_r, a_c), (p_u, p_r, p_c) = tf.split(product(0, h), 3, 1), tf.split(p, 3, 1)
    u, r = tf.sigmoid(a_u + p_u), tf.sigmoid(a_r + p_r)
    c = tf.tanh(p_c + r * a_c)
    return h + u * (c - h), (u, r, c, h, a_c)


def gru_after_backward(saved: Any, ds: Tensor, product: Product, clip: Clip) -> Pair:
    u, r, c, h, a_c = saved
    dp_c = _tanh_grad(c, clip(ds * u))
    gates = [_sigmoid_grad(u, clip(ds * (c - h))), _sigmoid_grad(r, clip(dp_c * a_c))]
    dx = product(0, tf.concat([*gates, dp_c * r], 1))
    return ds * (1 - u) + dx, tf.concat([*gates, dp_c], 1)


def _tanh_grad(y: Tensor, dy: Tensor) -> Tensor:
    return tf.raw_ops.TanhGrad(y=y, dy=dy)


def _sigmoid_grad(y: Tensor, dy: Tensor) -> Tensor:
    return tf.raw_ops.SigmoidGrad(y=y, dy=dy)


EQUATIONS = {
    "rhn": (rhn_forward, rhn_backward),
    "lstm": (lstm_forward, lstm_backward),
    "gru": (gru_forward, gru_backward),
    "gru_reset_after": (gru_after_forward, gru_after_backward),
}
