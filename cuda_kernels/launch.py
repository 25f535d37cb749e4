"""Kernel launches as data: they can be compared, cached and sent to another process."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

# Rows are padded to this many pixels, so every row starts on a 16-byte vector and a word of bits.
ROW_PIXELS = 32


@dataclass(frozen=True)
class Recipe:
    """A module-level factory and the compile-time arguments that pick one of its functions."""

    factory: Callable[..., Any]
    args: tuple[Hashable, ...] = ()

    def build(self) -> Any:
        return self.factory(*self.args)

    def __repr__(self) -> str:
        return f"{self.factory.__module__}.{self.factory.__qualname__}{self.args!r}"


def recipe(factory: Callable[..., Any], *args: Hashable) -> Recipe:
    return Recipe(factory, args)


@dataclass(frozen=True)
class Buffer:
    """Device memory, zeroed when allocated. A `state` buffer carries over from frame to frame.

    An `image` is written whole before it is read, so it may have the memory of one that is done with.
    """

    name: str
    nbytes: int
    state: bool = False
    image: bool = False


@dataclass(frozen=True)
class Values:
    """Read-only device data. Its bytes may change between frames with no compile."""

    nbytes: int
    data: bytes = field(compare=False, repr=False)

    @classmethod
    def of(cls, *arrays: np.ndarray) -> Values:
        data = b"".join(array.tobytes() for array in arrays) or bytes(4)
        return cls(len(data), data)


@dataclass(frozen=True)
class Surface:
    """An image in device memory. `pitch` is the bytes from one row to the next."""

    buffer: Buffer
    width: int
    height: int
    channels: int
    floats: bool
    pitch: int
    packed: bool = False  # one bit a pixel, lowest bit first

    @property
    def rows(self) -> int:
        """The rows in memory: NV12 has its chroma's too."""
        return self.buffer.nbytes // self.pitch

    @property
    def elements(self) -> int:
        """The values in a row."""
        return self.width * self.channels

    @property
    def small(self) -> bool:
        """Whether it has too few values to fill a GPU, so that more threads beat less work."""
        return self.elements * self.height < 1 << 22

    @property
    def padded_width(self) -> int:
        """The pixels from one row to the next. Those past `width` hold anything."""
        return round_up(self.width, ROW_PIXELS)


@dataclass(frozen=True)
class Launch:
    kernel: Recipe
    grid: tuple[int, int]
    threads: int
    args: tuple[Buffer | Values | int, ...]
    block_rows: int = 1  # a user's kernel has its threads in rows

    @property
    def block(self) -> tuple[int, int]:
        return self.threads // self.block_rows, self.block_rows


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, b: int) -> int:
    return ceil_div(a, b) * b
