"""From a frame to boxes."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import numpy_heads
import pytest
import torch
import torchvision
from detectors import ANCHORS, KINDS, NAMES, SIZE, Detector, built, wide_and_tall, yolov8n
from support import analyse, command, offload_json, shared

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.detection import Detection
from vitis_offload.bundle.manifest import MappedPort, parse, port_map
from vitis_offload.data.objects import read_truth
from vitis_offload.data.truth import ModelClasses
from vitis_offload.dpu.program import Port
from vitis_offload.errors import OffloadError
from vitis_offload.measure.bench import bench
from vitis_offload.media.preprocess import Preprocessing
from vitis_offload.tasks import task_of
from vitis_offload.tasks.result import Result
from vitis_offload.vision.detecting import Decoder, Selection


def frame(rows, columns, seed=0):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (5, 6, 3), np.uint8), (columns, rows))


def own_outputs(model, image):
    outputs = model(model.preprocess(image, "bgr"))
    return list(outputs) if isinstance(outputs, tuple) else [outputs]


def plainly(model, image, conf, iou=None, *more):
    selection = conf, iou or model.task.options().iou, *more
    found = numpy_heads.detect(model.bundle.manifest, own_outputs(model, image), image.shape[:2], *selection)
    return Result(**dict(zip(("boxes", "scores", "classes"), found)), names=model.task.names(found[2]))


def check_same(found, expected):
    # Equal softmax scores differ in their last bit between libraries, so their order may.
    ours, theirs = (np.lexsort((x.classes, *x.boxes.round().T)) for x in (found, expected))
    assert len(found) > 0 and found.classes[ours].tolist() == expected.classes[theirs].tolist()
    np.testing.assert_allclose(found.boxes[ours], expected.boxes[theirs], atol=0.01)
    np.testing.assert_allclose(found.scores[ours], expected.scores[theirs], atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_the_fast_route_gives_the_boxes_of_the_models_own_outputs(kind):
    result = built(kind)
    model = vitis_offload.load(result)
    described = model.bundle.manifest.detection
    assert len(result.report["subgraphs"]) == 1 + (kind == "attending")
    assert kind in ("unusual", "ssd") or any(
        isinstance(port, MappedPort) for port in model.bundle.manifest.subgraphs[-1].outputs
    )
    assert bool(described.grids) == (kind != "unusual")
    assert bool(model.bundle.manifest.input_table) == (kind != "unusual")
    assert any("decode the model's whole output" in warning for warning in result.report["warnings"]) == (
        kind == "unusual"
    )
    for image, conf in ((frame(108, 192), 0.2), (frame(200, 75, 1), 0.3), (frame(31, 33, 2), 0.0)):
        found, expected = model.predict(image, conf), plainly(model, image, conf)
        check_same(found, expected)
        check_same(model.task.decode(own_outputs(model, image), image, model.task.options(conf=conf)), expected)
        selection = Selection(0.05, 0.65, 1000, every_class=True)
        answer, outputs = model.answer_and_outputs(image, selection)
        check_same(answer, plainly(model, image, *selection[:4]))
        assert all(map(np.array_equal, outputs, own_outputs(model, image)))
        assert (np.diff(found.scores) <= 0).all() and found.scores.min() > conf
        assert found.boxes.min() >= 0 and (found.boxes[:, 2:] <= image.shape[1::-1]).all()
        assert set(found.names) <= set(NAMES)
    nothing = model.predict(image, conf=1)
    assert nothing.boxes.shape == (0, 4) and np.array_equal(nothing.draw(), image)


@pytest.mark.slow
def test_yolov8n_finds_what_is_in_a_wide_and_a_tall_photo():
    model = vitis_offload.load(yolov8n())
    assert model.bundle.manifest.input_table and len(model.bundle.manifest.subgraphs) == 1
    labelled = [("person", (449, 118, 500, 241)), ("refrigerator", (245, 185, 411, 541))]
    for photo, (name, box) in zip(wide_and_tall(), labelled):
        found, expected = model.predict(photo), plainly(model, cv2.imread(str(photo)), 0.25)
        assert found.names == expected.names and found.names[0] == name
        np.testing.assert_allclose(found.boxes, expected.boxes, atol=0.01)
        np.testing.assert_allclose(found.boxes[0], box, atol=25)


@pytest.mark.slow
def test_yolov8n_scores_what_its_source_does_and_keeps_it_in_int8():
    result = offload_json("eval", yolov8n().path, "--data", shared("coco", "data.yaml"))
    assert result["samples"] == 128 and result["float"]["map"] == pytest.approx(35.6, abs=0.5)
    assert result["int8"]["map"] > result["float"]["map"] - 2.5 and result["outputs"][0]["match"] > 88
    classes = ModelClasses(80, 0, Bundle(yolov8n()).manifest.classes)
    both = (read_truth(shared("coco", name), classes, None) for name in ("data.yaml", "instances_val.json"))
    yolo, coco = (sorted((x.path.name, y.category) for x in truth.photos for y in x.objects) for truth in both)
    assert len(yolo) == 898 and yolo == coco


def test_the_anchors_and_strides_are_found():
    grids = vitis_offload.load(built("yolov5")).bundle.manifest.detection.grids
    assert np.allclose([grid.anchor for grid in grids], ANCHORS.reshape(6, 2))
    assert np.allclose(
        [(*grid.stride, grid.rows, grid.columns) for grid in grids[2:4]], [(8, 8, 8, 12), (16, 16, 4, 6)]
    )


@pytest.mark.parametrize("kind", ["yolov8", "yolov5", "ssd"])
def test_thresholds_honour_each_channels_scale_and_offset(kind):
    model, generator = vitis_offload.load(built(kind)), np.random.default_rng(0)
    manifest, ports = model.bundle.manifest, []
    for port in manifest.subgraphs[-1].outputs:
        scale, offset = generator.uniform(0.3, 1, port.shape[-1]), generator.uniform(-3, 0, port.shape[-1])
        ports.append(MappedPort.of(Port(port.name, port.shape, 5, port.region, port.address), scale, offset))
        assert np.allclose(port_map(ports[-1]), (scale / 32, offset))
    manifest.subgraphs[-1].outputs = ports
    assert parse(manifest.to_json(), "it").subgraphs[-1].outputs == ports
    decoder, whole = Decoder(manifest.detection, SIZE, ports), [(side, side, 0) for side in SIZE]
    outputs = [generator.integers(-128, 128, port.shape, np.int8) for port in ports]
    every, passing = (decoder.detect(outputs, Selection(conf, 1, 5000, True), whole)[0] for conf in (0, 0.5))
    assert 0 < len(passing["scores"]) < len(every["scores"])
    assert all(np.array_equal(every[name][every["scores"] > 0.5], passing[name]) for name in every)


def test_suppression_is_torchvisions():
    generator = np.random.default_rng(0)
    boxes, scores = generator.uniform(20, 90, (700, 4)) + np.array([50, 50, 0, 0]), generator.uniform(0, 1, (700, 3))
    corners = torchvision.ops.box_convert(torch.tensor(boxes), "cxcywh", "xyxy")
    kept = torchvision.ops.batched_nms(corners, *torch.tensor(scores).max(1), 0.6)
    assert len(kept) > 130
    decoder, output = Decoder(Detection("yolov8", 3), (200, 200)), np.hstack([boxes, scores]).T[None]
    for most in (1000, 20):
        found = decoder.detect([output], Selection(0, 0.6, most), [(200, 200, 0)] * 2)[0]
        assert np.allclose(found["boxes"], corners[kept[:most]], atol=1e-4)


@pytest.mark.parametrize("letterbox", ["centre", "top-left", None])
@pytest.mark.parametrize("size", [(300, 900), (901, 333)])
def test_a_box_returns_to_where_it_was_in_the_frame(letterbox, size):
    model, image = vitis_offload.load(built("yolov8")), np.zeros((*size, 3), np.uint8)
    image[60:240, 30:270] = 255
    steps = Preprocessing(interpolation="opencv", letterbox=letterbox)
    x, y, width, height = cv2.boundingRect((steps.resized(image, SIZE)[:, :, 0] > 127).astype(np.uint8))
    seen = np.float32([x + width / 2, y + height / 2, width, height, 0, 0.9, 0]).reshape(1, 7, 1)
    found = task_of(replace(model.bundle.manifest, preprocessing=steps)).decode([seen], image)
    assert found.names == ["traffic light"] and np.abs(found.boxes - [30, 60, 270, 240]).max() <= 8
    assert (found.draw(image) != image).any() and image.max(2).sum() == 255 * 180 * 240


def test_a_letterbox_is_grey_and_comes_off_again():
    steps, image = Preprocessing(letterbox="centre"), np.full((10, 40, 3), 7, np.uint8)
    boxed = steps.resized(image, (20, 20))
    assert boxed[:, 3, 0].tolist() == [114] * 7 + [7] * 5 + [114] * 8
    assert (steps.unpadded(boxed.repeat(2, 0), image.shape[:2], (1, 3, 20, 20)) == np.full((10, 20, 3), 7)).all()


def test_predict_takes_paths_grey_frames_and_threads(tmp_path):
    model, image = vitis_offload.load(built("attending")), frame(80, 100)
    cv2.imwrite(str(tmp_path / "é.png"), image)
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(model.predict, [image, tmp_path / "é.png", grey, np.dstack([grey] * 4)] * 2))
    assert all(np.array_equal(found[a].boxes, found[b].boxes) for a, b in ((0, 1), (2, 3), (0, 4), (2, 7)))
    for bad, message in ((None, "cv2.imread"), (image / 255, "uint8"), (image[:0], "shape"), ("gone.jpg", "gone.jpg")):
        with pytest.raises(OffloadError, match=message):
            model.predict(bad)
    with pytest.raises(OffloadError, match="conf must be a number from 0 to 1"):
        model.predict(image, conf=25)


def test_predict_for_the_other_tasks(classifier, segmenter, photos):
    photo = photos / "photo0.png"
    model = vitis_offload.load(classifier)
    assert model.predict(photo).classes[0] == model(model.preprocess(photo)).argmax()
    assert vitis_offload.load(segmenter).predict(cv2.imread(str(photo))).shape == (40, 56)


def test_bench_times_the_way_from_frame_to_boxes():
    stages = bench(vitis_offload.load(built("yolov8")).device, repeat=2)["measured"]["frame_to_boxes_ms"]
    assert stages.pop("total") == pytest.approx(sum(stages.values())) and min(stages.values()) > 0


def test_a_head_that_does_not_fit_is_refused_and_one_that_does_is_suggested():
    with pytest.raises(OffloadError, match=r"reads \(1, 4 \+ classes, 126\).* returns \(1, 360, 8\).*--head yolov5"):
        analyse(Detector("yolov5"), (1, 3, *SIZE), head="yolov8")
    with pytest.raises(OffloadError, match=r"returns \(1, 120, 8\).*Try --head yolox"):
        analyse(Detector("yolox"), (1, 3, *SIZE), head="yolov5")
    with pytest.raises(OffloadError, match=r"needs --head.*Try --head ssd"):
        analyse(Detector("ssd"), (1, 3, *SIZE), task="detect")
    assert "With --head yolov8" in analyse(Detector("yolov8"), (1, 3, *SIZE)).report()["warnings"][0]


def test_predicting_imports_no_drawing_data_sets_or_scoring(photos):
    script = "import sys,vitis_offload as o;o.load(sys.argv[1], 'simulator').predict(sys.argv[2]); print(*sys.modules)"
    loaded = command([sys.executable, "-c", script, built("yolov8").path, photos / "photo0.png"]).stdout.split()
    ours = {word for name in loaded if name.startswith("vitis_offload.") for word in name.split(".")}
    assert "predict" in ours and not ours & {"drawing", "data", "scoring", "score", "show", "measure"}


@pytest.mark.parametrize("damage", [{"pixel": 10**6}, {"output": 9}, {"count": 2}, {"channel": -1}])
def test_a_grid_outside_its_tensor_is_damage(damage):
    data = json.loads((built("yolov8").path / "manifest.json").read_text())
    data["detection"]["grids"][0]["scores"] |= damage
    with pytest.raises(OffloadError, match="damaged"):
        parse(json.dumps(data), "it")
