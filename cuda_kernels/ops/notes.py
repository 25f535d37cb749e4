"""Kernels of one thread that leave a word in host memory, which the host then reads with no driver call.

note_time   out[at] = the GPU's clock, in ticks
note_word   out[0] = source[0]
"""

from __future__ import annotations

import time

from cuda_kernels.dialect.language import Function, Words, instruction, kernel, wrap
from cuda_kernels.launch import Launch, kernel_spec

TICK_MS = 32e-6  # so a word of ticks wraps after 137 s


@instruction("{ .reg .b64 ns; mov.u64 ns, %globaltimer; shr.u64 ns, ns, 5; cvt.u32.u64 $0, ns; }")
def _ticks() -> int:
    return wrap(time.monotonic_ns() >> 5)


def _note_time() -> Function:
    @kernel(1)
    def note_time(out: Words, at: int) -> None:
        out[at] = _ticks()

    return note_time


def _note_word() -> Function:
    @kernel(1)
    def note_word(out: Words, source: Words) -> None:
        out[0] = source[0]

    return note_word


NOTE_TIME, NOTE_WORD = (Launch(kernel_spec(factory), (1, 1), 1, ()) for factory in (_note_time, _note_word))
