"""The shared-memory ring: its layout, its locks, and reading from it.

A slot is guarded by a lock on one byte of the ring's file. The kernel drops a dead process's locks, so
no slot is ever lost, and taking one orders memory on Arm, where plain loads and stores would not.
"""

from __future__ import annotations

import fcntl
import mmap
import os
import struct
import weakref
from collections.abc import Callable
from typing import TypeVar

from vidmill.wire import MAX_HEADER_BYTES, WireError

MAGIC = b"vidmill1"
PREAMBLE = struct.Struct("<8sQQ")  # magic, slots, bytes from one slot to the next
LENGTHS = struct.Struct("<QQ")  # at a slot's start: bytes of header, which follows, and of pixels
STAMPS_AT = 64  # a uint64 for each slot: its frame's seq + 1, or 0 while it has none
SLOTS_AT = 4096
PIXELS_AT = MAX_HEADER_BYTES  # within a slot
MAX_SLOTS = 64

# The bytes on a ring's socket. A daemon greets with CAN_ROUSE, and a client that answers ROUSE then gets that
# byte shortly before a frame, so that its core is awake by the time that PUBLISHED comes.
ROUSE, PUBLISHED, CAN_ROUSE = b"\0", b"\1", b"\2"

# Byte n guards slot n. To hold a slot a reader also locks one of these, so the daemon never runs out.
PERMITS = range(MAX_SLOTS, MAX_SLOTS + 3)

_F_OFD_GETLK, _F_OFD_SETLK, _MAP_POPULATE = 36, 37, 0x8000  # Linux's; Python 3.8 does not name them
_FLOCK = struct.Struct("hhqqi4x")
T = TypeVar("T")


class Ring:
    """One process's map of a ring. It takes over `fd`, and lasts as long as any view of its memory.

    Locks belong to an opening of the file, which a forked child's copy of the map keeps alive. So a
    client passes as `map_fd` a second opening, which takes no locks and stays the caller's.
    """

    def __init__(self, fd: int, writable: bool = False, map_fd: int | None = None) -> None:
        self.fd = fd
        self._close = weakref.finalize(self, os.close, fd)
        _rings.add(self)
        protection = mmap.PROT_READ | (mmap.PROT_WRITE if writable else 0)
        flags = mmap.MAP_SHARED | (_MAP_POPULATE if writable else 0)
        size = os.fstat(fd).st_size
        magic, self.slots, self.stride = PREAMBLE.unpack(os.pread(fd, PREAMBLE.size, 0).ljust(PREAMBLE.size))
        fits = 0 < self.slots <= MAX_SLOTS and self.stride >= PIXELS_AT
        if magic != MAGIC or not fits or size != SLOTS_AT + self.slots * self.stride:
            raise WireError("the shared memory is not a ring that this client reads")
        self.memory = memoryview(mmap.mmap(fd if map_fd is None else map_fd, size, flags, protection))
        self.stamps = self.memory[STAMPS_AT : STAMPS_AT + 8 * self.slots].cast("Q")
        self._permits = list(PERMITS)  # those this map does not hold: its own locks never refuse it

    def newest(self) -> tuple[int, int]:
        """The latest frame's slot and stamp. The stamp is 0 if there is no frame."""
        stamps = self.stamps.tolist()
        stamp = max(stamps)
        return stamps.index(stamp), stamp

    def parts(self, slot: int) -> tuple[memoryview, memoryview]:
        """Views of a slot's header and pixels."""
        start = SLOTS_AT + slot * self.stride
        header_bytes, pixel_bytes = LENGTHS.unpack_from(self.memory, start)
        memory = self.memory[start : start + self.stride]
        return memory[LENGTHS.size : PIXELS_AT][:header_bytes], memory[PIXELS_AT : PIXELS_AT + pixel_bytes]

    def copy(self, slot: int, stamp: int, copier: Callable[[memoryview], T]) -> tuple[bytes, T] | None:
        """A frame's header and pixels, taken without holding the slot. None if it was overwritten."""
        if self._written(slot) or self.stamps[slot] != stamp:
            return None
        header, pixels = self.parts(slot)
        copies = bytes(header), copier(pixels)
        return None if self._written(slot) or self.stamps[slot] != stamp else copies

    def hold(self, slot: int, stamp: int) -> int | None:
        """Keep a frame as it is until `release`. None if it is gone, or readers hold too many."""
        for permit in self._permits:
            if self.lock(permit, fcntl.F_WRLCK):
                self._permits.remove(permit)
                if self.lock(slot, fcntl.F_RDLCK) and self.stamps[slot] == stamp:
                    return permit
                self.release(slot, permit)
                break
        return None

    def release(self, slot: int, permit: int) -> None:
        if not self._close.alive:
            return  # this is a forked child, and the loan is its parent's
        self.lock(slot, fcntl.F_UNLCK)
        self.lock(permit, fcntl.F_UNLCK)
        self._permits.append(permit)

    def lock(self, byte: int, kind: int) -> bool:
        """Take or drop a lock, without waiting."""
        try:
            fcntl.fcntl(self.fd, _F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
        except (BlockingIOError, PermissionError):
            return False
        return True

    def _written(self, slot: int) -> bool:
        blocker = fcntl.fcntl(self.fd, _F_OFD_GETLK, _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, slot, 1, 0))
        return _FLOCK.unpack(blocker)[0] != fcntl.F_UNLCK


def _leave_locks_to_parent() -> None:
    for ring in _rings:
        ring._close()


_rings: weakref.WeakSet[Ring] = weakref.WeakSet()
os.register_at_fork(after_in_child=_leave_locks_to_parent)
