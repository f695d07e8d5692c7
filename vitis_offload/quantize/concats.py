"""Lets the parts of a concat keep their own step sizes.

A concat has one fix point, so its largest part would set the step of all the others, and of whatever else reads them.
If only convolutions read it, each part's integers can go in as they are, and the weights make up the difference.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Concat, Conv, Relabel


def loose_concats(graph: LayerGraph) -> frozenset[str]:
    """Their names. A part of two concats stays tied, because then both can often hold it without a copy."""
    users = graph.users()
    return frozenset(
        layer.name
        for layer in graph.layers
        if isinstance(layer, Concat)
        and layer.axis == 2
        and all(isinstance(user, Conv) and user.groups == 1 for user in users[layer])
        and all(sum(isinstance(user, Concat) for user in users[part]) == 1 for part in layer.inputs)
    )


def _relabelled(part: Layer, concat: Layer, index: int) -> Layer:
    bits, name = part.fix - concat.fix, f"{concat.name}__part{index}"
    if not bits:
        return part
    return Relabel(inputs=[part], shape=part.shape, name=name, origin=concat.origin, fix=concat.fix, bits=bits)


def with_relabelled_parts(fixed: LayerGraph, loose: frozenset[str]) -> LayerGraph:
    """The same function, with no part of a loose concat shifted on its way in."""

    def change(old: Layer, new: Layer) -> Layer:
        if old.name in loose:
            return replace(new, inputs=[_relabelled(part, new, index) for index, part in enumerate(new.inputs)])
        if isinstance(new, Conv) and (concat := old.inputs[0]).name in loose:
            factors = [np.full(part.shape[2], 2.0 ** (concat.fix - part.fix), np.float32) for part in concat.inputs]
            return replace(new, weights=new.weights * np.concatenate(factors))
        return new

    return fixed.rebuilt(change)
