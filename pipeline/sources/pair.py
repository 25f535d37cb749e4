"""Two cameras as one source: their frames paired by capture time, and set side by side."""

from __future__ import annotations

import statistics
import threading
import time
from collections import deque
from contextlib import ExitStack, closing
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from pipeline.executors.cpu import CpuBackend
from pipeline.sources.base import DEFAULT_FPS, Probe, Sample, Samples, Source, gap_s
from pipeline.sources.config import SourceConfig
from pipeline.sources.context import SourceContext, SourceDown
from pipeline.sources.slots import Closed
from stages.core.errors import ConfigError
from stages.core.formats import BAYER, Picture

_WAITING = 8  # frames by which one camera's delivery may lead the other's
_POLL_S = 0.1
_GAPS = 9  # between frames, whose median is a camera's period


class Pair(Source):
    def __init__(self, config: SourceConfig, left: Source, right: Source) -> None:
        super().__init__(config)
        self._sources = left, right
        self.live, self.lossless = left.live, left.lossless
        self.stop_wait_s = left.stop_wait_s + _POLL_S

    def probe(self) -> Probe:
        left, right = (source.probe() for source in self._sources)
        both = _joined(left.format, right.format) if left.format and right.format else None
        return Probe(both, left.frames, left.fps)

    def pictures(self, context: SourceContext) -> Samples:
        context.lost.setdefault("unpaired", 0)
        with ExitStack() as running:
            left, right = eyes = [
                running.enter_context(closing(_Eye(each, context))) for each in self._sources
            ]
            for eye in eyes:  # both are told to stop before either is waited for
                running.callback(eye.context.stopping.set)
            before_s = None
            while pair := _next_pair(left, right, context):
                first, second = pair[0].sample, pair[1].sample
                self.live, self.slack_s = left.source.live, left.source.slack_s
                if decoder := left.context.decoder:
                    context.decode_with(decoder, "a pair is joined on the CPU" if decoder == "cpu" else "")
                format = _joined(first.format, second.format)
                image = np.concatenate((first.image, second.image), axis=1, out=context.claim(format))
                after_s = first.after_s and gap_s(before_s, pair[0].time_s, first.after_s)
                yield replace(first, image=image, format=format, after_s=after_s)
                before_s = pair[0].time_s


class _Timed(NamedTuple):
    time_s: float
    sample: Sample


class _EyeContext(SourceContext):
    """Each picture has an array of its own, since it may wait for its partner."""

    def claim(self, format: Picture) -> np.ndarray:
        return np.empty(format.shape, format.array_dtype)


class _Eye:
    """One of the two sources, on a thread of its own. A camera never waits: its oldest frame makes room."""

    def __init__(self, source: Source, pair: SourceContext) -> None:
        self.source, self._pair = source, pair
        self.context = _EyeContext(source.config, CpuBackend(), pair.keep_all, pair.log)
        self.context.lost["unpaired"] = 0
        self._counted = dict(self.context.lost)  # of those, what the pair has been told
        self._gaps_s: deque[float] = deque(maxlen=_GAPS)
        self._last_s: float | None = None
        self._waiting: deque[_Timed] = deque()
        self._changed = threading.Condition()
        self._ended = False
        self._fault: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="capture eye", daemon=True)
        self._thread.start()

    @property
    def period_s(self) -> float:
        return statistics.median(self._gaps_s or [1 / (self.source.config.fps or DEFAULT_FPS)])

    def take(self) -> _Timed | None:
        """None at its end. It has a deadline of its own, whose fault is raised here."""
        with self._changed:
            while not self._changed.wait_for(lambda: self._waiting or self._ended, _POLL_S):
                if self._pair.stopping.is_set():
                    raise Closed
            self._count_losses()
            if not self._waiting:
                if self._fault:
                    raise self._fault
                return None
            frame = self._waiting.popleft()
            self._changed.notify()
        if self._last_s is not None:
            self._gaps_s.append(frame.time_s - self._last_s)
        self._last_s = frame.time_s
        return frame

    def close(self) -> None:
        self.context.stopping.set()
        self._thread.join()
        self.context.lost["unpaired"] += len(self._waiting)
        self._count_losses()

    def _count_losses(self) -> None:
        lost = dict(self.context.lost)
        for cause, count in lost.items():
            self._pair.lost[cause] += count - self._counted[cause]
        self._counted = lost

    def _run(self) -> None:
        try:
            self._read()
        except SourceDown as fault:
            self._fault = SourceDown(f"{self.source.config.label}: {fault}")
        except Exception as fault:
            self._fault = fault
        with self._changed:
            self._ended = True
            self._changed.notify()

    def _read(self) -> None:
        context, time_s = self.context, 0.0
        context.allow(context.opening_s)
        with closing(self.source.pictures(context)) as samples:
            for sample in samples:
                # Two network cameras' timestamps have no origin in common.
                timed = context.keep_all and sample.time_s is not None and context.config.kind != "network"
                if sample.after_s is not None or timed:
                    time_s = time_s + (sample.after_s or 0) if sample.time_s is None else sample.time_s
                else:
                    arrived_ns = sample.arrived_ns or time.monotonic_ns()
                    time_s = (sample.stamp.monotonic_ns if sample.stamp else arrived_ns) / 1e9
                self._put(_Timed(time_s, sample), waits=sample.after_s is not None or context.keep_all)
                context.allow(context.config.timeout_s + self.source.slack_s)

    def _put(self, frame: _Timed, waits: bool) -> None:
        with self._changed:
            while waits and len(self._waiting) == _WAITING and not self.context.stopping.is_set():
                self._changed.wait(_POLL_S)
            if self.context.stopping.is_set():
                raise Closed
            if len(self._waiting) == _WAITING:
                self._waiting.popleft()
                self.context.lost["unpaired"] += 1
            self._waiting.append(frame)
            self._changed.notify()


def _next_pair(left: _Eye, right: _Eye, context: SourceContext) -> tuple[_Timed, _Timed] | None:
    """Partners are within half of the faster camera's period, so a frame has one at most."""
    first, second, passed = left.take(), right.take(), 0
    while first and second:
        apart_s = first.time_s - second.time_s
        if abs(apart_s) <= min(left.period_s, right.period_s) / 2:
            return first, second
        context.lost["unpaired"] += 1
        if (passed := passed + 1) > 2 * _WAITING and context.overdue:
            raise SourceDown(
                f"its two cameras' frames do not pair: their times are {abs(apart_s):.3f} s apart"
            )
        first, second = (left.take(), second) if apart_s < 0 else (first, right.take())
    context.lost["unpaired"] += bool(first or second)
    return None


def _joined(left: Picture, right: Picture) -> Picture:
    if not (left.sized and right.sized):
        return left.but(width=0, height=0)
    if left != right or (left.space in BAYER and left.width % 2):
        raise ConfigError(
            f"a pair needs one format, of even width if it is Bayer, but has {left} and {right}"
        )
    return left.but(width=2 * left.width)
