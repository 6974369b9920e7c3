"""The complete state of training, and the update that advances it."""

import contextlib
import copy
import dataclasses
import functools
import itertools
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, NamedTuple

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
from tfseq.runs.checkpoint import Checkpoint, Computed, assign
from tfseq.runs.frozen import FrozenWeights
from tfseq.tasks.base import Task
from tfseq.training.distribute import Strategy
from tfseq.training.feed import feed
from tfseq.training.progress import Progress
from tfseq.training.rate import RateController
from tfseq.training.replicas import add
from tfseq.training.snapshot import Snapshot
from tfseq.training.steps import BackwardTotals, Steps, add_sums
from tfseq.training.update import Applied, Gradients, Updater


class Update(NamedTuple):
    """What one update did.

    Attributes:
        sums: The sums behind its training metrics. A skipped update has only {"skipped": 1}.
        rate: Its learning rate.
        shape: The numbers of rows and of time steps in its first batch.
        input_seconds: The time that it waited for data.
        seconds: The time that it took in all.
    """

    sums: Sums
    rate: float
    shape: tuple[int, int]
    input_seconds: float
    seconds: float


class Trainer:
    """Makes updates, and holds everything that a checkpoint saves.

    A run that holds a part of its training data out as dev can end with a *refit*: it goes back to
    its best weights, and spends its last steps on all the data.

    Args:
        data: The training data.
        refit_data: The training data together with the held-out part, if there is one.

    Attributes:
        steps: Computes gradients and evaluations.
        updater: Applies gradients, and holds the optimizers and the average of the weights.
        progress: Says where the run stands.
        rates: Gives the learning rate of each step.
        latest: The last update, once there has been one.
        before_applying: If it is set, it sees each update's gradients before the weights change.
    """

    latest: Update

    def __init__(
        self,
        task: Task,
        data: Dataset,
        strategy: Strategy,
        settings: Settings,
        refit_data: Dataset | None = None,
    ) -> None:
        settings = _with_accumulation(settings, data)
        self.task = task
        self.steps = Steps(task, strategy, settings)
        self.updater = Updater(task.network, strategy, settings)
        self.progress = Progress(data.num_batches)
        self.rates = RateController(settings)
        self.before_applying: Callable[[Gradients], None] | None = None
        self._data = data
        self._refit_data = refit_data
        self._settings = settings
        self._num_epochs = settings.epochs_for(data.size)
        self._num_replicas = strategy.num_replicas_in_sync
        self._state = task.network.zero_state(data.rows or 0)  # Recurrent layers carry this.
        self._feed: Iterator[Batch] | None = None  # The first update starts it.
        self._frozen = FrozenWeights(task.network.frozen_parameters())

    # The length of the run.

    @property
    def last_step(self) -> int:
        return self.progress.last_step(self._settings, self._num_epochs)

    @property
    def refit_step(self) -> int:
        """The step after which the refit begins, or the last step if no refit is to come."""
        last_step = self.last_step
        if self._refit_data is None or self.progress.refit:
            return last_step
        return last_step - int(self._settings.refit * last_step)

    def has_finished_under(self, settings: Settings) -> bool:
        """Says whether these other settings end the run here, or a callback has stopped it."""
        if any(record["stopped"] for record in self.progress.callbacks.values()):
            return True
        settings = _with_accumulation(settings, self._data)
        num_epochs = settings.epochs_for(self._data.size)
        return self.progress.step >= self.progress.last_step(settings, num_epochs)

    def begin_refit(self, best: Checkpoint | None) -> None:
        """Switches to all the data. It goes back to the weights of `best`, unless that is None."""
        if best:
            self.restore_variables(best)
        self.progress.refit = (self.progress.step, self.progress.batches)
        self._feed = None

    @property
    def batches_per_update(self) -> int:
        return self._settings.accum_grad_multiple_step

    @property
    def data(self) -> Dataset:
        """What it trains on at present."""
        if self._refit_data is not None and self.progress.refit:
            return self._refit_data
        return self._data

    # Trials before the run.

    def mark_start(self, file: IO[bytes]) -> Callable[[], None]:
        """Returns a function that undoes all training, given a trainer that has done none.

        The variables wait in the empty `file`.
        """
        groups = self._variables()
        variables = [weight for weight in groups["weights"].values() if weight.trainable]
        variables += [*groups["optimizer"].values(), *groups["average"].values()]
        snapshot = Snapshot(variables, file)
        average = self.updater.average
        clock = copy.deepcopy(average.clock) if average else None

        def rewind() -> None:
            snapshot.restore()
            if average and clock is not None:
                average.clock = copy.deepcopy(clock)
            self.task.set_state({})

        return rewind

    def use_data(self, data: Dataset) -> None:
        """Goes back to step 0, for as many epochs of other data, which carries no state."""
        self._data = data
        self._feed = None
        self.progress = Progress(data.num_batches)

    # Updates.

    def update(self) -> Update:
        """Trains on the next batch, or on the next few if gradients are accumulated."""
        progress = self.progress
        start_time = time.perf_counter()
        batches = self._next_batches()
        input_seconds = time.perf_counter() - start_time

        first_number = progress.batches
        totals, start_states = self._accumulate_gradients(batches, first_number)
        rate = self.rates.rate(progress, self.refit_step)  # A refit has a schedule of its own.
        if self.before_applying:
            self.before_applying(totals.gradients)
        applied = self.updater.apply(totals.gradients, totals.loss, rate, progress.step)
        progress.advance(len(batches), self._data.batches_in)

        if applied.finite:
            progress.nonfinite = 0
            sums = self._sums_of_update(totals, applied)
        else:
            progress.nonfinite += 1
            sums = {"skipped": 1}
            cause = self._nonfinite_cause(batches, start_states, first_number, applied)
            log.warning("step %d: %s is not finite; the update is skipped", progress.step, cause)
        progress.sums = add_sums(progress.sums, sums)
        progress.epoch_sums = add_sums(progress.epoch_sums, sums)
        if self.updater.average and progress.index == 0:
            self.updater.average.end_epoch(progress.epoch_sums.get("updates", 1))

        seconds = time.perf_counter() - start_time
        self.latest = Update(sums, rate, _rows_and_steps(batches[0]), input_seconds, seconds)
        return self.latest

    def next_update_ends_epoch(self) -> bool:
        left_in_epoch = self.progress.batches_per_epoch - self.progress.index
        return left_in_epoch <= self._settings.accum_grad_multiple_step

    def first_batch(self) -> Batch:
        """Returns the run's first batch. Call it before any update starts the prefetching."""
        return self._data.batch(0, 0)

    def _next_batches(self) -> list[Batch]:
        """Returns the batches of one update, which never spans two epochs."""
        if self._feed is None:
            self._feed = feed(self._remaining_batches(), self.task.network)
        left_in_epoch = self.progress.batches_per_epoch - self.progress.index
        count = min(self._settings.accum_grad_multiple_step, left_in_epoch)
        return list(itertools.islice(self._feed, count))

    def _remaining_batches(self) -> Iterator[Batch]:
        """Returns the endless series of batches from the present place on."""
        progress = self.progress
        if self._refit_data is None or not progress.refit:
            return _batches_from(self._data, progress.epoch, progress.index)
        # The refit reads its own data from the start, while `progress` goes on counting.
        _, batches_before_refit = progress.refit
        epoch = 0
        index = max(0, progress.batches - batches_before_refit)
        while index >= self._refit_data.batches_in(epoch):  # Epochs may differ in length.
            index -= self._refit_data.batches_in(epoch)
            epoch += 1
        return _batches_from(self._refit_data, epoch, index)

    def _accumulate_gradients(
        self, batches: list[Batch], first_number: int
    ) -> tuple[BackwardTotals, list[State]]:
        """Returns the totals over the batches, and the state from which each of them started."""
        loss_scales = self.task.network.objective.scales(batches, self._settings.loss_reduction)
        totals: Any = None
        start_states = []
        for number, batch in enumerate(batches, start=first_number):
            start_states.append(self._state)
            with numerics_errors(f"step {self.progress.step + 1}"):
                batch_totals, self._state = self.steps.backward(
                    batch, self._state, np.int64(number), loss_scales
                )
            if totals is None:
                totals = batch_totals
            else:
                totals = tf.nest.map_structure(add, totals, batch_totals)
        return totals, start_states

    def _sums_of_update(self, totals: BackwardTotals, applied: Applied) -> Sums:
        """Returns the task's sums and those about the update itself, as Python numbers."""
        sums: Sums = {name: float(total) for name, total in totals.sums.items()}
        sums["updates"] = 1
        sums["gradient_norm"] = float(applied.norm)
        sums["clipped"] = int(applied.clipped)
        # Gradients have come from the other replicas, and new weights have gone back to each.
        sums["exchanged"] += (self._num_replicas - 1) * int(applied.size)
        for layer, counts in totals.clip_counts.items():
            num_clipped, num_errors = counts.numpy().tolist()
            sums[f"clamped/{layer}"] = num_clipped
            sums[f"seen/{layer}"] = num_errors
        return sums

    def _nonfinite_cause(
        self, batches: list[Batch], start_states: list[State], first_number: int, applied: Applied
    ) -> str:
        """Names the first thing in an update that was not finite."""
        for offset, batch in enumerate(batches):
            layer = self.steps.first_nonfinite(batch, start_states[offset], first_number + offset)
            if layer:
                return f"the output of {layer}"
        for name in reversed(self.task.network.parameters()):  # Gradients start at the last layer.
            if not np.isfinite(applied.squares.get(name, 0)):
                return f"the gradient of {name}"
        if not np.isfinite(applied.norm):
            return "the gradient's norm"
        return "the loss"

    def averaged(self) -> contextlib.AbstractContextManager[None]:
        """Returns a context in which the network holds its averaged weights, if it has any."""
        if self.updater.average:
            return self.updater.average.in_place()
        return contextlib.nullcontext()

    def compilations(self) -> tuple[int, int]:
        """Returns how often the network was traced, and how many programs XLA compiled."""
        traces = self.steps.backward.num_traces + self.steps.forward.num_traces
        return traces, program_count()

    def close(self) -> None:
        """Stops the prefetching."""
        self._feed = None

    # Checkpoints.

    def save(self, path: Path, identity: dict[str, Any]) -> None:
        """Writes a checkpoint. `identity` is what a run must share with this one to resume it."""
        record: dict[str, Any] = {
            "progress": dataclasses.asdict(self.progress),
            "rates": self.rates.history,
            "identity": identity,
            "fitted": self.task.get_state(),  # What the task chose on dev, such as its calibration.
        }
        groups: dict[str, Any] = self._variables()
        groups["state"] = self._state
        if self.progress.step == 0:  # The optimizer is still as it was made.
            del groups["optimizer"]
        average = self.updater.average
        if average:
            # Training resumes from the sums in the group "average". Inference reads "averaged".
            record["average"] = average.clock
            groups["averaged"] = {
                name: Computed(tuple(weight.shape), functools.partial(average.value, name))
                for name, weight in groups["weights"].items()
                if weight.trainable
            }
        self._frozen.write_checkpoint(path, record, groups)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Resumes from a checkpoint: its variables, its place in the data and its carried state."""
        self.restore_variables(checkpoint)
        self.rates = RateController(self._settings, checkpoint.record["rates"])
        progress = Progress(**checkpoint.record["progress"])
        self.progress = progress
        if progress.refit and self._refit_data is None:
            fix = "undo the change, or set `model` to a new folder"
            raise ConfigError("refit", f"is off, but this run has begun its refit; {fix}")

        saved_state = checkpoint.groups.get("state", {})
        batches_per_epoch = self._data.batches_in(progress.epoch)
        has_same_rows = _shapes(saved_state) == _shapes(self._state)
        if has_same_rows and progress.batches_per_epoch == batches_per_epoch:
            self._state = {name: np.asarray(array) for name, array in saved_state.items()}
            return
        log.warning("the batch layout has changed: resuming at the same share of the epoch, afresh")
        progress.index = progress.index * batches_per_epoch // progress.batches_per_epoch
        progress.batches_per_epoch = batches_per_epoch

    def restore_variables(self, checkpoint: Checkpoint) -> None:
        """Takes what a checkpoint had learned, and stays at the present place in the run."""
        saved_step = checkpoint.record["progress"]["step"]
        for group, variables in self._variables().items():
            if group == "optimizer" and saved_step == 0:
                self.updater.reset()
            else:
                assign(variables, checkpoint.groups.get(group, {}), checkpoint.path)
        if self.updater.average:
            self.updater.average.clock = checkpoint.record["average"]
        self.task.set_state(checkpoint.record["fitted"])

    def checksum(self) -> int:
        """Returns a CRC of the weights."""
        crc = 0
        for weight in self.task.network.parameters().values():
            variable = copies_of(weight)[0]
            for ids in row_blocks(variable.shape):
                crc = zlib.crc32(read_rows(variable, ids).numpy().tobytes(), crc)
        return crc

    def _variables(self) -> dict[str, dict[str, Any]]:
        """Returns the variables by name, in the groups that a checkpoint has."""
        groups = {"weights": self.task.network.parameters(), "optimizer": self.updater.variables()}
        groups["average"] = self.updater.average.variables() if self.updater.average else {}
        return groups


def _with_accumulation(settings: Settings, data: Dataset) -> Settings:
    """Accumulates as many batches as bring the mean update to about `min_update_seqs` examples."""
    if not settings.min_update_seqs or not data.examples:
        return settings
    wanted = min(settings.min_update_seqs, data.examples)
    batches = round(wanted * data.num_batches / data.examples)
    batches = max(batches, settings.accum_grad_multiple_step)
    return dataclasses.replace(settings, accum_grad_multiple_step=batches)


def _batches_from(data: Dataset, first_epoch: int, first_index: int) -> Iterator[Batch]:
    for epoch in itertools.count(first_epoch):
        for index in range(first_index, data.batches_in(epoch)):
            yield data.batch(epoch, index)
        first_index = 0


def _rows_and_steps(batch: Batch) -> tuple[int, int]:
    """Returns B and T of the first of the batch's tensors that has two axes, or else B and 1."""
    tensors = list(batch.values.values())
    for tensor in tensors:
        if len(tensor.shape) >= 2:
            return tensor.shape[0], tensor.shape[1]
    return tensors[0].shape[0], 1


def _shapes(state: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: tuple(value.shape) for name, value in state.items()}
