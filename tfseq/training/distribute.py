"""Chooses the devices of a run, and makes the TensorFlow strategy that mirrors it over them."""

import contextlib
import glob
import os
from typing import Any, TypeAlias

import tensorflow as tf

from tfseq.config.settings import Settings
from tfseq.core.errors import ConfigError
from tfseq.core.logs import log
from tfseq.core.process import environment
from tfseq.training.cluster import join_workers
from tfseq.training.tf_config import listed_workers

Strategy: TypeAlias = tf.distribute.Strategy


def make_strategy(settings: Settings, join: bool) -> Strategy:
    """Returns a strategy with a replica on each GPU, or else on each of some logical CPUs.

    With `join`, it spans all the workers that TF_CONFIG lists.
    """
    if settings.device == "cpu" and tf.config.get_visible_devices("GPU"):
        tf.config.set_visible_devices([], "GPU")
    if settings.device != "cpu":
        _warn_of_unusable_gpu()
    gpus = tf.config.get_visible_devices("GPU")
    _let_memory_grow(gpus)

    if join:
        addresses = listed_workers()
        if len(addresses) > 1:
            return _cluster_strategy(settings, addresses, len(gpus))
    if gpus:
        return _gpu_strategy(settings.replicas or len(gpus))
    return _cpu_strategy(settings.replicas or 1)


def check_device(settings: Settings, training: bool) -> None:
    """Refuses to train without the GPU that a config asks for. Other jobs only warn."""
    if settings.device == "gpu" and not tf.config.get_visible_devices("GPU"):
        problem = "is 'gpu', but TensorFlow finds none"
        if training:
            raise ConfigError("device", f"{problem}; remove it, or set 'cpu'")
        log.warning("device: %s, so this runs on the CPU", problem)


def _cluster_strategy(settings: Settings, addresses: list[str], num_gpus: int) -> Strategy:
    """Returns a strategy in which each worker has a replica on each GPU, or one on its CPU."""
    num_devices = len(addresses) * max(1, num_gpus)
    replicas = settings.replicas
    if replicas is not None and replicas != num_devices:
        problem = f"is {replicas}, but the workers of TF_CONFIG have {num_devices} devices in all"
        raise ConfigError("replicas", f"{problem}; remove it")
    if num_gpus == 0:
        _configure_cpus(1)
    nccl = num_gpus > 0 and settings.worker_exchange == "auto"
    return join_workers(addresses, settings.worker_timeout, nccl)


def _gpu_strategy(replicas: int) -> Strategy:
    devices = tf.config.list_logical_devices("GPU")
    if len(devices) < replicas:
        raise ConfigError("replicas", f"is {replicas}, but there are {len(devices)} GPUs")
    return _mirrored_strategy(devices[:replicas], cross_device_ops=None)


def _cpu_strategy(replicas: int) -> Strategy:
    _configure_cpus(replicas)
    devices = tf.config.list_logical_devices("CPU")
    if len(devices) < replicas:
        reason = "TensorFlow ran an op before tfseq could make more"
        problem = f"is {replicas}, but there are {len(devices)} CPUs ({reason})"
        raise ConfigError("replicas", problem)
    return _mirrored_strategy(devices[:replicas], tf.distribute.ReductionToOneDevice())


def _mirrored_strategy(devices: list[Any], cross_device_ops: Any) -> Strategy:
    with environment(TF_CONFIG=None):  # TensorFlow would read it, though this process is alone.
        return tf.distribute.MirroredStrategy(devices, cross_device_ops=cross_device_ops)


def _warn_of_unusable_gpu() -> None:
    user_hides_gpus = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if user_hides_gpus or tf.config.list_physical_devices("GPU"):
        return
    if _has_nvidia_gpu():
        log.warning(
            "there is an NVIDIA GPU, but TensorFlow cannot use it, so this runs on the CPU; "
            "run `pip install '.[gpu]'` in tfseq's folder; "
            "TF_CPP_MIN_LOG_LEVEL=0 shows which library is missing"
        )


def _has_nvidia_gpu() -> bool:
    return bool(glob.glob("/dev/nvidia[0-9]*"))


def _let_memory_grow(gpus: list[Any]) -> None:
    """Has TensorFlow take GPU memory only as it needs it.

    It would otherwise take nearly all, and leave none for an evaluation beside the run.
    """
    if "TF_FORCE_GPU_ALLOW_GROWTH" in os.environ:  # The user has chosen.
        return
    for gpu in gpus:
        # This fails if the program that calls tfseq has already set up the GPU.
        with contextlib.suppress(RuntimeError, ValueError):
            tf.config.experimental.set_memory_growth(gpu, True)


def _configure_cpus(count: int) -> None:
    """Splits the CPU into `count` logical devices, unless TensorFlow has already fixed them."""
    with contextlib.suppress(RuntimeError):
        cpu = tf.config.list_physical_devices("CPU")[0]
        devices = [tf.config.LogicalDeviceConfiguration()] * count
        tf.config.set_logical_device_configuration(cpu, devices)
        # Each replica runs one op at a time, so that results repeat: the order in which AddN sums
        # depends on which other ops still hold its inputs. Each op still has threads of its own.
        tf.config.threading.set_inter_op_parallelism_threads(count)
