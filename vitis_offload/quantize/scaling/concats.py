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
    users, concats = graph.users(), set(graph.of(Concat))
    dense = {conv for conv in graph.of(Conv) if conv.groups == 1}
    return frozenset(
        layer.name
        for layer in concats
        if layer.axis == 2
        and all(user in dense for user in users[layer])
        and all(sum(user in concats for user in users[part]) == 1 for part in layer.inputs)
    )


def _relabelled(part: Layer, concat: Layer, index: int) -> Layer:
    bits, name = part.fix - concat.fix, f"{concat.name}__part{index}"
    if not bits:
        return part
    return Relabel(inputs=[part], shape=part.shape, name=name, origin=concat.origin, fix=concat.fix, bits=bits)


def with_relabelled_parts(fixed: LayerGraph, loose: frozenset[str]) -> LayerGraph:
    """The same function, with no part of a loose concat shifted on its way in."""

    def reweighted(_: Conv, conv: Conv) -> Layer:
        if (concat := conv.inputs[0]).name not in loose:
            return conv
        factors = [np.full(part.shape[2], 2.0 ** (concat.fix - part.fix), np.float32) for part in concat.inputs]
        return replace(conv, weights=conv.weights * np.concatenate(factors))

    def relabelled(_: Concat, concat: Concat) -> Layer:
        parts = [_relabelled(part, concat, index) for index, part in enumerate(concat.inputs)]
        return replace(concat, inputs=parts) if concat.name in loose else concat

    return fixed.rebuilt(reweighted, Conv).rebuilt(relabelled, Concat)
