"""Correlation of bytes on tensor cores, with exactly the results of the float sum in `convolve`.

Each weight becomes a fixed-point number of three signed bytes, its digits, so the sum is three exact products
of matrices. The host bounds how far that sum can be from the float one. Both round to the same byte unless a
rounding boundary is within the bound, and such a result is *doubtful*: about one in a thousand at 7×7.

1. The block stages its tile, with four rows of a column in each word. A row of those words is a *strip*.
2. A warp makes 32 columns, eight rows at a *step*. A product takes one strip, and eight of the kernel's
   columns. It gives the low digit's sums for all eight rows, or both higher digits' for four, which need one
   strip fewer. Doubtful results are stored like the rest, and listed.
3. Threads share out the list, and store the float sum of each. If it overflowed, as when a flat picture falls
   on a tie, the block makes its whole tile again in floats.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from cuda_kernels.dialect.elements import U8
from cuda_kernels.dialect.instructions import funnel, highest_bit, least, wrapping_mad
from cuda_kernels.dialect.language import (
    Function,
    Quad,
    Words,
    atomic_add,
    barrier,
    block_x,
    block_y,
    byte_at,
    device,
    kernel,
    load4,
    registers,
    row_at,
    shared_words,
    store_byte,
    thread_index,
    unrolled,
)
from cuda_kernels.dialect.packing import load_words, push_saturated
from cuda_kernels.dialect.warp import LANES, MATRIX_SM, ballot, multiply_by_signed
from cuda_kernels.launch import KernelSpec, Launch, Surface, Values, ceil_div, kernel_spec
from cuda_kernels.skeletons.window import THREADS, Window, stager, tile_filterer

_DIGITS, _STEP, _COLUMNS = 3, 8, 8  # of a weight; the rows of results, and the kernel's columns, in a product
_LARGEST = 0x7F7F7F  # that three signed digits hold
_FEWEST_TAPS, _FEWEST_SMALL_TAPS = 49, 225  # below which there is little to gain, or nothing
# Times for each result, in the float kernel's multiply-adds, from 8 multiprocessors of an H200.
_PRODUCT_TIME, _LISTING_TIME, _LISTED_TAP_TIME = 6.6, 4, 16
_TALL_ROWS, _ROWS, _SMALL_ROWS = 96, 48, 16
_BLOCKS = 5  # on a multiprocessor at once. With more, addresses no longer stay in registers
_TALL_BLOCKS = 8 * _BLOCKS  # for each multiprocessor, from which tall tiles leave little of the GPU idle
_MOST_HELD_STRIPS = 5  # of weights, that stay in registers for a whole tile
_PASS_STEPS = 2  # that share each load of a larger kernel's weights
_LISTED_SHARE = 8  # the list has room for one result in this many


class FloatSums(NamedTuple):
    """Factories that are given `window`: of the `Filter` for a whole tile, and of the sum for one result."""

    filter: KernelSpec
    one_result: KernelSpec
    window: Window


class FixedPoint(NamedTuple):
    """A result's total is `bias + (sum of weight * value >> 8)`, and has `shift` bits of fraction.

    The float sum plus a half is below the total, by less than `doubt`. A `doubt` of 0 says that both sums are
    exact, and the total is then that less one unit.
    """

    weights: np.ndarray
    bias: int
    shift: int
    doubt: int


def to_fixed_point(weights: np.ndarray, delta: float) -> FixedPoint:
    """`weights` are float32, and the float sum starts from `delta` and takes them row by row."""
    weights, delta = weights.astype(np.float64), float(np.float32(delta))
    lowest, highest = (delta + 255 * np.cumsum(side(weights, 0)) for side in (np.minimum, np.maximum))
    reach = 1.001 * np.maximum(-lowest, highest)  # of each partial sum, with room for its rounding errors
    largest = max(np.abs(weights).max(), 2.0**-32)
    shift = math.floor(math.log2(min(2**30 / max(reach[-1], 256), _LARGEST / 256 / largest)))
    if shift < 1:  # too large for a word, so every result is made doubtful
        return FixedPoint(np.zeros(weights.shape, np.int64), 2, 1, 2)
    one = 2.0**shift
    whole, start = np.rint(256 * one * weights).astype(np.int64), one * (delta + 0.5)
    # A float32 holds every multiple of `grain` up to the reach, so sums of those are never rounded.
    grain = max(2.0 ** (math.frexp(reach[-1])[1] - 24), 1 / one)
    if not np.fmod(np.append(weights, delta), grain).any():
        return FixedPoint(whole, int(start) - 1, shift, 0)
    # Each multiply-add errs by half a unit in its last place at most, and each fixed-point weight by `lost`.
    rounding = one * np.ldexp(1.0, np.frexp(reach[weights.ravel() != 0])[1] - 25).sum()
    lost = 255 * (one * weights - whole / 256)
    below = math.floor(start - rounding + lost[lost < 0].sum()) - 1
    above = math.ceil(start + rounding + lost[lost > 0].sum()) + 2  # with the unit that `>> 8` drops
    return FixedPoint(whole, above, shift, above - below)


def _count_products(size: tuple[int, int]) -> tuple[int, int]:
    """For one digit of a step: the groups of the kernel's columns, and the strips that each reads."""
    return ceil_div(size[0], _COLUMNS), ceil_div(size[1] + _STEP - 1, 4)


