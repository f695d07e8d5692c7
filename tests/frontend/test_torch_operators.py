"""PyTorch's operators against PyTorch, on the CPU and where the partitioner puts them after a convolution."""

import pytest
from importing import assert_same, imported_outputs
from support import Net, noise
from torch import nn
from torch_sweep import FAMILIES, SHAPE


@pytest.mark.slow
@pytest.mark.parametrize("after_a_convolution", [False, True])
@pytest.mark.parametrize("family", FAMILIES)
def test_operators(family, after_a_convolution):
    functions, first = FAMILIES[family], nn.Conv2d(6, 6, 1) if after_a_convolution else nn.Identity()
    model = Net(lambda first, x: [function(y) for y in [first(x)] for function in functions.values()], first)
    analysis, outputs = imported_outputs(model, 2 * noise(SHAPE))
    assert analysis.partition.subgraphs or not after_a_convolution
    for name, actual, expected in zip(functions, outputs, analysis.model.example_outputs, strict=True):
        assert_same(actual, expected, name)
