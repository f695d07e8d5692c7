"""Convolutions whose weights are a tensor."""

import numpy as np
import pytest
from random_layers import named
from support import ZCU104
from test_codegen import compiled, conv, source

from vitis_offload.dpu import precedent
from vitis_offload.dpu.boards import resolve_target
from vitis_offload.dpu.target import size_name
from vitis_offload.ops import Concat, Product, Remap, Select


def product(x, y, count, rows, columns, heads=(1, 1, 1)):
    layer = Product.of(x, y, count, rows, columns, heads)
    layer.fix = 0
    return layer


def with_fix(layer):
    layer.fix = 4
    return layer


@pytest.mark.parametrize("seed", range(24))
def test_heads_and_windows_on_every_size(seed):
    generator = np.random.default_rng(seed)
    heads, windows, rows, columns, terms = (int(generator.integers(1, most)) for most in (4, 4, 40, 70, 50))
    x, y = (conv(source(windows, count, 8), heads * terms) for count in (rows, columns))
    y = with_fix(Select.of(with_fix(Concat.of([conv(y, 32), y])), 32 + np.arange(heads * terms))) if seed % 3 else y
    last = product(x, y, heads * windows, rows, columns, (heads, heads, heads if seed % 2 else 1))
    graph = named([layer for layer in named([], [last]).layers if layer.is_input], [conv(last, 8)])
    assert compiled(graph, resolve_target(size_name(seed % 8)), "fast" if seed % 5 else "safe").outputs


def test_weights_outlive_the_layers_between_their_maker_and_their_reader():
    x = source(8, 8, 32)
    y = z = conv(x, 32)
    for _ in range(4):
        z = conv(z, 32, (3, 3), dilation=(2, 2))
    program = compiled(named([x], [product(z, y, 1, 64, 64)]))
    assert "weights_from_workspace" in [found.name for found in precedent.beyond_amd(program.instructions, ZCU104)]


@pytest.mark.parametrize(("columns", "terms", "pitch"), [(900, 80, 80), (40, 16, 9000), (20, 2048, 2048)])
def test_weights_past_a_bank_or_a_field(columns, terms, pitch):
    x, wide = source(2, 5, terms), source(1, columns, pitch)
    y = with_fix(Select.of(wide, np.arange(terms)))
    assert compiled(named([x, wide], [product(x, y, 1, 10, columns)]), resolve_target("B512")).outputs


def test_a_cropped_operand_and_a_transpose():
    x = source(6, 9, 24)
    cropped = with_fix(Remap.of(x, np.arange(1, 5), np.arange(2, 7)))
    graph = named([x], [Product.transposed(cropped, 2, 2, in_int8=True)])
    pattern = compiled(graph).inputs[0].test_pattern()[0]
    np.testing.assert_array_equal(graph.reference(pattern)[0][0], pattern[1:5, 2:7].reshape(20, 24).T)
