"""Pairs, on a block in which a few pixels become a hundred times larger than the rest, as in a ViT."""

import numpy as np
import pytest
import torch
from support import ZCU104, Net, analyse, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.quantize import quantizer
from vitis_offload.quantize.fitting import ranges
from vitis_offload.quantize.measuring.activations import float_outputs, int8_inputs, output_sqnr
from vitis_offload.quantize.remedies import streams

WIDTH, MARKS = 48, 24  # so many channels of the input mark the pixels


def graph_with(gain, activation):
    def forward(first, up, down, again, out, x):
        stream = first(x)
        stream = stream + down(activation(up(x)))
        stream = stream + again(F.layer_norm(stream, [WIDTH]))
        return out(F.layer_norm(stream, [WIDTH]))

    first, up, down, again, out = (nn.Linear(WIDTH, WIDTH) for _ in range(5))
    for layer in (first, up):
        layer.weight.data[:, :MARKS] = 0
    up.weight.data[:12, :MARKS] = gain / MARKS
    return analyse(Net(forward, first, up, down, again, out), (100, WIDTH)).partition.subgraphs[0].graph


def quantized(graph):
    x = noise((20, 1, 100, WIDTH))
    x[..., :MARKS] = 3 * (np.arange(100)[:, None] % 40 == 7)
    batch, job = [x[4:]], quantizer.Quantizer(graph)
    job.prepare(batch, 4)
    for sample in batch[0]:
        job.observe([sample[None]])
    result = job.finish(lambda _: None)
    return result, output_sqnr(result.graph, [x[:4]], float_outputs(graph, [x[:4]])), int8_inputs(result.graph, [x])


@pytest.mark.parametrize(
    ("gain", "activation"),
    [(40, F.gelu), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(-40, torch.clone), (40, F.relu)])],
)
def test_large_pixels_no_longer_drown_the_others(gain, activation, monkeypatch):
    graph = graph_with(gain, activation)
    result, decibels, (x,) = quantized(graph)
    assert sum(len(layer.inputs) == 2 for layer in result.exact.layers if layer.kind == "norm") == 2
    int8 = result.graph
    verify(compile_graph(int8, ZCU104).program, {int8.inputs[0].name: x}, {int8.outputs[0].name: int8.reference(x)[0]})
    monkeypatch.setattr(quantizer, "choose_pairs", lambda *_: {})
    assert decibels > max(22, quantized(graph)[1] + 8)


def test_no_pair_where_one_tensor_will_do():
    graph = graph_with(0.1, F.gelu)
    assert len(quantized(graph)[0].exact.layers) == len(graph.layers)


def test_roundings_do_not_pile_up_along_a_stream(monkeypatch):
    def forward(first, out, *rest):
        *branches, x = rest
        stream = first(x)
        for branch in branches:
            stream = stream + branch(x) / 8
        return out(F.layer_norm(stream, [WIDTH]))

    monkeypatch.setattr(streams, "_PASSES", 0)  # beside so little work, no remainder would be worth its price
    model = Net(forward, *(nn.Linear(WIDTH, WIDTH) for _ in range(18)))
    (subgraph,) = analyse(model, (100, WIDTH)).partition.subgraphs
    result, decibels, (x,) = quantized(subgraph.graph)
    int8 = result.graph
    assert sum(layer.kind == "remainder" for layer in result.exact.layers) >= 8
    verify(compile_graph(int8, ZCU104).program, {int8.inputs[0].name: x}, {int8.outputs[0].name: int8.reference(x)[0]})
    monkeypatch.setattr(ranges, "with_remainders", lambda graph, _: graph)
    assert decibels > quantized(subgraph.graph)[1] + 2
