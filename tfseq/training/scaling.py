"""Tells the user when more replicas are slower than one."""

import logging
import time

import numpy as np
import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.structs import Batch, State
from tfseq.tasks.base import Task
from tfseq.training.steps import Steps, Sums

log = logging.getLogger(__name__)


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
