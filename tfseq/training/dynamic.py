"""Dynamic evaluation (Krause et al., 2018): a model learns from each segment that it has scored."""

import dataclasses
import itertools
import math
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.graphs import traced
from tfseq.core.logs import log, progress_bar
from tfseq.core.options import NonNegative, Positive, Range, Rate, check_options
from tfseq.core.rows import copies_of
from tfseq.core.structs import Batch, Metrics, State, Sums, Tensor
from tfseq.data.dataset import Dataset
from tfseq.tasks.base import Task
from tfseq.training.feed import batch_spec
from tfseq.training.steps import add_sums

USUAL_RATE = 3e-4  # The search for a rate starts here.
_MAX_TRIALS = 8  # The search tries at most so many rates.
_TRIAL_SEGMENTS = 600  # Each rate is tried on so many segments.
_BETA_2 = 0.999  # This is the decay of the running mean of the squared gradient, as in Adam.
_DECAY_INTERVAL = 16  # Decay is slow and touches every weight, so it is applied only this often.


@dataclasses.dataclass(frozen=True)
class DynamicOptions:
    """The options of the `dynamic_evaluation` setting.

    Attributes:
        rate: The learning rate. If it is None, it is chosen on the dev set.
        decay: The fraction of what has been learned that each update forgets.
        segment: The number of symbols between two updates.
        epsilon: What is added to the root of the mean squared gradient.
    """

    rate: NonNegative | None = None
    decay: Rate = 0.001
    segment: Positive = 20
    epsilon: Annotated[float, Range(1e-12, 1e3)] = 1e-5

    @classmethod
    def from_settings(cls, settings: Settings) -> "DynamicOptions":
        options = settings.dynamic_evaluation or {}
        return cls(**check_options(cls, options, "dynamic_evaluation"))


class _AdaptedWeight:
    """A weight that learns during an evaluation, with its trained value and Adam's two moments."""

    def __init__(self, variable: tf.Variable) -> None:
        self.variable = variable
        self._trained = tf.identity(variable)
        self._m = tf.Variable(tf.zeros_like(variable))
        self._v = tf.Variable(tf.zeros_like(variable))

    def update(self, gradient: Tensor, rate: Tensor, step: Tensor, epsilon: float) -> None:
        """Makes update number `step`, counted from 1. Adam's op does that in one pass."""
        tf.raw_ops.ResourceApplyAdam(
            var=self.variable.handle,
            m=self._m.handle,
            v=self._v.handle,
            beta1=0.0,  # There is no momentum.
            beta1_power=0.0,
            beta2=_BETA_2,
            beta2_power=_BETA_2**step,
            lr=rate,
            epsilon=epsilon,
            grad=tf.convert_to_tensor(gradient),
        )

    def forget(self, fraction: float) -> None:
        """Moves this fraction of the way back to the trained value."""
        self.variable.assign_add(fraction * (self._trained - self.variable))

    def reset(self) -> None:
        self.variable.assign(self._trained)
        self._v.assign(tf.zeros_like(self._v))


class DynamicEvaluation:
    """Scores a data set segment by segment, and updates the weights after each segment.

    With g the gradient of the segment's mean loss, and v the running mean of g^2:

        w = w - rate g / (sqrt(v) + epsilon) + decay (w_trained - w)

    A data set must have one row. Only the first replica works, and after each data set it has its
    trained weights again.
    """

    def __init__(self, task: Task, options: DynamicOptions) -> None:
        network = task.network
        self._task = task
        self._options = options
        self._weights = [
            _AdaptedWeight(copies_of(weight)[0])
            for weight in network.parameters().values()
            if weight.trainable
        ]
        scalar = tf.TensorSpec([])
        specs = [batch_spec(network), network.carried, scalar, scalar]
        self._traced_step = traced(self._score_and_learn, *specs)
        self._traced_decay = traced(self._decay)

    def evaluate(self, dataset: Dataset, rate: float) -> Metrics:
        segments = self._task.segments(dataset, self._options.segment)
        return self._run(progress_bar(iterable=segments, unit=" updates"), rate)

    def choose_rate(self, dev: Dataset) -> float:
        """Halves or doubles the usual rate while that improves the score on the start of `dev`."""
        segments = self._task.segments(dev, self._options.segment)
        first_segments = list(itertools.islice(segments, _TRIAL_SEGMENTS))
        scores: dict[float, float] = {}
        best_rate = USUAL_RATE
        for _ in range(_MAX_TRIALS):
            candidates = [best_rate, best_rate / 2, best_rate * 2]
            untried = [rate for rate in candidates if rate not in scores]
            if not untried:
                break
            rate = untried[0]
            score = self._run(first_segments, rate)["score"]
            log.info("dynamic rate %g: score %.4f on the start of dev", rate, score)
            scores[rate] = math.inf if math.isnan(score) else score
            best_rate = min(scores, key=lambda tried: scores[tried])
        return best_rate

    def _run(self, segments: Iterable[Batch], rate: float) -> Metrics:
        """Returns the metrics of the segments, and then puts the trained weights back."""
        state = self._task.network.zero_state(1)
        total: Sums = {}
        try:
            for step, segment in enumerate(segments, start=1):
                sums, state = self._traced_step(segment, state, np.float32(rate), np.float32(step))
                total = add_sums(total, {name: value.numpy() for name, value in sums.items()})
                if step % _DECAY_INTERVAL == 0:
                    self._traced_decay()
        finally:
            for weight in self._weights:
                weight.reset()
        return self._task.summarize(total)

    def _score_and_learn(
        self, segment: Batch, state: State, rate: Tensor, step: Tensor
    ) -> tuple[Sums, State]:
        """Returns the sums of a segment from before its update, and the state after it."""
        network = self._task.network
        with tf.GradientTape() as tape:
            outputs = network.run(segment, state)
            losses, sums = network.objective(network.heads(outputs), segment, False)
            loss = losses[network.objective.main] / self._options.segment
        gradients = tape.gradient(loss, [weight.variable for weight in self._weights])
        for weight, gradient in zip(self._weights, gradients, strict=True):
            if gradient is not None:
                weight.update(gradient, rate, step, self._options.epsilon)
        next_state = {name: outputs.whole.state[name] for name in network.carried}
        return sums | self._task.sums(segment), next_state

    def _decay(self) -> None:
        """Applies the decay of a whole interval of updates at once."""
        fraction = 1 - (1 - self._options.decay) ** _DECAY_INTERVAL
        for weight in self._weights:
            weight.forget(fraction)
