"""Shrinking by area: each row of a pixel's box is summed and then the rows, rounding as OpenCV does."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from cuda_kernels.bands import Taps
from cuda_kernels.instructions import fadd, fmul, funnel, least, to_byte
from cuda_kernels.language import Words, device, registers, unrolled
from cuda_kernels.launch import Launch, Surface, Values, ceil_div
from cuda_kernels.packing import byte, load_words
from cuda_kernels.sampling import KEPT, Sampler, load_value, sampling_launches

_MOST_UNROLLED = 64  # bytes of a row
_MOST_ROWS = 8  # unrolled
SumRow = Callable[[Words, Words, int, Words], None]  # (sums, source, offset, the column's entry)


def area_launches(source: Surface, out: Surface, columns: Taps, rows: Taps, gain: float) -> list[Launch]:
    # A byte read as a float is itself times 2^-149. Scaling by powers of two changes no rounding.
    powers = (0, 0) if out.floats else (100, 49)
    (across, wide), (down, tall) = (_table(*axis, gain) for axis in zip((columns, rows), powers, strict=True))
    return sampling_launches(
        source, out, (across, down), _area, wide, tall, taps=ceil_div(wide, 4) * max(tall, 4)
    )


def _table(taps: Taps, power: int, gain: float) -> tuple[Values, int]:
    """The gain, then each position's first source pixel, count and weights; and the largest count."""
    counts = taps.weights.shape[1] - np.argmax(taps.weights[:, ::-1] > 0, axis=1)
    weights = np.ldexp(taps.weights[:, : counts.max()], power)
    entries = np.column_stack([taps.first, counts, weights.view(np.int32)]).astype(np.int32)
    return Values.of(np.full(4, gain, np.float32), entries), int(counts.max())


def _by_values(channels: int, floats: bool) -> SumRow:
    @device
    def sum_row(sums: Words, source: Words, at: int, column: Words) -> None:
        weight, count = column + 2, column[1]
        for c in unrolled(channels):
            sums[c] = 0
        while count:
            for c in unrolled(channels):
                sums[c] = fadd(sums[c], fmul(load_value(source, at + c, floats), weight[0]))
            at, weight, count = at + channels, weight + 1, count - 1

    return sum_row


def _by_words(channels: int, wide: int) -> SumRow:
    words = ceil_div(wide * channels, 4)
    loaded = words + 1

    @device
    def sum_row(sums: Words, source: Words, at: int, column: Words) -> None:
        held, start, end = registers(loaded), source + (at >> 2), (at & 3) + column[1] * channels
        for w in unrolled(loaded):
            held[w] = start[w] if w == 0 or 4 * w < end else 0
        for w in unrolled(words):
            held[w] = funnel(held[w], held[w + 1], 8 * (at & 3))
        for i in unrolled(wide * channels):
            product = fmul(byte(held[i // 4], i % 4), column[2 + i // channels])
            sums[i % channels] = product if i < channels else fadd(sums[i % channels], product)

    return sum_row


def _area(channels: int, floats: bool, wide: int, tall: int) -> Sampler:
    by_words = not floats and wide * channels <= _MOST_UNROLLED
    sum_row = _by_words(channels, wide) if by_words else _by_values(channels, floats)
    each, entry = unrolled if tall <= _MOST_ROWS else range, 2 + wide
    held_words = entry if by_words else 1

    @device
    def area(
        pixel: Words, source: Words, pitch: int, columns: Words, rows: Words, x: int, y: int, width: int
    ) -> None:
        column, row = columns + (4 + x * entry), rows + (4 + y * (2 + tall))
        sums, next_line, held = pixel + KEPT, pixel + (KEPT + 4), registers(held_words)
        load_words(held, column, held_words)
        for c in unrolled(channels):
            pixel[c] = 0
        for j in each(tall):
            # Few rows but the last have no weight. Reading them anyway keeps loads from waiting on a branch.
            if (by_words and j < tall - 1) or j < row[1]:
                line = row[0] + least(j, row[1] - 1)
                if j > 0 or line + 1 != next_line[0]:  # the pixel above often ends on this one's first row
                    sum_row(sums, source, line * pitch + held[0] * channels, held if by_words else column)
                next_line[0] = line + 1
                for c in unrolled(channels):
                    pixel[c] = fadd(pixel[c], fmul(sums[c], row[2 + j]))
        for c in unrolled(channels):
            mean = fmul(pixel[c], rows[0])
            pixel[c] = mean if floats else to_byte(mean)

    return area
