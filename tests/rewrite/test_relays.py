"""What a DETR needs: norms after the sums, positions added to queries and keys, sharp attention, and exact boxes."""

import numpy as np
import pytest
import torch
from support import ZCU104, Net, analyse, both_outputs, build_on_noise, noise
from torch import nn

from vitis_offload.codegen import compile_graph
from vitis_offload.codegen.verify import verify
from vitis_offload.fixedpoint import dequantize, quantize, sqnr
from vitis_offload.graph.layer import LayerGraph
from vitis_offload.ops import Attention, Input, Norm
from vitis_offload.quantize import buying, spender
from vitis_offload.quantize.measuring.activations import float_outputs, to_numpy, to_torch
from vitis_offload.quantize.remedies import twins
from vitis_offload.rewrite import norms

WIDTH, SHAPE = 32, (1, 3, 16, 16)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.attention = nn.MultiheadAttention(WIDTH, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 64), nn.ReLU(), nn.Linear(64, WIDTH))
        self.norms = nn.ModuleList(nn.LayerNorm(WIDTH) for _ in range(2))
        self.positions = nn.Parameter(torch.randn(1, 16, WIDTH))
        for norm in self.norms:
            norm.weight.data.uniform_(0.7, 1.3), norm.bias.data.normal_(0, 0.2)

    def forward(self, x):
        placed = x + self.positions
        x = self.norms[0](x + self.attention(placed, placed, x, need_weights=False)[0])
        return self.norms[1](x + self.mlp(x))


def transformer(end=lambda head, x: head(x), head=None):
    torch.manual_seed(0)
    blocks, head = nn.Sequential(Block(), Block()), head or nn.Linear(WIDTH, 8)
    forward = lambda stem, blocks, head, x: end(head, blocks(stem(x).flatten(2).mT))  # noqa: E731
    return Net(forward, nn.Conv2d(3, WIDTH, 4, 4), blocks, head).eval()


def test_relays_keep_the_function_and_let_each_stream_be_turned():
    model, x = transformer(), noise(SHAPE)
    partition = analyse(model, SHAPE).partition
    (graph,) = (subgraph.graph for subgraph in partition.subgraphs)
    assert [count for note, count in partition.rewrites.items() if "stream turned" in note] == [4]
    assert not partition.cpu_ops and [norm.about_mean for norm in graph.of(Norm)] == [True, False, False, False]
    (actual,) = float_outputs(graph, [x.transpose(0, 2, 3, 1)])
    assert sqnr(model(torch.tensor(x)).detach().numpy().ravel(), actual.ravel()) > 90


def test_relays_save_a_stream_that_has_a_large_channel(tmp_path, monkeypatch):
    model = transformer()
    for norm in (x for x in model.modules() if isinstance(x, nn.LayerNorm)):
        norm.bias.data[0], norm.weight.data[0] = 20, 0
        norm.weight.data[1:] *= 3.5

    def decibels():
        built = build_on_noise(model, [SHAPE], tmp_path / "out", effort="fast", attention="dpu", accept_loss=True)
        assert len(built.report["subgraphs"]) == 1
        return sqnr(*(side[0] for side in both_outputs(model, built, [SHAPE])))

    relayed = decibels()
    monkeypatch.setattr(norms, "with_relays", lambda graph: graph)
    assert relayed > decibels() + 2


def test_the_stream_between_two_relays_is_held_twice(tmp_path, monkeypatch):
    monkeypatch.setattr(spender, "_USABLE_NOISE", 0)  # so small a model would be usable as it is
    model = transformer()

    def decibels():
        built = build_on_noise(model, [SHAPE], tmp_path / "out", attention="dpu")
        (subgraph,) = built.report["subgraphs"]
        widths = [layer["shape"][-1] for layer in subgraph["layers"] if layer["name"].endswith(("norms_0", "norms_1"))]
        return sqnr(*(side[0] for side in both_outputs(model, built, [SHAPE]))), widths

    twice, widths = decibels()
    monkeypatch.setattr(twins, "stretches", lambda *_: [])
    assert widths.count(2 * WIDTH) >= 3 and twice > decibels()[0] + 0.5


def test_a_stream_that_starts_from_learned_queries_is_held_twice_too(tmp_path, monkeypatch):
    monkeypatch.setattr(spender, "_USABLE_NOISE", 0)
    monkeypatch.setattr(buying, "_NEGLIGIBLE_NOISE", 0)
    torch.manual_seed(0)
    queries, layers = torch.randn(1, 16, WIDTH), (nn.Linear(8, WIDTH), nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 8))
    model = Net(lambda first, norm, last, x: last(norm(queries + first(x))), *layers)
    built = build_on_noise(model, [(1, 16, 8)], tmp_path / "out", attention="dpu")
    widths = {layer["kind"]: layer["shape"][-1] for layer in built.report["subgraphs"][0]["layers"]}
    assert widths["constant"] == 2 * WIDTH
    assert sqnr(*(side[0] for side in both_outputs(model, built, [(1, 16, 8)]))) > 30


@pytest.mark.parametrize(("start", "on_cpu"), [(lambda x: 0, 2), (lambda x: x[..., :4], 0)])
def test_the_layers_that_place_whole_boxes_stay_in_float(start, on_cpu):
    def end(head, x):
        classes, boxes = head
        return classes(x), (boxes(x) if on_cpu else boxes(x) + start(x)).sigmoid()

    head = nn.ModuleList([nn.Linear(WIDTH, 8), nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.ReLU(), nn.Linear(WIDTH, 4))])
    partition = analyse(transformer(end, head), SHAPE).partition
    assert len(partition.subgraphs) == 1 and sum(node.op == "matmul" for node in partition.cpu_ops) == on_cpu


@pytest.mark.parametrize("masked", [False, True])
def test_attention_whose_logits_run_into_the_hundreds(masked):
    """Every key shares a part that the queries see, which lifts a row's logits and changes none of its weights."""
    shape, mask = (1, 40, 32), np.where(np.tri(40, dtype=bool), 0, -1e4).astype(np.float32)
    x = [noise(shape, seed) for seed in range(3)]
    x[1][..., ::2], x[2][..., ::2] = np.linspace(4, 7.9, 40)[:, None], 7.5
    inputs = [Input(shape=shape, fix=4, name=name) for name in "vqk"]
    layer = Attention(inputs=inputs, shape=shape, heads=2, gain=0.7, peak=340, fix=5, name="y")
    layer.bias = np.stack([mask, mask]) if masked else None
    levels, graph = [quantize(v, 4) for v in x], LayerGraph(inputs, [layer.in_int8()])
    (actual,) = graph.reference(*levels)
    wanted = to_numpy(layer.forward(*(to_torch(dequantize(v, 4)[None]) for v in levels)))[0]
    assert sqnr(wanted, dequantize(actual, 5)) > 22
    verify(compile_graph(graph, ZCU104).program, dict(zip("vqk", levels)), {"y": actual})