def _holds_weights(size: tuple[int, int]) -> bool:
    """A small kernel's weights are loaded once, and each step ends as soon as it has had its last strip."""
    groups, strips = _count_products(size)
    return groups == 1 and strips <= _MOST_HELD_STRIPS


def _time(size: tuple[int, int], doubtful: float) -> float:
    """For each result, if that share of them is doubtful."""
    listed = _LISTING_TIME + _LISTED_TAP_TIME * math.prod(size) * doubtful
    return _PRODUCT_TIME * math.prod(_count_products(size)) + listed


def expected_time(fixed: FixedPoint) -> float:
    """On noise or on flat pictures, whichever is longer. With weights in tenths, one sum in ten is a tie."""
    weights = fixed.weights.ravel()
    noise = np.random.default_rng(0).integers(0, 256, (1024, weights.size), np.uint8)
    totals = ((sums >> 8) + fixed.bias for sums in (noise @ weights, np.arange(256) * weights.sum()))
    doubtful = max(np.mean(each % (1 << fixed.shift) < fixed.doubt) for each in totals)
    return _time((fixed.weights.shape[1], fixed.weights.shape[0]), float(doubtful))


def choose_rows(size: tuple[int, int], source: Surface, out: Surface) -> int:
    """A tile's rows, or 0 if the GPU has no tensor cores or the filter does not suit them."""
    suits = math.prod(size) >= max(_time(size, 0), _FEWEST_SMALL_TAPS if out.small else _FEWEST_TAPS)
    if out.chip.sm < MATRIX_SM or {source.element, out.element} != {U8} or not suits:
        return 0
    many = out.row_values * out.height >= _TALL_BLOCKS * THREADS * _TALL_ROWS * out.chip.multiprocessors
    return _SMALL_ROWS if out.small else _TALL_ROWS if many and _holds_weights(size) else _ROWS


def fixed_point_launch(
    fixed: FixedPoint,
    sums: FloatSums,
    floats: Values,
    rows: int,
    source: Surface,
    out: Surface,
) -> Launch:
    """`floats` are the values that `sums` read."""
    settings = np.array([fixed.bias, fixed.shift, fixed.doubt, (1 << fixed.shift) - 1], np.int32)
    values = Values.of(settings, _matrices(fixed.weights))
    grid = ceil_div(out.row_values, THREADS), ceil_div(out.height, rows)
    args = source.buffer, out.buffer, values, floats, out.row_values, out.height, out.pitch
    return Launch(kernel_spec(_fixed_point, sums, rows), grid, THREADS, args)


