"""A tiny detector that relies on all that a hostile board lacks."""

import torch
from detectors import Detector
from torch import nn


class Demanding(Detector):
    def __init__(self):
        torch.manual_seed(0)
        super().__init__("yolov8")
        self.wide, self.summing = nn.Conv2d(48, 512, 1), nn.Conv2d(512, 48, 3, 1, 1)
        self.qkv = nn.Conv2d(48, 48 * 3, 1)
        with torch.no_grad():  # every term of its sums is large and positive
            self.wide.bias += 3
            self.summing.weight.uniform_(0.8, 1).mul_(2**-14)

    def forward(self, x):
        fine = nn.functional.silu(self.fine(nn.functional.silu(self.stem(x))))
        coarse = self.coarse(fine).relu()
        queries, keys, values = self.qkv(coarse).reshape(1, 3, 2, 24, -1).unbind(1)
        attention = (queries.transpose(2, 3) @ keys).softmax(-1)
        coarse = coarse + (values @ attention.transpose(2, 3)).reshape(coarse.shape)
        coarse = coarse + self.summing(self.wide(coarse).relu())
        return self.decoded(fine, coarse)
