"""An ONNX file takes another size where that is what exporting it again would give, and is refused elsewhere."""

import cv2
import numpy as np
import pytest
import torch
from support import noise, shared
from torch import nn
from torch.nn import functional

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.loading import load_model

OLD = (1, 3, 64, 64)


def cells(y):
    """Each cell's x and y, as constants of the export."""
    rows, columns = np.mgrid[: int(y.shape[2]), : int(y.shape[3])]
    return torch.tensor(np.stack([columns, rows]) + 0.5, dtype=torch.float32)


def baked(y):
    return [int(size) for size in y.shape]


def flat(y):
    return y.reshape(1, baked(y)[1], baked(y)[2] * baked(y)[3])


def anchored(near, far):
    anchors = torch.tensor(np.concatenate([cells(y).flatten(1).numpy() for y in (near, far)], 1))
    strides = torch.tensor([4.0] * baked(flat(near))[2] + [8.0] * baked(flat(far))[2])
    return (torch.cat([flat(near), flat(far)], 2)[:, :2] + anchors) * strides


def in_rows(near, _):
    boxes = near.reshape(1, 2, 2, *baked(near)[2:]).permute(0, 1, 3, 4, 2)
    return (boxes + torch.tensor(np.moveaxis(cells(near).numpy(), 0, 2).copy())).reshape(1, -1, 2)


def attending(_, far):
    tokens = flat(far)
    return (tokens @ (tokens.transpose(1, 2) @ tokens).softmax(2)).reshape(baked(far))


EXACT = {
    "anchors": anchored,
    "rows": in_rows,
    "attention": attending,
    "resize": lambda near, far: near + functional.interpolate(far, baked(near)[2:], mode="bilinear"),
    "pool": lambda _, far: functional.avg_pool2d(far, baked(far)[2:]).flatten(1),
    "every_other": lambda near, _: near[:, :, 1 : baked(near)[2] : 2],
}
INEXACT = {
    "learned": (lambda _, far: far + torch.tensor(noise((1, 4, 8, 8))), "no anchor"),
    "fractions": (lambda _, far: far[:, :2] + torch.tensor(cells(far).numpy() / 8), "no anchor"),
    "divided": (lambda near, far: anchored(near, far) / 64, "input's size, 64"),
    "dense": (lambda _, far: far.flatten(1) @ torch.ones(256, 3), "weight for each position"),
    "cropped": (lambda near, _: near[:, :, 2:6], "fixed positions"),
    "peak": (lambda _, far: torch.div(flat(far).argmax(2), 8, rounding_mode="trunc"), "indices"),
}


class Model(nn.Module):
    def __init__(self, tail):
        super().__init__()
        torch.manual_seed(0)
        self.near, self.far, self.tail = nn.Conv2d(3, 4, 4, 4), nn.Conv2d(4, 4, 3, 2, 1), tail

    def forward(self, x):
        near = self.near(x)
        return self.tail(near, self.far(near))


def exported(tail, folder):
    torch.onnx.export(Model(tail).eval(), torch.zeros(OLD), folder / "model.onnx", dynamo=False, opset_version=13)
    return folder / "model.onnx"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", EXACT)
def test_it_gives_what_the_source_does_at_that_size(name, tmp_path):
    path = exported(EXACT[name], tmp_path)
    for shape in ((1, 3, 40, 64), (1, 3, 80, 24)):
        model, x = load_model(path, shape), noise(shape)
        wanted = Model(EXACT[name])(torch.tensor(x)).detach().numpy()
        np.testing.assert_allclose(model.run(x)[0], wanted, atol=1e-4)
    assert model.import_graph().graph.outputs[0].shape == wanted.shape
    with pytest.raises(OffloadError, match=r"exported for 1x3x64x64.*multiples of [48]"):
        load_model(path, (1, 3, 38, 64))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", INEXACT)
def test_what_hangs_on_the_size_is_refused_by_name(name, tmp_path):
    tail, reason = INEXACT[name]
    with pytest.raises(OffloadError, match=f"cannot be given 1x3x40x64 exactly: its .* {reason}"):
        load_model(exported(tail, tmp_path), (1, 3, 40, 64))


def test_a_trained_detector_finds_the_same_boxes_in_a_wide_input():
    path, photo = shared("trained", "yolov8n_320.onnx"), sorted(shared("coco", "calib").iterdir())[0]
    frame, best = cv2.resize(cv2.imread(str(photo))[:, :, ::-1], (320, 180)), []
    for rows in (320, 192):
        model = load_model(path, (1, 3, rows, 320))
        found = model.run(model.preprocessing.apply(frame, (1, 3, rows, 320)))[0][0]
        best.append(found[:, found[4:].max(0).argmax()] - np.eye(84)[1] * (rows - 180) / 2)
        assert model.head == "yolov8"
    assert best[0][4:].max() > 0.3 and best[0][4:].argmax() == best[1][4:].argmax()
    np.testing.assert_allclose(best[0][:4], best[1][:4], atol=6)
