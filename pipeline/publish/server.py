"""The thread that follows subscriptions, and keeps rings and encoders to match them."""

from __future__ import annotations

import os
import selectors
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import msgspec

from pipeline.executors.base import Backend
from pipeline.faults import FaultGuard, ThrottledLog, reason_of
from pipeline.publish.config import PublishConfig
from pipeline.publish.encoder import Encoder, Send, encoding_error
from pipeline.publish.listen import Listener
from pipeline.publish.peers import FULL
from pipeline.publish.ring import Rings, RingWriter
from pipeline.publish.ring_server import RingServer
from pipeline.publish.xpub import XpubSocket
from stages.core.formats import Dynamic, Format
from stages.core.schema import suggest
from vidmill.endpoints import ring_path
from vidmill.wire import VERSION, Request

_TICK_S = 1.0
_QUEUE = 6  # messages that may wait for a peer, which bounds what a stopped one costs
_MAX_ENCODERS = 16
_LAST_FRAME_S = 0.2  # at the end of a run, for clients to fetch its last frame
_NO_ROOM = {"ready": False, "full": True}
_IMAGEZMQ = b"?imagezmq"  # stands for that endpoint's subscribers among an encoder's topics


class Route(NamedTuple):
    """Where a wanted output goes, and who is told once it is there."""

    ring: RingWriter
    encoders: list[Encoder]


class Client(NamedTuple):
    """Those who hold one subscription. A plain one is taken as a request for every frame."""

    topic: bytes  # what their messages are sent under
    request: Request
    peers: int


