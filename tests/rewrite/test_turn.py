"""A transformer's stream is turned, and its last layers make only the class token."""

import pytest
import torch
from support import Net, analyse, both_outputs, build_on_noise, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.fixedpoint import sqnr
from vitis_offload.ops import Norm
from vitis_offload.quantize.measuring.activations import float_outputs
from vitis_offload.rewrite import norms

WIDTH, SHAPE = 32, (1, 3, 16, 16)


def transformer(end, starts_with_relu=False, blocks=2):
    def forward(stem, last, *rest):
        *layers, x = rest
        x = (stem(x).relu() if starts_with_relu else stem(x)).flatten(2).mT
        x = torch.cat([torch.linspace(-1, 1, WIDTH).view(1, 1, -1), x], 1)
        for layer in layers:
            x = layer(x)
        return end(last, x)

    torch.manual_seed(0)
    options = {"dropout": 0.0, "activation": F.relu, "batch_first": True, "norm_first": True}
    layers = [nn.TransformerEncoderLayer(WIDTH, 2, 64, **options) for _ in range(blocks)]
    last = nn.LayerNorm(WIDTH)
    last.weight.data.uniform_(0.5, 2)
    return Net(forward, nn.Conv2d(3, WIDTH, 4, 4), last, *layers).eval()


@pytest.mark.parametrize(
    ("end", "starts_with_relu", "centred"),
    [(lambda last, x: last(x)[:, 0], False, True), (lambda _, x: x, False, False), (lambda _, x: x, True, False)],
)
def test_the_function_stays_whatever_the_streams_ends(end, starts_with_relu, centred):
    model, x = transformer(end, starts_with_relu, blocks=4), noise(SHAPE)
    partition = analyse(model, SHAPE).partition
    (graph,) = (subgraph.graph for subgraph in partition.subgraphs)
    assert any("stream turned" in note for note in partition.rewrites) and not partition.cpu_ops
    assert all(norm.about_mean != centred for norm in graph.of(Norm))
    (actual,) = float_outputs(graph, [x.transpose(0, 2, 3, 1)])
    assert sqnr(model(torch.tensor(x)).detach().numpy().ravel(), actual.ravel()) > 90


def test_the_last_block_makes_only_the_class_token():
    (subgraph,) = analyse(transformer(lambda last, x: last(x)[:, 0]), SHAPE).partition.subgraphs
    assert [norm.shape[0] * norm.shape[1] for norm in subgraph.graph.of(Norm)] == [17, 17, 17, 1, 1]


def test_a_turn_saves_a_stream_that_has_large_channels(tmp_path, monkeypatch):
    model = transformer(lambda last, x: last(x)[:, 0])
    model.layers[0].weight.data[:2] *= 30
    for norm in (x for x in model.modules() if isinstance(x, nn.LayerNorm)):
        norm.weight.data[2:] *= 5

    def decibels():
        built = build_on_noise(model, [SHAPE], tmp_path / "out", effort="fast", attention="dpu", accept_loss=True)
        return sqnr(*(side[0] for side in both_outputs(model, built, [SHAPE])))

    turned = decibels()
    monkeypatch.setattr(norms, "with_turned_streams", lambda graph, *_: graph)
    assert turned > decibels() + 2


def test_a_norm_on_the_cpu_takes_only_the_class_token(tmp_path):
    model = transformer(lambda last, x: last(x)[:, 0], blocks=1)
    built = build_on_noise(model, [SHAPE], tmp_path / "out", effort="fast", keep_on_cpu=["layers.1"])
    assert [op["shape"] for op in built.report["cpu_ops"] if op["op"] == "nn.layer_norm"] == [[1, WIDTH]]
    assert built.report["subgraphs"] and sqnr(*(side[0] for side in both_outputs(model, built, [SHAPE]))) > 20
