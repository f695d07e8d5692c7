"""Whatever Ultralytics saves or exports gives the network's own outputs."""

import numpy as np
import pytest
from ultralytics_zoo import yolo

from vitis_offload.frontend.loading import load_model

SLOW = pytest.mark.slow
OTHERS = ["yolo11n-seg", "yolo11n-pose", "yolo11n-cls", "yolov10n", "yolo12n", "yolo26n-obb"]


@pytest.mark.parametrize("design", ["yolov8n", *(pytest.param(design, marks=SLOW) for design in OTHERS)])
def test_a_checkpoint_is_its_export(design, tmp_path):
    export = load_model(yolo(design, tmp_path).export(format="onnx", verbose=False))
    model = load_model(f"ultralytics:{tmp_path / 'best.pt'}")
    assert model.examples[0].shape == (1, 3, 64, 64) and model.classes == ["cat", "dog", "fox"]
    assert (model.head, model.preprocessing) == (export.head, export.preprocessing)
    for ours, theirs in zip(model.example_outputs, export.example_outputs, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    ("design", "options"),
    [
        ("yolov8n-seg", {}),
        pytest.param("yolov8n", {"agnostic_nms": True, "simplify": False}, marks=SLOW),
        pytest.param("yolo26n", {"dynamic": True}, marks=SLOW),
        pytest.param("yolo11n-pose", {"half": True}, marks=SLOW),
        pytest.param("yolov8n-obb", {}, marks=SLOW),
        pytest.param("yolov8n-obb", {"agnostic_nms": True}, marks=SLOW),
    ],
)
def test_suppression_is_cut_off_and_its_thresholds_kept(design, options, tmp_path):
    network, shape, is_upright = yolo(design, tmp_path), (1, 3, 64, 64), "obb" not in design
    plain = load_model(network.export(format="onnx", verbose=False, half=options.get("half"))).example_outputs
    model = load_model(network.export(format="onnx", nms=True, conf=0.3, iou=0.6, max_det=20, **options), shape)
    wanted = {"conf": 0.3, "iou": 0.6, "max_det": 20, "agnostic": "agnostic_nms" in options}
    assert wanted.items() <= model.suppression.items() and (model.suppression["corners"] or not is_upright)
    if is_upright:
        centres, sizes = plain[0][:, :2].copy(), plain[0][:, 2:4].copy()
        plain[0][:, :4] = np.hstack([centres - sizes / 2, centres + sizes / 2])
    for ours, theirs in zip(model.example_outputs, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-2)
    assert model.import_graph().output_names[0] == "output0"
