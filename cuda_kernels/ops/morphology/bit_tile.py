"""The tile of a mask's bits that a block keeps in shared memory, and how it is loaded.

A pass puts each result where the top left corner of its window was. So it reads only rightwards and
downwards, and the tile's origin in the frame moves by the pass's anchor.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from cuda_kernels.dialect.border import locator
from cuda_kernels.dialect.instructions import funnel, least, most
from cuda_kernels.dialect.language import (
    Words,
    block_x,
    block_y,
    device,
    registers,
    row_at,
    thread_index,
    unrolled,
)
from cuda_kernels.launch import ceil_div
from cuda_kernels.ops.morphology.rectangle import Rectangle

THREADS, WORDS = 512, 14  # a block's results are `WORDS` wide


class Extent(NamedTuple):
    """What a tile holds between two passes. Its origin is in pixels from the block's first result."""

    left: int
    top: int
    rows: int
    pitch: int  # words
    tall: int  # the rows of results that a block makes

    def after(self, reach: Rectangle) -> Extent:
        rows = self.rows - reach.up - reach.down
        return Extent(self.left + reach.left, self.top + reach.up, rows, self.pitch, self.tall)


@device
def _ones_below(count: int) -> int:
    return funnel(-1, 0, 32 - least(most(count, 0), 32))


@device
def columns_inside(left: int, word: int, width: int) -> int:
    """Which bits of a `word` of a tile's row are in the frame."""
    x = 32 * (block_x() * WORDS + word) + left
    return _ones_below(width - x) & ~_ones_below(-x)


@device
def row_inside(tall: int, top: int, row: int, height: int) -> bool:
    y = block_y() * tall + top + row
    return (y >= 0) & (y < height)


def loader(extent: Extent, grows: bool, border: str) -> Callable[[Words, Words, int, int], None]:
    """Fills a tile, whose origin is on a word, with the mask, inverted unless the first pass `grows`."""
    left, top, rows, pitch, tall = extent
    before, lines, flip = -left // 32, THREADS // pitch, 0 if grows else -1
    locate, steps = locator(border), ceil_div(rows, lines)

    @device
    def place(i: int) -> tuple[int, int]:
        return block_x() * WORDS - before + i % pitch, block_y() * tall + top + i // pitch

    @device
    def with_zeros(tile: Words, source: Words, width: int, height: int) -> None:
        """Threads stand in lines across the tile and step down it, so each keeps its column."""
        held, (x, y) = registers(steps), place(thread_index())
        valid = _ones_below(width - 32 * x) if x >= 0 else 0
        column, stride = source + (x if valid else 0), 4 * (width + 31 >> 5)
        for step in unrolled(steps):
            row = y + step * lines
            held[step] = row_at(column, row, stride)[0] if (row >= 0) & (row < height) else flip
        for step in unrolled(steps):
            if thread_index() < min(lines, rows - step * lines) * pitch:
                tile[thread_index() + step * lines * pitch] = (held[step] ^ flip) & valid

    @device
    def with_border(tile: Words, source: Words, width: int, height: int) -> None:
        i = thread_index()
        while i < rows * pitch:
            x, y = place(i)
            row, bits, bit = source + locate(y, height) * (width + 31 >> 5), 0, 0
            if (x >= 0) & (32 * x + 32 <= width):
                bits, bit = row[x], 32
            while bit < 32:
                at = locate(32 * x + bit, width)
                bits, bit = bits | (row[at >> 5] >> (at & 31) & 1) << bit, bit + 1
            tile[i] = bits ^ flip
            i += THREADS

    return with_zeros if border == "constant" else with_border
