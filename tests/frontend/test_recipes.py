"""A FILE.py that names a model, and decodes its outputs."""

import json
import shutil

import cv2
import numpy as np
import onnxruntime
import pytest
import raw_detectors
import torch
from raw_detectors import SIZE, as_rows, built, check_same_rows, survivors
from support import PROJECT, ZCU104, analyse, shared, write_photos
from torch import nn

import vitis_offload
from vitis_offload import tasks
from vitis_offload.bundle.manifest import Manifest, TensorSpec, parse
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import load_model
from vitis_offload.pipeline.options import Options
from vitis_offload.pipeline.purposes import purpose_of

pytestmark = pytest.mark.filterwarnings("ignore:This bundle was built with --accept-loss")
EXAMPLE = PROJECT / "models/fastestdet.py"
FRAME = cv2.resize(np.random.default_rng(0).integers(0, 256, (5, 6, 3), np.uint8), SIZE[::-1])
_START = """
import torch
MODEL, PREPROCESSING = "net.onnx", "0to1"
def decode(y):
    y = y[0].permute(1, 2, 0)
    centres = 8 * torch.stack(torch.meshgrid(torch.arange(12), torch.arange(8), indexing="xy"), -1) + y[..., :2]
    boxes = torch.cat([centres - 5, centres + 4 + y[..., 2:4].abs()], -1)
"""


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    model, path = nn.Conv2d(3, 12, 8, 8), tmp_path_factory.mktemp("network") / "net.onnx"
    model.weight.data *= 8
    torch.onnx.export(model, (torch.zeros(1, 3, *SIZE),), path, dynamo=False)
    return path


@pytest.fixture
def recipe(network, tmp_path):
    def write(last_lines):
        (tmp_path / "mine.py").write_text(f"{_START}    {last_lines}\n")
        return tmp_path / "mine.py"

    shutil.copy(network, tmp_path)
    return write


def check_single_cells(model, confidences):
    """They must give the boxes of the whole CPU part, whatever the gates pass over."""
    own = model.run_flat([model.preprocess(FRAME, "bgr")])
    for conf in confidences:
        options = model.task.options(conf=conf, iou=1, max_det=9000, every_class=True)
        check_same_rows(as_rows(model.answer(FRAME, options)), as_rows(model.task.decode(own, FRAME, options)))


def test_a_decoding_of_several_scales_is_done_for_single_cells():
    result = built("recipe")
    model, head = vitis_offload.load(result), vitis_offload.load(built("yunet"))
    manifest = model.bundle.manifest
    assert len(manifest.detection.programs) == 3 and manifest.input_table
    assert all(op["skipped_by_predict"] for op in result.report["cpu_ops"])
    assert not [name for name in manifest.files if name.endswith("faces.py")]
    assert result.report["subgraphs"][0]["convolutions"] == head.bundle.report()["subgraphs"][0]["convolutions"]
    check_single_cells(model, (0, 0.1, 0.3, 0.45, 0.6))
    found = [model.track(FRAME) for _ in range(2)][-1]
    assert set(found.names) == {"head"} and found.scores.min() > 0.4 and found.keypoints.shape[1:] == (5, 3)
    assert len(found.ids) > 0 and (found.draw() != FRAME).any() and not len(model.predict(FRAME, conf=1))


