"""Relax's convolutions, of one to three dimensions, as Conv layers."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from vitis_offload.dpu.target import Target
from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.ops.arithmetic.conv import DEPTHWISE_PAD, KERNEL, SPLIT_KERNEL, STRIDE, Conv
from vitis_offload.ops.arithmetic.elementwise import Add
from vitis_offload.ops.base.patterns import Context, Placed, constant, image, lowers, map_shape, pair, require
from vitis_offload.ops.moving.concat import Concat
from vitis_offload.ops.moving.frames import Spacing, by_frame
from vitis_offload.ops.moving.movement import Reshape
from vitis_offload.ops.moving.remap import ZERO, Remap


def _on_patches(conv: Conv, target: Target) -> Conv | None:
    """If it cuts its input into patches, as a ViT does: the same sums without a stride.

    A row of a patch becomes one pixel, and a row of patches one row, along which the taps then lie evenly apart.
    """
    (rows, columns), (height, width, count) = conv.size, conv.shape
    wide = columns * conv.inputs[0].shape[2]
    plain = conv.groups == 1 and conv.dilation == (1, 1) and not any(conv.pad + conv.far_pad)
    if conv.stride != conv.size or not plain or wide > target.max_channels:
        return None
    whole = Remap.of(conv.inputs[0], np.arange(height * rows), np.arange(width * columns))
    source, weights = Reshape.of(whole, (height, rows * width, wide)), conv.weights.reshape(count, 1, rows, wide)
    return replace(conv, inputs=[source], weights=weights, stride=(1, 1), dilation=(1, width))


def _without_stride(conv: Conv, axis: int, target: Target) -> Conv:
    """The same sums, with so many neighbours along the axis laid along the channels that a short stride is left."""
    (source,), step, count = conv.inputs, conv.stride[axis], conv.shape[axis]
    channels, span = source.shape[2], (conv.size[axis] - 1) * conv.dilation[axis] + 1
    folds = [n for n in range(1, step + 1) if step % n == 0 and step // n <= STRIDE.bound(target)]
    folds = [n for n in folds if n * channels <= target.max_channels]
    if not folds:
        return conv
    # Columns fold for nothing, and fill the DPU's lanes. Each row of a fold is a copy, so those are few.
    fold = folds[-1] if axis else next((n for n in folds if span <= n * KERNEL.bound(target)), folds[-1])
    fold, taps = (1, 1) if span == 1 else (fold, -(-span // fold))
    stride = 1 if span == 1 else step // fold
    at = np.arange(((count - 1) * stride + taps) * fold) * (step if span == 1 else 1) - conv.pad[axis]
    at, whole = np.where((at >= 0) & (at < source.shape[axis]), at, ZERO), np.arange(source.shape[1 - axis])
    if axis:
        folded = Reshape.of(Remap.of(source, whole, at), (len(whole), len(at) // fold, fold * channels))
    else:
        folded = Concat.of([Remap.of(source, at[phase::fold], whole) for phase in range(fold)])
    weights = np.zeros((conv.shape[2], conv.size[1 - axis], taps * fold, channels), np.float32)
    weights[:, :, : span : conv.dilation[axis]] = np.moveaxis(conv.dense_weights(), 1 + axis, 2)
    weights = np.moveaxis(weights.reshape(*weights.shape[:2], taps, -1), 2, 1 + axis)

    def changed(values: Pair, value: int) -> Pair:
        return (values[0], value) if axis else (value, values[1])

    geometry: dict[str, Any] = {"stride": changed(conv.stride, stride), "dilation": changed(conv.dilation, 1)}
    return replace(conv, inputs=[folded], weights=weights.copy(), groups=1, pad=changed(conv.pad, 0), **geometry)


def _within_limits(context: Context, layer: Conv) -> Conv:
    if context.for_amd_compiler:
        layer.check_limits(context.target)
        return layer
    if max(layer.stride) > STRIDE.bound(context.target) and (patches := _on_patches(layer, context.target)):
        context.note("patches laid side by side")
        layer = patches
    for axis in (1, 0):
        if layer.stride[axis] > STRIDE.bound(context.target) and layer.shape[axis] > 1 and not layer.is_depthwise:
            context.note("a long stride folded into channels")
            layer = _without_stride(layer, axis, context.target)
    if layer.is_depthwise and not layer.is_transposed and layer.loaded_pad > DEPTHWISE_PAD.bound(context.target):
        above_below, left_right = zip(layer.pad, layer.far_pad)
        layer = replace(layer, inputs=[Remap.padding(layer.inputs[0], above_below, left_right)], pad=(0, 0))
    SPLIT_KERNEL.check(max(layer.loaded_size), context.target)
    rows, columns = layer.longest_kernel(context.target)  # a longer one is split later, once its activation is known
    replace(layer, weights=layer.weights[:, :rows, :columns]).check_limits(context.target)
    return layer


def _plain(node: Node, context: Context, weights: np.ndarray, **geometry: Any) -> tuple[Conv, tuple[int, ...]]:
    """As if there were one frame; and the order of the axes."""
    require(node.attrs["data_layout"].startswith("NC"), "its layout is not channels first", "Use NCHW.")
    source, order = image(node.args[0], context)
    layer = Conv(
        inputs=[source],
        shape=map_shape(node),
        weights=weights.transpose(0, 2, 3, 1),
        bias=np.zeros(len(weights), np.float32),
        groups=node.attrs["groups"],
        dilation=pair(node.attrs["dilation"][-2:], 1),
        **geometry,
    )
    return layer, order


def _conv(node: Node, context: Context, weights: np.ndarray, **geometry: Any) -> Placed:
    layer, order = _plain(node, context, weights, **geometry)
    return Placed(by_frame(layer, node.shape[0], partial(_within_limits, context), layer.upsample[0]), order)


def _filters_and_pad(node: Node) -> tuple[np.ndarray, Pair]:
    weights, padding = constant(node.args[1], "weights"), node.attrs["padding"]
    return weights if weights.ndim == 4 else weights[:, :, None], pair(padding[: len(padding) // 2], 0)


@lowers("nn.conv2d", "nn.conv1d")
def convolution(node: Node, context: Context) -> Placed:
    """Any dilation, padding and groups. A kernel or channels past the limits are split, and the parts added.

    A stride past the limit is folded into channels, which is exact.
    """
    weights, pad = _filters_and_pad(node)
    return _conv(node, context, weights, stride=pair(node.attrs["strides"], 1), pad=pad)


@lowers("nn.conv2d_transpose", "nn.conv1d_transpose")
def transposed_convolution(node: Node, context: Context) -> Placed:
    """Any stride, output padding and groups; one small convolution for each output phase."""
    weights, crop = _filters_and_pad(node)
    groups, (inputs, outputs, height, width) = node.attrs["groups"], weights.shape
    weights = weights.reshape(groups, inputs // groups, outputs, height, width).swapaxes(1, 2)
    weights = weights.reshape(groups * outputs, inputs // groups, height, width)[:, :, ::-1, ::-1]
    pad = tuple((size - 1) * d - cut for size, d, cut in zip((height, width), pair(node.attrs["dilation"], 1), crop))
    require(min(pad) >= 0, f"padding {max(crop)} is not below its kernel size", "Crop with a slice after it instead.")
    return _conv(node, context, weights, upsample=pair(node.attrs["strides"], 1), pad=pad)


@lowers("nn.conv3d")
def volume_convolution(node: Node, context: Context) -> Placed:
    """As one 2-D convolution, with the slices that the taps meet laid along the channels. With groups, as a sum."""
    weights, attrs, (samples, _, depth, height, _) = constant(node.args[1], "weights"), node.attrs, node.args[0].shape
    layer, order = _plain(node, context, weights[:, :, 0], stride=attrs["strides"][1:], pad=attrs["padding"][1:3])
    taps = np.arange(weights.shape[2])[:, None, None] * attrs["dilation"][0] - attrs["padding"][0]
    slices = taps + np.arange(node.shape[2]) * attrs["strides"][0]
    frames = np.where((slices >= 0) & (slices < depth), slices + np.arange(samples)[:, None] * depth, ZERO)
    spacing = Spacing.of(layer, height, frames[0].size)
    sources = [spacing.spaced(layer.inputs[0], picks.ravel()) for picks in frames]
    filters = list(weights.transpose(2, 0, 3, 4, 1))
    if layer.groups == 1:
        sources, filters = [Concat.of(sources)], [np.concatenate(filters, 3)]
    parts: list[Layer] = [
        _within_limits(context, spacing.tall(replace(layer, weights=own), x)) for x, own in zip(sources, filters)
    ]
    return Placed(spacing.closed_up(reduce(lambda a, b: Add(inputs=[a, b], shape=a.shape), parts)), order)
