"""ONNX Runtime on the GPU: captured or not, shared, and never on the CPU in silence."""

import gc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest
from structlog.testing import capture_logs

from pipeline.executors import driver, network, tensorrt
from pipeline.executors.cpu import CpuBackend
from pipeline.executors.marks import ClockMarks
from pipeline.executors.simulator import SimulatedBackend
from pipeline.tools.doctor.network import check_network, save_detector
from stages.core.errors import ConfigError
from stages.ops.network.runtime import CPU, onnx_runtime
from tests.harness.fake_driver import fake_gpu
from tests.harness.models import node, require_provider, save_model
from tests.harness.oracle import noise, plan_for, run

IMAGES = [noise(64, 64, 3, seed=seed) for seed in range(7)]
INPUT, OUTPUT = {"x": ((1, 3, 64, 64), "float32")}, {"y": (None, "float32")}
# Each makes a tensor of the values over a half, whose size only the GPU knows.
COUNTING = [
    node("Greater", "x half", "bright"),
    node("NonZero", "bright", "places"),
    node("Cast", "places", "numbers", to=1),
    node("ReduceSum", "numbers", "y"),
]
PICKING = [
    node("Reshape", "x flat", "values"),
    node("Greater", "values half", "bright"),
    node("Compress", "values bright", "picked"),
    node("ReduceSum", "picked", "y"),
]
CONSTANTS = {"half": np.float32(0.5), "flat": [-1]}


@pytest.fixture
def cuda(gpu):
    return require_provider(gpu)


def stages_for(model):
    return [{"op": "tensor", "size": 64}, {"op": "infer", "model": model}]


def check_lanes(backend, model, rounds=1):
    """With every lane busy on a frame of its own, each gives the CPU's result."""
    plan = plan_for(stages_for(model), IMAGES[0])
    wanted = [run(CpuBackend(), stages_for(model), image)["infer"] for image in IMAGES]
    slots = [{"infer": backend.host_array(plan.formats["infer"])} for _ in range(3)]
    with closing(backend.executor(plan)) as executor:
        for at in range(rounds * len(IMAGES) + 3):
            if at >= 3:
                found = executor.collect().outputs["infer"]
                np.testing.assert_allclose(found, wanted[(at - 3) % len(IMAGES)], rtol=5e-3, atol=2e-3)
            executor.submit(IMAGES[at % len(IMAGES)], slots[at % 3])
    return backend.sessions.get(plan.library_calls[0].library)


@pytest.mark.gpu
@pytest.mark.parametrize("nests", [True, False])
def test_cameras_and_lanes_share_one_captured_session(cuda, tmp_path, monkeypatch, nests):
    if not nests:
        monkeypatch.setattr(driver, "_NESTING_NODES", set())
    model = save_detector(tmp_path / "model.onnx", 64, 3, (8,) * 5, 1)
    kept = plan_for(stages_for(model), IMAGES[0])
    with capture_logs() as logs, ThreadPoolExecutor(3) as cameras:
        first, *others = cameras.map(lambda _: check_lanes(cuda, model, 30), range(6))
    assert first.captures and others == [first] * 5 and logs == []
    session = weakref.ref(first)
    del kept, first, others
    gc.collect()
    assert not session()


@pytest.mark.gpu
def test_a_graph_s_copies_from_the_host_outlast_later_captures(cuda, tmp_path):
    """ONNX Runtime sends the GPU a table for each uneven split and join."""
    nodes = [
        node("Split", "x sizes", "a b c", axis=3),
        node("Concat", "c a b a", "joined", axis=3),
        node("Split", "joined others", "d e", axis=2),
        node("Concat", "e d", "y", axis=2),
    ]
    model = save_model(
        tmp_path / "model.onnx", nodes, INPUT, OUTPUT, {"sizes": [5, 20, 39], "others": [1, 63]}
    )
    with ThreadPoolExecutor(2) as cameras:
        assert all(each.captures for each in cameras.map(lambda _: check_lanes(cuda, model, 5), range(4)))


@pytest.mark.gpu
@pytest.mark.parametrize(("nodes", "foreseen"), [(COUNTING, True), (COUNTING, False), (PICKING, False)])
def test_a_model_that_cannot_be_captured_runs_and_says_so(cuda, tmp_path, monkeypatch, nodes, foreseen):
    """ONNX Runtime's NonZero copies to the host with no wait, and its Compress waits."""
    if not foreseen:
        monkeypatch.setattr(network, "_UNCAPTURABLE", set())
    model = save_model(tmp_path / "model.onnx", nodes, INPUT, OUTPUT, CONSTANTS)
    with capture_logs() as logs:
        assert not check_lanes(cuda, model, 3).captures
    assert "network_not_captured" in [entry["event"] for entry in logs]


