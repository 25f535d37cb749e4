"""From a mask to a table of its largest components.

`blob_statistics` lists the components, and `ranking` sorts them. A blob's key is (area, `LAST` - root node),
so the greater is the larger blob, or else the one that starts first.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from cuda_kernels.dialect.instructions import wide_quotient
from cuda_kernels.dialect.language import Words, device, load4, store2, unrolled
from cuda_kernels.launch import Buffer, Launch, Surface, Values, ceil_div, kernel_spec
from cuda_kernels.ops.color.levels import as_bits
from cuda_kernels.ops.detect import blob_tiles
from cuda_kernels.ops.detect.blob_statistics import AREA, STATISTICS, SUM_X, statistics_of, sum_pieces
from cuda_kernels.skeletons.components import NODES, SEAM_PIXELS, THREADS, TILE_ROWS, TILE_WORDS, join_tiles
from cuda_kernels.skeletons.ranking import LAST, Data, Sorting, sort_launches

_ROW_WORDS = 10  # x, y, width, height, area, a gap, and two float64


def blob_launches(
    keep: int, areas: tuple[int, int], diagonal: bool, given: Surface, table: Surface
) -> list[Launch]:
    """`table` gets the `keep` largest blobs within `areas`."""

    def scratch(label: str, words: int) -> Buffer:
        return Buffer(f"{table.buffer.name}/{label}", 4 * words, "scratch")

    launches, mask = as_bits(given, table.buffer.name)
    pitch = mask.padded_width // 32
    words, most_blobs = pitch * mask.height, pitch * NODES * ceil_div(mask.height, 1 + diagonal)
    parents, statistics = scratch("parents", words * NODES), scratch("statistics", most_blobs * STATISTICS)
    keys, roots = scratch("keys", 2 * most_blobs), scratch("roots", 1 + most_blobs)
    pieces = keys  # they are done with before the first key is made
    piece_count = Buffer(f"{table.buffer.name}/pieces", 4, "counters")
    tiles = ceil_div(pitch, TILE_WORDS), ceil_div(mask.height, TILE_ROWS)
    size, layout, blocks = (mask.width, mask.height), (pitch, int(diagonal)), ceil_div(words, THREADS)
    lists = parents, statistics, pieces, piece_count, roots
    settings = Values.of(np.array([*areas, *layout], np.int32))
    data = statistics, settings, piece_count
    return [
        *launches,
        Launch(
            kernel_spec(blob_tiles.label_tiles),
            tiles,
            blob_tiles.THREADS,
            (mask.buffer, *lists, *size, int(diagonal)),
        ),
        Launch(kernel_spec(join_tiles, diagonal), tiles, SEAM_PIXELS, (mask.buffer, parents, *size)),
        Launch(kernel_spec(sum_pieces), (blocks, 1), THREADS, (*lists, blocks, *layout)),
        *sort_launches(kernel_spec(_by_area), keys, roots, table.buffer, keep, data, 32 * words),
    ]


@device
def _make_key(key: Words, index: int, roots: Words, data: Data) -> None:
    statistics, settings, piece_count = data
    root, (least_area, most_area, pitch, diagonal) = roots[1 + index], load4(settings, 0)
    area = statistics_of(statistics, root, pitch, diagonal)[AREA]
    if index == 0:
        piece_count[0] = 0  # for the next frame
    store2(key, 0, (area if (area >= least_area) & (area <= most_area) else 0, LAST - root))


@device
def _write_row(row: Words, key: Words, data: Data) -> None:
    statistics, settings = data[0], data[1]
    root, pitch, diagonal = LAST - key[1], settings[2], settings[3]
    record, top = statistics_of(statistics, root, pitch, diagonal), root // (pitch * NODES)
    (x_low, x_high, y_low, y_high), (area, left, right, bottom) = load4(record, SUM_X), load4(record, AREA)
    row[0], row[1], row[2], row[3], row[4], row[5] = left, top, right - left + 1, bottom - top + 1, area, 0
    for half in unrolled(2):
        row[6 + half] = wide_quotient(x_low, x_high, area, 32 * half)
        row[8 + half] = wide_quotient(y_low, y_high, area, 32 * half)


@cache
def _by_area() -> Sorting:
    return Sorting(2, _ROW_WORDS, _make_key, _write_row)
