"""What is done with a border once it is measured: filtering and listing it, and writing its points.

A border's entry is four words, of which the first two are a key for `ranking`:

1. Its size: `NO_AREA` plus twice `cv2.contourArea`; or `OVERSIZED`; or 0 if it proved not to be external.
2. Its start: its first pixel's place << 1, plus 1 for a hole's. OpenCV lists borders by falling start.
3. The count of its points.
4. Where the first of them is, among all the points.

`holes` has two words for each word of the mask, with a bit for each west crack of a hole and each east one.
"""

from __future__ import annotations

from cuda_kernels.dialect.instructions import count_bits, most
from cuda_kernels.dialect.language import Words, atomic_or, device, load2, load4, registers, store4
from cuda_kernels.skeletons.borders.walking import EAST, WEST, Grid, walker, x_and_y
from cuda_kernels.skeletons.components import below
from cuda_kernels.skeletons.tables import append_to, reserve

ENTRY_WORDS = 4
OVERSIZED, NO_AREA = 1, 2
UNLIMITED = 1 << 30
BORDERS, POINTS, NODES, CANDIDATES = range(4)  # the words of `counts`
NOWHERE = -1
_SMALLEST_ENCLOSURE = 28  # twice the area of a hole's border with one pixel inside


@device
def list_border(
    counts: Words, entries: Words, limits: Words, external: int, found: bool, border: tuple[int, int, int]
) -> int:
    """For a whole warp. `border` is a start, twice a signed area, and a count.

    Gives where its points are to go, or `NOWHERE`.
    """
    start, signed_area, count = border
    area, (min_area, max_area, min_points, max_points) = most(signed_area, -signed_area), load4(limits, 0)
    passes = (area >= min_area) & (area <= max_area) & (count >= min_points) & (count <= max_points)
    listed = found & passes & (start & external == 0)
    fits = listed & (count <= limits[4])
    wanted = count if fits else 0
    entry, first = append_to(counts + BORDERS, listed), reserve(counts + POINTS, wanted)
    if listed:
        store4(entries, ENTRY_WORDS * entry, (NO_AREA + area if fits else OVERSIZED, start, count, first))
    return first if fits else NOWHERE


@device
def _write_point(record: Words, points: Words, place: int, heading: int, direction: int, swept: int) -> bool:
    if (direction != heading) | (record[2] == 0):
        points[record[0]] = place
        record[0] = record[0] + 1 if record[0] + 1 < record[1] else 0
    return True


_walk_and_write = walker(_write_point)


@device
def write_points(
    grid: Grid, place: int, heading: int, points: Words, index: int, count: int, corners_only: int
) -> None:
    """A segment's, from `index` on, among the `count` `points` of its border."""
    record = registers(3)
    record[0], record[1], record[2] = index, count, corners_only
    _walk_and_write(grid, place, heading, record, points)


@device
def _mark_cracks(pitch: Words, holes: Words, place: int, heading: int, direction: int, swept: int) -> bool:
    x, y = x_and_y(place)
    if swept >> WEST & 1:
        atomic_or(holes, 2 * (y * pitch[0] + (x >> 5)), 1 << (x & 31))
    if swept >> EAST & 1:
        atomic_or(holes, 2 * (y * pitch[0] + (x >> 5)) + 1, 1 << (x & 31))
    return True


_walk_and_mark = walker(_mark_cracks)


@device
def may_enclose(start: int, signed_area: int, limits: Words) -> bool:
    """Whether a border is that of a hole which has room for one that would be listed."""
    return (start & 1 == 1) & (most(signed_area, -signed_area) >= most(limits[0], _SMALLEST_ENCLOSURE))


@device
def mark_hole(grid: Grid, place: int, heading: int, holes: Words) -> None:
    """Marks a segment's cracks."""
    pitch = registers(1)
    pitch[0] = grid[1] + 31 >> 5
    _walk_and_mark(grid, place, heading, pitch, holes)


@device
def is_in_a_hole(start: int, holes: Words, width: int) -> bool:
    """Its row enters a hole at each marked east crack before it, and leaves one at each marked west crack."""
    x, y = x_and_y(start >> 1)
    row, column = holes + 2 * y * (width + 31 >> 5), x >> 5
    west, east = load2(row, 2 * column)
    depth = count_bits(below(east, x & 31)) - count_bits(below(west, x & 31))
    while column:
        column -= 1
        west, east = load2(row, 2 * column)
        depth += count_bits(east) - count_bits(west)
    return depth > 0
