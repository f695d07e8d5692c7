"""Time spent on accuracy, the price of cutting crests, and more samples from a few photos."""

import json

import numpy as np
import pytest
import torch
from support import Net, analyse, both_outputs, build_on_noise, noise, offload
from torch import nn

import vitis_offload
from vitis_offload.errors import OffloadError
from vitis_offload.fixedpoint import sqnr
from vitis_offload.pipeline.calibrate.views import views
from vitis_offload.quantize import buying
from vitis_offload.quantize.fitting import ramp_fitting
from vitis_offload.quantize.measuring.activations import float_outputs
from vitis_offload.quantize.measuring.histograms import Histogram
from vitis_offload.quantize.remedies import twins
from vitis_offload.quantize.widening import Widenings
from vitis_offload.report.text import details

SHAPE = (1, 8, 24, 24)


def edges_of_a_bright_channel():
    """The next layer takes the differences of one nearly constant channel, whose rounding is most of the noise."""
    torch.manual_seed(0)
    first, edges = nn.Conv2d(8, 12, 1), nn.Conv2d(12, 12, 2, groups=12)
    first.bias.data[0], edges.weight.data[0, 0], edges.bias.data[0] = 20, torch.tensor([[2.0, -2], [0, 0]]), 0
    later = [nn.Conv2d(12, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.Conv2d(64, 8, 1)]
    return nn.Sequential(first, nn.ReLU(), edges, *later)


def built_with(tmp_path, **options):
    model = edges_of_a_bright_channel()
    built = build_on_noise(model, [SHAPE], tmp_path / "out", task="raw", **options)
    (expected,), (actual,) = both_outputs(model, built, [SHAPE])
    return built.report, sqnr(expected, actual)


def test_twins_buy_accuracy_within_the_budget_and_the_report_says_so(tmp_path):
    (fastest, plain), (report, better) = built_with(tmp_path, extra_time=0), built_with(tmp_path)
    (subgraph,), (fastest_subgraph,) = report["subgraphs"], fastest["subgraphs"]
    assert fastest_subgraph["spent"] is None and "--extra-time" not in details(fastest)
    assert subgraph["spent"]["twins"] and subgraph["spent"]["after"]["sqnr_db"] > subgraph["spent"]["before"]["sqnr_db"]
    assert better > plain + 2 and "twin channels" in details(report)
    assert subgraph["yardstick_cycles"] <= 1.15 * fastest_subgraph["yardstick_cycles"]


def test_nothing_is_spent_that_the_held_out_samples_do_not_gain_by(tmp_path, monkeypatch):
    monkeypatch.setattr(twins, "_SPREAD", 0.9)  # which costs the smaller twins most of their bits
    assert built_with(tmp_path)[0]["subgraphs"][0]["spent"] is None


def test_more_ramps_are_bought_too(tmp_path, monkeypatch):
    monkeypatch.setattr(buying, "_NEGLIGIBLE_NOISE", 0)
    monkeypatch.setattr(twins, "_MOST_TWINS", 1)
    monkeypatch.setattr(ramp_fitting, "TOLERANCE", 1000)  # so that the fastest build has too few
    model = nn.Sequential(nn.Conv2d(8, 32, 3), nn.SiLU(), nn.Conv2d(32, 128, 5), nn.ReLU(), nn.Conv2d(128, 8, 1))
    reports = [build_on_noise(model, [SHAPE], tmp_path / "out", task="raw", extra_time=x).report for x in (0, 15)]
    fewer, more = ([x["ramps"] for x in report["subgraphs"][0]["layers"] if "ramps" in x] for report in reports)
    assert list(reports[1]["subgraphs"][0]["spent"]["ramps"].values()) == [more[0] - fewer[0]] != [0]


def test_twins_keep_the_float_function_through_gates_sums_and_pools():
    def forward(a, depthwise, squeeze, excite, b, last, x):
        y = torch.nn.functional.silu(depthwise(a(x).relu()))
        y = y * excite(squeeze(y.mean((2, 3), True))).sigmoid()
        return last(torch.nn.functional.max_pool2d(y + b(x), 2))

    shapes = [(8, 6, 1), (6, 6, 3, 1, 1, 1, 6), (6, 4, 1), (4, 6, 1), (8, 6, 1), (6, 5, 3)]
    (subgraph,) = analyse(Net(forward, *(nn.Conv2d(*shape) for shape in shapes)), SHAPE).partition.subgraphs
    graph, x = subgraph.graph, [noise((2, 24, 24, 8))]
    strand = max(twins.strands(graph, ()), key=len)
    wide = twins.with_twins(graph, dict.fromkeys((layer.name for layer in strand), np.array([3, 1, 1, 2, 1, 1])))
    assert {"mul", "add", "max pool", "curve"} <= {layer.kind for layer in wide.layers if layer.shape[2] == 9}
    assert sqnr(float_outputs(graph, x)[0], float_outputs(wide, x)[0]) > 100


@pytest.mark.parametrize(("buys_lines", "widths"), [(0, [32, 24]), (1, [32, 48, 40])])
def test_half_a_line_of_twins_is_offered_when_a_whole_one_is_refused(buys_lines, widths):
    model = nn.Sequential(nn.Conv2d(8, 16, 1), nn.Conv2d(16, 16, 3, groups=16), nn.ReLU(), nn.Conv2d(16, 512, 1))
    (subgraph,) = analyse(nn.Sequential(*model, nn.ReLU(), nn.Conv2d(512, 64, 3)), SHAPE).partition.subgraphs
    graph, offered = subgraph.graph, []
    strand = next(own for own in twins.strands(graph, ()) if own[0].shape[2] == 16)
    gains = {layer.name: np.full(layer.shape[2], float(layer in strand)) for layer in graph.layers}
    for offer in Widenings(graph, gains, 16).of_twins(strand):
        offer.taken = len(offered) < buys_lines
        offered.append(offer.changes[strand[0].name].sum())
    assert offered == widths


def test_the_noisiest_channels_get_the_twins():
    assert twins.shared_out(np.array([1.0, 30, 8, 0]), 8).tolist() == [1, 4, 2, 1]


@pytest.mark.parametrize("value", [-1, 101, float("nan"), "15", True])
def test_a_budget_must_be_a_percentage(value):
    with pytest.raises(OffloadError, match=r"extra.time"):
        vitis_offload.build(nn.Conv2d(8, 8, 1), SHAPE, extra_time=value)


def test_the_command_repeats_its_budget(tmp_path):
    (tmp_path / "net.py").write_text("from torch import nn\ndef net():\n    return nn.Conv2d(8, 8, 1)\n")
    offload("build", f"{tmp_path}/net.py:net", "--input-shape", "1x8x8x8", "--extra-time", "5%", "-o", tmp_path / "out")
    assert "--extra-time 5.0" in " ".join(json.loads((tmp_path / "out/manifest.json").read_text())["command"])


def test_a_rare_crest_is_cut_only_where_rounding_is_dear():
    values, histogram = noise((400, 400, 2)), Histogram()
    values[7, 7] = 9
    histogram.add(values)
    assert 127 * 2.0 ** -histogram.chosen_fix() < 9
    histogram.crest_price = 1.0
    assert 127 * 2.0 ** -histogram.chosen_fix() > 9


@pytest.mark.parametrize("shape", [(1, 3, 20, 30), (1, 20, 30, 3), (1, 1, 20, 30)])
def test_views_differ_and_keep_to_the_photos_own_values(shape):
    photos = [[np.random.default_rng(seed).uniform(2, 3, shape).astype(np.float32)] for seed in range(2)]
    found = [x for (x,) in views(photos, 9)]
    assert len({x.tobytes() for x in found}) == 4
    assert all(x.shape == shape and x.dtype == np.float32 and 2 <= x.min() < x.max() <= 3 for x in found)
    assert not list(views([[noise((1, 8, 20, 30))]], 9))
