"""torchvision's SSDs, without the resizing before them and the suppression after them, which have no fixed size."""

from __future__ import annotations

import math
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models.detection.image_list import ImageList

from vitis_offload.errors import OffloadError
from vitis_offload.frontend import zoo
from vitis_offload.media.preprocess import Preprocessing

# name: (usual size, smallest size, preprocessing)
SSDS = {
    "ssdlite320_mobilenet_v3_large": (320, 1, Preprocessing((0.5,), (0.5,), interpolation="opencv")),
    "ssd300_vgg16": (300, 268, Preprocessing((0.48235, 0.45882, 0.40784), (1 / 255,), interpolation="opencv")),
}
_LARGEST_GROWTH = math.log(1000 / 16)


class SsdNetwork(nn.Module):
    """Returns what the head `ssd` reads. Its modules keep their names, so torchvision's checkpoints fit."""

    def __init__(self, ssd: Any, size: tuple[int, ...]) -> None:
        super().__init__()
        self.backbone, self.head = ssd.backbone, ssd.head
        image = torch.zeros(1, 3, *size)
        with torch.no_grad():
            features = list(ssd.eval().backbone(image).values())
            corners = ssd.anchor_generator(ImageList(image, [size]), features)[0] / torch.tensor(size[::-1] * 2)
        self.register_buffer("centres", (corners[:, :2] + corners[:, 2:]) / 2, persistent=False)
        self.register_buffer("sizes", corners[:, 2:] - corners[:, :2], persistent=False)

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        raw = self.head(list(self.backbone(image).values()))
        offsets, growth = raw["bbox_regression"][..., :2], raw["bbox_regression"][..., 2:]
        centres = self.centres + offsets * (self.sizes / 10)
        halves = torch.exp((growth / 5).clamp(max=_LARGEST_GROWTH)) * (self.sizes / 2)
        return {"boxes": torch.cat([centres - halves, centres + halves], -1), "scores": raw["cls_logits"].softmax(-1)}


def named(name: str, shape: tuple[int, ...] | None) -> zoo.Named:
    """The anchors depend on the input's shape."""
    (side, smallest, preprocessing), weights = SSDS[name], torchvision.models.get_model_weights(name).DEFAULT
    shape = shape or (1, 3, side, side)

    def create(pretrained: bool) -> nn.Module:
        return SsdNetwork(
            zoo.torchvision_model(name, weights if pretrained else None, weights_backbone=None), shape[2:]
        )

    if len(shape) != 4 or shape[1] != 3 or min(shape[2:]) < smallest:
        raise OffloadError(f"{name} takes RGB images of at least {smallest} pixels, as in 1x3x{side}x{side}.")
    return zoo.Named(create, shape, preprocessing, list(weights.meta["categories"]), head="ssd")
