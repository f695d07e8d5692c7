"""Smooth activations in int8, and what stays true in float."""

import numpy as np
import pytest
import torch
from support import Net, analyse, both_outputs, build_on_noise, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.fixedpoint import dequantize, quantize, sqnr
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Curve, Input
from vitis_offload.pipeline.calibrate import calibration
from vitis_offload.quantize.fitting.ranges import Ranges
from vitis_offload.quantize.fitting.rounding import round_graph
from vitis_offload.quantize.measuring.activations import float_outputs
from vitis_offload.report.text import details

SHAPE = (1, 3, 16, 16)


def around(function, gain=3):
    first = nn.Conv2d(3, 16, 3)
    first.weight.data *= gain
    return Net(lambda a, b, x: b(function(a(x))), first, nn.Conv2d(16, 8, 3))


def decibels(model, built):
    return sqnr(*(outputs[0] for outputs in both_outputs(model, built, [SHAPE])))


SPELLINGS = {
    "silu by exp": lambda x: x / (1 + torch.exp(-x)),
    "gelu by erf": lambda x: 0.5 * x * (1 + torch.erf(x / 2**0.5)),
    "mish by softplus": lambda x: x * torch.tanh(F.softplus(x)),
    "softsign": lambda x: x / (1 + x.abs()),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_any_spelling_is_one_curve_with_the_true_float_function(name):
    model, x = around(SPELLINGS[name]).eval(), noise(SHAPE)
    (subgraph,) = analyse(model, SHAPE).partition.subgraphs
    assert [layer.kind for layer in subgraph.graph.layers] == ["input", "conv", "curve", "conv"]
    (actual,) = float_outputs(subgraph.graph, [x.transpose(0, 2, 3, 1)])
    assert sqnr(model(torch.tensor(x)).detach().numpy(), actual.transpose(0, 3, 1, 2)) > 100


@pytest.mark.parametrize(("function", "reason"), [(torch.exp, "grows too fast"), (torch.reciprocal, "not finite")])
def test_what_ramps_cannot_follow_stays_on_the_cpu_with_the_reason(function, reason):
    analysis = analyse(around(function), SHAPE)
    assert not any(isinstance(x, Curve) for subgraph in analysis.partition.subgraphs for x in subgraph.graph.layers)
    assert any(reason in why.reason for why in analysis.partition.cpu_ops.values())


def test_the_report_gives_each_curves_count_and_error(tmp_path):
    model = around(F.silu)
    built = build_on_noise(model, [SHAPE], tmp_path / "out")
    (curve,) = (layer for layer in built.report["subgraphs"][0]["layers"] if "ramps" in layer)
    assert 2 <= curve["ramps"] <= 4 and 0 < curve["ramp_error"] < 1.5 * curve["rounding_error"]
    assert "Activations as ramps" in details(built.report) and decibels(model, built) > 28


def test_channel_scales_pass_through_a_gate(tmp_path):
    model = around(F.silu)
    scales = 100 ** torch.linspace(0, 1, 16)
    model.layers[0].weight.data *= scales.view(-1, 1, 1, 1)
    model.layers[1].weight.data /= scales.view(1, -1, 1, 1)
    full, fast = (build_on_noise(model, [SHAPE], tmp_path / x, effort=x, accept_loss=True) for x in ("full", "fast"))
    assert not full.report["cpu_ops"] and decibels(model, full) > max(26, decibels(model, fast) + 10)


def test_a_last_sigmoid_and_a_curve_kept_on_the_cpu_stay_in_float():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.SiLU(), nn.Conv2d(8, 8, 3), nn.Sigmoid())
    plain, kept = (analyse(model, SHAPE, keep_on_cpu=paths).partition for paths in ([], ["1"]))
    assert [op.origin for op in plain.cpu_ops] == ["3"] and len(plain.subgraphs) == 1
    assert "1" in [op.origin for op in kept.cpu_ops]
    assert not any(isinstance(x, Curve) for subgraph in kept.subgraphs for x in subgraph.graph.layers)


def test_under_allow_the_refit_aims_at_the_original_network(tmp_path, monkeypatch):
    model = around(F.silu)
    aimed = build_on_noise(model, [SHAPE], tmp_path / "aimed", allow=["silu-to-hardswish"])
    monkeypatch.setattr(calibration, "_originals", lambda *_: {})
    blind = build_on_noise(model, [SHAPE], tmp_path / "blind", allow=["silu-to-hardswish"])
    assert decibels(model, aimed) > decibels(model, blind) + 0.5


def silu_errors(peaks, gain=1):
    """The counts of ramps in nine like SiLUs, and the first one's error by channel, in steps. It alone has the gain."""
    formula = analyse(around(F.silu), SHAPE).partition.subgraphs[0].graph.layers[2].formula
    x = Input(name="x", shape=(32, 32, len(peaks)), scale=0.99 / np.array(peaks))
    like = {"inputs": [x], "shape": x.shape, "formula": formula, "scale": x.scale * 127 / 128}
    ranges = Ranges(LayerGraph([x], [Curve(name=str(index), **like) for index in range(9)]))
    held = np.random.default_rng(0).uniform(-0.8, 0.8, x.shape).astype(np.float32)
    ranges.observe([x.real(held)[None]])
    fixed = ranges.fixed({y.name: x.scale**2 * (gain if y.name == "0" else 1) for y in ranges.graph.layers})
    steps, curve = quantize(held, fixed.inputs[0].fix), fixed.outputs[0]
    wanted = (
        curve.held(float_outputs(fixed, [x.real(dequantize(steps, fixed.inputs[0].fix))[None]])[0][0]) * 2**curve.fix
    )
    return [len(y.ramps.lines) for y in fixed.outputs], (round_graph(fixed).reference(steps)[0] - wanted).std((0, 1))


def test_gentle_channels_beside_steep_ones_need_no_more_ramps():
    counts, errors = silu_errors([0.3, 0.5, 1, 2, 120, 120])
    assert max(counts) <= 3 and errors.max() < 0.7


def test_a_curve_that_the_outputs_feel_more_gets_more_ramps():
    (usual, plain), (counts, better) = silu_errors([32, 32]), silu_errors([32, 32], gain=100)
    assert counts[0] > usual[0] and counts[1:] == usual[1:] and better.max() < plain.min()
