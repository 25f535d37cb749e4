"""The real `vidmill` command, run from tests and benchmarks in a folder of its own."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomlkit

from vidmill import Control, Subscriber

ROOT = Path(__file__).parents[2]
DEADLINE_S = 60


def wait_until(condition, timeout_s=DEADLINE_S):
    """The first true value of `condition()`."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"{condition} did not come true in {timeout_s} s"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class Rig:
    """A folder for configs, logs and sockets. Leaving it kills what was started there."""

    def __init__(self):
        self._temporary = tempfile.TemporaryDirectory(prefix="rig")  # pytest's is too long for a socket
        self.folder = Path(self._temporary.name)
        self.env = {**os.environ, "XDG_RUNTIME_DIR": str(self.folder)}
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        for name in ("RUNTIME_DIRECTORY", "NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"):
            self.env.pop(name, None)
        self._daemons = []

    def config(self, stages=(), source="demo:160x120", name="cam", **tables):
        """Write `<name>.toml`, or write it again. `source` is a URI, a table or None."""
        document = {"stage": list(stages), **tables}
        if source is not None:
            document["source"] = source if isinstance(source, dict) else {"uri": str(source)}
        draft = self.folder / "draft"
        draft.write_text(tomlkit.dumps(document), encoding="utf-8")
        return draft.replace(self.folder / f"{name}.toml")

    def endpoint(self, name="cam"):
        """A camera's default endpoint."""
        return f"ipc://{self.folder}/vidmill/{name}.sock"

    def subscribe(self, output=None, name="cam", **options):
        return Subscriber(self.endpoint(name), output, **options)

    def control(self, name="cam"):
        return Control(self.endpoint(name))

    def vidmill(self, *arguments):
        """Run a command to its end."""
        command = [sys.executable, "-m", "pipeline", *map(str, arguments)]
        return subprocess.run(command, env=self.env, cwd=self.folder, capture_output=True, text=True)

    def start(self, *arguments, backend="cpu", env=None, wait=True, program=("-m", "pipeline")):
        """Start `vidmill run`, and by default wait until it is ready."""
        command = [sys.executable, *program, "run", "--backend", backend, *map(str, arguments)]
        log = self.folder / f"daemon-{len(self._daemons)}.log"
        with log.open("w") as stderr:
            process = subprocess.Popen(command, env=self.env | (env or {}), cwd=self.folder, stderr=stderr)
        self._daemons.append(daemon := Daemon(process, log))
        if wait:
            daemon.wait_for("ready")
        return daemon

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for daemon in self._daemons:
            daemon.process.kill()
            daemon.process.wait()
        self._temporary.cleanup()


class Daemon:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def events(self, event):
        """The log's entries of one kind. Every whole line of the log must be JSON."""
        entries = map(json.loads, self.log.read_text().split("\n")[:-1])
        return [entry for entry in entries if entry["event"] == event]

    def wait_for(self, event, count=1):
        """The `count`th entry of one kind."""
        wait_until(lambda: len(self.events(event)) >= count or self.process.poll() is not None)
        assert len(self.events(event)) >= count, f"it ended with no {event}:\n{self.log.read_text()}"
        return self.events(event)[count - 1]

    def reload(self):
        self.process.send_signal(signal.SIGHUP)

    def wait(self):
        """Its exit status."""
        return self.process.wait(DEADLINE_S)

    def stop(self):
        self.process.terminate()
        return self.wait()
