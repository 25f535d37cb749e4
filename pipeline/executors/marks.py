"""Timing a frame on the GPU: marks before, between and after a plan's rows, and round its transfers."""

from __future__ import annotations

import itertools

from cuda_kernels.ops.notes import NOTE_TIME, TICK_MS
from pipeline.executors.driver import Call, Device, Event, Stream
from pipeline.executors.gpu_arrays import Loader

TRANSFERS_TIMED_EVERY = 16  # frames, which is more than are ever in flight


class ClockMarks:
    """Kernels that write the GPU's clock to host memory, so reading a time takes no driver call.

    An event in a graph would also hold up the GPU for four times as long.
    """

    def __init__(self, device: Device, load: Loader, count: int) -> None:
        self._ticks, address = device.host_words(count)
        self.items: list[Call] = [load(NOTE_TIME, [address, at]) for at in range(count)]

    def spans_ms(self) -> list[float]:
        ticks = self._ticks
        return [(ticks[at + 1] - ticks[at]) % (1 << 32) * TICK_MS for at in range(len(ticks) - 1)]


class EventMarks:
    """For an old driver, which runs no graphs. Unlike the clock, events have the same unit on any board."""

    def __init__(self, device: Device, count: int) -> None:
        self.items = [Event(device) for _ in range(count)]

    def spans_ms(self) -> list[float]:
        return [end.ms_since(start) for start, end in itertools.pairwise(self.items)]


class TransferMarks:
    """Events round the transfers of a few frames. The rest repeat those times, and save five driver calls.

    A timed frame records `end` after its downloads.
    """

    def __init__(self, device: Device) -> None:
        self.upload_ms = self.download_ms = 0.0
        self._start, self.end = Event(device), Event(device)
        self._frames = 0

    def start(self, stream: Stream) -> bool:
        """Before each frame's upload. Gives whether that frame is timed."""
        if timed := not self._frames % TRANSFERS_TIMED_EVERY:
            stream.record(self._start)
        self._frames += 1
        return timed

    def read(self, computed: Event, rows_ms: float) -> None:
        """Once a timed frame is done. `computed` is between its rows and its downloads."""
        self.upload_ms = max(computed.ms_since(self._start) - rows_ms, 0.0)
        self.download_ms = self.end.ms_since(computed)
