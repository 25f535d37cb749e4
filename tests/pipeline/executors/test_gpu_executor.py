"""The CUDA executor's promises, on a real GPU."""

import gc
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pytest

from pipeline import Pipeline
from pipeline.bench.pixels import AGREEING, verdict
from pipeline.bench.workloads import WORKLOADS, scene, workload
from pipeline.executors.cpu import CpuBackend
from pipeline.executors.driver import Event
from pipeline.plan import make_plan
from tests.harness.oracle import noise, plan_for, run, run_frame

pytestmark = pytest.mark.gpu
MASK = WORKLOADS["mask"][1]


@pytest.fixture
def driver_calls(monkeypatch):
    from pipeline.executors import driver

    names, call = [], driver._call
    monkeypatch.setattr(driver, "_call", lambda name, *args: (names.append(name), call(name, *args))[1])
    return names


def pinned(gpu, format, image):
    array = gpu.host_array(format)
    array[...] = image
    return array


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_workloads_fused_and_unfused(gpu, name):
    fused = workload(name)
    for plan in (fused, make_plan(fused.stages, fused.captured, fuse=False)):
        assert verdict(gpu, plan, scene(plan.captured)) in AGREEING


def test_a_frame_is_two_copies_and_one_graph_launch(gpu, driver_calls):
    image = noise(640, 480, 3)
    with closing(gpu.executor(plan_for(MASK, image), memory="copy")) as executor:
        driver_calls.clear()
        for _ in range(10):
            run_frame(executor, image)
        work = [name for name in driver_calls if not name.startswith(("cuEvent", "cuCtxSetCurrent"))]
        kernels = ["cuLaunchKernel"] * len(executor.plan.launches) if gpu.gpu.old else ["cuGraphLaunch"]
    assert work == ["cuMemcpyAsync", *kernels, "cuMemcpyAsync", "cuStreamSynchronize"] * 10
    assert "cuEventCreate" not in driver_calls


def test_a_value_changes_with_no_compile_or_allocation(gpu, driver_calls):
    image = noise(641, 480)
    plans = [
        plan_for([{"op": "threshold", "value": v}, {"op": "open", "size": s}], image)
        for v, s in [(90, 3), (150, 3), (150, 5)]
    ]
    with closing(gpu.executor(plans[0])) as executor:
        driver_calls.clear()
        assert executor.retune(plans[1]) and not executor.retune(plans[2])
        assert set(driver_calls) == {"cuCtxSetCurrent", "cuMemcpyAsync", "cuStreamSynchronize"}
        found = run_frame(executor, image)["open"]
    assert np.array_equal(found, run_frame(CpuBackend().executor(plans[1]), image)["open"])


@pytest.mark.parametrize("memory", ["copy", "mapped"])
@pytest.mark.parametrize("stages", [MASK, [{"op": "motion"}]], ids=["mask", "motion"])
def test_frames_in_flight_come_back_whole_and_in_order(gpu, stages, memory):
    images = [noise(1280, 720, 3, seed=seed) for seed in range(9)]
    plan = plan_for(stages, images[0])
    (name,), cpu, found = plan.outputs, CpuBackend().executor(plan), []
    frames = [pinned(gpu, plan.captured, image) for image in images]
    slots = [gpu.host_array(plan.formats[name]) for _ in images]
    with closing(gpu.executor(plan, 3, memory)) as executor:
        assert executor.mapped == (memory == "mapped" and gpu.gpu.pins)
        for i in range(len(images) + 3):
            if i >= 3:
                found.append(executor.collect())
            if i < len(images):
                executor.submit(frames[i], {name: slots[i]})
    for image, result in zip(images, found, strict=True):
        assert np.array_equal(result.outputs[name], run_frame(cpu, image)[name])
        assert list(result.stage_ms) == ["upload", *(row.name for row in plan.rows), "download"]


def test_a_rows_time_is_what_events_measure_round_its_kernels(gpu):
    image = noise(4000, 3000, 3)
    plan = plan_for([{"op": "gray"}, {"op": "median", "size": 7}], image)
    with closing(gpu.executor(plan, 1)) as executor:
        lane, start, end, times = executor.next_lane, Event(gpu.gpu), Event(gpu.gpu), []
        for _ in range(25):  # other tests may hold up any one frame
            executor.submit(image, {})
            stage_ms = executor.collect().stage_ms
            lane.stream.run(lane.calls[-1])  # so that the next is queued before it is due
            lane.stream.record(start)
            lane.stream.run(lane.calls[-1])
            lane.stream.record(end)
            end.wait()
            times.append((stage_ms["median"], end.ms_since(start)))
    marked_ms, measured_ms = np.min(times, axis=0)
    assert marked_ms == pytest.approx(measured_ms, rel=0.25)


def test_a_graph_gives_what_its_kernels_give_one_by_one(gpu):
    image = noise(333, 222, 3)
    with closing(gpu.executor(plan_for(MASK, image), 1)) as executor:
        lane, eager = executor.next_lane, np.empty(image.shape[:2], np.uint8)
        lane.upload(image)
        for call in lane.calls:
            lane.stream.run(call)
        lane.download("close", eager)
        lane.stream.wait()
        assert np.array_equal(run_frame(executor, image)["close"], eager)


def test_pipelines_built_in_one_thread_run_in_others_at_once(gpu):
    images, wrong = [noise(800, 600, 3, seed=seed) for seed in range(2)], []
    pipelines = [Pipeline(MASK, "cuda") for _ in images]

    def work(pipeline, image):
        wanted = run(CpuBackend(), MASK, image)["close"]
        wrong.append(sum(not np.array_equal(pipeline.process(image)["close"], wanted) for _ in range(50)))

    threads = [threading.Thread(target=work, args=pair) for pair in zip(pipelines, images, strict=True)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [0, 0]


def test_closing_frees_all_that_was_allocated(gpu, monkeypatch):
    from pipeline.executors.driver import DeviceMemory, Graph, Stream

    def held():
        return sum(type(thing) in (DeviceMemory, Event, Graph, Stream) for thing in gc.get_objects())

    gc.collect()
    before, closed = held(), []
    for _ in range(20):
        with Pipeline(MASK, "cuda") as pipeline:
            pipeline.process(noise(320, 240, 3))
            closed.append(pipeline)
    assert held() == before


def test_a_restart_takes_its_kernels_from_the_cache_and_survives_a_damaged_one(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    script = (
        "import sys, numpy; from pipeline import Pipeline;"
        "gray = Pipeline([{'op': 'gray'}], 'cuda').process(numpy.full((2, 2, 3), 7, 'uint8'))['gray'];"
        "print(gray.sum(), 'numba' in sys.modules)"
    )

    def start():
        return subprocess.check_output([sys.executable, "-c", script], text=True).split()

    assert [start(), start()] == [["28", "True"], ["28", "False"]]
    for entry in tmp_path.glob("vidmill/kernels/*"):
        entry.write_bytes(entry.read_bytes()[:100])
    assert start() == ["28", "True"]
