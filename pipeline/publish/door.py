"""The Unix socket through which a client on this machine is handed a ring."""

from __future__ import annotations

import os
import selectors
import socket
from collections.abc import Callable
from contextlib import suppress

from pipeline.publish.ring import RingWriter

_MAX_CALLERS = 64  # connected, and yet to name an output


class Door:
    """A client sends an output's name, and gets one byte with the ring's descriptor attached."""

    def __init__(
        self,
        listener: socket.socket,
        selector: selectors.BaseSelector,
        find: Callable[[str], RingWriter | None],
    ) -> None:
        self._listener, self._selector, self._find = listener, selector, find
        self._callers: list[socket.socket] = []
        listener.setblocking(False)
        selector.register(listener, selectors.EVENT_READ, self._accept)

    def close(self) -> None:
        while self._callers:
            self._dismiss(self._callers[0])

    def _accept(self) -> None:
        with suppress(OSError):
            caller, _ = self._listener.accept()
            caller.setblocking(False)
            self._callers.append(caller)
            self._selector.register(caller, selectors.EVENT_READ, lambda: self._answer(caller))
        if len(self._callers) > _MAX_CALLERS:
            self._dismiss(self._callers[0])

    def _answer(self, caller: socket.socket) -> None:
        with suppress(OSError):  # the client has gone
            if ring := self._find(caller.recv(256).decode(errors="replace")):
                fd = ring.open()
                try:
                    socket.send_fds(caller, [b"\1"], [fd])
                finally:
                    os.close(fd)
        self._dismiss(caller)

    def _dismiss(self, caller: socket.socket) -> None:
        if caller in self._callers:
            self._callers.remove(caller)
            self._selector.unregister(caller)
            caller.close()
