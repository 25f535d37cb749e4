"""The bounded set of arrays between a source's thread and the frame loop."""

from __future__ import annotations

import queue
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Literal

import msgspec

from pipeline.executors.base import Backend
from stages.core.formats import Picture

HELD = 3  # by the executor
WAITING = 2  # one more than the newest, so that a hiccup of the frame loop loses nothing

TimeSource = Literal["driver", "gstreamer", "arrival", "playback"]


class Captured(msgspec.Struct, eq=False):
    """One frame. Its image is the taker's until `Capture.release`."""

    image: Any  # a host array, or a GPU array if the hardware decoder left it there
    format: Picture
    seq: int  # dropped frames are counted
    captured_ns: int  # Unix time
    monotonic_ns: int  # the same moment
    time_source: TimeSource  # who gave that time
    time_s: float  # for speeds: a file's own time from its first frame, or else `monotonic_ns`
    ready_ns: int  # on the monotonic clock, when it had been decoded and was due
    capture_ms: float  # reading and decoding, without the wait for a camera or for a file's pace
    epoch: int  # changes when the source restarts


class Closed(Exception):
    """Ends a source that is being stopped."""


class Slots:
    """A slot is free, filling, waiting or taken. One thread fills them, and another takes them."""

    def __init__(self, backend: Backend) -> None:
        self.dropped = {"overload": 0, "stale": 0}
        self.format: Picture | None = None
        self.filling: Any = None  # the slot that `claim` last gave, until `finish_filling`
        self._backend = backend
        self._on_device = False
        self._lock = threading.RLock()  # taken directly, as a Condition's own methods are Python
        self._changed = threading.Condition(self._lock)  # for the filler, and for a wait for the format
        self._bell: queue.SimpleQueue[None] = queue.SimpleQueue()  # for the taker
        self._own: dict[int, Any] = {}  # by id
        self._free: list[Any] = []
        self._waiting: deque[Captured] = deque()
        self._asked = False
        self._filler_waits = False
        self._closed = False

    def claim(self, format: Picture, on_device: bool = False) -> Any:
        """The slot to fill: the same one until `finish_filling`."""
        if (format, on_device) != (self.format, self._on_device):
            allocate = self._backend.gpu_array if on_device else self._backend.host_array
            own = [allocate(format) for _ in range(HELD + WAITING + 1)]
            self._on_device = on_device
            with self._lock:
                self.format, self._free, self.filling = format, own, None
                self._own = {id(slot): slot for slot in own}
                self._changed.notify_all()
        if self.filling is None:
            with self._lock:
                if self._closed or not self._free:
                    self._wait(lambda: self._free)
                self.filling = self._free.pop()
        return self.filling

    def wait_for_room(self) -> None:
        with self._lock:
            self._wait(lambda: len(self._waiting) < WAITING)

    def wait_until_asked(self) -> None:
        """Until `take` has found nothing waiting."""
        with self._lock:
            self._wait(lambda: self._asked)

    def finish_filling(self) -> bool:
        """The slot now holds a frame. True if every earlier frame has been released."""
        self.filling = None
        return not self._waiting and len(self._free) == len(self._own) - 1

    def put(self, frame: Captured) -> None:
        with self._lock:
            if len(self._waiting) == WAITING:
                self._drop_oldest("overload")
            self._waiting.append(frame)
            self._asked = False
        self.wake()

    def wake(self) -> None:
        if self._bell.empty():
            self._bell.put(None)

    def wait(self, timeout_s: float | None) -> None:
        """Until there may be a frame to take, or `wake` is called for another reason."""
        if not self._closed:
            with suppress(queue.Empty):
                self._bell.get(timeout=timeout_s)

    def take(self, max_age_s: float | None) -> Captured | None:
        with self._lock:
            if max_age_s is not None:
                oldest_ns = time.monotonic_ns() - max_age_s * 1e9
                while self._waiting and self._waiting[0].ready_ns < oldest_ns:
                    self._drop_oldest("stale")
            self._asked |= not self._waiting
            if self._filler_waits:
                self._changed.notify_all()
            return self._waiting.popleft() if self._waiting else None

    def wait_for_format(self, timeout_s: float | None) -> Picture | None:
        with self._lock:
            self._changed.wait_for(lambda: self.format or self._closed, timeout_s)
            return self.format

    def release(self, frame: Captured) -> None:
        with self._lock:
            # A slot of an earlier format is simply let go.
            if id(frame.image) in self._own:
                self._free.append(frame.image)
                if self._filler_waits:
                    self._changed.notify_all()

    def close(self) -> None:
        """No more will be put. Those that wait can still be taken."""
        with self._lock:
            self._closed = True
            self._changed.notify_all()
        self.wake()

    @property
    def drained(self) -> bool:
        return self._closed and not self._waiting

    def _drop_oldest(self, cause: str) -> None:
        self.dropped[cause] += 1
        self.release(self._waiting.popleft())

    def _wait(self, ready: Callable[[], object]) -> None:
        self._filler_waits = True
        self._changed.wait_for(lambda: ready() or self._closed)
        self._filler_waits = False
        if self._closed:
            raise Closed
