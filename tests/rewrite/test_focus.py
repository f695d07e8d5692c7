"""Slices and a concat in front of a convolution become its stride, and their near misses do not."""

import pytest
import torch
from graphs import kinds_of
from support import Net, analyse, noise
from torch import nn
from torch.nn import functional as F

SHAPE = (1, 3, 12, 16)


def focus(*corners):
    return lambda x: torch.cat([x[..., row::2, column::2] for row, column in corners], 1)


FORMS = {
    "YOLOX's order": focus((0, 0), (1, 0), (0, 1), (1, 1)),
    "a corner twice": focus((1, 1), (0, 1), (0, 1), (0, 0)),
    "a pixel unshuffle": lambda x: F.pixel_unshuffle(x, 2),
}


def model_and_graph(rearranged):
    model = Net(lambda conv, x: conv(rearranged(x)), nn.Conv2d(12, 4, 3, (1, 2), 1))
    (subgraph,) = analyse(model, SHAPE).partition.subgraphs
    return model, subgraph.graph


@pytest.mark.parametrize("rearranged", FORMS.values(), ids=FORMS)
def test_cells_become_a_stride(rearranged):
    (model, graph), x = model_and_graph(rearranged), torch.tensor(noise(SHAPE))
    assert kinds_of(graph) == ["conv"] and graph.outputs[0].stride == (2, 4)
    torch.testing.assert_close(graph.forward(x)[0], model(x))


def test_quarters_of_the_map_do_not():
    _, graph = model_and_graph(lambda x: torch.cat([part for half in x.chunk(2, 2) for part in half.chunk(2, 3)], 1))
    assert graph.outputs[0].stride == (1, 2)
