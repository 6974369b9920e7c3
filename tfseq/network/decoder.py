"""Searches, samples and scores with a network that has an encoder and a decoder.

The decoder is the sub-network with the `choice` layer. This module finds its layers, checks that
they can run without the target, and connects their `Stepper` to `beam_search`.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence

import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.structs import Batch, Nest, Tensor
from tfseq.network import races
from tfseq.network.calls import Outputs, Pass
from tfseq.network.cycle import run_cycle
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.order import reachable, search_order
from tfseq.network.sampling import Controls
from tfseq.network.search import Best, Count, Hypotheses, beam_search
from tfseq.network.stepper import Stepper

MAX_STEPS = 10_000  # No search gives more symbols than this.
RULED_OUT = -1e30  # A logit that is never chosen, and keeps a softmax finite.

# Maps logits [N, V], the number [N] of the step, and values of each input, to what a search ranks.
Weigh = Callable[[Tensor, Tensor, Nest], Tensor]


class Decoder:
    """The parts of a network that a search needs.

    Attributes:
        choice: The layer that draws the symbols.
        end: The layer that tells whether a hypothesis has ended.
        length_rule: The factor on a source's length, and the constant, that limit its translation.
        encoder: The names of the layers that run once, before the search.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        choices = [node for node in nodes if node.cls.search_role == "choice"]
        if len(choices) != 1 or choices[0].scope is None:
            problem = f"has {len(choices)} `choice` layers; a translator needs one, in a `rec` unit"
            raise ConfigError("network", problem)
        self.choice = choices[0]
        self._scope = choices[0].scope
        self.length_rule = self._scope.length_rule
        unit_path = f"network.{self._scope.name}"
        if self._scope.anchor != self.choice.sources[0]:
            raise ConfigError(f"{unit_path}.from", "must be [], to run along the target")
        by_name = {node.name: node for node in nodes}
        end_name = f"{self._scope.name}/end"
        if end_name not in by_name:
            fix = "{'class': 'compare', 'from': 'output', 'value': 0}"
            raise ConfigError(f"{unit_path}.unit.end", f"is missing; set it to {fix}")
        self.end = by_name[end_name]
        starts = [self.choice.name, self.choice.links["scores"], end_name]
        reached = reachable(starts, by_name, Node.needs)
        needed = [node for node in nodes if node.name in reached]
        self._steps = search_order(node for node in needed if node.scope == self._scope)
        self.encoder = {node.name for node in needed} - {node.name for node in self._steps}
        for node in needed:
            self._check_target_is_unread(node)
        decisions = [node for node in nodes if node.cls.search_role == "decision"]
        self._decision = decisions[0] if decisions else None

    def _check_target_is_unread(self, node: Node) -> None:
        """Refuses a layer that reads the target. Only the `choice` may, as a search replaces it."""
        target = self.choice.sources[0]
        if node in self._steps:  # Its needs include the target that its unit runs along.
            reads = [*node.sources, *node.links.values()]
        else:
            reads = list(node.needs())
        if node is not self.choice and target in reads:
            problem = f"reads {target}, which a search does not have; read the `choice` layer"
            raise ConfigError(f"{node.path}.from", problem)

    def stepper(self, forward: Pass) -> Stepper:
        """Returns the stepper of the decoder's layers. `forward` has run the encoder."""
        return Stepper(forward, self._steps, self.choice.links["scores"], self.choice.name)

    def limits(self, lengths: Tensor) -> Tensor:
        """Returns the most symbols that each source of these lengths [B] may give."""
        factor, constant = self.length_rule
        limits = tf.fill(tf.shape(lengths), float(constant))
        if factor:  # LiteRT's converter loses the shape of a product with zero.
            limits += tf.cast(lengths, tf.float32) * factor
        return tf.cast(tf.minimum(limits, MAX_STEPS), tf.int32)

    def search(
        self, forward: Pass, limits: Tensor, beam_size: Count, allowed: Tensor | None = None
    ) -> Hypotheses:
        """Returns each input's hypotheses, the best first. `forward` has run the encoder.

        `allowed` [steps, V] says which symbols may stand at each step, and in its last row at all
        further ones. They share the whole probability, and others get about RULED_OUT.
        """
        built = forward.built
        ranking = built.ops.beam_ranking(
            num_logits=built.fields[self.choice.links["scores"]].width,
            num_symbols=built.fields[self.choice.name].width,
        )

        def weigh(logits: Tensor, step: Tensor, rows: Nest) -> Tensor:
            if allowed is not None:
                is_allowed = tf.gather(allowed, tf.minimum(step, len(allowed) - 1))
                logits = tf.where(is_allowed, logits, RULED_OUT)
            return ranking.scores(logits)

        return self._follow(forward, limits, beam_size, weigh, ranking.best)

    def sample(
        self, forward: Pass, limits: Tensor, size: int, controls: Controls, uniform: Tensor
    ) -> Hypotheses:
        """Draws one hypothesis for each input, with the numbers `uniform` [B, T, U] of races.py.

        It is a search with a beam of one, in which only the drawn symbol can follow. The scores are
        the model's own, whatever the `controls` are. Only ids below `size` are drawn.
        """

        def weigh(logits: Tensor, step: Tensor, rows: Nest) -> Tensor:
            row_controls, row_uniform = rows
            numbers = tf.gather(row_uniform, step, batch_dims=1)
            ids = races.draw(logits[:, :size], row_controls, numbers)
            is_drawn = tf.range(logits.shape[1]) == tf.expand_dims(ids, 1)
            return tf.where(is_drawn, tf.nn.log_softmax(logits), -math.inf)

        return self._follow(forward, limits, 1, weigh, best=None, rows=(controls, uniform))

    def log_probs(self, network: Network, batch: Batch) -> Tensor:
        """Returns the log-probability [B, T] of each symbol of the batch's own targets."""
        outputs = network.run(batch, {}).whole
        logits = outputs.logits[self.choice.links["scores"]]
        ids = outputs.values[self.choice.sources[0]]
        return tf.gather(tf.nn.log_softmax(logits), ids, batch_dims=2)

    def attention(self, forward: Pass, ids: Tensor, lengths: Tensor) -> dict[str, Tensor]:
        """Lets the decoder read `ids` [B, L], and returns its layers' attention [B, L, S].

        `forward` has run the encoder.
        """
        built = forward.built
        target = self.choice.sources[0]
        outputs = Outputs(forward.whole.values | {target: ids}, state=dict(forward.whole.state))
        mask = tf.sequence_mask(lengths, tf.shape(ids)[1])
        masks = forward.masks | {str(built.fields[target].time): mask}
        forward = dataclasses.replace(forward, whole=outputs, masks=masks, shown_queries=MAX_STEPS)
        for group in built.plan:
            if group[0] not in self._steps:
                continue
            if len(group) == 1:
                forward.sequence(group[0], {}, {})
            else:
                run_cycle(forward, group, None, {}, {})
        return outputs.attention

    def _follow(
        self,
        forward: Pass,
        limits: Tensor,
        beam_size: Count,
        weigh: Weigh,
        best: Best | None,
        rows: Nest = (),
    ) -> Hypotheses:
        """Runs `beam_search` on the decoder's steps. `rows` [B, ...] are passed on to `weigh`."""
        built = forward.built
        stepper = self.stepper(forward)

        def predict(state: Nest, context: Nest) -> tuple[Tensor, Nest]:
            layer_state, step = state
            shared, remaining_rows = context
            logits, notes = stepper.predict(layer_state, shared)
            return weigh(logits, step, remaining_rows), (notes, step)

        def advance(notes: Nest, ids: Tensor, context: Nest) -> tuple[Nest, Tensor]:
            layer_notes, step = notes
            shared, _ = context
            outputs = stepper.advance(layer_notes, ids, shared)
            has_ended = outputs.values[self.end.name][:, 0] > 0.5  # The layer gives 0 or 1.
            return (outputs.state, step + 1), has_ended

        zeros = tf.zeros_like(limits)
        state = (stepper.start(zeros), zeros)
        context = (stepper.context, rows)
        exponent = float(built.layers[self.choice.name].length_normalization)
        limits = tf.minimum(limits, built.most_steps(self._steps, MAX_STEPS))
        with built.tables_read():
            hypotheses = beam_search(
                predict, advance, state, context, limits, beam_size, exponent, best
            )
        if self._decision and built.layers[self._decision.name].length_normalization:
            return _ranked_per_symbol(hypotheses, limits, beam_size)
        return hypotheses


def _ranked_per_symbol(hypotheses: Hypotheses, limits: Tensor, beam_size: Count) -> Hypotheses:
    """Sorts each beam by log-probability per symbol.

    The end symbol counts as one, unless the hypothesis reached its limit without it.
    """
    num_symbols = tf.clip_by_value(hypotheses.lengths + 1, 1, tf.maximum(limits, 1)[:, None])
    hypotheses = hypotheses._replace(scores=hypotheses.log_probs / tf.cast(num_symbols, tf.float32))
    order = tf.math.top_k(hypotheses.scores, beam_size).indices
    return tf.nest.map_structure(lambda x: tf.gather(x, order, batch_dims=1), hypotheses)
