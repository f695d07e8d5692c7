"""Pairs, on a block in which a few pixels become a hundred times larger than the rest, as in a ViT."""

import numpy as np
import pytest
import torch
from support import ZCU104, Net, analyse, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.quantize import quantizer, spender
from vitis_offload.quantize.measuring.activations import float_outputs, int8_inputs, output_sqnr
from vitis_offload.quantize.remedies import remainders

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


def quantized(graph, time_limit=None):
    x = noise((20, 1, 100, WIDTH))
    x[..., :MARKS] = 3 * (np.arange(100)[:, None] % 40 == 7)
    batch = [x[4:]]
    job = quantizer.Quantizer(graph, batch, 4, time_limit=time_limit)
    for sample in batch[0]:
        job.observe([sample[None]])
    result = job.finish(lambda _: None)
    return result, output_sqnr(result.graph, [x[:4]], float_outputs(graph, [x[:4]])), int8_inputs(result.graph, [x])


@pytest.mark.parametrize(
    ("gain", "activation"),
    [(40, F.gelu), *(pytest.param(*x, marks=pytest.mark.slow) for x in [(-40, torch.clone), (40, F.relu)])],
)
def test_large_pixels_no_longer_drown_the_others(gain, activation):
    graph = graph_with(gain, activation)
    result, decibels, (x,) = quantized(graph)
    assert sum(len(layer.inputs) == 2 for layer in result.exact.layers if layer.kind == "norm") == 2
    int8 = result.graph
    verify(compile_graph(int8, ZCU104).program, {int8.inputs[0].name: x}, {int8.outputs[0].name: int8.reference(x)[0]})
    assert result.spent["pairs"] and result.spent["extra_time"] > 0
    fastest, without, _ = quantized(graph, time_limit=0)
    assert fastest.spent is None and len(fastest.exact.layers) == len(graph.layers) and decibels > max(22, without + 8)


def test_a_limit_that_is_given_holds_even_for_what_is_needed():
    graph = graph_with(40, F.gelu)
    (needed, *_), (limited, *_) = quantized(graph), quantized(graph, time_limit=0.02)
    assert needed.spent["extra_time"] > 15 and (limited.spent or {"extra_time": 0})["extra_time"] <= 2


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

    monkeypatch.setattr(remainders, "_PASSES", 0)  # beside so little work, no remainder would be worth its price
    monkeypatch.setattr(spender, "_USABLE_NOISE", 0)
    model = Net(forward, *(nn.Linear(WIDTH, WIDTH) for _ in range(18)))
    (subgraph,) = analyse(model, (100, WIDTH)).partition.subgraphs
    result, decibels, (x,) = quantized(subgraph.graph)
    int8 = result.graph
    assert sum(layer.kind == "remainder" for layer in result.exact.layers) >= 8
    verify(compile_graph(int8, ZCU104).program, {int8.inputs[0].name: x}, {int8.outputs[0].name: int8.reference(x)[0]})
    assert len(result.spent["remainders"]) >= 8 and decibels > quantized(subgraph.graph, time_limit=0)[1] + 2
