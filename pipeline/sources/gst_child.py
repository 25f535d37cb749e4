"""A `gst-launch-1.0` child, which needs no bindings and can be killed, and the frames that it pipes out.

Pixels come through a pipe of their own, since plugins print on standard output. There, a tap just
before the sink announces each change of caps and the length of each buffer, in order.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import re
import select
import signal
import subprocess
import time
from threading import Event

import numpy as np

from pipeline.sources.base import SourceDown

LAUNCHER = "gst-launch-1.0"
_TAP = "vidmill_tap"
# The tap's own word, since the pads' "caps = " lines are sometimes lost as a pipeline starts.
_CAPS = re.compile(rf'{_TAP}: last-message = event .*?GstEventCaps, caps=\(GstCaps\)"(.*)"')
_BUFFER = re.compile(rf"{_TAP}: last-message = chain .*?\((\d+) bytes")
_ERROR = re.compile(
    r"(?:ERROR: (?:from element \S*?(?=[^:/]+: ))?|WARNING: erroneous |Error generated\. )(.*)"
)
_PIPE_BYTES = 1 << 20  # the most that an ordinary user may ask for
_POLL_MS = 100
_EXIT_S = 0.6
# A pipeline with no frames never notices that the daemon was killed, and would keep the camera for ever.
# This shell's input ends with the daemon. It then does what `close` does, which PR_SET_PDEATHSIG cannot.
_GUARD = f"read _; kill -INT $0 && sleep {_EXIT_S} && kill -KILL -$0"


class GstChild:
    def __init__(self, elements: list[str], stopping: Event) -> None:
        self.caps = ""
        self.deadline_s = float("inf")  # on the monotonic clock; a read that passes it raises SourceDown
        self._stopping = stopping
        self._text = b""
        self._error = ""
        self._pixels, sink = os.pipe()
        with contextlib.suppress(PermissionError):
            fcntl.fcntl(sink, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        tail = f"! identity name={_TAP} silent=false ! fdsink fd={sink} sync=false".split()
        try:
            self._process = subprocess.Popen(
                [LAUNCHER, "-v", "--no-fault", *elements, *tail],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[sink],
                env={**os.environ, "LC_ALL": "C.UTF-8", "LANGUAGE": "C"},  # its messages are parsed
                start_new_session=True,  # Ctrl-C is the daemon's to pass on
                restore_signals=False,  # with SIGPIPE ignored, it exits cleanly if the daemon is killed
            )
        except OSError as error:
            os.close(self._pixels)
            raise SourceDown(f"cannot run {LAUNCHER}: {error.strerror}; install gstreamer1.0-tools") from None
        finally:
            os.close(sink)
        self._guard = subprocess.Popen(
            ["/bin/sh", "-c", _GUARD, str(self._process.pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def next_buffer(self) -> int | None:
        """The length of the next buffer, whose format is then in `caps`. None at the end of the stream."""
        while (line := self._line()) is not None:
            if found := _BUFFER.search(line):
                return int(found[1])
            if found := _CAPS.search(line):
                self.caps = found[1].replace("\\", "")
            elif found := _ERROR.match(line):
                self._error = self._error or found[1]
            elif "reason not-negotiated" in line:
                self._error += " The device does not offer this size, rate or format."
        if self._error or self._process.wait():
            raise SourceDown(self._error or f"{LAUNCHER} exited with status {self._process.returncode}")
        return None

    def read_into(self, array: np.ndarray) -> None:
        rest = array.data.cast("B")
        while rest:
            self._wait_for(self._pixels)
            count = os.readv(self._pixels, [rest])
            if not count:
                raise SourceDown(f"{LAUNCHER} ended in the middle of a frame")
            rest = rest[count:]

    def close(self) -> None:
        """SIGINT first, because an unclean exit can wedge nvargus-daemon."""
        with self._guard:
            self._guard.kill()
        self._process.send_signal(signal.SIGINT)
        os.close(self._pixels)
        try:
            self._process.communicate(timeout=_EXIT_S)
        except subprocess.TimeoutExpired:
            with self._process:
                os.killpg(self._process.pid, signal.SIGKILL)

    def _line(self) -> str | None:
        assert self._process.stdout
        while b"\n" not in self._text:
            self._wait_for(self._process.stdout.fileno())
            more = os.read(self._process.stdout.fileno(), 1 << 16)
            if not more:
                return None
            self._text += more
        line, _, self._text = self._text.partition(b"\n")
        return line.decode(errors="replace")

    def _wait_for(self, descriptor: int) -> None:
        poll = select.poll()
        poll.register(descriptor, select.POLLIN)
        while not poll.poll(_POLL_MS):
            if self._stopping.is_set() or time.monotonic() > self.deadline_s:
                raise SourceDown(self._error or "it gives no frames")
