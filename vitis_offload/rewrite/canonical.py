"""Recognises the operators that importers take apart."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from tvm import relax

from vitis_offload.graph.source import Node, SourceGraph
from vitis_offload.ops.activation import hard_sigmoid_expression


def hard_sigmoid(x: Node, origin: str) -> Node:
    return Node("hard_sigmoid", [x], x.shape, x.dtype, build=hard_sigmoid_expression, origin=origin)


def _other(node: Node, op: str, number: float) -> Node | None:
    """If the node is `x op number`, then x."""
    if node.op != op:
        return None
    left, right = node.args
    found = left if right.is_scalar(number) else right if left.is_scalar(number) and op != "divide" else None
    return found if found and found.shape == node.shape else None


def _sixth_of(node: Node) -> Node | None:
    return _other(node, "divide", 6) or _other(node, "multiply", 1 / 6)


def _clipped(node: Node | None, low: float, high: float) -> Node | None:
    return (
        node.args[0] if node and node.op == "clip" and (node.attrs["min"], node.attrs["max"]) == (low, high) else None
    )


def _ramp_of(node: Node | None) -> Node | None:
    """If the node is relu6(x + 3), then x."""
    inner = _clipped(node, 0, 6)
    return inner and _other(inner, "add", 3)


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


def _hard_activation(node: Node) -> Node | None:
    inner = _sixth_of(node)
    if x := _ramp_of(inner):
        return hard_sigmoid(x, node.origin)
    if inner and inner.op == "multiply":  # hard-swish: x * relu6(x + 3) / 6
        for x, gate in (inner.args, inner.args[::-1]):
            if ramped := _ramp_of(gate):
                return replace(inner, args=[x, hard_sigmoid(ramped, node.origin)], build=relax.op.multiply)
    shifted = _clipped(node, 0, 1)  # ONNX's form: clip(x / 6 + 0.5, 0, 1)
    scaled = shifted and _other(shifted, "add", 0.5)
    x = scaled and _sixth_of(scaled)
    return x and hard_sigmoid(x, node.origin)


def _identity(node: Node) -> Node | None:
    idle = node.op in ("reshape", "broadcast_to", "astype") or (
        node.op == "nn.pad" and not any(node.attrs["pad_width"])
    )
    if idle and (node.shape, node.dtype) == (node.args[0].shape, node.args[0].dtype):
        return node.args[0]
    return _other(node, "multiply", 1) if node.op == "multiply" and node.dtype == "float32" else None


def canonicalize(graph: SourceGraph) -> SourceGraph:
    return graph.rewritten(_identity).rewritten(_joined_clips).rewritten(_hard_activation)
