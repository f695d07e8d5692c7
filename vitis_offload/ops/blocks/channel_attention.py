"""Attention among a map's channels: each output channel is a weighted mean of the input's, at every pixel alike."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from vitis_offload.graph.layer import ChannelLink, Layer
from vitis_offload.ops.arithmetic.elementwise import Mul, added
from vitis_offload.ops.arithmetic.product import (
    Product,
    as_map,
    as_map_in_relax,
    matrices,
    matrices_in_relax,
    pixels,
)
from vitis_offload.ops.base.composite import like
from vitis_offload.ops.base.libraries import relax, torch
from vitis_offload.ops.blocks.attention import Attention
from vitis_offload.ops.moving.movement import Reshape


@dataclass(eq=False, repr=False, kw_only=True)
class ChannelAttention(Attention):
    """The queries and the keys come transposed, with a window for each head. The values and the result stay maps."""

    @property
    def kind(self) -> str:
        return "attention"

    @property
    def multiplications(self) -> int:
        return self.exponentials * (pixels(self) + self.inputs[1].shape[2])

    def forward(self, *x: Any) -> Any:
        values, *pair = (value.permute(0, 2, 3, 1) for value in x)
        queries, keys = (matrices(value, rows, 1) for value, rows in zip(pair, self.tokens))
        logits = self.gain * queries @ keys.mT
        weights = (logits if self.bias is None else logits + torch.tensor(self.bias)).softmax(-1)
        return as_map(matrices(values, pixels(self), self.count) @ weights.mT, self.shape).permute(0, 3, 1, 2)

    def to_relax(self, *x: Any) -> Any:
        values = matrices_in_relax(x[0], self.inputs[0].shape, pixels(self), self.count)
        weights = relax.op.permute_dims(self._weights_in_relax(*x[1:]), [0, 2, 1])
        return as_map_in_relax(relax.op.matmul(values, weights), self.shape, self.count)

    def channel_links(self) -> list[ChannelLink] | None:
        """It mixes the values' channels, so no scale passes."""
        return None

    def steps(self) -> Layer:
        (pair, factor), sizes = self._weights(1), (self.count, pixels(self), self.tokens[0])
        products = (Product.of(self.inputs[0], x, *sizes, (self.count, 1, self.count)) for x in pair)
        mixed = added(*(replace(product, fix=self.fix) for product in products))
        by_channel = like(Reshape.of(factor, (1, 1, self.shape[2])), factor)
        return Mul(inputs=[like(Reshape.of(mixed, self.shape), mixed), by_channel], shape=self.shape, fix=self.fix)
