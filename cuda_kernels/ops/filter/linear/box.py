"""The mean of a rectangle, rounded as OpenCV rounds it.

    out[y, x] = round(sum of the rectangle round source[y, x] / area)

It is separable: sums down the columns, sums of those along the rows, and then one division. Integers use a
running sum. Floats would drift in one, so each of their sums is made only of its own values.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from cuda_kernels.dialect.elements import F32, U8, U16, form_for
from cuda_kernels.dialect.floats import as_float, as_word, to_float, to_u16
from cuda_kernels.dialect.instructions import least, permute
from cuda_kernels.dialect.language import Words, device, registers, store4, unrolled
from cuda_kernels.dialect.packing import halves, join_bytes, join_halves, transpose_pairs, widen
from cuda_kernels.launch import Launch, Surface, Values, kernel_spec
from cuda_kernels.skeletons.lines import on_floats, running_sum, sliding, word_passes
from cuda_kernels.skeletons.separable import (
    Column,
    Pair,
    Passes,
    Then,
    Tile,
    choose_tile,
    separable_launch,
    word_reader,
)

_FUSED_ROWS = 16  # with more work in each tile, a small frame needs more of them
_MOST_16_BIT_AREA = 256  # up to here a sum of bytes fits in half a word


def box_launches(
    size: Pair, anchor: Pair, border: str, source: Surface, out: Surface, then: Then | None = None
) -> list[Launch]:
    forms = {U8: (_byte_box, 2, 32), U16: (_u16_box, 4, 16), F32: (_float_box, 4, 16)}
    passes, planes, rows = form_for(out.element, forms)
    tile = choose_tile(size, anchor, out, border, planes, _FUSED_ROWS if then and out.small else rows)
    scale = Values.of(np.array([1 / (size[0] * size[1])], np.float32))
    return [separable_launch(kernel_spec(passes), tile, source, out, scale, then)]


def _float_box(tile: Tile) -> Passes:
    @device
    def mean(total: int, scale: Words) -> int:
        return as_word(as_float(total) * as_float(scale[0]))

    # Where the blocks fall decides how a sum rounds, so these stay `size` apart.
    sums = on_floats(partial(sliding, device(lambda a, b: a + b), spare=0))
    return word_passes(tile, sums, sums, mean)


def _u16_box(tile: Tile) -> Passes:
    @device
    def mean(total: int, scale: Words) -> int:
        return to_u16(to_float(total) * as_float(scale[0]))

    return word_passes(tile, running_sum, running_sum, mean)


def _divider(area: int) -> tuple[Callable[[int], int], int]:
    """A device function from a sum of bytes to a word, and which byte of that word is the mean.

    OpenCV divides in three ways, by the area, and each rounds a little differently.
    """
    exact = (1 << 23) / area
    factor, bias = (int(exact), area // 2 + 1) if exact % 1 < 0.5 else (int(exact) + 1, area // 2)
    scale = 1 / area

    @device
    def of_one_or_two(total: int) -> int:
        return total if area == 1 else least((total >> 1) + 1, 255)

    @device
    def in_fixed_point(total: int) -> int:
        """`(total + bias) * factor >> 23`. Doubling the factor puts that in the top byte, with no shift."""
        return (total + bias) * (2 * factor)

    @device
    def in_floats(total: int) -> int:
        """Adding 2^23 rounds a float to a whole number, and leaves that in its low byte."""
        return as_word(to_float(total) * scale + 2.0**23)

    if area <= 2:
        return of_one_or_two, 0
    return (in_fixed_point, 3) if area <= _MOST_16_BIT_AREA else (in_floats, 0)


def _byte_box(tile: Tile) -> Passes:
    """A column's sum fits in 16 bits, so one addition serves two of them.

    In shared memory a word holds one column's sums for two rows: a strip's rows 0 and 1 are in the first
    plane, and rows 2 and 3 in the second. A word of `results` is one column's means for all four rows.
    """
    (width, height), rows, run, channels = tile.size, tile.rows, tile.run, tile.channels
    pitch, plane, read_word = tile.pitch, tile.plane, word_reader(tile)
    divide, mean_byte = _divider(width * height)
    fits_16_bits = width * height <= _MOST_16_BIT_AREA

    @device
    def read_columns(column: Column, j: int) -> Pair:
        return widen(read_word(column, j))

    @device
    def read_rows(line: Words, j: int) -> Pair:
        word = line[j * channels]
        return (word, line[j * channels + plane]) if fits_16_bits else halves(word)

    sum_down, sum_across = running_sum(read_columns, height, rows), running_sum(read_rows, width, run)

    @device
    def down(column: Column, values: Words, shared: Words) -> None:
        left, right = registers(rows), registers(rows)  # columns 0 and 1, and columns 2 and 3
        sum_down(column, values, left, right)
        for i in unrolled(rows // 2):  # from two columns of one row to two rows of one column
            a, b = transpose_pairs(left[2 * i], left[2 * i + 1])
            c, d = transpose_pairs(right[2 * i], right[2 * i + 1])
            store4(shared, i // 2 * pitch + i % 2 * plane, (a, b, c, d))

    @device
    def across_pairs(line: Words, values: Words, results: Words) -> None:
        """All four rows at once, while whole sums fit in 16 bits."""
        upper, lower = registers(run), registers(run)
        sum_across(line, values, upper, lower)
        for i in unrolled(run):
            (a, b), (c, d) = halves(upper[i]), halves(lower[i])
            results[i] = join_bytes(divide(a), divide(b), divide(c), divide(d), mean_byte)

    @device
    def across_words(line: Words, values: Words, results: Words) -> None:
        """Two rows at a time, with a word to each sum."""
        first, second = registers(run), registers(run)
        for half in unrolled(2):
            sum_across(line + half * plane, values, first, second)
            for i in unrolled(run):
                means = permute(divide(first[i]), divide(second[i]), 0x40)
                results[i] = join_halves(results[i], means) if half else means

    return Passes(down, across_pairs if fits_16_bits else across_words)
