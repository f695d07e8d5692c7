"""A PointNet classifier, whose input is not an image: calibrate it on an .npy of shape [clouds, 3, points].

offload build models/pointnet.py:pointnet --weights random
"""

from __future__ import annotations

import torch
from torch import nn


class PointNet(nn.Module):
    def __init__(self, classes: int = 40) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in ((3, 64), (64, 128), (128, 256)):
            layers += [nn.Conv1d(inputs, outputs, 1), nn.BatchNorm1d(outputs), nn.ReLU()]
        self.per_point = nn.Sequential(*layers)
        self.classifier = nn.Sequential(nn.Linear(256, 128), nn.BatchNorm1d(128), nn.ReLU(), nn.Linear(128, classes))

    def forward(self, points: torch.Tensor) -> torch.Tensor:
        return self.classifier(self.per_point(points).max(dim=2).values)


def pointnet() -> tuple[nn.Module, torch.Tensor]:
    return PointNet(), torch.randn(1, 3, 1024)
