"""The traced passes over one global batch."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.graphs import traced
from tfseq.core.process import keep_freed_memory
from tfseq.core.rows import copies_of
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Batch, Metrics, State, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.layers.noise import Noise
from tfseq.network.calls import Training
from tfseq.network.model import Network
from tfseq.network.numerics import numerics_errors
from tfseq.network.penalties import output_penalty
from tfseq.network.state import choose
from tfseq.tasks.base import Details, Scorer, Task
from tfseq.training.distribute import byte_size, run_on_shares

_NEVER = 1 << 30


def add_sums(total: Sums, more: Mapping[str, Any]) -> Sums:
    """Returns the entry-wise sum, without changing `total`."""
    return {**total, **{name: total.get(name, 0) + value for name, value in more.items()}}


class Steps:
    """Two functions, each traced once for all batch shapes. State goes in and comes out whole.

    Attributes:
        backward: (batch, state, number of the batch, loss scales) -> (gradients, loss, sums,
            clip counts by layer), state. Gradients are summed over the replicas.
        forward: (batch, state) -> sums, (state, details).
    """

    def __init__(self, task: Task, strategy: tf.distribute.Strategy, settings: Settings) -> None:
        self._task, self._network, self._strategy = task, task.network, strategy
        self._seed = derive_seed(settings.random_seed, "dropout")
        batch, state = batch_spec(task.network), task.network.carried
        scales = dict.fromkeys(task.network.objective.terms, tf.TensorSpec([]))
        number = tf.TensorSpec([], tf.int64)
        self.backward = traced(self._backward, batch, state, number, scales)
        self.forward = traced(self._score, batch, state)
        self._search = traced(self._nonfinite_steps, batch, state, number)

    def evaluate(self, dataset: Dataset) -> tuple[Metrics, Scorer]:
        """Scores a whole data set, from a state of its own."""
        scorer, total = self._task.scorer(dataset), Sums()
        for batch, sums, details in self._passes(dataset):
            scorer.add(batch, details)
            total = add_sums(total, sums)
        return self._task.summarize(total) | scorer.metrics(), scorer

    def details(self, dataset: Dataset) -> Iterator[tuple[Batch, Details]]:
        """Yields each batch with the task's details. Nothing runs until one is asked for."""
        return ((batch, details) for batch, _, details in self._passes(dataset))

    def _passes(self, dataset: Dataset) -> Iterator[tuple[Batch, Sums, Details]]:
        state = self._network.zero_state(dataset.rows or 0)
        for batch in feed(dataset, self._network):
            if dataset.rows is None:
                state = self._network.zero_state(len(tf.nest.flatten(batch.lengths)[0]))
            with numerics_errors("evaluation"):
                sums, (state, details) = self.forward(batch, state)
            sums, details = ({k: x.numpy() for k, x in own.items()} for own in (sums, details))
            yield batch, sums, details

    def first_nonfinite(self, batch: Batch, state: State, number: int) -> str | None:
        """Repeats a training pass, and returns the first layer whose output is not finite."""
        steps = {k: np.min(v) for k, v in self._search(batch, state, np.int64(number)).items()}
        for group in self._network.plan:
            if found := [node.name for node in group if steps.get(node.name, _NEVER) < _NEVER]:
                return min(found, key=steps.__getitem__)
        return None

    def _nonfinite_steps(self, batch: Batch, state: State, number: Tensor) -> Any:
        network = self._network

        def replica(share: tuple[Batch, State], first_row: Tensor) -> Any:
            training = Training(Noise(self._seed, number, first_row), {})
            done, found = network.run(*share, training, keep_all=True), {}
            filled = _filled(share[0])[:, None]
            for name, y in (done.whole.values | done.whole.logits).items():
                if y.dtype.is_floating and not name.startswith("data:"):
                    time, bad = network.fields[name].time, ~tf.reduce_all(tf.math.is_finite(y), -1)
                    bad = done.masks[time] & bad if time else filled & bad[:, None]
                    steps = tf.range(tf.shape(bad)[1])
                    found[name] = tf.reduce_min(tf.where(bad, steps, _NEVER), 1)
            return {}, found

        return run_on_shares(self._strategy, replica, (batch, state))[1]

    def _backward(self, batch: Batch, state: State, number: Tensor, scales: Sums) -> Any:
        network = self._network
        weights = {name: w.value for name, w in network.parameters().items() if w.trainable}
        if self._strategy.num_replicas_in_sync == 1:  # The network may be mirrored all the same.
            weights = {name: copies_of(weight)[0] for name, weight in weights.items()}

        def replica(share: tuple[Batch, State], first_row: Tensor) -> Any:
            tallies = {node.name: tf.zeros([2]) for node in network.nodes}
            with tf.GradientTape() as tape:
                tape.watch(tallies)
                training = Training(Noise(self._seed, number, first_row, network.ops), tallies)
                done = network.run(*share, training)
                losses, sums = network.objective(network.heads(done), share[0], True)
                sums |= self._task.sums(share[0])
                losses[network.objective.main] += output_penalty(
                    done, share[0].reset, _filled(share[0])
                )
                loss = sum(scales[name] * loss for name, loss in losses.items())
            found = tape.gradient(loss, (weights, tallies))
            gradients, clipped = ({k: g for k, g in x.items() if g is not None} for x in found)
            sent = byte_size(gradients) * tf.cast(first_row > 0, tf.int64)
            after = {name: done.whole.state[name] for name in network.carried}
            return (gradients, loss, {**sums, "exchanged": sent}, clipped), after

        totals, state = run_on_shares(self._strategy, replica, (batch, state))
        for name, x in state.items():  # A row that went non-finite would spoil every later batch.
            if x.dtype.is_floating:
                finite = tf.reduce_all(tf.math.is_finite(x), range(1, x.shape.rank))
                state |= choose(finite, {name: x}, {name: tf.zeros_like(x)})
        return totals, state

    def _score(self, batch: Batch, state: State) -> Any:
        def replica(share: tuple[Batch, State], first_row: Tensor) -> Any:
            done = self._network.run(*share)
            _, sums = self._network.objective(self._network.heads(done), share[0], False)
            after = {name: done.whole.state[name] for name in self._network.carried}
            return sums | self._task.sums(share[0]), (after, self._task.details(share[0], done))

        return run_on_shares(self._strategy, replica, (batch, state))


def _filled(batch: Batch) -> Tensor:
    """Returns bool [B], false in the rows that are padding."""
    return tf.reduce_max(list(batch.lengths.values()), 0) > 0


def batch_spec(network: Network) -> Batch:
    """Returns the TensorSpecs of the batches, with rows and steps left open."""
    values = {key: tf.TensorSpec(x.batch_shape, x.dtype) for key, x in network.data.items()}
    lengths = dict.fromkeys(values, tf.TensorSpec([None], tf.int32))
    return Batch(values, lengths, dict.fromkeys(network.cuts, tf.TensorSpec([None, None], tf.bool)))


def feed(batches: Iterable[Batch], network: Network) -> Iterator[Batch]:
    """Yields `batches` as tensors, through tf.data with prefetch."""

    def generate() -> Iterator[Batch]:
        keep_freed_memory()  # TensorFlow has just undone this, as it does for every generator.
        yield from batches

    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    options.autotune.enabled = False
    data = tf.data.Dataset.from_generator(generate, output_signature=batch_spec(network))
    return iter(data.prefetch(4).with_options(options))
