"""Regions give the answers of crops made by hand."""

import json

import answering
import cv2
import numpy as np
import pytest
from detectors import built
from interface import printed
from torch import nn

import vitis_offload
from vitis_offload import OffloadError
from vitis_offload.media.frames import as_frame, frame_in
from vitis_offload.tasks.result import Result
from vitis_offload.vision.regions import Region

FRAME = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8), (200, 120))
BOXES = np.array([[11.7, 21.2, 90.9, 80.5], [-30, -9, 50, 60], [151, 71, 300, 300]])
CROPS = [FRAME[21:80, 11:90], FRAME[:60, :50], FRAME[71:, 151:]]
QUAD = np.float32([[40, 20], [150, 45], [140, 95], [25, 75]])
FACE = np.float32([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    monkeypatch.setattr("vitis_offload.cli.process.tune", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)


def cut(points, frame=FRAME, margin=0):
    return Region(np.float32(points), margin, frame.shape, (112, 112)).cut(frame)


def apart(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).max()


def test_boxes_for_each_task(classifier, segmenter):
    detector, classify, segment = map(vitis_offload.load, (built("yolov8"), classifier, segmenter))
    for at, (crop, (x, y)) in enumerate(zip(CROPS, BOXES[:, :2].clip(0).astype(int))):
        assert np.array_equal(classify.predict(FRAME, regions=BOXES)[at].scores, classify.predict(crop).scores)
        found, expected = detector.predict(FRAME, regions=BOXES)[at], detector.predict(crop)
        assert len(found) and np.allclose(found.boxes, expected.boxes + np.array([x, y, x, y]), atol=1e-3)
        mask = np.zeros(FRAME.shape[:2], int)
        mask[y:, x:][: crop.shape[0], : crop.shape[1]] = segment.predict(crop)
        assert mask.any() and np.array_equal(segment.predict(FRAME, regions=BOXES)[at], mask)


def test_depth_points_text_and_embeddings(photos, tmp_path):
    regions, crop, shift = [BOXES[0], [5, 5, 5, 9]], CROPS[0], np.array([11, 21, 0])
    layers = nn.Sequential(nn.Conv2d(3, 16, 8), nn.Flatten())
    options = {"calib": photos, "preprocessing": "0to1", "task": "embed", "effort": "fast", "schedule": "safe"}
    bundles = [*map(answering.built, ("depth", "landmarks", "text"))]
    bundles.append(vitis_offload.build(layers, (1, 3, 8, 8), output=tmp_path / "embed", **options))
    depth, points, text, embed = map(vitis_offload.load, bundles)

    whole, empty = depth.predict(FRAME, regions=regions)
    assert np.array_equal(whole[21:80, 11:90], depth.predict(crop)) and np.isfinite(whole).sum() == 59 * 79
    assert np.isnan(empty).all()
    found, empty = points.predict(FRAME, regions=regions)
    assert np.allclose(found.keypoints, points.predict(crop).keypoints + shift, atol=1e-4) and not len(empty)
    frame = np.pad(answering.stripes("a#-é"), ((21, 9), (11, 9), (0, 0)))
    assert [line.text for line in text.predict(frame, regions=[[11, 21, 131, 41], regions[1]])] == ["a#é", ""]
    found, empty = embed.predict(FRAME, regions=regions)
    assert np.array_equal(found.embedding, embed.predict(crop).embedding) and not empty.embedding.size

    cv2.imwrite(photo := str(tmp_path / "in.png"), FRAME)
    for bundle, model, key in zip(bundles, (depth, points, text, embed), ("depth", "keypoints", "text", "embedding")):
        (streamed,) = model.stream([FRAME])
        assert streamed.index == 0 and streamed._repr_jpeg_().startswith(b"\xff\xd8")
        words = ["run", built("yolov8").path, photo, "--then", bundle.path, "--max-det", 2, "-o", tmp_path / "out.png"]
        assert key in printed(*words)["results"][0]["then"][0]


def test_a_region_with_no_pixels_gives_no_rows(classifier, segmenter):
    empty = [[10, 20, 90, 20], [300, 0, 400, 50], [50, 50, 10, 10], [np.nan] * 4, [-9e30, 0, -1e30, 9]]
    for bundle in (classifier, built("yolov8")):
        model = vitis_offload.load(bundle)
        assert [found.names for found in model.predict(FRAME, regions=empty)] == [[]] * 5
        assert model.predict(FRAME, regions=[]) == []
        for points in (np.zeros((4, 2)), np.ones((5, 2)), QUAD + 999):
            assert not len(model.predict(FRAME, regions=[points])[0])
    assert not np.any(vitis_offload.load(segmenter).predict(FRAME, regions=empty))


@pytest.mark.parametrize("order", ["rgb", "nv12", "yuyv"])
def test_any_order_of_pixels(order):
    shape = {"rgb": (120, 200, 3), "nv12": (180, 200), "yuyv": (120, 200, 2)}[order]
    frame = frame_in(np.random.default_rng(0).integers(0, 256, shape, np.uint8), order)
    for points in (BOXES[0].reshape(2, 2), QUAD):
        assert not apart(cut(points, frame), cut(points, as_frame(frame).copy()))


def test_a_margin():
    assert not apart(cut([[40, 40], [80, 60]], margin=0.25), FRAME[35:65, 30:90])
    assert not apart(cut([[40, 40], [80, 40], [80, 60], [40, 60]], margin=0.25), FRAME[35:65, 30:90])


@pytest.mark.parametrize("shift", [0, 70])
def test_corners_are_straightened_as_opencv_does(shift):
    quad = QUAD + np.float32([shift, 0])
    rows, columns, _ = (ours := cut(quad)).shape
    matrix = cv2.getPerspectiveTransform(quad, np.float32([[0, 0], [columns, 0], [columns, rows], [0, rows]]))
    assert (rows, columns) == (57, 116) and apart(ours, cv2.warpPerspective(FRAME, matrix, (columns, rows))) <= 5
    for order in ([2, 1, 0, 3], [0, 1, 3, 2]):  # as a detector gives them, and row by row
        assert not apart(cut(quad[order]), ours)
    assert cut(quad * 1e6 - 5e7).size <= 4 * FRAME.size


def test_a_face_is_aligned():
    turned = cv2.getRotationMatrix2D((20, 90), 25, 0.7) + np.array([[0, 0, 50], [0, 0, 0]])
    expected = cv2.warpAffine(FRAME, cv2.invertAffineTransform(turned), (112, 112))
    assert apart(cut(FACE @ turned[:, :2].T + turned[:, 2]), expected) <= 5


def test_answers_come_back_from_a_straightened_region(segmenter):
    quarter_turn, crop = [[120, 10], [120, 110], [50, 110], [50, 10]], np.rot90(FRAME[10:110, 51:121])
    model = vitis_offload.load(segmenter)
    (mask,) = model.predict(FRAME, regions=[quarter_turn])
    assert np.array_equal(np.rot90(mask[10:110, 51:121]), model.predict(crop)) and mask.any()
    model = vitis_offload.load(built("yolov8"))
    (found,), (x0, y0, x1, y1) = model.predict(FRAME, regions=[quarter_turn]), model.predict(crop).boxes.T
    assert len(found) and np.allclose(found.boxes.T, [120 - y1, 10 + x0, 120 - y0, 10 + x1], atol=1e-3)
    assert np.allclose(found.region, quarter_turn)


def test_a_result_gives_its_corners_or_its_faces(classifier):
    model = vitis_offload.load(classifier)
    for name, points in (("corners", QUAD[None]), ("keypoints", np.c_[FACE, np.ones(5)][None])):
        (ours,) = model.predict(FRAME, regions=Result(boxes=BOXES[:1], scores=np.ones(1), **{name: points}))
        assert np.array_equal(ours.region, model.predict(FRAME, regions=points)[0].region)
    for wrong in ({"regions": np.zeros((3, 6))}, {"regions": "a"}, {"regions": BOXES, "margin": -1}, {"margin": 1}):
        with pytest.raises(OffloadError, match="region"):
            model.predict(FRAME, **wrong)


def test_run_then_draws_and_writes_both(classifier, segmenter, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cv2.imwrite("in.png", FRAME)
    first, found = built("yolov8").path, vitis_offload.load(built("yolov8")).predict(FRAME)
    expected = vitis_offload.load(classifier).predict(FRAME, regions=found, margin=0.1)
    flags = ["--then-classes", found.names[0], "--margin", 0.1, "-o", "out.png"]
    (entry,) = printed("run", first, "in.png", "--then", classifier.path, *flags)["results"]
    best = [x.scores[0] if name == found.names[0] else None for x, name in zip(expected, found.names)]
    assert [inner and inner["top5"][0]["score"] for inner in entry["then"]] == best
    found.names = [
        name if score is None else f"{name}: {x.names[0]}" for name, score, x in zip(found.names, best, expected)
    ]
    assert np.array_equal(cv2.imread("out.png"), found.draw())

    writer = cv2.VideoWriter("in.avi", cv2.VideoWriter_fourcc(*"MJPG"), 10, (200, 120))
    writer.write(FRAME)
    writer.release()
    for second, key in ((first, "boxes"), (segmenter.path, "pixels")):
        words = ["run", first, "in.avi", "--then", second, "--max-det", 3, "--track", "-o"]
        printed(*words, "out.avi")
        printed(*words, "out.jsonl")
        entry = json.loads((tmp_path / "out.jsonl").read_text())
        assert len(entry["then"]) == len(entry["ids"]) > 0 and entry["then"][0][key]