def _matrices(weights: np.ndarray) -> np.ndarray:
    """The digits, moved down by a row for each row of a step, in the order in which the lanes load them."""
    height, width = weights.shape
    groups, strips = _count_products((width, height))
    placed = np.zeros((_STEP, 4 * strips, _COLUMNS * groups), np.int64)
    for row in range(_STEP):
        placed[row, row : row + height, :width] = weights
    digits = np.array([((placed + 0x808080 >> 8 * i & 255) - 128) for i in range(_DIGITS)], np.int8)
    higher, low = digits[1:, :4], digits[0].reshape(2, 4, *placed.shape[1:])
    # There are two matrices (m). A group of lanes has one of four rows (r) in each, and either (e) a higher
    # digit or a half of the step. For a strip (s) and a group (g) of columns, each of its lanes (l) has a
    # word (w) for two of the columns, with four rows' bytes (b).
    return np.einsum("mersbgwl->gsrelmwb", np.reshape([higher, low], (2, 2, 4, strips, 4, groups, 2, 4)))


@cache
def _fixed_point(sums: FloatSums, rows: int) -> Function:
    window, capacity = sums.window, THREADS * rows // _LISTED_SHARE
    stacked = replace(window, rows=rows, band=window.size[1], stacked=True)
    stage, estimate = stager(stacked), _estimator(stacked, capacity)
    one_result, filter_tile = sums.one_result.factory(window), tile_filterer(sums.filter, window, U8)
    first_tap, above, float_rows = window.first_tap, window.anchor[1], window.block_rows
    # The last group's spare columns have no weight, but read past the last strip.
    list_start = stacked.tile_rows * stacked.pitch + _COLUMNS * window.channels
    tile_words = max(list_start + capacity, window.tile_rows * window.pitch)

    @kernel(THREADS, _BLOCKS)
    def fixed_point(
        source: Words, out: Words, values: Words, floats: Words, row_values: int, height: int, pitch: int
    ) -> None:
        tile, count = shared_words(tile_words), shared_words(1)
        left, top, listed = block_x() * THREADS, block_y() * rows, tile + list_start
        corner = row_at(byte_at(out, left), top, pitch)
        if thread_index() == 0:
            count[0] = 0
        stage(tile, source, top - above, row_values, height, pitch)
        barrier()
        if left + (thread_index() & -LANES) < row_values:
            estimate(tile + first_tap, values, corner, pitch, height - top, listed, count)
        barrier()
        if count[0] <= capacity:
            i = thread_index()
            while i < count[0]:
                x, y = listed[i] % THREADS, listed[i] // THREADS
                if (left + x < row_values) & (top + y < height):
                    store_byte(row_at(corner, y, pitch), x, one_result(tile + (first_tap + x), y, floats))
                i += THREADS
            return
        bottom = least(top + rows, height)
        while top < bottom:
            barrier()
            filter_tile(tile, source, out, floats, top, row_values, height, pitch)
            top += float_rows

    return fixed_point


@device
def _multiply(totals: Words, taps: Words, matrix: Words) -> None:
    """Adds a strip to eight of a lane's totals: two for each of its four columns."""
    for half in unrolled(2):
        t, a = totals + 4 * half, taps + 2 * half
        t[0], t[1], t[2], t[3] = multiply_by_signed(
            (a[0], a[1], a[4], a[5]), (matrix[0], matrix[1]), (t[0], t[1], t[2], t[3])
        )


