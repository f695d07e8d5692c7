"""Each pass on a small network that needs it, against the same without it. Other files have the remedies and ports."""

import cv2
import numpy as np
import pytest
import torch
from support import Net, analyse, noise
from torch import nn
from torch.nn import functional as F

import vitis_offload
from vitis_offload.fixedpoint import sqnr
from vitis_offload.pipeline.calibrate import calibration
from vitis_offload.quantize import passes
from vitis_offload.quantize.aim import Aim
from vitis_offload.quantize.fitting import ranges, refit, rows
from vitis_offload.quantize.measuring.activations import float_outputs, int8_outputs, one_by_one
from vitis_offload.quantize.quantizer import Quantizer
from vitis_offload.quantize.scaling import scales

FALLBACKS = (passes.round_to_nearest, passes.refit_plain)  # which would hide what a pass gives


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def answers(model, x, *without, aim=None, fresh=None):
    """Float's and int8's. `x` has channels last, and its first 8 samples only judge."""
    shape = (1, x.shape[3], *x.shape[1:3]) if x.shape[1] > 1 else x.shape[2:]
    (subgraph,) = analyse(model.eval(), shape).partition.subgraphs
    with pytest.MonkeyPatch.context() as patch:
        for name in ("BEFORE_RANGES", "AFTER_RANGES"):
            patch.setattr(passes, name, [step for step in getattr(passes, name) if step not in without])
        quantizer = Quantizer(subgraph.graph, [x[8:]], 4, aim, time_limit=0)
        for sample in one_by_one([x[8:]]):
            quantizer.observe(sample)
        int8 = quantizer.finish(lambda _: None).graph
    judges = [x[:8] if fresh is None else fresh]
    return float_outputs(subgraph.graph, judges)[0], np.concatenate(
        [int8_outputs(int8, s)[0] for s in one_by_one(judges)]
    )


def gain(step, model, x, *also_without, **options):
    """In dB."""
    return sqnr(*answers(model, x, *also_without, **options)) - sqnr(*answers(model, x, step, *also_without, **options))


def pixels(channels, samples=32):
    return noise((samples, 12, 12, channels))


def levels(channels):
    """Values that an input holds exactly."""
    return np.random.default_rng(0).integers(-127, 128, (32, 12, 12, channels)).astype(np.float32) / 128


def unit(channels, factor=1.0, bias=0.0):
    conv = nn.Conv2d(channels, channels, 1)
    conv.weight.data = factor * torch.linalg.qr(torch.randn(channels, channels))[0][..., None, None]
    conv.bias.data[:] = torch.as_tensor(bias)
    return conv


def test_pixels_from_0_to_1_fill_the_input():
    x = np.random.default_rng(0).integers(0, 256, (32, 12, 12, 3)).astype(np.float32) / 255
    edges = nn.Conv2d(3, 4, 3)
    edges.weight.data -= edges.weight.data.mean((1, 2, 3), keepdim=True)
    assert gain(passes.map_inputs, edges, 0.53 * x, aim=Aim(fills_inputs=True)) > 1.5


def edges(channels):
    """It takes a map's mean away, and leaves the rounding."""
    conv = nn.Conv2d(channels, channels, (1, 2), groups=channels, bias=False)
    conv.weight.data[:] = torch.tensor([1.0, -1])
    return conv


def test_a_relu6_reaches_127():
    model = nn.Sequential(unit(16, 0.5, 4.5), nn.ReLU6(), edges(16))
    assert gain(passes.fill_clamps_and_gates, model, levels(16)) > 1.5


def test_queries_and_keys_are_balanced():
    def forward(queries, keys, values, x):
        return F.scaled_dot_product_attention(*(layer(x)[None, None] for layer in (queries, keys, values)))[0, 0]

    queries, keys, values = (nn.Linear(16, 16) for _ in range(3))
    queries.weight.data *= 4 * (ratios := torch.logspace(-1, 1, 16)[:, None])
    keys.weight.data *= 4 / ratios
    queries.bias.data[:] = 0
    assert gain(passes.balance_attention, Net(forward, queries, keys, values), noise((24, 1, 20, 16))) > 6


def test_crests_are_kept_for_what_reads_only_them():
    x = np.random.default_rng(0).integers(-40, 41, (16, 512, 512, 4)).astype(np.float32) / 128
    x[:, 5, 5], total = 0.99, nn.Conv2d(4, 2, 1, bias=False)
    total.weight.data.uniform_(0.5, 1)
    threshold = nn.Conv2d(2, 1, 1)
    threshold.weight.data[:], threshold.bias.data[:] = 1, -2.5
    model = nn.Sequential(total, nn.ReLU(), threshold, nn.ReLU())
    assert gain(passes.price_crests, model, x, passes.align_tensors, *FALLBACKS, aim=Aim(fills_inputs=True)) > 3


def test_tensors_are_scaled_to_fill_their_power_of_two():
    model = nn.Sequential(unit(16, 0.1, 4.5), edges(16), unit(16, 1, 4.5), edges(16))
    assert gain(passes.align_tensors, model, levels(16), *FALLBACKS) > 1


def test_a_last_bias_lands_on_its_step():
    """No later layer can correct it, and a detector's would move every box. Logits keep a large bias, and no offset."""
    model, x = unit(16, 0.3, torch.linspace(-7.7, -1.1, 16)), levels(16)
    aim = Aim(maps_outputs=True, logits=[np.ones(16, bool)])
    errors = [
        np.abs(np.subtract(*answers(model, x, *without, *FALLBACKS, aim=aim)).mean((0, 1, 2))).mean()
        for without in ((), (passes.make_biases_whole,))
    ]
    assert errors[0] < errors[1] / 3


