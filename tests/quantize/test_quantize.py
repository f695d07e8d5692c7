import copy

import numpy as np
import pytest
import torch
from support import Net, analyse, both_outputs, build_on_noise, noise, offload_json, shared
from torch import nn
from torch.nn import functional as F

import vitis_offload
from vitis_offload.dpu.isa import Activation
from vitis_offload.fixedpoint import sqnr
from vitis_offload.graph.store import load_graph
from vitis_offload.ops import Add, Conv
from vitis_offload.pipeline.calibrate import calibration
from vitis_offload.quantize import passes
from vitis_offload.quantize.fitting.ranges import Scores
from vitis_offload.quantize.measuring.activations import float_outputs
from vitis_offload.quantize.scaling.scales import ScaleClasses, with_whole_biases
from vitis_offload.report.text import summary

SHAPE = (1, 3, 16, 16)


def decibels(model, bundle):
    return sqnr(*(outputs[0] for outputs in both_outputs(model, bundle, [SHAPE])))


def mobilenet_like():
    def block():
        return nn.Sequential(
            nn.Conv2d(12, 48, 1), nn.ReLU(), nn.Conv2d(48, 48, 3, padding=1, groups=48), nn.ReLU(), nn.Conv2d(48, 12, 1)
        )

    def forward(stem, *rest):
        *blocks, head, x = rest
        x = stem(x)
        for one in blocks:
            x = x + one(x)
        return head(x)

    model = Net(forward, nn.Conv2d(3, 12, 3), block(), block(), block(), nn.Conv2d(12, 8, 1))
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight)
    return model


def spread(model):
    """The same function, with every inner channel scaled by 1 to 1000."""
    model = copy.deepcopy(model)
    stem, *blocks, head = model.layers

    def rescale(makers, readers):
        scales = 1000 ** torch.rand(makers[0].out_channels)
        for conv in makers:
            conv.weight.data *= scales.view(-1, 1, 1, 1)
            conv.bias.data *= scales
        for conv in readers:
            conv.weight.data /= scales.view(-1, 1, 1, 1) if conv.groups > 1 else scales.view(1, -1, 1, 1)

    for block in blocks:
        rescale([block[0]], [block[2]])
        rescale([block[2]], [block[4]])
    rescale([stem, *(block[4] for block in blocks)], [head, *(block[0] for block in blocks)])
    return model


def test_channels_spread_a_thousandfold_cost_under_3_db(tmp_path):
    even = mobilenet_like()
    uneven = spread(even)
    builds = [(even, "full"), (uneven, "full"), (uneven, "fast"), (even, "fast")]
    plain, tuned, untuned, ranges_alone = (
        decibels(m, build_on_noise(m, [SHAPE], tmp_path / "out", 32, effort=effort, accept_loss=True))
        for m, effort in builds
    )
    print(f"unspread {plain:.1f} dB, spread {tuned:.1f} dB, spread without equalizing {untuned:.1f} dB")
    assert tuned > plain - 3 and tuned > ranges_alone and untuned < 10


def test_rescaling_keeps_the_float_function():
    def forward(a, b, c, gate, d, x):
        y = F.channel_shuffle(torch.cat([a(x).relu(), F.relu6(b(x))], 1), 2)
        y = F.max_pool2d(y + c(y) + torch.arange(16.0) / 9, 2)
        return d(F.pixel_shuffle(y * F.hardsigmoid(gate(y.mean((2, 3), keepdim=True))), 2))

    model = Net(
        forward,
        nn.Conv2d(3, 12, 1),
        nn.Conv2d(3, 4, 1),
        nn.Conv2d(16, 16, 1, groups=4),
        nn.Conv2d(16, 16, 1),
        nn.Conv2d(4, 4, 1),
    )
    (subgraph,) = analyse(model, SHAPE).partition.subgraphs
    classes, x = ScaleClasses(subgraph.graph), [noise((2, 16, 16, 3))]
    scales = np.concatenate([[1], np.random.default_rng(0).uniform(0.1, 10, classes.count - 1)])
    assert classes.count > 1
    assert sqnr(float_outputs(subgraph.graph, x)[0], float_outputs(classes.rescaled(scales), x)[0]) > 100


