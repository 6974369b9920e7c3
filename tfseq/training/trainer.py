"""The complete state of training, and the update that advances it."""

import contextlib
import dataclasses
import functools
import itertools
import time
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.core.rows import copies_of, read_rows, row_blocks
from tfseq.core.structs import Batch, State, Sums
from tfseq.data.dataset import Dataset
from tfseq.kernels.ops import program_count
from tfseq.network.numerics import numerics_errors
from tfseq.runs.checkpoint import Checkpoint, Computed, assign, write_checkpoint
from tfseq.tasks.base import Task
from tfseq.training.cluster import is_cluster
from tfseq.training.distribute import Strategy, add
from tfseq.training.progress import Progress
from tfseq.training.rate import RateController
from tfseq.training.steps import Steps, add_sums, feed
from tfseq.training.update import Applied, Updater

_COMPARED_STEP = 50


class Update(NamedTuple):
    """What one update did."""

    sums: Sums  # The task's sums and the loop's own; only a count of skips if it was skipped.
    rate: float  # Its learning rate.
    shape: tuple[int, ...]  # The rows and steps of its first batch.
    input_seconds: float  # input_seconds and seconds: Time spent waiting for data, and in all.
    seconds: float


class Trainer:
    """Holds everything that a checkpoint saves, and the `latest` update.

    `whole` is the data of a refit: `data` with the share that was held out of it.
    """

    latest: Update

    def __init__(
        self,
        task: Task,
        data: Dataset,
        strategy: Strategy,
        settings: Settings,
        whole: Dataset | None = None,
    ) -> None:
        self.task, self._data, self._settings, self._whole = task, data, settings, whole
        self._epochs = settings.epochs_for(data.examples)
        self.steps = Steps(task, strategy, settings)
        self.updater = Updater(task.network, strategy, settings)
        self.progress = Progress(data.num_batches)
        self.rates = RateController(settings)
        self._state = task.network.zero_state(data.rows or 0)
        self._feed: Iterator[Batch] | None = None
        self._replicas = strategy.num_replicas_in_sync
        self._is_mirrored = self._replicas > 1 and not is_cluster(strategy)

    @property
    def last_step(self) -> int:
        return self.progress.last_step(self._settings, self._epochs)

    def has_finished_under(self, settings: Settings) -> bool:
        """Whether the run is at its end by these other settings, or a callback has stopped it."""
        if any(record["stopped"] for record in self.progress.callbacks.values()):
            return True
        epochs = settings.epochs_for(self._data.examples)
        return self.progress.step >= self.progress.last_step(settings, epochs)

    @property
    def refit_step(self) -> int:
        """The step after which the refit begins; the last, if none is to come."""
        share = self._settings.refit if self._whole and not self.progress.refit else 0
        return self.last_step - int(share * self.last_step)

    def begin_refit(self, best: Checkpoint | None) -> None:
        """Goes back to the weights of `best`, and on with all the data."""
        if best:
            self.restore_variables(best)
        self.progress.refit, self._feed = (self.progress.step, self.progress.batches), None

    def update(self) -> Update:
        """Trains on the next batch, or on the next few if gradients are accumulated."""
        progress, began = self.progress, time.perf_counter()
        if self._feed is None:
            self._feed = feed(self._batches(), self.task.network)
        left = progress.batches_per_epoch - progress.index
        size = min(self._settings.accum_grad_multiple_step, left)
        batches = list(itertools.islice(self._feed, size))
        waited = time.perf_counter() - began

        scales = self.task.network.objective.scales(batches, self._settings.loss_reduction)
        totals, passes = None, []
        for number, batch in enumerate(batches, progress.batches):
            passes.append((batch, self._state, number))
            with numerics_errors(f"step {progress.step + 1}"):
                given = batch, self._state, np.int64(number), scales
                found, self._state = self.steps.backward(*given)
            totals = found if totals is None else tf.nest.map_structure(add, totals, found)
        gradients, loss, sums, clipped = totals  # type: ignore[misc]
        rate = self.rates.rate(progress, self.refit_step)
        applied = self.updater.apply(gradients, loss, rate, progress.step)
        progress.advance(size, self._data.batches_in)
        if applied.finite:
            progress.nonfinite = 0
            sums = {name: float(total) for name, total in sums.items()}
            sums.update(updates=1, gradient_norm=float(applied.norm), clipped=int(applied.clipped))
            sums["exchanged"] += (self._replicas - 1) * int(applied.size)
            for layer, (clamped, seen) in ((k, v.numpy().tolist()) for k, v in clipped.items()):
                sums.update({f"clamped/{layer}": clamped, f"seen/{layer}": seen})
        else:
            progress.nonfinite += 1
            what = self._culprit(passes, applied)
            log.warning("step %d: %s is not finite; the update is skipped", progress.step, what)
            sums = {"skipped": 1}
        progress.sums = add_sums(progress.sums, sums)
        progress.epoch_sums = add_sums(progress.epoch_sums, sums)
        if (average := self.updater.average) and progress.index == 0:
            updates = progress.epoch_sums.get("updates", 1)
            average.clock = average.rule.end_pass(average.clock, updates)
        if progress.step == _COMPARED_STEP and self._is_mirrored:
            compare_with_one_replica(self.steps, self.task, self._settings, *passes[0][:2], scales)
        shape = max((tuple(x.shape[:2]) for x in batches[0].values.values()), key=len)
        self.latest = Update(sums, rate, (*shape, 1)[:2], waited, time.perf_counter() - began)
        return self.latest

    def averaged(self) -> contextlib.AbstractContextManager[None]:
        """Lets the network hold its averaged weights, if it has any."""
        average = self.updater.average
        return average.in_place() if average else contextlib.nullcontext()

    def compilations(self) -> tuple[int, int]:
        """Returns how often the network was traced, and how many programs XLA compiled."""
        functions = (self.steps.backward, self.steps.forward)
        return sum(x.experimental_get_tracing_count() for x in functions), program_count()

    def close(self) -> None:
        """Stops the prefetching."""
        self._feed = None

    def save(self, path: Path, identity: dict[str, Any]) -> None:
        progress = dataclasses.asdict(self.progress)
        record: dict[str, Any] = {
            "progress": progress,
            "rates": self.rates.history,
            "identity": identity,
        }
        record["fitted"] = self.task.get_state()
        groups: dict[str, Any] = {**self._variables(), "state": self._state}
        if not self.progress.step:  # The optimizer is still as it was made.
            del groups["optimizer"]
        if average := self.updater.average:
            record["average"] = average.clock
            groups["averaged"] = {
                name: Computed(tuple(weight.shape), functools.partial(average.value, name))
                for name, weight in groups["weights"].items()
                if weight.trainable
            }
        write_checkpoint(path, record, groups)

    def restore(self, checkpoint: Checkpoint) -> None:
        self.restore_variables(checkpoint)
        self.rates = RateController(self._settings, checkpoint.record["rates"])
        self.progress = progress = Progress(**checkpoint.record["progress"])
        if progress.refit and not self._whole:
            fix = "undo the change, or set `model` to a new folder"
            raise ConfigError("refit", f"is off, but this run has begun its refit; {fix}")
        state, batches = checkpoint.groups.get("state", {}), self._data.batches_in(progress.epoch)
        same_rows = _shapes(state) == _shapes(self._state)
        if same_rows and progress.batches_per_epoch == batches:
            self._state = {name: np.asarray(array) for name, array in state.items()}
            return
        log.warning("the batch layout has changed: resuming at the same share of the epoch, afresh")
        progress.index = progress.index * batches // progress.batches_per_epoch
        progress.batches_per_epoch = batches

    def restore_variables(self, checkpoint: Checkpoint) -> None:
        for group, variables in self._variables().items():
            if group == "optimizer" and not checkpoint.record["progress"]["step"]:
                self.updater.reset()
            else:
                assign(variables, checkpoint.groups.get(group, {}), checkpoint.path)
        if self.updater.average:
            self.updater.average.clock = checkpoint.record["average"]
        self.task.set_state(checkpoint.record["fitted"])

    def checksum(self) -> int:
        """Returns a CRC of the weights."""
        found = 0
        for weight, *_ in map(copies_of, self.task.network.parameters().values()):
            for ids in row_blocks(weight.shape):
                found = zlib.crc32(read_rows(weight, ids).numpy().tobytes(), found)
        return found

    def _variables(self) -> dict[str, dict[str, Any]]:
        found = {"weights": self.task.network.parameters(), "optimizer": self.updater.variables()}
        return found | {"average": self.updater.average.variables() if self.updater.average else {}}

    def _batches(self) -> Iterator[Batch]:
        """Returns the batches from the present place on."""
        progress = self.progress
        data = self._data
        first_epoch = progress.epoch
        first_index = progress.index
        if self._whole and progress.refit:
            data = self._whole
            first_epoch = 0
            first_index = max(0, progress.batches - progress.refit[1])
            while first_index >= data.batches_in(first_epoch):  # Epochs may differ in length.
                first_index -= data.batches_in(first_epoch)
                first_epoch += 1
        return _batches_from(data, first_epoch, first_index)

    def _culprit(self, passes: list[tuple[Batch, State, int]], applied: Applied) -> str:
        """Names what went non-finite first. The backward pass starts at the last layer."""
        for given in passes:
            if layer := self.steps.first_nonfinite(*given):
                return f"the output of {layer}"
        for name in reversed(self.task.network.parameters()):
            if not np.isfinite(applied.squares.get(name, 0)):
                return f"the gradient of {name}"
        return "the loss" if np.isfinite(applied.norm) else "the gradient's norm"


def _batches_from(data: Dataset, first_epoch: int, first_index: int) -> Iterator[Batch]:
    for epoch in itertools.count(first_epoch):
        for index in range(first_index, data.batches_in(epoch)):
            yield data.batch(epoch, index)
        first_index = 0


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in state.items()}


def compare_with_one_replica(
    steps: Steps, task: Task, settings: Settings, batch: Batch, state: State, scales: Sums
) -> None:
    """Times the gradient of one batch on all replicas and on the first alone, without an update."""

    def seconds(candidate: Steps) -> float:
        times = []
        for _ in range(4):
            began = time.perf_counter()
            (_, loss, *_), _ = candidate.backward(batch, state, np.int64(0), scales)
            loss.numpy()  # Waits for the device.
            times.append(time.perf_counter() - began)
        return min(times[1:])

    try:
        gain = seconds(Steps(task, tf.distribute.get_strategy(), settings)) / seconds(steps)
    except tf.errors.ResourceExhaustedError:
        return  # One device cannot hold the batch.
    advice = "; one is faster, so set replicas=1 or use larger batches" if gain < 1 else ""
    log.info("the replicas compute a gradient %.2f times as fast as one device%s", gain, advice)
