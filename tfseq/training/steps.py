"""The traced passes over one global batch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.data.dataset import Dataset
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training, numerics_errors
from tfseq.process import keep_freed_memory
from tfseq.rows import copies_of
from tfseq.seeds import derive_seed
from tfseq.sources.base import Source
from tfseq.structs import Batch, State, Tensor
from tfseq.tasks.base import Metrics, Scorer, Task
from tfseq.tracing import traced
from tfseq.training.distribute import byte_size, run_on_shares

Sums = dict[str, Any]

_NEVER = 1 << 30


def add_sums(total: Sums, more: Mapping[str, Any]) -> Sums:
    """Returns the entry-wise sum, without changing `total`."""
    return {**total, **{name: total.get(name, 0) + value for name, value in more.items()}}


class Steps:
    """Two functions, each traced once for all batch shapes. State goes in and comes out whole.

    Attributes:
        backward: (batch, state, number of the batch, `loss_scales`) -> (gradients, loss, sums,
            clip counts by layer), state. Gradients are summed over the replicas.
        forward: (batch, state) -> sums, (state, details).
    """

    def __init__(self, task: Task, strategy: tf.distribute.Strategy, settings: Settings) -> None:
        self._task, self._strategy, self._settings = task, strategy, settings
        self._seed = derive_seed(settings.random_seed, "dropout")
        batch = batch_spec(task.source)
        state = {name: tf.TensorSpec([None, size]) for name, size in task.state_sizes().items()}
        scales = dict.fromkeys(task.targets, tf.TensorSpec([]))
        number = tf.TensorSpec([], tf.int64)
        self.backward = traced(self._backward, batch, state, number, scales)
        self.forward = traced(self._score, batch, state)
        self._search = traced(self._nonfinite_steps, batch, state, number)

    def evaluate(self, dataset: Dataset) -> tuple[Metrics, Scorer]:
        """Scores a whole data set, from a state of its own."""
        scorer = self._task.scorer(dataset)
        state, total = self._task.initial_state(dataset.rows), Sums()
        for batch in feed(dataset, self._task.source):
            with numerics_errors("evaluation"):
                sums, (state, details) = self.forward(batch, state)
            scorer.add(batch, {name: value.numpy() for name, value in details.items()})
            total = add_sums(total, {name: value.numpy() for name, value in sums.items()})
        return self._task.summarize(total) | scorer.metrics(), scorer

    def loss_scales(self, batches: Sequence[Batch]) -> dict[str, np.float32]:
        """Returns the factor on each summed loss, for an update made of `batches`.

        A mean is taken before the backward pass, so that clamps in it see the true errors.
        """
        scales = {}
        for node in self._task.network.nodes:
            if key := self._task.targets.get(node.name):
                lengths = np.concatenate([batch.lengths[key] for batch in batches])
                counts = {"sum": 1, "token": lengths.sum(), "sequence": np.count_nonzero(lengths)}
                options = node.loss_opts
                mean = "token" if options.use_normalized_loss else self._settings.loss_reduction
                scale = node.common.loss_scale * options.scale / max(1, counts[mean])
                scales[node.name] = np.float32(scale)
        return scales

    def first_nonfinite(self, batch: Batch, state: State, number: int) -> str | None:
        """Repeats a training pass, and returns the first layer whose output is not finite."""
        steps = {k: np.min(v) for k, v in self._search(batch, state, np.int64(number)).items()}
        for group in self._task.network.plan:
            if found := [node.name for node in group if steps.get(node.name, _NEVER) < _NEVER]:
                return min(found, key=steps.__getitem__)
        return None

    def _nonfinite_steps(self, batch: Batch, state: State, number: Tensor) -> Any:
        network = self._task.network

        def replica(share: tuple[Batch, State], first_row: Tensor) -> Any:
            training = Training(Noise(self._seed, number, first_row), {})
            caller, found = network.caller(*share, training, keep_all=True), {}
            for name, y in (caller.whole.values | caller.whole.logits).items():
                if y.dtype.is_floating:
                    time, bad = network.specs[name].time, ~tf.reduce_all(tf.math.is_finite(y), -1)
                    real = (
                        caller.masks[time] if time else (share[0].lengths["classes"] > 0)[:, None]
                    )
                    bad = real & (bad if time else bad[:, None])
                    found[name] = tf.reduce_min(
                        tf.where(bad, tf.range(tf.shape(bad)[1]), _NEVER), 1
                    )
            return {}, found

        return run_on_shares(self._strategy, replica, (batch, state))[1]

    def _backward(self, batch: Batch, state: State, number: Tensor, scales: Sums) -> Any:
        network = self._task.network
        weights = {name: w.value for name, w in network.parameters().items() if w.trainable}
        if self._strategy.num_replicas_in_sync == 1:  # The network may be mirrored all the same.
            weights = {name: copies_of(weight)[0] for name, weight in weights.items()}

        def replica(share: tuple[Batch, State], first_row: Tensor) -> Any:
            tallies = {node.name: tf.zeros([2]) for node in network.nodes}
            with tf.GradientTape() as tape:
                tape.watch(tallies)
                result = self._task.forward(
                    *share, Training(Noise(self._seed, number, first_row), tallies)
                )
                loss = sum(scales[name] * loss for name, loss in result.losses.items())
            gradients, clipped = (
                {name: g for name, g in found.items() if g is not None}
                for found in tape.gradient(loss, (weights, tallies))
            )
            sent = byte_size(gradients) * tf.cast(first_row > 0, tf.int64)
            return (gradients, loss, {**result.sums, "exchanged": sent}, clipped), result.state

        totals, state = run_on_shares(self._strategy, replica, (batch, state))
        # A row that went non-finite starts afresh, or it would spoil every later batch.
        return totals, {
            name: tf.where(tf.reduce_all(tf.math.is_finite(s), 1, keepdims=True), s, 0.0)
            for name, s in state.items()
        }

    def _score(self, batch: Batch, state: State) -> Any:
        def replica(share: tuple[Batch, State], first_row: Tensor) -> Any:
            result = self._task.forward(*share)
            return result.sums, (result.state, result.details)

        return run_on_shares(self._strategy, replica, (batch, state))


def batch_spec(source: Source) -> Batch:
    """Returns the TensorSpecs of a source's batches, with every size left open."""
    ranks = {
        key: 1 + bool(time) + (key in source.spelled_keys) for key, time in source.time_axes.items()
    }
    return Batch(
        values={key: tf.TensorSpec([None] * rank, tf.int32) for key, rank in ranks.items()},
        lengths=dict.fromkeys(ranks, tf.TensorSpec([None], tf.int32)),
        reset=tf.TensorSpec([None, None], tf.bool),
    )


def feed(batches: Iterable[Batch], source: Source) -> Iterator[Batch]:
    """Yields `batches` as tensors, through tf.data with prefetch."""

    def generate() -> Iterator[Batch]:
        keep_freed_memory()  # TensorFlow has just undone this, as it does for every generator.
        yield from batches

    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    options.autotune.enabled = False
    data = tf.data.Dataset.from_generator(generate, output_signature=batch_spec(source))
    return iter(data.prefetch(4).with_options(options))
