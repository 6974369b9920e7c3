"""Shows in TensorBoard what goes on inside the network: weights, gradients, updates and gates."""

import collections
import math
from collections.abc import Mapping

import numpy as np
import tensorflow as tf

from tfseq.core.graphs import traced
from tfseq.core.structs import Metrics
from tfseq.layers.cell import Cell
from tfseq.network.gates import gate_means
from tfseq.network.model import Network
from tfseq.runs.summaries import GATES, GRADIENTS, UPDATE_RATIO, WEIGHTS, Summaries
from tfseq.training.callbacks import Callback, RunView
from tfseq.training.feed import batch_spec
from tfseq.training.trainer import Trainer
from tfseq.training.update import Gradients
from tfseq.training.weight_samples import WeightSample, WeightSampler, gradient_sample

_MAX_CHARTED_WEIGHTS = 32


class Inspector(Callback):
    """At each evaluation, describes the weights and gates, and the update that came before it.

    It only reads, and exchanges nothing with other workers. So only the chief has one.
    """

    def __init__(self, trainer: Trainer, summaries: Summaries) -> None:
        self._trainer = trainer
        self._summaries = summaries
        network = trainer.task.network
        self._sampler = WeightSampler(network)
        self._charted = charted_weights(self._sampler.variables)
        self._gated_layers = gated_layers(network)
        if self._gated_layers:  # On one fixed batch, the gates change only with the weights.
            self._batch = trainer.first_batch()
            self._gate_means = traced(
                lambda batch: gate_means(network, batch, self._gated_layers), batch_spec(network)
            )
        # These describe the update that is being watched, by the weights' names.
        self._gradients: dict[str, np.ndarray] = {}
        self._before: dict[str, tuple[WeightSample, np.ndarray]] = {}

    def watch_next_update(self) -> None:
        """Is called before an update that an evaluation will follow."""
        self._trainer.before_applying = self._note_gradients_and_weights

    def after_update(self, run: RunView, metrics: Metrics) -> None:
        # This cannot wait for the evaluation, during which the network holds averaged weights.
        was_applied = bool(metrics)
        if self._before and was_applied:
            self._summaries.histograms(GRADIENTS, run.step, self._gradients)
            self._summaries.curves(UPDATE_RATIO, run.step, self._update_ratios())
        self._trainer.before_applying = None
        self._gradients = {}
        self._before = {}

    def after_evaluation(self, run: RunView, metrics: dict[str, Metrics]) -> None:
        weights = {name: self._sampler.sample(name).read() for name in self._charted}
        self._summaries.histograms(WEIGHTS, run.step, weights)
        if self._gated_layers:
            self._summaries.curves(GATES, run.step, self._gates())

    def _note_gradients_and_weights(self, gradients: Gradients) -> None:
        for name in self._sampler.variables:
            sample = self._sampler.sample(name, gradients.get(name))
            self._before[name] = (sample, sample.read())
        for name in self._charted:
            if name in gradients:
                self._gradients[name] = gradient_sample(gradients[name])

    def _update_ratios(self) -> dict[str, float]:
        """Returns ||w_after - w_before|| / ||w_before|| over all the weights of each layer."""
        change_squares: dict[str, float] = collections.defaultdict(float)
        weight_squares: dict[str, float] = collections.defaultdict(float)
        for name, (sample, old_values) in self._before.items():
            layer = self._sampler.layers[name]
            change_squares[layer] += sample.squared_norm(sample.read() - old_values)
            weight_squares[layer] += sample.squared_norm(old_values)
        ratios = {}
        for layer, weight_square in weight_squares.items():
            if weight_square > 0:  # A layer may start from zeros.
                ratios[layer] = math.sqrt(change_squares[layer] / weight_square)
        return ratios

    def _gates(self) -> dict[str, float]:
        means = self._gate_means(self._batch)
        # A cell may also show values that are no gates, such as an LSTM's cell state.
        return {name: float(mean) for name, mean in means.items() if _is_gate(name)}


def charted_weights(weights: Mapping[str, tf.Variable]) -> list[str]:
    """Names the weights that get histograms: all of them, unless they are too many to look at.

    Then each part of the network is represented by its largest weight. The parts are the finest
    that are few enough, such as a Transformer's blocks, and at the coarsest they are the layers.
    """
    sizes = {name: math.prod(weight.shape) for name, weight in weights.items()}
    longest_path = max((len(name.split("/")) for name in weights), default=0)
    parts: dict[tuple[str, ...], list[str]] = {}
    for depth in range(longest_path, 0, -1):
        parts = collections.defaultdict(list)
        for name in weights:
            path = tuple(name.split("/"))
            parts[path[:depth]].append(name)
        if len(parts) <= _MAX_CHARTED_WEIGHTS:
            break
    return [max(names, key=lambda name: sizes[name]) for names in parts.values()]


def gated_layers(network: Network) -> list[str]:
    """Names the layers whose gates are charted: all, if the network carries state.

    Otherwise a cell must ask for it, since tracing the pass would slow down a short run, such as a
    tagger's.
    """
    names = []
    for node in network.nodes:
        cell = getattr(network.layers[node.name], "cell", None)
        cell_asks = isinstance(cell, Cell) and cell.always_charts_gates
        if (network.carried or cell_asks) and node.asks_for("show_gate"):
            names.append(node.name)
    return names


def _is_gate(name: str) -> bool:
    return "gate" in name.rpartition("/")[2]
