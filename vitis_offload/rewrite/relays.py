"""Prepares a transformer whose norms come after its sums, as DETR's do, to be turned like any other.

There each norm's gains lie in the residual stream itself, and no turn passes them. So a dense convolution, a *relay*,
carries each norm's result to the next sum. It takes in the gains and the centring, and the turns on both of its sides.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Add, Constant, Conv, Norm
from vitis_offload.ops.blocks.normalising import Centring

_LEAST_RELAYS = 2  # one sum behind a norm makes no stream


def _normed(graph: LayerGraph) -> set[Layer]:
    """The norms of pixels, and what a later convolution can take in after them."""
    found: set[Layer] = {norm for norm in graph.of(Norm) if not norm.groups}
    for layer in graph.layers:
        is_affine = isinstance(layer, Conv) and layer.is_affine and not layer.activation
        if (is_affine or isinstance(layer, Centring) or layer.moves_only_pixels) and layer.inputs[0] in found:
            found.add(layer)
    return found


def _relay(x: Layer) -> Conv:
    weights, bias = np.eye(x.shape[2], dtype=np.float32)[:, None, None], np.zeros(x.shape[2], np.float32)
    return Conv(inputs=[x], shape=x.shape, weights=weights, bias=bias, origin=x.origin)


def _constant(layer: Layer) -> np.ndarray | None:
    source = layer.inputs[0] if layer.kind == "reshape" else layer
    return source.data.reshape(layer.shape) if isinstance(source, Constant) else None


def _with_late_positions(graph: LayerGraph, normed: set[Layer]) -> LayerGraph:
    """conv(x + positions) is conv(x) + a constant, and then the convolution reads the norm itself."""
    sums = _plain_sums(graph)

    def distributed(old: Conv, new: Conv) -> Layer:
        if old.inputs[0] not in sums or old.groups > 1 or old.activation or not old.is_pixelwise:
            return new
        for at, term in enumerate(old.inputs[0].inputs):
            if term in normed and (positions := _constant(old.inputs[0].inputs[1 - at])) is not None:
                data = positions @ new.weights[:, 0, 0].T
                conv = replace(new, inputs=[new.inputs[0].inputs[at]], bias=new.bias + data.mean((0, 1)))
                rest = Constant(shape=new.shape, data=data - data.mean((0, 1)), origin=new.origin)
                return Add(inputs=[conv, rest], shape=new.shape, origin=new.origin)
        return new

    return graph.rebuilt(distributed, Conv)


def _plain_sums(graph: LayerGraph) -> set[Layer]:
    return {add for add in graph.of(Add) if add.is_pixelwise and not add.relu and len(add.inputs) == 2}


def _carriers(graph: LayerGraph, normed: set[Layer]) -> set[Layer]:
    """The layers that take a norm's result into another norm: a sum before that, or the norm itself."""
    users, norms = graph.users(), {norm for norm in graph.of(Norm) if not norm.groups}
    sums = {add for add in _plain_sums(graph) if all(user in norms for user in users[add])}
    return {layer for layer in sums | norms if not normed.isdisjoint(layer.inputs)}


def with_relays(graph: LayerGraph) -> LayerGraph:
    """The graph itself, if it is no such transformer."""
    if len(_carriers(graph, normed := _normed(graph))) < _LEAST_RELAYS:
        return graph
    graph = _with_late_positions(graph, normed)
    carriers = _carriers(graph, normed := _normed(graph))

    def relayed(old: Layer, new: Layer) -> Layer:
        if old in carriers:
            new.inputs = [_relay(x) if was in normed else x for was, x in zip(old.inputs, new.inputs)]
        return new

    changed = graph.rebuilt(relayed)
    return LayerGraph(
        changed.inputs, [_relay(y) if was in normed else y for was, y in zip(graph.outputs, changed.outputs)]
    )
