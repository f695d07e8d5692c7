"""Masks, keypoints, rotated boxes and end-to-end heads, against Ultralytics' own answers."""

import json
import pickle
from dataclasses import replace

import cv2
import numpy as np
import onnx
import onnxslim
import pytest
from onnx import helper, numpy_helper
from pycocotools import mask as run_lengths
from support import offload, offload_json, write_photos
from yolo_family import KINDS, SIZE, built, exported, ultralytics

import vitis_offload
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.media.drawing import drawn
from vitis_offload.media.preprocess import Preprocessing

pytestmark = pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
QUICK = ("masks", "end2end-points")
each_kind = pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.slow] * (k not in QUICK)) for k in KINDS]
)
FRAME = cv2.resize(np.random.default_rng(5).integers(0, 256, (3, 4, 3), np.uint8), (192, 128))


def in_order(fields):
    order = np.lexsort(
        (fields["classes"], *np.round(fields.get("boxes", fields.get("corners"))).reshape(len(fields["classes"]), -1).T)
    )
    return {name: np.asarray(values)[order] for name, values in fields.items() if name != "names"}


def check_same(found, expected):
    assert len(expected["scores"]) > 2
    found, expected = in_order({name: getattr(found, name) for name in expected}), in_order(expected)
    for name, values in expected.items():
        if name == "masks":
            assert values.any() and (values != found[name]).sum() <= 0.02 * values.sum()
        else:
            np.testing.assert_allclose(found[name][..., : values.shape[-1]], values, atol=0.01, err_msg=name)


@each_kind
def test_in_float_the_answers_are_ultralytics_own(kind):
    task, *_, options = KINDS[kind]
    (theirs,) = ultralytics().YOLO(exported(kind), task).predict(FRAME, retina_masks=True, verbose=False)
    rows = theirs.obb or theirs.boxes
    fields = {"corners": rows.xyxyxyxy, "angles": rows.xywhr[:, 4]} if task == "obb" else {"boxes": rows.xyxy}
    fields |= {name: x.data for name in ("keypoints", "masks") if (x := getattr(theirs, name))}
    session = float_session(vitis_offload.load(built(kind)).bundle)
    found = session.answer(FRAME)
    found = found if found.masks is None else found[found.masks.any((1, 2))]  # they drop those with an empty mask
    check_same(found, {name: x.numpy() for name, x in {**fields, "scores": rows.conf, "classes": rows.cls}.items()})
    assert session.task.options().iou == options.get("iou", 0.7)


@each_kind
def test_the_fast_route_gives_what_the_models_own_outputs_do(kind):
    model = vitis_offload.load(built(kind))
    manifest = model.bundle.manifest
    assert len(manifest.subgraphs) == 1 and manifest.detection.grids and manifest.input_table
    outputs = model.run_flat([model.preprocess(FRAME, "bgr")])
    conf = max(0.25, outputs[0][0, -1, 4] + 1e-4) if kind.startswith("end2end") else 0.25  # the rest were cut off
    expected = model.task.decode(outputs, FRAME, model.task.options(conf=conf))
    check_same(model.predict(FRAME, conf), {name: getattr(expected, name) for name in expected.fields})


def test_coordinates_from_0_to_1(tmp_path):
    proto = onnx.load(exported("masks"))
    proto.graph.node.append(helper.make_node("Div", ["pixels", "sides"], ["output0"]))
    next(node for node in proto.graph.node if node.output[0] == "output0").output[0] = "pixels"
    proto.graph.initializer.append(numpy_helper.from_array(np.float32([*SIZE[::-1] * 2, *[1] * 11])[:, None], "sides"))
    onnx.save(proto, tmp_path / "m.onnx")
    options = {"calib": exported("masks").parent / "photos", "effort": "fast", "schedule": "safe", "accept_loss": True}
    expected = vitis_offload.load(built("masks")).predict(FRAME)
    model = vitis_offload.load(vitis_offload.build(tmp_path / "m.onnx", output=tmp_path / "out", **options))
    assert model.bundle.manifest.detection.boxes_in_fractions and model.bundle.manifest.detection.grids
    check_same(model.predict(FRAME), {name: getattr(expected, name) for name in expected.fields})


def test_classes_a_limit_and_agnostic_suppression():
    model = vitis_offload.load(built("masks"))
    every = model.predict(FRAME, iou=0.3)
    name = every.names[0]
    assert len(set(every.names)) > 1 and every.keypoints is None
    for classes in (name, [name], [int(every.classes[0])]):
        assert np.array_equal(
            model.predict(FRAME, iou=0.3, classes=classes).boxes, every.boxes[every.classes == every.classes[0]]
        )
    assert np.array_equal(model.predict(FRAME, iou=0.3, max_det=2).boxes, every.boxes[:2])
    assert 0 < len(model.predict(FRAME, iou=0.3, agnostic=True)) < len(every)
    for options, message in (
        ({"classes": ["cot"]}, "Did you mean 'cat'"),
        ({"classes": 3}, "under 3"),
        ({"max_det": 0}, "max_det"),
    ):
        with pytest.raises(OffloadError, match=message):
            model.predict(FRAME, **options)


