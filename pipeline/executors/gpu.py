"""The CUDA backend: a frame is one upload, one graph launch, and one download for each output."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np

from cuda_kernels.launch import KernelSpec, Launch
from cuda_kernels.ops.notes import NOTE_TIME, NOTE_WORD
from pipeline.executors import gpu_arrays
from pipeline.executors.base import LANES, Backend, BackendError, Executor, Memory, Result
from pipeline.executors.driver import (
    Call,
    Device,
    Kernel,
)
from pipeline.executors.kernel_cache import KernelCache
from pipeline.executors.lane import Lane, Shared
from pipeline.executors.marks import TransferMarks
from pipeline.executors.network import GpuSessions
from pipeline.plan import Plan
from stages.core.errors import ConfigError
from stages.core.formats import Format
from stages.core.stage import Place


class CudaExecutor(Executor):
    def __init__(self, backend: CudaBackend, plan: Plan, lanes: int, memory: Memory) -> None:
        self.plan, self.lanes, self._gpu = plan, lanes, backend.gpu
        self._gpu.use()
        self._shared, transfers = Shared(self._gpu, plan), TransferMarks(self._gpu)
        self._idle = deque(Lane(backend, plan, self._shared, transfers) for _ in range(lanes))
        self._busy: deque[tuple[Lane, Any, Mapping[str, Any]]] = deque()
        self._started = False
        self.mapped = self._gpu.pins and _maps_input(plan, memory, self._gpu.integrated)
        self._shared.load_values(plan, self._idle[0].stream)
        self.reset()
        for lane in self._idle:  # the first launch of a graph is slow
            lane.launch()
            lane.launch_held_back()
            lane.stream.wait()
        self.reset()

    @property
    def next_lane(self) -> Lane:
        return self._idle[0]

    def launch(self, frame: Any, *others: Any) -> None:
        self._gpu.use()
        lane = self._idle[0]
        lane.begin()
        if self.mapped and isinstance(frame, np.ndarray) and (address := self._gpu.mapped_address(frame)):
            lane.read_from(address)
        else:
            lane.upload(frame, *others)
        if self._busy and self._shared.in_turns:
            lane.follow(self._busy[-1][0])
        lane.launch()
        self._started = True

    def submit(self, frame: Any, into: Mapping[str, Any], *others: Any) -> None:
        if not self._started:
            self.launch(frame, *others)
        lane, self._started = self._idle[0], False
        lane.launch_held_back(frame)
        lane.start_downloads(into)
        self._busy.append((self._idle.popleft(), (frame, others), into))

    def collect(self) -> Result:
        self._gpu.use()
        lane, (frame, _), into = self._busy.popleft()
        self._idle.appendleft(lane)  # its buffers are the likeliest to be in the cache
        stage_ms = lane.finish(into)
        if not stage_ms and not self._shared.state:  # with state, `launch_held_back` has seen to it
            if self._busy:
                lane.follow(self._busy[-1][0])
            if lane.launch_decoded(frame):
                lane.start_downloads(into)
                stage_ms = lane.finish(into)
        return Result.of(self.plan, into, stage_ms) if stage_ms else Result({}, {}, lane.damaged)

    def retune(self, plan: Plan) -> bool:
        plan = plan.fitted(self.plan.chip)
        if fits := plan.runs_like(self.plan):
            self._gpu.use()
            self._shared.load_values(plan, self._idle[0].stream)
            self.plan = plan
        return fits

    def inherit(self, previous: Executor) -> None:
        assert isinstance(previous, CudaExecutor)
        self._gpu.use()
        stream = self._idle[0].stream
        for buffer, memory in self._shared.state.items():
            if old := previous._shared.state.get(buffer):
                stream.copy(memory.address, old.address, buffer.nbytes)
        stream.wait()

    def reset(self) -> None:
        self._gpu.use()
        for memory in self._shared.state.values():
            self._idle[0].stream.zero(memory)
        self._idle[0].stream.wait()

    def close(self) -> None:
        with contextlib.suppress(BackendError):  # after a fault there is nothing to wait for
            self._gpu.use()
            for lane in itertools.chain(self._idle, (lane for lane, _, _ in self._busy)):
                lane.stream.wait()
        self._busy.clear()
        self._idle.clear()
        self._shared.values.clear()
        self._shared.state.clear()
        self._shared.scratch.clear()


def _maps_input(plan: Plan, memory: Memory, integrated: bool) -> bool:
    """Mapped memory is uncached, so by default only a point step, which reads a pixel once, gets it."""
    image = plan.uploaded
    if (
        memory == "copy"
        or plan.status
        or len(plan.uploads) > 1
        or any(image.surface.buffer in call.args for call in plan.library_calls)  # its addresses are fixed
        or image.surface in plan.downloads.values()
        or image.surface.buffer.nbytes != image.format.nbytes
    ):
        return False
    readers = [step for row in plan.rows for step in row.steps if image in step.reads]
    return memory == "mapped" or (integrated and len(readers) == 1 and readers[0].reads_once)


class CudaBackend(Backend):
    name = "cuda"

    def __init__(self) -> None:
        self.gpu = gpu = Device()
        version = f"{gpu.driver_version // 1000}.{gpu.driver_version % 1000 // 10}"
        self.device = f"{gpu.name}, sm_{gpu.sm}, {'integrated, ' * gpu.integrated}CUDA driver {version}"
        self.device += ", kernels launched one by one" * gpu.old
        self.multiprocessors, self.sm = gpu.multiprocessors, gpu.sm
        self._cache = KernelCache(gpu.target)
        self._kernels: dict[KernelSpec, Kernel] = {}
        self.sessions = GpuSessions(gpu)

    def host_array(self, format: Format) -> np.ndarray:
        if not self.gpu.pins:
            return super().host_array(format)
        return self.gpu.host_bytes(format.nbytes).view(format.array_dtype).reshape(format.shape)

    def pin(self, memory: np.ndarray) -> contextlib.AbstractContextManager[object]:
        return self.gpu.pinned(memory) if self.gpu.pins else super().pin(memory)

    def gpu_array(self, format: Format) -> Any:
        return gpu_arrays.GpuArray(self.gpu, format)

    def transfer_array(self, format: Format, place: Place) -> Any:
        return self.gpu_array(format) if place == "gpu" else self.host_array(format)

    def describe(self, array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        if isinstance(array, gpu_arrays.GpuArray):
            return array.shape, array.dtype
        if self.gpu.driver_version < 12000:  # they are read through NVIDIA's bindings
            raise ConfigError("other libraries' GPU arrays need a CUDA 12 driver; use NumPy arrays here")
        self.gpu.use()
        return gpu_arrays.array_format(array)

    def compile(self, *plans: Plan) -> None:
        fitted = [each for plan in plans for each in plan.fitted(self.chip).known_plans]
        launches = [launch for plan in fitted for launch in plan.launches]
        launches += [NOTE_TIME] * (not self.gpu.old) + [NOTE_WORD] * any(plan.status for plan in fitted)
        self._cache.fill(spec for launch in launches for spec in (launch.kernel, *launch.spares))
        for call in (call for plan in fitted for call in plan.library_calls):
            self.sessions.get(call.library)

    def executor(self, plan: Plan, lanes: int = LANES, memory: Memory = "auto") -> CudaExecutor:
        return CudaExecutor(self, plan.fitted(self.chip), lanes, memory)

    def call(self, launch: Launch, args: list[int]) -> Call:
        """`launch`, loaded and ready to run on the addresses in `args`."""
        if launch.kernel not in self._kernels:
            self._kernels[launch.kernel] = Kernel(self.gpu, *self._cache.get(launch.kernel))
        return Call(self._kernels[launch.kernel], launch.grid, launch.block, args)
