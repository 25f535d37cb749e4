"""Where a position outside the frame reads from."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from cuda_kernels.dialect.instructions import least, most
from cuda_kernels.dialect.language import device

Locate = Callable[[int, int], int]
_NUMPY_MODES = {"replicate": "edge", "reflect": "symmetric", "reflect101": "reflect"}


def origins(length: int, before: int, padded: int, border: str) -> np.ndarray:
    """`locator` as a table made on the host, for `padded` positions that start `before` the first."""
    inside, widths = np.arange(length, dtype=np.int32), (before, padded - before - length)
    if border == "constant":
        return np.pad(inside, widths, constant_values=-1)
    return np.pad(inside, widths, _NUMPY_MODES[border])  # type: ignore[call-overload]


@cache
def locator(border: str) -> Locate:
    """A device function from a position and a length to a position inside, or -1 for the constant."""
    skip = int(border == "reflect101")

    @device
    def constant(at: int, length: int) -> int:
        return at if (at >= 0) & (at < length) else -1

    @device
    def replicate(at: int, length: int) -> int:
        return most(0, least(at, length - 1))

    @device
    def reflect(at: int, length: int) -> int:
        while (at < 0) | (at >= length):  # more than once only where the kernel is larger than the frame
            at = 0 if length == 1 else skip - 1 - at if at < 0 else 2 * length - 1 - skip - at
        return at

    return {"constant": constant, "replicate": replicate}.get(border, reflect)


@cache
def near_locator(border: str) -> Locate:
    """As `locator`, with no branch, so that loads overlap. It is right to less than a length outside.

    It always gives a position inside, which for the constant is the nearest.
    """
    skip = int(border == "reflect101")

    @device
    def reflect(at: int, length: int) -> int:
        return most(least(most(at, skip - 1 - at), 2 * length - 1 - skip - at), 0)

    return reflect if border.startswith("reflect") else locator("replicate")


@cache
def value_locator(border: str, channels: int) -> Locate:
    """The same for the values of a row, whose channels are interleaved."""
    locate, margin = locator(border), 1024  # keeps the division away from negatives

    @device
    def locate_value(at: int, row_values: int) -> int:
        pixel = (at + margin * channels) // channels - margin
        return locate(pixel, row_values // channels) * channels + at - pixel * channels

    return locate_value
