"""A signal that comes before the first frame ends a sink's command as cleanly as a later one."""

import sys

import pytest

from tests.harness import free_port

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
def test_a_signal_while_it_starts(rig, spawn, command, name):
    rest = {"send": [f"http://127.0.0.1:{free_port()}/"], "record": ["--when", "blobs", "-o", "events"]}
    child = spawn(
        sys.executable, "-c", SIGNAL_WHILE_STARTING, name, command, rig.endpoint(), "mask", *rest[command]
    )
    assert child.wait() == 0, child.log.read_text()
