"""RTSP and HTTP: live streams, HLS, snapshot URLs, and video files on a web server."""

from __future__ import annotations

import math
import tempfile
import time
import zlib
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from typing import TYPE_CHECKING, cast

from msgspec.structs import replace

from pipeline.sources.base import DEFAULT_FPS, Probe, Sample, Samples, Source
from pipeline.sources.config import SourceConfig
from pipeline.sources.context import SourceContext, SourceDown
from pipeline.sources.decoders.ffmpeg import Arrival, arrivals, container_of, download, keeping_up, opened
from pipeline.sources.decoders.packets import samples
from pipeline.sources.streams import rtsp
from pipeline.sources.streams.connect import connect
from pipeline.sources.streams.tls import Trust
from pipeline.sources.urls import escaped
from stages.core.errors import ConfigError
from stages.core.formats import Picture

if TYPE_CHECKING:
    from av import VideoStream

_SEGMENTS_S = 12.0  # a playlist grows by one segment at a time, of up to 10 s in common use
_REMEMBERED_FRAMES = 4096  # more than a playlist's last three segments hold
_LONGEST_KEY_WAIT_S = 60.0
_ENDLESS_BYTES = 2**31 - 1  # some cameras give a live stream such a length


class Network(Source):
    """It counts as live until it answers with a video file, and for good once it has been live."""

    live = True
    _was_live = False
    _trust: Trust | None = None
    _key_wait_s = 0.0  # for a first picture, once packets are coming

    def __init__(self, config: SourceConfig) -> None:
        super().__init__(config)
        self._played: dict[tuple[int | None, int], None] = {}  # an ordered set of a playlist's frames

    def probe(self) -> Probe:
        self._url()
        Trust(self.config)
        return Probe(Picture())

    def pictures(self, context: SourceContext) -> Samples:
        url = self._url()
        self._trust = self._trust or Trust(self.config)
        if url.startswith("rtsp"):
            with suppress(rtsp.Unusual):
                return (yield from self._play_rtsp(url, self._trust, context))
        while True:
            asked_s = time.monotonic()
            count = yield from self._ask(url, self._trust, context)
            if not count:
                raise SourceDown("it ended with no picture")
            if count > 1 or context.keep_all or self.slack_s or url.startswith("rtsp"):
                return
            # One picture is a camera's snapshot, or the card that it shows while it has no signal.
            self.live = self._was_live = True
            rest_s = max(asked_s + 1 / (self.config.fps or DEFAULT_FPS) - time.monotonic(), 0)
            context.allow(rest_s + self.config.timeout_s)
            context.stopping.wait(rest_s)

    def _play_rtsp(self, url: str, trust: Trust, context: SourceContext) -> Samples:
        count = 0
        with rtsp.playing(url, trust, context) as stream:
            packets = keeping_up(self._awaiting_key(stream.arrivals(), context), context)
            with closing(
                samples(cast("VideoStream", stream), packets, context, paced=False, file=False)
            ) as found:
                for sample, _ in found:
                    self._key_wait_s, count = 0, count + 1
                    yield sample
        if not count:
            raise SourceDown("it ended with no picture")

    def _ask(self, url: str, trust: Trust, context: SourceContext) -> Generator[Sample, None, int]:
        """Plays what one request gives, and returns the count of its pictures."""
        count, mp4 = 0, False
        try:
            with connect(url, trust, context) as stream, closing(self._play(stream, context)) as pictures:
                mp4 = "mp4" in container_of(stream).format.name and _has_length(stream)
                for sample in pictures:
                    count += 1
                    yield sample
        except SourceDown:
            if count or not mp4:
                raise
        if count or not mp4:
            return count
        # Its index is at its end, and a server with no ranges cannot go back from there to the frames.
        with tempfile.TemporaryFile() as copy:
            context.allow(context.opening_s)
            download(url, copy, context, **trust.ffmpeg_options)
            with opened(copy, context) as stream, closing(self._play(stream, context)) as pictures:
                for sample in pictures:
                    count += 1
                    yield sample
        return count

    def _play(self, stream: VideoStream, context: SourceContext) -> Samples:
        container = container_of(stream)
        kind, length_s = container.format.name, (container.duration or 0) / 1e6
        playlist = kind in ("hls", "dash")
        still = kind.endswith("_pipe")
        sized = not playlist and _has_length(stream)
        recorded = kind != "rtsp" and (sized or length_s > 0)
        self.live = self._was_live or not recorded
        self.catches_up = playlist and self.live
        self.slack_s = _SEGMENTS_S if playlist else 0
        packets = self._awaiting_key(arrivals(stream, context), context)
        paced = recorded or playlist
        packets = packets if paced else keeping_up(packets, context)
        with closing(samples(stream, packets, context, paced=paced, file=recorded and not still)) as found:
            for count, (sample, origin) in enumerate(found):
                if not count:
                    first_s, self._key_wait_s = origin.time_s or 0, 0
                # A fragmented MP4 from a camera states the length of its first fragment.
                if not sized and (origin.time_s or 0) - first_s > length_s + 1:
                    self.live = True
                self._was_live = self.live
                if still and not count:
                    yield replace(sample, after_s=None, time_s=None, arrived_ns=origin.arrived_ns)
                elif not (self.catches_up and self._has_played(origin)):
                    yield sample

    def _awaiting_key(self, packets: Iterator[Arrival], context: SourceContext) -> Iterator[Arrival]:
        """Each connection that has packets but no picture waits twice as long for a key frame."""
        for arrival in packets:
            if arrival.packet.size and math.isfinite(context.deadline_s):
                self._key_wait_s = min(2 * self._key_wait_s, _LONGEST_KEY_WAIT_S) or context.opening_s
                context.allow(max(self._key_wait_s, context.opening_s) + self.slack_s)
            yield arrival
            break
        yield from packets

    def _has_played(self, origin: Arrival) -> bool:
        """A playlist that is opened again starts some segments back."""
        key = (origin.packet.pts, zlib.crc32(origin.packet))
        known, self._played[key] = key in self._played, None
        if len(self._played) > _REMEMBERED_FRAMES:
            del self._played[next(iter(self._played))]
        return known

    def _url(self) -> str:
        if url := escaped(self.config.uri):
            return url
        raise ConfigError(f"uri {self.config.label} is not a URL such as rtsp://user:password@host:554/path")


def _has_length(stream: VideoStream) -> bool:
    container = container_of(stream)
    if container.format.name in ("rtsp", "mpjpeg"):
        return False
    return 0 < (container.size or 0) != _ENDLESS_BYTES
