#!/usr/bin/env python
"""The CPU code that TVM compiles for a bundle against PyTorch, side by side on one thread of this host."""

from __future__ import annotations

import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import vitis_offload
from vitis_offload.bundle.contents import Bundle
from vitis_offload.measure.bench import bench
from vitis_offload.runtime.devices import SimulatorDevice


class DeepLabEnds(nn.Module):
    """DeepLab's input, logits and resize, with one convolution for the rest: its CPU part is DeepLab's."""

    def __init__(self) -> None:
        super().__init__()
        self.rest = nn.Conv2d(3, 21, 8, 8)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        return functional.interpolate(self.rest(image), size=(224, 224), mode="bilinear")


def compare(title: str, model: nn.Module, shape: tuple[int, ...], theirs: Callable[[], Any], keep: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        built = vitis_offload.build(model, [shape], keep_on_cpu=keep, output=Path(folder, "bundle"))
        ours = bench(SimulatorDevice(Bundle(built)))["measured"]["cpu_part_ms"]["p50"]
    with torch.no_grad():
        pytorch = 1000 * sorted(timeit.repeat(theirs, number=1, repeat=51))[25]
    print(f"| {title} | {ours:.2f} | {pytorch:.2f} | {ours / pytorch:.2f} |", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    conv, dense = nn.Sequential(nn.Conv2d(256, 256, 3, padding=1)), nn.Sequential(nn.Linear(768, 768))
    logits, image, tokens = torch.randn(1, 21, 28, 28), torch.randn(1, 256, 28, 28), torch.randn(1, 197, 768)
    print("| median ms | ours | PyTorch | ratio |\n|---|--:|--:|--:|")
    title = "DeepLab's whole CPU part, against PyTorch's resize alone"
    compare(
        title,
        DeepLabEnds(),
        (1, 3, 224, 224),
        lambda: functional.interpolate(logits, size=(224, 224), mode="bilinear"),
        [],
    )
    compare("3x3 convolution, 256 to 256 channels at 28x28", conv, tuple(image.shape), lambda: conv(image), ["0"])
    compare("matmul, 197x768 by 768x768", dense, tuple(tokens.shape), lambda: dense(tokens), ["0"])
