"""Finds a softmax that a model has written out, or from whose logits it has taken their maximum itself."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.graph.source import Node
from vitis_offload.ops.base.libraries import relax
from vitis_offload.ops.base.patterns import recognises
from vitis_offload.ops.blocks.spelled_norms import reduced_along


def _without_maximum(logits: Node, axis: int) -> Node:
    """A softmax cannot see what is taken off a whole row."""
    if logits.op != "subtract":
        return logits
    for x, peak in (logits.args, logits.args[::-1]):
        if x.shape == logits.shape and reduced_along(peak, "max", x) == {axis}:
            minus_one = Node.constant(np.array(-1, np.float32))
            return (
                x
                if x is logits.args[0]
                else replace(logits, op="multiply", args=[x, minus_one], build=relax.op.multiply)
            )
    return logits


@recognises
def _spelled_softmax(node: Node) -> Node | None:
    if node.dtype != "float32" or not node.shape:
        return None
    if node.op == "nn.softmax":
        logits = _without_maximum(node.args[0], node.attrs["axis"] % len(node.shape))
        return None if logits is node.args[0] else replace(node, args=[logits])
    if node.op != "divide" or node.args[0].op != "exp" or node.args[0].shape != node.shape:
        return None
    axes = reduced_along(node.args[1], "sum", node.args[0])
    if len(axes) != 1:
        return None
    (axis,) = axes
    logits = _without_maximum(node.args[0].args[0], axis)
    return replace(
        node, op="nn.softmax", args=[logits], attrs={"axis": axis}, build=lambda x: relax.op.nn.softmax(x, axis)
    )
