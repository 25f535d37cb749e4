"""One-dimensional filters in registers, two lines at a time, and the separable passes built from them.

    result[i] = combine(input[i], ..., input[i + size - 1])

Each factory takes `read(cursor, j)`, which gives input `j` of both lines, and makes a device function
`(cursor, values, first, second)` that leaves `count` results of each line in registers.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cuda_kernels.dialect.elements import F32, U16, form_for
from cuda_kernels.dialect.floats import Floats, as_float, as_floats, fma
from cuda_kernels.dialect.language import (
    Words,
    device,
    load2,
    registers,
    row_at,
    store2,
    unrolled,
    wrapping_add,
)
from cuda_kernels.dialect.packing import halves
from cuda_kernels.skeletons.separable import Column, Pair, Passes, Tile

# The inputs and the three pointers are all words, or all floats.
Read = Callable[[Any, int], tuple[Any, Any]]
Line = Callable[[Any, Any, Any, Any], None]
MakeLine = Callable[[Read, int, int], Line]  # (read, size, count)


def sliding(combine: Callable[[Any, Any], Any], read: Read, size: int, count: int, spare: int = 1) -> Line:
    """Van Herk's method: each window is a suffix of one block of inputs and a prefix of the next.

    That is three operations a result at any size. The next block's longest prefix is itself a window, so with
    a `spare` of 1 each block gives one result more.
    """
    period = size + spare

    @device
    def line(cursor: Any, values: Any, first: Any, second: Any) -> None:
        for block in unrolled((count + period - 1) // period):
            start = block * period
            a, b = read(cursor, start + size - 1)
            for back in unrolled(size):
                at = start + size - 1 - back
                if back > 0:
                    x, y = read(cursor, at)
                    a, b = combine(a, x), combine(b, y)
                if at < count:
                    first[at], second[at] = a, b
            for i in unrolled(min(period, count) - 1):
                at = start + 1 + i
                if at < count:
                    x, y = read(cursor, at + size - 1)
                    a, b = (x, y) if i == 0 else (combine(a, x), combine(b, y))
                    if i == size - 1:
                        first[at], second[at] = a, b
                    else:
                        first[at], second[at] = combine(first[at], a), combine(second[at], b)

    return line


def running_sum(read: Read, size: int, count: int) -> Line:
    """For integers, where taking an input out again is exact. A word may hold two 16-bit sums."""

    @device
    def line(cursor: Any, values: Words, first: Words, second: Words) -> None:
        a, b = read(cursor, 0)
        for j in unrolled(size - 1):
            x, y = read(cursor, j + 1)
            a, b = wrapping_add(a, x), wrapping_add(b, y)
        first[0], second[0] = a, b
        for i in unrolled(count - 1):
            (x, y), (old_x, old_y) = read(cursor, i + size), read(cursor, i)
            first[i + 1], second[i + 1] = (
                wrapping_add(first[i] - old_x, x),
                wrapping_add(second[i] - old_y, y),
            )

    return line


def weighted(read: Read, size: int, count: int) -> Line:
    """For floats. `values` are the weights."""

    @device
    def line(cursor: Any, values: Floats, first: Floats, second: Floats) -> None:
        for i in unrolled(count):
            first[i] = second[i] = 0.0
        for j in unrolled(count + size - 1):
            x, y = read(cursor, j)
            for i in unrolled(count):
                if 0 <= j - i < size:
                    first[i], second[i] = fma(x, values[j - i], first[i]), fma(y, values[j - i], second[i])

    return line


def on_floats(make_line: MakeLine) -> MakeLine:
    """A filter of floats, as one of the words that hold their bits."""

    def make(read: Read, size: int, count: int) -> Line:
        @device
        def read_floats(cursor: Any, j: int) -> tuple[float, float]:
            x, y = read(cursor, j)
            return as_float(x), as_float(y)

        float_line = make_line(read_floats, size, count)

        @device
        def line(cursor: Any, values: Words, first: Words, second: Words) -> None:
            float_line(cursor, as_floats(values), as_floats(first), as_floats(second))

        return line

    return make


@device
def _unchanged(result: int, values: Words) -> int:
    return result


def word_passes(
    tile: Tile, make_down: MakeLine, make_across: MakeLine, finish: Callable[[int, Words], int] = _unchanged
) -> Passes:
    """For uint16 and float32, with a word to each value. `finish(result, values)` gives what is stored.

    Weights, if any, are the columns' and then the rows'.
    """
    rows, run, pitch, plane, channels = tile.rows, tile.run, tile.pitch, tile.plane, tile.channels
    has_zeros, height = tile.border == "constant", tile.size[1]
    pair_words = form_for(tile.element, {U16: 1, F32: 2})

    @device
    def read_pair(row: Words) -> Pair:
        return load2(row, 0) if pair_words == 2 else halves(row[0])

    @device
    def read_columns(column: Column, j: int) -> Pair:
        source, inputs, stride = column
        return (0, 0) if has_zeros and inputs[j] < 0 else read_pair(row_at(source, inputs[j], stride))

    @device
    def read_rows(line: Words, j: int) -> Pair:
        return line[j * channels], line[j * channels + plane]

    down_line, across_line = make_down(read_columns, height, rows), make_across(read_rows, tile.size[0], run)

    @device
    def down(column: Column, values: Words, shared: Words) -> None:
        first, second = registers(rows), registers(rows)
        for half in unrolled(2):
            down_line((column[0] + pair_words * half, column[1], column[2]), values, first, second)
            for row in unrolled(rows):
                store2(shared, row // 4 * pitch + row % 4 * plane + 2 * half, (first[row], second[row]))

    @device
    def across(line: Words, values: Words, results: Words) -> None:
        across_line(line, values + height, results, results + run)
        across_line(line + 2 * plane, values + height, results + 2 * run, results + 3 * run)
        for i in unrolled(4 * run):
            results[i] = finish(results[i], values)

    return Passes(down, across)
