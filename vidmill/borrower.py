"""A subscriber's side of a ring: waiting for its notices, and borrowing or copying its newest frame."""

from __future__ import annotations

import os
import select
import socket
import struct
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Optional, Tuple

import numpy as np

from vidmill.frame import Frame
from vidmill.ring import CAN_ROUSE, PUBLISHED, ROUSE, Ring
from vidmill.wire import read_slot

Lease = Tuple[Ring, int, int]  # the arguments of Ring.release
Taken = Tuple[Frame, Optional[Lease]]

_FD = struct.Struct("i")
_ATTACH_S = 0.5
_SMALL_BYTES = 1 << 16  # copied sooner than NumPy can begin
_STALE_NS = 500_000_000  # a dead daemon's last frame is given out for this long


class Borrower:
    """Gets a request's ring from the socket at `path`. Raises OSError if the daemon gives none."""

    def __init__(self, path: Path, topic: bytes) -> None:
        self.ended = False  # the daemon has gone, or has moved to another ring
        self._stamp = 0
        with ExitStack() as stack:
            connection, map_fd, _ = _visit(path, topic)
            connection.close()
            stack.callback(os.close, map_fd)
            connection, fd, greeting = _visit(path, topic)
            try:
                if not os.path.sameopenfile(fd, map_fd):
                    os.close(fd)
                    raise ConnectionResetError("the daemon has just replaced the ring")
                self._ring = Ring(fd, map_fd=map_fd)
                if greeting == CAN_ROUSE:
                    with suppress(OSError):  # a daemon that has just ended has left its last frame
                        connection.send(ROUSE, socket.MSG_NOSIGNAL)
            except BaseException:
                connection.close()
                raise
        self._connection = connection
        connection.setblocking(False)
        self._notices = select.poll()
        self._notices.register(connection, select.POLLIN)

    def take(self, output: str, wait_s: float, borrow: bool) -> Taken | None:
        """The newest frame, if one has been published since the last call or is within `wait_s`."""
        events = self._notices.poll(wait_s * 1e3)
        if not events:
            return None
        self.ended = events[0][1] != select.POLLIN
        try:
            notices = self._connection.recv(4096)
        except ConnectionResetError:  # the daemon hung up before it had read our ROUSE
            return None
        if PUBLISHED not in notices:
            self._rehearse(output)
            return None
        taken = self._read(output, borrow and not self.ended)
        if taken and self.ended and time.monotonic_ns() - taken[0].monotonic_ns > _STALE_NS:
            return None
        return taken

    def close(self) -> None:
        self._connection.close()

    def _rehearse(self, output: str) -> None:
        """While a frame is on the GPU, read the last one's header again, to warm the caches for its own."""
        slot, stamp = self._ring.newest()
        if stamp and (parts := self._ring.copy(slot, stamp, lambda pixels: pixels)):
            read_slot(output, *parts)

    def _read(self, output: str, borrow: bool) -> Taken | None:
        ring = self._ring
        # A copy holds no slot, unless the daemon has just overwritten one faster than it could be read.
        for hold in (borrow, True):
            slot, stamp = ring.newest()
            if stamp <= self._stamp:
                break
            permit = ring.hold(slot, stamp) if hold else None
            if borrow and permit is not None:
                self._stamp = stamp
                try:
                    return read_slot(output, *ring.parts(slot)), (ring, slot, permit)
                except BaseException:
                    ring.release(slot, permit)
                    raise
            try:
                parts = ring.copy(slot, stamp, _own_copy)
            finally:
                if permit is not None:
                    ring.release(slot, permit)
            if parts:
                self._stamp = stamp
                return read_slot(output, *parts), None
        return None


def _visit(path: Path, topic: bytes) -> tuple[socket.socket, int, bytes]:
    """A connection that carries notices, an opening of the ring's file, and the byte that came with it."""
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(_ATTACH_S)
        connection.connect(str(path))
        connection.sendall(topic)
        greeting, passed, _, _ = connection.recvmsg(1, socket.CMSG_LEN(_FD.size), socket.MSG_CMSG_CLOEXEC)
        if not passed:
            raise ConnectionResetError("the daemon has no ring for this request")
        on_failure.pop_all()
    return connection, _FD.unpack(passed[0][2])[0], greeting


def _own_copy(pixels: memoryview) -> memoryview:
    if len(pixels) <= _SMALL_BYTES:
        return memoryview(bytearray(pixels))
    return np.array(pixels).data  # NumPy copies without the GIL
