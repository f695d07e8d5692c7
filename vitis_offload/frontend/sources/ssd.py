"""torchvision's SSDs, without the resizing before them and the suppression after them, which have no fixed size."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torchvision
from torch import nn
from torchvision.models.detection import ssdlite
from torchvision.models.detection.image_list import ImageList

from vitis_offload.errors import OffloadError
from vitis_offload.frontend.sources import zoo
from vitis_offload.media.preprocess import Preprocessing

# name: (usual size, smallest size, preprocessing)
SSDS = {
    "ssdlite320_mobilenet_v3_large": (320, 1, Preprocessing((0.5,), (0.5,), interpolation="opencv")),
    "ssd300_vgg16": (300, 268, Preprocessing((0.48235, 0.45882, 0.40784), (1 / 255,), interpolation="opencv")),
}
_LARGEST_GROWTH = math.log(1000 / 16)
_TAIL_READER, _FULL_TAIL_CHANNELS = "head.regression_head.module_list.1.0.0.weight", 960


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


def _with_full_tail(ssd: Any, classes: int) -> Any:
    """SSDlite as torchvision makes it from ImageNet's backbone, which it would download only for us to replace."""
    norm = partial(nn.BatchNorm2d, eps=0.001)
    ssd.backbone = ssdlite._mobilenet_extractor(torchvision.models.mobilenet_v3_large(norm_layer=norm), 6, norm)
    channels = [part[0][0].in_channels for part in ssd.head.regression_head.module_list]
    channels[1] = _FULL_TAIL_CHANNELS
    ssd.head = ssdlite.SSDLiteHead(channels, ssd.anchor_generator.num_anchors_per_location(), classes, norm)
    return ssd


def named(name: str, shape: tuple[int, ...] | None) -> zoo.Named:
    """The anchors depend on the input's shape."""
    (side, smallest, preprocessing), weights = SSDS[name], torchvision.models.get_model_weights(name).DEFAULT
    shape, classes = shape or (1, 3, side, side), list(weights.meta["categories"])

    def create(pretrained: bool, full_tail: bool = False, **options: Any) -> nn.Module:
        ssd = zoo.torchvision_model(name, weights if pretrained else None, weights_backbone=None, **options)
        return SsdNetwork(
            _with_full_tail(ssd, options.get("num_classes", len(classes))) if full_tail else ssd, shape[2:]
        )

    def tail(shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Any]:
        return {"full_tail": True} if shapes.get(_TAIL_READER, ())[:1] == (_FULL_TAIL_CHANNELS,) else {}

    if len(shape) != 4 or shape[1] != 3 or min(shape[2:]) < smallest:
        raise OffloadError(f"{name} takes RGB images of at least {smallest} pixels, as in 1x3x{side}x{side}.")
    return zoo.Named(create, shape, preprocessing, classes, head="ssd", other_options=tail)