def test_a_mask_is_made_only_when_asked_for_and_only_in_its_box(monkeypatch):
    model, made = vitis_offload.load(built("masks")), []
    fill = model.task._decoder.fill_mask
    monkeypatch.setattr(model.task._decoder, "fill_mask", lambda *arguments: made.append(fill(*arguments)))
    found, _ = model.predict(FRAME), model.predict(FRAME[::-1])
    assert not made and found[:2].masks.shape == (2, *FRAME.shape[:2]) and len(made) == 2
    assert found.masks.dtype == bool and np.array_equal(
        found.masks, pickle.loads(pickle.dumps(model.predict(FRAME))).masks
    )
    for mask, (x0, y0, x1, y1) in zip(found.masks, np.ceil(found.boxes).astype(int)):
        assert mask.sum() == mask[y0:y1, x0:x1].sum()


def test_masks_and_keypoints_reach_the_json_and_the_picture(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), FRAME)
    for kind, field in (("masks", "masks"), ("end2end-points", "keypoints")):
        found = vitis_offload.load(built(kind)).predict(FRAME, max_det=3, classes=["cat", 1])
        words = "--max-det", 3, "--classes", "cat,1", "-o", tmp_path / "b.png"
        (entry,) = offload_json("run", built(kind).path, tmp_path / "a.png", *words)["results"]
        if field == "masks":
            entry[field] = [run_lengths.decode(run_lengths.frPyObjects(x, *x["size"])) for x in entry[field]]
        np.testing.assert_allclose(entry[field], getattr(found, field), atol=0.01)
        plain = drawn(FRAME, {name: x for name, x in found.fields.items() if name != field})
        assert np.array_equal(cv2.imread(str(tmp_path / "b.png")), found.draw()) and (found.draw() != plain).any()
    assert "keypoints in view" in offload("run", built(kind).path, tmp_path / "a.png", cwd=tmp_path).stdout


def test_labels_do_not_cover_each_other_and_classes_look_different():
    blank, boxes = np.zeros((200, 300, 3), np.uint8), np.float32([[40, 40, 250, 180], [44, 42, 254, 184]])
    rows = {"boxes": boxes, "scores": [0.9, 0.8], "classes": [0, 5], "names": ["person", "bus"]}
    alone, both = drawn(blank, {name: x[:1] for name, x in rows.items()}), drawn(blank, rows)
    assert np.array_equal(alone[:39, 40:110], both[:39, 40:110])
    assert np.abs(both[100, 40].astype(int) - both[100, 44]).sum() > 300


def test_the_letterbox_rounds_as_theirs_in_new_builds_only():
    steps = vitis_offload.load(built("masks")).bundle.manifest.preprocessing
    assert steps.geometry((425, 640), (320, 320))[0][0] == 212
    assert replace(steps, ties_to_even=Preprocessing().ties_to_even).geometry((425, 640), (320, 320))[0][0] == 213


@pytest.mark.parametrize("damage", [{"extra_shape": []}, {"prototype_table": [[0]]}, {"extra": "wings"}])
def test_damage_to_what_the_manifest_says_of_masks(damage, copy):
    path = copy(built("masks")) / "manifest.json"
    data = json.loads(path.read_text())
    path.write_text(json.dumps(data | {"detection": data["detection"] | damage}))
    with pytest.raises(OffloadError, match="damaged"):
        vitis_offload.load(path.parent)


def test_a_head_whose_constants_were_once_rounded_takes_the_fast_route(tmp_path):
    proto, generator = onnxslim.slim(onnx.load(exported("keypoints"))), np.random.default_rng(0)
    for tensor in proto.graph.initializer:
        values = numpy_helper.to_array(tensor)
        if values.dtype.kind == "f" and (values.shape[-1:] == (120,) or values.shape == (1, 16, 1, 1)):
            step = values.max() / generator.integers(100, 128)
            tensor.CopyFrom(numpy_helper.from_array(np.float32(np.rint(values / step) * step), tensor.name))
    onnx.save(proto, tmp_path / "m.onnx")
    options = {
        "calib": write_photos(tmp_path / "photos", 4)[0].parent,
        "effort": "fast",
        "schedule": "safe",
        "accept_loss": True,
    }
    model = vitis_offload.load(vitis_offload.build(tmp_path / "m.onnx", output=tmp_path / "out", **options))
    assert np.ptp(model.bundle.manifest.detection.shifts) > 0.1
    expected = model.task.decode(model.run_flat([model.preprocess(FRAME, "bgr")]), FRAME)
    check_same(model.predict(FRAME), expected.fields)
