"""Scores of boxes, masks, keypoints and rotated boxes: by hand, and against pycocotools' own route."""

import json
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from support import shared

from vitis_offload.data.objects import read_truth
from vitis_offload.data.truth import Labelled, ModelClasses, Photo, Truth
from vitis_offload.errors import OffloadError
from vitis_offload.scoring import run_lengths
from vitis_offload.scoring.objects import ObjectScorer
from vitis_offload.scoring.shapes import rotated_overlaps, shapes_of

SIZE = (64, 96)


def found(boxes, scores, classes=None, **fields):
    boxes = np.array(boxes, float).reshape(-1, 4)
    return SimpleNamespace(
        boxes=boxes, scores=np.array(scores), classes=np.array(classes or [0] * len(boxes)), **fields
    )


def scored(path, objects, result, extra="", in_fractions=False):
    truth = Truth([Photo(path, "a", objects, in_fractions=in_fractions)], {0: 5})
    scorer = ObjectScorer(truth, shapes_of(extra, truth, (96, 96)))
    scorer.add("int8", path, SIZE, result)
    return scorer.scores([])["int8"]


def test_average_precision_by_hand(tmp_path):
    """A miss outranks the one hit, which overlaps by 0.72; a box inside a crowd counts for nothing."""
    objects = [Labelled(0, (0, 0, 10, 10)), Labelled(0, (50, 50, 40, 40), True)]
    result = found([[55, 55, 64, 64], [20, 20, 30, 30], [0, 0, 10, 7.2]], [0.9, 0.8, 0.7])
    assert scored(tmp_path, objects, result) == pytest.approx({"map": 25, "map50": 50})
    assert scored(tmp_path, objects, found([], [])) == {"map": 0, "map50": 0}


def test_run_lengths_are_pycocotools_own():
    random = np.random.default_rng(0)
    blob = np.zeros((700, 900), bool)
    blob[5:690, 400:] = True
    for mask in [blob, ~blob, blob[:2, :3], ~blob[:2, :3], *(random.random((9, 7)) < p for p in (0.1, 0.5, 0.9))]:
        ours = run_lengths.encoded(mask)
        assert ours["counts"].encode() == coco_masks.encode(np.asfortranarray(mask, np.uint8))["counts"]
        assert run_lengths.checked(ours) == ours
    for counts in ([3, 2], [7, -1], "5P", "\n"):
        with pytest.raises(ValueError, match="run lengths"):
            run_lengths.checked({"size": [2, 3], "counts": counts})


@pytest.mark.parametrize(
    ("name", "extra", "kind", "figure"),
    [("instances", "masks", "segm", "mask_map"), ("person_keypoints", "keypoints", "keypoints", "keypoint_map")],
)
def test_cocos_own_files_score_as_pycocotools_scores_them(name, extra, kind, figure, tmp_path):
    """What is found is the truth, crowds included, moved by a few pixels."""
    path, random = shared(f"coco/tiny/annotations/{name}_val2017.json"), np.random.default_rng(0)
    coco = COCO(path)
    ids = sorted(coco.cats)
    truth = read_truth(path, ModelClasses(len(ids), 0, [], 17 * (extra == "keypoints")))
    scorer = ObjectScorer(truth, shapes_of(extra, truth, SIZE))
    for photo in truth.photos:
        objects = coco.imgToAnns[photo.id]
        boxes = [np.cumsum(np.reshape(x["bbox"], (2, 2)), 0) + random.normal(0, 1) for x in objects]
        result = found(boxes, random.random(len(objects)), [ids.index(x["category_id"]) for x in objects])
        result.masks = (np.roll(coco.annToMask(x), random.integers(3), 1) > 0 for x in objects)
        result.keypoints = np.reshape([x.get("keypoints", [0] * 51) for x in objects], (-1, 17, 3)) + random.normal(
            0, 3
        )
        scorer.add("int8", photo.path, photo.size, result)
    ours = scorer.scores([])["int8"]
    (results := tmp_path / "results.json").write_text(json.dumps(scorer.results["int8"]))
    for theirs, key in (("bbox", "map"), (kind, figure)):
        judge = COCOeval(coco, coco.loadRes(str(results)), theirs)
        judge.evaluate(), judge.accumulate(), judge.summarize()
        assert 20 < ours[key] < 99 and [ours[key], ours[f"{key}50"]] == pytest.approx(100 * judge.stats[:2])
    scorer.load(results)
    assert scorer.scores([])["int8"] == ours


def test_yolos_polygons_and_points(tmp_path):
    mask, box = np.zeros(SIZE, bool), (0.25, 0.25, 0.5, 0.5)
    mask[16:48, 24:72] = True
    square = Labelled(0, box, outline=((0.25, 0.25, 0.75, 0.25, 0.75, 0.75, 0.25, 0.75),))
    figures = scored(tmp_path, [square], found([24, 16, 72, 48], [1], masks=[mask]), "masks", True)
    assert len(figures) == 6 and list(figures.values()) == pytest.approx([100] * 6)
    pair = [Labelled(0, box, keypoints=(0.5, 0.5, 2, 0, 0, 0)), Labelled(0, box, keypoints=(0,) * 6)]
    result = found([[24, 16, 72, 48]] * 2, [1, 0.5], keypoints=np.array([[[48, 32, 1], [9, 9, 1]]] * 2))
    assert scored(tmp_path, pair, result, "keypoints", True)["keypoint_map"] == pytest.approx(50.5, abs=0.1)


def test_labels_that_lack_what_the_model_finds(tmp_path):
    plain, result = Labelled(0, (0, 0, 9, 9)), found([0, 0, 9, 9], [1])
    assert set(scored(tmp_path, [plain], result, "masks")) == {"map", "map50"}
    with pytest.raises(OffloadError, match="1 of the 2 labelled objects have no outlines"):
        scored(tmp_path, [plain, plain._replace(outline=((0, 0, 9, 0, 9, 9),))], result, "masks")
    with pytest.raises(OffloadError, match="have no corners"):
        scored(tmp_path, [plain], result, "angle")


def test_rotated_boxes(tmp_path):
    def corners(degrees, shift=0):
        return cv2.boxPoints(((40 + shift, 30), (48, 12), degrees))

    # Moved along its length by d, the Bhattacharyya distance is d**2 / (8 * variance).
    wanted = [1, 1 - np.sqrt(1 - np.exp(-36 / (8 * 48**2 / 12)))]
    assert rotated_overlaps([corners(0)], [corners(180), corners(0, 6)])[0] == pytest.approx(wanted, abs=1e-3)
    truth = [Labelled(0, (0, 0, 1, 1), outline=(tuple(corners(45).ravel()),))]
    for degrees, expected in ((45, 100), (135, 0)):
        result = found([19, 9, 61, 51], [1], corners=corners(degrees)[None])
        assert scored(tmp_path, truth, result, "angle")["map"] == pytest.approx(expected)
