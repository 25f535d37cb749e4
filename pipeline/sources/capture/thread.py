"""The thread that runs a source: it paces files, loops them, and reconnects cameras."""

from __future__ import annotations

import itertools
import math
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, Literal

import structlog

from pipeline.executors.base import Backend, BackendError
from pipeline.redaction import redact
from pipeline.sources import layout
from pipeline.sources.base import Sample
from pipeline.sources.capture.pace import Pace
from pipeline.sources.capture.timeline import Timeline
from pipeline.sources.config import SourceConfig
from pipeline.sources.context import NO_FRAMES, Decoder, SourceContext, SourceDown
from pipeline.sources.decoders.hardware import check_decode
from pipeline.sources.kinds import source_for
from pipeline.sources.slots import Captured, Closed, TimeSource
from stages.core.errors import ConfigError
from stages.core.formats import Picture

State = Literal["starting", "running", "down", "finished"]
TakeHere = Callable[[Captured, float], bool]

FIRST_RETRY_S = 0.1
LONGEST_RETRY_S = 2.0
_YIELD_S = 0.002  # for a frame to get through, before making the next one takes turns at the GIL
_SHORT_SLEEP_S = 0.05  # a stop may wait this long, which spares a frame the Python in `Event.wait`


class Capture:
    """Fills slots from `backend` on a thread of its own. Up to three may be taken at once.

    When frames are not taken in time the oldest are dropped. With `keep_all` none is: the source waits,
    a file is not paced, and a source that fails is an error instead of being retried.
    """

    def __init__(
        self,
        config: SourceConfig,
        backend: Backend,
        keep_all: bool = False,
        *,
        camera: str = "",
    ) -> None:
        check_decode(config, backend)
        self.config = config
        self.state: State = "starting"
        self.reason = ""  # why it is down
        self.reconnects = 0
        self._source = source_for(config)
        self._log = structlog.get_logger().bind(camera=camera, source=config.label)
        self._context = SourceContext(config, backend, keep_all, self._log)
        self._slots = self._context.slots
        self._pace = Pace()
        self._timeline = Timeline()
        self._state_lock = threading.Lock()
        self._thread_name = f"capture {camera}"
        self._thread: threading.Thread | None = None
        self._start_at_s = math.inf  # when to try again to start the thread
        self._error: Exception | None = None
        self._first_seq = 0
        self._take_here: TakeHere | None = None
        self._given = 0
        self._epoch = 0
        self._format: Picture | None = None
        self._of_format = 0  # frames since the format last changed

    def start(self, first_seq: int = 0, take_here: TakeHere | None = None) -> None:
        """Returns at once, whether or not the source is there.

        While no earlier frame is out, `take_here` is offered each new one on the source's thread, with the
        seconds for which the source was idle before it. Unless it gives True, the frame waits for `take`.
        """
        self._first_seq, self._take_here = first_seq, take_here
        thread = threading.Thread(target=self._run, name=self._thread_name, daemon=True)
        try:
            thread.start()
        except (RuntimeError, MemoryError) as fault:
            if self._context.keep_all:
                raise
            self._start_at_s = time.monotonic() + FIRST_RETRY_S
            self._mark_down(_reason(fault))
        else:
            self._thread, self._start_at_s = thread, math.inf

    def wait_for_format(self, timeout: float | None = None) -> Picture | None:
        """The source's format once it has a frame, without taking one. A file waits for the first `take`."""
        format = self._slots.wait_for_format(timeout)
        self._supervise()
        return format

    def take(self, timeout: float | None = None) -> Captured | None:
        """The oldest waiting frame, or None after `timeout` seconds or at the end.

        After its last frame, a source that failed for good raises here: a ConfigError for a bad file.
        """
        deadline_s = time.monotonic() + (math.inf if timeout is None else timeout)
        max_age_s = self.config.timeout_s if self._real_time else None
        while not (frame := self._slots.take(max_age_s)) and not self._slots.drained:
            if (left_s := deadline_s - time.monotonic()) <= 0:
                break
            self.wait(None if timeout is None else left_s)
        if frame is None and self._error and self._slots.drained:
            raise self._error
        self._supervise()
        return frame

    def wait(self, timeout: float | None) -> None:
        """Until there may be a frame to take, or `wake` is called."""
        self._slots.wait(timeout)

    def wake(self) -> None:
        self._slots.wake()

    def release(self, frame: Captured) -> None:
        """Give a taken frame's slot back, once."""
        self._slots.release(frame)

    def stop(self, wait: bool = True) -> None:
        """Waits about a second at most, and leaves a source that is hung in a driver to its daemon thread.

        To stop several, call each with `wait=False` first.
        """
        self._start_at_s = math.inf
        self._context.stopping.set()
        self._slots.close()
        if wait and self._thread:
            self._thread.join(self._source.stop_wait_s)

    @property
    def next_seq(self) -> int:
        """Frames that were lost on the way have their numbers too."""
        return self._first_seq + self._given + sum(self._context.lost.values())

    @property
    def dropped(self) -> dict[str, int]:
        """Frames by cause: `overload`, `stale`, `damaged`, or lost by the `driver` or GStreamer."""
        return self._slots.dropped | self._context.lost

    @property
    def finished(self) -> bool:
        """It has ended or been stopped, and every frame has been taken."""
        return self._slots.drained and not self._error

    @property
    def live(self) -> bool:
        return self._source.live

    @property
    def decoder(self) -> Decoder | None:
        """None until a compressed frame has come."""
        return self._context.decoder

    @property
    def decoder_reason(self) -> str:
        """Why the decoder is the CPU."""
        return self._context.decoder_reason

    @property
    def _real_time(self) -> bool:
        return self._source.live and not self._context.keep_all

    def _supervise(self) -> None:
        """On the taker's thread, because the source's may be hung in a call, or may not have started."""
        if time.monotonic() > self._start_at_s:
            self.start(self._first_seq, self._take_here)
        elif self._real_time and self.state != "down" and self._context.overdue:
            self._mark_down(NO_FRAMES)

    def _run(self) -> None:
        try:
            self._play_and_retry()
        except Closed:
            pass
        except Exception as error:
            self._error = error
        finally:
            with self._state_lock:
                self.state = "finished"
            self._slots.close()

    def _play_and_retry(self) -> None:
        retry_s = FIRST_RETRY_S
        while not self._context.stopping.is_set():
            began_s, given = time.monotonic(), self._given
            try:
                self._play()
                if self._real_time:
                    raise SourceDown("the stream ended")
                if self.live or not self.config.loop or self._given == given:
                    return
                self._epoch += 1
            except Closed:
                raise
            except Exception as fault:
                self._raise_if_final(fault)
                self._mark_down(_reason(fault))
                # A source that fails straight after its first frames keeps backing off.
                if self._given > given and time.monotonic() - began_s > LONGEST_RETRY_S:
                    retry_s = FIRST_RETRY_S
                self._context.stopping.wait(retry_s)
                retry_s = min(2 * retry_s, LONGEST_RETRY_S)

    def _raise_if_final(self, fault: Exception) -> None:
        """Every fault is taken as transient, except a bad file and a failed GPU."""
        if isinstance(fault, ConfigError):
            # A looping file that has played is being replaced, or its disk is away.
            if not (self._real_time or (self.config.loop and self._given and not self._context.keep_all)):
                raise ConfigError(redact(str(fault))) from None
        elif isinstance(fault, SourceDown):
            if self._context.keep_all:
                raise ConfigError(f"{self.config.label}: {redact(str(fault))}") from None
        elif self._context.keep_all or (
            isinstance(fault, BackendError) and not isinstance(fault, MemoryError)
        ):
            raise fault

    def _play(self) -> None:
        context = self._context
        # A file that is played once goes on from where a fault stopped it.
        played = 0 if self.config.loop or self.config.kind == "demo" else self._given
        context.allow(context.opening_s)
        with closing(self._source.pictures(context)) as pictures:
            for count in itertools.count():
                asked_ns = time.monotonic_ns()
                if (picture := next(pictures, None)) is None:
                    return
                # What comes after a silence may have sat in a buffer, which only reopening empties.
                if count and context.overdue and self._real_time:
                    raise SourceDown("it stalled")
                context.deadline_s = math.inf
                context.check()
                if count >= played or self.live:
                    self._deliver(picture, asked_ns)
                context.allow(self.config.timeout_s + self._source.slack_s)

    def _deliver(self, picture: Sample, asked_ns: int) -> None:
        began_ns = picture.arrived_ns or asked_ns
        slot, format = self._into_slot(picture)
        capture_ms = (time.monotonic_ns() - began_ns) / 1e6
        if self.state != "running":
            self._mark_up(format)
        self._of_format = self._of_format + 1 if format is self._format or format == self._format else 0
        self._format = format
        spare_s = 0.0
        if picture.after_s is not None and not self._context.keep_all:
            spare_s = self._wait_until_due(1 / self.config.fps if self.config.fps else picture.after_s)
        if self._context.keep_all or self._source.lossless:
            self._slots.wait_for_room()
        self._context.check()

        now_ns = time.monotonic_ns()
        time_source: TimeSource
        if picture.after_s is not None:
            monotonic_ns, time_source, unix_ns = now_ns, "playback", None
        else:
            monotonic_ns, time_source, unix_ns = picture.stamp or (began_ns, "arrival", None)
        unix_ns = unix_ns or time.time_ns() - (now_ns - monotonic_ns)
        time_s, seq = self._timeline.time_of(picture, monotonic_ns), self.next_seq
        frame = Captured(
            slot, format, seq, unix_ns, monotonic_ns, time_source, time_s, now_ns, capture_ms, self._epoch
        )
        self._given += 1
        alone = self._slots.finish_filling()
        if alone and self._take_here and self._take_here(frame, (began_ns - asked_ns) / 1e9 + spare_s):
            return
        self._slots.put(frame)
        if spare_s > 2 * _YIELD_S:
            time.sleep(_YIELD_S)

    def _into_slot(self, picture: Sample) -> tuple[Any, Picture]:
        if picture.image is self._slots.filling:
            return picture.image, picture.format
        format = layout.wanted(picture.format, self.config.format)
        slot = self._slots.claim(format)
        if format.compressed:
            picture.image.write(slot)
        elif format is picture.format or format == picture.format:
            slot[...] = picture.image
        else:
            layout.convert(picture.image, slot, format)
        return slot, format

    def _wait_until_due(self, period_s: float) -> float:
        """Gives the seconds that the frame was early."""
        # The taker compiles for a new format before or after its first frame, and a file waits for both.
        settled = self._of_format > 1
        if not settled:
            self._slots.wait_until_asked()
        early_s = self._pace.wait_s(period_s, settled, self._source.catches_up)
        if early_s > _SHORT_SLEEP_S:
            self._context.stopping.wait(early_s)
        else:
            time.sleep(max(early_s, 0))  # a source that is never early must still give up the GIL
        return early_s

    def _mark_up(self, format: Picture) -> None:
        with self._state_lock:
            if self._format is not None:
                self.reconnects += 1
                self._epoch += 1
            self.state, self.reason = "running", ""
            self._log.info(
                "source_up", format=str(format), decoder=self.decoder, decoder_reason=self.decoder_reason
            )

    def _mark_down(self, reason: str) -> None:
        with self._state_lock:
            if self._context.stopping.is_set() or self.state == "finished":
                return
            self.reason = redact(reason)
            if self.state != "down":
                self.state = "down"
                self._log.warning("source_down", reason=self.reason)


def _reason(fault: Exception) -> str:
    if isinstance(fault, SourceDown | ConfigError):
        return str(fault)
    return "out of memory" if isinstance(fault, MemoryError) else f"{type(fault).__name__}: {fault}"
