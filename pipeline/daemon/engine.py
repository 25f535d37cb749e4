"""A frame's path from its slot to the ring. It has no thread: whoever has the frame calls it."""

from __future__ import annotations

import math
import threading
import time
from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

from pipeline.daemon.host_stages import HostStages
from pipeline.daemon.jobs import Arrays, WorkerSet
from pipeline.daemon.telemetry import Telemetry
from pipeline.executors.base import Executor
from pipeline.faults import ThrottledLog, is_fatal, is_transient, log_fields, reason_of
from pipeline.plan import Plan
from pipeline.publish import Publisher, Reservation, Stamp
from pipeline.sources import Capture, Captured
from stages.core.formats import Picture

# Subscribers are roused for a frame that is this long on the GPU. A shorter one leaves no wait in which to do
# it, and during a longer one they would go back to sleep.
_LEAST_ROUSING_MS, _MOST_ROUSING_MS = 0.15, 0.6


class Swap(NamedTuple):
    """All that changes between two frames. Every part has been built beforehand."""

    plan: Plan | None
    executor: Executor | None  # None to keep the running one
    workers: WorkerSet | None
    offer: Callable[[], None]  # puts the plan's formats in force at the publisher
    capture: Capture | None  # None to keep the source
    unfit: Picture | None  # a format that the stages cannot take


