"""An image, or a folder, glob or numbered sequence of them. A file of several pictures gives them all."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from msgspec.structs import replace

from pipeline.sources.base import DEFAULT_FPS, Probe, Sample, Samples, Source
from pipeline.sources.config import PixelFormat
from pipeline.sources.context import SourceContext, unreadable
from pipeline.sources.decoders import hardware
from pipeline.sources.decoders.jpeg import jpeg_picture
from pipeline.sources.files.headers import stated_layout
from pipeline.sources.files.listing import find_images
from pipeline.sources.layout import SENSOR_FORMATS
from stages.core.errors import ConfigError
from stages.core.formats import BAYER, MAX_SIDE, Picture

_JPEG, _TIFFS = b"\xff\xd8", (b"II", b"MM")
_ANIMATION_BYTES = 128 << 20  # decoded at a time; each part means decoding those before it again


class _Unreadable(ConfigError):
    """A fault of one file."""

    def __init__(
        self, path: Path, cause: object = "it is not an image, or is damaged, truncated or too large"
    ) -> None:
        super().__init__(f"cannot read {path}: {cause}")


class Images(Source):
    def probe(self) -> Probe:
        paths = find_images(self.config.uri)
        for path in paths:
            try:
                file = _File(path, self.config.format)
                format = next(file.pictures()).format
            except ConfigError:
                if path == paths[-1]:
                    raise
            else:
                break
        if len(paths) == 1:
            return Probe(format, file.count, DEFAULT_FPS)
        return Probe(format.but(width=0, height=0), len(paths), DEFAULT_FPS)

    def pictures(self, context: SourceContext) -> Samples:
        """Images have no timestamps, so `fps` gives their times. An animation has its own."""
        usual_s, time_s = 1 / (self.config.fps or DEFAULT_FPS), 0.0
        for picture in self._pictures(context):
            after_s = picture.after_s or usual_s
            time_s += after_s
            yield replace(picture, after_s=after_s, time_s=time_s)

    def _pictures(self, context: SourceContext) -> Samples:
        """One bad file among good ones is skipped; with no good one, the last one's error is raised."""
        paths, failures = find_images(self.config.uri), 0
        for path in paths:
            try:
                count = 0
                for picture in _read(path, context):
                    count += 1
                    yield picture
            except _Unreadable as error:
                failures += 1
                if failures == len(paths):
                    raise
                context.lost["damaged"] += 1
                context.warn("source_skipped", reason=str(error))
                continue
            # A still that loops is read once, and is not a source that restarts at every frame.
            if len(paths) == count == 1 and self.config.loop:
                yield from itertools.repeat(picture)


def _read(path: Path, context: SourceContext) -> Samples:
    file = _File(path, context.config.format)
    reason = hardware.why_not_jpeg(context)
    if file.is_jpeg and not reason and (picture := jpeg_picture(file.data, context)):
        yield Sample(*picture)
        return
    for sample in file.pictures():
        context.decode_with(
            "cpu", reason or ("the JPEG is damaged" if file.is_jpeg else hardware.OTHER_CODEC)
        )
        if file.cut:
            context.warn_of_depth()
        yield sample


class _File:
    def __init__(self, path: Path, format: PixelFormat | None) -> None:
        self.path, self._format = path, format
        self._flags = cv2.IMREAD_GRAYSCALE if format in ("gray", "gray16") else cv2.IMREAD_COLOR
        if format is None or format in BAYER:
            self._flags = cv2.IMREAD_ANYCOLOR
        try:
            self.data = np.fromfile(path, np.uint8)
        except OSError as error:
            fault = unreadable(path, error)
            raise (_Unreadable(path, error.strerror) if isinstance(fault, ConfigError) else fault) from None
        self._magic = self.data[:2].tobytes()
        self.is_jpeg = self._magic == _JPEG
        self.count = 1 if self.is_jpeg else max(cv2.imcount(os.fsencode(path)), 1)  # type: ignore[arg-type]
        self.cut = False  # whether a picture so far had more than 8 bits

    def pictures(self) -> Samples:
        self._check_size()
        animated = self.count > 1 and self._magic not in _TIFFS
        try:
            for image, after_s in self._animation() if animated else self._pages():
                yield Sample(image, self._format_of(image), after_s)
        except cv2.error as error:
            if error.func == "validateInputImageSize":
                raise _Unreadable(self.path, f"it is past the limit of {MAX_SIDE} pixels a side") from None
            raise (MemoryError() if error.code == cv2.Error.StsNoMem else _Unreadable(self.path)) from None

    def _check_size(self) -> None:
        """From its header, as it would be decoded."""
        if (stated := stated_layout(self.data.data)) and stated.bits > 8:
            channels = 3 if stated.colour and self._flags != cv2.IMREAD_GRAYSCALE else 1
            dtype = "uint16" if stated.bits <= 16 else "float32"
            try:
                Picture(stated.width, stated.height, channels, dtype, "bgr" if channels == 3 else "gray")
            except ConfigError as error:
                raise _Unreadable(self.path, error) from None

    def _format_of(self, image: np.ndarray) -> Picture:
        try:
            return Picture.of(image.shape, image.dtype)
        except ConfigError as error:
            raise _Unreadable(self.path, error) from None

    def _pages(self) -> Iterator[tuple[np.ndarray, float | None]]:
        for page in range(self.count):
            image = self._page(page, self._flags | cv2.IMREAD_ANYDEPTH)
            if self._format is None:
                image = _as_it_is(image)
            elif image.dtype != np.uint8 and not (
                image.dtype == np.uint16 and self._format in SENSOR_FORMATS
            ):
                image, self.cut = self._page(page, self._flags), True
            if self._format == "bgra":
                image = _with_alpha(image, self._page(page, cv2.IMREAD_UNCHANGED))
            yield image, None

    def _page(self, page: int, flags: int) -> np.ndarray:
        pages = cv2.imdecodemulti(self.data, flags, range=(page, page + 1))[1] if page else ()
        image = cv2.imdecode(self.data, flags) if not page else next(iter(pages), None)
        if image is None:
            raise _Unreadable(self.path)
        return image

    def _animation(self) -> Iterator[tuple[np.ndarray, float | None]]:
        at_a_time = max(_ANIMATION_BYTES // self._page(0, cv2.IMREAD_UNCHANGED).nbytes, 1)
        shown_s = None
        for start in range(0, self.count, at_a_time):
            read, part = cv2.imreadanimation(os.fsencode(self.path), start, at_a_time)  # type: ignore[arg-type]
            if not read:
                raise _Unreadable(self.path)
            for whole, shown_ms in zip(part.frames, part.durations, strict=False):
                image = _high_bytes(whole) if self._format else whole
                self.cut |= image.dtype != whole.dtype
                image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image[..., :3]
                yield _with_alpha(image, whole) if self._format == "bgra" else image, shown_s
                shown_s = shown_ms / 1e3


def _as_it_is(image: np.ndarray) -> np.ndarray:
    """Bytes become BGR. Deeper values are kept, as float32 unless they are uint16."""
    if image.dtype == np.uint8:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image
    return image if image.dtype == np.uint16 else image.astype(np.float32, copy=False)


def _with_alpha(image: np.ndarray, whole: np.ndarray) -> np.ndarray:
    if whole.shape == (*image.shape[:2], 4) and whole.dtype.kind == "u":
        return np.dstack([image, _high_bytes(whole[..., 3])])
    return image


def _high_bytes(image: np.ndarray) -> np.ndarray:
    return (image >> 8 * (image.itemsize - 1)).astype(np.uint8)
