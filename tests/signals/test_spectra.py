"""Fourier transforms and complex values, against PyTorch and ONNX Runtime."""

import numpy as np
import pytest
import torch
from comparing import same_as_onnx_runtime, same_as_torch, saved_nodes
from onnx import helper
from support import Net, analyse, noise
from torch import fft, nn
from torch import view_as_real as pairs

from vitis_offload.errors import OffloadError

node = helper.make_node


def test_transforms():
    def forward(x):
        z = torch.complex(x, x.flip(0))
        spectra = [fft.rfft(x), fft.rfft(x, 37, 1, "ortho"), fft.rfft2(x, norm="forward"), fft.fftshift(fft.fft(z, 8))]
        spectra += [fft.ifft(z, dim=0), fft.fft(x[0, 0]), fft.ihfft(x) * 2]
        return *map(pairs, spectra), fft.irfft(z), fft.irfft(z, 7), fft.irfft2(z, (6, 80), norm="ortho")

    same_as_torch(Net(forward), noise((3, 5, 30)))


def test_short_time_transforms_and_their_inverse():
    def forward(x):
        window = torch.hann_window(24)
        z = torch.stft(x, 32, 10, 24, window, return_complex=True)
        other = torch.stft(x[0], 15, 4, window=torch.ones(15), center=False, normalized=True, return_complex=True)
        back = torch.istft(z * z.abs().sigmoid(), 32, 10, 24, window, length=100)
        return pairs(z), z.abs().pow(2), other.real, other.imag, back, torch.istft(z[0], 32, window=torch.ones(32))

    same_as_torch(Net(forward), noise((2, 100)))


def test_complex_arithmetic():
    gains = torch.view_as_complex(torch.tensor(noise((4, 4, 2), 1)))

    def forward(x):
        z = torch.view_as_complex(x)
        low = torch.zeros_like(z)
        low[:, :2] = z[:, 1:3] * gains[0, :2].conj()
        values = [low, z * z.conj() - 2j, (1 + z) / (z.real + 9), x[..., 0] / (z + 5), z @ gains, z.exp(), z**2, z**0.5]
        values += [torch.polar(x[..., 0], x[..., 1]), torch.cat([z.T, z.real.T]).sum(0), z.chunk(2, 1)[1].mean(1)]
        return *map(pairs, values), z.angle()

    same_as_torch(Net(forward), noise((3, 4, 2)))


def test_onnxs_transforms(tmp_path):
    nodes = [
        node("STFT", ["x", "hop", "window"], ["y stft"]),
        node("DFT", ["x"], ["y whole"], axis=1),
        node("STFT", ["y whole", "hop", "", "length"], ["y of complex"], onesided=0),
        node("DFT", ["x", "length"], ["y half"], axis=1, onesided=1),
        node("DFT", ["y whole"], ["y back"], axis=1, inverse=1),
    ]
    constants = {"hop": np.int64(5), "length": np.int64(16), "window": np.hanning(16).astype(np.float32)}
    same_as_onnx_runtime(saved_nodes(tmp_path, nodes, (2, 64, 1), constants), noise((2, 64, 1)))
    later = [node("DFT", ["x"], ["y"]), node("DFT", ["x", "", "axis"], ["y first"], onesided=1)]
    path = saved_nodes(tmp_path, later, (4, 2, 8, 1), {"axis": np.int64(0)}, opset=20)
    same_as_onnx_runtime(path, noise((4, 2, 8, 1)))


@pytest.mark.parametrize(
    ("forward", "cause"),
    [
        (fft.rfft, "returns a complex tensor.*view_as_real"),
        (lambda x: fft.rfft(x).tanh().real, "tanh.* no converter for it on complex values"),
    ],
)
def test_what_is_refused(forward, cause):
    with pytest.raises(OffloadError, match=cause):
        analyse(Net(forward), (1, 16))


def power(x):
    return torch.stft(x, 128, 64, window=torch.hann_window(128), return_complex=True).abs().square()


def test_a_spectrum_that_a_layer_reads_is_made_on_the_dpu():
    model = Net(lambda conv, x: conv(power(x / 4)), nn.Conv1d(65, 16, 3))
    partition = same_as_torch(model, noise((1, 4032))).partition
    assert [sub.graph.multiplications for sub in partition.subgraphs] == [64 * 128 * 130 + 62 * 65 * 3 * 16]
    assert [step.op for step in partition.cpu_ops if not step.move] == ["divide", "framing"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_spectrum_under_a_logarithm_stays_in_float(by_hand):
    waves = fft.rfft(torch.eye(128)).T[:, None] * torch.hann_window(128)
    mel, real, imaginary = torch.rand(65, 32), waves.real.clone(), waves.imag.clone()

    def forward(conv, x):
        y = sum(nn.functional.conv1d(x[:, None], w, stride=8) ** 2 for w in (real, imaginary)) if by_hand else power(x)
        return conv(((y / 48).mT @ mel).mT.clamp(min=1e-10).log10())

    partition = analyse(Net(forward, nn.Conv1d(32, 16, 1)), (1, 4096)).partition
    assert {"nn.conv1d" if by_hand else "fft", "matmul", "log"} <= {step.op for step in partition.cpu_ops}
    assert [sub.graph.multiplications for sub in partition.subgraphs] == [(497 if by_hand else 65) * 32 * 16]


def test_a_long_transform_needs_no_matrix():
    analysis = same_as_torch(Net(lambda x: fft.rfft(x).abs()), noise((1, 48000)))
    assert sum(step.value.size for step in analysis.source.nodes() if step.value is not None) < 4 * 48000
