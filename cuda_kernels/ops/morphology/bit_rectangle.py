"""Dilation of a tile of bits by a rectangle: an OR along the rows, by shifts, then down the columns."""

from __future__ import annotations

from collections.abc import Callable

from cuda_kernels.dialect.instructions import funnel
from cuda_kernels.dialect.language import Words, device, load2, registers, store2, thread_index, unrolled
from cuda_kernels.launch import ceil_div, round_up
from cuda_kernels.ops.morphology.bit_tile import THREADS, Extent, columns_inside, row_inside
from cuda_kernels.skeletons.lines import sliding

RUN = 4  # rows that a thread makes in the pass down the columns


def across_pass(size: int, extent: Extent) -> Callable[[Words, Words], None]:
    """Doubles the width that two words' bits cover. What comes in from the next row stays in the halo."""
    count, words = extent.rows * extent.pitch // 2, 2 + ceil_div(size - 1, 32)
    held_words, doublings = round_up(words + 4, 2), (size - 1).bit_length()

    @device
    def across(tile: Words, result: Words) -> None:
        for step in unrolled((count + THREADS - 1) // THREADS):
            i = thread_index() + step * THREADS
            if i < count:
                held = registers(held_words)
                for w in unrolled(held_words // 2):
                    held[2 * w], held[2 * w + 1] = load2(tile, 2 * (i + w)) if 2 * w < words else (0, 0)
                for doubling in unrolled(doublings):
                    by = min(1 << doubling, size - (1 << doubling))
                    for w in unrolled(words):
                        held[w] |= funnel(held[w + by // 32], held[w + by // 32 + 1], by % 32)
                store2(result, 2 * i, (held[0], held[1]))

    return across


def down_pass(size: int, extent: Extent, flip: bool) -> Callable[[Words, Words, int, int], None]:
    """`extent` is the result's. Threads take columns in pairs."""
    left, top, rows, pitch, tall = extent
    half, flipper = pitch // 2, -int(flip)
    count = ceil_div(rows, RUN) * half

    @device
    def read(columns: Words, j: int) -> tuple[int, int]:
        return load2(columns, j * pitch)

    slide = sliding(_either, read, size, RUN)

    @device
    def down(tile: Words, result: Words, width: int, height: int) -> None:
        for step in unrolled((count + THREADS - 1) // THREADS):
            i = thread_index() + step * THREADS
            if i < count:
                row, word = i // half * RUN, i % half * 2
                first, second = registers(RUN), registers(RUN)
                slide(tile + (row * pitch + word), tile, first, second)
                keep_first = columns_inside(left, word, width)
                keep_second = columns_inside(left, word + 1, width)
                for j in unrolled(RUN):
                    keep = -1 if row_inside(tall, top, row + j, height) else 0
                    pair = (
                        (first[j] ^ flipper) & keep_first & keep,
                        (second[j] ^ flipper) & keep_second & keep,
                    )
                    store2(result, (row + j) * pitch + word, pair)

    return down


@device
def _either(a: int, b: int) -> int:
    return a | b
