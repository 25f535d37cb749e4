"""What the daemon and `Pipeline` ask of a backend."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import msgspec
import numpy as np
import structlog

from cuda_kernels.launch import TUNED, Chip
from pipeline.plan import Plan
from stages.core.errors import ConfigError
from stages.core.formats import Format, Value
from stages.core.stage import Place

Memory = Literal["auto", "copy", "mapped"]
LANES = 3  # frames in flight: one uploading, one in the kernels and one downloading
_NEEDS_GPU = 'GPU arrays need backend="cuda" and a real GPU; use NumPy arrays here'


class BackendError(RuntimeError):
    """The GPU is missing or has failed. The process cannot use it again."""


class OutOfGpuMemory(BackendError, MemoryError):
    """An allocation failed. Unlike a fault, it leaves the GPU usable."""


def warn(event: str, **fields: object) -> None:
    # Left unconfigured, as in a caller's own program, structlog would write to standard output.
    output = None if structlog.is_configured() else structlog.PrintLogger(sys.stderr)
    structlog.wrap_logger(output).warning(event, **fields)


class Result(msgspec.Struct):
    """One frame's outputs, each a view from the start of the array it was downloaded into."""

    values: dict[str, Value]
    stage_ms: dict[str, float]  # by row, in running order, with upload and download on a GPU
    damaged: str = ""  # why a JPEG could not be decoded. There are then no values, and no stage remembers it

    @classmethod
    def of(cls, plan: Plan, into: Mapping[str, np.ndarray], stage_ms: dict[str, float]) -> Result:
        """The outputs among `into`. Its other arrays are transfers, which the tasks read for themselves."""
        formats, values = plan.formats, {}
        for name, array in into.items():
            if name in formats:
                values[name] = formats[name].unpack(array)
        return cls(values, stage_ms)

    @property
    def outputs(self) -> dict[str, np.ndarray]:
        return {name: value.array for name, value in self.values.items()}

    @property
    def found(self) -> dict[str, int]:
        """The rows found for each table, which may be more than it holds."""
        return {name: value.found for name, value in self.values.items() if value.found is not None}


class Executor:
    """Runs one plan. Frames come back in the order they went in. One thread uses it at a time."""

    plan: Plan
    lanes: int  # the most frames that may be in flight

    def launch(self, frame: np.ndarray, *others: np.ndarray) -> None:
        """Begin work on the frame of the next `submit`, while the caller finds arrays for its outputs."""

    def submit(self, frame: np.ndarray, into: Mapping[str, np.ndarray], *others: np.ndarray) -> None:
        """Start a frame, and download what `into` names: any of the plan's `downloads`, or none.

        `others` are the plan's further inputs, if it has any.

        Each array is C-contiguous, has its format's `shape` and `array_dtype`, and is the executor's until
        `collect`. Copies overlap only for arrays from `Backend.host_array` or under `Backend.pin`.
        """
        raise NotImplementedError

    def collect(self) -> Result:
        """Wait, without the GIL, for the oldest frame in flight."""
        raise NotImplementedError

    def retune(self, plan: Plan) -> bool:
        """Take a plan that differs only in values, with no compile. No frame may be in flight.

        False, with nothing changed, if it needs an executor of its own.
        """
        raise NotImplementedError

    def inherit(self, previous: Executor) -> None:
        """Carry over what stateful stages remember. Neither may have a frame in flight."""
        raise NotImplementedError

    def reset(self) -> None:
        """Forget earlier frames, as when the source restarts. No frame may be in flight."""
        raise NotImplementedError

    def close(self) -> None:
        """Wait for frames in flight, and free the device's memory."""


class Backend:
    """Shared by every camera in a process, and safe to call from any thread."""

    name: str
    device: str  # in words, for people
    simulated = False
    multiprocessors, sm = TUNED

    @property
    def chip(self) -> Chip | None:
        """An executor runs its plan as `Plan.fitted` to this."""
        return Chip(self.multiprocessors, self.sm)

    def host_array(self, format: Format) -> np.ndarray:
        """A host array that the device copies at full speed. It is freed with its last view."""
        return np.zeros(format.shape, format.array_dtype)

    def pin(self, memory: np.ndarray) -> AbstractContextManager[object]:
        """Make existing memory, such as a shared ring, as fast as `host_array` for a while."""
        return nullcontext()

    def gpu_array(self, format: Format) -> Any:
        """A new CUDA array, which an executor takes wherever it takes a host array."""
        raise ConfigError(_NEEDS_GPU)

    def transfer_array(self, format: Format, place: Place) -> Any:
        """Room for a value that a task reads at `place`. With no real GPU, every place is the host."""
        return self.host_array(format)

    def describe(self, array: Any) -> tuple[tuple[int, ...], np.dtype[Any]]:
        """The shape and type of any library's CUDA array."""
        raise ConfigError(_NEEDS_GPU)

    def compile(self, *plans: Plan) -> None:
        """Fill the kernel cache from child processes, so that running frames do not wait for the GIL."""

    def executor(self, plan: Plan, lanes: int = LANES, memory: Memory = "auto") -> Executor:
        """Compile what is not cached, allocate and warm up. `mapped` reads frames in host memory."""
        raise NotImplementedError
