"""Resizing bytes by factors at which successive result rows share source rows.

A thread makes one word of each row, whatever the channels. It blends a band of source rows across, once
each, and then makes every result row that starts in the band.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from cuda_kernels.instructions import fadd, fmul, least, most, permute, to_byte
from cuda_kernels.language import (
    Function,
    Words,
    block_x,
    block_y,
    byte_at,
    device,
    kernel,
    load_byte,
    registers,
    row_at,
    thread_index,
    unrolled,
)
from cuda_kernels.launch import Launch, Surface, Values, ceil_div, recipe
from cuda_kernels.packing import join_bytes, load_words

MAX_TAPS = 4
_THREADS, _BAND = 128, 8


class Taps(NamedTuple):
    """For each position on an axis: its first source pixel, and the weights of the pixels from there on."""

    first: np.ndarray
    weights: np.ndarray  # int32 2048ths for a linear blend, or float32 for an area


def bands_launch(source: Surface, out: Surface, columns: Taps, rows: Taps) -> Launch:
    """Rows outside the source repeat its edge. Columns outside it have no weight."""
    by_area, taps = rows.weights.dtype == np.float32, (columns.weights.shape[1], rows.weights.shape[1])
    first, weights = _inside(columns, source.width)
    # A byte read as a float is itself times 2^-149. Scaling by powers of two changes no rounding.
    across, down = (
        (np.ldexp(weights, 120), np.ldexp(rows.weights, 29)) if by_area else (weights, rows.weights)
    )
    offsets = np.add.outer(first * out.channels, np.arange(out.channels)).ravel()
    wide = np.column_stack([offsets, np.repeat(across.view(np.int32), out.channels, axis=0)])
    wide = np.pad(wide, ((0, -out.elements % 4), (0, 0))).astype(np.int32)
    tall = np.column_stack([rows.first + 1, down.view(np.int32)])
    tall = np.pad(tall, ((0, 1), (0, 0)), constant_values=-1).astype(np.int32)
    bands, words = ceil_div(source.height + 1, _BAND), len(wide) // 4
    starts = np.searchsorted(rows.first + 1, np.arange(bands) * _BAND).astype(np.int32)
    tables = Values.of(wide), Values.of(tall), Values.of(starts)
    args = (source.buffer, out.buffer, *tables, words, source.height, source.pitch, out.pitch)
    grid = ceil_div(words, _THREADS), bands
    return Launch(recipe(_bands, out.channels, *taps, by_area), grid, _THREADS, args)


def _inside(columns: Taps, width: int) -> Taps:
    """The same blend, with the last positions' taps moved back so that they read nothing past the row."""
    count = columns.weights.shape[1]
    first = np.minimum(columns.first, max(width - count, 0))
    places = (np.arange(count) - (columns.first - first)[:, None]) % count
    return Taps(first, np.take_along_axis(columns.weights, places, axis=1))


def _linear(channels: int) -> tuple[Callable[..., int], Callable[..., int]]:
    @device
    def across(start: Words, weights: Words) -> int:
        return load_byte(start, 0) * weights[0] + load_byte(start, channels) * weights[1] >> 4

    @device
    def two(held: Words, weights: Words) -> int:
        """Two values, in bytes 1 and 3. OpenCV drops the low half of each product."""
        above = permute(held[0] * weights[0], held[1] * weights[0], 0x7632)
        below = permute(held[4] * weights[1], held[5] * weights[1], 0x7632)
        return above + below + 0x20002 << 6

    @device
    def down(held: Words, weights: Words) -> int:
        return permute(two(held, weights), two(held + 2, weights), 0x7531)

    return across, down


def _area(channels: int, wide: int, tall: int) -> tuple[Callable[..., int], Callable[..., int]]:
    @device
    def across(start: Words, weights: Words) -> int:
        total = fmul(load_byte(start, 0), weights[0])
        for i in unrolled(wide - 1):
            total = fadd(total, fmul(load_byte(start, (i + 1) * channels), weights[i + 1]))
        return total

    @device
    def one(held: Words, weights: Words) -> int:
        total = fmul(held[0], weights[0])
        for j in unrolled(tall - 1):
            total = fadd(total, fmul(held[4 * j + 4], weights[j + 1]))
        return to_byte(total)

    @device
    def down(held: Words, w: Words) -> int:
        return join_bytes(one(held, w), one(held + 1, w), one(held + 2, w), one(held + 3, w), 0)

    return across, down


@cache
def _bands(channels: int, wide: int, tall: int, by_area: bool) -> Function:
    across, down = _area(channels, wide, tall) if by_area else _linear(channels)
    held_rows, column_words, row_words = _BAND + tall - 1, 4 * (1 + wide), 1 + tall
    held_words = 4 * held_rows

    @kernel(_THREADS)
    def bands(
        source: Words,
        out: Words,
        columns: Words,
        rows: Words,
        starts: Words,
        words: int,
        height: int,
        pitch: int,
        out_pitch: int,
    ) -> None:
        word, band = block_x() * _THREADS + thread_index(), block_y() * _BAND
        if word < words:
            taps, row, held = registers(column_words), registers(row_words), registers(held_words)
            y = starts[block_y()]
            load_words(taps, columns + column_words * word, column_words)
            for k in unrolled(held_rows):
                line = least(most(band + k - 1, 0), height - 1)
                for i in unrolled(4):
                    column = taps + i * (1 + wide)
                    held[4 * k + i] = across(row_at(byte_at(source, column[0]), line, pitch), column + 1)
            load_words(row, rows + row_words * y, row_words)
            for k in unrolled(_BAND):
                while row[0] == band + k:
                    result = down(held + 4 * k, row + 1)
                    load_words(row, rows + row_words * (y + 1), row_words)
                    row_at(out + word, y, out_pitch)[0] = result
                    y += 1

    return bands
