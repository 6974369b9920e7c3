"""What every side of the benchmark shares: it reads a workload, and prints its timings."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any


def workload() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def time_calls(work: dict[str, Any], call: Callable[[], object]) -> list[float]:
    """Returns the seconds of each call after the warm-up, for about `work["seconds"]` in all."""
    for _ in range(2):
        call()
    times: list[float] = []
    while len(times) < 3 or sum(times) < work["seconds"]:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return times


def report(times: list[float], **more: float) -> None:
    print(json.dumps({"times": times, **more}))
