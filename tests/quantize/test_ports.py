"""--scaled-ports."""

import json
from dataclasses import replace

import numpy as np
import torch
from support import both_outputs, build_on_noise
from torch import nn

from vitis_offload.fixedpoint import dequantize, quantize, sqnr
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Conv, Input
from vitis_offload.quantize.fitting.refit import refit
from vitis_offload.quantize.scaling.ports import SURE_LOGIT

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


def test_the_refit_leaves_the_logits_of_rare_objects_where_they_were():
    """The input's step loses much of the signal, so least squares alone would shrink it."""
    generator = np.random.default_rng(0)
    x = generator.normal(0, 0.4, (12, 32, 32, 16)).astype(np.float32)
    source = Input(shape=(32, 32, 16), fix=0, name="x")
    errors = []
    for reach in (np.inf, SURE_LOGIT):
        conv = Conv(
            inputs=[source], shape=(32, 32, 1), weights=np.ones((1, 1, 1, 16), np.float32), bias=np.float32([-6])
        )
        conv = replace(conv, name="y", fix=3, offset=np.zeros(1, np.float32), reach=np.full(1, reach))
        graph = refit(LayerGraph([source], [conv]), [x], 2, lambda _: None)
        got = np.stack([dequantize(graph.reference(quantize(sample, 0))[0], 3) for sample in x])
        wanted = x.sum(3, keepdims=True) - 6
        errors.append(abs((got - wanted)[got + wanted > -4].mean()))
    assert errors[1] < 0.25 < errors[0]
