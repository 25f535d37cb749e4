"""An object detector, from a picture to a table of boxes."""

from __future__ import annotations

from functools import partial
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta

from cuda_kernels.launch import Element
from cuda_kernels.ops.network.boxes import Selection, box_launches
from cuda_kernels.ops.network.suppression import MAX_CLASSES
from stages.core.errors import ConfigError
from stages.core.formats import Picture, Table
from stages.core.schema import Limits, pair, suggest
from stages.core.stage import FoundRows, Reference, Stage, require
from stages.core.steps import Image, KernelStep, Operand, Step
from stages.ops.geometry.tensor import ToTensor
from stages.ops.network.decoding import DETECTION, detections
from stages.ops.network.labels import LabelsKey, Names, fact, names_for, numbered
from stages.ops.network.layouts import PREPARATION, Layout, Reading, choose_reading
from stages.ops.network.model import ModelFile, Network, NetworkStep, Port

MAX_DETECTIONS = 16384
MAX_SIDE = 4096
_FLOATS: dict[str, Literal["float32", "float16"]] = {"float32": "float32", "float16": "float16"}
_USUAL_SIDE = 640
_DETR_SIDES = 800, 1333  # the shorter and the longer, at most


class Detect(Stage, frozen=True):
    """The objects that a [detector](networks.md) finds, best first, in the input's pixels.

    A row has `x`, `y`, `width`, `height`, `cx`, `cy`, `score` and `class_id`. The classes' names are
    `meta["labels"]`. Boxes are cut at the picture's edge. Past `max_detections` the worst are left out, and
    the count found is reported with the table.
    """

    op = "detect"
    equals = "`tensor`, ONNX Runtime, and `cv2.dnn.NMSBoxes` for each class"
    inexact = "a network's sums round differently on each processor."
    accepts = (Element.U8,)
    fixed = ("model", "labels", "layout", "size")
    slow = ("gpu", "host")

    model: Annotated[ModelFile, Meta(description="the path of an ONNX file")]
    score: Annotated[float, Meta(ge=0, le=1, description="what a box must score above, from 0 to 1")] = 0.25
    iou: Annotated[
        float,
        Meta(ge=0, le=1, description="the most that two boxes of a class may overlap, from 0 to 1"),
    ] = 0.45
    classes: Annotated[
        tuple[str | int, ...], Meta(description='the names or numbers to keep, as ["person"]; none keeps all')
    ] = ()
    max_detections: Annotated[
        int, Meta(ge=1, le=MAX_DETECTIONS, description=f"a count from 1 to {MAX_DETECTIONS}")
    ] = 300
    labels: LabelsKey = None
    layout: Layout | None = None
    size: Annotated[
        int | tuple[int, int] | None,
        Limits(1, MAX_SIDE).meta("[width, height] of the network's input, for a model that takes any"),
    ] = None

    def load(self) -> None:
        self._wanted()

    def output(self, *formats: Picture) -> Table:
        given = formats[0]
        usable = given.channels == 1 or given.space in ("bgr", "rgb")
        require(
            usable, "BGR, RGB or grey", given, 'set input = "source", or put op = "bgr" before it', "input"
        )
        return Table(DETECTION, self.max_detections, "detections", given, labels=self._names())

    def reference(self, *formats: Picture) -> Reference:
        tensor, network = self._prepared(formats[0])
        prepare, run = tensor.reference(*formats), network.on_cpu()
        head, selection = self._read()[0].head, self._selection(tensor, formats[0])

        def detect(image: np.ndarray) -> FoundRows:
            table = detections(run(prepare(image)), head, selection)
            return FoundRows(table[: self.max_detections], len(table))

        return detect

    def steps(self, out: Operand, *images: Image) -> list[Step]:
        given, (layout, head, *_) = images[0].format, self._read()[0]
        tensor, network = self._prepared(given)
        planes = out.intermediate("input", network.input.format)
        raw = tuple(out.intermediate(f"output {i}", port.format) for i, port in enumerate(network.outputs))
        dtypes = tuple(port.dtype for port in network.outputs)
        decode = partial(box_launches, head, dtypes, self._selection(tensor, given), self.max_detections)
        label = f"decode {layout} boxes{', and suppress overlaps' * head.suppresses}"
        return [
            *tensor.steps(planes, *images),
            NetworkStep((planes,), raw[0], network, also=raw[1:]),
            KernelStep(raw, out, label, decode),
        ]

    def _size(self) -> tuple[int, int]:
        """The network's input, as the model has it or else as `size` does."""
        model = self.model.model
        port, task = model.input, model.metadata.get("task", "detect")
        if task != "detect":
            raise ConfigError(f'model: {model.name} is for the task {task!r}; use op = "infer"', "model")
        if not model.takes((1, 3, *port.shape[2:])) or len(port.shape) != 4 or port.dtype not in _FLOATS:
            needed = "1×3×height×width, of float32 or float16"
            raise ConfigError(f"model: {model.name} takes {port}; export it for {needed}", "model")
        exported = fact(model, "imgsz")
        if not (isinstance(exported, list) and [n in range(1, MAX_SIDE) for n in exported] == [True] * 2):
            exported = [_USUAL_SIDE] * 2
        height, width = (
            a if isinstance(a, int) else b for a, b in zip(port.shape[2:], exported, strict=True)
        )
        if self.size:
            width, height = pair(self.size)
        if not model.takes((1, 3, height, width)):
            raise ConfigError(f"size: {model.name} takes only {port}; remove this key", "size")
        return width, height

    def _read(self) -> tuple[Reading, tuple[Port, ...]]:
        """How to read the model's outputs, and those outputs."""
        model, size = self.model.model, self._size()
        names, shape = names_for(model, self.labels), (1, 3, size[1], size[0])

        def read() -> tuple[Reading, tuple[Port, ...]]:
            trial = model.trial(shape)
            outputs = model.sized_outputs(shape, trial)
            return choose_reading(model, size, outputs, trial, names, self.layout), outputs

        return model.once((self.op, size, len(names), self.layout), read)

    def _prepared(self, given: Picture) -> tuple[ToTensor, Network]:
        model, size, (reading, outputs) = self.model.model, self._size(), self._read()
        any_size = not any(isinstance(side, int) for side in model.input.shape[2:])
        if reading.layout in ("detr", "deformable_detr") and any_size and given.sized and not self.size:
            size = _detr_size(given)  # its outputs have the same shapes at any size
        tensor = ToTensor(size=size, dtype=_FLOATS[model.input.dtype], **PREPARATION[reading.layout])
        return tensor, Network(model, (1, 3, size[1], size[0]), outputs)

    def _names(self) -> Names:
        return names_for(self.model.model, self.labels) or numbered(self._read()[0].head.classes)

    def _wanted(self) -> np.ndarray:
        """For each class, whether its boxes are kept. A model that gives ids may have more than are named."""
        names, model = self._names(), self.model.model
        wanted = np.full(self._read()[0].head.classes or MAX_CLASSES, not self.classes)
        for each in self.classes:
            if isinstance(each, int) and 0 <= each < len(wanted):
                wanted[each] = True
            elif isinstance(each, int):
                raise ConfigError(
                    f"classes: there is no class {each}; give 0 to {len(wanted) - 1}", "classes"
                )
            elif each in names:
                wanted[: len(names)] |= np.array(names[: len(wanted)]) == each
            elif names_for(model, self.labels):
                hint = suggest(each, dict.fromkeys(names))[:1000]
                raise ConfigError(f"classes: there is no class {each!r}; {hint}", "classes")
            else:
                hint = "set labels, or give the classes' numbers"
                raise ConfigError(f"classes: {model.name} has no names in it; {hint}", "classes", "labels")
        return wanted

    def _selection(self, tensor: ToTensor, given: Picture) -> Selection:
        place = dict(tensor.output(given).meta)
        offset, scale = place.get("offset", (0, 0)), place.get("scale", (1, 1))
        picture = given.width, given.height
        return Selection(self.score, self.iou, self._wanted(), pair(tensor.size), offset, scale, picture)


def _detr_size(given: Picture) -> tuple[int, int]:
    """The picture's own aspect, at the size that DETR was trained for."""
    shorter, longer = sorted((given.width, given.height))
    scale = min(_DETR_SIDES[0] / shorter, _DETR_SIDES[1] / longer)
    shorter, longer = max(1, round(shorter * scale)), int(longer * scale + 1e-6)
    return (longer, shorter) if given.width > given.height else (shorter, longer)
