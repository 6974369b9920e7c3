"""The setting `head_start`: fits the new layers on frozen vectors, before the first update."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.core.errors import ConfigError
from tfseq.core.graphs import traced
from tfseq.core.structs import Batch, Tensor
from tfseq.data.buckets import Buckets
from tfseq.data.dataset import Dataset
from tfseq.network.graph import main_loss
from tfseq.network.model import Network
from tfseq.network.node import DEFAULT_TARGET, Node
from tfseq.network.order import reachable
from tfseq.runs.checkpoint import assign
from tfseq.tasks.linear_probes import Windows, fit_relevance, fit_softmax
from tfseq.training.feed import batch_spec, feed

# Of larger data, the fits see a random sample.
_MAX_TEXTS = 8192
_MAX_STEPS = 1 << 20
_MAX_RELEVANCE_TEXTS = 512  # That fit takes time in the cube of their number.
_MIN_LONG_TEXTS = 12  # Fewer texts of several windows do not show which windows count.


class _Sample(NamedTuple):
    """What the network gives for N training texts."""

    numbers: np.ndarray  # Their places [N] in the data.
    targets: np.ndarray
    weights: np.ndarray  # The factor [N] of each text's loss.
    head_inputs: np.ndarray  # [N, F]
    windows: Windows | None


def _is_affine(network: Network, node: Node) -> bool:
    """Says whether a layer's logits are x W + b, for one vector x [F] of each text and W [F, C]."""
    layer = network.layers[node.name]
    has_weights = hasattr(layer, "W") and hasattr(layer, "b")
    is_transposed = getattr(layer, "use_transposed_weights", False)
    reads_vector = not node.reads_ids and network.time_axis(node) is None
    return has_weights and reads_vector and not is_transposed


