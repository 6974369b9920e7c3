"""Finds how many threads the native kernel may use."""

import contextlib
import math
import os
from pathlib import Path

import tensorflow as tf


def thread_limit() -> int:
    """Returns the threads that the process may use: the lowest limit that anything sets."""
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count() or 1
    limits = [cores, tf.config.threading.get_intra_op_parallelism_threads()]
    for name in ("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"):
        with contextlib.suppress(KeyError, ValueError):
            limits.append(int(os.environ[name].split(",")[0]))
    with contextlib.suppress(OSError, ValueError):  # A container's quota.
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        limits.append(math.ceil(int(quota) / int(period)))
    return min(limit for limit in limits if limit > 0)  # 0 stands for no limit.


def threads_per_replica() -> int:
    """Returns each replica's share of `thread_limit`."""
    if not tf.distribute.has_strategy():
        return thread_limit()
    replicas = len(tf.distribute.get_strategy().extended.worker_devices)
    return max(1, thread_limit() // replicas)
