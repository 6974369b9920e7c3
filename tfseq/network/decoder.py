"""Searches with a sub-network that has a `choice`, through the same steps that training runs."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.layers.choice import Choice, Decide
from tfseq.layers.previous import Previous
from tfseq.layers.rec import Rec
from tfseq.network.calls import Caller, Outputs
from tfseq.network.graph import reachable, search_order
from tfseq.network.node import Node
from tfseq.search import Hypotheses, beam_search
from tfseq.structs import Tensor

MAX_STEPS = 10_000


class Decoder:
    """The parts of a network that a search needs.

    Attributes:
        choice, end: The nodes.
        encoder: The names of the layers that run once, before the search.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        choices = [node for node in nodes if issubclass(node.cls, Choice)]
        if len(choices) != 1 or not (scope := choices[0].scope):
            problem = f"has {len(choices)} `choice` layers; a translator needs one, in a `rec` unit"
            raise ConfigError("network", problem)
        self.choice, self._scope, self._end = choices[0], scope, f"{scope.name}/end"
        by_name, target = {node.name: node for node in nodes}, self.choice.sources[0]
        if scope.anchor != target:
            raise ConfigError(f"network.{scope.name}.from", "must be [], to run along the target")
        if self._end not in by_name:
            fix = "{'class': 'compare', 'from': 'output', 'value': 0}"
            raise ConfigError(f"network.{scope.name}.unit.end", f"is missing; set it to {fix}")
        self.end = by_name[self._end]
        starts = [self.choice.name, self.choice.links["scores"], self._end]
        reached = reachable(starts, by_name, Node.needs)
        needed = [node for node in nodes if node.name in reached]
        steps = search_order(
            node for node in needed if node.scope and node.scope.name == scope.name
        )
        self.encoder = {node.name for node in needed} - {node.name for node in steps}
        for node in needed:
            if node is not self.choice and target in (
                node.needs() if node not in steps else node.sources
            ):
                problem = f"reads {target}, which a search does not have; read the `choice` layer"
                raise ConfigError(f"{node.path}.from", problem)
        chosen = {self.choice.name}
        for node in steps:
            if node.cls is not Previous and chosen & set(node.sources):
                chosen.add(node.name)
        self._before = [node for node in steps if node.name not in chosen]
        self._after = [node for node in steps if node.name in chosen and node is not self.choice]
        self._decide = next((node for node in nodes if issubclass(node.cls, Decide)), None)

    def limits(self, lengths: Tensor) -> Tensor:
        """Returns the most symbols that each source of these lengths [B] may give."""
        factor, constant = self._scope.length_rule
        limits = tf.cast(lengths, tf.float32) * factor + constant
        return tf.cast(tf.minimum(limits, MAX_STEPS), tf.int32)

    def search(self, caller: Caller, limits: Tensor, beam_size: int | None = None) -> Hypotheses:
        """`caller` has run the encoder."""
        layers, steps = caller.blueprint.layers, self._before + self._after
        shifts = [node for node in steps if node.cls is Previous]
        later = {source for node in self._after + shifts for source in node.sources} | {self._end}
        state = {
            node.name: caller.start_state(node, tf.size(limits))
            for node in steps
            if issubclass(node.cls, Rec | Previous)
        }
        constants = {x for node in steps for x in node.sources} & self.encoder
        memory = {node.links.get(option) for node in steps for option in ("base", "base_ctx")}
        context = {k: v for k, v in caller.whole.values.items() if k in constants | memory}
        size = beam_size or layers[self.choice.name].beam_size

        def run(nodes: list[Node], out: Outputs, context: Any) -> Caller:
            stepper = dataclasses.replace(caller, whole=Outputs(context[0]), masks=context[1])
            out.values.update({name: tf.repeat(context[0][name], size, 0) for name in constants})
            for node in nodes:
                stepper.step(node, out, 0, None)
            return stepper

        def predict(state: dict[str, Tensor], context: Any) -> tuple[Tensor, Any]:
            out = Outputs({}, state=dict(state))
            run(self._before, out, context)
            known = caller.blueprint.specs[self.choice.name].dim
            log_probs = tf.nn.log_softmax(out.logits[self.choice.links["scores"]])[:, :known]
            kept = {k: v for k, v in out.values.items() if k in later and k not in constants}
            stale = {node.name for node in shifts}
            return log_probs, (kept, {k: v for k, v in out.state.items() if k not in stale})

        def advance(notes: Any, ids: Tensor, context: Any) -> tuple[Any, Tensor]:
            out = Outputs({**notes[0], self.choice.name: ids}, state=dict(notes[1]))
            stepper = run(self._after, out, context)
            for node in shifts:
                stepper.shift(node, out)
            return out.state, out.values[self._end][:, 0] > 0.5

        masks = {"data": caller.masks["data"]}
        exponent = float(layers[self.choice.name].length_normalization)
        found = beam_search(predict, advance, state, (context, masks), limits, size, exponent)
        if self._decide and layers[self._decide.name].length_normalization:
            symbols = tf.clip_by_value(found.lengths + 1, 1, tf.maximum(limits, 1)[:, None])
            found = found._replace(scores=found.log_probs / tf.cast(symbols, tf.float32))
            order = tf.math.top_k(found.scores, size).indices
            found = Hypotheses(*(tf.gather(x, order, batch_dims=1) for x in found))
        return found
