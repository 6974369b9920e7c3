"""Searches with a sub-network that has a `choice`, through the same steps that training runs."""

from collections.abc import Sequence

import tensorflow as tf

from tfseq.errors import ConfigError
from tfseq.network.calls import Caller
from tfseq.network.graph import reachable, search_order
from tfseq.network.node import Node
from tfseq.network.stepper import Stepper
from tfseq.search import Hypotheses, beam_search
from tfseq.structs import Nest, State, Tensor

MAX_STEPS = 10_000


class Decoder:
    """The parts of a network that a search needs.

    Attributes:
        choice, end: The nodes.
        encoder: The names of the layers that run once, before the search.
    """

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
        self._steps = steps = search_order(
            x for x in needed if x.scope and x.scope.name == scope.name
        )
        self.encoder = {node.name for node in needed} - {node.name for node in steps}
        for node in needed:
            reads = [*node.sources, *node.links.values()] if node in steps else node.needs()
            if node is not self.choice and target in reads:
                problem = f"reads {target}, which a search does not have; read the `choice` layer"
                raise ConfigError(f"{node.path}.from", problem)
        self._decide = next((node for node in nodes if node.cls.search_role == "decision"), None)

    def stepper(self, caller: Caller) -> Stepper:
        """`caller` has run the encoder."""
        return Stepper(caller, self._steps, self.choice.links["scores"], self.choice.name)

    def limits(self, lengths: Tensor) -> Tensor:
        """Returns the most symbols that each source of these lengths [B] may give."""
        factor, constant = self._scope.length_rule
        limits = tf.cast(lengths, tf.float32) * factor + constant
        return tf.cast(tf.minimum(limits, MAX_STEPS), tf.int32)

    def search(self, caller: Caller, limits: Tensor, beam_size: int | None = None) -> Hypotheses:
        """`caller` has run the encoder."""
        layers, stepper = caller.blueprint.layers, self.stepper(caller)
        size = beam_size or layers[self.choice.name].beam_size
        known = caller.blueprint.fields[self.choice.name].width

        def predict(state: State, context: Nest) -> tuple[Tensor, Nest]:
            log_probs, notes = stepper.predict(state, context)
            return log_probs[:, :known], notes

        def advance(notes: Nest, ids: Tensor, context: Nest) -> tuple[State, Tensor]:
            out = stepper.advance(notes, ids, context)
            return out.state, out.values[self.end.name][:, 0] > 0.5

        state, context = stepper.start(tf.zeros_like(limits)), stepper.context
        exponent = float(layers[self.choice.name].length_normalization)
        found = beam_search(predict, advance, state, context, limits, size, exponent)
        if self._decide and layers[self._decide.name].length_normalization:
            symbols = tf.clip_by_value(found.lengths + 1, 1, tf.maximum(limits, 1)[:, None])
            found = found._replace(scores=found.log_probs / tf.cast(symbols, tf.float32))
            order = tf.math.top_k(found.scores, size).indices
            found = Hypotheses(*(tf.gather(x, order, batch_dims=1) for x in found))
        return found
