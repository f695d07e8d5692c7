"""Keeps what rounding took off each sum of a residual stream, so that roundings do not pile up.

Each remainder goes into the next sum. Everything else reads the stream's int8 alone, which is then one rounding off.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Add
from vitis_offload.ops.blocks.remainder import Remainder
from vitis_offload.quantize.measuring.sensitivity import Gains
from vitis_offload.quantize.remedies.offers import PASS_MULTIPLICATIONS, Offer, predicted_noise, work_of

_PASSES = 4  # that a remainder costs


def _next_sums(graph: LayerGraph) -> dict[Layer, Layer]:
    sums = {add for add in graph.of(Add) if add.is_pixelwise and not add.relu}
    users, found = graph.users(), dict[Layer, Layer]()
    for add in (layer for layer in graph.layers if layer in sums):
        later = [user for user in users[add] if user and user in sums]
        if len(later) == 1 and later[0] not in found.values():
            found[add] = later[0]
    return {add: later for add, later in found.items() if max(source.fix for source in add.inputs) > add.fix}


def offers(graph: LayerGraph, gains: Gains) -> list[Offer]:
    """For the sums whose rounding is a larger share of the outputs' noise than a remainder is of the work."""
    total, work = predicted_noise(graph, gains), work_of(graph.layers)
    found = [
        Offer(
            "remainders",
            float(gains[later.name] @ (2.0**-add.fix / add.scales) ** 2) / 12 / total,
            _PASSES * PASS_MULTIPLICATIONS * math.prod(add.shape) / work,
            {add.name: None},
            is_essential=True,
        )
        for add, later in _next_sums(graph).items()
        if add.name in gains and later.name in gains and 0 < total < math.inf
    ]
    return sorted((x for x in found if x.saving > x.work), key=lambda x: -x.saving)


def with_remainders(fixed: LayerGraph, names: Collection[str]) -> LayerGraph:
    """The same function: in float, every remainder is 0. The fix points must be final."""
    if not names:
        return fixed
    next_sum = {add: later for add, later in _next_sums(fixed).items() if add.name in names}
    owed = dict[Layer, tuple[int, Layer]]()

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
