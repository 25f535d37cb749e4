"""The CUDA driver, as objects that free what they hold. No other module calls it."""

from __future__ import annotations

import ctypes
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from cuda_kernels.toolkit import Target
from pipeline.executors import libcuda as cu
from pipeline.executors.base import BackendError, OutOfGpuMemory, warn

_NESTING_NODES = {cu.GRAPH_NODE_TYPE_KERNEL, cu.GRAPH_NODE_TYPE_MEMCPY, cu.GRAPH_NODE_TYPE_MEMSET}


def _call(name: str, *args: Any) -> Any:
    status, result = cu.attempt(name, *args)
    if status:
        raise _failure(name, status)
    return result


def _failure(name: str, status: int) -> BackendError:
    if status == cu.OUT_OF_MEMORY:
        return OutOfGpuMemory(f"the GPU is out of memory: {name} failed")
    return BackendError(f"the GPU failed: {name} gave {cu.status_name(status)}")


_addresses: dict[int, tuple[int, weakref.ref[np.ndarray]]] = {}


def host_address(array: np.ndarray) -> int:
    """Kept for as long as a view lives, such as a slot, because asking NumPy is a tenth of a small frame."""
    if known := _addresses.get(key := id(array)):
        return known[0]
    address = array.ctypes.data
    if array.base is not None:  # an array that owns its memory may move it
        _addresses[key] = address, weakref.ref(array, lambda _: _addresses.pop(key, None))
    return address


class Device:
    """The first GPU's primary context, which CuPy, PyTorch and Numba share.

    `old` is the one switch for drivers before CUDA 12, as on JetPack 4 and 5: their kernels are assembled
    by the board's own toolkit, and launched one by one. VIDMILL_TEST_OLD_SM=53 sets it on any GPU.
    """

    def __init__(self) -> None:
        try:
            status, _ = cu.attempt("cuInit", 0)
        except OSError:
            raise BackendError("no GPU: the NVIDIA driver (libcuda.so.1) is not installed") from None
        if status:
            reason = cu.status_name(status)
            raise BackendError(f"no GPU: the NVIDIA driver says {reason}; run `vidmill doctor`")
        self._device = _call("cuDeviceGet", 0)
        self._context = _call("cuDevicePrimaryCtxRetain", self._device)
        name = ctypes.create_string_buffer(128)
        _call("cuDeviceGetName", name, len(name), self._device)
        self.name = name.value.decode()
        self.driver_version = _call("cuDriverGetVersion")
        self.integrated = bool(self._attribute(cu.INTEGRATED))
        self.cache_bytes = self._attribute(cu.L2_CACHE_SIZE)
        self.multiprocessors = self._attribute(cu.MULTIPROCESSOR_COUNT)
        sm = 10 * self._attribute(cu.COMPUTE_CAPABILITY_MAJOR) + self._attribute(cu.COMPUTE_CAPABILITY_MINOR)
        stands_in_for = int(os.environ.get("VIDMILL_TEST_OLD_SM") or 0)
        self.sm = stands_in_for or sm
        self.old = bool(stands_in_for) or self.driver_version < 12000
        self.target = Target(self.sm, ptxas_sm=sm if self.old else None)
        # Before Xavier, a Jetson's CPU has no cache for pinned memory, which would slow every decoder.
        self.pins = not ((self.integrated or stands_in_for) and self.sm < 72)
        self._told_unpinned = False

    def use(self) -> None:
        """Each thread must call this before its other calls."""
        _call("cuCtxSetCurrent", self._context)

    def own(self, owner: object, free: str, handle: int) -> None:
        """Free `handle` along with `owner`, on whichever thread drops it. At exit the driver does."""
        weakref.finalize(owner, self._release, free, handle).atexit = False

    def _release(self, free: str, handle: int) -> None:
        cu.attempt("cuCtxSetCurrent", self._context)
        cu.attempt(free, handle)

    def host_bytes(self, count: int) -> np.ndarray:
        self.use()
        address = _call("cuMemHostAlloc", count, cu.PORTABLE_AND_MAPPED)
        memory = (ctypes.c_uint8 * count).from_address(address)
        self.own(memory, "cuMemFreeHost", address)
        return np.frombuffer(memoryview(memory), np.uint8)

    def host_words(self, count: int) -> tuple[memoryview, int]:
        """Unsigned words for kernels to write, and their address there."""
        words = self.host_bytes(4 * count).view(np.uint32)
        return words.data, _call("cuMemHostGetDevicePointer_v2", words.ctypes.data, 0)

    @contextmanager
    def pinned(self, memory: np.ndarray) -> Iterator[None]:
        """Where the driver cannot pin it, copies still work at a lower speed, and the log says so once."""
        self.use()
        address = memory.ctypes.data
        status, _ = cu.attempt("cuMemHostRegister_v2", address, memory.nbytes, cu.PORTABLE_AND_MAPPED)
        if status and not self._told_unpinned:
            self._told_unpinned = True
            warn("not_pinned", reason=cu.status_name(status), effect="downloads are slower")
        try:
            yield
        finally:
            if not status:
                self._release("cuMemHostUnregister", address)

    def mapped_address(self, array: np.ndarray) -> int | None:
        """Where kernels can read a host array, if it is pinned and aligned for them."""
        status, address = cu.attempt("cuMemHostGetDevicePointer_v2", host_address(array), 0)
        return None if status or address % 16 else address

    def _attribute(self, number: int) -> int:
        return _call("cuDeviceGetAttribute", number, self._device)


