"""Detectors that say what they are: Ultralytics' exports and checkpoints, and torchvision's SSDs."""

import sys

import numpy as np
import onnx
import pytest
import torch
import torchvision
from detectors import NAMES, SIZE, Detector
from support import analyse

from vitis_offload.bundle.detection import Detection
from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import load_model
from vitis_offload.frontend.sources.ssd import SsdNetwork
from vitis_offload.vision.detecting import Decoder, Selection


def exported(kind, path, **metadata):
    torch.onnx.export(Detector(kind), (torch.zeros(1, 3, *SIZE),), path, dynamo=False)
    proto = onnx.load(path)
    onnx.helper.set_model_props(proto, {"stride": "16", "names": str(dict(enumerate(NAMES))), **metadata})
    onnx.save(proto, path)
    return path


@pytest.mark.parametrize(("kind", "metadata"), [("yolov8", {"task": "detect"}), ("yolov5", {"names": str(NAMES)})])
def test_metadata_brings_the_head_the_names_and_the_preprocessing(kind, metadata, tmp_path):
    analysis = analyse(exported(kind, tmp_path / "m.onnx", **metadata))
    assert (analysis.purpose.head_name, analysis.purpose.classes, analysis.preprocessing.letterbox) == (
        kind,
        NAMES,
        "centre",
    )
    assert len(analysis.partition.subgraphs) == 1 and analyse(tmp_path / "m.onnx", task="raw").purpose.head_name is None


def test_other_tasks_and_suppression_inside(tmp_path):
    model = load_model(exported("yolov8", tmp_path / "m.onnx", task="pose"))
    assert not model.head and "no boxes" in model.warnings[0]
    proto = onnx.load(tmp_path / "m.onnx")
    proto.graph.node.append(onnx.helper.make_node("NonMaxSuppression", ["boxes", "scores"], ["kept"]))
    onnx.save(proto, tmp_path / "m.onnx")
    with pytest.raises(OffloadError, match="drop nms=True"):
        load_model(tmp_path / "m.onnx")


def test_a_checkpoint_needs_its_own_package(tmp_path, monkeypatch):
    (tmp_path / "best.pt").touch()
    monkeypatch.setitem(sys.modules, "ultralytics", None)
    with pytest.raises(OffloadError, match="pip install ultralytics"):
        load_model(f"ultralytics:{tmp_path / 'best.pt'}")


def test_an_ssd_gives_torchvisions_own_boxes():
    options = {"weights_backbone": None, "num_classes": 5, "detections_per_img": 20}
    ssd, x = torchvision.models.detection.ssdlite320_mobilenet_v3_large(**options), torch.rand(4, 3, 320, 320)
    for norm in (module for module in ssd.modules() if isinstance(module, torch.nn.BatchNorm2d)):
        norm.momentum = 1
    with torch.no_grad():
        ssd.head(list(ssd.backbone(2 * x - 1).values()))  # so that the fresh network's values neither fade nor tie
        (expected,) = ssd.eval()([x[0]])
        outputs = [y.numpy() for y in SsdNetwork(ssd, (320, 320))(2 * x[:1] - 1).values()]
    decoder, selection = Decoder(Detection("ssd", 5), (320, 320)), Selection(0.001, ssd.nms_thresh, 5, every_class=True)
    boxes, scores, classes = decoder.detect(outputs, selection, [(320, 320, 0)] * 2)[0].values()
    assert classes.tolist() == expected["labels"][:5].tolist() and np.allclose(
        scores, expected["scores"][:5], atol=1e-4
    )
    assert np.allclose(boxes.clip(0, 320), expected["boxes"][:5], atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ssdlite320_mobilenet_v3_large", "ssd300_vgg16"])
def test_the_ssds_by_name(name):
    analysis = analyse(name, weights="random")
    assert analysis.purpose.head_name == "ssd" and analysis.partition.subgraphs
    assert not any(node.op.startswith("nn.conv") for node in analysis.partition.cpu_ops)
