"""Any function of one int8 tensor has only 256 values for each channel, so the CPU looks it up."""

from __future__ import annotations

from collections.abc import Mapping

from vitis_offload.graph.source import Node, moved_values
from vitis_offload.ops.curves.formula import Chain, chains_to

_QUICK = (
    "add",
    "subtract",
    "multiply",
    "negative",
    "abs",
    "square",
    "maximum",
    "minimum",
    "clip",
    "nn.relu",
    "nn.relu6",
)


def tabled(steps: list[Node], downloads: Mapping[Node, object]) -> dict[Node, Chain]:
    """The longest slow chains of CPU operators that start from a subgraph's outputs, however those were moved."""
    order = {node: index for index, node in enumerate(steps) if node.args and node not in downloads}
    levels = {node for node in downloads if node.dtype == "float32"}
    found = {}
    for node in order:
        if (moved := moved_values(node)) and levels.issuperset(moved):
            levels.add(node)
        for chain in chains_to(node, order) if node.dtype == "float32" else ():
            if chain.entry in levels and not chain.constant_axes() and any(x.op not in _QUICK for x in chain.nodes):
                found[node] = chain
    return found