class DeviceMemory:
    def __init__(self, device: Device, nbytes: int) -> None:
        self.address, self.nbytes = _call("cuMemAlloc_v2", nbytes), nbytes
        device.own(self, "cuMemFree_v2", self.address)


class Event:
    def __init__(self, device: Device, sleeps: bool = False) -> None:
        """A thread that waits for one that `sleeps` wakes a little later, but does not spin meanwhile."""
        self.handle = _call("cuEventCreate", cu.EVENT_BLOCKING_SYNC if sleeps else 0)
        device.own(self, "cuEventDestroy_v2", self.handle)

    def wait(self) -> None:
        _call("cuEventSynchronize", self.handle)

    def ms_since(self, earlier: Event) -> float:
        return _call("cuEventElapsedTime", earlier.handle, self.handle)


class Kernel:
    def __init__(self, device: Device, entry: str, cubin: bytes) -> None:
        module = _call("cuModuleLoadData", cubin)
        device.own(self, "cuModuleUnload", module)
        self.handle = _call("cuModuleGetFunction", module, entry.encode())


class Call:
    """A kernel with its arguments, which are addresses and words."""

    def __init__(
        self, kernel: Kernel, grid: tuple[int, int], block: tuple[int, int], args: Sequence[int]
    ) -> None:
        self.kernel, self.shape = kernel, (*grid, 1, *block, 1)
        self.args = np.array(args, np.int64)  # a word is read from the low half
        self._pointers = self.args.ctypes.data + 8 * np.arange(len(args), dtype=np.int64)
        self.pointers = self._pointers.ctypes.data
        self.node = cu.KernelNode(kernel.handle, self.shape[:3], self.shape[3:], arguments=self.pointers)


class CaptureFailed(RuntimeError):
    """The work cannot be a graph. The GPU is still usable."""


class Turns:
    """For graphs that use the same memory, on any streams and threads: each runs after the one before."""

    def __init__(self, device: Device) -> None:
        self.lock, self.last = threading.Lock(), Event(device)


class Captured:
    """Another library's work, as a graph. `owner` has the memory that it uses."""

    def __init__(self, device: Device, handle: int, turns: Turns, owner: object) -> None:
        self.handle, self.turns, self._owner = handle, turns, owner
        device.own(self, "cuGraphDestroy", handle)
        # cuBLAS may add nodes that allocate, and no graph can hold one that has those.
        self.nests = set(_node_types(handle).values()) <= _NESTING_NODES


