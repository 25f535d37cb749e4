"""A CUDA driver with no GPU, under the real executor. As a module, it is the `vidmill` command on one.

Kernels run in the simulator. Streams do their work as late as the rules allow and in a seeded order, new
memory holds garbage, and a bad address is a fault, so a missing wait or an early free gives wrong pixels
or an error. The command's GPU has as many bytes as the file `gpu_bytes` says, if there is one.
"""

import bisect
import contextlib
import ctypes
import functools
import itertools
import math
import mmap
import random
import threading
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from cuda_kernels.dialect.jit.simulator import simulate
from cuda_kernels.launch import round_up
from pipeline.executors import gpu, libcuda

_DEVICE_BASE = 1 << 56  # above every host address; a kernel's other arguments are 32-bit words
_GARBAGE = 0xA5
_ALLOCATIONS = (
    "cuMemAlloc",
    "cuMemHostAlloc",
    "cuStreamCreate",
    "cuEventCreate",
    "cuModuleLoadData",
    "cuGraphInstantiateWithFlags",
)
_NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtx")
_STATUSES = {
    "INVALID_VALUE": 1,
    "OUT_OF_MEMORY": 2,
    "INVALID_CONTEXT": 201,
    "NOT_READY": 600,
    "ILLEGAL_ADDRESS": 700,
}


class _Refused(Exception):
    """Its argument is the name of a CUresult."""


class _Work:
    """One item of a stream, which may have to follow an item of another."""

    def __init__(self, run=None, after=None):
        self.run, self.after, self.done = run, after, False


