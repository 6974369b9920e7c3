"""The base of layers that have a state of fixed size, and take a whole chunk at once."""

from typing import Any

import tensorflow as tf

from tfseq.core.internals import autocast
from tfseq.core.structs import Pair, Tensor
from tfseq.kernels.ops import Marks, ops_for
from tfseq.layers.base import Layer, ShowGate


class Scanning(Layer):
    """A subclass defines `state_spec`, as one tensor, and `scan`. A sequence starts from zeros.

    Args:
        kernel: As for Linear.
    """

    def __init__(self, kernel: str = "plain", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.ops = ops_for(kernel, self.compute_dtype)
        self.autocast = False  # Under mixed precision, Keras would round the state at every call.

    def scan(self, x: Tensor, state: Tensor, marks: Marks) -> Pair:
        """Maps x [B, T, F] to the outputs, and the float32 state after the last real step."""
        raise NotImplementedError

    def gates(self, x: Tensor) -> dict[str, Tensor]:
        """Returns the values [B, T, N] of each gate, which `scan` keeps to itself."""
        return {}

    def call(
        self,
        inputs: Tensor,
        state: Tensor | None = None,
        mask: Tensor | None = None,
        reset: Tensor | None = None,
        show_gate: ShowGate | None = None,
    ) -> Any:
        """Returns y, and if there is a `state`, also the new one."""
        x = tf.cast(inputs, self.compute_dtype)
        if show_gate:
            with autocast(self):
                gates = self.gates(x)
            for name, values in gates.items():
                show_gate(name, values)
        if mask is None:
            mask = tf.ones(tf.shape(x)[:2], tf.bool)
        mask = tf.cast(mask, tf.bool)
        if reset is None:
            reset = tf.zeros_like(mask)
        marks = Marks(real=mask, reset=mask & reset)
        if state is None:
            y, _ = self._scan_from(x, self.start_state(tf.shape(x)[0]), marks)
            return y
        return self._scan_from(x, state, marks)

    def _scan_from(self, x: Tensor, state: Tensor, marks: Marks) -> Pair:
        state_shape = self.state_spec().shape
        state = tf.ensure_shape(tf.cast(state, tf.float32), state_shape)
        with autocast(self):  # Within another layer, Keras has turned it off for the weights too.
            y, state = self.scan(x, state, marks)
        return y, tf.ensure_shape(state, state_shape)
