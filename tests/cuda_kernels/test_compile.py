"""Every kernel compiles for Orin, with no GPU. VIDMILL_TEST_SM="53 110" chooses other targets.

VIDMILL_TEST_SAMPLE_SM names targets that get only a sample, which has every skeleton and instruction.
With VIDMILL_TEST_OLD_TOOLKIT an old `ptxas` assembles each too, and a warning names any that spills.
"""

import ast
import contextlib
import os
import re
import warnings
from functools import cache
from pathlib import Path
from unittest import mock

import pytest

import cuda_kernels
from cuda_kernels import toolkit
from cuda_kernels.launch import TUNED, kernel_spec, round_up
from cuda_kernels.ops.delay import delay_kernel
from cuda_kernels.ops.gather import gather_launch
from cuda_kernels.ops.network.boxes import Columns, Head, Selection, box_launches
from cuda_kernels.ops.network.predictions import class_launches, picture_launches
from cuda_kernels.ops.notes import NOTE_TIME, NOTE_WORD
from pipeline.bench.examples import example_plan
from pipeline.bench.workloads import WORKLOADS, workload
from pipeline.plan import make_plan
from stages.chain import read_chain
from stages.core.errors import ConfigError
from stages.core.formats import RAW_CHANNELS, Picture
from stages.registry import STAGES
from tests.cuda_kernels.sample import sample
from tests.harness.null_driver import OLD_TOOLKIT

TARGETS = [int(sm) for sm in os.environ.get("VIDMILL_TEST_SM", "87").split()]
SAMPLED = [int(sm) for sm in os.environ.get("VIDMILL_TEST_SAMPLE_SM", "").split()]
COLOUR, GRAY = Picture(640, 480), Picture(640, 480, 1, space="gray")
FLOATS, GRAY16 = GRAY.but(dtype="float32"), GRAY.but(dtype="uint16")
ELLIPSE = {"op": "open", "size": 9, "shape": "ellipse"}
THRESHOLD = {"op": "threshold", "value": 9}
CUSTOM = {"op": "custom", "file": Path(__file__).parents[2] / "examples/custom.py"}

