"""Correlation with any kernel: fused multiply-adds in OpenCV's order, row by row."""

from __future__ import annotations

import math

import numpy as np

from cuda_kernels.instructions import fma, fmul, to_byte
from cuda_kernels.language import Words, device, unrolled
from cuda_kernels.launch import Launch, Surface, Values, recipe
from cuda_kernels.window import Filter, Window, window_launch

_MOST_TAPS = 128  # unrolled at once, each weight in a register
_SMALL_FRAME = 1 << 20  # values; below it, more threads matter more than sharing loads


def convolve_launches(
    weights: np.ndarray, anchor: tuple[int, int], delta: float, border: str, source: Surface, out: Surface
) -> list[Launch]:
    """`weights` are float32. Bytes may give floats."""
    height, width = weights.shape
    band = max(n for n in range(1, height + 1) if height % n == 0 and n * width <= _MOST_TAPS)
    counts = (4,) if out.elements * out.height < _SMALL_FRAME else (16, 8)
    windows = (Window((width, height), anchor, out.channels, border, source.floats, n, band) for n in counts)
    # A byte read as a float is itself times 2^-149. Scaling by powers of two changes no rounding.
    power = 0 if source.floats else min(120 - math.frexp(np.abs(weights).max())[1], 149)
    unit = 1.0 if source.floats else 2.0 ** (power - 149)
    values = Values.of(np.float32([delta * unit, 1 / unit]), np.ldexp(weights, power))  # type: ignore[arg-type]
    return [
        window_launch(recipe(_convolve, out.floats), next(w for w in windows if w.fits), source, out, values)
    ]


def _convolve(window: Window, float_results: bool) -> Filter:
    width, band_rows, rows = window.size[0], window.band, window.rows
    pitch, channels = window.pitch, window.channels

    @device
    def start(values: Words) -> int:
        return values[0]

    @device
    def accumulate(taps: Words, values: Words, band: int, results: Words) -> None:
        weights = values + (2 + band * band_rows * width)
        for row in unrolled(rows + band_rows - 1):
            for x in unrolled(width):
                tap = taps[row * pitch + x * channels]
                for y in unrolled(band_rows):
                    if 0 <= row - y < rows:
                        results[row - y] = fma(tap, weights[y * width + x], results[row - y])

    @device
    def finish(total: int, values: Words) -> int:
        total = fmul(total, values[1])
        return total if float_results else to_byte(total)

    return Filter(start, accumulate, finish)
