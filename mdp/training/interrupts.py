"""Holding Ctrl-C back until an agent is between two steps."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def deferred_interrupt() -> Iterator[threading.Event]:
    """Turn a first Ctrl-C into a set event, and deliver it when the block ends.

    A second Ctrl-C is delivered at once, so a stuck environment can still be stopped.
    """
    interrupted = threading.Event()
    previous = signal.getsignal(signal.SIGINT)
    # Only the main thread gets signals, and one that is ignored or left to the system stays so.
    if threading.current_thread() is not threading.main_thread() or not callable(previous):
        yield interrupted
        return

    def hold(number: int, frame: FrameType | None) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous)

    signal.signal(signal.SIGINT, hold)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous)
    if interrupted.is_set():
        previous(signal.SIGINT, None)
