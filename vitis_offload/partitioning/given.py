"""What the partitioner does with the fix points that came with a quantized model."""

from __future__ import annotations

from vitis_offload.graph.source import Node, is_heavy, upstream_of
from vitis_offload.ops.base.patterns import Unsupported
from vitis_offload.partitioning.matching import Matcher

_IN_FLOAT = Unsupported(
    "the quantized model computes it in float, before its first rounding", "Build with --requantize to fold it away."
)


def before_any_rounding(nodes: list[Node]) -> dict[Node, Unsupported]:
    """Such as normalising the input. Nothing tells what range it has."""
    rounded = [node for node in nodes if node.given_fix is not None]
    later: set[Node] = set()
    for node in nodes:
        if is_heavy(node) or any(arg in later or arg.given_fix is not None for arg in node.args):
            later.add(node)
    return {node: _IN_FLOAT for node in {*rounded, *upstream_of(rounded)} - later if node.args and not node.move}


def pass_on_fixes(matcher: Matcher) -> Matcher:
    """From the nodes to their layers. Rounding before a rearrangement is the same as rounding after it."""
    for layer, (node, _) in matcher.imports.items():
        while node.given_fix is None and node.move:
            node = node.args[0]
        layer.given_fix = node.given_fix
    for node, held in matcher.held.items():
        if held.layer.given_fix is None:
            held.layer.given_fix = node.given_fix
    return matcher
