"""The partition with the least time for a frame."""

import pytest
from support import Net, analyse
from torch import nn

from vitis_offload.partitioning import cost, reasons


def partition(channels, size, last):
    """The running sum keeps the two convolutions apart."""
    model = Net(lambda a, b, x: b(a(x).cumsum(1)), nn.Conv2d(64, channels, 3, padding=1), last)
    return analyse(model, (1, 64, size, size)).partition


def left_for_its_cost(found):
    return [node.origin for node, why in found.cpu_ops.items() if why is reasons.NOT_WORTH_A_TRIP and "conv" in node.op]


@pytest.mark.parametrize(
    ("size", "last", "subgraphs"),
    [(16, nn.Conv2d(32, 32, 3), 2), (4, nn.Conv2d(32, 32, 3), 1), (64, nn.Conv2d(32, 1, 1), 1)],
    ids=["worth a trip", "quicker than a call", "quicker than its conversions"],
)
def test_a_second_subgraph_must_pay_for_its_trip(size, last, subgraphs):
    found = partition(32, size, last)
    assert len(found.subgraphs) == subgraphs and left_for_its_cost(found) == ["layers.1"] * (subgraphs == 1)


def test_the_subgraph_that_saves_most_stays_whatever_a_call_costs(monkeypatch):
    monkeypatch.setattr(cost, "CALL_MS", 1000)
    found = partition(8, 16, nn.Conv2d(8, 256, 5))
    assert len(found.subgraphs) == 1 and left_for_its_cost(found) == ["layers.0"]
