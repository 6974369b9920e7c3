"""Refuses a model that cannot fit into memory, before its weights are fetched or loaded."""

import contextlib
import os
from pathlib import Path

import tensorflow as tf

from tfseq.core.errors import ConfigError

_BYTES_PER_WEIGHT = 4
_COPIES_IN_TRAINING = 4  # The weights, their gradients, and Adam's two moments.


def memory_limit() -> int:
    """Returns the bytes of this machine's memory, or those of a container's share if less."""
    limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    with contextlib.suppress(OSError, ValueError):
        limit = min(limit, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return limit


def check_memory(name: str, num_weights: int, trains_whole: bool) -> None:
    """Counts only what is sure to be needed. A GPU's memory is not checked."""
    if tf.config.get_visible_devices("GPU"):
        return
    limit = memory_limit()
    size = num_weights * _BYTES_PER_WEIGHT
    if size > limit:
        need = f"take {size / 1e9:.1f} GB"
        fix = "use a smaller model"
    elif trains_whole and _COPIES_IN_TRAINING * size > limit:
        need = f"take {_COPIES_IN_TRAINING * size / 1e9:.1f} GB to train"
        fix = "set pretrained_opts.lora=8, or use a smaller model"
    else:
        return
    problem = f"the {num_weights / 1e6:,.0f} million weights of {name} {need}"
    raise ConfigError("pretrained", f"{problem}, but there are {limit / 1e9:.1f} GB; {fix}")
