"""A task is chosen on evidence, which the summary gives, or it is raw."""

import json

import cv2
import numpy as np
import pytest
import torch
from support import DATA, both_outputs, build_on_noise, import_file, noise, offload, shared, write_photos
from torch import nn

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.manifest import Manifest, TensorSpec
from vitis_offload.device_choice import float_session
from vitis_offload.fixedpoint import sqnr
from vitis_offload.frontend.loading import load_model
from vitis_offload.media.preprocess import PRESETS, Preprocessing
from vitis_offload.pipeline.task_choice import settle
from vitis_offload.report import text

REAL = import_file(DATA / "real_cases.py")["CASES"] if (DATA / "real_cases.py").exists() else {}
CASES = ("face_embedding", "landmarks_in_fractions", "grid_detector_in_one_map", "flat_face_scores")


def settled(inputs, runs, **more):
    """`runs` has each sample's outputs."""
    manifest = Manifest("m", None, [], outputs=[TensorSpec("y", y.shape, str(y.dtype)) for y in runs[0]], **more)
    settle(manifest, inputs, [outputs[0] for outputs in runs])
    return manifest


def task_for(make, size=64):
    """`make` gets a seed, and gives a sample's outputs."""
    return settled([noise((1, 3, size, size), 99)] * 8, [make(seed) for seed in range(8)]).task


@pytest.mark.parametrize("name", [*CASES, "yolo_cut_before_its_decoding"])
def test_real_cases_are_raw(name, tmp_path):
    shared("real_cases.py")
    make, shapes, subgraphs, _ = REAL[name]
    built = build_on_noise(model := make(), shapes, tmp_path / "out")
    assert built.report["task"] == "raw" and len(built.report["subgraphs"]) == subgraphs
    assert f"Task      raw: {built.report['task_evidence']}" in text.summary(built.report)
    assert min(map(sqnr, *both_outputs(model, built, shapes))) >= 26


@pytest.mark.parametrize(
    ("name", "shape", "preset", "task"),
    [
        ("more/scrfd_500m", (1, 3, 640, 640), "minus1to1", "raw"),
        ("more/yunet_n_320", (1, 3, 320, 320), "0to255", "raw"),
        ("more/fastestdet_352", (1, 3, 352, 352), "0to1", "raw"),
        ("face_landmark", None, "0to1", "raw"),
        ("selfie_segmentation", None, "0to1", "segment"),
        ("ppocr_v4_det", (1, 3, 160, 160), "minus1to1", "segment"),
        ("espcn_x3", None, "0to1", "image"),
        ("mobilenet_v3_small", None, "minus1to1", "classify"),
    ],
)
def test_trained_models(name, shape, preset, task):
    model, steps = load_model(shared("trained", f"{name}.onnx"), shape), Preprocessing(*PRESETS[preset])
    photos = sorted(shared("coco", "calib").iterdir())[:4]
    inputs = [steps.apply(cv2.imread(str(photo))[:, :, ::-1], model.examples[0].shape) for photo in photos]
    assert settled(inputs, list(map(model.run, inputs))).task == task


def test_rows():
    def with_a_winner(seed):
        return [noise((1, 128), seed) + 8 * np.eye(128, dtype=np.float32)[seed]]

    places = np.linspace(-1, 1, 212, dtype=np.float32)
    others = [
        lambda seed: [noise((1, 512), seed)],
        lambda seed: [4 * noise((1, 128), seed)],
        lambda seed: [3 * np.maximum(noise((1, 512), seed), 0)],
        lambda seed: [places + noise((1, 212), seed) / 20],
        lambda seed: [0.5 + noise((1, 10), seed) / 6],
        lambda seed: [16 + 4 * noise((1, 10), seed)],
        lambda seed: [np.abs(noise((1, 32, 1), seed)) / 100, noise((1, 32, 4), seed)],
    ]
    assert [task_for(make) for make in others] == ["raw"] * len(others)
    classifiers = [with_a_winner, lambda seed: [noise((1, 1000), seed)], lambda seed: [noise((1, 2), seed)]]
    classifiers.append(lambda seed: [noise((1, 10), seed), noise((1, 512), seed)])
    assert [task_for(make) for make in classifiers] == ["classify"] * len(classifiers)


