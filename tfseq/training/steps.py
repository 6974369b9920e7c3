"""The forward and the backward pass over one global batch, as TensorFlow graphs."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.flat_function import FlatFunction
from tfseq.core.rows import copies_of
from tfseq.core.seeds import derive_seed
from tfseq.core.structs import Batch, Metrics, State, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.layers.noise import Noise
from tfseq.network.calls import Pass, Training
from tfseq.network.numerics import numerics_errors
from tfseq.network.penalties import output_penalty
from tfseq.network.state import choose
from tfseq.tasks.base import Details, Scorer, Task
from tfseq.training.feed import batch_spec, feed
from tfseq.training.replicas import byte_size, run_on_shards

_NEVER = 1 << 30  # This stands for the time step of something that does not happen.


class BackwardTotals(NamedTuple):
    """What the backward pass adds up over rows, replicas and accumulated batches."""

    gradients: dict[str, Tensor]  # By the weight's name. That of a table is an IndexedSlices.
    loss: Tensor
    sums: Sums  # What the training metrics are formed from.
    clip_counts: dict[str, Tensor]  # By layer, the numbers of clipped errors and of all errors.


def add_sums(total: Sums, more: Mapping[str, Any]) -> Sums:
    """Returns the entry-wise sum, without changing `total`."""
    result = dict(total)
    for name, value in more.items():
        result[name] = result.get(name, 0) + value
    return result


class Steps:
    """Runs a task's network on global batches, with their rows spread over the replicas.

    `state` is what recurrent layers carry from one batch to the next, as tensors [B, ...].

    Attributes:
        backward: The method `_backward`, traced once for all shapes of batches.
        forward: The method `_forward`, traced likewise.
    """

    def __init__(self, task: Task, strategy: tf.distribute.Strategy, settings: Settings) -> None:
        self._task = task
        self._network = task.network
        self._strategy = strategy
        self._dropout_seed = derive_seed(settings.random_seed, "dropout")

        batch = batch_spec(task.network)
        state = task.network.carried
        batch_number = tf.TensorSpec([], tf.int64)
        loss_scales = {name: tf.TensorSpec([]) for name in task.network.objective.terms}
        self.backward = FlatFunction(self._backward, batch, state, batch_number, loss_scales)
        self.forward = FlatFunction(self._forward, batch, state)
        self._find_nonfinite = FlatFunction(self._nonfinite_steps, batch, state, batch_number)

    # Training.

    def _backward(
        self, batch: Batch, state: State, batch_number: Tensor, loss_scales: Sums
    ) -> tuple[BackwardTotals, State]:
        """Returns the gradients of a batch with its other totals, and the state after it.

        Args:
            batch_number: The batch's place in the run, which chooses its dropout masks.
            loss_scales: The factor of each loss, such as one over the number of tokens.
        """
        weights = self._trainable_weights()

        def on_shard(shard: tuple[Batch, State], first_row: Tensor) -> Any:
            shard_batch, shard_state = shard
            noise = Noise(self._dropout_seed, batch_number, first_row, self._network.ops)
            totals, next_state = self._gradients(
                weights, shard_batch, shard_state, noise, loss_scales
            )
            # "exchanged" counts the bytes sent between replicas. The first replica applies the
            # update, so its gradients need not travel.
            size = byte_size(totals.gradients)
            totals.sums["exchanged"] = tf.where(first_row > 0, size, tf.zeros_like(size))
            return totals, next_state

        totals, next_state = run_on_shards(self._strategy, on_shard, (batch, state))
        return totals, _zero_nonfinite_rows(next_state)

    def _trainable_weights(self) -> dict[str, tf.Variable]:
        weights = {}
        for name, weight in self._network.parameters().items():
            if not weight.trainable:
                continue
            if self._strategy.num_replicas_in_sync == 1:
                weights[name] = copies_of(weight)[0]  # Even one replica's weight is mirrored.
            else:
                weights[name] = weight.value
        return weights

    def _gradients(
        self,
        weights: dict[str, tf.Variable],
        batch: Batch,
        state: State,
        noise: Noise,
        loss_scales: Sums,
    ) -> tuple[BackwardTotals, State]:
        """Does one replica's part of the backward pass."""
        network = self._network
        objective = network.objective
        # A cell may clip its errors, which are the gradients that flow back through it. There it
        # has no way to return a count. So each layer gets a dummy input, its tally, whose gradient
        # is the number of clipped errors and the number of all errors.
        tallies = {node.name: tf.zeros([2]) for node in network.nodes}
        with tf.GradientTape() as tape:
            tape.watch(tallies)
            outputs = network.run(batch, state, Training(noise, tallies))
            losses, sums = objective(network.heads(outputs), batch, True)
            sums |= self._task.sums(batch)
            losses[objective.main] += output_penalty(outputs, batch.reset, _real_rows(batch))
            loss = sum(loss_scales[name] * term for name, term in losses.items())
        gradients, clip_counts = tape.gradient(loss, (weights, tallies))
        totals = BackwardTotals(_without_none(gradients), loss, sums, _without_none(clip_counts))
        return totals, self._carried_state(outputs)

    def _carried_state(self, outputs: Pass) -> State:
        return {name: outputs.whole.state[name] for name in self._network.carried}

    # Evaluation.

    def evaluate(self, dataset: Dataset) -> tuple[Metrics, Scorer]:
        """Returns the metrics of a whole data set, and the scorer that has seen all of it."""
        scorer = self._task.scorer(dataset)
        total: Sums = {}
        for batch, sums, details in self._forward_passes(dataset):
            scorer.add(batch, details)
            total = add_sums(total, sums)
        metrics = self._task.summarize(total) | scorer.metrics()
        return metrics, scorer

    def details(self, dataset: Dataset) -> Iterator[tuple[Batch, Details]]:
        """Yields each batch with its details, the outputs that a scorer needs for each row.

        Nothing runs until the first batch is asked for.
        """
        for batch, _, details in self._forward_passes(dataset):
            yield batch, details

    def _forward_passes(self, dataset: Dataset) -> Iterator[tuple[Batch, Sums, Details]]:
        """Yields each batch with its sums and details, as NumPy values.

        Only a data set with a fixed number of `rows` carries state from batch to batch.
        """
        state = self._network.zero_state(dataset.rows or 0)
        for batch in feed(dataset, self._network):
            if dataset.rows is None:
                any_lengths = next(iter(batch.lengths.values()))
                state = self._network.zero_state(len(any_lengths))
            with numerics_errors("evaluation"):
                sums, (state, details) = self.forward(batch, state)
            yield batch, _to_numpy(sums), self._task.completed(batch, _to_numpy(details))

    def _forward(self, batch: Batch, state: State) -> tuple[Sums, tuple[State, Details]]:
        """Returns the sums behind the metrics, the state after the batch, and its details."""
        network = self._network

        def on_shard(shard: tuple[Batch, State], first_row: Tensor) -> Any:
            shard_batch, shard_state = shard
            outputs = network.run(shard_batch, shard_state)
            _, sums = network.objective(network.heads(outputs), shard_batch, False)
            sums |= self._task.sums(shard_batch)
            details = self._task.details(shard_batch, outputs)
            return sums, (self._carried_state(outputs), details)

        return run_on_shards(self._strategy, on_shard, (batch, state))

    # Finding out why an update was not finite.

    def first_nonfinite(self, batch: Batch, state: State, batch_number: int) -> str | None:
        """Repeats a training pass, and returns the first layer whose output is not finite."""
        steps_by_row = self._find_nonfinite(batch, state, np.int64(batch_number))
        first_steps = {name: np.min(steps) for name, steps in steps_by_row.items()}
        for group in self._network.plan:
            failed = [node.name for node in group if first_steps.get(node.name, _NEVER) < _NEVER]
            if failed:  # The layers of a loop feed each other, so the earliest failure counts.
                return min(failed, key=lambda name: first_steps[name])
        return None

    def _nonfinite_steps(
        self, batch: Batch, state: State, batch_number: Tensor
    ) -> dict[str, Tensor]:
        """Returns for each layer the time step [B] at which each row is first not finite."""
        network = self._network

        def on_shard(shard: tuple[Batch, State], first_row: Tensor) -> Any:
            shard_batch, shard_state = shard
            training = Training(Noise(self._dropout_seed, batch_number, first_row), {})
            outputs = network.run(shard_batch, shard_state, training, keep_all=True)
            first_steps = {}
            for name, output in (outputs.whole.values | outputs.whole.logits).items():
                if name.startswith("data:") or not output.dtype.is_floating:
                    continue
                is_nonfinite = ~tf.reduce_all(tf.math.is_finite(output), axis=-1)
                time_axis = network.fields[name].time
                if time_axis:
                    is_nonfinite &= outputs.masks[time_axis]
                else:  # An output without a time axis counts as one step.
                    is_nonfinite = (is_nonfinite & _real_rows(shard_batch))[:, None]
                steps = tf.range(tf.shape(is_nonfinite)[1])
                first_steps[name] = tf.reduce_min(tf.where(is_nonfinite, steps, _NEVER), axis=1)
            return {}, first_steps

        _, first_steps = run_on_shards(self._strategy, on_shard, (batch, state))
        return first_steps


def _real_rows(batch: Batch) -> Tensor:
    """Returns bool [B], which is false in the rows that are padding."""
    longest = tf.reduce_max(list(batch.lengths.values()), axis=0)
    return longest > 0


def _zero_nonfinite_rows(state: State) -> State:
    """Returns the state with zeros in rows that are not finite, which would spoil later batches."""
    floats = {name: values for name, values in state.items() if values.dtype.is_floating}
    if not floats:
        return state

    def cleaned() -> State:
        rows: State = {}
        for name, values in floats.items():
            is_finite = tf.reduce_all(tf.math.is_finite(values), range(1, values.shape.rank))
            rows |= choose(is_finite, {name: values}, {name: tf.zeros_like(values)})
        return rows

    # One pass over a large state nearly always shows that there is nothing to do.
    squares = tf.add_n([tf.nn.l2_loss(values) for values in floats.values()])
    return state | tf.cond(tf.math.is_finite(squares), lambda: floats, cleaned)


def _without_none(gradients: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
    return {name: gradient for name, gradient in gradients.items() if gradient is not None}


def _to_numpy(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in tensors.items()}