# What neither an operation's example nor a workload reaches.
VARIANTS = {
    "bgr from hsv": (COLOUR.but(space="hsv"), [{"op": "bgr"}]),
    "four channels": (COLOUR.but(channels=4), [{"op": "gaussian", "size": 7}, {"op": "gray"}]),
    "ellipse": (COLOUR, [ELLIPSE]),
    "ellipse on floats": (FLOATS, [ELLIPSE]),
    **{
        f"{name} on uint16": (GRAY16, [stage])
        for name, stage in {
            "convert": {"op": "convert", "dtype": "uint8"},
            "gaussian": {"op": "gaussian", "size": 5},
            "box": {"op": "box", "size": 5},
            "ellipse": ELLIPSE,
            "linear": {"op": "resize", "size": [301, 203]},
            "area": {"op": "resize", "size": [301, 203], "interpolation": "area"},
            "a thumbnail": {"op": "resize", "size": [4, 3], "interpolation": "area"},
        }.items()
    },
    "16-bit Bayer": (GRAY16.but(space="bayer_grbg"), []),
    "ellipse on a mask": (GRAY, [THRESHOLD, ELLIPSE]),
    "a long program and a border on a mask": (
        GRAY,
        [THRESHOLD, {"op": "erode", "size": 100, "shape": "ellipse", "border": "reflect"}],
    ),
    "more blobs than a block sorts": (GRAY, [{"op": "blobs", "max_blobs": 1000}]),
    "dominant points": (GRAY, [{"op": "contours", "method": "tc89_l1", "max_contours": 1000}]),
    "masks as bits": (GRAY, [THRESHOLD, {"op": "gradient", "size": 5}, {"op": "blobs"}]),
    "a user's function and kernel": (
        COLOUR,
        [CUSTOM | {"kernel": "pixelate"}, CUSTOM | {"function": "plants", "space": "mask"}],
    ),
    "AprilTags": (GRAY, [{"op": "markers"}]),
    "otsu": (GRAY, [{"op": "threshold", "value": "otsu"}]),
    "percentiles": (GRAY.but(width=641, dtype="uint16"), [{"op": "normalize", "percentiles": [2, 98]}]),
    "clahe on one tile": (GRAY, [{"op": "clahe", "grid": 1}]),
    "bgr from lab and hls": (COLOUR.but(space="lab"), [{"op": "bgr"}, {"op": "hls"}, {"op": "bgr"}]),
    "a tall Gaussian mean": (GRAY, [{"op": "adaptive_threshold", "method": "gaussian", "size": 33}]),
    "median 7": (GRAY, [{"op": "median", "size": 7}]),
    "median 5, in tall tiles": (Picture(1920, 1080), [{"op": "median", "size": 5}]),
    "median 5": (GRAY, [{"op": "median", "size": 5}]),
    **{f"{op} 63": (GRAY, [{"op": op, "size": 63}]) for op in ("box", "gaussian", "dilate")},
    "gray in a blur": (COLOUR, [{"op": "gray"}, {"op": "gaussian", "size": 3}]),
    "convolve 31": (GRAY, [{"op": "convolve", "kernel": [[0.001] * 31] * 31}]),
    **{
        f"resize {way}": (COLOUR, [{"op": "resize", "size": [301, 203], "interpolation": way}])
        for way in ("nearest", "linear", "cubic", "area")
    },
    "a thumbnail": (COLOUR, [{"op": "resize", "size": [4, 3], "interpolation": "area"}]),
    "jpeg": (Picture(640, 480, space="jpeg"), []),
    "warp, nearest": (COLOUR, [{"op": "warp", "matrix": [[1, 0, 2], [0, 1, 0]], "interpolation": "nearest"}]),
    "tensor from nv12": (Picture.raw("nv12", 640, 480), [{"op": "tensor", "size": 64, "dtype": "float16"}]),
    "enlarging": (COLOUR, [{"op": "resize", "size": [960, 720]}]),
    **{space: (Picture.raw(space, 640, 480), [{"op": "gray"}]) for space in RAW_CHANNELS},
}


def network_kernels():
    """One for each way to score, form of box and type of output, with no model."""
    surface, picture = (make_plan((), format).uploaded.surface for format in (COLOUR, FLOATS))
    head = Head(100, 80, Columns(0, 0, 85), Columns(0, 4, 85))
    heads = [
        (head, "float16"),
        (head._replace(scoring="objectness", box_form="cells", levels=3), "float32"),
        (head._replace(scoring="softmax", box_form="shares", suppresses=False), "float32"),
        (head._replace(scoring="sigmoid", box_form="shares", suppresses=False), "float32"),
        (
            head._replace(scoring="given", box_form="corners", suppresses=False, ids=Columns(1, 0, 1)),
            "float32",
        ),
    ]
    selection = Selection(0.25, 0.45, [True] * 80, (64, 64), (0, 0), (1, 1), (64, 64))
    launches = [
        launch
        for head, dtype in heads
        for launch in box_launches(head, (dtype, "int64"), selection, 300, *[surface] * 3)
    ]
    launches += picture_launches("uint8", 1, surface, picture) + picture_launches(
        "float32", 3, surface, picture
    )
    return [launch.kernel for launch in launches + class_launches("float32", 1000, True, 5, surface, surface)]


