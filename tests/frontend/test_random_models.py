"""Random small models that mix CPU and DPU operators, odd shapes and negative indices, against PyTorch.

OFFLOAD_TEST_SEEDS=FIRST:LAST runs other seeds.
"""

import os
import random

import pytest
import torch
from importing import assert_same, imported_outputs
from support import both_outputs, build_on_noise, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.fixedpoint import sqnr

SEEDS = range(*map(int, os.environ.get("OFFLOAD_TEST_SEEDS", "0:8").split(":")))


def convolution(choose, shape):
    kernel, dilation = [choose.randint(1, 3) for _ in "hw"], choose.randint(1, 3)
    padding = [((size - 1) * dilation + 1) // 2 for size in kernel]
    groups = choose.choice([1, 1, shape[1]])
    return nn.Conv2d(
        shape[1], groups * choose.randint(1, 6 // groups + 1), kernel, choose.randint(1, 2), padding, dilation, groups
    )


def transposed(choose, shape):
    return nn.ConvTranspose2d(shape[1], choose.randint(2, 5), choose.randint(1, 4), 2, 0, choose.randint(0, 1))


def pool(choose, shape):
    size, stride, hanging = choose.randint(2, 3), choose.randint(1, 3), choose.random() < 0.5
    return choose.choice(
        [
            nn.MaxPool2d(size, stride, 1, ceil_mode=hanging),
            nn.AvgPool2d(size, stride, 1, hanging, choose.random() < 0.5),
            nn.AdaptiveAvgPool2d((size, stride)),
        ]
    )


def resize(choose, shape):
    size = choose.choice([{"size": (choose.randint(1, 9), choose.randint(1, 9))}, {"scale_factor": (1.7, 2)}])
    return nn.Upsample(mode=choose.choice(["nearest", "nearest-exact", "bilinear", "bicubic"]), **size)


def pick(choose, shape):
    axis = choose.randint(-3, -1)
    size, rest = shape[axis], (slice(None),) * (-1 - axis)
    indices, start, step = (
        [choose.randrange(-size, size) for _ in "abc"],
        choose.randint(-size - 1, -1),
        choose.randint(1, 2),
    )
    return choose.choice(
        [
            lambda x: x.select(axis, indices[0]).unsqueeze(axis),
            lambda x: x[(..., indices, *rest)],
            lambda x: x[(..., slice(start, None, step), *rest)],
            lambda x: torch.cat([x.flip(axis), x.narrow(axis, -1, 1)], axis),
            lambda x: x.roll(start, axis),
        ]
    )


def rearrange(choose, shape):
    order, pads = choose.sample([1, 2, 3], 3), [choose.randint(0, 2) for _ in range(4)]
    return choose.choice(
        [
            lambda x: x.permute(0, *order),
            lambda x: x.reshape(1, *(shape[axis] for axis in order)),
            lambda x: x.permute(0, *order).reshape(shape),
            lambda x: F.pad(x, pads, "replicate"),
            lambda x: F.pad(x, pads, value=pads[0]),
        ]
    )


def pointwise(choose, shape):
    axis = choose.randint(-3, -1)
    return choose.choice(
        [
            *(F.relu, F.silu, F.selu, F.hardswish, torch.sin),
            lambda x: x.softmax(axis),
            lambda x: x.cumsum(axis),
            lambda x: torch.sub(x, x.mean(axis, keepdim=True), alpha=0.5),
            lambda x: x * x.amax(axis, keepdim=True).sigmoid(),
        ]
    )


class Chain(nn.Module):
    """Returns a value from the middle too, so that no step's fault can be flattened away unseen."""

    def __init__(self, seed):
        super().__init__()
        choose = random.Random(seed)
        self.shape = (1, choose.randint(1, 7), choose.randint(1, 11), choose.randint(2, 11))
        kinds = (convolution, transposed, pool, resize, pick, pick, rearrange, rearrange, pointwise, pointwise)
        self.steps, x = [nn.Conv2d(self.shape[1], 5, 3, padding=1)], torch.zeros(1, 5, *self.shape[2:])
        for kind in choose.choices(kinds, k=9):
            self.steps.append(kind(choose, x.shape))
            x = self.steps[-1](x)
        self.layers = nn.ModuleList(step for step in self.steps if isinstance(step, nn.Module))

    def forward(self, x):
        values, layers = [x], iter(self.layers)
        for step in self.steps:
            values.append((next(layers) if isinstance(step, nn.Module) else step)(values[-1]))
        return values[5], values[-1]


@pytest.mark.parametrize("seed", SEEDS)
def test_in_float(seed):
    model = Chain(seed)
    x = noise(model.shape, seed)
    analysis, outputs = imported_outputs(model, x)
    assert analysis.partition.subgraphs
    for actual, expected in zip(outputs, model(torch.tensor(x)), strict=True):
        assert_same(actual, expected)


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS[:4])
def test_on_the_simulator(seed, tmp_path):
    model = Chain(seed)
    built = build_on_noise(model, [model.shape], tmp_path / "out")
    assert built.report["subgraphs"]
    for expected, actual in zip(*both_outputs(model, built, [model.shape]), strict=True):
        assert sqnr(expected, actual) > 20
