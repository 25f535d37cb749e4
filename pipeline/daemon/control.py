"""The daemon's end of the control channel. `vidmill.control` is the other."""

from __future__ import annotations

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import msgspec

from pipeline.daemon.camera import Camera
from pipeline.daemon.loop import Ended
from pipeline.publish.listen import listen_at
from vidmill.control import MAX_REQUEST_BYTES, SUFFIX, ControlError, control_path, listed_name
from vidmill.endpoints import is_private, socket_path, user_folder

_MAX_CLIENTS = 16
_CLIENT_TIMEOUT_S = 2.0


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    v: Literal[1]
    do: Literal["status", "change"]
    stages: dict[str, dict[str, Any]] = {}


@contextmanager
def serve_control(camera: Camera) -> Iterator[None]:
    """Answer on a Unix socket, even where the frames go out over tcp."""
    endpoint = str(camera.config.publish.endpoint)
    entry = socket_path(listed_name(camera.name, endpoint), SUFFIX)
    path = control_path(endpoint) if endpoint.startswith("ipc://") else entry
    with ExitStack() as stack:
        listener = stack.enter_context(listen_at(path))
        if path not in (entry, socket_path(camera.name, SUFFIX)):
            with suppress(OSError):  # a camera that is not listed can still be found by its config
                stack.enter_context(_listed(entry, path))
        thread = threading.Thread(target=_accept, args=[listener, camera], name="control", daemon=True)
        thread.start()
        stack.callback(thread.join, 0.1)
        stack.callback(listener.shutdown, socket.SHUT_RDWR)
        yield


@contextmanager
def _listed(entry: Path, path: Path) -> Iterator[None]:
    """Link to a socket from the folder where clients look for names."""
    entry.parent.mkdir(0o700, exist_ok=True)
    if entry.parent == user_folder() and not is_private(entry.parent):
        raise PermissionError(entry.parent)
    entry.unlink(missing_ok=True)
    entry.symlink_to(path)
    try:
        yield
    finally:
        entry.unlink(missing_ok=True)


def _accept(listener: socket.socket, camera: Camera) -> None:
    room = threading.Semaphore(_MAX_CLIENTS)

    def serve(connection: socket.socket) -> None:
        try:
            with suppress(OSError, Ended), connection, connection.makefile("rb") as requests:
                connection.settimeout(_CLIENT_TIMEOUT_S)
                if line := requests.readline(MAX_REQUEST_BYTES):
                    connection.sendall(msgspec.json.encode(_answer(line, camera)) + b"\n")
        finally:
            room.release()

    with suppress(OSError):  # the listener is shut down
        while room.acquire():
            threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()


def _answer(line: bytes, camera: Camera) -> dict[str, Any]:
    try:
        request = msgspec.convert(json.loads(line), _Request)
    except (ValueError, msgspec.ValidationError, RecursionError) as error:
        return {"error": f"a request is one line of JSON, of at most 1 MiB: {error}"}
    if request.do == "status":
        return camera.status()
    try:
        camera.change(request.stages)
    except ControlError as error:
        return {"error": str(error), "stage": error.stage, "key": error.key}
    return {}
