"""Holds a residual stream as a pair, its int8 and what rounding took off that, so that roundings do not pile up.

Each remainder goes into the next sum. Everything else reads the stream's int8 alone, which is then one rounding off.
"""

from __future__ import annotations

import math
from dataclasses import replace

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Add, Norm
from vitis_offload.ops.blocks.remainder import Remainder
from vitis_offload.quantize.measuring.sensitivity import Gains
from vitis_offload.quantize.remedies.pairs import PASS_MULTIPLICATIONS

_PASSES = 4  # that a remainder costs


def _next_sums(graph: LayerGraph) -> dict[Layer, Layer]:
    sums = {add for add in graph.of(Add) if add.is_pixelwise and not add.relu}
    users, found = graph.users(), dict[Layer, Layer]()
    for add in (layer for layer in graph.layers if layer in sums):
        later = [user for user in users[add] if user and user in sums]
        if len(later) == 1 and later[0] not in found.values():
            found[add] = later[0]
    return found


def _worth_keeping(graph: LayerGraph, gains: Gains) -> dict[Layer, Layer]:
    """Sums whose rounding is a larger share of the outputs' noise than a remainder is of the work, and the next."""

    def noise(rounded: Layer, felt_at: Layer) -> float:
        return float(gains[felt_at.name] @ (2.0**-rounded.fix / rounded.scales) ** 2)

    known = [layer for layer in graph.layers if layer.name in gains]
    total = sum(noise(layer, layer) for layer in known if not layer.shares_fix)
    work = graph.multiplications + PASS_MULTIPLICATIONS * sum(math.prod(layer.shape) for layer in graph.layers)
    return {
        add: later
        for add, later in _next_sums(graph).items()
        if add.name in gains
        and later.name in gains
        and max(source.fix for source in add.inputs) > add.fix
        and noise(add, later) > total * _PASSES * PASS_MULTIPLICATIONS * math.prod(add.shape) / work
    }


def with_remainders(fixed: LayerGraph, gains: Gains) -> LayerGraph:
    """The same function: in float, every remainder is 0. The fix points must be final."""
    if not gains or not fixed.of(Norm):
        return fixed
    next_sum, owed = _worth_keeping(fixed, gains), dict[Layer, tuple[int, Layer]]()

    def carried(old: Add, new: Add) -> Layer:
        terms = list(new.inputs)
        if old in owed:
            branch, remainder = owed[old]
            fix, name = terms[branch].fix, f"{new.name}__owed"
            terms[branch] = replace(new, inputs=[terms[branch], remainder], name=name, fix=fix, reach=None)
        total = replace(new, inputs=terms)
        if later := next_sum.get(old):
            coarse, fine = sorted(terms, key=lambda term: term.fix)
            remainder = Remainder(inputs=[coarse, fine, total], shape=new.shape, scale=new.scale, fix=fine.fix)
            remainder.name, remainder.origin = f"{new.name}__remainder", new.origin
            owed[later] = 1 - later.inputs.index(old), remainder
        return total

    return fixed.rebuilt(carried, Add)
