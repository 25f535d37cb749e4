"""The CUDA backend: a frame is one upload, one graph launch, and one download for each output."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from cuda_kernels.launch import Buffer, KernelSpec, Launch, LibraryCall, Surface, Values
from cuda_kernels.ops.clock import NOTE_TIME
from cuda_kernels.ops.decode.jpeg.layout import FAULTS, GAVE_UP
from pipeline.executors import gpu_arrays
from pipeline.executors.base import LANES, Backend, BackendError, Executor, Memory, Result
from pipeline.executors.driver import (
    Call,
    Device,
    DeviceMemory,
    Event,
    Graph,
    Item,
    Kernel,
    Rows,
    Stream,
    host_address,
)
from pipeline.executors.kernel_cache import KernelCache
from pipeline.executors.marks import ClockMarks, EventMarks, TransferMarks
from pipeline.executors.network import GpuSessions
from pipeline.executors.partial import SMALL_BYTES, PartialDownload
from pipeline.plan import Plan
from stages.core.errors import ConfigError
from stages.core.formats import Format
from stages.core.stage import Place
from stages.ops.decode.jpeg.frame import decode_into, used_bytes


class Lane:
    """What one frame in flight has to itself: a stream, buffers, timing marks and their graph."""

    def __init__(self, backend: CudaBackend, plan: Plan, shared: Shared, transfers: TransferMarks) -> None:
        self._backend, device = backend, backend.gpu
        # A network takes milliseconds, and so may the wait for its turn: too long to spin through.
        self._is_long = bool(plan.library_calls)
        self.stream, self.computed = Stream(device), Event(device, sleeps=self._is_long)
        self._computed_is_awaited = self._is_long or shared.in_turns
        self._transfers, self._times_transfers = transfers, False
        self._memory = shared.state | shared.scratch
        self._captured = plan.status and plan.captured
        self._decoded: np.ndarray | None = None
        for buffer, owner in plan.allocations.items():
            if owner not in self._memory:
                self._memory[owner] = DeviceMemory(device, owner.nbytes)
                self.stream.zero(self._memory[owner])
            self._memory[buffer] = self._memory[owner]
        self._outputs = {name: (each, self._rows(each), each.rows) for name, each in plan.downloads.items()}
        self._inputs = [(each.surface, self._rows(each.surface), each.surface.rows) for each in plan.uploads]
        self._partial = {
            name: PartialDownload(each.format, self._outputs[name][1].address, self.stream)
            for name, each in plan.results.items()
            if each.format.counted and each.format.nbytes > SMALL_BYTES
        }
        values = iter(shared.values)

        def resolve(arg: Buffer | Values | int) -> int:
            if isinstance(arg, int):
                return arg
            return (self._memory[arg] if isinstance(arg, Buffer) else next(values)).address

        self._names = [row.name for row in plan.rows]
        count = len(plan.rows) + 1
        self._marks = EventMarks(device, count) if device.old else ClockMarks(device, backend.call, count)
        marks: Iterator[Item] = iter(self._marks.items)
        items, self.calls = [next(marks)], list[Call]()
        for row in plan.rows:
            for each in row.work:
                args = list(map(resolve, each.args))
                if isinstance(each, LibraryCall):
                    items.append(backend.sessions.get(each.library).bound(args))
                else:
                    self.calls.append(backend.call(each, args))
                    items.append(self.calls[-1])
            items.append(next(marks))
        # What stages remember must not take in a damaged JPEG, so they wait for the decoder's verdict.
        held_back = plan.status and shared.state
        cut = 2 + len(plan.rows[0].work) if held_back else len(items)
        self._graph = Graph(device, items[:cut])
        self._held_back = Graph(device, items[cut:]) if held_back else None
        self._status = self._memory[plan.status] if plan.status else None
        fault = device.host_bytes(4).view(np.int32) if plan.status else np.zeros(1, np.int32)
        self._fault, self._fault_address = fault.data, fault.ctypes.data
        self.input_address = self._reading = self._inputs[0][1].address

    def begin(self) -> None:
        """Before a frame's upload."""
        self._times_transfers = self._transfers.start(self.stream)

    def read_from(self, address: int) -> None:
        """Point the kernels that read the uploaded frame at another copy of it."""
        if address != self._reading:
            for call in self.calls:
                if (places := call.args == self._reading).any():
                    call.args[places] = address
                    self._graph.update(call)
            self._reading = address

    def upload(self, *arrays: Any) -> None:
        if self._reading != self.input_address:
            self.read_from(self.input_address)
        for at, (surface, rows, count) in enumerate(self._inputs):
            array = arrays[at]
            if self._captured:  # a JPEG fills only the start of its array
                self.stream.copy(rows.address, host_address(array), used_bytes(array, self._captured))
            elif isinstance(array, np.ndarray):
                self.stream.upload(rows, array, count)
            else:
                gpu_arrays.copy_in(self._backend.call, array, surface, rows, self.stream)

    def launch(self) -> None:
        """Start the kernels. `launch_held_back` must follow."""
        self.stream.launch(self._graph)
        if self._status:
            self.stream.copy(self._fault_address, self._status.address, 4)

    def launch_decoded(self, frame: np.ndarray) -> bool:
        """If the kernels gave up on a JPEG, start again from OpenCV's pixels. Gives whether it did."""
        if not self._captured or self._fault[0] != GAVE_UP:
            return False
        if self._decoded is None:
            self._decoded = self._backend.host_array(self._captured)
        if is_whole := decode_into(self._decoded, frame, self._captured):
            self.upload(self._decoded)
            self.launch()
        return is_whole

    def launch_held_back(self, frame: Any = None) -> None:
        if not self._held_back:
            return
        self.stream.wait()
        if self.launch_decoded(frame):
            self.stream.wait()
        if not self.damaged:
            self.stream.launch(self._held_back)

    @property
    def damaged(self) -> str:
        """Why the frame could not be decoded, once it is done."""
        return FAULTS.get(self._fault[0], "") if self._status else ""

    def download(self, name: str, array: Any) -> None:
        surface, source, count = self._outputs[name]
        if name in self._partial:
            self._partial[name].start(array)
        elif isinstance(array, np.ndarray):
            self.stream.download(array, source, count)
        else:
            gpu_arrays.copy_out(array, surface, source, self.stream)

    def start_downloads(self, into: Mapping[str, Any]) -> None:
        if self._computed_is_awaited or self._times_transfers:
            self.stream.record(self.computed)
        for name, array in into.items():
            self.download(name, array)
        if self._times_transfers:
            self.stream.record(self._transfers.end)

    def finish(self, into: Mapping[str, Any]) -> dict[str, float]:
        """Waits for the frame, and gives its times: none if it is damaged."""
        if self._is_long:
            self.computed.wait()
        self.stream.wait()
        if self._status and self.damaged:
            return {}
        for name, download in self._partial.items():
            if name in into:
                download.finish(into[name])
        spans_ms, transfers = self._marks.spans_ms(), self._transfers
        if self._times_transfers:
            transfers.read(self.computed, sum(spans_ms))
        times = {"upload": transfers.upload_ms}
        for at, name in enumerate(self._names):
            times[name] = times.get(name, 0.0) + spans_ms[at]
        times["download"] = transfers.download_ms
        return times

    def _rows(self, surface: Surface) -> Rows:
        return Rows(self._memory[surface.buffer].address, surface.pitch)


