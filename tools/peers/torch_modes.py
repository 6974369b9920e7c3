"""What the PyTorch sides share: each runs eagerly, or with its model under `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from timing import workload


def maybe_compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compiles `function` if this side asks for it. Fixed shapes give the fastest code."""
    if workload().get("compile"):
        return torch.compile(function, dynamic=False)
    return function
