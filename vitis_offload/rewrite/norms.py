"""Folds what is linear in a norm into the convolutions around it, and takes reshapes out from between them."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cache
from typing import Any

from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph, ancestors
from vitis_offload.ops import Conv, Norm, Reshape
from vitis_offload.ops.blocks.normalising import Centring
from vitis_offload.rewrite.fuse import fuse
from vitis_offload.rewrite.picks import with_early_picks
from vitis_offload.rewrite.relays import with_relays
from vitis_offload.rewrite.turn import with_turned_streams


def _without_reshapes_between(graph: LayerGraph) -> LayerGraph:
    """A layer that treats every pixel alike works on the map as it comes. Then it can share a task with its maker."""
    reshapes = {x for x in graph.of(Reshape) if x.moves_only_pixels}
    source_of: dict[Layer, Layer] = {}  # of the new reshapes

    def reshaped(x: Layer, size: tuple[int, ...], origin: str) -> Layer:
        x = source_of.get(x, x)
        if x.shape[:2] == size:
            return x
        shaped = Reshape(inputs=[x], shape=(size[0], size[1], x.shape[2]), origin=origin)
        source_of[shaped] = x
        return shaped

    def sunk(old: Layer, new: Layer) -> Layer:
        if old in graph.outputs and old in reshapes:
            return replace(new, inputs=[source_of.get(new.inputs[0], new.inputs[0])])
        if old in reshapes:
            return reshaped(new.inputs[0], new.shape[:2], new.origin)
        if not new.is_pixelwise or not any(x in source_of for x in new.inputs):
            return new
        size = max(source_of.get(x, x).shape[:2] for x in new.inputs if not x.is_constant)
        inputs = [reshaped(x, size, new.origin) for x in new.inputs]
        return reshaped(replace(new, inputs=inputs, shape=(*size, new.shape[2])), new.shape[:2], new.origin)

    return graph.rebuilt(sunk)


def _is_dense(conv: Conv) -> bool:
    return conv.groups == 1 and not conv.is_transposed and not any(conv.pad + conv.far_pad)


def _into_later_convolutions(graph: LayerGraph, notes: Counter[str]) -> LayerGraph:
    """Each convolution that reads a norm takes in its gain, bias and centring, however many there are."""
    centrings, norms = set[Layer](graph.of(Centring)), set[Layer](graph.of(Norm))
    affines: dict[Layer, Conv] = {x: x for x in graph.of(Conv) if x.is_affine and not x.activation}
    changed: dict[Layer, Layer] = {}

    @cache
    def skipping(x: Layer) -> Layer:
        """The norm's own output, moved as `x` is."""
        if x in norms:
            return changed[x]
        return replace(x, inputs=[skipping(x.inputs[0])]) if x.moves_only_pixels else skipping(x.inputs[0])

    def folded(old: Conv, new: Conv) -> Layer:
        steps = [old.inputs[0]]
        while steps[-1] in affines or steps[-1] in centrings or steps[-1].moves_only_pixels:
            steps.append(steps[-1].inputs[0])
        if old in centrings or not _is_dense(old) or steps[-1] not in norms:
            return new
        weights, bias = new.weights, new.bias
        for step in steps:
            if step in affines:
                bias = bias + (weights * affines[step].bias).sum((1, 2, 3))
                weights = weights * affines[step].weights.ravel()
            elif step in centrings:
                weights = weights - weights.mean(3, keepdims=True)
        notes["a norm's gain, bias and centring folded into the convolution after it"] += 1
        return replace(new, inputs=[skipping(old.inputs[0])], weights=weights, bias=bias)

    convs: dict[Layer, Conv] = {x: x for x in graph.of(Conv)}
    return graph.rebuilt(lambda old, new: changed.setdefault(old, folded(old, new) if old in convs else new))


def _into_earlier_convolutions(graph: LayerGraph, notes: Counter[str]) -> LayerGraph:
    """A centring that no convolution follows goes into the one that makes the norm's input, if that is its only use."""
    users, convs = graph.users(), {x for x in graph.of(Conv) if not x.activation} - set(graph.of(Centring))

    def folded(old: Centring, new: Any) -> Layer:
        chain: list[Any] = [old.inputs[0], old.inputs[0].inputs[0]]
        while chain[-1] in convs and chain[-1].is_affine:  # such as its bias
            chain.append(chain[-1].inputs[0])
        if chain[-1] not in convs or chain[-1].groups > 1 or any(len(users[x]) > 1 for x in chain):
            return new.in_steps()
        norm, *linear = ancestors([new.inputs[0]], lambda x: x.inputs if x.is_composite or x.is_affine else [])[::-1]
        *affines, conv = linear
        weights, bias = conv.weights, conv.bias
        for affine in reversed(affines):
            weights, bias = weights * affine.weights, bias * affine.weights.ravel() + affine.bias
        notes["a norm's centring folded into the convolution before it"] += 1
        centred = replace(conv, weights=weights - weights.mean(0), bias=bias - bias.mean())
        return replace(norm, inputs=[centred], about_mean=False)

    return graph.rebuilt(folded, Centring)


def with_folded_norms(graph: LayerGraph, target: Target, notes: Counter[str]) -> LayerGraph:
    if not graph.of(Norm):
        return _without_reshapes_between(graph) if any(layer.is_composite for layer in graph.layers) else graph
    relayed = with_relays(graph := _without_reshapes_between(graph))
    has_relays, more = relayed is not graph, Counter[str]()
    graph = _into_later_convolutions(relayed, notes)
    fused = with_early_picks(fuse(graph, target, more), more)  # so that a stream's writers have their biases and gains
    if (turned := with_turned_streams(fused, more, has_relays)) is not fused:
        graph = turned
        notes += more
    return _into_earlier_convolutions(graph, notes)