def test_a_bias_before_a_relu6_lands_on_its_step(monkeypatch):
    """Two large biases make the step coarse, and the differences between the channels are all that is read."""
    first, last = unit(16, 0.3, torch.linspace(2.1, 4.9, 16)), unit(16)
    first.bias.data[:2] = -30
    last.weight.data -= last.weight.data.mean(1, keepdim=True)
    last.bias.data[:] = -last.weight.data[..., 0, 0] @ first.bias.data.relu()
    model, without = nn.Sequential(first, nn.ReLU6(), last), (passes.refit_equalized, passes.refit_plain)
    whole = sqnr(*answers(model, levels(16), *without))
    monkeypatch.setattr(scales, "_CLAMP_NUDGE", 0.0)
    assert whole > sqnr(*answers(model, levels(16), *without)) + 2


def alike_channels():
    return noise((32, 12, 12, 2)) @ noise((2, 128), 1) + 0.02 * pixels(128)


def one_large_weight():
    conv = nn.Conv2d(128, 8, 1)
    conv.weight.data[:, :2, 0, 0] = torch.tensor([4.0, -4])
    return conv


def test_the_refit_makes_up_for_coarse_weights():
    x = alike_channels()
    x[..., 1] = x[..., 0]
    model = nn.Sequential(one_large_weight(), unit(8))
    assert gain(passes.refit_equalized, model, x, passes.refit_plain) > 3


def test_a_graph_that_has_no_free_scale_is_refitted_too():
    x = alike_channels()
    x[..., 1] = x[..., 0]
    assert gain(passes.refit_plain, one_large_weight(), x) > 3


def refitted_decibels(model, x, input_fix, output_fix):
    (subgraph,) = analyse(model.eval(), (1, x.shape[3], *x.shape[1:3])).partition.subgraphs
    graph = subgraph.graph
    for layer in graph.layers:
        layer.fix = input_fix if layer.is_input else output_fix
    int8 = refit.refit(graph, [x[8:]], 4, lambda _: None)
    got = np.concatenate([int8_outputs(int8, sample)[0] for sample in one_by_one([x[:8]])])
    return sqnr(float_outputs(graph, [x[:8]])[0], got)


def test_a_layer_is_fitted_to_the_pixels_that_make_the_answer(monkeypatch):
    """The others saturate, so least squares on all of them would enlarge the weights."""
    x = 2 * levels(16)
    x[:, :3, :3] /= 2
    model = Net(lambda conv, x: F.max_pool2d(conv(x), 3, 12), unit(16))
    weighed = refitted_decibels(model, x, 7, 5)
    monkeypatch.setattr(rows, "_LEAST_STAKE", 1e9)
    assert weighed > refitted_decibels(model, x, 7, 5) + 3


def test_a_depthwise_filter_is_fitted_where_it_fires(monkeypatch):
    """One large bias makes the others coarse. Where they fire their inputs are alike, so weights can make up for it."""
    x = (levels(16) > 0.9) * np.float32(0.75) - (levels(16) < -0.3) * np.float32(0.75)
    conv = nn.Conv2d(16, 16, 1, groups=16)
    conv.weight.data[:], conv.bias.data[:] = 1, torch.linspace(-0.4, -0.1, 16)
    conv.bias.data[0] = -15
    where_it_fires = refitted_decibels(nn.Sequential(conv, nn.ReLU()), x, 7, 7)
    monkeypatch.setattr(rows, "_CLAMPED_SHARE", 1.0)
    assert where_it_fires > refitted_decibels(nn.Sequential(conv, nn.ReLU()), x, 7, 7) + 3


def test_close_scores_stay_apart(monkeypatch):
    scores = nn.Conv2d(8, 1000, 12)
    scores.bias.data[0], x = 4.7, levels(8)
    scores.weight.data[0] = 0
    scores.weight.data *= 2.4

    def error():
        wanted, got = answers(scores, x)
        return sqnr(wanted[..., 1:], got[..., 1:])

    finer = error()
    monkeypatch.setattr(ranges, "Scores", ranges.Histogram)
    assert finer > error() + 1.5


def test_views_wake_what_the_photos_leave_asleep(tmp_path, monkeypatch):
    """Every photo darkens to the right, and a filter looks for the opposite."""
    (tmp_path / "photos").mkdir()
    generator = np.random.default_rng(0)
    for index in range(8):
        photo = np.linspace(235, 20, 16)[:, None] + generator.integers(-20, 20, (16, 1, 3))
        cv2.imwrite(str(tmp_path / "photos" / f"{index}.png"), photo + generator.integers(-2, 2, (16, 16, 3)))
    model = nn.Sequential(nn.Conv2d(3, 2, (1, 8), bias=False), nn.ReLU(), nn.Conv2d(2, 2, 1, bias=False))
    model[0].weight.data[:] = torch.linspace(-1, 1, 8) * torch.tensor([1.0, -0.1]).view(2, 1, 1, 1)
    mirrored = (photo[:, ::-1].transpose(2, 0, 1)[None] / 255).astype(np.float32)

    def decibels():
        options = {"calib": tmp_path / "photos", "preprocessing": "0to1", "task": "raw", "cache": False}
        built = vitis_offload.build(model, (1, 3, 16, 16), output=tmp_path / "out", **options)
        assert built.report["subgraphs"]
        return sqnr(model(torch.tensor(mirrored)).detach().numpy(), vitis_offload.load(built)(mirrored))

    with_views = decibels()
    monkeypatch.setattr(calibration, "_VIEW_MULTIPLICATIONS", 1)
    assert with_views > decibels() + 10
