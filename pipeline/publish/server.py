"""The thread that follows subscriptions, and keeps rings and feeds to match them."""

from __future__ import annotations

import os
import selectors
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import msgspec
import structlog

from pipeline.executors.base import Backend, BackendError
from pipeline.publish.config import PublishConfig
from pipeline.publish.door import Door
from pipeline.publish.feed import Feed, Send, encoding_error
from pipeline.publish.listen import listen, listen_at
from pipeline.publish.port import Port
from pipeline.publish.ring import RingWriter
from stages.errors import ConfigError
from stages.format import Format
from stages.schema import suggest
from vidmill.endpoints import ring_path
from vidmill.wire import ASK, VERSION, Request

_TICK_S = 1.0
_QUEUE = 6  # messages that may wait for a peer, which bounds what a stopped one costs
_MAX_ENCODERS = 16
_LAST_FRAME_S = 0.2  # at the end of a run, for clients to fetch its last frame
_IMAGEZMQ = b"imagezmq"  # stands for that endpoint's subscribers among a feed's topics


class Route(NamedTuple):
    """Where a wanted output goes, and what to call once it is there."""

    ring: RingWriter
    listeners: list[Callable[[], None]]


class Server:
    """The frame loop reads `wanted`, `routes` and `subscribers`, which are replaced and never changed."""

    def __init__(self, config: PublishConfig, camera: str, run_id: str, backend: Backend) -> None:
        self.wanted: frozenset[str] = frozenset()
        self.routes: dict[str, Route] = {}
        self.subscribers: dict[str, int] = {}
        self.reserving = threading.Lock()  # held to reserve from `routes`, so an old ring gets no new frame
        self._config, self._camera, self._run_id, self._backend = config, camera, run_id, backend
        self._formats: dict[str, Format | None] = {}
        self._outputs: tuple[str, ...] = ()
        self._rings: dict[str, RingWriter] = {}
        self._retired: list[RingWriter] = []
        self._shortages: dict[str, str] = {}  # why a wanted name has no ring
        self._feeds: dict[Request, Feed] = {}
        self._statuses: dict[bytes, dict[str, Any]] = {}  # the last sent to each request
        self._asks: set[bytes] = set()
        self._lock = threading.Lock()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name=f"publish-{camera}", daemon=True)
        with ExitStack() as stack:
            self._open(stack)
            self._resources = stack.pop_all()

    def _open(self, stack: ExitStack) -> None:
        endpoint, imagezmq = str(self._config.endpoint), self._config.imagezmq
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        stack.callback(os.close, self._bell)
        self._selector.register(self._bell, selectors.EVENT_READ, partial(os.eventfd_read, self._bell))
        door_stack = stack.enter_context(ExitStack())  # outlasts the endpoint, which clients rely on
        self._listener = stack.enter_context(listen(endpoint))
        self._door: Door | None = None
        if endpoint.startswith("ipc://"):
            path = ring_path(endpoint.removeprefix("ipc://"))
            self._door = Door(door_stack.enter_context(listen_at(path)), self._selector)
            stack.callback(self._door.close)
        self._hub: Port | None = None
        if imagezmq:
            self._hub = Port(stack.enter_context(listen(imagezmq)), imagezmq, _QUEUE, self._wake)
            stack.callback(self._hub.close)
            self._selector.register(self._hub, selectors.EVENT_READ)
        self._keys = self._config.keys()

    def offer(self, formats: dict[str, Format | None], outputs: tuple[str, ...]) -> None:
        with self._lock:
            fresh: dict[str, RingWriter] = {}
            with ExitStack() as undo:
                for name in outputs:
                    format = formats[name]
                    if format and (name not in self._rings or self._rings[name].format != format):
                        fresh[name] = RingWriter(name, format, self._backend)
                        undo.callback(fresh[name].close)
                undo.pop_all()
            started, changed = bool(self._outputs), set(outputs) != set(self._outputs)
            self._formats, self._outputs, self._shortages = formats, outputs, {}
            if not started:
                self._open_port()
                self._thread.start()
            elif changed and b"" in self._port.topics:
                # What an empty subscription gets is fixed when it arrives, so have peers send theirs again.
                self._selector.unregister(self._port)
                self._port.close()
                self._open_port()
            self._match(fresh)
        self._wake()

    def close(self) -> None:
        if self._closing:
            return
        if self._statuses and self.routes:
            time.sleep(_LAST_FRAME_S)
        self._closing = True
        if self._outputs:
            self._wake()
            self._thread.join()
            deadline = time.monotonic() + _LAST_FRAME_S
            for feed in self._feeds.values():
                feed.close(deadline - time.monotonic())
            self._port.close()
        self.routes = {}
        self._resources.close()
        for ring in (*self._rings.values(), *self._retired):
            ring.close()
        self._rings, self._retired, self._feeds = {}, [], {}

    def _open_port(self) -> None:
        queue = max(_QUEUE, 2 * len(self._outputs))
        self._port = Port(self._listener, str(self._config.endpoint), queue, self._wake, self._keys)
        self._selector.register(self._port, selectors.EVENT_READ)
        self._statuses = {}

    def _wake(self) -> None:
        os.eventfd_write(self._bell, 1)

    def _run(self) -> None:
        tick = time.monotonic()
        while not self._closing:
            ready = self._selector.select(_TICK_S)
            with self._lock:
                for key, _ in ready:
                    if key.data:
                        key.data()
                if self._read_subscriptions():
                    self._match({})
                self._pass_asks()
                self._close_retired()
                if time.monotonic() - tick >= _TICK_S:
                    tick = time.monotonic()
                    self._tidy()

    def _read_subscriptions(self) -> bool:
        changed = bool(self._hub and self._hub.read(lambda topic: [topic]))
        for joined, topic in self._port.read(self._prefixes):
            if not _is_ask(topic):
                changed = True
                if joined:
                    self._statuses.pop(topic, None)
            elif joined:
                self._asks.add(topic.removesuffix(ASK))
        return changed

    def _prefixes(self, topic: bytes) -> list[bytes]:
        if not topic:
            return [name.encode() for name in self._outputs]
        return [topic] if not topic.startswith(b"?") or Request.read(topic) else []

    def _pass_asks(self) -> None:
        for topic in self._asks:
            for feed in self._feeds.values():
                feed.ask(topic)
        self._asks.clear()

    def _close_retired(self) -> None:
        for ring in [ring for ring in self._retired if not ring.busy]:
            self._retired.remove(ring)
            ring.close()

    def _tidy(self) -> None:
        if self._shortages:
            self._match({})
        for topic, status in self._statuses.items():
            if "error" in status:  # a full queue may have dropped it
                self._port.send(topic, msgspec.json.encode(status))

    def _clients(self) -> Iterator[tuple[bytes, Request, int]]:
        """Each subscription as its topic on the wire, a request with the output filled in, and a count."""
        for topic, count in self._port.topics.items():
            if request := Request.read(topic):
                yield topic, request._replace(output=request.output or self._outputs[0]), count
                continue
            text = topic.decode(errors="replace")
            names = [name for name in self._outputs if name.startswith(text)]
            for name in [text] if text in self._formats else names:
                yield name.encode(), Request(name, "every"), count
        if self._hub and self._hub.topics:
            yield b"?" + _IMAGEZMQ, Request(self._outputs[0], "every"), self._hub.topics.total()

    def _match(self, fresh: dict[str, RingWriter]) -> None:
        """Bring rings, feeds and routes into line with the offer and the subscriptions."""
        clients = list(self._clients())
        encoders = list(
            dict.fromkeys(_kind(request) for _, request, _ in clients if request.encoding != "raw")
        )
        errors = {topic: self._refusal(request, encoders) for topic, request, _ in clients}
        served = [client for client in clients if not errors[client[0]]]
        counts: Counter[str] = Counter()
        for _, request, count in served:
            counts[request.output] += count
        rings = self._find_rings({*counts, *self._outputs}, fresh)

        routes = {name: Route(rings[name], []) for name in counts if name in rings}
        sends: dict[Request, dict[bytes, Send]] = defaultdict(dict)
        lent: dict[bytes, RingWriter] = {}
        for topic, request, _ in served:
            if not (route := routes.get(request.output)):
                continue
            if request.mode == "ring":
                lent[topic] = route.ring
            else:
                kind = _kind(request) if route.ring.format.space != "blobs" else Request(*request[:2])
                is_hub = topic == b"?" + _IMAGEZMQ
                sends[kind][topic] = self._send_imagezmq if is_hub else partial(self._port.send, topic)
        self._match_feeds(sends, routes)
        if self._door:
            self._door.serve(lent)
            for route in routes.values():
                route.listeners.insert(0, partial(self._door.tell, route.ring))
        self._send_statuses(clients, errors, routes)

        with self.reserving:
            self.routes, self.wanted, self.subscribers = routes, frozenset(counts), dict(counts)
        self._retired += [ring for name, ring in self._rings.items() if rings.get(name) is not ring]
        self._rings = rings

    def _refusal(self, request: Request, encoders: list[Request]) -> str | None:
        name = request.output
        if name not in self._formats:
            return f"camera {self._camera!r} has no output {name!r}; {suggest(name, self._formats)}"
        if _kind(request) in encoders[_MAX_ENCODERS:]:
            return f"the daemon already encodes {_MAX_ENCODERS} streams, which is its limit"
        format = self._formats[name]
        return encoding_error(request, name, format) if format else None

    def _find_rings(self, names: set[str], fresh: dict[str, RingWriter]) -> dict[str, RingWriter]:
        rings, known, self._shortages = dict(fresh), self._shortages, {}
        for name in names - fresh.keys():
            if not (format := self._formats[name]):
                continue
            ring = self._rings.get(name)
            try:
                rings[name] = (
                    ring if ring and ring.format == format else RingWriter(name, format, self._backend)
                )
            except (ConfigError, BackendError) as error:
                self._shortages[name] = str(error)
                if name not in known:
                    structlog.get_logger().error("output_refused", camera=self._camera, reason=str(error))
        return rings

    def _match_feeds(self, sends: dict[Request, dict[bytes, Send]], routes: dict[str, Route]) -> None:
        for kind, feed in list(self._feeds.items()):
            if kind not in sends or feed.ring is not routes[kind.output].ring.reader:
                self._feeds.pop(kind).close()
        for kind, clients in sends.items():
            route = routes[kind.output]
            if kind not in self._feeds:
                self._feeds[kind] = Feed(kind, route.ring.reader)
                for topic in clients:  # a status makes a client ask again, now that there is a feed to hear
                    self._statuses.pop(topic, None)
            self._feeds[kind].serve(clients)
            route.listeners.append(self._feeds[kind].wake)

    def _send_statuses(
        self, clients: list[tuple[bytes, Request, int]], errors: dict[bytes, Any], routes: dict[str, Route]
    ) -> None:
        sent, self._statuses = self._statuses, {}
        for topic, request, _ in clients:
            if not Request.read(topic):
                continue
            status = {
                "v": VERSION,
                "camera": self._camera,
                "run_id": self._run_id,
                "output": request.output,
                "outputs": self._outputs,
                "names": list(self._formats),
                "ready": request.output in routes,
            }
            if error := errors[topic] or self._shortages.get(request.output):
                status["error"] = error
            self._statuses[topic] = status
            if status != sent.get(topic):
                self._port.send(topic, msgspec.json.encode(status))

    def _send_imagezmq(self, header: bytes, pixels: Any) -> None:
        assert self._hub
        self._hub.send(msgspec.json.encode({"msg": self._camera, **msgspec.json.decode(header)}), pixels)


def _is_ask(topic: bytes) -> bool:
    return topic.startswith(b"?") and topic.endswith(b"/" + ASK)


def _kind(request: Request) -> Request:
    """What clients have in common when one feed serves them all."""
    return request._replace(client="")
