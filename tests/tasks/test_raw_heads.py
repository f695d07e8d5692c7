"""Faces and cut YOLOs: heads that decode each scale's raw values."""

import json
from functools import partial

import cv2
import numpy as np
import onnx
import onnxruntime
import pytest
import raw_detectors
import torch
from raw_detectors import KINDS, SIZE, STRIDES, RawDetector, as_rows, built, check_same_rows, levels_of, survivors
from support import Net, analyse, noise, shared
from torch import nn

import vitis_offload
from vitis_offload import heads, tasks
from vitis_offload.bundle.manifest import Manifest, TensorSpec, parse
from vitis_offload.data.anchors import read_anchors
from vitis_offload.errors import OffloadError
from vitis_offload.partitioning.logits import logit_channels
from vitis_offload.report.text import summary

pytestmark = pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
SHAPE = (1, 3, *SIZE)
FRAME = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8), SIZE[::-1])


def in_float(name, outputs, size=SIZE, anchors=None, **options):
    """What the head makes of a model's own outputs, with no build."""
    head = heads.forms(name)[0](size, heads.Stated(anchors=anchors and read_anchors(anchors)))
    assert head.class_count([y.shape for y in outputs]) and not head.objection(outputs)
    specs = {"inputs": [TensorSpec("x", (1, 3, *size))], "outputs": [TensorSpec("y", outputs[0].shape)]}
    task = tasks.task_of(Manifest("m", None, [], task="detect", detection=head.described(outputs), **specs))
    return as_rows(task.decode(outputs, None, task.options(max_det=3000, **options)))


def outputs_of(kind):
    scale = 128 if KINDS[kind][0] in ("yunet", "retinaface", "yolox") else 1
    return [y.detach().numpy() for y in RawDetector(kind)(torch.tensor(scale * noise(SHAPE)))]


@pytest.mark.parametrize("kind", KINDS)
def test_int8_is_decoded_as_the_familys_own_code_would(kind):
    model, name = vitis_offload.load(built(kind)), KINDS[kind][0]
    manifest, own = model.bundle.manifest, model(model.preprocess(FRAME, "bgr"))
    assert manifest.detection.grids and manifest.input_table and len(manifest.subgraphs) == 1
    assert parse(manifest.to_json(), "it").detection == manifest.detection
    for conf in (0.1, 0.45):
        wanted = survivors(getattr(raw_detectors, name), SIZE, levels_of(kind, own), conf, 1)
        check_same_rows(as_rows(model.predict(FRAME, conf, 1, max_det=3000)), wanted)
    found = model.predict(FRAME, 0.1)
    assert (set(found.names) == {"face"}) == (found.keypoints is not None) == ("yolo" not in name)
    assert ("YOLOv5's own anchors" in summary(built(kind).report)) == (name == "yolov5")


@pytest.mark.parametrize("kind", ["scrfd", "yunet", "retinaface"])
def test_a_faces_outputs_may_come_in_any_order_and_form(kind):
    outputs, options = outputs_of(kind), {"conf": 0.3, "iou": 0.4}
    wanted = survivors(getattr(raw_detectors, kind), SIZE, levels_of(kind, outputs), **options)
    shuffled = [outputs[at] for at in np.random.default_rng(0).permutation(len(outputs))]
    check_same_rows(in_float(kind, shuffled, **options), wanted)
    check_same_rows(in_float(kind, [y[0] for y in shuffled], **options), wanted)
    check_same_rows(in_float(kind, [y for y in shuffled if y.shape[2] != 10], **options), wanted[:, :6])


@pytest.mark.parametrize("kind", ["yolov5", "yolov8", "yolox"])
def test_a_cut_yolos_maps_may_come_in_any_order_and_layout(kind):
    outputs, options = outputs_of(kind), {"conf": 0.3, "iou": 0.5}
    wanted = survivors(getattr(raw_detectors, kind), SIZE, levels_of(kind, outputs), **options)
    forms = [outputs[::-1], [y.transpose(0, 2, 3, 1) for y in outputs]]
    if kind == "yolov5":
        apart = [y.reshape(1, 3, 8, *y.shape[2:]) for y in outputs]
        forms += [apart, [y.transpose(0, 1, 3, 4, 2) for y in apart], [y.transpose(0, 3, 4, 1, 2) for y in apart]]
    else:
        cuts = [4, 5] if kind == "yolox" else [64]
        parts = [np.split(y, cuts, 1) for y in outputs]
        squashed = [[box, *map(raw_detectors.sigmoid, others)] for box, *others in parts]
        forms += [sum(parts, []), sum(squashed, [])[::-1], list(map(np.hstack, squashed))]  # noqa: RUF017
    for form in forms:
        check_same_rows(in_float(kind, form, **options), wanted)


