"""A detector's outputs as a table of boxes, best first.

1. decode    A thread scores each candidate. One that passes gets a record, and an entry in a list.
2. suppress  For a detector that needs it, the list is sorted by class, and thinned as `suppression` says.
3. sort      The entries that are left are sorted by score, and then by their order in the model's output.
             The best become rows, in the picture's pixels.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from cuda_kernels.dialect.floats import (
    as_float,
    as_floats,
    as_word,
    fmax,
    fmin,
    truncate_to_word,
)
from cuda_kernels.dialect.language import (
    Function,
    Words,
    block_x,
    device,
    kernel,
    load2,
    load4,
    store2,
    store4,
    thread_index,
)
from cuda_kernels.launch import Buffer, Launch, Surface, Values, ceil_div, kernel_spec
from cuda_kernels.ops.network.numbers import READERS, exp
from cuda_kernels.ops.network.suppression import (
    RECORD_WORDS,
    Box,
    class_entry,
    suppression_launches,
)
from cuda_kernels.skeletons.ranking import LAST, Data, Sorting, as_they_are, sort_launches
from cuda_kernels.skeletons.tables import append_to

_THREADS = 128
_ROW_WORDS = 8
_LARGEST = float(np.finfo(np.float32).max)


class Columns(NamedTuple):
    """Where each candidate has some of its numbers, counted in values."""

    output: int  # which of the network's outputs
    start: int
    candidate_step: int
    step: int = 1


class Head(NamedTuple):
    """How a detector lays out its candidates.

    | scoring    | a candidate has                                  | and its score is                      |
    | best       | a share for each class                           | the largest                           |
    | objectness | a share for being an object, then those          | the first times the largest           |
    | softmax    | a logit for each class, and a last for no object | the largest share of a class          |
    | sigmoid    | a logit for each class                           | one for each, as a candidate apiece   |
    | given      | a score, and its class in `ids`                  | that                                  |

    A box is a `centre` and a size in pixels, or the same in `shares` of the input's sides, or as an offset
    and a logarithm in the `cells` of a grid; or it is two `corners` in pixels.
    """

    rows: int  # the boxes that it gives
    classes: int  # 0 if the shapes do not tell
    boxes: Columns
    scores: Columns
    scoring: Literal["best", "objectness", "softmax", "sigmoid", "given"] = "best"
    box_form: Literal["centre", "shares", "cells", "corners"] = "centre"
    suppresses: bool = True
    ids: Columns | None = None
    levels: int = 0  # of `grid_cells`

    @property
    def score_columns(self) -> int:
        return 1 if self.scoring == "given" else self.classes + (self.scoring in ("objectness", "softmax"))

    @property
    def candidates(self) -> int:
        return self.rows * (self.classes if self.scoring == "sigmoid" else 1)


class Selection(NamedTuple):
    """Which boxes are kept, and where the picture lies in the network's input."""

    score: float
    iou: float
    wanted: np.ndarray  # a bool for each class
    size: tuple[int, int]  # of the network's input
    offset: tuple[int, int]
    scale: tuple[float, float]
    picture: tuple[int, int]


def grid_cells(size: tuple[int, int], levels: int) -> np.ndarray:
    """Column, row and side of each cell of a YOLO's grids, whose cells are of 8, 16, 32 and 64 pixels."""
    grids = []
    for side in (8 << level for level in range(levels)):
        rows, columns = np.indices((ceil_div(size[1], side), ceil_div(size[0], side))).reshape(2, -1)
        grids.append(np.column_stack([columns, rows, np.full_like(rows, side)]))
    return np.concatenate(grids).astype(np.float32)


def box_launches(
    head: Head, dtypes: tuple[str, ...], selection: Selection, capacity: int, *surfaces: Surface
) -> list[Launch]:
    """`surfaces` are the network's outputs, whose types are `dtypes`, and then the table."""
    *outputs, table = (surface.buffer for surface in surfaces)
    candidates = head.candidates
    records = Buffer(f"{table.name}/records", 4 * RECORD_WORDS * candidates)
    entries = Buffer(f"{table.name}/passed", 8 * candidates)
    count = Buffer(f"{table.name}/passed count", 16, "cleared")

    threshold = Values.of(np.array([selection.score, *selection.size], np.float32))
    wanted = Values.of(
        np.packbits(np.pad(selection.wanted, (0, -len(selection.wanted) % 32)), bitorder="little")
    )
    cells = Values.of(grid_cells(selection.size, head.levels)) if head.box_form == "cells" else Values.of()
    boxes, scores, ids = (outputs[each.output] for each in (head.boxes, head.scores, head.ids or head.scores))
    args = (boxes, scores, ids, records, entries, count, threshold, cells, wanted, len(selection.wanted))
    launches = [
        Launch(kernel_spec(_decode, head, dtypes), (ceil_div(candidates, _THREADS), 1), _THREADS, args)
    ]
    if head.suppresses:
        thinning, entries, count = suppression_launches(
            records, entries, count, candidates, head.classes, selection.iou
        )
        launches += thinning
    place = Values.of(np.array([selection.offset, selection.scale, selection.picture], np.float32).T)
    return launches + sort_launches(kernel_spec(_rows), entries, count, table, capacity, (records, place))


