"""A YOLO-style detector. The network runs on the DPU, and box decoding stays on the CPU in float.

offload build models/detector.py:detector --weights random
"""

from __future__ import annotations

import torch
from torch import nn
from torch.nn import functional

DPU_SLOPE = 26 / 256  # the one leaky slope that the DPU has; train with it


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs), nn.LeakyReLU(DPU_SLOPE))


def decode(raw: torch.Tensor, stride: int) -> torch.Tensor:
    """[1, 5 + classes, rows, columns] to one row for each cell: x, y, width and height in pixels, then scores."""
    rows, columns = torch.meshgrid(torch.arange(raw.shape[2]), torch.arange(raw.shape[3]), indexing="ij")
    cells = torch.stack([columns, rows], -1).reshape(1, -1, 2)
    x = raw.flatten(2).transpose(1, 2)
    return torch.cat([(x[..., :2] + cells) * stride, x[..., 2:4].exp() * stride, x[..., 4:].sigmoid()], -1)


class Detector(nn.Module):
    def __init__(self, classes: int = 20) -> None:
        super().__init__()
        self.fine = nn.Sequential(conv(3, 16, stride=2), conv(16, 32, stride=2), conv(32, 64, stride=2), conv(64, 64))
        self.coarse = nn.Sequential(conv(64, 128, stride=2), conv(128, 64, 1))
        self.pyramid = conv(3 * 64, 64, 1)
        self.merge = conv(128, 64)
        self.heads = nn.ModuleList(nn.Conv2d(64, 5 + classes, 1) for _ in range(2))

    def forward(self, image: torch.Tensor) -> dict[str, torch.Tensor]:
        fine = self.fine(image)
        coarse = self.coarse(fine)
        coarse = self.pyramid(torch.cat([coarse, *(functional.max_pool2d(coarse, k, 1, k // 2) for k in (5, 9))], 1))
        fine = self.merge(torch.cat([fine, functional.interpolate(coarse, scale_factor=2)], 1))
        found = torch.cat([decode(head(x), stride) for head, x, stride in zip(self.heads, (fine, coarse), (8, 16))], 1)
        return {"boxes": found[..., :4], "scores": found[..., 4:5] * found[..., 5:]}


def detector() -> tuple[nn.Module, torch.Tensor]:
    return Detector(), torch.randn(1, 3, 160, 160)
