"""What a result depends on is known or asked for, and a bundle that we know to be bad is not written."""

import cv2
import numpy as np
import onnx
import pytest
import torch
from support import DATA, Net, analyse, both_outputs, build_on_noise, import_file, noise, offload, shared, write_photos
from torch import nn

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.choices import PREPROCESSINGS
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.media.preprocess import PRESETS

SHAPE = (1, 3, 16, 24)
FIELD = import_file(DATA / "field_cases.py")["CASES"] if (DATA / "field_cases.py").exists() else {}


def test_photos_need_their_preprocessing_named(photos):
    for partly in ({}, {"mean": 0.5}, {"crop": 0.9}):
        with pytest.raises(OffloadError, match="(?s)" + ".*".join([*PREPROCESSINGS, "--mean", "PREPROCESSING"])):
            analyse(nn.Conv2d(3, 4, 1), SHAPE, calib=photos, preprocessing=partly)
    assert tuple(PRESETS) == PREPROCESSINGS


@pytest.mark.parametrize(("name", "ends"), [("0to1", (0, 1)), ("minus1to1", (-1, 1)), ("0to255", (0, 255))])
def test_a_file_can_declare_it_and_a_flag_overrules(name, ends, photos, tmp_path):
    (tmp_path / "m.py").write_text(f"import torch\nPREPROCESSING = {name!r}\nnet = torch.nn.Conv2d(3, 4, 1)")
    black_and_white = np.uint8([[[0] * 3, [255] * 3]])
    for steps, expected in (({}, ends), ({"mean": 1, "std": 1}, (-1, 0))):
        declared = analyse(f"{tmp_path}/m.py:net", SHAPE, calib=photos, preprocessing=steps).preprocessing
        np.testing.assert_allclose(declared.apply(black_and_white, (1, 3, 1, 2))[0, 0, 0], expected, atol=1e-4)


def test_a_bundle_calibrated_on_tensors_takes_no_photo(three_subgraphs, photos):
    model = vitis_offload.load(three_subgraphs)
    for call in (model.predict, model.preprocess):
        with pytest.raises(OffloadError, match="takes only tensors"):
            call(photos / "photo0.png")
    for words in (["run", photos], ["eval", "--data", photos]):
        assert "--preprocess imagenet" in offload(words[0], three_subgraphs.path, *words[1:], status=2).stderr


def test_preprocess_needs_an_arrays_order(classifier, photos):
    model, photo = vitis_offload.load(classifier), photos / "photo0.png"
    frame = cv2.imread(str(photo))
    with pytest.raises(OffloadError, match='order="bgr"'):
        model.preprocess(frame)
    for x in (model.preprocess(frame, "bgr"), model.preprocess(frame[:, :, ::-1], order="RGB")):
        assert np.array_equal(x, model.preprocess(photo))


def test_a_trial_build_gives_no_answers(tmp_path, photos):
    model = nn.Sequential(nn.Conv2d(3, 4, 16), nn.Flatten())
    built = vitis_offload.build(model, (1, 3, 16, 16), output=tmp_path / "out", preprocessing="0to1")
    with pytest.warns(match="timing only"):
        session = vitis_offload.load(built)
    assert session(100 * noise((1, 3, 16, 16))).shape == (1, 4)
    with pytest.raises(OffloadError, match=r"timing only.*--calib"):
        session.predict(photos / "photo0.png")
    for words in (["run", photos], ["eval", "--data", photos]):
        refused = offload(words[0], built.path, *words[1:], status=2)
        assert "timing only" in refused.stderr and not refused.stdout


@pytest.mark.parametrize(
    ("change", "count", "message"),
    [(lambda x: 0 * x, 8, "black"), (lambda x: x // 12, 8, "black"), (lambda x: x, 1, "only 1 usable")],
)
def test_photos_that_show_too_little_are_refused(change, count, message, tmp_path):
    for path in write_photos(tmp_path, count):
        cv2.imwrite(str(path), change(cv2.imread(str(path))))
    options = {"calib": tmp_path, "preprocessing": {"preprocess": "imagenet"}}
    with pytest.raises(OffloadError, match=f"(?s){message}.*--accept-loss"):
        analyse(nn.Conv2d(3, 4, 1), SHAPE, **options)
    assert message in analyse(nn.Conv2d(3, 4, 1), SHAPE, accept_loss=True, **options).accepted_losses[0]


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (noise((8, 3, 1, 1)) + np.zeros(SHAPE, np.float32), "blank"),
        (noise(SHAPE).repeat(8, 0), "only 1 differ"),
        (100 * noise((8, *SHAPE[1:])), "makes photos reach 1"),
    ],
)
def test_tensors_that_show_too_little_or_the_wrong_range_are_refused(samples, message, tmp_path):
    with pytest.raises(OffloadError, match=message):
        vitis_offload.build(nn.Conv2d(3, 4, 1), SHAPE, calib=samples, preprocessing="0to1", output=tmp_path / "out")


