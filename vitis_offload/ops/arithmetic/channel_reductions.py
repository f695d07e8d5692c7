"""A mean, a sum or a maximum over the channels of each pixel."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.reduce import CHANNELS, ChannelMax
from vitis_offload.ops.base.patterns import Context, require
from vitis_offload.ops.moving.movement import Reshape


def _is_a_statistic(node: Node, context: Context) -> bool:
    """Of a norm that stays on the CPU, where a mean or a sum of squares in int8 would spoil it."""
    x = node.args[0]
    squares = x.op in ("square", "power") or (x.op == "multiply" and x.args[0] is x.args[1])
    return squares or any(user.op == "subtract" and x in user.args for user in context.users(node))


def over_channels(node: Node, source: Layer, context: Context, side_by_side: Callable[[Layer, int], Layer]) -> Layer:
    """`side_by_side` takes the maximum of so many neighbouring pixels."""
    height, width, channels = source.shape
    if node.op != "max":
        require(not _is_a_statistic(node, context), "it is part of a norm", "Use one of PyTorch's own norms.")
        weights = np.full((1, 1, 1, channels), 1 / channels if node.op == "mean" else 1, np.float32)
        return Conv(inputs=[source], shape=(height, width, 1), weights=weights, bias=np.zeros(1, np.float32))

    def folded(layer: Layer, kept: int) -> Layer:
        """Channels become pixels, which a pool can compare."""
        count = layer.shape[2] // kept
        return side_by_side(Reshape.of(layer, (height, width * count, kept)), count) if count > 1 else layer

    if not context.target.argmax or channels > CHANNELS.bound(context.target):
        source = folded(source, max(n for n in range(1, context.target.channels + 1) if channels % n == 0))
    return ChannelMax(inputs=[source], shape=(height, width, 1)) if context.target.argmax else folded(source, 1)
