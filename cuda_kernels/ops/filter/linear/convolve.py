"""Correlation with any kernel, in one pass.

    out[y, x] = saturate(delta + sum of weight[j, i] * source[y + j - anchor_y, x + i - anchor_x])

The sum is made of fused multiply-adds in OpenCV's order, row by row. From bytes to bytes, `fixed_point`
gets the same results on tensor cores, and makes that sum only where it cannot be sure of one.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from cuda_kernels.dialect.elements import F32, U8, float_to_value, form_for
from cuda_kernels.dialect.floats import as_float, as_floats, as_word, as_words, float_registers, fma
from cuda_kernels.dialect.language import Words, byte_at, device, load_byte, unrolled
from cuda_kernels.dialect.packing import load_words
from cuda_kernels.launch import Element, Launch, Surface, Values, kernel_spec, round_up
from cuda_kernels.ops.filter.linear import fixed_point
from cuda_kernels.skeletons.window import Filter, Window, window_launch

_MOST_TAPS = 128  # unrolled at once, each weight in a register
# Results for each thread: the first whose tile fits. More share more loads, but leave fewer threads.
_ROWS, _SMALL_ROWS = (24, 16, 8), (10, 4)
# For a thread that makes four columns. A larger filter's weights and taps would spill from the registers.
_MOST_WIDE_ROWS, _MOST_WIDE_SIZE = 12, 11
_FALLBACK_ROWS = 12, 8  # within `fixed_point`, whose products leave few registers
_ONE_ROW_TAP_TIME = 2.8  # in multiply-adds, where a band is one row


def convolve_launches(
    weights: np.ndarray, anchor: tuple[int, int], delta: float, border: str, source: Surface, out: Surface
) -> list[Launch]:
    """`weights` are float32. Bytes may give floats."""
    floats = form_for(source.element, {U8: False, F32: True})
    height, width = weights.shape
    window = _choose_window((width, height), anchor, border, source)
    band = window.band
    # Bytes are never converted. A byte's bits are those of the denormal float `byte * 2^-149`, so the weights
    # are scaled up as far as is safe, and the sum by the rest. Powers of two change no rounding.
    power = 0 if floats else min(120 - math.frexp(np.abs(weights).max())[1], 149)
    unit = 1.0 if floats else 2.0 ** (power - 149)
    bands = np.pad(np.ldexp(weights, power).reshape(-1, band * width), ((0, 0), (0, -band * width % 4)))
    values = Values.of(np.array([delta * unit, 1 / unit, 0, 0], np.float32), bands)
    filter = kernel_spec(_convolve, out.element)
    in_floats = window_launch(filter, window, source, out, values)
    if not (rows := fixed_point.choose_rows(window.size, source, out)):
        return [in_floats]
    narrow = (replace(window, rows=n, columns=1) for n in _FALLBACK_ROWS if rows % n == 0)
    sums = fixed_point.FloatSums(filter, kernel_spec(_one_result), next(each for each in narrow if each.fits))
    fixed = fixed_point.to_fixed_point(weights, delta)
    in_integers = fixed_point.fixed_point_launch(fixed, sums, values, rows, source, out)
    # With few rows in a band, the float kernel waits for shared memory.
    if fixed_point.expected_time(fixed) < weights.size * max(1, _ONE_ROW_TAP_TIME / band):
        return [replace(in_integers, spares=(in_floats.kernel,))]
    return [replace(in_floats, spares=(in_integers.kernel,))]


def _choose_window(size: tuple[int, int], anchor: tuple[int, int], border: str, source: Surface) -> Window:
    """Four columns a thread take fewer instructions, but are no gain if they wait for shared memory."""
    width, height = size
    band = max(n for n in range(1, height + 1) if height % n == 0 and n * width <= _MOST_TAPS)
    counts, taps = _SMALL_ROWS if source.small else _ROWS, band * width
    windows = (Window(size, anchor, source.channels, border, source.element, n, band) for n in counts)
    narrow = next(window for window in windows if window.fits)
    if source.small or max(size) > _MOST_WIDE_SIZE:
        return narrow
    rows = min(_MOST_WIDE_ROWS, max(_ROWS) * _MOST_TAPS // (4 * taps))  # no longer code than the longest
    wide = replace(narrow, rows=rows, columns=4)
    return wide if _load_time(wide) <= max(taps, _load_time(narrow)) else narrow


def _row_words(window: Window) -> int:
    """The words that a thread loads from each row of the tile. Four columns load whole groups of four."""
    if window.columns == 1:
        return window.size[0]
    return round_up(window.first_tap + (window.size[0] - 1) * window.channels + 4, 4)


def _load_time(window: Window) -> float:
    """For each result, in multiply-adds: a multiprocessor issues four of those for each word loaded."""
    return 4 * _row_words(window) * (window.rows + window.band - 1) / (window.rows * window.columns)


def _convolve(window: Window, result: Element) -> Filter:
    saturate = float_to_value(result)
    width, band_rows, rows = window.size[0], window.band, window.rows
    pitch, channels, band_words = window.pitch, window.channels, round_up(band_rows * width, 4)
    columns, row_words, first_tap = window.columns, _row_words(window), window.first_tap
    first, step = (0, 1) if columns == 1 else (first_tap, channels)  # where the taps are in a loaded row

    @device
    def load_row(line: Words, taps: Words) -> None:
        if columns == 1:
            for x in unrolled(row_words):
                line[x] = taps[x * channels]
        else:
            load_words(line, taps + -first_tap, row_words)

    @device
    def start(values: Words) -> int:
        return values[0]

    @device
    def accumulate(taps: Words, values: Words, band: int, results: Words) -> None:
        weights, line, sums = float_registers(band_words), float_registers(row_words), as_floats(results)
        load_words(as_words(weights), values + (4 + band * band_words), band_words)
        for row in unrolled(rows + band_rows - 1):
            load_row(as_words(line), taps + row * pitch)
            for x in unrolled(width):
                for y in unrolled(band_rows):
                    if 0 <= row - y < rows:
                        for j in unrolled(columns):
                            at = (row - y) * columns + j
                            sums[at] = fma(line[first + x * step + j], weights[y * width + x], sums[at])

    @device
    def finish(total: int, values: Words) -> int:
        return saturate(as_float(total) * as_float(values[1]))

    return Filter(start, accumulate, finish)


def _one_result(window: Window) -> Callable[[Words, int, Words], int]:
    """The same sum for one byte, whose first tap is `row` rows down a column of a stacked tile."""
    (width, height), band_rows, pitch, channels = window.size, window.band, window.pitch, window.channels
    band_words, (start, _, finish) = round_up(band_rows * width, 4), _convolve(window, U8)

    @device
    def one_result(column: Words, row: int, values: Words) -> int:
        weights, total, band = float_registers(band_words), as_float(start(values)), 0
        while band < height // band_rows:
            load_words(as_words(weights), values + (4 + band * band_words), band_words)
            for y in unrolled(band_rows):
                down = row + band * band_rows + y
                taps = byte_at(column + (down >> 2) * pitch, down & 3)
                for x in unrolled(width):
                    total = fma(as_float(load_byte(taps, 4 * channels * x)), weights[y * width + x], total)
            band += 1
        return finish(as_word(total), values)

    return one_result
