"""The skeleton that keeps the greatest entries of a list, in order, as the rows of a table.

A list to sort has entries of an even number of words. An entry's first two words are its key. They are not
negative, no two keys are equal, and a key whose first word is 0 stands for no entry.

Usually one block of `_select` has the whole list. It keeps the greatest entries by radix selection, and an
entry's row in the table is then the count of keys greater than its own.

A long list is shared out. Each block adds its keys' *levels*, which are like logarithms, to one histogram,
and shortlists only the entries that those counted so far have not ruled out. The last block to finish has
the whole histogram, which nearly sorts the shortlist. Radix selection serves where too many share a level.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

from cuda_kernels.dialect.instructions import highest_bit, least, most
from cuda_kernels.dialect.language import (
    Function,
    Quad,
    Words,
    atomic_add,
    barrier,
    block_x,
    device,
    kernel,
    load2,
    load_volatile,
    registers,
    shared_words,
    store2,
    thread_index,
    unrolled,
)
from cuda_kernels.dialect.warp import lane_index, shuffle_xor
from cuda_kernels.launch import Buffer, KernelSpec, Launch, Values, ceil_div, kernel_spec
from cuda_kernels.skeletons.reduce import THREADS, is_last_block
from cuda_kernels.skeletons.tables import sum_before, write_counts

LAST = (1 << 30) - 1  # `LAST - index`, as a key's second word, puts equals in the order of their indices
_DIGITS = THREADS  # the values of a byte of a key, with a thread for each
_SLACK = 2  # a shortlist is this many times as long as its table, since it takes whole levels
_BATCH = 4  # entries that a thread loads before it waits for any
_RANKER_STEPS = 3
_RANKERS = 1 << _RANKER_STEPS  # the lanes that share the finding of one row, in a long table
Data = tuple[Words, Words, Words]


@dataclass(frozen=True)
class Sorting:
    """Device functions that make a list's entries and a table's rows. `data` is the caller's buffers."""

    entry_words: int
    row_words: int
    make: Callable[[Words, int, Words, Data], None]  # (entry, index, listed, data): may fill or change it
    write: Callable[[Words, Words, Data], None]  # (row, entry, data)


@cache
def as_they_are(words: int) -> Sorting:
    """For entries that an earlier kernel wrote, and that are the table's rows."""
    copy = _copier(words)
    make = device(lambda entry, index, listed, data: None)
    write = device(lambda row, entry, data: copy(row, entry))
    return Sorting(words, words, make, write)


