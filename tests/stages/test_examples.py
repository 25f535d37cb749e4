"""The example configs, from a file to the results, through the real command."""

import json

import cv2
import numpy as np

from tests.harness import ROOT


def process(rig, backend, example, source):
    result = rig.vidmill("process", ROOT / "examples" / example, source, "-o", "out", "--backend", backend)
    assert result.returncode == 0, result.stderr
    return rig.folder / "out"


def test_stereo_gives_each_eye_its_own_mask(rig, backend):
    colours = np.random.default_rng(0).integers(0, 256, (60, 190, 3), np.uint8)
    frame = cv2.resize(colours, (4416, 1242), interpolation=cv2.INTER_NEAREST)
    cv2.imwrite(str(rig.folder / "pair.png"), frame)
    out = process(rig, backend, "stereo.toml", "pair.png")
    for name, eye in zip(("left", "right"), np.hsplit(frame, 2), strict=True):
        mask = cv2.inRange(cv2.cvtColor(eye, cv2.COLOR_BGR2HSV), (20, 60, 60), (90, 255, 255))
        wanted = cv2.morphologyEx(mask, cv2.MORPH_OPEN, np.ones((11, 11)))
        assert wanted.any()
        assert np.array_equal(cv2.imread(str(out / name / "000000.png"), cv2.IMREAD_UNCHANGED), wanted)


def test_stereo_runs_as_it_is_written(rig, backend):
    rig.start(ROOT / "examples/stereo.toml", backend=backend)
    for eye in ("left", "right"):
        with rig.subscribe(eye, "stereo") as subscriber:
            assert subscriber.recv(timeout=30).image.shape == (1242, 2208)


def test_motion_finds_what_moves_in_the_demo(rig, backend):
    rig.start(ROOT / "examples/motion.toml", backend=backend)
    with rig.subscribe("blobs", "motion") as subscriber:
        assert any(len(subscriber.recv(timeout=30).blobs) for _ in range(30))


def test_motion_on_footage_finds_opencvs_blobs(rig, backend, media):
    clip = media / "bottle-detection.mp4"
    (table,) = process(rig, backend, "motion.toml", clip).rglob("*.jsonl")
    found = [[blob["area"] for blob in json.loads(line)["blobs"]] for line in table.read_text().splitlines()]

    video, background, wanted = cv2.VideoCapture(str(clip)), None, []
    while (frame := video.read()[1]) is not None:
        frame = frame.astype(np.float32)
        background = frame if background is None else background
        moving = cv2.bitwise_not(cv2.inRange(cv2.absdiff(frame, background), (0, 0, 0), (25, 25, 25)))
        background = background + (frame - background) * np.float32(0.05)
        stats = cv2.connectedComponentsWithStats(cv2.morphologyEx(moving, cv2.MORPH_OPEN, np.ones((5, 5))))[2]
        wanted.append(sorted((area for area in stats[1:, cv2.CC_STAT_AREA] if area >= 100), reverse=True))
    assert found == wanted
    assert not found[0] and 0 < sum(map(bool, found)) < len(found)
