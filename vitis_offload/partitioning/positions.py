"""Keeps in float the arithmetic that says where to sample. One step of int8 there is several pixels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable

from vitis_offload.graph.layer import ancestors
from vitis_offload.graph.source import Node, moved_values
from vitis_offload.ops.curves.formula import OPERATORS

_GATHERS = ("take", "gather_elements", "gather_nd")
_AS_IF_INFINITE = 1e30


def _values(node: Node) -> list[Node]:
    """Those that it is made of element by element."""
    return node.args[:1] if node.op in _GATHERS else node.args if node.op in OPERATORS else moved_values(node)


def _with_later(nodes: list[Node], first: Iterable[Node], passes: Callable[[Node, Node], bool]) -> set[Node]:
    found = set(first)
    for node in nodes:
        if any(value in found and passes(value, node) for value in _values(node)):
            found.add(node)
    return found


def of_samples(nodes: list[Node]) -> set[Node]:
    """From where an offset meets its reference point, on to the grids and the boxes.

    The CPU makes these for itself, even those that the DPU makes too for a layer that reads them.
    """
    grids = [node.args[1] for node in nodes if node.op == "image.grid_sample"]
    if not grids:
        return set()
    # A sample's grid may be one scale's share of a tensor.
    most = sum(math.prod(grid.shape) for grid in grids)

    def is_small(node: Node) -> bool:
        return math.prod(node.shape) <= most

    def joins(node: Node) -> bool:
        varying = [x for x in node.args if x.value is None or sum(size > 1 for size in x.shape) > 1]
        return node.op in ("add", "subtract") and len(varying) > 1

    before = ancestors(grids, lambda node: list(filter(is_small, _values(node))))
    return _with_later(nodes, filter(joins, before), lambda _, node: is_small(node))


def with_endless_anchors(nodes: list[Node]) -> list[Node]:
    """A detector marks an anchor as unusable by making it infinite, which a sigmoid then tames."""
    endless = [x for x in nodes if x.value is not None and x.dtype == "float32" and (x.value >= _AS_IF_INFINITE).any()]
    picked = _with_later(nodes, endless, lambda _, node: node.op not in OPERATORS)
    sums = [node for node in nodes if node.op == "add" and picked.intersection(node.args)]
    return list(_with_later(nodes, sums, lambda value, _: value.op != "sigmoid"))
