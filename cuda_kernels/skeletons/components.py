"""Connected components of a mask of bits, by union-find.

Each run of ones in a word of the mask is a node. A first kernel, which is the caller's, joins the runs of a
tile in shared memory, as `connect` does with a thread for each word. `join_tiles` then joins them across the
seams between tiles, in device memory.

Nodes are numbered in raster order and a parent always has the lower number, so a component's root is its
first run, whatever order the threads ran in.
"""

from __future__ import annotations

from functools import cache

from cuda_kernels.dialect.instructions import funnel, highest_bit, most
from cuda_kernels.dialect.language import (
    Function,
    Quad,
    Words,
    atomic_min,
    block_x,
    block_y,
    compare_and_swap,
    device,
    kernel,
    thread_index,
)

TILE_WORDS, TILE_ROWS = 4, 32
THREADS = TILE_WORDS * TILE_ROWS
NODES = 16  # the most runs in a word. One that starts at bit b is the word's node b // 2
TILE_NODES = NODES + 1  # an odd stride keeps threads in separate banks of shared memory
SEAM_PIXELS = 32 * TILE_WORDS + TILE_ROWS
NO_NODE = -2
Forest = tuple[Words, int]  # each node's parent, and whether they are in shared memory


@device
def position() -> tuple[int, int]:
    """This thread's word of the row, and its row. Each `THREADS` threads of a block cover its tile."""
    across, down = thread_index() % TILE_WORDS, thread_index() // TILE_WORDS % TILE_ROWS
    return block_x() * TILE_WORDS + across, block_y() * TILE_ROWS + down


@device
def below(bits: int, bit: int) -> int:
    return bits & ~(-1 << bit)


@device
def word_at(mask: Words, column: int, row: int, width: int, height: int) -> int:
    """Zero outside the frame, padding included. It has no branch, so that several loads overlap."""
    inside = (column >= 0) & (row >= 0) & (32 * column < width) & (row < height)
    valid = funnel(-1, 0, most(32 * column + 32 - width, 0) if inside else 32)
    return mask[row * (width + 31 >> 5) + column if inside else 0] & valid


@device
def run_start(bits: int, bit: int) -> int:
    return highest_bit(below(~bits, bit)) + 1


@device
def _parent(forest: Forest, node: int) -> int:
    """No parent is above its node, so the atomic only reads. In device memory a stale one does as well."""
    parents, in_shared_memory = forest
    return atomic_min(parents, node, node) if in_shared_memory else parents[node]


@device
def find(forest: Forest, node: int) -> int:
    """The root, shortening the path on the way. Any ancestor is a valid parent, whoever wrote it last."""
    parent = _parent(forest, node)
    while parent != node:
        grandparent = _parent(forest, parent)
        if grandparent != parent:
            atomic_min(forest[0], node, grandparent)
        node, parent = parent, grandparent
    return node


@device
def unite(forest: Forest, a: int, b: int) -> None:
    """Both nodes climb at once, so that their waits for memory overlap, until they meet or one is linked."""
    a, b = _parent(forest, a), _parent(forest, b)
    while a != b:
        if a < b:
            a, b = b, a
        parent = compare_and_swap(forest[0], a, a, b)
        if parent == a:
            return
        grandparent, b = _parent(forest, parent), _parent(forest, b)
        if grandparent != parent:
            atomic_min(forest[0], a, grandparent)
        a = grandparent


@device
def _join(forest: Forest, node: int, bits: int, other_node: int, other: int, contacts: int, dx: int) -> None:
    """Unite the run at each bit of `contacts` with the run of `other` that lies `dx` pixels along."""
    while contacts:
        bit = highest_bit(contacts)
        contacts = below(contacts, bit)
        run, other_run = run_start(bits, bit) >> 1, run_start(other, bit + dx & 31) >> 1
        unite(forest, node + run, other_node + other_run)


@device
def _neighbour(mask: Words, dx: int, dy: int, width: int, height: int) -> int:
    column, row = position()
    across, down = column % TILE_WORDS + dx, row % TILE_ROWS + dy
    inside = across >= 0 and across < TILE_WORDS and down >= 0
    return word_at(mask, column + dx, row + dy, width, height) if inside else 0


