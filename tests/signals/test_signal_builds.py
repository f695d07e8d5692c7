"""Whole builds of models with spectrograms, deformable convolutions and recurrent layers."""

import numpy as np
import pytest
import torch
from boards import emulated
from support import Net, both_outputs, build_on_noise, built_case, command, import_file, noise, shared
from torch import nn
from torchvision.ops import DeformConv2d

import vitis_offload
from vitis_offload.dpu.target import SIZES, size_name
from vitis_offload.fixedpoint import sqnr

pytestmark = pytest.mark.filterwarnings("ignore:The tensor attributes")  # PyTorch's, of a recurrent layer's weights
SHAPE = (1, 4032)


@pytest.mark.parametrize(
    ("name", "subgraphs", "share"),
    [("text_reader", 2, 0.7), ("spectrogram_inside", 1, 0.9), ("deformable_convolution", 2, 0.9)],
)
def test_real_case(name, subgraphs, share, tmp_path):
    make, shapes, *_ = import_file(shared("real_cases.py"))["CASES"][name]
    built, (expected,), (actual,) = built_case(make(), shapes, tmp_path)
    assert len(built.report["subgraphs"]) == subgraphs and built.report["dpu_share"] > share
    assert sqnr(expected, actual) >= 22


def power(x, length):
    return torch.stft(x, length, 64, window=torch.hann_window(length), return_complex=True).abs().square()


def listener():
    def forward(first, offsets, bent, lstm, direct, gru, x):
        y = first((power(x, 62) + 1e-3).log()[:, None]).relu()
        y = bent(y, offsets(y)).relu()
        return y, lstm(y.mean(2).mT)[0], gru(direct(power(x / 4, 64)).mT)[0]

    maps = nn.Conv2d(1, 16, 3, padding=1), nn.Conv2d(16, 18, 3, padding=1), DeformConv2d(16, 32, 3, padding=1)
    lstm, gru = nn.LSTM(32, 24, batch_first=True, bidirectional=True), nn.GRU(32, 48, batch_first=True)
    return Net(forward, *maps, lstm, nn.Conv1d(33, 32, 3), gru)


def checked(folder, **options):
    built = build_on_noise(model := listener(), [SHAPE], folder / "out", **options)
    on_cpu = [op["op"] for op in built.report["cpu_ops"]]
    assert len(built.report["subgraphs"]) == 2 and not any(op == "matmul" or "conv" in op for op in on_cpu)
    assert [on_cpu.count(op) for op in ("fft", "deformable_sampling", "lstm", "gru", "framing")] == [1] * 5
    for expected, actual in zip(*both_outputs(model, built, [SHAPE]), strict=True):
        assert sqnr(expected, actual) >= 22
    return built


def test_the_products_run_on_the_dpu_and_keep_their_accuracy(tmp_path):
    checked(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("size", [size_name(index) for index in range(len(SIZES) - 1)])
def test_on_the_smaller_dpus(size, tmp_path):
    checked(tmp_path, target=size, effort="fast")


@pytest.mark.slow
def test_on_the_emulated_board(tmp_path):
    built, x = checked(tmp_path, effort="fast"), noise(SHAPE, 3)
    np.save(tmp_path / "x.npy", x)
    command(["./offload", "run", tmp_path / "x.npy", "-o", tmp_path / "y.npz"], env=emulated(), cwd=built.path)
    here = vitis_offload.load(built, "simulator")(x)
    for ours, theirs in zip(here, np.load(tmp_path / "y.npz").values(), strict=True):
        assert sqnr(ours, theirs) >= 50  # a float's last bit can tip a rounding to int8