class FakeDriver:
    """It stands in for `libcuda.attempt`: the method `cuX_` serves the call `cuX`, or `cuX_v2`."""

    def __init__(self, seed=0, capacity_bytes=lambda: math.inf, sm=87, version=12060):
        self._sm, self._version = sm, version
        self.allocations = 0
        self.failing = None  # the number of the allocation that fails
        self.device, self.pinned, self.objects = {}, {}, {}  # all that is held, by address or handle
        self.kernels = []  # each with its number of arguments; a "cubin" is an index into this
        self._capacity_bytes, self._random = capacity_bytes, random.Random(seed)
        self._handles, self._next_address = itertools.count(1), _DEVICE_BASE
        self._streams = {}
        self._lock, self._thread, self._fault = threading.RLock(), threading.local(), None

    def attempt(self, name, *args):
        prototype, name = libcuda.PROTOTYPES[name], name.removesuffix("_v2")
        assert len(args) == len(prototype.takes), name
        assert self._version >= 12000 or "Graph" not in name
        with self._lock:
            try:
                self._check(name)
                return 0, getattr(self, name + "_")(*args)
            except _Refused as refusal:
                return _STATUSES[str(refusal)], None

    @property
    def held(self):
        """How much is allocated, other than kernels, which a backend keeps."""
        objects = [each for each in self.objects.values() if not isinstance(each, tuple)]
        return len(self.device) + len(self.pinned) + len(objects)

    def _check(self, name):
        if name == "cuGetErrorName":
            return
        if self._fault:
            raise _Refused(self._fault)
        if not (name.startswith(_NEED_NO_CONTEXT) or getattr(self._thread, "current", False)):
            raise _Refused("INVALID_CONTEXT")
        if name in _ALLOCATIONS:
            self.allocations += 1
            if self.allocations == self.failing:
                raise _Refused("OUT_OF_MEMORY")

    # The device.

    def cuInit_(self, flags):
        pass

    def cuDeviceGet_(self, number):
        return 1

    cuDevicePrimaryCtxRetain_ = cuDeviceGet_

    def cuDeviceGetAttribute_(self, attribute, device):
        return {
            libcuda.COMPUTE_CAPABILITY_MAJOR: self._sm // 10,
            libcuda.COMPUTE_CAPABILITY_MINOR: self._sm % 10,
            libcuda.INTEGRATED: 1,
            libcuda.L2_CACHE_SIZE: 1 << 20,
            libcuda.MULTIPROCESSOR_COUNT: 8,
        }[attribute]

    def cuDriverGetVersion_(self):
        return self._version

    def cuDeviceGetName_(self, name, length, device):
        name.value = b"a fake GPU"

    def cuGetErrorName_(self, status, name):
        (name.value,) = (f"CUDA_ERROR_{key}".encode() for key in _STATUSES if _STATUSES[key] == status)

    def cuCtxSetCurrent_(self, context):
        self._thread.current = True

    # Memory.

    def cuMemAlloc_(self, nbytes):
        if nbytes + sum(each.nbytes for each in self.device.values()) > self._capacity_bytes():
            raise _Refused("OUT_OF_MEMORY")
        address, self._next_address = self._next_address, self._next_address + round_up(nbytes, 256) + 256
        self.device[address] = np.full(round_up(nbytes, 4), _GARBAGE, np.uint8)
        return address

    def cuMemFree_(self, address):
        self._run_until(lambda: False)
        del self.device[address]

    def cuMemHostAlloc_(self, nbytes, flags):
        # Some Pythons' heaps are below 4 GiB, where a kernel's argument would be taken for a word.
        memory = np.frombuffer(mmap.mmap(-1, round_up(nbytes, 4)), np.uint8)
        memory.fill(_GARBAGE)
        self.pinned[memory.ctypes.data] = memory
        return memory.ctypes.data

    def cuMemHostRegister_(self, address, nbytes, flags):
        self.pinned[address] = _host(address, nbytes)

    def cuMemFreeHost_(self, address):
        self._run_until(lambda: False)
        del self.pinned[address]

    cuMemHostUnregister_ = cuMemFreeHost_

    def cuMemHostGetDevicePointer_(self, address, flags):
        if _within(self.pinned, address) is None:
            raise _Refused("INVALID_VALUE")
        return address

    def _memory(self, address, nbytes=0):
        """What a stream can reach at an address, from there to the end of its allocation."""
        memory = _within(self.device if address >= _DEVICE_BASE else self.pinned, address)
        if memory is None or len(memory) < nbytes:
            self._fault = "ILLEGAL_ADDRESS"
            raise _Refused(self._fault)
        return memory

    def cuMemcpyAsync_(self, to, source, nbytes, stream):
        self._copy(stream, to, nbytes, source, nbytes, nbytes, 1)

    def cuMemcpy2DAsync_(self, copy, stream):
        to, source = ((side.host or side.device, side.pitch) for side in (copy.to, copy.source))
        self._copy(stream, *to, *source, copy.row_bytes, copy.rows)

    def _copy(self, stream, to, to_pitch, source, source_pitch, width, height):
        """As in CUDA, memory that is not pinned is read before the call returns, and written likewise."""

        def pageable(address):
            return address < _DEVICE_BASE and _within(self.pinned, address) is None

        def rows(address, pitch, reach):
            return np.ndarray(
                (height, width), np.uint8, reach(address, pitch * (height - 1) + width), 0, (pitch, 1)
            )

        staged = rows(source, source_pitch, _host).copy() if pageable(source) else None
        reach = _host if pageable(to) else self._memory

        def run():
            rows(to, to_pitch, reach)[:] = (
                rows(source, source_pitch, self._memory) if staged is None else staged
            )

        self._streams[stream].append(_Work(run))
        if pageable(to):
            self.cuStreamSynchronize_(stream)

    def cuMemsetD8Async_(self, address, value, nbytes, stream):
        self._streams[stream].append(_Work(lambda: self._memory(address, nbytes)[:nbytes].fill(value)))

    # Streams and events.

    def _new(self, thing):
        self.objects[handle := next(self._handles)] = thing
        return handle

    def _destroy(self, handle):
        del self.objects[handle]

    cuEventDestroy_ = cuModuleUnload_ = cuGraphDestroy_ = cuGraphExecDestroy_ = _destroy

    def cuStreamCreate_(self, flags):
        self._streams[handle := self._new(None)] = deque()
        return handle

    def cuStreamDestroy_(self, stream):
        self.cuStreamSynchronize_(stream)
        del self._streams[stream], self.objects[stream]

    def cuEventCreate_(self, flags):
        return self._new(SimpleNamespace(last=None))

    def cuEventRecord_(self, event, stream):
        self.objects[event].last = work = _Work()
        self._streams[stream].append(work)

    def cuStreamWaitEvent_(self, stream, event, flags):
        self._streams[stream].append(_Work(after=self.objects[event].last))

    def cuEventSynchronize_(self, event):
        work = self.objects[event].last
        self._run_until(lambda: work is None or work.done)

    def cuStreamSynchronize_(self, stream):
        self._run_until(lambda: not self._streams[stream])

    def cuEventElapsedTime_(self, earlier, later):
        if not all((work := self.objects[event].last) and work.done for event in (earlier, later)):
            raise _Refused("NOT_READY")
        return 0.01

    def _run_until(self, reached):
        while not reached():
            queues = [queue for queue in self._streams.values() if queue]
            if not (ready := [queue for queue in queues if not queue[0].after or queue[0].after.done]):
                return
            work = self._random.choice(ready).popleft()
            if work.run:
                work.run()
            work.done = True

    # Kernels and graphs.

    def cuModuleLoadData_(self, cubin):
        return self._new(self.kernels[int(cubin)])

    def cuModuleGetFunction_(self, module, entry):
        return module

    def cuLaunchKernel_(self, kernel, grid_x, grid_y, _z, block_x, block_y, *rest):
        *_, stream, pointers, _extra = rest
        self._streams[stream].append(
            _Work(self._bind(kernel, (grid_x, grid_y), (block_x, block_y), pointers))
        )

    def _bind(self, kernel, grid, block, pointers):
        """The arguments are read at once, and the memory that they name only when it runs."""
        spec, count = self.objects[kernel]
        words = [
            ctypes.c_int64.from_address(at).value for at in (ctypes.c_int64 * count).from_address(pointers)
        ]

        def run():
            simulate(spec.build(), grid, block, [self._memory(at) if at >> 32 > 0 else at for at in words])

        return run

    def cuGraphCreate_(self, flags):
        return self._new([])

    def cuGraphAddKernelNode_(self, graph, after, count, node):
        return self._add(graph, after, self._bind_node(node))

    def _add(self, graph, after, item):
        nodes = self.objects[graph]
        assert (after.value if after else 0) == len(nodes), "a graph is a chain"
        nodes.append(item)
        return len(nodes)

    def _bind_node(self, node):
        return self._bind(node.kernel, tuple(node.grid[:2]), tuple(node.block[:2]), node.arguments)

    def cuGraphInstantiateWithFlags_(self, graph, flags):
        return self._new(list(self.objects[graph]))

    def cuGraphExecKernelNodeSetParams_(self, graph, number, node):
        self.objects[graph][number - 1] = self._bind_node(node)

    def cuGraphLaunch_(self, graph, stream):
        self._streams[stream].extend(map(_Work, self.objects[graph]))


