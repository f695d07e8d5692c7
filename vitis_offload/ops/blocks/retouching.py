"""Finds a model's last arithmetic between its photo and a map that it has made of it, as in low-light enhancement.

On the CPU each step passes over a whole photo, which takes far longer than the small network before it.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from vitis_offload.graph.layer import ChannelLink, Layer, ancestors
from vitis_offload.graph.source import Node, is_heavy, upstream_of
from vitis_offload.ops.base.composite import Composite
from vitis_offload.ops.curves.formula import OPERATORS
from vitis_offload.ops.moving.movement import Reshape

_PHOTO_CHANNELS = (1, 3)
_JOINS = ("add", "subtract", "multiply")
_LONG = 4  # steps. Fewer, on a map that is as large as the photo already, save too little to be worth their rounding


@dataclass(eq=False, repr=False, kw_only=True)
class Retouch(Composite):
    """It does nothing but stand for the whole as a block, which a build sends back to the CPU if int8 spoils it."""

    @property
    def shares_fix(self) -> bool:
        return True

    def forward(self, *x: Any) -> Any:
        return x[0]

    to_relax = forward

    def channel_links(self) -> list[ChannelLink]:
        return self.straight_links()

    def steps(self) -> Layer:
        return Reshape(inputs=self.inputs, shape=self.shape, fix=self.fix)


class Retouching(NamedTuple):
    first: Node  # the resize, or else the first step that takes both the photo and the map
    steps: list[Node]


def _operands(node: Node) -> list[Node]:
    """The computed ones, if each of its pixels comes from that pixel of theirs."""
    computed = [arg for arg in node.args if arg.value is None]
    by_pixel = node.op in (*OPERATORS, "hard_sigmoid", "strided_slice") and node.dtype == "float32"
    return computed if by_pixel and all(arg.shape[2:] == node.shape[2:] for arg in computed) else []


def retouching_of(output: Node) -> Retouching | None:
    while output.move:
        output = output.args[0]
    nodes = ancestors([output], _operands) if len(output.shape) == 4 else []
    photos = {x for x in nodes if x.op == "input" and x.shape[1] in _PHOTO_CHANNELS}
    leaves = [x for x in nodes if x.args and not _operands(x)] if photos else []
    maps = {x for x in leaves if photos & (before := upstream_of([x])) and any(map(is_heavy, {x, *before}))}
    of_photos, of_maps = set(photos), set(maps)
    for node in nodes:
        for later in (of_photos, of_maps):
            later.update([node] * any(arg in later for arg in _operands(node)))
    joins = [node for node in nodes if node in of_photos and len(_operands(node)) > 1]
    mixed = [node for node in joins if node in of_maps]
    resizes = [x for x in leaves if x in maps and x.op == "resize"]
    if not mixed or any(node.op not in _JOINS for node in joins) or not (resizes or len(joins) >= _LONG):
        return None
    return Retouching((resizes or mixed)[0], resizes + joins)