@device
def neighbours(mask: Words, width: int, height: int) -> Quad:
    """The word left of this thread's and the three above, or zero for those outside its tile."""
    return (
        _neighbour(mask, -1, 0, width, height),
        _neighbour(mask, -1, -1, width, height),
        _neighbour(mask, 0, -1, width, height),
        _neighbour(mask, 1, -1, width, height),
    )


@device
def connect(tile: Words, node: int, bits: int, near: Quad, diagonal: int, share: int) -> None:
    """Join a word's runs to their neighbours' in the tile's forest, which is in shared memory.

    Only the pixels at the bits of `share` are looked at, so that several threads can split a word.
    """
    left, up_left, up, up_right = near
    forest, across = (tile, 1), TILE_NODES
    above, overlap = node - TILE_WORDS * TILE_NODES, bits & up
    _join(forest, node, bits, above, up, overlap & ~funnel(0, overlap, 31) & share, 0)
    # Where the row above also crosses from one word to the next, it makes this link.
    _join(forest, node, bits, node - across, left, bits & left >> 31 & ~(up & up_left >> 31) & 1 & share, -1)
    if diagonal:
        # A corner matters only where neither pixel beside it makes the same link.
        to_left = share & bits & ~up & funnel(up_left, up, 31) & ~funnel(left, bits, 31)
        to_right = share & bits & ~up & funnel(up, up_right, 1) & ~funnel(bits, 0, 1)
        _join(forest, node, bits, above, up, to_left & ~1, -1)
        _join(forest, node, bits, above, up, below(to_right, 31), 1)
        _join(forest, node, bits, above - across, up_left, to_left & 1, -1)
        _join(forest, node, bits, above + across, up_right, to_right & -1 << 31, 1)


@device
def in_frame(tile_node: int, pitch: int) -> int:
    """A tile's node, as the frame numbers it."""
    thread = tile_node // TILE_NODES
    row, column = block_y() * TILE_ROWS + thread // TILE_WORDS, block_x() * TILE_WORDS + thread % TILE_WORDS
    return (row * pitch + column) * NODES + tile_node % TILE_NODES


@device
def _node_at(mask: Words, x: int, y: int, width: int, height: int) -> int:
    """The node of a pixel's run, or `NO_NODE`."""
    bits = word_at(mask, x >> 5, y, width, height)
    node = (y * (width + 31 >> 5) + (x >> 5)) * NODES + (run_start(bits, x & 31) >> 1)
    return node if bits >> (x & 31) & 1 else NO_NODE


@cache
def join_tiles(diagonal: bool, first_node: int = 0) -> Function:
    """A thread has a pixel on a tile's top or left side, and joins it to those that face it.

    Node 0 is at `first_node` in `parents`.
    """

    @kernel(SEAM_PIXELS)
    def join(mask: Words, parents: Words, width: int, height: int) -> None:
        dy = 1 if thread_index() >= 32 * TILE_WORDS else 0  # the seam runs along (dx, dy)
        dx, along = 1 - dy, thread_index() % (32 * TILE_WORDS)
        x, y = block_x() * 32 * TILE_WORDS + dx * along, block_y() * TILE_ROWS + dy * along
        own = _node_at(mask, x, y, width, height)
        follows = (along > 0) & (_node_at(mask, x - dx, y - dy, width, height) != NO_NODE)
        first = _node_at(mask, x - 1, y - 1, width, height)
        facing = _node_at(mask, x - dy, y - dx, width, height)
        last = _node_at(mask, x - dy + dx, y - dx + dy, width, height) if diagonal else NO_NODE
        if follows & (first != NO_NODE):  # the pixel before this one faces `first`, which touches `facing`
            first, last = NO_NODE, last if facing == NO_NODE else NO_NODE
        elif (facing != NO_NODE) | (not diagonal):  # it touches the other two
            first, last = facing, NO_NODE
        if first == NO_NODE:  # so that most warps wait for memory in only one of the two calls
            first, last = last, NO_NODE
        if (own != NO_NODE) & (first != NO_NODE):
            unite((parents + first_node, 0), own, first)
        if (own != NO_NODE) & (last != NO_NODE):
            unite((parents + first_node, 0), own, last)

    return join
