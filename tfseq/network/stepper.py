"""Runs a network one symbol at a time. Sampling, beam search and exports all step through it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.errors import ConfigError, UserError
from tfseq.network.calls import Caller, Outputs
from tfseq.network.node import Node
from tfseq.structs import Nest, State, Tensor

_DECLARE = (
    "If it looks back along time, keep the past in a state (state_spec), and look no further "
    "than max_state_steps. If it looks ahead, set causal = False"
)


class Stepper:
    """A step has two halves: `predict` scores the next symbol, and `advance` takes one in.

    They have the form that `beam_search` asks for.

    Args:
        caller: Has run the layers that come before the steps, if there are any.
        nodes: The layers that step, in order.
        scores: The one whose logits predict the symbol.
        symbol: The node that gives the symbol to the rest of the same step, or the data key
            that gives it to the next step. The state holds the last symbol under this name.

    Attributes:
        context: What all steps share.
    """

    def __init__(self, caller: Caller, nodes: Sequence[Node], scores: str, symbol: str) -> None:
        self._caller = dataclasses.replace(caller, check=None)
        self._nodes, self._scores, self._symbol = nodes, scores, symbol
        self._is_input = symbol.startswith("data:")
        after = set() if self._is_input else {symbol}
        for node in nodes:
            if not node.delays and after & set(node.sources):
                after.add(node.name)
        self._before = [node for node in nodes if node.name not in after]
        self._after = [node for node in nodes if node.name in after - {symbol}]
        self._shifts = [node for node in nodes if node.delays]
        self._later = {name for node in self._after + self._shifts for name in node.sources}

        own, fields = {symbol, *(node.name for node in nodes)}, caller.blueprint.fields
        self._constants = {
            name for node in self._before + self._after for name in node.sources
        } - own
        links = {name for node in nodes for name in node.linked("output").values()}
        axes = sorted(filter(None, {fields[name].time for name in links}))
        values = {name: caller.whole.values[name] for name in sorted(self._constants | links)}
        self.context = values, {axis: caller.masks[axis] for axis in axes}

    def start(self, last: Tensor, full: bool = False) -> State:
        """Returns the state at the start, after ids `last` [B]. With `full`, it keeps its size."""
        state, memories, rows = {self._symbol: last}, self._caller.blueprint.memories, tf.size(last)
        for node in (node for node in self._nodes if node.name in memories):
            own = self._caller.start_state(node, rows)
            state |= memories[node.name].full(own) if full else own
        return state

    def predict(self, state: State, context: Nest) -> tuple[Tensor, Nest]:
        """Returns log-probabilities [N, V], and the notes that `advance` needs."""
        out = self._first_half(state, context)
        stale = {self._symbol, *(node.name for node in self._shifts)}
        values = {k: v for k, v in out.values.items() if k in self._later - self._constants}
        notes = values, {k: v for k, v in out.state.items() if k not in stale}
        return tf.nn.log_softmax(out.logits[self._scores]), notes

    def advance(self, notes: Nest, ids: Tensor, context: Nest) -> Outputs:
        """Ends the step with the symbols `ids` [N]. The result has the new state."""
        out = Outputs(dict(notes[0]), state=dict(notes[1]))
        out.state[self._symbol] = ids
        out.values.setdefault(self._symbol, ids)
        caller = self._run(self._after, out, tf.size(ids), context)
        for node in self._shifts:
            caller.shift(node, out)
        return out

    def verify(self, whole: Outputs, state: State, ids: Tensor, first: int = 0) -> None:
        """Refuses a layer whose steps from `state` differ from its pass over whole sequences.

        `ids` [B, T] are the symbols that follow step `first`, `first` + 1, ... of that pass.
        """
        for t in range(ids.shape[1]):
            begun = self._first_half(state, self.context)
            out = self.advance((begun.values, begun.state), ids[:, t], self.context)
            self.compare(whole, {k: v[:, None] for k, v in out.values.items()}, first + t)
            state = out.state

    def compare(self, whole: Outputs, values: dict[str, Tensor], first: int) -> None:
        """Names the layer whose `values` [B, T, ...], from step `first` on, differ earliest."""
        layers, found = self._caller.blueprint.layers, {}
        tolerance = 1e-3 if all(x.compute_dtype == "float32" for x in layers.values()) else 5e-2
        for node in self._nodes:
            part = tf.cast(values[node.name], tf.float32).numpy()
            wanted = tf.cast(whole.values[node.name], tf.float32).numpy()[:, first:][
                :, : part.shape[1]
            ]
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-6)
            same = np.isclose(part, wanted, 0, tolerance * largest, equal_nan=True)
            if not same.all():
                found[node.path] = np.nonzero(~same)[1].min()
        if found:
            problem = "gives other outputs step by step than on a whole sequence"
            raise ConfigError(min(found, key=found.__getitem__), f"{problem}. {_DECLARE}")

    def _first_half(self, state: State, context: Nest) -> Outputs:
        out = Outputs({self._symbol: state[self._symbol]} if self._is_input else {})
        out.state.update(state)
        self._run(self._before, out, tf.size(state[self._symbol]), context)
        return out

    def _run(self, nodes: Sequence[Node], out: Outputs, rows: Tensor, context: Any) -> Caller:
        caller = dataclasses.replace(self._caller, whole=Outputs(context[0]), masks=context[1])
        for name in self._constants:
            x = context[0][name]
            out.values[name] = tf.repeat(x, rows // tf.maximum(tf.shape(x)[0], 1), 0)
        for node in nodes:
            try:
                caller.step(node, out, 0, None)
            except UserError:
                raise
            except (ValueError, TypeError, IndexError, tf.errors.InvalidArgumentError) as error:
                problem = f"fails on a single step ({type(error).__name__}). {_DECLARE}"
                raise ConfigError(node.path, problem) from error
        return caller
