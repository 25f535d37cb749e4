"""Whole processes on a libcuda.so.1 that is compiled against NVIDIA's headers, with the real compiler."""

import json
import os
import socket
import subprocess
import sys

import pytest

from tests.harness import ROOT, wait_until
from tests.harness.null_driver import NANO, OLD_TOOLKIT, ORIN, XAVIER, null_gpu
from vidmill.endpoints import ipc_path, ring_path

pytestmark = pytest.mark.usefixtures("compiler")
BOARDS = {"orin": ORIN}
if OLD_TOOLKIT:
    BOARDS |= {"nano": NANO, "tx2": (62, 10020), "xavier": XAVIER, "orin on jetpack 5": (87, 11040)}

FRAMES = """
import json, sys
import numpy as np
from pipeline import Pipeline
from pipeline.executors import open_backend
from tests.harness.oracle import noise, plan_for

backend, image = open_backend("cuda"), noise(33, 5, 3)
with Pipeline([{"op": "gray"}], "cuda") as pipeline:  # an odd width, so that rows are copied one by one
    assert np.array_equal(pipeline.process(image, outputs=["source", "gray"])["source"], image)

plan = plan_for([{"op": "gray"}], noise(64, 600, 3))
executor, frame = backend.executor(plan, 1), backend.host_array(plan.captured)
open("log", "w").close()
with backend.pin(np.zeros(4096, np.uint8)), backend.pin(np.zeros(4096, np.uint8)):
    executor.submit(frame, {})
    gray_ms = 0.25 * backend.gpu.old  # any two events are that far apart, and the clock's kernel does nothing
    assert executor.collect().stage_ms == {"upload": 0.25 - gray_ms, "gray": gray_ms, "download": 0.25}
(launch,), (call,) = plan.launches, executor.next_lane.calls
shape = "%d,%d,1 %d,%d,1 0 %d 0" % (*launch.grid, *launch.block, call.args[0])
print(json.dumps([backend.device, shape, call.args[0].item() == frame.ctypes.data]))
"""


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def on_board(tmp_path, cache):
    def on_board(board, script, **variables):
        env = os.environ | null_gpu(tmp_path, *board) | {"NULL_DRIVER_LOG": "log", "PYTHONPATH": str(ROOT)}
        env |= {"XDG_CACHE_HOME": cache} | ({"CUDA_HOME": OLD_TOOLKIT} if OLD_TOOLKIT else {}) | variables
        command = [sys.executable, "-c", script]
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)

    return on_board


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_a_frame_reaches_the_driver_as_its_header_declares(on_board, board, tmp_path):
    ran = on_board(board, FRAMES)
    assert ran.returncode == 0 and not ran.stderr, ran.stderr
    (device, shape, mapped), (sm, version) = json.loads(ran.stdout), board
    assert device.startswith(f"a null GPU, sm_{sm}, integrated, CUDA driver {version // 1000}.")
    assert mapped == (sm >= 72)
    pins = ["registered 4096 1"] * 2 * mapped
    kernels = [f"update {shape}", "graph"] if version >= 12000 else ["mark", f"launch {shape}", "mark"]
    assert (tmp_path / "log").read_text().splitlines() == [*pins, "mark", *kernels, "mark", "mark"]


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_the_machine_code_is_for_that_gpu_even_from_a_child_or_a_users_file(on_board, board, tmp_path):
    script = f"""
from pipeline.executors import open_backend
from tests.harness.oracle import noise, plan_for
stage = {{"op": "custom", "file": "{ROOT}/examples/custom.py", "function": "plants", "space": "mask"}}
backend, plan = open_backend("cuda"), plan_for([stage], noise(64, 4, 3))
backend.compile(plan)
backend.executor(plan)
"""
    ran = on_board(board, script)
    assert ran.returncode == 0, ran.stderr
    loaded = {line for line in (tmp_path / "log").read_text().splitlines() if line.startswith("loaded")}
    assert loaded == {f"loaded sm_{board[0]}"}


def test_memory_that_cannot_be_pinned_is_logged_once(on_board):
    ran = on_board(ORIN, FRAMES, NULL_DRIVER_CANNOT_REGISTER="1")
    (line,) = ran.stderr.splitlines()
    assert ran.returncode == 0 and "not_pinned" in line and "CUDA_ERROR_NOT_SUPPORTED" in line


def test_the_daemon_rouses_a_subscriber_before_each_lone_frame(rig, tmp_path, cache):
    env = null_gpu(tmp_path, *ORIN) | {"XDG_CACHE_HOME": cache}
    rig.start(rig.config([{"op": "gray"}], {"uri": "demo:64x48", "fps": 30}), backend="cuda", env=env)
    with rig.subscribe() as subscriber, socket.socket(socket.AF_UNIX) as client:
        assert subscriber.recv(60).image.shape == (48, 64)
        (channel,), notices = subscriber._channels.values(), bytearray()
        client.settimeout(60)
        client.connect(str(ring_path(ipc_path(rig.endpoint()))))
        client.send(channel._topic)
        assert client.recv(1) == b"\2"
        client.send(b"\0")
        wait_until(lambda: notices.extend(client.recv(64)) or b"\0\1" * 3 in notices)


def last_words(ran):
    assert ran.returncode and "During handling" not in ran.stderr
    return ran.stderr.splitlines()[-1].removeprefix("pipeline.executors.base.BackendError: ")


def test_an_old_driver_with_no_assembler_gives_the_mend(on_board, tmp_path):
    ran = on_board((87, 11040), FRAMES, CUDA_HOME=str(tmp_path))
    assert last_words(ran).startswith("a driver older than CUDA 12 needs the assembler of its own toolkit")


def test_no_toolkit_gives_the_mend(on_board, tmp_path):
    hidden = """
from cuda import pathfinder
def missing(name): raise pathfinder.DynamicLibNotFoundError(name)
pathfinder.load_nvidia_dynamic_lib = missing
"""
    ran = on_board(ORIN, hidden + FRAMES, XDG_CACHE_HOME=str(tmp_path))
    assert last_words(ran).startswith("no CUDA compiler")


def test_another_librarys_array_is_refused_by_name_on_an_old_driver(on_board):
    script = """
from types import SimpleNamespace
from pipeline import Pipeline
Pipeline([{"op": "gray"}], "cuda").process(SimpleNamespace(__cuda_array_interface__={}))
"""
    assert "need a CUDA 12 driver; use NumPy arrays" in last_words(on_board(XAVIER, script))
