"""Int8 layers with random weights, for self-test programs. Their shifts keep random data alive."""

from __future__ import annotations

import math

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.layer import Layer
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.pool import Pool, reciprocal

FIX = 4


def noise(generator: np.random.Generator, shape: int | tuple[int, ...]) -> np.ndarray:
    return generator.integers(-128, 128, shape, np.int8)


def random_conv(
    generator: np.random.Generator,
    x: Layer,
    filters: int,
    size: Pair = (1, 1),
    stride: Pair = (1, 1),
    dilation: Pair = (1, 1),
    pads: tuple[Pair, Pair] | None = None,
    groups: int = 1,
    upsample: Pair = (1, 1),
    activation: Activation = Activation.NONE,
) -> Conv:
    """`pads` is the padding at the near and the far ends; by default it keeps the size."""
    reach = [(k - 1) * d for k, d in zip(size, dilation)]
    near, far = pads or ((reach[0] // 2, reach[1] // 2), (reach[0] - reach[0] // 2, reach[1] - reach[1] // 2))
    height, width = (
        ((n - 1) * u + a + b - r) // s + 1 for n, u, a, b, r, s in zip(x.shape, upsample, near, far, reach, stride)
    )
    weights = noise(generator, (filters, *size, x.shape[2] // groups))
    cut = round(6 + math.log2(weights[0].size) / 2)
    conv = Conv(
        inputs=[x], shape=(height, width, filters), weights=weights, bias=noise(generator, filters), groups=groups
    )
    conv.stride, conv.dilation, conv.pad, conv.upsample, conv.activation = stride, dilation, near, upsample, activation
    conv.fix, conv.weight_fix, conv.bias_fix = FIX, cut + FIX - x.fix, FIX + 2
    return conv


def plain_pool(x: Layer, window: Pair, stride: Pair, pad: Pair = (0, 0), average: bool = False) -> Pool:
    height, width = ((n + 2 * p - k) // s + 1 for n, p, k, s in zip(x.shape, pad, window, stride))
    pool = Pool(inputs=[x], shape=(height, width, x.shape[2]), window=window, stride=stride, pad=pad, fix=x.fix)
    if average:
        pool.divisor, pool.factor = math.prod(window), reciprocal(math.prod(window))
    return pool
