"""The head detr, against NumPy."""

import numpy as np
import onnx
import pytest
import torch
from support import Net, analyse, noise
from torch import nn

from vitis_offload.heads import Stated, family
from vitis_offload.vision.detecting import Decoder, Selection

SIZE, FRAME = (48, 64), [(96, 48, 0), (192, 64, 0)]
BOXES = np.random.default_rng(0).uniform((0.3, 0.3, 0.1, 0.1), (0.7, 0.7, 0.5, 0.5), (1, 40, 4)).astype(np.float32)
CORNERS = np.hstack([BOXES[0, :, :2] - BOXES[0, :, 2:] / 2, BOXES[0, :, :2] + BOXES[0, :, 2:] / 2]) * [192, 96, 192, 96]


def check(outputs, scores, classes, stated=None):
    """`scores` has a row for each query, with 0 for a class that must not be given."""
    head = family("detr")(SIZE, stated)
    assert head.class_count([y.shape for y in outputs]) and not head.objection(outputs)
    detection = head.described(outputs)
    found, _ = Decoder(detection, SIZE).detect(outputs, Selection(conf=0.1, iou=0), FRAME)
    order = np.argsort(-scores.ravel())[: np.count_nonzero(scores > 0.1)]
    assert detection.classes == classes and len(order) > 3 and found["classes"].tolist() == list(order % classes)
    np.testing.assert_allclose(found["scores"], scores.ravel()[order], atol=1e-5)
    np.testing.assert_allclose(found["boxes"], CORNERS[order // classes], atol=1e-3)


def best_only(scores):
    return scores * (scores == scores.max(1, keepdims=True))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("width", [2, 4, 9])
def test_logits_in_either_order(width, step):
    logits = 2 * noise((1, 40, width)) - 4
    check([logits, BOXES][::step], 1 / (1 + np.exp(-logits[0])), width)
    logits[..., -1] += 4
    logits += 4
    check([logits, BOXES][::step], best_only(torch.tensor(logits[0]).softmax(1).numpy()[:, :-1]), width - 1)


@pytest.mark.parametrize("classes", [1, 2, 5])
def test_ultralytics_rows(classes):
    scores = 1 / (1 + np.exp(2 - noise((40, classes))))
    check([np.dstack([BOXES, scores[None]])], best_only(scores), classes)
    labelled = np.dstack([BOXES, scores.max(1)[None], scores.argmax(1)[None]]).astype(np.float32)
    check([labelled], best_only(scores), classes, Stated(classes))


def test_what_cannot_be_told_is_asked_for():
    outputs = [noise((1, 40, 9)) + 1, BOXES]
    assert "--labels" in family("detr")(SIZE).objection(outputs)
    assert [family("detr")(SIZE, Stated(count)).described(outputs).classes for count in (8, 9)] == [8, 9]
    assert "fractions" in family("detr")(SIZE).objection([outputs[0], 64 * BOXES])


def test_ultralytics_metadata_names_the_head(tmp_path):
    model, path = (
        Net(lambda conv, x: conv(x).flatten(2).transpose(1, 2).sigmoid(), nn.Conv2d(3, 7, 8, 8)),
        tmp_path / "m.onnx",
    )
    torch.onnx.export(model.eval(), (torch.rand(1, 3, 64, 64),), path, dynamo=False)
    metadata = {"names": "['a', 'b', 'c']", "stride": "32", "task": "detect", "description": "Ultralytics rtdetr-l"}
    onnx.helper.set_model_props(proto := onnx.load(path), metadata)
    onnx.save(proto, path)
    analysis = analyse(path)
    assert analysis.purpose.head_name == "detr" and not analysis.preprocessing.letterbox
