"""The quick way to lower common operators gives what PyTorch's decompositions give, and leaves the rest to them."""

import pytest
import torch
from support import Net, noise
from torch import nn
from torch.nn import functional as F

from vitis_offload.frontend.from_torch import torch_import
from vitis_offload.frontend.from_torch.torch_plain import lower_if_plain

EXAMPLES = [noise((1, 4, 8, 8))]


def described(module):
    nodes = torch_import.import_program(torch_import.export(module, EXAMPLES)).graph.nodes()
    return [
        (x.op, x.shape, x.origin, repr(x.attrs | {"id_": 0}), repr(x.value), list(map(nodes.index, x.args)))
        for x in nodes
    ]


def test_it_gives_the_same_graph(monkeypatch):
    def forward(body, head, x):
        y = body(x)
        y += x
        y = torch.cat([F.max_pool2d(y, 3, 2, 1), F.avg_pool2d(y * y.mean((2, 3), True).sigmoid(), 2)], 1)
        return head(y), F.interpolate(y, scale_factor=2), F.interpolate(y, (5, 9), mode="bilinear")

    activations = [kind(inplace=inplace) for kind in (nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.SiLU) for inplace in (0, 1)]
    body = nn.Sequential(
        nn.Conv2d(4, 4, 3, 1, 2, 2, 2), nn.BatchNorm2d(4), *activations, nn.Conv2d(4, 4, 1, bias=False)
    )
    model = Net(
        forward, body, nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 3))
    ).eval()
    assert lower_if_plain(torch_import.export(model, EXAMPLES))
    quick = described(model)
    monkeypatch.setattr(torch_import, "lower_if_plain", lambda _: False)
    assert quick == described(model)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.relu_(),
        lambda x: ((y := x + 1).flatten(1).relu_(), y),
        lambda x: ((y := x + 1).flatten(1), y.relu_()),
        lambda x: F.dropout(x, training=True),
        lambda x: F.batch_norm(x, None, None, training=True),
        lambda x: F.adaptive_avg_pool2d(x, 3),
    ],
)
def test_shared_writes_and_rarer_forms_are_left_alone(function):
    program = torch_import.export(Net(function), EXAMPLES)
    before = str(program.graph)
    assert not lower_if_plain(program) and str(program.graph) == before
