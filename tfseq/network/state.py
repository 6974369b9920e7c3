"""Holds what layers remember from step to step, without knowing what it means.

A layer sees its state as the nest that its `state_spec` describes. Everything else sees one flat
dict, whose names checkpoints store: LAYER for a single tensor, LAYER/PATH for the parts of a nest,
and LAYER:positions for a counter of steps.

A part may grow by one entry per step, as an attention's cache does, up to the layer's
`max_state_steps`. Where shapes must stay fixed, such a part has its full size, with zeros in front.
"""

import math
from collections.abc import Mapping

import keras
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.internals import leaves_with_paths
from tfseq.core.structs import Nest, State, Tensor
from tfseq.layers.base import Layer

Specs = Mapping[str, tf.TensorSpec]


class Memory:
    """Describes the state of one built layer, and converts between its forms. It holds no values.

    Args:
        name: The layer's name.
        layer: The built layer.
        counts_steps: Whether the layer needs to know its position in the sequence.

    Attributes:
        parts: The layer's own specs, by flat name. The second axis of one that grows is None.
        counter: The flat name of the counter of steps, if there is one.
        specs: The parts at their full size, and the counter.
    """

    def __init__(self, name: str, layer: Layer, counts_steps: bool) -> None:
        self._structure = layer.state_spec()
        self._max_entries = layer.max_state_steps or 0
        self.parts = {}
        for path, spec in leaves_with_paths(self._structure):
            _check_spec(spec)
            key = "/".join([name, *map(str, path)])
            self.parts[key] = spec
        self._growing = [key for key, spec in self.parts.items() if None in spec.shape[1:]]
        if self._growing and not self._max_entries:
            raise ConfigError("class", "its state grows; set the layer's max_state_steps")

        self.specs = {}
        for key, spec in self.parts.items():
            sizes = [size or self._max_entries for size in spec.shape[1:]]
            self.specs[key] = tf.TensorSpec([None, *sizes], spec.dtype)
        self.counter = f"{name}:positions" if counts_steps else None
        if self.counter:
            self.specs[self.counter] = tf.TensorSpec([None], tf.int32)

    def nest(self, state: State) -> Nest:
        """Picks this layer's parts from a flat state, and arranges them as the layer takes them."""
        return tf.nest.pack_sequence_as(self._structure, [state[key] for key in self.parts])

    def flat(self, nest: Nest) -> State:
        """Is the inverse of `nest`. It also casts each part to the type of its spec."""
        state = {}
        for key, x in zip(self.parts, tf.nest.flatten(nest), strict=True):
            state[key] = tf.cast(x, self.parts[key].dtype)
        return state

    def split(self, result: Nest, place: str) -> tuple[Tensor, State]:
        """Splits what the layer's `call` returned into its output and its flat state.

        Raises ConfigError at `place` if that is no such pair, or does not fit `state_spec`.
        """
        try:
            output, nest = result
            if tf.nest.is_nested(output):
                raise TypeError("the output is not one tensor")
            keras.tree.assert_same_structure(_skeleton(nest), _skeleton(self._structure))
            state = self.flat(nest)
            for key, spec in self.parts.items():
                spec.shape.assert_is_compatible_with(state[key].shape)
        except (ValueError, TypeError):
            shapes = keras.tree.map_structure(lambda x: list(getattr(x, "shape", ())), result)
            fix = "return (output, state like state_spec())"
            raise ConfigError(place, f"call() returns the shapes {shapes}; {fix}") from None
        return output, state

    def start(self, nest: Nest, rows: Tensor) -> State:
        """Returns the flat state of `rows` new sequences, in which the layer's parts are `nest`."""
        state = self.flat(nest)
        if self.counter:
            state[self.counter] = tf.zeros([rows], tf.int32)
        return state

    def trimmed(self, state: State) -> State:
        """Drops the oldest entries of the growing parts, past the layer's limit."""
        return state | {key: state[key][:, -self._max_entries :] for key in self._growing}

    def full(self, state: State, padding: Tensor = 0, compact: bool = False) -> State:
        """Gives the growing parts their full size: the latest entries, with zeros in front.

        The last `padding` [B] entries of each row come from padded steps, and are dropped.
        With `compact`, a part that has not reached its full size keeps the size that it has.
        """
        full_state = dict(state)
        for key in self._growing:
            entries = state[key]  # [B, S, ...]
            num_real = tf.fill(tf.shape(entries)[:1], tf.shape(entries)[1]) - padding
            size = (
                tf.minimum(tf.shape(entries)[1], self._max_entries)
                if compact
                else self._max_entries
            )
            # With zeros at index 0, a row's real entries have the indices 1 to num_real.
            zeros = tf.zeros([tf.shape(entries)[0], 1, *self.specs[key].shape[2:]], entries.dtype)
            entries = tf.concat([zeros, entries], axis=1)
            indices = num_real[:, None] + tf.range(1 - size, 1)
            latest = tf.gather(entries, tf.maximum(indices, 0), batch_dims=1)
            spec = self.parts[key] if compact else self.specs[key]
            full_state[key] = tf.ensure_shape(latest, spec.shape)
        return full_state