def test_a_build_that_loses_the_answer_fails_unless_that_is_accepted(tmp_path, photos):
    """One loud channel that nothing reads leaves the others no steps, and only equalizing mends that."""
    first, last = nn.Conv2d(3, 8, 3), nn.Conv2d(8, 5, 1)
    first.weight.data[0] *= 3000
    last.weight.data[:, 0] = 0
    model, options = nn.Sequential(first, nn.ReLU(), last), {"calib": photos, "preprocessing": "imagenet"}
    with pytest.raises(OffloadError, match=r"(?s)of float's mask.*Most to blame: 0.*--effort full.*--accept-loss"):
        vitis_offload.build(model, SHAPE, effort="fast", output=tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
    built = vitis_offload.build(model, SHAPE, effort="fast", accept_loss=True, output=tmp_path / "out", **options)
    with pytest.warns(match="--accept-loss.*of float's mask"):
        vitis_offload.load(built)
    for command in ("check", "pack"):
        assert "of float's mask" in offload(command, built.path, cwd=tmp_path).stderr
    good = vitis_offload.build(model, SHAPE, output=tmp_path / "out", **options)
    assert good.report["subgraphs"] and good.report["accuracy"][0]["match"] > 90 and not Bundle(good).notice


def field_case(name):
    shared("field_cases.py")
    make, shapes, subgraphs, _ = FIELD[name]
    return make(), shapes, subgraphs


@pytest.mark.parametrize("effort", ["full", "fast"])
def test_each_column_of_a_row_keeps_its_precision(effort, tmp_path):
    model, (shape,), subgraphs = field_case("angles_beside_pixels")
    built = build_on_noise(model, [shape], tmp_path / "out", effort=effort)
    x, session = noise((32, *shape[1:]), 7), vitis_offload.load(built, "simulator")
    expected, actual = model(torch.tensor(x)).detach().numpy(), np.vstack([session(one[None]) for one in x])
    assert len(built.report["subgraphs"]) == subgraphs and not built.report["cpu_ops"] and built.report["task"] == "raw"
    assert min(sqnr(*pair) for pair in zip(expected.T, actual.T)) >= 20


def test_a_column_that_cannot_be_scaled_fails_the_build(tmp_path):
    model, shapes, _ = field_case("angles_beside_pixels")
    with pytest.raises(OffloadError, match=r"column [4-7] of output"):
        build_on_noise(model, shapes, tmp_path / "out", compiler="vai_c_xir")


@pytest.mark.parametrize(("name", "task"), [("channels_last_mask", "segment"), ("restyled", "image")])
def test_maps_of_the_field(name, task, tmp_path):
    model, shapes, subgraphs = field_case(name)
    built = build_on_noise(model, shapes, tmp_path / "out", preprocessing="imagenet")
    (expected,), (actual,) = both_outputs(model, built, shapes)
    assert len(built.report["subgraphs"]) == subgraphs and sqnr(expected, actual) >= 26 and built.report["task"] == task
    session, frame = vitis_offload.load(built), cv2.imread(str(write_photos(tmp_path, 1, (32, 48))[0]))
    own = session(session.preprocess(frame, "bgr"))[0]
    wanted = own.argmax(-1) if task == "segment" else own.transpose(1, 2, 0)[:, :, ::-1].round()
    assert np.abs(session.predict(frame) - wanted).max() <= (task == "image")


def test_a_channels_last_picture(tmp_path, photos):
    model = Net(lambda conv, x: conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1), conv := nn.Conv2d(3, 3, 1, bias=False))
    conv.weight.data = torch.eye(3)[:, :, None, None]
    built = vitis_offload.build(model, (1, 40, 56, 3), calib=photos, preprocessing="0to1", output=tmp_path / "out")
    frame = cv2.imread(str(photos / "photo0.png"))
    assert built.report["subgraphs"] and np.abs(vitis_offload.load(built).predict(frame) - frame.astype(int)).max() <= 6


def test_a_task_that_the_outputs_leave_open_is_raw_and_the_flag_is_named(tmp_path):
    built = build_on_noise(nn.Conv2d(3, 3, 3, padding=1), [SHAPE], tmp_path / "out", effort="fast")
    assert built.report["task"] == "raw" and "--task segment or --task image" in " ".join(built.report["warnings"])


@pytest.mark.parametrize("outputs", [1, 2])
def test_nanodet_is_not_taken_for_a_yolox(outputs):
    def forward(scores, sides, x):
        return (scores(x).sigmoid().flatten(2).mT, sides(x).flatten(2).mT)[:outputs]

    report = analyse(Net(forward, nn.Conv2d(3, 80, 8, 8), nn.Conv2d(3, 32, 8, 8)), (1, 3, 64, 64)).report()
    assert not any("--head" in warning for warning in report["warnings"])


def test_an_end_to_end_export_with_one_class_is_no_yolov5(tmp_path):
    def forward(conv, x):
        rows = conv(x).flatten(2).transpose(1, 2)[:, :300].sigmoid()
        return torch.cat([100 * rows[..., :2], 100 + 200 * rows[..., 2:4], rows[..., 4:], 0 * rows[..., 4:]], 2)

    path, shape = tmp_path / "m.onnx", (1, 3, 320, 320)
    torch.onnx.export(Net(forward, nn.Conv2d(3, 5, 16, 16)).eval(), (torch.rand(shape),), path, dynamo=False)
    onnx.helper.set_model_props(
        proto := onnx.load(path), {"names": "{0: 'a'}", "stride": "32", "task": "detect", "end2end": "True"}
    )
    onnx.save(proto, path)
    assert analyse(path).purpose.head_name == "end2end"
