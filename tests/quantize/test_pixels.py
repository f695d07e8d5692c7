"""An input that holds a photo's own levels, with the model's padding as a border."""

import cv2
import numpy as np
import pytest
import torch
from support import analyse
from torch import nn

import vitis_offload
from vitis_offload.fixedpoint import sqnr
from vitis_offload.media.preprocess import PRESETS
from vitis_offload.quantize.measuring import sensitivity
from vitis_offload.quantize.measuring.activations import float_outputs
from vitis_offload.quantize.remedies import pixels
from vitis_offload.quantize.scaling.ports import with_full_inputs

MEAN, STD = (np.float32(values) for values in PRESETS["imagenet"][:2])


def photos(count, size=32, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, size, size, 3), np.uint8)


def normalised(rgb):
    return (rgb / np.float32(255) - MEAN) / STD


def offered(model, x):
    (subgraph,) = analyse(model.eval(), (1, 3, *x.shape[1:3])).partition.subgraphs
    graph = with_full_inputs(subgraph.graph, [x])
    return graph, pixels.offers(graph, [x], sensitivity.measure(graph, [x]))


@pytest.mark.parametrize(
    "stem",
    [
        lambda: nn.Conv2d(3, 8, 7, 2, 3),
        lambda: nn.Conv2d(3, 8, 3, 2, 1),
        lambda: nn.Conv2d(3, 8, 4, 4),
        lambda: nn.Conv2d(3, 3, (1, 3), padding=(0, 2), dilation=2, groups=3),
        lambda: nn.Sequential(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(3, 8, 3, 2)),
    ],
    ids=["resnet", "no_far_padding", "patches", "dilated_depthwise", "far_padding"],
)
def test_the_function_stays_and_the_levels_are_whole(stem):
    rgb = photos(4)
    graph, (offer,) = offered(stem(), x := normalised(rgb))
    exact = pixels.with_exact_pixels(graph, offer.changes)
    np.testing.assert_allclose(float_outputs(exact, [x])[0], float_outputs(graph, [x])[0], atol=1e-4)
    np.testing.assert_allclose(exact.inputs[0].held(x) * 128, rgb - 128.0, atol=1e-3)


@pytest.mark.parametrize(
    "x",
    [photos(4) / np.float32(255), normalised(photos(4) // 2 + 64), normalised(photos(4)) ** 3],
    ids=["from_0_to_1", "never_black_or_white", "not_levels"],
)
def test_other_inputs_get_no_offer(x):
    assert offered(nn.Conv2d(3, 8, 3, padding=1), x)[1] == []


def test_a_build_keeps_faint_edges_and_its_borders(tmp_path):
    """The filters see only differences between neighbours, which are a level or two."""
    torch.manual_seed(0)
    edges, wide = nn.Conv2d(3, 16, 3, padding=(1, 0), bias=False), nn.Conv2d(16, 256, 5, padding=2)
    edges.weight.data -= edges.weight.data.mean(3, keepdim=True)
    model = nn.Sequential(edges, wide).eval()
    faint = (np.linspace(-2, 256, 64)[:, None, None] + photos(13, 64) % 3).clip(0, 255).astype(np.uint8)
    (tmp_path / "photos").mkdir()
    for index, rgb in enumerate(faint[1:]):
        cv2.imwrite(str(tmp_path / "photos" / f"{index}.png"), rgb[..., ::-1])
    x = normalised(faint[:1]).transpose(0, 3, 1, 2).copy()

    def decibels(name, **options):
        options |= {"calib": tmp_path / "photos", "preprocessing": "imagenet", "task": "raw", "scaled_ports": True}
        built = vitis_offload.build(model, x.shape, output=tmp_path / name, accept_loss=True, **options)
        (subgraph,) = built.report["subgraphs"]
        got = vitis_offload.load(built, device="simulator")(x)
        return sqnr(model(torch.tensor(x)).detach().numpy(), got), (subgraph["spent"] or {}).get("pixels")

    (exact, bought), (rounded, unbought) = decibels("exact"), decibels("rounded", extra_time=0)
    assert bought and not unbought
    assert exact > rounded + 12
