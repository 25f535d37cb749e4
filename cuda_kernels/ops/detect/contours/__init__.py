"""From a mask to a table of its largest contours, and their points. The passes are:

1. The `borders` skeleton lists the borders that pass the filter, and writes their points.
2. For Teh and Chin's methods, `dominant_points` thins each border, and only then is it filtered.
3. The `ranking` skeleton keeps the largest, in order.
4. `_fit` drops those whose points do not fit in what the larger ones have left.
5. `measures` copies each one's points, and writes its row.
"""

from __future__ import annotations

from dataclasses import replace

from cuda_kernels.dialect.instructions import least
from cuda_kernels.dialect.language import (
    Function,
    Words,
    kernel,
    load2,
    shared_words,
    store4,
    thread_index,
)
from cuda_kernels.launch import Buffer, Launch, Surface, kernel_spec
from cuda_kernels.ops.color.levels import as_bits
from cuda_kernels.ops.detect.contours.dominant_points import thinning_launch
from cuda_kernels.ops.detect.contours.measures import ROW_WORDS, measure_launches
from cuda_kernels.skeletons.borders import BorderFilter, border_launches
from cuda_kernels.skeletons.borders.listing import ENTRY_WORDS
from cuda_kernels.skeletons.ranking import as_they_are, sort_launches
from cuda_kernels.skeletons.reduce import THREADS
from cuda_kernels.skeletons.tables import COUNT_WORDS, sum_before, write_counts


def contour_launches(
    keep: int, method: str, wanted: BorderFilter, given: Surface, table: Surface, points: Surface
) -> list[Launch]:
    """`table` has room for `keep` rows, and `points` for `wanted.room` points."""
    name, thinned = table.buffer.name, method.startswith("tc89")
    converting, mask = as_bits(given, name)
    first_filter = (
        BorderFilter(wanted.external) if thinned else replace(wanted, corners_only=method == "simple")
    )
    following, borders = border_launches(mask, name, first_filter)
    thinning = [thinning_launch(borders, method == "tc89_kcos", wanted, mask.chip)] if thinned else []
    largest = Buffer(f"{name}/largest", 4 * (ENTRY_WORDS * keep + COUNT_WORDS), "scratch")
    fitting = Buffer(f"{name}/fitting", 16 * keep, "scratch")
    fit = largest, fitting, table.buffer, points.buffer, keep, wanted.room
    return [
        *converting,
        *following,
        *thinning,
        *sort_launches(kernel_spec(as_they_are, ENTRY_WORDS), borders.entries, borders.counts, largest, keep),
        Launch(kernel_spec(_fit), (1, 1), THREADS, fit),
        *measure_launches(fitting, borders.points, table.buffer, points.buffer, keep, mask),
    ]


def _fit() -> Function:
    """`fitting` gets, for each row: its count of points, where they are, and where they go in `points`."""

    @kernel(THREADS)
    def fit(largest: Words, fitting: Words, table: Words, points: Words, keep: int, room: int) -> None:
        counts, (found, listed) = shared_words(THREADS), load2(largest, ENTRY_WORDS * keep)
        done, rows, used = 0, 0, 0
        while done < listed:
            i = done + thread_index()
            count, source = load2(largest, ENTRY_WORDS * least(i, listed - 1) + 2)
            count = count if (i < listed) & (count <= room - used) else 0
            counts[thread_index()] = count
            before, total = sum_before(count)
            if used + total > room:
                before, other = 0, 0
                while other < thread_index():
                    before += counts[other] if used + before + counts[other] <= room else 0
                    other += 1
                count = count if used + before + count <= room else 0
                before, total = sum_before(count)
            is_kept = 1 if count else 0
            row, kept = sum_before(is_kept)
            if count:
                store4(fitting, 4 * (rows + row), (count, source, used + before, 0))
            done, rows, used = done + THREADS, rows + kept, used + total
        if thread_index() == 0:
            write_counts(table + ROW_WORDS * keep, found, rows)
            write_counts(points + 2 * room, ~(found - rows), used)

    return fit
