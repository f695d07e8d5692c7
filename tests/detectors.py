"""Tiny detectors of each family, with their heads spelled as the real exporters spell them; and a trained one."""

import functools
import tempfile
from pathlib import Path

import torch
from support import shared, write_photos
from torch import nn

import vitis_offload

SIZE, STRIDES, NAMES = (64, 96), (8, 16), ["cat", "traffic light", "no"]
ANCHORS = torch.tensor([[[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59, 50]]]).float()
_folder = tempfile.TemporaryDirectory()


def _cells(stride):
    y, x = torch.meshgrid(*(torch.arange(side // stride).float() for side in SIZE), indexing="ij")
    return torch.stack([x, y], -1)


def _yolov8(levels):
    x = torch.cat([torch.cat(parts, 1).flatten(2) for parts in levels], 2)
    sides = (x[:, :64].reshape(1, 4, 16, -1).softmax(2) * torch.arange(16.0)[:, None]).sum(2)
    centres = torch.cat([_cells(stride).reshape(-1, 2) + 0.5 for stride in STRIDES]).T
    strides = torch.cat([torch.full((_cells(stride).numel() // 2,), float(stride)) for stride in STRIDES])
    low, high = centres - sides[:, :2], centres + sides[:, 2:]
    return torch.cat([torch.cat([(low + high) / 2, high - low], 1) * strides, x[:, 64:].sigmoid()], 1)


def _yolov5(levels):
    rows = []
    for (x,), stride, anchors in zip(levels, STRIDES, ANCHORS):
        y = x.reshape(1, 3, 8, *x.shape[2:]).permute(0, 1, 3, 4, 2).sigmoid()
        centres, sizes = (y[..., :2] * 2 - 0.5 + _cells(stride)) * stride, (y[..., 2:4] * 2) ** 2
        rows.append(torch.cat([centres, sizes * anchors[:, None, None], y[..., 4:]], -1).reshape(1, -1, 8))
    return torch.cat(rows, 1)


def _yolox(levels):
    rows = [torch.cat([box, objectness.sigmoid(), scores.sigmoid()], 1) for box, objectness, scores in levels]
    return torch.cat([x.flatten(2) for x in rows], 2).transpose(1, 2)


def _ssd(levels):
    raw, logits = (torch.cat([x.permute(0, 2, 3, 1).reshape(1, -1, 4) for x in part], 1) for part in zip(*levels))
    unit = torch.tensor(SIZE[::-1])
    centres = torch.cat([((_cells(s) + 0.5) * s).reshape(-1, 2).repeat_interleave(3, 0) for s in STRIDES]) / unit
    sizes = torch.cat([a.repeat(_cells(s).numel() // 2, 1) for a, s in zip(ANCHORS, STRIDES)]) / unit
    centres, halves = centres + raw[..., :2] * (sizes / 10), (raw[..., 2:] / 5).clamp(max=4.135167).exp() * (sizes / 2)
    return logits.softmax(-1), torch.cat([centres - halves, centres + halves], -1)


# kind: (head, the channels of each level's last convolutions, what follows them)
KINDS = {
    "yolov8": ("yolov8", (64, 3), _yolov8),
    "yolov5": ("yolov5", (24,), _yolov5),
    "yolox": ("yolox", (4, 1, 3), _yolox),
    "ssd": ("ssd", (12, 12), _ssd),
    "attending": ("yolov8", (64, 3), _yolov8),  # with work for the CPU in its middle
    "unusual": ("yolov5", (24,), lambda levels: _yolov5([(x.sin(),) for (x,) in levels])),
}


class Detector(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind
        self.stem, self.fine, self.coarse = nn.Conv2d(3, 64, 8, 8), nn.Conv2d(64, 48, 3, 1, 1), nn.Conv2d(48, 48, 2, 2)
        self.heads = nn.ModuleList(nn.ModuleList(nn.Conv2d(48, n, 1) for n in KINDS[kind][1]) for _ in STRIDES)
        with torch.no_grad():
            self.stem.weight *= 4 / 255 if kind == "yolox" else 4
            self.fine.weight *= 4
            for level in self.heads:
                for conv in level:
                    conv.weight *= 4
                level[-1].bias -= 1 if KINDS[kind][0] == "yolov8" else 0

    def forward(self, x):
        x = self.stem(x).relu()
        fine = self.fine(x.sin() if self.kind == "attending" else x).relu()
        return self.decoded(fine, self.coarse(fine).relu())

    def decoded(self, *features):
        return KINDS[self.kind][2]([[conv(x) for conv in level] for level, x in zip(self.heads, features)])


@functools.cache
def built(kind):
    """Built once for all the tests of a process."""
    folder = Path(_folder.name, kind)
    photos = write_photos(folder / "photos", 4, (90, 120))[0].parent
    (folder / "names.txt").write_text("\n".join(NAMES))
    torch.manual_seed(0)
    options = {"head": KINDS[kind][0], "labels": folder / "names.txt", "effort": "fast", "schedule": "safe"}
    return vitis_offload.build(Detector(kind), (1, 3, *SIZE), calib=photos, output=folder / "out", **options)


@functools.cache
def yolov8n():
    model, output = shared("trained", "yolov8n_320.onnx"), Path(_folder.name, "yolov8n")
    return vitis_offload.build(model, calib=shared("coco", "calib"), output=output)


def wide_and_tall():
    return [shared("coco", "images", "val", f"{number:012}.jpg") for number in (1490, 802)]
