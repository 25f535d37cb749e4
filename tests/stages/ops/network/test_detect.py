"""`detect` against a plain decoder, for each family of detectors."""

from contextlib import closing

import numpy as np
import pytest

from pipeline import Pipeline
from pipeline.executors.cpu import CpuBackend
from pipeline.executors.runner import Runner
from pipeline.plan.listing import listing
from stages.chain import read_chain
from stages.core.formats import Picture
from tests.harness.models import (
    ANY,
    assert_rows,
    corners_of,
    crowd,
    fixed_model,
    plain_boxes,
    require_provider,
    yolov8,
)
from tests.harness.oracle import noise, plan_for, run

WIDE = noise(64, 32, 3)
LETTERBOXED = {"picture": (64, 32), "scale": (0.5, 0.5), "offset": (0, 8)}
STRETCHED = {"picture": (64, 32), "scale": (0.5, 1)}
CELLS = np.array([(x, y, side) for side in (8, 16, 32) for y in range(32 // side) for x in range(32 // side)])


def detect(backend, path, image=WIDE, **keys):
    return run(backend, [{"op": "detect", "model": path, **keys}], image)["detect"]


def best_of(boxes, shares, iou=0.45, **options):
    return plain_boxes(corners_of(boxes), shares.max(axis=1), shares.argmax(axis=1), iou=iou, **options)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_yolov8(either, path, dtype):
    boxes, shares = (each.astype(dtype).astype(np.float32) for each in crowd(len(CELLS), 3))
    rows = best_of(boxes, shares)
    assert 3 < len(rows) < (shares.max(axis=1) > 0.25).sum()
    assert_rows(detect(either, yolov8(path, boxes, shares, dtype), max_detections=32), rows, **LETTERBOXED)


def test_yolov5(either, path):
    boxes, shares = crowd(3 * len(CELLS), 4)
    fixed_model(path, {"output0": np.hstack([boxes, shares])[None]})
    rows = best_of(boxes, shares[:, 1:] * shares[:, :1])
    assert_rows(detect(either, path, max_detections=32), rows, **LETTERBOXED)


def test_yolox(either, path):
    raw = np.random.default_rng(1).uniform(-0.5, 1, (len(CELLS), 4)).astype(np.float32)
    shares = crowd(len(CELLS), 3)[1] ** 0.3
    fixed_model(path, {"output": np.hstack([raw, shares])[None]})
    boxes = np.hstack([raw[:, :2] + CELLS[:, :2], np.exp(raw[:, 2:])]) * CELLS[:, 2:]
    rows = best_of(boxes, shares[:, 1:] * shares[:, :1])
    assert_rows(detect(either, path, max_detections=32), rows, (64, 32), (0.5, 0.5))


def test_an_export_that_needs_no_suppression_gets_none(either, path):
    rows = np.array(
        [[2, 9, 20, 20, 0.5, 7], [2, 9, 20, 21, 0.75, 7], [1, 1, 9, 9, 0.25, 1], [0] * 6], np.float32
    )
    fixed_model(path, {"output0": rows[None]})
    assert_rows(detect(either, path, max_detections=8), rows[[1, 0]], **LETTERBOXED)


def test_a_class_past_the_last_label_keeps_its_boxes(either, path):
    rows = np.array([[2, 9, 20, 20, 0.75, 7], [1, 9, 9, 19, 0.5, 1], [0] * 6], np.float32)
    fixed_model(path, {"output0": rows[None]})
    keys = {"labels": ["cat", "dog"], "layout": "end2end", "max_detections": 8}
    assert_rows(detect(either, path, **keys), rows[:2], **LETTERBOXED)
    assert_rows(detect(either, path, classes=["dog"], **keys), rows[1:2], **LETTERBOXED)


def queries(classes):
    """Logits of which most find nothing, and boxes as shares of the picture."""
    logits = np.random.default_rng(2).normal(-6, 1, (12, classes)).astype(np.float32)
    logits[[1, 4, 4, 9], [2, 0, 1, 1]] = 6, 5, 5.5, 4
    return logits, crowd(12, 1, size=1)[0]


def test_detr(either, path):
    logits, boxes = queries(5)
    logits[:, -1] = 3
    mask = {"pixel_mask": ((ANY, 64, 64), "int64")}
    fixed_model(path, {"logits": logits[None], "pred_boxes": boxes[None]}, more=mask)
    shares = (np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True))[:, :-1]
    assert_rows(detect(either, path, max_detections=8), best_of(32 * boxes, shares, None), **STRETCHED)


def test_a_query_with_sigmoids_may_find_two_classes(either, path):
    logits, boxes = queries(5)
    fixed_model(path, {"dets": boxes[None], "labels": logits[None]})
    scores, classes = 1 / (1 + np.exp(-logits.ravel())), np.tile(np.arange(5), 12)
    rows = plain_boxes(corners_of(32 * boxes).repeat(5, axis=0), scores, classes)
    assert len(rows) == 4
    assert_rows(detect(either, path, max_detections=8), rows, **STRETCHED)


def test_rtdetr_that_decodes_its_own_boxes(either, path):
    boxes, shares = crowd(6, 3)
    corners, scores, classes = corners_of(boxes), shares.max(axis=1), shares.argmax(axis=1)
    outputs = {"labels": classes[None], "boxes": corners[None], "scores": scores[None]}
    fixed_model(path, outputs, more={"orig_target_sizes": ((ANY, 2), "int64")})
    assert_rows(detect(either, path, max_detections=8), plain_boxes(corners, scores, classes), **STRETCHED)


@pytest.mark.parametrize("with_ids", [False, True])
def test_ultralytics_rtdetr(path, with_ids):
    boxes, shares = crowd(9, 3, size=1)
    columns = [shares.max(axis=1), shares.argmax(axis=1)] if with_ids else [shares]
    table = np.column_stack([boxes, *columns]).astype(np.float32)
    fixed_model(path, {"output0": table[None]}, names=dict(enumerate("abc")))
    assert_rows(detect(CpuBackend(), path), best_of(32 * boxes, shares, None), **STRETCHED)


@pytest.mark.parametrize(
    ("layout", "columns", "row", "wanted"),
    [
        ("yolov5", 6, 0, 114 / 255),
        ("yolov5", 6, 16, 0.8),
        ("yolox", 6, 0, 0),
        ("yolox", 6, 16, 114),
        ("ultralytics_rtdetr", 5, 0, 0.8),
    ],
)
def test_each_family_gets_the_picture_that_it_was_trained_on(path, layout, columns, row, wanted):
    """The score is the first plane's value in that row, over 256."""
    table = np.zeros((1, len(CELLS), columns), np.float32)
    gain = table.copy()
    table[0, 0], gain[0, 0, -1] = [*[16, 16, 16, 16, 1][: columns - 1], 0.25], 1 / 256
    fixed_model(path, {"out": table}, gains={"out": gain}, at=32 * row)
    (found,) = detect(
        CpuBackend(), path, np.full((32, 64, 3), (0, 0, 204), np.uint8), layout=layout, score=0.1
    )
    assert (found["score"] - 0.25) * 256 == pytest.approx(wanted, abs=1e-4)


def test_a_detr_of_any_size_gets_the_size_that_transformers_gives_it(path):
    logits, boxes = queries(5)
    fixed_model(path, {"logits": logits[None], "pred_boxes": boxes[None]}, (ANY, 3, ANY, ANY))
    for keys, size, wanted in [
        ({}, (640, 360), "750×1333"),
        ({}, (480, 640), "1066×800"),
        ({"size": [96, 64]}, (9, 9), "64×96"),
    ]:
        plan = plan_for([{"op": "detect", "model": path, "layout": "detr", **keys}], noise(*size, 3))
        assert f"1×3×{wanted} float32" in listing(plan)


def test_classes_are_chosen_by_name_or_number(either, path):
    boxes, shares = crowd(len(CELLS), 3)
    yolov8(path, boxes, shares, names={0: "person", 1: "car", 2: "dog"})
    rows = best_of(boxes, shares, score=0.5, iou=0.2)
    table = detect(either, path, classes=["dog", 0], score=0.5, iou=0.2, max_detections=32)
    assert set(table["class_id"]) == {0, 2}
    assert_rows(table, rows[rows[:, 5] != 1], **LETTERBOXED)


def test_numbers_that_are_not_finite_give_no_row(either, path):
    boxes, shares = np.full((len(CELLS), 4), 16, np.float32), np.zeros((len(CELLS), 2), np.float32)
    shares[:6] = [[0.9, 0], [0.9, 0], [0.9, 0], [np.nan] * 2, [np.inf, 0], [np.nan, 0.5]]
    boxes[[0, 1, 2], [0, 2, 3]] = np.nan, np.inf, 0
    table = detect(either, yolov8(path, boxes, shares), max_detections=8)
    assert_rows(table, np.array([[8, 8, 24, 24, 0.5, 1]]), **LETTERBOXED)


def check_a_crowd(backend, path, count, classes, capacity, size=32, seed=0):
    boxes, shares = crowd(count, classes, size, seed)
    yolov8(path, boxes, shares, shape=(1, 3, size, size))
    stage = {"op": "detect", "model": path, "layout": "yolov8", "score": 0, "max_detections": capacity}
    rows, image = best_of(boxes, shares, score=0), noise(size, size, 3)
    with closing(Runner(backend, plan_for([stage], image))) as runner:
        for _ in range(1 if backend.simulated else 3):
            result = runner.run(image)
            assert result.found == {"detect": len(rows)}
            assert_rows(result.outputs["detect"], rows[:capacity], (size, size))


def test_more_of_a_class_than_a_block_takes_and_more_rows_than_the_table(either, path):
    check_a_crowd(either, path, 280, 1, 10)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("count", "classes", "capacity"), [(8400, 80, 300), (8400, 80, 8400), (25200, 1, 1), (999, 3, 256)]
)
def test_a_crowd_of_full_size(gpu, path, count, classes, capacity):
    check_a_crowd(require_provider(gpu), path, count, classes, capacity, 640, count)


def test_score_and_classes_change_with_no_new_executor(kernels, path):
    boxes, shares = crowd(len(CELLS), 3)
    stage = {"op": "detect", "model": yolov8(path, boxes, shares), "max_detections": 32}
    executor = require_provider(kernels).executor(plan_for([stage], WIDE), 1)
    assert executor.retune(plan_for([stage | {"score": 0.7, "classes": [1], "iou": 0.1}], WIDE))
    executor.close()


def test_a_model_is_read_again_only_if_its_file_has_changed(path):
    stages = [{"op": "detect", "model": yolov8(path, *crowd(len(CELLS), 3))}]
    (first,) = read_chain(stages)
    assert read_chain(stages)[0].model.model is first.model.model
    yolov8(path, *crowd(len(CELLS), 5))
    (second,) = read_chain(stages)
    assert second != first
    assert [len(stage.output(Picture()).labels) for stage in (first, second)] == [3, 5]


def test_labels_reach_the_caller_through_track(path):
    yolov8(path, *crowd(len(CELLS), 2), names={0: "person", 1: "car"})
    stages = [{"op": "detect", "model": path}, {"op": "track"}]
    with Pipeline(stages, outputs=["detect", "track"], backend="cpu") as pipeline:
        results = pipeline.process(WIDE)
    assert [list(results.meta[name]["labels"]) for name in ("detect", "track")] == [["person", "car"]] * 2


def test_a_track_keeps_to_its_class(path):
    """The box stays, and its class follows the picture's brightness."""
    table = np.zeros((1, 6, len(CELLS)), np.float32)
    gain = table.copy()
    table[0, :, 0], gain[0, 4:, 0] = [16, 16, 8, 8, 1, 0], [-1, 1]
    fixed_model(path, {"out": table}, gains={"out": gain})
    with Pipeline([{"op": "detect", "model": path}, {"op": "track"}], backend="cpu") as pipeline:
        rows = [pipeline.process(np.full((32, 32), level, np.uint8))["track"][0] for level in (0, 255, 0)]
    assert [(row["class_id"], row["track_id"]) for row in rows] == [(0, 0), (1, 1), (0, 0)]


def test_draw_writes_the_label(path, monkeypatch):
    written = []
    monkeypatch.setattr("cv2.putText", lambda image, text, *rest: written.append(text))
    yolov8(path, np.float32([[16, 16, 8, 8]]), np.float32([[0, 0.5]]), names={0: "person", 1: "car"})
    draws = [
        {"op": "draw", "name": f"{name}s", "input": "source", "table": name} for name in ("detect", "track")
    ]
    stages = [{"op": "detect", "model": path}, {"op": "track"}, *draws]
    run(CpuBackend(), stages, WIDE, outputs=["detects", "tracks"])
    assert set(written) == {"car 0.50", "0 car 0.50"}
