"""The default 3×3 and 5×5 Gaussian blurs of bytes, in registers alone.

Their taps are 1 2 1 and 1 4 6 4 1, so a whole sum fits in 16 bits and one addition serves two values. A
thread makes 16 values in each of several rows: it sums along each row, then down the columns. It knows
nothing of the frame's sides. The few values whose taps cross a side are then made again, one by one.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from cuda_kernels.dialect.border import near_locator, value_locator
from cuda_kernels.dialect.elements import U8
from cuda_kernels.dialect.instructions import funnel, least, most, permute, wrapping_mad
from cuda_kernels.dialect.language import (
    Function,
    Words,
    barrier,
    block_x,
    block_y,
    byte_at,
    device,
    kernel,
    load_byte,
    registers,
    row_at,
    store_byte,
    thread_index,
    unrolled,
    wrapping_add,
)
from cuda_kernels.dialect.packing import deal_bytes, join_bytes, load_words, store_words
from cuda_kernels.dialect.warp import LANES
from cuda_kernels.launch import Launch, Surface, ceil_div, kernel_spec
from cuda_kernels.skeletons.point import Chain, PointOp, chained, composed, pixel_at, reader

Pair = tuple[int, int]
_TAPS = ([64, 128, 64], [16, 64, 96, 64, 16])  # OpenCV's, in 256ths, when no sigma is given
_THREADS, _GROUP = 128, 16
_WIDTH, _BANDS = LANES * _GROUP, _THREADS // LANES  # a block's values in a row, and its threads in a column
_ROWS, _SMALL_ROWS, _SMALL_FUSED_ROWS = 8, 4, 3


class Input(NamedTuple):
    """The frame that is read. With a chain of point operations, one channel is made of its pixels."""

    channels: int
    chain: Chain

    @property
    def blurred(self) -> int:
        return 1 if self.chain else self.channels

    @property
    def value_bytes(self) -> int:
        """In the frame, for each value that is blurred."""
        return self.channels // self.blurred


def is_binomial(across: np.ndarray, down: np.ndarray) -> bool:
    return across.tolist() in _TAPS and down.tolist() in _TAPS


def binomial_launch(size: Pair, border: str, ops: Sequence[PointOp], source: Surface, out: Surface) -> Launch:
    """Any `ops` are applied to each pixel as it is read, and must give one channel of bytes.

    The frame must be as tall as the taps.
    """
    chain, values = chained(ops)
    rows = _SMALL_ROWS if out.small or size[1] == 3 else _ROWS
    if ops and out.small:  # each row is then more work, so more threads pay
        rows = _SMALL_FUSED_ROWS
    grid = ceil_div(out.row_values, _WIDTH), ceil_div(out.height, _BANDS * rows)
    args = (source.buffer, out.buffer, values, out.row_values, out.height, out.pitch)
    return Launch(
        kernel_spec(_binomial, size, Input(source.channels, chain), border, rows), grid, _THREADS, args
    )


@device
def _weighted(inputs: Words, step: int, size: int) -> int:
    """Of `size` inputs that are `step` apart."""
    ends = wrapping_add(inputs[0], inputs[(size - 1) * step])
    if size == 3:
        return wrapping_mad(inputs[step], 2, ends)
    inner = wrapping_add(inputs[step], inputs[3 * step])
    return wrapping_mad(inputs[2 * step], 6, wrapping_mad(inner, 4, ends))


@cache
def _binomial(size: Pair, given: Input, border: str, rows: int) -> Function:
    gain, reach = (
        256 >> sum(size) - 2,
        size[0] // 2 * given.blurred,
    )  # with the gain, a sum is 256 times the mean
    blur = _group_blurrer(size, given, border, rows, gain)
    blur_one, block_rows = _value_blurrer(size, given, border, gain), _BANDS * rows

    @kernel(_THREADS)
    def binomial(source: Words, out: Words, values: Words, row_values: int, height: int, pitch: int) -> None:
        left, top = block_x() * _WIDTH, block_y() * block_rows
        x, y = left + thread_index() % LANES * _GROUP, top + thread_index() // LANES * rows
        if (x < row_values) & (y < height):
            blur(source, out, values, x, y, height, pitch)
        if (left > 0) & (left + _WIDTH + reach <= row_values):
            return
        barrier()
        i = thread_index() + (block_rows * reach if left > 0 else 0)  # the left side's values come first
        while i < block_rows * reach * (2 if left + _WIDTH + reach > row_values else 1):
            inward, y = i % reach, top + i // reach % block_rows
            x = inward if i < block_rows * reach else row_values - 1 - inward
            if (x >= left) & (x < least(left + _WIDTH, row_values)) & (y < height):
                store_byte(
                    row_at(out, y, pitch), x, blur_one(source, values, x, y, row_values, height, pitch)
                )
            i += _THREADS

    return binomial


def _word_loader(given: Input, words: int, first: int, stop: int) -> Callable[[Words, Words, Words], None]:
    """A device function that fills `words` words with values, of which `first` to `stop` are needed."""
    read, apply, held_words = reader((U8, given.channels), 4 * words), composed(given.chain), 16 * words

    @device
    def load(held: Words, memory: Words, values: Words) -> None:
        load_words(held, memory, words)

    @device
    def load_applied(held: Words, memory: Words, values: Words) -> None:
        pixels = registers(held_words)
        read(pixels, memory, 0, 0, 0)
        for j in unrolled(4 * words):
            made = apply(pixel_at(pixels, j), pixel_at(pixels, j), values, values)[0]
            pixels[4 * j] = made if first <= j < stop else 0
        for i in unrolled(words):
            four = pixels + 16 * i
            held[i] = join_bytes(four[0], four[4], four[8], four[12], 0)

    return load_applied if given.chain else load


def _group_blurrer(size: Pair, given: Input, border: str, rows: int, gain: int) -> Callable[..., None]:
    (width, height), locate, has_zeros = size, near_locator(border), border == "constant"
    channels, value_bytes = given.blurred, given.value_bytes
    reach, input_rows = width // 2 * channels, rows + height - 1
    side = ceil_div(reach, 4)  # the words that a thread loads on each side of its own four
    words, first = 4 + 2 * side, 4 * side - reach
    pair_words, sum_words = 4 * words, 8 * input_rows
    load_before, load_after = _word_loader(given, side, first, 4 * side), _word_loader(given, side, 0, reach)
    load_own = _word_loader(given, 4, 0, _GROUP)

    @device
    def sum_along(sums: Words, before: Words, own: Words, after: Words, values: Words) -> None:
        """`pairs[i]` holds values i and i + 2, so two pairs are the four values of a word."""
        held, pairs = registers(words), registers(pair_words)
        load_before(held, before, values)
        load_own(held + side, own, values)
        load_after(held + (side + 4), after, values)
        for i in unrolled(words):
            pairs[4 * i], pairs[4 * i + 1] = deal_bytes(held[i])
        for i in unrolled(2 * words - 2):
            at = i // 2 * 4 + i % 2
            pairs[at + 2] = funnel(pairs[at], pairs[at + 4], 16)
        for i in unrolled(8):
            sums[i] = _weighted(pairs + (first + i // 2 * 4 + i % 2), channels, width)

    @device
    def blur(
        source: Words, out: Words, values: Words, x: int, top: int, frame_height: int, pitch: int
    ) -> None:
        sums, made = registers(sum_words), registers(4)
        before, own = byte_at(source, most(x - 4 * side, 0) * value_bytes), byte_at(source, x * value_bytes)
        after, stride = byte_at(source, least(x + _GROUP, pitch - _GROUP) * value_bytes), pitch * value_bytes
        for j in unrolled(input_rows):
            y = top + j - height // 2
            at = locate(y, frame_height)
            sum_along(
                sums + 8 * j,
                row_at(before, at, stride),
                row_at(own, at, stride),
                row_at(after, at, stride),
                values,
            )
            if has_zeros and at != y:
                for i in unrolled(8):
                    sums[8 * j + i] = 0
        for j in unrolled(rows):
            for i in unrolled(4):  # dividing by 256 leaves the upper byte of each sum
                even = wrapping_mad(_weighted(sums + (8 * j + 2 * i), 8, height), gain, 0x00800080)
                odd = wrapping_mad(_weighted(sums + (8 * j + 2 * i + 1), 8, height), gain, 0x00800080)
                made[i] = permute(even, odd, 0x7351)
            if top + j < frame_height:
                store_words(row_at(byte_at(out, x), top + j, pitch), made, 4)

    return blur


def _value_blurrer(size: Pair, given: Input, border: str, gain: int) -> Callable[..., int]:
    (width, height), has_zeros = size, border == "constant"
    channels, value_bytes, apply = given.blurred, given.value_bytes, composed(given.chain)
    locate_row, locate = near_locator(border), value_locator(border, channels)

    @device
    def load(row: Words, x: int, values: Words) -> int:
        pixel = registers(4)
        for i in unrolled(4):
            pixel[i] = load_byte(row, x * value_bytes + i) if i < value_bytes else 0
        return apply(pixel_at(pixel, 0), pixel_at(pixel, 0), values, values)[0]

    @device
    def blur_one(
        source: Words, values: Words, x: int, y: int, row_values: int, frame_height: int, pitch: int
    ) -> int:
        columns, line, sums = registers(width), registers(width), registers(height)
        for i in unrolled(width):
            columns[i] = locate(x + (i - width // 2) * channels, row_values)
        for j in unrolled(height):
            row = locate_row(y + j - height // 2, frame_height)
            for i in unrolled(width):
                outside = has_zeros and (row != y + j - height // 2) | (columns[i] < 0)
                line[i] = 0 if outside else load(row_at(source, row, pitch * value_bytes), columns[i], values)
            sums[j] = _weighted(line, 1, width)
        return _weighted(sums, 1, height) * gain + 128 >> 8

    return blur_one
