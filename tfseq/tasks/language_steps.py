"""A language model as functions of ids and a state, around which Python runs its own loops."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import State, Tensor
from tfseq.tasks.text_model import LAST, TextModel


class NetworkSteps:
    """Implements `Steps` of answers/generation.py. A cache is only as long as its texts."""

    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._specs = model.growing_specs()
        self._full_specs = {key: model.specs[key] for key in self._specs}

    def start(self, rows: int) -> State:
        state = self._model.stepper.start(tf.zeros([rows], tf.int32))
        return {key: state[key] for key in self._specs}

    def read(self, ids: np.ndarray, lengths: np.ndarray, state: State) -> State:
        return self._traced["read"](ids, lengths, state)

    def step(self, ids: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        logits, state = self._traced["step"](ids, state)
        return logits.numpy(), state

    def state_bytes(self, steps: int) -> int:
        size = 0
        for key, spec in self._specs.items():
            sizes = zip(spec.shape[1:], self._full_specs[key].shape[1:], strict=True)
            size += math.prod(fixed or min(steps, most) for fixed, most in sizes) * spec.dtype.size
        return size

    def _read(self, ids: Tensor, lengths: Tensor, state: State) -> State:
        outputs = self._model.run_network(ids, lengths, state, compact=True)
        return {key: outputs.state[key] for key in self._specs}

    def _step(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        stepper = self._model.stepper
        logits, notes = stepper.predict(state | {LAST: ids}, stepper.context)
        state = stepper.advance(notes, ids, stepper.context).state
        return logits[:, : len(self._model.vocabulary)], {key: state[key] for key in self._specs}

    @functools.cached_property
    def _traced(self) -> dict[str, Any]:
        tables = self._model.network.tables_read()  # Once, and not at each step.

        def with_tables(function: Any) -> Any:
            def run(*arguments: Any) -> Any:
                with tables:
                    return function(*arguments)

            return run

        vector = tf.TensorSpec([None], tf.int32)
        matrix = tf.TensorSpec([None, None], tf.int32)
        return {
            "read": traced(with_tables(self._read), matrix, vector, self._specs),
            "step": traced(with_tables(self._step), vector, self._specs),
        }