@pytest.mark.gpu
def test_a_node_on_the_cpu_is_named(cuda, tmp_path):
    nodes = [node("Neg", "x", "a"), node("Hardmax", "a", "b"), node("Det", "b", "c"), node("Neg", "c", "y")]
    with capture_logs() as logs:
        check_lanes(cuda, save_model(tmp_path / "model.onnx", nodes, INPUT, OUTPUT))
    assert "Det" in next(entry["ops"] for entry in logs if entry["event"] == "network_partly_on_cpu")


@pytest.mark.gpu
def test_one_graph_holds_a_captured_model_and_one_that_is_not(cuda, tmp_path):
    first = save_model(tmp_path / "first.onnx", [node("Mul", "x x", "y")], INPUT, OUTPUT)
    second = save_model(tmp_path / "second.onnx", COUNTING, INPUT, OUTPUT, CONSTANTS)
    stages = [*stages_for(first), {"op": "infer", "name": "count", "model": second}]
    found, wanted = (run(backend, stages, IMAGES[1])["count"] for backend in (cuda, CpuBackend()))
    np.testing.assert_allclose(found, wanted, rtol=1e-4)


@pytest.mark.gpu
def test_a_product_for_which_cublas_allocates(cuda, tmp_path):
    """It is long and thin, as a transformer's are, and so is summed in parts."""
    weights = np.random.default_rng(0).uniform(0, 1e-3, (2048, 256)).astype(np.float32)
    nodes = [node("Reshape", "x rows", "long"), node("MatMul", "long weights", "y")]
    model = save_model(tmp_path / "model.onnx", nodes, INPUT, OUTPUT, {"rows": [6, 2048], "weights": weights})
    assert check_lanes(cuda, model, 3).captures


def test_work_that_is_not_captured_runs_between_two_graphs():
    def check(backend):
        backend.gpu.use()
        marks, stream, seen = ClockMarks(backend.gpu, backend.call, 2), driver.Stream(backend.gpu), []
        first, last = marks.items
        stream.launch(graph := driver.Graph(backend.gpu, [first, seen.append, last]))
        stream.wait()
        assert seen == [stream] and [graph.items[at].items for at in (0, 2)] == [[first], [last]]
        assert marks.spans_ms()[0] > 0

    with fake_gpu() as (backend, _):
        check(backend)


def test_a_build_for_the_cpu_is_refused_on_a_gpu(tmp_path, monkeypatch):
    plan = plan_for(stages_for(save_model(tmp_path / "m", [node("Neg", "x", "y")], INPUT, OUTPUT)), IMAGES[0])
    monkeypatch.setattr(onnx_runtime(), "get_available_providers", lambda: [CPU])
    with fake_gpu() as (backend, _), pytest.raises(ConfigError, match="has no CUDA provider"):
        backend.executor(plan)


def test_engines_that_cannot_be_built_are_logged_and_left_to_cuda(tmp_path, monkeypatch):
    plan = plan_for(stages_for(save_model(tmp_path / "m", [node("Neg", "x", "y")], INPUT, OUTPUT)), IMAGES[0])
    (call,), engines = plan.library_calls, tmp_path / "engines"
    monkeypatch.setattr(tensorrt, "_folder", lambda *_: engines)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with capture_logs() as logs:
        tensorrt.build_engines(call.library, None)
    assert [entry["event"] for entry in logs] == ["building_engines", "tensorrt_failed"]
    assert "TensorRT" in logs[1]["reason"] and not tensorrt.provider(call.library, None)
    (engines / "built").touch()
    with capture_logs() as logs:
        tensorrt.build_engines(call.library, None)
    assert logs == [] and tensorrt.provider(call.library, None)[1]["trt_engine_cache_path"] == str(engines)


def test_doctor_checks_a_small_network(kernels):
    backend = require_provider(kernels)
    (finding,) = check_network(SimpleNamespace(call=lambda function: function(backend)))
    assert finding.status == "ok"


def test_doctor_fails_a_network_that_gives_other_numbers(monkeypatch):
    monkeypatch.setattr("stages.ops.network.model.Network.__call__", lambda *buffers: None)
    (finding,) = check_network(SimpleNamespace(call=lambda function: function(SimulatedBackend())))
    assert finding.status == "fail"
