"""The driver's library, through ctypes. NVIDIA's own bindings refuse any driver older than CUDA 12."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from typing import Any, NamedTuple

Handle, Address = c_void_p, c_uint64

# Values of the driver's enums, under its names less their prefixes.
OUT_OF_MEMORY = 2
MULTIPROCESSOR_COUNT, INTEGRATED, L2_CACHE_SIZE = 16, 18, 38
COMPUTE_CAPABILITY_MAJOR, COMPUTE_CAPABILITY_MINOR = 75, 76
MEMORYTYPE_HOST, MEMORYTYPE_DEVICE = 1, 2
STREAM_NON_BLOCKING = EVENT_BLOCKING_SYNC = 1
STREAM_CAPTURE_MODE_RELAXED = 2
GRAPH_NODE_TYPE_KERNEL, GRAPH_NODE_TYPE_MEMCPY, GRAPH_NODE_TYPE_MEMSET, GRAPH_NODE_TYPE_HOST = range(4)
POINTER_ATTRIBUTE_MEMORY_TYPE = 2
PORTABLE_AND_MAPPED = 3


class KernelNode(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v1, which every driver's graph calls take under their plain names."""

    _fields_ = (
        ("kernel", Handle),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("arguments", c_void_p),
        ("extra", c_void_p),
    )


class CopySide(ctypes.Structure):
    """The source's or the destination's fields of CUDA_MEMCPY2D. `memory_type` says which address counts."""

    _fields_ = (
        ("x_bytes", c_size_t),
        ("y", c_size_t),
        ("memory_type", c_int),
        ("host", c_void_p),
        ("device", Address),
        ("array", Handle),
        ("pitch", c_size_t),
    )


class Copy2D(ctypes.Structure):
    _fields_ = (("source", CopySide), ("to", CopySide), ("row_bytes", c_size_t), ("rows", c_size_t))


class CopySide3D(ctypes.Structure):
    """The source's or the destination's fields of CUDA_MEMCPY3D."""

    _fields_ = (
        ("place", c_size_t * 4),
        ("memory_type", c_int),
        ("host", Address),
        ("device", Address),
        ("layout", c_size_t * 4),
    )


class Copy3D(ctypes.Structure):
    _fields_ = (("source", CopySide3D), ("to", CopySide3D), ("extent", c_size_t * 3))


class Prototype(NamedTuple):
    takes: tuple[Any, ...]
    gives: Any = None  # what the call writes through a first parameter, which comes before `takes`


# A name with _v2 is the call for 64-bit addresses. The driver still exports the 32-bit one without it.
PROTOTYPES = {
    "cuInit": Prototype((c_uint,)),
    "cuGetErrorName": Prototype((c_int, POINTER(c_char_p))),
    "cuDriverGetVersion": Prototype((), c_int),
    "cuDeviceGet": Prototype((c_int,), c_int),
    "cuDeviceGetAttribute": Prototype((c_int, c_int), c_int),
    "cuDeviceGetName": Prototype((c_char_p, c_int, c_int)),
    "cuDevicePrimaryCtxRetain": Prototype((c_int,), Handle),
    "cuCtxSetCurrent": Prototype((Handle,)),
    "cuMemAlloc_v2": Prototype((c_size_t,), Address),
    "cuMemFree_v2": Prototype((Address,)),
    "cuMemHostAlloc": Prototype((c_size_t, c_uint), c_void_p),
    "cuMemFreeHost": Prototype((c_void_p,)),
    "cuMemHostRegister_v2": Prototype((c_void_p, c_size_t, c_uint)),
    "cuMemHostUnregister": Prototype((c_void_p,)),
    "cuMemHostGetDevicePointer_v2": Prototype((c_void_p, c_uint), Address),
    "cuPointerGetAttribute": Prototype((c_int, Address), c_uint),
    "cuMemcpyAsync": Prototype((Address, Address, c_size_t, Handle)),
    "cuMemcpy2DAsync_v2": Prototype((POINTER(Copy2D), Handle)),
    "cuMemsetD8Async": Prototype((Address, c_ubyte, c_size_t, Handle)),
    "cuStreamCreate": Prototype((c_uint,), Handle),
    "cuStreamDestroy_v2": Prototype((Handle,)),
    "cuStreamSynchronize": Prototype((Handle,)),
    "cuStreamWaitEvent": Prototype((Handle, Handle, c_uint)),
    "cuStreamBeginCapture_v2": Prototype((Handle, c_int)),
    "cuStreamEndCapture": Prototype((Handle, POINTER(Handle))),
    "cuEventCreate": Prototype((c_uint,), Handle),
    "cuEventDestroy_v2": Prototype((Handle,)),
    "cuEventRecord": Prototype((Handle, Handle)),
    "cuEventSynchronize": Prototype((Handle,)),
    "cuEventElapsedTime": Prototype((Handle, Handle), c_float),
    "cuModuleLoadData": Prototype((c_char_p,), Handle),
    "cuModuleUnload": Prototype((Handle,)),
    "cuModuleGetFunction": Prototype((Handle, c_char_p), Handle),
    "cuLaunchKernel": Prototype((Handle, *[c_uint] * 7, Handle, c_void_p, c_void_p)),
    "cuGraphCreate": Prototype((c_uint,), Handle),
    "cuGraphDestroy": Prototype((Handle,)),
    "cuGraphAddKernelNode": Prototype((Handle, POINTER(Handle), c_size_t, POINTER(KernelNode)), Handle),
    "cuGraphAddChildGraphNode": Prototype((Handle, POINTER(Handle), c_size_t, Handle), Handle),
    "cuGraphGetNodes": Prototype((Handle, POINTER(Handle), POINTER(c_size_t))),
    "cuGraphNodeGetType": Prototype((Handle, POINTER(c_int))),
    "cuGraphMemcpyNodeGetParams": Prototype((Handle, POINTER(Copy3D))),
    "cuGraphInstantiateWithFlags": Prototype((Handle, c_uint64), Handle),
    "cuGraphExecDestroy": Prototype((Handle,)),
    "cuGraphExecKernelNodeSetParams": Prototype((Handle, Handle, POINTER(KernelNode))),
    "cuGraphLaunch": Prototype((Handle, Handle)),
}
# These never wait for the GPU, so they keep the GIL: getting it back from another camera would take longer.
_BRIEF = {
    "cuCtxSetCurrent",
    "cuMemHostGetDevicePointer_v2",
    "cuEventRecord",
    "cuEventElapsedTime",
}


@functools.cache
def _bound(name: str) -> tuple[Callable[..., int], Any]:
    """Bound at its first use, since an old driver lacks calls that it is never sent."""
    library = (ctypes.PyDLL if name in _BRIEF else ctypes.CDLL)("libcuda.so.1")
    function, (takes, gives) = library[name], PROTOTYPES[name]
    function.argtypes = (POINTER(gives), *takes) if gives else takes
    return function, gives


def attempt(name: str, *args: Any) -> tuple[int, Any]:
    """A call's status, which is 0 on success, and what it gives."""
    function, gives = _bound(name)
    if gives is None:
        return function(*args), None
    result = gives()
    return function(result, *args), result.value


def status_name(status: int) -> str:
    name = c_char_p()
    attempt("cuGetErrorName", status, name)
    return name.value.decode() if name.value else f"error {status}"
