"""Erosion, dilation and what is built from them."""

from __future__ import annotations

from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from msgspec import Meta

from stages.border import BORDER_CODES
from stages.errors import ConfigError
from stages.format import Format
from stages.schema import MAX_SIZE, Anchor, Border, Size, check_range, matrix_size, pair, place_anchor
from stages.stage import Stage, Twin

MAX_ITERATIONS = 100
_SHAPES = {"rect": cv2.MORPH_RECT, "ellipse": cv2.MORPH_ELLIPSE, "cross": cv2.MORPH_CROSS}


class Morphology(Stage, frozen=True):
    code: ClassVar[int]
    equals = "cv2.morphologyEx"
    example = {"size": 5}  # noqa: RUF012

    size: Size | None = None
    shape: Literal["rect", "ellipse", "cross"] = "rect"
    kernel: Annotated[
        tuple[tuple[Annotated[float, Meta(ge=0, le=255)], ...], ...] | None,
        Meta(description="rows of 0 and 1, in place of size and shape"),
    ] = None
    anchor: Anchor = (-1, -1)
    iterations: Annotated[
        int, Meta(ge=0, le=MAX_ITERATIONS, description=f"a whole number from 0 to {MAX_ITERATIONS}")
    ] = 1
    border: Border = "constant"

    def __post_init__(self) -> None:
        check_range("size", self.size, 1, MAX_SIZE)
        if self.kernel is not None and (self.size is not None or self.shape != "rect"):
            raise ConfigError("kernel stands in place of size and shape; give one or the other")
        element, _ = self._element()
        grown = (max(element.shape) - 1) * self.iterations + 1
        if self.border.startswith("reflect") and element.all() and grown > MAX_SIZE:
            raise ConfigError(
                f"these iterations make a size of {grown}, and with a reflecting border the limit is "
                f"{MAX_SIZE}; use fewer, or the default border"
            )

    def opencv(self, *formats: Format) -> Twin:
        element, anchor = self._element()
        border = BORDER_CODES[self.border]
        return lambda image: cv2.morphologyEx(
            image, self.code, element, anchor=anchor, iterations=self.iterations, borderType=border
        )

    def _element(self) -> tuple[np.ndarray, tuple[int, int]]:
        if self.kernel is not None:
            anchor = place_anchor(self.anchor, matrix_size(self.kernel, MAX_SIZE))
            return (np.array(self.kernel) != 0).astype(np.uint8), anchor
        size = pair(self.size or 3)
        anchor = place_anchor(self.anchor, size)
        return cv2.getStructuringElement(_SHAPES[self.shape], size, anchor), anchor


class Erode(Morphology, frozen=True):
    """The minimum under the structuring element."""

    op = "erode"
    code = cv2.MORPH_ERODE


class Dilate(Morphology, frozen=True):
    """The maximum under the structuring element."""

    op = "dilate"
    code = cv2.MORPH_DILATE


class Open(Morphology, frozen=True):
    """Erode, then dilate: removes specks."""

    op = "open"
    code = cv2.MORPH_OPEN


class Close(Morphology, frozen=True):
    """Dilate, then erode: fills holes."""

    op = "close"
    code = cv2.MORPH_CLOSE


class Gradient(Morphology, frozen=True):
    """The dilation minus the erosion: outlines."""

    op = "gradient"
    code = cv2.MORPH_GRADIENT


class Tophat(Morphology, frozen=True):
    """The input minus its opening: small bright details."""

    op = "tophat"
    code = cv2.MORPH_TOPHAT


class Blackhat(Morphology, frozen=True):
    """The closing minus the input: small dark details."""

    op = "blackhat"
    code = cv2.MORPH_BLACKHAT