@pytest.mark.parametrize(
    ("scores", "gates"),
    [
        ("y[..., 4:5].sigmoid() ** 0.6 * y[..., 5:].softmax(-1) ** 0.4", 1),
        ("y[..., 4:7].sigmoid() * (y[..., 7:].softmax(-1) @ torch.linspace(0.5, 1, 5))[..., None].clamp(0, 1)", 3),
        ("torch.where(y[..., 5] > 0, y[..., 4], y[..., 4] - 1).sigmoid() * y[..., 6:].sigmoid().amax(-1)", 1),
        ("y[..., 4:].sigmoid().cumsum(-1) / 8", None),
    ],
)
def test_single_cells_are_decoded_only_where_that_is_verified(recipe, tmp_path, scores, gates):
    options = {"calib": write_photos(tmp_path / "photos", 4)[0].parent, "effort": "fast", "accept_loss": True}
    result = vitis_offload.build(recipe(f"return boxes, {scores}"), output=tmp_path / "out", **options)
    model = vitis_offload.load(result)
    assert [len(x.gates) // 8 for x in model.bundle.manifest.detection.programs] == [gates] * bool(gates)
    assert any("single cells, since it has a" in x for x in result.report["warnings"]) == (not gates)
    assert [x["convolutions"] for x in result.report["subgraphs"]] == [1]
    check_single_cells(model, (0.01, 0.25, 0.4))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("return boxes", r"must return boxes .* returns \(8, 12, 4\)"),
        ("return boxes, y[:4, :, 4:].sigmoid()", r"returns \(8, 12, 4\), \(4, 12, 8\)"),
        ("return boxes.numpy(), y.numpy()", "returns a ndarray"),
        ("return boxes, y[..., 4:]", "scores are not all between 0 and 1"),
        ("return torch.cat([centres, y[..., 2:4].abs()], -1), y[..., 4].sigmoid()", "not corners"),
        ("return boxes / 8, y[..., 4].sigmoid()", "neither in the input's pixels nor"),
        ("return boxes, y[..., 99]", r"fails on the model's outputs, \(1, 12, 8, 12\): IndexError"),
        ("return boxes[y[..., 4] > 0], y[..., 4][y[..., 4] > 0].sigmoid()", "must return every cell"),
        ("return boxes, y[..., 4].sigmoid()\nCLASSES = ['a', 'b']", "has 2 names, and `decode` gives 1"),
        ("return boxes, y[..., 4].sigmoid()\nTHRESHOLDS = {'conf': 50}", "THRESHOLDS in"),
        ("pass\nMODEL = 'gone.onnx'", "gone.onnx, which is not beside it"),
        ("pass\nMODEL = 'mine.py'", "must name a model"),
    ],
)
def test_a_mistake_is_named(recipe, lines, message):
    with pytest.raises(OffloadError, match=message):
        analyse(recipe(lines))


def test_a_file_may_name_a_model_and_no_decoding(recipe):
    analysis = analyse(recipe("pass\ndel decode"))
    assert analysis.purpose.knows_preprocessing and analysis.model.example_outputs[0].shape == (1, 12, 8, 12)


def test_the_decode_in_a_networks_own_file_is_left_alone():
    assert not load_model(f"{PROJECT}/models/detector.py:detector").head


@pytest.mark.parametrize(("key", "value"), [("steps", 99), ("results", 10**6), ("gates", 10**6)])
def test_a_damaged_program_is_refused(key, value):
    model = vitis_offload.load(built("recipe"))
    data = json.loads(model.bundle.manifest.to_json())
    data["detection"]["programs"][1][key][0] = value
    with pytest.raises(OffloadError, match="damaged"):
        tasks.task_of(parse(json.dumps(data), "it")).decode(model.infer(model.prepare(FRAME)))


def test_the_example_decodes_fastestdet_as_its_own_code_does():
    file, size = shared("trained", "more", "fastestdet_352.onnx"), (352, 352)
    model = load_model(EXAMPLE, None, file)
    purpose = purpose_of(model, Options(ZCU104))
    photo = cv2.imread(str(shared("coco", "images", "val", "000000001000.jpg")))
    x = (cv2.resize(photo, size) / np.float32(255)).transpose(2, 0, 1)[None]
    np.testing.assert_allclose(purpose.preprocessing.apply(photo[:, :, ::-1], x.shape), x, atol=1e-6)
    raw = onnxruntime.InferenceSession(file).run(None, {"input.1": x})
    specs = {"inputs": [TensorSpec("x", x.shape)], "outputs": [TensorSpec("y", (1,))]}
    task = tasks.task_of(Manifest("m", None, [], task="detect", detection=purpose.detection, **specs))
    wanted = survivors(raw_detectors.fastestdet, size, {16: raw}, 0.5, 0.45)
    check_same_rows(as_rows(task.decode(model.run(x), None, task.options(conf=0.5))), wanted)
    assert len(EXAMPLE.read_text().splitlines()) < 20
