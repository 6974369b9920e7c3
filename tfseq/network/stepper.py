"""Runs a network one symbol at a time. Sampling, beam search and exports all step through it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError, UserError
from tfseq.core.structs import Nest, State, Tensor
from tfseq.kernels.routines import Routines
from tfseq.network.calls import Outputs, Pass
from tfseq.network.graph import reachable, search_order
from tfseq.network.node import Node
from tfseq.network.search import Hypotheses, beam_search

MAX_STEPS = 10_000

_DECLARE = (
    "If it looks back along time, keep the past in a state (state_spec), and look no further "
    "than max_state_steps. If it looks ahead, set causal = False"
)


class Stepper:
    """A step has two halves: `predict` scores the next symbol, and `advance` takes one in.

    Args:
        caller: Has run the layers that come before the steps, if there are any.
        nodes: The layers that step, in order.
        scores: The one whose logits predict the symbol.
        symbol: The node that gives the symbol to the rest of the same step, or the data key
            that gives it to the next step. The state holds the last symbol under this name.

    Attributes:
        context: What all steps share.
    """

    def __init__(self, caller: Pass, nodes: Sequence[Node], scores: str, symbol: str) -> None:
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

        own, fields = {symbol, *(node.name for node in nodes)}, caller.built.fields
        self._constants = {x for node in self._before + self._after for x in node.sources} - own
        links = {name for node in nodes for name in node.linked("output").values()}
        axes = sorted(filter(None, {fields[name].time for name in links}))
        values = {name: caller.whole.values[name] for name in sorted(self._constants | links)}
        self.context = values, {axis: caller.masks[axis] for axis in axes}, caller.prepare(nodes)

    def start(self, last: Tensor, full: bool = False) -> State:
        """Returns the state at the start, after ids `last` [B]. With `full`, it keeps its size."""
        state, memories, rows = {self._symbol: last}, self._caller.built.memories, tf.size(last)
        for node in (node for node in self._nodes if node.name in memories):
            own = self._caller.start_state(node, rows)
            state |= memories[node.name].full(own) if full else own
        return state

    def predict(self, state: State, context: Nest) -> tuple[Tensor, Nest]:
        """Returns logits [N, V], and the notes that `advance` needs."""
        out = self._first_half(state, context)
        stale = {self._symbol, *(node.name for node in self._shifts)}
        values = {k: v for k, v in out.values.items() if k in self._later - self._constants}
        notes = values, {k: v for k, v in out.state.items() if k not in stale}
        return out.logits[self._scores], notes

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
        layers, found = self._caller.built.layers, {}
        tolerance = 1e-3 if all(x.compute_dtype == "float32" for x in layers.values()) else 5e-2
        for node in self._nodes:
            part = tf.cast(values[node.name], tf.float32).numpy()
            wanted = whole.values[node.name][:, first : first + part.shape[1]]
            wanted = tf.cast(wanted, tf.float32).numpy()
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

    def _run(self, nodes: Sequence[Node], out: Outputs, rows: Tensor, context: Any) -> Pass:
        shared = Outputs(context[0], prepared=context[2])
        caller = dataclasses.replace(self._caller, whole=shared, masks=context[1])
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


class Decoder:
    """The parts of a network that a search needs. `encoder` names those that run before it."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        choices = [node for node in nodes if node.cls.search_role == "choice"]
        if len(choices) != 1 or not (scope := choices[0].scope):
            problem = f"has {len(choices)} `choice` layers; a translator needs one, in a `rec` unit"
            raise ConfigError("network", problem)
        self.choice, self._scope, end = choices[0], scope, f"{scope.name}/end"
        by_name, target = {node.name: node for node in nodes}, self.choice.sources[0]
        if scope.anchor != target:
            raise ConfigError(f"network.{scope.name}.from", "must be [], to run along the target")
        if end not in by_name:
            fix = "{'class': 'compare', 'from': 'output', 'value': 0}"
            raise ConfigError(f"network.{scope.name}.unit.end", f"is missing; set it to {fix}")
        self.end = by_name[end]
        starts = [self.choice.name, self.choice.links["scores"], end]
        reached = reachable(starts, by_name, Node.needs)
        needed = [node for node in nodes if node.name in reached]
        self._steps = steps = search_order(node for node in needed if node.scope == scope)
        self.encoder = {node.name for node in needed} - {node.name for node in steps}
        for node in needed:
            reads = [*node.sources, *node.links.values()] if node in steps else node.needs()
            if node is not self.choice and target in reads:
                problem = f"reads {target}, which a search does not have; read the `choice` layer"
                raise ConfigError(f"{node.path}.from", problem)
        self._decide = next((node for node in nodes if node.cls.search_role == "decision"), None)

    def stepper(self, caller: Pass) -> Stepper:
        """`caller` has run the encoder."""
        return Stepper(caller, self._steps, self.choice.links["scores"], self.choice.name)

    def limits(self, lengths: Tensor) -> Tensor:
        """Returns the most symbols that each source of these lengths [B] may give."""
        factor, constant = self._scope.length_rule
        limits = tf.cast(lengths, tf.float32) * factor + constant
        return tf.cast(tf.minimum(limits, MAX_STEPS), tf.int32)

    def search(self, caller: Pass, limits: Tensor, beam_size: int | None = None) -> Hypotheses:
        """`caller` has run the encoder."""
        layers, stepper = caller.built.layers, self.stepper(caller)
        size = beam_size or layers[self.choice.name].beam_size
        known = caller.built.fields[self.choice.name].width
        backend = caller.built.backend
        if caller.built.fields[self.choice.links["scores"]].width != known:
            backend = None

        def predict(state: State, context: Nest) -> tuple[Tensor, Nest]:
            logits, notes = stepper.predict(state, context)
            return logits if backend else tf.nn.log_softmax(logits)[:, :known], notes

        def likeliest(logits: Tensor, count: int) -> Any:
            return backend.routine(Routines.likeliest, [tf.float32, tf.int32], logits, count)

        def advance(notes: Nest, ids: Tensor, context: Nest) -> tuple[State, Tensor]:
            out = stepper.advance(notes, ids, context)
            return out.state, out.values[self.end.name][:, 0] > 0.5

        state, context = stepper.start(tf.zeros_like(limits)), stepper.context
        exponent = float(layers[self.choice.name].length_normalization)
        limits = tf.minimum(limits, caller.built.most_steps(self._steps, MAX_STEPS))
        best = likeliest if backend else None
        with caller.built.tables_read():
            found = beam_search(predict, advance, state, context, limits, size, exponent, best)
        if self._decide and layers[self._decide.name].length_normalization:
            symbols = tf.clip_by_value(found.lengths + 1, 1, tf.maximum(limits, 1)[:, None])
            found = found._replace(scores=found.log_probs / tf.cast(symbols, tf.float32))
            order = tf.math.top_k(found.scores, size).indices
            found = Hypotheses(*(tf.gather(x, order, batch_dims=1) for x in found))
        return found
