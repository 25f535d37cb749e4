"""From a grey picture to a table of the markers that `cv2.aruco` finds in it with its default settings.

| module       | makes                                                          |
|--------------|----------------------------------------------------------------|
| `thresholds` | three masks of the pixels that are darker than their neighbours |
| `borders`    | the masks' outlines (a skeleton)                               |
| `quads`      | candidates: the outlines that are convex quads                 |
| `reading`    | each candidate's id, if it has one                             |
| `rereading`  | ids for the small candidates that OpenCV cannot read           |
| `choosing`   | a row for each marker, from the candidates that it gave        |
| `edges`      | corners to a fraction of a pixel                               |
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from cuda_kernels.dialect.language import Function
from cuda_kernels.launch import Buffer, Launch, Surface, Values, ceil_div, kernel_spec
from cuda_kernels.ops.detect.markers import choosing, edges, quads, reading, rereading, rules
from cuda_kernels.ops.detect.markers.thresholds import threshold_launch
from cuda_kernels.skeletons.borders import BorderFilter, border_launches
from cuda_kernels.skeletons.ranking import as_they_are, sort_launches
from cuda_kernels.skeletons.reduce import THREADS
from cuda_kernels.skeletons.tables import COUNT_WORDS

PIXELS_PER_CANDIDATE = 32  # which sets the room for them. Cluttered photographs have one in 4,000 pixels
_OPENCV_MARGIN = 3  # it drops a group whose largest candidate is nearer the frame's edge
_BLOCKS = 8  # for each multiprocessor, in the kernels that loop over a list
_BLOCK_PIXELS = 2048  # but a small frame has only one for this many pixels


@dataclass(frozen=True)
class Family:
    """A dictionary of markers."""

    size: int  # the cells to a side of a code, without its border
    codes: (
        np.ndarray
    )  # (ids, 4) uint64: each after 0 to 3 quarter turns, with its last cell in the lowest bit
    correctable: int  # the most wrong cells that still tell one code from the rest
    half_is_black: bool  # as a half-white cell is before OpenCV 5. Since then it is wrong in every code

    @property
    def rereadable(self) -> bool:
        return self.size >= rules.LEAST_SIZE

    def settings(self) -> Values:
        """In the order of `reading`'s words, with OpenCV's shares of wrong cells."""
        limits = self.size + 2, int(self.size**2 * 0.35), int(self.correctable * 0.6), self.codes.size
        return Values.of(np.array([*limits, 8 + self.half_is_black, 0], np.int32), self.codes)


def marker_launches(
    family: Family,
    lengths: tuple[int, int],
    least_perimeter: float,
    keep: int,
    refine: bool,
    gray: Surface,
    table: Surface,
) -> list[Launch]:
    """`lengths` are the fewest and the most points in an outline.

    With `refine`, the markers that OpenCV misses are added, and the corners are fitted to the edges.
    """
    name, size, pixels = table.buffer.name, (gray.width, gray.height), gray.width * gray.height
    capacity = max(pixels // PIXELS_PER_CANDIDATE, THREADS)
    blocks = min(_BLOCKS * gray.chip.multiprocessors, ceil_div(pixels, _BLOCK_PIXELS))
    warps, settings = blocks * quads.WARPS, family.settings()

    def scratch(label: str, words: int) -> Buffer:
        return Buffer(f"{name}/{label}", 4 * words, "scratch")

    def looping(factory: Callable[[], Function], *args: Buffer | Values | int) -> Launch:
        return Launch(kernel_spec(factory), (blocks, 1), THREADS, args)

    threshold, masks = threshold_launch(gray, f"{name}/masks")
    following, borders = border_launches(
        masks, name, BorderFilter(min_points=lengths[0], max_points=lengths[1])
    )
    made, to_sort = Buffer(f"{name}/made", 4, "counters"), Buffer(f"{name}/to_sort", 4, "counters")
    unsorted = scratch("unsorted", capacity * quads.WORDS)
    candidates = scratch("candidates", capacity * quads.WORDS + COUNT_WORDS)
    links, groups = scratch("links", capacity), scratch("groups", capacity * choosing.GROUP_WORDS)
    outlines, frame = (borders.counts, borders.entries, borders.points), (*size, gray.pitch)
    perimeter = Values.of(np.array([least_perimeter], np.float32))
    to_read = gray.buffer, settings, made, unsorted, to_sort, capacity, *frame, blocks
    leader_margin, row_margin = (0, rules.MARGIN) if refine else (_OPENCV_MARGIN, 0)
    choices = candidates, links, settings, groups, capacity, *size, leader_margin, warps
    listing = (
        candidates,
        groups,
        perimeter,
        made,
        to_sort,
        table.buffer,
        capacity,
        keep,
        *size,
        row_margin,
        1 + refine,
    )
    launches = [
        threshold,
        *following,
        looping(quads.find_quads, *outlines, made, unsorted, capacity, gray.height + 1, warps),
        looping(reading.read_codes, *to_read),
        *([looping(rereading.reread_codes, *to_read)] if refine and family.rereadable else []),
        *sort_launches(kernel_spec(as_they_are, quads.WORDS), unsorted, to_sort, candidates, capacity),
        looping(choosing.link_neighbours, candidates, links, capacity, warps),
        looping(choosing.choose_winners, *choices),
        Launch(kernel_spec(choosing.list_markers), (1, 1), THREADS, listing),
    ]
    if refine:
        args = gray.buffer, settings, table.buffer, keep, *frame, blocks
        launches.append(Launch(kernel_spec(edges.fit_edges), (blocks, 1), edges.THREADS, args))
    return launches
