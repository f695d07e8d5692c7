"""The rewrites that --allow names."""

import numpy as np
import pytest
from graphs import op, ops_of, source_of, value

from vitis_offload.choices import ALLOWED_REWRITES
from vitis_offload.errors import OffloadError
from vitis_offload.rewrite.approximate import APPROXIMATIONS, approximate, parse_allowed

X = value()


def convolution(x, rate=1, pad=0):
    return op("nn.conv2d", x, np.ones((4, 4, 3, 3)), dilation=(rate, rate), padding=(pad,) * 4)


def allowing(name, node):
    return approximate(source_of(node), [name])


def test_silu_but_no_other_gate():
    assert ops_of(allowing("silu-to-hardswish", op("multiply", op("sigmoid", X), X))) == ["hard_sigmoid", "multiply"]
    assert not allowing("silu-to-hardswish", op("multiply", op("sigmoid", value()), X)).rewrites


def test_a_sigmoid_only_before_a_convolution_and_outside_silu():
    name = "sigmoid-to-hardsigmoid"
    both = op("sigmoid", convolution(op("sigmoid", X)))
    assert ops_of(allowing(name, both)) == ["hard_sigmoid", "nn.conv2d", "sigmoid"]
    assert not allowing(name, convolution(op("multiply", X, op("sigmoid", X)))).rewrites


def test_leaky_slope():
    assert allowing("leaky-slope", op("nn.leakyrelu", X, alpha=0.2)).outputs[0].attrs == {"alpha": 26 / 256}
    assert not allowing("leaky-slope", op("nn.leakyrelu", X, alpha=26 / 256)).rewrites


def test_dilation_is_capped_only_where_the_size_can_stay():
    (capped,) = allowing("cap-dilation=3", convolution(X, 6, 6)).outputs
    assert capped.attrs == {"dilation": (3, 3), "padding": (3,) * 4}
    assert not allowing("cap-dilation", convolution(X, 6, 1)).rewrites
    assert not allowing("cap-dilation", convolution(X, 2, 2)).rewrites


@pytest.mark.parametrize("text", ["gelu", "leaky-slope=2", "cap-dilation=0", "cap-dilation=x"])
def test_unknown_names(text):
    with pytest.raises(OffloadError, match="Unknown rewrite"):
        parse_allowed([text])


def test_the_help_lists_them_all():
    assert tuple(APPROXIMATIONS) == ALLOWED_REWRITES
