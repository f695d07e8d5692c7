"""Operators that importers take apart are put together again, and their near misses are not."""

import pytest
from graphs import op, ops_of, source_of, value

from vitis_offload.rewrite.canonical import canonicalize

X = value()


def relu6(x):
    return op("clip", x, min=0, max=6)


RECOGNISED = {
    "times one": (op("multiply", 1, op("reshape", X)), []),
    "two clamps": (op("minimum", op("maximum", X, 0), 6), ["clip"]),
    "PyTorch's hard sigmoid": (op("divide", relu6(op("add", X, 3)), 6), ["hard_sigmoid"]),
    "ONNX's hard sigmoid": (op("clip", op("add", op("multiply", X, 1 / 6), 0.5), min=0, max=1), ["hard_sigmoid"]),
    "hard-swish": (op("divide", op("multiply", X, relu6(op("add", 3, X))), 6), ["hard_sigmoid", "multiply"]),
}
NEAR_MISSES = {
    "times two": op("multiply", X, 2),
    "clamps that do not overlap": op("clip", op("clip", X, min=0, max=1), min=2, max=3),
    "another offset": op("divide", relu6(op("add", X, 2)), 6),
    "six over it": op("divide", 6, relu6(op("add", X, 3))),
    "a bound for each channel": op("maximum", X, [[[0]], [[1]], [[2]], [[3]]]),
}


@pytest.mark.parametrize("name", RECOGNISED)
def test_recognised(name):
    node, wanted = RECOGNISED[name]
    assert ops_of(canonicalize(source_of(node))) == wanted


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_near_miss(name):
    source = source_of(NEAR_MISSES[name])
    assert ops_of(canonicalize(source)) == ops_of(source)


def test_joined_clamps_keep_the_tighter_bounds():
    (clip,) = canonicalize(source_of(op("minimum", op("clip", X, min=-1, max=9), 4))).outputs
    assert clip.attrs == {"min": -1, "max": 4}
