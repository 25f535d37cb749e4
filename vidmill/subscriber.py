"""`Subscriber`: frames from a daemon, through shared memory on one machine and on request elsewhere."""

from __future__ import annotations

import importlib
import math
import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from typing import Any

import numpy as np

from vidmill import wire
from vidmill.endpoints import ring_path
from vidmill.frame import Frame
from vidmill.keys import key_pair, public_key
from vidmill.link import Link
from vidmill.ring import Ring
from vidmill.wire import Request, WireError

_QUIET_S = 0.2  # after this long with no message, look at the connection
_STALE_S = 0.5  # a dead daemon's last frame is given out for this long
_ATTACH_S = 0.5
_MAX_DRAIN = 1000  # so that a flood of messages cannot keep a call from returning


class OutputError(LookupError):
    """The daemon cannot give this output. `names` lists those it has."""

    def __init__(self, message: str, names: list[str] | None = None) -> None:
        super().__init__(message)
        self.names = names or []


class Subscriber:
    """Receives one output of one camera. One thread uses it at a time.

    `endpoint` is `ipc://…`, `tcp://…` or a camera's name; the daemon need not be running yet. `output`
    is `source` or any stage's name, and by default the daemon's first output.

    Each call gives the newest frame. With `queue`, calls give every frame in order instead, up to that
    many wait, and `Frame.missed` shows what did not fit. `encoding` may be `jpeg` (with `quality`) or
    `png`, which need OpenCV. For CURVE, `server_key` is the daemon's `.key` file and `secret_key` is
    this client's `.key_secret` file.
    """

    def __init__(
        self,
        endpoint: str,
        output: str | None = None,
        *,
        queue: int | None = None,
        encoding: str = "raw",
        quality: int = 90,
        server_key: str | PathLike[str] | None = None,
        secret_key: str | PathLike[str] | None = None,
    ) -> None:
        _check_options(output, queue, encoding, quality)
        if (server_key is None) != (secret_key is None):
            raise ValueError("CURVE needs both server_key and secret_key")
        keys = (public_key(server_key), *key_pair(secret_key)) if server_key and secret_key else None
        self._link = Link(endpoint, queue or 4, keys)
        self._output = output or ""  # the daemon names its first output
        self._first = Request(self._output, "every", encoding, quality if encoding == "jpeg" else 0)
        self._asking = self._first._replace(mode="newest", client=uuid.uuid4().hex)
        if queue is None:
            local = encoding == "raw" and not endpoint.startswith("tcp://")
            self._first = self._first._replace(mode="ring") if local else self._asking

        self._run_id: str | None = None  # from the daemon's status
        self._error: OutputError | None = None
        self._plain = False  # also subscribed to the output's plain topic
        self._asked = False
        self._noticed = False
        self._waiting: tuple[memoryview, memoryview] | None = None  # header and payload, not yet given out
        self._ring: Ring | None = None
        self._stamp = 0  # of the last frame taken from the ring
        self._previous: tuple[str, int] = ("", 0)  # run id and seq
        self._created = time.monotonic()
        self._request, self._topic = self._first, self._first.topic
        self._link.socket.subscribe(self._topic)

    def recv(self, timeout: float | None = None) -> Frame:
        """A frame not yet seen, in the caller's own array. Raises TimeoutError after `timeout` seconds."""
        return self._next(timeout, borrow=False)[0]

    @contextmanager
    def borrow(self, timeout: float | None = None) -> Iterator[Frame]:
        """As `recv`, with no copy: the image is read-only, and good until the block ends."""
        frame, lease = self._next(timeout, borrow=True)
        try:
            frame.image.flags.writeable = False
            yield frame
        finally:
            if lease:
                Ring.release(*lease)

    def close(self) -> None:
        self._link.close()
        self._ring = self._waiting = None

    def __iter__(self) -> Iterator[Frame]:
        while not self._link.socket.closed:
            yield self.recv()

    def __enter__(self) -> Subscriber:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _next(self, timeout: float | None, borrow: bool) -> tuple[Frame, tuple[Ring, int, int] | None]:
        if self._link.socket.closed:
            raise ValueError("the subscriber is closed")
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        if self._request.mode == "newest":
            self._refresh(deadline)
        elif self._request.mode == "ring":
            self._drain()
        expired = False
        while True:
            if taken := self._take(borrow):
                frame = taken[0]
                if frame.run_id == self._previous[0]:
                    frame.missed = max(frame.seq - self._previous[1] - 1, 0)
                self._previous = frame.run_id, frame.seq
                return taken
            if self._error:
                self._drain()  # the output may exist by now
                if self._error:
                    raise OutputError(str(self._error), self._error.names)
                continue
            if expired:
                raise TimeoutError(self._silence(timeout))
            self._ask()
            left_s = deadline - time.monotonic()
            if not self._hear(min(max(left_s, 0), _QUIET_S)):
                self._while_quiet()
            expired = time.monotonic() >= deadline

    def _take(self, borrow: bool) -> tuple[Frame, tuple[Ring, int, int] | None] | None:
        if self._waiting:
            parts, self._waiting = self._waiting, None
            return wire.read_frame(self._output, *parts), None
        orphaned = self._ring is not None and self._ring.abandoned
        ring = self._ring
        if orphaned or (ring is None and self._noticed):
            self._attach()
        if self._ring is not None:
            ring, orphaned = self._ring, False
        if ring is None:
            return None
        taken = self._read_ring(ring, borrow and not orphaned)
        if taken and orphaned and time.monotonic_ns() - taken[0].monotonic_ns > _STALE_S * 1e9:
            return None
        return taken

    def _read_ring(self, ring: Ring, borrow: bool) -> tuple[Frame, tuple[Ring, int, int] | None] | None:
        # A copy holds no slot, unless the daemon has just overwritten one faster than it could be read.
        for hold in (borrow, True):
            slot, stamp = ring.newest()
            if stamp <= self._stamp:
                return None
            permit = ring.hold(slot, stamp) if hold else None
            lease = None if permit is None else (ring, slot, permit)
            try:
                parts: Any = ring.parts(slot) if lease and borrow else ring.copy(slot, stamp, _own_copy)
                if parts:
                    self._stamp = stamp
                    frame = wire.read_frame(self._output, *parts)
                    lent, lease = (lease, None) if borrow else (None, lease)
                    return frame, lent
            finally:
                if lease:
                    Ring.release(*lease)
        return None

    def _attach(self) -> None:
        self._ring, self._noticed = None, False
        for endpoint in self._link.endpoints:
            path = endpoint.removeprefix("ipc://")
            try:
                self._ring = Ring.attach(ring_path(path), self._output, _ATTACH_S)
            except (FileNotFoundError, PermissionError):
                if os.access(path, os.W_OK) or path.startswith("@"):
                    # Only the socket was shared, as with a container or an ssh tunnel.
                    return self._switch(self._asking)
            except OSError:
                pass  # the daemon is gone, or stopped
            if self._ring:
                self._stamp = 0 if self._run_id != self._previous[0] else self._previous[1] + 1
                return

    def _refresh(self, deadline: float) -> None:
        """A frame asked for by a call that timed out may have waited since: swap it for a newer one."""
        self._drain()
        if (old := self._waiting) and self._run_id:
            self._ask()
            left_s = min(deadline - time.monotonic(), _STALE_S)
            if left_s > 0:
                self._hear(left_s)
            self._waiting = self._waiting or old

    def _ask(self) -> None:
        if self._request.mode == "newest" and self._run_id and not self._asked:
            self._link.socket.subscribe(self._topic + wire.ASK)
            self._link.socket.unsubscribe(self._topic + wire.ASK)
            self._asked = True

    def _drain(self) -> None:
        for _ in range(_MAX_DRAIN):
            if (self._waiting and self._request.mode == "every") or not self._hear(0):
                return

    def _hear(self, wait_s: float) -> bool:
        """Take in one message, if one comes."""
        parts = self._link.receive(wait_s)
        if parts is None:
            return False
        if parts[0] == self._topic:
            if len(parts) == 1:
                self._noticed, self._error = True, None
                return True
            if len(parts) == 2:
                self._read_status(wire.read_json(parts[1]))
                return True
            self._asked, self._error = False, None
        elif not self._plain or (self._output and parts[0] != self._output.encode()):
            return True  # topics match by prefix
        if len(parts) != 3:
            raise WireError(f"a frame has three parts, and this message has {len(parts)}")
        self._waiting = parts[1], parts[2]
        return True

    def _read_status(self, status: dict[str, Any]) -> None:
        run_id, output, names = status.get("run_id"), status.get("output"), status.get("names")
        if not (isinstance(run_id, str) and isinstance(output, str) and isinstance(names, list)):
            raise WireError("a status needs run_id, output and names")
        if self._plain:
            self._link.socket.unsubscribe(self._first.output)
            self._plain, self._waiting = False, None
        if (run_id, output) != (self._run_id, self._output):
            self._ring = self._waiting = None
            self._link.choose()
            if self._run_id and self._request != self._first:
                self._switch(self._first)
        self._run_id, self._output, self._asked = run_id, output, False
        self._error = OutputError(str(status["error"]), names) if "error" in status else None

    def _switch(self, request: Request) -> None:
        self._link.socket.subscribe(request.topic)
        self._link.socket.unsubscribe(self._topic)
        self._request, self._topic, self._asked = request, request.topic, False

    def _while_quiet(self) -> None:
        self._link.mend()
        if not (self._run_id or self._plain) and time.monotonic() - self._created >= _QUIET_S:
            # A publisher that speaks only the plain format never answers a request.
            self._link.socket.subscribe(self._first.output)
            self._plain = True

    def _silence(self, timeout: float | None) -> str:
        where = " or ".join(self._link.endpoints)
        if self._run_id or self._previous[0]:
            return f"no new frame from {where} in {timeout} s"
        keys = ", and are the keys right" if where.startswith("tcp://") else ""
        return f"no answer from {where} in {timeout} s; is the daemon running{keys}?"


def _own_copy(pixels: memoryview) -> memoryview:
    return np.array(pixels).data  # NumPy copies without the GIL


def _check_options(output: str | None, queue: int | None, encoding: str, quality: int) -> None:
    if output is not None and ("/" in output or len(output.encode()) > 255):
        raise ValueError(f"{output!r:.80} cannot be an output's name")
    if queue is not None and queue < 1:
        raise ValueError(f"queue is a number of frames, 1 or more, not {queue}")
    if encoding not in wire.ENCODINGS:
        raise ValueError(f"unknown encoding {encoding!r}; use one of {', '.join(wire.ENCODINGS)}")
    if not isinstance(quality, int) or not 1 <= quality <= 100:
        raise ValueError(f"quality is a whole number from 1 to 100, not {quality!r}")
    if encoding != "raw":
        try:
            importlib.import_module("cv2")
        except ImportError:
            raise ImportError(f"{encoding} frames need OpenCV: pip install opencv-python-headless") from None