def _host(address, nbytes):
    return np.frombuffer((ctypes.c_uint8 * nbytes).from_address(address), np.uint8)


def _within(allocations, address):
    starts = sorted(allocations)
    start = starts[bisect.bisect(starts, address) - 1] if starts else 0
    inside = starts and 0 <= address - start < len(allocations[start])
    return allocations[start][address - start :] if inside else None


@contextlib.contextmanager
def fake_gpu(**options):
    """The real CUDA backend, and the fake driver under it. Drop all that it made before the block ends."""
    fake, call = FakeDriver(**options), gpu.CudaBackend.call
    cubins = {}

    def call_uncompiled(backend, launch, args):
        if launch.kernel not in cubins:
            cubins[launch.kernel] = "entry", b"%d" % len(fake.kernels)
            fake.kernels.append((launch.kernel, len(args)))
        return call(backend, launch, args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(libcuda, "attempt", fake.attempt)
        patch.setattr(gpu.CudaBackend, "call", call_uncompiled)
        patch.setattr(gpu, "KernelCache", lambda target: SimpleNamespace(get=cubins.get, fill=list))
        backend = gpu.CudaBackend()
        try:
            yield backend, fake
        finally:
            backend._kernels.clear()


def _bytes_in(path):
    with contextlib.suppress(FileNotFoundError, ValueError):
        return int(path.read_text())
    return math.inf


if __name__ == "__main__":
    from pipeline.cli import main

    with fake_gpu(capacity_bytes=functools.partial(_bytes_in, Path("gpu_bytes"))):
        main()
