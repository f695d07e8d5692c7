"""Depth, points and text, from a photo to the answer."""

import json
from dataclasses import replace

import cv2
import numpy as np
import pytest
from answering import built, dots, stripes
from support import analyse, offload_json
from torch import nn

import vitis_offload
from vitis_offload import tasks
from vitis_offload.bundle.manifest import parse
from vitis_offload.bundle.readings import Points
from vitis_offload.data.texts import find_texts, read_characters
from vitis_offload.device_choice import float_session
from vitis_offload.errors import OffloadError
from vitis_offload.measure.evaluate import evaluate
from vitis_offload.pipeline.locating import laid_out
from vitis_offload.progress import Progress
from vitis_offload.report.text import evaluated


def scored(kind, data):
    session = vitis_offload.load(built(kind))
    result = evaluate(session, float_session(session.bundle), data, Progress())
    assert evaluated(result)
    return result


def ramp(rows, columns):
    frame = np.zeros((rows, columns, 3), np.uint8)
    frame[:, :, 2] = np.add.outer(np.linspace(20, 100, rows), np.linspace(0, 150, columns))
    return frame


@pytest.mark.parametrize("size", [(60, 180), (150, 75)])
def test_depth_lies_over_the_frame(size):
    frame = ramp(*size)
    depth = vitis_offload.load(built("depth")).predict(frame)
    assert depth.dtype == np.float32 and isinstance(depth.max(), np.float32)
    errors = np.abs(depth - (1 + 4 / 255 * frame[:, :, 2]))
    assert errors.mean() < 0.05 and errors.max() < 0.25  # at the edge it is that of the last cell's middle
    picture = depth.draw()
    assert picture.shape == frame.shape and picture[0, 0].sum() < 50 < 400 < picture[-1, -1].sum()


def test_what_a_crop_left_out_has_no_depth():
    manifest = vitis_offload.load(built("depth")).bundle.manifest
    task = tasks.task_of(replace(manifest, preprocessing=replace(manifest.preprocessing, letterbox=None, crop=1.0)))
    depth = task.decode([np.ones((1, 16, 24), np.float32)], ramp(32, 96))
    assert np.isnan(depth[:, :24]).all() and (depth[:, 24:72] == 1).all() and depth.draw().shape == (32, 96, 3)
    assert json.dumps(tasks.show_for(task).facts(depth), allow_nan=False)


def test_depth_is_scored_against_float_or_true_maps(tmp_path):
    frame = ramp(64, 96)
    for name in ("images", "depth"):
        (tmp_path / name).mkdir()
    cv2.imwrite(str(tmp_path / "images/a.png"), frame)
    assert 0 < scored("depth", tmp_path / "images")["int8"]["relative_error_to_float"] < 3
    true = 1 + 4 / 255 * frame[:, :, 2]
    true[:9] = 0  # not measured
    for truth, is_right in ((1000 * true, True), (9000 / (true + 2) * (true > 0), True), (1000 * true**2, False)):
        cv2.imwrite(str(tmp_path / "depth/a.png"), truth.astype(np.uint16))
        figures = scored("depth", tmp_path)["int8"]
        assert (figures["relative_error"] < 3) == (figures["delta1"] > 99) == is_right


def test_the_peaks_of_heatmaps_are_in_the_frames_pixels(tmp_path):
    places = [(20.3, 30.1), (120.8, 61.5), (77, 44.4)]
    found = vitis_offload.load(built("heatmaps")).predict(dots(places))
    np.testing.assert_allclose(found.keypoints[:, :2], places, atol=0.7)
    assert found.scores.min() > 0.7 and (found[:1].draw(np.zeros((90, 150, 3), np.uint8))[30, 20] > 0).any()
    cv2.imwrite(str(tmp_path / "a.png"), dots(places))
    (entry,) = offload_json("run", built("heatmaps").path, tmp_path / "a.png", "-o", tmp_path)["results"]
    np.testing.assert_allclose(entry["keypoints"], found.keypoints, atol=1e-3)
    assert np.abs(cv2.imread(entry["picture"]).astype(int) - found.draw()).mean() < 3
    assert scored("heatmaps", tmp_path / "a.png")["int8"]["pixels_to_float"] < 0.3


