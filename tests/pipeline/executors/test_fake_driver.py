"""The CUDA executor's lanes and allocations, over a fake driver, so with no GPU."""

import gc
import itertools
from contextlib import closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from cuda_kernels.ops import notes
from pipeline.executors import driver, marks
from pipeline.executors.base import BackendError
from pipeline.executors.cpu import CpuBackend
from pipeline.plan import make_plan
from stages.chain import read_chain
from stages.ops.decode.jpeg import read_jpeg
from tests.harness.fake_driver import fake_gpu
from tests.harness.null_driver import NANO, ORIN, XAVIER
from tests.harness.oracle import noise, plan_for, run_frame

MASK = [{"op": "gray"}, {"op": "threshold", "value": 120}, {"op": "dilate", "size": 3}]
MOTION = [{"op": "motion", "rate": 0.5, "threshold": 12}]
IMAGES = [noise(32, 4, 3, seed=seed) for seed in range(7)]


def wrong_frames(backend, stages, memory):
    """How many differ from OpenCV's, with every lane kept busy."""
    plan = plan_for(stages, IMAGES[0])
    (name,), cpu, found = plan.outputs, CpuBackend().executor(plan), []
    frames = [backend.host_array(plan.captured) for _ in IMAGES]
    with closing(backend.executor(plan, memory=memory)) as executor:
        assert (executor.lanes, executor.mapped) == (3, memory == "mapped" and backend.gpu.pins)
        run_frame(executor, IMAGES[0])  # so that the first of the run is a lone frame that is not timed
        executor.reset()
        for at in range(len(IMAGES) + 3):
            if at >= 3:
                found.append(executor.collect().outputs[name].copy())
            if at < len(IMAGES):
                frames[at][:] = IMAGES[at]
                executor.submit(frames[at], {name: backend.host_array(plan.formats[name])})
    return sum(
        not np.array_equal(got, run_frame(cpu, image)[name]) for got, image in zip(found, IMAGES, strict=True)
    )


@pytest.mark.parametrize("memory", ["copy", "mapped"])
@pytest.mark.parametrize("stages", [MASK, MOTION], ids=["mask", "motion"])
@pytest.mark.parametrize("board", [NANO, XAVIER, ORIN], ids=["nano", "xavier", "orin"])
def test_frames_in_flight_come_back_whole_and_in_order(board, stages, memory):
    with fake_gpu(sm=board[0], version=board[1]) as (backend, fake):
        assert wrong_frames(backend, stages, memory) == 0
        assert fake.held == 0


@pytest.mark.parametrize("stages", [MASK[:1], MOTION], ids=["gray", "motion"])
@pytest.mark.parametrize("board", [NANO, ORIN], ids=["nano", "orin"])
def test_a_jpegs_fault_reaches_the_host_and_leaves_the_next_frame_alone(board, stages):
    whole = cv2.imencode(".jpg", noise(16, 8, 3))[1].tobytes()
    jpegs = [read_jpeg(data) for data in (whole, whole[:-40] + whole[-2:], whole)]
    plan = make_plan(read_chain(stages), jpegs[0].format)
    with fake_gpu(sm=board[0], version=board[1]) as (backend, _), closing(backend.executor(plan)) as executor:
        for jpeg in jpegs:
            jpeg.write(slot := backend.host_array(plan.captured))
            executor.submit(slot, {})
        faults = [executor.collect().damaged for _ in jpegs]
        del slot
    assert faults == ["", "its scan ends before the picture does", ""]


@pytest.mark.parametrize("board", [XAVIER, ORIN], ids=["xavier", "orin"])
def test_every_frame_has_its_own_rows_times_and_the_last_transfers(board, monkeypatch):
    with fake_gpu(sm=board[0], version=board[1]) as (backend, fake):
        readings = itertools.count()
        monkeypatch.setattr(fake, "cuEventElapsedTime_", lambda *events: next(readings) / 1e3)
        with closing(backend.executor(plan_for(MASK, IMAGES[0]))) as executor:
            times = []
            for _ in range(marks.TRANSFERS_TIMED_EVERY + 1):
                executor.submit(IMAGES[0], {})
                times.append(executor.collect().stage_ms)
    assert {tuple(each) for each in times} == {("upload", "gray+threshold", "dilate", "download")}
    assert len({each["dilate"] for each in times}) > len(times) / 2
    assert 0 < times[0]["download"] == times[-2]["download"] < times[-1]["download"]


def test_a_rows_time_is_right_as_the_gpus_clock_wraps(monkeypatch):
    ns = itertools.count((1 << 37) - 1_600_000 * 4, 1_600_000)  # warming up takes the first three
    monkeypatch.setattr(notes, "time", SimpleNamespace(monotonic_ns=ns.__next__))
    with fake_gpu() as (backend, _), closing(backend.executor(plan_for(MASK, IMAGES[0]), 1)) as executor:
        executor.submit(IMAGES[0], {})
        stage_ms = executor.collect().stage_ms
    assert [stage_ms["gray+threshold"], stage_ms["dilate"]] == pytest.approx([1.6, 1.6])


@pytest.mark.parametrize("taking_turns", [True, False])
def test_the_fake_shows_up_only_lanes_that_do_not_take_turns(monkeypatch, taking_turns):
    if not taking_turns:
        monkeypatch.setattr(driver.Stream, "follow", lambda stream, event: None)
    wrong = 0
    for seed in range(6):
        with fake_gpu(seed=seed) as (backend, _):
            wrong += wrong_frames(backend, MOTION, "copy")
    assert (wrong == 0) == taking_turns


def test_any_failed_allocation_frees_the_rest_and_harms_no_running_plan():
    running, wanted = plan_for(MASK[:1], IMAGES[0]), plan_for(MOTION, IMAGES[0])
    gray = run_frame(CpuBackend().executor(running), IMAGES[0])["gray"]
    with fake_gpu() as (backend, fake), closing(backend.executor(running)) as executor:
        held, failures = fake.held, 0
        gc.disable()  # the memory must be back at once, for the retry
        try:
            while True:
                fake.failing = fake.allocations + failures + 1
                try:
                    backend.executor(wanted).close()
                    break
                except MemoryError as error:
                    assert isinstance(error, BackendError) and "out of memory" in str(error)
                failures += 1
                assert fake.held == held
        finally:
            gc.enable()
        assert failures > 20 and fake.held == held
        np.testing.assert_array_equal(run_frame(executor, IMAGES[0])["gray"], gray)


def test_a_fault_is_not_taken_for_a_shortage():
    with fake_gpu() as (backend, fake), closing(backend.executor(plan_for(MASK, IMAGES[0]))) as executor:
        fake.device = {address: memory[:0] for address, memory in fake.device.items()}
        with pytest.raises(BackendError, match="ILLEGAL_ADDRESS") as fault:
            run_frame(executor, IMAGES[0])
        assert not isinstance(fault.value, MemoryError)
        del fault
