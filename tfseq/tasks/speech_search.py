"""The two ways from a recogniser's features to hypotheses: CTC, and a decoder with attention.

Each first takes `evidence` from the network. That is the costly part, and does not depend on the
weight of a language model, so that many weights can be tried on the same evidence.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.structs import Batch, Tensor
from tfseq.network.calls import Outputs, Pass
from tfseq.network.ctc_search import Fusion, ctc_search
from tfseq.network.decoder import RULED_OUT, Decoder
from tfseq.network.graph import main_loss
from tfseq.network.model import Network
from tfseq.network.node import Node
from tfseq.network.search import Hypotheses
from tfseq.preprocess.log_mel import LogMel
from tfseq.serving.graphs import Graph, Tensors
from tfseq.serving.padding import NETWORK

Evidence = dict[str, Tensor]

_VECTOR = tf.TensorSpec([None], tf.int32)


class Beam(NamedTuple):
    """K hypotheses for each of B windows: `ids` [B, K, L], and `lengths` and `scores` [B, K]."""

    ids: Tensor
    lengths: Tensor
    scores: Tensor

    def best(self) -> "Beam":
        """Returns the beam with only the first hypothesis of each window."""
        return Beam(self.ids[:, :1], self.lengths[:, :1], self.scores[:, :1])


class Search:
    """What the two have in common.

    Attributes:
        beam_size, beam_setting: That of the config, and the key that sets it there.
        layers: Those that run before the search, or None for all.
        time: The axis of the network's steps.
        specs: Those of the `features` [B, frames, F], and of the number of `frames` [B].
    """

    beam_size: int
    beam_setting: str
    layers: set[str] | None = None
    time: str

    def __init__(self, network: Network, preprocessor: LogMel) -> None:
        self.network = network
        self.num_symbols = len(preprocessor.vocabularies["classes"])
        self.specs = {
            "features": tf.TensorSpec(network.data["data"].batch_shape),
            "frames": _VECTOR,
        }

    def forward(self, batch: Batch) -> Pass:
        return self.network.run(batch, {}, only=self.layers)

    def evidence(self, forward: Pass, batch: Batch, beam_size: int) -> Evidence:
        raise NotImplementedError

    def beam(self, evidence: Evidence, beam_size: int, fusion: Fusion | None) -> Beam:
        raise NotImplementedError

    def alignment(self, forward: Pass, evidence: Evidence, best: Beam) -> Tensor:
        """Returns the `alignment` of `SpeechAnswerer.search`. `best` has one hypothesis a row."""
        raise NotImplementedError

    def lite_graphs(self) -> dict[str, Graph]:
        """Returns what lite/tasks/speech.py calls."""
        raise NotImplementedError


class CtcSearch(Search):
    def __init__(self, network: Network, preprocessor: LogMel) -> None:
        super().__init__(network, preprocessor)
        loss: Any = network.objective.loss
        self.beam_size = loss.beam_width
        self.beam_setting = f"{main_loss(network.nodes).path}.loss_opts.beam_width"
        self.time = str(network.fields[network.objective.main].time)

    def evidence(self, forward: Pass, batch: Batch, beam_size: int) -> Evidence:
        logits = forward.whole.logits[self.network.objective.main]
        # The layer may have spare classes before its blank.
        logits = tf.concat([logits[..., : self.num_symbols], logits[..., -1:]], axis=-1)
        steps = self.network.steps_along(self.time, batch.lengths["data"])
        return {"log_probs": tf.nn.log_softmax(logits), "steps": steps}

    def beam(self, evidence: Evidence, beam_size: int, fusion: Fusion | None) -> Beam:
        found = ctc_search(evidence["log_probs"], evidence["steps"], beam_size, fusion)
        return Beam(found.ids, found.lengths, found.scores)

    def alignment(self, forward: Pass, evidence: Evidence, best: Beam) -> Tensor:
        return evidence["log_probs"]

    def lite_graphs(self) -> dict[str, Graph]:
        def listen(inputs: Tensors) -> Tensors:
            batch = _batch_of(inputs)
            return self.evidence(self.forward(batch), batch, self.beam_size)

        return {NETWORK: Graph(listen, self.specs)}


class DecoderSearch(Search):
    """Its hypotheses are searched with their prefix, which the `Beam` then leaves out."""

    def __init__(self, network: Network, preprocessor: LogMel) -> None:
        super().__init__(network, preprocessor)
        self.decoder = Decoder(network.nodes)
        self.rules = preprocessor.target_rules
        self.beam_size = network.layers[self.decoder.choice.name].beam_size
        self.beam_setting = f"{self.decoder.choice.path}.beam_size"
        self.layers = self.decoder.encoder
        self.attending = [x for x in network.nodes if x.scope and "base" in x.linked("output")]
        self.base = self.attending[-1].links["base"]
        self.time = str(network.fields[self.base].time)

    def evidence(self, forward: Pass, batch: Batch, beam_size: int) -> Evidence:
        frames = batch.lengths["data"]
        limits = self.decoder.limits(frames) + len(self.rules.prefix)
        if self.rules.max_length:  # A position must be left for the end.
            limits = tf.minimum(limits, self.rules.max_length - 1)
        limits = tf.where(frames > 0, limits, 0)
        allowed = self.rules.allowed(self.network.fields[self.network.objective.main].width)
        found: Hypotheses = self.decoder.search(forward, limits, beam_size, allowed)
        # While there are fewer hypotheses than places, the rest have a symbol that is ruled out.
        scores = tf.where(found.log_probs > RULED_OUT / 2, found.scores, -np.inf)
        return {"ids": found.ids, "lengths": found.lengths, "scores": scores}

    def beam(self, evidence: Evidence, beam_size: int, fusion: Fusion | None) -> Beam:
        size = len(self.rules.prefix)
        lengths = tf.maximum(evidence["lengths"] - size, 0)
        return Beam(evidence["ids"][..., size:], lengths, evidence["scores"])

    def alignment(self, forward: Pass, evidence: Evidence, best: Beam) -> Tensor:
        size = len(self.rules.prefix)
        ids = tf.concat([evidence["ids"][:, 0, :size], best.ids[:, 0]], axis=1)
        return self.attention(forward, ids, size + best.lengths[:, 0])

    def attention(self, forward: Pass, ids: Tensor, lengths: Tensor) -> Tensor:
        """Reads hypotheses [B, L] with their prefix, and returns the `alignment` of their text.

        That is the mean attention of the upper half of the layers.
        """
        # The step after the last symbol predicts the end.
        ids = tf.pad(ids, [[0, 0], [0, 1]])[:, : tf.reduce_max(lengths) + 1]
        attention = self.decoder.attention(forward, ids, lengths + 1)
        upper_half = self.attending[len(self.attending) // 2 :]
        weights = tf.add_n([attention[node.name] for node in upper_half]) / len(upper_half)
        return tf.cast(weights[:, len(self.rules.prefix) :], tf.float32)

    def lite_graphs(self) -> dict[str, Graph]:
        """The attention has a graph of its own, since a language model may choose the best."""

        def search(inputs: Tensors) -> Tensors:
            batch = _batch_of(inputs)
            forward = self.forward(batch)
            return self.evidence(forward, batch, inputs["beam_size"][0]) | {
                "encoded": forward.whole.values[self.base],
                "steps": self.network.steps_along(self.time, inputs["frames"]),
            }

        def attention(inputs: Tensors) -> Tensors:
            mask = tf.sequence_mask(inputs["steps"], tf.shape(inputs["encoded"])[1])
            forward = Pass(self.network, Outputs({self.base: inputs["encoded"]}), {self.time: mask})
            return {"weights": self.attention(forward, inputs["ids"], inputs["lengths"])}

        read = {
            "encoded": tf.TensorSpec(self.network.fields[self.base].batch_shape),
            "steps": _VECTOR,
            "ids": tf.TensorSpec([None, None], tf.int32),
            "lengths": _VECTOR,
        }
        return {
            "search": Graph(search, self.specs | {"beam_size": _VECTOR}),
            "attention": Graph(attention, read, self.rules.max_length),
        }


def _batch_of(inputs: Tensors) -> Batch:
    return Batch({"data": inputs["features"]}, {"data": inputs["frames"]})


def has_decoder(nodes: Iterable[Node]) -> bool:
    return any(node.cls.search_role == "choice" for node in nodes)