def int8_layers(built):
    return load_graph(built.path / "host" / "vitis_ai_0.int8.npz").layers


def test_relu6_clamps_by_saturating_unless_it_is_an_output(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 1), nn.ReLU6(), nn.Conv2d(8, 4, 1), nn.ReLU6())
    model[0].weight.data *= 12  # so that much is clamped
    built = build_on_noise(model, [SHAPE], tmp_path / "out")
    _, inner, last = int8_layers(built)
    assert (inner.activation, inner.fix, last.activation) == (Activation.RELU, 4, Activation.RELU6)
    assert decibels(model, built) > 28


def test_a_small_part_of_a_concat_keeps_its_step_without_a_copy(tmp_path, monkeypatch):
    def forward(small, large, join, x):
        y = small(x).relu()
        return join(torch.cat([y, y + large(y)], 1))

    model = Net(forward, nn.Conv2d(3, 16, 1), nn.Conv2d(16, 16, 1), nn.Conv2d(32, 8, 1))
    model.layers[1].weight.data *= 60
    model.layers[2].weight.data[:, 16:] /= 40
    built = build_on_noise(model, [SHAPE], tmp_path / "loose")
    (relabel,) = (x for x in built.report["subgraphs"][0]["layers"] if x["kind"] == "relabel")
    monkeypatch.setattr(passes, "loose_concats", lambda _: frozenset())
    assert (
        decibels(model, built)
        > decibels(model, build_on_noise(model, [SHAPE], tmp_path / "tied", accept_loss=True)) + 6
    )
    assert relabel["cycles"] == 0


def test_biases_are_moved_onto_their_steps_and_the_function_stays():
    model = nn.Sequential(nn.Conv2d(3, 5, 3), nn.ReLU(), nn.Conv2d(5, 4, 1))
    model[0].bias.data = torch.tensor([100.4, -20.3, 7.45, 0.4, 0]) / 128
    graph, x = analyse(model, SHAPE).partition.subgraphs[0].graph, [noise((2, 16, 16, 3))]
    moved = with_whole_biases(graph)
    assert moved.layers[1].bias * 128 == pytest.approx([100, -20, 7, 0.4, 0])  # 0.4 is too far from any step
    assert sqnr(float_outputs(graph, x)[0], float_outputs(moved, x)[0]) > 100


@pytest.mark.parametrize(("runner_up", "fix"), [(9, 3), (16.5, 2)])
def test_scores_clip_the_winner_but_never_the_runner_up(runner_up, fix):
    scores = np.full((1, 1, 1, 1000), -8, np.float32)
    scores[..., :2] = 19, runner_up
    assert Scores().add(scores).chosen_fix() == fix


def test_a_step_that_hurts_is_undone(tmp_path, monkeypatch):
    def harmful(graph, *_):
        result = passes.round_graph(graph)
        result.outputs[0].weights //= 2
        return result

    monkeypatch.setattr(passes, "refit", harmful)
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 3))
    built = build_on_noise(model, [SHAPE], tmp_path / "out")
    assert not any(step["kept"] for step in built.report["subgraphs"][0]["steps"] if "refit" in step["step"])
    assert decibels(model, built) > 26 and "Accuracy  good" in summary(built.report)


def test_a_layer_with_fewer_samples_than_weights_is_not_overfitted(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1568, 200))
    full, fast = (
        decibels(model, build_on_noise(model, [SHAPE], tmp_path / "out", 4, effort=effort))
        for effort in ("full", "fast")
    )
    assert full > fast - 1


