"""A kernel that notes the GPU's time, so that a graph can time its own steps: out[at] = the clock's ticks."""

from __future__ import annotations

import time

from cuda_kernels.dialect.language import Function, Words, instruction, kernel, wrap
from cuda_kernels.launch import Launch, kernel_spec

TICK_MS = 32e-6  # so a word of ticks wraps after 137 s


@instruction("{ .reg .b64 ns; mov.u64 ns, %globaltimer; shr.u64 ns, ns, 5; cvt.u32.u64 $0, ns; }")
def _ticks() -> int:
    return wrap(time.monotonic_ns() >> 5)


def clock_kernel() -> Function:
    @kernel(1)
    def note_time(out: Words, at: int) -> None:
        out[at] = _ticks()

    return note_time


NOTE_TIME = Launch(kernel_spec(clock_kernel), (1, 1), 1, ())