def find_cases(sm):
    """The kernels of each case, by its name."""
    plans = {op: example_plan(op, 640, 480) for op in STAGES}
    for op in STAGES:
        with contextlib.suppress(ConfigError):
            plans[f"{op} on floats"] = make_plan(plans[op].stages, FLOATS)
    plans |= {f"workload {name}": workload(name) for name in WORKLOADS}
    plans |= {name: make_plan(read_chain(stages), format) for name, (format, stages) in VARIANTS.items()}
    chip = TUNED._replace(sm=sm)
    cases = {name: [launch.kernel for launch in plan.fitted(chip).launches] for name, plan in plans.items()}
    surfaces = [make_plan((), format).uploaded.surface for format in (COLOUR, FLOATS)]
    cases["strided GPU arrays"] = [gather_launch((8192, 8, 4), surface).kernel for surface in surfaces]
    cases["networks' outputs"] = network_kernels()
    return cases | {
        "the stopwatch's delay": [kernel_spec(delay_kernel)],
        "notes": [NOTE_TIME.kernel, NOTE_WORD.kernel],
    }


@cache
def find_kernels(sm):
    """Each kernel once, however many cases launch it, named after the first of them."""
    names = {}
    for case, kernels in find_cases(sm).items():
        for position, kernel in enumerate(kernels):
            names.setdefault(kernel, f"{case}, launch {position}")
    return names


KERNELS = [
    pytest.param(sm, kernel, id=f"sm_{sm}-{find_kernels(sm)[kernel]}")
    for sm in TARGETS + SAMPLED
    for kernel in (find_kernels(sm) if sm in TARGETS else sample(find_kernels(sm)))
]


@pytest.fixture
def sm(request, compiler):
    from numba.cuda.cudadrv import nvrtc

    if divmod(request.param, 10) not in nvrtc.get_supported_ccs():
        pytest.skip(f"this CUDA version does not know sm_{request.param}")
    return request.param


def assemble_as_an_old_board(ptx, sm, threads):
    """Returns the bytes that each thread spills. Only the assembler's report shows them."""
    with mock.patch.dict(os.environ, CUDA_HOME=OLD_TOOLKIT):
        _, report = toolkit.assemble(toolkit.for_old_assembler(ptx, sm), sm)
    assert "warning" not in report
    registers = round_up(int(re.search(r"Used (\d+) registers", report)[1]), 8) * round_up(threads, 32)
    assert registers <= (32768 if sm < 70 else 65536), "a block would not launch"
    return sum(map(int, re.findall(r"(\d+) bytes spill stores", report)))


def assembled_ptx(kernel, sm):
    """Only the assembler checks inline PTX against the target."""
    from cuda.core import Linker, LinkerOptions, ObjectCode

    from cuda_kernels.dialect.jit.compiler import compile_ptx

    ptx = compile_ptx(built := kernel.build(), sm)
    if OLD_TOOLKIT and (spilled := assemble_as_an_old_board(ptx, sm, built.threads)):
        warnings.warn(f"sm_{sm}: {find_kernels(sm)[kernel]} spills {spilled} bytes", stacklevel=1)
    if not OLD_TOOLKIT or sm >= 75:
        options = LinkerOptions(arch=f"sm_{sm}")
        assert Linker(ObjectCode.from_ptx(ptx.encode()), options=options).link("cubin").code
    return ptx


@pytest.mark.parametrize(("sm", "kernel"), KERNELS, indirect=["sm"])
def test_it_compiles_with_no_float64_and_no_local_memory(sm, kernel):
    ptx = assembled_ptx(kernel, sm)
    assert f".target sm_{sm}" in ptx, kernel
    assert ".local" not in ptx, kernel
    measures = re.search(
        r"detect\.(blobs|contours|markers.quads|markers.reading)", repr(kernel)
    )  # float64, as OpenCV's are
    reduction = kernel.factory.__module__ == "cuda_kernels.skeletons.reduce"  # after its loop over pixels
    assert measures or reduction or ".f64" not in ptx, kernel


def test_the_cases_reach_every_kernel():
    written = {
        (path.name, node.name)
        for path in Path(cuda_kernels.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if any(ast.unparse(line).startswith("kernel(") for line in getattr(node, "decorator_list", ()))
    }
    codes = {kernel.build().python.__code__ for kernel in find_kernels(87)}
    reached = {(Path(code.co_filename).name, code.co_name) for code in codes}
    assert written == reached, f"add to VARIANTS: {written - reached}"
