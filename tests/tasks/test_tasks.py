"""The task of a bundle: how it is decided and stored, and what `run` and `eval` make of it."""

import json

import cv2
import numpy as np
import pytest
import torch
from support import Net, offload_json
from torch import nn

import vitis_offload
from vitis_offload import tasks
from vitis_offload.bundle.contents import Bundle
from vitis_offload.bundle.detection import Detection
from vitis_offload.bundle.manifest import Manifest, TensorSpec, parse
from vitis_offload.choices import TASKS
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.measure.evaluate import evaluate
from vitis_offload.pipeline.task_choice import settle
from vitis_offload.pipeline.task_choice.maps import black_and_white
from vitis_offload.progress import Progress


def manifest_for(shape, task="", **more):
    return Manifest("m", None, [], outputs=[TensorSpec("y", shape)], task=task, **more)


@pytest.fixture(scope="module")
def enlarger(tmp_path_factory, photos):
    """Repeats each pixel, so its picture is known. Its output is normalised as its input is."""
    conv = nn.Conv2d(3, 12, 1, bias=False)
    conv.weight.data = torch.eye(3).repeat_interleave(4, 0)[:, :, None, None]
    model = Net(lambda conv, shuffle, x: shuffle(conv(x)), conv, nn.PixelShuffle(2))
    output = tmp_path_factory.mktemp("enlarger") / "out"
    return vitis_offload.build(
        model, (1, 3, 40, 56), calib=photos, preprocessing="imagenet", output=output, effort="fast"
    )


def test_the_task_is_stored(classifier, segmenter, enlarger):
    for built, task in ((classifier, "classify"), (segmenter, "segment"), (enlarger, "image")):
        assert Bundle(built).manifest.task == built.report["task"] == task
    assert enlarger.report["subgraphs"] and not enlarger.report["masks"]


def test_run_writes_the_image(enlarger, photos, tmp_path):
    (result,) = offload_json("run", enlarger.path, photos / "photo0.png", "-o", tmp_path / "big.png")["results"]
    expected = cv2.imread(str(photos / "photo0.png")).repeat(2, 0).repeat(2, 1)
    assert "mask" not in result and np.abs(cv2.imread(result["image"]).astype(int) - expected).max() <= 3
    assert [path.name for path in tmp_path.iterdir()] == ["big.png"]


def test_eval_gives_the_psnr(enlarger, photos):
    session, photo = vitis_offload.load(enlarger), photos / "photo0.png"
    exact, x = float_session(session.bundle), session.preprocess(photo)
    error = (session(x) - exact(x))[0].transpose(1, 2, 0) * session.bundle.manifest.preprocessing.std
    result = evaluate(session, exact, photo, Progress())
    assert result["psnr_db"] == pytest.approx(-10 * np.log10(np.mean(error**2)), abs=0.2)
    assert result["agreement"] is None


def decide(given, result, **more):
    manifest = manifest_for(result.shape, **more)
    settle(manifest, [given] * 2, [result, result * 1.1 if result.ndim == 2 else result])
    return manifest.task, manifest.channels_last


def test_values_tell_what_shapes_cannot():
    x, noise = np.random.default_rng(0).standard_normal((2, 1, 3, 16, 16))
    shares, row = np.exp(noise) / np.exp(noise).sum(1), noise[0, 0, :1]
    expected = {
        "image": [x + noise / 4, 128 + 40 * noise.clip(-3, 3)],
        "segment": [shares, np.log(shares), noise[:, :2], 9 * noise[:, :1], 1.0 * (noise[:, :1] > 1)],
        "classify": [row + 3],
        "raw": [
            noise,
            0 * x,
            90 + 20 * row,
            noise[0, :1],
            5 + noise[:, :1],
            np.abs(noise[:, :2]),
            (row + 3) * np.logspace(0, -3, 16),
        ],
    }
    for task, results in expected.items():
        assert [decide(x, result) for result in results] == [(task, False)] * len(results)
    assert decide(x, noise, classes=list("abc")) == ("segment", False)
    assert decide(x, shares.transpose(0, 2, 3, 1)) == ("segment", True)
    assert decide(x, (row + 3).reshape(1, 1, 1, 16)) == ("classify", True)
    assert decide(x, noise[:, :1].repeat(16, 1))[0] == "raw"  # either axis could hold the classes


@pytest.mark.parametrize(
    ("low", "high", "levels"), [(-0.05, 1.05, (0, 1)), (-0.9, 0.8, (-1, 1)), (3, 200, (0, 255)), (-2, 2.5, None)]
)
def test_an_images_levels(low, high, levels):
    assert black_and_white([np.linspace(low, high, 500)]) == levels


def test_a_named_task_overrules_unless_it_does_not_fit(tmp_path):
    model = nn.Conv2d(3, 4, 3)
    built = vitis_offload.build(model, (1, 3, 12, 12), task="raw", output=tmp_path / "out")
    assert tasks.task_of(Bundle(built).manifest).name == "raw" and not built.report["masks"]
    with pytest.raises(OffloadError, match=r"image needs .* \(1, 4, 10, 10\)"):
        vitis_offload.build(model, (1, 3, 12, 12), task="image", output=tmp_path / "out")
    with pytest.raises(OffloadError, match=", ".join(TASKS)):
        vitis_offload.build(model, (1, 3, 12, 12), task="paint", output=tmp_path / "out")


def test_a_bundle_with_no_task_is_told_by_its_shape(classifier, enlarger):
    for built, guess in ((classifier, "classify"), (enlarger, "segment")):
        data = json.loads((built.path / "manifest.json").read_text())
        del data["task"], data["levels"]
        assert tasks.task_of(parse(json.dumps(data), "it")).name == guess


@pytest.mark.parametrize(("extra", "least"), [("angle", 0.01), ("", 0.001)])
def test_boxes_are_scored_from_ultralytics_confidence(extra, least):
    manifest = manifest_for((1, 8, 84), "detect", detection=Detection("yolov8", 3, extra=extra))
    assert tasks.score_for(tasks.task_of(manifest)).options.conf == least
