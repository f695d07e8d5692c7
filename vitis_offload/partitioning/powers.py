"""Finds the powers that a root later undoes, as in a generalized mean pool."""

from __future__ import annotations

from vitis_offload.graph.layer import ancestors
from vitis_offload.graph.source import Node

_MEANS = ("mean", "sum", "nn.avg_pool", "nn.adaptive_avg_pool")  # how the names of their operators start
_HIGHEST_HELD = 2  # int8 squares keep a tenth of their input's range, and cubes only what is over a sixth of its peak


def _is_root(node: Node) -> bool:
    exponent = node.args[1].value if node.op == "power" else None
    return exponent is not None and bool((exponent > 0).all() and (exponent < 1 / _HIGHEST_HELD).all())


def _is_power(node: Node) -> bool:
    """A whole power is imported as products."""
    return node.op in ("power", "multiply", "square")


def under_roots(nodes: list[Node]) -> list[Node]:
    """The root makes small means matter as much as large ones, and int8 would have rounded them to 0."""
    found: list[Node] = []
    for root in filter(_is_root, nodes):
        x, pooled = root.args[0], False
        while x.move or x.op == "clip" or x.op.startswith(_MEANS):
            x, pooled = x.args[0], pooled or x.op.startswith(_MEANS)
        found += filter(_is_power, ancestors([x], lambda node: node.args if _is_power(node) else [])) if pooled else []
    return found
