"""Runs the rows of a request in groups of similar length, so that few pay for a long one."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Tensor
from tfseq.preprocess.base import Encoded, Preprocessor

Outputs = dict[str, Tensor]  # By name, each with the batch axis first.

# The rows times steps that run together, unless one row has more. A step of a pretrained model
# costs so much that a larger group would only add padding.
GROUP_STEPS = 1 << 15
PRETRAINED_GROUP_STEPS = 1024


def run_encoded(
    run: Callable[[Batch], Outputs],
    encoded: Encoded,
    preprocessor: Preprocessor,
    steps: Tensor | None = None,
) -> Outputs:
    """Calls `in_groups` on what a preprocessor has encoded."""
    # Only the preprocessor of a pretrained model has a `max_length`.
    budget = PRETRAINED_GROUP_STEPS if preprocessor.max_length else GROUP_STEPS
    return in_groups(run, encoded.sequences, preprocessor.costs(encoded), budget, steps)


def in_groups(
    run: Callable[[Batch], Outputs],
    sequences: Mapping[str, tf.RaggedTensor],
    costs: Tensor,
    budget: int,
    steps: Tensor | None = None,
) -> Outputs:
    """Pads each group of rows to a Batch, runs it, and returns all outputs in the rows' order.

    Args:
        run: Computes the outputs of a Batch, which is padded with zeros and has at least one step.
        sequences: The B rows of each data key, as [B, (T), ...].
        costs: The size [B] of each row, by which they are sorted.
        budget: The most that a group's rows may cost, if each counts as much as its largest.
        steps: What outputs with a time axis are padded to. The default is the highest cost.
    """
    rows = tf.size(costs)
    flat = {key: _FlatRows.of(ragged) for key, ragged in sequences.items()}
    sorted_costs, order = tf.math.top_k(tf.cast(costs, tf.int32), rows)  # The costliest is first.
    sorted_costs = tf.maximum(tf.concat([sorted_costs, [0]], 0), 1)  # There may be no rows.
    if steps is None:
        steps = sorted_costs[0]

    # The network is traced once, here, since the loop needs the types of its outputs.
    value_specs = {key: rows_of_key.spec() for key, rows_of_key in flat.items()}
    length_specs = dict.fromkeys(flat, tf.TensorSpec([None], tf.int32))
    run_group = traced(
        lambda values, lengths: run(Batch(values, lengths)), value_specs, length_specs
    )
    examples = run_group.get_concrete_function().structured_outputs

    def has_more(number: Tensor, first: Tensor, parts: Outputs) -> Tensor:
        return (first < rows) | (number == 0)  # One empty group gives outputs without any rows.

    def next_group(number: Tensor, first: Tensor, parts: Outputs) -> tuple[Tensor, Tensor, Outputs]:
        size = tf.maximum(1, budget // sorted_costs[first])
        chosen = order[first : first + size]
        values = {}
        lengths = {}
        for key, rows_of_key in flat.items():
            values[key], lengths[key] = rows_of_key.padded(chosen)
        outputs = run_group(values, lengths)
        parts = {name: parts[name].write(number, _padded(x, steps)) for name, x in outputs.items()}
        return number + 1, first + tf.size(chosen), parts

    parts = {}
    for name, example in examples.items():
        parts[name] = tf.TensorArray(example.dtype, 0, dynamic_size=True, infer_shape=False)
    _, _, parts = tf.while_loop(has_more, next_group, (0, 0, parts), parallel_iterations=1)

    original_order = tf.math.invert_permutation(order)
    outputs = {}
    for name, example in examples.items():
        joined = tf.gather(parts[name].concat(), original_order)
        outputs[name] = tf.ensure_shape(joined, [None, *example.shape[1:]])
    return outputs


class _FlatRows(NamedTuple):
    """A ragged tensor as its `values`, which end with one step of zeros for all padding."""

    values: Tensor
    starts: Tensor
    lengths: Tensor

    @classmethod
    def of(cls, ragged: tf.RaggedTensor) -> "_FlatRows":
        zeros = tf.zeros([1, *ragged.values.shape[1:]], ragged.dtype)
        return cls(
            values=tf.concat([ragged.values, zeros], 0),
            starts=tf.cast(ragged.row_starts(), tf.int32),
            lengths=tf.cast(ragged.row_lengths(), tf.int32),
        )

    def spec(self) -> tf.TensorSpec:
        return tf.TensorSpec([None, None, *self.values.shape[1:]], self.values.dtype)

    def padded(self, chosen: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the rows `chosen` [b] as [b, t, ...], and their lengths."""
        lengths = tf.gather(self.lengths, chosen)
        offsets = tf.range(tf.maximum(tf.reduce_max(lengths), 1))
        places = tf.gather(self.starts, chosen)[:, None] + offsets
        places = tf.where(offsets < lengths[:, None], places, tf.shape(self.values)[0] - 1)
        return tf.gather(self.values, places), lengths


def _padded(x: Tensor, steps: Tensor) -> Tensor:
    """Pads x [b, t, ...] to `steps`, so that groups can be joined. Other shapes are left alone."""
    has_time_axis = x.shape.rank >= 2 and x.shape[1] is None
    if not has_time_axis:
        return x
    paddings = [[0, 0] for _ in range(x.shape.rank)]
    paddings[1][1] = steps - tf.shape(x)[1]
    return tf.pad(x, paddings, constant_values=tf.zeros([], x.dtype))
