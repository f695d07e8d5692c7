"""Folds layers into their neighbours, wherever that leaves the float function unchanged."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from vitis_offload.dpu.isa import Activation
from vitis_offload.dpu.target import Target
from vitis_offload.graph.layer import Layer, LayerGraph
from vitis_offload.ops import Conv, Remap, Reshape, Select
from vitis_offload.ops.arithmetic.elementwise import Binary
from vitis_offload.ops.blocks.normalising import Centring
from vitis_offload.ops.moving.remap import ZERO

_RELUS = (Activation.RELU, Activation.RELU6)
# A rule gets a layer and its only input, which has no other user, each of the kind that its row in the table names.
Rule = Callable[[Any, Any, Target], "Layer | None"]
Rules = tuple[tuple[type, type, Rule], ...]


def _is_plain(conv: Conv) -> bool:
    """Whether an affine layer is only its activation."""
    return bool((conv.weights == 1).all() and not conv.bias.any())


def _affine_into_conv(layer: Conv, before: Conv, target: Target) -> Layer | None:
    """scale, shift or activation folded into the convolution before it"""
    if not layer.is_affine or _spoils_integers(layer, before):
        return None
    if before.activation in _RELUS and layer.activation in _RELUS and _is_plain(layer):
        return replace(before, activation=max(before.activation, layer.activation))
    if before.activation != Activation.NONE or not before.can_fuse(layer.activation, target):
        return None
    weights = before.weights if (layer.weights == 1).all() else before.weights * layer.weights
    return replace(
        before, weights=weights, bias=before.bias * layer.weights.ravel() + layer.bias, activation=layer.activation
    )


def _relu_into_binary(layer: Conv, before: Binary, target: Target) -> Layer | None:
    """ReLU folded into the add or multiplication before it"""
    relu = layer.is_affine and layer.activation == Activation.RELU and _is_plain(layer)
    return replace(before, relu=True) if relu else None


def _affine_into_next_conv(layer: Conv, before: Conv, target: Target) -> Layer | None:
    """scale or shift folded into the convolution after it"""
    if not before.is_affine or before.activation or _spoils_integers(layer, before):
        return None
    if before.bias.any() and (any(layer.pad + layer.far_pad) or layer.is_transposed):
        return None  # the padding would have to be shifted too
    channels = (layer.starts[:, None] + np.arange(layer.weights.shape[3]))[:, None, None]
    bias = layer.bias + (layer.weights * before.bias[channels]).sum((1, 2, 3))
    return replace(layer, inputs=before.inputs, weights=layer.weights * before.weights.ravel()[channels], bias=bias)


def _pad_into_conv(layer: Conv, before: Remap, target: Target) -> Layer | None:
    """zero padding folded into the convolution after it"""
    amounts = before.pad_amounts()
    if amounts is None or layer.is_transposed:
        return None
    pad = (layer.pad[0] + amounts[0][0], layer.pad[1] + amounts[1][0])
    folded = replace(layer, inputs=before.inputs, pad=pad)
    reach = [min(15, size - 1) * step for size, step in zip(layer.size, layer.dilation)]
    return folded if all(amount <= most for amount, most in zip(pad + folded.far_pad, reach * 2)) else None


def _select_into_conv(layer: Select, before: Conv, target: Target) -> Layer | None:
    """channel shuffle or slice folded into the convolution before it"""
    if before.groups > 1 or layer.shape[2] > before.shape[2]:
        return None
    return replace(before, shape=layer.shape, weights=before.weights[layer.channels], bias=before.bias[layer.channels])


def _closes_gaps(remap: Remap) -> bool:
    """Whether it only drops a few rows here and there, such as those between frames."""
    (height, width, _), steps = remap.inputs[0].shape, np.diff(remap.rows)
    plain = remap.moves_only_pixels and np.array_equal(remap.columns, np.arange(width)) and remap.given_fix is None
    return plain and bool((steps > 0).all() and (steps > 1).any()) and 2 * len(remap.rows) > height + 1


def _remaps_joined(layer: Remap, before: Remap, target: Target) -> Layer | None:
    """two rearrangements joined"""
    if not _closes_gaps(before):
        return None
    return replace(layer, inputs=before.inputs, rows=np.where(layer.rows == ZERO, ZERO, before.rows[layer.rows]))


def _ahead_of_dropped_rows(layer: Layer, before: Remap, target: Target) -> Layer | None:
    """scale, shift or activation moved ahead of a crop"""
    source = before.inputs[0]
    if not (_closes_gaps(before) and layer.is_pixelwise and layer.keeps_channels_apart):
        return None
    return replace(before, inputs=[replace(layer, inputs=[source], shape=source.shape)])


def _moves_joined(layer: Reshape, before: Reshape, target: Target) -> Layer | None:
    """two rearrangements joined"""
    return replace(layer, inputs=before.inputs)


# These go first, and bring a convolution on a batch next to its activation again.
_BETWEEN_FRAMES: Rules = ((Remap, Remap, _remaps_joined), (Layer, Remap, _ahead_of_dropped_rows))
_RULES: Rules = (
    (Conv, Conv, _affine_into_conv),
    (Conv, Binary, _relu_into_binary),
    (Conv, Conv, _affine_into_next_conv),
    (Conv, Remap, _pad_into_conv),
    (Select, Conv, _select_into_conv),
    (Reshape, Reshape, _moves_joined),
)


def _without_idle_taps(conv: Conv) -> Conv:
    """Drop the outer taps that meet only padding at every output."""
    kept, pad = [], []
    for axis in range(2):
        size, step = conv.size[axis], conv.dilation[axis]
        last_start = (conv.shape[axis] - 1) * conv.stride[axis] - conv.pad[axis]
        first = min(max(0, -(last_start // step)), conv.pad[axis] // step, size - 1)
        stop = max(first + 1, min(size, (conv.input_size[axis] - 1 + conv.pad[axis]) // step + 1))
        kept.append(slice(first, stop))
        pad.append(conv.pad[axis] - first * step)
    weights = conv.weights[:, kept[0], kept[1]]
    dilation = (conv.dilation[0] if weights.shape[1] > 1 else 1, conv.dilation[1] if weights.shape[2] > 1 else 1)
    return replace(conv, weights=np.ascontiguousarray(weights), pad=(pad[0], pad[1]), dilation=dilation)


def _spoils_integers(layer: Conv, before: Conv) -> bool:
    """Where a model that came quantized rounds between the two, a scale must stay out of its weights."""
    return before.given_fix is not None and (bool((layer.weights != 1).any()) if layer.is_affine else before.is_affine)


def _folded(graph: LayerGraph, rules: Rules, target: Target, notes: Counter[str]) -> LayerGraph:
    users = graph.users()

    def fold(old: Layer, new: Layer) -> Layer:
        # A centring is known by its kind, so its weights must stay as they are.
        if len(old.inputs) == 1 and len(users[old.inputs[0]]) == 1 and not isinstance(old.inputs[0], Centring):
            (before,) = new.inputs
            for kind, kind_before, rule in rules:
                if isinstance(new, kind) and isinstance(before, kind_before) and (folded := rule(new, before, target)):
                    notes[rule.__doc__ or ""] += 1
                    folded.given_fix = new.given_fix
                    return folded
        return new

    return graph.rebuilt(fold)


def fuse(graph: LayerGraph, target: Target, notes: Counter[str]) -> LayerGraph:
    def trim(_: Conv, new: Conv) -> Layer:
        trimmed = _without_idle_taps(new)
        notes.update(["taps that meet only padding dropped"] * (trimmed.size != new.size))
        return trimmed

    for rules in (_BETWEEN_FRAMES, _RULES):
        graph = _folded(graph, rules, target, notes)
    return graph.rebuilt(trim, Conv)
