"""A frame in flight on the GPU: what it has to itself, and what it shares with the others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from cuda_kernels.launch import Buffer, Launch, LibraryCall, Surface, Values
from cuda_kernels.ops.decode.jpeg.layout import FAULTS, GAVE_UP
from cuda_kernels.ops.notes import NOTE_WORD
from pipeline.executors import gpu_arrays
from pipeline.executors.driver import (
    Call,
    Device,
    DeviceMemory,
    Event,
    Graph,
    Item,
    Rows,
    Stream,
    host_address,
)
from pipeline.executors.marks import ClockMarks, EventMarks, TransferMarks
from pipeline.executors.network import GpuSessions
from pipeline.executors.partial import SMALL_BYTES, PartialDownload
from pipeline.plan import Plan
from stages.core.formats import Format
from stages.ops.decode.jpeg.frame import decode_into, used_bytes


class Services(Protocol):
    """What a lane needs of the CUDA backend."""

    gpu: Device
    sessions: GpuSessions

    def call(self, launch: Launch, args: list[int]) -> Call: ...

    def host_array(self, format: Format) -> np.ndarray: ...


class Lane:
    """What one frame in flight has to itself: a stream, buffers, timing marks and their graph."""

    def __init__(self, backend: Services, plan: Plan, shared: Shared, transfers: TransferMarks) -> None:
        self._backend, device = backend, backend.gpu
        # A network takes milliseconds, and so may the wait for its turn: too long to spin through.
        self._is_long = bool(plan.library_calls)
        self.stream, self._computed = Stream(device), Event(device, sleeps=self._is_long)
        self._transfers, self._times_transfers = transfers, False
        self._records_computed = False  # for this frame, between its kernels and its downloads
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
        first, self._fault = items[:cut], None
        if plan.status:
            self._fault, address = device.host_words(1)
            first.append(backend.call(NOTE_WORD, [address, self._memory[plan.status].address]))
        self._graph = Graph(device, first)
        self._held_back = Graph(device, items[cut:]) if held_back else None
        self.input_address = self._reading = self._inputs[0][1].address

    def begin(self) -> None:
        """Before a frame's upload."""
        self._times_transfers = self._transfers.start(self.stream)
        self._records_computed = self._times_transfers or self._is_long

    def follow(self, earlier: Lane) -> None:
        """Hold this frame's kernels until those of a frame in flight are done.

        A lone frame records no event for that, so the second of a run waits for the first's downloads too.
        """
        if not earlier._records_computed:
            earlier.stream.record(earlier._computed)
        self.stream.follow(earlier._computed)
        self._records_computed = True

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

    def launch_decoded(self, frame: np.ndarray) -> bool:
        """If the kernels gave up on a JPEG, start again from OpenCV's pixels. Gives whether it did."""
        if not (self._captured and self._fault and self._fault[0] == GAVE_UP):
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
        return FAULTS.get(self._fault[0], "") if self._fault else ""

    def download(self, name: str, array: Any) -> None:
        surface, source, count = self._outputs[name]
        if name in self._partial:
            self._partial[name].start(array)
        elif isinstance(array, np.ndarray):
            self.stream.download(array, source, count)
        else:
            gpu_arrays.copy_out(array, surface, source, self.stream)

    def start_downloads(self, into: Mapping[str, Any]) -> None:
        if self._records_computed:
            self.stream.record(self._computed)
        for name, array in into.items():
            self.download(name, array)
        if self._times_transfers:
            self.stream.record(self._transfers.end)

    def finish(self, into: Mapping[str, Any]) -> dict[str, float]:
        """Waits for the frame, and gives its times: none if it is damaged."""
        if self._is_long:
            self._computed.wait()
        self.stream.wait()
        if self._fault and self.damaged:
            return {}
        for name, download in self._partial.items():
            if name in into:
                download.finish(into[name])
        spans_ms, transfers = self._marks.spans_ms(), self._transfers
        if self._times_transfers:
            transfers.read(self._computed, sum(spans_ms))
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
