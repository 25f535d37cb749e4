"""The Unix socket through which clients on this machine get a ring, and a notice of each frame in it."""

from __future__ import annotations

import os
import selectors
import socket
import threading
import time
from contextlib import suppress
from functools import partial

from pipeline.publish.listen import Listener
from pipeline.publish.peers import MAX_SUBSCRIBERS
from pipeline.publish.ring import RingWriter
from vidmill.ring import CAN_ROUSE, PUBLISHED, ROUSE

_MAX_UNNAMED = 64  # clients that have yet to say what they want
_MAX_ATTACHED = 2 * MAX_SUBSCRIBERS


class RingServer:
    """A client sends its request's topic, and gets a byte with the ring attached, then a byte a frame.

    Notices do not go through ZeroMQ, whose two thread hops alone take twice as long as this socket.
    """

    def __init__(self, listener: Listener, selector: selectors.BaseSelector) -> None:
        self._listener, self._selector = listener, selector
        self._offers: dict[bytes, tuple[RingWriter, int]] = {}  # with the ring's stamp when first offered
        self._unnamed: list[socket.socket] = []
        self._attached: dict[socket.socket, tuple[bytes, RingWriter]] = {}
        self._to_rouse: dict[socket.socket, RingWriter] = {}  # those of the attached that have asked
        self._lock = threading.Lock()  # the frame path must not write to a socket as it is closed
        selector.register(listener.socket, selectors.EVENT_READ, self._accept)

    def serve(self, rings: dict[bytes, RingWriter]) -> None:
        """Set each topic's ring, and hang up on clients who have another."""
        kept = {topic: offer for topic, offer in self._offers.items() if rings.get(topic) is offer[0]}
        self._offers = {topic: (ring, ring.reader.newest()[1]) for topic, ring in rings.items()} | kept
        for client, (topic, _) in list(self._attached.items()):
            if topic not in kept:
                self._dismiss(client)

    def notify(self, ring: RingWriter) -> None:
        """A frame has been published."""
        with self._lock:
            for client, attachment in self._attached.items():
                if attachment[1] is ring:
                    _notify(client, PUBLISHED)

    def rouse(self, ring: RingWriter) -> None:
        """Tell the clients that have asked that a frame is about to be published."""
        with self._lock:
            for client, its_ring in self._to_rouse.items():
                if its_ring is ring:
                    _notify(client, ROUSE)

    def tick(self) -> None:
        """Raises ConfigError if the socket's file has gone and cannot be made."""
        if old := self._listener.renew():
            self._selector.register(self._listener.socket, selectors.EVENT_READ, self._accept)
            self._selector.unregister(old)
            old.close()

    def close(self) -> None:
        for client in (*self._unnamed, *self._attached):
            self._dismiss(client)

    def _accept(self) -> None:
        try:
            client, _ = self._listener.socket.accept()
        except OSError:
            return time.sleep(0.005)  # with no descriptor free, the listener stays readable
        client.setblocking(False)
        self._selector.register(client, selectors.EVENT_READ, partial(self._answer, client))
        self._unnamed.append(client)
        if len(self._unnamed) > _MAX_UNNAMED:
            self._dismiss(self._unnamed[0])

    def _answer(self, client: socket.socket) -> None:
        with suppress(OSError):  # the client has gone
            welcome = client in self._unnamed and len(self._attached) < _MAX_ATTACHED
            if welcome and (topic := client.recv(1024)) in self._offers:
                return self._attach(client, topic)
            if client in self._attached and client not in self._to_rouse and client.recv(2) == ROUSE:
                with self._lock:
                    self._to_rouse[client] = self._attached[client][1]
                return
        self._dismiss(client)

    def _attach(self, client: socket.socket, topic: bytes) -> None:
        ring, stamp = self._offers[topic]
        fd = ring.open()
        try:
            socket.send_fds(client, [CAN_ROUSE], [fd])
        finally:
            os.close(fd)
        self._unnamed.remove(client)
        with self._lock:
            self._attached[client] = topic, ring
        if ring.reader.newest()[1] > stamp:  # frames from before the subscription may be very old
            _notify(client, PUBLISHED)

    def _dismiss(self, client: socket.socket) -> None:
        if client.fileno() < 0:
            return
        if client in self._unnamed:
            self._unnamed.remove(client)
        with self._lock:
            self._attached.pop(client, None)
            self._to_rouse.pop(client, None)
        self._selector.unregister(client)
        client.close()


def _notify(client: socket.socket, notice: bytes) -> None:
    try:  # noqa: SIM105 (on the frame path)
        client.send(notice, socket.MSG_NOSIGNAL)
    except OSError:
        pass  # it has gone, or has notices waiting, and one is as good as many
