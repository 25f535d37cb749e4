"""The skeleton for tables: lists whose length only the GPU knows.

| to                                  | use                                                            |
|-------------------------------------|----------------------------------------------------------------|
| add to a list, in any order         | `append_to` or `reserve`, on a word of a `cleared` buffer      |
| compact a list, keeping its order   | `sum_before`                                                   |
| keep a list's greatest, in order    | `ranking.sort_launches`                                        |
| say how many rows a table has       | `write_counts`                                                 |
"""

from __future__ import annotations

from cuda_kernels.dialect.instructions import count_bits
from cuda_kernels.dialect.language import (
    Words,
    atomic_add,
    device,
    registers,
    thread_index,
    unrolled,
)
from cuda_kernels.dialect.warp import LANES, ballot, lane_index, shuffle, shuffle_up
from cuda_kernels.skeletons.reduce import scanner

COUNT_WORDS = 2  # after a table's rows
_scan = scanner(1)


@device
def append_to(counter: Words, wanted: bool) -> int:
    """For a whole warp: a place in the list of length `counter[0]`, for each lane that wants one."""
    lanes = ballot(wanted)
    first = atomic_add(counter, 0, count_bits(lanes)) if (lane_index() == 0) & (lanes != 0) else 0
    return shuffle(first, 0) + count_bits(lanes & ~(-1 << lane_index()))


@device
def reserve(counter: Words, count: int) -> int:
    """For a whole warp: the first of each lane's `count` places in the list of length `counter[0]`."""
    end = count
    for step in unrolled(5):
        earlier = shuffle_up(end, 1 << step)
        end += earlier if lane_index() >= 1 << step else 0
    total = shuffle(end, LANES - 1)
    first = atomic_add(counter, 0, total) if (thread_index() % LANES == 0) & (total > 0) else 0
    return shuffle(first, 0) + end - count


@device
def sum_before(value: int) -> tuple[int, int]:
    """For a whole block of `THREADS`: the sum over the threads before this one, and the sum over all."""
    so_far, total = registers(1), registers(1)
    so_far[0] = value
    _scan(so_far, total)
    return so_far[0] - value, total[0]


@device
def write_counts(after_rows: Words, found: int, held: int) -> None:
    """After a table's last place: the count of rows found, and how many of those it holds."""
    after_rows[0], after_rows[1] = found, held