def _check_spec(spec: object) -> None:
    """Demands a spec [None, ...] of float32 or int32, in which only the second axis may grow."""
    is_valid = (
        isinstance(spec, tf.TensorSpec)
        and spec.dtype in (tf.float32, tf.int32)
        and spec.shape.rank
        and not spec.shape[0]  # The batch size is left open.
        and None not in spec.shape[2:]
    )
    if not is_valid:
        fix = "give float32 or int32 TensorSpecs, with None for the batch and growing axes"
        raise ConfigError("class", f"state_spec() holds {spec}; {fix}")


def _skeleton(nest: Nest) -> Nest:
    """Puts 0 in place of each leaf, since Keras 3.6 would also compare the types of the leaves."""
    return keras.tree.map_structure(lambda _: 0, nest)


def choose(condition: Tensor, if_true: State, if_false: State) -> State:
    """Is tf.where for states. `condition` is bool [B], and picks whole rows."""
    chosen = {}
    for key, x in if_false.items():
        # This op copies whole rows, several times as fast as tf.where broadcasts a condition.
        chosen[key] = tf.raw_ops.Select(condition=condition, x=if_true[key], y=x)
    return chosen


def count_positions(before: Tensor, mask: Tensor, reset: Tensor | None) -> tuple[Tensor, Tensor]:
    """Numbers the steps of a chunk, each from the start of its own sequence.

    With before = 5 and reset = [0, 0, 1, 0], the positions are [5, 6, 0, 1], and the count is 2.

    Args:
        before: int32 [B], how many steps each row's sequence has had in earlier chunks.
        mask: bool [B, T], which is true at the real steps.
        reset: bool [B, T], which is true where a new sequence starts. None if none does.

    Returns:
        The positions [B, T], which are 0 at padding, and the count [B] for the next chunk.
    """
    steps = tf.range(tf.shape(mask)[1])
    if reset is None:
        after = before + tf.math.count_nonzero(mask, axis=1, dtype=tf.int32)
        return tf.where(mask, before[:, None] + steps, 0), after
    sequence_numbers = tf.cumsum(tf.cast(reset, tf.int32), axis=1)  # 0 is the one that goes on.
    first_steps = tf.searchsorted(sequence_numbers, sequence_numbers)
    positions = steps - first_steps
    positions += tf.where(sequence_numbers == 0, before[:, None], 0)
    counts = tf.concat([before[:, None], positions + 1], axis=1)  # After 0, 1, ..., T steps.
    lengths = tf.math.count_nonzero(mask, axis=1)
    after = tf.gather(counts, lengths, batch_dims=1)
    return tf.where(mask, positions, 0), after


def packed_size(spec: tf.TensorSpec) -> int:
    """Returns the number of floats that one row of a part takes in `pack`."""
    size = math.prod(spec.shape[1:])
    return size if spec.dtype.is_floating else 2 * size


def pack(state: State, specs: Specs) -> Tensor:
    """Lays the parts of a full state side by side as float32 [B, S], which an export hands out."""
    parts = []
    for key, spec in specs.items():
        x = state[key]
        if not spec.dtype.is_floating:  # A float32 holds half of an int32 exactly, but not all.
            x = tf.bitcast(x, tf.uint16)
        parts.append(tf.reshape(tf.cast(x, tf.float32), [-1, packed_size(spec)]))
    return tf.concat(parts, axis=1)


def unpack(packed: Tensor, specs: Specs) -> State:
    """Is the inverse of `pack`."""
    sizes = [packed_size(spec) for spec in specs.values()]
    parts = tf.split(packed, sizes, axis=1)
    state = {}
    for (key, spec), x in zip(specs.items(), parts, strict=True):
        if not spec.dtype.is_floating:
            halves = tf.cast(tf.reshape(x, [-1, 2]), tf.uint16)
            x = tf.bitcast(halves, tf.int32)
        state[key] = tf.reshape(x, [-1, *spec.shape[1:]])
    return state
