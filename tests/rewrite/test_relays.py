"""What a DETR needs: norms after the sums, positions added to queries and keys, sharp attention, and exact boxes."""

import torch
from support import Net, analyse, both_outputs, build_on_noise, noise
from torch import nn

from vitis_offload.fixedpoint import sqnr
from vitis_offload.ops import Norm
from vitis_offload.quantize.measuring.activations import float_outputs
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