def test_anchors_come_from_numbers_a_yaml_or_a_cfg(tmp_path):
    outputs, anchors = outputs_of("yolov5"), raw_detectors.ANCHORS // 3
    listed = ",  ".join(f"{a},{b}" for a, b in anchors.reshape(-1, 2))
    (tmp_path / "m.yaml").write_text("nc: 3\nanchors:\n" + "".join(f"  - {x.ravel().tolist()} # P\n" for x in anchors))
    masks = ("6,7,8", "3,4,5", "0,1,2")
    for name, more in (("old.cfg", "scale_x_y = 1.2"), ("new.cfg", "scale_x_y=2.0\nnew_coords=1")):
        layers = "".join(f"[yolo]\nmask = {mask}\n# anchors = 1,1\nanchors = {listed}\n{more}\n\n" for mask in masks)
        (tmp_path / name).write_text(f"[net]\nwidth=96\n{layers}", newline="\r\n")
    for given in (listed, anchors.tolist(), *(tmp_path / name for name in ("m.yaml", "new.cfg", "old.cfg"))):
        decode = partial(raw_detectors.yolov5, anchors=anchors, darknet_scale=1.2 * str(given).endswith("old.cfg"))
        wanted = survivors(decode, SIZE, levels_of("yolov5", outputs), 0.3, 0.45)
        check_same_rows(in_float("yolov5", outputs, anchors=given, conf=0.3), wanted)


def test_what_a_cut_yolo_cannot_be_read_with_is_refused(tmp_path):
    (tmp_path / "auto.yaml").write_text("anchors: 3")
    model = RawDetector("yolov5")
    for options, message in (
        ({"head": "yolov5", "anchors": "10,13,16,30"}, "2 pairs, which do not fit 3 scales"),
        ({"head": "yolov5", "anchors": "10,13,16"}, "pairs of positive numbers"),
        ({"head": "yolov5", "anchors": tmp_path / "auto.yaml"}, "lists no anchors"),
        ({"head": "yolox", "anchors": "10,13"}, "goes with --head yolov5"),
        ({"head": "scrfd"}, r"reads for each stride .* returns \(1, 24, 8, 12\)"),
    ):
        with pytest.raises(OffloadError, match=message):
            analyse(model, SHAPE, **options)
    with pytest.raises(OffloadError, match=r"strides \(16, 32\), so give --anchors"):
        analyse(Net(lambda model, x: model(x)[1:], model), SHAPE, head="yolov5")


def test_the_quantizer_is_told_which_values_are_logits():
    partition = analyse(RawDetector("yolox"), SHAPE, head="yolox").partition
    assert np.array_equal(logit_channels(partition, partition.subgraphs[0]), [[False] * 4 + [True] * 4] * 3)


def test_a_head_that_fits_is_named():
    for kind in ("scrfd", "yunet", "retinaface", "yolov8"):
        assert f"--head {kind}" in analyse(RawDetector(kind), SHAPE).purpose.advice[0]
    pyramid = Net(
        lambda *layers: [conv(layers[-1]) for conv in layers[:-1]], *(nn.Conv2d(3, 96, x, x) for x in STRIDES)
    )
    assert not analyse(pyramid, SHAPE).purpose.advice


def test_a_map_outside_its_output_is_damage():
    model = vitis_offload.load(built("yolov5"))
    data, own = json.loads(model.bundle.manifest.to_json()), model(model.preprocess(FRAME, "bgr"))
    data["detection"]["maps"][-1]["scores"]["channel"] += 1
    with pytest.raises(OffloadError, match="damaged"):
        tasks.task_of(parse(json.dumps(data), "it")).decode(own)


@pytest.mark.parametrize(("name", "file", "side"), [("scrfd", "scrfd_500m", 640), ("yunet", "yunet_n_320", 320)])
def test_trained_face_detectors_agree_with_their_own_decoding(name, file, side):
    photo = cv2.imread(str(shared("coco", "images", "val", "000000001000.jpg")))
    boxed, scaled = np.zeros((side, side, 3), np.float32), cv2.resize(photo, (side, side * 3 // 4))
    boxed[: len(scaled)] = scaled
    x = (boxed if name == "yunet" else (boxed[:, :, ::-1] - 127.5) / 128).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(heads.family(name).preprocessing.apply(photo[:, :, ::-1], x.shape), x, atol=1e-4)
    session, own = onnxruntime.InferenceSession(shared("trained", "more", f"{file}.onnx")), heads.family(name).defaults
    outputs = session.run(None, {session.get_inputs()[0].name: x})
    levels = {stride: outputs[at::3] for at, stride in enumerate(STRIDES)}
    wanted = survivors(getattr(raw_detectors, name), (side, side), levels, own.conf, own.iou)
    assert len(wanted) > 3
    check_same_rows(in_float(name, outputs, (side, side)), wanted)


def test_the_cut_yolov5n_gives_the_whole_files_boxes(tmp_path):
    whole, cut = shared("trained", "yolov5n_416.onnx"), tmp_path / "cut.onnx"
    onnx.utils.extract_model(whole, cut, ["images"], [f"/model.24/m.{at}/Conv_output_0" for at in range(3)])
    photo = cv2.imread(str(shared("coco", "images", "val", "000000001000.jpg")))
    x = heads.family("yolov5").preprocessing.apply(photo[:, :, ::-1], (1, 3, 416, 416))
    (rows,), maps = (onnxruntime.InferenceSession(path).run(None, {"images": x}) for path in (whole, cut))

    def as_decoded(*_):
        centres, halves = rows[0, :, :2], rows[0, :, 2:4] / 2
        return np.hstack([centres - halves, centres + halves]), rows[0, :, 4:5] * rows[0, :, 5:], None

    check_same_rows(in_float("yolov5", maps, (416, 416)), survivors(as_decoded, (416, 416), {8: []}, 0.25, 0.45))
