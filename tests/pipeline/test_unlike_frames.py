"""Frames unlike the calibration photos: darker, brighter, or with an answer that those never got."""

import cv2
import numpy as np
import pytest
import torch
from support import import_file, shared, write_photos
from torch import nn

import vitis_offload
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.pipeline.calibrate import unusual


@pytest.fixture(scope="module")
def small():
    return import_file(shared("small", "models.py"))


def frames(part, size=(64, 48), gain=1.0):
    paths = sorted(x for x in shared("segmenter", part).rglob("*.jpg"))
    assert len(paths) >= 32
    return [np.uint8(np.rint(gain * cv2.resize(cv2.imread(str(x)), size, interpolation=cv2.INTER_AREA))) for x in paths]


def build(model, calibration, folder, preprocessing, **options):
    (folder / "calib").mkdir()
    for index, frame in enumerate(calibration):
        cv2.imwrite(str(folder / "calib" / f"{index}.png"), frame)
    shape = (1, 3, *calibration[0].shape[:2])
    options |= {"calib": folder / "calib", "preprocessing": preprocessing, "output": folder / "out"}
    return vitis_offload.build(model, shape, **options)


def both(model, built, given):
    session = vitis_offload.load(built)
    inputs = [session.preprocess(frame, "bgr") for frame in given]
    with torch.no_grad():
        return np.concatenate([model(torch.tensor(x)) for x in inputs]), np.concatenate(list(map(session, inputs)))


def kept_pixels(model, built, given):
    session, (expected, _) = vitis_offload.load(built), both(model, built, given)
    masks = [cv2.resize(np.uint8(session.predict(x)), expected.shape[:1:-1], interpolation=0) for x in given]
    return np.mean(np.array(masks) == expected.argmax(1))


class ChannelNorm(nn.LayerNorm):
    def forward(self, x):
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def with_norm(small, kind):
    """Another norm under the same weights is another model, and as good a test of int8 against float."""
    norm = {"group": lambda c: nn.GroupNorm(4, c), "instance": lambda c: nn.GroupNorm(c, c), "layer": ChannelNorm}[kind]
    return small["trained"](small["normed"](norm), "group_norm.pt")


@pytest.mark.parametrize("kind", ["group", *(pytest.param(x, marks=pytest.mark.slow) for x in ("instance", "layer"))])
@pytest.mark.parametrize(("calibrated", "seen", "views"), [(1, 0.1, "darker"), (0.22, 1, "brighter")])
def test_norms_keep_their_pixels_in_other_light(small, kind, calibrated, seen, views, tmp_path):
    model = with_norm(small, kind)
    built = build(model, frames("calib", gain=calibrated), tmp_path, "0to1", task="segment")
    assert len(built.report["subgraphs"]) == 1 and views in built.report["unusual"]
    assert sum(layer["kind"] == "norm" for layer in built.report["subgraphs"][0]["layers"]) >= 2
    assert kept_pixels(model, built, frames("val", gain=seen)) >= 0.94


def test_a_collapse_in_the_dark_fails_the_build(small, tmp_path, monkeypatch):
    views = unusual.Photos.views
    monkeypatch.setattr(
        unusual.Photos, "views", lambda self, kind, count, seed=0: views(self, kind, count * seed, seed)
    )
    with pytest.raises(OffloadError, match="On darker frames, in int8 it keeps"):
        build(small["group_norm"]()[0], frames("calib"), tmp_path, "0to1", task="segment", attention="dpu")


@pytest.mark.parametrize("name", ["good_or_bad", "blots"])
def test_calibrating_on_good_parts_leaves_room_for_a_fault(small, name, tmp_path):
    model, generator = small[name]()[0], np.random.default_rng(0)
    task = "classify" if name == "good_or_bad" else "segment"
    built = build(model, frames("calib", (64, 64)), tmp_path, "imagenet", task=task)
    expected, actual = both(model, built, [small["with_a_blot"](x, generator)[0] for x in frames("val")])
    assert built.report["subgraphs"] and "marked" in built.report["unusual"] and sqnr(expected, actual) >= 18


def test_a_mask_that_is_always_empty_fails_the_build_and_says_what_photos_it_needs(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.Conv2d(8, 2, 1))
    model[2].bias.data[0] = 6
    given = [cv2.imread(str(path)) for path in write_photos(tmp_path, 8)]
    with pytest.raises(OffloadError, match=r"(?s)finds only class 0.*Add some photos of its other classes"):
        build(model, given, tmp_path, "0to1", task="segment")
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_a_detector_is_not_calibrated_on_an_empty_scene(tmp_path):
    for index in range(8):
        ramp = np.linspace(40 + index, 200, 320)[:, None, None] + np.zeros((320, 320, 3))
        cv2.imwrite(str(tmp_path / f"{index}.png"), np.uint8(ramp))
    with pytest.raises(OffloadError, match=r"(?s)finds no object.*Add some photos of the objects"):
        vitis_offload.build(shared("trained", "yolov8n_320.onnx"), head="yolov8", calib=tmp_path, output=tmp_path / "x")
