"""One tiny layer graph for each instruction feature, and for each range that we use beyond AMD's."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.precedent import PRECEDENTS
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.graph.names import name_layers
from vitis_offload.ops import Add, ChannelMax, Concat, Input, Mul
from vitis_offload.ops.curves.curve import GATE_FIX
from vitis_offload.ops.curves.ramps import Line, Ramps
from vitis_offload.ops.synthetic import FIX, plain_pool, random_conv

SUM_BITS = range(24, 30)  # AMD does not say how wide the accumulators are
# (name, what it tests, schedule, its last layer). The description of a precedent comes from that table.
Case = tuple[str, str, str, Layer]


def _input(height: int = 9, width: int = 11, channels: int = 20) -> Layer:
    return Input(shape=(height, width, channels), fix=FIX)


def _sum(*operands: Layer) -> Layer:
    return Add(inputs=list(operands), shape=operands[0].shape, fix=FIX - 1)


def _features(target: Target, conv: Any) -> Iterator[Case]:
    x = _input()
    yield "conv", "a plain 3x3 convolution", "safe", conv(x, 20, (3, 3), activation=Activation.RELU)
    yield "conv_strided", "stride 2", "safe", conv(x, 20, (3, 3), (2, 2))
    yield "conv_dilated", "dilation, by strided loads and saves", "safe", conv(x, 20, (3, 3), dilation=(2, 2))
    yield "conv_transposed", "a transposed convolution", "safe", conv(x, 20, (4, 4), upsample=(2, 2))
    if target.conv_leaky:
        yield "conv_leaky", "leaky ReLU", "safe", conv(x, 20, activation=Activation.LEAKY)
    yield "depthwise", "depthwise on the ALU", "safe", conv(x, 20, (3, 3), groups=20)
    yield "max_pool", "max pool with padding", "safe", plain_pool(x, (3, 3), (2, 2), (1, 1))
    yield "average_pool", "average pool", "safe", plain_pool(x, (3, 3), (1, 1), (1, 1), average=True)
    yield (
        "add",
        "elementwise add with ReLU",
        "safe",
        Add(inputs=[x, replace(x, fix=FIX + 2)], shape=x.shape, fix=FIX, relu=True),
    )
    yield "multiply", "elementwise multiply", "safe", Mul(inputs=[x, _input()], shape=x.shape, fix=2)
    yield (
        "concat",
        "saves side by side, at odd addresses",
        "safe",
        Concat(inputs=[conv(x, 7), conv(x, 5)], shape=(9, 11, 12), fix=FIX),
    )
    if target.augments_channels:
        yield "augmentation", "channel augmentation", "fast", conv(_input(32, 64, 3), 16, (3, 3))


def _on_chip(target: Target, conv: Any) -> Iterator[Case]:
    wide = _input(40, 30, 2 * target.channels)
    channels = wide.shape[2]
    chain = _sum(conv(conv(conv(wide, channels, (3, 3)), channels, (3, 3), groups=channels), channels), wide)
    yield "on_chip", "layers chained on chip, with all four engines at once", "fast", chain
    yield (
        "on_chip_strided",
        "two output rows in a bank, for a strided reader",
        "fast",
        conv(conv(wide, channels), channels, (3, 3), (2, 2)),
    )
    yield (
        "packed_phases",
        "dilation phases side by side in one pass",
        "fast",
        conv(_input(12, 12, 64), 64, (3, 3), dilation=(6, 6)),
    )


def _fast_forms(target: Target, conv: Any) -> Iterator[tuple[str, str, Layer]]:
    """They need no further feature, but order and address the known ones as AMD's programs do not."""
    channels = 2 * target.channels
    gate = Ramps([Line(np.full(channels, slope), np.full(channels, 64.0)) for slope in (0.7, 2.5)], gate_fix=GATE_FIX)
    x = _input(40, 30, channels)
    for _ in range(2):
        x = gate.layer(conv(x, channels, (3, 3)), FIX)
    yield "ramps_on_chip", "ramps on the misc engine, beside the next rows' convolution", x
    yield "thin_maps", "several thin pixels in one line", conv(conv(_input(16, 48, 2), 2, (3, 3)), 2, (3, 3))
    yield "column_phases", "a thin transposed convolution, in whole rows", conv(_input(), 3, (4, 4), upsample=(2, 2))


