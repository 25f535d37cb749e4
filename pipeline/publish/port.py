"""A bound XPUB socket that several threads send on, and that reports its subscriptions."""

from __future__ import annotations

import os
import socket
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import zmq

from vidmill.link import keep_alive

_LINGER_MS = 300  # for the last frames of a run
_MAX_TOPIC_BYTES = 1024  # clients send nothing but subscriptions
_EVENTS, _POLLIN, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.SNDMORE)


class _AllowedKeys(set[bytes]):
    """In the form that pyzmq's authenticator calls."""

    def callback(self, domain: str, key: bytes) -> bool:
        return key in self


class Port:
    """`queue` messages may wait for each peer; later ones are dropped, so sending never blocks."""

    def __init__(
        self,
        listener: socket.socket,
        endpoint: str,
        queue: int,
        wake: Callable[[], None],
        keys: tuple[bytes, set[bytes]] | None = None,
    ) -> None:
        self.topics: Counter[bytes] = Counter()  # how many peers hold each subscription
        self._wake = wake
        self._lock = threading.Lock()
        self._context = zmq.Context()
        self._socket = xpub = self._context.socket(zmq.XPUB)
        self._authenticator = None
        if keys:
            from zmq.auth.thread import ThreadAuthenticator

            self._authenticator = ThreadAuthenticator(self._context)
            self._authenticator.start()
            self._authenticator.configure_curve_callback("*", _AllowedKeys(keys[1]))
            xpub.curve_server, xpub.curve_secretkey = True, keys[0]
        xpub.xpub_manual = 1
        xpub.sndhwm = queue
        xpub.maxmsgsize = _MAX_TOPIC_BYTES
        keep_alive(xpub)
        listener.setblocking(False)
        xpub.use_fd = os.dup(listener.fileno())
        xpub.bind(endpoint)
        self._fd = xpub.fileno()

    def fileno(self) -> int:
        """Readable when `read` may have something to do."""
        return self._fd

    def send(self, *parts: Any) -> None:
        with self._lock:
            if self._socket.closed:
                return
            for part in parts[:-1]:
                self._socket.send(part, _MORE)
            self._socket.send(parts[-1])
            # Sending can swallow the descriptor's signal that a subscription has come.
            if self._socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                self._wake()

    def read(self, routes: Callable[[bytes], Iterable[bytes]]) -> Sequence[tuple[bool, bytes]]:
        """Subscriptions (True) and their ends. `routes` gives the prefixes that a topic's peer is sent."""
        changes: list[tuple[bool, bytes]] = []
        while True:
            with self._lock:
                if not self._socket.get(_EVENTS) & _POLLIN:  # type: ignore[operator]
                    return changes
                message = self._socket.recv()
                if message[:1] not in (b"\0", b"\1"):
                    continue
                joined, topic = message[0] == 1, message[1:]
                for prefix in routes(topic):
                    self._socket.set(zmq.SUBSCRIBE if joined else zmq.UNSUBSCRIBE, prefix)
            self.topics[topic] += 1 if joined else -1
            if self.topics[topic] <= 0:
                del self.topics[topic]
            changes.append((joined, topic))

    def close(self) -> None:
        with self._lock:
            self._socket.close(_LINGER_MS)
        if self._authenticator:
            self._authenticator.stop()
        self._context.term()
