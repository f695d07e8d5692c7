"""Relax's pools, plain and adaptive, over pixels, slices or channels, as Pool layers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from vitis_offload.graph.kernels import Pair
from vitis_offload.graph.layer import Layer
from vitis_offload.graph.source import Node
from vitis_offload.graph.views import Shape
from vitis_offload.ops.arithmetic.conv import Conv
from vitis_offload.ops.arithmetic.elementwise import Mul
from vitis_offload.ops.arithmetic.pool import MAX_SIDE, Pool, adaptive_windows, fitted_pool, largest_of
from vitis_offload.ops.base.leaves import Constant
from vitis_offload.ops.base.patterns import (
    Context,
    Placed,
    image,
    lowers,
    map_shape,
    require,
)
from vitis_offload.ops.moving.frames import by_frame
from vitis_offload.ops.moving.movement import Reshape, Select
from vitis_offload.ops.moving.remap import ZERO, Remap


def _corrected(layer: Pool, counts: Sequence[np.ndarray], context: Context, frames: int = 1) -> Layer:
    """An average whose windows hold different numbers of pixels is the sum, times a constant map."""
    gain, fitted = math.prod(layer.window) / np.outer(*counts), partial(fitted_pool, context=context)
    if (gain == gain[0, 0]).all():
        return by_frame(replace(layer, divisor=float(counts[0][0] * counts[1][0])), frames, fitted)
    context.note("uneven average pool made a sum and a constant map")
    data = np.tile(gain[:, :, None], (frames, 1, layer.shape[2])).astype(np.float32)
    return Mul(inputs=[by_frame(layer, frames, fitted), Constant(shape=layer.shape, data=data)], shape=layer.shape)


def _pooled(
    node: Node, source: Layer, frames: int, shape: Shape, axes: Sequence[int | None], context: Context
) -> Layer:
    """`axes` are those of the node's window that the map's rows and columns stand for."""

    def along(values: Sequence[int], neutral: int) -> Pair:
        rows, columns = (neutral if axis is None else values[axis] for axis in axes)
        return rows, columns

    attrs, pads = node.attrs, node.attrs["padding"]
    window, stride, dilation = (along(attrs[key], 1) for key in ("pool_size", "strides", "dilation"))
    near, far, sizes = along(pads, 0), along(pads[len(pads) // 2 :], 0), (source.shape[0] // frames, source.shape[1])
    layer = Pool(inputs=[source], shape=shape, window=window, stride=stride, pad=near, dilation=dilation)
    starts = [np.arange(count) * step - pad for count, step, pad in zip((shape[0] // frames, shape[1]), stride, near)]
    if "max" in node.op:
        overhangs = any(at[-1] + (k - 1) * d >= size for at, k, d, size in zip(starts, window, dilation, sizes))
        require(dilation == (1, 1) or not (any(near) or overhangs), "it is both dilated and padded", "Pad it first.")
        return by_frame(layer, frames, partial(fitted_pool, context=context), repeats_edges=True)
    require(dilation == (1, 1), f"dilation {max(dilation)} is not 1", "Use a depthwise convolution.")
    counts = []
    for axis, at in enumerate(starts):
        low, high = (-near[axis], sizes[axis] + far[axis]) if attrs["count_include_pad"] else (0, sizes[axis])
        counts.append(np.maximum(1, np.minimum(at + window[axis], high) - np.maximum(at, low)))
    layer.divisor = math.prod(window)
    return _corrected(layer, counts, context, frames)


def _pooled_channels(node: Node, source: Layer, axis: int) -> Layer:
    """A maximum is that of shifted slices, and an average is a convolution."""
    attrs, size, count = node.attrs, source.shape[2], node.shape[axis]
    window, stride, dilation = (attrs[key][axis - 2] for key in ("pool_size", "strides", "dilation"))
    near, far = attrs["padding"][axis - 2 :: len(attrs["pool_size"])]
    taps = np.arange(window)[:, None] * dilation + np.arange(count) * stride - near
    inside = (taps >= 0) & (taps < size)
    if "max" in node.op or (window == 1 and inside.all()):
        firsts = taps[inside.argmax(0), np.arange(count)]
        require(window <= MAX_SIDE and inside.any(0).all(), "its window of channels is too long", "Pool in two steps.")
        return largest_of([Select.of(source, picks) for picks in np.where(inside, taps, firsts)])
    counted = (taps < size + far) if attrs["count_include_pad"] else inside
    weights = (taps[..., None] == np.arange(size)).sum(0) / np.maximum(counted.sum(0), 1)[:, None]
    filters, bias = weights.astype(np.float32)[:, None, None], np.zeros(count, np.float32)
    return Conv(inputs=[source], shape=(*source.shape[:2], count), weights=filters, bias=bias)


def _across_channels(node: Node, context: Context) -> Placed | None:
    """If one of the window's axes is what the DPU holds as channels: that axis first, and then the map's."""
    x, attrs, held = node.args[0], node.attrs, context.placed(node.args[0])
    layout = context.layout(x)
    axis, pixels = layout.order[-1], [axis for axis in layout.order[:-1] if x.shape[axis] > 1]
    if not held or axis < 2 or not 1 < x.shape[axis] == layout.shape[2] <= held.layer.shape[2]:
        return None
    frames, sides = pixels[:-2], [None, None, *pixels[-2:]][-2:]
    changed = {a for a in range(2, len(x.shape)) if attrs["pool_size"][a - 2] > 1 or node.shape[a] != x.shape[a]}
    source = context.take(x, layout)
    if source.is_input or not changed <= {axis, *sides}:
        return None

    def map_of(dims: tuple[int, ...], channels: int) -> Shape:
        rows, columns = (1 if side is None else dims[side] for side in sides)
        return math.prod(dims[a] for a in frames) * rows, columns, channels

    layer = _pooled_channels(node, Reshape.of(source, map_of(x.shape, x.shape[axis])), axis)
    if changed - {axis}:
        own = [side - 2 if side in changed and side else None for side in sides]
        count = math.prod(x.shape[a] for a in frames)
        layer = _pooled(node, layer, count, map_of(node.shape, node.shape[axis]), own, context)
    return Placed(layer, layout.order)


@lowers("nn.max_pool2d", "nn.avg_pool2d", "nn.max_pool1d", "nn.avg_pool1d")
def pool(node: Node, context: Context) -> Placed:
    """With ceil_mode, and with or without count_include_pad. Large windows are split into steps.

    A window may also move along the channels.
    """
    if held := _across_channels(node, context):
        return held
    (source, order), axes = image(node.args[0], context), (0, 1) if len(node.shape) == 4 else (None, 0)
    return Placed(_pooled(node, source, node.shape[0], map_shape(node), axes, context), order)


@lowers("nn.max_pool3d", "nn.avg_pool3d")
def volume_pool(node: Node, context: Context) -> Placed:
    """Within each slice, and then across them."""
    if held := _across_channels(node, context):
        return held
    (layer, order), depth = image(node.args[0], context), node.args[0].shape[2]
    samples, channels, slices, height, width = node.shape
    if node.attrs["pool_size"][1:] != (1, 1) or node.args[0].shape[3:] != (height, width):
        layer = _pooled(node, layer, samples * depth, (samples * depth * height, width, channels), (1, 2), context)
    if node.attrs["pool_size"][0] > 1 or slices != depth:
        rows = Reshape.of(layer, (samples * depth, height * width, channels))
        layer = _pooled(node, rows, samples, (samples * slices, *rows.shape[1:]), (0, None), context)
    return Placed(Reshape.of(layer, map_shape(node)), order)


@lowers("nn.adaptive_avg_pool2d", "nn.adaptive_avg_pool1d")
def adaptive_pool(node: Node, context: Context) -> Placed:
    """As a fixed pool; uneven windows are first laid side by side."""
    source, order = image(node.args[0], context)
    shape = map_shape(node)
    if shape == source.shape:
        return Placed(source, order)
    context.note("adaptive pool made a fixed one")
    tables, windows, strides, counts = [], [], [], []
    for size, count in zip(source.shape[:2], shape):  # for a batch too: no window crosses from one frame to the next
        starts, lengths = adaptive_windows(size, count)
        window, steps = int(lengths.max()), set(np.diff(starts).tolist()) or {size}
        even = (lengths == window).all() and len(steps) == 1 and 0 not in steps
        taps = np.arange(window)
        tables.append(
            np.arange(size) if even else np.where(taps < lengths[:, None], starts[:, None] + taps, ZERO).ravel()
        )
        windows.append(window)
        strides.append(steps.pop() if even else window)
        counts.append(lengths)
    layer = Pool(
        inputs=[Remap.of(source, *tables)],
        shape=shape,
        window=(windows[0], windows[1]),
        stride=(strides[0], strides[1]),
    )
    layer.divisor = math.prod(windows)
    return Placed(_corrected(layer, counts, context), order)
