"""From a subscriber to a sink, until a signal."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from vidmill import Frame, Subscriber

POLL_S = 0.2
SILENCE_S = 3.0


def catch_stop_signals() -> threading.Event:
    """SIGINT and SIGTERM now set the event. Call it before opening a sink, so that the sink gets closed."""
    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    return stopping


def arrivals(
    subscriber: Subscriber[Any], stopping: threading.Event, on_silence: Callable[[], None]
) -> Iterator[list[Frame]]:
    """Each frame's outputs, or none after `POLL_S`. `stopping` ends it between two frames."""
    heard_s: float | None = time.monotonic()
    while not stopping.is_set():
        try:
            given = subscriber.recv(POLL_S)
        except TimeoutError:
            if heard_s and time.monotonic() - heard_s > SILENCE_S:
                on_silence()
                heard_s = None
            yield []
        else:
            yield list(given.values()) if isinstance(given, dict) else [given]
            heard_s = time.monotonic()