def test_a_row_of_landmarks_is_in_the_frames_pixels():
    model, frame = vitis_offload.load(built("landmarks")), ramp(48, 160)
    own = model(model.preprocess(frame, "bgr")).reshape(4, 3)
    np.testing.assert_allclose(model.predict(frame).keypoints[:, :2], own[:, :2] * (10, 3), atol=1e-3)
    assert "4 points: 3 values each, x and y in pixels" in built("landmarks").report["task_evidence"]


def test_values_tell_how_landmarks_are_laid_out():
    generator = np.random.default_rng(0)
    places, scores = generator.uniform(0.1, 0.9, (8, 30, 2)), generator.uniform(0, 1, (8, 30, 1))
    expected = [
        (places * (100, 200), Points(2)),
        (places, Points(2, "fractions")),
        (2 * places - 1, Points(2, "signed")),
        (np.dstack([192 * places, 20 * scores - 10]), Points(3)),
        (np.dstack([192 * places, scores]), Points(3, score=2)),
    ]
    for table, points in expected:
        assert laid_out(table.reshape(8, -1), (1, table[0].size), 0) == points
    assert laid_out(np.dstack([places, scores])[:, :17], (1, 1, 17, 3), 0) == Points(3, "fractions", True, 2)


@pytest.mark.parametrize("kind", ["text", "blank last", "text in float"])
def test_text_drops_blanks_and_repeats(kind):
    model, frame = vitis_offload.load(built(kind)), stripes("-aa-a##é")
    assert model.task.reads_int8 == (kind != "text in float")
    line, slowly = model.predict(frame), model.task.decode([model(model.preprocess(frame, "bgr"))])
    assert line.text == slowly.text == "aa#é" and 0.99 < line.score <= 1
    np.testing.assert_allclose(line.scores, slowly.scores, atol=1e-5)
    assert line.draw().shape[0] > len(frame) and model.predict(stripes("")).text == ""
    assert tasks.show_for(model.task).facts(line)["text"] == "aa#é"
    skipped = [op["skipped_by_predict"] for op in built(kind).report["cpu_ops"] if "softmax" in op["op"]]
    assert skipped == [True] * (kind == "text")


@pytest.mark.parametrize("form", ["{}\t{}", "{},{}", '{}, "{}"', "{} {}"])
def test_eval_takes_names_and_texts(tmp_path, form):
    for name, spelling in (("one two.png", "a#"), ("b.png", "é-a-a#")):
        cv2.imwrite(str(tmp_path / name), stripes(spelling))
    lines = [form.format("file", "text"), form.format("one two.png", "a#"), form.format("b.png", "éa,#")]
    (tmp_path / "gt.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    assert scored("text", tmp_path)["int8"] == {"lines": 50, "characters": 87.5}
    (tmp_path / "b.png").unlink()
    with pytest.raises(OffloadError, match=r"Line 3 .* names no image"):
        find_texts(tmp_path / "gt.txt")


def test_characters_must_be_known_and_as_many_as_the_classes(tmp_path):
    model, path = nn.Sequential(nn.Conv2d(3, 7, (8, 4), 4), nn.Flatten(2)), tmp_path / "keys.txt"
    with pytest.raises(OffloadError, match="Give --labels"):
        analyse(model, (1, 3, 8, 80), task="text")
    path.write_text('0, "\n')
    assert read_characters(path) == ["0", ",", " ", '"']
    with pytest.raises(OffloadError, match=r"lists 4 characters.*\(1, 7, 20\)"):
        analyse(model, (1, 3, 8, 80), task="text", labels=path)
    with pytest.raises(OffloadError, match="depth needs"):
        vitis_offload.build(model, (1, 3, 8, 80), task="depth", output=tmp_path / "out")


@pytest.mark.parametrize(
    ("kind", "damage"), [("text", {"port": 5}), ("text", {"blank": 9}), ("landmarks", {"score": 3})]
)
def test_damage_is_refused(kind, damage):
    data = json.loads((built(kind).path / "manifest.json").read_text())
    data[data["task"]] |= damage
    with pytest.raises(OffloadError, match="damaged"):
        parse(json.dumps(data), "it")