def _node_types(graph: int) -> dict[Any, int]:
    count, kind, kinds = ctypes.c_size_t(), ctypes.c_int(), {}
    _call("cuGraphGetNodes", graph, None, count)
    if nodes := (cu.Handle * count.value)():
        _call("cuGraphGetNodes", graph, nodes, count)
    for node in nodes:
        _call("cuGraphNodeGetType", node, kind)
        kinds[node] = kind.value
    return kinds


def _needs_the_host(node: int, kind: int) -> bool:
    """A capture takes such a node with no error, but the code that awaited its data is not in the graph."""
    if kind != cu.GRAPH_NODE_TYPE_MEMCPY:
        return kind == cu.GRAPH_NODE_TYPE_HOST
    _call("cuGraphMemcpyNodeGetParams", node, copy := cu.Copy3D())
    return not _memory_type(copy.source) or _memory_type(copy.to) != cu.MEMORYTYPE_DEVICE


def _memory_type(side: cu.CopySide3D) -> int:
    """0 for host memory that is not pinned, such as a function's own variable."""
    address = side.host if side.memory_type == cu.MEMORYTYPE_HOST else side.device
    status, kind = cu.attempt("cuPointerGetAttribute", cu.POINTER_ATTRIBUTE_MEMORY_TYPE, address)
    return 0 if status else kind


# A function is work that could not be captured. It is given the stream, and must follow what is on it.
Item = Call | Event | Captured | Callable[["Stream"], None]


def _nests(item: Item) -> bool:
    return item.nests if isinstance(item, Captured) else isinstance(item, Call)


class Graph:
    """Kernels, timing marks and other libraries' work, one after another.

    Where one CUDA graph cannot hold them all, it has no handle, and a stream takes its `items` in turn: on an
    old driver, each of them; otherwise the graphs round what stands apart, such as an event.
    """

    def __init__(self, device: Device, items: Sequence[Item]) -> None:
        self.items: Sequence[Item | Graph] = items
        self.handle: int | None = None
        # In one order everywhere, so that two graphs never wait for each other's locks.
        self.turns = sorted({item.turns for item in items if isinstance(item, Captured)}, key=id)
        self._nodes: dict[Item, int] = {}
        if device.old:
            return
        if all(map(_nests, items)):
            graph = self._join(device, items)
        elif len(items) == 1 and isinstance(items[0], Captured):
            graph = items[0].handle
        else:
            self.items = list(self._split(device, items))
            return
        self.handle = handle = _call("cuGraphInstantiateWithFlags", graph, 0)
        device.own(self, "cuGraphExecDestroy", handle)

    def update(self, call: Call) -> None:
        """Take up a change in `call.args`, from the next launch."""
        if call in self._nodes:
            _call("cuGraphExecKernelNodeSetParams", self.handle, self._nodes[call], call.node)
        elif not self.handle:
            for part in self.items:
                if isinstance(part, Graph):
                    part.update(call)

    def _join(self, device: Device, items: Sequence[Item]) -> int:
        graph = _call("cuGraphCreate", 0)
        device.own(self, "cuGraphDestroy", graph)
        after: tuple[Any, int] = (None, 0)  # a node's dependencies, and their number
        for item in items:
            if isinstance(item, Call):
                node = _call("cuGraphAddKernelNode", graph, *after, item.node)
            elif isinstance(item, Captured):
                node = _call("cuGraphAddChildGraphNode", graph, *after, item.handle)
            self._nodes[item], after = node, (cu.Handle(node), 1)
        return graph

    @staticmethod
    def _split(device: Device, items: Sequence[Item]) -> Iterator[Item | Graph]:
        for nests, run in itertools.groupby(items, _nests):
            if nests:
                yield Graph(device, list(run))
            else:
                yield from (Graph(device, [item]) if isinstance(item, Captured) else item for item in run)


class Rows(NamedTuple):
    """One end of a copy."""

    address: int
    pitch: int
    on_host: bool = False

    def as_side(self) -> cu.CopySide:
        if self.on_host:
            return cu.CopySide(memory_type=cu.MEMORYTYPE_HOST, host=self.address, pitch=self.pitch)
        return cu.CopySide(memory_type=cu.MEMORYTYPE_DEVICE, device=self.address, pitch=self.pitch)


