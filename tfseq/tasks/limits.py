"""Keeps a request within the stated limits, and its memory in step with its real size."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from tfseq.core.graphs import limited, traced
from tfseq.core.structs import Tensor
from tfseq.formats.conll import MAX_TOKENS
from tfseq.formats.text import MAX_LINE_BYTES
from tfseq.vocab.base import Vocabulary

Results = dict[str, Tensor]
Faults = dict[str, Tensor]  # A problem, and the rows that have it, as bool [B].

_GROUP_STEPS = 1 << 15  # The rows times steps that run together, unless one row has more.
_PRETRAINED_STEPS = 1024


def group_steps(vocabulary: Vocabulary) -> int:
    """A step of a pretrained model costs so much that large groups would only add padding."""
    return _PRETRAINED_STEPS if vocabulary.max_length else _GROUP_STEPS


def too_many_bytes(sizes: Tensor, most: int) -> Faults:
    return {f"a text is too long; the limit is {most:,} bytes": sizes > most}


def too_many_tokens(counts: Tensor) -> Faults:
    return {f"a sentence is too long; the limit is {MAX_TOKENS:,} tokens": counts > MAX_TOKENS}


def tokens_of_long_texts(text: Tensor, spaced: Callable[[Tensor], Tensor]) -> Faults:
    """Only a text with more bytes than the limit's tokens is worth splitting twice."""
    sizes = tf.strings.length(text)
    doubtful = (sizes > MAX_TOKENS) & (sizes <= MAX_LINE_BYTES)

    def count() -> Tensor:
        return tf.strings.split(spaced(tf.where(doubtful, text, ""))).row_lengths()

    return too_many_tokens(
        tf.cond(tf.reduce_any(doubtful), count, lambda: tf.zeros_like(sizes, tf.int64))
    )


def refused(x: Tensor, faults: Faults) -> Tensor:
    """Returns x, on which nothing runs if a row has a fault."""
    for problem, rows in faults.items():
        x = limited(x, ~rows, problem)
    return x


def limited_bytes(text: Tensor, most: int) -> Tensor:
    return refused(text, too_many_bytes(tf.strings.length(text), most))


def limited_tokens(tokens: tf.RaggedTensor) -> tf.RaggedTensor:
    return tokens.with_values(refused(tokens.values, too_many_tokens(tokens.row_lengths())))


def in_groups(
    run: Callable[..., Results],
    rows: tf.RaggedTensor,
    steps: Tensor | None = None,
    beside: Mapping[str, Tensor] | None = None,
    most: int = _GROUP_STEPS,
) -> Results:
    """Calls run([b, t], lengths [b]) on rows of similar length, so that few pay for a long one.

    Every row has at least one step of padding. A result with a time axis is padded to `steps`,
    by default those of the longest row. If there are values [B] `beside` the rows, `run` also gets
    a dict with those of its own, and the bytes of strings count towards the length.
    """
    starts, sizes = (tf.cast(x, tf.int32) for x in (rows.row_starts(), rows.row_lengths()))
    count, values = tf.size(sizes), tf.concat([rows.values, tf.zeros([1], rows.dtype)], 0)
    given = [beside] if beside else []
    texts = (x for own in given for x in own.values() if x.dtype == tf.string)
    costs = tf.reduce_max([sizes, *(tf.strings.length(x) // 4 for x in texts)], 0)
    ordered, order = tf.math.top_k(costs, count)
    widths = tf.concat([ordered, [0]], 0) + 1
    steps = widths[0] if steps is None else steps
    specs = tf.TensorSpec([None, None], rows.dtype), tf.TensorSpec([None], tf.int32)
    run = traced(
        run, *specs, *tf.nest.map_structure(lambda x: tf.TensorSpec([None], x.dtype), given)
    )
    like = run.get_concrete_function().structured_outputs

    def group(number: Tensor, done: Tensor, parts: Results) -> tuple[Tensor, Tensor, Results]:
        chosen = order[done : done + tf.maximum(1, most // widths[done])]
        lengths = tf.gather(sizes, chosen)
        offsets = tf.range(tf.maximum(tf.reduce_max(lengths), 0) + 1)
        places = tf.gather(starts, chosen)[:, None] + offsets
        places = tf.where(offsets < lengths[:, None], places, tf.size(values) - 1)
        own = tf.nest.map_structure(lambda x: tf.gather(x, chosen), given)
        found = run(tf.gather(values, places), lengths, *own)
        parts = {key: parts[key].write(number, _padded(x, steps)) for key, x in found.items()}
        return number + 1, done + tf.size(chosen), parts

    parts = {k: tf.TensorArray(x.dtype, 0, True, infer_shape=False) for k, x in like.items()}
    more = lambda number, done, _: (done < count) | (number == 0)  # noqa: E731
    parts = tf.while_loop(more, group, (0, 0, parts), parallel_iterations=1)[2]
    back = tf.math.invert_permutation(order)
    shapes = {key: [None, *x.shape[1:]] for key, x in like.items()}
    return {k: tf.ensure_shape(tf.gather(x.concat(), back), shapes[k]) for k, x in parts.items()}


def _padded(x: Tensor, steps: Tensor) -> Tensor:
    if x.shape.rank < 2 or x.shape[1] is not None:
        return x
    pads = [[0, 0], [0, steps - tf.shape(x)[1]], *[[0, 0]] * (x.shape.rank - 2)]
    return tf.pad(x, pads, constant_values=tf.zeros([], x.dtype))