def test_maps():
    def heat_maps(seed):
        return [noise((1, 17, 64, 64), seed) / 100 + np.float32(noise((1, 17, 64, 64), seed + 8) > 3)]

    others = [
        heat_maps,
        lambda seed: [noise((1, 18, 8, 8), seed)],
        lambda seed: [noise((1, 255, 32, 32), seed)],
        lambda seed: [noise((1, 80, 64, 64), seed), noise((1, 2, 64, 64), seed)],
    ]
    assert [task_for(make, 256) for make in others] == ["raw"] * len(others)
    assert task_for(lambda seed: [noise((1, 19, 32, 32), seed)], 256) == "segment"
    assert task_for(lambda seed: [noise((1, 19, 64, 64), seed), noise((1, 19, 8, 8), seed)]) == "segment"


def test_a_grey_inputs_mask_may_look_like_it_and_is_no_picture():
    x = np.random.default_rng(0).random((1, 1, 32, 32), np.float32)
    logits = 30 * (x - 0.6)
    expected = [(logits, "segment", 0), (1 / (1 + np.exp(-logits)), "segment", 0.5), (x + 0.01, "image", None)]
    for y, task, threshold in [*expected, (6 * (x - 0.6), "raw", None)]:
        manifest = settled([x], [[y]])
        assert (manifest.task, manifest.mask_threshold) == (task, threshold)


def test_a_probability_that_overshoots_keeps_its_threshold(tmp_path):
    small, generator = import_file(shared("small", "models.py")), np.random.default_rng(0)
    photos = sorted(shared("segmenter", "calib").rglob("*.*"))[:24]
    frames, masks = zip(*(small["with_a_blot"](cv2.imread(str(photo)), generator) for photo in photos))
    (tmp_path / "calib").mkdir()
    for at, frame in enumerate(frames[:16]):
        cv2.imwrite(str(tmp_path / f"calib/{at}.png"), frame)
    options = {"calib": tmp_path / "calib", "preprocessing": "imagenet", "output": tmp_path / "out"}
    built = vitis_offload.build(*small["blots"](), **options)
    session, exact = vitis_offload.load(built), float_session(Bundle(built))
    assert built.report["subgraphs"] and "segment: its one channel" in text.summary(built.report)
    wanted = np.array([exact(session.preprocess(frame, "bgr"))[0, 0] for frame in frames[16:]])
    got = np.array([session.predict(frame) for frame in frames[16:]])
    assert wanted.min() < 0 and np.mean(got == (wanted > 0.5)) > 0.98 and np.mean(got == masks[16:]) > 0.98


@pytest.mark.parametrize("task", [None, "raw"])
def test_a_batch_gives_one_row_for_a_photo(task, tmp_path, photos):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, 2), nn.ReLU(), nn.MaxPool2d(3), nn.Flatten(), nn.Linear(32, 2)).eval()
    options = {"calib": photos, "preprocessing": "imagenet", "output": tmp_path / "out", "task": task}
    built = vitis_offload.build(model, (4, 3, 16, 16), **options)
    files = [*write_photos(tmp_path / "data/cat", 2), *write_photos(tmp_path / "data/dog", 3)]
    offload("run", built.path, *files, "-o", tmp_path / "y.npz")
    (rows,), session = np.load(tmp_path / "y.npz").values(), vitis_offload.load(built)
    expected = torch.cat([model(torch.tensor(session.preprocess(file)))[:1] for file in files]).detach().numpy()
    assert rows.shape == (5, 2) and sqnr(expected, rows) > 20
    said = offload("eval", built.path, "--data", tmp_path / "data", "--json")
    if task:
        assert "were not scored" in said.stderr
    else:
        right = np.mean(rows.argmax(1) == [0, 0, 1, 1, 1])
        assert json.loads(said.stdout)["int8"]["top1"] == pytest.approx(100 * right)