class Stream:
    def __init__(self, device: Device, borrowed: int | None = None) -> None:
        """A new stream, or another library's."""
        self.handle = borrowed or _call("cuStreamCreate", cu.STREAM_NON_BLOCKING)
        if not borrowed:
            device.own(self, "cuStreamDestroy_v2", self.handle)

    def copy(self, to: int, source: int, nbytes: int) -> None:
        _call("cuMemcpyAsync", to, source, nbytes, self.handle)

    def copy_rows(self, to: Rows, source: Rows, row_bytes: int, rows: int) -> None:
        if rows == 1 or to.pitch == source.pitch == row_bytes:
            return self.copy(to.address, source.address, row_bytes * rows)
        copy = cu.Copy2D(source.as_side(), to.as_side(), row_bytes, rows)
        _call("cuMemcpy2DAsync_v2", copy, self.handle)

    def upload(self, to: Rows, array: np.ndarray, rows: int) -> None:
        """A C-contiguous array, as that many rows."""
        address, nbytes = host_address(array), array.nbytes
        if rows == 1 or to.pitch * rows == nbytes:
            return _call("cuMemcpyAsync", to.address, address, nbytes, self.handle)
        self.copy_rows(to, Rows(address, nbytes // rows, True), nbytes // rows, rows)

    def download(self, array: np.ndarray, source: Rows, rows: int) -> None:
        address, nbytes = host_address(array), array.nbytes
        if rows == 1 or source.pitch * rows == nbytes:
            return _call("cuMemcpyAsync", address, source.address, nbytes, self.handle)
        self.copy_rows(Rows(address, nbytes // rows, True), source, nbytes // rows, rows)

    def zero(self, memory: DeviceMemory) -> None:
        _call("cuMemsetD8Async", memory.address, 0, memory.nbytes, self.handle)

    def run(self, call: Call) -> None:
        _call("cuLaunchKernel", call.kernel.handle, *call.shape, 0, self.handle, call.pointers, None)

    def launch(self, graph: Graph) -> None:
        if graph.handle and not graph.turns:
            return _call("cuGraphLaunch", graph.handle, self.handle)
        if graph.handle:
            return self._launch_in_turn(graph.handle, graph.turns)
        for item in graph.items:
            if isinstance(item, Call):
                self.run(item)
            elif isinstance(item, Event):
                self.record(item)
            elif isinstance(item, Graph):
                self.launch(item)
            elif callable(item):
                item(self)

    def _launch_in_turn(self, graph: int, turns: Sequence[Turns]) -> None:
        if not turns:
            return _call("cuGraphLaunch", graph, self.handle)
        with turns[0].lock:
            self.follow(turns[0].last)
            self._launch_in_turn(graph, turns[1:])
            self.record(turns[0].last)

    def capture(self, queue: Callable[[], object]) -> int:
        """The handle of a graph of the work that `queue` puts on this stream, none of which runs."""
        graph, failure = cu.Handle(), ""
        # In the other modes, an allocation here or on another thread would spoil it.
        _call("cuStreamBeginCapture_v2", self.handle, cu.STREAM_CAPTURE_MODE_RELAXED)
        try:
            queue()
        except Exception as error:
            failure = str(error) or repr(error)
        status, _ = cu.attempt("cuStreamEndCapture", self.handle, graph)
        if graph.value and not failure:
            if not any(itertools.starmap(_needs_the_host, _node_types(graph.value).items())):
                return graph.value
            failure = "it passes data through the host"
        if graph.value:
            _call("cuGraphDestroy", graph)
        raise CaptureFailed(failure or cu.status_name(status))

    def record(self, event: Event) -> None:
        _call("cuEventRecord", event.handle, self.handle)

    def follow(self, event: Event) -> None:
        _call("cuStreamWaitEvent", self.handle, event.handle, 0)

    def wait(self) -> None:
        _call("cuStreamSynchronize", self.handle)
