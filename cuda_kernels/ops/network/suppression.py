"""Greedy non-maximum suppression: a box is dropped if it overlaps a better one of its class that was kept.

    overlap = the area that two boxes share / the area that they cover together

The entries are sorted by class and score, and a block takes each class, 256 boxes at a time. Each thread
first tests its box against those kept so far. Then the best box left is kept, and the others are tested
against it, until none is left. So the work grows with the boxes kept, and no table of overlaps is stored.
"""

from __future__ import annotations

from functools import cache

import numpy as np

from cuda_kernels.dialect.floats import as_float, fmax, fmin
from cuda_kernels.dialect.instructions import least
from cuda_kernels.dialect.language import (
    Function,
    Quad,
    Words,
    atomic_min,
    barrier,
    block_x,
    device,
    kernel,
    load4,
    shared_words,
    store2,
    store4,
    thread_index,
)
from cuda_kernels.dialect.warp import ballot, lane_index
from cuda_kernels.launch import Buffer, Launch, Values, kernel_spec
from cuda_kernels.skeletons.ranking import LAST, as_they_are, sort_launches
from cuda_kernels.skeletons.tables import COUNT_WORDS, append_to

Box = tuple[float, float, float, float]

RECORD_WORDS = 8  # a candidate's left, top, right and bottom, its score and its class
MAX_CANDIDATES, MAX_CLASSES = 1 << 17, 1 << 15
_LAST_CANDIDATE = MAX_CANDIDATES - 1
_THREADS = 256
_BATCH_WORDS = 4 * _THREADS


@device
def class_entry(chosen: int, score_bits: int, candidate: int) -> tuple[int, int]:
    """15 bits of class, the 30 that a float32 under 2 has, and 17 that put earlier candidates first."""
    score = least(score_bits, (1 << 30) - 1)
    return chosen << 16 | score >> 14, (score & 0x3FFF) << 17 | _LAST_CANDIDATE - candidate


def suppression_launches(
    records: Buffer, entries: Buffer, count: Buffer, candidates: int, classes: int, iou: float
) -> tuple[list[Launch], Buffer, Buffer]:
    """From `class_entry`s: the launches, the list of (score, candidate) that they keep, and its count."""
    ordered = Buffer(f"{entries.name} by class", entries.nbytes + 4 * COUNT_WORDS)
    boxes = Buffer(f"{entries.name} boxes", 16 * candidates)
    kept = Buffer(f"{entries.name} and kept", entries.nbytes)
    kept_count = Buffer(f"{kept.name} count", 16, "cleared")
    args = (records, ordered, boxes, kept, kept_count, Values.of(np.array([iou], np.float32)), candidates)
    suppress = Launch(kernel_spec(_suppress), (classes, 1), _THREADS, args)
    sort = sort_launches(kernel_spec(as_they_are, 2), entries, count, ordered, candidates)
    return [*sort, suppress], kept, kept_count


@device
def _corners(words: Quad) -> Box:
    return as_float(words[0]), as_float(words[1]), as_float(words[2]), as_float(words[3])


@device
def _overlaps(first: Quad, second: Quad, limit: float) -> bool:
    a, b = _corners(first), _corners(second)
    across, down = fmin(a[2], b[2]) - fmax(a[0], b[0]), fmin(a[3], b[3]) - fmax(a[1], b[1])
    if fmin(across, down) <= 0.0:
        return False
    shared = across * down
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared) > limit


@device
def _count_above(ordered: Words, count: int, chosen: int) -> int:
    """The entries of classes above `chosen`, which come before its own."""
    low, high = 0, count
    while low < high:
        middle = low + high >> 1
        if ordered[2 * middle] >> 16 > chosen:
            low = middle + 1
        else:
            high = middle
    return low


@cache
def _suppress() -> Function:
    @kernel(_THREADS)
    def suppress(
        records: Words,
        ordered: Words,
        boxes: Words,
        kept: Words,
        kept_count: Words,
        iou: Words,
        candidates: int,
    ) -> None:
        # `leaders` has, for each round, the first thread whose box is still in.
        batch, leaders = shared_words(_BATCH_WORDS), shared_words(_THREADS)
        thread, count, limit = thread_index(), ordered[2 * candidates], as_float(iou[0])
        first, end = _count_above(ordered, count, block_x()), _count_above(ordered, count, block_x() - 1)
        start, stored = first, first  # the class's kept boxes lie in `boxes` from `first` to `stored`
        while start < end:
            inside = start + thread < end
            candidate = ~ordered[2 * least(start + thread, end - 1) + 1] & _LAST_CANDIDATE
            record = records + RECORD_WORDS * candidate
            box, earlier = load4(record, 0), first
            store4(batch, 4 * thread, box)
            leaders[thread] = _THREADS
            while inside and earlier < stored:
                inside = not _overlaps(load4(boxes, 4 * earlier), box, limit)
                earlier += 1
            barrier()
            keeps, turn = False, 0
            while turn < _THREADS:
                lanes = ballot(inside)
                if inside and lanes & ~(-1 << lane_index()) == 0:
                    atomic_min(leaders, turn, thread)
                barrier()
                leader = leaders[turn]
                if leader == _THREADS:
                    break
                if thread == leader:
                    keeps, inside = True, False
                    store4(boxes, 4 * stored, box)
                elif inside:
                    inside = not _overlaps(load4(batch, 4 * leader), box, limit)
                stored, turn = stored + 1, turn + 1
            index = append_to(kept_count, keeps)
            if keeps:
                store2(kept, 2 * index, (record[4], LAST - candidate))
            barrier()
            start += _THREADS

    return suppress
