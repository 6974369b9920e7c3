"""Holds what layers remember, without knowing what it means.

A layer sees its own nest. Everything else sees one flat dict, whose names checkpoints store:
LAYER for a single tensor, LAYER/PATH for the parts of a nest, and LAYER:positions for a counter.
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
    """The state of one built layer, with its position if it `counts` steps.

    Attributes:
        parts: The layer's own, by name. The second axis of one that grows is None.
        specs: Those at their full size, and the counter.
    """

    def __init__(self, name: str, layer: Layer, counts: bool) -> None:
        self._nest, self._limit = layer.state_spec(), layer.max_state_steps or 0
        leaves = leaves_with_paths(self._nest)
        self.parts = {"/".join(map(str, (name, *path))): spec for path, spec in leaves}
        for spec in self.parts.values():
            valid = isinstance(spec, tf.TensorSpec) and spec.dtype in (tf.float32, tf.int32)
            if not valid or not spec.shape.rank or spec.shape[0] or None in spec.shape[2:]:
                fix = "give float32 or int32 TensorSpecs, with None for the batch and growing axes"
                raise ConfigError("class", f"state_spec() holds {spec}; {fix}")
        self._growing = [key for key, spec in self.parts.items() if None in spec.shape[1:]]
        if self._growing and not self._limit:
            raise ConfigError("class", "its state grows; set the layer's max_state_steps")
        self.counter = f"{name}:positions" if counts else None
        self.specs = {
            key: tf.TensorSpec([None, *(n or self._limit for n in spec.shape[1:])], spec.dtype)
            for key, spec in self.parts.items()
        }
        if self.counter:
            self.specs[self.counter] = tf.TensorSpec([None], tf.int32)

    def nest(self, state: State) -> Nest:
        return tf.nest.pack_sequence_as(self._nest, [state[key] for key in self.parts])

    def flat(self, nest: Nest) -> State:
        pairs = zip(self.parts.items(), tf.nest.flatten(nest), strict=True)
        return {key: tf.cast(x, spec.dtype) for (key, spec), x in pairs}

    def split(self, result: Nest, place: str) -> tuple[Tensor, State]:
        """Returns the output and the state in what `call` gave, if that fits `state_spec`."""
        try:
            # Keras 3.6 also compares the types of the leaves.
            both = keras.tree.map_structure(lambda _: 0, [tuple(result), (0, self._nest)])
            keras.tree.assert_same_structure(*both)
            state = self.flat(result[1])
            for key, spec in self.parts.items():
                spec.shape.assert_is_compatible_with(state[key].shape)
        except (ValueError, TypeError):
            found = keras.tree.map_structure(lambda x: list(getattr(x, "shape", ())), result)
            problem = f"call() returns the shapes {found}; return (output, state like state_spec())"
            raise ConfigError(place, problem) from None
        return result[0], state

    def start(self, nest: Nest, rows: Tensor) -> State:
        counter = {self.counter: tf.zeros([rows], tf.int32)} if self.counter else {}
        return self.flat(nest) | counter

    def trimmed(self, state: State, keep: Tensor | None = None) -> State:
        """Drops the oldest entries past the limit or, of a full state, all but `keep`."""
        first = -self._limit if keep is None else tf.maximum(self._limit - keep, 0)
        return state | {key: state[key][:, first:] for key in self._growing}

    def full(self, state: State, padding: Tensor = 0) -> State:
        """Gives what grows its full size, without each row's last `padding` [B] entries."""
        found = dict(state)
        for key in self._growing:
            x = state[key]
            ends = tf.fill(tf.shape(x)[:1], tf.shape(x)[1]) - padding
            x = tf.pad(x, [[0, 0], [1, 0]] + [[0, 0]] * (x.shape.rank - 2))  # Place 0 is zeros.
            places = tf.maximum(ends[:, None] + tf.range(1 - self._limit, 1), 0)
            found[key] = tf.ensure_shape(tf.gather(x, places, batch_dims=1), self.specs[key].shape)
        return found


def choose(rows: Tensor, chosen: State, others: State) -> State:
    """Takes `chosen` in the rows where bool `rows` [B] is true, and else `others`."""
    return {
        key: tf.where(tf.reshape(rows, [-1] + [1] * (len(x.shape) - 1)), chosen[key], x)
        for key, x in others.items()
    }


def count_positions(before: Tensor, mask: Tensor, reset: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the positions [B, T] that follow `before` [B] steps, and the count after them."""
    sequence = tf.cumsum(tf.cast(reset, tf.int32), axis=1)
    positions = tf.range(tf.shape(mask)[1]) - tf.searchsorted(sequence, sequence)
    positions += tf.where(sequence == 0, before[:, None], 0)
    counts = tf.concat([before[:, None], positions + 1], 1)
    after = tf.gather(counts, tf.math.count_nonzero(mask, 1), batch_dims=1)
    return tf.where(mask, positions, 0), after


def packed_size(spec: tf.TensorSpec) -> int:
    return math.prod(spec.shape[1:]) * (1 if spec.dtype.is_floating else 2)


def pack(state: State, specs: Specs) -> Tensor:
    """Lays a full state side by side, as float32 [B, S]. An integer takes two exact halves."""
    parts = []
    for key, spec in specs.items():
        x = state[key] if spec.dtype.is_floating else tf.bitcast(state[key], tf.uint16)
        parts.append(tf.reshape(tf.cast(x, tf.float32), [-1, packed_size(spec)]))
    return tf.concat(parts, 1)


def unpack(packed: Tensor, specs: Specs) -> State:
    state, parts = {}, tf.split(packed, list(map(packed_size, specs.values())), axis=1)
    for (key, spec), x in zip(specs.items(), parts, strict=True):
        if not spec.dtype.is_floating:
            x = tf.bitcast(tf.cast(tf.reshape(x, [-1, 2]), tf.uint16), tf.int32)
        state[key] = tf.reshape(x, [-1, *spec.shape[1:]])
    return state
