"""Softmax attention, with memory that is linear in the length, except under XLA."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from tfseq.core.internals import under_xla
from tfseq.core.structs import Tensor
from tfseq.kernels.native import Native
from tfseq.kernels.routines import Routines

BLOCK = 128  # The queries whose weights exist at one time.


class Drop(NamedTuple):
    """Dropout, as `mask(the weights' shape, their block, *keys)`. It uses no other tensor."""

    mask: Callable[..., Tensor]
    keys: tuple[Tensor, ...]


class View(NamedTuple):
    """Which of S keys each of T queries sees. By default that is all of them.

    Attributes:
        real: bool [B, S], or [B, H, S]. It sees only the keys that are true here.
        back: int32 [B, T]. The queries belong to the last T keys, and each sees only its own
            and this many before it.
        window: An upper bound on `back` + 1.
    """

    real: Tensor | None = None
    back: Tensor | None = None
    window: int | None = None


def attention_weights(queries: Tensor, keys: Tensor, view: View) -> Tensor:
    """[B, H, T, K], [B, H, S, K] -> softmax(q . k), as float32 [B, H, T, S]."""
    energies = tf.cast(tf.matmul(queries, keys, transpose_b=True), tf.float32)
    if view.back is not None:
        steps, size = tf.shape(queries)[2], tf.shape(keys)[2]
        distance = tf.range(size - steps, size)[:, None] - tf.range(size)
        seen = (distance >= 0) & (distance <= view.back[:, None, :, None])
        energies += tf.where(seen, 0.0, -1e30)
    if view.real is not None:
        real = view.real if view.real.shape.rank == 3 else view.real[:, None]
        energies += tf.where(real[:, :, None], 0.0, -1e30)
    return tf.nn.softmax(energies)


def span_of(
    view: View, steps: Tensor, size: Tensor, first: Tensor, end: Tensor
) -> tuple[View, slice]:
    """Returns the view of the queries from `first` to before `end`, and the keys that it is of."""
    if view.back is None:
        return view, slice(0, size)
    before = size - steps
    low = tf.maximum(before + first + 1 - view.window, 0) if view.window else 0
    return view._replace(back=view.back[:, first:end]), slice(low, before + end)


def attention(
    backend: Native | None, qkv: list[Tensor], view: View, drop: Drop | None, span: int | None
) -> Tensor:
    """[B, T, H, K], [B, S, H, K], [B, S, H, V] -> softmax(q . k / sqrt(K)) v, as [B, T, H, V].

    With a `span`, each run of so many steps sees only itself.
    """
    q, k, v = qkv

    def portable() -> Tensor:
        given = by_head(q * q.shape[3] ** -0.5), by_head(k), by_head(v), view, drop
        return by_head(_attend_within(span, *given) if span else _attend(*given))

    def native() -> Tensor:
        shape = [tf.shape(q)[0], q.shape[2], tf.shape(q)[1], tf.shape(k)[1]]
        keep = drop and drop.mask(shape, 0, *drop.keys)
        real, back, keep = (x if x is None else tf.identity(x) for x in (*view[:2], keep))
        return backend.differentiable(Routines.attention, qkv, real, back, keep)  # type: ignore[union-attr]

    if backend and (drop or span):  # A whole mask would need memory in the square of the length.
        most = min(n for n in (drop and BLOCK, span) if n)
        y = tf.cond(tf.shape(q)[1] <= most, native, portable)
    else:
        y = native() if backend else portable()
    return tf.ensure_shape(y, [*q.shape[:3], v.shape[3]])


def by_head(x: Tensor) -> Tensor:
    """[B, T, H, N] <-> [B, H, T, N]"""
    return tf.transpose(x, [0, 2, 1, 3])


def _attend(
    queries: Tensor, keys: Tensor, values: Tensor, view: View, drop: Drop | None = None
) -> Tensor:
    """Returns softmax(q . k) v as [B, H, T, V], for values [B, H, S, V]."""
    given = queries, keys, values, view, drop
    if under_xla():  # It cannot compile a loop whose blocks differ in size.
        return _weighted(*given)
    if queries.shape[2] is not None and queries.shape[2] <= BLOCK:
        return _weighted(*given)
    short = tf.shape(queries)[2] <= BLOCK
    y = tf.cond(short, lambda: _weighted(*given), lambda: _in_blocks(*given))
    return tf.ensure_shape(y, [*queries.shape[:3], values.shape[3]])


def _attend_within(span: int, q: Tensor, k: Tensor, v: Tensor, view: View, drop: Any) -> Tensor:
    """As `_attend` along one sequence, but each run of `span` steps sees only itself."""
    rows, heads, steps = tf.shape(q)[0], q.shape[1], tf.shape(q)[2]
    size = tf.clip_by_value(steps, 1, span)
    count, padding = -(-steps // size), [[0, -steps % size]]

    def folded(x: Tensor) -> Tensor:
        """The runs become further heads, so that a row stays a row for dropout."""
        x = tf.pad(x, [[0, 0], [0, 0], *padding, [0, 0]])
        return tf.reshape(x, [rows, heads * count, size, x.shape[3]])

    real = tf.ones([rows, steps], tf.bool) if view.real is None else view.real
    real = tf.reshape(tf.pad(real, [[0, 0], *padding]), [rows, count, size])
    y = _attend(folded(q), folded(k), folded(v), View(tf.tile(real, [1, heads, 1])), drop)
    return tf.reshape(y, [rows, heads, count * size, v.shape[3]])[:, :, :steps]


def _weighted(
    q: Tensor, k: Tensor, v: Tensor, view: View, drop: Drop | None, block: Tensor = 0
) -> Tensor:
    weights = attention_weights(q, k, view)
    weights = (
        weights * drop.mask(tf.unstack(tf.shape(weights)), block, *drop.keys) if drop else weights
    )
    return tf.matmul(tf.cast(weights, v.dtype), v)


def _in_blocks(q: Tensor, k: Tensor, v: Tensor, view: View, drop: Drop | None) -> Tensor:
    """Each block reads only the keys that it sees, and forms its weights again going backward."""
    # The gradient of a branch can read only tensors that were made in that branch.
    view, drop = tf.nest.map_structure(
        lambda x: tf.identity(x) if tf.is_tensor(x) else x, (view, drop)
    )

    @tf.custom_gradient
    def run(q: Tensor, k: Tensor, v: Tensor) -> Any:
        q, k, v = map(tf.identity, (q, k, v))
        steps, size = tf.shape(q)[2], tf.shape(k)[2]

        def each_block(work: Callable[..., Any], *totals: Tensor) -> Any:
            """Joins the first results of work(number, queries' span, keys' span, view, *totals)."""

            def body(n: Tensor, done: tf.TensorArray, *totals: Tensor) -> Any:
                first, end = n * BLOCK, tf.minimum((n + 1) * BLOCK, steps)
                own, span = span_of(view, steps, size, first, end)
                y, *after = work(n, slice(first, end), span, own, *totals)
                after = [tf.ensure_shape(a, b.shape) for a, b in zip(after, totals, strict=True)]
                return n + 1, done.write(n, _time_first(y)), *after

            count = -(-steps // BLOCK)
            loop = 0, tf.TensorArray(v.dtype, count, infer_shape=False), *totals
            _, done, *last = tf.while_loop(lambda n, *_: n < count, body, loop, None, 1)
            return [tf.transpose(x, [1, 2, 0, 3]) for x in (done.concat(), *last)]

        def forward(n: Tensor, asking: slice, seen: slice, own: View) -> Any:
            return [_weighted(q[:, :, asking], k[:, :, seen], v[:, :, seen], own, drop, n)]

        def gradient(error: Tensor) -> Any:
            def backward(n: Tensor, asking: slice, seen: slice, own: View, *totals: Tensor) -> Any:
                parts = q[:, :, asking], k[:, :, seen], v[:, :, seen]
                with tf.GradientTape() as tape:
                    tape.watch(parts)
                    y = _weighted(*parts, own, drop, n)
                dq, *others = tape.gradient(y, parts, error[:, :, asking])
                places = tf.range(seen.start, seen.stop)[:, None]
                terms = (tf.cast(_time_first(x), tf.float32) for x in others)
                pairs = zip(totals, terms, strict=True)
                return dq, *(tf.tensor_scatter_nd_add(total, places, x) for total, x in pairs)

            # The sums are in float32, since GPUs have no kernel that scatters bfloat16.
            zeros = [_time_first(tf.zeros_like(x, tf.float32)) for x in (k, v)]
            pairs = zip(each_block(backward, *zeros), (q, k, v), strict=True)
            return [tf.ensure_shape(tf.cast(total, x.dtype), x.shape) for total, x in pairs]

        return each_block(forward)[0], gradient

    return run(q, k, v)


def _time_first(x: Tensor) -> Tensor:
    return tf.transpose(x, [2, 0, 1, 3])
