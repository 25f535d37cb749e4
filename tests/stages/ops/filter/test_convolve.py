"""`convolve` on tensor cores gives the float kernel's bytes, whatever the weights."""

import numpy as np
import pytest

from cuda_kernels.ops.filter.linear import fixed_point
from tests.harness.oracle import noise, plan_for, run

BORDERS = ["reflect101", "reflect", "replicate", "constant"]
KINDS = ["uneven", "mean", "binary", "peaked", "tenths", "large", "huge", "tiny"]


def weights_of(kind, size, seed=0):
    rng, shape, area = np.random.default_rng(seed), size[::-1], size[0] * size[1]
    peaked = np.full(shape, -1 / area)
    peaked[shape[0] // 2, shape[1] // 2] += 2
    return {
        "uneven": rng.uniform(-1, 3, shape) / area,
        "mean": np.full(shape, 1 / area),
        "binary": rng.integers(-3, 8, shape) / 2.0 ** np.ceil(np.log2(2 * area)),
        "peaked": peaked,
        "tenths": rng.integers(-1, 2, shape) / 10,
        "large": rng.normal(0, 40, shape),
        "huge": rng.normal(0, 1e9, shape),
        "tiny": rng.normal(0, 1e-38, shape),
    }[kind].astype(np.float32)


def convolve(kind, size, seed=0, **keys):
    return {"op": "convolve", "kernel": weights_of(kind, size, seed).tolist(), **keys}


def assert_equals_the_float_kernel(backend, stage, *images):
    """It takes the tensor cores even where they are the slower."""
    for image in images:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fixed_point, "expected_time", lambda fixed: 0)
            for name in ("_FEWEST_TAPS", "_FEWEST_SMALL_TAPS"):
                patch.setattr(fixed_point, name, 0)
            (launch,) = plan_for([stage], image).launches
            assert launch.kernel.factory.__module__ == fixed_point.__name__
            found = run(backend, [stage], image)["convolve"]
            patch.setattr(backend, "sm", 72)
            np.testing.assert_array_equal(found, run(backend, [stage], image)["convolve"])


@pytest.mark.parametrize(
    ("stage", "image"),
    [
        (convolve("uneven", (7, 7)), noise(45, 18, 3)),
        (convolve("mean", (6, 6), anchor=[5, 0], border="constant"), noise(30, 17)),
        (convolve("binary", (8, 5), delta=3, border="replicate"), noise(7, 16, 4)),
        (convolve("tenths", (11, 9), delta=100, border="reflect"), noise(13, 11)),
        (convolve("huge", (8, 5)), noise(9, 4)),
        (convolve("mean", (6, 6), delta=0.5), np.full((18, 33), 77, np.uint8)),  # all are ties
    ],
)
def test_tensor_cores_give_the_float_sum(kernels, stage, image):
    assert_equals_the_float_kernel(kernels, stage, image)


@pytest.mark.parametrize("stage", [convolve("mean", (6, 6)), convolve("tiny", (10, 10), delta=2.5)])
@pytest.mark.parametrize("rows", [fixed_point._ROWS, fixed_point._TALL_ROWS])
def test_tall_tiles(kernels, monkeypatch, stage, rows):
    monkeypatch.setattr(kernels, "multiprocessors", 0)  # so that any frame fills the GPU
    monkeypatch.setattr(fixed_point, "_TALL_ROWS", rows)
    assert_equals_the_float_kernel(kernels, stage, noise(6, rows - 7))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size", [(5, 5), (8, 6), (31, 31)])
def test_the_float_sum_is_within_the_bound(kind, size):
    weights, rng = weights_of(kind, size), np.random.default_rng(1)
    whole, bias, shift, doubt = fixed_point.to_fixed_point(weights, 1.25)
    if not whole.any() and doubt >= 1 << shift:
        assert kind == "huge"
        return
    lost = weights.ravel().astype(float) * 2.0 ** (shift + 8) - whole.ravel()
    extremes = 255 * np.array([lost > 0, lost < 0, weights.ravel() > 0, weights.ravel() < 0])
    taps = np.concatenate([extremes, rng.integers(0, 256, (300, weights.size))])
    sums = np.full(len(taps), 1.25, np.float32)
    for values, weight in zip(taps.T, weights.ravel().astype(float), strict=True):
        sums = (sums + values * weight).astype(np.float32)
    gap = bias + (taps @ whole.ravel() >> 8) - (sums.astype(float) + 0.5) * 2.0**shift
    assert ((gap > 0) & (gap < doubt)).all() if doubt else (gap == -1).all()
    assert (doubt == 0) == (kind == "binary")


@pytest.mark.parametrize("size", [(7, 7), (7, 8), (10, 10), (31, 31), (63, 63)])
def test_weights_change_with_no_compile_and_only_many_ties_leave_the_tensor_cores(size):
    image = np.zeros((1080, 1920, 3), np.uint8)
    plans = {kind: plan_for([convolve(kind, size)], image) for kind in KINDS}
    assert all(plans["uneven"].runs_like(plans[kind]) for kind in ("mean", "binary"))
    assert plans["uneven"].launches[0].kernel.factory.__module__ == fixed_point.__name__
    assert not plans["uneven"].runs_like(plans["tenths" if size[0] < 31 else "huge"])
    compiled = {frozenset([each.kernel, *each.spares]) for plan in plans.values() for each in plan.launches}
    assert len(compiled) == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("seed", "size"),
    list(enumerate([(8, 5), (7, 7), (6, 6), (8, 13), (7, 30), (11, 11), (31, 31), (63, 62)])),
)
def test_full_frames(gpu, tiled, seed, size):
    rng, channels = np.random.default_rng(seed), [1, 3, 4][seed % 3]
    image = noise(1003, 411, channels, seed=seed)
    image[:150, :300], image[200:, 500:700], image[200::2, 500:700] = 255, 0, 255
    keys = {"border": BORDERS[seed % 4], "anchor": rng.integers(-1, size).tolist()}
    for kind in KINDS:
        stage = convolve(kind, size, seed, delta=rng.choice([0, 0.5, 100.3]).item(), **keys)
        assert_equals_the_float_kernel(tiled, stage, image, image[:3, :2], image[180:231, 490:621])
