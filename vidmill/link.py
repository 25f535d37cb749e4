"""A subscriber's ZeroMQ connection, which outlasts whatever happens at the other end."""

from __future__ import annotations

import math

import zmq
from zmq.utils.monitor import recv_monitor_message

from vidmill.wire import MAX_FRAME_BYTES

_REFUSED = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_WATCHED = _REFUSED | zmq.EVENT_DISCONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED


def keep_alive(socket: zmq.Socket[bytes]) -> None:
    """Notice within 5 s a peer that lost power. ZeroMQ's own heartbeats abort a SUB with a full queue."""
    socket.tcp_keepalive = 1
    socket.tcp_keepalive_idle = 2
    socket.tcp_keepalive_intvl = 1
    socket.tcp_keepalive_cnt = 3


class Link:
    """A SUB socket. `keys` are the server's public key, then the client's public and secret keys."""

    def __init__(self, endpoints: list[str], queue: int, keys: tuple[bytes, bytes, bytes] | None) -> None:
        self.endpoints = endpoints
        self._context = zmq.Context()
        self.socket = socket = self._context.socket(zmq.SUB)
        socket.linger = 0
        socket.rcvhwm = queue
        socket.maxmsgsize = MAX_FRAME_BYTES
        socket.reconnect_ivl = 20
        socket.ipv6 = any(endpoint.startswith("tcp://[") for endpoint in endpoints)
        keep_alive(socket)
        if keys:
            socket.curve_serverkey, socket.curve_publickey, socket.curve_secretkey = keys
        socket.monitor("inproc://events", _WATCHED)
        self._events = self._context.socket(zmq.PAIR)
        self._events.rcvhwm = 0  # a full queue of events would block ZeroMQ's thread
        self._events.connect("inproc://events")
        self._timeout_ms = -1
        for endpoint in endpoints:
            try:
                socket.connect(endpoint)
            except zmq.ZMQError as error:
                self.close()
                raise ValueError(f"cannot connect to {endpoint!r}: {zmq.strerror(error.errno)}") from None

    def receive(self, wait_s: float) -> list[memoryview] | None:
        """The next message's parts, or None if none comes in time."""
        if (timeout_ms := math.ceil(wait_s * 1e3)) != self._timeout_ms:
            self.socket.set(zmq.RCVTIMEO, timeout_ms)
            self._timeout_ms = timeout_ms
        try:
            parts = [self.socket.recv(copy=False)]
        except zmq.Again:
            return None
        while parts[-1].more:
            parts.append(self.socket.recv(copy=False))
        return [part.buffer for part in parts]

    def mend(self) -> None:
        """Connect again where the peer has gone: ZeroMQ gives up for good on one that broke its rules."""
        lost, refused = set(), False
        while self._events.poll(0):
            event = recv_monitor_message(self._events)
            if event["event"] == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                lost, refused = set(), False
            else:
                lost = set(self.endpoints)
                refused |= event["event"] == zmq.EVENT_HANDSHAKE_FAILED_AUTH
        for endpoint in lost:
            self.socket.disconnect(endpoint)
            self.socket.connect(endpoint)
        if refused:
            raise PermissionError(f"{self.endpoints[0]} refused this client's key; add it to allowed_keys")

    def close(self) -> None:
        if not self.socket.closed:
            self.socket.disable_monitor()
            self._context.destroy(linger=0)
