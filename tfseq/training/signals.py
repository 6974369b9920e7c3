"""Holds back SIGINT and SIGTERM, so that training can finish its step and save before it ends."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yields a list that receives the numbers of the signals. A second Ctrl-C acts at once."""
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    former_handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread may set handlers.
        for number in (signal.SIGINT, signal.SIGTERM):
            former_handlers[number] = signal.signal(number, note)
    try:
        yield received
    finally:
        for number, handler in former_handlers.items():
            signal.signal(number, handler)