def _beyond(target: Target, conv: Any) -> Iterator[tuple[str, str, Layer]]:
    x, lines = _input(), target.channels
    yield "load_wide", "safe", plain_pool(_input(4, 120, 64), (1, 1), (1, 36))
    yield "load_long", "safe", conv(_input(3, 3, 200 * lines), 4, (3, 3), pads=((0, 0), (0, 0)))
    if target.augments_channels:
        yield "load_masked_tail", "fast", conv(_input(32, 64, 3), 16, (5, 5))
    yield "save_wide", "safe", conv(_input(2, 3, 8), 2000)
    if target.argmax:
        yield "save_argmax", "safe", ChannelMax(inputs=[x], shape=(9, 11, 1), index=True)
    yield "conv_kernel", "safe", conv(_input(16, 18, 8), 8, (16, 16), pads=((0, 0), (0, 0)))
    yield "conv_stride", "safe", conv(_input(40, 40, 8), 8, (8, 8), (8, 8), pads=((0, 0), (0, 0)))
    yield "conv_deep", "safe", conv(_input(3, 3, 128 * lines), lines, (3, 3))
    yield "conv_pad", "safe", conv(x, 8, (7, 7))
    yield "conv_shift", "safe", replace(conv(x, 8), weight_fix=16)
    yield "conv_relu6", "safe", conv(x, 20, activation=Activation.RELU6)
    yield "conv_part_of_pixel", "safe", conv(_input(channels=4 * lines), 4 * lines, (3, 3), groups=4)
    yield "alu_kernel", "safe", plain_pool(_input(2, 256, 8), (1, 256), (1, 1), average=True)
    yield "alu_stride", "safe", plain_pool(_input(24, 24, 8), (8, 8), (8, 8))
    yield "alu_stacked_output", "fast", conv(plain_pool(_input(32, 32, 4 * lines), (2, 2), (1, 1)), 8, (3, 3), (2, 2))
    yield "alu_relu6", "safe", conv(x, 20, (3, 3), groups=20, activation=Activation.RELU6)
    yield "elew_repeat", "safe", Mul(inputs=[x, _input(1, 1)], shape=x.shape, fix=2)
    yield "elew_many", "safe", _sum(x, _input(), _input())


def _long_sum(bits: int, conv: Any) -> Layer:
    """It is 2 ** (bits - 1), the first number that so many bits cannot hold: -128 times -128, again and again."""
    terms = 1 << (bits - 15)
    rows = min(8, 1 << (bits - 22) // 2)
    columns = min(8, terms // (128 * rows))
    lowest = conv(_input(rows, columns, 1), terms // (rows * columns))
    lowest.weights[:], lowest.bias[:], lowest.bias_fix = 0, -128, lowest.fix
    total = conv(lowest, 1, (rows, columns), pads=((0, 0), (0, 0)))
    total.weights[:], total.bias[:], total.weight_fix = -128, 0, 14
    return total


def sum_case(bits: int) -> str:
    return f"conv_sum_over_{bits}_bits"


def cases(target: Target) -> list[Case]:
    """What AMD's programs also do comes first."""
    conv = partial(random_conv, np.random.default_rng(0))
    layers_own = (probe for kind in Layer.kinds.values() for probe in kind.probes(_input()))
    described = {p.name: f"{p.op}: {p.beyond}" for p in PRECEDENTS}
    return [
        *_features(target, conv),
        *_on_chip(target, conv),
        *((name, description, "fast", last) for name, description, last in _fast_forms(target, conv)),
        *((name, described[name], schedule, last) for name, schedule, last in _beyond(target, conv)),
        *((name, description, "safe", last) for name, description, last in layers_own),
        *((sum_case(bits), f"CONV: a sum of over {bits} bits", "safe", _long_sum(bits, conv)) for bits in SUM_BITS),
    ]


def graph_of(name: str, last: Layer) -> LayerGraph:
    graph = LayerGraph([x for x in ancestors([last], lambda layer: layer.inputs) if x.is_input], [last]).rebuilt()
    name_layers(graph, name)
    return graph
