"""Dynamic evaluation (Krause et al., 2018): a model learns from each segment that it has scored."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Annotated, Any

import numpy as np
import tensorflow as tf
from tqdm import tqdm

from tfseq.config.settings import Settings
from tfseq.core.graphs import traced
from tfseq.core.logs import log
from tfseq.core.options import NonNegative, Positive, Range, Rate, check_options
from tfseq.core.rows import copies_of
from tfseq.core.structs import Batch, Metrics, State, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.tasks.base import Task
from tfseq.training.steps import add_sums, batch_spec

USUAL_RATE = 3e-4
_TRIED_SEGMENTS, _MOST_TRIALS = 600, 8
_BETA = 0.999
_DECAY_INTERVAL = 16  # The decay is slow, and a pass over all weights is not free.


@dataclasses.dataclass(frozen=True)
class DynamicOptions:
    """The `dynamic_evaluation` setting."""

    rate: NonNegative | None = None  # None chooses it on the dev set.
    decay: Rate = 0.001  # The share of what was learned that each update forgets.
    segment: Positive = 20  # The symbols between updates.
    epsilon: Annotated[float, Range(1e-12, 1e3)] = 1e-5

    @classmethod
    def from_settings(cls, settings: Settings) -> "DynamicOptions":
        return cls(**check_options(cls, settings.dynamic_evaluation or {}, "dynamic_evaluation"))


class DynamicEvaluation:
    """With g the gradient of a segment's mean loss, and v the running mean of g^2:

        w = w - rate g / (sqrt(v) + epsilon) + decay (w_trained - w)

    Data sets must have one row. Only the first replica works, and it gets its weights back.
    """

    def __init__(self, task: Task, options: DynamicOptions) -> None:
        self._task, self._network, self._options = task, task.network, options
        found = task.network.parameters().values()
        self._weights = [copies_of(weight)[0] for weight in found if weight.trainable]
        self._trained = [tf.identity(weight) for weight in self._weights]
        self._moments = [[tf.Variable(tf.zeros_like(x)) for _ in "mv"] for x in self._trained]
        specs = batch_spec(task.network), task.network.carried, *[tf.TensorSpec([])] * 2
        self._step, self._forget = traced(self._score_and_learn, *specs), traced(self._decay)

    def evaluate(self, dataset: Dataset, rate: float) -> Metrics:
        found = self._task.segments(dataset, self._options.segment)
        return self._run(tqdm(found, unit=" updates", disable=None, leave=False), rate)

    def choose_rate(self, dev: Dataset) -> float:
        """Doubles or halves the usual rate while that improves the score on the start of `dev`."""
        found = self._task.segments(dev, self._options.segment)
        start, scores = list(itertools.islice(found, _TRIED_SEGMENTS)), dict[float, float]()
        best = USUAL_RATE
        while untried := [x for x in (best, best / 2, best * 2) if x not in scores]:
            score = scores[untried[0]] = self._run(start, untried[0])["score"]
            log.info("dynamic rate %g: score %.4f on the start of dev", untried[0], score)
            best = min(scores, key=lambda x: np.nan_to_num(scores[x], nan=math.inf))
            if len(scores) == _MOST_TRIALS:
                break
        return best

    def _run(self, batches: Iterable[Batch], rate: float) -> Metrics:
        state, total = self._network.zero_state(1), Sums()
        try:
            for count, batch in enumerate(batches, 1):
                sums, state = self._step(batch, state, np.float32(rate), np.float32(count))
                total = add_sums(total, {name: value.numpy() for name, value in sums.items()})
                if count % _DECAY_INTERVAL == 0:
                    self._forget()
        finally:
            for weight, trained, (_, v) in self._slots():
                weight.assign(trained)
                v.assign(tf.zeros_like(v))
        return self._task.summarize(total)

    def _score_and_learn(self, batch: Batch, state: State, rate: Tensor, count: Tensor) -> Any:
        network = self._network
        with tf.GradientTape() as tape:
            done = network.run(batch, state)
            losses, sums = network.objective(network.heads(done), batch, False)
            loss = losses[network.objective.main] / self._options.segment
        gradients = tape.gradient(loss, self._weights)
        numbers = dict(beta1=0.0, beta1_power=0.0, beta2=_BETA, beta2_power=_BETA**count)
        for gradient, (weight, _, (m, v)) in zip(gradients, self._slots(), strict=True):
            if gradient is not None:  # Adam without momentum is this rule, in one pass.
                handles = dict(var=weight.handle, m=m.handle, v=v.handle)
                dense = tf.convert_to_tensor(gradient)
                tf.raw_ops.ResourceApplyAdam(
                    **handles, **numbers, lr=rate, epsilon=self._options.epsilon, grad=dense
                )
        after = {name: done.whole.state[name] for name in network.carried}
        return sums | self._task.sums(batch), after

    def _decay(self) -> None:
        share = 1 - (1 - self._options.decay) ** _DECAY_INTERVAL
        for weight, trained, _ in self._slots():
            weight.assign_add(share * (trained - weight))

    def _slots(self) -> Iterator[Any]:
        return zip(self._weights, self._trained, self._moments, strict=True)
