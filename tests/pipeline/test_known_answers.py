"""Inputs that trip other GPU image libraries, with OpenCV's answers. tests/stages holds the rest."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pipeline import Pipeline
from tests.harness.oracle import noise

RED = [{"op": "hsv"}, {"op": "in_range", "low": [170, 100, 100], "high": [10, 255, 255]}]


def run(backend, stages, image):
    with Pipeline(stages, backend) as chain:
        (result,) = chain.process(image).values()
    return result


@pytest.mark.parametrize("before", [[], [{"op": "threshold", "value": 0}]], ids=["bytes", "bits"])
def test_an_even_kernel_moves_a_block(build, before):
    image = np.zeros((10, 10), np.uint8)
    image[4:6, 4:6] = 99
    found = build([*before, {"op": "open", "size": 2}]).process(image)["open"]
    assert np.argwhere(found).tolist() == [[5, 5], [5, 6], [6, 5], [6, 6]]
    assert found[5, 5] == (255 if before else 99)


@pytest.mark.parametrize("before", [[], [{"op": "threshold", "value": 0}]], ids=["bytes", "bits"])
def test_a_thin_band_survives_an_opening_along_every_edge(build, before):
    image, chain = np.zeros((9, 9), np.uint8), build([*before, {"op": "open", "size": 3}])
    image[:2] = 255
    for turns in range(4):
        assert_array_equal(chain.process(np.rot90(image, turns))["open"], np.rot90(image, turns))


@pytest.mark.parametrize(("connectivity", "count"), [(4, 113), (8, 1)])
def test_a_chessboard_of_blobs(build, connectivity, count):
    board = np.uint8(255 * (np.indices((15, 15)).sum(0) % 2 == 0))
    table = build([{"op": "blobs", "connectivity": connectivity}]).process(board)["blobs"]
    assert (len(table), table["area"].sum()) == (count, 113)


def test_a_wide_gaussian_keeps_a_flat_frame_flat(backend):
    flat = np.full((200, 200, 3), 200, np.uint8)
    assert_array_equal(run(backend, [{"op": "gaussian", "size": 151, "sigma": 30}], flat), flat)


@pytest.mark.parametrize("view", [np.s_[3:116, 5:118], np.s_[:, ::2], np.s_[..., ::-1]], ids=str)
def test_a_filter_sees_nothing_outside_a_view(backend, view):
    image = noise(128, 120, 3)[view]
    wanted = cv2.GaussianBlur(image.copy(), (5, 5), 0)
    assert_array_equal(run(backend, [{"op": "gaussian", "size": 5}], image), wanted)


def test_red_wraps_round_and_gives_six_sweets(backend, media):
    image = cv2.imread(str(media / "smarties.png"))
    assert np.count_nonzero(run(backend, RED, image)) == 12_427
    table = run(backend, [*RED, {"op": "open", "size": 5, "shape": "ellipse"}, {"op": "blobs"}], image)
    assert table["area"].tolist() == [2407, 2330, 2133, 2117, 1901, 1373]


@pytest.mark.gpu
def test_large_morphology():
    image = noise(3000, 2000)
    wanted = cv2.dilate(image, np.ones((43, 43), np.uint8))
    assert_array_equal(run("cuda", [{"op": "dilate", "size": 43}], image), wanted)
