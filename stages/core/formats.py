"""What a stage gives: a picture, a table or a tensor, each with its shape and element type."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Literal

import numpy as np

from cuda_kernels.launch import Element
from cuda_kernels.ops.decode.jpeg.layout import frame_bytes
from stages.core.errors import ConfigError
from stages.core.files import UserFile
from stages.core.placement import Placement, Size

MAX_SIDE = 16384
MAX_FRAME_BYTES = 1 << 30  # kernels address a frame with 32-bit offsets
_COUNTS = struct.Struct("ii")  # after the last place of a `counted` format
_ARROW_SHARE = 0.15  # of a line's length

# "mask" promises that every pixel is 0 or 255, which lets the GPU keep it as bits.
Space = Literal[
    "bgr",
    "rgb",
    "hsv",
    "hls",
    "lab",
    "ycrcb",
    "gray",
    "mask",
    "yuyv",
    "uyvy",
    "nv12",
    "bgrx",
    "bayer_rggb",
    "bayer_bggr",
    "bayer_grbg",
    "bayer_gbrg",
    "jpeg",
]
COLOR_SPACES: tuple[Space, ...] = ("bgr", "rgb", "hsv", "hls", "lab", "ycrcb")
HUE_SPACES: tuple[Space, ...] = ("hsv", "hls")  # their first channel is an angle
# Each names the colours of the sensor's top left 2×2 pixels. A frame of 9 to 16 bits is uint16.
BAYER: tuple[Space, ...] = ("bayer_rggb", "bayer_bggr", "bayer_grbg", "bayer_gbrg")
RAW_CHANNELS: dict[Space, int] = {"yuyv": 2, "uyvy": 2, "nv12": 1, "bgrx": 4, **dict.fromkeys(BAYER, 1)}


@dataclass(slots=True)  # a frozen one takes three times as long to make
class Value:
    """One output of one frame."""

    array: np.ndarray
    format: Format
    found: int | None = None  # for a table: the rows found, which may be more than it holds
    parts: Mapping[str, Value] = field(default_factory=dict)  # further results, which its rows may index
    unseen: int = 0  # for a picture or a tensor: rows that were cut from a table that it was made from

    @property
    def rows_cut(self) -> int:
        """The rows that a limit left out of it, or out of a table that it was made from."""
        return self.unseen if self.found is None else self.found - len(self.array)

    def header(self) -> dict[str, Any]:
        """What a subscriber is told, besides the array's own shape and type."""
        return self.format.header() | ({"truncated": True} if self.rows_cut else {})

    def lacking(self, rows_cut: int) -> Value:
        """The same, for one that was made from a table that lacks this many rows."""
        if rows_cut <= self.rows_cut:
            return self
        if self.found is None:
            return replace(self, unseen=rows_cut)
        return replace(self, found=len(self.array) + rows_cut)


@dataclass(frozen=True)
class Format:
    """`shape` and `array_dtype` are those of the host array that a result is downloaded into.

    One that is `counted` has room for some rows, and then two int32: the count found and the count held.
    If the first is negative, nothing is reported as found, and its complement is `Value.unseen`.
    """

    kind: ClassVar[str]

    # A live change may alter it, and the result is still of the same format.
    placement: Placement = field(default=Placement(), compare=False, repr=False, kw_only=True)

    @property
    def size(self) -> Size:
        """The width and height of the picture that its positions are in, or zeros."""
        return 0, 0

    @property
    def shape(self) -> tuple[int, ...]:
        raise NotImplementedError

    @property
    def array_dtype(self) -> np.dtype[Any]:
        raise NotImplementedError

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.array_dtype.itemsize

    @property
    def sized(self) -> bool:
        return True

    @property
    def counts_at(self) -> int | None:
        """The byte at which the counts are, if it has any."""
        return None

    @property
    def counted(self) -> bool:
        return self.counts_at is not None

    def used_bytes(self, downloaded: np.ndarray) -> int:
        """The bytes of the rows that it holds. Only its counts are read."""
        return self.unpack(downloaded).array.nbytes

    def unpack(self, downloaded: np.ndarray) -> Value:
        if (at := self.counts_at) is None:
            return Value(downloaded, self)
        found, held = _COUNTS.unpack_from(downloaded, at)  # type: ignore[arg-type]
        rows = downloaded[:held]
        return Value(rows, self, found) if found >= 0 else Value(rows, self, unseen=~found)

    def pack(self, value: Value, into: np.ndarray) -> None:
        """Store `value` as a kernel would."""
        if (at := self.counts_at) is None:
            np.copyto(into, value.array)
        else:
            into[: len(value.array)] = value.array
            found = ~value.unseen if value.found is None else value.found
            _COUNTS.pack_into(into, at, found, len(value.array))  # type: ignore[arg-type]

    def header(self) -> dict[str, Any]:
        """The part of a `Value.header` that is the same for every frame."""
        return {"to_source": self.placement.numbers} if self.placement.numbers else {}

    def status(self) -> dict[str, Any]:
        """Its entry in a daemon's status, where every kind has a picture's keys."""
        as_a_row = {"width": self.shape[0], "height": 1, "channels": 1, "dtype": self.array_dtype.name}
        return as_a_row | self.header() | {"kind": self.kind, "text": str(self)}


