"""Recognises the operators that importers take apart."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tvm import relax

from vitis_offload.graph.source import Node, SourceGraph
from vitis_offload.ops.base.patterns import RECOGNISERS
from vitis_offload.rewrite.focus import focus_into_convolution
from vitis_offload.rewrite.gathers import with_early_gathers
from vitis_offload.rewrite.picks import pick_before_norm
from vitis_offload.rewrite.position_codes import position_code
from vitis_offload.rewrite.unused import constant_mask, one_of_a_stack


def _clip(node: Node, x: Node, low: float, high: float) -> Node:
    return replace(
        node, op="clip", args=[x], attrs={"min": low, "max": high}, build=lambda x: relax.op.clip(x, low, high)
    )


def _bounds(node: Node) -> tuple[Node, Any, Any] | None:
    """If the node clamps a value: the value and its bounds."""
    if node.op == "clip":
        return node.args[0], node.attrs["min"], node.attrs["max"]
    if node.op in ("maximum", "minimum") and node.dtype == "float32":
        for x, bound in (node.args, node.args[::-1]):
            if bound.value is not None and bound.value.size == 1 and x.shape == node.shape:
                number = float(bound.value.item())
                return (x, number, float("inf")) if node.op == "maximum" else (x, float("-inf"), number)
    return None


def _joined_clips(node: Node) -> Node | None:
    outer = _bounds(node)
    if outer is None:
        return None
    inner = _bounds(outer[0])
    if inner and max(inner[1], outer[1]) <= min(inner[2], outer[2]):
        return _clip(node, inner[0], max(inner[1], outer[1]), min(inner[2], outer[2]))
    return None if node.op == "clip" else _clip(node, *outer)


def _identity(node: Node) -> Node | None:
    idle = node.op in ("reshape", "broadcast_to", "astype") or (
        node.op == "nn.pad" and not any(node.attrs["pad_width"])
    )
    if idle and (node.shape, node.dtype) == (node.args[0].shape, node.args[0].dtype):
        return node.args[0]
    return node.operand_of("multiply", 1) if node.dtype == "float32" else None


def canonicalize(graph: SourceGraph) -> SourceGraph:
    graph = graph.rewritten(constant_mask, "constant mask folded")
    graph = with_early_gathers(graph.rewritten(one_of_a_stack, "a stack of which one part is used dropped"))
    graph = graph.rewritten(position_code)
    for rule in (_identity, _joined_clips, *RECOGNISERS, pick_before_norm):
        graph = graph.rewritten(rule)
    return graph.rewritten(focus_into_convolution, "Focus made a strided convolution")
