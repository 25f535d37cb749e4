import contextlib
import itertools
import time

import cv2
import msgspec
import numpy as np
import pytest
import structlog

from pipeline.executors.cpu import CpuBackend
from pipeline.sources import Capture, SourceConfig
from tests.pipeline.sources.footage import server

DEADLINE_S = 30


class Watched(Capture):
    """A capture with ways to wait for it. The frames that they give are copies."""

    def next(self, wanted=lambda frame: True):
        deadline = time.monotonic() + DEADLINE_S
        while not self.finished:
            assert time.monotonic() < deadline, f"no such frame; the source is {self.state} {self.reason}"
            if (frame := self._copy()) and wanted(frame):
                return frame
        return None

    def rest(self):
        return list(iter(self.next, None))

    def until(self, condition, taking=True):
        deadline = time.monotonic() + DEADLINE_S
        while not condition():
            assert time.monotonic() < deadline, f"the source is {self.state} {self.reason}"
            self._copy() if taking else time.sleep(0.01)

    def until_down(self):
        self.until(lambda: self.state == "down")

    def events(self, name):
        return [event for event in self.log if event["event"] == name]

    def _copy(self):
        if frame := self.take(0.02):
            copy = msgspec.structs.replace(frame, image=frame.image.copy())
            self.release(frame)
            return copy
        return None


@pytest.fixture
def start():
    """Starts a capture from the keys of `[source]`."""
    captures = []

    def start(uri, keep_all=False, backend=None, **keys):
        capture = Watched(SourceConfig.read({"uri": str(uri), **keys}), backend or CpuBackend(), keep_all)
        capture.log = log
        captures.append(capture)
        capture.start()
        return capture

    with structlog.testing.capture_logs() as log:
        yield start
        for capture in captures:
            capture.stop()


@pytest.fixture
def write_video(tmp_path):
    def write_video(name="clip.avi", frames=12, fourcc="MJPG", fps=30):
        path = tmp_path / f"written.{name.rpartition('.')[2]}"
        writer = cv2.VideoWriter(str(path), cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*fourcc), fps, (64, 48))
        for image in np.random.default_rng(0).integers(0, 256, (frames, 48, 64, 3), np.uint8):
            writer.write(image)
        writer.release()
        return path.rename(tmp_path / name)

    return write_video


@pytest.fixture
def opencv_frames():
    def opencv_frames(path):
        video, frames = cv2.VideoCapture(str(path)), []
        while (frame := video.read()[1]) is not None:
            frames.append(frame)
        assert frames
        return frames

    return opencv_frames


@pytest.fixture
def serve():
    """Starts a server from a function that talks to one client, and gives its port."""
    with contextlib.ExitStack() as servers:
        yield lambda talk, **options: servers.enter_context(server(talk, **options))


@pytest.fixture
def http(serve):
    """Starts a web server from `answer(connection, request, count of requests before)`, and gives its URL."""

    def http(answer):
        count = itertools.count()
        port = serve(lambda client: answer(client, client.recv(4096).decode(), next(count)))
        return f"http://127.0.0.1:{port}"

    return http