def _arguments(plan: Plan, kind: type[Any]) -> list[Any]:
    return [arg for launch in plan.launches for arg in launch.args if isinstance(arg, kind)]


class Shared:
    """What all of a plan's lanes use: its values, its scratch, and what its stages remember."""

    def __init__(self, device: Device, plan: Plan) -> None:
        self.values = [DeviceMemory(device, values.nbytes) for values in _arguments(plan, Values)]
        owners = set(plan.allocations.values())
        self.state = {each: DeviceMemory(device, each.nbytes) for each in owners if each.role == "state"}
        self.scratch = {each: DeviceMemory(device, each.nbytes) for each in owners if each.role == "scratch"}
        self.in_turns = bool(self.state or self.scratch)  # a lane's kernels wait for the last lane's
        self._loaded = [b""] * len(self.values)

    def load_values(self, plan: Plan, stream: Stream) -> None:
        for i, values in enumerate(_arguments(plan, Values)):
            if values.data != self._loaded[i]:
                self._loaded[i] = values.data
                host = np.frombuffer(values.data, np.uint8)
                stream.copy(self.values[i].address, host.ctypes.data, values.nbytes)
        stream.wait()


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
            lane.stream.follow(self._busy[-1][0].computed)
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
                lane.stream.follow(self._busy[-1][0].computed)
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
        if not self.gpu.old:
            launches.append(NOTE_TIME)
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