def _scorer(head: Head, dtypes: tuple[str, ...]) -> Callable[[Words, Words, int, float], tuple[float, int]]:
    """A device function `(scores, ids, candidate, threshold)` that gives a score and a class."""
    read, classes, (_, start, candidate_step, step) = (
        READERS[dtypes[head.scores.output]],
        head.classes,
        head.scores,
    )
    id_output, id_start, id_step, _ = head.ids or head.scores
    read_id = READERS[dtypes[id_output]]

    @device
    def largest(scores: Words, first: int) -> tuple[float, int]:
        score, chosen, each = -_LARGEST, 0, 0
        while each < classes:
            value = read(scores, first + each * step)
            if value > score:
                score, chosen = value, each
            each += 1
        return score, chosen

    @device
    def best(scores: Words, ids: Words, candidate: int, threshold: float) -> tuple[float, int]:
        return largest(scores, start + candidate * candidate_step)

    @device
    def objectness(scores: Words, ids: Words, candidate: int, threshold: float) -> tuple[float, int]:
        first = start + candidate * candidate_step
        score, chosen = read(scores, first), 0
        if score > threshold:  # few are, so most of the output is never read
            share, chosen = largest(scores, first + step)
            score *= share
        return score, chosen

    @device
    def softmax(scores: Words, ids: Words, candidate: int, threshold: float) -> tuple[float, int]:
        first = start + candidate * candidate_step
        logit, chosen = largest(scores, first)
        total, each = 0.0, 0
        while each <= classes:
            total += exp(read(scores, first + each * step) - logit)
            each += 1
        return 1.0 / total, chosen

    @device
    def sigmoid(scores: Words, ids: Words, candidate: int, threshold: float) -> tuple[float, int]:
        return 1.0 / (1.0 + exp(-read(scores, candidate))), candidate % classes

    @device
    def given(scores: Words, ids: Words, candidate: int, threshold: float) -> tuple[float, int]:
        chosen = truncate_to_word(read_id(ids, id_start + candidate * id_step))
        return read(scores, start + candidate * candidate_step), chosen

    forms = {"best": best, "objectness": objectness, "softmax": softmax, "sigmoid": sigmoid, "given": given}
    return forms[head.scoring]


def _locator(head: Head, dtypes: tuple[str, ...]) -> Callable[[Words, Words, Words, int], Box]:
    """A device function `(boxes, settings, cells, candidate)` that gives corners in the network's pixels."""
    read, (_, start, candidate_step, step) = READERS[dtypes[head.boxes.output]], head.boxes
    sharing = head.candidates // head.rows  # the candidates that have one box
    corners, shares, in_cells = (head.box_form == form for form in ("corners", "shares", "cells"))

    @device
    def locate(boxes: Words, settings: Words, cells: Words, candidate: int) -> Box:
        first = start + candidate // sharing * candidate_step
        x, y = read(boxes, first), read(boxes, first + step)
        width, height = read(boxes, first + 2 * step), read(boxes, first + 3 * step)
        if corners:
            return x, y, width, height
        if shares:
            across, down = as_float(settings[1]), as_float(settings[2])
            x, y, width, height = x * across, y * down, width * across, height * down
        if in_cells:
            cell = as_floats(cells + 3 * candidate)
            side = cell[2]
            x, y, width, height = (
                (x + cell[0]) * side,
                (y + cell[1]) * side,
                exp(width) * side,
                exp(height) * side,
            )
        return x - width * 0.5, y - height * 0.5, x + width * 0.5, y + height * 0.5

    return locate


@device
def _within(low: float, value: float) -> bool:
    """Whether it is above `low` and finite."""
    return (value > low) & (value <= _LARGEST)


@cache
def _decode(head: Head, dtypes: tuple[str, ...]) -> Function:
    score_of, locate, candidates, by_class = (
        _scorer(head, dtypes),
        _locator(head, dtypes),
        head.candidates,
        head.suppresses,
    )

    @kernel(_THREADS)
    def decode(
        boxes: Words,
        scores: Words,
        ids: Words,
        records: Words,
        entries: Words,
        count: Words,
        settings: Words,
        cells: Words,
        wanted: Words,
        classes: int,
    ) -> None:
        candidate, threshold = block_x() * _THREADS + thread_index(), as_float(settings[0])
        passes, score, chosen = False, 0.0, 0
        if candidate < candidates:
            score, chosen = score_of(scores, ids, candidate, threshold)
            if (
                _within(threshold, score)
                and 0 <= chosen < classes
                and wanted[chosen >> 5] >> (chosen & 31) & 1
            ):
                left, top, right, bottom = locate(boxes, settings, cells, candidate)
                passes = _within(0.0, right - left) & _within(0.0, bottom - top)
                at = RECORD_WORDS * candidate
                store4(records, at, (as_word(left), as_word(top), as_word(right), as_word(bottom)))
                store2(records, at + 4, (as_word(score), chosen))
        index = append_to(count, passes)
        if passes:
            if by_class:
                store2(entries, 2 * index, class_entry(chosen, as_word(score), candidate))
            else:
                store2(entries, 2 * index, (as_word(score), LAST - candidate))

    return decode


@device
def _in_picture(position: int, place: Words) -> float:
    """`place` has one axis's offset, scale and length."""
    axis = as_floats(place)
    return fmin(fmax((as_float(position) - axis[0]) / axis[1], 0.0), axis[2])


@cache
def _rows() -> Sorting:
    @device
    def write(row: Words, entry: Words, data: Data) -> None:
        record, place = data[0] + RECORD_WORDS * (LAST - entry[1]), data[1]
        box, (score, chosen) = load4(record, 0), load2(record, 4)
        left, right = _in_picture(box[0], place), _in_picture(box[2], place)
        top, bottom = _in_picture(box[1], place + 3), _in_picture(box[3], place + 3)
        store4(row, 0, (as_word(left), as_word(top), as_word(right - left), as_word(bottom - top)))
        store4(row, 4, (as_word((left + right) * 0.5), as_word((top + bottom) * 0.5), score, chosen))

    return replace(as_they_are(2), row_words=_ROW_WORDS, write=write)