def test_extreme_magnitudes_get_legal_shifts(tmp_path):
    convs = [nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1), nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1)]
    for conv, scale in zip(convs, (3e4, 50, 1e-7, 1)):
        conv.weight.data *= scale
        conv.bias.data *= scale
    model = Net(lambda a, b, c, d, x: d(F.relu6(b(a(x))) + c(x)), *convs)
    built = build_on_noise(model, [SHAPE], tmp_path / "out", effort="fast")
    layers = int8_layers(built)
    for conv in (layer for layer in layers if isinstance(layer, Conv)):
        assert 0 <= conv.shifts[0] <= 16 and 0 <= conv.shifts[1] <= 15
        assert conv.activation != Activation.RELU6 or conv.fix >= 4
    (add,) = (layer for layer in layers if isinstance(layer, Add))
    assert abs(add.inputs[0].fix - add.inputs[1].fix) <= 7
    assert decibels(model, built) > 10


def test_a_bad_result_is_loud_and_names_its_layer(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 4, 1), nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1))
    model[1].bias.data[0], model[2].weight.data[:, 0] = 500, 0  # one huge, useless channel
    report = build_on_noise(model, [SHAPE], tmp_path / "out", effort="fast", accept_loss=True).report
    assert "dB against float" in report["accepted_losses"][0]
    assert max(report["subgraphs"][0]["layers"], key=lambda layer: layer["error_share"])["path"] == "1"
    assert "Accuracy  poor" in summary(report) and "Most to blame: 1 " in summary(report)
    assert "Try: build with --effort full" in summary(report)


def test_only_a_bounded_number_of_samples_is_kept(tmp_path):
    facts = build_on_noise(nn.Conv2d(3, 4, 1), [(1, 3, 4, 4)], tmp_path / "out", 300).report["calibration"]
    assert facts["samples"] == 300 and 0.9 < (facts["fitted"] + facts["held_out"]) / calibration.MOST_KEPT <= 1


def test_the_samples_that_judge_choose_nothing(tmp_path):
    """So changing them changes the verdict, and not one integer."""
    model, calib = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 1)), noise((32, *SHAPE[1:]))
    first = vitis_offload.build(model, SHAPE, calib=calib, output=tmp_path / "first", task="raw")
    calib[np.random.default_rng(0).permutation(32)[-8:]] *= 1.7
    second = vitis_offload.build(model, SHAPE, calib=calib, output=tmp_path / "second", task="raw")
    assert first.report["accuracy"] != second.report["accuracy"] and not first.report["calibration"]["judges_chose"]
    for one, other in zip(int8_layers(first)[1:], int8_layers(second)[1:], strict=True):
        assert one.fix == other.fix and np.array_equal(one.weights, other.weights)


def test_raw_pixels_are_refused_by_a_bundle_that_saw_none(classifier):
    pixels = np.random.default_rng(0).integers(0, 256, (8, *SHAPE[1:]))
    with pytest.raises(vitis_offload.OffloadError, match="far beyond"):
        vitis_offload.load(classifier)(pixels[:1])


@pytest.mark.slow
def test_the_trained_segmenter_keeps_its_accuracy_and_gives_the_same_bytes_on_every_size(tmp_path):
    folder = shared("segmenter")
    model, options = f"{folder}/model.py:Segmenter", {"weights": folder / "weights.pt", "calib": folder / "calib"}
    options["preprocessing"] = "imagenet"
    built = vitis_offload.build(model, (1, 3, 240, 320), output=tmp_path / "full", **options)
    scores = offload_json("eval", built.path, "--data", folder / "val")
    assert len(built.report["subgraphs"]) == 1
    assert (
        scores["float"]["miou"] == pytest.approx(67.2, abs=0.1)
        and scores["int8"]["miou"] >= scores["float"]["miou"] - 0.5
    )
    outputs = []
    options |= {"effort": "fast", "accept_loss": True}  # these builds are compared with each other, and not with float
    for size in ("B4096", "ultra96", "B512"):  # a build fails unless its machine code gives these golden outputs
        path = vitis_offload.build(model, (1, 3, 240, 320), size, output=tmp_path / size, **options).path
        outputs.append(np.load(path / "golden.npz")["outputs.0"])
    assert np.array_equal(outputs[0], outputs[1]) and np.array_equal(outputs[0], outputs[2])
