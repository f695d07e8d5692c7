"""PyTorch's operators against PyTorch, on the CPU and where the partitioner puts them after a convolution."""

import numpy as np
import pytest
from importing import assert_same, imported_outputs
from support import Net, noise
from torch import nn
from torch_sweep import FAMILIES, SHAPE

import vitis_offload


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


def test_negative_indices_constant_and_computed():
    names = ("last", "list from the end", "two lists apart", "computed from the end", "two computed", "assign computed")
    model = Net(lambda x: [FAMILIES["indexing"][name](x) for name in names])
    analysis, outputs = imported_outputs(model, noise(SHAPE))
    for name, actual, expected in zip(names, outputs, analysis.model.example_outputs, strict=True):
        assert_same(actual, expected, name)


def test_a_computed_index_past_the_end_stays_inside_the_tensor(tmp_path):
    model, x = Net(lambda x, at: x[..., at]), noise(SHAPE)
    session = vitis_offload.load(vitis_offload.build(model, [x, np.arange(3)], output=tmp_path / "out"))
    assert_same(session(x, np.array([-2, 1 << 40, -(1 << 40)])), x[..., [-2, -1, 0]])
