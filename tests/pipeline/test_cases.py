"""Whole builds of small networks, run on the simulator against PyTorch."""

import random

import numpy as np
import pytest
import torch
from support import DATA, PROJECT, Net, both_outputs, build_on_noise, import_file, shared
from torch import nn
from torch.nn import functional

from vitis_offload.fixedpoint import sqnr

CASES = import_file(DATA / "cases.py")["CASES"] if (DATA / "cases.py").exists() else {"missing": None}


def check_passes(model, shapes, output, decibels=26, **options):
    built = build_on_noise(model, shapes, output, **options)
    assert not [op for op in built.report["cpu_ops"] if op["op"].startswith("nn.conv") or op["op"] == "matmul"]
    assert all(op["reason"] and op["way_out"] for op in built.report["cpu_ops"])
    expected, actual = both_outputs(model, built, shapes)
    for wanted, got in zip(expected, actual, strict=True):
        assert (wanted.shape, wanted.dtype) == (got.shape, got.dtype)
        assert sqnr(wanted, got) >= decibels if wanted.dtype.kind == "f" else np.mean(wanted == got) >= 0.95
    return built.report, expected, actual


@pytest.mark.parametrize("name", CASES)
def test_shared_case(name, tmp_path):
    shared("cases.py")
    make, shapes, subgraphs = CASES[name]
    report, expected, actual = check_passes(make(), shapes, tmp_path / "out")
    assert len(report["subgraphs"]) == subgraphs if subgraphs is not None else report["subgraphs"]
    if name == "box_decode":
        assert sqnr(expected[0][..., 4:], actual[0][..., 4:]) >= 26


UNARY = (
    torch.relu,
    functional.relu6,
    functional.hardswish,
    functional.silu,
    torch.tanh,
    torch.sin,
    lambda x: functional.leaky_relu(x, 26 / 256),
    lambda x: functional.max_pool2d(x, 3, 1, 1),
    lambda x: functional.avg_pool2d(functional.interpolate(x, scale_factor=2, mode="bilinear"), 2),
    lambda x: functional.channel_shuffle(x, 2),
    lambda x: x * functional.hardsigmoid(x.mean((2, 3), keepdim=True)),
    lambda x: 0.5 - x.flip(3),
    lambda x: x.transpose(2, 3),
)
BINARY = (torch.add, torch.sub, torch.maximum, lambda a, b: torch.cat([a[:, :3], b[:, 3:]], 1))


def mixed_model(seed):
    """Each step takes the last value, and perhaps an earlier one. All values are 8x7x7."""
    choose = random.Random(seed)
    convs = [
        nn.Conv2d(8, 8, k, padding=k // 2, groups=choose.choice((1, 1, 2, 8))) for k in choose.choices((1, 3), k=3)
    ]
    steps = [*range(1, 3), *choose.choices(UNARY, k=4), *choose.choices(BINARY, k=2)]
    choose.shuffle(steps)
    earlier = [choose.randrange(index + 1) for index in range(len(steps))]

    def forward(*arguments):
        values = [arguments[0](arguments[-1])]
        for step, other in zip(steps, earlier):
            operands = [values[-1], values[other]] if step in BINARY else [values[-1]]
            values.append((arguments[step] if isinstance(step, int) else step)(*operands))
        return values[-1] + values[0], values[3]

    return Net(forward, *convs)


@pytest.mark.parametrize("seed", range(10))
def test_random_mix_of_dpu_and_cpu_operators(seed, tmp_path, free_trips):
    report, _, _ = check_passes(mixed_model(seed), [(1, 8, 7, 7)], tmp_path / "out", target=("B4096", "B800")[seed % 2])
    assert report["subgraphs"] and report["dpu_share"] == 1


@pytest.mark.parametrize("name", ["unet", "detector", "pointnet"])
def test_example_models(name, tmp_path):
    model, example = import_file(PROJECT / "models" / f"{name}.py")[name]()
    report, _, _ = check_passes(model, [tuple(example.shape)], tmp_path / "out", decibels=20, samples=4, effort="fast")
    assert len(report["subgraphs"]) == 1
    assert bool(report["cpu_ops"]) == (name == "detector")
