"""Bundles of earlier releases took their input's range from the calibration photos, however dim those were."""

import json
import platform
import shutil

import cv2
import numpy as np
import pytest
from support import PROJECT, need, offload

import vitis_offload
from vitis_offload.errors import OffloadError
from vitis_offload.runtime import machine

NIGHT = np.random.default_rng(0).integers(0, 40, (48, 64, 3), np.uint8)
DAY = 6 * NIGHT
REFUSAL = "far beyond what the bundle was calibrated on"


def calibrated_at_night(name, folder):
    """A stored bundle, with the manifest that pixels from 0 to 1 would have given it, had none been over 0.22."""
    need(platform.machine() == "x86_64" and machine.has_avx2(), "an x86 CPU with AVX2, as the stored bundles do")
    copy = shutil.copytree(PROJECT / "tests/fixtures" / name, folder / "bundle")
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["inputs"][0]["limit"], manifest["timing_only"] = 0.22, []
    manifest["preprocessing"] |= {"mean": [0.0], "std": [1.0], "letterbox": None}
    for holder in (manifest, manifest.get("detection") or {}):
        if holder.get("input_table"):
            holder["input_table"] = [np.minimum(2 * np.arange(256), 127).tolist()] * 3
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy


@pytest.mark.parametrize("name", ["release-0.1.0/classifier", "release-3b71d88/detector", "release-ac89a0b/detector"])
def test_frames_are_refused_as_tensors_are(name, tmp_path):
    model = vitis_offload.load(calibrated_at_night(name, tmp_path), "simulator")
    with pytest.raises(OffloadError, match="far beyond"):
        model(model.preprocess(DAY, "bgr"))
    for answer in [model.predict, lambda frame: list(model.stream([frame]))] + [model.track] * ("detector" in name):
        for held in (NIGHT, 2 * NIGHT + 30):  # the second is cut off, but is not far
            answer(held)
        with pytest.raises(OffloadError, match=REFUSAL):
            answer(DAY)


def test_a_frame_in_range_is_not_prepared_twice(tmp_path, monkeypatch):
    model = vitis_offload.load(calibrated_at_night("release-ac89a0b/detector", tmp_path), "simulator")
    monkeypatch.setattr(model, "_in_float", lambda _: pytest.fail("the slow way was taken"))
    assert model.prepare(NIGHT).dtype == np.int8


def test_run_refuses_them_too(tmp_path):
    cv2.imwrite(str(photo := tmp_path / "day.png"), DAY)
    bundle = calibrated_at_night("release-ac89a0b/segmenter", tmp_path)
    assert REFUSAL in offload("run", bundle, photo, "--device", "simulator", status=2, cwd=tmp_path).stderr
