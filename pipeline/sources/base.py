"""What one kind of source provides."""

from __future__ import annotations

import time
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

from pipeline.sources.config import SourceConfig
from pipeline.sources.context import SourceContext
from pipeline.sources.slots import TimeSource
from stages.core.formats import Picture

DEFAULT_FPS = 30.0
_LONGEST_GAP_S = 10.0  # between two frames of a video; a longer one is not waited out
_OLDEST_STAMP_NS = 10 * 10**9


@dataclass(frozen=True)
class Probe:
    """What is known of a source before any device opens."""

    format: Picture | None  # possibly unsized; None if only its first frame can tell
    frames: int | None = None  # a file's own count, which is often wrong: for progress bars only
    fps: float | None = None


class CaptureTime(NamedTuple):
    """When a picture was captured, and who says so."""

    monotonic_ns: int
    source: TimeSource
    unix_ns: int | None = None  # if it is already known


class Sample(msgspec.Struct):
    image: Any  # an array or a `Jpeg`: copied into a slot, unless `SourceContext.claim` gave it
    format: Picture
    after_s: float | None = None  # a file's time since the picture before; None if it arrives by itself
    arrived_ns: int | None = None  # `time.monotonic_ns` when the wait for it ended and decoding began
    stamp: CaptureTime | None = None  # if there is a better time than that of its arrival
    time_s: float | None = None  # its timestamp in a file, from any origin


Samples = Generator[Sample, None, None]


class Source:
    """Making one opens nothing."""

    live = False  # a live source that ends or falls silent is down; any other has finished
    lossless = False  # it waits for a slow chain instead of dropping frames
    catches_up = False  # it is paced, but goes on without its player, so lost time must be made up
    slack_s = 0.0  # how much longer than `timeout_s` its frames may take in the ordinary course
    stop_wait_s = 0.8  # how long it deserves to close in good order

    def __init__(self, config: SourceConfig) -> None:
        self.config = config

    def probe(self) -> Probe:
        """Raises ConfigError for whatever can be found wrong without a device or a network."""
        raise NotImplementedError

    def pictures(self, context: SourceContext) -> Samples:
        """Open, yield each picture, and close. It is called again to loop or to reconnect.

        Every wait calls `context.check` at least once a second.
        """
        raise NotImplementedError


def gap_s(before_s: float | None, time_s: float | None, usual_s: float) -> float:
    """How long to wait between two frames of a video, by their timestamps if those make sense."""
    if before_s is None or time_s is None or not 0 < time_s - before_s <= _LONGEST_GAP_S:
        return usual_s
    return time_s - before_s


def driver_stamp(clock_ns: int | None, source: TimeSource) -> CaptureTime | None:
    """None unless the time is a recent one on the monotonic clock, which is not every driver's."""
    if clock_ns is None or not 0 <= time.monotonic_ns() - clock_ns < _OLDEST_STAMP_NS:
        return None
    return CaptureTime(clock_ns, source)
