"""The larger or the smaller of two tensors."""

from __future__ import annotations

import numpy as np

from vitis_offload.graph.layer import Layer, ancestors
from vitis_offload.graph.source import Node, is_heavy
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.elementwise import broadcast_operand
from vitis_offload.ops.arithmetic.pool import largest_of
from vitis_offload.ops.base.patterns import BetterOnCpu, Context, Placed, lowers, require
from vitis_offload.ops.moving.remap import Remap


@lowers("maximum", "minimum")
def extreme(node: Node, context: Context) -> Placed:
    """Of two tensors, as a max pool over both. With one number it is a clamp."""
    if not any(map(is_heavy, ancestors([node], context.users))):
        raise BetterOnCpu("no convolution comes after it, so it stays in float")
    require(all(x.value is None for x in node.args), "its bound is a table of constants", "Clamp at one number.")
    require(any(map(context.placed, node.args)), "its operands are made on the CPU", "It joins the DPU when they do.")
    whole = [arg for arg in node.args if arg.shape == node.shape]
    require(whole, "both of its operands broadcast", "Expand one of them first.")
    layout = context.layout(*whole)

    def signed(x: Layer) -> Layer:
        return Conv.affine(x, -1.0) if node.op == "minimum" else x

    def spread(x: Layer) -> Layer:
        return Remap.of(x, *(np.arange(size) % own for size, own in zip(layout.shape[:2], x.shape)))

    operands = [spread(signed(broadcast_operand(node, arg, layout, context))) for arg in node.args]
    return Placed(signed(largest_of(operands)), layout.order)