class HeadStart:
    """Fits a `window_pool` that has learned nothing yet, and then a new softmax over classes.

    Args:
        network: It has its starting weights whenever `apply` is called.
        data: All the training data.
        is_head_new: Whether the main layer's weights are random.
    """

    def __init__(self, network: Network, data: Dataset, is_head_new: bool) -> None:
        if not isinstance(data, Buckets):
            raise ConfigError("head_start", "needs data with a text per example; remove it")
        self._network = network
        self._data = data
        self._head = network.objective.main
        self._fits_head = is_head_new and network.data[DEFAULT_TARGET].is_ids
        if self._fits_head and not _is_affine(network, main_loss(network.nodes)):
            problem = f"needs {self._head!r} to be a plain `softmax` with a bias"
            raise ConfigError("head_start", f"{problem}; change that, or set this to False")
        self._pool = None
        by_name = {node.name: node for node in network.nodes}
        before_head = reachable([self._head], by_name, Node.needs)
        for node in network.nodes:
            if node.name not in before_head:
                continue
            relevance = getattr(network.layers[node.name], "relevance", None)
            if relevance is not None and relevance.trainable and not relevance.numpy().any():
                self._pool = node
        self._run = traced(self._outputs, batch_spec(network))

    def apply(self, part: Buckets) -> None:
        """Sets the new layers' weights, from the examples that `part` of the data has."""
        has_long_texts = self._pool is not None and self._has_long_texts()
        if not has_long_texts and not self._fits_head:
            return
        sample = self._first_sample
        is_used = np.isin(sample.numbers, part.numbers())
        if has_long_texts and self._fit_pool(sample, is_used):
            if not self._fits_head:
                return
            sample = self._sample()  # The head now reads other vectors.
        if self._fits_head:
            layer = self._network.layers[self._head]
            examples = (sample.head_inputs, sample.targets, sample.weights)
            vectors, classes, weights = (values[is_used] for values in examples)
            matrix, bias = fit_softmax(vectors, classes, weights, layer.W.shape[1])
            assign({"W": layer.W, "b": layer.b}, {"W": matrix, "b": bias}, "head_start")

    def _has_long_texts(self) -> bool:
        """Says whether enough of the sampled texts have several windows."""
        num_long = 0
        for _, batch in self._sampled_batches():
            offsets = batch.values["offsets"]
            num_long += int(np.sum(offsets.max(axis=1) + 1 < batch.lengths["offsets"]))
        return num_long >= _MIN_LONG_TEXTS

    def _fit_pool(self, sample: _Sample, is_used: np.ndarray) -> bool:
        """Returns whether the pool's weights have changed."""
        if self._pool is None or sample.windows is None:
            return False
        # The texts of several windows come first, if there is no room for all.
        is_short = np.bincount(sample.windows.texts) == 1
        order = np.argsort(is_short, kind="stable")
        is_taken = np.zeros_like(is_used)
        is_taken[order[is_used[order]][:_MAX_RELEVANCE_TEXTS]] = True
        targets = sample.targets[is_taken]
        if self._network.data[DEFAULT_TARGET].is_ids:
            targets = targets[:, None] == np.unique(targets)
        targets = targets.reshape(len(targets), -1).astype(np.float32)
        relevance = fit_relevance(sample.windows.of_texts(is_taken), targets)
        variable = self._network.layers[self._pool.name].relevance
        assign({"relevance": variable}, {"relevance": relevance}, "head_start")
        return bool(relevance.any())

    @functools.cached_property
    def _first_sample(self) -> _Sample:
        """The sample under the starting weights, which all folds of a cross-validation share."""
        return self._sample()

    def _sample(self) -> _Sample:
        sampled = list(self._sampled_batches())
        batches = [batch for _, batch in sampled]
        outputs = [self._run(batch) for batch in feed(batches, self._network)]

        def joined(name: str) -> np.ndarray:
            return np.concatenate([output[name].numpy() for output in outputs])

        numbers = np.concatenate([numbers for numbers, _ in sampled])
        targets = np.concatenate([batch.values[DEFAULT_TARGET] for batch in batches])
        weights = np.ones(len(numbers), np.float32)
        key = self._network.data[DEFAULT_TARGET].weights
        if key:
            weights = np.concatenate([batch.values[key] for batch in batches])
        windows = None
        if self._pool:
            texts = np.repeat(np.arange(len(numbers)), joined("counts"))
            windows = Windows(joined("vectors"), joined("features"), joined("lengths"), texts)
        return _Sample(numbers, targets, weights, joined("head_inputs"), windows)

    def _sampled_batches(self) -> Iterator[tuple[np.ndarray, Batch]]:
        """Yields the first batches of an epoch, which is shuffled, with their examples' numbers."""
        num_texts = 0
        num_steps = 0
        for index, batch in enumerate(self._data):
            yield self._data.chosen(0, index), batch
            num_texts += len(batch.lengths["data"])
            num_steps += batch.lengths["data"].sum()
            if num_texts >= _MAX_TEXTS or num_steps >= _MAX_STEPS:
                return

    def _outputs(self, batch: Batch) -> dict[str, Tensor]:
        """Returns what the head reads, and the pool's windows without those that are not there."""
        forward = self._network.run(batch, {})
        outputs = {"head_inputs": tf.cast(forward.whole.inputs[self._head], tf.float32)}
        if self._pool is None:
            return outputs
        layer = self._network.layers[self._pool.name]
        inputs = tf.concat([forward.whole.values[name] for name in self._pool.sources], axis=2)
        mask = forward.masks[str(self._network.time_axis(self._pool))]
        vectors, lengths = layer.windows(inputs, batch.values["offsets"], mask)
        is_there = lengths > 0
        outputs["counts"] = tf.math.count_nonzero(is_there, axis=1)
        outputs["vectors"] = tf.boolean_mask(vectors, is_there)
        outputs["features"] = tf.boolean_mask(layer.features(vectors, lengths), is_there)
        outputs["lengths"] = tf.boolean_mask(lengths, is_there)
        return outputs
