"""What every side of the benchmark shares: it reads a workload, and runs in turns."""

import json
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn


def workload() -> dict[str, Any]:
    return json.loads(sys.argv[1])


def end_turn(times: list[float], **more: float) -> None:
    """Reports a turn, and sleeps until the next. The end of the input ends the process."""
    print(json.dumps({"times": times, **more}), flush=True)
    if not sys.stdin.readline():
        sys.exit()


class Turns:
    """Times the calls between two `tick`s. The first turn is three calls to warm up."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._times, self._warm = seconds, list[float](), False
        self._last = time.perf_counter()

    def tick(self, **more: float) -> None:
        self._times.append(time.perf_counter() - self._last)
        if sum(self._times) >= self._seconds if self._warm else len(self._times) == 3:
            end_turn(self._times, **more)
            self._times, self._warm = [], True
        self._last = time.perf_counter()


def take_turns(work: dict[str, Any], call: Callable[[], dict[str, float] | None]) -> NoReturn:
    """Times `call` for as long as the benchmark asks. It may return more to report."""
    turns = Turns(work["seconds"])
    while True:
        turns.tick(**call() or {})


def answer_in_turns(work: dict[str, Any], answer: Callable[[list[str]], object]) -> None:
    """Times the answers to all `texts`, `rows` at a time. Or it only prints that to the `first`."""
    if "first" in work:
        print(answer([work["first"]]), flush=True)
        return
    texts = work["texts"]
    rows = work["rows"]

    def call() -> None:
        for start in range(0, len(texts), rows):
            answer(texts[start : start + rows])

    take_turns(work, call)
