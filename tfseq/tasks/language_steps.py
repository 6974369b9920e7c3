"""A language model as functions of ids and a state, around which Python runs its own loops."""

import functools
import math
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.answers.generation import CHUNK
from tfseq.core.graphs import traced
from tfseq.core.structs import State, Tensor
from tfseq.lite.steps import Part
from tfseq.serving.graphs import Graph, Tensors
from tfseq.tasks.text_model import LAST, TextModel

_VECTOR = tf.TensorSpec([None], tf.int32)
_MATRIX = tf.TensorSpec([None, None], tf.int32)


class NetworkSteps:
    """Implements `Steps` of answers/generation.py. A cache is only as long as its texts."""

    may_pad = True

    def __init__(self, model: TextModel) -> None:
        self._model = model
        self._specs = model.growing_specs()
        self._full_specs = {key: model.specs[key] for key in self._specs}

    def start(self, rows: int) -> State:
        return self._own_part(self._model.stepper.start(tf.zeros([rows], tf.int32)))

    def read(self, ids: np.ndarray, lengths: np.ndarray, state: State) -> State:
        return self._traced["read"](ids, lengths, state)

    def step(self, ids: np.ndarray, state: State) -> tuple[np.ndarray, State]:
        log_probs, state = self._traced["step"](ids, state)
        return log_probs.numpy(), state

    def state_bytes(self, steps: int) -> int:
        size = 0
        for key, spec in self._specs.items():
            sizes = zip(spec.shape[1:], self._full_specs[key].shape[1:], strict=True)
            size += math.prod(fixed or min(steps, most) for fixed, most in sizes) * spec.dtype.size
        return size

    def _read(self, ids: Tensor, lengths: Tensor, state: State) -> State:
        return self._own_part(self._model.run_network(ids, lengths, state, compact=True).state)

    def _own_part(self, state: State) -> State:
        return {key: state[key] for key in self._specs}

    def _step(self, ids: Tensor, state: State) -> tuple[Tensor, State]:
        stepper = self._model.stepper
        logits, notes = stepper.predict(state | {LAST: ids}, stepper.context)
        state = stepper.advance(notes, ids, stepper.context).state
        log_probs = tf.nn.log_softmax(logits)[:, : len(self._model.vocabulary)]
        return log_probs, self._own_part(state)

    @functools.cached_property
    def _traced(self) -> dict[str, Any]:
        tables = self._model.network.tables_read()  # Once, and not at each step.

        def with_tables(function: Any) -> Any:
            def run(*arguments: Any) -> Any:
                with tables:
                    return function(*arguments)

            return run

        return {
            "read": traced(with_tables(self._read), _MATRIX, _VECTOR, self._specs),
            "step": traced(with_tables(self._step), _VECTOR, self._specs),
        }

    # The same on LiteRT, where lite/steps.py calls them. A colon tells other names from a state's.

    def lite_graphs(self) -> dict[str, Graph]:
        def read(inputs: Tensors) -> Tensors:
            state = self._own_part(inputs)
            outputs = self._model.run_network(inputs[":ids"], inputs[":lengths"], state, True)
            log_probs = tf.nn.log_softmax(outputs.logits[self._model.network.objective.main])
            of_targets = tf.gather(log_probs, inputs[":targets"], batch_dims=2)
            return {":log_probs": of_targets, **self._own_part(outputs.state)}

        def step(inputs: Tensors) -> Tensors:
            log_probs, state = self._step(inputs[":ids"], self._own_part(inputs))
            return {":log_probs": log_probs, **state}

        chunk = {":ids": _MATRIX, ":targets": _MATRIX, ":lengths": _VECTOR}
        return {
            "read": Graph(read, chunk | self._specs, CHUNK),
            "step": Graph(step, {":ids": _VECTOR} | self._specs, 1),
        }

    def lite_parts(self) -> dict[str, Any]:
        """Describes each entry of a state, in the order of the packed state."""
        start = self.start(1)
        parts = {}
        for memory in self._model.network.memories.values():
            for key, spec in memory.specs.items():
                grows = None in self._specs[key].shape[1:].as_list()
                row = start[key].numpy()[0]
                starts_empty = grows and not len(row)
                part = Part(
                    dtype=spec.dtype.name,
                    shape=spec.shape[1:].as_list(),
                    start=row.tolist() if row.any() else None,
                    grows=grows,
                    counter=memory.counter if starts_empty else None,
                )
                parts[key] = part._asdict()
        return parts
