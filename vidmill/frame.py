"""What a subscriber receives."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np


@dataclass(eq=False)
class Frame:
    """One output of one captured frame."""

    image: np.ndarray = field(repr=False)
    output: str
    camera: str
    run_id: str  # new each time the daemon starts
    seq: int  # frames captured before this one in the run, dropped ones included
    captured_ns: int  # Unix time
    monotonic_ns: int  # the same moment on the daemon's CLOCK_MONOTONIC
    stage_ms: dict[str, float]
    space: str  # bgr, hsv, gray, mask or blobs
    found: int | None = None  # for a table: the blobs found, which may be more than it kept
    missed: int = 0  # frames of this run skipped since the subscriber's previous frame

    @property
    def blobs(self) -> np.ndarray | None:
        """A `blobs` output's table, largest first. None for a picture."""
        return self.image if self.image.dtype.names else None
