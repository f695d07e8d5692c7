"""Attention: softmax(gain * queries @ keys.T + bias) @ values, for each head of each window.

In int8 the logits are made twice. A coarse, transposed copy gives each row's maximum, by max pooling. That goes into
more channels of the queries, against constant ones of the keys, so the fine logits lose it before they are rounded.
Where the logits are very large, that is done twice.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.fixedpoint import quantize_weights
from vitis_offload.graph.layer import ChannelLink, Layer
from vitis_offload.ops.arithmetic.conv import MAX_SHIFT_CUT
from vitis_offload.ops.arithmetic.elementwise import Mul, added
from vitis_offload.ops.arithmetic.pool import Pool
from vitis_offload.ops.arithmetic.product import (
    MATRIX_CYCLES,
    TERMS,
    Product,
    as_map,
    as_map_in_relax,
    matrices,
    matrices_in_relax,
    pixels,
)
from vitis_offload.ops.base.composite import Composite, like
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.libraries import functional, relax, torch
from vitis_offload.ops.blocks.exponential import MARGIN, REACH, WEIGHT_FIX, Logits, softmax_weights
from vitis_offload.ops.blocks.totals import LANES, step_conv
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.movement import Reshape, Select
from vitis_offload.ops.moving.remap import Remap

MASKED = -1e4  # a bias that stands for minus infinity
_HEADROOM = 1.6
_ROUGHEST_MAXIMUM = 2.0  # a step of a row's maximum, past which its weights could all be lost: DETR's reach 235
_PRODUCTS = 5
_COARSEST_STEP = 0.25  # of the logits, that a shift must be able to reach
_LONGEST_POOL = 256
_MOST_EXTRA_CHANNELS = 256


def row_maxima(columns: Layer) -> Layer:
    """From a map with a row for each matrix, the maximum of each channel of each row, as a pixel of its own."""
    x = columns
    while (width := x.shape[1]) > 1:
        window = -(-width // -(-width // _LONGEST_POOL))
        shape = (x.shape[0], -(-width // window), x.shape[2])
        x = Pool(inputs=[x], shape=shape, window=(1, window), stride=(1, window), fix=x.fix)
    return like(Reshape.of(x, (1, x.shape[0] * x.shape[2], 1)), x)


def _with_constant(x: Layer, steps: np.ndarray) -> Layer:
    """A mask takes two additions, since one could leave a large logit at 0."""
    terms, steps = [x], steps.reshape(x.shape)
    while len(terms) < 3 and np.abs(steps).max() > 0.5:
        data = quantize_weights(steps, 0)
        terms.append(Constant(shape=x.shape, data=data, fix=x.fix))
        steps = steps - data
    return added(*terms)


@dataclass(eq=False, repr=False, kw_only=True)
class Attention(Composite):
    """Its inputs are the values, the queries and the keys. Each has heads along channels and windows along pixels."""

    heads: int = 1
    windows: int = 1
    gain: float = 1.0
    bias: np.ndarray | None = None  # [matrix, query, key]; the largest of each row is 0
    peak: float = 16.0  # the largest size of a row's largest logit
    overshoot: float = 0.0  # how far past that one goes before its bias

    @property
    def count(self) -> int:
        return self.heads * self.windows

    @property
    def tokens(self) -> tuple[int, int]:
        """The queries and the keys of a window."""
        return pixels(self.inputs[1]) // self.windows, pixels(self.inputs[2]) // self.windows

    @property
    def _rows(self) -> tuple[int, int, int]:
        return self.tokens[1], *self.tokens

    @property
    def multiplications(self) -> int:
        return pixels(self) * self.tokens[1] * (self.inputs[0].shape[2] + self.inputs[1].shape[2])

    @property
    def exponentials(self) -> int:
        return self.count * math.prod(self.tokens)

    @property
    def least_cycles(self) -> int:
        return _PRODUCTS * self.count * MATRIX_CYCLES

    @property
    def is_convolution(self) -> bool:
        return True

    def forward(self, *x: Any) -> Any:
        values, queries, keys = (matrices(v.permute(0, 2, 3, 1), rows, self.heads) for v, rows in zip(x, self._rows))
        queries, keys = (v.expand(len(values), -1, -1, -1) for v in (queries, keys))  # a constant has one sample
        bias = None if self.bias is None else torch.tensor(self.bias)[None]
        mixed = functional.scaled_dot_product_attention(queries, keys, values, bias, scale=self.gain)
        return as_map(mixed, self.shape).permute(0, 3, 1, 2)

    def _weights_in_relax(self, *x: Any) -> Any:
        queries, keys = (
            matrices_in_relax(value, source.shape, rows, self.heads)
            for value, source, rows in zip(x, self.inputs[1:], self.tokens)
        )
        logits = relax.op.matmul(queries, relax.op.permute_dims(keys, [0, 2, 1]))
        logits = relax.op.multiply(logits, relax.const(self.gain, "float32"))
        return relax.op.nn.softmax(logits if self.bias is None else relax.op.add(logits, relax.const(self.bias)))

    def to_relax(self, *x: Any) -> Any:
        values = matrices_in_relax(x[0], self.inputs[0].shape, self.tokens[1], self.heads)
        return as_map_in_relax(relax.op.matmul(self._weights_in_relax(*x[1:]), values), self.shape, self.heads)

    def check_limits(self, target: Target) -> None:
        TERMS.check(max(self.tokens[1], self.inputs[1].shape[2] // self.heads + _MOST_EXTRA_CHANNELS + LANES), target)

    def channel_links(self) -> list[ChannelLink] | None:
        return self.straight_links()[:1]

    def settle_fix(self) -> None:
        values, queries, keys = self.inputs
        self.cap_fix(values.fix + WEIGHT_FIX)
        if self.gain * 2.0 ** (MAX_SHIFT_CUT - queries.fix - keys.fix) < _COARSEST_STEP:  # far finer than logits need
            finer = max(queries, keys, key=lambda x: x.fix - x.lowest_fix * (x.lowest_fix > 0))
            finer.cap_fix(finer.fix - 1)

    def _one_head(self, x: Layer) -> Layer:
        """The same matrices, with the heads along the pixels too."""
        row, width = Reshape.of(x, (1, pixels(x), x.shape[2])), x.shape[2] // self.heads
        return like(Concat.of([Select.of(row, head * width + np.arange(width)) for head in range(self.heads)], 1), x)

    def _all_heads(self, x: Layer) -> Layer:
        """The inverse."""
        each = np.arange(pixels(self))
        parts = [Remap.of(x, np.arange(1), head * len(each) + each) for head in range(self.heads)]
        return like(Reshape.of(Concat.of(parts), self.shape), x)

    def _less_maxima(self, queries: Layer, keys: Layer, heads: int, cut: int) -> tuple[Layer, Layer]:
        """As one head, and with the channels that take each row's maximum off their product, to within 2**cut."""
        rows, columns = self.tokens
        rough: Layer = Product.of(keys, queries, self.count, columns, rows, (heads, heads, 1))
        rough.fix = queries.fix + keys.fix - cut
        if self.bias is not None:
            rough = _with_constant(rough, self.bias.swapaxes(1, 2) / (self.gain * 2.0**-rough.fix))
        maxima = row_maxima(like(Reshape.of(rough, (self.count, columns, rows)), rough))
        # A step is added, for what rounding may have taken off: the largest weight must not pass 1.
        lanes = max(LANES, 2**cut // 128)
        spread = step_conv(maxima, np.ones((lanes, 1, 1, 1)), np.arange(lanes) % 2.0, queries.fix)
        minus = (np.arange(lanes) < 2**cut) * -max(1, 2**cut // lanes)
        shape = (1, self.count * columns, lanes)
        against = Constant(shape=shape, data=np.ascontiguousarray(np.broadcast_to(minus, shape), np.int8), fix=keys.fix)
        first, second = (
            replace(Concat.of([self._one_head(x) if heads == self.heads else x, more]), fix=x.fix)
            for x, more in ((queries, spread), (keys, against))
        )
        return first, second

    def _logits(self) -> tuple[Logits, float]:
        """Less their rows' maxima; and the step of those."""
        (_, queries, keys), (rows, columns) = self.inputs, self.tokens
        product = queries.fix + keys.fix
        unit = self.gain * 2.0**-product  # one step of the accumulator

        def cut_for(step: float) -> int:
            return min(max(0, math.ceil(math.log2(step / unit + 1e-30))), MAX_SHIFT_CUT)

        fine = cut_for((REACH + MARGIN + self.overshoot) / 255)
        coarse = min(cut_for(_HEADROOM * max(self.peak, 2) / 127), (128 * _MOST_EXTRA_CHANNELS).bit_length() - 1)
        step = unit * 2**fine
        top = max(0, 127 - math.ceil((MARGIN + self.overshoot) / step))

        first, second = self._less_maxima(queries, keys, self.heads, coarse)
        finer = cut_for((2 * unit * 2**coarse + self.overshoot) / 127)
        if unit * 2**coarse > _ROUGHEST_MAXIMUM and 2**finer <= 128 * LANES and finer < coarse:
            (first, second), coarse = self._less_maxima(first, second, 1, finer), finer
        logits: Layer = replace(Product.of(first, second, self.count, rows, columns), fix=product - fine, lift=top)
        if self.bias is not None:
            logits = _with_constant(logits, self.bias / step)
        return Logits(logits, step, top), unit * 2**coarse

    def _weights(self, channels: int) -> tuple[list[Layer], Layer]:
        logits, coarse_step = self._logits()
        return softmax_weights(logits, 0.7 * math.exp(-min(coarse_step, 3)), channels)

    def steps(self) -> Layer:
        values, (rows, _) = self.inputs[0], self.tokens
        width = values.shape[2] // self.heads
        pair, factor = self._weights(width)
        columns = Product.transposed(values, self.count, self.heads, in_int8=True)
        mixed = added(*(replace(Product.of(x, columns, self.count, rows, width), fix=self.fix) for x in pair))
        return self._all_heads(Mul(inputs=[mixed, factor], shape=mixed.shape, fix=self.fix))
