"""Tiny detectors that leave all decoding to the caller, and each family's decoding as its own sources describe it."""

import functools
import itertools
import tempfile
from pathlib import Path

import numpy as np
import torch
import torchvision
from support import write_photos
from torch import nn

import vitis_offload

SIZE, STRIDES = (64, 96), (8, 16, 32)
ANCHORS = np.reshape([10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326], (3, 3, 2))
_folder = tempfile.TemporaryDirectory()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    return np.exp(x - np.logaddexp.reduce(x, -1, keepdims=True))


def _cells(size, stride, anchors=1):
    places = [(x, y) for y in range(size[0] // stride) for x in range(size[1] // stride)]
    return np.repeat(places, anchors, 0)


def _corners(centres, sizes):
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


# Each takes one scale's outputs, and gives every cell's corners, scores and points.
def scrfd(size, stride, scores, sides, points):
    origins = _cells(size, stride, 2)
    boxes = np.hstack([origins - sides[0, :, :2], origins + sides[0, :, 2:]]) * stride
    return boxes, scores[0], (origins[:, None] + points.reshape(-1, 5, 2)) * stride


def yunet(size, stride, classes, objectness, box, points):
    origins = _cells(size, stride)
    boxes = _corners(origins + box[0, :, :2], np.exp(box[0, :, 2:])) * stride
    return boxes, np.sqrt(classes * objectness)[0], (origins[:, None] + points.reshape(-1, 5, 2)) * stride


def retinaface(size, stride, box, scores, points):
    priors = (_cells(size, stride, 2) + 0.5) * stride
    sides = np.resize({8: (16, 32), 16: (64, 128), 32: (256, 512)}[stride], len(priors))[:, None]
    boxes = _corners(priors + 0.1 * box[0, :, :2] * sides, sides * np.exp(0.2 * box[0, :, 2:]))
    return boxes, scores[0] * (0, 1), priors[:, None] + 0.1 * points.reshape(-1, 5, 2) * sides[:, None]


def yolov5(size, stride, raw, anchors=ANCHORS, darknet_scale=None):
    anchors = anchors[STRIDES.index(stride)]
    logits = raw.reshape(len(anchors), -1, raw[0, 0].size).transpose(0, 2, 1)
    y, scale = sigmoid(logits), darknet_scale or 2
    centres = (y[..., :2] * scale - (scale - 1) / 2 + _cells(size, stride)) * stride
    sizes = (np.exp(logits[..., 2:4]) if darknet_scale else (y[..., 2:4] * 2) ** 2) * anchors[:, None]
    return _corners(centres.reshape(-1, 2), sizes.reshape(-1, 2)), np.vstack(y[..., 4:5] * y[..., 5:]), None


def yolov8(size, stride, raw):
    rows, centres = raw[0].reshape(raw.shape[1], -1).T, _cells(size, stride) + 0.5
    sides = softmax(rows[:, :64].reshape(-1, 4, 16)) @ np.arange(16)
    return np.hstack([centres - sides[:, :2], centres + sides[:, 2:]]) * stride, sigmoid(rows[:, 64:]), None


def yolox(size, stride, raw):
    rows = raw[0].reshape(raw.shape[1], -1).T
    boxes = _corners(_cells(size, stride) + rows[:, :2], np.exp(rows[:, 2:4])) * stride
    return boxes, sigmoid(rows[:, 4:5]) * sigmoid(rows[:, 5:]), None


def fastestdet(size, stride, raw):
    rows = raw[0].reshape(raw.shape[1], -1).T
    centres = (_cells(size, stride) + np.tanh(rows[:, 1:3])) * stride
    return _corners(centres, sigmoid(rows[:, 3:5]) * size[::-1]), rows[:, :1] ** 0.6 * rows[:, 5:] ** 0.4, None


def survivors(decode, size, levels, conf, iou):
    """`levels` has each stride's outputs. Rows of corners, score, class and points, best first, within the input."""
    boxes, scores, points = zip(*(decode(size, stride, *outputs) for stride, outputs in levels.items()))
    boxes, scores = np.vstack(boxes), np.vstack(scores)
    points = np.zeros((len(boxes), 0, 2)) if points[0] is None else np.vstack(points)
    places = [boxes.clip(0, size[::-1] * 2), points.clip(0, size[::-1]).reshape(len(boxes), -1)]
    rows, passing = np.column_stack([places[0], scores.max(1), scores.argmax(1), places[1]]), scores.max(1) > conf
    given = (torch.tensor(x[passing]).double() for x in (boxes, rows[:, 4], rows[:, 5]))
    rows = rows[passing][torchvision.ops.batched_nms(*given, iou).numpy()]
    return rows[(rows[:, 2:4] > rows[:, :2]).all(1)]


def as_rows(found):
    points = np.zeros((len(found), 0)) if found.keypoints is None else found.keypoints[..., :2]
    return np.column_stack([found.boxes, found.scores, found.classes, points.reshape(len(found), -1)])


def check_same_rows(got, wanted):
    """Int8 scores tie, so the order may differ."""
    assert len(got) == len(wanted) > 0
    assert np.isclose(got[:, None], wanted, 1e-4, [0.02] * 4 + [2e-5] + [0.02] * (got.shape[1] - 5)).all(2).any(0).all()


def _rows(x, width):
    return x.permute(0, 2, 3, 1).reshape(1, -1, width)


def _retinaface(levels):
    box, logits, points = (torch.cat([_rows(x, x.shape[1] // 2) for x in part], 1) for part in zip(*levels))
    return box, logits.softmax(-1), points


def _each(function):
    return lambda levels: [y for level in levels for y in function(*level)]


def _rockchip(x):
    return x[:, :64], x[:, 64:].sigmoid(), x[:, 64:].sigmoid().sum(1, keepdim=True).clamp(0, 1)


# kind: (head, the channels of each level's last convolutions, the model's outputs from them)
KINDS = {
    "scrfd": ("scrfd", (2, 8, 20), _each(lambda s, b, p: (_rows(s, 1).sigmoid(), _rows(b, 4), _rows(p, 10)))),
    "yunet": (
        "yunet",
        (1, 1, 4, 10),
        _each(lambda c, o, b, p: (_rows(c, 1).sigmoid(), _rows(o, 1).sigmoid(), _rows(b, 4), _rows(p, 10))),
    ),
    "retinaface": ("retinaface", (8, 4, 20), _retinaface),
    "yolov5": ("yolov5", (24,), _each(lambda x: [x])),
    "yolov8": ("yolov8", (67,), _each(lambda x: [x])),
    "yolox": ("yolox", (8,), _each(lambda x: [x])),
    "yolov5 with sigmoids": ("yolov5", (24,), _each(lambda x: [x.sigmoid()])),
    "yolov8 by rockchip": ("yolov8", (67,), _each(_rockchip)),
}


class RawDetector(nn.Module):
    def __init__(self, kind):
        super().__init__()
        head, channels, self.tail = KINDS[kind]
        self.stages = nn.ModuleList(nn.Conv2d(*sizes) for sizes in ((3, 24, 8, 8), (24, 24, 2, 2), (24, 24, 2, 2)))
        self.heads = nn.ModuleList(nn.ModuleList(nn.Conv2d(24, n, 1) for n in channels) for _ in STRIDES)
        with torch.no_grad():
            for conv in (*self.stages, *itertools.chain(*self.heads)):
                conv.weight *= 2.5
            self.stages[0].weight /= 128 if head in ("yunet", "retinaface", "yolox") else 1
            for level in self.heads if head == "scrfd" else ():
                level[1].weight /= 8
                level[1].bias += 2

    def forward(self, x):
        features = itertools.accumulate(self.stages, lambda x, conv: conv(x).relu(), initial=x)
        return self.tail([[conv(x) for conv in level] for level, x in zip(self.heads, list(features)[1:])])


def levels_of(kind, outputs):
    """The model's outputs by stride, in the form that its family's decoding above takes."""
    if kind == "retinaface":
        ends = np.cumsum([2 * len(_cells(SIZE, stride)) for stride in STRIDES])[:-1]
        return dict(zip(STRIDES, zip(*(np.split(y, ends, 1) for y in outputs))))
    count = len(outputs) // len(STRIDES)
    levels = [[y.astype(float) for y in outputs[at : at + count]] for at in range(0, len(outputs), count)]
    if kind == "yolov5 with sigmoids":
        levels = [[np.log(y / (1 - y))] for (y,) in levels]
    if kind == "yolov8 by rockchip":
        levels = [[np.hstack([box, np.log(y / (1 - y))])] for box, y, _ in levels]
    return dict(zip(STRIDES, levels))


_OPTIONS = {"effort": "fast", "schedule": "safe", "accept_loss": True}  # their weights are random


@functools.cache
def built(kind):
    """Built once for all the tests of a process. "recipe" is the raw YuNet, decoded by a FILE.py."""
    folder = Path(_folder.name, kind)
    options = {"calib": write_photos(folder / "photos", 4, (90, 120))[0].parent, "output": folder / "out", **_OPTIONS}
    torch.manual_seed(0)
    if kind == "recipe":
        (folder / "faces.py").write_text(RECIPE)
        return vitis_offload.build(folder / "faces.py", (1, 3, *SIZE), **options)
    return vitis_offload.build(RawDetector(kind), (1, 3, *SIZE), head=KINDS[kind][0], **options)


RECIPE = """
import torch
from raw_detectors import RawDetector, SIZE

MODEL = RawDetector("yunet")
PREPROCESSING = {"preprocess": "0to255", "bgr": True, "letterbox": "top-left", "interpolation": "opencv"}
CLASSES, THRESHOLDS = ["head"], {"conf": 0.4, "iou": 0.3}

def decode(outputs):
    found = []
    for at, stride in enumerate((8, 16, 32)):
        classes, objectness, box, points = outputs[4 * at : 4 * at + 4]
        cells = torch.cartesian_prod(torch.arange(SIZE[0] // stride), torch.arange(SIZE[1] // stride)).flip(1)
        box[..., :2] += cells
        halves = box[..., 2:].exp() / 2
        boxes = torch.cat([box[..., :2] - halves, box[..., :2] + halves], -1) * stride
        found.append((boxes, (classes * objectness).sqrt(), (points.view(1, -1, 5, 2) + cells[:, None]) * stride))
    return [torch.cat(parts, 1) for parts in zip(*found)]
"""
