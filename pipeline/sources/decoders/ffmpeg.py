"""Opening a stream with FFmpeg, through PyAV, so that every wait in it ends with the source's own.

OpenCV's reader would give half a frame as a whole one, and one False for every kind of failure.
"""

from __future__ import annotations

import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Any

import msgspec

from pipeline.sources.context import NO_FRAMES, SourceContext, SourceDown
from stages.core.formats import Picture

if TYPE_CHECKING:
    from av import Packet, VideoStream
    from av.container import InputContainer

_OPTIONS = {
    "analyzeduration": "100000",  # frames read while FFmpeg studies the stream are old when it is done
    "fpsprobesize": "0",
    "pattern_type": "none",  # a % in the name of an image is no frame number
}
_SPARE_S = 75.0  # PyAV's own timeout is past any deadline, since it is the context that ends a wait
_WAITED_NS = 2_000_000  # a read this slow found no backlog
_REORDERED_S = 1.0  # the most that one step back can add to a backlog

# The options are for whichever format and protocol turn up.
warnings.filterwarnings("ignore", "The demuxer did not use these options")


class Arrival(msgspec.Struct):
    packet: Packet
    arrived_ns: int
    waited_ns: int
    time_s: float | None  # its own timestamp


class _Clock(threading.local):
    """The clock that PyAV times its waits by. It races ahead on a thread whose context has stopped waiting.

    PyAV has no call that interrupts a read, and its own timeout starts again at each packet of any kind.
    """

    context: SourceContext | None = None
    racing = False

    def monotonic(self) -> float:
        now_s, context = time.monotonic(), self.context
        if context and (now_s > context.deadline_s or context.stopping.is_set()):
            self.racing = True
        return now_s * 1e12 if self.racing else now_s


_clock = _Clock()


@contextmanager
def opened(
    target: Any, context: SourceContext, format: str | None = None, io_open: Any = None, /, **options: str
) -> Iterator[VideoStream]:
    """The first video stream of a URL, a path or a file object. `io_open` opens URLs in FFmpeg's place."""
    with _container(target, context, options, format, io_open) as container:
        if not container.streams.video:
            raise SourceDown("it has no video")
        if container.streams.video[0].codec_context is None:
            raise SourceDown("its video is in a codec that FFmpeg cannot decode")
        check_size(container.streams.video[0])
        yield container.streams.video[0]


def check_size(stream: VideoStream) -> None:
    """Refuses an oversized video from its header."""
    Picture(stream.codec_context.width, stream.codec_context.height)


def download(url: str, file: IO[bytes], context: SourceContext, **options: str) -> None:
    """Through FFmpeg, so that passwords and certificates work as they do for a stream."""
    with _container(url, context, options | {"raw_packet_size": str(1 << 20)}, "data") as container:
        for packet in container.demux():
            context.check()
            context.allow(context.opening_s)
            file.write(bytes(packet))
    file.seek(0)


@contextmanager
def _container(
    target: Any, context: SourceContext, options: dict[str, str], format: str | None, io_open: Any = None
) -> Iterator[InputContainer]:
    import av  # slow to import, and many daemons never need it

    av.container.core.time = _clock  # type: ignore[attr-defined]
    outer, _clock.context, _clock.racing = _clock.context, context, False
    version = int(av.__version__.split(".")[0])
    # Before 17 it has a clock of its own, so its timeout must end a wait. Before 19 a title must be UTF-8.
    timeout_s = context.opening_s + (_SPARE_S if version >= 17 else 0)
    lenient: Any = {"metadata_errors": "replace"} if version < 19 else {}
    try:
        with av.open(
            target, "r", format, None, _OPTIONS | options, timeout=timeout_s, io_open=io_open, **lenient
        ) as container:
            yield container
    except (av.FFmpegError, OSError) as error:
        context.check()
        # The error's whole message has the URL.
        raise SourceDown(NO_FRAMES if isinstance(error, av.ExitError) else error.strerror) from None
    finally:
        _clock.context, _clock.racing = outer, False


def container_of(stream: VideoStream) -> InputContainer:
    return stream.container  # type: ignore[return-value]


def arrivals(stream: VideoStream, context: SourceContext) -> Iterator[Arrival]:
    """Its packets. The last is empty, and flushes a decoder."""
    tick_s, asked_ns = float(stream.time_base or 0), time.monotonic_ns()
    for packet in container_of(stream).demux():
        arrived_ns = time.monotonic_ns()
        context.check()
        if packet.stream is not stream:  # such as sound, which may go on when the pictures stop
            continue
        time_s = None if packet.pts is None else packet.pts * tick_s
        yield Arrival(packet, arrived_ns, arrived_ns - asked_ns, time_s)
        asked_ns = time.monotonic_ns()


def keeping_up(packets: Iterator[Arrival], context: SourceContext) -> Iterator[Arrival]:
    """A live stream's packets, until they have piled up for `timeout_s`, which only reopening cures.

    The backlog grows by the time that passes less the time that the packets span. A step in their
    timestamps that no camera's rate explains says nothing, and a read that had to wait proves it empty.
    """
    backlog_s, before, limit_s = 0.0, None, context.config.timeout_s
    for arrival in packets:
        if arrival.waited_ns > _WAITED_NS or context.keep_all:
            backlog_s = 0.0
        elif before and before.time_s is not None and arrival.time_s is not None:
            step_s = arrival.time_s - before.time_s
            if abs(step_s) < min(limit_s, 1):  # B-frames step back and forth
                backlog_s += (arrival.arrived_ns - before.arrived_ns) / 1e9 - step_s
        if backlog_s > limit_s + _REORDERED_S:
            raise SourceDown("decoding has fallen behind the stream; lower its size or rate")
        before = arrival
        yield arrival