@dataclass(frozen=True)
class Picture(Format):
    """A size of 0 by 0 stands for a frame not yet seen."""

    kind = "picture"

    width: int = 0
    height: int = 0
    channels: int = 3
    dtype: str = "uint8"
    space: Space = "bgr"
    matrix: Literal["bt601", "bt709", "bt2020"] = "bt601"  # with `full_range`, how a YUV layout is read
    full_range: bool = False

    def __post_init__(self) -> None:
        if max(self.width, self.height) > MAX_SIDE or self.nbytes > MAX_FRAME_BYTES:
            raise ConfigError(f"a {self} frame is past the limit of {MAX_SIDE} pixels a side and 1 GiB")
        odd_width = self.space in ("yuyv", "uyvy", "nv12") and self.width % 2
        if odd_width or (self.space == "nv12" and self.height % 2):
            raise ConfigError(f"a {self} frame cannot exist: its chroma needs an even size")
        if self.space in BAYER and self.sized and min(self.width, self.height) < 3:
            raise ConfigError(f"a {self} frame cannot be demosaiced: that takes 3 pixels a side")

    @classmethod
    def raw(cls, space: Space, width: int = 0, height: int = 0, *, dtype: str = "uint8") -> Picture:
        """A camera's own layout: yuyv, uyvy, nv12, bgrx or a Bayer pattern."""
        return cls(width, height, RAW_CHANNELS[space], dtype, space)

    @classmethod
    def of(cls, shape: tuple[int, ...], dtype: Any, space: Space | None = None) -> Picture:
        """The format of an array, taken as grey or BGR unless `space` says otherwise."""
        name = np.dtype(dtype).name
        if name not in ("uint8", "uint16", "float32"):
            raise ConfigError(f"frames are uint8, uint16 or float32, not {name}; convert it with astype")
        channels = shape[2] if len(shape) == 3 else 1
        space = space or ("gray" if channels == 1 else "bgr")
        allowed = (3, 4) if space == "bgr" else (3 if space in COLOR_SPACES else RAW_CHANNELS.get(space, 1),)
        if len(shape) not in (2, 3) or 0 in shape or channels not in allowed:
            raise ConfigError(
                f"shape {shape} is not a {space} frame: give (height, width), or (height, width, 3 or 4)"
            )
        raw_types = ("uint8", "uint16") if space in BAYER else ("uint8",)
        if space in RAW_CHANNELS and (name not in raw_types or (space == "nv12" and shape[0] % 3)):
            raise ConfigError(f"a {name} array of shape {shape} is not a {space} frame")
        return cls(shape[1], shape[0] * 2 // 3 if space == "nv12" else shape[0], channels, name, space)

    @property
    def sized(self) -> bool:
        return self.width > 0

    @property
    def size(self) -> Size:
        return self.width, self.height

    @property
    def compressed(self) -> bool:
        """Whether its array is room for a JPEG of this size, as `stages.ops.decode.jpeg` writes one."""
        return self.space == "jpeg"

    @property
    def element(self) -> Element:
        return Element(self.dtype)

    @property
    def floats(self) -> bool:
        return self.dtype == "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        if self.compressed:
            return (frame_bytes(self.width, self.height),)
        rows = self.height * 3 // 2 if self.space == "nv12" else self.height
        return (rows, self.width) if self.channels == 1 else (rows, self.width, self.channels)

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    def header(self) -> dict[str, Any]:
        return {"space": self.space} | super().header()

    def status(self) -> dict[str, Any]:
        return super().status() | {"width": self.width, "height": self.height, "channels": self.channels}

    def but(self, **changes: Any) -> Picture:
        return replace(self, **changes)

    def seen_through(self, calibration: UserFile | None) -> Picture:
        """A captured frame's format, with the lens that the stages are to find on it."""
        return self.but(placement=Placement(calibration=calibration))

    def blended(self) -> Picture:
        """The format once pixels are mixed, after which a mask is plain grey."""
        return self.but(space="gray") if self.space == "mask" else self

    def __str__(self) -> str:
        size = f"{self.width}×{self.height} " if self.sized else ""
        space = "bgra" if (self.space, self.channels) == ("bgr", 4) else self.space
        return f"{size}{space}" if self.compressed else f"{size}{space} {self.dtype}"


@dataclass(frozen=True)
class Figure:
    """The line or the polygon that a table's rows were chosen by, in their pixels."""

    points: tuple[tuple[float, float], ...]
    closed: bool

    def arrow(self) -> np.ndarray:
        """For a line: from its middle, the way of a forward crossing."""
        start, end = np.array(self.points, float)
        middle, (x, y) = (start + end) / 2, (end - start) * _ARROW_SHARE
        return np.array([middle, middle + np.array([-y, x])])


@dataclass(frozen=True)
class Table(Format):
    """Up to `capacity` rows with named fields."""

    kind = "table"

    row: np.dtype[Any]
    capacity: int
    space: str  # what the rows are, in the plural
    picture: Picture = field(default_factory=Picture)  # the one that the rows' positions are in
    # For poses: from a row to the pixels of its origin and of its axes' tips.
    axes: Callable[[np.void], np.ndarray] | None = field(default=None, compare=False, repr=False)
    labels: tuple[str, ...] = field(
        default=(), repr=False, kw_only=True
    )  # the names for its rows' `class_id`
    figure: Figure | None = field(default=None, compare=False, repr=False, kw_only=True)
    # Whether `row` is a stand-in, as when a user's function has yet to return a row.
    provisional: bool = field(default=False, repr=False, kw_only=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.capacity + math.ceil(_COUNTS.size / self.row.itemsize),)

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return self.row

    @property
    def size(self) -> Size:
        return self.picture.size

    @cached_property
    def counts_at(self) -> int:
        return self.capacity * self.row.itemsize

    def header(self) -> dict[str, Any]:
        meta = {"meta": {"labels": list(self.labels)}} if self.labels else {}
        return {"space": self.space} | meta | super().header()

    def status(self) -> dict[str, Any]:
        return super().status() | {"width": self.capacity, "dtype": "uint8", "fields": self.row.names}

    def __str__(self) -> str:
        return f"table of up to {self.capacity} {self.space}"


@dataclass(frozen=True)
class Tensor(Format):
    """Plain numbers of any shape, with no padding. A stage on the CPU may give fewer along the first axis."""

    kind = "tensor"

    sides: tuple[int, ...]
    dtype: str
    space: str = "tensor"
    meta: tuple[tuple[str, Any], ...] = ()  # facts for `Frame.meta`, as pairs of a name and a JSON value

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sides

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return np.dtype(self.dtype)

    @property
    def sized(self) -> bool:
        return 0 not in self.sides

    @property
    def size(self) -> Size:
        return (self.sides[-1], self.sides[-2]) if len(self.sides) > 2 else (0, 0)

    def header(self) -> dict[str, Any]:
        return {"space": self.space} | ({"meta": dict(self.meta)} if self.meta else {}) | super().header()

    def __str__(self) -> str:
        return f"{self.space} {'×'.join(map(str, self.sides))} {self.dtype}"


@dataclass(frozen=True)
class Points(Tensor):
    """Up to `sides[0]` positions in a picture, each an int32 x and y."""

    picture: Picture = field(default_factory=Picture)

    @classmethod
    def within(cls, picture: Picture, capacity: int) -> Points:
        return cls((capacity, 2), "int32", "points", picture=picture)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sides[0] + 1, 2

    @property
    def size(self) -> Size:
        return self.picture.size

    @property
    def counts_at(self) -> int:
        return self.nbytes - _COUNTS.size

    def status(self) -> dict[str, Any]:
        return super().status() | {"width": self.sides[0]}


@dataclass(frozen=True)
class Dynamic(Format):
    """Whatever a user's function returns: each frame's `Value` has a format of its own."""

    kind = "dynamic"

    room_bytes: int = 1 << 16  # what is set aside for it, until a larger result comes

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.room_bytes,)

    @property
    def array_dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)

    def header(self) -> dict[str, Any]:
        return {"space": ""}

    def status(self) -> dict[str, Any]:
        return super().status() | {"width": 0, "height": 0}

    def __str__(self) -> str:
        return "a result that is known only when it runs"
