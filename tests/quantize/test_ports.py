"""--scaled-ports."""

import json

import torch
from support import both_outputs, build_on_noise
from torch import nn

from vitis_offload.fixedpoint import sqnr

SHAPE = (1, 3, 16, 16)


def test_ports_are_mapped_only_on_request_and_then_keep_a_small_channel(tmp_path):
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.Conv2d(8, 4, 1))
    model[2].bias.data = torch.tensor([0.0, -20, -20, 30])
    found = {}
    for scaled in (False, True):
        built = build_on_noise(model, [SHAPE], tmp_path / str(scaled), scaled_ports=scaled)
        (subgraph,) = json.loads((built.path / "manifest.json").read_text())["subgraphs"]
        (expected,), (actual,) = both_outputs(model, built, [SHAPE])
        assert ("offset" in subgraph["outputs"][0]) == scaled and sqnr(expected, actual) > 40
        found[scaled] = sqnr(expected[:, 0], actual[:, 0])
    assert found[True] > 28 > found[False] + 10
