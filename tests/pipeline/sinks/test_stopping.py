"""A signal that comes before the first frame ends a sink's command as cleanly as a later one."""

import subprocess
import sys

import pytest

from tests.harness import DEADLINE_S, free_port

SIGNAL_WHILE_STARTING = """
import runpy, signal, sys, vidmill

number, start = getattr(signal, sys.argv.pop(1)), vidmill.Subscriber.__init__

def interrupted(*arguments, **options):
    signal.raise_signal(number)
    start(*arguments, **options)

vidmill.Subscriber.__init__ = interrupted
runpy.run_module("pipeline", run_name="__main__")
"""


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
@pytest.mark.parametrize("command", ["send", "record"])
def test_a_signal_while_it_starts(rig, command, name):
    rest = {"send": [f"http://127.0.0.1:{free_port()}/"], "record": ["--when", "blobs", "-o", "events"]}
    arguments = [sys.executable, "-c", SIGNAL_WHILE_STARTING, name, command, rig.endpoint(), "mask"]
    done = subprocess.run(
        arguments + rest[command], cwd=rig.folder, env=rig.env, capture_output=True, timeout=DEADLINE_S
    )
    assert done.returncode == 0, done.stderr
