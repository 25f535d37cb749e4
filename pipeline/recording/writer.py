"""Writing a recording, a whole frame at a time."""

from __future__ import annotations

from typing import BinaryIO

import msgspec
import numpy as np
from mcap.writer import CompressionType, Writer

from pipeline.recording import layout
from pipeline.recording.layout import Header

_NEVER = 1 << 62  # a chunk ends at flush(), so that a header is never parted from its frame


class RecordingWriter:
    """Appends frames to `file` and marks the gaps between them. A full disk raises OSError."""

    def __init__(self, file: BinaryIO, camera: str, output: str) -> None:
        self.frames = self.gaps = self.missed = 0
        self._camera = camera
        self._last: Header | None = None
        self._channels: dict[str, int] = {}
        # LZ4 keeps pace with a camera on one core, which Zstandard does not.
        self._mcap = Writer(file, chunk_size=_NEVER, compression=CompressionType.LZ4)
        self._mcap.start()
        self._mcap.add_metadata(
            layout.METADATA, {"version": str(layout.VERSION), "camera": camera, "output": output}
        )

    def write(self, header: Header, content: np.ndarray) -> Header:
        """Returns the header as stored, with any gap before it marked."""
        header = self._marked(header)
        self._add(layout.HEADER_TOPIC, header, msgspec.json.encode(header))
        if header.space == "blobs":
            self._add(layout.BLOBS_TOPIC, header, layout.pack_blobs(content))
        else:
            self._add(layout.IMAGE_TOPIC, header, layout.pack_image(header, self._camera, content))
        self._mcap.flush()
        self._last = header
        self.frames += 1
        self.gaps += header.gap
        self.missed += header.missed
        return header

    def finish(self) -> None:
        """Adds the index that lets other tools seek."""
        totals = {"frames": self.frames, "gaps": self.gaps, "missed": self.missed}
        self._mcap.add_metadata("totals", {key: str(count) for key, count in totals.items()})
        self._mcap.finish()

    def _marked(self, header: Header) -> Header:
        if self._last is None:
            return header
        if header.run_id != self._last.run_id:
            return msgspec.structs.replace(header, gap=True)
        missed = header.seq - self._last.seq - 1
        return msgspec.structs.replace(header, gap=missed > 0, missed=missed)

    def _add(self, topic: str, header: Header, data: bytes) -> None:
        if topic not in self._channels:
            self._channels[topic] = self._register(topic)
        time_ns = header.captured_ns
        self._mcap.add_message(self._channels[topic], time_ns, data, time_ns, header.seq % 2**32)

    def _register(self, topic: str) -> int:
        if topic == layout.IMAGE_TOPIC:
            schema = self._mcap.register_schema(layout.IMAGE_TYPE, "ros2msg", layout.IMAGE_SCHEMA.encode())
            return self._mcap.register_channel(topic, "cdr", schema)
        return self._mcap.register_channel(topic, "json", schema_id=0)