@device
def _end_step(totals: Words, settings: Quad, out: Words, y: int, pitch: int, height: int) -> int:
    """Stores a lane's four results in each of rows `y` and `y + 4`. Gives a bit for each doubtful one.

    `totals` has eight of the low digit, and then eight of the higher digits for each of those rows.
    """
    (bias, shift, doubt, fraction), sums, doubts = settings, registers(8), 0
    nearest = fraction
    for i in unrolled(8):
        low = totals[i % 4 * 2 + i // 4] >> 8
        sums[i] = wrapping_mad(totals[9 + 2 * i], 256, bias) + (totals[8 + 2 * i] + low)
        nearest = least(nearest, sums[i] & fraction)
    if (nearest < doubt) | (doubt == 0):
        if doubt:
            for i in unrolled(8):
                doubts = funnel((sums[7 - i] & fraction) - doubt, doubts, 31)
        else:
            for i in unrolled(8):
                sums[i] += sums[i] >> shift & 1  # ties go to even
    for i in unrolled(2):
        four = sums + 4 * i
        right = push_saturated(four[2] >> shift, four[3] >> shift, 0)
        word = push_saturated(four[0] >> shift, four[1] >> shift, right)
        if y + 4 * i < height:
            row_at(out, y + 4 * i, pitch)[0] = word
    return doubts


@device
def _list_doubts(doubts: int, place: int, listed: Words, count: Words, capacity: int) -> bool:
    """Whether the list has overflowed. `doubts` has a byte from each of up to four steps, from `place` on."""
    at = 0
    while (doubts != 0) & (at < capacity):
        bit, at = highest_bit(doubts), atomic_add(count, 0, 1)
        if at < capacity:
            listed[at] = place + (bit & -4) * THREADS + (bit & 3)
        doubts ^= 1 << bit
    return ballot(at >= capacity) != 0


def _estimator(window: Window, capacity: int) -> Callable[..., None]:
    """A device function for a warp, which stores its results and lists the doubtful ones."""
    groups, span = _count_products(window.size)
    rows, tile_pitch, channels = window.rows, window.pitch, window.channels
    holds_weights = _holds_weights(window.size)
    steps = rows // _STEP if holds_weights else _PASS_STEPS
    step_words = 8 * _DIGITS
    total_words, weight_words = steps * step_words, 4 * span

    @device
    def add_strip(totals: Words, first: Words, matrix: Words, weights: Words, strip: int) -> None:
        taps = registers(8)
        for i in unrolled(8):
            taps[i] = first[strip * tile_pitch + i // 4 * 4 * channels + i % 4]
        if strip < span:
            load_words(weights + 4 * strip, matrix + 4 * LANES * strip, 4)
        for step in unrolled(steps):
            own, at = totals + step * step_words, strip - 2 * step
            if 0 <= at < span:
                _multiply(own, taps, weights + (4 * at + 2))
            for half in unrolled(2):
                if 0 <= at - half < span - 1:
                    _multiply(own + (8 + 8 * half), taps, weights + 4 * (at - half))

    @device
    def estimate(
        tile: Words, values: Words, corner: Words, pitch: int, height: int, listed: Words, count: Words
    ) -> None:
        totals, weights, settings = registers(total_words), registers(weight_words), load4(values, 0)
        x, part, top = thread_index() & -4, thread_index() % 4, 0
        while top < rows:
            for i in unrolled(total_words):
                totals[i] = 0
            group, y, doubts = 0, top + part, 0
            out, left = row_at(byte_at(corner, x), y, pitch), height - y
            while group < groups:
                matrix = values + (4 + group * weight_words * LANES + 4 * (thread_index() % LANES))
                first = tile + ((top >> 2) * tile_pitch + x + (_COLUMNS * group + part) * channels)
                for strip in unrolled(2 * steps + span - 2):
                    add_strip(totals, first, matrix, weights, strip)
                    if holds_weights and strip >= span - 1 and (strip + span) % 2:
                        step = (strip - span + 1) // 2
                        own = totals + step * step_words
                        doubts |= _end_step(own, settings, out, _STEP * step, pitch, left) << step % 4 * 8
                        if step % 4 == 3 or step == steps - 1:
                            place = (y + _STEP * (step & -4)) * THREADS + x
                            if _list_doubts(doubts, place, listed, count, capacity):
                                return
                            doubts = 0
                group += 1
            if not holds_weights:
                for step in unrolled(steps):
                    own = totals + step * step_words
                    doubts |= _end_step(own, settings, out, _STEP * step, pitch, left) << 8 * step
                if _list_doubts(doubts, y * THREADS + x, listed, count, capacity):
                    return
            top += _STEP * steps

    return estimate
