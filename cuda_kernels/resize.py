"""Resizing in OpenCV's arithmetic. Positions and weights are tabled on the host, a table for each axis."""

from __future__ import annotations

import math
import sys

import numpy as np

from cuda_kernels.instructions import fadd, float_bits, fmul, to_byte, to_float
from cuda_kernels.language import Words, device, load4, unrolled
from cuda_kernels.launch import Launch, Surface, Values
from cuda_kernels.sampling import Sampler, blend_floats, load_corners, load_value, sampling_launches

_MAX_UNROLLED_TAPS = 36


def resize_launches(source: Surface, out: Surface, interpolation: str) -> list[Launch]:
    axes = (source.width, out.width), (source.height, out.height)
    scales = [_scale(*axis) for axis in axes]
    if interpolation == "nearest":
        columns, rows = (_nearest_table(*axis) for axis in axes)
        return sampling_launches(source, out, (columns, rows), _nearest, taps=1)
    if scales != [2, 2] and (interpolation == "linear" or min(scales) < 1):
        by_area = interpolation == "area"
        columns = _linear_table(*axes[0], out.floats, by_area, across=True)
        rows = _linear_table(*axes[1], out.floats, by_area, across=False)
        return sampling_launches(source, out, (columns, rows), _linear)
    factors = [round(scale) for scale in scales]
    whole = all(abs(scale - round(scale)) < sys.float_info.epsilon for scale in scales)
    if whole and math.prod(factors) <= _MAX_UNROLLED_TAPS:
        return sampling_launches(source, out, (Values.of(),) * 2, _mean, *factors, taps=math.prod(factors))
    gain = 1 / math.prod(factors) if whole else 1
    columns, rows = (_area_table(*axis, whole, gain) for axis in axes)
    return sampling_launches(source, out, (columns, rows), _area, taps=_MAX_UNROLLED_TAPS)


def _scale(size: int, new_size: int) -> float:
    return 1 / (new_size / size)  # as OpenCV rounds it


def _nearest_table(size: int, new_size: int) -> Values:
    return Values.of(np.minimum(np.arange(new_size) * _scale(size, new_size), size - 1).astype(np.int32))


def _nearest(channels: int, floats: bool) -> Sampler:
    @device
    def nearest(
        pixel: Words, source: Words, pitch: int, columns: Words, rows: Words, x: int, y: int, width: int
    ) -> None:
        for c in unrolled(channels):
            pixel[c] = load_value(source, rows[y] * pitch + columns[x] * channels + c, floats)

    return nearest


def _linear_table(size: int, new_size: int, floats: bool, by_area: bool, across: bool) -> Values:
    """For each position: its first source pixel, the step to the second (0 or 1), and their weights."""
    at, scale = np.arange(new_size), _scale(size, new_size)
    if by_area:
        first = np.floor(at * scale)
        fraction = np.maximum((at + 1 - (first + 1) * (new_size / size)).astype(np.float32), 0) % 1
    else:
        first, fraction = np.divmod(((at + 0.5) * scale - 0.5).astype(np.float32), 1)
    if across:
        fraction[(first < 0) | (first >= size - 1)] = 0
    first, second = (np.clip(index, 0, size - 1).astype(np.int32) for index in (first, first + 1))
    weights = np.array([1 - fraction, fraction], np.float32)
    words = weights.view(np.int32) if floats else np.rint(weights * 2048).astype(np.int32)
    return Values.of(np.column_stack([first, second - first, *words]))


def _linear(channels: int, floats: bool) -> Sampler:
    @device
    def linear(
        pixel: Words, source: Words, pitch: int, columns: Words, rows: Words, x: int, y: int, width: int
    ) -> None:
        column, across, left, right = load4(columns, 4 * x)
        row, down, upper, lower = load4(rows, 4 * y)
        for c in unrolled(channels):
            at = row * pitch + column * channels + c
            corners = load_corners(source, at, across * channels, down * pitch, floats)
            if floats:
                pixel[c] = blend_floats(corners, left, right, upper, lower)
            else:
                top = corners[0] * left + corners[1] * right >> 4
                bottom = corners[2] * left + corners[3] * right >> 4
                pixel[c] = (top * upper >> 16) + (bottom * lower >> 16) + 2 >> 2

    return linear


def _mean(channels: int, floats: bool, across: int, down: int) -> Sampler:
    """For small whole factors. Halving rounds ties up, and every other factor rounds them to even."""
    taps, gain, halves = across * down, float_bits(1 / (across * down)), across == down == 2

    @device
    def mean(
        pixel: Words, source: Words, pitch: int, columns: Words, rows: Words, x: int, y: int, width: int
    ) -> None:
        for c in unrolled(channels):
            total = 0
            for i in unrolled(taps):
                at = (y * down + i // across) * pitch + x * across * channels + (i % across * channels + c)
                value = load_value(source, at, floats)
                total = fadd(total, value) if floats else total + value
            if floats:
                pixel[c] = fmul(total, gain)
            else:
                pixel[c] = total + 2 >> 2 if halves else to_byte(fmul(to_float(total), gain))

    return mean


def _area_table(size: int, new_size: int, whole: bool, gain: float) -> Values:
    """The gain and the words in an entry; then each position's first source pixel, count and weights."""
    scale = size // new_size if whole else _scale(size, new_size)
    start = np.arange(new_size)[:, None] * scale
    pixels = np.floor(start) + np.arange(math.ceil(scale) + 1)
    covered = np.minimum(np.minimum(pixels + 1, start + scale), size) - np.maximum(pixels, start)
    covered[covered <= 1e-3] = 0
    weights = (covered if whole else covered / np.minimum(scale, size - start)).astype(np.float32)
    counts = covered.shape[1] - np.argmax(covered[:, ::-1] > 0, axis=1)
    entries = np.column_stack([pixels[:, 0].astype(int), counts, weights.view(np.int32)]).astype(np.int32)
    return Values.of(np.array([float_bits(gain), entries.shape[1]], np.int32), entries)


def _area(channels: int, floats: bool) -> Sampler:
    """Sums each row and then the rows, rounding after every product, as OpenCV does."""

    @device
    def row_sum(source: Words, at: int, column: Words) -> int:
        total, weight, count = 0, column + 2, column[1]
        while count:
            value = load_value(source, at, floats)
            total = fadd(total, fmul(value if floats else to_float(value), weight[0]))
            at, weight, count = at + channels, weight + 1, count - 1
        return total

    @device
    def area(
        pixel: Words, source: Words, pitch: int, columns: Words, rows: Words, x: int, y: int, width: int
    ) -> None:
        column, row = columns + (2 + x * columns[1]), rows + (2 + y * rows[1])
        at, weight, count = row[0] * pitch + column[0] * channels, row + 2, row[1]
        for c in unrolled(channels):
            pixel[c] = 0
        while count:
            for c in unrolled(channels):
                pixel[c] = fadd(pixel[c], fmul(row_sum(source, at + c, column), weight[0]))
            at, weight, count = at + pitch, weight + 1, count - 1
        for c in unrolled(channels):
            mean = fmul(pixel[c], rows[0])
            pixel[c] = mean if floats else to_byte(mean)

    return area
