"""Runs a network one symbol at a time. Sampling, beam search and exports all step through it."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, UserError
from tfseq.core.structs import Nest, State, Tensor
from tfseq.kernels.ops import Draws, Step
from tfseq.layers.base import repeat_rows
from tfseq.network.calls import Outputs, Pass
from tfseq.network.node import Node
from tfseq.network.sampling import Controls

# The fix for a layer that does not work step by step.
_STEPWISE_FIX = (
    "If it looks back along time, keep the past in a state (state_spec), and look no further "
    "than max_state_steps. If it looks ahead, set causal = False"
)


class Context(NamedTuple):
    """What all steps share. Each tensor has one row per input, however many hypotheses it has."""

    values: dict[str, Tensor]  # The outputs that come from before the steps.
    masks: dict[str, Tensor]  # By time axis, the masks of the sequences that links name.
    prepared: Nest  # Each layer's result of `prepare_links`.


class Notes(NamedTuple):
    """What the first half of a step leaves for the second."""

    values: dict[str, Tensor]
    state: State


class Stepper:
    """A step has two halves: `predict` scores the next symbol, and `advance` takes one in.

    Args:
        forward: The pass, which has run any layers that come before the steps.
        nodes: The layers that step, in order.
        scores: The name of the layer whose logits predict the symbol.
        symbol: The node that gives the symbol to the rest of the same step, or the data key
            that gives it to the next step. The state holds the last symbol under this name.

    Attributes:
        context: What all steps share.
    """

    def __init__(self, forward: Pass, nodes: Sequence[Node], scores: str, symbol: str) -> None:
        self._forward = dataclasses.replace(forward, check=None)
        self._nodes = nodes
        self._scores = scores
        self._symbol = symbol
        self._symbol_is_input = symbol.startswith("data:")
        # The second half has the layers that read this step's symbol, directly or not.
        needs_symbol = set() if self._symbol_is_input else {symbol}
        for node in nodes:
            if not node.delays and needs_symbol & set(node.sources):
                needs_symbol.add(node.name)
        self._first_nodes = [node for node in nodes if node.name not in needs_symbol]
        self._second_nodes = [node for node in nodes if node.name in needs_symbol - {symbol}]
        self._delays = [node for node in nodes if node.delays]
        # A constant is a source from outside the steps, such as an encoder's last state.
        stepping = {symbol} | {node.name for node in nodes}
        self._constants = _sources_of(self._first_nodes + self._second_nodes) - stepping
        # These are the outputs that `predict` must put into its Notes for `advance`.
        self._noted = _sources_of(self._second_nodes + self._delays) - self._constants
        self.context = self._context(forward)

    def _context(self, forward: Pass) -> Context:
        links = {name for node in self._nodes for name in node.linked("output").values()}
        values = {name: forward.whole.values[name] for name in sorted(self._constants | links)}
        masks = {}
        for name in sorted(links):
            axis = forward.built.fields[name].time
            if axis:
                masks[axis] = forward.masks[axis]
        return Context(values, masks, forward.prepare(self._nodes))

    def start(self, last: Tensor, full: bool = False) -> State:
        """Returns the state before the first step, with the ids `last` [B] as the last symbol.

        With `full`, the parts that grow have their full size from the start, so no shape changes.
        """
        memories = self._forward.built.memories
        rows = tf.size(last)
        state = {self._symbol: last}
        for node in self._nodes:
            if node.name in memories:
                layer_state = self._forward.start_state(node, rows)
                if full:
                    layer_state = memories[node.name].full(layer_state)
                state |= layer_state
        return state

    def predict(self, state: State, context: Context) -> tuple[Tensor, Notes]:
        """Returns logits [N, V], and the notes that `advance` needs."""
        outputs = self._first_half(state, context)
        values = {name: x for name, x in outputs.values.items() if name in self._noted}
        # A search reorders the notes, so they leave out the state that `advance` replaces.
        replaced = {self._symbol} | {node.name for node in self._delays}
        kept_state = {name: x for name, x in outputs.state.items() if name not in replaced}
        return outputs.logits[self._scores], Notes(values, kept_state)

    def advance(self, notes: Notes, ids: Tensor, context: Context) -> Outputs:
        """Ends the step with the symbols `ids` [N]. The result has the new state."""
        outputs = Outputs(dict(notes.values), state=dict(notes.state))
        outputs.state[self._symbol] = ids
        outputs.values.setdefault(self._symbol, ids)
        forward = self._run(self._second_nodes, outputs, tf.size(ids), context)
        for node in self._delays:
            forward.shift(node, outputs)
        return outputs

    def sample_chain(
        self, state: State, num_symbols: int, lengths: Tensor, uniform: Tensor, controls: Controls
    ) -> Tensor | None:
        """Draws all symbols in one call of the native kernel, or returns None if it cannot.

        Args:
            state: Where each of B texts stands.
            num_symbols: Only ids below this are drawn.
            lengths: [B], how many symbols each text gets.
            uniform: [B, T], a number in [0, 1) for each draw.

        Returns:
            The int32 ids of all texts, one text after another.
        """
        built = self._forward.built

        def describe() -> tuple[list[Step], Draws] | None:
            steps = self._chain_steps()
            if steps is None:
                return None
            draws = Draws(
                last_ids=state[self._symbol],
                lengths=lengths,
                uniform=uniform,
                limits=controls.limit(num_symbols),
                factors=controls.factor(),
                top_p=controls.top_p,
                states=[state[name] for name in built.memories],
            )
            return steps, draws

        return built.ops.sample_chain(describe, num_symbols)

    def _chain_steps(self) -> list[Step] | None:
        """Describes the layers, if they lead in one line from an embedding to the logits."""
        nodes = self._nodes
        if len(nodes) < 2 or not nodes[0].is_embedding or nodes[-1].name != self._scores:
            return None
        previous = self._symbol
        for node in nodes:
            if node.sources != (previous,):
                return None
            previous = node.name
        steps = []
        for node in nodes:
            is_output = node is nodes[-1]
            step = self._forward.built.layers[node.name].native_step(is_output)
            if step is None or (is_output and step.cell):
                return None
            steps.append(step)
        return steps

    def verify(self, whole: Outputs, state: State, ids: Tensor, first: int = 0) -> None:
        """Refuses a layer whose steps from `state` differ from its pass over whole sequences.

        `ids` [B, T] are the symbols that follow step `first`, `first` + 1, ... of that pass.
        """
        for t in range(ids.shape[1]):
            half = self._first_half(state, self.context)
            outputs = self.advance(Notes(half.values, half.state), ids[:, t], self.context)
            as_chunk = {name: x[:, None] for name, x in outputs.values.items()}
            self.compare(whole, as_chunk, first + t)
            state = outputs.state

    def compare(self, whole: Outputs, values: dict[str, Tensor], first: int) -> None:
        """Refuses the layer whose `values` [B, T, ...], from step `first` on, differ earliest."""
        first_wrong_step = {}
        for node in self._nodes:
            actual = tf.cast(values[node.name], tf.float32).numpy()
            expected = whole.values[node.name][:, first : first + actual.shape[1]]
            expected = tf.cast(expected, tf.float32).numpy()
            agrees = self._forward.built.agree_up_to_rounding(actual, expected)
            if not agrees.all():
                wrong_steps = np.nonzero(~agrees)[1]
                first_wrong_step[node.path] = wrong_steps.min()
        if first_wrong_step:
            path = min(first_wrong_step, key=lambda path: first_wrong_step[path])
            problem = "gives other outputs step by step than on a whole sequence"
            raise ConfigError(path, f"{problem}. {_STEPWISE_FIX}")

    def _first_half(self, state: State, context: Context) -> Outputs:
        """Runs the layers that do not need this step's symbol, and returns all their outputs."""
        last_ids = state[self._symbol]
        values = {self._symbol: last_ids} if self._symbol_is_input else {}
        outputs = Outputs(values, state=dict(state))
        self._run(self._first_nodes, outputs, tf.size(last_ids), context)
        return outputs

    def _run(self, nodes: Sequence[Node], outputs: Outputs, rows: Tensor, context: Context) -> Pass:
        """Runs one step of these layers into `outputs`, and returns the pass that did so."""
        shared = Outputs(context.values, prepared=context.prepared)
        forward = dataclasses.replace(self._forward, whole=shared, masks=context.masks)
        for name in self._constants:
            outputs.values[name] = repeat_rows(context.values[name], rows)
        for node in nodes:
            try:
                forward.step(node, outputs, 0, None)
            except UserError:
                raise
            except (ValueError, TypeError, IndexError, tf.errors.InvalidArgumentError) as error:
                problem = f"fails on a single step ({type(error).__name__}). {_STEPWISE_FIX}"
                raise ConfigError(node.path, problem) from error
        return forward


def _sources_of(nodes: Sequence[Node]) -> set[str]:
    return {source for node in nodes for source in node.sources}
