"""`Publisher`: what the frame path calls. The server's thread does everything that can wait."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager

import msgspec
import numpy as np

from pipeline.executors.base import Backend, Result
from pipeline.publish.config import PublishConfig
from pipeline.publish.ring import RingWriter
from pipeline.publish.server import Server
from stages.core.errors import ConfigError
from stages.core.formats import Format, Value
from vidmill.dtypes import describe_dtype
from vidmill.ring import LENGTHS
from vidmill.wire import MAX_HEADER_BYTES, VERSION, describe_extent

_SICK_S = 10.0
_encode = msgspec.json.Encoder().encode


class Stamp(msgspec.Struct, frozen=True):
    """Which frame a result is of. The fields are the header's."""

    seq: int
    captured_ns: int
    monotonic_ns: int
    source_restarts: int = 0
    time_source: str = "arrival"


class Reservation(msgspec.Struct):
    """One frame's ring slots. Pass `into` to the executor, then `publish` or `abandon` it once."""

    into: dict[str, np.ndarray] = msgspec.field(default_factory=dict)
    slots: list[tuple[str, RingWriter, int]] = msgspec.field(default_factory=list)


class Publisher:
    """One camera's endpoints. Raises ConfigError if one is in use or cannot be made.

    One thread at a time calls `reserve`, `publish` and `abandon`, which never wait for a subscriber.
    `on_wanted` is called, from any thread, when `wanted` has changed.
    """

    def __init__(
        self,
        config: PublishConfig,
        camera: str,
        backend: Backend,
        on_wanted: Callable[[], None] = lambda: None,
    ) -> None:
        config = config.located(camera)
        self.camera = camera
        self.endpoint = str(config.endpoint)
        self.run_id = uuid.uuid4().hex
        self._server = Server(config, camera, self.run_id, backend, on_wanted)

    def offering(
        self, formats: Mapping[str, Format | None], outputs: Sequence[str]
    ) -> AbstractContextManager[Callable[[], None]]:
        """Get ready to say what exists: `source` and every stage, and which are the configured outputs.

        A format is None, or unsized, while the camera has not been seen. Entering builds and pins the
        rings that will be needed, or raises with nothing changed. It gives a quick function that puts the
        offer in force, for the same thread to call within the block. Frames reserved earlier may still be
        published. One thread offers at a time.
        """
        sized = {name: format if format and format.sized else None for name, format in formats.items()}
        return self._server.offering(sized, tuple(outputs))

    def offer(self, formats: Mapping[str, Format | None], outputs: Sequence[str]) -> None:
        """As `offering`, with no wait between its two steps."""
        with self.offering(formats, outputs) as switch:
            switch()

    def refuse(self, reasons: Mapping[str, str]) -> None:
        """Tell the subscribers of each of these outputs, and of no other, why it cannot be made."""
        self._server.refuse(dict(reasons))

    @property
    def fault(self) -> str:
        """Why new subscribers cannot be served, while that is so."""
        return next((guard.fault for guard in self._server.guards if guard.fault), "")

    @property
    def healthy(self) -> bool:
        """False once they have not been for ten seconds."""
        return all(time.monotonic() - guard.good_s < _SICK_S for guard in self._server.guards)

    @property
    def backlog_bytes(self) -> int:
        """Of tables and tensors that have yet to reach the subscribers that take every one."""
        return self._server.backlog_bytes

    @property
    def wanted(self) -> frozenset[str]:
        """The offered names that somebody subscribes to now. Cheap enough to read at every frame."""
        return self._server.wanted

    @property
    def subscribers(self) -> dict[str, int]:
        """How many subscribe to each wanted name."""
        return self._server.subscribers

    def reserve(self, names: Iterable[str]) -> Reservation:
        """Slots, in the formats last offered, for those of `names` (the plan's outputs) that are wanted."""
        reservation = Reservation()
        with self._server.reserving:
            routes = self._server.routes
            for name in names:
                if (route := routes.get(name)) and (slot := route.ring.reserve()) is not None:
                    reservation.into[name] = route.ring.arrays[slot]
                    reservation.slots.append((name, route.ring, slot))
        return reservation

    def rouse(self, reservation: Reservation) -> None:
        """Wake the subscribers that will read these slots, so that their waking overlaps the GPU's work."""
        for _, ring, _ in reservation.slots:
            self._server.rouse(ring)

    def publish(self, reservation: Reservation, result: Result, stamp: Stamp) -> None:
        """Hand a collected frame to its subscribers. `seq` rises from each call to the next."""
        slots = reservation.slots
        while slots:  # after a fault, `abandon` gives back those that are left
            name, ring, slot = slots[0]
            value = result.values[name]
            ring.commit(
                slot, stamp.seq, self._header(ring, value, stamp, result.stage_ms), value.array.nbytes
            )
            del slots[0]
            self._server.announce(name, ring, slot, stamp.seq + 1, value.format.kind == "picture")

    def send(self, name: str, value: Value, stamp: Stamp, stage_ms: dict[str, float]) -> None:
        """Publish a copy of a result made on the CPU, if it is wanted. Each name has one thread that does."""
        array = value.array
        self._server.make_room(name, array.nbytes)
        reservation = self.reserve([name])
        try:
            # There is too little room only if memory is short, or the result is of an earlier plan.
            if (room := reservation.into.get(name)) is not None and array.nbytes <= room.nbytes:
                np.copyto(np.ndarray(array.shape, array.dtype, room.view(np.uint8).data), array)
                self.publish(reservation, Result({name: value}, stage_ms), stamp)
        finally:
            self.abandon(reservation)

    def _header(self, ring: RingWriter, value: Value, stamp: Stamp, stage_ms: dict[str, float]) -> bytes:
        # Formats are compared by identity, since two that are equal may differ in their mapping.
        if value.format is not ring.described[0]:
            ring.described = value.format, self._header_start(value)
        own = describe_extent(value.array, value.found)
        if value.unseen:
            own["truncated"] = True
        own["stage_ms"] = stage_ms
        header = b"%b,%b,%b" % (ring.described[1], _encode(stamp)[1:-1], _encode(own)[1:])
        if len(header) > MAX_HEADER_BYTES - LENGTHS.size:
            raise ConfigError(f"the header of a {format} is past the limit of 64 KiB; give it fewer labels")
        return header

    def _header_start(self, value: Value) -> bytes:
        """The keys that last as long as its format. A client reads those before `encoding` only once."""
        keys = {
            "v": VERSION,
            "camera": self.camera,
            "run_id": self.run_id,
            "kind": value.format.kind,
            "dtype": describe_dtype(value.array.dtype),
            "encoding": "raw",
        }
        return _encode(keys | value.format.header())[:-1]

    def abandon(self, reservation: Reservation) -> None:
        """Give the slots back unpublished. The executor must have finished with them."""
        for _, ring, slot in reservation.slots:
            ring.abandon(slot)

    def close(self) -> None:
        """Send the last frames, and remove the sockets. The executor must have no frame in flight."""
        self._server.close()

    def __enter__(self) -> Publisher:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