def sort_launches(
    sorting: KernelSpec,
    entries: Buffer,
    listed: Buffer,
    table: Buffer,
    keep: int,
    data: Sequence[Buffer | Values] = (),
    largest: int = LAST,
) -> list[Launch]:
    """`table` gets a row for each of the `keep` greatest entries, greatest first, and then its counts.

    `sorting` builds a `Sorting`, whose functions get up to three buffers of `data`. `listed` starts with
    the count of entries, of which those that `entries` has no room for are passed over. A small `largest`
    saves time, if no key's first word is above it and each second word is `LAST` less that much at most.
    """
    words = sorting.build().entry_words
    capacity = entries.nbytes // (4 * words)
    shares = max(1, math.isqrt(_SLACK * capacity // keep))
    shortlists = Buffer(f"{table.name}/shortlists", 4 * words * shares * _SLACK * keep, "scratch")
    kept = Buffer(f"{table.name}/kept", 4 * words * keep, "scratch")
    counters = Buffer(f"{table.name}/selected", 4 * (2 + THREADS), "counters")
    given = (*data, listed, listed, listed)[:3]
    top = min(largest.bit_length() - 1, 24) // 8 * 8  # the highest byte in which keys can differ
    args = entries, listed, shortlists, counters, kept, table, *given, capacity, keep, shares, top
    launches = [Launch(kernel_spec(_select, sorting), (shares, 1), THREADS, args)]
    if keep > THREADS:  # too many rows for one block to sort
        grid = ceil_div(keep * _RANKERS, THREADS), 1
        launches.append(Launch(kernel_spec(_write_rows, sorting), grid, THREADS, (kept, table, *given, keep)))
    return launches


@cache
def _copier(words: int) -> Callable[[Words, Words], None]:
    pairs = words // 2

    @device
    def copy(out: Words, entry: Words) -> None:
        for i in unrolled(pairs):
            store2(out, 2 * i, load2(entry, 2 * i))

    return copy


@device
def _greater(a: tuple[int, int], b: tuple[int, int]) -> bool:
    return (a[0] > b[0]) | (a[0] == b[0]) & (a[1] > b[1])


@device
def _find_digit(entries: Words, words: int, count: int, cut: Words, half: int, shift: int) -> None:
    """Adds a byte to the key in `cut`, which is the `cut[2]`-th greatest of those that start as it does.

    `cut[2]` becomes 0 once all of those are wanted, and so no more bytes are needed.
    """
    counts, digit = shared_words(_DIGITS), _DIGITS - 1 - thread_index()
    counts[digit] = 0
    barrier()
    first, second, wanted = cut[0], cut[1], cut[2]
    i = thread_index()
    while i < count:
        key = load2(entries, words * i)
        value, prefix = (key[1], second) if half else (key[0], first)
        if (value ^ prefix) >> shift < _DIGITS and (key[0] == first if half else key[0] > 0):
            atomic_add(counts, value >> shift & _DIGITS - 1, 1)
        i += THREADS
    barrier()
    here = counts[digit]
    greater, _ = sum_before(here)
    if (greater < wanted) & (wanted <= greater + here):
        cut[half] = (second if half else first) | digit << shift
        cut[2] = wanted - greater if wanted < greater + here else 0
    barrier()


def _keeper(words: int) -> Callable[..., None]:
    copy = _copier(words)

    @device
    def keep_greatest(entries: Words, count: int, out: Words, keep: int, floor: int, top: int) -> None:
        """Copies the `keep` greatest, in any order. With a `keep` of 0, all whose keys start from `floor`."""
        cut, copied = shared_words(3), shared_words(1)
        if thread_index() == 0:
            cut[0], cut[1], cut[2], copied[0] = 0 if keep else floor, LAST & -_DIGITS << top, keep, 0
        barrier()
        half, shift = 0, top
        while cut[2]:
            _find_digit(entries, words, count, cut, half, shift)
            half, shift = (half, shift - 8) if shift else (1, top)
        i = thread_index()
        while i < count:
            key = load2(entries, words * i)
            if (key[0] > 0) & (not _greater((cut[0], cut[1]), key)):
                copy(out + words * atomic_add(copied, 0, 1), entries + words * i)
            i += THREADS
        barrier()

    return keep_greatest


@device
def _count_greater(entries: Words, words: int, count: int, entry: int, first: int, step: int) -> int:
    """How many of every `step`-th entry from `first` on are greater than `entry`."""
    key, greater = load2(entries, words * entry), 0
    while first < count:
        greater += 1 if _greater(load2(entries, words * first), key) else 0
        first += step
    return greater


@device
def _level(first: int) -> int:
    """Of a key's first word: its length and its four highest bits, as one number below `THREADS`."""
    shift = most(highest_bit(first) - 3, 0)
    return 8 * shift + (first >> shift)


@device
def _cut_levels(seen: int, own: int, keep: int) -> Quad:
    """A thread has a level, from the highest down, with `seen` entries of which `own` are its block's.

    Gives the entries above its level, those at all levels, the lowest first word that may be among the
    `keep` greatest, and how many of the block's own entries start from that.
    """
    floor, level = shared_words(1), THREADS - 1 - thread_index()
    greater, total = sum_before(seen)
    if (greater < keep) & ((greater + seen >= keep) | (level == 0)):
        shift = most(level // 8 - 1, 0)
        floor[0] = level - 8 * shift << shift
    needed = own if greater < keep else 0
    _, needed = sum_before(needed)
    return greater, total, floor[0], needed


def _shortlister(words: int) -> Callable[..., None]:
    keep_greatest = _keeper(words)

    @device
    def shortlist(
        mine: Words, count: int, counts: Words, shortlists: Words, counters: Words, keep: int, top: int
    ) -> None:
        """`counts` are of the block's entries at each level."""
        place, level = shared_words(1), THREADS - 1 - thread_index()
        barrier()
        own = counts[level]
        _, _, floor, needed = _cut_levels(atomic_add(counters, 2 + level, own) + own, own, keep)
        selected = keep if needed > _SLACK * keep else 0
        if thread_index() == 0:
            place[0] = atomic_add(counters, 1, keep if selected else needed)
        barrier()
        keep_greatest(mine, count, shortlists + words * place[0], selected, floor, top)

    return shortlist


def _level_sorter(sorting: Sorting) -> Callable[..., None]:
    words, row_words, write = sorting.entry_words, sorting.row_words, sorting.write
    batch_words = _BATCH * words

    @device
    def sort_by_levels(
        shortlists: Words,
        count: int,
        greater: int,
        floor: int,
        few: Words,
        table: Words,
        keep: int,
        data: Data,
    ) -> None:
        """Groups the entries from `floor` up by level in `few`, and compares each with its own group."""
        starts, ends, order = shared_words(THREADS), shared_words(THREADS), shared_words(THREADS)
        batch = registers(batch_words)
        level, i = THREADS - 1 - thread_index(), thread_index()
        starts[level], ends[level] = greater, greater
        barrier()
        while i < count:
            for at in unrolled(batch_words):
                batch[at] = load_volatile(
                    shortlists, words * least(i + at // words * THREADS, count - 1) + at % words
                )
            for n in unrolled(_BATCH):
                entry = batch + n * words
                if (i + n * THREADS < count) & (entry[0] >= floor):
                    to = few + words * atomic_add(ends, _level(entry[0]), 1)
                    for word in unrolled(words):
                        to[word] = entry[word]
            i += _BATCH * THREADS
        barrier()
        i = thread_index()
        while i < ends[_level(floor)]:
            level = _level(few[words * i])
            row = starts[level] + _count_greater(few, words, ends[level], i, starts[level], 1)
            if row < keep:
                order[row] = i
            i += THREADS
        barrier()
        if thread_index() < least(ends[_level(floor)], keep):  # all at once, since each waits for memory
            write(table + thread_index() * row_words, few + words * order[thread_index()], data)

    return sort_by_levels


@cache
def _select(spec: KernelSpec) -> Function:
    """Writes the table's rows if it has a thread for each, and otherwise leaves their entries in `kept`.

    `counters` are of blocks that are done, of the entries in `shortlists`, and of the entries at each level.
    """
    sorting: Sorting = spec.build()
    words, row_words, make, write = sorting.entry_words, sorting.row_words, sorting.make, sorting.write
    keep_greatest, shortlist, sort_by_levels = _keeper(words), _shortlister(words), _level_sorter(sorting)
    few_words = words * _SLACK * THREADS

    @kernel(THREADS)
    def select(
        entries: Words,
        listed: Words,
        shortlists: Words,
        counters: Words,
        kept: Words,
        table: Words,
        a: Words,
        b: Words,
        c: Words,
        capacity: int,
        keep: int,
        shares: int,
        top: int,
    ) -> None:
        total = least(listed[0], capacity)
        shortest = most(keep, THREADS)
        share = most((total + shares - 1) // shares, shortest) if total > 4 * shortest else 4 * shortest
        blocks, first = most((total + share - 1) // share, 1), block_x() * share
        if block_x() >= blocks:
            return
        mine, count, i, made = entries + words * first, least(share, total - first), thread_index(), 0
        counts, few = shared_words(THREADS), shared_words(few_words)
        counts[i] = 0
        barrier()
        while i < count:
            make(mine + words * i, first + i, listed, (a, b, c))
            key = mine[words * i]
            if (key > 0) & (blocks > 1):
                atomic_add(counts, _level(key), 1)
            i, made = i + THREADS, made + (1 if key > 0 else 0)
        if blocks == 1:
            _, found = sum_before(made)
        else:
            shortlist(mine, count, counts, shortlists, counters, keep, top)
            if not is_last_block(counters, blocks):
                return
            level = THREADS - 1 - thread_index()
            count, seen = load_volatile(counters, 1), load_volatile(counters, 2 + level)
            greater, found, floor, needed = _cut_levels(seen, seen, keep)
            counters[2 + level] = 0
            if thread_index() == 0:
                counters[1] = 0
            if (keep <= THREADS) & (needed <= _SLACK * THREADS):
                if thread_index() == 0:
                    write_counts(table + keep * row_words, found, least(found, keep))
                sort_by_levels(shortlists, count, greater, floor, few, table, keep, (a, b, c))
                return
            mine, i = entries, thread_index()
            while i < count:
                for word in unrolled(words):
                    mine[words * i + word] = load_volatile(shortlists, words * i + word)
                i += THREADS
        best, held, selected = (
            few if keep <= THREADS else kept,
            least(found, keep),
            keep if found > keep else 0,
        )
        keep_greatest(mine, count, best, selected, 0, top)
        if thread_index() == 0:
            write_counts(table + keep * row_words, found, held)
        if (keep <= THREADS) & (thread_index() < held):
            row = _count_greater(few, words, held, thread_index(), 0, 1)
            write(table + row * row_words, few + words * thread_index(), (a, b, c))

    return select


@cache
def _write_rows(spec: KernelSpec) -> Function:
    sorting: Sorting = spec.build()
    words, row_words, write = sorting.entry_words, sorting.row_words, sorting.write

    @kernel(THREADS)
    def write_rows(kept: Words, table: Words, a: Words, b: Words, c: Words, keep: int) -> None:
        held, thread = table[keep * row_words + 1], block_x() * THREADS + thread_index()
        if thread - lane_index() >= held * _RANKERS:
            return
        entry, part = thread // _RANKERS, thread % _RANKERS
        row = _count_greater(kept, words, held, least(entry, held - 1), part, _RANKERS)
        for step in unrolled(_RANKER_STEPS):
            row += shuffle_xor(row, 1 << step)
        if (part == 0) & (entry < held):
            write(table + row * row_words, kept + words * entry, (a, b, c))

    return write_rows