class Engine:
    """Each public method holds the one lock, and only its holder writes. Any thread may read the fields."""

    def __init__(self, capture: Capture, publisher: Publisher, limit: int | None) -> None:
        self.capture = capture  # whose frames it takes
        self.executor: Executor | None = None
        self.unfit: Picture | None = None
        self.telemetry = Telemetry()
        self.host_stages = HostStages(publisher, self.telemetry.record_rows)
        self.frames = 0
        self.frame_s = math.inf  # how long the last frame took, from its slot to its subscribers
        self.dropped = Counter(damaged=0, failed=0)
        self.fault = ""  # why the last frame failed, if it did
        self.failure = ""  # why a file's frames can never run, until it is opened afresh
        self._publisher, self._limit = publisher, limit
        self._log = ThrottledLog(camera=publisher.camera)
        self._lock = threading.Lock()
        self._swapped = threading.Condition(self._lock)
        self._swap_waits = False  # written by the thread that swaps, before it has the lock
        self._in_flight: deque[tuple[Captured, Reservation, Arrays]] = deque()
        self._executor_ms = 0.0  # of the last frame
        self._fitting: Picture | None = None  # the last frame's format, since comparing two is slow
        self._epoch: int | None = None  # the source's, which changes when it restarts or loops
        self._resets = 0  # unlike an epoch, it also counts changes of source
        self._source_restarts = self._earlier_restarts = 0  # a file's looping is not one

    @property
    def at_limit(self) -> bool:
        return self.frames == self._limit

    def fits(self, format: Picture | None) -> bool:
        executor = self.executor
        return executor is not None and executor.plan.captured == format

    def push(self, frame: Captured, capture: Capture, wait: bool = False) -> bool:
        """Launch a frame, and with `wait` publish it too. After False, it is still the caller's."""
        with self._lock:
            while self._swap_waits:  # a lock is not fair, and frames without a pause would keep a swap out
                self._swapped.wait()
            if self.frames + len(self._in_flight) == self._limit:
                self._drain()
            fits = frame.format is self._fitting or self.fits(frame.format)
            if capture is not self.capture or self.failure or self.at_limit or not fits:
                self._drain()
                return False
            self._fitting = frame.format
            self._launch(frame, rouse=wait and _LEAST_ROUSING_MS < self._executor_ms < _MOST_ROUSING_MS)
            if wait:
                self._drain()
            return True

    def collect(self) -> bool:
        """Publish the oldest frame in flight. False if there is none."""
        with self._lock:
            if not self._in_flight:
                return False
            self._publish()
            return True

    def swap(self, swap: Swap) -> bool:
        """False, with nothing changed, if the executor cannot run the plan. One thread calls it."""
        self._swap_waits = True
        with self._lock:
            self._swap_waits = False
            self._swapped.notify_all()
            self._drain()
            running, plan = self.executor, swap.plan
            executor = (swap.executor or running) if plan else None
            if plan and not (executor and (executor.plan is plan or executor.retune(plan))):
                return False
            if executor and running and executor is not running:
                executor.inherit(running)
            swap.offer()
            self.host_stages.install(swap.workers)
            self.executor, self.unfit, self._fitting = executor, swap.unfit, None
            if swap.capture:
                self._earlier_restarts += self.capture.reconnects + 1
                old, self.capture, self._epoch, self.failure = self.capture, swap.capture, None, ""
                old.wake()
            return True

    def wait_for_swap(self, timeout_s: float) -> None:
        with self._lock:
            self._swapped.wait(timeout_s)

    def close(self) -> None:
        with self._lock:
            executor, self.executor, self._fitting = self.executor, None, None
            self._in_flight.clear()
            self.host_stages.install(None)
            if executor:
                executor.close()

    def _launch(self, frame: Captured, rouse: bool) -> None:
        executor, reservation, transfers = self.executor, Reservation(), {}
        assert executor
        try:
            if frame.epoch != self._epoch:
                self._drain()
                executor.reset()
                self._epoch, self._resets = frame.epoch, self._resets + 1
                self._source_restarts = self._earlier_restarts + self.capture.reconnects
            executor.launch(frame.image)
            reservation = self._publisher.reserve(executor.plan.device_outputs)
            if rouse:
                self._publisher.rouse(reservation)
            transfers = self.host_stages.lend()
            executor.submit(frame.image, reservation.into | transfers)
        except Exception as error:
            return self._drop(frame, reservation, transfers, error)
        self._in_flight.append((frame, reservation, transfers))
        if len(self._in_flight) == executor.lanes:
            self._publish()

    def _publish(self) -> None:
        """Wait for the oldest frame in flight, and hand it to its subscribers and to the host stages."""
        assert self.executor
        frame, reservation, transfers = self._in_flight.popleft()
        stamp = Stamp(
            frame.seq, frame.captured_ns, frame.monotonic_ns, self._source_restarts, frame.time_source
        )
        try:
            result = self.executor.collect()
            if result.damaged:
                return self._drop(frame, reservation, transfers, result.damaged)
            collected_ns = time.monotonic_ns()
            self._publisher.publish(reservation, result, stamp)
        except Exception as error:
            return self._drop(frame, reservation, transfers, error)
        published_ns = time.monotonic_ns()
        self.capture.release(frame)
        self.frames, self.fault = self.frames + 1, ""
        self.frame_s = (published_ns - frame.ready_ns) / 1e9
        self._executor_ms = sum(result.stage_ms.values())
        if transfers:
            self.host_stages.start(transfers, stamp, frame.time_s, self._resets, result.stage_ms)
        self.telemetry.rate.record((published_ns, frame.monotonic_ns))
        self.telemetry.record(
            {
                "capture": frame.capture_ms,
                **result.stage_ms,
                "publish": (published_ns - collected_ns) / 1e6,
                "total": self.frame_s * 1e3 + frame.capture_ms,
            }
        )

    def _drain(self) -> None:
        while self._in_flight:
            self._publish()

    def _drop(
        self, frame: Captured, reservation: Reservation, transfers: Arrays, cause: Exception | str
    ) -> None:
        """A frame has failed, or is damaged in the way that `cause` says."""
        if isinstance(cause, Exception) and is_fatal(cause):
            raise cause
        self._publisher.abandon(reservation)
        self.host_stages.take_back(transfers)
        self.capture.release(frame)
        if isinstance(cause, str):
            self.dropped["damaged"] += 1
            return self._log.warning("frame_damaged", reason=cause)
        self.dropped["failed"] += 1
        self.fault = reason_of(cause)
        if is_transient(cause) or self.frames or self.capture.live:
            self._log.warning("frame_failed", **log_fields(cause))
        else:
            self.failure = self.fault
