"""ONNX models that come quantized: their own integers are kept where the DPU can hold them, and otherwise not."""

import numpy as np
import onnxruntime
import pytest
import torch
from onnxruntime import quantization
from support import Net, build_on_noise, noise
from torch import nn
from torch.nn import functional as F

import vitis_offload
from vitis_offload.bundle import contents
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.graph.store import load_graph
from vitis_offload.ops import Conv

SHAPE = (1, 3, 12, 12)
pytestmark = pytest.mark.filterwarnings("ignore")  # the exporter's


def rounded(x, fix, low=-128):
    return torch.fake_quantize_per_tensor_affine(x, 2.0**-fix, 0, low, low + 255)


class RoundedConv(nn.Conv2d):
    """As in quantization-aware training. Its weights leave int8's top bit unused, so ours would differ."""

    def forward(self, x):
        return self._conv_forward(x, rounded(self.weight, 7), rounded(self.bias, 6))


def exported(model, folder):
    path = folder / "model.onnx"
    torch.onnx.export(model.eval(), (torch.zeros(SHAPE),), path, dynamo=False, opset_version=17, input_names=["x"])
    return path


def both(path, built):
    x = noise(SHAPE, 7)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(path, options).run(None, {"x": x})[0]
    return expected, vitis_offload.load(built, "simulator")(x)


def said(built):
    assert len(built.report["subgraphs"]) == 1
    return " ".join(built.report["warnings"])


def int8_graph(built):
    return load_graph(built.path / contents.int8_graph("vitis_ai_0"))


def residual():
    def forward(first, depthwise, pointwise, last, x):
        y = rounded(first(rounded(x, 4)).relu(), 5)
        z = rounded(pointwise(rounded(F.relu6(depthwise(y)), 4)), 6)
        y = rounded(F.max_pool2d(rounded((y + z).relu(), 5), 2), 5)
        return rounded(last(y), 5)

    return Net(
        forward, RoundedConv(3, 8, 3), RoundedConv(8, 8, 3, 1, 1, 1, 8), RoundedConv(8, 8, 1), RoundedConv(8, 6, 3)
    )


def test_powers_of_two_keep_their_integers_and_fix_points(tmp_path):
    model = residual()
    path = exported(model, tmp_path)
    built = vitis_offload.build(path, output=tmp_path / "out")
    assert "its integers and fix points were kept. " in said(built) and not built.report["timing_only"]
    graph = int8_graph(built)
    assert [layer.fix for layer in graph.layers] == [4, 5, 4, 6, 5, 5, 5]
    for conv, own in zip([x for x in graph.layers if isinstance(x, Conv)], model.layers, strict=True):
        assert (conv.weight_fix, conv.bias_fix) == (7, 6)
        np.testing.assert_array_equal(conv.weights, (own.weight * 128).round().detach().permute(0, 2, 3, 1))
        np.testing.assert_array_equal(conv.bias, (own.bias * 64).round().detach())
    # ONNX rounds a tie to even, and the DPU upwards. Later layers pass such a step on.
    steps = np.abs(np.subtract(*both(path, built))) * 2**5
    assert steps.max() <= 1 and steps.mean() < 0.4


def test_one_layer_differs_from_onnxruntime_only_in_ties(tmp_path):
    conv = RoundedConv(3, 32, 1)
    path = exported(Net(lambda conv, x: rounded(conv(rounded(x, 4)), 5), conv), tmp_path)
    expected, actual = both(path, vitis_offload.build(path, output=tmp_path / "out"))
    exact = conv(rounded(torch.tensor(noise(SHAPE, 7)), 4)).detach().numpy() * 2**5
    np.testing.assert_array_equal((actual - expected) * 2**5, (exact % 2 == 0.5) & (exact > -128) & (exact < 127))


def test_requantizing_on_request(tmp_path):
    built = build_on_noise(exported(residual(), tmp_path), [SHAPE], tmp_path / "out", requantize=True, effort="fast")
    assert "quantized again, because of --requantize" in said(built)
    assert int8_graph(built).layers[1].weight_fix > 7


def test_an_activation_with_no_sign_loses_a_bit_and_says_so(tmp_path):
    def forward(a, b, x):
        return rounded(b(rounded(a(rounded(x, 4)), 6, low=0)), 5)

    path = exported(Net(forward, RoundedConv(3, 8, 3), RoundedConv(8, 8, 3)), tmp_path)
    built = vitis_offload.build(path, output=tmp_path / "out")
    assert "no sign lost their last bit (1)" in said(built)
    assert np.abs(np.subtract(*both(path, built))).max() <= 2**-5


def by_onnxruntime(folder, model=None, **options):
    class Samples(quantization.CalibrationDataReader):
        left = iter({"x": noise(SHAPE, seed)} for seed in range(8))

        def get_next(self):
            return next(self.left, None)

    model = model or nn.Sequential(
        nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.ReLU6(), nn.Flatten(), nn.Linear(512, 9)
    )
    quantization.quantize_static(exported(model, folder), folder / "int8.onnx", Samples(), **options)
    return folder / "int8.onnx"


@pytest.mark.parametrize("per_channel", [False, True])
def test_other_scales_are_quantized_again(per_channel, tmp_path):
    path = by_onnxruntime(tmp_path, per_channel=per_channel)
    built = build_on_noise(path, [SHAPE], tmp_path / "out", effort="fast")
    assert "dequantized weights were quantized again" in said(built) and "not a power of two" in said(built)
    assert not built.report["cpu_ops"] and sqnr(*both(path, built)) > 25


CLAMPING = {
    "from 0": lambda a, b, x: b(a(x).clamp(0, 0.3)),
    "around 0": lambda a, b, x: b(a(x).clamp(-0.1, 0.25)),
    "from below": lambda a, b, x: b(a(x).clamp(min=-0.2)),
    "the input": lambda a, b, x: b(a(x.clamp(0, 1))),
    "a sum": lambda a, b, x: b(((y := a(x)) + y.relu()).clamp(0, 0.5)),
    "the output": lambda a, b, x: b(a(x)).clamp(0, 0.1),
    "a negative pad": lambda a, b, x: b(F.pad(a(x).relu(), (1, 1, 1, 1), value=-1.0).relu()),
}


@pytest.mark.parametrize("case", CLAMPING)
def test_saturation_is_part_of_the_function(case, tmp_path):
    path = by_onnxruntime(tmp_path, Net(CLAMPING[case], nn.Conv2d(3, 8, 3), nn.Conv2d(8, 8, 3, padding=1)))
    built = build_on_noise(path, [SHAPE], tmp_path / "out", effort="fast")
    assert ("pad" in case or not built.report["cpu_ops"]) and sqnr(*both(path, built)) > 24


@pytest.mark.parametrize("options", [{}, {"requantize": True}])
def test_saturation_that_training_leaned_on(options, tmp_path):
    def forward(a, b, x):
        return rounded(b(torch.fake_quantize_per_tensor_affine(a(rounded(x, 7)), 2.0**-8, 100, -128, 127)), 7)

    path = exported(Net(forward, RoundedConv(3, 8, 3), RoundedConv(8, 8, 3)), tmp_path)
    built = build_on_noise(path, [SHAPE], tmp_path / "out", effort="fast", **options)
    assert ("were kept" in said(built)) != bool(options) and sqnr(*both(path, built)) > 24


def test_operators_on_integers_are_refused(tmp_path):
    with pytest.raises(OffloadError, match=r"holds a QLinearConv.*QuantFormat\.QDQ"):
        vitis_offload.partition(by_onnxruntime(tmp_path, quant_format=quantization.QuantFormat.QOperator))
