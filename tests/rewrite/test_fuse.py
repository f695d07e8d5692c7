"""Each folding rule: what it makes, and where it must leave the layers alone."""

from collections import Counter

import numpy as np
import pytest
from graphs import assert_same_function, conv, graph_of, kinds_of
from support import ZCU104

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.ops import Add, Conv, Input, Remap, Reshape, Select
from vitis_offload.rewrite.fuse import fuse

X = Input(shape=(6, 7, 4))
RELU, RELU6 = Activation.RELU, Activation.RELU6
SCALES = [1, -2, 3, 0.5]


def added():
    return Add(inputs=[X, conv(X, 4)], shape=X.shape)


FOLDED = {
    "scale after": (lambda: Conv.affine(conv(X, 4), SCALES, 1, RELU), ["conv"]),
    "ReLU6 after ReLU": (lambda: Conv.affine(conv(X, 4, activation=RELU), activation=RELU6), ["conv"]),
    "ReLU after an add": (lambda: Conv.affine(added(), activation=RELU), ["conv", "add"]),
    "shift before": (lambda: conv(Conv.affine(X, SCALES, 1), 6, (3, 3), groups=2), ["conv"]),
    "scale before padding": (lambda: conv(Conv.affine(X, SCALES), 6, (3, 3), (1, 1)), ["conv"]),
    "zero padding": (lambda: conv(Remap.padding(X, (1, 0), (0, 2)), 4, (3, 3)), ["conv"]),
    "shuffle": (lambda: Select.of(conv(X, 4), np.array([3, 0, 1])), ["conv"]),
    "two reshapes": (lambda: Reshape.of(Reshape.of(X, (1, 42, 4)), (7, 6, 4)), ["reshape"]),
}
LEFT_ALONE = {
    "scale after ReLU": lambda: Conv.affine(conv(X, 4, activation=RELU), SCALES),
    "ReLU6 after an add": lambda: Conv.affine(added(), activation=RELU6),
    "shift before padding": lambda: conv(Conv.affine(X, 1, 1), 4, (3, 3), (1, 1)),
    "reflected padding": lambda: conv(Remap.padding(X, (1, 1), (1, 1), "reflect"), 4, (3, 3)),
    "padding past the kernel": lambda: conv(Remap.padding(X, (3, 0), (0, 0)), 4, (3, 3)),
    "shuffle across groups": lambda: Select.of(conv(X, 4, groups=2), np.array([3, 0, 1])),
    "two users": lambda: Add(inputs=[(y := conv(X, 4)), Conv.affine(y, SCALES)], shape=X.shape),
}


def fused(last, target=ZCU104):
    before, notes = graph_of(last), Counter()
    after = fuse(before, target, notes)
    assert_same_function(before, after)
    return after, +notes


@pytest.mark.parametrize("name", FOLDED)
def test_folded(name):
    make, kinds = FOLDED[name]
    graph, notes = fused(make())
    assert kinds_of(graph) == kinds and notes.total() == 1


@pytest.mark.parametrize("name", LEFT_ALONE)
def test_left_alone(name):
    last = LEFT_ALONE[name]()
    graph, notes = fused(last)
    assert kinds_of(graph) == kinds_of(graph_of(last)) and not notes


def test_leaky_relu_folds_only_where_an_engine_has_it():
    last = Conv.affine(conv(X, 4), activation=Activation.LEAKY)
    assert kinds_of(fused(last)[0]) == ["conv"]
    assert kinds_of(fused(last, Target(0x101000026010407))[0]) == ["conv", "scale"]


@pytest.mark.parametrize(("rate", "size"), [(5, (3, 3)), (6, (1, 3)), (7, (1, 1))])
def test_only_taps_that_never_meet_the_map_are_dropped(rate, size):
    assert fused(conv(X, 4, (3, 3), (rate, rate), dilation=(rate, rate)))[0].outputs[0].size == size
