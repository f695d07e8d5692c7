"""Convolutions that are too large for the banks."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from graphs import assert_same_function, conv, graph_of, kinds_of
from support import ZCU104

from vitis_offload.dpu.isa import Activation
from vitis_offload.ops import Input
from vitis_offload.ops.base.patterns import Unsupported
from vitis_offload.rewrite.fit import fit_to_banks


def fitted(layer):
    graph = fit_to_banks(graph_of(layer), ZCU104, Counter())
    assert_same_function(graph_of(layer), graph)
    return [kind for kind in kinds_of(graph) if kind != "select"]


def test_a_filter_that_fills_a_bank_is_left_alone():
    assert fitted(conv(Input(shape=(4, 4, 2048)), 2, (4, 4))) == ["conv"]


def test_a_wide_pointwise_convolution_becomes_a_larger_kernel():
    assert fitted(conv(Input(shape=(2, 3, 8192)), 2)) == ["reshape", "conv"]


@pytest.mark.parametrize(("activation", "after"), [(Activation.RELU, []), (Activation.RELU6, ["scale"])])
def test_channels_are_split_and_activated_after_the_sum(activation, after):
    assert fitted(conv(Input(shape=(5, 5, 2064)), 2, (4, 4), activation=activation)) == ["conv", "conv", "add", *after]


@pytest.mark.parametrize(
    ("size", "geometry", "parts"),
    [
        ((1, 16), {}, 1),
        ((1, 17), {"pad": (0, 8)}, 2),
        ((33, 1), {"pad": (3, 0), "stride": (2, 1)}, 3),
        ((17, 18), {"pad": (16, 2), "dilation": (2, 1)}, 4),
    ],
)
def test_a_long_kernel_is_split_into_a_sum(size, geometry, parts):
    kinds = fitted(conv(Input(shape=(40, 23, 3)), 2, size, activation=Activation.RELU, **geometry))
    assert (kinds.count("conv"), kinds.count("add")) == (parts, parts - 1)


def test_wide_groups_are_taken_apart():
    assert fitted(conv(Input(shape=(4, 4, 4096)), 4, (4, 4), groups=2)) == ["conv", "conv", "concat"]


def test_a_quantized_filter_is_never_split():
    layer = conv(Input(shape=(4, 4, 2064)), 2, (4, 4))
    with pytest.raises(Unsupported, match="splitting it would change the result"):
        fit_to_banks(graph_of(replace(layer, weights=layer.weights.astype(np.int8))), ZCU104, Counter())