class Server:
    """The frame path reads `wanted`, `routes` and `subscribers`, which are replaced and never changed."""

    def __init__(
        self, config: PublishConfig, camera: str, run_id: str, backend: Backend, on_wanted: Callable[[], None]
    ) -> None:
        self._on_wanted = on_wanted
        self.wanted: frozenset[str] = frozenset()
        self.routes: dict[str, Route] = {}
        self.subscribers: dict[str, int] = {}
        self.reserving = threading.Lock()  # held to reserve from `routes`, so an old ring gets no new frame
        # One for serving subscribers, and one for keeping the sockets in place.
        self.guards = FaultGuard("publish", camera=camera), FaultGuard("publish", camera=camera)
        self._config, self._camera, self._run_id = config, camera, run_id
        self._formats: dict[str, Format | None] = {}
        self._outputs: tuple[str, ...] = ()
        self._room_bytes: dict[str, int] = {}  # that each `Dynamic` output has needed
        self._unbuilt: dict[str, str] = {}  # why the camera cannot give a wanted output
        self._rings = Rings(camera, backend)
        self._encoders: dict[Request, Encoder] = {}
        self._failed: dict[Request, str] = {}  # why an encoder has ended or cannot start, until the next tick
        self._statuses: dict[bytes, dict[str, Any]] = {}  # the last sent to each request
        self._log = ThrottledLog(camera=camera)
        self._lock = threading.Lock()
        self._unmatched = self._closing = False
        self._tick_s = 0.0
        self._thread = threading.Thread(target=self._run, name=f"publish {camera}", daemon=True)
        with ExitStack() as stack:
            self._open(stack)
            self._resources = stack.pop_all()

    def _open(self, stack: ExitStack) -> None:
        endpoint, imagezmq = str(self._config.endpoint), self._config.imagezmq
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        stack.callback(os.close, self._bell)
        self._selector.register(self._bell, selectors.EVENT_READ, partial(os.eventfd_read, self._bell))
        ring_stack = stack.enter_context(ExitStack())  # outlasts the endpoint, which clients rely on
        listener = stack.enter_context(closing(Listener(endpoint)))
        self._ring_server: RingServer | None = None
        if endpoint.startswith("ipc://"):
            for_rings = Listener(f"ipc://{ring_path(endpoint.removeprefix('ipc://'))}")
            self._ring_server = RingServer(ring_stack.enter_context(closing(for_rings)), self._selector)
            stack.callback(self._ring_server.close)
        self._hub: XpubSocket | None = None
        if imagezmq:
            at_hub = stack.enter_context(closing(Listener(imagezmq)))
            self._hub = stack.enter_context(closing(XpubSocket(at_hub, _QUEUE, self._wake)))
            self._hub.register(self._selector)
        queue = max(_QUEUE, 2 * len(self._config.outputs or ()))
        self._xpub = stack.enter_context(
            closing(XpubSocket(listener, queue, self._wake, self._config.keys()))
        )
        self._xpub.register(self._selector)

    @contextmanager
    def offering(
        self, formats: dict[str, Format | None], outputs: tuple[str, ...]
    ) -> Iterator[Callable[[], None]]:
        if (formats, outputs) == (self._formats, self._outputs):
            yield lambda: None
            return
        try:
            self._prepare(formats, outputs)  # with no lock, so that subscribers are served meanwhile
            with self._lock:
                self._prepare(formats, outputs)  # what has changed since
                yield partial(self._switch, formats, outputs)
        finally:
            with self._lock:
                self._rings.drop_spares()
        if not self._thread.ident:
            self._thread.start()
        self._wake()

    def refuse(self, reasons: dict[str, str]) -> None:
        if reasons != self._unbuilt:
            self._unbuilt, self._unmatched = reasons, True
            self._wake()

    def make_room(self, name: str, nbytes: int) -> None:
        """Enlarge the ring of a wanted output whose size only its frames can tell."""
        if not (route := self.routes.get(name)) or nbytes <= route.ring.format.nbytes:
            return
        with self._lock:
            if isinstance(self._formats.get(name), Dynamic) and not self._closing:
                self._room_bytes[name] = max(nbytes, 2 * route.ring.format.nbytes)
                self._match()

    def rouse(self, ring: RingWriter) -> None:
        if self._ring_server:
            self._ring_server.rouse(ring)

    def announce(self, name: str, ring: RingWriter, slot: int, stamp: int, is_picture: bool) -> None:
        """Tell an output's subscribers of a frame that has just been put in a ring."""
        if self._ring_server:
            self._ring_server.notify(ring)
        if route := self.routes.get(name):
            for encoder in route.encoders:
                encoder.add(ring.reader, slot, stamp, is_picture)

    @property
    def backlog_bytes(self) -> int:
        with self._lock:
            waiting = {topic: n for each in self._encoders.values() for topic, n in each.backlog().items()}
            requests = set(filter(Request.read, waiting))  # a plain subscriber is not waited for
            return sum(waiting.values()) + self._xpub.peers.unread_bytes(requests)

    def close(self) -> None:
        if self._closing:
            return
        if self._statuses and self.routes:
            time.sleep(_LAST_FRAME_S)
        self._closing = True
        if self._thread.ident:
            self._wake()
            self._thread.join()
        deadline = time.monotonic() + _LAST_FRAME_S
        for encoder in self._encoders.values():
            encoder.close(deadline - time.monotonic())
        self.routes, self._encoders = {}, {}
        self._resources.close()
        self._rings.close()

    def _ring_formats(self, formats: dict[str, Format | None], names: Iterable[str]) -> dict[str, Format]:
        """For those of `names` whose size is known. A `Dynamic` one keeps the room that it has needed."""
        return {
            name: Dynamic(self._room_bytes[name])
            if isinstance(format, Dynamic) and name in self._room_bytes
            else format
            for name in names
            if (format := formats[name])
        }

    def _prepare(self, formats: dict[str, Format | None], outputs: tuple[str, ...]) -> None:
        for name, format in self._ring_formats(formats, outputs).items():
            self._rings.prepare(name, format)
        for name, format in self._ring_formats(formats, self.routes.keys() & formats.keys()).items():
            with suppress(Exception):  # its subscribers are told when it is tried again
                self._rings.prepare(name, format)

    def _switch(self, formats: dict[str, Format | None], outputs: tuple[str, ...]) -> None:
        """Under the lock that `offering` holds. It builds nothing, and cannot fail."""
        resubscribe = set(outputs) != set(self._outputs)
        self._formats, self._outputs = formats, outputs
        try:
            for peer in self._xpub.peers.connected.values():
                if resubscribe and b"" in peer.topics:  # what that gets is fixed when it arrives
                    self._xpub.peers.cut(peer)
            self._match(build=False)
        except Exception:  # the server's thread tries again, and reports it
            self.routes = {}
        self._unmatched = True

    def _wake(self) -> None:
        os.eventfd_write(self._bell, 1)

    def _run(self) -> None:
        serving, listening = self.guards
        while not self._closing:
            with serving.turn():
                self._serve()
            if serving.fault:  # an ask may have been lost, and a status makes a client ask again
                self._unmatched, self._statuses = True, {}
            if time.monotonic() >= self._tick_s:
                self._tick_s = time.monotonic() + _TICK_S
                with listening.turn(), self._lock:
                    self._tick()

    def _serve(self) -> None:
        ready = self._selector.select(max(self._tick_s - time.monotonic(), 0))
        with self._lock:
            for key, _ in ready:
                if key.data:
                    key.data()
            self._read_subscriptions()
            self._rings.close_retired()

    def _tick(self) -> None:
        """Try again whatever has failed, and see that the sockets are still there."""
        self._wake()
        if self._rings.shortages or self._failed or any(each.fault for each in self._encoders.values()):
            self._unmatched, self._failed = True, {}
        if self._ring_server:
            self._ring_server.tick()
        for xpub in filter(None, (self._xpub, self._hub)):
            xpub.tick()

    def _read_subscriptions(self) -> None:
        if self._hub:
            self._hub.read(lambda topic: [topic])
        heard = self._xpub.read(self._prefixes)
        for topic in heard.joined:
            self._statuses.pop(topic, None)
        for xpub in filter(None, (self._xpub, self._hub)):
            self._unmatched |= xpub.peers.changed
            xpub.peers.changed = False
        if self._unmatched:
            self._unmatched = False
            self._match()
        for topic in heard.asked:
            for encoder in self._encoders.values():
                encoder.ask(topic)
        for topic in heard.refused:
            if request := Request.read(topic):
                self._xpub.send(topic, msgspec.json.encode(self._status(request, FULL) | _NO_ROOM))

    def _prefixes(self, topic: bytes) -> list[bytes]:
        if not topic:
            return [name.encode() for name in self._outputs]
        return [topic] if not topic.startswith(b"?") or Request.read(topic) else []

    def _clients(self) -> Iterator[Client]:
        for topic, peers in self._xpub.peers.topics.items():
            if request := Request.read(topic):
                yield Client(topic, request._replace(output=request.output or self._outputs[0]), peers)
                continue
            text = topic.decode(errors="replace")
            names = [name for name in self._outputs if name.startswith(text)]
            for name in [text] if text in self._formats else names:
                yield Client(name.encode(), Request(name, "every"), peers)
        if self._hub and (peers := self._hub.peers.topics.total()):
            yield Client(_IMAGEZMQ, Request(self._outputs[0], "every"), peers)

    def _match(self, build: bool = True) -> None:
        """Bring rings, encoders and routes into line with the offer and the subscriptions."""
        clients = list(self._clients())
        encoders = list(
            dict.fromkeys(_kind(request) for _, request, _ in clients if request.encoding != "raw")
        )
        errors = {topic: self._refusal(request, encoders) for topic, request, _ in clients}
        wanted = frozenset(request.output for topic, request, _ in clients if not errors[topic])
        counts: Counter[str] = Counter()
        for topic, request, peers in clients:
            errors[topic] = errors[topic] or self._unbuilt.get(request.output)
            if not errors[topic]:
                counts[request.output] += peers

        self._rings.keep(self._ring_formats(self._formats, [*self._outputs, *counts]), build)
        routes = {name: Route(ring, []) for name, ring in self._rings.current.items() if name in counts}
        served = [
            client for client in clients if not errors[client.topic] and client.request.output in routes
        ]
        if self._ring_server:
            self._ring_server.serve(
                {topic: routes[request.output].ring for topic, request, _ in served if request.mode == "ring"}
            )
        self._match_encoders([client for client in served if client.request.mode != "ring"], routes)
        changed = wanted != self.wanted
        with self.reserving:
            self.routes, self.wanted, self.subscribers = routes, wanted, dict(counts)
        if changed:
            self._on_wanted()
        self._send_statuses(clients, errors)

    def _refusal(self, request: Request, encoders: list[Request]) -> str | None:
        name = request.output
        if name not in self._formats:
            return f"camera {self._camera!r} has no output {name!r}; {suggest(name, self._formats)}"
        if _kind(request) in encoders[_MAX_ENCODERS:]:
            return f"the daemon already encodes {_MAX_ENCODERS} streams, which is its limit"
        format = self._formats[name]
        return encoding_error(request, name, format) if format else None

    def _match_encoders(self, clients: list[Client], routes: dict[str, Route]) -> None:
        sends: dict[Request, dict[bytes, Send]] = defaultdict(dict)
        for topic, request, _ in clients:
            send = self._xpub.send if request.client else self._xpub.broadcast
            sends[_kind(request)][topic] = self._send_imagezmq if topic == _IMAGEZMQ else partial(send, topic)
        for kind, encoder in list(self._encoders.items()):
            if encoder.fault:
                self._fail(kind, encoder.fault)
            if encoder.fault or kind not in sends:
                self._encoders.pop(kind).close()
        for kind, topics in sends.items():
            if kind not in self._encoders and kind not in self._failed:
                try:
                    self._encoders[kind] = Encoder(kind)
                except (RuntimeError, MemoryError) as error:
                    self._fail(kind, reason_of(error))
                for topic in topics:  # a status makes a client ask again, now that an encoder will hear
                    self._statuses.pop(topic, None)
            if kind in self._encoders:
                self._encoders[kind].serve(topics)
                routes[kind.output].encoders.append(self._encoders[kind])

    def _fail(self, kind: Request, reason: str) -> None:
        self._failed[kind] = f"the daemon cannot send {kind.output!r} just now: {reason}"
        self._log.warning("output_refused", reason=self._failed[kind])

    def _send_statuses(self, clients: list[Client], errors: dict[bytes, str | None]) -> None:
        sent, self._statuses = self._statuses, {}
        for topic, request, _ in clients:
            if Request.read(topic):
                lack = self._rings.shortages.get(request.output) or self._failed.get(_kind(request))
                error = errors[topic] or lack
                self._statuses[topic] = status = self._status(request, error)
                if status != sent.get(topic):
                    self._xpub.send(topic, msgspec.json.encode(status))

    def _status(self, request: Request, error: str | None) -> dict[str, Any]:
        output = request.output or self._outputs[0]
        status = {
            "v": VERSION,
            "camera": self._camera,
            "run_id": self._run_id,
            "output": output,
            "outputs": self._outputs,
            "names": list(self._formats),
            "ready": output in self.routes,
        }
        return status | {"error": error} if error else status

    def _send_imagezmq(self, header: bytes, pixels: Any) -> bool:
        assert self._hub
        named = msgspec.json.encode({"msg": self._camera, **msgspec.json.decode(header)})
        return self._hub.broadcast(named, pixels)


def _kind(request: Request) -> Request:
    """What clients have in common when one encoder serves them all."""
    return request._replace(client="")
